package plan

import (
	"slices"

	"github.com/starling/starling/internal/engine/ir"
)

// A bufferAllocator assigns memory to values, step by step, and emits the instructions.
type bufferAllocator struct {
	*graph
	plan  Plan
	arena arena
}

func (g *graph) assignBuffers(steps []*step) *Plan {
	// A value that cannot be computed in its buffer is copied there after all other steps.
	for _, s := range g.stores {
		if !g.canWriteInPlace(s.value) {
			last := copyOf(s.value)
			last.target, s.value.target = s.value.target, nil
			last.step = &step{nodes: []*node{last}, grid: grid{1, last.size}, time: len(steps) + 1}
			steps = append(steps, last.step)
		}
	}
	p := bufferAllocator{graph: g}
	for _, s := range steps {
		for _, n := range s.nodes {
			for x := range n.reads() {
				x.lastUse = n
			}
		}
	}
	p.assignSources()
	for len(steps) > 0 {
		count := 1
		if len(steps) > 1 && steps[1].isEpilogue {
			count = 2
		}
		p.emit(steps[:count])
		steps = steps[count:]
	}
	p.plan.Arena = p.arena.size
	return &p.plan
}

// canWriteInPlace reports whether n can overwrite its target buffer without invalidating a read of the old contents.
func (g *graph) canWriteInPlace(n *node) bool {
	for _, reader := range g.readers[n.target.buffer] {
		if reader.step.time < n.step.time {
			continue
		}
		if reader.step != n.step || reader.order > n.order || n.kind == reduction {
			return false
		}
		// Within a step, only the element that is being written may be read.
		for _, x := range reader.in {
			if x.node != nil && x.is(ir.Load) && int(x.Index) == n.target.buffer && (n.kind != elementwise || !x.dense()) {
				return false
			}
		}
	}
	return true
}

func (p *bufferAllocator) assignSources() {
	for _, n := range p.nodes {
		switch {
		case n.is(ir.Load):
			n.ref = Ref{Buffers + int(n.Index), 0, n.size}
		case n.is(ir.Scalar):
			n.ref = Ref{Scalars, int(n.Index), 1}
		case n.is(ir.Const):
			n.ref = Ref{Constants, len(p.plan.Constants), 1}
			p.plan.Constants = append(p.plan.Constants, n.Value)
		}
	}
	p.plan.Inputs = make([]Ref, len(p.inputs))
	for i, n := range p.inputs {
		if n != nil {
			n.ref = p.arena.allocate(n.size)
			p.plan.Inputs[i] = n.ref
		}
	}
}

// emit adds the instruction of one step, or of a matmul and its epilogue.
func (p *bufferAllocator) emit(steps []*step) {
	for _, s := range steps {
		p.assignResults(s, steps[0].nodes[0])
	}
	if first := steps[0]; first.nodes[0].kind != call {
		p.plan.Instrs = append(p.plan.Instrs, loopOf(first))
	} else {
		c := callOf(first)
		if len(steps) > 1 {
			c.Epilogue = loopOf(steps[1])
		}
		p.plan.Instrs = append(p.plan.Instrs, c)
	}
	for _, s := range steps {
		for _, n := range s.nodes {
			for x := range n.reads() {
				if x.lastUse == n && !x.isOverwritten {
					p.arena.release(x.ref)
				}
			}
		}
	}
}

