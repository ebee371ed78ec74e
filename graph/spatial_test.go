package graph_test

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/internal/engine/cpu"
	"github.com/starling/starling/internal/engine/ir"
	"github.com/starling/starling/internal/engine/ir/irtest"
	"github.com/starling/starling/internal/format/safetensors"
)

type window = graph.WindowND

func resizeAxes(x v, r graph.Resizing, lengths ...int) v {
	for i, length := range lengths {
		x = x.Resize(2+i, length, r)
	}
	return x
}

func normalizeBatch(x, weight, bias v) v {
	y, _ := x.BatchNorm(weight, bias, bias.Detach(), weight.Detach(), 1e-5, true)
	return y
}

// tools/fixtures/spatial.py has the same cases in PyTorch.
var spatialCases = map[string]func(x []v) v{
	"conv1d": func(x []v) v {
		return x[0].ConvND(x[1], window{Padding: []int{4}, PaddingEnd: []int{0}, Dilation: []int{2}, Groups: 2})
	},
	"conv3d": func(x []v) v { return x[0].ConvND(x[1], window{Stride: []int{1, 2, 1}, Padding: []int{1}}) },
	"transposed1d": func(x []v) v {
		return x[0].ConvTranspose(x[1], window{Padding: []int{1}, OutputPadding: []int{2}, Dilation: []int{3}})
	},
	"transposed2d": func(x []v) v {
		return x[0].ConvTranspose(x[1], window{Stride: []int{2, 1}, Padding: []int{1}, OutputPadding: []int{1, 0}, Groups: 2})
	},
	"transposed3d": func(x []v) v { return x[0].ConvTranspose(x[1], window{Stride: []int{2}}) },
	"max1d": func(x []v) v {
		return x[0].MaxPoolND([]int{3}, window{Stride: []int{2}, Padding: []int{1}, Dilation: []int{2}})
	},
	"max3d": func(x []v) v { return x[0].MaxPoolND([]int{2}, window{Padding: []int{0, 1, 0}, CeilMode: true}) },
	"mean-ceil": func(x []v) v {
		return x[0].AvgPoolND([]int{4, 3}, window{Stride: []int{2, 3}, Padding: []int{1}, CeilMode: true})
	},
	"mean-excluding": func(x []v) v {
		return x[0].AvgPoolND([]int{3}, window{Stride: []int{2}, Padding: []int{1}, CeilMode: true, ExcludePadding: true})
	},
	"adaptive-mean": func(x []v) v { return x[0].AdaptiveAvgPool(1, 3, 4) },
	"adaptive-max":  func(x []v) v { return x[0].AdaptiveMaxPool(4, 1) },
	"nearest":       func(x []v) v { return resizeAxes(x[0], graph.Resizing{Coordinates: graph.Asymmetric}, 10, 3) },
	"nearest-exact": func(x []v) v {
		return x[0].Resize(2, 13, graph.Resizing{Interpolation: graph.NearestHalfUp, Scale: 1.5})
	},
	"bilinear": func(x []v) v {
		rows := x[0].Resize(2, 9, graph.Resizing{Interpolation: graph.Linear, Scale: 1.3})
		return rows.Resize(3, 3, graph.Resizing{Interpolation: graph.Linear, Scale: 0.7})
	},
	"trilinear": func(x []v) v {
		return resizeAxes(x[0], graph.Resizing{Interpolation: graph.Linear, Coordinates: graph.AlignCorners}, 7, 1, 4)
	},
	"bicubic":     func(x []v) v { return resizeAxes(x[0], graph.Resizing{Interpolation: graph.Cubic}, 4, 8) },
	"reflect":     func(x []v) v { return x[0].PadWith(2, 3, 8, graph.Reflect) },
	"replicate":   func(x []v) v { return x[0].PadWith(2, 0, 2, graph.Replicate) },
	"circular":    func(x []v) v { return x[0].PadWith(2, 2, 1, graph.Circular) },
	"batch-relu6": func(x []v) v { return normalizeBatch(x[0].Shift(50), x[1].Scale(5), x[2]).ReLU6() },
	"batch-shared": func(x []v) v {
		y := normalizeBatch(x[0], x[1], x[2])
		return y.ReLU().Mul(y).Add(x[0])
	},
	"batch-frozen": func(x []v) v {
		y, _ := x[0].BatchNorm(x[1], x[2], x[2].Detach(), x[1].Detach().Exp(), 1e-5, false)
		return y.ReLU()
	},
	"group-relu":     func(x []v) v { return x[0].GroupNorm(x[1], x[2], 2, 1e-5).ReLU() },
	"instance-leaky": func(x []v) v { return x[0].GroupNorm(v{}, v{}, 2, 1e-5).LeakyReLU(0.2) },
}

// An emptyFeed serves a program without inputs.
type emptyFeed struct{}

func (emptyFeed) Rows(int, int, [][]float32) {}
func (emptyFeed) Uniform([]float32)          {}

