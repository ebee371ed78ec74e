package nn

import (
	"slices"
	"strconv"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/option"
)

// UNet is the segmentation network of Ronneberger et al. (2015), with padded convolutions. It has as many spatial axes
// as the data: one, two or three.
type UNet struct {
	Channels []int  `default:"[16, 32, 64, 128]" range:"[1,inf)" doc:"Channels of each level; every level after the first halves the resolution."`
	Norm     string `default:"batch" oneof:"batch group instance" doc:"The normalization after each convolution."`
	Groups   int    `range:"[1,inf)" doc:"Number of groups under group norm; by default 2."`
}

// Validate rejects groups without group norm, and sets its default under group norm.
func (m *UNet) Validate() error { return resolveGroups(m.Norm, &m.Groups) }

// DescribeInput declares that the channels come first.
func (UNet) DescribeInput() Input { return Input{ChannelAxis: "first"} }

// Build implements [Model].
func (m UNet) Build(t Task) (Network, error) {
	if len(t.Shape) < 2 || len(t.Shape) > 4 {
		return Network{}, option.Errorf("name", "unet reads [channels] followed by 1 to 3 spatial axes, but an example has shape %v; see data.shape", t.Shape)
	}
	positions := t.Shape[1:]
	switch {
	case t.LabelShape == nil:
		return Network{}, option.Errorf("name", "unet needs a label for each of an example's %v positions, but the labels have no positions", positions)
	case len(m.Channels) == 0:
		return Network{}, option.Errorf("channels", "needs at least one level")
	case slices.Min(positions)>>(len(m.Channels)-1) == 0:
		return Network{}, option.Errorf("channels", "has %d levels, too many to halve an example's %v positions for each; list fewer", len(m.Channels), positions)
	}
	outputChannels := t.Outputs
	if t.Target != Classes {
		outputChannels = max(t.Outputs/countElements(positions), 1)
	}
	return Network{
		Encoder: func(p Params, x graph.Value) graph.Value { return m.applyLevel(p.In("encoder"), x, 0) },
		Head: func(p Params, z graph.Value) graph.Value {
			return ConvND(p.In("head"), z, ConvNDSpec{Channels: outputChannels, Size: []int{1}})
		},
	}, nil
}

// applyLevel applies a level and all below it. The result has the resolution of x.
func (m UNet) applyLevel(p Params, x graph.Value, level int) graph.Value {
	suffix, channels := strconv.Itoa(level+1), m.Channels[level]
	skip := m.applyBlock(p.In("down"+suffix), x, channels)
	if level == len(m.Channels)-1 {
		return skip
	}
	two := []int{2}
	x = m.applyLevel(p, skip.MaxPoolND(two, graph.WindowND{}), level+1)
	x = ConvTranspose(p.In("upsample"+suffix), x, ConvNDSpec{Channels: channels, Size: two, WindowND: graph.WindowND{Stride: two}})
	for axis := 2; axis < x.Rank(); axis++ {
		if missing := skip.Dim(axis) - x.Dim(axis); missing > 0 { // the pool dropped the end of an odd length
			x = x.Pad(axis, 0, missing)
		}
	}
	return m.applyBlock(p.In("up"+suffix), graph.Concat(1, skip, x), channels)
}

func (m UNet) applyBlock(p Params, x graph.Value, channels int) graph.Value {
	spec := ConvNDSpec{Channels: channels, Size: []int{3}, WindowND: graph.WindowND{Padding: []int{1}}, NoBias: true}
	for _, suffix := range []string{"1", "2"} {
		x = applyNorm(p.In("norm"+suffix), ConvND(p.In("conv"+suffix), x, spec), m.Norm, m.Groups).ReLU()
	}
	return x
}
