package optim_test

import (
	"fmt"
	"math"
	"testing"

	"github.com/starling/starling/optim"
)

// The optimizers are checked against PyTorch's by the golden cases, in the root package.

func TestSchedules(t *testing.T) {
	for _, c := range []struct {
		schedule optim.Schedule
		expected []float64
	}{
		{optim.Stepwise{Every: 2, Gamma: 0.1}, []float64{1, 1, 0.1, 0.1, 0.01}},
		{optim.Exponential{Gamma: 0.5}, []float64{1, 0.5, 0.25, 0.125}},
		{optim.Cosine{Rounds: 3}, []float64{1, 0.75, 0.25, 0.25}},
		{optim.Cosine{Rounds: 2, Floor: 0.2}, []float64{1, 0.6}},
	} {
		for roundCount, expected := range c.expected {
			if got := c.schedule.Factor(roundCount); math.Abs(got-expected) > 1e-12 {
				t.Errorf("%+v after %d rounds: got %v, expected %v", c.schedule, roundCount, got, expected)
			}
		}
	}
}

func ExampleStepwise() {
	halving := optim.Stepwise{Every: 10, Gamma: 0.5}
	fmt.Println(halving.Factor(9), halving.Factor(10), halving.Factor(25))
	// Output: 1 0.5 0.25
}
