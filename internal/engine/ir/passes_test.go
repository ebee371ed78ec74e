package ir_test

import (
	"slices"
	"testing"

	"github.com/starling/starling/internal/engine/ir"
)

func newNode(op ir.Op, shape ir.Shape, in ...ir.ID) ir.Node {
	n := ir.Node{Op: op, Shape: shape}
	copy(n.In[:], in)
	return n
}

func TestEliminateCommonSubexpressions(t *testing.T) {
	shape := ir.ShapeOf(3)
	p := &ir.Program{
		Nodes: []ir.Node{
			0: newNode(ir.Load, shape), 1: newNode(ir.Load, shape),
			2: newNode(ir.Exp, shape, 0), 3: newNode(ir.Exp, shape, 1),
			4: newNode(ir.Uniform, shape), 5: newNode(ir.Uniform, shape),
		},
		Stores: []ir.Store{{Buffer: 1, Value: 3}, {Buffer: 2, Value: 4}, {Buffer: 3, Value: 5}},
	}
	expected := []bool{true, false, true, false, true, true}
	if actual := p.EliminateCommonSubexpressions().Live(); !slices.Equal(actual, expected) {
		t.Errorf("live nodes are %v, expected %v", actual, expected)
	}
	if p.Nodes[3].In[0] != 1 || p.Stores[0].Value != 3 {
		t.Error("the pass modified its input")
	}
}
