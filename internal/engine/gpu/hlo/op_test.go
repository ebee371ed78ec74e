package hlo

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/starling/starling/graph"
)

type V = graph.Value

// B is the batch axis.
const B = graph.Batch

// withGradients outputs y, and the gradient of each operand under a weighting of y.
func (t *fixture) withGradients(y V, operands ...V) {
	t.output(y)
	t.output(graph.Grad(y.Tanh().Sum(), operands...)...)
}

func TestOperations(t *testing.T) {
	for name, trace := range map[string]func(t *fixture){
		"elementwise": func(t *fixture) {
			odd := []float32{nan, float32(math.Inf(1)), float32(math.Inf(-1)), 0, 1, -1, 0.3, -2.5, 50, -120}
			draw := func() float32 { return odd[t.random.IntN(len(odd))] }
			x, y := t.input(draw, 20), t.input(draw, 1)
			for _, f := range []func(V) V{V.Detach, V.Abs, V.Sign, V.Sqrt, V.Log, V.Tanh, V.Sigmoid, V.Softplus, V.Erf, V.ReLU} {
				t.output(f(x))
			}
			for _, f := range []func(V, V) V{V.Add, V.Sub, V.Mul, V.Div, V.Max, V.Min, V.Greater, V.Equal, V.Mask} {
				t.output(f(x, y))
			}
			t.output(x.Min(t.Scalar(2)).Exp(), graph.Where(y, x, t.Scalar(3)))
		},
		"sources": func(t *fixture) {
			t.spread = 1
			t.output(t.BatchSize(), t.Scalar(2), t.Iota(3), t.Iota(2*B), t.buffer(Common, 2), t.buffer(Own, 2), t.buffer(Zero, 2))
		},
		"movement": func(t *fixture) {
			x := t.input(t.draw, 2, 3)
			t.output(x.Transpose(2, 0, 1), x.Slice(2, 1, 3), x.Pad(1, 2, 1), t.buffer(Common, 3).Broadcast(B, 3))
			t.output(graph.Concat(1, t.buffer(Common, 1, 3).Broadcast(B, 1, 3), x), graph.Concat(0, t.buffer(Common, 2), t.buffer(Own, 3)))
		},
		"reshapes across the batch": func(t *fixture) {
			x := t.input(t.draw, 6)
			pairs := x.MatMul(x.Transpose())
			for _, v := range []V{
				x.Reshape(3*B, 2), x.Reshape(6, B), x.Reshape(2, B, 3), x.Transpose().Reshape(2*B, 3), x.Transpose().Reshape(2, 3*B),
				pairs.Unsqueeze(0).Broadcast(2, B, B).Reshape(B, 2*B), pairs.Unsqueeze(2).Broadcast(B, B, 2).Reshape(2*B, B),
			} {
				t.output(v, v.Sum(0), v.ReduceMax(1), v.Mean())
			}
		},
		"rows": func(t *fixture) {
			x, tokens := t.input(t.draw, 2), t.input(func() float32 { return t.below(7)() - 1 }, 3)
			for _, table := range []V{t.buffer(Own, 5, 2), t.buffer(Common, 5, 2), x, x.Reshape(2*B, 1)} {
				t.withGradients(table.Gather(tokens), table)
				t.withGradients(table.Gather(t.Iota(3)), table)
			}
		},
		"softmax": func(t *fixture) {
			x, labels := t.input(t.draw, 5), t.input(t.below(5))
			pairs := x.MatMul(x.Transpose())
			t.withGradients(x.LogSoftmax(), x)
			t.withGradients(pairs.LogSoftmax(), x)
			t.withGradients(graph.CrossEntropy(x.Add(t.Iota(5).Log()), labels.ClampMin(1)), x)
			t.withGradients(graph.CrossEntropy(pairs, t.Iota(B)), x)
			t.withGradients(graph.CrossEntropy(x, labels.Scale(2).Shift(-1)), x)
			t.output(graph.CrossEntropy(pairs, labels))
		},
		"products": func(t *fixture) {
			x := t.input(t.draw, 2, 3)
			for _, start := range []Start{Own, Common} {
				w, stack := t.buffer(start, 3, 3), t.buffer(start, 2, 3, 4)
				t.withGradients(x.MatMul(w).MatMul(w.Transpose()), x, w)
				t.withGradients(w.Transpose().MatMul(x.Reshape(2*B, 3).Transpose()), x, w)
				t.withGradients(x.Transpose(1, 0, 2).MatMul(stack), x, stack)
				t.withGradients(w.MatMul(t.buffer(Common, 3, 1)), w)
			}
			t.withGradients(x.MatMul(x.Transpose()), x)
		},
		"activations and norms": func(t *fixture) {
			x, weight := t.input(t.draw, 2, 5), t.buffer(Own, 5)
			for _, y := range []V{
				x.GELU(), x.GELUTanh(), x.SiLU(), x.Sin(), x.Cos().Add(x.Floor()), x.Dropout(0.3),
				x.LayerNorm(weight, t.buffer(Common, 5), 1e-3), x.RMSNorm(weight, 1e-3),
			} {
				t.withGradients(y, x)
			}
		},
		"attention": func(t *fixture) {
			q, k, bias := t.input(t.draw, 4, 3, 2), t.input(t.draw, 2, 5, 2), t.buffer(Own, 4, 3, 5)
			v, rows := t.buffer(Common, 2, 5, 3), q.Reshape(12*B, 2)
			t.withGradients(graph.Attention(q, k, v, graph.AttentionOptions{Bias: bias, Mask: bias, Causal: true, Dropout: 0.2}), q, k, v, bias)
			t.withGradients(graph.Attention(rows, rows, rows, graph.AttentionOptions{}), q)
		},
		"recurrences": func(t *fixture) {
			x := t.input(t.draw, 3, 12)
			for _, start := range []Start{Own, Common} {
				w, u, b := t.buffer(start, 12, 3), t.buffer(start, 12, 4), t.buffer(Own, 12)
				t.withGradients(graph.LSTM(x, w), x, w)
				t.withGradients(graph.GRU(x, u, b), x, u, b)
			}
			t.output(graph.LSTM(t.buffer(Common, 2, 1, 8), t.buffer(Own, 8, 2)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := newFixture(1)
			trace(c)
			c.end()
			c.check(t, 1e-5, oracle, onCPU)
		})
	}
}

func TestDraws(t *testing.T) {
	c := newFixture(1)
	c.Uniform(5) // dead
	c.output(c.Uniform(B, 3), c.Uniform(B, 3), c.Uniform(2), c.Uniform(2, B).Sum(1), c.Uniform(B, B))
	c.end()
	c.output(c.Uniform())
	c.end()
	c.check(t, 0, oracle, onCPU)
}

func TestConvolutions(t *testing.T) {
	type pair = [2]int
	for _, c := range []struct {
		size    pair
		filters int
		graph.Window
	}{
		{pair{3, 2}, 3, graph.Window{}},
		{pair{3, 3}, 4, graph.Window{Stride: pair{2, 1}, Padding: pair{1, 2}, Groups: 2}},
		{pair{2, 3}, 4, graph.Window{Stride: pair{2, 3}, Dilation: pair{2, 1}, Padding: pair{0, 1}, Groups: 4}},
		{pair{1, 1}, 2, graph.Window{Stride: pair{2, 3}, Padding: pair{2, 0}}},
		{pair{4, 5}, 34, graph.Window{Stride: pair{3, 2}, Padding: pair{1, 0}, Groups: 2}}, // fewer patches than filters
	} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			r := newFixture(1)
			x := r.input(r.draw, 4, 5, 7).Scale(0.2)
			for _, start := range []Start{Own, Common} {
				f := r.buffer(start, c.filters, 4/max(c.Groups, 1), c.size[0], c.size[1])
				for _, x := range []V{x, r.buffer(Common, 1, 4, 5, 7).Scale(0.2), r.buffer(Common, 1, 4, 5, 7).Tanh()} {
					r.withGradients(x.Conv(f, c.Window), x, f)
				}
			}
			r.end()
			r.check(t, 1e-5, oracle, onCPU)
		})
	}
}

func TestPools(t *testing.T) {
	type pair = [2]int
	c := newFixture(1)
	ties := slices.Concat(slices.Repeat([]float32{-2, -1, 0.5}, 9), []float32{float32(math.Inf(-1)), nan})
	x := c.input(func() float32 { return ties[c.random.IntN(len(ties))] }, 2, 5, 7)
	for size, w := range map[pair]graph.Window{
		{2, 2}: {},
		{3, 2}: {Padding: pair{1, 1}},
		{3, 3}: {Stride: pair{2, 2}, Padding: pair{1, 1}},
		{2, 1}: {Stride: pair{1, 3}},
	} {
		for _, y := range []V{x.MaxPool(size, w), x.AvgPool(size, w)} {
			c.output(y, graph.Grad(y.Mul(c.buffer(Own, y.Shape()[1:]...)).Sum(), x)[0])
		}
	}
	c.end()
	c.check(t, 1e-6, oracle)
}
