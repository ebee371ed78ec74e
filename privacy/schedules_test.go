package privacy

import (
	"math/rand/v2"
	"testing"
)

func TestLargestEpsilonMatchesExhaustiveSearch(t *testing.T) {
	r, accountants := rand.New(rand.NewPCG(1, 2)), accountantCache{delta: 1e-5}
	var schedules []schedule
	expected := 0.0
	for range 20 {
		n := 10 + r.IntN(100)
		s := schedule{5 / float64(n), n * n / (50 + r.IntN(20))}
		schedules, expected = append(schedules, s), max(expected, Epsilon(s.rate, 3, s.stepCount, 1e-5))
	}
	if actual, _ := accountants.findLargestEpsilon(3, schedules); actual != expected {
		t.Errorf("got %v, expected %v", actual, expected)
	}
}

func BenchmarkCalibrateManyClients(b *testing.B) {
	var schedules []schedule
	for n := 100; n < 5100; n++ {
		schedules = append(schedules, schedule{10 / float64(n), 50 * ((n + 9) / 10)})
	}
	for b.Loop() {
		(&accountantCache{delta: 1e-5}).calibrate(3, schedules)
	}
}
