package data

import (
	"archive/zip"
	"bytes"
	"encoding/json"
	"fmt"
	"image"
	"image/color/palette"
	"image/png"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"

	"github.com/starling/starling/internal/format/npy"
)

type integerArray struct {
	shape  []int
	values []int64
}

func encodeIntegerArchive(t *testing.T, arrays map[string]integerArray) string {
	var b bytes.Buffer
	archive := zip.NewWriter(&b)
	for name, array := range arrays {
		w, err := archive.Create(name + ".npy")
		requireNoError(t, err)
		requireNoError(t, npy.WriteHeader(w, "<i8", array.shape))
		_, err = w.Write(asBytes(array.values))
		requireNoError(t, err)
	}
	requireNoError(t, archive.Close())
	return b.String()
}

func encodeTestPNG(t *testing.T, isPaletted bool, width int, pixels ...uint8) string {
	bounds := image.Rect(0, 0, width, len(pixels)/width)
	var img image.Image = &image.Gray{Pix: pixels, Stride: width, Rect: bounds}
	if isPaletted {
		img = &image.Paletted{Pix: pixels, Stride: width, Rect: bounds, Palette: palette.Plan9}
	}
	var b bytes.Buffer
	requireNoError(t, png.Encode(&b, img))
	return b.String()
}

func formatTrainingSet(d *Dataset) string {
	all := readAll(d.Clients.Client(0).Train, d.Schema)
	return fmt.Sprint(all.X, all.Y)
}

// assertRoundTrips checks that Pack and the stored recipe reproduce the examples.
func assertRoundTrips(t *testing.T, d *Dataset, dir, section string, req Request) {
	t.Helper()
	sequence, err := Pack(d)
	requireNoError(t, err)
	parts := slices.Collect(sequence)
	unpacked, err := Unpack(func(i int) ([]byte, error) { return parts[i], nil })
	requireNoError(t, err)
	assertEqual(t, "unpacked", Fingerprint(unpacked), Fingerprint(d))
	text, err := json.Marshal(d.Recipe)
	requireNoError(t, err)
	requireNoError(t, json.Unmarshal(text, &req.Saved))
	assertEqual(t, "resumed", Fingerprint(load(t, dir, section, req)), Fingerprint(d))
}

func TestMaskDirectories(t *testing.T) {
	const base = "path: ., test_fraction: 0, scale: none"
	source := encodeTestPNG(t, false, 2, 0, 4, 8, 12)
	indices := encodeTestPNG(t, true, 2, 0, 1, 2, 255)
	for _, c := range []struct{ mask, options, expected string }{
		{indices, "", "[0 4 8 12] [0 1 2 -100]"},
		{encodeTestPNG(t, false, 2, 0, 255, 255, 0), "", "[0 4 8 12] [0 1 1 0]"},
		{encodeTestPNG(t, false, 2, 0, 255, 128, 0), "", "[0 4 8 12] [0 2 1 0]"},
		{indices, ", crop: [1, 2]", "[0 4] [0 1]"},
		{indices, ", shift: {angles: [90]}", "[4 12 0 8] [1 -100 0 2]"},
		{indices, ", resize: [2, 2, 4]", "[0 1 3 4 8 9 11 12 0 1 3 4 8 9 11 12] [0 0 1 1 2 2 -100 -100]"},
	} {
		dir, section := files{"a/images/1.png": source, "a/masks/1_mask.png": c.mask}.write(t), base+c.options
		d := load(t, dir, section, Request{})
		assertEqual(t, section, formatTrainingSet(d), c.expected)
		assertRoundTrips(t, d, dir, section, Request{})
	}
	_, err := tryLoad(t, files{"a/images/1.png": source, "a/masks/1.png": encodeTestPNG(t, false, 3, 0, 1, 0)}.write(t), base, Request{})
	assertErrorContains(t, err, "1.png: the mask has shape [1 3], but its image")
	_, err = tryLoad(t, files{"a/images/1.png": source, "a/masks/2.png": indices}.write(t), base, Request{})
	assertErrorContains(t, err, "1.png has no mask")
}

