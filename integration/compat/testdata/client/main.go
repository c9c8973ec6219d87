// Client makes the calls that it reads from its input, and answers each with a line.
// It uses only what the last release had, since it is built against that too.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/anylock/anylock"
	_ "github.com/anylock/anylock/all"
)

type request struct {
	Call, Name, Owner, ID string
	Shared                bool
	Permits               int
	TTL, MinHold          time.Duration
	Tick                  time.Time
}

type answer struct {
	Err     string
	Token   anylock.Token
	Ran     bool
	Entries []anylock.Entry
}

type client struct {
	*anylock.Client
	lease anylock.Lease // the latest
}

func main() {
	ctx := context.Background()
	locks, err := anylock.Open(ctx, os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	defer locks.Close()

	c := client{Client: locks}
	requests, answers := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for {
		var r request
		if requests.Decode(&r) != nil {
			return
		}
		a, err := c.call(ctx, r)
		if err != nil {
			a.Err = err.Error()
		}
		if err := answers.Encode(a); err != nil {
			log.Fatal(err)
		}
	}
}

func (c *client) call(ctx context.Context, r request) (a answer, err error) {
	switch r.Call {
	case "Lock":
		return c.keep(c.Lock(ctx, r.Name, r.options()...))
	case "TryLock":
		return c.keep(c.TryLock(ctx, r.Name, r.options()...))
	case "Renew":
		err = c.lease.Renew(ctx)
	case "Unlock":
		err = c.lease.Unlock(ctx)
	case "Err":
		err = c.lease.Err()
	case "Once":
		a.Ran, err = c.Once(ctx, r.Name, r.Tick, func(context.Context, anylock.Lease) error { return nil })
	case "Forget":
		err = c.Forget(ctx, r.Name)
	case "ForceRelease":
		err = c.ForceRelease(ctx, r.Name, r.ID)
	case "List":
		for entry, err := range c.List(ctx, r.Name) {
			if err != nil {
				return a, err
			}
			a.Entries = append(a.Entries, entry)
		}
	default:
		err = fmt.Errorf("unknown call %q", r.Call)
	}
	return a, err
}

func (c *client) keep(l anylock.Lease, err error) (answer, error) {
	if err != nil {
		return answer{}, err
	}
	c.lease = l
	return answer{Token: l.Token()}, nil
}

func (r request) options() []anylock.Option {
	opts := []anylock.Option{anylock.WithOwner(r.Owner), anylock.WithMinHold(r.MinHold)}
	if r.Shared {
		opts = append(opts, anylock.Shared())
	}
	if r.Permits > 0 {
		opts = append(opts, anylock.Permits(r.Permits))
	}
	if r.TTL > 0 {
		opts = append(opts, anylock.WithTTL(r.TTL))
	}
	return opts
}
