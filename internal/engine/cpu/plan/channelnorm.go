package plan

import (
	"math"

	"github.com/starling/starling/internal/engine/cpu/kernel"
	"github.com/starling/starling/internal/engine/ir"
)

// fuseChannelNorm returns a node that computes o as part of a Rescale or of one of its gradients, or nil.
//
// A norm and its rectifier then take one pass over the activations, and their gradient two, which recompute the
// rectifier's input rather than store it.
func (g *graph) fuseChannelNorm(o Operation, in []operand) *node {
	a, b := in[0].node, in[1].node
	switch o.Op {
	case ir.ReLU:
		if a.isPlainRescale() {
			return g.withRectifier(a, newRectifier(0))
		}
	case ir.Min:
		if a.is(ir.Const) && a.Value > 0 && b.is(ir.Rescale) && b.Rectifier == newRectifier(0) {
			return g.withRectifier(b, kernel.Rectifier{IsEnabled: true, Ceiling: a.Value})
		}
	case ir.Mul:
		if z, slope, ok := b.matchLeakyFactor(); ok && z == a {
			return g.withRectifier(a, newRectifier(slope))
		}
	case ir.RescaleInputGrad, ir.RescaleCoefficientGrad:
		isSameRescale := func(y *node) bool { return y.is(ir.Rescale) && y.in[0].node == b && y.in[1].node == in[2].node }
		if gradient, rectifier := a.matchRectifierGrad(isSameRescale); rectifier.IsEnabled {
			o.Rectifier = rectifier
			return g.newCall(o, g.newElementwise(kernel.Copy, a.size, gradient), b, in[2].node)
		}
	case ir.Add: // of the gradients through the Rescale and through the Moments
		if a.is(ir.RescaleInputGrad) && b.isPlainRescale() && a.in[1] == b.in[0] && a.Operands[2] == b.Operands[1] {
			sum, concat := *a.Operation, Operation{Op: ir.Concat, Attr: ir.Attr{Axis: 1}}
			sum.Operands[2].Dims[1] *= 2
			concat.Shape, concat.Operands[0], concat.Operands[1] = sum.Operands[2], b.Operands[1], b.Operands[1]
			return g.newCall(sum, a.in[0].node, a.in[1].node, g.newCall(concat, a.in[2].node, b.in[1].node))
		}
	}
	return nil
}

func newRectifier(slope float32) kernel.Rectifier {
	return kernel.Rectifier{IsEnabled: true, Slope: slope, Ceiling: float32(math.Inf(1))}
}

func (n *node) isPlainRescale() bool { return n.is(ir.Rescale) && !n.Rectifier.IsEnabled }

func (n *node) isConstant(value float32) bool { return n.is(ir.Const) && n.Value == value }

func (g *graph) newCall(o Operation, operands ...*node) *node {
	f := expression{kind: call, size: o.Shape.Size(1), Operation: g.operation(o)}
	for i, x := range operands {
		f.in[i].node = x
	}
	return g.intern(f)
}

func (g *graph) withRectifier(rescale *node, rectifier kernel.Rectifier) *node {
	o := *rescale.Operation
	o.Rectifier = rectifier
	return g.newCall(o, rescale.in[0].node, rescale.in[1].node)
}

// matchLeakyFactor matches Where(z, 1, slope), by which a leaky ReLU multiplies the Rescale z and its gradient.
func (n *node) matchLeakyFactor() (z *node, slope float32, ok bool) {
	if !n.maps(kernel.Where) || !n.in[0].dense() || !n.in[0].isPlainRescale() || !n.in[1].isConstant(1) || !n.in[2].is(ir.Const) {
		return nil, 0, false
	}
	return n.in[0].node, n.in[2].Value, true
}

// matchRectifierGrad matches the gradient of a rectifier's input, which is a Rescale that isSameRescale accepts. It
// returns the gradient of the rectifier's output.
func (n *node) matchRectifierGrad(isSameRescale func(*node) bool) (operand, kernel.Rectifier) {
	gradient, y := n.in[0], n.in[1]
	if n.maps(kernel.Mul) && y.dense() {
		if z, slope, ok := y.matchLeakyFactor(); ok && isSameRescale(z) {
			return gradient, newRectifier(slope)
		}
	}
	if !n.maps(kernel.Mask) || !y.dense() || !isSameRescale(y.node) || y.Rectifier != newRectifier(0) {
		return operand{}, kernel.Rectifier{}
	}
	// The gradient of Min(ceiling, y) is Where(Equal(ceiling, result), 0, gradient).
	if gradient.dense() && gradient.maps(kernel.Where) && gradient.in[1].isConstant(0) {
		if test := gradient.in[0]; test.dense() && test.maps(kernel.Equal) && test.in[1].dense() && isSameRescale(test.in[1].node) {
			if rectifier := test.in[1].Rectifier; rectifier.IsEnabled && rectifier.Slope == 0 && test.in[0].isConstant(rectifier.Ceiling) {
				return gradient.in[2], rectifier
			}
		}
	}
	return gradient, y.Rectifier
}
