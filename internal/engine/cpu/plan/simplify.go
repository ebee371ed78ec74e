package plan

import (
	"slices"

	"github.com/starling/starling/internal/engine/cpu/kernel"
	"github.com/starling/starling/internal/engine/ir"
)

var functions = [...]kernel.Op{
	ir.Detach: kernel.Copy, ir.Broadcast: kernel.Copy, ir.Abs: kernel.Abs, ir.Sign: kernel.Sign, ir.Sqrt: kernel.Sqrt,
	ir.Exp: kernel.Exp, ir.Log: kernel.Log, ir.Tanh: kernel.Tanh, ir.Sigmoid: kernel.Sigmoid,
	ir.Softplus: kernel.Softplus, ir.Erf: kernel.Erf, ir.ReLU: kernel.ReLU, ir.Add: kernel.Add, ir.Sub: kernel.Sub,
	ir.Mul: kernel.Mul, ir.Div: kernel.Div, ir.Max: kernel.Max, ir.Min: kernel.Min, ir.Greater: kernel.Greater,
	ir.Equal: kernel.Equal, ir.Mask: kernel.Mask, ir.Where: kernel.Where, ir.Sum: kernel.Add, ir.ReduceMax: kernel.Max,
	ir.GELU: kernel.GELU, ir.GELUTanh: kernel.GELUTanh, ir.SiLU: kernel.SiLU, ir.GELUGrad: kernel.GELUGrad,
	ir.GELUTanhGrad: kernel.GELUTanhGrad, ir.SiLUGrad: kernel.SiLUGrad, ir.DropoutMask: kernel.DropoutMask,
}

// simplify builds the graph of p, whose shapes are those for batch, without dead code, common subexpressions, or operations that move no data.
func simplify(p *ir.Program, batch int) *graph {
	g := &graph{known: make(map[expression]*node, len(p.Nodes)), operations: make(map[Operation]*Operation)}
	values := make([]*node, len(p.Nodes))
	for id, live := range p.Live() {
		n := p.Expression(ir.ID(id))
		if !live && n.Op != ir.Input {
			continue
		}
		o := Operation{Op: n.Op, Attr: n.Attr, Shape: n.Shape}
		var in operands
		for i, x := range n.Inputs() {
			o.Operands[i], in[i].node = p.Nodes[x].Shape, values[x]
		}
		if n.Op == ir.BatchSize {
			o.Op, o.Value = ir.Const, float32(batch)
		}
		values[id] = g.add(convertPointwiseConv(o), in)
		if values[id].position == 0 {
			values[id].position = id + 1
		}
	}
	for _, s := range p.Stores {
		g.stores = append(g.stores, store{int(s.Buffer), values[s.Value]})
	}
	return g
}

func (g *graph) add(o Operation, in operands) *node {
	if n := g.fuseChannelNorm(o, in[:]); n != nil {
		return n
	}
	size := o.Shape.Size(1)
	switch x := in[0].node; {
	case o.Op == ir.Const:
		return g.constant(o.Value)
	case o.Op == ir.Input:
		return g.input(int(o.Index), size)
	case o.Op == ir.Load || o.Op == ir.Scalar:
		return g.source(o.Op, ir.Attr{Index: o.Index}, size)
	case o.Op == ir.Sin || o.Op == ir.Cos || o.Op == ir.Floor: // calls, since they have no vector kernel
	case o.Op.Elementwise() || o.Op == ir.Broadcast:
		for i := range o.Op.Arity() {
			in[i].broadcastPattern = newBroadcastPattern(o.Operands[i], o.Shape)
		}
		return g.newElementwise(functions[o.Op], size, in[:o.Op.Arity()]...)
	case o.Op == ir.Sum || o.Op == ir.ReduceMax:
		return g.newReduction(functions[o.Op], size, x, newBroadcastPattern(o.Shape, o.Operands[0]))
	case o.Op == ir.Reshape, o.Op == ir.Transpose && keepsOrder(o), (o.Op == ir.Slice || o.Op == ir.Pad) && size == x.size:
		return x
	case o.Op == ir.Slice && x.is(ir.Pad) && x.Attr == o.Attr && x.Shape == o.Operands[0] && x.Operands[0] == o.Shape:
		return x.in[0].node
	case o.Op == ir.CrossEntropyGrad:
		return g.crossEntropyGrad(o, in)
	case o.Op == ir.LayerNormGrad || o.Op == ir.RMSNormGrad:
		return g.normGrad(o, in)
	case o.Op == ir.Attention || o.Op == ir.AttentionGrad:
		return g.attention(o, in)
	}
	return g.intern(expression{kind: call, size: size, in: in, Operation: g.operation(o)})
}

// crossEntropyGrad scales softmax − one-hot, which the call that computes the loss has as a secondary output.
func (g *graph) crossEntropyGrad(o Operation, in operands) *node {
	logits, labels := o.Operands[0], o.Operands[1]
	loss := g.add(Operation{Op: ir.CrossEntropy, Shape: labels, Operands: [ir.MaxArity]ir.Shape{logits, labels}}, operands{in[0], in[1]})
	residual := g.secondaryOutput(loss, 0, in[0].size)
	in[2].broadcastPattern = newBroadcastPattern(ir.ShapeOf(loss.size, 1), logits)
	return g.newElementwise(kernel.Mul, residual.size, in[2], operand{node: residual})
}

