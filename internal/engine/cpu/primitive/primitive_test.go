package primitive

import (
	"flag"
	"log"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/starling/starling/internal/engine/cpu/kernel"
	"github.com/starling/starling/internal/engine/cpu/kernel/kerneltest"
	"github.com/starling/starling/internal/engine/ir"
	"github.com/starling/starling/internal/pool"
)

// A testCase draws operands for one plan, and compares it with the reference implementation.
type testCase struct {
	*rapid.T
	rng *rand.Rand
}

// The reference implementations are slow, so there are fewer trials than usual unless -rapid.checks says otherwise.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.checks", "50"); err != nil {
		log.Fatal(err)
	}
	m.Run()
}

func check(t *testing.T, property func(t testCase)) {
	kerneltest.ForEachSet(t, func(t *testing.T) {
		rapid.Check(t, func(t *rapid.T) {
			property(testCase{t, rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))})
		})
	})
}

// upTo draws evenly from 1 to n: rapid's own draws are mostly small.
func (t testCase) upTo(n int) int { return 1 + t.rng.IntN(n) }

func (t testCase) oneOf(choices ...int) int { return choices[t.rng.IntN(len(choices))] }

func (t testCase) dense(n int) []float32 { return kerneltest.Random(t, t.rng, n, 1) }

func (t testCase) gradient(n int) []float32 {
	return kerneltest.Random(t, t.rng, n, []float64{0.02, 0.3, 1}[t.rng.IntN(3)])
}

func (t testCase) withBias(a Args, width int) Args {
	if a.ReLU = t.upTo(2) == 1; t.upTo(3) > 1 {
		a.Bias = t.dense(width)
	}
	return a
}

func (t testCase) accumulating(a Args) Args {
	a.Accumulate, a.Alpha = t.upTo(2) == 1, -0.5
	return a
}

func in(operands ...[]float32) (a Args) {
	copy(a.In[:], operands)
	return a
}

// assertMatches returns the plan's result, which must be close to the reference result and independent of the worker count.
func (t testCase) assertMatches(fast, plain Plan, size, terms int, a Args) []float32 {
	var r Runner
	old := t.dense(size)
	result := func(w *pool.Worker, p Plan, out []float32) []float32 {
		a.Out = out
		copy(out, old)
		r.Run(w, p, a)
		return out
	}
	actual := result(nil, fast, t.dense(size))
	kerneltest.AssertClose(t, actual, result(nil, plain, make([]float32, size)), 3e-6*math.Sqrt(float64(terms+1)))
	pool.New(3).Run(1, func(w *pool.Worker, _ int) {
		kerneltest.AssertClose(t, result(w, fast, make([]float32, size)), actual, 0)
	})
	return actual
}

func TestMatMul(t *testing.T) {
	check(t, func(t testCase) {
		d := []int{t.upTo(40) - 1, t.upTo(40) - 1, t.upTo(t.oneOf(20, 300, 1200))}
		t.rng.Shuffle(3, func(i, j int) { d[i], d[j] = d[j], d[i] })
		batch, m, k, n, flip := t.oneOf(1, 1, 3), d[0], d[1], d[2], ir.Transposition(t.rng.IntN(4))
		t.Log(batch, m, k, n, flip)
		a := t.accumulating(in(t.gradient(batch*m*k), t.dense(batch*k*n)))
		if !a.Accumulate {
			a = t.withBias(a, n)
		}
		t.assertMatches(MatMul(batch, m, k, n, flip), referenceMatMul(batch, m, k, n, flip), batch*m*n, k, a)
	})
}

// geometry draws a window over images with one to three spatial axes, and about side² pixels.
func (t testCase) geometry(imageCount, side, in, out int) Geometry {
	g, rank := newPointwiseGeometry(imageCount, in, out), t.oneOf(1, 2, 2, 3)
	w := &g.window
	for axis := 3 - rank; axis < 3; axis++ {
		g.x.Dims[axis] = t.upTo(int(math.Pow(float64(side), 2/float64(rank))))
		w.Size[axis], w.Pad[axis] = int32(t.upTo(8-rank*3/2)), int32(t.oneOf(0, 0, 1, 2, 4))
		w.Stride[axis], w.Dilation[axis] = int32(t.oneOf(1, 1, 1, 2, 3)), int32(t.oneOf(1, 1, 1, 1, 2))
		g.y.Dims[axis] = countPositions(*w, axis, g.x.Dims[axis]+int(w.Pad[axis])+t.oneOf(int(w.Pad[axis]), 0, 2))
	}
	return g
}

