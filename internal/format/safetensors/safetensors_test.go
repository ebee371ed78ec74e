package safetensors

import (
	"bytes"
	"io"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/starling/starling/internal/storage/atomicfile"
)

// The files in testdata were written by the safetensors library: see tools/fixtures.

func TestReadConvertsEveryType(t *testing.T) {
	tensors, err := ReadFile("testdata/dtypes.safetensors")
	if err != nil || len(tensors) != len(dtypes) {
		t.Fatalf("got %d tensors, %v; expected %d", len(tensors), err, len(dtypes))
	}
	for _, got := range tensors {
		expected := Tensor{got.Name, []int{2, 2}, []float32{1, 0, 0, 1}, true}
		switch {
		case strings.Contains(got.Name, "float"):
			expected.Values, expected.Integer = []float32{1.5, -2, 0, 0.25}, false
		case strings.HasPrefix(got.Name, "int"):
			expected.Values = []float32{1, -2, 0, 100}
		}
		if !reflect.DeepEqual(got, expected) {
			t.Errorf("got %v, expected %v", got, expected)
		}
	}
}

func TestWriteMatchesTheLibrary(t *testing.T) {
	path := filepath.Join(t.TempDir(), "model.safetensors")
	err := writeFile(path, []Tensor{
		{Name: "count", Values: []float32{6.9}, Integer: true},
		{Name: "weight", Shape: []int{1, 3}, Values: []float32{1.5, -2, 3}},
	})
	if err != nil {
		t.Fatal(err)
	}
	got, _ := os.ReadFile(path)
	if expected, _ := os.ReadFile("testdata/model.safetensors"); !bytes.Equal(got, expected) {
		t.Errorf("got  %q\nwant %q", got, expected)
	}
}

func writeFile(path string, tensors []Tensor) error {
	return atomicfile.Write(path, func(w io.Writer) error { return Write(w, tensors) })
}

func encodeFile(header, data string) []byte {
	return append(littleEndian.AppendUint64(nil, uint64(len(header))), header+data...)
}

const byteTensor = `{"dtype":"U8","shape":[1],"data_offsets":[0,1]}`

var badFiles = []struct {
	expected string
	file     []byte
}{
	{"not a safetensors file", nil},
	{"not a safetensors file", []byte("PK\x03\x04 a file from torch.save")},
	{"the limit is", append(littleEndian.AppendUint64(nil, 1<<63), '{')},
	{"truncated: its header", encodeFile(`{}`, "")[:9]},
	{"header: ", encodeFile(`{"a":`, "")},
	{"header: ", encodeFile(`{} {}`, "")},
	{`"a" appears twice`, encodeFile(`{"a":`+byteTensor+`,"a":`+byteTensor+`}`, "x")},
	{`"b" starts at byte 0, not 1`, encodeFile(`{"a":`+byteTensor+`,"b":`+byteTensor+`}`, "x")},
	{`truncated: tensor "a"`, encodeFile(`{"a":`+byteTensor+`}`, "")},
	{"are unused", encodeFile(`{"a":`+byteTensor+`}`, "xy")},
	{`dtype is "C64"`, encodeFile(`{"a":{"dtype":"C64"}}`, "")},
	{"data_offsets is [1 0]", encodeFile(`{"a":{"dtype":"U8","shape":[],"data_offsets":[1,0]}}`, "x")},
	{"shape [2]", encodeFile(`{"a":{"dtype":"U8","shape":[2],"data_offsets":[0,1]}}`, "x")},
	{"shape [-1 -1]", encodeFile(`{"a":{"dtype":"U8","shape":[-1,-1],"data_offsets":[0,1]}}`, "x")},
	{"0 bytes do not match", encodeFile(`{"a":{"dtype":"U8","shape":[4294967296,4294967296],"data_offsets":[0,0]}}`, "")},
	{`"a" holds NaN`, encodeFile(`{"a":{"dtype":"F16","shape":[],"data_offsets":[0,2]}}`, "\xff\x7f")},
	{"overflows float32", encodeFile(`{"a":{"dtype":"F64","shape":[],"data_offsets":[0,8]}}`, "\x00\x00\x00\x00\x00\x00\x00\x7f")},
}

func TestReadRejectsInvalidFiles(t *testing.T) {
	for _, tc := range badFiles {
		if _, err := Decode(tc.file); err == nil || !strings.Contains(err.Error(), tc.expected) {
			t.Errorf("Decode(%q) = %v, expected an error with %q", tc.file, err, tc.expected)
		}
	}
}

func TestWriteRejectsInvalidTensors(t *testing.T) {
	one := []float32{1}
	for expected, tensors := range map[string][]Tensor{
		`"a" is a duplicate or reserved`:            {{Name: "a", Values: one}, {Name: "a", Values: one}},
		`"__metadata__" is a duplicate or reserved`: {{Name: "__metadata__", Values: one}},
		"not UTF-8":     {{Name: "\xff", Values: one}},
		"shape [2]":     {{Name: "a", Shape: []int{2}, Values: one}},
		`"a" holds NaN`: {{Name: "a", Values: []float32{float32(math.NaN())}}},
	} {
		if err := writeFile(filepath.Join(t.TempDir(), "f"), tensors); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("writeFile(%v) = %v, expected an error with %q", tensors, err, expected)
		}
	}
}

func TestRoundTrip(t *testing.T) {
	tensor := rapid.Custom(func(t *rapid.T) Tensor {
		shape, n := rapid.SliceOfN(rapid.IntRange(0, 3), 0, 3).Draw(t, "shape"), 1
		for _, d := range shape {
			n *= d
		}
		integer, value := rapid.Bool().Draw(t, "integer"), rapid.Float32()
		if integer {
			value = rapid.Map(rapid.Int32(), func(i int32) float32 { return float32(i) })
		}
		return Tensor{rapid.String().Draw(t, "name"), shape, rapid.SliceOfN(value, n, n).Draw(t, "values"), integer}
	})
	rapid.Check(t, func(t *rapid.T) {
		expected := rapid.SliceOfDistinct(tensor, func(t Tensor) string { return t.Name }).Draw(t, "tensors")
		var buf bytes.Buffer
		if err := Write(&buf, expected); err != nil {
			t.Fatal(err)
		}
		if got, err := Decode(buf.Bytes()); err != nil || !slices.EqualFunc(got, expected, areEqual) {
			t.Fatalf("got %v, %v; expected %v", got, err, expected)
		}
	})
}

func areEqual(a, b Tensor) bool {
	return a.Name == b.Name && a.Integer == b.Integer && slices.Equal(a.Shape, b.Shape) && slices.Equal(a.Values, b.Values)
}

func FuzzDecode(f *testing.F) {
	f.Add(encodeFile(`{"__metadata__":{},"a":`+byteTensor+`}`, "x"))
	for _, tc := range badFiles {
		f.Add(tc.file)
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		if tensors, err := Decode(file); err == nil {
			if err := validate(tensors); err != nil {
				t.Errorf("read what could not be written: %v", err)
			}
		}
	})
}

func BenchmarkFile(b *testing.B) {
	const n = 11 << 20 // about a ResNet-18
	path := filepath.Join(b.TempDir(), "f")
	tensors := []Tensor{{Name: "w", Shape: []int{n}, Values: make([]float32, n)}}
	b.Run("write", func(b *testing.B) {
		for b.Loop() {
			if err := writeFile(path, tensors); err != nil {
				b.Fatal(err)
			}
		}
	})
	b.Run("read", func(b *testing.B) {
		for b.Loop() {
			if _, err := ReadFile(path); err != nil {
				b.Fatal(err)
			}
		}
	})
}
