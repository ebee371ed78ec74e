package hlo

import "slices"

// A block is the memory of a value, with the times of its first and last use.
type block struct {
	bytes       int64
	first, last int
}

// memory tracks the live range of each value, as if the operations ran unfused and in the order written.
type memory struct {
	blocks []*block
	now    int
}

func bytesOf(dims []int) int64 { return 4 * int64(product(dims)) }

func (m *memory) alloc(dims []int) *block {
	b := &block{bytesOf(dims), m.now, m.now}
	m.blocks = append(m.blocks, b)
	m.now++
	return b
}

// own returns memory that can hold all of x, and be overwritten.
func (m *memory) own(x tensor) *block {
	if x.block != nil && x.bytes == bytesOf(x.dims) {
		return x.block
	}
	return m.alloc(x.dims)
}

func (m *memory) read(xs ...tensor) {
	for _, x := range xs {
		if x.block != nil {
			x.last = m.now
		}
	}
}

// peak returns the most bytes that are in use at once.
func (m *memory) peak() int64 {
	used := make([]int64, m.now+2)
	for _, b := range m.blocks {
		used[b.first] += b.bytes
		used[b.last+1] -= b.bytes
	}
	for i := range used[1:] {
		used[i+1] += used[i]
	}
	return slices.Max(used)
}
