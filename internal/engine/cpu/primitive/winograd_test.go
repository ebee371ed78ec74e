package primitive

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/starling/starling/internal/engine/cpu/kernel"
	"github.com/starling/starling/internal/engine/cpu/kernel/kerneltest"
	"github.com/starling/starling/internal/engine/ir"
)

func TestWinograd(t *testing.T) {
	check(t, func(t testCase) {
		r := t.oneOf(3, 5)
		w, side := square(int32(r), 1, 0, 1), t.oneOf(3, 3, 3, 12)
		w.Pad = [3]int32{t.rng.Int32N(3), t.rng.Int32N(3)}
		x, out := ir.ShapeOf(t.upTo(t.oneOf(2, 2, 60/side)), r+1+t.upTo(side), r+1+t.upTo(side), 7+t.upTo(12)), 7+t.upTo(12)
		geometry := newSymmetricGeometry(x, out, w)
		t.Logf("%+v, %d filters, %+v", x, out, w)
		y, size := geometry.y, out*r*r*geometry.x.C
		images, f, g := t.dense(geometry.x.size()), t.dense(size), t.dense(y.size())
		const growth = 400 // of the squared error
		switch target := role(t.rng.IntN(3)); target {
		case result:
			t.assertMatches(newWinograd(geometry, target), referenceConv(geometry), y.size(), growth*size/out, t.withBias(in(images, f), out))
		case input:
			t.assertMatches(newWinograd(geometry, target), referenceConvInputGrad(geometry), geometry.x.size(), growth*size/geometry.x.C, t.accumulating(in(g, f)))
		case filters:
			t.assertMatches(newWinograd(geometry, target), referenceConvFilterGrad(geometry), size, growth*y.size()/out, t.accumulating(in(g, images)))
		}
	})
}

func TestGradientsChooseByDensity(t *testing.T) {
	x, out, w := ir.ShapeOf(4, 12, 12, 16), 16, square(5, 1, 0, 1)
	geometry := newSymmetricGeometry(x, out, w)
	rng := rand.New(rand.NewPCG(1, 2))
	for density, expectedSparse := range map[float64]bool{0.02: true, 1: false} {
		a := in(kerneltest.Random(t, rng, geometry.y.size(), density), kerneltest.Random(t, rng, 25*geometry.x.C*out, 1))
		var r Runner
		actual, expected := make([]float32, geometry.x.size()), make([]float32, geometry.x.size())
		a.Out = actual
		r.Run(nil, ConvInputGrad(geometry).(densityDispatch), a)
		a.Out = expected
		r.Run(nil, referenceConvInputGrad(geometry), a)
		kerneltest.AssertClose(t, actual, expected, 1e-3)
		if r.sparse != expectedSparse {
			t.Errorf("at density %v, sparse is %v", density, r.sparse)
		}
	}
}

// The error is the root mean square, as a fraction of the result's.
func TestWinogradKeepsFiveDigits(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for r, bound := range map[int32]float64{3: 2e-6, 5: 1e-5} {
		x, out, w := ir.ShapeOf(8, 7+int(r), 7+int(r), 32), 32, square(r, 1, 0, 1)
		geometry := newSymmetricGeometry(x, out, w)
		y, size := geometry.y, out*int(r*r)*geometry.x.C
		random := func(n int) []float32 { return kerneltest.Random(t, rng, n, 1) }
		images, f, g := random(geometry.x.size()), random(size), random(y.size())
		kernel.Map(kernel.ReLU, images, images, nil, nil)
		for target, c := range []struct {
			plain Plan
			args  Args
			size  int
		}{
			input:   {referenceConvInputGrad(geometry), in(g, f), geometry.x.size()},
			result:  {referenceConv(geometry), in(images, f), y.size()},
			filters: {referenceConvFilterGrad(geometry), in(g, images), size},
		} {
			var results [2][]float32
			for i, plan := range []Plan{c.plain, newWinograd(geometry, role(target))} {
				c.args.Out = make([]float32, c.size)
				new(Runner).Run(nil, plan, c.args)
				results[i] = c.args.Out
			}
			kernel.AddScaled(results[1], -1, results[0])
			actual := math.Sqrt(kernel.SumSquares(results[1]) / kernel.SumSquares(results[0]))
			if t.Logf("%d×%[1]d, target %d: error %.1e", r, target, actual); actual > bound {
				t.Errorf("expected at most %v", bound)
			}
		}
	}
}

func TestStreamedWinograd(t *testing.T) {
	check(t, func(t testCase) {
		g := newPointwiseGeometry(t.upTo(2), 7+t.upTo(t.oneOf(2, 2, 12)), 7+t.upTo(t.oneOf(2, 2, 2, 12, 30)))
		w, rank, size := &g.window, t.upTo(3), int32(t.oneOf(3, 3, 5))
		for axis := 3 - rank; axis < 3; axis++ {
			w.Size[axis], w.Dilation[axis] = []int32{int32(t.upTo(3)), size, size}[axis], int32(t.oneOf(1, 1, 2, 3))
			g.x.Dims[axis], w.Pad[axis] = t.upTo([]int{200, 12, 4}[rank-1]), t.rng.Int32N(int32(w.Extent(axis, 2)))
			g.y.Dims[axis] = max(countPositions(*w, axis, g.x.Dims[axis]+int(w.Pad[axis])+t.rng.IntN(4)), 1)
		}
		t.Logf("%+v", g)
		weightCount := g.y.C * w.CountTaps() * g.x.C
		images, f, gradient := t.dense(g.x.size()), t.dense(weightCount), t.dense(g.y.size())
		const growth = 400 // of the squared error
		switch target := role(t.rng.IntN(3)); target {
		case result:
			t.assertMatches(newStreamedWinograd(g, target), referenceConv(g), g.y.size(), growth*weightCount/g.y.C, t.withBias(in(images, f), g.y.C))
		case input:
			t.assertMatches(newStreamedWinograd(g, target), referenceConvInputGrad(g), g.x.size(), growth*weightCount/g.x.C, t.accumulating(in(gradient, f)))
		case filters:
			t.assertMatches(newStreamedWinograd(g, target), referenceConvFilterGrad(g), weightCount, growth*g.y.size()/g.y.C, t.accumulating(in(gradient, images)))
		}
	})
}
