package data

import (
	"archive/zip"
	"bytes"
	byteorder "encoding/binary"
	"fmt"
	"path/filepath"
	"testing"

	"github.com/starling/starling/internal/format/npy"
)

type testArray struct {
	dtype  string
	shape  []int
	values any
}

func newArray[T uint8 | int64 | float32 | float64](values []T, shape ...int) testArray {
	dtypes := map[string]string{"uint8": "|u1", "int64": "<i8", "float32": "<f4", "float64": "<f8"}
	return testArray{dtypes[fmt.Sprintf("%T", T(0))], shape, values}
}

func encodeNPZ(t *testing.T, arrays map[string]testArray) string {
	var content bytes.Buffer
	archive := zip.NewWriter(&content)
	for name, array := range arrays {
		w, err := archive.Create(name + ".npy")
		requireNoError(t, err)
		requireNoError(t, npy.WriteHeader(w, array.dtype, array.shape))
		requireNoError(t, byteorder.Write(w, byteorder.LittleEndian, array.values))
	}
	requireNoError(t, archive.Close())
	return content.String()
}

// encodeInputs returns an archive of x in which every label is 0.
func encodeInputs(t *testing.T, x testArray) string {
	return encodeNPZ(t, map[string]testArray{"x": x, "y": newArray(make([]int64, x.shape[0]), x.shape[0])})
}

func TestArchiveWithArraysForEachSplit(t *testing.T) {
	one := func(v int64) testArray { return newArray([]int64{v}, 1, 1) }
	for _, names := range [][4]string{
		{"train_images", "train_labels", "test_images", "test_labels"},
		{"X_train", "y_train", "X_test", "y_test"},
		{"trainX", "trainY", "evalX", "evalY"},
		{"x", "y", "x_test", "y_test"},
	} {
		archive := encodeNPZ(t, map[string]testArray{names[0]: one(1), names[1]: one(0), names[2]: one(2), names[3]: one(0), "x_mean": one(9)})
		d := load(t, files{"a.npz": archive, "b.npz": archive}.write(t), "path: .", Request{})
		assertEqual(t, names[0], formatDataset(d), "a train: 1>0\na test: 2>0\nb train: 1>0\nb test: 2>0")
	}
	dir := files{"a.npz": encodeNPZ(t, map[string]testArray{"x": one(1), "y": one(0), "x_extra": one(2), "y_extra": one(0)})}.write(t)
	_, err := tryLoad(t, dir, oneClient+"path: a.npz", Request{})
	assertErrorContains(t, err, `data.splits: {"extra"`)
	d := load(t, dir, oneClient+"path: a.npz, splits: {extra: test}", Request{})
	assertEqual(t, "central", formatSet(d.Central, d.Schema), "2>0")
}

func TestChannelAxisOfSequences(t *testing.T) {
	dir := files{"a.json": formatLEAF("[[[1000, -1], [1002, -5], [1000, -1], [1002, -5]]]", "[0]")}.write(t)
	const expected = "-1 1 1 -1 -1 1 1 -1>0"
	recurrent := Request{Input: ModelInput{ChannelAxis: "last"}}
	assertTrainingExamples(t, "by model", load(t, dir, "path: ., scale: channel", recurrent), expected)
	assertTrainingExamples(t, "by key", load(t, dir, "path: ., scale: channel, channel_axis: last", Request{}), expected)
	assertTrainingExamples(t, "by mean", load(t, dir, "path: ., mean: [1001, -3], std: [1, 2]", Request{}), expected)
	assertTrainingExamples(t, "first", load(t, dir, "path: ., scale: channel, channel_axis: first", Request{}), "1 -1 1 -1 1 -1 1 -1>0")
	_, err := tryLoad(t, dir, "path: ., scale: channel", Request{})
	assertErrorContains(t, err, "data.channel_axis")
}

func TestDeclaredShapeDecidesTheAxes(t *testing.T) {
	dir := files{"a.npz": encodeInputs(t, newArray(make([]float32, 6*8*3), 1, 6, 8, 3))}.write(t)
	for _, c := range []struct {
		section            string
		declared, expected []int
	}{
		{"", []int{6, 8, 3}, []int{6, 8, 3}},
		{"", []int{6, 0, 0}, []int{6, 8, 3}},
		{"", []int{3, 6, 8}, []int{3, 6, 8}},
		{"", nil, []int{3, 6, 8}},
		{"crop: [4, 4]", []int{3, 4, 4}, []int{3, 4, 4}},
		{"channel_axis: first", nil, []int{6, 8, 3}},
	} {
		d := load(t, dir, oneClient+"path: ., "+c.section, Request{Input: ModelInput{Shape: c.declared}})
		assertEqual(t, fmt.Sprint(c), d.Shape, c.expected)
	}
	_, err := tryLoad(t, dir, oneClient+"path: ., flip: true", Request{Input: ModelInput{Shape: []int{6, 8, 3}}})
	assertErrorContains(t, err, "data.flip: needs images of shape [channels, height, width]")
}

