// Package dpsgd holds what DP-SGD (Abadi et al. 2016) needs besides differentiation: the proof that a program treats its
// examples independently, the proof that it stores nothing about them without noise, Poisson batches and Gaussian noise.
package dpsgd

import (
	"fmt"

	"github.com/starling/starling/internal/engine/ir"
)

// A Kind classifies how a node depends on the batch.
type Kind int

// The kinds of dependence.
const (
	Independent Kind = iota // not at all, or only through noisy gradients
	PerExample              // each element belongs to one example, and depends on no other
	Count                   // through the number of examples or of labels, by which a loss is normalized
	Sum                     // linearly, through sums over the examples
	Coupled                 // in any other way
)

// A Dependence describes how a node depends on the batch.
type Dependence struct {
	Kind

	// RunLength is the number of consecutive indices of the batch axis that belong to one example: t for [batch, t]
	// merged into one axis, and 1 for [t, batch]. A sum over the batch has that of its operands.
	RunLength int

	cause        ir.ID // of Coupled
	isMask       bool  // its elements are 0 or 1, or sums of those
	hasAnyLayout bool  // it is constant or i.i.d., so it fits every RunLength
}

// An Analysis classifies the nodes of a program.
type Analysis struct {
	program *ir.Program
	nodes   []Dependence
}

// Analyze classifies the nodes that p has now.
func Analyze(p *ir.Program) *Analysis {
	a := &Analysis{program: p}
	a.extend(Count)
	return a
}

// AddBackwardPass classifies the nodes that differentiation has appended since. A derivative uses the batch size only in
// ratios that cancel it.
func (a *Analysis) AddBackwardPass() { a.extend(Independent) }

// Get returns the dependence of a node that has been classified.
func (a *Analysis) Get(id ir.ID) Dependence { return a.nodes[id] }

// DescribeCoupling names the operation that makes a node [Coupled].
func (a *Analysis) DescribeCoupling(id ir.ID) string {
	n := &a.program.Nodes[a.nodes[id].cause]
	for _, in := range n.Inputs() {
		if kind := a.nodes[in].Kind; kind == Count || kind == Sum {
			return fmt.Sprintf("%v%v uses a statistic of the whole batch", n.Op, n.Shape)
		}
	}
	return fmt.Sprintf("%v%v combines several examples, or depends on their order", n.Op, n.Shape)
}

func (a *Analysis) extend(batchSizeKind Kind) {
	for id := ir.ID(len(a.nodes)); int(id) < len(a.program.Nodes); id++ {
		n := &a.program.Nodes[id]
		d := Dependence{Kind: batchSizeKind}
		if n.Op != ir.BatchSize {
			d = a.classify(id, n)
		}
		d.isMask = a.isMask(n)
		a.nodes = append(a.nodes, d)
	}
}

func (a *Analysis) classify(id ir.ID, n *ir.Node) Dependence {
	if isReleased(n) {
		return Dependence{}
	}
	var has [Coupled]bool
	for _, in := range n.Inputs() {
		if a.nodes[in].Kind == Coupled {
			return a.nodes[in]
		}
		has[a.nodes[in].Kind] = true
	}
	coupled := Dependence{Kind: Coupled, cause: id}
	_, power := n.Shape.Count()
	switch {
	case power == 0 && !has[PerExample] && has[Sum] && a.isLinear(n):
		return Dependence{Kind: Sum}
	case power == 0 && !has[PerExample] && !has[Sum] && has[Count]:
		return Dependence{Kind: Count}
	case power > 1 || has[Sum] || has[Count]:
		return coupled
	case power == 0 && !has[PerExample]:
		return Dependence{}
	}
	d, isAligned := a.alignOperands(n)
	switch {
	case !isAligned:
	case power == 1 && a.separatesExamples(n):
		d.Kind = PerExample
		return d
	case power == 0 && n.Op == ir.Sum && a.nodes[n.In[0]].isMask:
		return Dependence{Kind: Count, RunLength: d.RunLength}
	case power == 0 && a.sumsExamples(n):
		return Dependence{Kind: Sum, RunLength: d.RunLength}
	}
	return coupled
}

// FindBatchAxis returns the first axis whose length is a multiple of the batch size, and that multiple.
func FindBatchAxis(s ir.Shape) (axis, multiple int) {
	for i, length := range s.Dims[:s.Rank] {
		if length < 0 {
			return i, int(-length)
		}
	}
	return -1, 0
}

// ComputeBatchStride returns the distance between neighbors along the batch axis.
func ComputeBatchStride(s ir.Shape) int {
	axis, _ := FindBatchAxis(s)
	stride := 1
	for _, length := range s.Dims[axis+1 : s.Rank] {
		stride *= int(length)
	}
	return stride
}

// alignOperands returns the layout of n's batch axis, if all its operands assign the same indices to the same examples.
func (a *Analysis) alignOperands(n *ir.Node) (d Dependence, isAligned bool) {
	_, multiple := FindBatchAxis(n.Shape)
	isUniform := n.Op.Elementwise() || n.Op == ir.Uniform || n.Op == ir.Broadcast || n.Op == ir.Reshape || n.Op == ir.Transpose
	for _, in := range n.Inputs() {
		x, shape := a.nodes[in], a.program.Nodes[in].Shape
		_, operandMultiple := FindBatchAxis(shape)
		if multiple == 0 {
			multiple = operandMultiple
		}
		if x.Kind != PerExample || x.hasAnyLayout {
			isUniform = isUniform && (x.hasAnyLayout || shape.Rank == 0)
			continue
		}
		runLength, fits := x.RunLength, operandMultiple == multiple
		if n.Op == ir.Reshape {
			exampleStride, stride := runLength*ComputeBatchStride(shape), ComputeBatchStride(n.Shape)
			runLength = exampleStride / stride
			fits = exampleStride%stride == 0 && multiple%runLength == 0
		}
		if !fits || d.RunLength != 0 && d.RunLength != runLength {
			return d, false
		}
		d.RunLength = runLength
	}
	if d.RunLength == 0 {
		d.RunLength, d.hasAnyLayout = multiple, isUniform && multiple > 1
	}
	return d, true
}

