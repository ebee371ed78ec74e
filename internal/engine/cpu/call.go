package cpu

import (
	"math"

	"github.com/starling/starling/internal/engine/cpu/kernel"
	"github.com/starling/starling/internal/engine/cpu/plan"
	"github.com/starling/starling/internal/engine/cpu/primitive"
	"github.com/starling/starling/internal/engine/ir"
)

// bind returns the instruction that executes c.
func bind(c *plan.Call) instr {
	a, b := c.In[0], c.In[1]
	switch width := dim(c.Operands[0], -1); c.Op {
	case ir.Uniform:
		return func(m *Executor) { m.feed.Uniform(m.at(c.Out)) }
	case ir.Iota:
		return func(m *Executor) {
			out := m.at(c.Out)
			for i := range out {
				out[i] = float32(i)
			}
		}
	case ir.Sin, ir.Cos, ir.Floor:
		function := map[ir.Op]func(float64) float64{ir.Sin: math.Sin, ir.Cos: math.Cos, ir.Floor: math.Floor}[c.Op]
		return func(m *Executor) {
			out := m.at(c.Out)
			for i, x := range m.at(a) {
				out[i] = float32(function(float64(x)))
			}
		}
	case ir.Transpose:
		axes := listTransposeAxes(c)
		return func(m *Executor) { transpose(m.at(c.Out), m.at(a), axes) }
	case ir.Slice, ir.Pad, ir.Concat:
		return bindPart(c)
	case ir.GatherElements, ir.ScatterElements, ir.PrefixSum, ir.SuffixSum:
		return bindIndexing(c)
	case ir.Gather:
		return func(m *Executor) { gather(m.at(c.Out), m.at(a), m.at(b), width) }
	case ir.Scatter:
		return func(m *Executor) {
			alpha := m.startSum(c)
			scatter(m.at(c.Out), alpha, m.at(a), m.at(b), width)
		}
	case ir.Attention, ir.AttentionGrad:
		return bindAttention(c)
	case ir.LayerNorm, ir.LayerNormGrad, ir.RMSNorm, ir.RMSNormGrad:
		return bindNorm(c)
	case ir.LogSoftmax:
		return func(m *Executor) { kernel.LogSoftmax(m.at(c.Out), m.at(a), width) }
	case ir.CrossEntropy:
		return func(m *Executor) { kernel.CrossEntropy(m.at(c.Out), m.at(c.Results[0].Ref), m.at(a), m.at(b), width) }
	}
	p := newPrimitive(&c.Operation)
	var epilogue *loop
	if c.Epilogue != nil {
		epilogue = newEpilogue(c.Epilogue)
	}
	return func(m *Executor) {
		args := primitive.Args{Out: m.at(c.Out), In: [3][]float32{m.at(a), m.at(b), m.at(c.In[2])}, ReLU: c.ReLU}
		if c.Bias.Len > 0 {
			args.Bias = m.at(c.Bias)
		}
		if c.Accumulator.Len > 0 {
			args.Accumulate, args.Alpha = true, m.startSum(c)
		}
		if epilogue != nil {
			m.runWithEpilogue(p, args, epilogue)
			return
		}
		m.runner.Run(m.worker, p, args)
	}
}

// startSum initializes c's output for accumulation, and returns the factor of the accumulated term.
func (m *Executor) startSum(c *plan.Call) (alpha float32) {
	if c.Accumulator.Len == 0 {
		clear(m.at(c.Out))
		return 1
	}
	alpha = m.at(c.Alpha)[0]
	if c.Accumulator != c.Out {
		copy(m.at(c.Out), m.at(c.Accumulator))
	}
	return alpha
}

func newPrimitive(o *plan.Operation) primitive.Plan {
	if p := newSpatialPrimitive(o); p != nil {
		return p
	}
	a, b, out := o.Operands[0], o.Operands[1], o.Shape
	switch o.Op {
	case ir.MatMul:
		m, n := dim(out, -2), dim(out, -1)
		stack := out.Size(1) / (m * n)
		return primitive.MatMul(stack, m, a.Size(1)/(stack*m), n, o.Transposed)
	case ir.LSTM:
		return primitive.LSTM(dim(a, 0), dim(a, 1), dim(b, 1), dim(out, 2) > dim(b, 1))
	case ir.LSTMGrad:
		return primitive.LSTMGrad(dim(a, 0), dim(a, 1), dim(a, 2))
	case ir.GRU:
		return primitive.GRU(dim(a, 0), dim(a, 1), dim(b, 1), dim(out, 2) > dim(b, 1))
	case ir.GRUGrad:
		return primitive.GRUGrad(dim(a, 0), dim(a, 1), dim(a, 2))
	}
	panic("cpu: no kernel for " + o.Op.String())
}

// dim returns the length of an axis, counted from the end if negative. A scalar has length 1.
func dim(s ir.Shape, axis int32) int {
	switch {
	case s.Rank == 0:
		return 1
	case axis < 0:
		axis += s.Rank
	}
	return int(s.Dims[axis])
}
