package reader

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"image"
	"image/color"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

var (
	imageDirectoryNames = []string{"images", "image", "imgs", "img"}
	maskDirectoryNames  = []string{"masks", "mask", "labels", "annotations"}
	maskSuffixes        = []string{"", "_mask", "-mask", "_seg", "_segmentation", "_label", "_gt"}
)

// findName returns the index of the first name in the directory's path that is one of candidates, or -1.
func (p imageDirectory) findName(candidates []string) int {
	return slices.IndexFunc(p.names, func(name string) bool { return slices.Contains(candidates, strings.ToLower(name)) })
}

// hasMasks reports whether there are image files under both an images directory and a masks directory.
func hasMasks(directories []imageDirectory) bool {
	hasFilesUnder := func(names []string) bool {
		return slices.ContainsFunc(directories, func(p imageDirectory) bool {
			return p.findName(names) >= 0 && slices.ContainsFunc(p.files, isKnownImage)
		})
	}
	return hasFilesUnder(imageDirectoryNames) && hasFilesUnder(maskDirectoryNames)
}

func isKnownImage(path string) bool { return slices.Contains(imageExtensions, getExtension(path)) }

// A pairKey is what an image and its mask have in common.
type pairKey struct {
	role            Role
	directory, stem string
}

func newPairKey(p imageDirectory, nameIndex int, file string) pairKey {
	name := filepath.Base(file)
	return pairKey{p.role, strings.Join(slices.Delete(slices.Clone(p.names), nameIndex, nameIndex+1), "/"), strings.TrimSuffix(name, filepath.Ext(name))}
}

// pairMasks returns blocks of images that are not yet decoded, and the mask file of each image file. The first directory
// in an image's path that is neither a split nor the images directory is its client.
func pairMasks(directories []imageDirectory) (blocks []*Block, maskOf map[string]string, err error) {
	masks, unpaired := map[pairKey]string{}, map[string]bool{}
	for _, p := range directories {
		for _, file := range p.files {
			if i := p.findName(maskDirectoryNames); i >= 0 {
				key := newPairKey(p, i, file)
				if other := masks[key]; other != "" {
					return nil, nil, fmt.Errorf("%s and %s are masks of the same image; remove one", other, file)
				}
				masks[key], unpaired[file] = file, true
			}
		}
	}
	maskOf = map[string]string{}
	for _, p := range directories {
		if p.files == nil || p.findName(maskDirectoryNames) >= 0 {
			continue
		}
		i := p.findName(imageDirectoryNames)
		if i < 0 {
			return nil, nil, fmt.Errorf("%s is in neither an images nor a masks directory; move it, or set data.splits: {%q: skip}", p.files[0], filepath.Base(p.files[0]))
		}
		var key pairKey
		for _, file := range p.files {
			key = newPairKey(p, i, file)
			findMask := func(suffix string) string { return masks[pairKey{key.role, key.directory, key.stem + suffix}] }
			k := slices.IndexFunc(maskSuffixes, func(suffix string) bool { return findMask(suffix) != "" })
			if k < 0 {
				return nil, nil, fmt.Errorf("%s has no mask; expected %s.png or %[2]s_mask.png in the corresponding masks directory", file, key.stem)
			}
			maskOf[file] = findMask(maskSuffixes[k])
			delete(unpaired, maskOf[file])
		}
		for files := range slices.Chunk(p.files, imagesPerBlock) {
			b := &Block{Origin: p.path, Role: p.role, Len: len(files), Files: files}
			if client, _, _ := strings.Cut(key.directory, "/"); client != "" {
				b.Client = NewConstantColumn(client)
			}
			blocks = append(blocks, b)
		}
	}
	if len(unpaired) > 0 {
		return nil, nil, fmt.Errorf("the mask %s has no image of the same name", slices.Min(slices.Collect(maps.Keys(unpaired))))
	}
	return blocks, maskOf, nil
}