func TestSpatialOperationsMatchPyTorch(t *testing.T) {
	stored, err := safetensors.ReadFile("testdata/spatial.safetensors")
	if err != nil {
		t.Fatal(err)
	}
	tensors := map[string]safetensors.Tensor{}
	for _, tensor := range stored {
		tensors[tensor.Name] = tensor
	}
	for name, apply := range spatialCases {
		t.Run(name, func(t *testing.T) {
			var g graph.Graph
			var operands []v
			resultNames := []string{name + ".y"}
			for i := 0; tensors[fmt.Sprint(name, ".operand", i)].Values != nil; i++ {
				operand := tensors[fmt.Sprint(name, ".operand", i)]
				operands, resultNames = append(operands, g.Read(operand.Values, operand.Shape...)), append(resultNames, fmt.Sprint(name, ".gradient", i))
			}
			y := apply(operands)
			for i, result := range append([]v{y}, graph.Grad(y.Scale(0.25).Tanh().Sum(), operands...)...) {
				expected := tensors[resultNames[i]]
				if !slices.Equal(result.Shape(), expected.Shape) {
					t.Fatalf("%s has shape %v, expected %v", expected.Name, result.Shape(), expected.Shape)
				}
				g.Write(make([]float32, len(expected.Values)), result)
			}
			p := g.Program()
			oracle := irtest.NewState(p, 1)
			irtest.Run(p, oracle)
			cpu.NewExecutor(cpu.NewPlanCache()).Prepare(p).Run(nil, 1, emptyFeed{})
			for i, store := range p.Stores {
				for j, expected := range irtest.ToFloat64(tensors[resultNames[i]].Values) {
					wide, narrow := oracle.Buffers[store.Buffer][j], float64(p.Buffers[store.Buffer][j])
					if !(math.Abs(wide-expected) <= 1e-5 && math.Abs(narrow-expected) <= 1e-4) {
						t.Fatalf("%s[%d] is %v in the oracle and %v on the CPU, expected %v", resultNames[i], j, wide, narrow, expected)
					}
				}
			}
		})
	}
}

func TestImagesStayChannelsLast(t *testing.T) {
	for rank := 1; rank <= 3; rank++ {
		var g graph.Graph
		readFilters := func(out, in int) v {
			shape := append([]int{out, in}, slices.Repeat([]int{2}, rank)...)
			return g.Read(make([]float32, ir.ShapeOf(shape...).Size(1)), shape...)
		}
		filters := readFilters(4, 3)
		skip := g.Input(append([]int{3}, slices.Repeat([]int{7}, rank)...)...).ConvND(filters, window{}).GroupNorm(v{}, v{}, 2, 1e-5).ReLU()
		x := skip.MaxPoolND([]int{2}, window{}).ConvTranspose(readFilters(4, 2), window{Stride: []int{2}})
		x = graph.Concat(1, skip, x).Resize(2, 9, graph.Resizing{}).PadWith(2, 1, 1, graph.Reflect).AdaptiveAvgPool(4)
		loss := x.Sub(x.MeanKeepDims(1)).Square().Mean()
		g.Write(make([]float32, 4*3<<rank), graph.Grad(loss, filters)[0])
		p := g.Program()
		for id, isLive := range p.Live() {
			if n := p.Nodes[id]; isLive && n.Op == ir.Transpose && n.Shape.Dims[0] < 0 && p.Nodes[n.In[0]].Op != ir.Input {
				t.Errorf("with %d spatial axes, the result of %v is transposed to %v", rank, p.Nodes[n.In[0]].Op, n.Shape)
			}
		}
	}
}

func TestRejectsInvalidWindows(t *testing.T) {
	var g graph.Graph
	x, filters := g.Input(2, 5), g.Read(make([]float32, 12), 2, 2, 3)
	for expected, apply := range map[string]func() v{
		"stride [1 2] needs 1 or 1 entries":    func() v { return x.ConvND(filters, window{Stride: []int{1, 2}}) },
		"a 3 window does not fit in images of": func() v { return x.ConvND(filters, window{Dilation: []int{3}}) },
		"differ in rank":                       func() v { return x.ConvND(filters.Unsqueeze(2), window{}) },
		"with length -1":                       func() v { return x.ConvTranspose(filters, window{Padding: []int{4}}) },
		"pads by at most half":                 func() v { return x.MaxPoolND([]int{2}, window{Padding: []int{2}}) },
		"output size [0] must be positive":     func() v { return x.AdaptiveAvgPool(0) },
		"cannot be resized":                    func() v { return x.Resize(0, 4, graph.Resizing{}) },
		"cannot add 5 and 0":                   func() v { return x.PadWith(2, 5, 0, graph.Reflect) },
	} {
		t.Run(expected, func(t *testing.T) {
			defer func() {
				if err, _ := recover().(*graph.Error); err == nil || !strings.Contains(err.Error(), expected) {
					t.Errorf("got the error %v", err)
				}
			}()
			apply()
		})
	}
}

func TestGradientsKeepTheForwardLayout(t *testing.T) {
	var g graph.Graph
	filters := g.Read(make([]float32, 4), 2, 2, 1)
	x := g.Input(2, 5).ConvND(filters, window{})
	for range 3 {
		x = x.Add(x.ConvND(filters, window{}).Tanh())
	}
	g.Write(make([]float32, 4), graph.Grad(x.Flatten().Square().Sum(), filters)[0])
	p, transposeCount := g.Program(), 0
	for id, isLive := range p.Live() {
		if n := p.Nodes[id]; isLive && n.Op == ir.Transpose && n.Shape.Dims[0] < 0 {
			transposeCount++
		}
	}
	if transposeCount != 3 {
		t.Errorf("%d batches are transposed, expected 3: the input, the flattened result and its gradient", transposeCount)
	}
}
