// Package irtest runs programs in float64, one element at a time, as an oracle for backends and derivatives.
package irtest

import (
	"iter"
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"

	"github.com/starling/starling/internal/engine/ir"
)

// A State holds everything that a step reads and writes.
type State struct {
	Batch   int
	Inputs  [][]float64 // by the Index of Input nodes
	Buffers [][]float64
	Scalars []float64
	Uniform func() float64 // called for each element of each live Uniform node, in program order
}

// NewState returns a state with copies of the buffers and scalars that are bound to p.
func NewState(p *ir.Program, batch int, inputs ...[]float64) *State {
	s := &State{Batch: batch, Inputs: inputs, Scalars: ToFloat64(p.Scalars)}
	for _, b := range p.Buffers {
		s.Buffers = append(s.Buffers, ToFloat64(b))
	}
	return s
}

// ToFloat64 returns x in float64.
func ToFloat64(x []float32) []float64 {
	wide := make([]float64, len(x))
	for i, v := range x {
		wide[i] = float64(v)
	}
	return wide
}

// Run does one step of p on s, whose buffers it changes. It ignores p.Buffers and p.Scalars.
func Run(p *ir.Program, s *State) {
	values := make([]tensor, len(p.Nodes))
	for id, live := range p.Live() {
		if !live {
			continue
		}
		n := &p.Nodes[id]
		var in [ir.MaxArity]tensor
		for i, operand := range n.Inputs() {
			in[i] = values[operand]
		}
		out := tensor{n.Shape.At(s.Batch).Ints(), make([]float64, n.Shape.Size(s.Batch))}
		s.eval(n, out, in[:])
		values[id] = out
	}
	for _, store := range p.Stores {
		copy(s.Buffers[store.Buffer], values[store.Value].data)
	}
}

// eval computes n into out, which starts as zeros.
func (s *State) eval(n *ir.Node, out tensor, in []tensor) {
	a, b, c := in[0], in[1], in[2]
	switch op := n.Op; {
	case op >= ir.GatherElements && op <= ir.SuffixSum:
		evalIndexing(n, out, a, b)
	case op == ir.Attention || op == ir.AttentionGrad:
		attend(n, out, in)
	case op >= ir.LayerNorm && op <= ir.RMSNormGrad:
		normalize(n, out, a, b)
	case op == ir.Moments:
		computeMoments(out, a)
	case op == ir.Rescale:
		rescale(op, out, tensor{}, a, b)
	case op == ir.RescaleInputGrad || op == ir.RescaleCoefficientGrad:
		rescale(op, out, a, b, c)
	case op <= ir.Iota:
		for i := range out.data {
			out.data[i] = s.source(n, i)
		}
	case op.Elementwise() || op == ir.Broadcast:
		for at := range out.indices() {
			*out.at(at...) = elementwise(op, a.broadcast(at), b.broadcast(at), c.broadcast(at))
		}
	case op <= ir.Scatter:
		move(n, out, a, b)
	case op <= ir.CrossEntropyGrad:
		reduce(op, out, a, b, c)
	case op == ir.MatMul:
		matMul(n.Transposed, out, a, b)
	case op <= ir.AvgPoolGrad:
		evalSpatial(n, out, a, b)
	default:
		recur(op, out, a, b, c)
	}
}

func (s *State) source(n *ir.Node, i int) float64 {
	switch n.Op {
	case ir.Input:
		return s.Inputs[n.Index][i]
	case ir.Uniform:
		return s.Uniform()
	case ir.Load:
		return s.Buffers[n.Index][i]
	case ir.Scalar:
		return s.Scalars[n.Index]
	case ir.Const:
		return float64(n.Value)
	case ir.BatchSize:
		return float64(s.Batch)
	default:
		return float64(i)
	}
}

// unaryFunctions are the elementwise operations that are one call.
var unaryFunctions = map[ir.Op]func(float64) float64{
	ir.Abs: math.Abs, ir.Sqrt: math.Sqrt, ir.Exp: math.Exp, ir.Log: math.Log, ir.Tanh: math.Tanh, ir.Erf: math.Erf, ir.Sigmoid: sigmoid,
	ir.Sin: math.Sin, ir.Cos: math.Cos, ir.Floor: math.Floor,
}

func elementwise(op ir.Op, a, b, c float64) float64 {
	switch op {
	case ir.Detach, ir.Broadcast:
		return a
	case ir.Sign:
		return choose(a > 0, 1, choose(a < 0, -1, 0))
	case ir.Softplus:
		return max(a, 0) + math.Log1p(math.Exp(-math.Abs(a)))
	case ir.GELU, ir.GELUTanh, ir.SiLU:
		y, _ := activate(op, a)
		return y
	case ir.GELUGrad, ir.GELUTanhGrad, ir.SiLUGrad:
		_, slope := activate(op, b)
		return a * slope
	case ir.DropoutMask:
		return dropoutMask(a, b, c)
	case ir.ReLU:
		return max(a, 0)
	case ir.Add:
		return a + b
	case ir.Sub:
		return a - b
	case ir.Mul:
		return a * b
	case ir.Div:
		return a / b
	case ir.Max:
		return max(a, b)
	case ir.Min:
		return min(a, b)
	case ir.Greater:
		return choose(a > b, 1, 0)
	case ir.Equal:
		return choose(a == b, 1, 0)
	case ir.Mask:
		return choose(b > 0, a, 0)
	case ir.Where:
		return choose(a > 0, b, c)
	}
	return unaryFunctions[op](a)
}

