package kubebackend

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/anylock/anylock/backend"
	"github.com/anylock/anylock/backend/kit"
	"github.com/anylock/anylock/casbackend"
	"github.com/anylock/anylock/internal/httpclock"
)

// This file has the stored form, which docs/stores/kubernetes.md describes. It does no I/O.

const (
	recordAnnotation    = "anylock/record"
	namespaceAnnotation = "anylock/namespace"
	nameAnnotation      = "anylock/name"
	// setLabel selects the records of one kind and namespace.
	setLabel = "anylock/set"
	// ownerLabel is on a Lease that anylock has made, and so may delete.
	ownerLabel = "app.kubernetes.io/managed-by"
	// manager is the name under which the API server notes the time of anylock's writes.
	manager = "anylock"

	hashedSuffix = ".anylock"
	microTime    = "2006-01-02T15:04:05.000000Z07:00"
)

// revision identifies one version of a Lease. A resourceVersion alone comes again in a cluster that is made anew.
type revision struct{ UID, ResourceVersion string }

// version is empty for a Lease that is missing.
func (r revision) version() string { return strings.TrimSpace(r.UID + " " + r.ResourceVersion) }

// conditionOf returns the fields by which a request demands a version.
func conditionOf(version string) object {
	uid, resourceVersion, _ := strings.Cut(version, " ")
	return object{"uid": uid, "resourceVersion": resourceVersion}
}

// lease has the fields of a Lease that are read.
type lease struct {
	Metadata struct {
		revision
		Labels, Annotations map[string]string
		ManagedFields       []struct {
			Manager string
			Time    time.Time
		}
	}
	Spec struct {
		HolderIdentity, AcquireTime, RenewTime string
		LeaseDurationSeconds                   int32
	}
}

var (
	objectName = regexp.MustCompile(`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`)
	notPlain   = regexp.MustCompile(`[^a-z0-9]+`)
	ownHolder  = regexp.MustCompile(`\(anylock token \d+\)$`)
)

// leaseName returns NAMESPACE.NAME if Kubernetes takes that, so that people and elections can
// find it. Else it returns a hash, behind what is readable of the name.
func leaseName(key casbackend.Key) string {
	name := key.Name
	if key.Namespace != "" {
		name = key.Namespace + "." + name
	}
	unambiguous := key.Kind == casbackend.KindQueue && !strings.Contains(key.Namespace, ".") && !strings.HasSuffix(name, hashedSuffix)
	if unambiguous && len(name) <= 253 && objectName.MatchString(name) {
		return name
	}
	readable := notPlain.ReplaceAllString(strings.ToLower(name), "-")
	readable = strings.Trim(readable[:min(len(readable), 60)], "-")
	return strings.TrimPrefix(readable+"-"+hash(key), "-") + hashedSuffix
}

func hash(key casbackend.Key) string {
	sum := sha256.Sum256([]byte(string(key.Kind) + " " + key.Namespace + " " + key.Name))
	return fmt.Sprintf("%x", sum[:16])
}

func setOf(key casbackend.Key) string {
	key.Name = ""
	return hash(key)
}

// record returns what the Lease holds, at the server's time now.
func (l *lease) record(now time.Time) casbackend.Record {
	// The times in the spec are by clients' clocks. These are by the server's.
	var ownWrite, otherWrite time.Time
	for _, fields := range l.Metadata.ManagedFields {
		if fields.Manager == manager {
			ownWrite = fields.Time
		} else if fields.Time.After(otherWrite) {
			otherWrite = fields.Time
		}
	}
	r := casbackend.Record{
		Value:   []byte(l.Metadata.Annotations[recordAnnotation]),
		Version: l.Metadata.version(),
		Age:     httpclock.Age(ownWrite, now),
		Counter: now.UnixMilli(),
	}
	if spec := l.Spec; spec.HolderIdentity != "" && !ownHolder.MatchString(spec.HolderIdentity) {
		r.Foreign = &casbackend.Foreign{
			Owner:   spec.HolderIdentity,
			Renewal: fmt.Sprint(spec),
			Left:    time.Duration(spec.LeaseDurationSeconds)*time.Second - httpclock.Age(otherWrite, now),
		}
	}
	return r
}

// object is JSON. In a patch, nil removes a field.
type object = map[string]any

// encode returns a new Lease, or a merge patch for the one with w.Version.
func encode(key casbackend.Key, w casbackend.Write) object {
	labels := object{setLabel: setOf(key)}
	if w.Version == "" {
		labels[ownerLabel] = manager
	}
	metadata := conditionOf(w.Version)
	metadata["name"], metadata["labels"] = leaseName(key), labels
	metadata["annotations"] = object{
		recordAnnotation:    string(w.Value),
		namespaceAnnotation: key.Namespace,
		nameAnnotation:      kit.Escape(key.Name, func(r rune) bool { return r < ' ' || r > '~' }),
	}
	l := object{"metadata": metadata}
	if len(w.Holders) == 0 || !w.Holders[0].Foreign {
		l["spec"] = specOf(w.Holders)
	}
	return l
}

func specOf(holders []backend.Entry) object {
	if len(holders) == 0 {
		return object{"holderIdentity": nil, "leaseDurationSeconds": nil, "acquireTime": nil, "renewTime": nil}
	}
	first, now := holders[0], time.Now()
	var left time.Duration
	for _, h := range holders {
		left = max(left, h.Expires.Sub(now))
	}
	who := strconv.QuoteToGraphic(first.Owner)
	who = who[1 : len(who)-1]
	if len(holders) > 1 {
		who += fmt.Sprintf(" and %d more", len(holders)-1)
	}
	return object{
		"holderIdentity": strings.TrimSpace(fmt.Sprintf("%s (anylock token %d)", who, first.Token)),
		// An election sees renewals in whole seconds, and so may miss the last one.
		"leaseDurationSeconds": int64(left/time.Second) + 2,
		"acquireTime":          first.Granted.UTC().Format(microTime),
		"renewTime":            now.UTC().Format(microTime),
	}
}

// erasure is a merge patch that takes a record off the Lease with version.
func erasure(version string) object {
	metadata := conditionOf(version)
	metadata["labels"] = object{setLabel: nil}
	metadata["annotations"] = object{recordAnnotation: nil, namespaceAnnotation: nil, nameAnnotation: nil}
	return object{"metadata": metadata}
}
