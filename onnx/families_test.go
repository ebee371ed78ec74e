package onnx

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/starling/starling/data"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/internal/testutil/torchtest"
	"github.com/starling/starling/nn/weightfile"
)

// legacyParameters lists the suffixes of the parameters that a legacy export does not identify.
var legacyParameters = []string{"cls_token", "position_embeddings", "relative_position_bias_table", "logit_scale", "layer_scale"}

// loadFamily returns a model of testdata/families, such as "bert.legacy", with the recording that
// tools/fixtures/families.py has made of it.
func loadFamily(t *testing.T, name string) (Model, torchtest.Case) {
	t.Helper()
	compressed, err := os.ReadFile("testdata/families/" + name + ".onnx.gz")
	torchtest.RequireNoError(t, err)
	reader, err := gzip.NewReader(bytes.NewReader(compressed))
	torchtest.RequireNoError(t, err)
	encoded, err := io.ReadAll(reader)
	torchtest.RequireNoError(t, err)
	m := Model{Path: filepath.Join(t.TempDir(), "net.onnx"), Trained: []string{}}
	torchtest.RequireNoError(t, os.WriteFile(m.Path, encoded, 0o600))
	file, err := m.read()
	torchtest.RequireNoError(t, err)
	for _, tensor := range file.Initializers {
		if strings.Contains(name, "legacy") && slices.ContainsFunc(legacyParameters, func(suffix string) bool { return strings.HasSuffix(tensor.Name, suffix) }) {
			m.Trained = append(m.Trained, tensor.Name)
		}
	}

	family, _, _ := strings.Cut(name, ".")
	recording, err := weightfile.Load("testdata/families/" + family + ".safetensors")
	torchtest.RequireNoError(t, err)
	y, outputs := recording.Tensor("y"), recording.Tensor("outputs")
	c := torchtest.Case{Outputs: outputs.Values(), Final: recording.Part("end").Rename("end.", "")}
	c.Schema = data.Schema{Targets: countElements(y.Shape[1:]), Classes: 3}
	if len(y.Shape) > 1 {
		c.Schema.LabelShape, c.Schema.Classes = y.Shape[1:], len(c.Outputs)/len(y.Data)
	}
	if m.ReadsTokens() {
		c.Schema.Vocab = 7
	}
	rows := make([][]float32, y.Shape[0])
	for _, in := range file.inputs {
		x := recording.Tensor("input." + in.Name)
		for i, values := range slices.Collect(slices.Chunk(x.Values(), len(x.Data)/len(rows))) {
			rows[i] = append(rows[i], values...)
		}
		if c.Schema.Shape = x.Shape[1:]; len(file.inputs) > 1 {
			c.Schema.Shape = []int{len(rows[0])}
			c.Schema.Inputs = append(c.Schema.Inputs, data.Input{Name: in.Name, Shape: x.Shape[1:], IsInteger: isTokens(in)})
		}
	}
	c.Examples, err = data.FromSlices(c.Schema, rows, y.Values())
	torchtest.RequireNoError(t, err)
	return m, c
}

func TestFamiliesTrainAsPyTorchDoes(t *testing.T) {
	paths, _ := filepath.Glob("testdata/families/*.onnx.gz")
	if len(paths) == 0 {
		t.Fatal("no fixtures")
	}
	for _, path := range paths {
		name := strings.TrimSuffix(filepath.Base(path), ".onnx.gz")
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m, c := loadFamily(t, name)
			sim := torchtest.Open(t, c.Config(m.Preload()))
			torchtest.AssertClose(t, "exported outputs", roundTrip(t, sim, sim.Shared(), c), c.Outputs)
			if !strings.HasPrefix(name, "stochastic") {
				c.AssertMatches(t, sim)
				return
			}
			torchtest.AssertClose(t, "outputs", torchtest.Predict(t, sim, c.Examples), c.Outputs)
			if ops := listTrainingOps(sim, c); strings.Count(ops, "Uniform") != 2 {
				t.Errorf("expected a random mask for the channels and one for the examples: %s", ops)
			}
		})
	}
}

func TestFusesDecomposedLayers(t *testing.T) {
	for names, expected := range map[string]map[string]int{
		"bert.legacy bert.legacy-any bert.dynamo bert.dynamo-any": {"Attention": 1, "LayerNorm": 3, "GELU": 1, "LogSoftmax": 0},
		"gpt2.legacy gpt2.dynamo":                                 {"Attention": 1, "GELUTanh": 1, "Tanh": 0},
		"llama.legacy llama.dynamo-any llama.dynamo-23":           {"Attention": 1, "RMSNorm": 3, "SiLU": 1, "Sigmoid": 0},
		"vit.legacy vit.dynamo":                                   {"Attention": 1, "LogSoftmax": 0},
		"unet2d.legacy unet2d.dynamo":                             {"Moments": 2, "Rescale": 2, "SiLU": 1},
	} {
		for name := range strings.FieldsSeq(names) {
			m, c := loadFamily(t, name)
			counts := map[string]int{}
			for op := range strings.FieldsSeq(listTrainingOps(torchtest.Open(t, c.Config(m)), c)) {
				counts[op]++
			}
			for op, count := range expected {
				if counts[op] != count {
					t.Errorf("%s: expected %d of %s in %v", name, count, op, counts)
				}
			}
		}
	}
}

func TestHeadOfSegmentationNetwork(t *testing.T) {
	m, c := loadFamily(t, "unet2d.dynamo")
	if head, expected := torchtest.Open(t, c.Config(m)).Shared().Head().String(), "{out.weight[3 12 1 1], out.bias[3]}"; head != expected {
		t.Errorf("the head is %s, expected %s", head, expected)
	}
}

func TestRejectsMismatchedNamedInput(t *testing.T) {
	m, c := loadFamily(t, "bert.legacy")
	c.Schema.Inputs[1].Shape = []int{4}
	c.Schema.Shape = []int{9}
	var err error
	c.Examples, err = data.FromSlices(c.Schema, [][]float32{make([]float32, 9)}, []int{0})
	torchtest.RequireNoError(t, err)
	_, err = fl.New(c.Config(m))
	if expected := `net.onnx: its input "attention_mask" reads examples of shape [5], but the data's have [4]`; !strings.Contains(fmt.Sprint(err), expected) {
		t.Errorf("got %v, expected %s", err, expected)
	}
}
