package kubebackend

import (
	"testing"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/casbackend"
)

func queue(namespace, name string) casbackend.Key {
	return casbackend.Key{Key: backend.Key{Namespace: namespace, Name: name}, Kind: casbackend.KindQueue}
}

// A change here would let old and new clients both hold.
func TestLeaseNames(t *testing.T) {
	for key, want := range map[casbackend.Key]string{
		queue("anylock", "nightly"):   "anylock.nightly",
		queue("", "boss.example.com"): "boss.example.com",
		queue("anylock", "Orders:42"): "anylock-orders-42-d76edfcf2995fbf67b11d2e71005ebef.anylock",
		{Key: backend.Key{Namespace: "anylock", Name: "nightly"}, Kind: casbackend.KindMark}: "anylock-nightly-392a73bab036979904c8c9e1855121cc.anylock",
	} {
		if got := leaseName(key); got != want {
			t.Errorf("%+v is in the Lease %s, want %s", key, got, want)
		}
	}
}

func FuzzLeaseName(f *testing.F) {
	f.Add("-a.\xff")
	f.Add("b.c")
	f.Fuzz(func(t *testing.T, name string) {
		for _, namespace := range []string{"", "a", "a.b", "A/"} {
			lease := leaseName(queue(namespace, name))
			if problems := validation.IsDNS1123Subdomain(lease); len(problems) > 0 {
				t.Errorf("Kubernetes refuses %q: %s", lease, problems)
			}
		}
		if leaseName(queue("a", "b."+name)) == leaseName(queue("a.b", name)) {
			t.Errorf("two namespaces share a Lease for %q", name)
		}
	})
}
