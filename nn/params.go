package nn

import (
	"slices"
	"strings"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/internal/memlimit"
)

// Params are the traced counterpart of [Weights]: named tensors inside a step. They are immutable, so arithmetic
// returns new ones.
type Params struct {
	trace    *Trace
	items    []param
	prefix   string // of the layer that names are relative to, with its dot
	training bool
}

type param struct {
	*Spec
	value graph.Value // with its axes in the order of storage
}

// In returns the params of a layer: p.In("fc1").Get("bias") is p.Get("fc1.bias").
func (p Params) In(layer string) Params {
	p.prefix += layer + "."
	return p
}

// Training reports whether the pass is in training mode, rather than evaluation mode.
func (p Params) Training() bool { return p.training }

// Graph returns the graph that is being traced.
func (p Params) Graph() *graph.Graph { return &p.trace.Graph }

// Has reports whether a tensor has been declared.
func (p Params) Has(name string) bool {
	_, ok := p.find(name)
	return ok
}

// Get returns a tensor that has been declared.
func (p Params) Get(name string) graph.Value {
	item, ok := p.find(name)
	if !ok {
		graph.Failf("Get", "there is no tensor %s%s", p.prefix, name)
	}
	if len(item.Shape) == 4 {
		return item.value.Transpose(0, 3, 1, 2)
	}
	return item.value
}

// Tensor returns a trained tensor, and declares it if this is the network's first trace.
func (p Params) Tensor(name string, init Init, shape ...int) graph.Value {
	return p.Declare(name, Trained, init, shape...)
}

// Declare is [Params.Tensor] for any role.
func (p Params) Declare(name string, role Role, init Init, shape ...int) graph.Value {
	switch item, ok := p.find(name); {
	case ok && !slices.Equal(item.Shape, shape):
		graph.Failf("Tensor", "%s has shape %v, but a layer needs %v", item.Name, item.Shape, slices.Clone(shape))
	case !ok && p.trace.initialize != nil:
		spec := Spec{p.prefix + name, slices.Clone(shape), role, p.trace.component}
		if !isValidShape(shape) {
			graph.Failf("Tensor", "%s has shape %v; it needs from 1 to 2³⁰ elements", spec.Name, spec.Shape)
		}
		t := Tensor{spec, memlimit.MakeSlice[float32]("the tensor "+spec.Name, countElements(shape))}
		p.trace.initialize(t, init)
		p.trace.declared = append(p.trace.declared, t)
	}
	return p.Get(name)
}

func isValidShape(shape []int) bool {
	n := 1.0
	for _, d := range shape {
		n *= float64(max(d, 0))
	}
	return n >= 1 && n <= 1<<30
}

func (p Params) find(name string) (param, bool) {
	is := func(full string) bool {
		return len(full) == len(p.prefix)+len(name) && strings.HasSuffix(full, name) && strings.HasPrefix(full, p.prefix)
	}
	for _, item := range p.items {
		if is(item.Name) {
			return item, true
		}
	}
	for i := range p.trace.Constants.tensors {
		if t := &p.trace.Constants.tensors[i]; is(t.Name) {
			return param{&t.Spec, p.trace.readTensor(*t)}, true
		}
	}
	for i, t := range p.trace.declared {
		if is(t.Name) {
			return param{&p.trace.declared[i].Spec, p.trace.readTensor(t)}, true
		}
	}
	return param{}, false
}

// UpdateBuffer records how a training pass updates a buffer. The update applies to the weights that the step then
// trains, so a buffer reflects the last pass before their optimizer's step.
func (p Params) UpdateBuffer(name string, next func(old graph.Value) graph.Value) {
	m := bufferUpdate{p.prefix + name, next}
	p.trace.bufferUpdates = append(slices.DeleteFunc(p.trace.bufferUpdates, func(o bufferUpdate) bool { return o.name == m.name }), m)
}

// Filter returns the tensors that keep accepts.
func (p Params) Filter(keep func(Spec) bool) Params {
	drop := func(item param) bool { return !keep(*item.Spec) }
	if slices.ContainsFunc(p.items, drop) {
		p.items = slices.DeleteFunc(slices.Clone(p.items), drop)
	}
	return p
}

// Trainable returns the tensors that gradients update.
func (p Params) Trainable() Params { return p.Filter(func(s Spec) bool { return s.Role == Trained }) }

// Part returns the tensors within any of the given layers, by full name.
func (p Params) Part(layers ...string) Params {
	return p.Filter(func(s Spec) bool { return s.Within(layers...) })
}

