package data

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/starling/starling/internal/format/reader"
)

// maxCount is the largest integer that may be a count rather than an 8-bit pixel.
const maxCount = 127

// findIntensityRange finds the range of unscaled inputs: 1 if they lie in 0..1, the largest if they are integers
// up to 255, and otherwise 0.
func (s *store) findIntensityRange(rows []int) float32 {
	x, maximum, isInteger := make([]float32, s.width), float32(1), true
	for _, row := range rows[:min(len(rows), 1+1<<24/s.width)] {
		s.readInput(row, x)
		for _, v := range x {
			if v > maximum {
				maximum = v
			}
			if isInteger = isInteger && v == float32(int(v)); v < 0 || v > 255 || maximum > 1 && !isInteger {
				return 0
			}
		}
	}
	return maximum
}

func isUint8(p part) bool { return p.Bytes != nil && !p.BytesAreFractions }

func isNotUint8(p part) bool { return !isUint8(p) }

// measureRange returns the largest of a part's first limit values, or +Inf if one is negative, and whether all are integers.
func (p part) measureRange(limit int) (maximum float32, isInteger bool) {
	if p.BytesAreFractions {
		return min(1, float32(slices.Max(p.Bytes[:min(len(p.Bytes), limit)]))), false
	} else if p.Bytes != nil {
		return float32(slices.Max(p.Bytes[:min(len(p.Bytes), limit)])), true
	}
	isInteger = true
	for _, v := range p.Floats[:min(len(p.Floats), limit)] {
		if v < 0 {
			return float32(math.Inf(1)), false
		} else if v > maximum {
			maximum = v
		}
		isInteger = isInteger && v == float32(int(v))
	}
	return maximum, isInteger
}

// findLargest returns the largest value of all parts as measureRange does, and the file that holds it.
func (s *store) findLargest() (largest float32, origin string) {
	for _, p := range s.parts {
		if maximum, _ := p.measureRange(math.MaxInt); maximum > largest {
			largest, origin = maximum, p.Origin
		}
	}
	return largest, origin
}

// checkSameRange rejects files of pixels in 0..1 beside files in 0..255. Unless isPixels, small numbers may be counts.
func (s *store) checkSameRange(rank int, isPixels bool) error {
	if len(s.parts) == 1 || !slices.ContainsFunc(s.parts, isNotUint8) {
		return nil
	}
	const sampleSize = 1 << 20
	var fractions, bytes string
	for _, p := range s.parts {
		switch maximum, isInteger := p.measureRange(sampleSize); {
		case maximum == 0 || maximum > 255:
		case maximum <= 1 && !isUint8(p):
			fractions = p.Origin
		case maximum > maxCount && (isInteger || rank == 3), maximum > 1 && (isPixels || isUint8(p) && rank > 1):
			bytes = p.Origin
		}
	}
	if fractions != "" && bytes != "" {
		return fmt.Errorf("%s has the range 0..1, but %s has 0..255; store all pixels in one range", fractions, bytes)
	}
	return nil
}

// findPixelMax returns the maximum pixel value if the inputs are pixels, and otherwise 0.
func (l *loader) findPixelMax(training []int) (float32, error) {
	isPixels, rank := l.Scale == "unit" || l.Scale == "symmetric" || l.PixelMax > 0, len(l.recipe.Shape)
	switch {
	case l.PixelMax > 0 && (l.Scale == "none" || l.raw.Kind == reader.Pixels):
		return 0, newKeyError("pixel_max", "has no effect on image files, or with scale: none")
	case l.Scale == "none" || l.recipe.Offsets != nil:
		return 0, nil
	case l.raw.Kind == reader.Pixels:
		return 255, nil
	case !isPixels && rank < 2 && !slices.ContainsFunc(l.parts, func(p part) bool { return p.Bytes != nil }):
		return 0, nil
	}
	if err := l.checkSameRange(rank, isPixels); err != nil && (isPixels || !l.raw.Scaled) {
		return 0, fmt.Errorf("%w, or set data.scale: none if they are not pixels", err)
	}
	if l.PixelMax > 0 {
		return l.checkPixelMax(float32(l.PixelMax))
	}
	var found float32
	if maximum := l.findIntensityRange(training); maximum > maxCount || maximum > 1 && isPixels {
		found = 255
	} else if maximum == 1 {
		found = 1
	}
	if l.isPrivate() {
		return l.declarePixelMax(found, isPixels)
	}
	return found, nil
}

