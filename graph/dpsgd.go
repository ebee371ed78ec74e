package graph

import (
	"github.com/starling/starling/internal/dpsgd"
	"github.com/starling/starling/internal/engine/ir"
)

// DPSGD makes the gradients of a graph differentially private. See [Graph.EnableDPSGD].
type DPSGD struct {
	// Clip bounds the L2 norm of each example's gradient, over all the values that one call of [Grad] differentiates.
	Clip float64
	// AddNoise replaces each sum of clipped gradients, which is a vector, by a noisy mean.
	AddNoise func(sums []Value)
}

// EnableDPSGD changes the graph until its next Reset. [Grad] then differentiates each example's own loss, as if the
// batch had no other, clips those gradients, and passes their sum through d.AddNoise. Its results are constants for a
// later Grad. It panics if the loss couples examples. [Value.BatchNorm] uses its running statistics, and leaves them unchanged.
func (g *Graph) EnableDPSGD(d *DPSGD) { g.dpsgd = d }

// computePrivateGrad is [Grad] under [DPSGD]. One backward pass serves both the norms and the clipped sum.
func computePrivateGrad(loss Value, wrt []Value) []Value {
	g := loss.g
	e := &exampleView{Analysis: dpsgd.Analyze(&g.program), lifted: map[ir.ID]Value{}}
	e.checkUncoupled(loss)
	exampleLosses, regularizer := e.splitLoss(loss)
	grads := make([]Value, len(wrt))
	if exampleLosses.g != nil {
		grads = backpropagate(exampleLosses.Sum(), wrt)
		e.AddBackwardPass()
		e.clipAndRelease(grads)
	}
	if regularizer.g != nil {
		for i, grad := range backpropagate(regularizer, wrt) {
			grads[i] = addOptional(grads[i], grad)
		}
	}
	return grads
}

func (e *exampleView) checkUncoupled(v Value) {
	switch e.Get(v.id).Kind {
	case dpsgd.Coupled:
		Failf("Grad", "under example-level privacy each example needs a loss of its own, but %s; "+
			"use a model and a loss that treat examples independently", e.DescribeCoupling(v.id))
	case dpsgd.PerExample:
		Failf("Grad", "under example-level privacy a gradient cannot have a batch axis, but one has shape %v", v.shape())
	}
}

// splitLoss returns each example's loss, [batch], and the terms that depend on no example. Either may be the zero Value.
func (e *exampleView) splitLoss(loss Value) (exampleLosses, regularizer Value) {
	op := loss.node().Op
	switch {
	case e.Get(loss.id).Kind == dpsgd.Independent:
		return Value{}, loss
	case op != ir.Add && op != ir.Sub:
		return e.lift(loss), Value{}
	}
	exampleLosses, regularizer = e.splitLoss(loss.operand(1))
	for _, term := range []*Value{&exampleLosses, &regularizer} {
		if op == ir.Sub && term.g != nil {
			*term = term.Neg()
		}
	}
	firstLosses, firstRegularizer := e.splitLoss(loss.operand(0))
	return addOptional(firstLosses, exampleLosses), addOptional(firstRegularizer, regularizer)
}

// addOptional returns a + b, where the zero Value counts as 0.
func addOptional(a, b Value) Value {
	switch {
	case a.g == nil:
		return b
	case b.g == nil:
		return a
	}
	return a.Add(b)
}

// A clippable is a gradient that is a sum over the examples.
type clippable interface {
	// computeSquaredNorms returns the squared norm of each example's term, [batch].
	computeSquaredNorms() Value
	// sumScaled returns the sum of the terms times their factors, with the gradient's elements in any shape.
	sumScaled(factors Value) Value
}

// clipAndRelease replaces the gradients that are set by their clipped and noised versions.
func (e *exampleView) clipAndRelease(grads []Value) {
	var (
		targets      []*Value
		gradients    []clippable
		squaredNorms Value
	)
	for i, grad := range grads {
		if grad.g == nil {
			continue
		}
		e.checkUncoupled(grad)
		gradient := e.chooseRepresentation(grad.source())
		targets, gradients = append(targets, &grads[i]), append(gradients, gradient)
		squaredNorms = addOptional(squaredNorms, gradient.computeSquaredNorms())
	}
	g := squaredNorms.g
	if g == nil {
		return
	}
	clip := g.Scalar(g.dpsgd.Clip)
	factors := clip.Div(squaredNorms.Sqrt().Max(clip))
	sums := make([]Value, len(gradients))
	for i, gradient := range gradients {
		sum := targets[i].applyLayout(gradient.sumScaled(factors).reshape(targets[i].source().shape()))
		sums[i] = sum.Reshape(sum.shape().Size(1))
	}
	g.dpsgd.AddNoise(sums)
	for i, sum := range sums {
		*targets[i] = g.addNode(ir.Detach, sum.shape(), ir.Attr{Index: dpsgd.ReleasedIndex}, sum).reshape(targets[i].shape())
	}
}

// chooseRepresentation returns the cheaper way to clip a gradient.
func (e *exampleView) chooseRepresentation(grad Value) clippable {
	if products, ok := e.listOuterProducts(grad, false); ok && isGhostCheaper(products) {
		return ghostGradient{e, products}
	}
	return denseGradient{e.lift(grad).Reshape(Batch, grad.shape().Size(1))}
}

// A denseGradient has a row for each example's gradient.
type denseGradient struct{ rows Value }

func (d denseGradient) computeSquaredNorms() Value { return d.rows.Square().Sum(1) }

func (d denseGradient) sumScaled(factors Value) Value {
	return matMul(factors.Reshape(Batch, 1), d.rows, ir.TransposeA)
}
