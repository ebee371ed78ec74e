package onnx

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/nn"
)

func init() {
	operators["LayerNormalization"] = func(n node) *value { return n.normalizeLastAxes(newLayerNorm) }
	operators["RMSNormalization"] = func(n node) *value { return n.normalizeLastAxes(newRMSNorm) }
	operators["InstanceNormalization"] = node.instanceNorm
	operators["GroupNormalization"] = func(n node) *value {
		return n.emitWithAffine(n.newGroupNorm(n.in(0), attr(n, "num_groups", 0)))
	}
	operators["BatchNormalization"] = node.batchNorm
}

// A normalization is a fused operation whose optional weight and bias have one element for each index of an axis.
type normalization struct {
	run                 func(x, weight, bias graph.Value) graph.Value
	input, weight, bias *value
	axis                int
	acceptsBias         bool
}

func newLayerNorm(x *value, eps float64) normalization {
	run := func(x, weight, bias graph.Value) graph.Value { return x.LayerNorm(weight, bias, eps) }
	return normalization{run: run, input: x, axis: x.rank() - 1, acceptsBias: true}
}

func newRMSNorm(x *value, eps float64) normalization {
	run := func(x, weight, _ graph.Value) graph.Value { return x.RMSNorm(weight, eps) }
	return normalization{run: run, input: x, axis: x.rank() - 1}
}

func (n node) newGroupNorm(x *value, groupCount int) normalization {
	eps := attr(n, "epsilon", 1e-5)
	run := func(x, weight, bias graph.Value) graph.Value {
		return x.GroupNorm(weight, bias, groupCount, eps)
	}
	return normalization{run: run, input: x, axis: x.axis(1), acceptsBias: true}
}

func (c *compiler) emitNormalization(norm normalization) *value {
	x := norm.input
	c.rejectBatchAxis(x, axesFrom(x, norm.axis)...)
	operands := []*value{x}
	for _, optional := range []*value{norm.weight, norm.bias} {
		if optional != nil {
			operands = append(operands, c.reshape(optional, []int{x.shape[norm.axis]}))
		}
	}
	if slices.ContainsFunc(operands[1:], (*value).isBatched) {
		failf("its scale or bias depends on the data")
	}
	y := c.emit(x.batchAxis, func(_ nn.Params, in []graph.Value) graph.Value {
		var weight, bias graph.Value
		if norm.weight != nil {
			weight = in[1]
		}
		if norm.bias != nil {
			bias = in[len(in)-1]
		}
		return norm.run(in[0], weight, bias)
	}, operands...)
	y.normalization = &norm
	return y
}

// getAffine returns the node's inputs 1 and 2, a scale and a bias. Each is nil if it has no effect.
func (n node) getAffine() (weight, bias *value) {
	if !n.in(1).isFilledWith(1) {
		weight = n.in(1)
	}
	if n.hasInput(2) && !n.in(2).isFilledWith(0) {
		bias = n.in(2)
	}
	return weight, bias
}

func (n node) emitWithAffine(norm normalization) *value {
	norm.weight, norm.bias = n.getAffine()
	return n.emitNormalization(norm)
}

func (n node) normalizeLastAxes(create func(x *value, eps float64) normalization) *value {
	x := n.in(0)
	axis := x.axis(attr(n, "axis", -1))
	rows := n.reshape(x, append(extendRank(x.shape[:axis], 1), countElements(x.shape[axis:])))
	return n.reshape(n.emitWithAffine(create(rows, attr(n, "epsilon", 1e-5))), x.shape)
}

func (n node) instanceNorm() *value {
	x := n.in(0)
	// PyTorch exports a group norm as the instance norm of a reshaped value. Normalizing the original value keeps it
	// channels-last.
	images, groupCount := x.source, x.shape[x.axis(1)]
	weight, bias := n.getAffine()
	if weight != nil || bias != nil || images == nil || images.rank() < 3 || images.shape[0] != x.shape[0] || images.shape[1]%max(groupCount, 1) != 0 {
		images = x
	}
	return n.reshape(n.emitWithAffine(n.newGroupNorm(images, groupCount)), x.shape)
}

// checkBatchNorms requires each batch norm to have stored statistics of its own. It runs before lowering, where
// computed statistics would fail for mixing examples.
func (c *compiler) checkBatchNorms() error {
	isUsed := map[string]bool{}
	for _, n := range c.Nodes {
		if n.Op != "BatchNormalization" || len(n.Inputs) < 4 {
			continue
		}
		mean := cmp.Or(c.references[n.Inputs[3]], n.Inputs[3])
		if c.stored[mean] == nil {
			return fmt.Errorf("the batch norm in node %q has no running statistics in the file; give it track_running_stats=True", getNodeName(n))
		}
		if isUsed[mean] {
			c.reject("node %q calls a batch norm again, but %s would follow only one call; give each call its own batch norm", getNodeName(n), mean)
		}
		isUsed[mean] = true
	}
	return nil
}

// resolveName returns the name under which the file stores an input.
func (n node) resolveName(slot int) string {
	n.in(slot)
	return cmp.Or(n.references[n.proto.Inputs[slot]], n.proto.Inputs[slot])
}

// batchNorm uses batch statistics in training only, whichever mode the network was exported in.
func (n node) batchNorm() *value {
	x, scale, shift := n.in(0), n.in(1), n.in(2)
	mean, variance := n.resolveName(3), n.resolveName(4)
	statistics := []*value{n.value(mean), n.value(variance)}
	for _, v := range statistics {
		if w := n.steps[v.step].weight; w == nil || w.Role != nn.Buffer || !x.isBatched() {
			failf("it needs a batch, and running statistics that are stored in the file")
		}
	}
	n.rejectBatchAxis(x, axesFrom(x, 1)...)
	// The file lacks the counter, and load_state_dict needs it.
	r := nn.RunningStats{Mean: mean, Var: variance, Count: getCounterName(mean), Momentum: 1 - attr(n, "momentum", 0.9), Eps: attr(n, "epsilon", 1e-5)}
	if r.Momentum <= 0 || r.Momentum >= 1 {
		n.reject("the batch norm in node %q has momentum %v, which is also how PyTorch exports momentum=None; "+
			"give it a momentum between 0 and 1, such as 0.1", getNodeName(n.proto), r.Momentum)
	}
	n.batchNormCount++
	return n.emit(x.batchAxis, func(p nn.Params, in []graph.Value) graph.Value {
		return nn.ApplyBatchNorm(p, in[0], in[1], in[2], r)
	}, append([]*value{x, n.reshape(scale, x.shape[1:2]), n.reshape(shift, x.shape[1:2])}, statistics...)...)
}
