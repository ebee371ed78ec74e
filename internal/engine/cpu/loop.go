package cpu

import (
	"math"
	"slices"

	"github.com/starling/starling/internal/engine/cpu/kernel"
	"github.com/starling/starling/internal/engine/cpu/plan"
	"github.com/starling/starling/internal/pool"
)

const (
	partWork = 1 << 15 // minimum number of element operations in a part
	maxParts = 64
)

// A loop runs its whole code on one tile after another.
//
// Consecutive tiles form parts, which workers can share. Where parts would reduce into the same output, each has its
// own partial sums, which are added in order. So the result depends only on the shapes.
type loop struct {
	tiling
	code       []code
	arrays     []array
	registers  int
	reductions []reduction

	parts        int
	tileMultiple int // a part has a multiple of this many tiles
	partials     int // length of one part's sums
}

type array struct {
	plan.Array
	rowStride int
	splat     bool
	partial   int // offset of this array in a part's partial sums; -1 if it has none
}

type code struct {
	plan.Code
	flat bool // the rows of each slot are contiguous, so a tile can be treated as one row
	ends bool // the last of a sequence of elementwise operations, which share one kernel call
}

type reduction struct {
	*array
	op    kernel.Op
	start float32
}

func newLoop(p *plan.Loop) *loop {
	// With an axis of length 1 in front, there is always one for the rows.
	l := &loop{tiling: newTiling(slices.Concat([]int{1}, p.Axes), tileSize(len(p.Code))), registers: p.Registers}
	for _, a := range p.Arrays {
		a.Strides = slices.Concat([]int{0}, a.Strides)
		l.arrays = append(l.arrays, array{a, a.Strides[l.rowAxis], a.Strides[len(p.Axes)] == 0, -1})
	}
	for i, c := range p.Code {
		flat := !l.isStrided(c.Out) && !slices.ContainsFunc(c.In[:], l.isStrided)
		l.code = append(l.code, code{c, flat, i+1 == len(p.Code) || p.Code[i+1].IsReduction})
		if c.IsReduction {
			f := reduction{&l.arrays[c.Out], kernel.Add, 0}
			if c.Op == kernel.Max {
				f.op, f.start = kernel.Max, float32(math.Inf(-1))
			}
			l.reductions = append(l.reductions, f)
		}
	}
	l.partition()
	return l
}

// partition chooses the parts. If a reduction keeps the outermost tiled axis, parts are aligned to its tiles.
func (l *loop) partition() {
	l.parts, l.tileMultiple = min(l.extent*len(l.code)/partWork, maxParts), 1
	outer := max(slices.IndexFunc(l.axes, func(c axisSplit) bool { return c.count > 1 }), 0)
	for _, f := range l.reductions {
		if f.Strides[outer] != 0 {
			l.tileMultiple = l.tiles / l.axes[outer].count
		} else {
			f.partial = l.partials
			l.partials += plan.Aligned(f.Len)
		}
	}
	const overhead = 16 // the loop has this many times more indices than the parts have sums
	l.parts = max(1, min(l.parts, l.tiles/l.tileMultiple, l.extent/(1+overhead*l.partials)))
}

// start returns the first tile of a part.
func (l *loop) start(part int) int { return l.tiles / l.tileMultiple * part / l.parts * l.tileMultiple }

// isStrided reports whether a slot is neither a scalar nor contiguous within a tile.
func (l *loop) isStrided(slot int) bool {
	if slot >= len(l.arrays) {
		return false
	}
	a := l.arrays[slot]
	return a.splat && a.rowStride != 0 || !a.splat && a.rowStride != l.cols().len
}

// A loopRunner is an executor's state for running loops.
type loopRunner struct {
	*loop
	spaces     [][]float32
	sums       []float32   // of each part
	workspaces []workspace // for each worker
}

func (l *loop) run(m *Executor) {
	r := l.begin(m)
	if l.parts == 1 {
		r.Do(m.worker, 0)
		return
	}
	m.worker.Split(l.parts, r)
	r.addSums(m)
}

