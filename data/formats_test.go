package data

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"image"
	"image/color"
	"image/png"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const (
	unsplit   = "test_fraction: 0, "
	oneClient = "partition: {clients: 1}, "
)

func compressGzip(content string) string {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	_, _ = w.Write([]byte(content))
	_ = w.Close()
	return b.String()
}

// encodeGrayPNG is an image one pixel high.
func encodeGrayPNG(pixels ...uint8) string {
	var b bytes.Buffer
	_ = png.Encode(&b, &image.Gray{Pix: pixels, Stride: len(pixels), Rect: image.Rect(0, 0, len(pixels), 1)})
	return b.String()
}

func readTestdata(t testing.TB, name string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join("testdata", name))
	requireNoError(t, err)
	return string(content)
}

const (
	idxImages = "\x00\x00\x08\x03\x00\x00\x00\x01\x00\x00\x00\x02\x00\x00\x00\x02" + "\x00\x33\x66\xff"
	idxLabels = "\x00\x00\x08\x01\x00\x00\x00\x01" + "\x02"
)

func TestFormats(t *testing.T) {
	for name, c := range map[string]struct {
		files    files // nil: testdata
		section  string
		req      Request
		expected string
		schema   Schema
	}{
		"leaf: files merge, keys come in any order, and clients match by id": {
			files: files{
				"train/1.json":    `{"user_data": {"b:1": {"raw": [{}], "y": [2.0], "x": [[1, 2e0]]}}, "hierarchies": ["Hamlet"], "num_samples": [1], "users": ["b:1"]}`,
				"train/2.json":    "\ufeff" + formatLEAF("[[3, 4]]", "[0]"),
				"train/.DS_Store": "junk",
				"test/all.json":   `{"users": ["c", "a"], "user_data": {"a": {"x": [], "y": []}, "c": {"x": [[5, -6.5]], "y": [1]}}}`,
			},
			expected: "a train: 3 4>0\nb:1/Hamlet train: 1 2>2\nc test: 5 -6.5>1",
			schema:   Schema{Shape: []int{2}, Targets: 1, Classes: 3},
		},
		"leaf: Vehicle's signed labels in lists": {
			files: files{"a.json": formatLEAF("[[1], [2]]", "[[1], [-1]]")}, section: unsplit, req: binary,
			expected: "a train: 1>1, 2>0",
			schema:   Schema{Shape: []int{1}, Targets: 1, Classes: 2, Labels: []string{"-1", "1"}},
		},
		"leaf: nested inputs and several values": {
			files: files{"a.json": formatLEAF("[[[1, 2], [3, 4.5]]]", "[[0.5, -2]]")}, section: unsplit, req: values,
			expected: "a train: 1 2 3 4.5>0.5 -2",
			schema:   Schema{Shape: []int{2, 2}, Targets: 2},
		},
		"leaf: multi-label targets": {
			files: files{"a.json": formatLEAF("[[1]]", "[[true, 0, false]]")}, section: unsplit, req: binary,
			expected: "a train: 1>1 0 0",
			schema:   Schema{Shape: []int{1}, Targets: 3},
		},
		"leaf: Shakespeare": {
			files: files{"a.json": formatLEAF(`["\n A", "z}}", "a"]`, `["b", "}", " "]`)}, section: unsplit, req: tokens,
			expected: "a train: 0 1 25>54, 78 79 79>79, 53 -1 -1>1",
			schema:   Schema{Shape: []int{3}, Targets: 1, Classes: 80, Labels: strings.Split(leafAlphabet, ""), Vocab: 80},
		},
		"leaf: Sent140, with a vocabulary from training data alone": {
			files: files{
				"train/a.json": formatLEAF(`[["1", "Mon", "q", "a", "It's good, GOOD :)"]]`, "[1]"),
				"test/a.json":  formatLEAF(`[["2", "Tue", "q", "a", "bad good"]]`, "[0]"),
			},
			section: "max_length: 4, ", req: tokens,
			expected: "a train: 4 0 2 0>1\na test: 5 0 -1 -1>0",
			schema:   Schema{Shape: []int{4}, Targets: 1, Classes: 2, Vocab: 6},
		},
		"leaf: sequences of unequal length": {
			files:   files{"train/a.json": formatLEAF("[[1], [2, -1, 4]]", "[0, 1]"), "test/a.json": formatLEAF("[[3, 0]]", "[1]")},
			section: "vocabulary: 5, ", req: tokens,
			expected: "a train: 1 -1 -1>0, 2 4 4>1\na test: 3 0 -1>1",
			schema:   Schema{Shape: []int{3}, Targets: 1, Classes: 2, Vocab: 5},
		},
		"npz: PFLlib": {
			section: "path: pfllib",
			expected: "0 train: -3 -2 -1>1, 0 1 2>0\n0 test: -3 -2 -1>1, 0 1 2>0\n2 train: -1 0 1>1, 2 3 4>0\n2 test: -1 0 1>1, 2 3 4>0\n" +
				"10 train: 7 8 9>1, 10 11 12>0\n10 test: 7 8 9>1, 10 11 12>0",
			schema: Schema{Shape: []int{3}, Targets: 1, Classes: 4},
		},
		"npz: PFLlib's tokens with their lengths": {
			section: "path: news", req: tokens,
			expected: "0 train: 5 6 7>1, 8 -1 -1>0\n0 test: 5 6 7>1, 8 -1 -1>0",
			schema:   Schema{Shape: []int{3}, Targets: 1, Classes: 2, Vocab: 9},
		},
		"idx": {
			files: files{
				"train-images-idx3-ubyte.gz": compressGzip(idxImages), "train-labels-idx1-ubyte.gz": compressGzip(idxLabels),
				"t10k-images.idx3-ubyte": idxImages, "t10k-labels.idx1-ubyte": idxLabels,
			},
			section:  oneClient,
			expected: "0 train: 0 0.2 0.4 1>2\n0 test: 0 0.2 0.4 1>2\ncentral: 0 0.2 0.4 1>2",
			schema:   Schema{Shape: []int{1, 2, 2}, Targets: 1, Classes: 3},
		},
		"parquet: Hugging Face's images and class names": {
			section: "path: hub, client: writer_id, scale: none",
			expected: "w0 train: 10 11 12 13 14 15>0\nw0 test: 110 111 112 113 114 115>0\n" +
				"w1 train: 0 1 2 3 4 5>2, 20 21 22 23 24 25>1\nw1 test: 100 101 102 103 104 105>2, 120 121 122 123 124 125>1",
			schema: Schema{Shape: []int{1, 2, 3}, Targets: 1, Classes: 3, Labels: []string{"b", "a", "A"}},
		},
		"parquet: a table with nulls": {
			section:  unsplit + "path: table.parquet, client: site, scale: none",
			expected: "7 train: 30 0.5 -1.25 1 0>1, 30 1.5 2 0 1>0\n8 train: -50 2.5 3 0 0>1, 60 1.5 4 1 0>0",
			schema:   Schema{Shape: []int{5}, Targets: 1, Classes: 2, Labels: []string{"false", "true"}},
		},
		"parquet: lists of tokens": {
			section: unsplit + "path: lists.parquet, client: user", req: tokens,
			expected: "u train: 1 2 3>0, 4 -1 -1>1",
			schema:   Schema{Shape: []int{3}, Targets: 1, Classes: 2, Vocab: 5},
		},
		"csv: a file for each client": {
			files:    files{"north.csv": "x,y\n1,0\n", "south.csv": "y,x\n1,2\n", "south_test.csv": "y,x\n1,3\n"},
			section:  "scale: none, ",
			expected: "north train: 1>0\nsouth train: 2>1\nsouth test: 3>1",
			schema:   Schema{Shape: []int{1}, Targets: 1, Classes: 2},
		},
		"csv: characters, where spaces are data": {
			files:   files{"a.csv": "who,x,y\na, a, \na,b ,A\na,ab,a\n"},
			section: unsplit + "client: who, ", req: tokens,
			expected: "a train: 1 53>1, 54 1>25, 53 54>53",
			schema:   Schema{Shape: []int{2}, Targets: 1, Classes: 80, Labels: strings.Split(leafAlphabet, ""), Vocab: 80},
		},
		"csv: the last characters": {
			files:   files{"a.csv": "who,x,y\na,ab,c\na,b,d\na,abc,e\n"},
			section: unsplit + "client: who, max_length: 1, ", req: tokens,
			expected: "a train: 54>55, 54>56, 55>57",
			schema:   Schema{Shape: []int{1}, Targets: 1, Classes: 80, Labels: strings.Split(leafAlphabet, ""), Vocab: 80},
		},
		"csv: pixels": {
			files:    files{"a.csv": "who,label,p1,p2\na,0,51,255\n"},
			section:  unsplit + "client: who, shape: [1, 1, 2], ",
			expected: "a train: 0.2 1>0",
			schema:   Schema{Shape: []int{1, 1, 2}, Targets: 1, Classes: 1},
		},
		"images: by client and class, numbered once for all": {
			files: files{
				"north/2/a.png": encodeGrayPNG(51), "north/10/deep/b.PNG": encodeGrayPNG(102), "south/2/c.png": encodeGrayPNG(255),
				"north/2/Thumbs.db": "junk", "south/.DS_Store": "junk", "south/2/._c.png": "junk",
			},
			section:  unsplit,
			expected: "north train: 0.4>0, 0.2>1\nsouth train: 1>1",
			schema:   Schema{Shape: []int{1, 1, 1}, Targets: 1, Classes: 2, Labels: []string{"10", "2"}},
		},
		"images: by class, resized, where a train is a vehicle": {
			files:    files{"train/train/a.png": encodeGrayPNG(51, 51, 51), "test/bus/a.png": encodeGrayPNG(255), "test/train/a.png": encodeGrayPNG(0), "train/bus/.keep": ""},
			section:  oneClient + "shape: [1, 1, 2], ",
			expected: "0 train: 0.2 0.2>1\n0 test: 0 0>1\ncentral: 1 1>0, 0 0>1",
			schema:   Schema{Shape: []int{1, 1, 2}, Targets: 1, Classes: 2, Labels: []string{"bus", "train"}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			dir, section := "testdata", c.section
			if c.files != nil {
				dir, section = c.files.write(t), section+"path: ."
			}
			d := load(t, dir, section, c.req)
			assertEqual(t, "examples", formatDataset(d), c.expected)
			assertEqual(t, "schema", d.Schema, c.schema)
		})
	}
}

