package hlo

import (
	"fmt"
	"slices"

	"github.com/starling/starling/internal/engine/ir"
)

// A lowering holds the state of lowering one loop.
type lowering struct {
	Loop
	*builder
	module   Module
	params   []tensor // for module.Args
	maxDraws int      // in a step
	carried  []int    // the buffers that some body stores to
	recorded []int    // the buffers that end with Record
	active   int      // the clients of the phase that is being written
}

// Lower returns the module that runs the loop.
func Lower(loop Loop) (*Module, error) {
	if err := loop.check(); err != nil {
		return nil, err
	}
	l := &lowering{Loop: loop, builder: &builder{precision: loop.Precision}, module: Module{batch: loop.Batch}, active: loop.Clients}
	l.analyzeBodies()
	results := l.results(l.run())
	l.yield("func", results...)
	l.finish(results)
	if l.err != nil {
		return nil, l.err
	}
	return &l.module, nil
}

func (l Loop) check() error {
	if len(l.Bodies) == 0 || min(l.Clients, l.Batch, l.Steps) < 1 || l.Steps%len(l.Bodies) != 0 {
		return fmt.Errorf("hlo: %d clients cannot take %d steps of %d examples with %d bodies", l.Clients, l.Steps, l.Batch, len(l.Bodies))
	}
	for _, body := range l.Bodies {
		p := body.Program
		for id, live := range p.Live() {
			switch n := &p.Nodes[id]; {
			case !live:
			case n.Op == ir.Input && l.Examples < 1:
				return fmt.Errorf("hlo: input %d has no examples", n.Index)
			case n.Op == ir.Load && n.Shape.Size(1) > l.Buffers[body.Buffers[n.Index]].Len:
				return fmt.Errorf("hlo: buffer %d is too short for the shape %v", body.Buffers[n.Index], n.Shape)
			case n.Op > ir.MatMul && slices.ContainsFunc(append([]ir.ID{ir.ID(id)}, n.Inputs()...), func(x ir.ID) bool {
				return slices.Min(p.Nodes[x].Shape.Dims[1:]) < 0
			}):
				return fmt.Errorf("on a GPU, %v takes the batch as its first axis only; found %v", n.Op, p.Nodes[n.In[0]].Shape)
			}
		}
		for _, s := range p.Stores {
			if shape, capacity := p.Nodes[s.Value].Shape, l.Buffers[body.Buffers[s.Buffer]].Len; shape.Size(l.Batch) > capacity {
				return fmt.Errorf("hlo: %v does not fit in %d elements for a batch of %d", shape, capacity, l.Batch)
			}
		}
	}
	return nil
}

// analyzeBodies finds what the bodies draw and store.
func (l *lowering) analyzeBodies() {
	for _, body := range l.Bodies {
		var draws []ir.Shape
		total := 0
		for id, live := range body.Program.Live() {
			if n := &body.Program.Nodes[id]; live && n.Op == ir.Uniform {
				draws, total = append(draws, n.Shape), total+n.Shape.Size(l.Batch)
			}
		}
		l.module.draws, l.maxDraws = append(l.module.draws, draws), max(l.maxDraws, total)
		for _, s := range body.Program.Stores {
			l.carried = append(l.carried, body.Buffers[s.Buffer])
		}
	}
	slices.Sort(l.carried)
	l.carried = slices.Compact(l.carried)
	for i, b := range l.Buffers {
		if b.End == Record {
			l.recorded = append(l.recorded, i)
		}
	}
}

// arg returns an argument of the module, which it adds on first use.
func (l *lowering) arg(role Role, index int, dims ...int) tensor {
	i := slices.IndexFunc(l.module.Args, func(a Array) bool { return a.Role == role && a.Index == index })
	if i >= 0 {
		return l.params[i]
	}
	t := l.newTensor(f32, dims, nil)
	if role.Integer() {
		t.elem = i32
	}
	l.module.Args, l.params = append(l.module.Args, Array{Role: role, Index: index, Dims: dims}), append(l.params, t)
	return t
}

// A state is what passes from step to step: the contents of the carried buffers, then the records of the logged.
type state []tensor

