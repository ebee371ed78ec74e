package traced

import (
	"math"

	"github.com/starling/starling/graph"
)

// This file recognizes fused operations that modules write out. The nodes that a fusion replaces become dead.

// isTraced reports whether other is a node whose operands have values, which the cut's and its ancestors' lack.
func (c call) isTraced(other call) bool {
	return other.Operator != "" && (c.cut < 0 || other.node != &c.function.Nodes[c.cut])
}

// matchScalar returns the operand of c, if c applies the operator to it and to the given number.
func (c call) matchScalar(operator, name string, number float64) call {
	x, ok := c.Arguments[name].(float64)
	if c.Operator != operator || !ok || math.Abs(x-number) > 1e-7*number || c.has("alpha") && c.Arguments["alpha"] != 1.0 || !c.isTraced(c) {
		return c.toProducer(nil)
	}
	return c.getProducer("self")
}

// match returns the operand self of c, if c is the given operator.
func (c call) match(operator string) call {
	if c.Operator != operator || !c.isTraced(c) {
		return c.toProducer(nil)
	}
	return c.getProducer("self")
}

// fuseRMSNorm recognizes x * rsqrt(x.pow(2).mean(-1, keepdim=True) + eps).
func (c call) fuseRMSNorm() (graph.Value, bool) {
	sum := c.getProducer("other").match("rsqrt")
	eps, _ := sum.Arguments["other"].(float64)
	mean := sum.matchScalar("add", "other", eps)
	if x := mean.match("mean").matchScalar("pow", "exponent", 2); x.node != c.getProducer("self").node || !mean.getFlag("keepdim") {
		return graph.Value{}, false
	}
	if axes := mean.getInts("dim"); len(axes) != 1 || axes[0] != -1 && axes[0] != len(c.Shape)-1 {
		return graph.Value{}, false
	}
	return c.getSelf().RMSNorm(graph.Value{}, eps), true
}

// fuseGELU recognizes 0.5 * x * (1 + tanh(√(2/π) * (x + 0.044715 * x³))).
func (c call) fuseGELU() (graph.Value, bool) {
	half := c.getProducer("self")
	x := half.matchScalar("mul", "other", 0.5)
	sum := c.getProducer("other").matchScalar("add", "other", 1).match("tanh").matchScalar("mul", "other", math.Sqrt(2/math.Pi))
	cubed := sum.getProducer("other").matchScalar("mul", "other", 0.044715).matchScalar("pow", "exponent", 3)
	if sum.match("add").node != x.node || cubed.node != x.node || sum.Arguments["alpha"] != 1.0 {
		return graph.Value{}, false
	}
	return half.getSelf().GELUTanh(), true
}