func TestGPFLLayoutEqualsPFLlibs(t *testing.T) {
	assertEqual(t, "examples", formatDataset(load(t, "testdata", "path: gpfl", Request{})), formatDataset(load(t, "testdata", "path: pfllib", Request{})))
}

func TestEveryNumPyType(t *testing.T) {
	paths, _ := filepath.Glob("testdata/dtypes/*.npz")
	assertEqual(t, "files", len(paths), 10)
	for _, path := range paths {
		d := load(t, files{"train/a.npz": readTestdata(t, "dtypes/"+filepath.Base(path))}.write(t), unsplit+"path: .", Request{})
		assertEqual(t, path, formatDataset(d), "a train: -3 -2 -1>1, 0 1 2>0")
	}
}

func TestEveryImageCodec(t *testing.T) {
	recipe := Recipe{Shape: []int{3, 2, 2}, Labels: LabelMap{Targets: 1, Names: []string{"a"}}, Scaling: Scaling{Rule: "none"}}
	e, err := recipe.Read(t.Context(), "testdata/codecs")
	requireNoError(t, err)
	assertEqual(t, "examples", formatSet(e, recipe.Schema()), strings.Repeat("0 3 6 9 1 4 7 10 2 5 8 11>0, ", 5)+strings.Repeat("9 ", 11)+"9>0")
}

