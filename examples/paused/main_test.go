package main

func Example() {
	main()
	// Output:
	// the first holder has the lock, and stalls
	// the second gets the lock, and books the seat
	// the first wakes, and its write is refused
	// the seat belongs to the second
}
