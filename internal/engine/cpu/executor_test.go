package cpu

import (
	"math"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"testing"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/internal/engine/cpu/plan"
	"github.com/starling/starling/internal/engine/ir"
	"github.com/starling/starling/internal/engine/ir/irtest"
	"github.com/starling/starling/internal/pool"
)

// A testCase is a traced step with the data to run it on. It is its own Feed.
type testCase struct {
	graph.Graph
	batch  int
	inputs [][]float32
	random *rand.Rand

	isSampling bool // without it, all draws are ½ in any order
	drawCount  int
}

func newTestCase(batch int, seed uint64) *testCase {
	return &testCase{batch: batch, random: rand.New(rand.NewPCG(seed, 0))}
}

func (t *testCase) Rows(from, to int, inputs [][]float32) {
	for i, all := range t.inputs {
		width := len(all) / t.batch
		copy(inputs[i][:(to-from)*width], all[from*width:])
	}
}

func (t *testCase) Uniform(dst []float32) {
	for i := range dst {
		dst[i] = t.draw()
	}
}

func (t *testCase) draw() float32 {
	if !t.isSampling {
		return 0.5
	}
	t.drawCount++
	return float32(t.drawCount*7919%10007) / 10007
}

func (t *testCase) fill(draw func() float32, shape ...int) []float32 {
	x := make([]float32, ir.ShapeOf(shape...).Size(t.batch))
	for i := range x {
		x[i] = draw()
	}
	return x
}

func (t *testCase) input(draw func() float32, shape ...int) graph.Value {
	t.inputs = append(t.inputs, t.fill(draw, append([]int{graph.Batch}, shape...)...))
	return t.Input(shape...)
}

func (t *testCase) normal() float32 { return float32(t.random.NormFloat64()) }

func (t *testCase) below(n int) func() float32 {
	return func() float32 { return float32(t.random.IntN(n)) }
}

// output stores v in a buffer of its own, and returns that.
func (t *testCase) output(v graph.Value) []float32 {
	out := t.fill(t.normal, v.Shape()...)
	t.Write(out, v)
	return out
}

// run returns the buffers after some steps on copies of them, with the help of idle workers.
func (t *testCase) run(workers, steps int) [][]float32 {
	p := *t.Program()
	t.drawCount = 0
	p.Buffers = slices.Clone(p.Buffers)
	for i, b := range p.Buffers {
		p.Buffers[i] = slices.Clone(b)
	}
	step := NewExecutor(NewPlanCache()).Prepare(&p)
	workerPool := pool.New(workers)
	defer workerPool.Close()
	workerPool.Run(1, func(w *pool.Worker, _ int) {
		for range steps {
			step.Run(w, t.batch, t)
		}
	})
	return p.Buffers
}

type fatalReporter interface {
	Helper()
	Fatalf(format string, args ...any)
}

// check compares some steps with the oracle, to within a fraction of each buffer's largest value, and one worker with three.
func (t *testCase) check(f fatalReporter, steps int, tolerance float64) {
	f.Helper()
	expected := irtest.NewState(t.Program(), t.batch)
	expected.Uniform = func() float64 { return float64(t.draw()) }
	for _, x := range t.inputs {
		expected.Inputs = append(expected.Inputs, irtest.ToFloat64(x))
	}
	for range steps {
		irtest.Run(t.Program(), expected)
	}
	alone, helped := t.run(1, steps), t.run(3, steps)
	for b, values := range expected.Buffers {
		largest := 0.0
		for _, v := range values {
			if math.Abs(v) > largest {
				largest = math.Abs(v)
			}
		}
		for i, v := range values {
			actual := alone[b][i]
			if math.IsNaN(v) != math.IsNaN(float64(actual)) || math.Abs(float64(actual)-v) > tolerance*largest {
				f.Fatalf("buffer %d, element %d: got %v, expected %v", b, i, actual, v)
			}
			if math.Float32bits(actual) != math.Float32bits(helped[b][i]) {
				f.Fatalf("buffer %d, element %d: %v from one worker, %v from three", b, i, actual, helped[b][i])
			}
		}
	}
}