func TestSixteenBitImages(t *testing.T) {
	scan := func(level uint16) files {
		img, encoded := image.NewGray16(image.Rect(0, 0, 1, 1)), new(bytes.Buffer)
		img.SetGray16(0, 0, color.Gray16{Y: level})
		requireNoError(t, png.Encode(encoded, img))
		return files{"a/1.png": encoded.String(), "b/1.png": encodeGrayPNG(255)}
	}
	assertEqual(t, "warning", collectWarnings(t, scan(65535), Request{}), "16-bit images keep only their upper 8 bits; npz files keep all")
	_, err := tryLoad(t, scan(4095).write(t), oneClient+"path: .", Request{})
	assertErrorContains(t, err, "15 of 255")
}

func TestHalfFloatsInParquet(t *testing.T) {
	d := load(t, "testdata", unsplit+"path: half.parquet, client: user, scale: none", Request{})
	assertEqual(t, "examples", formatDataset(d), "u train: 0.5>0, -3>1, 2>0, 2>1")
}

func TestFractionalPixelsStayBytes(t *testing.T) {
	image := "[" + strings.Repeat("1.0, 0.9882352941176471, 0.0, 0.00392156862745098, ", 195) + "1, 1, 1, 1]"
	d := load(t, files{"a.json": formatLEAF("["+image+"]", "[61]")}.write(t), unsplit+"path: ., shape: [1, 28, 28]", Request{})
	set := d.Clients.Client(0).Train
	assertEqual(t, "bytes", len(set.(stored).parts[0].Bytes), 784)
	assertEqual(t, "pixels", readAll(set, d.Schema).X[:4], []float32{1, 0.9882352941176471, 0, 0.00392156862745098})
}

