// Package serve tests anylock serve on real stores, with the build tag slow.
package serve
