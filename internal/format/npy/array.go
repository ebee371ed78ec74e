package npy

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/x448/float16"
)

// maxRank is NumPy's own limit.
const maxRank = 64

// An Array is an n-dimensional array of numbers, of fixed-width strings or of Python objects.
type Array struct {
	Type    string // byte order, kind and size, such as "<f4"; "|O8" for objects
	Shape   []int
	Fortran bool // the first index varies fastest

	Data    []byte
	Objects []any // each an *Array, *List, Dict, []any, string, []byte, int64, float64, bool or nil
}

// Kind returns NumPy's kind code of the elements: 'f', 'i', 'u', 'b', 'U', 'S' or 'O'.
func (a *Array) Kind() byte { return a.Type[1] }

// Len returns the number of elements.
func (a *Array) Len() int {
	n := 1
	for _, d := range a.Shape {
		n *= d
	}
	return n
}

// itemSize returns the size of an element in bytes, or 0 for an unsupported type.
func (a *Array) itemSize() int {
	if len(a.Type) < 3 {
		return 0
	}
	size, err := strconv.ParseInt(a.Type[2:], 10, 24)
	switch {
	case err != nil || size < 1:
		return 0
	case a.Kind() == 'U':
		return 4 * int(size)
	case a.Kind() == 'S' || a.Kind() == 'O' || slices.Contains(strings.Fields("b1 i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8"), a.Type[1:]):
		return int(size)
	}
	return 0
}

// Validate checks that the type is supported and that the element count matches the shape.
func (a *Array) Validate() error {
	size := a.itemSize()
	if size == 0 {
		return fmt.Errorf("the type %q is not supported: use integers, floats or strings", a.Type)
	}
	found, expected, span := float64(len(a.Data))/float64(size), 1.0, 1.0
	if a.Kind() == 'O' {
		found = float64(len(a.Objects))
	}
	for _, d := range a.Shape {
		expected, span = expected*float64(d), span*float64(max(d, 1))
	}
	if len(a.Shape) > maxRank || span > 1<<48 || slices.ContainsFunc(a.Shape, func(d int) bool { return d < 0 }) {
		return fmt.Errorf("the shape %.80s is invalid", fmt.Sprint(a.Shape))
	}
	if found != expected {
		return fmt.Errorf("the shape %v needs %.0f values, but there are %.0f: the file is truncated or corrupt", a.Shape, expected, math.Floor(found))
	}
	return nil
}

// Bytes returns the elements' bytes in row-major order, each element little-endian.
func (a *Array) Bytes() []byte {
	data, size := a.Data, a.itemSize()
	if a.Fortran && len(a.Shape) > 1 {
		data = make([]byte, len(a.Data))
		for from := range a.Len() {
			to, rest := 0, from
			for _, d := range a.Shape {
				to, rest = to*d+rest%d, rest/d
			}
			copy(data[to*size:][:size], a.Data[from*size:])
		}
	}
	if a.Kind() == 'U' {
		size = 4
	}
	if a.Type[0] == '>' && size > 1 && a.Kind() != 'S' {
		data = slices.Clone(data)
		for element := range slices.Chunk(data, size) {
			slices.Reverse(element)
		}
	}
	return data
}

// Numbers returns the elements in row-major order.
func Numbers[T float32 | float64](a *Array) ([]T, error) {
	if !strings.ContainsAny(a.Type[1:2], "fiub") {
		return nil, fmt.Errorf("the array holds %q, not numbers", a.Type)
	}
	le, data, size, out := binary.LittleEndian, a.Bytes(), a.itemSize(), make([]T, a.Len())
	if a.Type[1:] == "f4" { // the most common type, so its loop has no branch
		for i := range out {
			out[i] = T(math.Float32frombits(le.Uint32(data[4*i:])))
		}
		return out, nil
	}
	for i := range out {
		bits := decodeLittleEndian(data[i*size:][:size])
		switch unused := 64 - 8*size; {
		case a.Kind() == 'i':
			out[i] = T(int64(bits<<unused) >> unused)
		case a.Kind() != 'f':
			out[i] = T(bits)
		case size == 8:
			out[i] = T(math.Float64frombits(bits))
		default:
			out[i] = T(float16.Frombits(uint16(bits)).Float32())
		}
	}
	return out, nil
}

// Strings returns the elements of an array of strings, or false for any other array.
func (a *Array) Strings() ([]string, bool) {
	var out []string
	switch a.Kind() {
	case 'O':
		for _, object := range a.Objects {
			s, ok := object.(string)
			if !ok {
				return nil, false
			}
			out = append(out, s)
		}
	case 'S':
		for element := range slices.Chunk(a.Bytes(), a.itemSize()) {
			out = append(out, strings.TrimRight(string(element), "\x00"))
		}
	case 'U':
		for element := range slices.Chunk(a.Bytes(), a.itemSize()) {
			var runes []rune
			for r := range slices.Chunk(element, 4) {
				runes = append(runes, rune(decodeLittleEndian(r)))
			}
			out = append(out, strings.TrimRight(string(runes), "\x00"))
		}
	default:
		return nil, false
	}
	return out, true
}

func decodeLittleEndian(b []byte) uint64 {
	var word [8]byte
	copy(word[:], b)
	return binary.LittleEndian.Uint64(word[:])
}
