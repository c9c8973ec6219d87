package main

func Example() {
	main()
	// Output:
	// server: Accepted
	// server: Conflict
	// worker: refunds order 42 with token 1
	// worker: the lock of order 42 has been used, or has run out
	// server: Accepted
}
