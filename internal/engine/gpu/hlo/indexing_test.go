package hlo

import (
	"testing"

	"github.com/starling/starling/graph"
)

func TestIndexing(t *testing.T) {
	c := newFixture(1)
	x := c.input(c.draw, 4, 3)
	index := c.input(func() float32 { return c.below(6)() - 1 }, 2, 3)
	for axis := range 3 {
		source := x.Slice(1, 1, 3)
		for _, y := range []V{x.GatherElements(axis, index), x.Scatter(axis, index, source), x.CumulativeSum(axis)} {
			c.output(y)
			c.output(graph.Grad(y.Square().Sum(), x)[0])
		}
	}
	c.end()
	c.check(t, 1e-4, oracle, onCPU)
}
