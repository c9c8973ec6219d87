// Package compat tests that clients of the last release and today's share a store, as
// they do during a rolling deploy. It needs the build tag slow and the repository's history.
package compat
