package layers

import (
	"github.com/starling/starling/graph"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/option"
)

func init() {
	Kinds.Register("conv", Conv{}, "Convolution, as nn.Conv1d, nn.Conv2d or nn.Conv3d, by the shape of its input.")
	Kinds.Register("conv-transpose", ConvTranspose{}, "Transposed convolution, as nn.ConvTranspose2d and its 1-D and 3-D forms.")
	Kinds.Register("max-pool", MaxPool{}, "Max pooling, as nn.MaxPool2d and its 1-D and 3-D forms.")
	Kinds.Register("avg-pool", AvgPool{}, "Average pooling, as nn.AvgPool2d and its 1-D and 3-D forms.")
	Kinds.Register("batch-norm", BatchNorm{}, "Batch normalization, as nn.BatchNorm1d, nn.BatchNorm2d or nn.BatchNorm3d.")
	Kinds.Register("group-norm", GroupNorm{}, "Group normalization, as nn.GroupNorm.")
	Kinds.Register("instance-norm", InstanceNorm{}, "Instance normalization, as nn.InstanceNorm2d(affine=True) and its 1-D and 3-D forms.")
	Kinds.Register("channel-dropout", ChannelDropout{}, "Zeroes random channels in training, as nn.Dropout2d and its 1-D and 3-D forms.")
	Kinds.Register("stochastic-depth", StochasticDepth{}, "Zeroes random examples in training; it ends the branch of a residual block.")
}

// requireImages returns x, which must have channels and one to three spatial axes.
func (c *Context) requireImages(layer string, x graph.Value) graph.Value {
	c.rejectPadding(layer)
	if x.Rank() < 3 || x.Rank() > 5 {
		graph.Failf(layer, "%s reads [channels, height, width], or 1 or 3 spatial axes in place of those two (see data.shape)", layer)
	}
	return x
}

// Conv is nn.Conv1d, nn.Conv2d or nn.Conv3d, with the same geometry along each axis.
type Conv struct {
	Channels    int    `yaml:"conv" required:"" range:"[1,inf)" doc:"Channels of the output."`
	Kernel      int    `default:"3" range:"[1,1024]" doc:"Length of the kernel along each axis."`
	Stride      int    `default:"1" range:"[1,1024]" doc:"Stride of the convolution."`
	Padding     int    `range:"[0,65536]" doc:"Padding on each side."`
	PaddingMode string `default:"zeros" oneof:"zeros reflect replicate circular" doc:"What the padding holds."`
	Dilation    int    `default:"1" range:"[1,65536]" doc:"Distance between the kernel's taps."`
	Groups      int    `default:"1" range:"[1,inf)" doc:"Number of groups of channels that are convolved separately."`
	Bias        *bool  `default:"true" doc:"Whether a bias is added."`
}

var paddingModes = map[string]graph.PaddingMode{"reflect": graph.Reflect, "replicate": graph.Replicate, "circular": graph.Circular}

// Validate rejects a padding mode without padding.
func (l *Conv) Validate() error {
	if _, isSet := paddingModes[l.PaddingMode]; isSet && l.Padding == 0 {
		return option.Errorf("padding_mode", "has no effect without padding")
	}
	return nil
}

// Apply implements [Layer].
func (l Conv) Apply(c *Context, p nn.Params, x graph.Value) graph.Value {
	checkGroups(l.Groups, c.requireImages("conv", x).Dim(1), l.Channels)
	w := graph.WindowND{Stride: []int{l.Stride}, Padding: []int{l.Padding}, Dilation: []int{l.Dilation}, Groups: l.Groups}
	if mode, isSet := paddingModes[l.PaddingMode]; isSet {
		for axis := 2; axis < x.Rank(); axis++ {
			x, w.Padding = x.PadWith(axis, l.Padding, l.Padding, mode), nil
		}
	}
	return nn.ConvND(p, x, nn.ConvNDSpec{Channels: l.Channels, Size: []int{l.Kernel}, WindowND: w, NoBias: isFalse(l.Bias)})
}

func checkGroups(groups, in, out int) {
	if in%groups != 0 || out%groups != 0 {
		graph.Failf("Conv", "its %d groups must divide the channels, of which there are %d in the input and %d in the output", groups, in, out)
	}
}

// ConvTranspose is nn.ConvTranspose1d, 2d or 3d. By default it doubles the resolution.
type ConvTranspose struct {
	Channels      int   `yaml:"conv-transpose" required:"" range:"[1,inf)" doc:"Channels of the output."`
	Kernel        int   `default:"2" range:"[1,1024]" doc:"Length of the kernel along each axis."`
	Stride        int   `default:"2" range:"[1,1024]" doc:"Factor by which the resolution grows."`
	Padding       int   `range:"[0,1024]" doc:"Length that is removed from each side of the output."`
	OutputPadding int   `range:"[0,1024]" doc:"Length that is added to the end of each axis of the output."`
	Dilation      int   `default:"1" range:"[1,1024]" doc:"Distance between the kernel's taps."`
	Groups        int   `default:"1" range:"[1,inf)" doc:"Number of groups of channels that are convolved separately."`
	Bias          *bool `default:"true" doc:"Whether a bias is added."`
}

