package nn

import (
	"math"
	"strconv"

	"github.com/starling/starling/graph"
)

// ResNet18 is torchvision's residual network of 18 layers (He et al. 2016). Its initial weights can be a
// state_dict with torchvision's own names.
type ResNet18 struct {
	Norm   string `default:"batch" oneof:"batch group" doc:"The normalization after each convolution."`
	Groups int    `range:"[1,inf)" doc:"Number of groups under group norm; by default 2."`
	Width  int    `default:"64" range:"[1,inf)" doc:"Channels of the first stage; each later one doubles them."`
}

// Validate rejects groups under batch norm, and sets its default under group norm.
func (m *ResNet18) Validate() error { return resolveGroups(m.Norm, &m.Groups) }

// Build implements [Model].
func (m ResNet18) Build(t Task) (Network, error) {
	net := t.WithHead(func(p Params, x graph.Value) graph.Value {
		x = m.conv(p.In("conv1"), p.In("bn1"), x, m.Width, 7, 2).ReLU()
		x = x.MaxPool([2]int{3, 3}, graph.Window{Stride: [2]int{2, 2}, Padding: [2]int{1, 1}})
		for stage := range 4 {
			layer := p.In("layer" + strconv.Itoa(stage+1))
			x = m.block(layer.In("0"), x, m.Width<<stage, min(stage+1, 2))
			x = m.block(layer.In("1"), x, m.Width<<stage, 1)
		}
		return x.Mean(2, 3)
	})
	net.StateDict.convert = func(w Weights, layers []string) (Weights, []string) {
		return convertTorchvisionResNet(w, layers, t.Outputs)
	}
	return net, nil
}

func (m ResNet18) block(p Params, x graph.Value, channels, stride int) graph.Value {
	y := m.conv(p.In("conv1"), p.In("bn1"), x, channels, 3, stride).ReLU()
	y = m.conv(p.In("conv2"), p.In("bn2"), y, channels, 3, 1)
	if stride > 1 {
		x = m.conv(p.In("downsample.0"), p.In("downsample.1"), x, channels, 1, stride)
	}
	return y.Add(x).ReLU()
}

// conv is a padded convolution and its normalization.
func (m ResNet18) conv(conv, norm Params, x graph.Value, channels, size, stride int) graph.Value {
	x = Conv(conv, x, ConvSpec{
		Channels: channels,
		Size:     [2]int{size, size},
		Window:   graph.Window{Stride: [2]int{stride, stride}, Padding: [2]int{size / 2, size / 2}},
		NoBias:   true,
		Init:     &Init{StdDev: math.Sqrt(2 / float64(channels*size*size))},
	})
	return applyNorm(norm, x, m.Norm, m.Groups)
}

// convertTorchvisionResNet renames a state_dict of torchvision's or timm's network, and returns the layers to take from it.
// Unless those are given, they exclude a head that lacks outputCount outputs. Any other state_dict is unchanged.
func convertTorchvisionResNet(w Weights, layers []string, outputCount int) (Weights, []string) {
	if !w.Has("conv1.weight") {
		return w, layers
	}
	w = w.Rename("", "encoder.").Rename("encoder.fc.", "head.")
	for _, t := range w.Tensors() {
		if counter := t.Layer() + ".num_batches_tracked"; t.Name == t.Layer()+".running_mean" && !w.Has(counter) {
			w = Join(w, New(counter, nil)) // checkpoints that predate the counter
		}
	}
	return w, omitMismatchedHead(w, layers, outputCount)
}

// omitMismatchedHead returns the layers to load from w. By default that is all, or the encoder if w has no head with outputCount outputs.
func omitMismatchedHead(w Weights, layers []string, outputCount int) []string {
	if layers == nil && (!w.Has("head.weight") || len(w.Tensor("head.weight").Shape) != 2 || w.Tensor("head.weight").Shape[0] != outputCount) {
		return []string{"encoder"}
	}
	return layers
}
