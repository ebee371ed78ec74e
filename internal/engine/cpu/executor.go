// Package cpu runs traced programs on the CPU.
//
// A result depends only on the program, its data, the batch size and the kernel set. It does not depend on the worker
// count or on the contents of a cache.
package cpu

import (
	"bytes"

	"github.com/starling/starling/internal/engine/cpu/plan"
	"github.com/starling/starling/internal/engine/cpu/primitive"
	"github.com/starling/starling/internal/engine/ir"
	"github.com/starling/starling/internal/engine/padding"
	"github.com/starling/starling/internal/memlimit"
	"github.com/starling/starling/internal/pool"
)

// A Feed supplies what changes from one batch to the next.
type Feed interface {
	// Rows writes the batch's examples from..to to the start of each input, by the Index of its node.
	// An index that no node has gets an empty slice. A large batch is requested in micro-batches, in order.
	Rows(from, to int, inputs [][]float32)
	// Uniform fills dst with independent samples from [0, 1).
	Uniform(dst []float32)
}

// An Executor runs one step at a time, in working memory that grows to its largest plan. Each worker keeps its own.
type Executor struct {
	plans *PlanCache
	key   []byte
	last  *structure // comparing with it is faster than hashing

	// Most steps find their executable here, without taking the cache's lock.
	lastVariant    variant
	lastExecutable *executable

	arena      []float32
	sums       []float32 // the extra buffers of a step in micro-batches
	spaces     [][]float32
	inputs     [][]float32
	packed     packedBatch
	loopRunner loopRunner
	normRunner normRunner
	runner     primitive.Runner

	// The arguments of the running step.
	worker *pool.Worker
	feed   Feed
}

// NewExecutor returns an executor that caches its compiled plans in plans.
func NewExecutor(plans *PlanCache) *Executor {
	return &Executor{plans: plans, spaces: make([][]float32, plan.Buffers)}
}

// A Step is a program that is ready to run. It is valid until the program's nodes or stores change.
type Step struct {
	executor  *Executor
	program   *ir.Program
	structure *structure
}

// Prepare looks up the plans for p's structure.
func (m *Executor) Prepare(p *ir.Program) Step {
	if m.key = p.AppendKey(m.key[:0]); m.last == nil || !bytes.Equal(m.key, m.last.key) {
		m.last = m.plans.structure(m.key, p)
	}
	return Step{m, p, m.last}
}

// Run executes one step on the program's current buffers and scalars, for a batch of at least one example.
// Idle workers of w's pool help; w may be nil.
func (s Step) Run(w *pool.Worker, batch int, feed Feed) {
	m := s.executor
	m.worker, m.feed = w, feed
	m.spaces = append(m.spaces[:plan.Buffers], s.program.Buffers...)
	m.spaces[plan.Scalars] = s.program.Scalars
	if c := s.structure.microBatches; c != nil && batch > 2*c.Size {
		m.runMicroBatches(c, s.structure.bodyPadding, batch)
	} else {
		m.runExamples(s.structure.whole, s.structure.padding, 0, batch)
	}
}

func (m *Executor) runMicroBatches(c *plan.MicroBatches, analysis *padding.Analysis, batch int) {
	total := 0
	for _, n := range c.Extra {
		total += plan.Aligned(n)
	}
	ensureLength(&m.sums, total)
	clear(m.sums[:total])
	m.sums[0] = float32(batch)
	m.spaces = m.spaces[:plan.Buffers+c.Buffers]
	free := m.sums
	for _, n := range c.Extra {
		m.spaces, free = append(m.spaces, free[:n]), free[plan.Aligned(n):]
	}

	m.run(m.executable(c.Prologue, 1), 0, 0)
	for from := 0; from < batch; from += c.Size {
		n := min(c.Size, batch-from)
		m.runExamples(c.Body, analysis, from, from+n)
		for _, row := range c.Rows {
			rest := &m.spaces[plan.Buffers+row.Buffer]
			*rest = (*rest)[n*row.Len:]
		}
	}
	m.run(m.executable(c.Epilogue, 1), 0, 0)
}

// run executes e on the examples from..to, if it needs any.
func (m *Executor) run(e *executable, from, to int) {
	m.prepareArena(e)
	if from < to && len(e.Inputs) > 0 {
		m.inputs = m.inputs[:0]
		for _, r := range e.Inputs {
			m.inputs = append(m.inputs, m.at(r))
		}
		m.feed.Rows(from, to, m.inputs)
	}
	m.execute(e)
}

func (m *Executor) prepareArena(e *executable) {
	ensureLength(&m.arena, e.Arena)
	m.spaces[plan.Arena], m.spaces[plan.Constants] = m.arena, e.Constants
}

func (m *Executor) execute(e *executable) {
	for _, instr := range e.instrs {
		instr(m)
	}
}

func (m *Executor) at(r plan.Ref) []float32 { return m.spaces[r.Space][r.Offset : r.Offset+r.Len] }

// ensureLength replaces a slice that is shorter than n by a new one.
func ensureLength[S ~[]T, T any](s *S, n int) {
	if len(*s) < n {
		*s = nil // so that the old slice can be collected first
		*s = memlimit.MakeSlice[T]("a step on one batch (train.batch_size)", n)
	}
}

// ComputeWorkingBytes returns the working memory that [Step.Run] needs for a batch size, without allocating it.
func (s Step) ComputeWorkingBytes(batchSize int) float64 {
	chunks := s.structure.microBatches
	if chunks == nil || batchSize <= 2*chunks.Size {
		return 4 * float64(plan.Compile(s.structure.whole, batchSize).Arena)
	}
	length := max(plan.Compile(chunks.Prologue, 1).Arena, plan.Compile(chunks.Body, chunks.Size).Arena, plan.Compile(chunks.Epilogue, 1).Arena)
	for _, extra := range chunks.Extra {
		length += extra
	}
	return 4 * float64(length)
}
