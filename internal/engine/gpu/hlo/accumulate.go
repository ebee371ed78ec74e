package hlo

import (
	"slices"

	"github.com/starling/starling/internal/engine/ir"
)

// An accumulation is a store such as w − η·(Σab + λw). Written as (w − ηλw) + Σ(−ηa)b, its matmul adds itself to the
// other terms, and no gradient is stored.
type accumulation struct {
	buffer  int32
	product ir.ID
	path    []ir.Edge[ir.ID]
}

// singleUses implements [ir.ExpressionGraph]. A value is fusible into its only user, if they have the same shape.
type singleUses struct {
	nodes     []ir.Node
	useCounts []int
}

func newSingleUses(p *ir.Program) singleUses {
	g := singleUses{p.Nodes, make([]int, len(p.Nodes))}
	for id, isLive := range p.Live() {
		if isLive {
			for _, x := range p.Nodes[id].Inputs() {
				g.useCounts[x]++
			}
		}
	}
	for _, store := range p.Stores {
		g.useCounts[store.Value]++
	}
	return g
}

func (g singleUses) OpOf(id ir.ID) ir.Op { return g.nodes[id].Op }

func (g singleUses) OperandOf(id ir.ID, i int) (operand ir.ID, isFusible, isScalar bool) {
	operand = g.nodes[id].In[i]
	count, power := g.nodes[operand].Shape.Count()
	return operand, g.useCounts[operand] == 1 && g.nodes[operand].Shape == g.nodes[id].Shape, count == 1 && power == 0
}

// findAccumulation matches a store that fills its buffer, and whose matmul's result is larger than its first operand.
func (s *step) findAccumulation(g singleUses, store ir.Store) (a accumulation, found bool) {
	a.buffer = store.Buffer
	if a.product, a.path, found = ir.FindLinearPath[ir.ID](g, store.Value); !found || g.useCounts[store.Value] > 1 {
		return a, false
	}
	product := &s.nodes[a.product]
	count, power := product.Shape.Count()
	return a, (product.Op == ir.MatMul || product.Op == ir.ConvFilterGrad) &&
		power == 0 && count == s.Buffers[s.Bodies[s.body].Buffers[store.Buffer]].Len &&
		s.nodes[product.In[0]].Shape.Size(s.Batch) < count &&
		slices.ContainsFunc(a.path, func(edge ir.Edge[ir.ID]) bool { return s.nodes[edge.Node].Op != ir.Mul })
}

// listOperands returns the values that an accumulation reads.
func (s *step) listOperands(a accumulation) []ir.ID {
	ids := slices.Clone(s.nodes[a.product].Inputs())
	for _, edge := range a.path {
		ids = append(ids, s.nodes[edge.Node].In[1-edge.Operand])
	}
	return ids
}

// accumulate returns the contents of a buffer, which were old, after an accumulation.
func (s *step) accumulate(old tensor, a accumulation) tensor {
	// Each node of the path is rest + factor·product.
	factor, rest, hasRest := s.float(1), s.float(0), false
	isRestOld := false
	for _, edge := range a.path {
		n := &s.nodes[edge.Node]
		in := s.operands(n)
		switch other := in[1-edge.Operand]; {
		case n.Op == ir.Mul:
			factor = s.mul(factor, s.reshape(other, other.dims[0]))
		case n.Op == ir.Sub && edge.Operand == 1:
			factor = s.apply("negate", factor)
		}
		switch in[edge.Operand] = rest; {
		case hasRest || n.Op == ir.Sub && edge.Operand == 0:
			rest, hasRest, isRestOld = s.elementwise(n.Op, in[:2]...), true, false
		case n.Op != ir.Mul:
			other := &s.nodes[n.In[1-edge.Operand]]
			rest, hasRest = in[1-edge.Operand], true
			isRestOld = other.Op == ir.Load && other.Index == a.buffer && other.Shape == n.Shape
		}
	}

	product := &s.nodes[a.product]
	if !isRestOld { // under plain SGD, the matmul is the only pass over the weights
		old = s.store(old, s.broadcast(rest, s.dims(s.active, product.Shape)...), product.Shape)
	}
	// An idle client's product must be 0. A sum over the batch is, because it masks the padding.
	in := s.operands(product)
	if in[0] = s.mul(factor, in[0]); !s.sumsOverBatch(product) {
		in[0], in[1] = s.maskWith(s.isActive(), in[0]), s.maskWith(s.isActive(), in[1])
	}
	sum := s.lower(product, in)
	return s.reshape(s.add(s.reshape(old, s.dims(s.active, product.Shape)...), sum), old.dims...)
}

func (s *step) sumsOverBatch(product *ir.Node) bool {
	first := s.nodes[product.In[0]].Shape
	if product.Op == ir.ConvFilterGrad {
		return first.Dims[0] < 0
	}
	return product.Transposed&ir.TransposeA != 0 && first.Dims[first.Rank-2] < 0
}
