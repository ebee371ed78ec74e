// Package graph traces arithmetic on tensors and differentiates it.
//
// Calling a method of a [Value] computes nothing. It records an operation in the value's [Graph], which the engine then
// fuses, gives a static memory plan and runs once for each batch. So a loss is ordinary Go code that runs once, and
// [Grad] derives its gradient.
//
// Every value is float32; labels and tokens are integers stored as floats. The batch size is not known while tracing,
// so the batch axis has the symbolic length [Batch]. Operands broadcast as in NumPy.
//
// An invalid operation, such as adding values whose shapes do not match, panics with an [*Error]. The simulator returns
// it as an ordinary error.
package graph

import (
	"github.com/starling/starling/internal/engine/ir"
)

// Batch is the symbolic length of the batch axis. Multiples, such as 80*Batch, are lengths too.
const Batch = -1

// A Graph records one step. The zero Graph is empty and ready to use.
type Graph struct {
	program           ir.Program
	inputCount        int32
	buffers           map[*float32]int32 // index in program.Buffers, by first element
	current           []ir.ID            // what each buffer holds at this point of the step
	grads             []Value            // scratch space of Grad
	isDifferentiating bool               // Grad is running
	samples           []Value            // from Uniform
	usedSampleCount   int                // how many of them this pass has used
	dpsgd             *DPSGD             // nil unless Grad is private
	generation        int32
}

// A Value is a tensor that a step will compute. It is immutable.
type Value struct {
	g          *Graph
	id         ir.ID
	generation int32 // of the graph, when the value was created
}

// Reset empties the graph and keeps its memory. Its values must not be used again.
func (g *Graph) Reset() {
	p := &g.program
	clear(p.Buffers)
	clear(g.buffers)
	p.Nodes, p.Stores, p.Buffers, p.Scalars = p.Nodes[:0], p.Stores[:0], p.Buffers[:0], p.Scalars[:0]
	g.inputCount, g.current, g.samples, g.usedSampleCount = 0, g.current[:0], g.samples[:0], 0
	g.dpsgd = nil
	g.generation++
}

// Program returns what has been traced, for the engine to run.
func (g *Graph) Program() *ir.Program { return &g.program }

// Input returns the step's next input: a batch of examples, each of the given shape.
func (g *Graph) Input(shape ...int) Value {
	var dims [ir.MaxRank + 1]int
	g.inputCount++
	return g.addNode(ir.Input, shapeOf("Input", append(append(dims[:0], Batch), shape...)), ir.Attr{Index: g.inputCount - 1})
}

// Scalar returns x as a value. Steps that differ only in their scalars share a compiled plan.
func (g *Graph) Scalar(x float64) Value {
	g.program.Scalars = append(g.program.Scalars, float32(x))
	return g.addNode(ir.Scalar, ir.Shape{}, ir.Attr{Index: int32(len(g.program.Scalars) - 1)})
}

// constant returns a scalar that is compiled into the plan.
func (g *Graph) constant(x float64) Value {
	return g.addNode(ir.Const, ir.Shape{}, ir.Attr{Value: float32(x)})
}

// BatchSize returns the number of examples in the batch, as a scalar.
func (g *Graph) BatchSize() Value { return g.addNode(ir.BatchSize, ir.Shape{}, ir.Attr{}) }

// Iota returns the vector 0, 1, ..., n−1.
func (g *Graph) Iota(n int) Value { return g.addNode(ir.Iota, shapeOf("Iota", []int{n}), ir.Attr{}) }

// Uniform returns samples from [0, 1), new in each step, from the client's random stream.
func (g *Graph) Uniform(shape ...int) Value {
	if g.usedSampleCount == len(g.samples) {
		g.samples = append(g.samples, g.addNode(ir.Uniform, shapeOf("Uniform", shape), ir.Attr{}))
	}
	g.usedSampleCount++
	return g.samples[g.usedSampleCount-1].Reshape(shape...)
}

// RewindRandom makes the next calls of Uniform repeat the step's samples from the first, so that a second forward pass
// has the same dropout masks.
func (g *Graph) RewindRandom() { g.usedSampleCount = 0 }