func TestChannelsMoveFirst(t *testing.T) {
	row := "[" + strings.Repeat("[-1, -2, -3], ", 4) + "[-1, -2, -3]]"
	d := load(t, files{"a.json": formatLEAF("[["+strings.Repeat(row+", ", 5)+row+"]]", "[0]")}.write(t), unsplit+"path: .", Request{})
	assertEqual(t, "shape", d.Shape, []int{3, 6, 5})
	assertEqual(t, "examples", formatDataset(d), "a train: "+strings.Repeat("-1 ", 30)+strings.Repeat("-2 ", 30)+strings.Repeat("-3 ", 29)+"-3>0")
}

func TestBadFiles(t *testing.T) {
	archive := readTestdata(t, "pfllib/train/0.npz")
	for expected, c := range map[string]struct {
		files   files
		section string
		req     Request
	}{
		"found no file of a known format":                   {files: files{"notes.txt": ""}},
		"a.json: the file is ":                              {files: files{"a.json": formatLEAF("[[1]]", "[0]")[:50]}},
		`invalid JSON at byte 44, in "/user_data/a/x/0/0"`:  {files: files{"a.json": formatLEAF("[[NaN]]", "[0]")}},
		`is ["1","2"]; it must be numbers`:                  {files: files{"a.json": formatLEAF("[[\n  \"1\",\n  \"2\"]]", "[0]")}},
		`no "users" list`:                                   {files: files{"a.json": "{}"}},
		"the file must be a JSON object":                    {files: files{"a.json": "[]"}},
		`client "a" has 1 examples, but num_samples says 2`: {files: files{"a.json": `{"num_samples": [2], ` + formatLEAF("[[1]]", "[0]")[1:]}},
		`client "a": x has 2 examples, but y has 1`:         {files: files{"a.json": formatLEAF("[[1], [2]]", "[0]")}},
		"example 2: x has 2 numbers, but the first":         {files: files{"a.json": formatLEAF("[[1], [2, 3]]", "[0, 0]")}},
		`example 1: x holds "null]" where a number`:         {files: files{"a.json": formatLEAF("[[null]]", "[0]")}},
		"example 1: x holds +Inf":                           {files: files{"a.json": formatLEAF("[[1e39]]", "[0]")}},
		"nested more than 8 deep":                           {files: files{"a.json": formatLEAF("[[[[[[[[[[1]]]]]]]]]]", "[0]")}},
		"it must be numbers without quotes":                 {files: files{"a.json": formatLEAF(`[["1", "2", "3", "4", "5"]]`, "[0]")}},
		"train data is also in":                             {files: files{"a.json": formatLEAF("[[1]]", "[0]"), "b.json": formatLEAF("[[1]]", "[0]")}},
		"has shape [2], but others have [1]":                {files: files{"train/a.json": formatLEAF("[[1]]", "[0]"), "test/a.json": formatLEAF("[[1, 2]]", "[0]")}},
		"needs a model that reads tokens":                   {files: files{"a.json": formatLEAF(`["ab"]`, `["c"]`)}},
		"a token is 1.5":                                    {files: files{"a.json": formatLEAF("[[1.5, 3]]", "[0]")}, req: tokens},
		"data.shape: is [2 2], but an example":              {files: files{"a.json": formatLEAF("[[1]]", "[0]")}, section: "shape: [2, 2], "},
		"there are no examples":                             {files: files{"a.json": formatLEAF("[]", "[]")}},
		"holds no training data":                            {files: files{"test/a.json": formatLEAF("[[1]]", "[0]")}},
		"a.npz: not an npz archive, or ":                    {files: files{"train/a.npz": archive[:len(archive)/2]}},
		`asks for "builtins.print", but only NumPy arrays`:  {files: files{"a.npz": readTestdata(t, "code.npz")}},
		"images-idx3: the file is ":                         {files: files{"images-idx3": idxImages[:18], "labels-idx1": idxLabels}},
		"over the limit of 64 GB":                           {files: files{"images-idx3": "\x00\x00\x08\x02" + strings.Repeat("\xff", 8)}},
		"train.bin: the file is ":                           {files: files{"train.bin": "abc"}},
		"a.parquet: not a parquet file":                     {files: files{"a.parquet": readTestdata(t, "table.parquet")[:99]}},
		"a.sqlite: not a TensorFlow Federated database":     {files: files{"a.sqlite": strings.Repeat("x", 999)}},
		"b.png is 2x1, but":                                 {files: files{"c/a.png": encodeGrayPNG(1), "c/b.png": encodeGrayPNG(1, 2)}},
		"a.png: cannot decode the image":                    {files: files{"c/a.png": encodeGrayPNG(1)[:40]}},
		"its size is 99999x99999":                           {files: files{"c/a.pgm": "P5 # huge\n99999 99999 255\n"}},
		"dog: the class has no images":                      {files: files{"cat/a.png": encodeGrayPNG(1), "dog/Thumbs.db": ""}},
		"a.png is not in a class":                           {files: files{"a.png": encodeGrayPNG(1), "cat/b.png": encodeGrayPNG(1)}},
	} {
		t.Run(expected, func(t *testing.T) {
			_, err := tryLoad(t, c.files.write(t), cmp.Or(c.section, oneClient)+"path: .", c.req)
			assertErrorContains(t, err, expected)
		})
	}
}

// BenchmarkLoad loads the data section in $DATA, such as "path: /data/big.csv, client: site".
func BenchmarkLoad(b *testing.B) {
	section := os.Getenv("DATA")
	if section == "" {
		b.Skip("DATA is not set")
	}
	for b.Loop() {
		load(b, ".", section, Request{})
	}
}
