package traced

import (
	"maps"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/internal/operator"
)

func init() {
	for name, f := range map[string]func(graph.Value, ...int) graph.Value{
		"sum": graph.Value.Sum, "mean": graph.Value.Mean, "amax": graph.Value.ReduceMax, "linalg_vector_norm": graph.Value.Norm,
	} {
		operators[name] = func(c call) graph.Value { return f(c.getSelf(), c.getInts("dim")...).Reshape(c.Shape...) }
	}
	maps.Copy(operators, map[string]func(call) graph.Value{
		"_softmax": func(c call) graph.Value { return operator.AlongAxis(c.getSelf(), c.getInt("dim"), graph.Value.Softmax) },
		"_log_softmax": func(c call) graph.Value {
			return operator.AlongAxis(c.getSelf(), c.getInt("dim"), graph.Value.LogSoftmax)
		},
		"cumsum":             func(c call) graph.Value { return operator.CumSum(c.getSelf(), c.getInt("dim")) },
		"argmax":             call.argMax,
		"cross_entropy_loss": func(c call) graph.Value { return c.classLoss(graph.CrossEntropy) },
		"nll_loss_nd": func(c call) graph.Value {
			return c.classLoss(func(scores, labels graph.Value) graph.Value { return scores.TakeAlongAxis(labels).Neg() })
		},
	})
}

func (c call) argMax() graph.Value {
	x := c.getSelf()
	if !c.has("dim") {
		return operator.ArgMax(x.Reshape(multiply(x.Shape())), 0).Reshape(c.Shape...)
	}
	return operator.ArgMax(x, c.getInt("dim")).Reshape(c.Shape...)
}

// The values of the argument reduction, besides that for a sum.
const (
	noReduction = iota
	meanReduction
)

// classLoss applies class weights, the ignored label and the reduction to a loss of scores [n, classes] and labels [n].
func (c call) classLoss(loss func(scores, labels graph.Value) graph.Value) graph.Value {
	scores, labels := c.getSelf(), c.getValue("target")
	scores, labels = operator.MoveAxis(scores, min(1, scores.Rank()-1), -1), labels.Reshape(multiply(labels.Shape()))
	weights := operator.Not(labels.Equal(c.getValue("ignore_index")))
	terms := loss(scores.Reshape(labels.Dim(0), scores.Dim(-1)), labels.Mask(weights)).Mask(weights)
	if c.has("weight") {
		weights = c.getValue("weight").Gather(labels).Mask(weights)
		terms = terms.Mul(weights)
	}
	switch c.getInt("reduction") {
	case noReduction:
		return terms.Reshape(c.Shape...)
	case meanReduction:
		return terms.Sum().Div(weights.Sum().ClampMin(1e-30)) // a batch without labels gives 0, where PyTorch gives NaN
	}
	return terms.Sum()
}