// readMaskedImages reads images whose labels are masks.
func readMaskedImages(ctx context.Context, directories []imageDirectory, o Options) (*RawDataset, error) {
	blocks, maskOf, err := pairMasks(directories)
	if err != nil {
		return nil, err
	}
	c := &RawDataset{Blocks: blocks}
	if err := c.decodeImageFiles(ctx, o); err != nil {
		return nil, err
	}
	readMasks := func(colors *colorTable) error {
		_, err := readInParallel(ctx, blocks, func(b *Block) (any, error) {
			b.LabelShape = b.Shape[1:]
			area := CountElements(b.LabelShape)
			labels := make([]float32, b.Len*area)
			for i, file := range b.Files {
				if err := readMask(labels[i*area:][:area], b.LabelShape, maskOf[file], file, colors); err != nil {
					return nil, annotateError(maskOf[file], err)
				}
			}
			b.Mask = NewValues(labels)
			return nil, nil
		})
		return err
	}
	if !slices.ContainsFunc(o.ListedLabels, IsColorName) {
		if err := readMasks(nil); !errors.Is(err, errNotGray) {
			return c, err
		}
	}
	var colors colorTable
	if err := readMasks(&colors); err != nil {
		return nil, err
	}
	c.Classes = colors.sortLabels(blocks)
	return c, nil
}

// readImageHeader returns the content of an image file, its upright shape [height, width] and its orientation.
func readImageHeader(path string) (encoded []byte, shape []int, upright orientation, err error) {
	if encoded, err = os.ReadFile(path); err != nil {
		return nil, nil, upright, err
	}
	config, codec, err := image.DecodeConfig(bytes.NewReader(encoded))
	upright = readOrientation(encoded, codec)
	return encoded, upright.orientShape([]int{1, config.Height, config.Width})[1:], upright, err
}

// readMask decodes a mask into dst, resized to shape by nearest-neighbor sampling. The labels are indices in colors,
// or if that is nil the pixels' palette indices or gray levels.
func readMask(dst []float32, shape []int, path, imagePath string, colors *colorTable) error {
	encoded, maskShape, upright, maskErr := readImageHeader(path)
	_, imageShape, _, imageErr := readImageHeader(imagePath)
	if err := errors.Join(maskErr, imageErr); err != nil {
		return err
	} else if !slices.Equal(maskShape, imageShape) {
		return fmt.Errorf("the mask has shape %v, but its image %s has shape %v", maskShape, imagePath, imageShape)
	}
	mask, codec, err := image.Decode(bytes.NewReader(encoded))
	if err != nil {
		return err
	}
	getLabel := getGrayLabel
	if colors != nil && codec == "jpeg" {
		return errLossyMask
	} else if colors != nil {
		getLabel = colors.newLabeler()
	}
	stored, bounds := upright.orientShape([]int{1, shape[0], shape[1]}), mask.Bounds()
	for i := range dst {
		x, y := FindNearest(i%stored[2], stored[2], bounds.Dx()), FindNearest(i/stored[2], stored[1], bounds.Dy())
		label, err := getLabel(mask, bounds.Min.X+x, bounds.Min.Y+y)
		if err != nil {
			return err
		}
		dst[i] = float32(label)
	}
	applyOrientation(upright, dst, []int{1, shape[0], shape[1]})
	if codec == "jpeg" {
		return binarizeLossyMask(dst)
	}
	return nil
}

// FindNearest returns the index, on an axis of sourceLength, nearest to index on the same axis resized to length.
func FindNearest(index, length, sourceLength int) int {
	return (2*index + 1) * sourceLength / (2 * length)
}

var (
	errNotGray   = errors.New("the mask is not gray")
	errLossyMask = errors.New("a JPEG mask must be black and white, since compression alters its values; save all masks as PNG")
)

// getGrayLabel returns a pixel's palette index or gray level, or errNotGray if it has neither.
func getGrayLabel(mask image.Image, x, y int) (int, error) {
	switch mask := mask.(type) {
	case *image.Paletted:
		return int(mask.ColorIndexAt(x, y)), nil
	case *image.Gray:
		return int(mask.GrayAt(x, y).Y), nil
	case *image.Gray16:
		return int(mask.Gray16At(x, y).Y), nil
	}
	c := color.RGBAModel.Convert(mask.At(x, y)).(color.RGBA)
	if c.R != c.G || c.G != c.B {
		return 0, errNotGray
	}
	return int(c.R), nil
}

// binarizeLossyMask removes the compression artifacts of a black and white mask, and rejects any other.
func binarizeLossyMask(labels []float32) error {
	peak, grayCount := slices.Max(labels), 0
	for i, v := range labels {
		if labels[i] = float32(255 * (int(v) / 128)); v >= 48 && v < 208 {
			grayCount++
		}
	}
	if peak > 0 && peak < 128 || grayCount > len(labels)/20 {
		return errLossyMask
	}
	return nil
}
