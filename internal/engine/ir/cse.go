package ir

import "slices"

// An Interner holds one value for each distinct key. With expressions as keys, it eliminates common subexpressions.
type Interner[K comparable, V any] map[K]V

// Intern returns the value of key, which create makes on the first call.
func (t Interner[K, V]) Intern(key K, create func() V) V {
	value, found := t[key]
	if !found {
		value = create()
		t[key] = value
	}
	return value
}

// Expression returns node id in a form that equals that of another node only if the two can share a value.
// Each Uniform draws its own numbers, so it has its id as Index.
func (p *Program) Expression(id ID) Node {
	n := p.Nodes[id]
	if n.Op == Uniform {
		n.Index = int32(id)
	}
	return n
}

// EliminateCommonSubexpressions returns the nodes and stores of p with each use of a duplicate node redirected to its
// first occurrence. Ids do not change, and the duplicates become dead.
func (p *Program) EliminateCommonSubexpressions() *Program {
	q := &Program{Nodes: slices.Clone(p.Nodes), Stores: slices.Clone(p.Stores)}
	known, first := Interner[Node, ID]{}, make([]ID, len(q.Nodes))
	for id := range ID(len(q.Nodes)) {
		n := &q.Nodes[id]
		for i, x := range n.Inputs() {
			n.In[i] = first[x]
		}
		first[id] = known.Intern(q.Expression(id), func() ID { return id })
	}
	for i, s := range q.Stores {
		q.Stores[i].Value = first[s.Value]
	}
	return q
}
