package bridge

import (
	"maps"
	"slices"

	"github.com/starling/starling/fl"
	"github.com/starling/starling/internal/aggregate"
	"github.com/starling/starling/nn"
)

// A value is a Python algorithm's state or message. Its field names are part of the checkpoint format.
type value struct {
	Structure aggregate.Framing // JSON that only Python reads; it refers to the other fields
	Weights   []nn.Weights
	Payload   []byte // numbers and tensors
}

// weightsStructure is the structure of a value that is one Weights.
const weightsStructure = `["weights",0]`

// A wireValue is a [value] in a packet.
type wireValue struct {
	Structure aggregate.Framing `json:"structure"`
	Handles   []int             `json:"handles,omitempty"`
	Blob      *int              `json:"blob,omitempty"`
}

func (s *scope) encodeValue(v value) wireValue {
	encoded := wireValue{Structure: v.Structure}
	for _, w := range v.Weights {
		encoded.Handles = append(encoded.Handles, s.addHandle(w))
	}
	if len(v.Payload) > 0 {
		encoded.Blob = new(s.output.add(v.Payload))
	}
	return encoded
}

func (s *scope) decodeValue(encoded wireValue) value {
	v := value{Structure: encoded.Structure}
	for _, handle := range encoded.Handles {
		v.Weights = append(v.Weights, s.getWeights(handle))
	}
	if encoded.Blob != nil {
		v.Payload = s.input[*encoded.Blob]
	}
	return v
}

// A reply holds the leaves of a Python reply, grouped by how they are reduced. A key is a leaf's path and type, which
// only Python reads. The field names are part of the checkpoint format.
type reply struct {
	Update     fl.Delta
	UpdateKeys map[string]fl.None // one, unless clients disagree

	Deltas   map[string]fl.Delta
	Means    map[string]fl.Mean
	Sums     map[string]nn.Weights
	Vectors  map[string][]float64 // summed
	Gathered map[string]fl.Each[value]
	Markers  map[string]fl.None // of None and empty containers
}

// bareUpdateKey is the key of a Delta that is the whole reply.
const bareUpdateKey = `[[],"delta"]`

// A leaf is one entry of a [reply] in a packet.
type leaf struct {
	Key    string `json:"key"`
	Kind   string `json:"kind"`
	Handle int    `json:"handle,omitzero"`
	Blob   *int   `json:"blob,omitempty"` // a vector, or a tensor in place of Handle
	Weight number `json:"weight"`

	Values    []wireValue `json:"values,omitempty"`
	ClientIDs []string    `json:"client_ids,omitempty"`
}

// plainTensorName names the only tensor of weights that represent a torch.Tensor.
const plainTensorName = "(tensor)"

func (s *scope) decodeReply(leaves []leaf) (r reply) {
	for _, l := range leaves {
		var w nn.Weights
		if l.Handle != 0 {
			w = s.getWeights(l.Handle)
		} else if l.Blob != nil && l.Kind != "vector" {
			values := viewAs[float32](s.input[*l.Blob])
			w = nn.Of(nn.Tensor{Spec: nn.Spec{Name: plainTensorName, Shape: []int{len(values)}}, Data: values})
		}
		switch delta := (fl.Delta{Value: w, Weight: float64(l.Weight)}); l.Kind {
		case "update":
			r.Update = delta
			setEntry(&r.UpdateKeys, l.Key, fl.None{})
		case "delta":
			setEntry(&r.Deltas, l.Key, delta)
		case "mean":
			setEntry(&r.Means, l.Key, fl.Mean(delta))
		case "sum":
			setEntry(&r.Sums, l.Key, w)
		case "vector":
			setEntry(&r.Vectors, l.Key, viewAs[float64](s.input[*l.Blob]))
		case "each":
			setEntry(&r.Gathered, l.Key, fl.Mine(s.client, s.decodeValue(l.Values[0])))
		default:
			setEntry(&r.Markers, l.Key, fl.None{})
		}
	}
	return r
}

func (s *scope) encodeReply(r reply) (leaves []leaf) {
	addWeights := func(key, kind string, delta fl.Delta) {
		l := leaf{Key: key, Kind: kind, Weight: number(delta.Weight)}
		if delta.Value.Has(plainTensorName) {
			l.Blob = new(s.output.add(viewAsBytes(delta.Value.Tensor(plainTensorName).Data)))
		} else {
			l.Handle = s.addHandle(delta.Value)
		}
		leaves = append(leaves, l)
	}
	for _, key := range sortKeys(r.UpdateKeys) {
		addWeights(key, "update", r.Update)
	}
	for _, key := range sortKeys(r.Deltas) {
		addWeights(key, "delta", r.Deltas[key])
	}
	for _, key := range sortKeys(r.Means) {
		addWeights(key, "mean", fl.Delta(r.Means[key]))
	}
	for _, key := range sortKeys(r.Sums) {
		addWeights(key, "sum", fl.Delta{Value: r.Sums[key]})
	}
	for _, key := range sortKeys(r.Vectors) {
		leaves = append(leaves, leaf{Key: key, Kind: "vector", Blob: new(s.output.add(viewAsBytes(r.Vectors[key])))})
	}
	for _, key := range sortKeys(r.Gathered) {
		l := leaf{Key: key, Kind: "each"}
		for _, entry := range r.Gathered[key] {
			l.ClientIDs, l.Values = append(l.ClientIDs, s.server.Clients().Name(entry.ID)), append(l.Values, s.encodeValue(entry.Value))
		}
		leaves = append(leaves, l)
	}
	for _, key := range sortKeys(r.Markers) {
		leaves = append(leaves, leaf{Key: key, Kind: "marker"})
	}
	return leaves
}

func setEntry[V any](m *map[string]V, key string, v V) {
	if *m == nil {
		*m = map[string]V{}
	}
	(*m)[key] = v
}

func sortKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
