package onnxpb

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// maxFields bounds the memory that decoding a small file can allocate. Packed floats count as one field.
const maxFields = 1 << 22

var errMalformed = errors.New("it is not an ONNX model, or is truncated; write one with torch.onnx.export")

// Decode parses an ONNX file.
func Decode(encoded []byte) (*Model, error) {
	var message ModelProto
	if countFields(encoded, message.ProtoReflect().Descriptor()) > maxFields {
		return nil, fmt.Errorf("it has more than the limit of %d fields", maxFields)
	}
	if (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(encoded, &message) != nil {
		return nil, errMalformed
	}
	g := message.GetGraph()
	m := &Model{
		Producer: message.GetProducerName(), Metadata: decodeEntries(slices.Concat(g.GetMetadataProps(), message.MetadataProps)),
		Nodes: mapSlice(g.GetNode(), decodeNode), Initializers: mapSlice(g.GetInitializer(), decodeTensor),
		Inputs: mapSlice(g.GetInput(), decodeValue), Outputs: mapSlice(g.GetOutput(), decodeValue), Values: mapSlice(g.GetValueInfo(), decodeValue),
	}
	for _, opset := range message.OpsetImport {
		if isDefaultDomain(opset.GetDomain()) {
			m.Opset = int(opset.GetVersion())
		}
	}
	if m.Opset == 0 || len(m.Outputs) == 0 {
		return nil, errMalformed
	}
	return m, nil
}

// countFields counts the fields and packed integers of a message recursively, without allocating them. It stops past
// maxFields, and at malformed input, where [proto.Unmarshal] stops too.
func countFields(encoded []byte, message protoreflect.MessageDescriptor) (count int) {
	for ; len(encoded) > 0 && count <= maxFields; count++ {
		number, wireType, length := protowire.ConsumeField(encoded)
		if length < 0 {
			break
		}
		if field := message.Fields().ByNumber(number); field != nil && wireType == protowire.BytesType {
			_, _, tagLength := protowire.ConsumeTag(encoded)
			switch payload, _ := protowire.ConsumeBytes(encoded[tagLength:]); field.Kind() {
			case protoreflect.MessageKind:
				count += countFields(payload, field.Message())
			case protoreflect.Int32Kind, protoreflect.Int64Kind:
				for _, b := range payload {
					count += int(^b >> 7) // the last byte of a varint
				}
			}
		}
		encoded = encoded[length:]
	}
	return count
}

func isDefaultDomain(domain string) bool { return domain == "" || domain == "ai.onnx" }

// mapSlice returns nil for an empty slice.
func mapSlice[From, To any](values []From, f func(From) To) (results []To) {
	for _, v := range values {
		results = append(results, f(v))
	}
	return results
}

func convert[To, From int | int64 | float32 | float64](x From) To { return To(x) }

// decodeEntries returns nil if there are no entries.
func decodeEntries(entries []*EntryProto) (m map[string]string) {
	if len(entries) > 0 {
		m = map[string]string{}
	}
	for _, entry := range entries {
		m[entry.GetKey()] = entry.GetValue()
	}
	return m
}

func decodeNode(p *NodeProto) *Node {
	n := &Node{Op: p.GetOpType(), Name: p.GetName(), Inputs: p.Input, Outputs: p.Output, Attrs: map[string]any{}, Metadata: decodeEntries(p.MetadataProps)}
	if !isDefaultDomain(p.GetDomain()) {
		n.Op = p.GetDomain() + "." + n.Op
	}
	for _, attribute := range p.Attribute {
		n.Attrs[attribute.GetName()] = decodeAttribute(attribute)
	}
	return n
}

// decodeAttribute returns nil for a type that no supported operator has, such as a graph.
func decodeAttribute(p *AttributeProto) any {
	switch p.GetType() {
	case AttributeProto_FLOAT:
		return float64(p.GetF())
	case AttributeProto_INT:
		return int(p.GetI())
	case AttributeProto_STRING:
		return p.GetS()
	case AttributeProto_TENSOR:
		return decodeTensor(p.GetT())
	case AttributeProto_FLOATS:
		return mapSlice(p.Floats, convert[float64])
	case AttributeProto_INTS:
		return append([]int{}, mapSlice(p.Ints, convert[int])...) // an empty list differs from an absent one
	case AttributeProto_STRINGS:
		return p.Strings
	}
	return nil
}

func decodeTensor(p *TensorProto) *Tensor {
	t := &Tensor{Name: p.GetName(), Type: Type(p.GetDataType()), Shape: mapSlice(p.GetDims(), convert[int]), External: decodeEntries(p.GetExternalData())}
	t.Raw, _ = binary.Append(nil, littleEndian, p.GetFloatData())
	t.Raw, _ = binary.Append(t.Raw, littleEndian, p.GetDoubleData())
	for _, x := range append(mapSlice(p.GetInt32Data(), func(x int32) int64 { return int64(x) }), p.GetInt64Data()...) {
		t.Raw = littleEndian.AppendUint64(t.Raw, uint64(x))[:len(t.Raw)+elementTypes[t.Type].size]
	}
	if len(t.Raw) == 0 {
		t.Raw = p.GetRawData()
	}
	return t
}

func decodeValue(p *ValueInfoProto) Value {
	tensor := p.GetType().GetTensorType()
	shape := mapSlice(tensor.GetShape().GetDim(), func(d *ShapeProto_Dimension) int { return max(int(d.GetDimValue()), 0) })
	return Value{Name: p.GetName(), Type: Type(tensor.GetElemType()), Shape: shape, Metadata: decodeEntries(p.MetadataProps)}
}
