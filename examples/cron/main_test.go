package main

import (
	"os"
	"testing"
)

// TestMain lets the test binary stand in for the processes that main starts.
func TestMain(m *testing.M) {
	if os.Getenv(planEnv) != "" {
		main()
		return
	}
	m.Run()
}

func Example() {
	main()
	// Output:
	// tick 1 ran
	// tick 2 ran
	// tick 3 ran
	// tick 4 ran
	// tick 5 ran
}
