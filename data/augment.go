package data

import (
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/starling/starling/internal/dataset"
)

// A cropSpec describes a crop. Its fields are exported for gob.
type cropSpec struct {
	From, To []int // the shapes [channels, height, width] before and after
	Padding  int
	Flip     bool

	MaskPlanes int // of a label that is cropped with its image, or 0
	ExtraWidth int // the elements of the named inputs that follow an image
}

// newCropSpec returns the center crop of a recipe's examples to size, which is [height, width].
func newCropSpec(r *Recipe, size []int) cropSpec {
	c := cropSpec{From: r.GetResizedShape()}
	c.To = dataset.ReplaceImageSize(c.From, size)
	if label := r.GetResizedLabelShape(); dataset.IsAligned(label, c.From) {
		c.MaskPlanes = dataset.CountElements(label[:len(label)-2])
	}
	for _, input := range r.Inputs {
		c.ExtraWidth += dataset.CountElements(input.Shape)
	}
	return c
}

// getUncroppedSchema returns the schema that examples of s had before the crop.
func (c *cropSpec) getUncroppedSchema(s Schema) Schema {
	if s.Shape = c.From; s.Inputs != nil {
		s.SetInputs(slices.Concat([]Input{{Name: s.Inputs[0].Name, Shape: c.From}}, s.Inputs[1:]))
	}
	if c.MaskPlanes > 0 {
		s.LabelShape = dataset.ReplaceImageSize(s.LabelShape, c.From)
		s.Targets = dataset.CountElements(s.LabelShape)
	}
	return s
}

// A cropper crops and flips images, with their masks.
type cropper struct {
	cropSpec
	scratch sync.Pool // of *[]float32, for one uncropped example
}

func newCropper(spec cropSpec) *cropper {
	c := &cropper{cropSpec: spec}
	c.scratch.New = func() any { return new(make([]float32, (c.From[0]+c.MaskPlanes)*c.From[1]*c.From[2]+c.ExtraWidth)) }
	return c
}

// cropped reads a crop of each image in a set: a random one, or the center if r is nil.
type cropped struct {
	Set
	*cropper
	r *rand.Rand
}

func (c cropped) SliceView(from, to int) Set {
	c.Set = Slice(c.Set, from, to)
	return c
}

// ConcatView concatenates the uncropped images, so that a random crop can still reach them.
func (c cropped) ConcatView(sets []Set) (Set, bool) {
	uncropped := make([]Set, len(sets))
	for i, s := range sets {
		other, ok := s.(cropped)
		if !ok || other.cropper != c.cropper || other.r != c.r {
			return nil, false
		}
		uncropped[i] = other.Set
	}
	c.Set = Concat(uncropped...)
	return c, true
}

// Unwrap implements [dataset.Augmented].
func (c cropped) Unwrap() (Set, dataset.ImageLayout) {
	return c.Set, dataset.ImageLayout{Height: c.From[1], Width: c.From[2], PlaneCounts: [2]int{c.From[0], c.MaskPlanes}}
}

// DrawWindow implements [dataset.Augmented].
func (c cropped) DrawWindow() (top, left int, isMirrored bool) {
	marginY, marginX := c.From[1]-c.To[1], c.From[2]-c.To[2]
	if c.r == nil {
		return marginY / 2, marginX / 2, false
	}
	return c.r.IntN(marginY+2*c.Padding+1) - c.Padding, c.r.IntN(marginX+2*c.Padding+1) - c.Padding, c.Flip && c.r.IntN(2) == 1
}

func (c cropped) Read(rows []int, x, y []float32) {
	scratch := c.scratch.Get().(*[]float32)
	defer c.scratch.Put(scratch)
	imageWidth := dataset.CountElements(c.From)
	input, label := (*scratch)[:imageWidth+c.ExtraWidth], (*scratch)[imageWidth+c.ExtraWidth:]
	for i := range rows {
		width, targets := len(x)/len(rows), len(y)/len(rows)
		if c.MaskPlanes == 0 {
			label = y[i*targets:][:targets]
		}
		c.Set.Read(rows[i:i+1], input, label)
		top, left, mirror := c.DrawWindow()
		c.copyWindow(x[i*width:][:width-c.ExtraWidth], input, 0, top, left, mirror)
		copy(x[(i+1)*width-c.ExtraWidth:], input[imageWidth:])
		if c.MaskPlanes > 0 {
			c.copyWindow(y[i*targets:][:targets], label, IgnoredLabel, top, left, mirror)
		}
	}
}

