package hlo

import (
	"math"
	"slices"
	"strings"

	"github.com/starling/starling/internal/engine/ir"
)

// A step is one body being written. Each node becomes a tensor with one more axis in front, which runs over the
// clients, or has length 1 if they all have the same value.
type step struct {
	*lowering
	body   int
	nodes  []ir.Node
	values []tensor // by node
	number tensor   // of the step in the run
	size   tensor   // [clients]: of the batch
	before state
	drawn  int

	cachedPatches map[patchesKey]tensor
}

// step writes one step of a body, and returns the state after it.
func (l *lowering) step(body int, number tensor, before state) state {
	p := l.Bodies[body].Program.EliminateCommonSubexpressions() // XLA does not merge the loops of recurrences
	s := &step{
		lowering: l, body: body, nodes: p.Nodes, values: make([]tensor, len(p.Nodes)), number: number, before: before,
		cachedPatches: map[patchesKey]tensor{},
		size:          l.narrow(l.at(l.arg(Sizes, 0, l.Steps, l.Clients), number)),
	}
	// An accumulation needs the operands of its matmul, and not the result.
	needed, uses, accumulations := ir.Program{Nodes: p.Nodes}, newSingleUses(p), map[ir.Store]accumulation{}
	for _, store := range p.Stores {
		ids := []ir.ID{store.Value}
		if a, found := s.findAccumulation(uses, store); found {
			accumulations[store], ids = a, s.listOperands(a)
		}
		for _, id := range ids {
			needed.Stores = append(needed.Stores, ir.Store{Value: id})
		}
	}
	needsBarrier := findReducedOperands(p)
	for id, live := range needed.Live() {
		if n := &p.Nodes[id]; live {
			if s.values[id] = s.lower(n, s.operands(n)); needsBarrier[ir.ID(id)] {
				s.values[id] = s.materialize(s.values[id])
			}
		}
	}

	after := slices.Clone(before)
	for _, store := range p.Stores {
		i, _ := slices.BinarySearch(l.carried, l.Bodies[body].Buffers[store.Buffer])
		if a, found := accumulations[store]; found {
			after[i] = s.accumulate(before[i], a)
		} else {
			after[i] = s.store(before[i], s.values[store.Value], p.Nodes[store.Value].Shape)
		}
	}
	return after
}

// isActive reports for each client whether it takes this step.
func (s *step) isActive() tensor { return s.compare("GT", s.size, s.integer(0)) }

// store returns the contents of a buffer once x, which holds a value of the given shape, is written to their start. Idle
// clients write nothing.
func (s *step) store(old, x tensor, shape ir.Shape) tensor {
	capacity, written := old.dims[1], s.isActive()
	x = s.pad(s.rearrange(x, shape, s.flat(shape)), s.float(0), 1, 0, capacity, 1)
	if n, p := shape.Count(); p > 0 || n < capacity {
		count := s.mul(s.integer(n), slices.Repeat([]tensor{s.size}, p)...)
		written = s.apply("and", written, s.compare("LT", s.iota(1, capacity), count))
	}
	return s.where(written, x, old)
}

// dims returns the lengths of a tensor that holds a value of the given shape for some clients.
func (s *step) dims(clients int, shape ir.Shape) []int {
	return append([]int{clients}, shape.At(s.Batch).Ints()...)
}

func (s *step) operands(n *ir.Node) (in [ir.MaxArity]tensor) {
	for i, x := range n.Inputs() {
		in[i] = s.values[x]
	}
	return in
}

