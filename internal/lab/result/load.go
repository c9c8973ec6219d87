package result

import "time"

// Bench is one run of the bench command. Its JSON has only the stores.
type Bench struct {
	Machine string
	Started time.Time
	Took    time.Duration
	// Delay was added each way between the clients and every store.
	Delay  time.Duration
	Stores []Store
}

// Load is how a store bore calls that came at fixed rates, whether or not it kept up.
type Load struct {
	// Deadline is that of each TryLock, and of each Unlock.
	Deadline time.Duration `json:"deadline_ns"`
	// Capacity is the best goodput of callers that wait for their answers.
	Capacity float64 `json:"capacity"`
	Steps    []Step  `json:"steps"`
}

// Step is one rate. A call is a TryLock and its Unlock, and rates are calls a second.
type Step struct {
	// Target is the rate that was asked for, and Offered the one that the generator reached.
	Target  float64 `json:"target"`
	Offered float64 `json:"offered"`
	// Goodput counts the calls that succeeded, and Latency is that of their TryLocks.
	Goodput float64 `json:"goodput"`
	Latency Spread  `json:"latency"`
	// Refused counts those whose TryLock gave ErrUnavailable before its deadline.
	Refused        float64 `json:"refused"`
	RefusalLatency Spread  `json:"refusal_latency"`
	// TimedOut and Errors are numbers of calls: those that met a deadline, and all the rest.
	TimedOut   int    `json:"timed_out"`
	Errors     int    `json:"errors"`
	FirstError string `json:"first_error,omitempty"`
	// Lost counts those of the leases held beside the calls that did not last.
	Lost int `json:"leases_lost"`
	// Goroutines and Connections are the peaks: of the process, and of the client.
	Goroutines  int `json:"goroutines"`
	Connections int `json:"connections"`
}
