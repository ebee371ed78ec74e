// Package onnxpb converts between ONNX files and plain structs, through generated protobuf messages.
package onnxpb

//go:generate sh -c "protoc --plugin=protoc-gen-go=\"$(go tool -n protoc-gen-go)\" --go_out=. --go_opt=paths=source_relative starling_onnx.proto"

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math"

	"github.com/x448/float16"
)

// A Model is a ModelProto and its graph.
type Model struct {
	Producer     string
	Opset        int // of the default domain
	Nodes        []*Node
	Initializers []*Tensor
	Inputs       []Value
	Outputs      []Value
	Values       []Value           // intermediate values that the file describes
	Metadata     map[string]string // of the model and of its graph
}

// A Node is a NodeProto. Its Op starts with its domain, if that is not the default one.
type Node struct {
	Op, Name        string
	Inputs, Outputs []string
	Attrs           map[string]any // each an int, []int, float64, []float64, string, []string or *Tensor
	Metadata        map[string]string
}

// A Value is a ValueInfoProto.
type Value struct {
	Name     string
	Type     Type
	Shape    []int // 0 for a dynamic axis
	Metadata map[string]string
}

// A Type is the type of a tensor's elements.
type Type int

// The types that can be read.
const (
	Float32 Type = 1
	Uint8   Type = 2
	Int32   Type = 6
	Int64   Type = 7
	Bool    Type = 9
	Float16 Type = 10
	Float64 Type = 11
)

// Further types that a Cast can name.
const (
	Int8     Type = 3
	Uint16   Type = 4
	Int16    Type = 5
	Uint32   Type = 12
	Uint64   Type = 13
	BFloat16 Type = 16
)

var typeNames = map[Type]string{
	Float32: "float32", Float16: "float16", BFloat16: "bfloat16", Float64: "float64", Bool: "bool", Int8: "int8", Uint8: "uint8",
	Int16: "int16", Uint16: "uint16", Int32: "int32", Uint32: "uint32", Int64: "int64", Uint64: "uint64",
}

func (t Type) String() string { return cmp.Or(typeNames[t], fmt.Sprintf("ONNX type %d", int(t))) }

// IsFloat reports whether t is a floating-point type.
func (t Type) IsFloat() bool { return t == Float32 || t == Float16 || t == Float64 }

var littleEndian = binary.LittleEndian

var elementTypes = map[Type]struct {
	size   int
	decode func([]byte) float64
}{
	Float32: {4, func(b []byte) float64 { return float64(math.Float32frombits(littleEndian.Uint32(b))) }},
	Uint8:   {1, func(b []byte) float64 { return float64(b[0]) }},
	Int32:   {4, func(b []byte) float64 { return float64(int32(littleEndian.Uint32(b))) }},
	Int64:   {8, func(b []byte) float64 { return float64(int64(littleEndian.Uint64(b))) }},
	Bool:    {1, func(b []byte) float64 { return float64(b[0]) }},
	Float16: {2, func(b []byte) float64 { return float64(float16.Frombits(littleEndian.Uint16(b)).Float32()) }},
	Float64: {8, func(b []byte) float64 { return math.Float64frombits(littleEndian.Uint64(b)) }},
}

// A Tensor is a TensorProto.
type Tensor struct {
	Name     string
	Type     Type
	Shape    []int
	Raw      []byte            // little-endian and row-major
	External map[string]string // the location of Raw, if it is external data
}

// NewFloatTensor returns a tensor of float32.
func NewFloatTensor(values []float32, shape ...int) *Tensor {
	raw, _ := binary.Append(nil, littleEndian, values)
	return &Tensor{Type: Float32, Shape: shape, Raw: raw}
}

// NewIntTensor returns a vector of int64.
func NewIntTensor(values ...int) *Tensor {
	t := &Tensor{Type: Int64, Shape: []int{len(values)}}
	for _, v := range values {
		t.Raw = littleEndian.AppendUint64(t.Raw, uint64(v))
	}
	return t
}

// ByteCount returns the required length of Raw.
func (t *Tensor) ByteCount() (int, error) {
	n, maxCount := elementTypes[t.Type].size, math.MaxInt32
	if n == 0 {
		return 0, fmt.Errorf("tensor %q has elements of %v, which is not supported; export in float32", t.Name, t.Type)
	}
	for _, d := range t.Shape {
		if maxCount /= max(d, 1); d < 0 || maxCount < elementTypes[t.Type].size {
			return 0, fmt.Errorf("tensor %q has shape %v; the limit is 2 GiB", t.Name, t.Shape)
		}
		n *= d
	}
	return n, nil
}

// DecodeValues returns t's elements.
func DecodeValues[T float32 | float64](t *Tensor) ([]T, error) {
	n, err := t.ByteCount()
	if err != nil {
		return nil, err
	}
	if n != len(t.Raw) {
		return nil, fmt.Errorf("tensor %q of shape %v needs %d bytes, but has %d", t.Name, t.Shape, n, len(t.Raw))
	}
	elementType := elementTypes[t.Type]
	values := make([]T, n/elementType.size)
	for i := range values {
		values[i] = T(elementType.decode(t.Raw[i*elementType.size:]))
	}
	return values, nil
}
