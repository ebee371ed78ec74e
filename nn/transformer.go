package nn

import (
	"math"

	"github.com/starling/starling/graph"
)

// xavierInit returns the initializer xavier_uniform_ for a matrix of the given size.
func xavierInit(rows, columns int) Init { return Init{Bound: math.Sqrt(6 / float64(rows+columns))} }

// An AttentionSpec describes multi-head self-attention.
type AttentionSpec struct {
	Heads   int
	Causal  bool        // a step attends only to itself and earlier steps
	Dropout float64     // of the attention weights, in training
	Present graph.Value // optional, [n, steps]: positive at the steps that are not padding
}

// SelfAttention is nn.MultiheadAttention with x, [n, steps, features], as its query, key and value. Its tensors are
// in_proj_weight, in_proj_bias, out_proj.weight and out_proj.bias.
func SelfAttention(p Params, x graph.Value, a AttentionSpec) graph.Value {
	if x.Rank() != 3 {
		graph.Failf("SelfAttention", "an example has shape %v; it must be [steps, features]", x.Shape()[1:])
	}
	n, steps, width := x.Dim(0), x.Dim(1), x.Dim(2)
	if a.Heads < 1 || width%a.Heads != 0 {
		graph.Failf("SelfAttention", "%d features do not divide into %d heads", width, a.Heads)
	}
	packed := x.MatMul(p.Tensor("in_proj_weight", xavierInit(3*width, width), 3*width, width).Transpose()).Add(p.Tensor("in_proj_bias", Init{}, 3*width))
	splitHeads := func(part int) graph.Value {
		return packed.Slice(2, part*width, (part+1)*width).Reshape(n, steps, a.Heads, width/a.Heads).Transpose(0, 2, 1, 3)
	}
	options := graph.AttentionOptions{Causal: a.Causal}
	if p.Training() {
		options.Dropout = a.Dropout
	}
	if a.Present.Graph() != nil {
		options.Mask = a.Present.Reshape(n, 1, 1, steps)
	}
	merged := graph.Attention(splitHeads(0), splitHeads(1), splitHeads(2), options).Transpose(0, 2, 1, 3).Reshape(n, steps, width)
	return LinearNoBias(p.In("out_proj"), merged, width).Add(p.Tensor("out_proj.bias", Init{}, width))
}

// A TransformerSpec describes a transformer block.
type TransformerSpec struct {
	AttentionSpec // whose Dropout also applies inside the MLP, and to the outputs of both branches

	Hidden     int                           // the width of the MLP
	Activation func(graph.Value) graph.Value // of the MLP
	NormFirst  bool                          // normalize the input of each branch, instead of each residual sum
}

// TransformerBlock is nn.TransformerEncoderLayer on x, [n, steps, features]. Its layers are self_attn, linear1, linear2,
// norm1 and norm2.
func TransformerBlock(p Params, x graph.Value, t TransformerSpec) graph.Value {
	addBranch := func(norm string, branch func(graph.Value) graph.Value) {
		if t.NormFirst {
			x = x.Add(Dropout(p, branch(LayerNorm(p.In(norm), x)), t.Dropout))
		} else {
			x = LayerNorm(p.In(norm), x.Add(Dropout(p, branch(x), t.Dropout)))
		}
	}
	addBranch("norm1", func(x graph.Value) graph.Value { return SelfAttention(p.In("self_attn"), x, t.AttentionSpec) })
	addBranch("norm2", func(x graph.Value) graph.Value {
		return Linear(p.In("linear2"), Dropout(p, t.Activation(Linear(p.In("linear1"), x, t.Hidden)), t.Dropout), x.Dim(-1))
	})
	return x
}

// ImageToSequence converts images, [n, channels, ...positions], to sequences, [n, positions, channels], without a copy.
func ImageToSequence(x graph.Value) graph.Value {
	axes := []int{0}
	for axis := 2; axis < x.Rank(); axis++ {
		axes = append(axes, axis)
	}
	return x.Transpose(append(axes, 1)...).Reshape(x.Dim(0), countElements(x.Shape()[2:]), x.Dim(1))
}
