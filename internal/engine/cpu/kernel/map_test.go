package kernel_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/starling/starling/internal/engine/cpu/kernel"
	"github.com/starling/starling/internal/engine/cpu/kernel/kerneltest"
)

var (
	nan = float32(math.NaN())
	inf = float32(math.Inf(1))
)

// A testCase draws the operands of one call.
type testCase struct {
	*rapid.T
	*rand.Rand
}

func check(t *testing.T, property func(t testCase)) {
	kerneltest.ForEachSet(t, func(t *testing.T) {
		rapid.Check(t, func(t *rapid.T) {
			property(testCase{t, rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))})
		})
	})
}

func (t testCase) upTo(n int) int         { return 1 + t.IntN(n) }
func (t testCase) coin() bool             { return t.IntN(2) == 0 }
func (t testCase) floats(n int) []float32 { return kerneltest.Random(t, t.Rand, n, 0.8) }

// assertMatchesPortable compares what run does to out with what it does under the portable set.
func (t testCase) assertMatchesPortable(out []float32, tolerance float64, run func()) {
	old := slices.Clone(out)
	kerneltest.With("portable", run)
	expected := slices.Clone(out)
	copy(out, old)
	run()
	kerneltest.AssertClose(t, out, expected, tolerance)
}

func TestOpsKnownValues(t *testing.T) {
	a, b, c := []float32{-2, 0, 4, nan, 1}, []float32{1, 0, -1, 1, nan}, []float32{0.5}
	kerneltest.ForEachSet(t, func(t *testing.T) {
		for op, expected := range map[kernel.Op][]float32{
			kernel.Copy:        {-2, 0, 4, nan, 1},
			kernel.Abs:         {2, 0, 4, nan, 1},
			kernel.Sign:        {-1, 0, 1, 0, 1},
			kernel.Sqrt:        {nan, 0, 2, nan, 1},
			kernel.Exp:         {0.13533528, 1, 54.59815, nan, 2.7182818},
			kernel.Log:         {nan, -inf, 1.3862944, nan, 0},
			kernel.Tanh:        {-0.9640276, 0, 0.9993293, nan, 0.7615942},
			kernel.Sigmoid:     {0.11920292, 0.5, 0.98201379, nan, 0.7310586},
			kernel.Softplus:    {0.12692801, 0.6931472, 4.0181499, nan, 1.3132617},
			kernel.Erf:         {-0.9953223, 0, 1, nan, 0.8427008},
			kernel.ReLU:        {0, 0, 4, nan, 1},
			kernel.Add:         {-1, 0, 3, nan, nan},
			kernel.Sub:         {-3, 0, 5, nan, nan},
			kernel.Mul:         {-2, 0, -4, nan, nan},
			kernel.Div:         {-2, nan, -4, nan, nan},
			kernel.Max:         {1, 0, 4, nan, nan},
			kernel.Min:         {-2, 0, -1, nan, nan},
			kernel.Greater:     {0, 0, 1, 0, 0},
			kernel.Equal:       {0, 1, 0, 0, 0},
			kernel.Mask:        {-2, 0, 0, nan, 0},
			kernel.SigmoidGrad: {0, 0, -8, nan, nan},
			kernel.TanhGrad:    {0, 0, 0, nan, nan},
			kernel.Where:       {0.5, 0.5, -1, 0.5, nan},
			kernel.MulAdd:      {-1.5, 0.5, -3.5, nan, nan},
			kernel.Lerp:        {-0.5, 0, 1.5, nan, nan},
		} {
			actual := make([]float32, len(a))
			kernel.Map(op, actual, a, b, c)
			t.Log("op", op)
			kerneltest.AssertClose(t, actual, expected, 2e-7)
		}
	})
}