func (s *step) lower(n *ir.Node, in [ir.MaxArity]tensor) tensor {
	shapes := [...]ir.Shape{s.nodes[n.In[0]].Shape, s.nodes[n.In[1]].Shape}
	switch op := n.Op; {
	case op >= ir.GatherElements && op <= ir.SuffixSum:
		return s.lowerIndexing(n, in[0], in[1], shapes[0])
	case op == ir.Attention || op == ir.AttentionGrad:
		return s.attend(n, in[:])
	case op >= ir.LayerNorm && op <= ir.RMSNormGrad:
		return s.normalize(n, in[:])
	case ir.Moments <= op && op <= ir.RescaleCoefficientGrad:
		return s.channelNorm(n, in[:])
	case op <= ir.Iota:
		return s.source(n)
	case op == ir.Equal:
		return s.convert(s.compareEqual(n), f32)
	case op.Elementwise():
		return s.elementwise(op, in[:op.Arity()]...)
	case op <= ir.Scatter:
		return s.movement(n, in[0], in[1], shapes[0])
	case op <= ir.CrossEntropyGrad:
		return s.reduction(n, in[0], in[1], in[2], shapes[0])
	case op == ir.MatMul:
		return s.matMul(n.Transposed, in[0], in[1], shapes[0], shapes[1])
	case op <= ir.ConvFilterGrad:
		return s.convolution(n, in[0], in[1], shapes[0], shapes[1])
	case op <= ir.AvgPoolGrad:
		return s.pooling(n, in[0], in[1])
	default:
		return s.recurrence(op, in[0], in[1], in[2])
	}
}

func (s *step) source(n *ir.Node) tensor {
	size := n.Shape.Size(s.Batch)
	switch n.Op {
	case ir.Input:
		if 0 < s.FirstStepInput && s.FirstStepInput <= int(n.Index) {
			input := s.arg(StepInput, int(n.Index), s.Steps, s.Clients, size)
			return s.reshape(s.narrow(s.at(input, s.number)), s.dims(s.active, n.Shape)...)
		}
		return s.reshape(s.readInput(int(n.Index), size/s.Batch), s.dims(s.active, n.Shape)...)
	case ir.Uniform:
		s.drawn += size
		draws := s.narrow(s.at(s.arg(Draws, 0, s.Steps, s.Clients, s.maxDraws), s.number))
		return s.rearrange(s.slice(draws, 1, s.drawn-size, size), s.flat(n.Shape), n.Shape)
	case ir.Load:
		x := s.contents(s.before, s.Bodies[s.body].Buffers[n.Index])
		return s.reshape(s.slice(x, 1, 0, size), s.dims(x.dims[0], n.Shape)...) // it may have capacity for a padded batch
	case ir.Scalar:
		return s.reshape(s.slice(s.narrow(s.arg(Scalars, s.body, s.Clients, s.scalars())), 1, int(n.Index), 1), s.active)
	case ir.Const:
		return s.reshape(s.float(float64(n.Value)), 1)
	case ir.BatchSize:
		return s.convert(s.size, f32)
	default:
		return s.convert(s.iota(1, size), f32)
	}
}

// scalars returns how many scalars the body has.
func (s *step) scalars() int {
	for _, n := range slices.Backward(s.nodes) {
		if n.Op == ir.Scalar {
			return int(n.Index) + 1
		}
	}
	return 0
}

// functions maps elementwise operations to their StableHLO equivalents.
var functions = map[ir.Op]string{
	ir.Abs: "abs", ir.Sqrt: "sqrt", ir.Exp: "exponential", ir.Log: "log", ir.Tanh: "tanh", ir.Sigmoid: "logistic",
	ir.Erf: "chlo.erf", ir.Add: "add", ir.Sub: "subtract", ir.Mul: "multiply", ir.Div: "divide",
	ir.Max: "maximum", ir.Min: "minimum", ir.Sin: "sine", ir.Cos: "cosine", ir.Floor: "floor",
}

