package plan_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/internal/engine/cpu/plan"
	"github.com/starling/starling/internal/engine/ir"
)

// These tests pin the form of plans. Their results are checked in package cpu.

// A tracer numbers its buffers in the order of their creation.
type tracer struct {
	graph.Graph
	storage map[graph.Value][]float32
}

func (t *tracer) tensor(shape ...int) graph.Value {
	s := make([]float32, ir.ShapeOf(shape...).Size(1))
	v := t.Read(s, shape...)
	t.storage[v] = s
	return v
}

func (t *tracer) set(tensor, v graph.Value) { t.Write(t.storage[tensor], v) }

func (t *tracer) output(v graph.Value) {
	t.Write(make([]float32, ir.ShapeOf(v.Shape()...).Size(1000)), v)
}

func (t *tracer) descend(loss graph.Value, weights ...graph.Value) {
	rate := t.Scalar(-0.1)
	for i, g := range graph.Grad(loss, weights...) {
		t.set(weights[i], weights[i].Add(rate.Mul(g)))
	}
}

func trace(body func(*tracer)) *ir.Program {
	t := &tracer{storage: map[graph.Value][]float32{}}
	body(t)
	return t.Program()
}

// Two layers under plain SGD. Each weight is updated in place by its gradient's product, once it has been read.
func ExampleCompile() {
	p := trace(func(t *tracer) {
		w, b, v := t.tensor(6, 5), t.tensor(5), t.tensor(5, 3)
		logits := t.Input(6).MatMul(w).Add(b).ReLU().MatMul(v)
		t.descend(graph.CrossEntropy(logits, t.Input()).Mean(), w, b, v)
	})
	fmt.Print(plan.Compile(p, 2))
	// Output:
	// a32 = ReLU[MatMul[a0 b0] + b1]
	// a48 = MatMul[a32 b2]
	// _, a64 = CrossEntropy[a48 a16]
	// for [6]: a16 = Mul[c0 a64]
	// a48 = MatMul[a16 b2]
	// for [2 5]: a64 = Mask[a48 a32]; a80 = Add[a64 ...]
	// for [5]: b1 = MulAdd[s0 a80 b1]
	// b2 = b2 + s0·MatMul[a32 a16]
	// b0 = b0 + s0·MatMul[a0 a64]
}

func TestPlans(t *testing.T) {
	for _, c := range []struct {
		name     string
		body     func(*tracer)
		expected string
	}{
		{"dead code and common subexpressions are eliminated", func(t *tracer) {
			x := t.tensor(4)
			x.Log()
			t.output(x.Exp().Mul(x.Detach().Exp()))
		}, "for [4]: r0 = Exp[b0]; b1 = Mul[r0 r0]"},
		{"rearranging moves no data", func(t *tracer) {
			x, y := t.tensor(2, 1, 3), t.tensor(3)
			t.output(x.Transpose(1, 0, 2).Reshape(6).Abs().Reshape(2, 3).Sub(y.Broadcast(2, 3)))
		}, "for [2 3]: r0 = Abs[b0]; b2 = Sub[r0 b1]"},
		{"an optimizer makes one pass", func(t *tracer) {
			w, m, g := t.tensor(9), t.tensor(9), t.tensor(9)
			next := m.Lerp(g, t.Scalar(0.1))
			t.set(w, w.Add(next.Scale(-0.1)))
			t.set(m, next)
		}, "for [9]: b1 = Lerp[b1 b2 s0]; b0 = MulAdd[s1 b1 b0]"},
		{"sums share the pass that makes their terms", func(t *tracer) {
			x := t.tensor(4, 3).Exp()
			t.output(x.Sum(0))
			t.output(x.ReduceMax(1))
		}, "for [4 3]: r0 = Exp[b0]; b1 = Add[r0 ...]; b2 = Max[r0 ...]"},
		{"a decayed update fuses into the matmul", func(t *tracer) {
			w, g := t.tensor(3, 3), t.tensor(3, 2).MatMul(t.tensor(2, 3))
			t.set(w, w.Add(g.Add(w.Scale(0.1)).Scale(-0.1)))
		}, "for [1]: a0 = Mul[s1 s0]\nfor [9]: b0 = MulAdd[a0 b0 b0]\nb0 = b0 + s1·MatMul[b1 b2]"},
		{"a product cannot overwrite its operand", func(t *tracer) {
			w := t.tensor(3, 3)
			t.set(w, w.MatMul(w))
		}, "a0 = MatMul[b0 b0]\nfor [9]: b0 = Copy[a0]"},
		{"a recurrence without a gradient keeps no tape", func(t *tracer) {
			t.output(graph.LSTM(t.tensor(2, 3, 8), t.tensor(8, 2)))
		}, "b2 = LSTM[b0 b1]"},
		{"memory is reused", func(t *tracer) {
			w := t.tensor(4, 4)
			t.output(w.MatMul(w).MatMul(w).MatMul(w).MatMul(w))
		}, "a0 = MatMul[b0 b0]\na16 = MatMul[a0 b0]\na0 = MatMul[a16 b0]\nb1 = MatMul[a0 b0]"},
	} {
		if actual := strings.TrimSpace(plan.Compile(trace(c.body), 1).String()); actual != c.expected {
			t.Errorf("%s: got\n%s\nexpected\n%s", c.name, actual, c.expected)
		}
	}
}

func TestGradientIsMaskedAndSummedBeforeUnpooling(t *testing.T) {
	p := trace(func(t *tracer) {
		w, b := t.tensor(3, 1, 1, 1), t.tensor(3, 1, 1)
		y := t.Input(1, 8, 8).Conv(w, graph.Window{}).Add(b).ReLU().MaxPool([2]int{2, 2}, graph.Window{})
		t.descend(y.Exp().Sum(), w, b)
	})
	for _, in := range plan.Compile(p, 1).Instrs {
		if l, ok := in.(*plan.Loop); ok && ir.ShapeOf(l.Axes...).Size(1) > 4*4*3 {
			t.Errorf("a loop runs over more than the pooled image: %v", l)
		}
	}
}

func TestSplit(t *testing.T) {
	type V = graph.Value
	for _, c := range []struct {
		name     string
		f        func(t *tracer, x V) V
		expected bool
	}{
		{"each example", func(t *tracer, x V) V { return x.MatMul(t.tensor(4, 2).Exp()).Sum(1) }, true},
		{"function of a mean", func(_ *tracer, x V) V { return x.Mean(0).Norm() }, true},
		{"product over the batch", func(_ *tracer, x V) V { return x.Transpose().MatMul(x) }, true},
		{"several rows an example", func(_ *tracer, x V) V { return x.Reshape(2*graph.Batch, 2).Sum(0) }, true},
		{"batch norm", func(_ *tracer, x V) V { return x.Sub(x.Mean(0)) }, false},
		{"pairs of examples", func(_ *tracer, x V) V { return x.MatMul(x.Transpose()).Sum() }, false},
		{"largest of the batch", func(_ *tracer, x V) V { return x.ReduceMax(0) }, false},
		{"softmax over the batch", func(_ *tracer, x V) V { return x.Sum(1).LogSoftmax() }, false},
		{"position in the batch", func(t *tracer, _ V) V { return t.Iota(graph.Batch) }, false},
		{"rows of the batch", func(_ *tracer, x V) V { return x.Gather(x.Sum(1)) }, false},
	} {
		p := trace(func(t *tracer) { t.output(c.f(t, t.Input(4))) })
		if actual := plan.Split(p) != nil; actual != c.expected {
			t.Errorf("%s: split is %v, expected %v", c.name, actual, c.expected)
		}
	}
}