// isPrivate reports whether the recipe must not depend on the inputs' values.
func (l *loader) isPrivate() bool {
	_, isPublic := l.Source.(Builtin)
	return l.req.NoFit && !isPublic
}

// declarePixelMax returns the maximum pixel value by the files' type and the options alone. found, which the values suggest,
// decides only whether to reject them.
func (l *loader) declarePixelMax(found float32, isPixels bool) (float32, error) {
	hasBytes, hasFloats := slices.ContainsFunc(l.parts, isUint8), slices.ContainsFunc(l.parts, isNotUint8)
	switch {
	case !hasFloats && (isPixels || found == 255 || found == 0 && len(l.recipe.Shape) > 1):
		return 255, nil
	case !hasBytes && isPixels:
		return l.checkPixelMax(1)
	case !hasBytes && (found != 255 || l.raw.Scaled):
		return 0, nil
	}
	return 0, newKeyError("pixel_max", "must give the range of pixels, such as 255, since this run forbids finding it in clients' data; "+
		"for inputs that are not pixels, set data.scale: none")
}

func (l *loader) checkPixelMax(pixelMax float32) (float32, error) {
	if largest, origin := l.findLargest(); largest > pixelMax {
		return 0, newKeyError("pixel_max", "is %v, but %s has values outside 0..%[1]v; set it to the maximum pixel value, such as 255", pixelMax, origin)
	}
	return pixelMax, nil
}

// rescale scales new data like the recipe's training data, whichever range its pixels have.
func (s *store) rescale(r *Recipe, c *reader.RawDataset, rows []int, isStored bool) error {
	if c.Scaled || r.Vocab > 0 {
		return nil
	}
	if r.Scaling.Pixels > 0 && !isStored {
		if err := s.checkSameRange(len(r.Shape), r.Scaling.Pixels > 1); err != nil {
			return err
		}
	}
	maximum, err := s.findNewPixelMax(r, c.Kind, rows)
	if err == nil {
		s.setAffine(scalingAffine(r.Scaling, maximum))
	}
	return err
}

// findNewPixelMax returns what to divide new data by, before the recipe's mean and standard deviation apply.
func (s *store) findNewPixelMax(r *Recipe, kind reader.Kind, rows []int) (float32, error) {
	scaling := r.Scaling
	switch {
	case scaling.Pixels > 0 && kind == reader.Pixels:
		return 255, nil
	case scaling.Pixels > 1 && !r.IsLegacy():
		if largest, _ := s.findLargest(); largest > scaling.Pixels {
			return 0, fmt.Errorf("the model was trained on pixels, but these inputs are neither in 0..1 nor in 0..%v", scaling.Pixels)
		} else if largest <= 1 && slices.ContainsFunc(s.parts, isNotUint8) {
			return 1, nil
		}
		return scaling.Pixels, nil
	case scaling.Pixels > 0:
		switch maximum := s.findIntensityRange(rows); {
		case maximum == 0:
			return 0, errors.New("the model was trained on pixels, but these inputs are neither in 0..1 nor integers in 0..255")
		case maximum > 1 && maximum <= maxCount && scaling.Rule == "" && len(r.Shape) < 3 && !r.IsLegacy():
			return 0, fmt.Errorf("the model was trained on inputs in 0..1, and these reach %v; supply them in 0..1, or train with data.scale: none", maximum)
		case maximum > 1:
			return 255, nil
		}
	case kind == reader.Pixels && scaling.Rule != "none" && scaling.Rule != "image":
		return 0, errors.New("these are raw images, but the model's training files were already scaled; supply the inputs scaled alike, as npz")
	case scaling.RangeUnknown && (kind == reader.Pixels || s.findIntensityRange(rows) > maxCount):
		return 0, errors.New("these inputs look like pixels in 0..255, but the model's training files were not; supply them in the same range, or train with data.pixel_max")
	}
	return 1, nil
}