func TestMapRowsMatchesPortable(t *testing.T) {
	special := []float32{nan, inf, -inf, 1, -1, 100, -100}
	check(t, func(t testCase) {
		for op := range kernel.Lerp + 1 {
			rows, cols := t.upTo(3), t.upTo(150)
			view := func(stride, cols int) kernel.View {
				v := kernel.View{Data: t.floats((rows-1)*stride + cols), Stride: stride, Splat: cols == 1}
				v.Data[t.IntN(len(v.Data))] = special[t.IntN(len(special))]
				return v
			}
			var in [3]kernel.View
			for i := range op.Arity() {
				in[i] = view(t.IntN(2)*t.upTo(200), []int{1, cols, cols}[t.IntN(3)])
			}
			dst := view(cols+t.IntN(3), cols)
			t.Log("op", op)
			t.assertMatchesPortable(dst.Data, 2e-5, func() { kernel.MapRows(op, rows, cols, dst, in[0], in[1], in[2]) })
		}
	})
}

// The reference is package math, over floats of every size and both signs.
func TestFunctionsAreAccurate(t *testing.T) {
	var x []float32
	for bits := uint64(0); bits < 1<<32; bits += 30011 {
		x = append(x, math.Float32frombits(uint32(bits)))
	}
	x = append(x, inf, -inf, 88.72, 88.73, math.MaxFloat32)
	actual := make([]float32, len(x))
	kerneltest.ForEachSet(t, func(t *testing.T) {
		for op, f := range map[kernel.Op]func(float64) float64{
			kernel.Exp: math.Exp, kernel.Log: math.Log, kernel.Tanh: math.Tanh, kernel.Erf: math.Erf,
			kernel.Sigmoid:  func(x float64) float64 { return 1 / (1 + math.Exp(-x)) },
			kernel.Softplus: func(x float64) float64 { return max(x, 0) + math.Log1p(math.Exp(-math.Abs(x))) },
		} {
			kernel.Map(op, actual, x, nil, nil)
			for i, x := range x {
				g, w := float64(actual[i]), float64(float32(f(float64(x))))
				near := math.Abs(g-w) <= 4e-7*math.Abs(w)+4e-38 && !math.IsInf(w, 0)
				if !near && g != w && (!math.IsNaN(g) || !math.IsNaN(w)) {
					t.Fatalf("op %d of %v is %v, expected %v", op, x, g, w)
				}
			}
		}
	})
}

func TestTinyResultsAreFlushedOnlyInsideKernels(t *testing.T) {
	kerneltest.ForEachSet(t, func(t *testing.T) {
		x := []float32{0x1p-120, 0x1p-120}
		kernel.Scale(x[:1], 0x1p-10, x)
		if name, _ := kernel.Active(); strings.HasPrefix(name, "avx") && x[0] != 0 {
			t.Errorf("got %v, expected 0", x[0])
		}
		if x[1]*0x1p-10 == 0 {
			t.Error("Go's own arithmetic now flushes")
		}
	})
}

func TestShortOperandsPanic(t *testing.T) {
	long, short := make([]float32, 64), make([]float32, 63, 64)
	for name, call := range map[string]func(){
		"Map":           func() { kernel.Map(kernel.Add, long, long, short, nil) },
		"Dot":           func() { kernel.Dot(long, short) },
		"AddScaledWide": func() { kernel.AddScaledWide(make([]float64, 64), 1, short) },
		"Transpose": func() {
			kernel.Transpose(kernel.View{Data: long, Stride: 8}, kernel.View{Data: short, Stride: 8}, 8, 8)
		},
	} {
		t.Run(name, func(t *testing.T) {
			defer func() {
				if recover() == nil {
					t.Error("no panic")
				}
			}()
			call()
		})
	}
}

func TestUseRejectsUnavailableSets(t *testing.T) {
	for _, name := range []string{"sse", "", "avx2", "avx512", "neon"} {
		if slices.Contains(kernel.Available(), name) {
			continue
		}
		if err := kernel.Use(name); err == nil || !strings.Contains(err.Error(), "use one of portable") {
			t.Errorf("Use(%q) = %v", name, err)
		}
	}
}

func BenchmarkMap(b *testing.B) {
	x, y := slices.Repeat([]float32{0.3}, 2048), make([]float32, 2048)
	for name, op := range map[string]kernel.Op{"add": kernel.Add, "exp": kernel.Exp, "tanh": kernel.Tanh} {
		for size, n := range map[string]int{"short": 10, "long": len(y)} {
			b.Run(name+"/"+size, func(b *testing.B) {
				for b.Loop() {
					kernel.Map(op, y[:n], x, x, nil)
				}
			})
		}
	}
}
