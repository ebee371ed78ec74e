package traced

import (
	"maps"
	"slices"

	"github.com/starling/starling/graph"
)

func init() {
	maps.Copy(operators, map[string]func(call) graph.Value{
		"convolution": call.convolution, "avg_pool": call.averagePool,
		"max_pool": func(c call) graph.Value {
			return c.getImages().MaxPoolND(c.getInts("kernel_size"), c.getWindow()).Reshape(c.Shape...)
		},
		"adaptive_avg_pool": func(c call) graph.Value { return c.poolAdaptively(graph.Value.AdaptiveAvgPool) },
		"adaptive_max_pool": func(c call) graph.Value { return c.poolAdaptively(graph.Value.AdaptiveMaxPool) },
	})
	for name, resizing := range map[string]graph.Resizing{
		"upsample_nearest":       {Interpolation: graph.NearestFloor, Coordinates: graph.Asymmetric},
		"upsample_nearest_exact": {Interpolation: graph.NearestHalfUp},
		"upsample_linear":        {Interpolation: graph.Linear},
		"upsample_cubic":         {Interpolation: graph.Cubic},
	} {
		operators[name] = func(c call) graph.Value { return c.resize(resizing) }
	}
}

func (c call) getWindow() graph.WindowND {
	return graph.WindowND{Stride: c.getInts("stride"), Padding: c.getInts("padding"), Dilation: c.getInts("dilation"), CeilMode: c.getFlag("ceil_mode")}
}

// getImages returns a pool's operand with an axis for channels, which PyTorch allows it to omit.
func (c call) getImages() graph.Value {
	x := c.getSelf()
	if x.Rank() == c.getInt("spatial_rank")+1 {
		return x.Unsqueeze(1)
	}
	return x
}

func (c call) convolution() graph.Value {
	window, convolve := c.getWindow(), graph.Value.ConvND
	if window.Groups = c.getInt("groups"); c.getFlag("transposed") {
		window.OutputPadding, convolve = c.getInts("output_padding"), graph.Value.ConvTranspose
	}
	y := convolve(c.getValue("input"), c.getValue("weight"), window)
	if !c.has("bias") {
		return y
	}
	return y.Add(c.getValue("bias").Reshape(append([]int{y.Dim(1)}, slices.Repeat([]int{1}, y.Rank()-2)...)...))
}

func (c call) averagePool() graph.Value {
	if c.has("divisor_override") {
		c.failf("divisor_override is not supported")
	}
	window := c.getWindow()
	window.ExcludePadding = !c.getFlag("count_include_pad")
	return c.getImages().AvgPoolND(c.getInts("kernel_size"), window).Reshape(c.Shape...)
}

func (c call) poolAdaptively(pool func(graph.Value, ...int) graph.Value) graph.Value {
	return pool(c.getImages(), c.Shape[len(c.Shape)-c.getIndex("spatial_rank", len(c.Shape)):]...).Reshape(c.Shape...)
}

func (c call) resize(r graph.Resizing) graph.Value {
	if c.getFlag("align_corners") {
		r.Coordinates = graph.AlignCorners
	}
	x, scales := c.getValue("input"), c.getList("scale_factors")
	for axis := 2; axis < len(c.Shape); axis++ {
		if axis-2 < len(scales) {
			r.Scale = c.toFloat("scale_factors", scales[axis-2])
		}
		x = x.Resize(axis, c.Shape[axis], r)
	}
	return x
}
