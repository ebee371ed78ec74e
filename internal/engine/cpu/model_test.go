package cpu

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/starling/starling/graph"
)

const classes = 10

// A model is a testCase that trains a network.
type model struct {
	*testCase
	storage [][]float32
	weights []graph.Value
}

type (
	network   func(m *model) (features graph.Value)
	optimizer func(m *model, grads []graph.Value)
)

func newModel(batch int, net network, update optimizer) *model {
	m := &model{testCase: newTestCase(batch, 1)}
	loss := graph.CrossEntropy(m.linear(net(m), classes), m.input(m.below(classes))).Mean()
	m.output(loss)
	update(m, graph.Grad(loss, m.weights...))
	return m
}

func (m *model) weight(shape ...int) graph.Value {
	w := m.fill(m.normal, shape...)
	for i := range w {
		w[i] /= float32(math.Sqrt(float64(len(w)/shape[0] + 9)))
	}
	m.storage, m.weights = append(m.storage, w), append(m.weights, m.Read(w, shape...))
	return m.Read(w, shape...)
}

func (m *model) linear(x graph.Value, out int) graph.Value {
	return x.MatMul(m.weight(out, x.Dim(-1)).Transpose()).Add(m.weight(out))
}

func (m *model) conv(x graph.Value, out, size int, w graph.Window) graph.Value {
	return x.Conv(m.weight(out, size, size, x.Dim(1)).Transpose(0, 3, 1, 2), w)
}

// normalize standardizes each half of the channels along the given axes of [n, pixels, 2, channels/2].
func (m *model) normalize(images graph.Value, axes ...int) graph.Value {
	last := images.Transpose(0, 2, 3, 1)
	x := last.Reshape(graph.Batch, last.Dim(1)*last.Dim(2), 2, last.Dim(3)/2)
	x = x.Sub(x.MeanKeepDims(axes...))
	x = x.Mul(m.Scalar(1).Div(x.Square().MeanKeepDims(axes...).Shift(1e-5).Sqrt())).Reshape(last.Shape()...)
	return x.Mul(m.weight(last.Dim(3))).Add(m.weight(last.Dim(3))).Transpose(0, 3, 1, 2)
}

func mlp(width int, hidden ...int) network {
	return func(m *model) graph.Value {
		x := m.input(m.normal, width)
		for _, n := range hidden {
			x = m.linear(x, n).ReLU()
		}
		return x
	}
}

func cnn(side, size, hidden int, channels ...int) network {
	return func(m *model) graph.Value {
		x := m.input(m.normal, 1, side, side)
		for _, n := range channels {
			x = m.conv(x, n, size, graph.Window{}).Add(m.weight(n, 1, 1)).ReLU().MaxPool([2]int{2, 2}, graph.Window{})
		}
		return m.linear(x.Flatten(), hidden).ReLU()
	}
}

func residual(side, channels int, axes ...int) network {
	return func(m *model) graph.Value {
		same := graph.Window{Padding: [2]int{1, 1}}
		x := m.normalize(m.conv(m.input(m.normal, 3, side, side), channels, 3, same), axes...).ReLU()
		x = x.MaxPool([2]int{3, 3}, graph.Window{Stride: [2]int{2, 2}, Padding: [2]int{1, 1}})
		x = m.normalize(m.conv(x, channels, 3, same), axes...).Add(x).ReLU()
		return x.AvgPool([2]int{2, 2}, graph.Window{}).Mean(2, 3)
	}
}

func recurrent(gated bool) network {
	return func(m *model) graph.Value {
		const steps, h = 3, 4
		x := m.weight(7, 2).Gather(m.input(m.below(8), steps))
		if gated {
			x = graph.GRU(m.linear(x, 3*h), m.weight(3*h, h), m.weight(3*h))
		} else {
			x = graph.LSTM(m.linear(x, 4*h), m.weight(4*h, h))
		}
		return x.Slice(1, steps-1, steps).Flatten()
	}
}

var networks = map[string]network{
	"linear":     mlp(6),
	"mlp":        mlp(6, 7, 5),
	"cnn":        cnn(7, 2, 5, 2, 3),
	"group norm": residual(3, 4, 1, 3),
	"batch norm": residual(3, 4, 0, 1),
	"lstm":       recurrent(false),
	"gru":        recurrent(true),
	"shared": func(m *model) graph.Value {
		w := m.weight(5, 5)
		return m.input(m.normal, 5).MatMul(w).Tanh().MatMul(w)
	},
}