func countPositions(w ir.Window, axis, paddedLength int) int {
	return max(paddedLength-w.Extent(axis, 1)+int(w.Stride[axis]), 0) / int(w.Stride[axis])
}

func (t testCase) convolution() Geometry {
	for {
		groups, in, each := t.oneOf(1, 1, 1, 2), t.upTo(t.oneOf(3, 20, 50, 200)), t.upTo(t.oneOf(8, 40, 130))
		if t.upTo(4) == 1 {
			groups, in, each = t.upTo(50), 1, 1
		}
		g := t.geometry(t.upTo(t.oneOf(3, 12)), t.oneOf(3, 10, 30), groups*in, groups*each)
		if g.window.Groups = int32(groups); g.y.size()*in*g.window.CountTaps() < 1<<21 {
			t.Logf("%+v", g)
			return g
		}
	}
}

func TestConv(t *testing.T) {
	check(t, func(t testCase) {
		g := t.convolution()
		out, filter := g.y.C, g.window.CountTaps()*g.x.C/int(g.window.Groups)
		images, filters, gradient := t.dense(g.x.size()), t.dense(out*filter), t.gradient(g.y.size())
		t.assertMatches(Conv(g), referenceConv(g), g.y.size(), filter, t.withBias(in(images, filters), out))
		t.assertMatches(ConvInputGrad(g), referenceConvInputGrad(g), g.x.size(), 25*out, t.accumulating(in(gradient, filters)))
		t.assertMatches(newGatheredInputGrad(g), referenceConvInputGrad(g), g.x.size(), 25*out, t.accumulating(in(gradient, filters)))
		t.assertMatches(ConvFilterGrad(g), referenceConvFilterGrad(g), out*filter, g.y.size()/out, t.accumulating(in(gradient, images)))
	})
}

func TestPooling(t *testing.T) {
	check(t, func(t testCase) {
		channels := t.upTo(80)
		g := t.geometry(t.upTo(5), 12, channels, channels)
		images, gradient := t.gradient(g.x.size()), t.dense(g.y.size()) // the zeros are ties
		t.assertMatches(AvgPool(g), referenceAvgPool(g), g.y.size(), 1, in(images))
		t.assertMatches(AvgPoolGrad(g), referenceAvgPoolGrad(g), g.x.size(), 1, in(gradient))
		images[t.rng.IntN(len(images))] = float32(math.NaN())
		top := t.assertMatches(MaxPool(g), referenceMaxPool(g), g.y.size(), 0, in(images))
		t.assertMatches(MaxPoolGrad(g), referenceMaxPoolGrad(g), g.x.size(), 1, in(gradient, images, top))
	})
}

func TestRecurrences(t *testing.T) {
	check(t, func(t testCase) {
		n, steps, h := t.upTo(t.oneOf(4, 12, 55)), t.upTo(4), t.upTo(40)
		x, w, g, unit := t.dense(n*steps*4*h), t.dense(4*h*h), t.dense(n*steps*h), n*steps*h
		kernel.Scale(w, 0.2, w)
		tape := t.assertMatches(LSTM(n, steps, h, true), referenceLSTM(n, steps, h), 6*unit, h, in(x, w))
		t.assertMatches(LSTMGrad(n, steps, h), referenceLSTMGrad(n, steps, h), 4*unit, h, in(g, tape, w))
		tape = t.assertMatches(GRU(n, steps, h, true), referenceGRU(n, steps, h), 5*unit, h, in(x, w, t.dense(h)))
		t.assertMatches(GRUGrad(n, steps, h), referenceGRUGrad(n, steps, h), 4*unit, h, in(g, tape, w))
	})
}

func TestZerosDoNotHideNaN(t *testing.T) {
	kerneltest.ForEachSet(t, func(t *testing.T) {
		const n = 64
		for flip := range ir.Transposition(4) {
			a := in(make([]float32, n*n), make([]float32, n*n))
			a.Out, a.ReLU = make([]float32, n*n), true
			a.In[1][n*n/2+5] = float32(math.NaN())
			new(Runner).Run(nil, MatMul(1, n, n, n, flip), a)
			if kernel.IsFinite(a.Out) {
				t.Errorf("flip %d: the NaN is lost", flip)
			}
		}
	})
}

func TestWarmRunsAllocateNothing(t *testing.T) {
	var r Runner
	for _, c := range slices.Concat(cnnCases(), mlpCases(10), lstmCases(2, 3)) {
		a := c.args()
		if n := testing.AllocsPerRun(1, func() { r.Run(nil, c.plan, a) }); n > 0 {
			t.Errorf("%s: %v allocations", c.name, n)
		}
	}
}
