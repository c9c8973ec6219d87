// Package nats tests the NATS adapter against real servers, with the build tag slow.
package nats
