// Package ordered has what the adapters for etcd and ZooKeeper share. Those stores put
// a name's claims in order, and leave it to the clients to work out who holds.
package ordered

// MarkPrefix is for the start of the segment that has a name's mark. No result of
// kit.Escape starts so, since there a % is always followed by two hex digits.
const MarkPrefix = "%mark:"
