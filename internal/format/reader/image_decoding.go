package reader

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"image"
	"image/color"
	_ "image/gif" // each of these registers a codec
	_ "image/jpeg"
	_ "image/png"
	"io"
	"runtime"
	"slices"

	"github.com/bep/imagemeta"
	_ "golang.org/x/image/bmp" // registers a codec
	"golang.org/x/image/draw"
	_ "golang.org/x/image/tiff" // each of these registers a codec
	_ "golang.org/x/image/webp"

	"github.com/starling/starling/internal/memlimit"
)

const (
	maxPixels      = 1 << 27 // in an image file
	imagesPerBlock = 256

	largeImagePixels      = 1 << 20 // the pixel count above which the memory for decoding is checked
	decodingBytesPerPixel = 12
)

// A decodedImage is 8-bit pixels of shape [channels, height, width].
type decodedImage struct {
	shape   []int
	pixels  []uint8
	is16Bit bool // the file has 16 bits per channel
}

// decodeImage decodes an image file with any registered codec. o.Shape, if not nil, sets its channels and size.
func decodeImage(encoded []byte, o Options) (decodedImage, error) {
	config, codec, err := image.DecodeConfig(bytes.NewReader(encoded))
	if err == nil && (config.Width < 1 || config.Height < 1 || float64(config.Width)*float64(config.Height) > maxPixels) {
		err = fmt.Errorf("its size is %dx%d, and the limit is %d pixels", config.Width, config.Height, maxPixels)
	}
	if area := float64(config.Width) * float64(config.Height); err == nil && area > largeImagePixels {
		err = checkMemory("decoding it on each core", area*decodingBytesPerPixel*float64(runtime.GOMAXPROCS(0)))
	}
	var img image.Image
	if err == nil {
		img, _, err = image.Decode(bytes.NewReader(encoded))
	}
	if err != nil {
		if errors.Is(err, image.ErrFormat) {
			err = fmt.Errorf("%w; convert it to PNG, or list its name or extension in data.splits, as in {.heic: skip}", err)
		}
		return decodedImage{}, fmt.Errorf("cannot decode the image: %w", err)
	}
	var upright orientation
	if !o.Legacy {
		if upright = readOrientation(encoded, codec); codec == "webp" {
			img = convertLossyWebP(img)
		}
	}
	shape, size := o.Shape, img.Bounds().Size()
	if shape == nil {
		shape = o.ImageShape
	}
	if shape == nil {
		if shape = upright.orientShape([]int{3, size.Y, size.X}); isGray(img) {
			shape[0] = 1
		}
	} else if len(shape) != 3 || shape[0] != 1 && shape[0] != 3 || float64(shape[1])*float64(shape[2]) > maxWidth/3 {
		return decodedImage{}, fmt.Errorf("data.shape is %v, but images need [1, height, width] or [3, height, width], of at most %d numbers", shape, maxWidth)
	}
	drawn := shape
	if o.Filter != "" {
		drawn = upright.orientShape([]int{shape[0], size.Y, size.X})
	}
	pixels := toPlanar(img, upright.orientShape(drawn))
	if withAlpha, ok := img.(interface{ Opaque() bool }); ok && !o.Legacy && !slices.ContainsFunc(pixels, func(v uint8) bool { return v > 0 }) && !withAlpha.Opaque() {
		return decodedImage{}, errors.New("the image is all black when composited over black; save it over an opaque background")
	}
	applyOrientation(upright, pixels, drawn)
	pixels = Resample(pixels, drawn[1:], shape[1:], o.Filter)
	model := img.ColorModel()
	return decodedImage{shape, pixels, model == color.Gray16Model || model == color.RGBA64Model || model == color.NRGBA64Model}, nil
}

// checkImageMemory returns an error if count images of the given shape do not fit in memory.
func checkImageMemory(count int, shape []int) error {
	subject := fmt.Sprintf("storing %d images of %dx%d", count, shape[2], shape[1])
	if err := memlimit.Check(subject, float64(count)*float64(CountElements(shape))); err != nil {
		return fmt.Errorf("%w; to resize them, set data.shape, such as [%d, 64, 64]", err, shape[0])
	}
	return nil
}

