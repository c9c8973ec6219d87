// Sellers in Go, Python, Node, Java and the shell sell 1,000 items from one stock, under one
// lock. Meanwhile they and their server are killed and paused. Run it from the checkout's root:
//
//	go run ./examples/languages [-url redis://localhost]
//
// It needs Python, Node, Java with Maven, curl and jq.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"time"
)

const (
	items = 1000
	here  = "examples/languages/"
)

var (
	url     = flag.String("url", "", "the lock's store (default a temporary SQLite file)")
	clients = flag.String("clients", "", "a `folder` that scripts/build-clients has filled (default a temporary one)")
	shop    = flag.String("sell", "", "be the seller in Go, at the shop with this `URL`")
)

func main() {
	log.SetFlags(0)
	flag.Parse()
	run := runSale
	if *shop != "" {
		run = sell
	}
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func runSale(ctx context.Context) error {
	folder, err := os.MkdirTemp("", "anylock-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(folder)
	installed, err := install(folder)
	if err != nil {
		return err
	}
	stock, err := openShop(ctx, filepath.Join(folder, "shop.db"))
	if err != nil {
		return err
	}
	defer stock.close()

	store, socket := cmp.Or(*url, "sqlite://"+filepath.Join(folder, "locks.db")), filepath.Join(folder, "socket")
	commands := map[string][]string{
		"the server": {installed + "/bin/anylock", "serve", "--url", store, "--socket", socket},
		"Go":         {os.Args[0], "-url", store, "-sell", stock.url},
		"Python":     {installed + "/python/bin/python", here + "seller.py", socket, stock.url},
		"Node":       {"node", installed + "/seller.js", socket, stock.url},
		"Java":       {"java", "-XX:TieredStopAtLevel=1", "-cp", installed + "/anylock.jar:" + folder, "Seller", socket, stock.url},
		"shell":      {"sh", here + "seller.sh", socket, stock.url},
	}
	sale, stop := context.WithTimeout(ctx, 5*time.Minute)
	defer stop()
	err = runWithFaults(sale, commands, stock.soldOut)
	return errors.Join(err, stock.audit(ctx, len(commands)-1))
}

// install returns the folder that has the clients, with the sellers made ready beside them.
func install(temporary string) (string, error) {
	folder := cmp.Or(*clients, temporary)
	steps := [][]string{
		{"scripts/build-clients", folder},
		{"cp", here + "seller.js", folder},
		{"javac", "-cp", folder + "/anylock.jar", "-d", temporary, here + "Seller.java"},
	}
	if *clients != "" {
		steps = steps[1:]
	}
	for _, step := range steps {
		if output, err := exec.Command(step[0], step[1:]...).CombinedOutput(); err != nil {
			return "", fmt.Errorf("%s: %w\n%s", step[0], err, output)
		}
	}
	return folder, nil
}
