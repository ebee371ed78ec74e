package primitive

import (
	"github.com/starling/starling/internal/engine/cpu/kernel"
	"github.com/starling/starling/internal/engine/ir"
)

// MatMul plans batch matmuls of a [m, k] and b [k, n], each stored transposed as flip specifies.
// It uses a [gemm], unless too few rows share the cost of packing, or a is a gradient that is mostly zeros.
func MatMul(batch, m, k, n int, flip ir.Transposition) Plan {
	result := Block{RowCount: batch * m, ColumnCount: n}
	newDirect := func() Plan { return withConsumer{newDenseConv(batch, m, k, n, flip), result} }
	switch {
	case flip == ir.TransposeB && batch == 1 && prefersSwapped(m, k, n):
		return newSwappedGEMM(m, k, n)
	case batch*m*k*n == 0,
		flip == ir.TransposeB && prefersDots(m, k),
		flip == 0 && m <= fewRows,
		flip == ir.TransposeA && (k <= fewTerms || m <= fewTerms && n >= m):
		return newDirect()
	case flip == ir.TransposeA && batch == 1 && n <= 2*kernel.Lanes() && m > 2*n && k > 8*n:
		return withConsumer{withTransposedResult{MatMul(1, n, k, m, flip), m, n}, result}
	case flip&ir.TransposeB != 0:
		return newGEMM(batch, m, k, n, flip)
	}
	breakEven := maxSparseMatMulDensity
	if flip == ir.TransposeA { // with few terms the result dominates memory traffic, and the sparse kernel passes over it in order
		breakEven += 4 / float64(k)
	}
	return densityDispatch{newDirect(), newGEMM(batch, m, k, n, flip), batch * m * k, breakEven}
}

// fewTerms is the number of terms, or of rows of a transposed a, up to which b is not worth packing.
const fewTerms = 12

// maxSparseMatMulDensity is the density of a gradient below which the sparse kernel is faster than a [gemm].
const maxSparseMatMulDensity = 0.4

// prefersDots reports whether [kernel.Dots] is faster than transposing b.
func prefersDots(rows, terms int) bool {
	return rows <= fewRows && terms >= 32 || rows <= 4*kernel.Lanes() && terms >= 256
}

// newDenseConv plans a matmul as a convolution of images of one pixel, or as one of its two gradients.
func newDenseConv(batch, m, k, n int, flip ir.Transposition) Plan {
	switch flip {
	case ir.TransposeB:
		return newForward(dense(batch, m, k, n, forwardPixels))
	case 0:
		return withEpilogue{newInputGrad(dense(batch, m, n, k, gradientPixels)), n}
	case ir.TransposeA:
		return withEpilogue{newFilterGrad(dense(batch, k, n, m, gradientPixels)), n}
	}
	return withTransposedA{newDenseConv(batch, m, k, n, ir.TransposeB), batch, m, k}
}

// dense returns the geometry of a batch of dense layers.
func dense(batch, rows, in, out, pixels int) conv {
	c := newConv(newPointwiseGeometry(rows, in, out), pixels, byPosition)
	c.groups, c.next, c.work = batch, c.size, batch*c.work
	c.size = offsets{batch * c.size.x, batch * c.size.y, batch * c.size.f}
	return c
}

// withEpilogue adds Bias and ReLU to a plan that lacks them.
type withEpilogue struct {
	Plan
	width int
}

func (p withEpilogue) run(r *Runner) {
	p.Plan.run(r)
	r.args.finish(p.width)
}

// withTransposedA transposes the first operand for a plan that does not use the Runner's shared memory.
type withTransposedA struct {
	Plan
	batch, m, k int
}

func (p withTransposedA) run(r *Runner) {
	size := p.m * p.k
	a := r.shared.take(p.batch * size)
	for i := range p.batch {
		kernel.Transpose(matrix(a[i*size:], p.k), matrix(r.args.In[0][i*size:], p.m), p.k, p.m)
	}
	r.args.In[0] = a
	p.Plan.run(r)
}

// withTransposedResult computes a narrow aᵀ·b, [m, n], as the transpose of bᵀ·a, whose rows fill the vectors.
// Its plan does not use the Runner's shared memory.
type withTransposedResult struct {
	Plan
	m, n int
}

func (p withTransposedResult) run(r *Runner) {
	args, size := r.args, p.m*p.n
	scratch := r.shared.take(2 * size)
	r.args = Args{Out: scratch[:size], In: [3][]float32{args.In[1], args.In[0]}}
	p.Plan.run(r)
	r.args = args
	sums, epilogue := matrix(scratch[size:], p.n), args.epilogue(0)
	kernel.Transpose(sums, matrix(scratch, p.m), p.n, p.m)
	applyEpilogue(matrix(args.Out, p.n), sums, p.m, p.n, &epilogue)
}

// withConsumer passes a plan's whole result to the [BlockConsumer].
type withConsumer struct {
	Plan
	result Block
}

func (p withConsumer) run(r *Runner) {
	p.Plan.run(r)
	if r.args.Consumer != nil {
		r.args.Consumer.ConsumeBlock(r.worker, p.result)
	}
}
