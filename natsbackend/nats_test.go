package natsbackend

import (
	"crypto/tls"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
)

func TestDiscoveredServersCanBeDialled(t *testing.T) {
	discovered := []string{"nats://h2:4222", "nats://10.0.0.3:4222"}
	for want, options := range map[string]nats.Options{
		"h1 nats://h2:4222 nats://10.0.0.3:4222":                    {Servers: []string{"h1"}},
		"nats://u:p@h1 nats://u:p@h2:4222 nats://u:p@10.0.0.3:4222": {Servers: []string{"nats://u:p@h1"}},
		"token@h1 nats://token@h2:4222 nats://token@10.0.0.3:4222":  {Url: "token@h1"},
		"tls://h1 nats://h2:4222":                                   {Servers: []string{"tls://h1"}, Secure: true},
		"tls://named nats://h2:4222 nats://10.0.0.3:4222":           {Servers: []string{"tls://named"}, Secure: true, TLSConfig: &tls.Config{ServerName: "nats"}},
	} {
		if got := strings.Join(withDiscovered(options, discovered, options.Secure), " "); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