func TestArraysWithLargeOffset(t *testing.T) {
	const offset = 1_700_000_000
	for name, content := range map[string]string{
		"float.npz": encodeInputs(t, newArray([]float64{offset + 1, -3, offset + 3, 3}, 2, 2, 1)),
		"int.npz":   encodeInputs(t, newArray([]int64{offset + 1, -3, offset + 3, 3}, 2, 2, 1)),
		"a.json":    formatLEAF("[[[1700000001], [-3]], [[1700000003], [3]]]", "[0, 0]"),
	} {
		dir := files{name: content}.write(t)
		for _, section := range []string{"scale: feature", "scale: channel, channel_axis: first", "mean: [1700000002, 0], std: [1, 3]"} {
			d := load(t, dir, oneClient+unsplit+"path: ., "+section, Request{})
			assertTrainingExamples(t, name+", "+section, d, "-1 -1>0, 1 1>0")
			recipe := roundTripRecipe(t, d)
			assertEqual(t, "offsets", recipe.Offsets, []float64{offset + 2, 0})
			examples, err := recipe.Read(t.Context(), dir)
			requireNoError(t, err)
			assertEqual(t, "new file", formatSet(examples, d.Schema), "-1 -1>0, 1 1>0")
			assertEqual(t, "stored run", formatDataset(load(t, dir, oneClient+unsplit+"path: ., "+section, Request{Saved: &recipe})), formatDataset(d))
		}
	}
}

func TestPixelRangesOfFiles(t *testing.T) {
	integers, fractions := encodeInputs(t, newArray([]uint8{51, 255}, 1, 1, 2)), encodeInputs(t, newArray([]float32{0.2, 1}, 1, 1, 2))
	for _, f := range []files{
		{"train/a.npz": integers, "test/a.npz": fractions},
		{"train/a.npz": fractions, "test/a.npz": integers},
		{"train/a.npz": integers, "train/b.npz": fractions},
	} {
		_, err := tryLoad(t, f.write(t), "path: .", Request{})
		assertErrorContains(t, err, "has the range 0..1, but")
	}
	dir := files{
		"bytes.npz": integers, "fractions.npz": fractions, "dark.npz": encodeInputs(t, newArray([]uint8{0, 1}, 1, 1, 2)),
		"mixed/a.npz": integers, "mixed/b.npz": fractions, "deep.npz": encodeInputs(t, newArray([]int64{819, 4095}, 1, 1, 2)),
	}.write(t)
	for section, expected := range map[string]string{
		"path: bytes.npz, central: fractions.npz":            "0.2 1>0",
		"path: fractions.npz, central: bytes.npz":            "0.2 1>0",
		"path: bytes.npz, central: dark.npz":                 "0 0.003922>0",
		"path: deep.npz, central: deep.npz, pixel_max: 4095": "0.2 1>0",
	} {
		d := load(t, dir, oneClient+section, Request{})
		assertEqual(t, section, formatSet(d.Central, d.Schema), expected)
	}
	_, err := load(t, dir, oneClient+"path: bytes.npz", Request{}).Recipe.Read(t.Context(), filepath.Join(dir, "mixed"))
	assertErrorContains(t, err, "has the range 0..1, but")
}

func TestPrivatePixelRangeIsDeclared(t *testing.T) {
	req := Request{NoFit: true, Classes: 2}
	dir := files{
		"dark.npz": encodeInputs(t, newArray([]uint8{0, 51}, 1, 1, 2)), "floats.npz": encodeInputs(t, newArray([]float32{0, 255}, 1, 1, 2)),
		"unit.npz": encodeInputs(t, newArray([]float32{0, 0.2}, 1, 1, 2)), "signed.npz": encodeInputs(t, newArray([]float32{-1, 0}, 1, 1, 2)),
	}.write(t)
	for section, expected := range map[string]string{
		"path: dark.npz": "0 0.2>0", "path: floats.npz, pixel_max: 255": "0 1>0", "path: unit.npz, scale: symmetric": "-1 -0.6>0",
	} {
		assertTrainingExamples(t, section, load(t, dir, oneClient+unsplit+section, req), expected)
	}
	for _, section := range []string{"path: floats.npz", "path: floats.npz, scale: unit", "path: unit.npz, central: floats.npz"} {
		_, err := tryLoad(t, dir, oneClient+unsplit+section, req)
		assertErrorContains(t, err, "data.pixel_max")
	}
	assertEqual(t, "recipe", load(t, dir, oneClient+unsplit+"path: unit.npz", req).Recipe, load(t, dir, oneClient+unsplit+"path: signed.npz", req).Recipe)
}
