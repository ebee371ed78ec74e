package data

import (
	"bytes"
	"image"
	"image/png"
	"math"
	"os"
	"strings"
	"testing"

	"github.com/starling/starling/internal/memlimit"
)

func TestImagesAreDecodedAsInPIL(t *testing.T) {
	names, err := os.ReadDir("testdata/images/stored")
	requireNoError(t, err)
	assertEqual(t, "files", len(names), 13)
	for _, entry := range names {
		read := func(name, source string) ([]int, []float32) {
			d := load(t, files{"a/" + name: readTestdata(t, source)}.write(t), oneClient+"path: ., scale: none", Request{})
			return d.Shape, readAll(d.Clients.Client(0).Train, d.Schema).X
		}
		shape, pixels := read(entry.Name(), "images/stored/"+entry.Name())
		expectedShape, expected := read("a.png", "images/expected/"+entry.Name()+".png")
		assertEqual(t, entry.Name(), shape, expectedShape)
		for i := range expected {
			if math.Abs(float64(pixels[i]-expected[i])) > 2 { // decoders round differently
				t.Fatalf("%s: pixel %d is %v, expected %v", entry.Name(), i, pixels[i], expected[i])
			}
		}
	}
}

func TestNoImageFileIsSkipped(t *testing.T) {
	f := files{"cat/a.png": encodeGrayPNG(1), "cat/b": encodeGrayPNG(2), "cat/c.download": encodeGrayPNG(3), "cat/c.xml": "<box/>", "all.zip": "PK"}
	d := load(t, f.write(t), oneClient+unsplit+"path: ., scale: none", Request{})
	assertTrainingExamples(t, "examples", d, "1>0, 2>0, 3>0")
	f["cat/d.heic"] = "unsupported"
	_, err := tryLoad(t, f.write(t), oneClient+"path: .", Request{})
	assertErrorContains(t, err, "d.heic: cannot decode the image")
	assertEqual(t, "examples", countExamples(load(t, f.write(t), oneClient+"path: ., splits: {.heic: skip}", Request{})), 3)
}

func TestBlackOnTransparentIsRejected(t *testing.T) {
	var encoded bytes.Buffer
	requireNoError(t, png.Encode(&encoded, &image.NRGBA{Pix: []uint8{0, 0, 0, 255, 0, 0, 0, 0}, Stride: 8, Rect: image.Rect(0, 0, 2, 1)}))
	_, err := tryLoad(t, files{"a/glyph.png": encoded.String()}.write(t), oneClient+"path: .", Request{})
	assertErrorContains(t, err, "glyph.png: the image is all black")
}

func TestAmbiguousImageDirectories(t *testing.T) {
	for _, c := range []struct{ directories, message, remedy, labels string }{
		{"cat/2023 cat/2024 dog/2023 dog/2024", "data.folders", "folders: class", "cat dog"},
		{"train/cat train/dog test/cat extra/dog", `data.splits: {"extra"`, "splits: {extra: train}", "cat dog"},
		{"train/cat train/dog extra/dog", "data.splits", "splits: {train: train, extra: skip}", "cat dog"},
		{"cat dog test", `data.splits: {"test"`, "splits: {test: skip}", "cat dog"},
		{"dev ops", "data.folders", "folders: class", "dev ops"},
	} {
		f := files{}
		for directory := range strings.FieldsSeq(c.directories) {
			f[directory+"/a.png"] = encodeGrayPNG(1)
		}
		dir := f.write(t)
		_, err := tryLoad(t, dir, oneClient+"path: .", Request{})
		assertErrorContains(t, err, c.message)
		assertEqual(t, c.directories, load(t, dir, oneClient+"path: ., "+c.remedy, Request{}).Labels, strings.Fields(c.labels))
	}
}

func TestDataBeyondTheMemoryLimitIsRejected(t *testing.T) {
	row := encodeGrayPNG(make([]uint8, 400)...)
	images := files{"a/1.png": row, "a/2.png": row, "b/3.png": row}.write(t)
	archive := files{"a.npz": encodeNPZ(t, map[string]testArray{"x": newArray(make([]float64, 200), 2, 100), "y": newArray([]int64{0, 1}, 2)})}.write(t)
	text := writeLEAF(t, []string{strings.Repeat("a ", 200), "b"}, []int{0, 1})
	t.Cleanup(memlimit.Override(1000))
	_, err := tryLoad(t, images, oneClient+"path: .", Request{})
	assertErrorContains(t, err, "storing 3 images of 400x1 needs 1.2 kB of memory, but the memory limit leaves 1 kB; to resize them, set data.shape")
	assertEqual(t, "resized", load(t, images, oneClient+"path: ., shape: [1, 1, 8]", Request{}).Width(), 8)
	_, err = tryLoad(t, archive, oneClient+"path: .", Request{})
	assertErrorContains(t, err, "x.npy: its content needs 1.7 kB")
	_, err = tryLoad(t, text, "path: .", tokens)
	assertErrorContains(t, err, "data.max_length: must truncate the texts")
}

func TestEMNISTByPathIsTransposed(t *testing.T) {
	for prefix, expected := range map[string]string{"emnist-digits-": "0 0.4 0.2 1>2", "": "0 0.2 0.4 1>2"} {
		f := files{prefix + "train-images-idx3-ubyte": idxImages, prefix + "train-labels-idx1-ubyte": idxLabels}
		assertTrainingExamples(t, prefix, load(t, f.write(t), oneClient+"path: .", Request{}), expected)
	}
}

func TestAugmentationRejectsMasks(t *testing.T) {
	image := "[[[[1, 2, 3], [4, 5, 6], [7, 8, 9]]]]"
	for _, mask := range []string{"[[0, 0, 1, 0, 0, 1, 0, 0, 1]]", "[[[0, 1], [0, 1]]]"} {
		for _, section := range []string{"flip: true", "crop: [1, 3]", "crop_padding: 1"} {
			_, err := tryLoad(t, files{"a.json": formatLEAF(image, mask)}.write(t), "path: ., "+section, binary)
			assertErrorContains(t, err, "data."+strings.Split(section, ":")[0]+": would move the images but not their labels")
		}
	}
	assertEqual(t, "targets", load(t, files{"a.json": formatLEAF(image, "[[0, 1, 1]]")}.write(t), "path: ., flip: true", binary).Targets, 3)
}

func TestPrivateImagesDeclareMixedChannels(t *testing.T) {
	dir, req := files{"a/1.png": encodeGrayPNG(1), "b/1.ppm": "P6 1 1 255\n\x01\x02\x03"}.write(t), Request{NoFit: true}
	_, err := tryLoad(t, dir, oneClient+"path: ., classes: [a, b]", req)
	assertErrorContains(t, err, "data.shape: [3, 1, 1]")
}
