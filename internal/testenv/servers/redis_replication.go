package servers

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

// MasterName is the name by which sentinels know their primary.
const MasterName = "anylock"

// Sentinel starts a primary, which is Nodes[0], two replicas, and three sentinels that
// fail over after two seconds of silence. The sentinels ask for no password, and do
// not promote a replica that was isolated for over twenty seconds.
func Sentinel(ctx context.Context, o Options) (*Deployment, error) {
	return deploy(o, func(d *Deployment) error {
		if err := d.addRedisNodes(3); err != nil {
			return err
		}
		if err := d.addSentinels(3); err != nil {
			return err
		}
		d.leader, d.settled, d.partition = d.sentinelLeader, d.sentinelSettled, d.cutReplication
		d.setURL(url.URL{
			Scheme: d.ifTLS("rediss+sentinel", "redis+sentinel"), Path: "/0", RawQuery: "master_name=" + MasterName,
		}, d.Sentinels...)
		if err := start(ctx, d.Nodes...); err != nil {
			return err
		}
		for _, replica := range d.Nodes[1:] {
			if err := errors.Join(
				replica.redisExpect(ctx, "OK", "REPLICAOF", loopback, port(d.Nodes[0].Addr)),
				replica.redisExpect(ctx, "OK", "CONFIG", "REWRITE"),
			); err != nil {
				return err
			}
		}
		return d.startRedis(ctx)
	})
}

// addSentinels adds sentinels that know everyone already, which saves the seconds of discovery.
func (d *Deployment) addSentinels(count int) error {
	for range count {
		n, err := d.newRedis()
		if err != nil {
			return err
		}
		n.args = append(n.args, "--sentinel")
		// A sentinel that was frozen does nothing for the tilt period, by default 30 s.
		n.ready = func(ctx context.Context) error {
			return n.redisExpect(ctx, "OK", "SENTINEL", "DEBUG", "tilt-period", "3000")
		}
		d.Sentinels = append(d.Sentinels, n)
	}
	setting := func(name string, values ...string) string {
		return "sentinel " + name + " " + MasterName + " " + strings.Join(values, " ")
	}
	id := func(n *Node) string { return fmt.Sprintf("%040s", port(n.Addr)) }
	for _, n := range d.Sentinels {
		conf := append(n.redisConf(), "sentinel myid "+id(n),
			setting("monitor", loopback, port(d.Nodes[0].Addr), strconv.Itoa(count/2+1)),
			setting("down-after-milliseconds", "2000"), setting("failover-timeout", "4000"))
		if password := d.redisAdminPassword(); password != "" {
			conf = append(conf, setting("auth-pass", strconv.Quote(password)))
		}
		for _, replica := range d.Nodes[1:] {
			conf = append(conf, setting("known-replica", loopback, port(replica.Addr)))
		}
		for _, other := range d.Sentinels {
			if other != n {
				conf = append(conf, setting("known-sentinel", loopback, port(other.Addr), id(other)))
			}
		}
		if err := n.write("redis.conf", conf...); err != nil {
			return err
		}
	}
	return nil
}

// sentinelLeader returns the primary that every answering sentinel names. Isolation
// does not count against it, since the sentinels do not see that.
func (d *Deployment) sentinelLeader(ctx context.Context) (*Node, error) {
	return d.findNode(ctx, func(ctx context.Context, n *Node) error {
		for _, s := range d.Sentinels {
			if s.answers() {
				if err := s.redisExpect(ctx, "\n"+port(n.Addr), "SENTINEL", "GET-MASTER-ADDR-BY-NAME", MasterName); err != nil {
					return err
				}
			}
		}
		return n.redisExpect(ctx, "role:master", "INFO", "replication")
	})
}

func (d *Deployment) sentinelSettled(ctx context.Context) error {
	primary, err := d.sentinelLeader(ctx)
	if err != nil {
		return err
	}
	return each(d.Nodes, func(n *Node) error {
		if n == primary {
			return nil
		}
		return n.replicates(ctx)
	})
}

func (n *Node) replicates(ctx context.Context) error {
	if n.replicationCut.Load() {
		return nil
	}
	return n.redisExpect(ctx, "master_link_status:up", "INFO", "replication")
}

// Cluster starts a Redis Cluster of three primaries.
func Cluster(ctx context.Context, o Options) (*Deployment, error) { return startCluster(ctx, o, 0) }

// ClusterWithReplicas starts a Redis Cluster in which Nodes[3+i] is the replica of
// Nodes[i], and takes over after three seconds of silence.
func ClusterWithReplicas(ctx context.Context, o Options) (*Deployment, error) {
	return startCluster(ctx, o, clusterPrimaries)
}