// assignResults gives memory to the values that outlive s. first is the first node of the instruction.
func (p *bufferAllocator) assignResults(s *step, first *node) {
	var dead []*node // arrays that a loop has read for the last time
	for _, n := range s.nodes {
		for x := range n.reads() {
			isMatMulOperand := s.isEpilogue && first.step.reads(x.node)
			if x.lastUse == n && x.ref.Space == Arena && x.ref.Len == n.extent() && x.step != s && !isMatMulOperand && !slices.Contains(dead, x.node) {
				dead = append(dead, x.node)
			}
		}
		switch last := len(dead) - 1; {
		case n.target != nil && p.canWriteInPlace(n):
			n.ref = Ref{Buffers + n.target.buffer, 0, n.size}
		case n.lastUse.step == s:
		case n.kind == elementwise && n.size >= largeArraySize && last >= 0: // writing in place saves fetching cold memory
			n.ref, dead[last].isOverwritten, dead = dead[last].ref, true, dead[:last]
		case (n.is(ir.Rescale) || n.is(ir.RescaleInputGrad)) && slices.Contains(dead, n.in[0].node):
			n.ref, n.in[0].isOverwritten = n.in[0].ref, true
		default:
			n.ref = p.arena.allocate(n.size)
		}
	}
}

func callOf(s *step) *Call {
	ref := func(n *node) Ref {
		if n == nil {
			return Ref{}
		}
		return n.ref
	}
	n := s.nodes[0]
	c := &Call{Operation: *n.Operation, Out: n.ref, Bias: ref(n.bias), ReLU: n.relu, Accumulator: ref(n.accumulator), Alpha: ref(n.alpha)}
	for i, x := range n.in {
		c.In[i] = ref(x.node)
	}
	for _, output := range s.nodes[1:] {
		if output.placements == nil {
			c.Results[output.resultIndex].Ref = output.ref
		}
		for i, p := range output.placements {
			c.Results[p.resultIndex] = Result{output.ref, p.Layout, output.isPadded && i == 0}
		}
	}
	return c
}

// loopOf writes the code of a step. Values that have no memory pass through registers.
func loopOf(s *step) *Loop {
	l, slots := &Loop{Axes: s.grid.axes()}, make(map[operand]int)
	for _, n := range s.nodes {
		for _, x := range [...]operand{n.in[0], n.in[1], n.in[2], {n, n.reduced}} {
			if _, isListed := slots[x]; x.node != nil && x.ref.Len > 0 && !isListed {
				slots[x] = len(l.Arrays)
				l.Arrays = append(l.Arrays, Array{x.ref, s.grid.strides(x.broadcastPattern)})
			}
		}
	}
	var free []int // registers
	for _, n := range s.nodes {
		c := Code{Op: n.fn, IsReduction: n.kind == reduction}
		for i, x := range n.in[:len(c.In)] {
			if c.In[i] = c.In[0]; x.node != nil {
				c.In[i] = slots[x]
			}
		}
		for i, x := range n.in[:len(c.In)] {
			if x.node != nil && x.ref.Len == 0 && x.lastUse == n && !slices.Contains(c.In[:i], c.In[i]) {
				free = append(free, c.In[i])
			}
		}
		out := operand{n, n.reduced}
		switch last := len(free) - 1; {
		case n.ref.Len > 0:
		case last >= 0:
			slots[out], free = free[last], free[:last]
		default:
			slots[out] = len(l.Arrays) + l.Registers
			l.Registers++
		}
		c.Out = slots[out]
		l.Code = append(l.Code, c)
	}
	return l
}

// Aligned rounds a number of elements up to a multiple of the cache line.
func Aligned(n int) int { return (n + 15) &^ 15 }

// An arena allocates ranges of the working memory by first fit.
type arena struct {
	used []Ref // by offset
	size int
}

func (a *arena) allocate(n int) Ref {
	i, offset := 0, 0
	for ; i < len(a.used) && a.used[i].Offset < offset+n; i++ {
		offset = Aligned(a.used[i].Offset + a.used[i].Len)
	}
	r := Ref{Arena, offset, n}
	a.used = slices.Insert(a.used, i, r)
	a.size = max(a.size, offset+n)
	return r
}

// release frees r, if it is in the arena.
func (a *arena) release(r Ref) {
	i, found := slices.BinarySearchFunc(a.used, r.Offset, func(used Ref, offset int) int { return used.Offset - offset })
	if found && a.used[i] == r {
		a.used = slices.Delete(a.used, i, i+1)
	}
}
