package servers

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// Redis starts one Redis node.
func Redis(ctx context.Context, o Options) (*Deployment, error) {
	return deploy(o, func(d *Deployment) error {
		if err := d.addRedisNodes(1); err != nil {
			return err
		}
		d.setURL(url.URL{Scheme: d.ifTLS("rediss", "redis"), Path: "/0"}, d.Nodes...)
		return d.startRedis(ctx)
	})
}

// Redlock starts five independent Redis nodes.
func Redlock(ctx context.Context, o Options) (*Deployment, error) {
	return deploy(o, func(d *Deployment) error {
		if err := d.addRedisNodes(5); err != nil {
			return err
		}
		d.setURL(url.URL{Scheme: d.ifTLS("redlocks", "redlock")}, d.Nodes...)
		return d.startRedis(ctx)
	})
}

// startRedis is the last step of every Redis deployment.
func (d *Deployment) startRedis(ctx context.Context) error {
	if err := d.Start(ctx); err != nil || d.opts.Fresh {
		return err
	}
	return d.Age(ctx)
}

// addRedisNodes adds nodes that hold data.
func (d *Deployment) addRedisNodes(count int) error {
	for range count {
		n, err := d.newRedis()
		if err != nil {
			return err
		}
		conf := append(n.redisConf(), `save ""`, "repl-diskless-sync-delay 0",
			fmt.Sprintf("masterauth %q", cmp.Or(d.redisAdminPassword(), "any")))
		if password := d.redisAdminPassword(); password != "" {
			conf = append(conf, fmt.Sprintf("requirepass %q", password))
		}
		if d.opts.User != "" {
			conf = append(conf, fmt.Sprintf("user %q on %q ~* &* +@all", d.opts.User, ">"+d.opts.Password))
		}
		if !d.opts.Volatile {
			conf = append(conf, "appendonly yes", "appendfsync always")
		}
		if err := n.write("redis.conf", conf...); err != nil {
			return err
		}
		n.args = slices.Concat(n.args, []string{"--masteruser", "default"}, d.opts.Args)
		d.Nodes = append(d.Nodes, n)
	}
	return nil
}

func (d *Deployment) newRedis() (*Node, error) {
	n, err := d.newNode("redis", "redis-server")
	if err != nil {
		return nil, err
	}
	n.args = []string{n.path("redis.conf")}
	n.ready = func(ctx context.Context) error { return n.redisExpect(ctx, "PONG", "PING") }
	return n, nil
}

// redisConf returns the configuration that nodes and sentinels share. Redis reads
// Go's quoting.
func (n *Node) redisConf() []string {
	d, o := n.d, n.d.opts
	conf := []string{"bind " + loopback, fmt.Sprintf("dir %q", n.DataFolder())}
	if o.TLS {
		conf = append(conf, "port 0", "tls-port "+port(n.Addr), "tls-replication yes", "tls-cluster yes",
			fmt.Sprintf("tls-ca-cert-file %q", d.CAFile),
			fmt.Sprintf("tls-cert-file %q", d.path("server.crt")),
			fmt.Sprintf("tls-key-file %q", d.path("server.key")))
		if !o.ClientCerts {
			conf = append(conf, "tls-auth-clients no")
		}
	} else {
		conf = append(conf, "port "+port(n.Addr))
	}
	return conf
}

// redisAdminPassword returns the default user's password, with which the servers
// and this package log in. Beside an ACL user it is one that clients do not know.
func (d *Deployment) redisAdminPassword() string {
	if d.opts.User != "" {
		return "for-servers-only" // no quotes: Valkey 8.1 would not escape them when it rewrites its file
	}
	return d.opts.Password
}

// redis runs one command and returns its reply as text, an array's elements a line each.
func (n *Node) redis(ctx context.Context, command ...string) (string, error) {
	conn, err := n.dial(ctx)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	replies := bufio.NewReader(conn)
	call := func(words ...string) (string, error) {
		request := fmt.Appendf(nil, "*%d\r\n", len(words))
		for _, word := range words {
			request = fmt.Appendf(request, "$%d\r\n%s\r\n", len(word), word)
		}
		if _, err := conn.Write(request); err != nil {
			return "", err
		}
		return readRedisReply(replies)
	}
	if password := n.d.redisAdminPassword(); password != "" {
		if _, err := call("AUTH", "default", password); err != nil {
			return "", err
		}
	}
	return call(command...)
}

// redisExpect runs one command and fails unless its reply contains want.
func (n *Node) redisExpect(ctx context.Context, want string, command ...string) error {
	reply, err := n.redis(ctx, command...)
	if err == nil && !strings.Contains(reply, want) {
		return fmt.Errorf("%s: no %q in the reply to %s: %s", n, want, command, reply)
	}
	return err
}

func readRedisReply(r *bufio.Reader) (string, error) {
	line, err := r.ReadString('\n')
	if err != nil {
		return "", err
	}
	text := strings.TrimSpace(line[1:])
	size, _ := strconv.Atoi(text)
	switch {
	case line[0] == '-':
		return "", errors.New(text)
	case line[0] == '$' && size >= 0:
		bulk := make([]byte, size+len("\r\n"))
		_, err := io.ReadFull(r, bulk)
		return string(bulk[:size]), err
	case line[0] == '*' && size >= 0:
		elements := make([]string, size)
		for i := range elements {
			if elements[i], err = readRedisReply(r); err != nil {
				return "", err
			}
		}
		return strings.Join(elements, "\n"), nil
	}
	return text, nil
}
