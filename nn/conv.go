package nn

import (
	"cmp"
	"slices"

	"github.com/starling/starling/graph"
)

// A ConvSpec describes a 2-D convolution.
type ConvSpec struct {
	Channels int // of the output
	Size     [2]int
	graph.Window
	NoBias bool
	Init   *Init // of the weight; nil for PyTorch's
}

// Conv convolves images, [n, c, h, w]. Its tensors are weight and bias.
func Conv(p Params, x graph.Value, f ConvSpec) graph.Value {
	if x.Rank() != 4 {
		graph.Failf("Conv", "an example has shape %v; it must be [channels, height, width] (see data.shape)", x.Shape()[1:])
	}
	w := graph.WindowND{Stride: f.Stride[:], Padding: f.Padding[:], Dilation: f.Dilation[:], Groups: f.Groups}
	return ConvND(p, x, ConvNDSpec{Channels: f.Channels, Size: f.Size[:], WindowND: w, NoBias: f.NoBias, Init: f.Init})
}

// A ConvNDSpec describes a convolution, or a transposed one, along one to three axes.
type ConvNDSpec struct {
	Channels int   // of the output
	Size     []int // an entry for each spatial axis, or one for all
	graph.WindowND
	NoBias bool
	Init   *Init // of the weight; nil for PyTorch's
}

// ConvND convolves images, [n, c, ...positions], as nn.Conv1d, nn.Conv2d or nn.Conv3d does. Its tensors are weight and bias.
func ConvND(p Params, x graph.Value, f ConvNDSpec) graph.Value {
	size := f.expandSize("Conv", x)
	in := max(x.Dim(1)/cmp.Or(f.Groups, 1), 1)
	init := fanInInit(in * countElements(size))
	return f.addBias(p, x.ConvND(p.Tensor("weight", *cmp.Or(f.Init, &init), append([]int{f.Channels, in}, size...)...), f.WindowND), init)
}

// ConvTranspose is like [ConvND] for a transposed convolution, such as nn.ConvTranspose2d.
func ConvTranspose(p Params, x graph.Value, f ConvNDSpec) graph.Value {
	size, groups := f.expandSize("ConvTranspose", x), cmp.Or(f.Groups, 1)
	if f.Channels%groups != 0 {
		graph.Failf("ConvTranspose", "%d channels do not divide into %d groups", f.Channels, groups)
	}
	init := fanInInit(f.Channels / groups * countElements(size))
	weight := p.Tensor("weight", *cmp.Or(f.Init, &init), append([]int{x.Dim(1), f.Channels / groups}, size...)...)
	return f.addBias(p, x.ConvTranspose(weight, f.WindowND), init)
}

// expandSize returns the filters' length along each spatial axis of x.
func (f ConvNDSpec) expandSize(op string, x graph.Value) []int {
	rank := x.Rank() - 2
	switch {
	case rank < 1 || rank > 3:
		graph.Failf(op, "an example has shape %v; it must be [channels, height, width], or have 1 or 3 spatial axes (see data.shape)", x.Shape()[1:])
	case len(f.Size) == 1:
		return slices.Repeat(f.Size, rank)
	case len(f.Size) != rank:
		graph.Failf(op, "the kernel size %v does not match an example of shape %v", slices.Clone(f.Size), x.Shape()[1:])
	}
	return f.Size
}

func (f ConvNDSpec) addBias(p Params, y graph.Value, init Init) graph.Value {
	if f.NoBias {
		return y
	}
	return y.Add(p.Tensor("bias", init, f.Channels).Reshape(padWithOnes(y.Rank()-1, f.Channels)...))
}

// padWithOnes returns a shape of the given rank that starts with lengths.
func padWithOnes(rank int, lengths ...int) []int {
	return slices.Concat(lengths, slices.Repeat([]int{1}, rank-len(lengths)))
}

// ChannelDropout is [Dropout] of whole channels of x, [n, channels, ...positions], as nn.Dropout2d is.
func ChannelDropout(p Params, x graph.Value, rate float64) graph.Value {
	return dropSlices(p, x, rate, x.Dim(0), x.Dim(1))
}

// StochasticDepth is [Dropout] of whole examples. Applied to a residual branch, it is torchvision's StochasticDepth in
// row mode, and timm's DropPath.
func StochasticDepth(p Params, x graph.Value, rate float64) graph.Value {
	return dropSlices(p, x, rate, x.Dim(0))
}

// dropSlices draws one sample for each index of the leading axes of x, which have the given lengths.
func dropSlices(p Params, x graph.Value, rate float64, lengths ...int) graph.Value {
	if !p.Training() || rate == 0 {
		return x
	}
	g := x.Graph()
	return x.Mul(g.Scalar(1 / (1 - rate)).Mask(g.Uniform(padWithOnes(x.Rank(), lengths...)...).Shift(-rate)))
}
