package graph_test

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/internal/engine/ir/irtest"
)

type v = graph.Value

// createLabels returns 0, 1, 2, 0, 1, ... with the given length.
func createLabels(like v, n int) v {
	values := make([]float32, n)
	for i := range values {
		values[i] = float32(i % 3)
	}
	return like.Graph().Read(values, n)
}

func applyActivations(x v) v { return graph.Add(x.GELU(), x.GELUTanh().Scale(2), x.SiLU().Scale(3)) }

var derivatives = map[string]struct {
	shapes [][]int
	f      func(x []v) v
}{
	"unary": {[][]int{{2, 3}}, func(x []v) v {
		a := x[0]
		return graph.Add(a.Abs(), a.Abs().Sqrt(), a.Exp(), a.Abs().Log(), a.Tanh(), a.Sigmoid(), a.Softplus(), a.Erf(), a.ReLU(), a.Neg(), a.Pow(3), a.Abs().Pow(0.3))
	}},
	"binary, broadcast": {[][]int{{2, 1, 3}, {4, 1}}, func(x []v) v {
		a, b := x[0], x[1]
		return graph.Add(a.Sub(b), b.Sub(a).Square(), a.Mul(b), a.Div(b), b.Div(a), a.Max(b), a.Min(b).Scale(2), a.Lerp(b, b))
	}},
	"masks": {[][]int{{5}, {5}}, func(x []v) v {
		return graph.Where(x[0], x[0].Exp(), x[1]).Add(x[1].Mask(x[0].Greater(x[1]))).Add(x[0].Clamp(-0.8, 0.9))
	}},
	"transposes": {[][]int{{2, 3, 4}, {3, 1}, {4, 2, 3}}, func(x []v) v {
		return x[0].Mul(x[1]).Transpose(2, 0, 1).Tanh().Mul(x[2]).Transpose(1, 2, 0).Add(x[1]).Sum(1)
	}},
	"slice, pad, concat": {[][]int{{3, 4}, {2, 3}}, func(x []v) v {
		return graph.Concat(0, x[0].Transpose().Slice(0, 1, 3), x[1], x[0].Slice(1, 2, 3).Transpose().Pad(0, 1, 2)).Square()
	}},
	"reshape, broadcast": {[][]int{{2, 3}}, func(x []v) v { return x[0].Reshape(3, 1, 2).Broadcast(2, 3, 4, 2).Flatten().Exp() }},
	"gather": {[][]int{{3, 2}, {5, 3}}, func(x []v) v {
		y := createLabels(x[0], 5)
		return x[0].Gather(y.Shift(-1)).Sum(1).Mul(x[1].TakeAlongAxis(y))
	}},
	"indexing": {[][]int{{2, 3}, {2, 4}}, func(x []v) v {
		index := createLabels(x[0], 8).Reshape(2, 4)
		y := x[0].ScatterAdd(1, index, x[1]).Mul(x[0].Scatter(1, index, x[1])).CumulativeSum(1).GatherElements(1, index)
		return graph.Einsum("bi,bj->ij", y, x[0])
	}},
	"reductions": {[][]int{{2, 3, 4}}, func(x []v) v {
		return graph.Add(x[0].ReduceMax(0, 2), x[0].Mean(0, 2), x[0].Norm(0, 2), x[0].MeanKeepDims(1).Square().Sum())
	}},
	"softmax": {[][]int{{4, 3}}, func(x []v) v {
		return x[0].LogSoftmax().Add(x[0].Softmax()).Mul(graph.CrossEntropy(x[0], createLabels(x[0], 4)).Unsqueeze(1))
	}},
	"products": {[][]int{{2, 3}, {3, 4}, {4, 3}, {3, 2}}, func(x []v) v {
		return graph.Add(x[0].MatMul(x[1]), x[0].MatMul(x[2].Transpose()), x[3].Transpose().MatMul(x[1]), x[3].Transpose().MatMul(x[2].Transpose()))
	}},
	"stacked products": {[][]int{{2, 3, 4}, {2, 5, 4}, {5, 2}, {2}}, func(x []v) v {
		return x[0].MatMul(x[1].Transpose()).MatMul(x[2]).Add(x[3].MatMul(x[2].Slice(0, 0, 2)))
	}},
	"convolution": {[][]int{{2, 4, 6, 5}, {6, 2, 3, 2}}, func(x []v) v {
		return x[0].Conv(x[1], graph.Window{Stride: [2]int{2, 1}, Padding: [2]int{1, 2}, Dilation: [2]int{1, 2}, Groups: 2})
	}},
	"pools": {[][]int{{2, 2, 5, 4}}, func(x []v) v {
		w := graph.Window{Stride: [2]int{2, 2}, Padding: [2]int{1, 1}}
		return x[0].MaxPool([2]int{3, 3}, w).Mul(x[0].AvgPool([2]int{3, 3}, w))
	}},
	"lstm":        {[][]int{{2, 3, 8}, {8, 2}}, func(x []v) v { return graph.LSTM(x[0], x[1]) }},
	"gru":         {[][]int{{2, 3, 6}, {6, 2}, {6}}, func(x []v) v { return graph.GRU(x[0], x[1], x[2]) }},
	"activations": {[][]int{{2, 3}}, func(x []v) v { return applyActivations(x[0]).Add(x[0].Sin()).Mul(x[0].Cos()).Add(x[0].Floor()) }},
	"norms": {[][]int{{2, 3, 4}, {4}, {4}}, func(x []v) v {
		return x[0].Transpose(1, 0, 2).LayerNorm(x[1], x[2], 0.1).RMSNorm(x[2], 0.2)
	}},
	"attention": {[][]int{{2, 4, 3, 2}, {2, 2, 5, 2}, {1, 2, 5, 3}, {4, 1, 5}}, func(x []v) v {
		mask := createLabels(x[0], 15).Reshape(3, 5)
		return graph.Attention(x[0], x[1], x[2], graph.AttentionOptions{Mask: mask, Bias: x[3], Causal: true})
	}},
	"second order of fused operations": {[][]int{{2, 4}, {2, 4}}, func(x []v) v {
		y := applyActivations(x[0]).LayerNorm(x[1], v{}, 0.1).RMSNorm(x[1], 0.2)
		return graph.Grad(y.Tanh().Sum(), x[0])[0]
	}},
	"second order": {[][]int{{2, 3}, {3, 2}}, func(x []v) v {
		return graph.Grad(x[0].MatMul(x[1]).Tanh().Sum(), x[1])[0]
	}},
}

