package data

import (
	"slices"

	"github.com/starling/starling/internal/dataset"
)

// A Preprocessor is the tokenizer or the image preprocessing that a pretrained model prescribes. Package pretrained
// reads it.
type Preprocessor = dataset.Preprocessor

func (r Request) getTokenizer() *dataset.Tokenizer {
	if r.Preprocessor == nil {
		return nil
	}
	return r.Preprocessor.Tokenizer
}

func (r Request) getImageProcessor() *dataset.ImageProcessor {
	if r.Preprocessor == nil {
		return nil
	}
	return r.Preprocessor.Images
}

// applyImageProcessor takes the resizing and the scaling that the options leave open from the model's image processor.
func (l *loader) applyImageProcessor() error {
	p := l.req.getImageProcessor()
	if p == nil {
		return nil
	}
	if l.recipe.Filter = p.Filter; l.Resize == nil && !slices.Equal(l.recipe.Shape, p.Shape) {
		l.Resize = p.Shape
	}
	if l.Scale == "" && l.Mean == nil {
		l.Mean, l.Std, l.needsPixels = p.Mean, p.Std, true
	}
	return nil
}

// checkPixels rejects inputs that the model's image processor would normalize a second time.
func (l *loader) checkPixels() error {
	if l.needsPixels && l.recipe.Scaling.Pixels == 0 && !l.recipe.Scaling.RangeUnknown {
		return newKeyError("scale", "must be none for images that are already normalized, since the model's preprocessing needs pixels in 0..1 or 0..255")
	}
	return nil
}

// getModelClasses returns the classes of the model's existing classifier if they include all the labels, and otherwise nil.
func (l *loader) getModelClasses(labels []string) []string {
	if l.req.Preprocessor == nil {
		return nil
	}
	classes := l.req.Preprocessor.ClassNames
	isUnknown := func(label string) bool { return !slices.Contains(classes, label) }
	if slices.ContainsFunc(labels, isUnknown) || len(slices.Compact(slices.Sorted(slices.Values(classes)))) < len(classes) {
		return nil
	}
	return slices.Clone(classes)
}
