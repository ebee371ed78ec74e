package nn

import (
	"cmp"
	"strconv"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/option"
)

func init() {
	Models.Register("linear", LinearModel{}, "Linear or logistic regression: one linear layer on the flattened input.")
	Models.Register("mlp", MLP{}, "Multilayer perceptron with ReLU activations.")
	Models.Register("cnn", CNN{}, "The convolutional network of the FedAvg paper.")
	Models.Register("lstm", LSTMModel{}, "Token embedding and stacked LSTMs, as in LEAF's Shakespeare model.")
	Models.Register("resnet18", ResNet18{}, "torchvision's ResNet-18, with batch or group normalization.")
	Models.Register("unet", UNet{}, "U-Net for segmentation in one, two or three dimensions: an output for each position.")
}

// LinearModel is one linear layer on the flattened input.
type LinearModel struct{}

// Build implements [Model].
func (LinearModel) Build(t Task) (Network, error) { return MLP{}.Build(t) }

// MLP is a multilayer perceptron with ReLU.
type MLP struct {
	Hidden []int `default:"[200, 200]" range:"[1,inf)" doc:"Width of each hidden layer."`
}

// Build implements [Model].
func (m MLP) Build(t Task) (Network, error) {
	return t.WithHead(func(p Params, x graph.Value) graph.Value { return applyHiddenLayers(p, x, m.Hidden...) }), nil
}

func applyHiddenLayers(p Params, x graph.Value, widths ...int) graph.Value {
	x = x.Flatten()
	for i, width := range widths {
		x = Linear(p.In("fc"+strconv.Itoa(i+1)), x, width).ReLU()
	}
	return x
}

// CNN is the convolutional network of the FedAvg paper, without padding, as PFLlib has it.
type CNN struct {
	Channels []int `default:"[32, 64]" range:"[1,inf)" doc:"Channels of each convolution, which ReLU and a 2x2 max pool follow."`
	Kernel   int   `default:"5" range:"[1,inf)" doc:"Height and width of the convolution kernels."`
	Hidden   int   `default:"512" range:"[1,inf)" doc:"Width of the linear layer before the head."`
}

// Build implements [Model].
func (m CNN) Build(t Task) (Network, error) {
	return t.WithHead(func(p Params, x graph.Value) graph.Value {
		for i, channels := range m.Channels {
			x = Conv(p.In("conv"+strconv.Itoa(i+1)), x, ConvSpec{Channels: channels, Size: [2]int{m.Kernel, m.Kernel}})
			x = x.ReLU().MaxPool([2]int{2, 2}, graph.Window{})
		}
		return applyHiddenLayers(p, x, m.Hidden)
	}), nil
}

// LSTMModel embeds tokens and reads them with stacked LSTMs, as LEAF's Shakespeare model does.
type LSTMModel struct {
	Vocab  int `range:"[1,inf)" doc:"Vocabulary size; by default, the dataset's."`
	Embed  int `default:"8" range:"[1,inf)" doc:"Embedding dimension."`
	Hidden int `default:"256" range:"[1,inf)" doc:"Hidden size of each LSTM."`
	Layers int `default:"2" range:"[1,100]" doc:"Number of stacked LSTMs."`
}

// ReadsTokens returns true.
func (LSTMModel) ReadsTokens() bool { return true }

// DescribeInput returns the vocabulary size.
func (m LSTMModel) DescribeInput() Input { return Input{Vocab: m.Vocab} }

// Build implements [Model].
func (m LSTMModel) Build(t Task) (Network, error) {
	vocab := cmp.Or(m.Vocab, t.Vocab)
	switch {
	case len(t.Shape) != 1:
		return Network{}, option.Errorf("name", "lstm reads a sequence of tokens, but an example has shape %v", t.Shape)
	case vocab == 0:
		return Network{}, option.Errorf("vocab", "the data does not say how many tokens there are; set the vocabulary size")
	case vocab < t.Vocab:
		return Network{}, option.Errorf("vocab", "found %d, but the data has tokens up to %d; give at least %d", vocab, t.Vocab-1, t.Vocab)
	}
	return t.WithHead(func(p Params, tokens graph.Value) graph.Value {
		x := Embedding(p.In("embed"), tokens, vocab, m.Embed)
		return LastStep(LSTM(p.In("lstm"), x, m.Hidden, m.Layers), tokens)
	}), nil
}
