package safetensors

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"os"
	"slices"
	"strings"

	"github.com/x448/float16"
)

var littleEndian = binary.LittleEndian

// dtypes gives each readable type's size in bytes and its conversion.
var dtypes = map[string]struct {
	size    int
	integer bool
	value   func([]byte) float32
}{
	"F64":  {8, false, func(b []byte) float32 { return float32(math.Float64frombits(littleEndian.Uint64(b))) }},
	"F32":  {4, false, func(b []byte) float32 { return math.Float32frombits(littleEndian.Uint32(b)) }},
	"F16":  {2, false, func(b []byte) float32 { return float16.Frombits(littleEndian.Uint16(b)).Float32() }},
	"BF16": {2, false, func(b []byte) float32 { return math.Float32frombits(uint32(littleEndian.Uint16(b)) << 16) }},
	"I64":  {8, true, func(b []byte) float32 { return float32(int64(littleEndian.Uint64(b))) }},
	"I32":  {4, true, func(b []byte) float32 { return float32(int32(littleEndian.Uint32(b))) }},
	"I16":  {2, true, func(b []byte) float32 { return float32(int16(littleEndian.Uint16(b))) }},
	"I8":   {1, true, func(b []byte) float32 { return float32(int8(b[0])) }},
	"U64":  {8, true, func(b []byte) float32 { return float32(littleEndian.Uint64(b)) }},
	"U32":  {4, true, func(b []byte) float32 { return float32(littleEndian.Uint32(b)) }},
	"U16":  {2, true, func(b []byte) float32 { return float32(littleEndian.Uint16(b)) }},
	"U8":   {1, true, func(b []byte) float32 { return float32(b[0]) }},
	"BOOL": {1, true, func(b []byte) float32 { return float32(b[0]) }},
}

// ReadFile returns a file's tensors in the order of its header, converted to float32. A path that ends in .json is
// the index of a sharded checkpoint. NaN and values that overflow float32 are errors; infinities, as in a mask, are not.
func ReadFile(path string) ([]Tensor, error) {
	if isIndex(path) {
		return readShards(path)
	}
	return readSingleFile(path)
}

func readSingleFile(path string) ([]Tensor, error) {
	file, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	tensors, err := Decode(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return tensors, nil
}

// Decode is [ReadFile] for a single file in memory.
func Decode(file []byte) ([]Tensor, error) {
	entries, dataStart, err := decodeHeader(bytes.NewReader(file), int64(len(file)))
	if err != nil {
		return nil, err
	}
	data := file[dataStart:]
	tensors := make([]Tensor, len(entries))
	for i, e := range entries {
		dtype, raw := dtypes[e.Type], data[e.Offsets[0]:e.Offsets[1]]
		values := make([]float32, len(raw)/dtype.size)
		for j := range values {
			values[j] = dtype.value(raw[j*dtype.size:])
			if e.Type == "F64" && math.IsInf(float64(values[j]), 0) && !math.IsInf(math.Float64frombits(littleEndian.Uint64(raw[j*dtype.size:])), 0) {
				return nil, fmt.Errorf("tensor %q has a value at index %d that overflows float32", e.name, j)
			}
		}
		tensors[i] = Tensor{Name: e.name, Shape: e.Shape, Values: values, Integer: dtype.integer}
		if err := tensors[i].checkValues(); err != nil {
			return nil, err
		}
	}
	return tensors, nil
}

// parseHeader decodes the keys one by one, since decoding into a map would lose their order and hide a duplicate.
func parseHeader(header []byte) ([]entry, error) {
	if err := json.Unmarshal(header, &struct{}{}); err != nil {
		return nil, err
	}
	dec := json.NewDecoder(bytes.NewReader(header))
	_, _ = dec.Token() // the header is a valid JSON object, so reading a token cannot fail
	var entries []entry
	seen := map[json.Token]bool{}
	for dec.More() {
		var err error
		key, _ := dec.Token()
		if seen[key] {
			return nil, fmt.Errorf("tensor %q appears twice", key)
		}
		seen[key] = true
		e := entry{name: fmt.Sprint(key)}
		if key == metadataKey {
			err = dec.Decode(new(json.RawMessage))
		} else if err = dec.Decode(&e); err == nil {
			entries, err = append(entries, e), e.check()
		}
		if err != nil {
			return nil, fmt.Errorf("tensor %q: %w", key, err)
		}
	}
	return entries, nil
}

func (e entry) check() error {
	dtype, ok := dtypes[e.Type]
	if !ok {
		return fmt.Errorf("dtype is %q; expected one of %s", e.Type, strings.Join(slices.Sorted(maps.Keys(dtypes)), ", "))
	}
	if len(e.Offsets) != 2 || e.Offsets[0] < 0 || e.Offsets[1] < e.Offsets[0] {
		return fmt.Errorf("data_offsets is %v; expected [begin, end]", e.Offsets)
	}
	if size := e.Offsets[1] - e.Offsets[0]; size%dtype.size != 0 || !hasElementCount(e.Shape, size/dtype.size) {
		return fmt.Errorf("%d bytes do not match %s values of shape %v", size, e.Type, e.Shape)
	}
	return nil
}

// checkLayout requires the tensors to tile the data, which also bounds what decoding them allocates.
func checkLayout(entries []entry, size int) error {
	byOffset := func(a, b entry) int { return cmp.Or(a.Offsets[0]-b.Offsets[0], a.Offsets[1]-b.Offsets[1]) }
	end := 0
	for _, e := range slices.SortedFunc(slices.Values(entries), byOffset) {
		if e.Offsets[0] != end {
			return fmt.Errorf("tensor %q starts at byte %d, not %d; tensors may not overlap or leave gaps", e.name, e.Offsets[0], end)
		}
		if end = e.Offsets[1]; end > size {
			return fmt.Errorf("the file is truncated: tensor %q needs %d bytes of data and there are %d", e.name, end, size)
		}
	}
	if end < size {
		return fmt.Errorf("%d bytes after the last tensor are unused", size-end)
	}
	return nil
}
