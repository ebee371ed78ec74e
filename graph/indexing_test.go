package graph_test

import (
	"slices"
	"testing"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/internal/engine/ir"
	"github.com/starling/starling/internal/engine/ir/irtest"
)

// createPattern returns a value whose element i is i·factor mod modulus + offset.
func createPattern(g *graph.Graph, factor, modulus, offset int, shape ...int) v {
	values := make([]float32, ir.ShapeOf(shape...).Size(1))
	for i := range values {
		values[i] = float32(i*factor%modulus + offset)
	}
	return g.Read(values, shape...)
}

// The expected values are PyTorch's, from tools/fixtures/indexing.py.
func TestIndexingMatchesPyTorch(t *testing.T) {
	var g graph.Graph
	createValues := func(shape ...int) v { return createPattern(&g, 5, 7, -2, shape...) }
	x, index := createValues(2, 3, 4), createPattern(&g, 2, 3, 0, 2, 2, 3)
	for i, c := range []struct {
		y           v
		shape       []int
		weightedSum float64
	}{
		{x.CumulativeSum(1), []int{2, 3, 4}, 614},
		{x.GatherElements(1, index), []int{2, 2, 3}, 77},
		{x.ScatterAdd(2, index, x), []int{2, 3, 4}, 412},
		{x.Scatter(2, index, x), []int{2, 3, 4}, 302},
		{x.IndexSelect(1, index.Slice(0, 0, 1).Reshape(2, 3)), []int{2, 2, 3, 4}, 1150},
		{graph.Einsum("bij,bkj->bki", x, createValues(2, 5, 4)), []int{2, 5, 3}, 1134},
		{graph.Einsum("...j,kj", x, createValues(5, 4)), []int{2, 3, 5}, 2112},
		{graph.Einsum("bij,bjj,i->j", x, createValues(1, 4, 4), createValues(3)), []int{4}, -88},
	} {
		g.Write(make([]float32, ir.ShapeOf(c.y.Shape()...).Size(1)), c.y)
		state := irtest.NewState(g.Program(), 1)
		irtest.Run(g.Program(), state)
		sum := 0.0
		for j, y := range state.Buffers[len(state.Buffers)-1] {
			sum += float64(j+1) * y
		}
		if !slices.Equal(c.y.Shape(), c.shape) || sum != c.weightedSum {
			t.Errorf("case %d: got shape %v and weighted sum %v, expected %v and %v", i, c.y.Shape(), sum, c.shape, c.weightedSum)
		}
	}
}