func isGray(img image.Image) bool {
	r, g, b, _ := img.ColorModel().Convert(color.RGBA{R: 255, A: 255}).RGBA()
	_, palette := img.ColorModel().(color.Palette)
	return !palette && r == g && g == b
}

// toPlanar draws an image at the given size, over black, and returns it in channels-first layout.
func toPlanar(img image.Image, shape []int) []uint8 {
	bounds := image.Rect(0, 0, shape[2], shape[1])
	if gray, ok := img.(*image.Gray); ok && shape[0] == 1 && gray.Rect == bounds && gray.Stride == shape[2] {
		return gray.Pix[:CountElements(shape)]
	}
	canvas := image.NewRGBA(bounds)
	if img.Bounds().Size() == bounds.Size() {
		draw.Draw(canvas, bounds, img, img.Bounds().Min, draw.Src)
	} else {
		draw.BiLinear.Scale(canvas, bounds, img, img.Bounds(), draw.Src, nil)
	}
	pixels, area := make([]uint8, CountElements(shape)), shape[1]*shape[2]
	for i := range area {
		r, g, b := canvas.Pix[4*i], canvas.Pix[4*i+1], canvas.Pix[4*i+2]
		if shape[0] == 3 {
			pixels[i], pixels[area+i], pixels[2*area+i] = r, g, b
		} else {
			pixels[i], _, _ = color.RGBToYCbCr(r, g, b)
		}
	}
	return pixels
}

// setImages decodes the image that load returns for each example.
func (b *Block) setImages(o Options, load func(i int) ([]byte, error)) error {
	for i := range b.Len {
		encoded, err := load(i)
		if err != nil {
			return err
		}
		p, err := decodeImage(encoded, o)
		if err != nil {
			return fmt.Errorf("%s: %w", b.Locate(i), err)
		}
		if i == 0 {
			if err := checkImageMemory(b.Len, p.shape); err != nil {
				return err
			}
			b.Shape, b.Bytes = p.shape, make([]uint8, 0, b.Len*len(p.pixels))
		} else if !slices.Equal(p.shape[1:], b.Shape[1:]) {
			return newImageSizeError(b.Locate(i), p.shape, b)
		}
		if b.is16Bit = b.is16Bit || p.is16Bit; p.shape[0] > b.Shape[0] {
			if err := b.convertToRGB(o); err != nil {
				return err
			}
		}
		for range b.Shape[0] / p.shape[0] {
			b.Bytes = append(b.Bytes, p.pixels...)
		}
	}
	return nil
}

func newImageSizeError(location string, shape []int, first *Block) error {
	return fmt.Errorf("%s is %dx%d, but %s is %dx%d; to resize all images, set data.shape, such as [3, 64, 64]",
		location, shape[2], shape[1], first.Locate(0), first.Shape[2], first.Shape[1])
}

// convertToRGB gives grayscale images three equal channels.
func (b *Block) convertToRGB(o Options) error {
	if o.NoFit && !o.Fitted {
		return fmt.Errorf("%s: some images are grayscale and some RGB, and this run forbids inferring the channel count from clients' data; "+
			"set data.shape: [3, %d, %d]", b.Origin, b.Shape[1], b.Shape[2])
	}
	shape := []int{3, b.Shape[1], b.Shape[2]}
	if err := checkImageMemory(b.Len, shape); err != nil {
		return err
	}
	rgb := make([]uint8, 0, b.Len*CountElements(shape))
	for plane := range slices.Chunk(b.Bytes, b.Width()) {
		rgb = append(append(append(rgb, plane...), plane...), plane...)
	}
	b.Bytes, b.Shape = rgb, shape
	return nil
}

