// Package dirbackend is the example in docs/backends.md: an adapter for
// dir:///path, a directory that the processes of one Unix host share.
//
// It is written to be read. It polls, takes one lock for all names and never
// syncs a file, so use SQLite for real work.
package dirbackend
