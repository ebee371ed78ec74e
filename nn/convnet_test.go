package nn_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/internal/testutil/torchtest"
	"github.com/starling/starling/nn"
)

// tools/fixtures/spatial.py has the same networks in PyTorch.
func TestUNetTrainsAsPyTorchDoes(t *testing.T) {
	for name, norm := range map[string]string{"unet2d": "batch", "unet3d": "instance"} {
		t.Run(name, func(t *testing.T) {
			model := nn.UNet{Channels: []int{2, 4}, Norm: norm}
			c := torchtest.Load(t, "testdata/"+name+".safetensors", model)
			net, err := model.Build(nn.Task{Shape: c.Schema.Shape, LabelShape: c.Schema.Shape[1:], Outputs: c.Schema.Classes})
			torchtest.RequireNoError(t, err)
			head := net.Head
			net.Head = func(p nn.Params, z graph.Value) graph.Value { return head(p, z).AdaptiveAvgPool(1).Flatten() }
			config := c.Config(net)
			config.Model.Start = c.Initial
			c.AssertMatches(t, torchtest.Open(t, config))
		})
	}
}

func TestUNetRejectsUnsuitableData(t *testing.T) {
	for expected, task := range map[string]nn.Task{
		"has shape [16]":    {Shape: []int{16}, LabelShape: []int{16}},
		"have no positions": {Shape: []int{1, 8, 8}},
		"has 3 levels":      {Shape: []int{1, 8, 3}, LabelShape: []int{8, 3}},
	} {
		if _, err := (nn.UNet{Channels: []int{2, 4, 8}}).Build(task); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got the error %v, expected %q", err, expected)
		}
	}
}

func TestResNetLoadsTorchvisionNames(t *testing.T) {
	model := nn.ResNet18{Norm: "batch", Width: 2}
	c := torchtest.Load(t, "testdata/unet2d.safetensors", model)
	for _, classCount := range []int{c.Schema.Classes, 1000} {
		net, err := model.Build(nn.Task{Shape: c.Schema.Shape, Outputs: classCount})
		torchtest.RequireNoError(t, err)
		pretrained := declareWeights(c.Schema.Shape, net.Forward)
		config := c.Config(model)
		isNotCounter := func(s nn.Spec) bool { return s.Role != nn.Counter } // older checkpoints have none
		config.Model.Start = pretrained.Filter(isNotCounter).Rename("encoder.", "").Rename("head.", "fc.")
		loaded := torchtest.Open(t, config).Shared()
		for _, expected := range pretrained.Tensors() {
			isKept := expected.Half == nn.Encoder || classCount == c.Schema.Classes
			if slices.Equal(loaded.Tensor(expected.Name).Data, expected.Data) != isKept {
				t.Errorf("with %d classes, %s is %v; expected it to be loaded: %v", classCount, expected.Name, loaded.Tensor(expected.Name).Data, isKept)
			}
		}
	}
}

func TestStructuredDropoutDropsWholeSlices(t *testing.T) {
	const batch, channels, length, rate = 200, 3, 4, 0.25
	ones := slices.Repeat([]float64{1}, batch*channels*length)
	for sliceLength, drop := range map[int]func(nn.Params, graph.Value, float64) graph.Value{length: nn.ChannelDropout, channels * length: nn.StochasticDepth} {
		layer := func(p nn.Params, x graph.Value) graph.Value { return drop(p, x, rate) }
		droppedCount := 0
		for values := range slices.Chunk(applyLayer(layer, nn.Weights{}, true, []int{channels, length}, batch, ones...), sliceLength) {
			if slices.Max(values) == 0 {
				droppedCount += sliceLength
			} else if !areClose(values, slices.Repeat([]float64{1 / (1 - rate)}, sliceLength)) {
				t.Fatalf("a slice that is kept has the values %v", values)
			}
		}
		if fraction := float64(droppedCount) / float64(len(ones)); fraction < 0.15 || fraction > 0.35 {
			t.Errorf("%v of the slices of length %d are dropped, expected about %v", fraction, sliceLength, rate)
		}
		if y := applyLayer(layer, nn.Weights{}, false, []int{channels, length}, batch, ones...); !slices.Equal(y, ones) {
			t.Errorf("evaluation changes slices of length %d", sliceLength)
		}
	}
}
