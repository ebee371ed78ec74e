package data

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/starling/starling/internal/format/reader"
)

// fitShape records the shape and the columns of the inputs, before any statistic is fitted.
func (l *loader) fitShape() error {
	r, first := &l.recipe, l.parts[0]
	r.Columns = Columns{Features: l.raw.InputColumns, Missing: l.Missing, Decimal: l.Decimal, Sheet: l.Sheet, Spelling: l.Spelling}
	if labels := l.raw.LabelColumns; len(labels) == 1 {
		r.Columns.Label = labels[0]
	} else {
		r.Columns.Targets = labels
	}
	for _, c := range l.raw.Columns {
		r.Features = append(r.Features, Feature{Name: c.Name})
	}
	if l.req.Tokens {
		return l.checkSequences()
	}
	switch {
	case first.Text != nil:
		return fmt.Errorf("%s: the inputs are text, such as %.40q, which needs a model that reads tokens, such as lstm", first.Origin, first.Text[0])
	case l.MaxLength > 0:
		return newKeyError("max_length", "applies only to a model that reads tokens")
	case l.Vocabulary > 0:
		return newKeyError("vocabulary", "applies only to a model that reads tokens")
	case l.TextUnit != "" || l.Alphabet != nil:
		return newKeyError("text_unit", "and alphabet apply only to a model that reads tokens")
	case l.Shape != nil:
		if r.Shape = l.Shape; !haveSameSize(l.Shape, first.Shape) {
			return newKeyError("shape", "is %v, but an example in %s has shape %v, which is %d elements; data.resize resizes images", l.Shape, first.Origin, first.Shape, first.Width())
		}
	case l.shouldMoveChannels(first.Shape):
		r.Shape = moveChannelsFirst(first.Shape)
		l.req.warnf("images of shape %v are read as %v, with channels first; data.channel_axis: first keeps their axes", first.Shape, r.Shape)
	case len(first.Shape) == 0:
		r.Shape = []int{1}
	default:
		r.Shape = first.Shape
	}
	return cmp.Or(l.resolveChannelAxis(first.Shape), l.conformShapes(r, l.raw))
}

func moveChannelsFirst(shape []int) []int { return []int{shape[2], shape[0], shape[1]} }

// shouldMoveChannels reports whether examples of a file's shape are images whose channels the model needs first.
func (l *loader) shouldMoveChannels(shape []int) bool {
	if len(shape) != 3 || l.raw.Kind == reader.Pixels || l.ChannelAxis == "first" {
		return false
	}
	declared := l.req.Input.Shape
	if (l.Crop != nil || l.Resize != nil) && len(declared) == 3 {
		declared = []int{declared[0], 0, 0}
	}
	matches := func(shape []int) bool {
		return slices.EqualFunc(declared, shape, func(expected, length int) bool { return expected == 0 || expected == length })
	}
	if isMovedShape := matches(moveChannelsFirst(shape)); isMovedShape != matches(shape) {
		return isMovedShape && (l.ChannelAxis == "last" || hasChannelsLast(shape) || shape[2] <= 4)
	}
	return l.ChannelAxis == "last" || hasChannelsLast(shape) && !l.raw.Scaled
}

// resolveChannelAxis finds which axis of the recipe's shape holds the channels, if anything determines that.
func (l *loader) resolveChannelAxis(fileShape []int) error {
	shape := l.recipe.Shape
	switch {
	case l.ChannelAxis != "" && (l.raw.Kind == reader.Pixels || len(shape) < 2 || len(shape) != 3 && l.Scale != "channel" && len(l.Mean) < 2):
		return newKeyError("channel_axis", "applies only to arrays of images, or with scale: channel or a mean for each channel")
	case l.raw.Kind == reader.Pixels && len(shape) == 3, hasMovedChannels(fileShape, shape):
		l.channelAxis = "first"
	case l.ChannelAxis != "" || l.req.Input.ChannelAxis != "" && len(shape) > 1:
		l.channelAxis = cmp.Or(l.ChannelAxis, l.req.Input.ChannelAxis)
	case len(shape) != 2 && !hasChannelsLast(shape):
		l.channelAxis = "first"
	}
	return nil
}

func hasMovedChannels(fileShape, shape []int) bool {
	return len(fileShape) == 3 && !slices.Equal(fileShape, shape) && slices.Equal(moveChannelsFirst(fileShape), shape)
}

func haveSameSize(a, b []int) bool {
	size := 1.0 // cannot overflow
	for _, d := range a {
		size *= float64(d)
	}
	return size == float64(reader.CountElements(b))
}

func hasChannelsLast(shape []int) bool {
	return len(shape) == 3 && shape[0] > 4 && shape[1] > 4 && (shape[2] == 1 || shape[2] == 3)
}

// conformShapes checks that every block has inputs of the recipe's shape, and puts channels first where they are last.
func (s *store) conformShapes(r *Recipe, c *reader.RawDataset) error {
	if r.Vocab > 0 {
		return nil
	}
	expected := r.Shape
	if c.Kind == reader.Table && r.Features != nil {
		expected = []int{len(r.Features)}
	}
	for k := range s.parts {
		p := &s.parts[k]
		if p.width = p.Width(); p.Text != nil || !haveSameSize(expected, p.Shape) || k > 0 && !slices.Equal(p.Shape, s.parts[0].Shape) {
			return fmt.Errorf("%s: an example has shape %v, but others have %v", p.Origin, p.Shape, expected)
		}
		if hasMovedChannels(p.Shape, expected) {
			reader.Transpose(p.Exact, p.width/expected[0], expected[0])
			reader.Transpose(p.Floats, p.width/expected[0], expected[0])
			reader.Transpose(p.Bytes, p.width/expected[0], expected[0])
		}
	}
	return nil
}

// prepareInputs sets up the encoding of inputs, without scaling.
func (s *store) prepareInputs(r *Recipe, c *reader.RawDataset) error {
	if err := s.checkInputs(r); err != nil {
		return err
	}
	if s.width, s.inputs = reader.CountElements(r.Shape), r.Inputs; r.Resize != nil {
		s.resizer = newResizer(r, s.targets)
	}
	if r.Vocab > 0 {
		return s.tokenize(r)
	}
	if c.Kind == reader.Table {
		if err := s.setColumns(r, c); err != nil {
			return err
		}
	}
	s.setAffine(affine{})
	switch {
	case r.Offsets == nil || c.Scaled:
		return nil
	case c.Kind == reader.Table:
		return fmt.Errorf("%s: the model was trained on arrays that need float64 precision; supply arrays, as npz", s.parts[0].Origin)
	}
	return s.subtractOffsets(r.Offsets)
}
