package traced

import (
	"maps"
	"slices"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/internal/operator"
)

func init() {
	maps.Copy(operators, map[string]func(call) graph.Value{
		"linear": call.linear, "matmul": call.matMul, "embedding": call.embedding,
		"layer_norm": call.layerNorm, "rms_norm": call.layerNorm, "batch_norm": call.batchNorm,
		"group_norm": func(c call) graph.Value {
			return c.getValue("input").GroupNorm(c.getOptional("weight"), c.getOptional("bias"), c.getInt("num_groups"), c.getFloat("eps"))
		},
		"update_running_mean": func(c call) graph.Value {
			return c.batchStats[c.getProducer("result").node].UpdateMean(c.getSelf(), c.getFloat("momentum"))
		},
		"update_running_var": func(c call) graph.Value {
			return c.batchStats[c.getProducer("result").node].UpdateVariance(c.getSelf(), c.getFloat("momentum"))
		},
		"lstm": call.recurrence, "gru": call.recurrence,
		"lstm.1": call.lastHiddenState, "gru.1": call.lastHiddenState, "lstm.2": call.lastCellState,
	})
}

func (c call) linear() graph.Value {
	weight := c.getValue("weight")
	if weight.Rank() > 1 {
		weight = weight.Transpose()
	}
	y := multiplyMatrices(c.getValue("input"), weight).Reshape(c.Shape...)
	if c.has("bias") {
		return y.Add(c.getValue("bias"))
	}
	return y
}

func (c call) matMul() graph.Value {
	if y, ok := c.fuseAttention(c.getValue("other")); ok {
		return y
	}
	return multiplyMatrices(c.getSelf(), c.getValue("other")).Reshape(c.Shape...)
}

// multiplyMatrices is NumPy's matmul, except that the axis that it adds to a vector stays.
func multiplyMatrices(a, b graph.Value) graph.Value {
	if b.Rank() == 1 {
		b = b.Unsqueeze(1)
	}
	if b.Rank() <= 2 {
		return a.MatMul(b)
	}
	if a.Rank() == 1 {
		a = a.Unsqueeze(0)
	}
	stack := a.Sum(-1).Unsqueeze(-1).Add(b.Sum(-2).Unsqueeze(-2)).Shape() // only the shape of this dead value is used
	stack = slices.Clip(stack[:len(stack)-2])
	return a.Broadcast(append(stack, a.Dim(-2), a.Dim(-1))...).MatMul(b.Broadcast(append(stack, b.Dim(-2), b.Dim(-1))...))
}

func (c call) embedding() graph.Value {
	if c.getFlag("scale_grad_by_freq") {
		c.failf("scale_grad_by_freq is not supported")
	}
	return operator.Embedding(c.getValue("weight"), c.getValue("indices"), c.getInt("padding_idx"))
}

// layerNorm implements layer_norm and rms_norm.
func (c call) layerNorm() graph.Value {
	x, normalized, eps := c.getValue("input"), c.getInts("normalized_shape"), 0x1p-23
	if c.has("eps") {
		eps = c.getFloat("eps")
	}
	width := multiply(normalized)
	x = x.Reshape(append(x.Shape()[:max(x.Rank()-len(normalized), 0)], width)...)
	getVector := func(name string) graph.Value {
		if !c.has(name) {
			return graph.Value{}
		}
		return c.getValue(name).Reshape(width)
	}
	if c.Operator == "rms_norm" {
		return x.RMSNorm(getVector("weight"), eps).Reshape(c.Shape...)
	}
	return x.LayerNorm(getVector("weight"), getVector("bias"), eps).Reshape(c.Shape...)
}

func (c call) batchNorm() (y graph.Value) {
	x := c.getValue("input")
	mean, variance := c.scalar(0).Broadcast(x.Dim(1)), c.scalar(1).Broadcast(x.Dim(1))
	if c.has("running_mean") {
		mean, variance = c.getValue("running_mean"), c.getValue("running_var")
	}
	y, c.batchStats[c.node] = x.BatchNorm(c.getOptional("weight"), c.getOptional("bias"), mean, variance, c.getFloat("eps"), c.getFlag("training"))
	return y
}

// getRecurrentWeights returns weight_ih, weight_hh, bias_ih and bias_hh.
func (c call) getRecurrentWeights() (wIn, w, bIn, b graph.Value) {
	params := c.getValues("params")
	if len(params) == 2 {
		zeros := c.scalar(0).Broadcast(params[0].Dim(0))
		params = append(params, zeros, zeros)
	}
	if len(params) != 4 || !c.getFlag("batch_first") {
		c.failf("packed sequences and proj_size are not supported")
	}
	return params[0], params[1], params[2], params[3]
}

// recurrence implements one layer of an LSTM or a GRU, in one direction and from a zero state.
func (c call) recurrence() graph.Value {
	wIn, w, bIn, b := c.getRecurrentWeights()
	projected := c.getValue("input").MatMul(wIn.Transpose())
	if c.Operator == "gru" {
		return graph.GRU(projected.Add(bIn), w, b)
	}
	return graph.LSTM(projected.Add(bIn.Add(b)), w)
}

func (c call) lastHiddenState() graph.Value {
	states := c.getValue("result")
	return states.Slice(1, states.Dim(1)-1, states.Dim(1)).Reshape(c.Shape...)
}

// lastCellState computes an LSTM's gates again from its hidden states, since the fused operation returns only those.
func (c call) lastCellState() graph.Value {
	wIn, w, bIn, b := c.getRecurrentWeights()
	states := c.getValue("result")
	stepCount, width := states.Dim(1), states.Dim(2)
	gates := graph.Add(c.getValue("input").MatMul(wIn.Transpose()), states.Pad(1, 1, 0).Slice(1, 0, stepCount).MatMul(w.Transpose()), bIn, b)
	getGate := func(i int) graph.Value { return gates.Slice(2, i*width, (i+1)*width) }
	logForget := getGate(1).Neg().Softplus().Neg()
	logRetained := logForget.Sum(1).Unsqueeze(1).Sub(operator.CumSum(logForget, 1)) // by all later steps
	return getGate(0).Sigmoid().Mul(getGate(2).Tanh()).Mul(logRetained.Exp()).Sum(1).Reshape(c.Shape...)
}
