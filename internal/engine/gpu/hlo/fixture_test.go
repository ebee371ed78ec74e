package hlo

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/internal/engine/cpu"
	"github.com/starling/starling/internal/engine/gpu/xla"
	"github.com/starling/starling/internal/engine/gpu/xla/xlatest"
	"github.com/starling/starling/internal/engine/ir"
	"github.com/starling/starling/internal/engine/ir/irtest"
	"github.com/starling/starling/nn"
)

const (
	batch    = 4
	examples = 12 // of which the last is all NaN, and fills the padding
)

// uneven gives the batch sizes of four clients in four steps. The loop has capacity for two more.
var uneven = [][]int{{4, 3, 2, 0}, {4, 1, 0, 0}, {2, 3, 0, 0}, {3, 0, 0, 0}}

var nan = float32(math.NaN())

// A fixture is a loop with the data to run it on. It traces one body at a time.
type fixture struct {
	*nn.Trace
	loop   Loop
	sizes  [][]int
	random *rand.Rand
	draw   func() float32 // of new data and buffers

	phaseEnds []int32 // of all phases but the last

	index   map[*float32]int
	starts  [][][]float32 // by buffer and client
	data    [][]float32   // by input
	inputs  int           // of the body
	scalars [][][]float32 // by body and client
	spread  float32       // between the scalars of one client and the next
}

func newFixture(seed uint64) *fixture {
	t := &fixture{
		Trace: new(nn.Trace), sizes: uneven, random: rand.New(rand.NewPCG(seed, 0)), index: map[*float32]int{},
		loop: Loop{Clients: 4, Batch: batch, Steps: 6, Examples: examples},
	}
	t.draw = func() float32 { return float32(t.random.NormFloat64()) }
	return t
}

func fill(n int, draw func() float32) []float32 {
	x := make([]float32, n)
	for i := range x {
		x[i] = draw()
	}
	return x
}

func (t *fixture) below(n int) func() float32 {
	return func() float32 { return float32(t.random.IntN(n)) }
}

func (t *fixture) input(draw func() float32, shape ...int) graph.Value {
	if t.inputs++; t.inputs > len(t.data) {
		t.data = append(t.data, append(fill((examples-1)*product(shape), draw), slices.Repeat([]float32{nan}, product(shape))...))
	}
	return t.Input(shape...)
}

// declare makes a buffer of storage. With Own, each client after the first gets it shuffled.
func (t *fixture) declare(storage []float32, start Start, end End) []float32 {
	if start == Zero {
		clear(storage)
	}
	each := make([][]float32, t.loop.Clients)
	for c := range each {
		x := slices.Clone(storage)
		if start == Own && c > 0 {
			t.random.Shuffle(len(x), func(i, j int) { x[i], x[j] = x[j], x[i] })
		}
		each[c] = x
	}
	t.index[&storage[0]] = len(t.starts)
	t.starts, t.loop.Buffers = append(t.starts, each), append(t.loop.Buffers, Buffer{len(storage), start, end})
	return storage
}

func (t *fixture) buffer(start Start, shape ...int) graph.Value {
	return t.Read(t.declare(fill(product(shape), t.draw), start, Drop), shape...)
}

// output records each value after every step.
func (t *fixture) output(values ...graph.Value) {
	for _, v := range values {
		t.Write(t.declare(fill(ir.ShapeOf(v.Shape()...).Size(t.loop.Batch), t.draw), Own, Record), v)
	}
}

// end adds what has been traced to the loop, and starts a new body.
func (t *fixture) end() {
	body := Body{Program: t.Program()}
	for _, storage := range body.Program.Buffers {
		body.Buffers = append(body.Buffers, t.index[&storage[0]])
	}
	each := make([][]float32, t.loop.Clients)
	for c := range each {
		for _, x := range body.Program.Scalars {
			each[c] = append(each[c], x*(1+t.spread*float32(c)))
		}
	}
	t.loop.Bodies, t.scalars = append(t.loop.Bodies, body), append(t.scalars, each)
	t.Trace, t.inputs = new(nn.Trace), 0
}

// A feed is one client's batch in one step.
type feed struct {
	*fixture
	rows  []int
	draws *rand.Rand
}

func (t *fixture) feed(step, client int) feed {
	f := feed{fixture: t, draws: rand.New(rand.NewPCG(uint64(step), uint64(client)))}
	if step < len(t.sizes) {
		f.rows = f.draws.Perm(examples - 1)[:t.sizes[step][client]]
	}
	return f
}

func (f feed) Rows(from, to int, inputs [][]float32) {
	for i, dst := range inputs {
		width := len(f.data[i]) / examples
		for j, row := range f.rows[from:to] {
			copy(dst[j*width:], f.data[i][row*width:][:width])
		}
	}
}

func (f feed) Uniform(dst []float32) {
	copy(dst, fill(len(dst), func() float32 { return float32(f.draws.IntN(4)) / 4 }))
}

// An engine does one step of a program on its buffers.
type engine func(p *ir.Program, f feed)

