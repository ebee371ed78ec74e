package primitive

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/starling/starling/internal/engine/ir"
)

// A benchCase is one operation of a training step.
type benchCase struct {
	name    string
	plan    Plan
	work    int     // multiplications, with none skipped
	size    int     // enough for each operand
	density float64 // of the first operand
	update  bool
}

func (c benchCase) args() Args {
	rng := rand.New(rand.NewPCG(1, 2))
	random := func(density float64) []float32 {
		x := new(buffer).take(c.size)
		for i := range x {
			if rng.Float64() < density {
				x[i] = rng.Float32()/8 - 1.0/16
			}
		}
		return x
	}
	return Args{Out: random(1), In: [3][]float32{random(c.density), random(1), random(1)}, Accumulate: c.update, Alpha: 1e-6}
}

func square(size, stride, pad, groups int32) ir.Window {
	return ir.Window{
		Size: [3]int32{size, size}, Stride: [3]int32{stride, stride}, Pad: [3]int32{pad, pad},
		Dilation: [3]int32{1, 1}, Groups: groups,
	}
}

// newSymmetricGeometry returns the geometry of a window that pads both sides of images of the shape x equally.
func newSymmetricGeometry(x ir.Shape, out int, w ir.Window) Geometry {
	y := x
	for axis := range int(x.Rank) - 2 {
		y.Dims[1+axis] = int32(countPositions(w, axis, int(x.Dims[1+axis]+2*w.Pad[axis])))
	}
	y.Dims[x.Rank-1] = int32(out)
	return NewGeometry(x, y, w)
}

func convCases(name string, x ir.Shape, out int, w ir.Window, density float64) []benchCase {
	g := newSymmetricGeometry(x, out, w)
	c := newConv(g, 1, byPosition)
	size := max(c.size.x, c.size.y, c.size.f)
	return []benchCase{
		{name + "/forward", Conv(g), c.work, size, 1, false},
		{name + "/filters", ConvFilterGrad(g), c.work, size, density, true},
		{name + "/input", ConvInputGrad(g), c.work, size, density, false},
	}
}

func denseCases(name string, rows, in, out int, density float64) []benchCase {
	return convCases(name, ir.ShapeOf(rows, 1, 1, in), out, square(1, 1, 0, 1), density)
}

func poolCases(name string, x ir.Shape, w ir.Window) []benchCase {
	g := newSymmetricGeometry(x, int(x.Dims[3]), w)
	return []benchCase{
		{name + "/forward", MaxPool(g), 0, g.x.size(), 1, false},
		{name + "/input", MaxPoolGrad(g), 0, g.x.size(), 1, false},
	}
}

func cnnCases() []benchCase {
	return slices.Concat(
		convCases("conv1", ir.ShapeOf(10, 28, 28, 1), 32, square(5, 1, 0, 1), 0.18)[:2],
		poolCases("pool1", ir.ShapeOf(10, 24, 24, 32), square(2, 2, 0, 1)),
		convCases("conv2", ir.ShapeOf(10, 12, 12, 32), 64, square(5, 1, 0, 1), 0.22),
		poolCases("pool2", ir.ShapeOf(10, 8, 8, 64), square(2, 2, 0, 1)),
		denseCases("fc1", 10, 1024, 512, 0.64),
	)
}

func mlpCases(rows int) []benchCase {
	return slices.Concat(
		denseCases("fc1", rows, 784, 200, 0.62)[:2], denseCases("fc2", rows, 200, 200, 0.5), denseCases("head", rows, 200, 10, 1),
	)
}

func lstmCases(n, t int) []benchCase {
	const h = 256
	size := max(n*t*6*h, 4*h*h)
	return slices.Concat(denseCases("embed", n*t, 8, 4*h, 1), denseCases("project", n*t, h, 4*h, 1), []benchCase{
		{"steps/forward", LSTM(n, t, h, true), n * t * 4 * h * h, size, 1, false},
		{"steps/input", LSTMGrad(n, t, h), n * t * 4 * h * h, size, 1, false},
	})
}

func resnetCases(n int) []benchCase {
	cases := convCases("stem", ir.ShapeOf(n, 32, 32, 3), 64, square(7, 2, 3, 1), 1)[:2]
	cases = append(cases, poolCases("pool", ir.ShapeOf(n, 16, 16, 64), square(3, 2, 1, 1))...)
	for i := range 4 {
		side, c := 8>>i, 64<<i
		if i > 0 {
			cases = append(cases, convCases(fmt.Sprint("down", i+1), ir.ShapeOf(n, 2*side, 2*side, c/2), c, square(3, 2, 1, 1), 1)...)
		}
		cases = append(cases, convCases(fmt.Sprint("layer", i+1), ir.ShapeOf(n, side, side, c), c, square(3, 1, 1, 1), 1)...)
	}
	return cases
}