// separatesExamples reports whether n, which has a batch axis, computes each index of that axis independently.
func (a *Analysis) separatesExamples(n *ir.Node) bool {
	axis, _ := FindBatchAxis(n.Shape)
	getAxis := func(operand int) int {
		axis, _ := FindBatchAxis(a.program.Nodes[n.In[operand]].Shape)
		return axis
	}
	sharesAxis := true // with every operand that has a batch axis
	for i := range n.Inputs() {
		sharesAxis = sharesAxis && (getAxis(i) < 0 || getAxis(i) == axis)
	}
	switch rank := int(n.Shape.Rank); n.Op {
	case ir.Input, ir.Uniform, ir.Reshape, ir.Transpose, ir.Broadcast, ir.Sum, ir.ReduceMax:
		return true
	case ir.Slice, ir.Pad, ir.Concat, ir.GatherElements, ir.ScatterElements, ir.PrefixSum, ir.SuffixSum, ir.Resample, ir.ResampleGrad:
		return sharesAxis && axis != int(n.Axis)
	case ir.LogSoftmax, ir.LayerNorm, ir.LayerNormGrad, ir.RMSNorm, ir.RMSNormGrad:
		return axis < rank-1
	case ir.Attention, ir.AttentionGrad:
		return sharesAxis && axis < rank-2
	case ir.MatMul:
		contracted := rank - 1 - int(n.Transposed&ir.TransposeA)
		return getAxis(0) != contracted
	case ir.Gather:
		return getAxis(0) < 0
	case ir.Conv, ir.ConvInputGrad, ir.LSTM, ir.GRU:
		return axis == 0 && getAxis(0) == 0 && getAxis(1) < 0
	case ir.CrossEntropy, ir.CrossEntropyGrad, ir.MaxPool, ir.MaxPoolGrad, ir.AvgPool, ir.AvgPoolGrad, ir.LSTMGrad, ir.GRUGrad,
		ir.Moments, ir.Rescale, ir.RescaleInputGrad, ir.RescaleCoefficientGrad:
		return sharesAxis && axis == 0
	}
	return n.Op.Elementwise()
}

// sumsExamples reports whether n, which has no batch axis, is a sum over that of its operands.
func (a *Analysis) sumsExamples(n *ir.Node) bool {
	switch n.Op {
	case ir.Sum, ir.MatMul:
		return true
	case ir.ConvFilterGrad, ir.RescaleCoefficientGrad, ir.Scatter:
		return a.program.Nodes[n.In[0]].Shape.Dims[0] < 0
	}
	return false
}

// isLinear reports whether n is an affine function of those of its operands that are sums over the batch.
func (a *Analysis) isLinear(n *ir.Node) bool {
	var sums uint // bit i for operand i
	for i, in := range n.Inputs() {
		if a.nodes[in].Kind == Sum {
			sums |= 1 << i
		}
	}
	switch n.Op {
	case ir.Add, ir.Sub, ir.Concat, ir.Detach, ir.Reshape, ir.Transpose, ir.Broadcast, ir.Slice, ir.Pad, ir.Sum, ir.PrefixSum, ir.SuffixSum,
		ir.Resample, ir.ResampleGrad:
		return true
	case ir.Mul, ir.MatMul:
		return sums != 0b11
	case ir.Where:
		return sums&1 == 0
	case ir.Div, ir.Mask, ir.GELUGrad, ir.GELUTanhGrad, ir.SiLUGrad, ir.LayerNormGrad, ir.RMSNormGrad,
		ir.Gather, ir.Scatter, ir.GatherElements, ir.ScatterElements:
		return sums == 1
	}
	return false
}

func (a *Analysis) isMask(n *ir.Node) bool {
	switch n.Op {
	case ir.Greater, ir.Equal:
		return true
	case ir.Const:
		return n.Value == 0 || n.Value == 1
	case ir.Scalar:
		return a.program.Scalars[n.Index] == 0 || a.program.Scalars[n.Index] == 1
	case ir.Reshape, ir.Transpose, ir.Broadcast, ir.Slice, ir.Detach, ir.Mask, ir.Sum, ir.ReduceMax:
		return a.nodes[n.In[0]].isMask
	case ir.Add, ir.Sub, ir.Mul, ir.Min, ir.Max:
		return a.nodes[n.In[0]].isMask && a.nodes[n.In[1]].isMask
	}
	return false
}

// ReleasedIndex is the Index of the Detach node that marks a gradient as clipped and noised.
const ReleasedIndex = 1

func isReleased(n *ir.Node) bool { return n.Op == ir.Detach && n.Index == ReleasedIndex }

// ListLeaks returns the buffers in which p stores a value that depends on the batch other than through noisy gradients.
func ListLeaks(p *ir.Program) (buffers [][]float32) {
	a := Analyze(p)
	for _, store := range p.Stores {
		if a.nodes[store.Value].Kind != Independent {
			buffers = append(buffers, p.Buffers[store.Buffer])
		}
	}
	return buffers
}
