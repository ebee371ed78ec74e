package gpu

import (
	"math"
	"slices"

	"github.com/starling/starling/internal/engine/gpu/hlo"
	"github.com/starling/starling/internal/engine/ir"
	"github.com/starling/starling/internal/engine/residency"
)

// materialize returns a finalized loop that evaluates the tensors' deferred operations, or nil if they have none.
func materialize(table *residency.Table, tensors [][]float32) *Loop {
	f := newReduction(table, len(tensors))
	for _, t := range tensors {
		if v, _ := table.Lookup(t); len(v.Then) > 0 {
			f.store(t, f.evaluate(t), hlo.Keep)
		}
	}
	if len(f.slots) == 0 {
		return nil
	}
	return f.finalize()
}

// sumSquares returns the sum of the squares of each tensor, from a loop that run executes and collects. It returns nil
// if a sum is not finite, since the device's float32 sums can overflow where the host's do not.
func sumSquares(table *residency.Table, tensors [][]float32, run func(*Loop)) []float32 {
	f, sums := newReduction(table, len(tensors)), make([]float32, len(tensors))
	var all ir.ID
	for i, t := range tensors {
		x := f.evaluate(t)
		sum := f.AddNode(ir.Node{Op: ir.Sum, In: ir.Operands{f.apply(ir.Mul, x, x)}, Shape: ir.ShapeOf(1), Attr: ir.Attr{Axes: 1}})
		if i > 0 {
			sum = f.AddNode(ir.Node{Op: ir.Concat, In: ir.Operands{all, sum}, Shape: ir.ShapeOf(i + 1)})
		}
		all = sum
	}
	f.store(sums, all, hlo.Record)
	run(f.finalize())
	if slices.ContainsFunc(sums, func(x float32) bool { return !(x <= math.MaxFloat32) }) {
		return nil
	}
	return sums
}

// Scale returns a finalized loop for [Device.Sum], whose results are k times each tensor.
func Scale(k float64, table *residency.Table, tensors [][]float32) *Loop {
	f := newReduction(table, len(tensors))
	for _, t := range tensors {
		f.store(t, f.apply(ir.Mul, f.evaluate(t), f.scalar(float32(k))), hlo.Total)
	}
	return f.finalize()
}

// A reduction is a loop of one step that evaluates deferred expressions.
type reduction struct {
	*Loop
	ir.Builder
}

func newReduction(table *residency.Table, tensors int) *reduction {
	return &reduction{
		Loop:    &Loop{Work: Work{Batch: 1, Steps: 1, Residency: table}, sizes: []int32{1}, slots: make([]slot, 0, 3*tensors)},
		Builder: ir.Builder{Out: ir.Program{Nodes: make([]ir.Node, 0, 8*tensors)}}, // enough for a difference
	}
}

func (f *reduction) evaluate(t []float32) ir.ID {
	v, _ := f.Residency.Lookup(t)
	return f.addExpression(v, len(t))
}

func (f *reduction) addExpression(v residency.Expression, n int) ir.ID {
	x := f.load(v.From, n)
	for _, op := range v.Then {
		if k := f.scalar(op.K); op.Add == nil {
			x = f.apply(ir.Mul, x, k)
		} else {
			x = f.apply(ir.Add, x, f.apply(ir.Mul, f.addExpression(*op.Add, n), k))
		}
	}
	return x
}

func (f *reduction) load(from residency.Source, n int) ir.ID {
	f.slots = append(f.slots, slot{len: n, from: from})
	return f.AddNode(ir.Node{Op: ir.Load, Shape: ir.ShapeOf(n), Attr: ir.Attr{Index: int32(len(f.slots) - 1)}})
}

func (f *reduction) store(storage []float32, x ir.ID, end hlo.End) {
	f.Out.Stores = append(f.Out.Stores, ir.Store{Buffer: int32(len(f.slots)), Value: x})
	f.slots = append(f.slots, slot{storage: storage, len: len(storage), end: end})
}

func (f *reduction) scalar(k float32) ir.ID {
	f.Out.Scalars = append(f.Out.Scalars, k)
	return f.AddNode(ir.Node{Op: ir.Scalar, Attr: ir.Attr{Index: int32(len(f.Out.Scalars) - 1)}})
}

// apply adds an elementwise operation, whose result is shaped as x.
func (f *reduction) apply(op ir.Op, x, y ir.ID) ir.ID {
	return f.AddNode(ir.Node{Op: op, In: ir.Operands{x, y}, Shape: f.Out.Nodes[x].Shape})
}

func (f *reduction) finalize() *Loop {
	body := hlo.Body{Program: &f.Out}
	for i := range f.slots {
		body.Buffers = append(body.Buffers, i)
	}
	f.Bodies, f.bodies = []*ir.Program{&f.Out}, []hlo.Body{body}
	f.computeKey()
	return f.Loop
}
