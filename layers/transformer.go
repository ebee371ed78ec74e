package layers

import (
	"cmp"
	"strconv"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/nn"
)

func init() {
	Kinds.Register("attention", Attention{}, "Multi-head self-attention, as nn.MultiheadAttention with batch_first.")
	Kinds.Register("transformer", Transformer{}, "Stacked transformer blocks, as nn.TransformerEncoder with batch_first.")
	Kinds.Register("positional-embedding", PositionalEmbedding{}, "Adds a learned vector to each time step, as an nn.Embedding of its index.")
	Kinds.Register("image-to-sequence", ImageToSequence{}, "Makes each position of an image a time step, whose features are the channels.")
	Kinds.Register("first-step", FirstStep{}, "Selects the first time step.")
}

// Attention is nn.MultiheadAttention with its input as query, key and value. No step attends to padding.
type Attention struct {
	Heads   int     `yaml:"attention" required:"" range:"[1,inf)" doc:"Number of heads, which divides the number of features."`
	Causal  bool    `doc:"Whether a step attends only to itself and earlier steps."`
	Dropout float64 `range:"[0,1)" doc:"Dropout rate of the attention weights."`
}

// Apply implements [Layer].
func (l Attention) Apply(c *Context, p nn.Params, x graph.Value) graph.Value {
	return nn.SelfAttention(p, requireSequence(x), l.createSpec(c))
}

func (l Attention) createSpec(c *Context) nn.AttentionSpec {
	spec := nn.AttentionSpec{Heads: l.Heads, Causal: l.Causal, Dropout: l.Dropout}
	if c.isPadded() {
		spec.Present = nn.Present(c.Tokens)
	}
	return spec
}

// Transformer is nn.TransformerEncoder. No step attends to padding.
type Transformer struct {
	Heads      int     `yaml:"transformer" required:"" range:"[1,inf)" doc:"Number of heads, which divides the number of features."`
	Layers     int     `default:"1" range:"[1,100]" doc:"Number of stacked blocks."`
	Hidden     int     `range:"[1,inf)" doc:"Width of each block's MLP; by default, 4 times the number of features."`
	Activation string  `default:"relu" oneof:"relu gelu silu" doc:"Activation of the MLP."`
	NormFirst  bool    `doc:"Whether each branch normalizes its input, instead of each residual sum being normalized."`
	Causal     bool    `doc:"Whether a step attends only to itself and earlier steps."`
	Dropout    float64 `range:"[0,1)" doc:"Dropout rate of the attention weights, inside the MLP and after each branch."`
}

// Apply implements [Layer].
func (l Transformer) Apply(c *Context, p nn.Params, x graph.Value) graph.Value {
	spec := nn.TransformerSpec{
		AttentionSpec: Attention{l.Heads, l.Causal, l.Dropout}.createSpec(c),
		Hidden:        cmp.Or(l.Hidden, 4*requireSequence(x).Dim(2)),
		Activation:    activations[activation(l.Activation)].apply,
		NormFirst:     l.NormFirst,
	}
	for i := range l.Layers {
		x = nn.TransformerBlock(p.In("layers."+strconv.Itoa(i)), x, spec)
	}
	return x
}

// PositionalEmbedding adds to each time step the row of its tensor, weight, that has the step's index.
type PositionalEmbedding struct {
	Length int `yaml:"positional-embedding" range:"[1,inf)" doc:"Number of positions; by default, the length of the sequences."`
}

// Apply implements [Layer].
func (l PositionalEmbedding) Apply(_ *Context, p nn.Params, x graph.Value) graph.Value {
	steps := requireSequence(x).Dim(1)
	length := cmp.Or(l.Length, steps)
	if length < steps {
		graph.Failf("PositionalEmbedding", "there are %d positions, but a sequence has %d steps", length, steps)
	}
	return x.Add(p.Tensor("weight", nn.Init{StdDev: 1}, length, x.Dim(2)).Slice(0, 0, steps))
}

// ImageToSequence is x.flatten(2).transpose(1, 2). After a convolution whose stride is its kernel, the steps are patches.
type ImageToSequence struct{}

// Apply implements [Layer].
func (ImageToSequence) Apply(c *Context, _ nn.Params, x graph.Value) graph.Value {
	if x.Rank() < 3 || c.isPadded() {
		graph.Failf("ImageToSequence", "this layer reads [channels, ...positions]")
	}
	return nn.ImageToSequence(x)
}

// FirstStep selects the first time step of a sequence.
type FirstStep struct{}

// Apply implements [Layer].
func (FirstStep) Apply(c *Context, _ nn.Params, x graph.Value) graph.Value {
	c.takeTokens()
	return requireSequence(x).Slice(1, 0, 1).Flatten()
}
