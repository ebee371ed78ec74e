//go:build !unix

package kerneltest

// Guarded returns n zeros. Only on Unix are they next to a page that faults.
func Guarded(_ T, n int, _ bool) []float32 { return make([]float32, n) }