func sgd(m *model, grads []graph.Value) {
	rate := m.Scalar(0.01)
	for i, w := range m.weights {
		m.Write(m.storage[i], w.Sub(rate.Mul(grads[i])))
	}
}

// state returns a new buffer of zeros with the shape of v, and what it holds.
func (m *model) state(v graph.Value) ([]float32, graph.Value) {
	s := m.fill(func() float32 { return 0 }, v.Shape()...)
	return s, m.Read(s, v.Shape()...)
}

func proximal(m *model, grads []graph.Value) {
	for i, w := range m.weights {
		anchor := m.Read(slices.Clone(m.storage[i]), w.Shape()...)
		grads[i] = grads[i].Add(w.Sub(anchor).Scale(0.5)).Add(w.Scale(0.1))
	}
	sgd(m, grads)
}

func momentum(m *model, grads []graph.Value) {
	for i, w := range m.weights {
		storage, v := m.state(w)
		grads[i] = v.Scale(0.9).Add(grads[i])
		m.Write(storage, grads[i])
	}
	sgd(m, grads)
}

func adam(m *model, grads []graph.Value) {
	for i, g := range grads {
		first, mean := m.state(g)
		second, square := m.state(g)
		mean, square = mean.Lerp(g, m.Scalar(0.1)), square.Lerp(g.Square(), m.Scalar(0.001))
		m.Write(first, mean)
		m.Write(second, square)
		grads[i] = mean.Div(square.Sqrt().Shift(1e-3))
	}
	sgd(m, grads)
}

func clipped(m *model, grads []graph.Value) {
	squares := m.Scalar(0)
	for _, g := range grads {
		squares = squares.Add(g.Square().Sum())
	}
	factor := m.Scalar(0.1).Div(squares.Sqrt()).Min(m.Scalar(1))
	for i, g := range grads {
		grads[i] = factor.Mul(g)
	}
	sgd(m, grads)
}

var optimizers = map[string]optimizer{"sgd": sgd, "proximal": proximal, "momentum": momentum, "adam": adam, "clipped": clipped}

func TestTraining(t *testing.T) {
	for name, net := range networks {
		for rule, update := range optimizers {
			t.Run(name+"/"+rule, func(t *testing.T) { newModel(5, net, update).check(t, 2, 1e-4) })
		}
		t.Run(name+"/large", func(t *testing.T) { newModel(515, net, momentum).check(t, 1, 1e-4) })
	}
}

func TestEvaluation(t *testing.T) {
	for name, net := range networks {
		for _, batch := range []int{5, 515} {
			t.Run(name, func(t *testing.T) { newModel(batch, net, func(*model, []graph.Value) {}).check(t, 1, 1e-4) })
		}
	}
}

func TestNaNReachesTheWeights(t *testing.T) {
	for name, net := range networks {
		m := newModel(5, net, sgd)
		for i := range m.storage[0] {
			m.storage[0][i] = float32(math.NaN())
		}
		NewExecutor(NewPlanCache()).Prepare(m.Program()).Run(nil, m.batch, m)
		if bias := m.storage[len(m.storage)-1]; !math.IsNaN(float64(bias[0])) {
			t.Errorf("%s: the last bias is %v", name, bias)
		}
	}
}

func BenchmarkStep(b *testing.B) {
	for _, c := range []struct {
		name string
		net  network
	}{
		{"linear", mlp(60)},
		{"mlp", mlp(784, 200, 200)},
		{"cnn", cnn(28, 5, 512, 32, 64)},
		{"norm", residual(16, 64, 1, 3)},
	} {
		for _, rule := range []string{"sgd", "proximal", "momentum", "adam", "clipped"} {
			b.Run(fmt.Sprint(c.name, "/", rule), func(b *testing.B) {
				m := newModel(10, c.net, optimizers[rule])
				m.Program().Scalars[len(m.Program().Scalars)-1] = 1e-7 // the rate: a learned batch has no gradient
				step := NewExecutor(NewPlanCache()).Prepare(m.Program())
				for b.Loop() {
					step.Run(nil, m.batch, m)
				}
			})
		}
	}
}

func BenchmarkPrepare(b *testing.B) {
	p, m := newModel(10, mlp(60), sgd).Program(), NewExecutor(NewPlanCache())
	for b.Loop() {
		m.Prepare(p)
	}
}

func BenchmarkCompile(b *testing.B) {
	v := variant{newModel(10, residual(16, 64, 1, 3), adam).Program(), 10}
	for b.Loop() {
		v.compile()
	}
}