func choose(c bool, a, b float64) float64 {
	if c {
		return a
	}
	return b
}

func sigmoid(x float64) float64 { return 1 / (1 + math.Exp(-x)) }

func move(n *ir.Node, out, a, b tensor) {
	switch n.Op {
	case ir.Reshape:
		copy(out.data, a.data)
	case ir.Transpose:
		from := make([]int, len(a.dims))
		for at := range out.indices() {
			for i, j := range at {
				from[n.Perm[i]] = j
			}
			*out.at(at...) = *a.at(from...)
		}
	case ir.Slice:
		for at := range out.indices() {
			*out.at(at...) = *a.at(shifted(at, n.Axis, int(n.From))...)
		}
	case ir.Pad:
		copyInto(out, a, n.Axis, int(n.From))
	case ir.Concat:
		copyInto(out, a, n.Axis, 0)
		copyInto(out, b, n.Axis, a.dims[n.Axis])
	case ir.Gather:
		for i, index := range b.data {
			if isInRange(index, a.dims[0]) {
				copy(out.row(i), a.row(int(index)))
			}
		}
	case ir.Scatter:
		for at := range a.indices() {
			if index := b.data[at[0]]; isInRange(index, out.dims[0]) {
				*out.at(int(index), at[1]) += *a.at(at...)
			}
		}
	}
}

func isInRange(index float64, n int) bool { return index >= 0 && index < float64(n) }

func shifted(at []int, axis int32, by int) []int {
	at = slices.Clone(at)
	at[axis] += by
	return at
}

func copyInto(out, part tensor, axis int32, from int) {
	for at := range part.indices() {
		*out.at(shifted(at, axis, from)...) = *part.at(at...)
	}
}

func reduce(op ir.Op, out, a, labels, g tensor) {
	switch op {
	case ir.Sum:
		for at := range a.indices() {
			*out.at(at...) += *a.at(at...)
		}
	case ir.ReduceMax:
		floats.AddConst(math.Inf(-1), out.data)
		for at := range a.indices() {
			*out.at(at...) = max(*out.at(at...), *a.at(at...))
		}
	case ir.LogSoftmax:
		for i := range a.rows() {
			copy(out.row(i), logSoftmax(a.row(i)))
		}
	case ir.CrossEntropy:
		for i, y := range labels.data {
			out.data[i] = math.NaN()
			if isInRange(y, a.dims[1]) {
				out.data[i] = -logSoftmax(a.row(i))[int(y)]
			}
		}
	case ir.CrossEntropyGrad:
		for i, y := range labels.data {
			for j, logP := range logSoftmax(a.row(i)) {
				out.row(i)[j] = choose(isInRange(y, a.dims[1]), g.data[i]*(math.Exp(logP)-choose(j == int(y), 1, 0)), math.NaN())
			}
		}
	}
}

func logSoftmax(z []float64) []float64 {
	out := slices.Clone(z)
	floats.AddConst(-slices.Max(z), out) // first, so that large logits do not absorb the logarithm
	floats.AddConst(-floats.LogSumExp(out), out)
	return out
}

type tensor struct {
	dims []int
	data []float64
}

// at points to the element with the given index. Any index is valid along an axis of length 1.
func (t tensor) at(index ...int) *float64 {
	flat := 0
	for i, d := range t.dims {
		if flat *= d; d > 1 {
			flat += index[i]
		}
	}
	return &t.data[flat]
}

// broadcast reads an elementwise operand, which may be absent.
func (t tensor) broadcast(index []int) float64 {
	if t.data == nil {
		return 0
	}
	return *t.at(index...)
}

// indices yields every index in row-major order, in a slice that it reuses.
func (t tensor) indices() iter.Seq[[]int] {
	return func(yield func([]int) bool) {
		index := make([]int, len(t.dims))
		for flat := range t.data {
			for i, d := range slices.Backward(t.dims) {
				flat, index[i] = flat/d, flat%d
			}
			if !yield(index) {
				return
			}
		}
	}
}

func (t tensor) width() int { return t.dims[len(t.dims)-1] }
func (t tensor) rows() int  { return len(t.data) / t.width() }

// row returns the i-th run along the last axis.
func (t tensor) row(i int) []float64 { return t.data[i*t.width():][:t.width()] }