func TestMasksAreAugmentedWithImages(t *testing.T) {
	pixels := encodeTestPNG(t, false, 3, 1, 2, 3, 4, 5, 6)
	dir := files{"a/images/1.png": pixels, "a/masks/1.png": pixels}.write(t)
	d := load(t, dir, "path: ., test_fraction: 0, scale: none, crop: [2, 2], crop_padding: 1, flip: true", Request{})
	set, distinct := d.Augment(d.Clients.Client(0).Train, rand.New(rand.NewPCG(1, 2))), map[string]bool{}
	for range 50 {
		all := readAll(set, d.Schema)
		distinct[fmt.Sprint(all.X)] = true
		for i, x := range all.X {
			if y := all.Y[i]; x == 0 && y != IgnoredLabel || x != 0 && y != x {
				t.Fatalf("image %v has mask %v", all.X, all.Y)
			}
		}
	}
	assertEqual(t, "has over 10 distinct crops", len(distinct) > 10, true)
}

func TestNamedInputsAndTokenLabels(t *testing.T) {
	dir := files{"train/a.npz": encodeIntegerArchive(t, map[string]integerArray{
		"x": {[]int{2, 2}, []int64{3, 4, 5, 6}}, "y": {[]int{2, 2}, []int64{0, 2, 1, -100}},
		"position_ids": {[]int{2, 1}, []int64{700, -7}}, "unrelated": {[]int{1}, []int64{9}},
	})}.write(t)
	const section = "path: ., test_fraction: 0"
	const expected = "[3 4 700 5 6 -7] [0 2 1 -100]"
	req := Request{Tokens: true, InputNames: []string{"input_ids", "position_ids"}}
	d := load(t, dir, section, req)
	assertEqual(t, "examples", formatTrainingSet(d), expected)
	assertEqual(t, "schema", fmt.Sprint(d.Inputs, d.LabelShape, d.Classes), "[{input_ids [2] true} {position_ids [1] true}] [2] 3")
	assertRoundTrips(t, d, dir, section, req)

	written := filepath.Join(t.TempDir(), "out")
	requireNoError(t, WriteNPZ(t.Context(), d, written))
	assertEqual(t, "written", formatTrainingSet(load(t, written, "path: .", req)), expected)
	examples, err := d.Recipe.Read(t.Context(), filepath.Join(dir, "train", "a.npz"))
	requireNoError(t, err)
	all := readAll(examples, d.Schema)
	assertEqual(t, "read by the recipe", fmt.Sprint(all.X, all.Y), expected)

	assertEqual(t, "single input", formatTrainingSet(load(t, dir, section, Request{Tokens: true})), "[3 4 5 6] [0 2 1 -100]")
	_, err = tryLoad(t, dir, section, Request{Tokens: true, InputNames: []string{"x", "age"}})
	assertErrorContains(t, err, `a.npz: there is no array named "age"`)
}

func TestSurvivalLabels(t *testing.T) {
	const section = "path: t.csv, client: site, targets: [time, event], test_fraction: 0"
	req := Request{Labels: SurvivalLabels}
	d := load(t, files{"t.csv": "site,age,time,event\na,1,300,1\na,3,20.5,0\n"}.write(t), section, req)
	assertEqual(t, "examples", formatTrainingSet(d), "[-1 1] [300 1 20.5 0]")
	_, err := tryLoad(t, files{"t.csv": "site,age,time,event\na,1,300,1\na,3,20,2\n"}.write(t), section, req)
	assertErrorContains(t, err, "t.csv:3: the event is 2")
}

func TestShiftedShapesWithLabelSkew(t *testing.T) {
	const section = "name: shapes, size: 8, partition: {scheme: dirichlet, clients: 2, alpha: 1}, resize: [3, 12, 12], scale: channel"
	shifted := section + ", shift: {rotation: 30, noise: 0.5, color: 0.3}"
	dir := t.TempDir()
	d := load(t, dir, shifted, Request{})
	assertRoundTrips(t, d, dir, shifted, Request{})
	assertEqual(t, "equal without the shift", Fingerprint(load(t, dir, section, Request{})) == Fingerprint(d), false)
}
