package data

import (
	"bytes"
	"fmt"
	"image"
	"image/color"
	"image/jpeg"
	"image/png"
	"strings"
	"testing"
)

func createColorImage(width int, pixels ...color.RGBA) image.Image {
	img := image.NewRGBA(image.Rect(0, 0, width, len(pixels)/width))
	for i, c := range pixels {
		c.A = 255
		img.Set(i%width, i/width, c)
	}
	return img
}

func encodeColorPNG(t *testing.T, width int, pixels ...color.RGBA) string {
	var b bytes.Buffer
	requireNoError(t, png.Encode(&b, createColorImage(width, pixels...)))
	return b.String()
}

func TestColorMasks(t *testing.T) {
	const base = "path: ., test_fraction: 0, scale: none"
	black, red, blue := color.RGBA{}, color.RGBA{R: 255}, color.RGBA{B: 128}
	source, blank := encodeTestPNG(t, false, 2, 0, 4, 8, 12), encodeTestPNG(t, false, 2, 0, 0, 0, 0)
	dir := files{
		"a/images/1.png": source, "a/masks/1.png": encodeColorPNG(t, 2, red, blue, black, red),
		"a/images/2.png": source, "a/masks/2.png": blank,
	}.write(t)
	for options, expected := range map[string]string{
		"":                                  "[#000000 #000080 #ff0000] [2 1 0 2 0 0 0 0]",
		`, classes: ["#ff0000", "#000000"]`: "[#ff0000 #000000] [0 -100 1 0 1 1 1 1]",
		`, positive_label: "#000080"`:       "[not #000080 #000080] [0 1 0 0 0 0 0 0]",
	} {
		d := load(t, dir, base+options, Request{})
		assertEqual(t, options, fmt.Sprint(d.Labels, readAll(d.Clients.Client(0).Train, d.Schema).Y), expected)
		assertRoundTrips(t, d, dir, base+options, Request{})
	}

	d := load(t, dir, base, Request{})
	for mask, expected := range map[string]string{blank: "true [0 0 0 0]", encodeColorPNG(t, 2, red, red, black, red): "true [2 2 0 2]"} {
		examples, err := d.Recipe.Read(t.Context(), files{"images/1.png": source, "masks/1.png": mask}.write(t))
		requireNoError(t, err)
		assertEqual(t, "a mask with fewer colors", fmt.Sprint(examples.Labeled, readAll(examples, d.Schema).Y), expected)
	}

	_, err := tryLoad(t, dir, base+", ignore_label: 1", Request{})
	assertErrorContains(t, err, "does not apply to color masks")
}

func TestInexactColorMasksAreRejected(t *testing.T) {
	gradient := make([]color.RGBA, 300)
	for i := range gradient {
		gradient[i] = color.RGBA{R: uint8(i), G: uint8(i >> 8), B: 7}
	}
	var lossy strings.Builder
	requireNoError(t, jpeg.Encode(&lossy, createColorImage(20, gradient...), nil))
	source := encodeColorPNG(t, 20, gradient...)
	_, err := tryLoad(t, files{"a/images/1.png": source, "a/masks/1.png": source}.write(t), "path: .", Request{})
	assertErrorContains(t, err, "1.png: the masks have over 256 colors")
	_, err = tryLoad(t, files{"a/images/1.png": source, "a/masks/1.jpg": lossy.String()}.write(t), "path: .", Request{})
	assertErrorContains(t, err, "1.jpg: a JPEG mask must be black and white")
}
