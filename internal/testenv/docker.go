//go:build docker

package testenv

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"

	"github.com/moby/moby/api/pkg/stdcopy"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"
	"github.com/testcontainers/testcontainers-go"

	"github.com/anylock/anylock/internal/testenv/servers"
)

func init() { launcher = containers{} }

var defaultImages = map[string]string{
	"redis":      "redis:8",
	"kubernetes": "registry.k8s.io/kube-apiserver:v1.34.3",
	"nats":       "nats:2.15-alpine",
	"s3":         "versity/versitygw:v1.8.0",
	"minio":      "minio/minio:RELEASE.2025-01-20T14-49-07Z",
	"etcd":       "gcr.io/etcd-development/etcd:v3.5.16",
	"zookeeper":  "zookeeper:3.9",
	"postgres":   "postgres:17",
	"mariadb":    "mariadb:11",
	"mysql":      "mysql:8.4",
	"pgbouncer":  "edoburu/pgbouncer", // it has no official image
}

// runLabel marks this process's containers, with the value runID.
const runLabel = "anylock.test-run"

var runID = rand.Text()

// engine connects to Docker, and arranges for this process's containers to end with it.
var engine = sync.OnceValues(func() (*testcontainers.DockerClient, error) {
	// That is the reaper's job, but the reaper is an image to pull.
	if err := os.Setenv("TESTCONTAINERS_RYUK_DISABLED", "true"); err != nil {
		return nil, err
	}
	const sweep = `docker ps --all --quiet --filter "label=$1" | xargs -r docker rm --force --volumes`
	// The second sweep finds any that the engine was still creating.
	if _, err := servers.OnExit(sweep+"; sleep 5; "+sweep, runLabel+"="+runID); err != nil {
		return nil, err
	}
	return testcontainers.NewDockerClientWithOpts(context.Background())
})

// containers launches each program in a container of its own. They share this
// machine's network, because sentinels and clusters hand clients the addresses on which
// they listen, and those are on loopback.
type containers struct{}

// Launch implements servers.Launcher.
func (containers) Launch(ctx context.Context, c servers.Command) (servers.Process, error) {
	docker, err := engine()
	if err != nil {
		return nil, err
	}
	image, err := imageOf(ctx, docker, c.Server)
	if err != nil {
		return nil, err
	}
	running, err := testcontainers.Run(ctx, image,
		testcontainers.WithEntrypoint(append(program(c), c.Args...)...),
		testcontainers.WithLabels(map[string]string{runLabel: runID}),
		testcontainers.WithConfigModifier(func(config *container.Config) {
			config.User, config.WorkingDir = fmt.Sprintf("%d:%d", c.User.UID, c.User.GID), c.Dir
		}),
		testcontainers.WithHostConfigModifier(func(host *container.HostConfig) {
			host.NetworkMode = "host"
			host.Binds = []string{c.Root + ":" + c.Root, "/etc/passwd:/etc/passwd:ro"} // initdb looks its user up
		}),
	)
	if err != nil {
		return nil, errors.Join(err, testcontainers.TerminateContainer(running))
	}
	p := &process{docker: docker, container: running, done: make(chan struct{})}
	go func() {
		p.err = errors.Join(p.copyOutput(c.Log), p.wait())
		close(p.done)
	}()
	return p, nil
}

// imageOf returns the server's own image if one is named, else the one image for all of Debian's,
// which is never pulled, else the default.
func imageOf(ctx context.Context, docker *testcontainers.DockerClient, server string) (string, error) {
	own, shared := setting("ANYLOCK_IMAGE_"+strings.ToUpper(server)), setting("ANYLOCK_IMAGE")
	if own != "" || shared == "" || !servers.FromDebian(server) {
		return cmp.Or(own, defaultImages[server]), nil
	}
	if _, err := docker.ImageInspect(ctx, shared); err != nil {
		return "", fmt.Errorf("ANYLOCK_IMAGE: %w; build it with: sudo scripts/build-image %s", err, shared)
	}
	return shared, nil
}

func setting(name string) string { return strings.TrimSpace(os.Getenv(name)) }

// program returns the words that run the command's program inside an image.
func program(c servers.Command) []string {
	switch c.Server {
	case "redis":
		return []string{cmp.Or(setting("ANYLOCK_REDIS_PROGRAM"), c.Program)}
	case "zookeeper": // its jars are where the official image or Debian keeps them
		return []string{"sh", "-c", `exec java -cp "$(echo /apache-zookeeper-*/lib)/*:$0" "$@"`, servers.DebianClassPath}
	}
	return []string{c.Program}
}

type process struct {
	docker    *testcontainers.DockerClient
	container *testcontainers.DockerContainer
	done      chan struct{}
	err       error
}

func (p *process) Done() <-chan struct{} { return p.done }

func (p *process) Err() error { return p.err }

func (p *process) Freeze() error {
	_, err := p.docker.ContainerPause(context.Background(), p.container.ID, client.ContainerPauseOptions{})
	return err
}

func (p *process) Thaw() error {
	_, err := p.docker.ContainerUnpause(context.Background(), p.container.ID, client.ContainerUnpauseOptions{})
	return err
}

func (p *process) Kill() error {
	ctx := context.Background()
	// Terminate alone would begin with SIGTERM. This fails for a container that has exited.
	_, _ = p.docker.ContainerKill(ctx, p.container.ID, client.ContainerKillOptions{Signal: "KILL"})
	if err := p.container.Terminate(ctx); err != nil {
		return err
	}
	<-p.done
	return nil
}

// copyOutput appends the container's output to a file until the container stops.
func (p *process) copyOutput(path string) error {
	log, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	output, err := p.docker.ContainerLogs(context.Background(), p.container.ID,
		client.ContainerLogsOptions{ShowStdout: true, ShowStderr: true, Follow: true})
	if err != nil {
		return err
	}
	defer output.Close()
	_, err = stdcopy.StdCopy(log, log, output)
	return err
}

func (p *process) wait() error {
	end := p.docker.ContainerWait(context.Background(), p.container.ID, client.ContainerWaitOptions{})
	select {
	case err := <-end.Error:
		return err
	case result := <-end.Result:
		if result.StatusCode != 0 {
			return fmt.Errorf("exit status %d", result.StatusCode)
		}
		return nil
	}
}
