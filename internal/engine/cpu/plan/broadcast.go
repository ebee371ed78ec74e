package plan

import (
	"slices"

	"github.com/starling/starling/internal/engine/ir"
)

// A broadcastPattern specifies how a small array is broadcast to a large one, in a form that is invariant under
// reshaping. It lists the ranges of broadcast axes, innermost first. The zero value is no broadcast.
type broadcastPattern [ir.MaxRank / 2]axisRange

// An axisRange is the axes that lie between two strides of the large array.
type axisRange struct{ inner, outer int }

// newBroadcastPattern returns how a value of shape small, which is a scalar or has the same rank, broadcasts to the shape large.
func newBroadcastPattern(small, large ir.Shape) (s broadcastPattern) {
	runs, stride := s[:0], 1
	for i := large.Rank - 1; i >= 0; i-- {
		outer := stride * int(large.Dims[i])
		switch last := len(runs) - 1; {
		case outer == stride || i < small.Rank && small.Dims[i] != 1:
		case last >= 0 && runs[last].outer == stride:
			runs[last].outer = outer
		default:
			runs = append(runs, axisRange{stride, outer})
		}
		stride = outer
	}
	return s
}

// repeatRows returns the pattern of an array that is repeated as a whole, up to the given size.
func repeatRows(width, size int) broadcastPattern {
	if width == size {
		return broadcastPattern{}
	}
	return broadcastPattern{{width, size}}
}

func (s broadcastPattern) dense() bool { return s[0].outer == 0 }

// splitStages splits a pattern that leaves a loop only short rows, as the statistics of a group norm do. The array can
// first be repeated along the innermost range, while it is small, and then by the rest, which has long rows.
func (s broadcastPattern) splitStages() (first, rest broadcastPattern, ok bool) {
	const longRow, worthwhile = 128, 4
	ok = s[0].inner == 1 && s[0].outer < longRow && s[1].outer >= worthwhile*max(s[1].inner, 1)
	return broadcastPattern{s[0]}, broadcastPattern{s[1], s[2]}, ok
}

// stride converts a stride of the large array to that of the small one.
func (s broadcastPattern) stride(large int) int {
	small := large
	for _, r := range s {
		switch {
		case r.outer == 0 || large < r.inner:
		case large < r.outer:
			return 0
		default:
			small /= r.outer / r.inner
		}
	}
	return small
}

// A grid is the strides of a loop's axes, increasing from 1 to the loop's extent. Each divides the next.
type grid []int

// refine returns a grid with the strides of both, if there is one. It leaves g as it is.
func (g grid) refine(strides ...int) (grid, bool) {
	for _, stride := range strides {
		i, found := slices.BinarySearch(g, stride)
		if found || stride == 0 {
			continue
		}
		if stride%g[i-1] != 0 || g[i]%stride != 0 {
			return nil, false
		}
		g = slices.Insert(slices.Clip(g), i, stride)
	}
	return g, true
}

// gridOf returns the coarsest grid on which an elementwise operation or a reduction can run.
func gridOf(n *node) (g grid, ok bool) {
	g = grid{1, n.extent()}
	for _, s := range [...]*broadcastPattern{&n.reduced, &n.in[0].broadcastPattern, &n.in[1].broadcastPattern, &n.in[2].broadcastPattern} {
		if g, ok = g.refine(s[0].inner, s[0].outer, s[1].inner, s[1].outer, s[2].inner, s[2].outer); !ok {
			return nil, false
		}
	}
	return g, true
}

// axes returns the lengths of the axes, outermost first.
func (g grid) axes() []int {
	axes := make([]int, len(g)-1)
	for i := range axes {
		axes[len(axes)-1-i] = g[i+1] / g[i]
	}
	return axes
}

// strides returns the strides of an array with the given pattern, outermost first.
func (g grid) strides(s broadcastPattern) []int {
	strides := make([]int, len(g)-1)
	for i := range strides {
		strides[len(strides)-1-i] = s.stride(g[i])
	}
	return strides
}

// feasible reports whether one loop can serve all of f's operands, which reshaping may have split at different strides.
func (f expression) feasible() bool {
	_, ok := gridOf(&node{expression: f})
	return ok
}