// finishImages checks that all images have one size, and converts all to RGB if any has color.
func (c *RawDataset) finishImages(o Options) error {
	c.Kind = Pixels
	rgb := slices.ContainsFunc(c.Blocks, func(b *Block) bool { return b.Shape[0] == 3 })
	for _, b := range c.Blocks {
		if !slices.Equal(b.Shape[1:], c.Blocks[0].Shape[1:]) {
			return newImageSizeError(b.Locate(0), b.Shape, c.Blocks[0])
		}
		if rgb && b.Shape[0] == 1 {
			if err := b.convertToRGB(o); err != nil {
				return err
			}
		}
	}
	return c.checkBitDepth(o)
}

// checkBitDepth rejects 16-bit images whose upper 8 bits, the only ones kept, have a narrow range. That is the case for the
// 10-bit or 12-bit data of most scanners.
func (c *RawDataset) checkBitDepth(o Options) error {
	const minPeak = 64
	first, peak := "", uint8(0)
	for _, b := range c.Blocks {
		if b.is16Bit {
			first, peak = cmp.Or(first, b.Origin), max(peak, slices.Max(b.Bytes))
		}
	}
	if first != "" && peak < minPeak && !o.Unlabeled {
		return fmt.Errorf("%s: 16-bit images keep only their upper 8 bits, and those reach only %d of 255; rescale them to the full range, or save them as npz", first, peak)
	} else if first != "" {
		o.Warnf("16-bit images keep only their upper 8 bits; npz files keep all")
	}
	return nil
}

// convertLossyWebP converts a lossy WebP image to RGB, and returns a lossless one as it is. The decoder's result has
// the limited range of BT.601, with luma in 16..235, which package image would read as JPEG's full range.
func convertLossyWebP(img image.Image) image.Image {
	source, ok := img.(*image.YCbCr)
	transparent, hasAlpha := img.(*image.NYCbCrA)
	if hasAlpha {
		source = &transparent.YCbCr
	} else if !ok {
		return img
	}
	size, converted := source.Rect.Size(), image.NewNRGBA(source.Rect)
	clip := func(v float64) uint8 { return uint8(min(max(v+0.5, 0), 255)) }
	for y := range size.Y {
		nearRow, farRow := findChromaSamples(y, size.Y)
		for x := range size.X {
			near, far := findChromaSamples(x, size.X)
			interpolate := func(plane []uint8) float64 {
				a, b := plane[nearRow*source.CStride:], plane[farRow*source.CStride:]
				return float64((9*int(a[near])+3*int(a[far])+3*int(b[near])+int(b[far])+8)/16 - 128)
			}
			luma, cb, cr := float64(1.164*float64(int(source.Y[y*source.YStride+x])-16)), interpolate(source.Cb), interpolate(source.Cr)
			pixel := color.NRGBA{clip(luma + float64(1.596*cr)), clip(luma - float64(0.391*cb) - float64(0.813*cr)), clip(luma + float64(2.018*cb)), 255}
			if hasAlpha {
				pixel.A = transparent.A[y*transparent.AStride+x]
			}
			converted.SetNRGBA(x, y, pixel)
		}
	}
	return converted
}

// findChromaSamples returns the two samples nearest to the pixel at index, on an axis of the given length in pixels.
func findChromaSamples(index, length int) (near, far int) {
	return index / 2, min(max(index/2+2*(index%2)-1, 0), (length-1)/2)
}

// An orientation is the transform that makes an image upright: a transposition, and then mirroring.
type orientation struct{ transpose, mirrorX, mirrorY bool }

var (
	exifFormats = map[string]imagemeta.ImageFormat{"jpeg": imagemeta.JPEG, "png": imagemeta.PNG, "tiff": imagemeta.TIFF, "webp": imagemeta.WebP}

	// exifOrientations has the values of the EXIF tag Orientation.
	exifOrientations = map[uint16]orientation{
		2: {false, true, false}, 3: {false, true, true}, 4: {false, false, true},
		5: {true, false, false}, 6: {true, true, false}, 7: {true, true, true}, 8: {true, false, true},
	}
)