// begin prepares m's runner for l, and initializes the results of the reductions.
func (l *loop) begin(m *Executor) *loopRunner {
	r := &m.loopRunner
	r.loop, r.spaces = l, m.spaces
	ensureLength(&r.workspaces, m.worker.PoolSize())
	for _, f := range l.reductions {
		f.reset(m.at(f.Ref))
	}
	if l.parts > 1 {
		ensureLength(&r.sums, l.parts*l.partials)
	}
	return r
}

// resetSums initializes the partial sums of a part.
func (r *loopRunner) resetSums(part int) {
	for _, f := range r.reductions {
		if f.partial >= 0 {
			f.reset(r.sums[part*r.partials+f.partial:][:f.Len])
		}
	}
}

// addSums reduces the partial sums of all parts into the results.
func (r *loopRunner) addSums(m *Executor) {
	for _, f := range r.reductions {
		if f.partial >= 0 {
			each := kernel.View{Data: r.sums[f.partial:], Stride: r.partials}
			kernel.Reduce(f.op, r.parts, f.Len, kernel.View{Data: m.at(f.Ref)}, each, kernel.View{})
		}
	}
}

func (f reduction) reset(sums []float32) {
	if f.start == 0 {
		clear(sums)
	} else {
		kernel.Fill(sums, f.start)
	}
}

// Do runs the tiles of one part.
func (r *loopRunner) Do(w *pool.Worker, part int) {
	l, b := r.loop, &r.workspaces[w.Index()]
	first, end := 0, l.tiles
	if l.parts > 1 {
		first, end = l.start(part), l.start(part+1)
		r.resetSums(part)
	}
	b.setUp(l)
	index := b.index[:len(l.axes)]
	for tile := first; tile < end; tile++ {
		rows, cols := l.locate(index, tile)
		r.runTile(b, part, index, rows, cols)
	}
}

// runTile runs the code on the tile of a part that starts at index.
func (r *loopRunner) runTile(b *workspace, part int, index []int, rows, cols int) {
	for i := range r.arrays {
		a := &r.arrays[i]
		data, offset := r.spaces[a.Space], a.Offset
		if r.parts > 1 && a.partial >= 0 {
			data, offset = r.sums, part*r.partials+a.partial
		}
		for j, at := range index {
			offset += at * a.Strides[j]
		}
		b.slots[i].Data = data[offset:]
	}
	b.interpret(r.code, rows, cols)
}

// A workspace is one worker's scratch memory for running tiles.
type workspace struct {
	slots     []kernel.View
	mappings  []kernel.Mapping // the loop's code, on these slots
	index     []int
	registers []float32
}

// setUp initializes what is the same for every tile of l.
func (b *workspace) setUp(l *loop) {
	ensureLength(&b.slots, len(l.arrays)+l.registers)
	ensureLength(&b.mappings, len(l.code))
	ensureLength(&b.index, len(l.axes))
	registerSize := plan.Aligned(l.area())
	ensureLength(&b.registers, l.registers*registerSize)
	for i := range l.arrays {
		b.slots[i].Stride, b.slots[i].Splat = l.arrays[i].rowStride, l.arrays[i].splat
	}
	for i := range l.registers {
		v := &b.slots[len(l.arrays)+i]
		v.Data, v.Stride, v.Splat = b.registers[i*registerSize:], l.cols().step, false
	}
	for i := range l.code {
		c, m := &l.code[i], &b.mappings[i]
		m.Op, m.Dst, m.A, m.B, m.C = c.Op, &b.slots[c.Out], &b.slots[c.In[0]], &b.slots[c.In[1]], &b.slots[c.In[2]]
		if m.Next = nil; !c.ends {
			m.Next = &b.mappings[i+1]
		}
	}
}

func (b *workspace) interpret(code []code, rows, cols int) {
	pending := 0 // the first code that has not run
	for i := range code {
		c, m := &code[i], &b.mappings[i]
		if m.Rows, m.Cols = rows, cols; c.flat {
			m.Rows, m.Cols = 1, rows*cols
		}
		switch {
		case c.IsReduction && c.Op == kernel.Mul:
			kernel.Reduce(kernel.Add, m.Rows, m.Cols, *m.Dst, *m.A, *m.B)
		case c.IsReduction:
			kernel.Reduce(c.Op, m.Rows, m.Cols, *m.Dst, *m.A, kernel.View{})
		case c.ends:
			b.mappings[pending].Run()
		default:
			continue
		}
		pending = i + 1
	}
}
