// Package nn provides a model's weights, layers, losses and the built-in models.
//
// [Weights] are named tensors in memory, which algorithms add and scale between steps. [Params] are the same tensors
// inside a traced step. A layer is a function of Params and a value, such as
//
//	nn.Linear(p.In("fc1"), x, 200)
//
// and the first trace of a [Network] declares the tensors that its layers use. Names, shapes and initial weights are
// those of the equivalent PyTorch module.
package nn

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/starling/starling/internal/engine/residency"
	"github.com/starling/starling/internal/lifetime"
)

// A Role is how a tensor is updated.
type Role uint8

// The roles of a tensor.
const (
	Trained Role = iota // by gradients
	Frozen              // never
	Buffer              // by the forward pass, as a batch norm's running mean is
	Counter             // as a buffer, but it has an integer type
)

// A Component is the part of a [Network] that declared a tensor.
type Component uint8

// The components of a network.
const (
	NoComponent Component = iota // an algorithm's own tensor
	Encoder
	Head
)

// A Spec describes a tensor.
type Spec struct {
	Name  string
	Shape []int // PyTorch's; shared between copies, so immutable
	Role  Role
	Half  Component
}

// A Tensor is one of a set of [Weights].
type Tensor struct {
	Spec
	// Data is row-major, except that a tensor with four axes is stored channels-last, in the order 0, 2, 3, 1.
	Data []float32
}

// Weights are named tensors. Like a slice, a Weights value refers to its storage: methods that select or rename tensors
// return views, and arithmetic works in place, except for [Weights.Plus], [Weights.Minus] and [Weights.Times]. The zero
// value has no tensors.
//
// On a GPU, weights stay on the device until the host reads them. After [Weights.Tensors] or [Weights.Tensor], they stay
// on the host.
type Weights struct {
	tensors   []Tensor
	residency *residency.Table // tracks the tensors that are on a GPU, whose Data is stale

	scope    *lifetime.Scope // of the client task that owns the memory; nil if none does
	isUpdate bool            // it may use tensors that the scope marks as consumed
}

// withTensors returns a view of other tensors with the same residency table and scope.
func (w Weights) withTensors(tensors []Tensor) Weights {
	w.tensors = tensors
	return w
}

// Of returns the given tensors as weights. It does not copy them.
func Of(tensors ...Tensor) Weights { return Weights{tensors: tensors} }

// New returns one trained tensor, with a copy of values, which are row-major. Nil values are zeros.
func New(name string, values []float32, shape ...int) Weights {
	t := Tensor{Spec{Name: name, Shape: shape}, make([]float32, countElements(shape))}
	if values != nil {
		t.SetValues(values)
	}
	return Of(t)
}

// Tensors returns the tensors themselves, in the order of their declaration.
func (w Weights) Tensors() []Tensor {
	w.checkUsable()
	if w.residency != nil {
		for _, t := range w.tensors {
			w.residency.Fetch(t.Data)
		}
	}
	return w.tensors
}

// Tensor returns the tensor with the given name. It panics if there is none.
func (w Weights) Tensor(name string) Tensor {
	i := w.index(name, 0)
	if i < 0 {
		panic(fmt.Errorf("no tensor %s among %v", name, w))
	}
	w.withTensors(w.tensors[i : i+1]).checkUsable()
	w.residency.Fetch(w.tensors[i].Data)
	return w.tensors[i]
}

// WithResidency is for the engine. It returns a view whose arithmetic the table can defer. With nil, the view's host
// data may be stale.
func (w Weights) WithResidency(table *residency.Table) Weights {
	w.residency = table
	return w
}

// Residency is for the engine. It returns the argument of [Weights.WithResidency].
func (w Weights) Residency() *residency.Table { return w.residency }

// Has reports whether there is a tensor with the given name.
func (w Weights) Has(name string) bool { return w.index(name, 0) >= 0 }

// Empty reports whether w has no tensors.
func (w Weights) Empty() bool { return len(w.tensors) == 0 }

// Len returns the number of values in all tensors together.
func (w Weights) Len() (n int) {
	for _, t := range w.tensors {
		n += len(t.Data)
	}
	return n
}

// String lists the tensors' names and shapes.
func (w Weights) String() string {
	names := make([]string, len(w.tensors))
	for i, t := range w.tensors {
		names[i] = fmt.Sprint(t.Name, t.Shape)
	}
	return "{" + strings.Join(names, ", ") + "}"
}

// Clone returns a copy of w in new memory.
func (w Weights) Clone() Weights { return w.Zeros().Set(w) }

