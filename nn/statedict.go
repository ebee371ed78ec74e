package nn

import (
	"fmt"
	"maps"
	"slices"
)

// A StateDict describes the entries that the state_dict of a network's PyTorch module has besides the tensors that
// the network declares. The zero value has none.
type StateDict struct {
	Aliases   map[string]string // from each other name of a tied tensor to its declared name
	Constants Weights           // entries that the network does not declare, such as a causal mask

	// convert, if set, first translates the arguments of Reduce from another library's names.
	convert func(w Weights, layers []string) (Weights, []string)
}

// Expand returns a view of w with the aliases of its tensors and the constants, as load_state_dict needs them.
func (d StateDict) Expand(w Weights) Weights {
	var aliases []Tensor
	for _, alias := range slices.Sorted(maps.Keys(d.Aliases)) {
		if name := d.Aliases[alias]; w.Has(name) {
			t := w.Tensor(name)
			t.Name = alias
			aliases = append(aliases, t)
		}
	}
	return Join(w, Join(Of(aliases...), d.Constants).Without(w))
}

// ResolveLayers returns layers, followed by the declared name of each tied tensor that has an alias within them.
func (d StateDict) ResolveLayers(layers ...string) []string {
	resolved := slices.Clone(layers)
	for _, alias := range slices.Sorted(maps.Keys(d.Aliases)) {
		if (Spec{Name: alias}).Within(layers...) {
			resolved = append(resolved, d.Aliases[alias])
		}
	}
	return resolved
}

// Reduce is the inverse of [StateDict.Expand] for the tensors of w within layers, or for all of them if layers is
// nil. It returns w and layers in terms of declared names. Tied entries that differ are an error, and so is an entry
// that differs from its constant.
func (d StateDict) Reduce(w Weights, layers []string) (Weights, []string, error) {
	if d.convert != nil {
		w, layers = d.convert(w, layers)
	}
	selected := w.Filter(func(s Spec) bool { return layers == nil || s.Within(layers...) })
	var tensors []Tensor
	storedNames := map[string]string{} // by declared name
	for _, t := range selected.Tensors() {
		name, isAlias := d.Aliases[t.Name]
		if !isAlias {
			name = t.Name
		}
		switch first, isRepeated := storedNames[name]; {
		case d.Constants.Has(name) && !areEqual(t, d.Constants.Tensor(name)):
			return w, nil, fmt.Errorf("tensor %s is a constant of the network, and has other values there; export the network with these", name)
		case isRepeated && !areEqual(t, w.Tensor(first)):
			return w, nil, fmt.Errorf("tensors %s and %s differ, but the network ties them; remove one, or list one in init_part", first, t.Name)
		case !isRepeated && !d.Constants.Has(name):
			storedNames[name], t.Name = t.Name, name
			tensors = append(tensors, t)
		}
	}
	if layers == nil {
		return Of(tensors...), nil, nil
	}
	reduced := Join(w.Without(selected), Of(tensors...))
	resolved := slices.DeleteFunc(d.ResolveLayers(layers...), func(layer string) bool {
		return reduced.Part(layer).Empty() && !w.Part(layer).Empty() // it held only aliases and constants
	})
	return reduced, resolved, nil
}

func areEqual(a, b Tensor) bool {
	return slices.Equal(a.Shape, b.Shape) && slices.Equal(a.Data, b.Data)
}
