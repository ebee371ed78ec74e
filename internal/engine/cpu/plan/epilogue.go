package plan

import (
	"slices"

	"github.com/starling/starling/internal/engine/ir"
)

const (
	largeArraySize  = 1 << 15 // a smaller array is still in cache when the next instruction reads it
	minEpilogueRows = 96      // at least two blocks
)

// attachLoops makes the loop that first reads the result of a matmul its epilogue, which runs on each block of the
// result while that is in cache. The matmul moves up to the loop, past other loops and random draws.
func attachLoops(steps []*step) {
	for i := 0; i < len(steps); i++ {
		product := steps[i].nodes[0]
		if !product.is(ir.MatMul) || product.Shape.Rank != 2 || product.target != nil || product.size < largeArraySize || product.Shape.Dims[0] < minEpilogueRows {
			continue
		}
		for j := i + 1; j < len(steps) && steps[j].canPrecede(product); j++ {
			if s := steps[j]; s.reads(product) {
				if s.isEpilogue = s.alignToRows(product); s.isEpilogue {
					copy(steps[i:j], steps[i+1:j])
					steps[j-1], i = product.step, j
				}
				break
			}
		}
	}
	for i, s := range steps {
		s.time = i + 1
	}
}

// canPrecede reports whether s is a loop or a random draw that overwrites no operand of product.
func (s *step) canPrecede(product *node) bool {
	if first := s.nodes[0]; first.kind == call {
		return first.is(ir.Uniform) && first.target == nil
	}
	for x := range product.reads() {
		if x.is(ir.Load) && slices.ContainsFunc(s.nodes, func(n *node) bool { return n.target != nil && n.target.buffer == int(x.Index) }) {
			return false
		}
	}
	return true
}

func (s *step) reads(x *node) bool {
	for _, n := range s.nodes {
		for y := range n.reads() {
			if y.node == x {
				return true
			}
		}
	}
	return false
}

// alignToRows gives the loop s the two axes of product, if its operands allow that and it reduces only over rows.
func (s *step) alignToRows(product *node) bool {
	width := product.width()
	if s.nodes[0].extent() != product.size || slices.ContainsFunc(s.nodes, func(n *node) bool {
		return n.kind == reduction && n.reduced != repeatRows(width, product.size)
	}) {
		return false
	}
	grid, ok := s.grid.refine(width)
	if ok = ok && len(grid) == 3 && grid[1] == width; ok {
		s.grid = grid
	}
	return ok
}
