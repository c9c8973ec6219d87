package main

func Example() {
	main()
	// Output:
	// cart:7 ordered
	// cart:7 refused as a duplicate
	// cart:8 ordered
}
