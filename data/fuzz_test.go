package data

import (
	"archive/zip"
	"bytes"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/starling/starling/internal/format/reader"
)

// fuzzFile checks that whatever a file holds, it gives an error or examples that can all be read and are finite.
func fuzzFile(f *testing.F, wrap func(content string) files, seeds ...string) {
	f.Helper()
	for i, seed := range seeds {
		f.Add(seed, uint8(i))
	}
	f.Fuzz(func(t *testing.T, content string, mode uint8) {
		d, err := tryLoad(t, wrap(content).write(t), oneClient+"path: .", []Request{{}, tokens, binary, values}[mode%4])
		if err != nil {
			return
		}
		for _, s := range splits {
			for x, y := range readBatches(d.Clients.Client(0).Split(s), d.Schema) {
				if slices.ContainsFunc(x, reader.IsNonFinite) || slices.ContainsFunc(y, reader.IsNonFinite) || d.Classes > 0 && int(slices.Max(y)) >= d.Classes {
					t.Fatalf("read %v with labels %v", x, y)
				}
			}
		}
	})
}

func newFileWrapper(name string) func(string) files {
	return func(content string) files { return files{name: content} }
}

func FuzzLEAF(f *testing.F) {
	fuzzFile(f, newFileWrapper("a.json"), formatLEAF("[[[1, 2]], [[3, 4e2]]]", "[0, 1]"), formatLEAF(`["ab", "c"]`, `["d", "e"]`), formatLEAF("[1, 2]", "[[1, 0], [0, 1]]"),
		formatLEAF("[[1]]", "[0.5]"), formatLEAF("[[1]]", `["a"]`), formatLEAF("[[1], [2, 3]]", "[0, 1]"))
}

func FuzzCSV(f *testing.F) {
	fuzzFile(f, newFileWrapper("a.csv"), "title\nx;k;y\n1,5;a;0\n;\"b\";1\n", "x,y\nsome text,1\n", "x\ty\n1e3\tno\n2%\tyes\n", "x,y\n1,2.5\n", "a,b,y\n1,,0\n2,3,1\n")
}

func FuzzIDX(f *testing.F) {
	fuzzFile(f, func(content string) files { return files{"images-idx3": content, "labels-idx1": idxLabels} }, idxImages, idxLabels)
}

func FuzzCIFAR(f *testing.F) {
	fuzzFile(f, newFileWrapper("data_batch_1"), readTestdata(f, "data_batch_1"))
}

func FuzzNetpbm(f *testing.F) {
	fuzzFile(f, newFileWrapper("c/a.ppm"), "P6 # c\n1 1 255\nabc", "P5 2 1 9\n\x01\x02")
}

func FuzzParquet(f *testing.F) {
	fuzzFile(f, newFileWrapper("a.parquet"), readTestdata(f, "table.parquet"), readTestdata(f, "lists.parquet"), readTestdata(f, "hub/data/train-00000-of-00001.parquet"))
}

// FuzzNPZ changes an array inside its archive, whose checksum would otherwise stop nearly every input.
func FuzzNPZ(f *testing.F) {
	member := func(name string) string {
		content := readTestdata(f, name)
		archive, err := zip.NewReader(strings.NewReader(content), int64(len(content)))
		requireNoError(f, err)
		r, _ := archive.File[0].Open()
		array, _ := io.ReadAll(r)
		return string(array)
	}
	fuzzFile(f, func(content string) files {
		var b bytes.Buffer
		archive := zip.NewWriter(&b)
		for _, name := range []string{"data.npy", "x.npy", "y.npy"} {
			w, _ := archive.CreateHeader(&zip.FileHeader{Name: name})
			_, _ = io.WriteString(w, content)
		}
		_ = archive.Close()
		return files{"a.npz": b.String()}
	}, member("pfllib/train/0.npz"), member("news/train/0.npz"), member("dtypes/fortran.npz"), member("dtypes/be-i4.npz"))
}