func lenetCases() []benchCase {
	return slices.Concat(
		convCases("lenet1", ir.ShapeOf(32, 32, 32, 3), 6, square(5, 1, 0, 1), 0.18)[:2],
		poolCases("lenetpool", ir.ShapeOf(32, 28, 28, 6), square(2, 2, 0, 1)),
		convCases("lenet2", ir.ShapeOf(32, 14, 14, 6), 16, square(5, 1, 0, 1), 0.18),
	)
}

func otherCases() []benchCase {
	return slices.Concat(
		convCases("colour", ir.ShapeOf(10, 32, 32, 3), 32, square(5, 1, 0, 1), 0.18)[1:2],
		convCases("colour3", ir.ShapeOf(10, 32, 32, 3), 32, square(3, 1, 1, 1), 0.5)[1:2],
		convCases("six", ir.ShapeOf(10, 28, 28, 6), 32, square(5, 1, 0, 1), 0.18)[1:2],
		convCases("grey", ir.ShapeOf(10, 27, 27, 1), 13, square(3, 1, 0, 1), 0.18)[1:2],
		convCases("odd", ir.ShapeOf(16, 13, 13, 100), 100, square(3, 1, 1, 1), 0.5),
		convCases("vgg", ir.ShapeOf(16, 32, 32, 32), 64, square(3, 1, 1, 1), 0.5),
		convCases("thin", ir.ShapeOf(32, 32, 32, 16), 16, square(3, 1, 1, 1), 1),
		convCases("same5", ir.ShapeOf(10, 14, 14, 32), 64, square(5, 1, 2, 1), 0.15),
		convCases("depthwise", ir.ShapeOf(16, 16, 16, 96), 96, square(3, 1, 1, 96), 1),
		convCases("pointwise", ir.ShapeOf(16, 16, 16, 96), 24, square(1, 1, 0, 1), 1),
	)
}

func unetCases() []benchCase {
	newWindow := func(size, dilation int32, rank int) (w ir.Window) {
		for axis := range rank {
			w.Size[axis], w.Stride[axis], w.Pad[axis], w.Dilation[axis], w.Groups = size, 1, size/2*dilation, dilation, 1
		}
		return w
	}
	return slices.Concat(
		convCases("level1", ir.ShapeOf(8, 64, 64, 16), 16, newWindow(3, 1, 2), 1),
		convCases("level2", ir.ShapeOf(8, 32, 32, 64), 32, newWindow(3, 1, 2), 1),
		convCases("level3", ir.ShapeOf(4, 32, 32, 128), 128, newWindow(3, 1, 2), 1),
		convCases("volume", ir.ShapeOf(2, 32, 32, 32, 16), 16, newWindow(3, 1, 3), 1),
		convCases("signal3", ir.ShapeOf(16, 256, 32), 32, newWindow(3, 2, 1), 1),
		convCases("signal5", ir.ShapeOf(16, 1000, 96), 96, newWindow(5, 4, 1), 1),
		convCases("depthwise7", ir.ShapeOf(16, 16, 16, 96), 96, square(7, 1, 3, 96), 1),
	)
}

// BenchmarkSteps runs each model's operations in turn, so that each finds the caches much as a step leaves them.
// It reports each one's shortest time, and its GFLOP/s as if no multiplication were skipped.
func BenchmarkSteps(b *testing.B) {
	for _, model := range []struct {
		name  string
		cases []benchCase
	}{
		{"cnn", cnnCases()}, {"mlp1", mlpCases(1)}, {"mlp10", mlpCases(10)}, {"mlp32", mlpCases(32)}, {"mlp512", mlpCases(512)},
		{"lstm", lstmCases(10, 80)}, {"resnet1", resnetCases(1)}, {"resnet20", resnetCases(20)},
		{"lenet", lenetCases()}, {"unet", unetCases()}, {"other", otherCases()},
	} {
		b.Run(model.name, func(b *testing.B) {
			var r Runner
			var args []Args
			for _, c := range model.cases {
				args = append(args, c.args())
			}
			best := slices.Repeat([]time.Duration{time.Hour}, len(args))
			for b.Loop() {
				for i, c := range model.cases {
					start := time.Now()
					r.Run(nil, c.plan, args[i])
					best[i] = min(best[i], time.Since(start))
				}
			}
			for i, c := range model.cases {
				b.Logf("%-18s %9.1f µs %6.1f GFLOP/s", c.name, best[i].Seconds()*1e6, 2*float64(c.work)/float64(best[i]))
			}
		})
	}
}
