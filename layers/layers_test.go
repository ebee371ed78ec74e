package layers_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/starling/starling/data"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/graph"
	"github.com/starling/starling/internal/testutil/torchtest"
	"github.com/starling/starling/layers"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/option"
)

func parse(list string) (nn.Model, error) {
	var config fl.Config
	doc, err := option.Parse("test", []byte("model: {layers: ["+list+"]}"))
	if err == nil {
		err = doc.Decode(&config)
	}
	return config.Model.Net, err
}

// tools/fixtures/lists.py and spatial.py have the same networks in PyTorch.
func TestTrainsAsPyTorchDoes(t *testing.T) {
	for _, name := range []string{"dense", "image", "signal", "volume", "lstm", "gru", "transformer", "patches"} {
		t.Run(name, func(t *testing.T) {
			list, err := os.ReadFile("testdata/" + name + ".yaml")
			torchtest.RequireNoError(t, err)
			m, err := parse(strings.Trim(string(list), "[]\n"))
			torchtest.RequireNoError(t, err)
			c := torchtest.Load(t, "testdata/"+name+".safetensors", m)
			config := c.Config(m)
			config.Model.Start = c.Initial
			sim := torchtest.Open(t, config)
			if c.Short != nil {
				torchtest.AssertClose(t, "padded", torchtest.Predict(t, sim, c.Short), c.ShortOutputs)
			}
			c.AssertMatches(t, sim)
		})
	}
}

func TestPaddingChangesNoTraining(t *testing.T) {
	for _, pool := range []string{"last-step", "global-avg-pool", "global-max-pool"} {
		m, err := parse("{embedding: 3}, {residual: [{gru: 3}, layer-norm]}, {transformer: 1}, {attention: 3}, {linear: 4}, tanh, " + pool + ", linear")
		torchtest.RequireNoError(t, err)
		trained := func(length int) nn.Weights {
			c := torchtest.Case{Schema: data.Schema{Shape: []int{length}, Targets: 1, Classes: 2, Vocab: 5}}
			c.Examples, err = data.FromSlices(c.Schema, [][]int{{1, 2, 3}, {4}, {3, 3}, {0, 2}}, []int{0, 1, 1, 0})
			torchtest.RequireNoError(t, err)
			sim := torchtest.Open(t, c.Config(m))
			_, err = sim.Run(t.Context())
			torchtest.RequireNoError(t, err)
			return sim.Shared()
		}
		long := trained(30)
		for _, expected := range trained(3).Tensors() {
			torchtest.AssertClose(t, pool+" "+expected.Name, long.Tensor(expected.Name).Data, expected.Data)
		}
	}
}

func TestRejectsInvalidLayers(t *testing.T) {
	image, tokens := nn.Task{Shape: []int{3, 4, 4}, Outputs: 2}, nn.Task{Shape: []int{6}, Vocab: 9, Outputs: 2}
	for _, test := range []struct {
		task           nn.Task
		list, expected string
	}{
		{image, "flatten, rleu", `layers[1].name: unknown layer "rleu"`},
		{image, "{conv: 2, kernal: 3}", `did you mean "kernel"`},
		{image, "flatten, relu", "there is no head"},
		{image, "linear", "layers[0]: gets examples of shape [3 4 4]: a linear layer does not read images"},
		{image, "{conv: 2, kernel: 5}, flatten, linear", "layers[0]: gets examples of shape [3 4 4]: a 5x5 window does not fit"},
		{image, "{conv: 4, groups: 2}, flatten, linear", "its 2 groups must divide the channels, of which there are 3 in the input"},
		{image, "{residual: [{conv: 2}]}, flatten, linear", "give a shortcut"},
		{image, "relu, {residual: [{residual: [{group-norm: 2}]}]}, flatten, linear", "layers[1].residual[0].residual[0]: "},
		{image, "flatten, head, {linear: 3}, head, linear", "layers[3]: gets examples of shape [3]: the head can start only once"},
		{image, "flatten, linear, sigmoid", "layers[2]: the loss reads logits"},
		{image, "flatten, {embedding: 2}, last-step, linear", "must be the first layer"},
		{image, "flatten, {lstm: 2}, linear", "reads [steps, features]"},
		{tokens, "{embedding: 2, vocab: 4}, last-step, linear", "give at least 9"},
		{tokens, "{embedding: 2}, flatten, linear", "flatten would count a sequence's padding"},
		{tokens, "{embedding: 2}, {lstm: 2}, linear", "the head would get a sequence"},
	} {
		m, err := parse(test.list)
		if err == nil {
			_, err = m.Build(test.task)
		}
		if !strings.Contains(fmt.Sprint(err), test.expected) {
			t.Errorf("%s: got %v, expected %s", test.list, err, test.expected)
		}
	}
}

// Gain multiplies each feature by a weight of its own.
type Gain struct {
	Start float64 `yaml:"gain" default:"1" doc:"Initial value of the weights."`
}

func (l Gain) Apply(_ *layers.Context, p nn.Params, x graph.Value) graph.Value {
	return x.Mul(p.Tensor("weight", nn.Init{Mean: l.Start}, x.Dim(-1)))
}

func init() { layers.Kinds.Register("gain", Gain{}) }

func ExampleLayer() {
	model, _ := parse("{gain: 0.5}, {linear: 8}, relu, dropout, linear")
	net, _ := model.Build(nn.Task{Shape: []int{4}, Outputs: 2})
	fmt.Println(nn.Declare(nn.Weights{}, []int{4}, func(nn.Tensor, nn.Init) {}, func(p nn.Params, x graph.Value) { net.Forward(p, x) }))
	// Output: {encoder.0.weight[4], encoder.1.weight[8 4], encoder.1.bias[8], head.0.weight[2 8], head.0.bias[2]}
}
