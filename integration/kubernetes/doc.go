// Package kubernetes tests the Kubernetes adapter against real servers, with the build tag slow.
package kubernetes
