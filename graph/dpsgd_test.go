package graph_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"gonum.org/v1/gonum/floats"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/internal/engine/cpu"
	"github.com/starling/starling/internal/engine/ir"
	"github.com/starling/starling/internal/engine/ir/irtest"
)

// A lossCase is a loss of inputs x, uniform in [-1, 1), and tokens y in [-1, 8), of which an example has 3.
type lossCase struct {
	inputShape []int
	trace      func(x, y graph.Value, weight func(shape ...int) graph.Value) graph.Value
	isGhost    bool // no value has as many elements for an example as the first weight
}

func computeTestLoss(v graph.Value) graph.Value { return v.Sin().Mean() }

var uncoupledLosses = map[string]lossCase{
	"linear layers": {[]int{9}, func(x, y graph.Value, weight func(...int) graph.Value) graph.Value {
		hidden := x.MatMul(weight(12, 9).Transpose()).Add(weight(12)).ReLU()
		return graph.CrossEntropy(hidden.MatMul(weight(12, 8)), y.Slice(1, 0, 1).Abs().Reshape(graph.Batch)).Mean()
	}, true},
	"reused and transposed weight": {[]int{2, 20}, func(x, _ graph.Value, weight func(...int) graph.Value) graph.Value {
		w := weight(20, 20)
		return computeTestLoss(x.MatMul(w).Tanh().MatMul(w.Transpose()).Tanh().MatMul(w))
	}, true},
	"long sequence": {[]int{30, 3}, func(x, _ graph.Value, weight func(...int) graph.Value) graph.Value {
		return computeTestLoss(x.MatMul(weight(3, 4)).LayerNorm(weight(4), weight(4), 1e-5).RMSNorm(weight(4), 1e-5))
	}, false},
	"tied embedding with ignored labels": {[]int{1}, func(_, y graph.Value, weight func(...int) graph.Value) graph.Value {
		table := weight(40, 16)
		hidden := table.Gather(y).Add(table.Gather(y.Shift(1))).Add(weight(5, 16).Gather(y.Graph().Iota(3))).Tanh()
		labels := y.Reshape(3 * graph.Batch)
		mask := labels.Greater(y.Graph().Scalar(3))
		return graph.CrossEntropy(hidden.MatMul(table.Transpose()).Reshape(3*graph.Batch, 40), labels.Mask(mask)).Mask(mask).Sum().Div(mask.Sum().ClampMin(1))
	}, true},
	"small embedding": {[]int{1}, func(_, y graph.Value, weight func(...int) graph.Value) graph.Value {
		return computeTestLoss(weight(5, 2).Gather(y))
	}, false},
	"convolutions": {[]int{2, 9, 8}, func(x, _ graph.Value, weight func(...int) graph.Value) graph.Value {
		x = x.Conv(weight(4, 2, 3, 3), graph.Window{}).Add(weight(4, 1, 1)).ReLU().MaxPool([2]int{2, 2}, graph.Window{})
		x = x.ConvND(weight(4, 1, 3, 3), graph.WindowND{Groups: 4, Padding: []int{1}}).GroupNorm(weight(4), weight(4), 2, 1e-5)
		return computeTestLoss(x.ConvTranspose(weight(4, 3, 2, 2), graph.WindowND{Groups: 2, Stride: []int{2}}))
	}, false},
	"wide convolution": {[]int{3, 4, 3}, func(x, _ graph.Value, weight func(...int) graph.Value) graph.Value {
		return computeTestLoss(x.ConvND(weight(24, 3, 3, 2), graph.WindowND{Stride: []int{2}, Padding: []int{1}, Dilation: []int{1, 2}}))
	}, true},
	"frames of a video": {[]int{3, 2, 5}, func(x, _ graph.Value, weight func(...int) graph.Value) graph.Value {
		frames := x.Transpose(1, 0, 2, 3).Reshape(3*graph.Batch, 2, 5)
		return computeTestLoss(frames.ConvND(weight(2, 2, 2), graph.WindowND{}).GroupNorm(weight(2), weight(2), 1, 1e-5))
	}, false},
	"frozen batch norm": {[]int{3, 4}, func(x, _ graph.Value, weight func(...int) graph.Value) graph.Value {
		statistic := x.Graph().Iota(3).Shift(1)
		y, _ := x.BatchNorm(weight(3), weight(3), statistic, statistic, 1e-5, false)
		return computeTestLoss(y)
	}, false},
	"recurrences": {[]int{3, 16}, func(x, _ graph.Value, weight func(...int) graph.Value) graph.Value {
		return computeTestLoss(graph.GRU(graph.LSTM(x, weight(16, 4)).MatMul(weight(4, 9)), weight(9, 3), weight(9)))
	}, false},
	"time-major attention with a packed projection": {[]int{4, 6}, func(x, _ graph.Value, weight func(...int) graph.Value) graph.Value {
		packed, rows := weight(18, 6), x.Add(weight(1, 4, 6)).Transpose(1, 0, 2).Reshape(4*graph.Batch, 6)
		project := func(i int) graph.Value {
			return rows.MatMul(packed.Slice(0, 6*i, 6*i+6).Transpose()).Reshape(4, 2*graph.Batch, 3).Transpose(1, 0, 2)
		}
		return computeTestLoss(graph.Attention(project(0), project(1), project(2), graph.AttentionOptions{Bias: weight(4, 4)}))
	}, false},
	"derived weights": {[]int{5}, func(x, _ graph.Value, weight func(...int) graph.Value) graph.Value {
		merged := weight(5, 2).MatMul(weight(2, 4)).Add(weight(5, 4).Softmax())
		normalized := merged.Div(merged.Norm()).LayerNorm(weight(4), graph.Value{}, 1e-5)
		return computeTestLoss(graph.Concat(1, weight(1, 2).Broadcast(graph.Batch, 2), x.MatMul(normalized)).Div(weight().Exp()).Sub(weight(6)))
	}, false},
}

