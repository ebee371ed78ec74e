package layers

import (
	"cmp"
	"math"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/nn"
)

func init() {
	Kinds.Register("embedding", Embedding{}, "Token embedding, as nn.Embedding.")
	Kinds.Register("lstm", LSTM{}, "Long short-term memory, as nn.LSTM with batch_first.")
	Kinds.Register("gru", GRU{}, "Gated recurrent unit, as nn.GRU with batch_first.")
	Kinds.Register("last-step", LastStep{}, "Selects the last time step that is not padding.")
	Kinds.Register("global-avg-pool", GlobalAvgPool{}, "Mean over an image's positions or a sequence's time steps, without padding.")
	Kinds.Register("global-max-pool", GlobalMaxPool{}, "Maximum over an image's positions or a sequence's time steps, without padding.")
}

// Embedding is nn.Embedding. It must be the first layer.
type Embedding struct {
	Width int `yaml:"embedding" required:"" range:"[1,inf)" doc:"Embedding dimension."`
	Vocab int `range:"[1,inf)" doc:"Vocabulary size; by default, the dataset's."`
}

// Apply implements [Layer].
func (l Embedding) Apply(c *Context, p nn.Params, x graph.Value) graph.Value {
	vocab := cmp.Or(l.Vocab, c.Vocab)
	switch {
	case x.Rank() != 2 || c.Vocab == 0:
		graph.Failf("Embedding", "an embedding reads a sequence of tokens, so it must be the first layer")
	case vocab < c.Vocab:
		graph.Failf("Embedding", "vocab is %d, but the data has tokens up to %d; give at least %d", vocab, c.Vocab-1, c.Vocab)
	}
	c.Tokens = x
	return nn.Embedding(p, x, vocab, l.Width)
}

// LSTM is nn.LSTM with batch_first. It returns the hidden state of every time step.
type LSTM struct {
	Hidden int `yaml:"lstm" required:"" range:"[1,inf)" doc:"Size of the hidden state."`
	Layers int `default:"1" range:"[1,100]" doc:"Number of stacked layers."`
}

// Apply implements [Layer].
func (l LSTM) Apply(_ *Context, p nn.Params, x graph.Value) graph.Value {
	return nn.LSTM(p, requireSequence(x), l.Hidden, l.Layers)
}

// GRU is like [LSTM] for nn.GRU.
type GRU struct {
	Hidden int `yaml:"gru" required:"" range:"[1,inf)" doc:"Size of the hidden state."`
	Layers int `default:"1" range:"[1,100]" doc:"Number of stacked layers."`
}

// Apply implements [Layer].
func (l GRU) Apply(_ *Context, p nn.Params, x graph.Value) graph.Value {
	return nn.GRU(p, requireSequence(x), l.Hidden, l.Layers)
}

// requireSequence returns x, which must be a sequence.
func requireSequence(x graph.Value) graph.Value {
	if x.Rank() != 3 {
		graph.Failf("Sequence", "this layer reads [steps, features]; start with an embedding, or set data.shape")
	}
	return x
}

// LastStep selects the last time step of a sequence that is not padding.
type LastStep struct{}

// Apply implements [Layer].
func (LastStep) Apply(c *Context, _ nn.Params, x graph.Value) graph.Value {
	if c.isPadded() {
		return nn.LastStep(x, c.takeTokens())
	}
	n := requireSequence(x).Dim(1)
	return x.Slice(1, n-1, n).Flatten()
}

// GlobalAvgPool takes the mean over an image's positions, or over a sequence's steps that are not padding.
type GlobalAvgPool struct{}

// Apply implements [Layer].
func (GlobalAvgPool) Apply(c *Context, _ nn.Params, x graph.Value) graph.Value {
	if !c.isPadded() {
		return x.Mean(c.pooledAxes(x)...)
	}
	present := nn.Present(c.takeTokens()).Unsqueeze(-1)
	return x.Mask(present).Sum(1).Div(present.Sum(1).ClampMin(1))
}

// GlobalMaxPool is like [GlobalAvgPool] for the maximum.
type GlobalMaxPool struct{}

// Apply implements [Layer].
func (GlobalMaxPool) Apply(c *Context, _ nn.Params, x graph.Value) graph.Value {
	if !c.isPadded() {
		return x.ReduceMax(c.pooledAxes(x)...)
	}
	present := nn.Present(c.takeTokens()).Unsqueeze(-1)
	return graph.Where(present, x, x.Graph().Scalar(-math.MaxFloat32)).ReduceMax(1).Mask(present.Sum(1))
}

// pooledAxes returns the axes that a global pooling layer reduces.
func (c *Context) pooledAxes(x graph.Value) []int {
	switch {
	case x.Rank() < 3 || x.Rank() > 5:
		graph.Failf("Pool", "this layer reads [channels, height, width] or [steps, features]")
	case x.Rank() == 3 && !c.hasChannelsFirst:
		return []int{1}
	}
	return []int{2, 3, 4}[:x.Rank()-2]
}

func (c *Context) takeTokens() (tokens graph.Value) {
	tokens, c.Tokens = c.Tokens, graph.Value{}
	return tokens
}

func (c *Context) rejectPadding(layer string) {
	if c.isPadded() {
		graph.Failf(layer, "%s would count a sequence's padding; put last-step or a global pool before it", layer)
	}
}
