package onnx

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/starling/starling/data"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/internal/engine/ir"
	"github.com/starling/starling/internal/testutil/torchtest"
	"github.com/starling/starling/nn"
)

// loadFixture returns a model of testdata, such as "resnet.legacy", with PyTorch's recording for its family.
func loadFixture(t testing.TB, name string) (Model, torchtest.Case) {
	t.Helper()
	family, exporter, _ := strings.Cut(name, ".")
	m := Model{Path: "testdata/" + name + ".onnx"}
	if family == "transformer" && strings.HasPrefix(exporter, "legacy") {
		m.Trained = []string{"position"}
	}
	if name == "clamped.legacy" {
		m.Trained = []string{"gate", "hard", "six", "tie"}
	}
	return m, torchtest.Load(t, "testdata/"+family+".safetensors", m)
}

func listFixtures(t testing.TB) (names []string) {
	paths, _ := filepath.Glob("testdata/*.onnx")
	if len(paths) == 0 {
		t.Fatal("no fixtures")
	}
	for _, path := range paths {
		names = append(names, strings.TrimSuffix(filepath.Base(path), ".onnx"))
	}
	return names
}

func openFixture(t testing.TB, name string) (*fl.Sim, torchtest.Case) {
	t.Helper()
	m, c := loadFixture(t, name)
	return torchtest.Open(t, c.Config(m)), c
}

func TestTrainsAsPyTorchDoes(t *testing.T) {
	for _, name := range listFixtures(t) {
		if strings.HasSuffix(name, "default") || strings.HasPrefix(name, "softmax") {
			continue
		}
		t.Run(name, func(t *testing.T) {
			sim, c := openFixture(t, name)
			c.AssertMatches(t, sim)
		})
	}
}

// A default export that has only renamed the weights trains as PyTorch does.
func TestRenamedWeights(t *testing.T) {
	for _, name := range []string{"lstm.dynamo-default", "lstm.legacy-default"} {
		sim, c := openFixture(t, name)
		torchtest.AssertClose(t, name, torchtest.Predict(t, sim, c.Examples), c.Outputs)
		assertNote(t, sim, "renamed weights")
		reference, _ := openFixture(t, "lstm.dynamo")
		for _, s := range []*fl.Sim{sim, reference} {
			_, err := s.Run(t.Context())
			torchtest.RequireNoError(t, err)
		}
		torchtest.AssertClose(t, name, torchtest.Predict(t, sim, c.Examples), torchtest.Predict(t, reference, c.Examples))
	}
}

// A default export that would train another model is rejected, and a stored run of it can still be evaluated.
func TestFoldedExports(t *testing.T) {
	for name, expected := range map[string]string{
		"resnet.dynamo-default":      "folded batch norm blocks.1.bn1, blocks.1.bn2, stem.1 into",
		"resnet.legacy-default":      "folded batch norm",
		"transformer.dynamo-default": "folded, merged or removed parameter",
		"transformer.legacy-default": "does not say whether they are tied",
		"tied.dynamo-default":        "folded, merged or removed parameter",
		"tied.legacy-default":        "does not say whether they are tied",
		"detached.dynamo-default":    "removed a detach()",
	} {
		t.Run(name, func(t *testing.T) {
			m, c := loadFixture(t, name)
			config := c.Config(m)
			_, err := fl.New(config)
			if message := fmt.Sprint(err); !strings.Contains(message, expected) || !strings.Contains(message, "optimize=False") {
				t.Errorf("got %v, expected %q and the export call", err, expected)
			}
			config.ReadOnly = true
			torchtest.AssertClose(t, "outputs", torchtest.Predict(t, torchtest.Open(t, config), c.Examples), c.Outputs)
		})
	}
}

func assertNote(t *testing.T, sim *fl.Sim, expected string) {
	t.Helper()
	if notes := strings.Join(sim.Warnings(), "\n"); !strings.Contains(notes, expected) {
		t.Errorf("no message contains %q:\n%s", expected, notes)
	}
}

func TestSoftmaxAndDropout(t *testing.T) {
	for _, name := range []string{"softmax.dynamo", "softmax.legacy"} {
		sim, c := openFixture(t, name)
		assertNote(t, sim, "final Softmax is left out")
		var probabilities []float32
		for z := range slices.Chunk(torchtest.Predict(t, sim, c.Examples), 3) {
			exp := func(i int) float64 { return math.Exp(float64(z[i])) }
			for i := range z {
				probabilities = append(probabilities, float32(exp(i)/(exp(0)+exp(1)+exp(2))))
			}
		}
		torchtest.AssertClose(t, name, probabilities, c.Outputs)
		if ops := listTrainingOps(sim, c); !strings.Contains(ops, "Uniform") {
			t.Errorf("%s trains without dropout: %s", name, ops)
		}
	}
}

