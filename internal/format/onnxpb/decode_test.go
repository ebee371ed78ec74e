package onnxpb

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
)

// wrapField returns a length-delimited field, by the numbers of the ONNX specification.
func wrapField(number protowire.Number, payload []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), payload)
}

func TestDecodeLimits(t *testing.T) {
	const graph, node, initializer, int64Data = 7, 1, 5, 7
	for name, test := range map[string]struct {
		file     []byte
		expected string
	}{
		"empty nodes":     {wrapField(graph, bytes.Repeat(wrapField(node, nil), maxFields)), "limit of 4194304 fields"},
		"packed integers": {wrapField(graph, wrapField(initializer, wrapField(int64Data, make([]byte, maxFields)))), "limit of 4194304 fields"},
		"nested groups":   {bytes.Repeat(protowire.AppendTag(nil, 3, protowire.StartGroupType), 1<<20), "not an ONNX model"},
	} {
		if _, err := Decode(test.file); !strings.Contains(fmt.Sprint(err), test.expected) {
			t.Errorf("%s: got %v, expected %q", name, err, test.expected)
		}
	}
}

func TestDecodeTypedDataFields(t *testing.T) {
	for dataType, tensor := range map[Type]*TensorProto{
		Float32: {FloatData: []float32{1, -2}},
		Float64: {DoubleData: []float64{1, -2}},
		Float16: {Int32Data: []int32{0x3c00, 0xc000}},
		Int32:   {Int32Data: []int32{1, -2}},
		Int64:   {Int64Data: []int64{1, -2}},
	} {
		tensor.DataType, tensor.Dims = new(int32(dataType)), []int64{2}
		if values, err := DecodeValues[float64](decodeTensor(tensor)); err != nil || !slices.Equal(values, []float64{1, -2}) {
			t.Errorf("%v: got %v, %v; expected [1 -2]", dataType, values, err)
		}
	}
}