// Zeros returns new tensors like w's, all zero.
func (w Weights) Zeros() Weights {
	zeros := w.WithStorage(make([]float32, w.Len()))
	if server := w.residency.FindAdopter(); server != nil {
		for _, t := range zeros.tensors {
			server.Adopt(t.Data)
		}
		zeros.residency = w.residency
	}
	return zeros
}

// WithStorage returns tensors like w's that are consecutive slices of storage, which holds w.Len() values.
func (w Weights) WithStorage(storage []float32) Weights {
	tensors := slices.Clone(w.tensors)
	for i, t := range tensors {
		n := len(t.Data)
		tensors[i].Data, storage = storage[:n:n], storage[n:]
	}
	return Of(tensors...)
}

// Filter returns a view of the tensors that keep accepts.
func (w Weights) Filter(keep func(Spec) bool) Weights {
	drop := func(t Tensor) bool { return !keep(t.Spec) }
	if !slices.ContainsFunc(w.tensors, drop) {
		return w
	}
	return w.withTensors(slices.DeleteFunc(slices.Clone(w.tensors), drop))
}

// Trainable returns a view of the tensors that gradients update.
func (w Weights) Trainable() Weights { return w.Filter(func(s Spec) bool { return s.Role == Trained }) }

// Encoder returns a view of the encoder's tensors.
func (w Weights) Encoder() Weights { return w.Filter(func(s Spec) bool { return s.Half == Encoder }) }

// Head returns a view of the head's tensors.
func (w Weights) Head() Weights { return w.Filter(func(s Spec) bool { return s.Half == Head }) }

// Part returns a view of the tensors within any of the given layers. See [Spec.Within].
func (w Weights) Part(layers ...string) Weights {
	return w.Filter(func(s Spec) bool { return s.Within(layers...) })
}

// Without returns a view of the tensors whose names other lacks.
func (w Weights) Without(other Weights) Weights {
	return w.Filter(func(s Spec) bool { return !other.Has(s.Name) })
}

// Within reports whether the tensor is one of the given names, or lies under one: encoder.fc1.bias is within
// encoder and within encoder.fc1.
func (s Spec) Within(layers ...string) bool {
	return slices.ContainsFunc(layers, func(layer string) bool {
		rest, ok := strings.CutPrefix(s.Name, layer)
		return ok && (rest == "" || rest[0] == '.')
	})
}

// Layer returns the tensor's name without its last part.
func (s Spec) Layer() string { return s.Name[:max(strings.LastIndexByte(s.Name, '.'), 0)] }

// Rename returns a view in which each name that starts with from starts with to instead. The tensors that it
// renames belong to no component of the network.
func (w Weights) Rename(from, to string) Weights {
	tensors := slices.Clone(w.tensors)
	for i, t := range tensors {
		if rest, ok := strings.CutPrefix(t.Name, from); ok {
			tensors[i].Name, tensors[i].Half = to+rest, NoComponent
		}
	}
	return w.withTensors(tensors)
}

// Freeze returns a view in which no tensor is trained.
func (w Weights) Freeze() Weights {
	tensors := slices.Clone(w.tensors)
	for i, t := range tensors {
		if t.Role == Trained {
			tensors[i].Role = Frozen
		}
	}
	return w.withTensors(tensors)
}

// Join returns a view of all the parts' tensors. Where names repeat, the later tensor replaces the earlier.
func Join(parts ...Weights) Weights {
	var all Weights
	for _, part := range parts {
		part.checkUsable()
		all.residency, all.scope, all.isUpdate = residency.Join(all.residency, part.residency), cmp.Or(all.scope, part.scope), all.isUpdate || part.isUpdate
		for j, t := range part.tensors {
			if i := all.index(t.Name, j); i >= 0 {
				all.tensors[i] = t
			} else {
				all.tensors = append(all.tensors, t)
			}
		}
	}
	return all
}

// index returns the index of the named tensor, or -1. It starts the search at hint.
func (w Weights) index(name string, hint int) int {
	return searchFrom(len(w.tensors), hint, func(i int) bool { return w.tensors[i].Name == name })
}

// searchFrom returns an i below n that matches, or -1. Related sets list their tensors in the same order, so starting
// at hint makes pairing them linear.
func searchFrom(n, hint int, match func(i int) bool) int {
	for i := range n {
		if at := (hint + i) % n; match(at) {
			return at
		}
	}
	return -1
}

func countElements(shape []int) int {
	n := 1
	for _, d := range shape {
		n *= d
	}
	return n
}
