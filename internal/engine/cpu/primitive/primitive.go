// Package primitive runs the compute-intensive operations of a step: matmuls, convolutions, pooling and recurrences.
//
// An operation is planned once for its shapes, and run many times. Operands have the order and layout of the
// [ir.Op] of the same name. A result depends on the kernel set, but never on the worker count.
package primitive

import (
	"sync"

	"github.com/starling/starling/internal/engine/cpu/kernel"
	"github.com/starling/starling/internal/pool"
)

// A Plan is an operation for fixed shapes. It never changes, so workers can share it.
type Plan interface {
	run(r *Runner)
}

// Args are the operands of one run. Out overlaps none of the others.
type Args struct {
	Out []float32
	In  [3][]float32

	// For MatMul and Conv: Bias, if not nil, is added to each row or pixel, and ReLU comes last.
	Bias []float32
	ReLU bool

	// For MatMul, ConvInputGrad and ConvFilterGrad, without Bias or ReLU: Out += Alpha·result.
	Accumulate bool
	Alpha      float32

	// For MatMul: if not nil, it receives each element of Out exactly once, after all of the above.
	Consumer BlockConsumer
}

// A BlockConsumer fuses elementwise operations into a matmul: it processes each finished block of the result while that
// block is in cache, and may overwrite it. Workers call it concurrently for disjoint blocks, whose bounds vary with
// the worker count.
type BlockConsumer interface {
	ConsumeBlock(w *pool.Worker, block Block)
}

// BlockRows aligns the blocks of a single matrix: each starts at a multiple of it, and ends at one or at the last row.
const BlockRows = stripRows

// A Block is a rectangle of a matmul's result. Rows are numbered through all matrices of a batch.
type Block struct {
	Row, RowCount, Column, ColumnCount int
}

// truncate reslices Out and the operands to their sizes, or panics. The kernels do not bounds-check the plan's offset tables.
func (a *Args) truncate(out int, in ...int) {
	a.Out = a.Out[:out:len(a.Out)]
	for i, size := range in {
		a.In[i] = a.In[i][:size:len(a.In[i])]
	}
}

// epilogue returns the epilogue for the columns from first on.
func (a *Args) epilogue(first int) kernel.Epilogue {
	e := kernel.Epilogue{Accumulate: a.Accumulate, Alpha: a.Alpha, ReLU: a.ReLU}
	if a.Bias != nil {
		e.Bias = a.Bias[first:]
	}
	return e
}

// finish applies Bias and ReLU to rows of Out.
func (a *Args) finish(width int) {
	if out := matrix(a.Out, width); a.Bias != nil && width > 0 {
		kernel.MapRows(kernel.Add, len(a.Out)/width, width, out, out, matrix(a.Bias, 0), none)
	}
	if a.ReLU {
		kernel.Map(kernel.ReLU, a.Out, a.Out, nil, nil)
	}
}

// A Runner holds the scratch memory of runs, which grows to the largest run and then allocates no more.
// The zero value is ready. Each worker keeps its own.
type Runner struct {
	args      Args
	attention AttentionArgs
	worker    *pool.Worker
	own       workspace
	shared    buffer // filled before the parts start, and read by them all

	job    job
	block  int             // the current block
	pieces int             // the number of splits of a dimension that cannot change the result
	sparse bool            // the gradient is mostly zeros
	first  kernel.Epilogue // of a gradient's first terms
}

// Run executes the plan's operation. Idle workers of w's pool help; w may be nil.
func (r *Runner) Run(w *pool.Worker, plan Plan, args Args) {
	r.args, r.worker, r.own.worker = args, w, w
	plan.run(r)
	r.args = Args{}
}

// A job is work in parts that write separate outputs.
type job interface {
	part(r *Runner, s *workspace, i int)
}

// minParallelWork is the number of multiplications below which running in parallel costs more than it saves.
const minParallelWork = 1 << 19

// split runs the parts of a job of the given number of multiplications.
func (r *Runner) split(j job, parts, work int) {
	if work < minParallelWork {
		for i := range parts {
			j.part(r, &r.own, i)
		}
		return
	}
	r.job = j
	r.worker.Split(parts, (*parallelJob)(r))
}

// divide chooses r.pieces: one for each worker that could take one, up to a limit.
func (r *Runner) divide(maxPieces, work int) int {
	r.pieces = 1
	if work >= minParallelWork {
		r.pieces = max(min(r.worker.IdleCount()+1, maxPieces), 1)
	}
	return r.pieces
}

// splitRange returns piece i of n items, split at multiples of unit into equal pieces.
func splitRange(n, unit, pieces, i int) (first, count int) {
	units := ceilDiv(n, unit)
	first = min(units*i/pieces*unit, n)
	return first, min(units*(i+1)/pieces*unit, n) - first
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }

// balancedBlockSize returns the size that splits n items as evenly as possible into the fewest blocks of at most limit.
func balancedBlockSize(n, limit int) int {
	return max(ceilDiv(n, max(ceilDiv(n, max(limit, 1)), 1)), 1)
}

type parallelJob Runner

var workspaces = sync.Pool{New: func() any { return new(workspace) }}

func (s *parallelJob) Do(w *pool.Worker, i int) {
	r := (*Runner)(s)
	scratch := &r.own
	if w != r.worker {
		scratch = workspaces.Get().(*workspace)
		scratch.worker = w
		defer workspaces.Put(scratch)
	}
	r.job.part(r, scratch, i)
}
