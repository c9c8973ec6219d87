// Package lab has the tests of anylock-lab. They carry the build tag slow.
package lab
