package nn_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/starling/starling/internal/testutil/torchtest"
	"github.com/starling/starling/nn"
)

// tools/fixtures/vit.py has the same network from torchvision.
func TestViTTrainsAsTorchvisionDoes(t *testing.T) {
	model := nn.ViT{Patch: 2, Hidden: 6, Layers: 2, Heads: 2, MLP: 10}
	c := torchtest.Load(t, "testdata/vit.safetensors", model)
	config := c.Config(model)
	config.Model.Start = c.Initial
	c.AssertMatches(t, torchtest.Open(t, config))
}

func TestViTLoadsTorchvisionNames(t *testing.T) {
	model := nn.ViT{Patch: 2, Hidden: 6, Layers: 2, Heads: 2, MLP: 10}
	c := torchtest.Load(t, "testdata/vit.safetensors", model)
	stateDict := nn.Join(c.Initial.Part("encoder").Rename("encoder.", ""), c.Initial.Part("head").Rename("head.", "heads.head."))
	for outputCount, expectedLayers := range map[int][]string{3: nil, 5: {"encoder"}} {
		net, err := model.Build(nn.Task{Shape: c.Schema.Shape, Outputs: outputCount})
		torchtest.RequireNoError(t, err)
		w, layers, err := net.StateDict.Reduce(stateDict, nil)
		if err != nil || !slices.Equal(layers, expectedLayers) || !c.Initial.Without(w).Empty() {
			t.Errorf("with %d outputs: layers %v, missing tensors %v, error %v", outputCount, layers, c.Initial.Without(w), err)
		}
	}
}

func TestViTRejectsShapes(t *testing.T) {
	for expected, shape := range map[string][]int{"do not divide images of 8x6": {1, 8, 6}, "has shape [64]": {64}} {
		if _, err := (nn.ViT{Patch: 4}).Build(nn.Task{Shape: shape}); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("shape %v gives the error %v, expected %q", shape, err, expected)
		}
	}
}