// Read returns what storage holds at this point of the step, with the given shape. The graph keeps storage,
// which must not overlap any other that it has been given, and reads it again in each step.
func (g *Graph) Read(storage []float32, shape ...int) Value {
	s := shapeOf("Read", shape)
	if n, p := s.Count(); n != len(storage) || p > 0 {
		Failf("Read", "%d elements do not match the shape %v", len(storage), s)
	}
	b := g.buffer(storage)
	if g.current[b] < 0 {
		g.current[b] = g.addNode(ir.Load, s, ir.Attr{Index: b}).id
	}
	v := g.value(g.current[b])
	if v.node().Shape == s {
		return v
	}
	return v.Reshape(shape...)
}

// Write makes each step store v in storage, which has v's size, or its size for the largest batch. Later calls of Read
// return v; values that were read earlier are unchanged.
func (g *Graph) Write(storage []float32, v Value) {
	if n, p := v.node().Shape.Count(); n > len(storage) || p == 0 && n < len(storage) {
		Failf("Write", "a value of shape %v does not match storage of %d elements", v.node().Shape, len(storage))
	}
	b := g.buffer(storage)
	g.current[b] = v.id
	for i, store := range g.program.Stores {
		if store.Buffer == b {
			g.program.Stores[i].Value = v.id
			return
		}
	}
	g.program.Stores = append(g.program.Stores, ir.Store{Buffer: b, Value: v.id})
}

func (g *Graph) buffer(storage []float32) int32 {
	b, ok := g.buffers[&storage[0]]
	if !ok {
		if g.buffers == nil {
			g.buffers = map[*float32]int32{}
		}
		b = int32(len(g.current))
		g.buffers[&storage[0]] = b
		g.program.Buffers = append(g.program.Buffers, storage)
		g.current = append(g.current, -1)
	}
	return b
}

func (g *Graph) addNode(op ir.Op, shape ir.Shape, attr ir.Attr, in ...Value) Value {
	g.program.Nodes = append(g.program.Nodes, ir.Node{})
	n := &g.program.Nodes[len(g.program.Nodes)-1] // filling it in place saves two copies
	n.Op, n.Shape, n.Attr = op, shape, attr
	for i, v := range in {
		if v.g != g || v.generation != g.generation {
			Failf(op.String(), "an operand belongs to another step")
		}
		n.In[i] = v.id
	}
	return g.value(ir.ID(len(g.program.Nodes) - 1))
}

func (g *Graph) value(id ir.ID) Value { return Value{g, id, g.generation} }

// node is valid until the graph next grows.
func (v Value) node() *ir.Node {
	if v.g == nil || v.generation != v.g.generation {
		Failf("Value", "the value is unset, or belongs to an earlier step")
	}
	return &v.g.program.Nodes[v.id]
}

func (v Value) shape() ir.Shape { return v.node().Shape }

// operand returns the i-th operand of the operation that produced v.
func (v Value) operand(i int) Value { return v.g.value(v.node().In[i]) }

// Graph returns the graph that records v, or nil for the zero Value.
func (v Value) Graph() *Graph { return v.g }

// Rank returns the number of axes.
func (v Value) Rank() int { return int(v.node().Shape.Rank) }

// Shape returns the lengths of the axes.
func (v Value) Shape() []int { return v.node().Shape.Ints() }

// Dim returns the length of an axis. Here and everywhere, axis -1 is the last.
func (v Value) Dim(axis int) int { return int(v.node().Shape.Dims[v.axis("Dim", axis)]) }

// String gives the operation and the shape, such as "ReLU[batch, 200]".
func (v Value) String() string { return v.node().Op.String() + v.node().Shape.String() }

func (v Value) axis(op string, axis int) int {
	rank := v.Rank()
	if axis < -rank || axis >= rank {
		Failf(op, "shape %v has no axis %d", v.shape(), axis)
	}
	return (axis + rank) % rank
}

func shapeOf(op string, dims []int) ir.Shape {
	if len(dims) > ir.MaxRank {
		Failf(op, "%d axes exceed the limit of %d", len(dims), ir.MaxRank)
	}
	s, size := ir.ShapeOf(dims...), 1.0
	for _, d := range dims {
		size *= float64(max(d, -d))
	}
	if size == 0 || size >= 1<<31 {
		Failf(op, "shape %v has %.0f elements; it needs at least 1 and fewer than 2³¹", s, size)
	}
	return s
}
