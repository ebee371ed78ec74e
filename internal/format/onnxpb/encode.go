package onnxpb

import (
	"fmt"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"
)

// irVersion is the oldest version of the format that supports opset 17.
const irVersion = 8

// Encode returns the model as an ONNX file. It names each dynamic axis "batch".
func (m *Model) Encode() ([]byte, error) {
	return proto.Marshal(&ModelProto{
		IrVersion: new(int64(irVersion)), ProducerName: &m.Producer, MetadataProps: encodeEntries(m.Metadata),
		OpsetImport: []*OpsetProto{{Version: new(int64(m.Opset))}},
		Graph: &GraphProto{
			Name: new("model"), Node: mapSlice(m.Nodes, encodeNode), Initializer: mapSlice(m.Initializers, encodeTensor),
			Input: mapSlice(m.Inputs, encodeValue), Output: mapSlice(m.Outputs, encodeValue),
		},
	})
}

func encodeEntries(m map[string]string) []*EntryProto {
	return mapSlice(slices.Sorted(maps.Keys(m)), func(key string) *EntryProto { return &EntryProto{Key: &key, Value: new(m[key])} })
}

func encodeNode(n *Node) *NodeProto {
	attributes := mapSlice(slices.Sorted(maps.Keys(n.Attrs)), func(name string) *AttributeProto { return encodeAttribute(name, n.Attrs[name]) })
	return &NodeProto{OpType: &n.Op, Name: &n.Name, Input: n.Inputs, Output: n.Outputs, Attribute: attributes}
}

func encodeAttribute(name string, value any) *AttributeProto {
	switch v := value.(type) {
	case float64:
		return &AttributeProto{Name: &name, Type: AttributeProto_FLOAT.Enum(), F: new(float32(v))}
	case int:
		return &AttributeProto{Name: &name, Type: AttributeProto_INT.Enum(), I: new(int64(v))}
	case string:
		return &AttributeProto{Name: &name, Type: AttributeProto_STRING.Enum(), S: &v}
	case *Tensor:
		return &AttributeProto{Name: &name, Type: AttributeProto_TENSOR.Enum(), T: encodeTensor(v)}
	case []int:
		return &AttributeProto{Name: &name, Type: AttributeProto_INTS.Enum(), Ints: mapSlice(v, convert[int64])}
	}
	panic(fmt.Sprintf("onnxpb: attribute %s has the unsupported type %T", name, value))
}

func encodeTensor(t *Tensor) *TensorProto {
	return &TensorProto{Name: &t.Name, DataType: new(int32(t.Type)), Dims: mapSlice(t.Shape, convert[int64]), RawData: t.Raw, ExternalData: encodeEntries(t.External)}
}

func encodeValue(v Value) *ValueInfoProto {
	shape := &ShapeProto{Dim: mapSlice(v.Shape, func(length int) *ShapeProto_Dimension {
		if length == 0 {
			return &ShapeProto_Dimension{DimParam: new("batch")}
		}
		return &ShapeProto_Dimension{DimValue: new(int64(length))}
	})}
	return &ValueInfoProto{Name: &v.Name, Type: &TypeProto{TensorType: &TypeProto_Tensor{ElemType: new(int32(v.Type)), Shape: shape}}}
}
