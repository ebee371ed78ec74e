package cpu

import (
	"slices"

	"github.com/starling/starling/internal/engine/cpu/kernel"
	"github.com/starling/starling/internal/engine/cpu/plan"
	"github.com/starling/starling/internal/engine/ir"
	"github.com/starling/starling/internal/pool"
)

// maxNormRows is the maximum number of rows in a part of a norm.
const maxNormRows = 256

// A norm runs a LayerNorm, an RMSNorm or the gradient of either, in parts of whole rows.
type norm struct {
	*plan.Call
	width, partRows int
	ones, zeros     []float32 // the defaults of the weight and the bias
}

func bindNorm(c *plan.Call) instr {
	width := dim(c.Shape, -1)
	n := &norm{c, width, min((partWork/width+4)&^3, maxNormRows), slices.Repeat([]float32{1}, width), make([]float32, width)}
	partCount := (c.Shape.Size(1)/width + n.partRows - 1) / n.partRows
	return func(m *Executor) {
		m.normRunner = normRunner{n, m}
		m.worker.Split(partCount, &m.normRunner)
	}
}

// A normRunner is an executor's state for running a norm.
type normRunner struct {
	*norm
	executor *Executor
}

// Do runs the rows of one part.
func (r *normRunner) Do(_ *pool.Worker, part int) {
	first := part * r.partRows
	end := min(first+r.partRows, r.Shape.Size(1)/r.width)
	rows := func(ref plan.Ref, width int) []float32 {
		if ref.Len == 0 {
			return nil
		}
		return r.executor.at(ref)[first*width : end*width]
	}
	k := kernel.Norm{Weight: r.ones, Bias: r.zeros, Eps: r.Value, IsCentered: r.Op == ir.LayerNorm || r.Op == ir.LayerNormGrad}
	if weight := r.In[plan.NormWeight]; weight.Len > 0 {
		k.Weight = r.executor.at(weight)
	}
	x, out := rows(r.In[0], r.width), rows(r.Out, r.width)
	if r.Op == ir.LayerNormGrad || r.Op == ir.RMSNormGrad {
		k.Grad(out, x, rows(r.In[plan.NormNormalized], r.width), rows(r.In[plan.NormInverses], 1), rows(r.In[plan.NormAddend], r.width))
		return
	}
	if bias := r.In[plan.NormAddend]; bias.Len > 0 {
		k.Bias = r.executor.at(bias)
	}
	affine := rows(r.Results[plan.NormAffineResult].Ref, r.width)
	switch {
	case affine == nil:
		affine = out
	case out == nil:
		out = affine
	}
	inverses := rows(r.Results[plan.NormInversesResult].Ref, 1)
	if inverses == nil {
		inverses = make([]float32, maxNormRows)[:end-first] // on the stack
	}
	k.Apply(affine, out, inverses, x)
}
