package layers

import (
	"github.com/starling/starling/graph"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/option"
)

func init() {
	Kinds.Register("adaptive-avg-pool", AdaptiveAvgPool{}, "Average pooling to a fixed size, as nn.AdaptiveAvgPool2d and its 1-D and 3-D forms.")
	Kinds.Register("adaptive-max-pool", AdaptiveMaxPool{}, "Max pooling to a fixed size, as nn.AdaptiveMaxPool2d and its 1-D and 3-D forms.")
	Kinds.Register("upsample", Upsample{}, "Resizes each spatial axis by a factor or to a size, as nn.Upsample.")
}

// AdaptiveAvgPool is nn.AdaptiveAvgPool1d, 2d or 3d.
type AdaptiveAvgPool struct {
	Size int `yaml:"adaptive-avg-pool" default:"1" range:"[1,65536]" doc:"Length of each spatial axis of the output."`
}

// Apply implements [Layer].
func (l AdaptiveAvgPool) Apply(c *Context, _ nn.Params, x graph.Value) graph.Value {
	return c.requireImages("adaptive-avg-pool", x).AdaptiveAvgPool(l.Size)
}

// AdaptiveMaxPool is nn.AdaptiveMaxPool1d, 2d or 3d.
type AdaptiveMaxPool struct {
	Size int `yaml:"adaptive-max-pool" default:"1" range:"[1,65536]" doc:"Length of each spatial axis of the output."`
}

// Apply implements [Layer].
func (l AdaptiveMaxPool) Apply(c *Context, _ nn.Params, x graph.Value) graph.Value {
	return c.requireImages("adaptive-max-pool", x).AdaptiveMaxPool(l.Size)
}

// Upsample is nn.Upsample.
type Upsample struct {
	Scale        float64 `yaml:"upsample" range:"(0,1024]" doc:"Factor by which each spatial axis grows; 2 unless size is given."`
	Size         int     `range:"[1,65536]" doc:"Length of each spatial axis of the output, in place of a factor."`
	Mode         string  `default:"nearest" oneof:"nearest nearest-exact linear cubic" doc:"The interpolation; linear is also PyTorch's bilinear and trilinear."`
	AlignCorners bool    `doc:"Whether the corner pixels keep their positions, under linear or cubic interpolation."`
}

var resizingByMode = map[string]graph.Resizing{
	"nearest":       {Interpolation: graph.NearestFloor, Coordinates: graph.Asymmetric},
	"nearest-exact": {Interpolation: graph.NearestHalfUp},
	"linear":        {Interpolation: graph.Linear},
	"cubic":         {Interpolation: graph.Cubic},
}

// Validate rejects options that have no effect, and sets the default factor.
func (l *Upsample) Validate() error {
	switch {
	case l.Scale != 0 && l.Size != 0:
		return option.Errorf("size", "conflicts with the factor %v; give only one of them", l.Scale)
	case l.AlignCorners && l.Mode != "linear" && l.Mode != "cubic":
		return option.Errorf("align_corners", "has no effect on mode %s; remove it, or set mode: linear", l.Mode)
	case l.Scale == 0 && l.Size == 0:
		l.Scale = 2
	}
	return nil
}

// Apply implements [Layer].
func (l Upsample) Apply(c *Context, _ nn.Params, x graph.Value) graph.Value {
	r := resizingByMode[l.Mode]
	if r.Scale = l.Scale; l.AlignCorners {
		r.Coordinates = graph.AlignCorners
	}
	for axis := c.requireImages("upsample", x).Rank() - 1; axis >= 2; axis-- {
		x = x.Resize(axis, max(l.Size, int(l.Scale*float64(x.Dim(axis)))), r)
	}
	return x
}