// readOrientation returns the EXIF orientation of an image file. Invalid metadata is ignored, as image viewers do.
func readOrientation(encoded []byte, codec string) (found orientation) {
	format, ok := exifFormats[codec]
	if !ok {
		return found
	}
	_, _ = imagemeta.Decode(imagemeta.Options{
		R: bytes.NewReader(encoded), ImageFormat: format, Sources: imagemeta.EXIF,
		ShouldHandleTag: func(tag imagemeta.TagInfo) bool { return tag.Tag == "Orientation" && tag.Namespace == "IFD0" },
		HandleTag: func(tag imagemeta.TagInfo) error {
			value, _ := tag.Value.(uint16)
			found = exifOrientations[value]
			return imagemeta.ErrStopWalking
		},
	})
	return found
}

// orientShape converts the shape [channels, height, width] of a stored image to that of the upright one, or back.
func (o orientation) orientShape(shape []int) []int {
	if o.transpose {
		return []int{shape[0], shape[2], shape[1]}
	}
	return shape
}

// applyOrientation transforms pixels in place. shape is that of the upright image.
func applyOrientation[T any](o orientation, pixels []T, shape []int) {
	height, width := shape[1], shape[2]
	if o.transpose {
		Transpose(pixels, width, height)
	}
	if o.mirrorY { // reversing a plane mirrors both axes
		for plane := range slices.Chunk(pixels, height*width) {
			slices.Reverse(plane)
		}
	}
	if o.mirrorX != o.mirrorY {
		for row := range slices.Chunk(pixels, width) {
			slices.Reverse(row)
		}
	}
}

func init() {
	image.RegisterFormat("pgm", "P5", decodeNetpbm, decodeNetpbmConfig)
	image.RegisterFormat("ppm", "P6", decodeNetpbm, decodeNetpbmConfig)
}

// readNetpbmHeader reads the header of a binary PGM or PPM file: its channel count, size and maximum sample value.
func readNetpbmHeader(r *bufio.Reader) (channels int, size image.Point, maxValue int, err error) {
	var kind string
	for _, field := range []any{&kind, &size.X, &size.Y, &maxValue} {
		for next, _ := r.Peek(1); len(next) == 1 && (next[0] == '#' || next[0] <= ' '); next, _ = r.Peek(1) {
			if c, _ := r.ReadByte(); c == '#' {
				_, _ = r.ReadBytes('\n') // Fscan reports an unexpected EOF
			}
		}
		if _, err := fmt.Fscan(r, field); err != nil {
			return 0, size, 0, err
		}
	}
	if _, err = r.ReadByte(); maxValue < 1 || maxValue > 255 || len(kind) != 2 {
		err = errors.New("only 8-bit PGM and PPM files are supported")
	}
	return map[string]int{"P5": 1, "P6": 3}[kind], size, maxValue, err
}

func decodeNetpbmConfig(r io.Reader) (image.Config, error) {
	_, size, _, err := readNetpbmHeader(bufio.NewReader(r))
	return image.Config{ColorModel: color.RGBAModel, Width: size.X, Height: size.Y}, err
}

func decodeNetpbm(r io.Reader) (image.Image, error) {
	buffered := bufio.NewReader(r)
	channels, size, maxValue, err := readNetpbmHeader(buffered)
	if err != nil {
		return nil, err
	}
	byteCount := int64(channels) * int64(size.X) * int64(size.Y)
	samples, err := io.ReadAll(io.LimitReader(buffered, byteCount))
	if err != nil || int64(len(samples)) != byteCount || min(size.X, size.Y) < 1 {
		return nil, io.ErrUnexpectedEOF
	}
	for i, v := range samples {
		samples[i] = uint8(min(int(v), maxValue) * 255 / maxValue)
	}
	if channels == 1 {
		return &image.Gray{Pix: samples, Stride: size.X, Rect: image.Rectangle{Max: size}}, nil
	}
	img := image.NewRGBA(image.Rectangle{Max: size})
	for i := range size.X * size.Y {
		copy(img.Pix[4*i:], samples[3*i:][:3])
		img.Pix[4*i+3] = 255
	}
	return img, nil
}