// traceGradients stores the gradient of each weight, which depends only on the seed, in the returned buffers.
func (c lossCase) traceGradients(g *graph.Graph) (bufferIndices []int) {
	r := rand.New(rand.NewPCG(1, 2))
	var weights []graph.Value
	loss := c.trace(g.Input(c.inputShape...), g.Input(3), func(shape ...int) graph.Value {
		values := make([]float32, ir.ShapeOf(shape...).Size(1))
		for i := range values {
			values[i] = r.Float32() - 0.5
		}
		weights = append(weights, g.Read(values, shape...))
		return weights[len(weights)-1]
	})
	for _, grad := range graph.Grad(loss, weights...) {
		g.Write(make([]float32, ir.ShapeOf(grad.Shape()...).Size(1)), grad)
		bufferIndices = append(bufferIndices, len(g.Program().Buffers)-1)
	}
	return bufferIndices
}

// exampleFeed holds the two inputs of each example.
type exampleFeed [][2][]float32

func (f exampleFeed) Uniform([]float32) {}

func (f exampleFeed) Rows(from, to int, inputs [][]float32) {
	for row, example := range f[from:to] {
		for i, values := range example {
			copy(inputs[i][row*len(values):], values)
		}
	}
}

// The expected sum comes from the plain gradient of each example alone, in float64.
func TestDPSGDClipsEachExample(t *testing.T) {
	for name, c := range uncoupledLosses {
		t.Run(name, func(t *testing.T) {
			var plain, private graph.Graph
			r, plainBuffers := rand.New(rand.NewPCG(3, 4)), c.traceGradients(&plain)
			feed := make(exampleFeed, 5)
			var gradients [][]float64
			var norms []float64
			for i := range feed {
				for range ir.ShapeOf(c.inputShape...).Size(1) {
					feed[i][0] = append(feed[i][0], 2*r.Float32()-1)
				}
				feed[i][1] = []float32{float32(r.IntN(9) - 1), float32(i - 1), float32(r.IntN(9) - 1)}
				state := irtest.NewState(plain.Program(), 1, irtest.ToFloat64(feed[i][0]), irtest.ToFloat64(feed[i][1]))
				irtest.Run(plain.Program(), state)
				var gradient []float64
				for _, b := range plainBuffers {
					gradient = append(gradient, state.Buffers[b]...)
				}
				gradients, norms = append(gradients, gradient), append(norms, floats.Norm(gradient, 2))
			}
			clip, expected := slices.Sorted(slices.Values(norms))[2], make([]float64, len(gradients[0]))
			for i, gradient := range gradients {
				floats.AddScaled(expected, clip/max(norms[i], clip), gradient)
			}

			private.EnableDPSGD(&graph.DPSGD{Clip: clip, AddNoise: func([]graph.Value) {}})
			buffers, program := c.traceGradients(&private), private.Program()
			check := func(backend string, repeatCount int, getBuffer func(index int) []float64) {
				var actual []float64
				for _, b := range buffers {
					actual = append(actual, getBuffer(b)...)
				}
				floats.Scale(1/float64(repeatCount), actual)
				if distance := floats.Distance(actual, expected, 2); !(distance <= 2e-5*clip) {
					t.Errorf("%s: the sum is at distance %g from the expected one, at clip %g", backend, distance, clip)
				}
			}
			for _, repeatCount := range []int{1, 110} { // the larger batch runs in micro-batches
				batch := slices.Repeat(feed, repeatCount)
				cpu.NewExecutor(cpu.NewPlanCache()).Prepare(program).Run(nil, len(batch), batch)
				check(fmt.Sprint("batch of ", len(batch)), repeatCount, func(b int) []float64 { return irtest.ToFloat64(program.Buffers[b]) })
			}
			state := irtest.NewState(program, len(feed), nil, nil)
			for _, example := range feed {
				for i, values := range example {
					state.Inputs[i] = append(state.Inputs[i], irtest.ToFloat64(values)...)
				}
			}
			irtest.Run(program, state)
			check("oracle", 1, func(b int) []float64 { return state.Buffers[b] })

			for id, isLive := range program.Live() {
				n := program.Nodes[id]
				if size, power := n.Shape.Count(); c.isGhost && isLive && power > 0 && size >= len(program.Buffers[0]) {
					t.Errorf("%v%v is as large as a per-example gradient", n.Op, n.Shape)
				}
			}
		})
	}
}

