package graph

import (
	"math"

	"github.com/starling/starling/internal/engine/ir"
)

// An Interpolation is how [Value.Resize] computes an element from those near its source coordinate.
type Interpolation int

// The interpolations.
const (
	NearestFloor    = Interpolation(ir.NearestFloor)    // the element at or before it
	NearestHalfDown = Interpolation(ir.NearestHalfDown) // the nearest element; the earlier one in a tie
	NearestHalfUp   = Interpolation(ir.NearestHalfUp)   // the nearest element; the later one in a tie
	Linear          = Interpolation(ir.LinearInterpolation)
	Cubic           = Interpolation(ir.CubicInterpolation) // with the coefficient −0.75
)

// Coordinates is how [Value.Resize] maps an index of its result to a source coordinate.
type Coordinates int

// The coordinate mappings.
const (
	HalfPixel    Coordinates = iota // (index + ½)/scale − ½, as with align_corners=False
	AlignCorners                    // the first and last elements keep their positions
	Asymmetric                      // index/scale
)

// A Resizing configures [Value.Resize]. PyTorch's mode "nearest" is NearestFloor with Asymmetric coordinates, and its
// "nearest-exact" is NearestHalfUp.
type Resizing struct {
	Interpolation Interpolation
	Coordinates   Coordinates
	Scale         float64 // PyTorch's scale_factor; 0 means the ratio of the lengths
}

// Resize interpolates an axis to the given length. Resizing each spatial axis in turn gives bilinear, trilinear or
// bicubic interpolation.
func (v Value) Resize(axis, length int, r Resizing) Value {
	axis = v.axis("Resize", axis)
	inputLength := v.Dim(axis)
	switch {
	case inputLength < 0 || length < 1:
		Failf("Resize", "axis %d of %v cannot be resized to %d", axis, v.shape(), length)
	case !(r.Scale >= 0) || math.IsInf(r.Scale, 0) || r.Interpolation < 0 || r.Interpolation > Cubic || r.Coordinates < 0 || r.Coordinates > Asymmetric:
		Failf("Resize", "%+v is not a valid Resizing", r)
	}
	attr := ir.Attr{Resampling: ir.ResamplingMethod(r.Interpolation), Value: float32(inputLength) / float32(length)}
	switch {
	case r.Coordinates == AlignCorners && length == 1:
		attr.Value = 0
	case r.Coordinates == AlignCorners:
		attr.Value = float32(inputLength-1) / float32(length-1)
	case r.Scale != 0:
		attr.Value = float32(1 / r.Scale)
	}
	if r.Coordinates == HalfPixel {
		attr.Resampling |= ir.HalfPixel
	}
	if length == inputLength && attr.Value == 1 {
		return v
	}
	return v.resample(axis, length, attr)
}

// A PaddingMode is what [Value.PadWith] pads with.
type PaddingMode int

// The padding modes, as PyTorch names them.
const (
	Reflect   = PaddingMode(ir.ReflectPadding)   // the mirror image, without the edge itself
	Replicate = PaddingMode(ir.ReplicatePadding) // the edge
	Circular  = PaddingMode(ir.CircularPadding)  // the other end
)

// PadWith is [Value.Pad] with elements of v in place of zeros.
func (v Value) PadWith(axis, before, after int, mode PaddingMode) Value {
	axis = v.axis("Pad", axis)
	switch length := v.Dim(axis); {
	case mode < Reflect || mode > Circular:
		Failf("Pad", "%d is not a PaddingMode", mode)
	case before < 0 || after < 0 || length < 0 || mode == Reflect && max(before, after) >= length:
		Failf("Pad", "cannot add %d and %d to axis %d of %v", before, after, axis, v.shape())
	case before+after == 0:
		return v
	}
	return v.resample(axis, before+v.Dim(axis)+after, ir.Attr{Resampling: ir.ResamplingMethod(mode), From: int32(before)})
}

// resample records a Resample, in the layout of the operand if v is a transpose.
func (v Value) resample(axis, length int, attr ir.Attr) Value {
	if o, ok := v.asTranspose(); ok {
		return v.operand(0).resample(int(o[axis]), length, attr).permute(o)
	}
	dims := v.Shape()
	dims[axis], attr.Axis = length, int32(axis)
	return v.g.addNode(ir.Resample, shapeOf("Resample", dims), attr, v)
}
