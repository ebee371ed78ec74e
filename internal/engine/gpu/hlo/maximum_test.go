package hlo

import (
	"strings"
	"testing"

	"github.com/starling/starling/graph"
)

// The operand is a multiply-add, which XLA may round differently in each fusion.
func TestMaximaOfRecomputedValues(t *testing.T) {
	c := newFixture(1)
	x, scale, bias := c.input(c.draw, 3, 6, 6), c.buffer(Own, 3, 1, 1), c.buffer(Own, 3, 1, 1)
	y := x.Mul(scale).Add(bias)
	c.withGradients(y.ReLU().MaxPool([2]int{2, 2}, graph.Window{}), x, scale)
	c.withGradients(y.Max(bias.Neg()), x)
	c.withGradients(y.Min(bias.Neg()), x)
	c.end()
	c.check(t, 1e-5, oracle)
}

// XLA's CPU client removes barriers before it fuses, so only the text shows what a GPU computes.
func TestMaximaAreNotComparedWithRecomputedValues(t *testing.T) {
	for name, test := range map[string]struct {
		apply                   func(V) V
		hasEquality, hasBarrier bool
	}{
		"Max":       {func(x V) V { return x.Max(x.Tanh()) }, false, false},
		"Min":       {func(x V) V { return x.Tanh().Min(x) }, false, false},
		"ReduceMax": {func(x V) V { return x.Tanh().ReduceMax(1) }, true, true},
	} {
		c := newFixture(1)
		x := c.input(c.draw, 5)
		c.withGradients(test.apply(x), x)
		c.end()
		m, err := Lower(c.loop)
		requireNoError(t, err)
		hasEquality, hasBarrier := strings.Contains(m.Text, "comparison_direction EQ"), strings.Contains(m.Text, "optimization_barrier")
		if hasEquality != test.hasEquality || hasBarrier != test.hasBarrier {
			t.Errorf("%s has an equality: %v, and a barrier: %v; expected %v and %v", name, hasEquality, hasBarrier, test.hasEquality, test.hasBarrier)
		}
	}
}
