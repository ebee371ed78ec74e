package plan

import (
	"github.com/starling/starling/internal/engine/cpu/kernel"
	"github.com/starling/starling/internal/engine/ir"
)

// The operands of a [Call] of a norm or its gradient, after x or the gradient of the result.
const (
	NormWeight     = 1 + iota // optional: multiplies each row of the result, or of the gradient of the result
	NormAddend                // optional: a norm's bias, or a dense term of its gradient
	NormNormalized            // of a gradient: the norm's Out
	NormInverses              // of a gradient: the norm's NormInversesResult
)

// The optional Results of a [Call] of a norm, whose Out is without weight and bias, and may be absent.
const (
	NormInversesResult = iota // the inverse standard deviation of each row
	NormAffineResult          // Out·weight + bias
)

// normGrad reads the results of the norm in place of its operand, which then need not stay in memory.
func (g *graph) normGrad(o Operation, in operands) *node {
	forward := Operation{Op: ir.LayerNorm, Attr: o.Attr, Shape: o.Shape, Operands: [ir.MaxArity]ir.Shape{o.Shape}}
	if o.Op == ir.RMSNormGrad {
		forward.Op = ir.RMSNorm
	}
	normalized := g.add(forward, operands{in[1]})
	inverses := g.secondaryOutput(normalized, NormInversesResult, normalized.size/normalized.width())
	in = operands{0: in[0], NormNormalized: {node: normalized}, NormInverses: {node: inverses}}
	return g.intern(expression{kind: call, size: normalized.size, in: in, Operation: g.operation(o)})
}

// width returns the length of the last axis of a call's result.
func (n *node) width() int { return int(n.Shape.Dims[n.Shape.Rank-1]) }

func (n *node) isNormGrad() bool { return n.is(ir.LayerNormGrad) || n.is(ir.RMSNormGrad) }

// fuseNormGrad merges into the gradient of a norm the multiplication by its weight, and the addition of a residual gradient.
func fuseNormGrad(n *node) {
	if product := n.in[0]; n.isNormGrad() && product.isFusible() && product.maps(kernel.Mul) &&
		product.in[0].dense() && product.in[1].broadcastPattern == repeatRows(n.width(), n.size) {
		n.in[0], n.in[NormWeight] = product.in[0], operand{node: product.in[1].node}
	}
	if !n.maps(kernel.Add) {
		return
	}
	for i, grad := range n.in[:2] {
		if addend := n.in[1-i]; grad.isFusible() && grad.isNormGrad() && grad.in[NormAddend].node == nil && addend.dense() {
			n.replaceWith(grad.node)
			n.in[NormAddend] = addend
			return
		}
	}
}

// fuseNormAffine makes the product of a norm and a weight, with or without a bias, a secondary output of the norm.
func fuseNormAffine(n *node) {
	norm := n.in[0]
	if !n.maps(kernel.Mul) && !n.maps(kernel.MulAdd) || !norm.dense() || !norm.is(ir.LayerNorm) && !norm.is(ir.RMSNorm) || norm.in[NormWeight].node != nil {
		return
	}
	parameters := n.in[1:n.fn.Arity()]
	for _, x := range parameters {
		// Any other value might depend on the norm.
		if x.kind != source || x.broadcastPattern != repeatRows(norm.width(), n.size) {
			return
		}
	}
	for i, x := range parameters {
		norm.in[NormWeight+i].node = x.node
	}
	n.expression = expression{kind: secondaryOutput, size: n.size, in: operands{norm}, resultIndex: NormAffineResult}
}
