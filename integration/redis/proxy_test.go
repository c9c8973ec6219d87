package redis_test

import (
	"bufio"
	"context"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/anylock/anylock"
	"github.com/anylock/anylock/internal/testenv"
	"github.com/anylock/anylock/internal/testenv/servers"
)

// shardingProxy sends a script to the server that its first key hashes to, as Envoy and
// twemproxy do, and any other command to the first server. It returns its address.
func shardingProxy(t *testing.T, shards []*servers.Node) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go func() { _ = route(client, shards) }() // it ends when either side hangs up
		}
	}()
	return listener.Addr().String()
}

func route(client net.Conn, shards []*servers.Node) error {
	defer client.Close()
	var upstreams []*bufio.ReadWriter
	for _, shard := range shards {
		conn, err := net.Dial("tcp", shard.Addr)
		if err != nil {
			return err
		}
		defer conn.Close()
		upstreams = append(upstreams, bufio.NewReadWriter(bufio.NewReader(conn), bufio.NewWriter(conn)))
	}
	for requests := bufio.NewReader(client); ; {
		raw, words, err := readValue(requests)
		if err != nil {
			return err
		}
		upstream, answer := upstreams[0], "-ERR unsupported command\r\n"
		command := strings.ToLower(words[0])
		if strings.HasPrefix(command, "eval") && words[2] != "0" {
			upstream = upstreams[crc32.ChecksumIEEE([]byte(words[3]))%uint32(len(shards))]
		}
		if command != "hello" && command != "subscribe" {
			_, _ = upstream.WriteString(raw)
			if err := upstream.Flush(); err != nil {
				return err
			}
			if answer, _, err = readValue(upstream.Reader); err != nil {
				return err
			}
		}
		if _, err := io.WriteString(client, answer); err != nil {
			return err
		}
	}
}

// readValue returns one value of Redis's protocol as it came, and the strings in it.
func readValue(r *bufio.Reader) (raw string, words []string, err error) {
	if raw, err = r.ReadString('\n'); err != nil {
		return "", nil, err
	}
	size, _ := strconv.Atoi(strings.TrimSpace(raw[1:]))
	if raw[0] == '$' && size >= 0 {
		bulk := make([]byte, size+2)
		_, err = io.ReadFull(r, bulk)
		return raw + string(bulk), []string{string(bulk[:size])}, err
	}
	for i := 0; raw[0] == '*' && i < size; i++ {
		element, more, err := readValue(r)
		if err != nil {
			return "", nil, err
		}
		raw, words = raw+element, append(words, more...)
	}
	return raw, words, nil
}

// manyAtOnce takes names in a flood, so that requests travel together, and then tries each alone.
func manyAtOnce(t *testing.T, storeURL string) {
	holder, rival := open(t, storeURL), open(t, storeURL)
	for round := range 10 {
		var locks sync.WaitGroup
		for i := range 64 {
			locks.Go(func() {
				if _, err := holder.TryLock(t.Context(), fmt.Sprint(round, "-", i), long); err != nil {
					t.Error(err)
				}
			})
		}
		locks.Wait()
		for i := range 64 {
			wantBusy(t, rival, fmt.Sprint(round, "-", i))
		}
	}
}

func TestProxyThatRoutesByTheFirstKey(t *testing.T) {
	shards := testenv.Start(t, servers.Redlock, servers.Options{Volatile: true}).Nodes[:2]
	storeURL := "redis://" + shardingProxy(t, shards)
	manyAtOnce(t, storeURL)
	for _, node := range drivers(t, shards) {
		if len(node.Keys(t.Context(), "anylock:[0-9]*").Val()) == 0 {
			t.Error("a server got no name")
		}
	}
}

func TestOneEndpointInClusterMode(t *testing.T) {
	d := testenv.Start(t, servers.Redis, servers.Options{Volatile: true, Fresh: true, Args: []string{"--cluster-enabled", "yes", "--cluster-port", sparePort(t)}})
	node := driver(t, d.Nodes[0])
	check(t, node.ClusterAddSlotsRange(t.Context(), 0, 16383).Err())
	eventually(t, "the node serves", func() bool { return strings.Contains(node.ClusterInfo(t.Context()).Val(), "cluster_state:ok") })
	check(t, d.Age(t.Context()))
	manyAtOnce(t, d.URL)
	handOff(t, open(t, d.URL))
}

func sparePort(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer listener.Close()
	return strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
}

func TestWholeServerServesManyNamesInAScript(t *testing.T) {
	d := testenv.Start(t, servers.Redis, servers.Options{Volatile: true})
	c, node := open(t, d.URL), driver(t, d.Nodes[0])
	lock(t, c, "warm")
	eventually(t, "a flood takes fewer scripts than it has requests", func() bool {
		const calls = 200
		before := scriptCalls(t, node)
		var locks sync.WaitGroup
		for i := range calls {
			locks.Go(func() {
				if err := c.Do(t.Context(), fmt.Sprint(i), func(context.Context, anylock.Lease) error { return nil }); err != nil {
					t.Error(err)
				}
			})
		}
		locks.Wait()
		return scriptCalls(t, node)-before < calls
	})
}
