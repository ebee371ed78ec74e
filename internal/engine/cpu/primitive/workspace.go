package primitive

import (
	"unsafe"

	"github.com/starling/starling/internal/engine/cpu/kernel"
	"github.com/starling/starling/internal/memlimit"
	"github.com/starling/starling/internal/pool"
)

// A workspace is the scratch memory of one part at a time.
type workspace struct {
	a, b, c, d              buffer
	count, rowA, rowB, rowC offsetTable
	list                    kernel.List
	pixels                  []int32
	step                    step
	worker                  *pool.Worker // that runs the part
}

// lineFloats is the size of a cache line.
const lineFloats = 16

// A buffer is memory that starts at a cache line.
type buffer []float32

// take returns n floats with unspecified contents.
func (b *buffer) take(n int) []float32 {
	if len(*b) < n {
		fresh := memlimit.MakeSlice[float32]("a matmul workspace", n+lineFloats)
		*b = fresh[-uintptr(unsafe.Pointer(&fresh[0]))/4%lineFloats:]
	}
	return (*b)[:n]
}

// An offsetTable is a table of strided offsets, cached while the stride is unchanged.
type offsetTable []int32

func (l *offsetTable) take(n, step int) []int32 {
	if len(*l) > 1 && (*l)[1] != int32(step) {
		*l = (*l)[:0]
	}
	for i := len(*l); i < n; i++ {
		*l = append(*l, int32(i*step))
	}
	return (*l)[:n]
}

func newOffsetTable(n, step int) []int32 { return new(offsetTable).take(n, step) }

// pitch returns a stride for rows of n floats that is an odd number of cache lines, so that rows share no cache set.
func pitch(n int) int { return (ceilDiv(n, 16) | 1) * 16 }

// panelWidth returns how many of n columns to give a tile at once. A narrow panel loses little, and lets two workers
// share what would fit a wide one.
func panelWidth(n int) int {
	if n > kernel.TileWidth() {
		return kernel.TileWidth()
	}
	return 2 * kernel.Lanes()
}

func matrix(data []float32, stride int) kernel.View { return kernel.View{Data: data, Stride: stride} }

var none kernel.View