// listTrainingOps lists the operations of a forward pass in training, except reshapes and reads.
func listTrainingOps(sim *fl.Sim, c torchtest.Case) string {
	var trace nn.Trace
	outputs := sim.Network().Forward(trace.Params(sim.Shared(), true), trace.Input(c.Schema.Shape...))
	trace.Write(make([]float32, countElements(outputs.Shape()[1:])), outputs)
	var ops []string
	for id, live := range trace.Program().Live() {
		if op := trace.Program().Nodes[id].Op; live && (op == ir.Uniform || op > ir.Iota && op != ir.Reshape) {
			ops = append(ops, op.String())
		}
	}
	return strings.Join(ops, " ")
}

func TestLowersToFusedOperations(t *testing.T) {
	for _, test := range []struct {
		names, op string
		expected  int
	}{
		{"lstm.dynamo lstm.dynamo-one lstm.dynamo-any lstm.dynamo-default lstm.legacy lstm.legacy-default", "LSTM", 2},
		{"lstm.dynamo lstm.dynamo-default lstm.legacy", "Concat", 0},
		{"gru.dynamo gru.legacy", "GRU", 2},
		{"gru.dynamo gru.legacy", "Sigmoid", 0},
		{"transformer.dynamo transformer.dynamo-any transformer.legacy transformer.legacy-one", "Attention", 2},
		{"transformer.legacy-one", "LayerNorm", 4}, // opset 14 decomposes these two
		{"transformer.legacy-one", "GELU", 2},
		{"masked.dynamo masked.legacy tied.dynamo tied.legacy", "Attention", 1},
		{"lenet.dynamo lenet.legacy", "Transpose", 4}, // of the input, of two biases, and to flatten
	} {
		for name := range strings.FieldsSeq(test.names) {
			if ops := listTrainingOps(openFixture(t, name)); strings.Count(ops, test.op) != test.expected {
				t.Errorf("%s: expected %d of %s in %s", name, test.expected, test.op, ops)
			}
		}
	}
}

// Three tokens that are padded to the file's five give what PyTorch gives for the three alone.
func TestPaddingChangesNothing(t *testing.T) {
	for _, name := range []string{"lstm.dynamo", "lstm.legacy", "gru.dynamo", "gru.legacy"} {
		sim, c := openFixture(t, name)
		torchtest.AssertClose(t, name, torchtest.Predict(t, sim, c.Short), c.ShortOutputs)
	}
}

func TestHead(t *testing.T) {
	for _, test := range []struct{ name, head, expected string }{
		{"vgg.dynamo", "", "{classifier.3.weight[3 5], classifier.3.bias[3]}"},
		{"transformer.legacy", "", "{fc.weight[3 4], fc.bias[3]}"},
		{"lenet.legacy", "fc1", "{fc1.weight[5 12], fc1.bias[5], fc2.weight[3 5], fc2.bias[3]}"},
		{"lenet.dynamo", "fc", `no layer "fc"; the last ones are fc2, fc1, conv2, conv1`},
		{"resnet.dynamo", "blocks.1.conv2", "a connection goes around blocks.1.conv2"},
	} {
		m, c := loadFixture(t, test.name)
		m.Head = test.head
		sim, err := fl.New(c.Config(m))
		got := fmt.Sprint(err)
		if err == nil {
			got = sim.Shared().Head().String()
			c.AssertMatches(t, sim)
			torchtest.RequireNoError(t, sim.Close())
		}
		if !strings.Contains(got, test.expected) {
			t.Errorf("%s with head %q: got %s, expected %s", test.name, test.head, got, test.expected)
		}
	}
}

func TestAmbiguousTensorsRequireTrained(t *testing.T) {
	m, c := loadFixture(t, "transformer.legacy")
	m.Trained = nil
	if _, err := fl.New(c.Config(m)); !strings.Contains(fmt.Sprint(err), "parameters: position, waves; list the parameters in model.trained") {
		t.Errorf("got %v, expected a rejection that names model.trained", err)
	}
	m.Trained = []string{}
	sim := torchtest.Open(t, c.Config(m))
	assertNote(t, sim, "not trained: position, waves")
	_, err := sim.Run(t.Context())
	torchtest.RequireNoError(t, err)
	torchtest.AssertClose(t, "position", sim.Shared().Tensor("position").Data, c.Initial.Tensor("position").Data)
}

// An experiment file gives model.trained to both the importer and package fl.
func TestTrainedInExperimentFile(t *testing.T) {
	m, c := loadFixture(t, "transformer.legacy")
	config := c.Config(m)
	config.Model.Trained = m.Trained
	c.AssertMatches(t, torchtest.Open(t, config))

	m.Trained = []string{"pos*", "fc"}
	config = c.Config(m)
	config.Model.Trained = m.Trained
	var names []string
	for _, tensor := range torchtest.Open(t, config).Shared().Trainable().Tensors() {
		names = append(names, tensor.Name)
	}
	if expected := []string{"position", "fc.weight", "fc.bias"}; !slices.Equal(names, expected) {
		t.Errorf("the patterns train %v, expected %v", names, expected)
	}
}

