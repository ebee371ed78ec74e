package graph_test

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/internal/engine/ir"
	"github.com/starling/starling/internal/engine/ir/irtest"
)

func TestKnownValues(t *testing.T) {
	for name, c := range map[string]struct {
		f        func(m v) v // of [[1, 2, 3], [4, 5, 6]]
		expected []float64
	}{
		"transpose":                {func(m v) v { return m.Transpose().Scale(1) }, []float64{1, 4, 2, 5, 3, 6}},
		"transposed sum":           {func(m v) v { return m.Transpose().Add(m.Reshape(3, 2)) }, []float64{2, 6, 5, 9, 8, 12}},
		"transposed columns":       {func(m v) v { return m.Transpose().Sum(1) }, []float64{5, 7, 9}},
		"transposed concatenation": {func(m v) v { return graph.Concat(1, m.Transpose(), m.Sum(0).Unsqueeze(1)) }, []float64{1, 4, 5, 2, 5, 7, 3, 6, 9}},
		"gram":                     {func(m v) v { return m.MatMul(m.Transpose()) }, []float64{14, 32, 32, 77}},
		"rows, with padding":       {func(m v) v { return m.Gather(m.Graph().Iota(2).Shift(-1)) }, []float64{0, 0, 0, 1, 2, 3}},
		"take along axis":          {func(m v) v { return m.TakeAlongAxis(m.Graph().Iota(2).Shift(1)) }, []float64{2, 6}},
		"mean of rows":             {func(m v) v { return m.Mean(-1) }, []float64{2, 5}},
		"gradient of a norm at 0": {func(m v) v {
			return graph.Grad(m.Sub(m.Detach()).Norm(), m)[0]
		}, []float64{0, 0, 0, 0, 0, 0}},
		"powers at 0 and below": {func(m v) v {
			x := m.Slice(0, 0, 1).Shift(-1) // 0, 1, 2
			return graph.Concat(0, graph.Grad(x.Pow(2.5).Sum(), x)[0].Square(), x.Pow(0).Add(x.Shift(-4).Pow(-2).Scale(144)))
		}, []float64{0, 6.25, 50, 10, 17, 37}},
		"gradient of a reshaped value": {func(m v) v {
			flat := m.Reshape(6)
			return graph.Grad(flat.Reshape(3, 2).Square().Sum(), flat)[0]
		}, []float64{2, 4, 6, 8, 10, 12}},
		"pool drops the odd column": {func(m v) v { return m.Reshape(1, 1, 2, 3).MaxPool([2]int{2, 2}, graph.Window{}) }, []float64{5}},
		"convolution": {func(m v) v {
			return m.Reshape(1, 2, 1, 3).Conv(m.Slice(1, 0, 2).Reshape(1, 2, 1, 2), graph.Window{})
		}, []float64{1*1 + 2*2 + 4*4 + 5*5, 2*1 + 3*2 + 5*4 + 6*5}},
	} {
		var g graph.Graph
		g.Write(make([]float32, len(c.expected)), c.f(g.Read([]float32{1, 2, 3, 4, 5, 6}, 2, 3)))
		s := irtest.NewState(g.Program(), 1)
		irtest.Run(g.Program(), s)
		if got := s.Buffers[1]; !slices.EqualFunc(got, c.expected, func(a, b float64) bool { return math.Abs(a-b) < 1e-9 }) {
			t.Errorf("%s: got %v, expected %v", name, got, c.expected)
		}
	}
}

func TestEffectsHappenInProgramOrder(t *testing.T) {
	var g graph.Graph
	x, out := []float32{3}, []float32{0}
	before := g.Read(x)
	g.Write(x, before.Shift(1))
	g.Write(x, g.Read(x).Scale(10))
	g.Write(out, before.Add(g.Read(x)))
	s := irtest.NewState(g.Program(), 1)
	irtest.Run(g.Program(), s)
	if s.Buffers[0][0] != 40 || s.Buffers[1][0] != 43 {
		t.Errorf("got %v, expected 40 and 43", s.Buffers)
	}
}

func TestScalarsDoNotChangeThePlanKey(t *testing.T) {
	key := func(rate float64) string {
		var g graph.Graph
		g.Write([]float32{0}, g.Input(3).Mean().Scale(rate))
		return string(g.Program().AppendKey(nil))
	}
	if key(0.1) != key(0.2) {
		t.Error("another rate would need another plan")
	}
}

func TestImagesStayChannelsLastBetweenLayers(t *testing.T) {
	var g graph.Graph
	x := g.Input(3, 8, 8)
	filters := g.Read(make([]float32, 81), 3, 3, 3, 3).Transpose(0, 3, 1, 2)
	for range 3 {
		x = x.Conv(filters, graph.Window{Padding: [2]int{1, 1}}).Add(g.Iota(3).Reshape(3, 1, 1)).Add(x).ReLU()
	}
	g.Write([]float32{0}, x.Mean())

	nodes, moves := g.Program().Nodes, map[ir.ID]bool{}
	var visit func(ir.ID)
	visit = func(id ir.ID) {
		if n := nodes[id]; n.Op == ir.Transpose && n.Shape.Size(1) > 3 {
			moves[n.In[0]] = true
		}
		for _, in := range nodes[id].Inputs() {
			visit(in)
		}
	}
	if visit(g.Program().Stores[0].Value); len(moves) != 1 {
		t.Errorf("%d values are transposed; expected only the input", len(moves))
	}
}

func TestErrorsNameTheShapesAndTheLine(t *testing.T) {
	for expected, f := range map[string]func(x v){
		"Add: shapes [batch, 3] and [4] do not match":       func(x v) { x.Add(x.Graph().Iota(4)) },
		"MatMul: cannot multiply [batch, 3] by [batch, 3]":  func(x v) { x.MatMul(x) },
		"Reshape: shape [batch, 3] cannot become [3]":       func(x v) { x.Reshape(3) },
		"Sum: shape [batch, 3] has no axis 2":               func(x v) { x.Sum(2) },
		"Grad: the loss has shape [batch, 3]":               func(x v) { graph.Grad(x, x) },
		"Slice: axis 0 of [batch, 3] has no range [0:1]":    func(x v) { x.Slice(0, 0, 1) },
		"Transpose: [0 0] is not a permutation of the axes": func(x v) { x.Transpose(0, 0) },
		"MaxPool: a 2x2 window does not fit in images of 1": func(x v) { x.Reshape(graph.Batch, 1, 1, 3).MaxPool([2]int{2, 2}, graph.Window{}) },
		"Add: an operand belongs to another step":           func(x v) { x.Add(new(graph.Graph).Scalar(1)) },
		"the value is unset":                                func(x v) { x.Mul(v{}) },
	} {
		func() {
			defer func() {
				err, _ := recover().(error)
				if e, ok := errors.AsType[*graph.Error](err); !ok || !strings.Contains(e.Error(), expected) || !strings.HasPrefix(e.Caller, "graph_test.go:") {
					t.Errorf("got %v, expected %q at a line of this file", err, expected)
				}
			}()
			f(new(graph.Graph).Input(3))
		}()
	}
}

func ExampleGrad() {
	var g graph.Graph
	x, y := g.Input(3), g.Input()
	w := g.Read(make([]float32, 12), 4, 3)

	loss := graph.CrossEntropy(x.MatMul(w.Transpose()), y).Mean()
	fmt.Println(x, graph.Grad(loss, w)[0])
	// Output: Input[batch, 3] MatMul[4, 3]
}
