package gpu

import (
	"slices"
	"testing"

	"github.com/starling/starling/internal/engine/residency"
)

// countingBuffer is a buffer of 0, 1, 2, ...
type countingBuffer struct{ freed bool }

func (c *countingBuffer) Read(dst []float32) error {
	for i := range dst {
		dst[i] = float32(i)
	}
	return nil
}

func (c *countingBuffer) Free() { c.freed = true }

func TestMostlyUnusedBuffersAreEvicted(t *testing.T) {
	const batchSize, width, bufferBytes = 8, 2, 8 * 2 * 4
	for capacity, expected := range map[int][]bool{3: {false, false, false}, 2: {true, true, false}} {
		d := New(nil, Options{Server: residency.NewServer(), Memory: 4 * capacity * bufferBytes, ParallelFor: func(n int, task func(int)) {
			for i := range n {
				task(i)
			}
		}})
		// Two clients have each finished in an execution of their own, and the rest in a third.
		r, buffers := &batchLayout{size: batchSize}, make([]countingBuffer, 3)
		for i := range buffers {
			d.newBatchedBuffer(&buffers[i], r, width)
		}
		tables, storage := d.Begin(batchSize, nil), make([]float32, batchSize*width)
		for i, l := range tables {
			l.Track(storage[i*width:][:width], residency.Source{Buffer: d.buffers[min(i, 2)], Row: i})
		}
		d.Run(nil)
		if freed := []bool{buffers[0].freed, buffers[1].freed, buffers[2].freed}; !slices.Equal(freed, expected) {
			t.Errorf("with capacity for %d buffers, freed is %v, expected %v", capacity, freed, expected)
		}
		if tables[1].Fetch(storage[2:4]); !slices.Equal(storage[2:4], []float32{2, 3}) {
			t.Errorf("the second client has %v, expected [2 3]", storage[2:4])
		}
	}
}
