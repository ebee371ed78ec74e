// Package layers provides a model that is a list of layers, as an experiment file writes it:
//
//	model:
//	  layers: [{conv: 16, kernel: 3}, relu, {max-pool: 2}, flatten, linear]
//
// It is two of PyTorch's nn.Sequential, named encoder and head, so its tensors have names such as encoder.0.weight.
// Register a [Layer] in [Kinds] to add a kind of your own.
package layers

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/option"
)

// A Layer is one entry of the list. Its exported fields are its options. If one of them has the layer's own name as
// its key, a file can leave out the name: {linear: 64}.
type Layer interface {
	// Apply traces the layer. It rejects its input with [graph.Failf].
	Apply(c *Context, p nn.Params, x graph.Value) graph.Value
}

// A Context is the state that the layers of one forward pass share.
type Context struct {
	nn.Task
	// Tokens is the batch's tokens while x is their padded sequence, [n, steps, features]. A layer that reduces the
	// time axis must exclude the padding (see [nn.Present]), and then unset Tokens.
	Tokens graph.Value

	hasChannelsFirst bool // an example with two axes is [channels, length], not [steps, features]
}

func (c *Context) isPadded() bool { return c.Tokens.Graph() != nil }

// Kinds is the registry of layers that an experiment file can name.
var Kinds = option.NewRegistry[Layer]("layer")

func init() {
	nn.Models.Register("layers", Model{}, "A list of layers, as PyTorch's nn.Sequential.")
	Kinds.Register("head", Head{}, "Marks the boundary between the encoder and the head.")
	Kinds.Register("residual", Residual{}, "Residual block: adds the output of its layers to their input.")
}

// Model applies layers in order.
type Model struct {
	Layers []Layer `required:"" doc:"The layers, from input to outputs. The head is the last linear layer (for labels with positions, the last linear or conv) and all after it, unless one entry is head."`
}

// ReadsTokens reports whether the first layer is an embedding.
func (m Model) ReadsTokens() bool { return len(m.Layers) > 0 && is[Embedding](m.Layers[0]) }

// DescribeInput returns what the first layer that interprets the input's axes declares.
func (m Model) DescribeInput() nn.Input {
	for _, layer := range m.Layers {
		switch layer := layer.(type) {
		case Embedding:
			return nn.Input{Vocab: layer.Vocab}
		case LSTM, GRU, Linear:
			return nn.Input{ChannelAxis: "last"}
		case Conv, ConvTranspose:
			return nn.Input{ChannelAxis: "first"}
		case Flatten, Residual:
			return nn.Input{}
		}
	}
	return nn.Input{}
}

// Build implements [nn.Model].
func (m Model) Build(t nn.Task) (net nn.Network, err error) {
	encoder, head, err := m.split(t)
	if err != nil {
		return net, err
	}
	if last := len(m.Layers) - 1; t.Target != nn.Real && m.Layers[last] == Layer(sigmoid) {
		return net, option.Errorf(formatKey("layers", last), "the loss reads logits, and would apply a second activation; remove this sigmoid")
	}
	hasChannelsFirst := slices.ContainsFunc(m.Layers, containsConv) && !slices.ContainsFunc(m.Layers, isRecurrent)
	net.Encoder = func(p nn.Params, x graph.Value) graph.Value {
		c := &Context{Task: t, hasChannelsFirst: hasChannelsFirst}
		if x = encoder.apply(c, p.In("encoder"), x); c.isPadded() {
			panic(option.Errorf("layers", "the head would get a sequence; put last-step, global-avg-pool or global-max-pool before it"))
		}
		return x
	}
	net.Head = func(p nn.Params, z graph.Value) graph.Value {
		return head.apply(&Context{Task: t, hasChannelsFirst: hasChannelsFirst}, p.In("head"), z)
	}
	return net, checkShapes(net, t)
}

// checkShapes traces the network once, so that a shape error is reported under its layer's key.
func checkShapes(net nn.Network, t nn.Task) (err error) {
	defer func() {
		switch r := recover().(type) {
		case nil:
		case *option.Error:
			err = r
		default:
			panic(r)
		}
	}()
	nn.Declare(nn.Weights{}, t.Shape, func(nn.Tensor, nn.Init) {}, func(p nn.Params, x graph.Value) { net.Forward(p, x) })
	return nil
}

func (m Model) split(t nn.Task) (encoder, head sequence, err error) {
	if i := slices.IndexFunc(m.Layers, is[Head]); i >= 0 {
		return sequence{"layers", 0, m.Layers[:i]}, sequence{"layers", i + 1, m.Layers[i+1:]}, nil
	}
	for i, layer := range slices.Backward(m.Layers) {
		if is[Linear](layer) || is[Conv](layer) && t.LabelShape != nil {
			return sequence{"layers", 0, m.Layers[:i]}, sequence{"layers", i, m.Layers[i:]}, nil
		}
	}
	return encoder, head, option.Errorf("layers", "there is no head; end the list with linear, or put head where it starts")
}

func is[T Layer](l Layer) bool {
	_, ok := l.(T)
	return ok
}

func containsConv(l Layer) bool {
	block, isBlock := l.(Residual)
	return is[Conv](l) || is[ConvTranspose](l) || isBlock && slices.ContainsFunc(block.Residual, containsConv)
}

func isRecurrent(l Layer) bool { return is[LSTM](l) || is[GRU](l) }

// A sequence is an nn.Sequential: the part of the list under key that starts at first.
type sequence struct {
	key    string
	first  int
	layers []Layer
}

func (s sequence) apply(c *Context, p nn.Params, x graph.Value) graph.Value {
	var i int
	defer func() {
		switch r := recover().(type) {
		case nil:
		case *graph.Error:
			panic(option.Errorf(formatKey(s.key, s.first+i), "gets examples of shape %v: %s", x.Shape()[1:], r.Msg))
		case *option.Error:
			if strings.HasPrefix(r.Key, "model.") { // not a key of this layer, such as model.init
				panic(r)
			}
			panic(option.Errorf(formatKey(s.key, s.first+i)+"."+r.Key, "%s", r.Msg))
		default:
			panic(r)
		}
	}()
	for i = range s.layers {
		x = s.layers[i].Apply(c, p.In(strconv.Itoa(i)), x)
	}
	return x
}

func formatKey(key string, i int) string { return fmt.Sprintf("%s[%d]", key, i) }

// Head marks where the head starts. It has no index in tensor names.
type Head struct{}

// Apply rejects a marker that [Model] has not removed from the list.
func (Head) Apply(_ *Context, _ nn.Params, x graph.Value) graph.Value {
	graph.Failf("Head", "the head can start only once, and not inside a block")
	return x
}

// Residual adds the output of some layers to their input. Its tensors are under residual and shortcut, which are
// each an nn.Sequential.
type Residual struct {
	Residual []Layer `required:"" doc:"The layers whose output is added."`
	Shortcut []Layer `doc:"Layers that give the input the same shape; by default, none."`
}

// Apply implements [Layer].
func (l Residual) Apply(c *Context, p nn.Params, x graph.Value) graph.Value {
	before := *c
	y := sequence{"residual", 0, l.Residual}.apply(c, p.In("residual"), x)
	x = sequence{"shortcut", 0, l.Shortcut}.apply(&before, p.In("shortcut"), x)
	if !slices.Equal(x.Shape(), y.Shape()) {
		graph.Failf("Residual", "cannot add %v to %v; give a shortcut that makes the shapes equal", y.Shape()[1:], x.Shape()[1:])
	}
	return y.Add(x)
}
