// Package torchtest compares a model with a recording of PyTorch's, which tools/fixtures/models.py writes.
package torchtest

import (
	"math"
	"slices"
	"testing"

	_ "github.com/starling/starling/algo" // registers itself
	"github.com/starling/starling/data"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/nn/weightfile"
	"github.com/starling/starling/optim"
)

// Tolerance is the maximum absolute difference of a weight or an output from PyTorch's.
const Tolerance = 1e-4

// A Case is some examples, with PyTorch's outputs and its weights after one epoch of SGD.
type Case struct {
	Schema         data.Schema
	Examples       data.Set
	Outputs        []float32 // in evaluation mode, with the initial weights
	Initial, Final nn.Weights

	Short        data.Set  // each example's first three tokens, padded
	ShortOutputs []float32 // of those tokens alone
}

// Load reads a recording, for the given model.
func Load(t testing.TB, path string, model nn.Model) Case {
	t.Helper()
	all, err := weightfile.Load(path)
	RequireNoError(t, err)
	x := all.Tensor("x")
	c := Case{
		Schema:  data.Schema{Shape: x.Shape[1:], Targets: 1, Classes: 3},
		Outputs: all.Tensor("outputs").Data,
		Initial: all.Part("start").Rename("start.", ""),
		Final:   all.Part("end").Rename("end.", ""),
	}
	if nn.ReadsTokens(model) {
		c.Schema.Vocab = 7
	}
	rows, labels := slices.Collect(slices.Chunk(x.Values(), c.Schema.Width())), all.Tensor("y").Data
	c.Examples, err = data.FromSlices(c.Schema, rows, labels)
	RequireNoError(t, err)
	if all.Has("short") {
		for i := range rows {
			rows[i] = rows[i][:3]
		}
		c.Short, err = data.FromSlices(c.Schema, rows, labels)
		RequireNoError(t, err)
		c.ShortOutputs = all.Tensor("short").Data
	}
	return c
}

// Config returns the experiment in which one round is the recorded epoch.
func (c Case) Config(model nn.Model) fl.Config {
	return fl.Config{
		Rounds:  1,
		Workers: 1,
		Data:    &data.Dataset{Schema: c.Schema, Clients: data.Clients{{ID: "a", Train: c.Examples, Test: c.Examples}}},
		Model:   fl.Model{Net: model},
		Train:   fl.Train{BatchSize: 4, Shuffle: new(false), Optimizer: optim.SGD{LR: 0.1}},
	}
}

// Open returns a simulation that is closed with the test.
func Open(t testing.TB, config fl.Config) *fl.Sim {
	t.Helper()
	sim, err := fl.New(config)
	RequireNoError(t, err)
	t.Cleanup(func() { RequireNoError(t, sim.Close()) })
	return sim
}

// Predict returns the global model's outputs for the examples.
func Predict(t testing.TB, sim *fl.Sim, examples data.Set) []float32 {
	t.Helper()
	p, err := sim.Predict(t.Context(), sim.Shared(), examples)
	RequireNoError(t, err)
	return p.Outputs
}

// AssertMatches checks that sim has PyTorch's outputs, and then trains to the same state_dict.
func (c Case) AssertMatches(t testing.TB, sim *fl.Sim) {
	t.Helper()
	AssertClose(t, "outputs", Predict(t, sim, c.Examples), c.Outputs)
	_, err := sim.Run(t.Context())
	RequireNoError(t, err)
	got := sim.Network().StateDict.Expand(sim.Shared())
	if !got.Without(c.Final).Empty() || !c.Final.Without(got).Empty() {
		t.Fatalf("tensors %v are extra, and %v missing", got.Without(c.Final), c.Final.Without(got))
	}
	for _, expected := range c.Final.Tensors() {
		if shape := got.Tensor(expected.Name).Shape; !slices.Equal(shape, expected.Shape) {
			t.Fatalf("%s has shape %v, expected %v", expected.Name, shape, expected.Shape)
		}
		AssertClose(t, expected.Name, got.Tensor(expected.Name).Data, expected.Data)
	}
}

// AssertClose checks that two slices agree within [Tolerance].
func AssertClose(t testing.TB, name string, got, expected []float32) {
	t.Helper()
	if !slices.EqualFunc(got, expected, func(a, b float32) bool { return a == b || math.Abs(float64(a-b)) <= Tolerance }) {
		t.Errorf("%s:\n     got %v\nexpected %v", name, got, expected)
	}
}

// RequireNoError ends the test if err is not nil.
func RequireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
