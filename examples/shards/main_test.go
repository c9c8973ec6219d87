package main

func Example() {
	main()
	// Output:
	// one host: map[a:6]
	// scaled up: map[a:2 b:2 c:2]
	// scaled down: map[b:3 c:3]
	// one killed: map[c:6]
}