func TestFunctions(t *testing.T) {
	type V = graph.Value
	for name, f := range map[string]func(a, b V) V{
		"Sqrt":         func(a, _ V) V { return a.Sqrt() },
		"Exp":          func(a, _ V) V { return a.Exp() },
		"Log":          func(a, _ V) V { return a.Log() },
		"Tanh":         func(a, _ V) V { return a.Tanh() },
		"Sigmoid":      func(a, _ V) V { return a.Sigmoid() },
		"Softplus":     func(a, _ V) V { return a.Softplus() },
		"Erf":          func(a, _ V) V { return a.Erf() },
		"Div":          V.Div,
		"LogSoftmax":   func(a, _ V) V { return a.LogSoftmax() },
		"CrossEntropy": func(a, b V) V { return graph.CrossEntropy(a, b.Sum(1).Scale(2)) },
		"its gradient": func(a, b V) V { return graph.Grad(graph.CrossEntropy(a, b.Abs().Sum(1)).Square().Sum(), a)[0] },
		"Mean":         func(a, b V) V { return a.Mul(b).Mean(0) },
	} {
		t.Run(name, func(t *testing.T) {
			c := newTestCase(7, 1)
			c.output(f(c.input(c.normal, 13), c.input(c.normal, 1)))
			c.check(t, 1, 1e-6)
		})
	}
}

// Loops of this size run in several parts, each with sums of its own.
func TestLargeLoops(t *testing.T) {
	for _, axes := range [][]int{{0}, {1}, {0, 1}, {1, 3}, {0, 1, 2, 3}} {
		c := newTestCase(3, 1)
		x := c.input(c.normal, 301, 2, 75)
		centred := x.Sub(x.MeanKeepDims(axes...))
		c.output(centred.Square().Sum(axes...))
		c.output(centred.ReduceMax(axes...))
		c.check(t, 1, 1e-5)
	}
}

func TestEachDrawIsFreshAndUsedOnce(t *testing.T) {
	for _, batch := range []int{5, 1000} {
		c := newTestCase(batch, 1)
		common := c.Graph.Uniform(1)
		own := c.output(c.Graph.Uniform(graph.Batch).Sub(common))
		again := c.output(common)
		var feed counter
		NewExecutor(NewPlanCache()).Prepare(c.Program()).Run(nil, batch, &feed)
		for i, actual := range own {
			if actual != float32(i+1) || again[0] != 0 {
				t.Fatalf("batch %d: draw %d is %v after the common one, %v", batch, i+1, actual, again)
			}
		}
	}
}

// A counter draws 0, 1, 2 and so on.
type counter struct {
	Feed
	next float32
}

func (c *counter) Uniform(dst []float32) {
	for i := range dst {
		dst[i], c.next = c.next, c.next+1
	}
}

func TestLargeBatchNeedsLittleMemory(t *testing.T) {
	c := newModel(50_000, mlp(8, 64), sgd)
	m := NewExecutor(NewPlanCache())
	m.Prepare(c.Program()).Run(nil, c.batch, c)
	if whole := plan.Compile(c.Program(), c.batch).Arena; len(m.arena) > whole/100 {
		t.Errorf("the arena has %d elements; in one piece the batch needs %d", len(m.arena), whole)
	}
}

func TestExecutorsSharePlans(t *testing.T) {
	plans := NewPlanCache()
	pool.New(3).Run(9, func(w *pool.Worker, i int) {
		c := newModel(4, mlp(3), sgd)
		c.Program().Scalars[0] = float32(i)
		step := NewExecutor(plans).Prepare(c.Program())
		step.Run(w, 4, c)
		step.Run(w, 3, c)
	})
	if actual := plans.executables.Len(); actual != 2 {
		t.Errorf("%d plans for two batch sizes", actual)
	}
}

func TestWarmStepAllocatesNothing(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(-1)) // a collection empties the pool of workspaces
	for name, net := range networks {
		for _, batch := range []int{4, 600} {
			c := newModel(batch, net, adam)
			m := NewExecutor(NewPlanCache())
			if n := testing.AllocsPerRun(1, func() { m.Prepare(c.Program()).Run(nil, batch, c) }); n != 0 {
				t.Errorf("%s, batch %d: %v allocations", name, batch, n)
			}
		}
	}
}