func (b *builder) elementwise(op ir.Op, in ...tensor) tensor {
	switch x := in[0]; op {
	case ir.Detach:
		return x
	case ir.Sign: // of NaN it is 0
		return b.sub(b.convert(b.positive(x), f32), b.convert(b.compare("LT", x, b.float(0)), f32))
	case ir.Softplus:
		tail := b.apply("exponential", b.apply("negate", b.apply("abs", x)))
		return b.add(b.elementwise(ir.ReLU, x), b.apply("log_plus_one", tail))
	case ir.GELU, ir.GELUTanh, ir.SiLU:
		y, _ := b.activate(op, x)
		return y
	case ir.GELUGrad, ir.GELUTanhGrad, ir.SiLUGrad:
		_, slope := b.activate(op, in[1])
		return b.mul(x, slope)
	case ir.DropoutMask:
		return b.dropoutMask(x, in[1], in[2])
	case ir.ReLU:
		return b.apply("maximum", x, b.float(0))
	case ir.Greater:
		return b.convert(b.compare("GT", x, in[1]), f32)
	case ir.Mask:
		return b.maskWith(b.positive(in[1]), x)
	case ir.Where:
		return b.where(b.positive(x), in[1], in[2])
	default:
		return b.apply(functions[op], in...)
	}
}

// movement lowers an operation whose first operand, x, has the given shape.
func (s *step) movement(n *ir.Node, x, y tensor, shape ir.Shape) tensor {
	axis, dims := 1+int(n.Axis), s.dims(x.dims[0], n.Shape)
	switch n.Op {
	case ir.Reshape:
		return s.rearrange(x, shape, n.Shape)
	case ir.Transpose:
		perm := []int{0}
		for _, axis := range n.Perm[:shape.Rank] {
			perm = append(perm, 1+int(axis))
		}
		return s.transpose(x, perm...)
	case ir.Broadcast:
		return s.broadcast(x, dims...)
	case ir.Slice:
		return s.slice(x, axis, int(n.From), dims[axis])
	case ir.Pad:
		return s.pad(x, s.float(0), axis, int(n.From), dims[axis], 1)
	case ir.Concat:
		return s.concat(axis, x, y)
	case ir.Gather:
		return s.maskWith(s.within(y, shape.Dims[0]), s.lookUp(x, s.convert(y, i32)))
	default:
		return s.scatter(x, y, shape.Dims[0], n.Shape.Dims[0])
	}
}

// reduction lowers an operation whose first operand, x, has the given shape.
func (s *step) reduction(n *ir.Node, x, labels, g tensor, shape ir.Shape) tensor {
	axes := slices.DeleteFunc(sequence(x.rank())[1:], func(axis int) bool { return !n.Axes.Has(axis - 1) })
	switch n.Op {
	case ir.Sum:
		return s.sum(s.mask(x, shape, 0, axes...), axes...)
	case ir.ReduceMax:
		return s.reduceMax(s.mask(x, shape, math.Inf(-1), axes...), axes...)
	}
	last := x.rank() - 1
	x = s.mask(x, shape, math.Inf(-1), last)
	x = s.sub(x, s.reduceMax(x, last))
	logP := s.sub(x, s.apply("log", s.sum(s.apply("exponential", x), last)))
	if n.Op == ir.LogSoftmax {
		return logP
	}
	hot := s.compare("EQ", s.convert(labels, i32), s.iota(2, x.dims[2]))
	if n.Op == ir.CrossEntropy {
		picked := s.sum(s.maskWith(hot, logP), 2)
		x = s.apply("negate", s.reshape(picked, picked.dims[:2]...))
	} else {
		x = s.mul(g, s.sub(s.apply("exponential", logP), s.convert(hot, f32)))
	}
	return s.where(s.within(labels, shape.Dims[1]), x, s.float(math.NaN()))
}

func (s *step) matMul(flip ir.Transposition, a, b tensor, aShape, bShape ir.Shape) tensor {
	lead := "cdefg"[:a.rank()-2]
	left, right := lead+"ik", lead+"kj"
	if flip&ir.TransposeA != 0 {
		left = lead + "ki"
	}
	if flip&ir.TransposeB != 0 {
		right = lead + "jk"
	}
	// Both are masked, since 0·NaN is NaN.
	a, b = s.mask(a, aShape, 0, strings.Index(left, "k")), s.mask(b, bShape, 0, strings.Index(right, "k"))
	return s.einsum(left+","+right+"->"+lead+"ij", a, b)
}
