package robust

import (
	"math/bits"
	"slices"

	"github.com/starling/starling/fl"
	"github.com/starling/starling/internal/engine/cpu/kernel"
	"github.com/starling/starling/nn"
)

// columns is the width of a table. A hundred rows of it stay in the L1 cache.
const columns = 64

// A table has a row for each update and a column for each of a few coordinates. Comparing two rows compares all their
// columns at once, with vector instructions and no branch.
type table struct {
	values []float32
	span   span // the coordinates that it holds
	sum    [columns]float64
}

// reduceByCoordinate returns the coordinate-wise reduction of the updates.
func reduceByCoordinate(s *fl.Server, updates []fl.Delta, reduce func(t *table, out []float32)) nn.Weights {
	const tables = 8 // are filled at once, since memory is fast only for contiguous reads longer than a row
	out, size := updates[0].Value.Zeros(), (len(updates)+1)*columns
	tasks := splitIntoShards(out, tables*columns, maxShards)
	s.Parallel(len(tasks), func(i int) {
		t, block := new(table), make([]float32, tables*size)
		for _, sp := range tasks[i] {
			for k, d := range updates {
				at := k * columns
				for row := range slices.Chunk(sp.slice(d.Value), columns) {
					copy(block[at:], row)
					at += size
				}
			}
			for from := sp.from; from < sp.to; from += columns {
				t.values, t.span = block[(from-sp.from)/columns*size:], span{sp.tensor, from, min(from+columns, sp.to)}
				reduce(t, t.span.slice(out))
			}
		}
	})
	return out
}

func (t *table) row(k int) []float32 { return t.values[k*columns:][:columns] }

// mean sets out to the mean of the rows from first up to end.
func (t *table) mean(out []float32, first, end int) {
	for k := first; k < end; k++ {
		kernel.AddScaledWide(t.sum[:], 1/float64(end-first), t.row(k))
	}
	flushSum(out, t.sum[:])
}

// An exchange is a compare-and-swap of each row of some evenly spaced blocks with the row at distance gap.
type exchange struct{ first, rows, blocks, stride, gap int }

func (t *table) apply(network []exchange) {
	for _, e := range network {
		kernel.CompareAndSwap(e.blocks, e.rows*columns, e.stride*columns, t.values[e.first*columns:], t.values[(e.first+e.gap)*columns:])
	}
}

// newSelectionNetwork returns a selection network that moves the values of ranks first up to end, out of n, into those
// rows. It is Batcher's merge exchange (Knuth, algorithm 5.2.2 M), built from its last pass backwards so as to leave
// out the comparisons that cannot reach them.
func newSelectionNetwork(n, first, end int) (network []exchange) {
	top := 1 << bits.Len(uint(n-1)) / 2
	pass := func(p, r, gap int) {
		first, end = max(first-gap, 0), min(end, n-gap)
		var run []exchange
		for block := r; block < end; block += 2 * p {
			from, to := max(block, first), min(block+p, end)
			if last := len(run) - 1; last >= 0 && run[last].rows == p && to-from == p {
				run[last].blocks++
			} else if to > from {
				run = append(run, exchange{from, to - from, 1, 2 * p, gap})
			}
		}
		network, end = append(network, run...), end+gap
	}
	for p := 1; p <= top; p *= 2 {
		for q := 2 * p; q <= top; q *= 2 {
			pass(p, p, q-p)
		}
		pass(p, 0, p)
	}
	slices.Reverse(network)
	return network
}
