package primitive

import "github.com/starling/starling/internal/engine/cpu/kernel"

// A recurrence runs n sequences through t steps. At each step but the first it multiplies the previous step's output,
// of width from, by the weights, which it has packed into panels once for all steps.
type recurrence struct {
	n, t, h  int
	backward bool
	from, to int
	cell     func(s *step)
	weights  operand
}

func newRecurrence(n, t, h, gates int, backward bool, cell func(*step)) *recurrence {
	p := &recurrence{n: n, t: t, h: h, backward: backward, from: h, to: gates * h, cell: cell}
	if backward {
		p.from, p.to = p.to, p.from
	}
	p.weights = newOperand(p.to, p.from, p.from, !backward)
	return p
}

func (p *recurrence) run(r *Runner) {
	if p.n*p.t*p.h == 0 {
		return
	}
	weights := r.args.In[1]
	if p.backward {
		weights = r.args.In[2]
	}
	panels := r.shared.take(roundUpToPanels(p.to) * p.from)
	p.weights.pack(panels, weights[:p.from*p.to:len(weights)], p.to, p.from)
	work := p.n * p.t * p.from * p.to
	r.split(p, r.divide(ceilDiv(p.n, 5), work), work)
}

// part runs a subset of the sequences, in blocks whose scratch stays in cache.
func (p *recurrence) part(r *Runner, s *workspace, i int) {
	first, n := splitRange(p.n, 1, r.pieces, i)
	for end, block := first+n, balancedBlockSize(n, 48); first < end; first += block {
		p.walk(r, s, first, min(block, end-first))
	}
}

func (p *recurrence) walk(r *Runner, s *workspace, first, n int) {
	c := &s.step
	*c = step{args: &r.args, h: p.h, t: p.t, first: first, n: n}
	scratch := func(b *buffer, width int) kernel.View {
		v := matrix(b.take(n*pitch(width)), pitch(width))
		clear(v.Data)
		return v
	}
	c.passed, c.product, c.temp = scratch(&s.a, p.from), scratch(&s.c, p.to), scratch(&s.b, 6*p.h)
	for done := range p.t {
		if done > 0 {
			p.multiply(c, r.shared, done%2 == 0)
		}
		if c.now = done; p.backward {
			c.now = p.t - 1 - done
		}
		p.cell(c)
	}
}

// multiply sets c.product. Steps alternate the order of the panels, so that each starts with those still in cache.
func (p *recurrence) multiply(c *step, panels []float32, reversed bool) {
	width := kernel.TileWidth()
	g := kernel.GEMM{A: c.passed.Data, StrideA: c.passed.Stride, StrideC: c.product.Stride, M: c.n, K: p.from}
	for i, count := 0, ceilDiv(p.to, width); i < count; i++ {
		j := i * width
		if reversed {
			j = (count - 1 - i) * width
		}
		g.B, g.C, g.N = panels[j*p.from:], c.product.Data[j:], min(width, p.to-j)
		g.Run()
	}
}

// A step is a cell's view of n sequences at one time. Its views have rows of whole units of h columns.
type step struct {
	args      *Args
	h, t, now int
	first, n  int
	product   kernel.View // passed times the weights, or zeros at the first step; the cell must not keep it
	passed    kernel.View // what the cell gives to the next product
	temp      kernel.View // six units that start as zeros and last from step to step
}

// at views an operand whose rows have the given number of units, at this time.
func (s *step) at(data []float32, units int) kernel.View {
	return matrix(data[(s.first*s.t+s.now)*units*s.h:], s.t*units*s.h)
}

// outputs views the result and its tape of the given number of units, at this time. An unused tape is scratch memory.
func (s *step) outputs(taped bool, units int) (out, tape kernel.View) {
	if !taped {
		return s.at(s.args.Out, 1), s.temp
	}
	tape = s.at(s.args.Out, units)
	return tape, tape
}

// before views one unit of such an operand at the previous time, or at time 0 a unit of temp that the cell must leave zero.
func (s *step) before(data []float32, units, unit int) kernel.View {
	if s.now == 0 {
		return s.unit(s.temp, 1)
	}
	return matrix(data[((s.first*s.t+s.now-1)*units+unit)*s.h:], s.t*units*s.h)
}

func (s *step) unit(v kernel.View, i int) kernel.View { return matrix(v.Data[i*s.h:], v.Stride) }

// do applies an operation to one unit.
func (s *step) do(op kernel.Op, dst kernel.View, in ...kernel.View) { s.wide(1, op, dst, in...) }

func (s *step) wide(units int, op kernel.Op, dst kernel.View, in ...kernel.View) {
	var v [3]kernel.View
	copy(v[:], in)
	kernel.MapRows(op, s.n, units*s.h, dst, v[0], v[1], v[2])
}