// Each example's two terms are large and nearly opposite, as in a Siamese network on inputs with a common offset.
func TestDPSGDBoundsAGradientWhoseTermsCancel(t *testing.T) {
	const width = 64
	r := rand.New(rand.NewPCG(5, 6))
	for _, offset := range []float32{1, 1e2, 1e3, 1e4, 1e5} {
		var g graph.Graph
		g.EnableDPSGD(&graph.DPSGD{Clip: 1, AddNoise: func([]graph.Value) {}})
		w, gradient := g.Read(make([]float32, width*width), width, width), make([]float32, width*width)
		y := g.Input(2, width).MatMul(w)
		g.Input() // the feed has labels too
		g.Write(gradient, graph.Grad(y.Slice(1, 0, 1).Sub(y.Slice(1, 1, 2)).Mul(g.Iota(width)).Sum(1, 2).Mean(), w)[0])
		step := cpu.NewExecutor(cpu.NewPlanCache()).Prepare(g.Program())
		for range 20 {
			feed := make(exampleFeed, 1)
			for range 2 * width {
				feed[0][0] = append(feed[0][0], offset+r.Float32())
			}
			step.Run(nil, 1, feed)
			if norm := floats.Norm(irtest.ToFloat64(gradient), 2); !(0 < norm && norm <= 1.001) {
				t.Fatalf("with the offset %g, the clipped gradient has norm %g", offset, norm)
			}
		}
	}
}

func TestDPSGDLeavesRegularizerUnclipped(t *testing.T) {
	var g graph.Graph
	g.EnableDPSGD(&graph.DPSGD{Clip: 1, AddNoise: func([]graph.Value) {}})
	w := g.Read([]float32{5}, 1)
	g.Write(make([]float32, 1), graph.Grad(g.Input(1).Mul(w).Mean().Sub(w.Square().Sum()), w)[0])
	state := irtest.NewState(g.Program(), 2, []float64{7, 0.5})
	if irtest.Run(g.Program(), state); math.Abs(state.Buffers[1][0]-(1+0.5-10)) > 1e-9 {
		t.Errorf("the gradient is %v, expected -8.5", state.Buffers[1][0])
	}
}

func TestDPSGDRejectsCoupledLosses(t *testing.T) {
	for name, computeLoss := range map[string]func(z graph.Value) graph.Value{
		"centering":         func(z graph.Value) graph.Value { return z.Sub(z.MeanKeepDims(0)).Square().Mean() },
		"pairs":             func(z graph.Value) graph.Value { return z.MatMul(z.Transpose()).Mean() },
		"covariance":        func(z graph.Value) graph.Value { return z.Transpose().MatMul(z).Square().Mean() },
		"batch-level ratio": func(z graph.Value) graph.Value { return z.Square().Sum().Div(z.Detach().Abs().Sum()) },
		"root of the mean":  func(z graph.Value) graph.Value { return z.Square().Mean().Sqrt() },
		"maximum":           func(z graph.Value) graph.Value { return z.ReduceMax() },
		"softmax":           func(z graph.Value) graph.Value { return z.Transpose().LogSoftmax().Mean() },
		"running sum":       func(z graph.Value) graph.Value { return z.CumulativeSum(0).Mean() },
		"position":          func(z graph.Value) graph.Value { return z.Sum(1).Mul(z.Graph().Iota(graph.Batch)).Mean() },
		"batch size":        func(z graph.Value) graph.Value { return z.Mul(z.Graph().BatchSize()).Sin().Mean() },
		"lookup":            func(z graph.Value) graph.Value { return z.Gather(z.Sum(1).Floor()).Mean() },
		"reshape":           func(z graph.Value) graph.Value { return z.Reshape(4, graph.Batch).Sum(0).Square().Mean() },
		"two layouts": func(z graph.Value) graph.Value {
			return z.Reshape(4 * graph.Batch).Mul(z.Transpose().Reshape(4 * graph.Batch)).Mean()
		},
	} {
		t.Run(name, func(t *testing.T) {
			defer func() {
				if message := fmt.Sprint(recover()); !strings.Contains(message, "each example needs a loss of its own") {
					t.Errorf("the panic is %q", message)
				}
			}()
			var g graph.Graph
			g.EnableDPSGD(&graph.DPSGD{Clip: 1, AddNoise: func([]graph.Value) {}})
			w := g.Read(make([]float32, 12), 3, 4)
			graph.Grad(computeLoss(g.Input(3).MatMul(w)), w)
		})
	}
}
