package cpu

import (
	"github.com/starling/starling/internal/engine/cpu/plan"
	"github.com/starling/starling/internal/engine/cpu/primitive"
	"github.com/starling/starling/internal/engine/ir"
)

// newSpatialPrimitive plans a convolution, a pool, a resampling, a part of a norm or a gradient of one. It returns nil for other operations.
func newSpatialPrimitive(o *plan.Operation) primitive.Plan {
	a, b, out := o.Operands[0], o.Operands[1], o.Shape
	switch o.Op {
	case ir.Conv:
		return primitive.Conv(primitive.NewGeometry(a, out, o.Window))
	case ir.ConvInputGrad:
		return primitive.ConvInputGrad(primitive.NewGeometry(out, a, o.Window))
	case ir.ConvFilterGrad:
		return primitive.ConvFilterGrad(primitive.NewGeometry(b, a, o.Window))
	case ir.ConvExampleGrad:
		return primitive.ConvExampleGrad(primitive.NewGeometry(b, a, o.Window))
	case ir.MaxPool:
		return primitive.MaxPool(primitive.NewGeometry(a, out, o.Window))
	case ir.MaxPoolGrad:
		return primitive.MaxPoolGrad(primitive.NewGeometry(out, a, o.Window))
	case ir.AvgPool:
		return primitive.AvgPool(primitive.NewGeometry(a, out, o.Window))
	case ir.AvgPoolGrad:
		return primitive.AvgPoolGrad(primitive.NewGeometry(out, a, o.Window))
	case ir.Resample, ir.ResampleGrad:
		length, width := dim(a, o.Axis), stride(a, o.Axis)
		return primitive.Resample(a.Size(1)/(length*width), length, width, o.MatrixOf(o.Op, length, dim(out, o.Axis)))
	case ir.Moments:
		return primitive.Moments(describeChannels(a, out))
	case ir.Rescale:
		return primitive.Rescale(describeChannels(a, b), o.Rectifier)
	case ir.RescaleInputGrad:
		return primitive.RescaleInputGrad(describeChannels(a, o.Operands[2]), dim(o.Operands[2], 1)/dim(a, -1), o.Rectifier)
	case ir.RescaleCoefficientGrad:
		return primitive.RescaleCoefficientGrad(describeChannels(a, out), o.Rectifier)
	}
	return nil
}

func describeChannels(x, coefficients ir.Shape) primitive.Channels {
	matrixCount, channelCount := dim(coefficients, 0), dim(x, -1)
	return primitive.Channels{MatrixCount: matrixCount, RowCount: x.Size(1) / (matrixCount * channelCount), ChannelCount: channelCount}
}
