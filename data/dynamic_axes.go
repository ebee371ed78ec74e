package data

import (
	"context"
	"fmt"
	"slices"

	"github.com/starling/starling/internal/dataset"
	"github.com/starling/starling/internal/format/reader"
)

// FitDynamicAxes returns a recipe that reads the arrays at path with their own lengths on the model's dynamic axes,
// which are the zeros in declared, the shape of its first input. Further inputs, and labels with positions, follow
// that input. It returns r itself if no such length differs, or if r resizes, crops, truncates or pads its inputs.
func FitDynamicAxes(ctx context.Context, r *Recipe, path string, declared []int) (*Recipe, error) {
	isPadded := r.Vocab > 0 && r.Inputs == nil && r.Labels.Shape == nil // see ExtendLength
	if !slices.Contains(declared, 0) || len(declared) != len(r.Shape) || isPadded || r.MaxLength > 0 || r.Resize != nil || r.Crop != nil {
		return r, nil
	}
	c, err := readRawDataset(ctx, r, path, Request{Labels: r.Labels.Kind, Tokens: r.Vocab > 0, InputNames: listInputNames(r)}, false)
	if err != nil {
		return nil, err
	}
	fits := func(shape []int) bool {
		return slices.EqualFunc(declared, shape, func(expected, length int) bool { return expected == 0 || expected == length })
	}
	first, fitted := c.Blocks[0], *r
	if fitted.Shape = first.Shape; len(first.Shape) == 3 && (!fits(first.Shape) || hasMovedChannels(first.Shape, r.Shape)) {
		fitted.Shape = moveChannelsFirst(first.Shape)
	}
	if c.Kind != reader.Numbers || !fits(fitted.Shape) || slices.Equal(fitted.Shape, r.Shape) {
		return r, nil
	}
	if !fitScalingToShape(&fitted, r.Shape) {
		return nil, fmt.Errorf("%s: an example has shape %v, but each element of shape %v has its own scaling; "+
			"supply that shape, or train with data.scale: channel", first.Origin, fitted.Shape, r.Shape)
	}
	fitted.Inputs = slices.Clone(r.Inputs)
	for i := range min(len(r.Inputs), len(first.Inputs)) {
		fitted.Inputs[i].Shape = first.Inputs[i].Shape
	}
	if r.Labels.Shape != nil {
		fitted.Labels.Shape = resizeLabelShape(r.Labels.Shape, r.Shape, fitted.Shape)
		fitted.Labels.Targets = dataset.CountElements(fitted.Labels.Shape)
	}
	return &fitted, nil
}

// fitScalingToShape adapts the scaling of r, which was fitted on oldShape, to r.Shape. It reports whether that is possible.
func fitScalingToShape(r *Recipe, oldShape []int) bool {
	s, width, period := &r.Scaling, dataset.CountElements(r.Shape), oldShape[len(oldShape)-1]
	switch count := len(s.Mean); {
	case r.Offsets != nil:
		return false
	case count <= 1:
		return true
	case count != dataset.CountElements(oldShape): // one value for each index of the first axis
		return count == r.Shape[0]
	case period != r.Shape[len(r.Shape)-1] || !slices.Equal(s.Mean[period:], s.Mean[:count-period]) || !slices.Equal(s.Std[period:], s.Std[:count-period]):
		return false
	}
	s.Mean, s.Std = slices.Repeat(s.Mean[:period], width/period), slices.Repeat(s.Std[:period], width/period)
	return true
}

// resizeLabelShape returns the shape of a label after its input has changed from oldShape to newShape. Their axes
// correspond from the end, as a mask's and an image's do, or else from the start, as in a sequence.
func resizeLabelShape(labelShape, oldShape, newShape []int) []int {
	resized := slices.Clone(labelShape)
	for axis, length := range oldShape {
		for _, labelAxis := range []int{axis + len(labelShape) - len(oldShape), axis} {
			if length != newShape[axis] && labelAxis >= 0 && labelAxis < len(labelShape) && labelShape[labelAxis] == length {
				resized[labelAxis] = newShape[axis]
				break
			}
		}
	}
	return resized
}