const clusterPrimaries, clusterSlots = 3, 16384

func startCluster(ctx context.Context, o Options, replicas int) (*Deployment, error) {
	o.Args = append([]string{
		"--cluster-enabled", "yes", "--cluster-node-timeout", "3000", "--cluster-replica-validity-factor", "0",
	}, o.Args...)
	return deploy(o, func(d *Deployment) error {
		if err := d.addRedisNodes(clusterPrimaries + replicas); err != nil {
			return err
		}
		buses := make([]string, len(d.Nodes))
		for i, n := range d.Nodes {
			bus, err := d.reserve()
			if err != nil {
				return err
			}
			buses[i] = port(bus)
			n.args = append(n.args, "--cluster-port", buses[i])
		}
		if replicas > 0 {
			d.partition = d.cutReplication
		}
		d.settled = func(ctx context.Context) error {
			return each(d.Nodes, func(n *Node) error { return n.clusterSettled(ctx, replicas) })
		}
		d.setURL(url.URL{Scheme: d.ifTLS("rediss+cluster", "redis+cluster")}, d.Nodes...)
		if err := start(ctx, d.Nodes...); err != nil {
			return err
		}
		if err := d.formCluster(ctx, buses); err != nil {
			return err
		}
		return d.startRedis(ctx)
	})
}

func (d *Deployment) formCluster(ctx context.Context, buses []string) error {
	var errs []error
	cluster := func(n *Node, args ...string) {
		errs = append(errs, n.redisExpect(ctx, "OK", append([]string{"CLUSTER"}, args...)...))
	}
	for i, n := range d.Nodes[:clusterPrimaries] {
		cluster(n, "SET-CONFIG-EPOCH", strconv.Itoa(i+1))
		cluster(n, "ADDSLOTSRANGE", strconv.Itoa(i*clusterSlots/clusterPrimaries), strconv.Itoa((i+1)*clusterSlots/clusterPrimaries-1))
	}
	for i, n := range d.Nodes {
		for j, other := range d.Nodes[:i] {
			cluster(n, "MEET", loopback, port(other.Addr), buses[j])
		}
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	for i, replica := range d.Nodes[clusterPrimaries:] {
		id, err := d.Nodes[i].redis(ctx, "CLUSTER", "MYID")
		if err != nil {
			return err
		}
		// Refused until the two have met.
		err = poll(ctx, func(ctx context.Context) error { return replica.redisExpect(ctx, "OK", "CLUSTER", "REPLICATE", id) })
		if err != nil {
			return err
		}
	}
	return nil
}

// clusterSettled fails unless the node serves, knows every replica and, if it is one, has caught up.
func (n *Node) clusterSettled(ctx context.Context, replicas int) error {
	view, err := n.redis(ctx, "CLUSTER", "NODES")
	if err != nil {
		return err
	}
	if strings.Count(view, "slave") != replicas || strings.Contains(view, "fail") || strings.Contains(view, "handshake") {
		return fmt.Errorf("%s sees:\n%s", n, view)
	}
	if strings.Contains(view, "myself,slave") {
		err = n.replicates(ctx)
	}
	return errors.Join(err, n.redisExpect(ctx, "cluster_state:ok", "CLUSTER", "INFO"))
}

// cutReplication cuts off each replica that is isolated or whose primary is, and restores the rest.
func (d *Deployment) cutReplication() error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	return each(d.Nodes, func(n *Node) error {
		cut := n.isolated.Load()
		if !cut && n.answers() {
			info, err := n.redis(ctx, "INFO", "replication")
			if err != nil {
				return err
			}
			cut = slices.ContainsFunc(d.Nodes, func(primary *Node) bool {
				return primary.isolated.Load() && strings.Contains(info, "master_port:"+port(primary.Addr))
			})
		}
		return n.setReplicationCut(ctx, cut)
	})
}

// setReplicationCut makes the node log in to its primary as a user that does not exist, or stop that.
func (n *Node) setReplicationCut(ctx context.Context, cut bool) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.replicationCut.Load() == cut {
		return nil
	}
	if n.frozen {
		return fmt.Errorf("%s: thaw it before changing its links", n)
	}
	user := "default"
	if cut {
		user = "isolated"
	}
	n.replicationCut.Store(cut)
	n.args[slices.Index(n.args, "--masteruser")+1] = user // for its next start
	if n.proc == nil {
		return nil
	}
	if _, err := n.redis(ctx, "CONFIG", "SET", "masteruser", user); err != nil || !cut {
		return err
	}
	_, err := n.redis(ctx, "CLIENT", "KILL", "TYPE", "master")
	return err
}
