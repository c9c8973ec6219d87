//go:build !unix

package conformance

// Only Unix can stop a process.
var paused []testCase
