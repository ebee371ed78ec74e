package cpu

import (
	"github.com/starling/starling/internal/engine/cpu/plan"
	"github.com/starling/starling/internal/engine/ir"
	"github.com/starling/starling/internal/engine/padding"
	"github.com/starling/starling/internal/memlimit"
)

// A packedBatch is an executor's state for running a batch without its padding. See package padding.
type packedBatch struct {
	*padding.Analysis
	inputs      [][]float32 // as the feed wrote them
	masks       [][]float32
	spaces      [][]float32 // of the program that computes the masks
	memberships padding.Memberships
	bounds      []int
}

// A packedVariant is a program at one batch size, for the batches that have one packing.
type packedVariant struct {
	analysis *padding.Analysis
	batch    int
	packing  padding.Packing
}

func (v packedVariant) compile() *executable {
	packed, indexes := v.analysis.Pack(v.batch, v.packing)
	e := newExecutable(plan.Compile(packed, v.batch))
	e.indexes = indexes
	return e
}

// runExamples runs p on the examples from..to. analysis is that of p, or nil.
func (m *Executor) runExamples(p *ir.Program, analysis *padding.Analysis, from, to int) {
	if analysis == nil {
		m.run(m.executable(p, to-from), from, to)
		return
	}
	b := &m.packed
	b.Analysis = analysis
	m.computeMasks(from, to)
	resize(&b.memberships, (to-from)*b.Length)
	b.FillMemberships(b.memberships, b.masks)
	v := packedVariant{analysis, to - from, b.Measure(b.memberships)}
	e := getOrCompile(m.plans.packedExecutables, v)
	if length := e.Arena + e.Arena/4; len(m.arena) < e.Arena && memlimit.Check("a step", 4*float64(length)) == nil {
		ensureLength(&m.arena, length) // with room for a later batch of more tokens
	}
	m.loadInputs(e)
	for i, index := range e.indexes {
		b.FillIndex(m.at(e.Inputs[len(b.inputs)+i]), index, b.memberships)
	}
	m.execute(e)
}

// computeMasks reads the examples from..to, and computes their masks.
func (m *Executor) computeMasks(from, to int) {
	b := &m.packed
	e := m.executable(b.Masks, to-from)
	resize(&b.inputs, len(e.Inputs))
	for i, input := range e.Inputs {
		resize(&b.inputs[i], input.Len)
	}
	m.feed.Rows(from, to, b.inputs)
	resize(&b.masks, len(b.Masks.Stores))
	for i := range b.masks {
		resize(&b.masks[i], (to-from)*b.Length)
	}
	b.spaces = append(append(b.spaces[:0], m.spaces[:plan.Buffers+b.BufferCount]...), b.masks...)
	m.spaces, b.spaces = b.spaces, m.spaces
	defer func() { m.spaces, b.spaces = b.spaces, m.spaces }()
	m.loadInputs(e)
	m.execute(e)
}

// loadInputs prepares the arena for e, with a copy of the examples.
func (m *Executor) loadInputs(e *executable) {
	m.prepareArena(e)
	for i, input := range m.packed.inputs {
		copy(m.at(e.Inputs[i]), input)
	}
}

// resize sets the length of a slice whose contents are not needed.
func resize[S ~[]T, T any](s *S, n int) {
	*s = (*s)[:cap(*s)]
	ensureLength(s, n)
	*s = (*s)[:n]
}

// listBounds returns where each example starts among the rowCount packed rows of a set, where the filler rows start,
// and rowCount.
func (b *packedBatch) listBounds(set, rowCount int) []int {
	b.bounds = b.bounds[:0]
	count := 0
	for row := range b.memberships {
		if row%b.Length == 0 {
			b.bounds = append(b.bounds, count)
		}
		if b.memberships.Contains(set, row) {
			count++
		}
	}
	b.bounds = append(b.bounds, count, rowCount)
	return b.bounds
}
