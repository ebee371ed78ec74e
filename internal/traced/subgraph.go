package traced

import (
	"maps"
	"slices"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/nn"
)

// A subgraph is the nodes of a function that compute one node from another, and some of its buffer updates.
type subgraph struct {
	program     *Program
	function    *function
	cut, output int
	live        []int
	updates     []string
}

// inputs are what the leaves of a function read. A subgraph that starts at a cut needs only some of them.
type inputs struct {
	params    nn.Params
	frozen    []nn.Params
	x, y      graph.Value
	arguments [][]float32
}

// An evaluation is the state of one trace of a subgraph.
type evaluation struct {
	*subgraph
	inputs
	graph      *graph.Graph
	values     []graph.Value // by node
	batchStats map[*node]graph.BatchStats
}

// newSubgraph includes the updates that keep accepts, or all of them if it is nil.
func (p *Program) newSubgraph(f *function, cut, output int, keep func(buffer string) bool) *subgraph {
	s, results := &subgraph{program: p, function: f, cut: cut, output: output}, []int{output}
	for _, name := range slices.Sorted(maps.Keys(f.Updates)) {
		if keep == nil || keep(name) {
			s.updates, results = append(s.updates, name), append(results, f.Updates[name].Node)
		}
	}
	s.live, _ = f.topology.Extract(cut, results...)
	return s
}

// listTensors returns the tensors that s reads or updates.
func (s *subgraph) listTensors() map[string]bool {
	names := map[string]bool{}
	for _, i := range s.live {
		if spec := s.function.topology[i].Weight; spec != nil {
			names[spec.Name] = true
		}
	}
	return names
}

// trace returns the output, given the value of the cut if there is one.
func (s *subgraph) trace(in inputs, cut graph.Value) graph.Value {
	e := &evaluation{subgraph: s, inputs: in, graph: in.x.Graph(), values: make([]graph.Value, len(s.function.Nodes)), batchStats: map[*node]graph.BatchStats{}}
	if s.cut >= 0 {
		e.graph, e.values[s.cut] = cut.Graph(), cut.Reshape(s.function.Nodes[s.cut].Shape...)
	}
	for _, i := range s.live {
		e.traceNode(i)
	}
	for _, name := range s.updates {
		in.params.UpdateBuffer(name, func(old graph.Value) graph.Value { return e.traceUpdate(name, old) })
	}
	return e.values[s.output]
}

func (e *evaluation) traceNode(i int) {
	c := call{&e.function.Nodes[i], e}
	defer func() {
		if r := recover(); r != nil {
			if err, ok := r.(*graph.Error); ok {
				err.Op, err.Caller = c.Operator, ""
			}
			panic(r)
		}
	}()
	if e.values[i] = operators[c.Operator](c); !slices.Equal(e.values[i].Shape(), c.Shape) {
		c.failf("its result has shape %v, but in PyTorch %v", e.values[i].Shape(), c.Shape)
	}
}

// traceUpdate returns the next value of a buffer. The weights that a step updates need not be those of its pass, so the
// arithmetic on the buffer is traced again, from old.
func (e *evaluation) traceUpdate(name string, old graph.Value) graph.Value {
	result, isImage := e.function.Updates[name].Node, old.Rank() == 4
	if isImage { // old is in the order of storage
		old = old.Transpose(0, 3, 1, 2)
	}
	saved, isVisited := map[int]graph.Value{}, map[int]bool{}
	var retrace func(i int) (hasChanged bool)
	retrace = func(i int) (hasChanged bool) {
		n, vertex := &e.function.Nodes[i], e.function.topology[i]
		if isVisited[i] || i == e.cut || slices.Min(append([]int{1}, n.Shape...)) < 0 {
			_, hasChanged = saved[i]
			return hasChanged
		}
		isVisited[i] = true
		if vertex.Weight != nil && vertex.Weight.Name == name && n.Arguments["model"] == 0.0 {
			saved[i], e.values[i] = e.values[i], old
			return true
		}
		for _, operand := range vertex.Operands {
			hasChanged = retrace(operand) || hasChanged
		}
		if hasChanged {
			saved[i] = e.values[i]
			e.traceNode(i)
		}
		return hasChanged
	}
	retrace(result)
	next := e.values[result].Detach()
	for i, value := range saved {
		e.values[i] = value
	}
	if isImage {
		return next.Transpose(0, 2, 3, 1)
	}
	return next
}