func onCPU(p *ir.Program, f feed) {
	cpu.NewExecutor(cpu.NewPlanCache()).Prepare(p).Run(nil, len(f.rows), f)
}

func oracle(p *ir.Program, f feed) {
	s := irtest.NewState(p, len(f.rows))
	inputs := make([][]float32, len(f.data))
	for i := range inputs {
		inputs[i] = make([]float32, len(f.data[i]))
	}
	f.Rows(0, len(f.rows), inputs)
	for _, x := range inputs {
		s.Inputs = append(s.Inputs, irtest.ToFloat64(x))
	}
	s.Uniform = func() float64 {
		var x [1]float32
		f.Uniform(x[:])
		return float64(x[0])
	}
	irtest.Run(p, s)
	for b, values := range s.Buffers {
		for i, v := range values {
			p.Buffers[b][i] = float32(v)
		}
	}
}

// expect runs the clients one by one, and returns each buffer's result.
func (t *fixture) expect(run engine) [][]float32 {
	expected, now := make([][]float32, len(t.starts)), make([][][]float32, len(t.starts))
	for b, each := range t.starts {
		for _, x := range each {
			now[b] = append(now[b], slices.Clone(x))
		}
	}
	for step, sizes := range t.sizes {
		body := step % len(t.loop.Bodies)
		for c, size := range sizes {
			p := *t.loop.Bodies[body].Program
			p.Buffers, p.Scalars = nil, t.scalars[body][c]
			for _, b := range t.loop.Bodies[body].Buffers {
				p.Buffers = append(p.Buffers, now[b][c])
			}
			if size > 0 {
				run(&p, t.feed(step, c))
			}
		}
		active := t.loop.Clients
		for phase, end := range t.phaseEnds {
			if step >= int(end) {
				active = t.loop.Narrowing[phase]
			}
		}
		for b := range expected {
			record := slices.Concat(now[b]...)
			clear(record[active*len(now[b][0]):])
			expected[b] = append(expected[b], record...)
		}
	}
	for b, buffer := range t.loop.Buffers {
		switch buffer.End {
		case Keep:
			expected[b] = slices.Concat(now[b]...)
		case Total:
			expected[b] = make([]float32, buffer.Len)
			for i, x := range slices.Concat(now[b]...) {
				expected[b][i%buffer.Len] += x
			}
		}
	}
	return expected
}

// upload makes an argument of the module.
func (t *fixture) upload(device xla.Client, m *Module, a Array) (xla.Buffer, error) {
	switch a.Role {
	case Count:
		return device.Ints(append(t.phaseEnds, int32(len(t.sizes))), a.Dims...)
	case Data:
		return device.Floats(t.data[a.Index], a.Dims...)
	case Scalars:
		return device.Floats(slices.Concat(t.scalars[a.Index]...), a.Dims...)
	case Contents:
		return device.Floats(slices.Concat(t.starts[a.Index]...)[:product(a.Dims)], a.Dims...)
	}
	ints, floats := slices.Repeat([]int32{examples - 1}, product(a.Dims)), slices.Repeat([]float32{nan}, product(a.Dims))
	for i := range t.loop.Steps * t.loop.Clients {
		step, at := i/t.loop.Clients, i*product(a.Dims[2:])
		switch f := t.feed(step, i%t.loop.Clients); a.Role {
		case Sizes:
			ints[at] = int32(len(f.rows))
		case Rows:
			for j, row := range f.rows {
				ints[at+j] = int32(row)
			}
		default:
			m.Draw(floats[at:], step, len(f.rows), f.Uniform)
		}
	}
	if a.Role.Integer() {
		return device.Ints(ints, a.Dims...)
	}
	return device.Floats(floats, a.Dims...)
}

func requireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// check runs the loop through XLA, and compares each result with those of some engines, to within a fraction of its
// largest value or of 1.
func (t *fixture) check(tb testing.TB, tolerance float64, engines ...engine) {
	tb.Helper()
	m, err := Lower(t.loop)
	requireNoError(tb, err)
	device := xlatest.Client(tb)
	program, err := device.Compile(m.Text)
	requireNoError(tb, err)
	defer program.Free()
	args := make([]xla.Buffer, len(m.Args))
	for i, a := range m.Args {
		args[i], err = t.upload(device, m, a)
		requireNoError(tb, err)
	}
	results, err := program.Run(args...)
	requireNoError(tb, err)

	for e, run := range engines {
		expected := t.expect(run)
		for r, a := range m.Results {
			actual, scale := make([]float32, product(a.Dims)), 1.0
			requireNoError(tb, results[r].Read(actual))
			for _, x := range irtest.ToFloat64(expected[a.Index]) {
				if math.Abs(x) > scale && !math.IsInf(x, 0) {
					scale = math.Abs(x)
				}
			}
			for i, x := range irtest.ToFloat64(expected[a.Index]) {
				if y := float64(actual[i]); math.IsNaN(x) != math.IsNaN(y) || math.Abs(x-y) > tolerance*scale {
					tb.Fatalf("buffer %d %v, element %d: got %v, and engine %d has %v", a.Index, a.Dims, i, y, e, x)
				}
			}
		}
	}
}