// roundTrip exports a model of a simulation, imports the file, and returns its outputs.
func roundTrip(t *testing.T, sim *fl.Sim, w nn.Weights, c torchtest.Case) []float32 {
	t.Helper()
	p, err := fl.NewPredictor(sim.Config(), c.Schema, w)
	torchtest.RequireNoError(t, err)
	file, err := Encode(p.Forward, p.Weights, p.Task, nil)
	torchtest.RequireNoError(t, err)
	path := filepath.Join(t.TempDir(), "exported.onnx")
	torchtest.RequireNoError(t, os.WriteFile(path, file, 0o600))
	config := c.Config(Model{Path: path})
	config.ReadOnly = true // an export is made for inference
	return torchtest.Predict(t, torchtest.Open(t, config), c.Examples)
}

func TestExportKeepsOutputs(t *testing.T) {
	for _, name := range listFixtures(t) {
		if strings.HasSuffix(name, "default") && !strings.HasPrefix(name, "lstm") || strings.HasPrefix(name, "softmax") {
			continue
		}
		t.Run(name, func(t *testing.T) {
			sim, c := openFixture(t, name)
			torchtest.AssertClose(t, "outputs", roundTrip(t, sim, sim.Shared(), c), c.Outputs)
		})
	}
}

// Each algorithm trains an imported network, and a client's model predicts the same once it is exported.
func TestEveryAlgorithm(t *testing.T) {
	for _, name := range fl.Algorithms.Names() {
		t.Run(name, func(t *testing.T) {
			method, _ := fl.Algorithms.Lookup(name)
			info, err := fl.Describe(method)
			torchtest.RequireNoError(t, err)
			if info.Needs&fl.NeedsAdapters != 0 {
				t.Skip("an imported network has no adapters")
			}
			m, c := loadFixture(t, "vgg.dynamo")
			if info.Needs&fl.NeedsNoStatistics != 0 {
				m, c = loadFixture(t, "lenet.legacy")
			}
			config := c.Config(m)
			config.Algorithm, config.Rounds = method, 2
			config.Data.Clients = data.Clients{
				{ID: "a", Train: c.Examples, Validation: c.Examples, Test: c.Examples},
				{ID: "b", Train: data.Slice(c.Examples, 0, 8), Validation: c.Examples, Test: c.Examples},
			}
			sim := torchtest.Open(t, config)
			before := sim.Shared()
			_, err = sim.Run(t.Context())
			torchtest.RequireNoError(t, err)
			w := sim.Shared()
			if info.Personal {
				w, err = sim.Personal(t.Context(), "b")
				torchtest.RequireNoError(t, err)
			}
			if first := w.Tensors()[0]; before.Has(first.Name) && slices.Equal(first.Data, before.Tensor(first.Name).Data) {
				t.Errorf("%s was not trained", first.Name)
			}
			expected, err := sim.Predict(t.Context(), w, c.Examples)
			torchtest.RequireNoError(t, err)
			torchtest.AssertClose(t, "outputs", roundTrip(t, sim, w, c), expected.Outputs)
		})
	}
}

// Each client task traces the network again.
func BenchmarkTrace(b *testing.B) {
	for _, name := range []string{"lenet.dynamo", "resnet.dynamo", "transformer.dynamo"} {
		b.Run(name, func(b *testing.B) {
			sim, c := openFixture(b, name)
			w, trace := sim.Shared(), new(nn.Trace)
			for b.Loop() {
				trace.Reset()
				sim.Network().Forward(trace.Params(w, true), trace.Input(c.Schema.Shape...))
			}
		})
	}
}

func TestPreloadReadsTheFileOnce(t *testing.T) {
	stored, c := loadFixture(t, "tied.dynamo")
	encoded, err := os.ReadFile(stored.Path)
	torchtest.RequireNoError(t, err)
	path := filepath.Join(t.TempDir(), "net.onnx")
	torchtest.RequireNoError(t, os.WriteFile(path, encoded, 0o600))
	m := Model{Path: path}.Preload()
	if input := nn.DescribeInput(m); input.Vocab != 7 || !slices.Equal(input.Shape, []int{5}) {
		t.Errorf("the input is %+v, expected 5 tokens from a vocabulary of 7", input)
	}
	torchtest.RequireNoError(t, os.Remove(path))
	for range 2 { // building must not modify the cached file
		c.AssertMatches(t, torchtest.Open(t, c.Config(m)))
	}
}
