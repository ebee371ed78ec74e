package reader

import (
	"fmt"
	"image"
	"image/color"
	"regexp"
	"slices"
	"sync"
)

const maxMaskColors = 256

var colorNamePattern = regexp.MustCompile(`^#[0-9a-fA-F]{6}$`)

// IsColorName reports whether name is that of a class in a color mask, such as "#ff0000".
func IsColorName(name string) bool { return colorNamePattern.MatchString(name) }

// A colorTable lists the colors of masks in the order that they are found. It is safe for concurrent use.
type colorTable struct {
	mutex sync.Mutex
	names []string
}

// newLabeler returns a function, for one goroutine, that gives the index of a pixel's color in t.
func (t *colorTable) newLabeler() func(mask image.Image, x, y int) (int, error) {
	indices := map[color.RGBA]int{}
	return func(mask image.Image, x, y int) (int, error) {
		c := color.RGBAModel.Convert(mask.At(x, y)).(color.RGBA)
		index, ok := indices[c]
		if !ok {
			index = t.intern(fmt.Sprintf("#%02x%02x%02x", c.R, c.G, c.B))
			indices[c] = index
		}
		if index >= maxMaskColors {
			return 0, fmt.Errorf("the masks have over %d colors; save them without antialiasing or lossy compression", maxMaskColors)
		}
		return index, nil
	}
}

func (t *colorTable) intern(name string) int {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if !slices.Contains(t.names, name) {
		t.names = append(t.names, name)
	}
	return slices.Index(t.names, name)
}

// sortLabels returns the sorted names of the colors, and renumbers the masks of blocks as indices in that list, so
// that they do not depend on the order of reading.
func (t *colorTable) sortLabels(blocks []*Block) []string {
	sorted, ranks := slices.Sorted(slices.Values(t.names)), make([]float32, len(t.names))
	for i, name := range t.names {
		ranks[i] = float32(slices.Index(sorted, name))
	}
	for _, b := range blocks {
		labels := make([]float32, b.Len*CountElements(b.LabelShape))
		b.Mask.Read(labels, 0)
		for i, label := range labels {
			labels[i] = ranks[int(label)]
		}
		b.Mask = NewValues(labels)
	}
	return sorted
}