// copyWindow copies the window at top, left, with padding where it leaves the image.
func (c *cropper) copyWindow(dst, src []float32, padding float32, top, left int, mirror bool) {
	if clear(dst); padding != 0 {
		for i := range dst {
			dst[i] = padding
		}
	}
	height, width := c.From[1], c.From[2]
	first, last := max(left, 0), min(left+c.To[2], width)
	for channel := range len(dst) / (c.To[1] * c.To[2]) {
		for y := max(top, 0); y < min(top+c.To[1], height) && first < last; y++ {
			line := dst[(channel*c.To[1]+y-top)*c.To[2]:][:c.To[2]]
			copy(line[first-left:], src[(channel*height+y)*width:][first:last])
			if mirror {
				slices.Reverse(line)
			}
		}
	}
}

// cropCenter returns the view of a set that is used for evaluation.
func (c *cropper) cropCenter(s Set) Set {
	if c == nil || slices.Equal(c.From, c.To) {
		return s
	}
	return cropped{s, c, nil}
}

// augment returns the random view of a set that cropCenter returned, or of any set of the same shape.
func (c *cropper) augment(s Set, r *rand.Rand) Set {
	if view, ok := s.(cropped); ok && view.cropper == c {
		return cropped{view.Set, c, r}
	}
	if !slices.Equal(c.From, c.To) { // the set is wrapped in another, so only its center crop is accessible
		spec := c.cropSpec
		spec.From = c.To
		c = newCropper(spec)
	}
	return cropped{s, c, r}
}

// findAugmentationKey returns the first key that enables augmentation, or "".
func (c *Config) findAugmentationKey() string {
	switch {
	case c.Crop != nil:
		return "crop"
	case c.CropPadding > 0:
		return "crop_padding"
	case c.Flip:
		return "flip"
	}
	return ""
}

// checkAugmentation rejects a crop or a flip that would move the wrong axes, or move images without their masks.
func (l *loader) checkAugmentation() error {
	key, shape := l.findAugmentationKey(), l.recipe.GetResizedShape()
	if key == "" || len(shape) != 3 {
		return nil
	} else if l.channelAxis != "first" {
		return newKeyError(key, "needs images of shape [channels, height, width], but an example has shape %v; "+
			"if its channels are first, set data.channel_axis: first", shape)
	}
	if err := l.checkAlignment(key, shape); err != nil || dataset.IsAligned(l.recipe.GetResizedLabelShape(), shape) {
		return err
	}
	isMask := l.targets%(shape[1]*shape[2]) == 0 || l.Crop != nil && l.targets%(l.Crop[0]*l.Crop[1]) == 0
	isGrid := slices.ContainsFunc(l.parts[0].LabelShape, func(length int) bool { return length > 1 && length < l.targets })
	if l.targets > 1 && (isMask || isGrid) {
		return newKeyError(key, "would move the images but not their labels, which are masks of %d values; "+
			"give the labels the images' height and width, or remove flip, crop and crop_padding", l.targets)
	}
	return nil
}

// newCropper returns the configured cropper for images of this shape, or nil if there is no augmentation.
func (l *loader) newCropper(shape []int) (*cropper, error) {
	size := l.Crop
	switch key := l.findAugmentationKey(); {
	case key == "":
		return nil, nil
	case len(shape) != 3:
		return nil, newKeyError(key, "needs images of shape [channels, height, width], but an example has shape %v; set data.shape", shape)
	case size == nil:
		size = shape[1:]
	case size[0] > shape[1] || size[1] > shape[2]:
		return nil, newKeyError(key, "is %v, but the images are only %v", size, shape[1:])
	}
	spec := newCropSpec(&l.recipe, size)
	spec.Padding, spec.Flip = l.CropPadding, l.Flip
	return newCropper(spec), nil
}
