// Package kerneltest helps to test code that runs on kernels.
package kerneltest

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/starling/starling/internal/engine/cpu/kernel"
)

// ForEachSet runs test once under each kernel set that the CPU has.
func ForEachSet(t *testing.T, test func(t *testing.T)) {
	for _, name := range kernel.Available() {
		t.Run(name, func(t *testing.T) { With(name, func() { test(t) }) })
	}
}

// With calls f under the named set, which must be available.
func With(name string, f func()) {
	use := func(name string) {
		if err := kernel.Use(name); err != nil {
			panic(err)
		}
	}
	before, _ := kernel.Active()
	defer use(before)
	use(name)
	f()
}

// T is the part of testing.T, and of rapid.T, that is needed here.
type T interface {
	Cleanup(func())
	Fatalf(format string, args ...any)
	Helper()
}

// Random returns n guarded floats, of which about the given fraction are standard normal and the rest zero.
func Random(t T, rng *rand.Rand, n int, density float64) []float32 {
	x := Guarded(t, n, rng.IntN(4) > 0)
	for i := range x {
		if rng.Float64() < density {
			x[i] = float32(rng.NormFloat64())
		}
	}
	return x
}

// AssertClose fails unless each element is within tolerance·(1 + |expected|), or both are the same infinity, or both are NaN.
func AssertClose(t T, actual, expected []float32, tolerance float64) {
	t.Helper()
	for i := range max(len(actual), len(expected)) {
		g, w := float64(actual[i]), float64(expected[i])
		if g != w && math.IsNaN(g) != math.IsNaN(w) || math.Abs(g-w)/(1+math.Abs(w)) > tolerance || math.IsInf(w, 0) && g != w {
			t.Fatalf("element %d of %d is %v, expected %v", i, len(expected), g, w)
		}
	}
}
