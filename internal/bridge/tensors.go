package bridge

import (
	"fmt"
	"slices"

	"github.com/starling/starling/nn"
)

// A tensorSpec describes a float32 tensor whose row-major values are a blob.
type tensorSpec struct {
	Name  string `json:"name"`
	Shape []int  `json:"shape"`
	Blob  int    `json:"blob"`
}

func encodeTensors(w nn.Weights, blobs *blobList) []tensorSpec {
	specs := []tensorSpec{}
	for _, t := range w.Tensors() {
		specs = append(specs, tensorSpec{t.Name, t.Shape, blobs.add(viewAsBytes(t.Values()))})
	}
	return specs
}

// decodeStateDict returns the tensors of a state_dict, without the network's aliases and constants. Those that like
// has come first, with its order and roles. The others are trainable.
func decodeStateDict(specs []tensorSpec, blobs blobList, net nn.Network, like nn.Weights) (nn.Weights, error) {
	tensors := make([]nn.Tensor, len(specs))
	for i, spec := range specs {
		tensors[i] = nn.New(spec.Name, viewAs[float32](blobs[spec.Blob]), spec.Shape...).Tensors()[0]
	}
	w, _, err := net.StateDict.Reduce(nn.Of(tensors...), nil)
	if err != nil {
		return w, err
	}
	known := slices.Clone(like.Filter(func(t nn.Spec) bool { return w.Has(t.Name) }).Tensors())
	for i, t := range known {
		given := w.Tensor(t.Name)
		if !slices.Equal(given.Shape, t.Shape) {
			return w, fmt.Errorf("tensor %s has shape %v, but the model's has %v", t.Name, given.Shape, t.Shape)
		}
		known[i].Data = given.Data
	}
	return nn.Join(nn.Of(known...), w.Without(like)), nil
}
