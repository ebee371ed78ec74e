package main

func Example() {
	main()
	// Output:
	// round 10: accuracy 0.97, AUROC 1.00, specificity 0.96, confidence 0.75
	// round 20: accuracy 0.98, AUROC 1.00, specificity 0.99, confidence 0.84
	// round 30: accuracy 0.98, AUROC 1.00, specificity 0.99, confidence 0.88
}