// contents returns what a buffer holds, as [clients or 1, Len].
func (l *lowering) contents(s state, buffer int) tensor {
	if i, ok := slices.BinarySearch(l.carried, buffer); ok && i < len(s) {
		return s[i]
	}
	switch b := l.Buffers[buffer]; b.Start {
	case Own:
		return l.narrow(l.arg(Contents, buffer, l.Clients, b.Len))
	case Common:
		return l.reshape(l.arg(Contents, buffer, b.Len), 1, b.Len)
	default:
		return l.zeros(1, b.Len)
	}
}

// perClient gives x, whose first axis may have length 1, a row for each active client.
func (l *lowering) perClient(x tensor) tensor {
	return l.broadcast(x, replaceAxis(x.dims, 0, l.active)...)
}

// narrow returns the active clients' rows of x.
func (l *lowering) narrow(x tensor) tensor { return l.slice(x, 0, 0, l.active) }

// run writes all the steps, and returns the state after them.
func (l *lowering) run() state {
	var start state
	for _, i := range l.carried {
		start = append(start, l.perClient(l.contents(nil, i)))
	}
	for _, i := range l.recorded {
		start = append(start, l.zeros(l.Steps, l.Clients, l.Buffers[i].Len))
	}
	if l.Steps == len(l.Bodies) {
		return l.iteration(l.integer(0), start)
	}
	from, ends := l.integer(0), l.apply("divide", l.arg(Count, 0, 1+len(l.Narrowing)), l.integer(len(l.Bodies)))
	for phase, clients := range append([]int{l.Clients}, l.Narrowing...) {
		to := l.reshape(l.slice(ends, 0, phase, 1))
		start, from = l.phase(clients, from, to, start), to
	}
	return start
}

// phase writes some iterations of the first clients.
func (l *lowering) phase(clients int, from, to tensor, before state) state {
	l.active = clients
	defer func() { l.active = l.Clients }()
	narrowed := slices.Clone(before)
	for i := range l.carried {
		narrowed[i] = l.narrow(before[i])
	}
	after := l.repeat(from, to, narrowed, l.iteration)
	if clients < l.Clients {
		for i := range l.carried {
			after[i] = l.overwrite(before[i], l.integer(0), after[i])
		}
	}
	return after
}

// iteration writes one step of each body.
func (l *lowering) iteration(iteration tensor, s []tensor) []tensor {
	for body := range l.Bodies {
		number := l.add(l.mul(iteration, l.integer(len(l.Bodies))), l.integer(body))
		s = l.step(body, number, s)
		for i, buffer := range l.recorded {
			record := &s[len(l.carried)+i]
			*record = l.set(*record, number, l.perClient(l.contents(s, buffer)))
		}
	}
	return s
}

func (l *lowering) results(s state) (results []tensor) {
	for i, b := range l.Buffers {
		var t tensor
		switch b.End {
		case Drop:
			continue
		case Keep:
			t = l.perClient(l.contents(s, i))
		case Record:
			t = s[len(l.carried)+slices.Index(l.recorded, i)]
		case Total:
			t = l.reshape(l.sum(l.perClient(l.contents(s, i)), 0), b.Len)
		}
		results, l.module.Results = append(results, t), append(l.module.Results, Array{Role: Contents, Index: i, Dims: t.dims})
	}
	return results
}

// finish writes the signature around the operations, now that the arguments are known.
func (l *lowering) finish(results []tensor) {
	m := &l.module
	m.Bytes = l.memory.peak() * 5 / 4 // for the copies that the compiler adds
	aliases := map[int]int{}
	for i, a := range m.Args {
		if a.Role != Data {
			m.Bytes += bytesOf(a.Dims)
		}
		result := slices.IndexFunc(m.Results, func(r Array) bool { return r.Index == a.Index })
		if a.Role == Contents && l.Buffers[a.Index].Start == Own && l.Buffers[a.Index].End == Keep {
			aliases[i], m.Args[i].IsAliased = result, true
		}
	}
	m.Text = l.formatModule(l.params, results, aliases)
}
