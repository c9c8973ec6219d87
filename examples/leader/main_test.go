package main

func Example() {
	main()
	// Output:
	// a leads
	// a steps down
	// b leads
	// b steps down
}
