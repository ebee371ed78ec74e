package main

func Example() {
	main()
	// Output:
	// before: test accuracy 0.0
	// after: test accuracy 0.7
	// a client's last weights: {head.weight[10 60], head.bias[10]}
}
