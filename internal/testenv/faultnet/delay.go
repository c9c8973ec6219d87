package faultnet

import (
	"bytes"
	"net"
	"time"
)

// delayLine writes to a connection in order, each piece after its own delay.
type delayLine struct {
	to     net.Conn
	pieces chan piece // nil until the first delay
	done   chan struct{}
}

type piece struct {
	data []byte
	due  time.Time
}

// write ignores a failure, which the pump that reads from that end notices.
func (d *delayLine) write(data []byte, delay time.Duration) {
	if d.pieces == nil && delay == 0 {
		_, _ = d.to.Write(data)
		return
	}
	if d.pieces == nil {
		d.pieces, d.done = make(chan piece, 4096), make(chan struct{})
		go d.deliver()
	}
	d.pieces <- piece{bytes.Clone(data), time.Now().Add(delay)}
}

func (d *delayLine) deliver() {
	defer close(d.done)
	for p := range d.pieces {
		time.Sleep(time.Until(p.due))
		_, _ = d.to.Write(p.data)
	}
}

// flush returns when everything has been written.
func (d *delayLine) flush() {
	if d.pieces != nil {
		close(d.pieces)
		<-d.done
	}
}
