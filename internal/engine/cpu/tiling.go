package cpu

import "slices"

// tileSize returns the maximum number of elements in a tile of a loop with n operations. A long loop's operands should
// stay in the L1 cache; a short one gains more from fewer calls.
func tileSize(n int) int {
	if n > 2 {
		return 2048
	}
	return 8192
}

// A tiling splits the indices of a loop into tiles. A tile is a matrix: its columns lie along the last axis, and its
// rows along one other.
type tiling struct {
	axes    []axisSplit
	rowAxis int
	tiles   int
	extent  int // the number of indices
}

// An axisSplit splits an axis into count pieces. They have length step, but the last may be shorter.
type axisSplit struct{ len, step, count int }

// newTiling splits at least two axes into tiles of at most size elements.
func newTiling(axes []int, size int) tiling {
	last := len(axes) - 1
	cols := min(axes[last], size)
	t := tiling{rowAxis: last - 1, tiles: 1, extent: 1}
	// Rows lie along the innermost axis that fills half a tile, or else along the longest.
	for i := last - 2; i >= 0 && axes[t.rowAxis]*cols < size/2; i-- {
		if axes[i] > axes[t.rowAxis] {
			t.rowAxis = i
		}
	}
	for i, n := range axes {
		step := 1
		switch i {
		case last:
			step = cols
		case t.rowAxis:
			step = min(n, size/cols)
		}
		t.axes = append(t.axes, axisSplit{n, step, (n + step - 1) / step})
		t.tiles, t.extent = t.tiles*t.axes[i].count, t.extent*n
	}
	return t
}

func (t *tiling) cols() axisSplit { return t.axes[len(t.axes)-1] }

// area returns the number of elements in a whole tile.
func (t *tiling) area() int { return t.axes[t.rowAxis].step * t.cols().step }

// locate sets index to where a tile starts, and returns the tile's size.
func (t *tiling) locate(index []int, tile int) (rows, cols int) {
	for i, c := range slices.Backward(t.axes) {
		piece := tile
		if tile = 0; piece >= c.count { // dividing is slow, and most loops are one tile
			piece, tile = piece%c.count, piece/c.count
		}
		index[i] = piece * c.step
	}
	length := func(i int) int { return min(t.axes[i].step, t.axes[i].len-index[i]) }
	return length(t.rowAxis), length(len(t.axes) - 1)
}
