package graph

import "github.com/starling/starling/internal/engine/ir"

// Sum sums v along the given axes, and removes them. With no axes it sums all elements.
func (v Value) Sum(axes ...int) Value {
	set := v.axes("Sum", axes)
	return v.reduce(ir.Sum, set).squeeze(set)
}

// ReduceMax is like [Value.Sum] for the maximum. Ties share the gradient.
func (v Value) ReduceMax(axes ...int) Value {
	set := v.axes("ReduceMax", axes)
	return v.reduce(ir.ReduceMax, set).squeeze(set)
}

// Mean is like [Value.Sum] for the mean.
func (v Value) Mean(axes ...int) Value { return v.MeanKeepDims(axes...).squeeze(v.axes("Mean", axes)) }

// MeanKeepDims is [Value.Mean] with the axes kept at length 1, so that the result broadcasts against v.
func (v Value) MeanKeepDims(axes ...int) Value {
	return v.reduce(ir.Sum, v.axes("Mean", axes)).Div(v.Count(axes...))
}

// Count returns, as a scalar, how many elements a [Value.Sum] along the axes adds.
func (v Value) Count(axes ...int) Value {
	set, s := v.axes("Count", axes), v.shape()
	for i := range v.Rank() {
		if !set.Has(i) {
			s.Dims[i] = 1
		}
	}
	n, p := s.Count()
	count := v.g.constant(float64(n))
	for range p {
		count = count.Mul(v.g.BatchSize())
	}
	return count
}

// Norm is like [Value.Sum] for the Euclidean norm. Its gradient at 0 is 0.
func (v Value) Norm(axes ...int) Value {
	squares := v.Square().Sum(axes...)
	zero := squares.Equal(v.g.constant(0))
	return Where(zero, v.g.constant(0), squares.Add(zero).Sqrt())
}

// LogSoftmax returns the logarithm of the softmax along the last axis.
func (v Value) LogSoftmax() Value {
	v.axis("LogSoftmax", -1)
	return v.g.addNode(ir.LogSoftmax, v.shape(), ir.Attr{}, v)
}

// Softmax returns the softmax along the last axis.
func (v Value) Softmax() Value { return v.LogSoftmax().Exp() }

// CrossEntropy returns −log softmax(z)ᵧ for each row z of logits and its label y. A logit may be −∞.
func CrossEntropy(logits, labels Value) Value {
	if logits.Rank() != 2 || labels.Rank() != 1 || logits.Dim(0) != labels.Dim(0) {
		Failf("CrossEntropy", "logits %v and labels %v are not [n, classes] and [n]", logits.shape(), labels.shape())
	}
	return logits.g.addNode(ir.CrossEntropy, labels.shape(), ir.Attr{}, logits, labels)
}

func (v Value) axes(op string, axes []int) (set ir.Axes) {
	if len(axes) == 0 {
		return 1<<v.Rank() - 1
	}
	for _, axis := range axes {
		set |= 1 << v.axis(op, axis)
	}
	return set
}

// reduce keeps the axes, at length 1.
func (v Value) reduce(op ir.Op, axes ir.Axes) Value {
	if o, ok := v.asTranspose(); ok {
		var inner ir.Axes
		for i, axis := range o {
			if axes.Has(i) {
				inner |= 1 << axis
			}
		}
		return v.operand(0).reduce(op, inner).permute(o)
	}
	s := v.shape()
	for i := range v.Rank() {
		if axes.Has(i) {
			s.Dims[i] = 1
		}
	}
	if s == v.shape() {
		return v
	}
	return v.g.addNode(op, s, ir.Attr{Axes: axes}, v)
}

// squeeze removes the given axes, which have length 1.
func (v Value) squeeze(axes ir.Axes) Value {
	var s ir.Shape
	for i, d := range v.node().Shape.Dims[:v.Rank()] {
		if !axes.Has(i) {
			s.Dims[s.Rank] = d
			s.Rank++
		}
	}
	return v.reshape(s)
}