// Apply implements [Layer].
func (l ConvTranspose) Apply(c *Context, p nn.Params, x graph.Value) graph.Value {
	checkGroups(l.Groups, c.requireImages("conv-transpose", x).Dim(1), l.Channels)
	w := graph.WindowND{Stride: []int{l.Stride}, Padding: []int{l.Padding}, OutputPadding: []int{l.OutputPadding}, Dilation: []int{l.Dilation}, Groups: l.Groups}
	return nn.ConvTranspose(p, x, nn.ConvNDSpec{Channels: l.Channels, Size: []int{l.Kernel}, WindowND: w, NoBias: isFalse(l.Bias)})
}

// Pooling holds the options that the pooling layers share.
type Pooling struct {
	Stride   int  `range:"[1,1024]" doc:"Stride of the window; by default, its size."`
	Padding  int  `range:"[0,1024]" doc:"Padding on each side."`
	CeilMode bool `doc:"Whether a last window that is only partly filled is kept."`
}

func (l Pooling) getWindow() graph.WindowND {
	return graph.WindowND{Stride: []int{l.Stride}, Padding: []int{l.Padding}, CeilMode: l.CeilMode}
}

// MaxPool is nn.MaxPool1d, 2d or 3d.
type MaxPool struct {
	Size int `yaml:"max-pool" default:"2" range:"[1,1024]" doc:"Length of a window along each axis."`
	Pooling
}

// Apply implements [Layer].
func (l MaxPool) Apply(c *Context, _ nn.Params, x graph.Value) graph.Value {
	return c.requireImages("max-pool", x).MaxPoolND([]int{l.Size}, l.getWindow())
}

// AvgPool is nn.AvgPool1d, 2d or 3d.
type AvgPool struct {
	Size int `yaml:"avg-pool" default:"2" range:"[1,1024]" doc:"Length of a window along each axis."`
	Pooling
	CountIncludePad *bool `default:"true" doc:"Whether padding counts toward the mean, as zeros."`
}

// Apply implements [Layer].
func (l AvgPool) Apply(c *Context, _ nn.Params, x graph.Value) graph.Value {
	w := l.getWindow()
	w.ExcludePadding = isFalse(l.CountIncludePad)
	return c.requireImages("avg-pool", x).AvgPoolND([]int{l.Size}, w)
}

// BatchNorm is nn.BatchNorm1d, 2d or 3d.
type BatchNorm struct{}

// Apply implements [Layer].
func (BatchNorm) Apply(c *Context, p nn.Params, x graph.Value) graph.Value {
	c.rejectPadding("batch-norm")
	return nn.BatchNorm(p, x)
}

// GroupNorm is nn.GroupNorm.
type GroupNorm struct {
	Groups int `yaml:"group-norm" default:"2" range:"[1,inf)" doc:"Number of groups of channels."`
}

// Apply implements [Layer].
func (l GroupNorm) Apply(c *Context, p nn.Params, x graph.Value) graph.Value {
	c.rejectPadding("group-norm")
	return nn.GroupNorm(p, x, l.Groups)
}

// InstanceNorm is nn.InstanceNorm1d, 2d or 3d, with affine=True.
type InstanceNorm struct{}

// Apply implements [Layer].
func (InstanceNorm) Apply(c *Context, p nn.Params, x graph.Value) graph.Value {
	return nn.InstanceNorm(p, c.requireImages("instance-norm", x))
}

// ChannelDropout is nn.Dropout1d, 2d or 3d.
type ChannelDropout struct {
	Rate float64 `yaml:"channel-dropout" default:"0.5" range:"[0,1)" doc:"Probability that training zeroes a channel of an example."`
}

// Apply implements [Layer].
func (l ChannelDropout) Apply(c *Context, p nn.Params, x graph.Value) graph.Value {
	return nn.ChannelDropout(p, c.requireImages("channel-dropout", x), l.Rate)
}

// StochasticDepth is torchvision's StochasticDepth, in row mode.
type StochasticDepth struct {
	Rate float64 `yaml:"stochastic-depth" default:"0.1" range:"[0,1)" doc:"Probability that training zeroes an example."`
}

// Apply implements [Layer].
func (l StochasticDepth) Apply(_ *Context, p nn.Params, x graph.Value) graph.Value {
	return nn.StochasticDepth(p, x, l.Rate)
}
