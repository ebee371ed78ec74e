package hlo

import (
	"testing"

	"github.com/starling/starling/graph"
)

func TestSpatialOperations(t *testing.T) {
	type window = graph.WindowND
	one, two := []int{1}, []int{2}
	for name, trace := range map[string]func(t *fixture){
		"1-D": func(t *fixture) {
			x, f := t.input(t.draw, 4, 9).Scale(0.2), t.buffer(Own, 4, 2, 3)
			t.withGradients(x.ConvND(f, window{Padding: []int{4}, PaddingEnd: []int{0}, Dilation: two, Groups: 2}), x, f)
			t.withGradients(x.ConvTranspose(f, window{Padding: one, OutputPadding: two, Dilation: []int{3}}), x, f)
			t.withGradients(x.MaxPoolND([]int{3}, window{Stride: two, Padding: one, Dilation: two}), x)
		},
		"3-D": func(t *fixture) {
			x, f := t.input(t.draw, 2, 4, 5, 3).Scale(0.2), t.buffer(Own, 2, 2, 2, 2, 3)
			t.withGradients(x.ConvND(f, window{Stride: []int{1, 2, 1}, Padding: one}), x, f)
			t.withGradients(x.ConvTranspose(f, window{Stride: two, OutputPadding: one}), x, f)
			t.withGradients(x.MaxPoolND(two, window{CeilMode: true}), x)
			t.withGradients(x.AvgPoolND([]int{3}, window{Stride: two, Padding: one, CeilMode: true, ExcludePadding: true}), x)
		},
		"resampling": func(t *fixture) {
			x := t.input(t.draw, 2, 7, 5)
			t.withGradients(x.Resize(2, 11, graph.Resizing{Interpolation: graph.Cubic}).Resize(3, 2, graph.Resizing{}), x)
			t.withGradients(x.PadWith(3, 2, 1, graph.Reflect).AdaptiveAvgPool(4, 3), x)
		},
		"norms": func(t *fixture) {
			x, weight, bias := t.input(t.draw, 4, 3, 2), t.buffer(Own, 4), t.buffer(Common, 4)
			for _, training := range []bool{true, false} {
				y, _ := x.BatchNorm(weight, bias, bias.Detach(), weight.Detach().Exp(), 1e-5, training)
				t.withGradients(y.ReLU6(), x, weight, bias)
			}
			t.withGradients(x.GroupNorm(weight, bias, 2, 1e-5).LeakyReLU(0.1), x, weight, bias)
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(1)
			trace(f)
			f.end()
			f.check(t, 1e-5, oracle, onCPU)
		})
	}
}