// Rename is [Weights.Rename] for traced tensors, by full name.
func (p Params) Rename(from, to string) Params {
	p.items = slices.Clone(p.items)
	for i, item := range p.items {
		if rest, ok := strings.CutPrefix(item.Name, from); ok {
			p.items[i].Spec = &Spec{to + rest, item.Shape, item.Role, NoComponent}
		}
	}
	return p
}

// Head returns the head's tensors.
func (p Params) Head() Params { return p.Filter(func(s Spec) bool { return s.Half == Head }) }

// Names returns the tensors' full names, in order.
func (p Params) Names() []string {
	names := make([]string, len(p.items))
	for i, item := range p.items {
		names[i] = item.Name
	}
	return names
}

// With returns p with q's tensors added, or replacing those with the same names.
func (p Params) With(q Params) Params {
	p.items = slices.Clone(p.items)
	for j, item := range q.items {
		if i := p.index(item.Name, j); i >= 0 {
			p.items[i] = item
		} else {
			p.items = append(p.items, item)
		}
	}
	return p
}

// Map applies the elementwise function f to each tensor.
func (p Params) Map(f func(graph.Value) graph.Value) Params {
	return p.Zip(p, func(_ Spec, a, _ graph.Value) graph.Value { return f(a) })
}

// Zip applies the elementwise function f to each tensor of p and the tensor of q with the same name. A tensor that q
// lacks is unchanged.
func (p Params) Zip(q Params, f func(s Spec, a, b graph.Value) graph.Value) Params {
	p.items = slices.Clone(p.items)
	next := 0
	for i, item := range p.items {
		if j := q.index(item.Name, next); j >= 0 {
			p.items[i].value, next = f(*item.Spec, item.value, q.items[j].value), j+1
		}
	}
	return p
}

func (p Params) index(name string, hint int) int {
	return searchFrom(len(p.items), hint, func(i int) bool { return p.items[i].Name == name })
}

// Add returns p + q.
func (p Params) Add(q Params) Params {
	return p.Zip(q, func(_ Spec, a, b graph.Value) graph.Value { return a.Add(b) })
}

// Sub returns p − q.
func (p Params) Sub(q Params) Params {
	return p.Zip(q, func(_ Spec, a, b graph.Value) graph.Value { return a.Sub(b) })
}

// Mul returns p·q, element by element.
func (p Params) Mul(q Params) Params {
	return p.Zip(q, func(_ Spec, a, b graph.Value) graph.Value { return a.Mul(b) })
}

// AddScaled returns p + k·q.
func (p Params) AddScaled(k float64, q Params) Params { return p.Add(q.Scale(k)) }

// Scale returns k·p.
func (p Params) Scale(k float64) Params { return p.Times(p.trace.Scalar(k)) }

// Times returns k·p for a traced scalar k.
func (p Params) Times(k graph.Value) Params { return p.Map(k.Mul) }

// Lerp returns p + t·(q − p).
func (p Params) Lerp(q Params, t graph.Value) Params {
	return p.Zip(q, func(_ Spec, a, b graph.Value) graph.Value { return a.Lerp(b, t) })
}

// Detach returns p as constants, through which no gradient flows.
func (p Params) Detach() Params { return p.Map(graph.Value.Detach) }

// Sum adds f of each trained tensor, and returns a scalar.
func (p Params) Sum(f func(graph.Value) graph.Value) graph.Value {
	sum := p.trace.Scalar(0)
	for _, item := range p.Trainable().items {
		sum = sum.Add(f(item.value).Sum())
	}
	return sum
}

// Dot returns the dot product of the trained tensors that p and q both have, as one vector.
func (p Params) Dot(q Params) graph.Value {
	both := p.Filter(func(s Spec) bool { return q.index(s.Name, 0) >= 0 })
	return both.Mul(q).Sum(func(v graph.Value) graph.Value { return v })
}

// Grad returns the gradient of loss with respect to those of p's trained tensors that it depends on.
func Grad(loss graph.Value, p Params) Params {
	p = p.Trainable()
	wrt := make([]graph.Value, len(p.items))
	for i, item := range p.items {
		wrt[i] = item.value
	}
	items := make([]param, 0, len(wrt))
	for i, g := range graph.Grad(loss, wrt...) {
		if g.Graph() != nil {
			items = append(items, param{p.items[i].Spec, g})
		}
	}
	p.items = items
	return p
}