func TestGradMatchesFiniteDifferences(t *testing.T) {
	for name, c := range derivatives {
		t.Run(name, func(t *testing.T) {
			var g graph.Graph
			r := rand.New(rand.NewPCG(3, 4))
			random := func(shape []int) v {
				n := 1
				for _, d := range shape {
					n *= d
				}
				values := make([]float32, n)
				for i := range values {
					values[i] = float32((0.3 + r.Float64()) * float64(2*r.IntN(2)-1))
				}
				return g.Read(values, shape...)
			}
			var inputs []v
			for _, shape := range c.shapes {
				inputs = append(inputs, random(shape))
			}
			y := c.f(inputs)
			loss := y.Mul(random(y.Shape())).Sum()
			first := len(g.Program().Buffers)
			g.Write(make([]float32, 1), loss)
			for i, grad := range graph.Grad(loss, inputs...) {
				g.Write(make([]float32, len(g.Program().Buffers[i])), grad)
			}

			at := func(input, i int, shift float64) [][]float64 {
				s := irtest.NewState(g.Program(), 1)
				s.Buffers[input][i] += shift
				irtest.Run(g.Program(), s)
				return s.Buffers[first:]
			}
			const h = 1e-6
			for input, grad := range at(0, 0, 0)[1:] {
				for i, got := range grad {
					if expected := (at(input, i, h)[0][0] - at(input, i, -h)[0][0]) / (2 * h); math.Abs(got-expected) > 1e-5*(1+math.Abs(expected)) {
						t.Fatalf("input %d, element %d: got %v, expected %v", input, i, got, expected)
					}
				}
			}
		})
	}
}

func TestGradOfUnusedValue(t *testing.T) {
	var g graph.Graph
	a, b := g.Read([]float32{1, 2}, 2), g.Read([]float32{3, 4}, 2)
	if grads := graph.Grad(a.Mul(b.Detach()).Sum(), a, b); grads[0].Graph() == nil || grads[1].Graph() != nil {
		t.Errorf("got gradients for %v and %v; expected only the first", grads[0].Graph() != nil, grads[1].Graph() != nil)
	}
}
