// Package peers tests anylock against other lock libraries and programs. It is a
// module of its own, so that none of them becomes a dependency of anylock.
package peers