// keepsOrder reports whether a Transpose moves only axes of length 1.
func keepsOrder(o Operation) bool {
	long := slices.DeleteFunc(o.Perm[:o.Shape.Rank], func(axis int32) bool { return o.Operands[0].Dims[axis] == 1 })
	return slices.IsSorted(long)
}

func (g *graph) source(op ir.Op, attr ir.Attr, size int) *node {
	return g.intern(expression{kind: source, size: size, Operation: g.operation(Operation{Op: op, Attr: attr})})
}

func (g *graph) constant(v float32) *node { return g.source(ir.Const, ir.Attr{Value: v}, 1) }

func (g *graph) input(index, size int) *node {
	for len(g.inputs) <= index {
		g.inputs = append(g.inputs, nil)
	}
	g.inputs[index] = g.source(ir.Input, ir.Attr{Index: int32(index)}, size)
	return g.inputs[index]
}

// scalar returns the scalar n as an operand of the given size.
func scalar(n *node, size int) operand { return operand{n, repeatRows(1, size)} }

// newElementwise returns fn of the operands.
func (g *graph) newElementwise(fn kernel.Op, size int, in ...operand) *node {
	f := expression{kind: elementwise, fn: fn, size: size}
	copy(f.in[:], in)
	for i, x := range in {
		switch {
		case x.maps(kernel.Copy) && x.in[0].size == 1: // a broadcast scalar
			f.in[i] = scalar(x.in[0].node, size)
		case x.dense() && x.maps(kernel.Copy):
			if f.in[i] = x.in[0]; !f.feasible() {
				f.in[i] = x
			}
		}
	}
	in = f.in[:len(in)]
	if fn == kernel.Copy {
		if in[0].dense() {
			return in[0].node
		}
		return g.intern(f)
	}
	if small, s, ok := shrink(in); ok {
		return g.newElementwise(kernel.Copy, size, operand{g.newElementwise(fn, small, in...), s})
	}
	if n := g.identity(f); n != nil {
		return n
	}
	return g.intern(f)
}

// shrink removes a broadcast that all operands share, and returns the size and broadcast pattern of the result.
func shrink(in []operand) (size int, s broadcastPattern, ok bool) {
	largest := slices.MaxFunc(in, func(a, b operand) int { return a.size - b.size })
	if largest.dense() || slices.ContainsFunc(in, func(x operand) bool { return x.size > 1 && x.broadcastPattern != largest.broadcastPattern }) {
		return 0, s, false
	}
	for i, x := range in {
		in[i].broadcastPattern = repeatRows(x.size, largest.size)
	}
	return largest.size, largest.broadcastPattern, true
}

// identity returns a cheaper node for the elementwise operation f, or nil.
func (g *graph) identity(f expression) *node {
	in := f.in[:f.fn.Arity()]
	a, b := f.in[0], f.in[1]
	one := func(x operand) bool { return x.is(ir.Const) && x.Value == 1 }
	switch {
	case !slices.ContainsFunc(in, func(x operand) bool { return !x.is(ir.Const) }):
		var v [4]float32
		for i, x := range in {
			v[i] = x.Value
		}
		kernel.Map(f.fn, v[3:], v[:1], v[1:2], v[2:3])
		return g.constant(v[3])
	case f.fn == kernel.Mul && one(a):
		return g.newElementwise(kernel.Copy, f.size, b)
	case (f.fn == kernel.Mul || f.fn == kernel.Div) && one(b):
		return g.newElementwise(kernel.Copy, f.size, a)
	case f.fn == kernel.Add:
		return g.concatenatePads(a, b)
	case f.fn == kernel.Mask && a.dense() && a.is(ir.MaxPoolGrad) && a.in[1] == b:
		// Gradient reaches only a window's maximum, which is positive when the pooled value is.
		pooled := a.expression
		pooled.in[0].node = g.newElementwise(kernel.Mask, a.in[0].size, a.in[0], a.in[2])
		n := g.intern(pooled)
		n.position = a.position
		return n
	}
	return nil
}

// newReduction returns the sum or maximum of x along the axes that s broadcasts.
func (g *graph) newReduction(fn kernel.Op, size int, x *node, s broadcastPattern) *node {
	switch {
	case s.dense():
		return x
	case fn == kernel.Add && x.is(ir.MaxPoolGrad) && size == int(x.Shape.Dims[x.Shape.Rank-1]) && s == repeatRows(size, x.size):
		// Unpooling only moves values within their channel.
		return g.newReduction(fn, size, x.in[0].node, repeatRows(size, x.in[0].size))
	}
	if first, rest, ok := s.splitStages(); ok {
		return g.newReduction(fn, size, g.newReduction(fn, size*first[0].outer, x, rest), first)
	}
	return g.intern(expression{kind: reduction, fn: fn, size: size, in: operands{{node: x}}, reduced: s})
}
