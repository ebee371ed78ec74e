package traced

import (
	"archive/zip"
	"bytes"
	"errors"
	"io/fs"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/internal/engine/cpu"
	"github.com/starling/starling/internal/executor"
	"github.com/starling/starling/internal/format/safetensors"
	"github.com/starling/starling/nn"
)

// openCases returns the files that tools/fixtures/traced.py writes.
func openCases(t testing.TB) fs.FS {
	archive, err := zip.OpenReader("testdata/cases.zip")
	requireNoError(t, err)
	t.Cleanup(func() { archive.Close() })
	return archive
}

func requireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func readCase(t testing.TB, name string) []byte {
	file, err := fs.ReadFile(openCases(t), name)
	requireNoError(t, err)
	return file
}

func decodeCase(t testing.TB, name string) *Program {
	p, err := Decode(readCase(t, name+".program"))
	requireNoError(t, err)
	return p
}

// editHeader returns file with its JSON header replaced by edit of it.
func editHeader(t testing.TB, file []byte, edit func(string) string) []byte {
	tensors, err := safetensors.Decode(file)
	requireNoError(t, err)
	i := slices.IndexFunc(tensors, func(t safetensors.Tensor) bool { return t.Name == "header" })
	var text []byte
	for _, code := range tensors[i].Values {
		text = append(text, byte(code))
	}
	tensors[i].Values = nil
	for _, code := range []byte(edit(string(text))) {
		tensors[i].Values = append(tensors[i].Values, float32(code))
	}
	tensors[i].Shape = []int{len(tensors[i].Values)}
	var edited bytes.Buffer
	requireNoError(t, safetensors.Write(&edited, tensors))
	return edited.Bytes()
}

func replaceInHeader(t *testing.T, name, old, replacement string) []byte {
	return editHeader(t, readCase(t, name+".program"), func(text string) string {
		if !strings.Contains(text, old) {
			t.Fatalf("the header of %s lacks %s", name, old)
		}
		return strings.ReplaceAll(text, old, replacement)
	})
}

func declareWeights(net nn.Network, shape []int) nn.Weights {
	return nn.Declare(nn.Weights{}, shape, func(t nn.Tensor, init nn.Init) { init.Draw(t, nil) }, func(p nn.Params, x graph.Value) { net.Forward(p, x) })
}

func TestProgramsMatchPyTorch(t *testing.T) {
	names, err := fs.Glob(openCases(t), "*.program")
	requireNoError(t, err)
	unused := map[string]bool{}
	for name := range operators {
		unused[name] = true
	}
	for _, name := range names {
		name = strings.TrimSuffix(name, ".program")
		t.Run(name, func(t *testing.T) {
			p := decodeCase(t, name)
			requireNoError(t, p.Verify(readCase(t, name+".reference")))
			for _, f := range p.Functions {
				for _, n := range f.Nodes {
					delete(unused, n.Operator)
				}
			}
		})
	}
	if len(unused) > 0 {
		t.Errorf("no case has the operators %v", unused)
	}
}

func TestVerifyDetectsDifferences(t *testing.T) {
	for _, c := range []struct{ name, old, replacement, expected string }{
		{"mlp", `"p":0.25`, `"p":0.99`, "the output"},
		{"mlp", `"momentum":0.1`, `"momentum":0.2`, "the buffer of head.1.running_mean"},
		{"tied", `"padding_idx":0`, `"padding_idx":-1`, "the gradient of 0.weight"},
		{"no_grad", `"operator":"detach"`, `"operator":"cast"`, "the gradient of fc.weight"},
		{"softmax", `"operator":"cumsum"`, `"operator":"amax"`, "amax"},
	} {
		p, err := Decode(replaceInHeader(t, c.name, c.old, c.replacement))
		requireNoError(t, err)
		err = p.Verify(readCase(t, c.name+".reference"))
		if unsupported, ok := errors.AsType[*UnsupportedError](err); !ok || unsupported.Operation != c.expected {
			t.Errorf("with %s: error %v; expected one about %s", c.replacement, err, c.expected)
		}
	}
}

func TestDecodeRejectsInvalidPrograms(t *testing.T) {
	for _, c := range []struct{ old, replacement, expected string }{
		{`"version":1`, `"version":2`, "format version 2"},
		{`"operator":"dropout"`, `"operator":"fft"`, "cannot trace fft"},
		{`{"node":0}`, `{"node":999}`, "not an earlier one"},
		{`"shape":[-1,5]`, `"shape":[-1,99999,99999]`, "the limits are"},
		{`"role":"counter"`, `"role":"trained"`, "not a buffer"},
		{`"role":"trained"`, `"role":"other"`, "unknown role"},
		{`"model":0,"name":"stem.bias"`, `"model":0,"name":"other"`, `unknown tensor "other"`},
		{`"inputs":[`, `"inputs":` + strings.Repeat("[", 20000), "header"},
	} {
		if _, err := Decode(replaceInHeader(t, "mlp", c.old, c.replacement)); err == nil || !strings.Contains(err.Error(), c.expected) {
			t.Errorf("with %.40s: error %v; expected %q", c.replacement, err, c.expected)
		}
	}
}

func TestHeadSelection(t *testing.T) {
	for _, c := range []struct{ name, head, expected string }{
		{"mlp", "", "head.0 head.1 head.2"},
		{"mlp", "head.2", "head.2"},
		{"features_and_logits", "", "b"},
		{"tied", "", "2"},
		{"encoder", "encoder.layers.1.linear2", "head: a connection bypasses"},
		{"mlp", "unused", "head: the output does not depend"},
	} {
		p := decodeCase(t, c.name)
		p.Head = c.head
		net, err := p.buildNetwork(nn.Task{})
		if err != nil {
			if !strings.HasPrefix(err.Error(), c.expected) {
				t.Errorf("head %q: error %v; expected %s", c.head, err, c.expected)
			}
			continue
		}
		weights := declareWeights(net, p.Inputs[0].Shape)
		var layers []string
		for _, tensor := range weights.Head().Tensors() {
			layers = append(layers, tensor.Layer())
		}
		if slices.Sort(layers); strings.Join(slices.Compact(layers), " ") != c.expected || len(weights.Tensors()) != len(p.specs) {
			t.Errorf("%s with head %q: the head is %v, of %v; expected %s", c.name, c.head, layers, weights, c.expected)
		}
	}
}

func TestBuildChecksTheData(t *testing.T) {
	m := Model{Path: filepath.Join(t.TempDir(), "model.safetensors")}
	requireNoError(t, os.WriteFile(m.Path, readCase(t, "tied.program"), 0o600))
	net, err := m.Build(nn.Task{Shape: []int{4}, Vocab: 9})
	requireNoError(t, err)
	weights := declareWeights(net, []int{4})
	if !m.ReadsTokens() || net.StateDict.Aliases["2.weight"] != "0.weight" || weights.Tensor("1.weight").Role != nn.Frozen {
		t.Errorf("aliases %v and weights %v; expected tokens, a tied 2.weight and a frozen 1.weight", net.StateDict.Aliases, weights)
	}
	for expected, task := range map[string]nn.Task{
		"tokens up to 9": {Shape: []int{4}, Vocab: 10},
		"has [5]":        {Shape: []int{5}},
		"the data has 2": {Inputs: make([]nn.NamedInput, 2)},
	} {
		if _, err := m.Build(task); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("error %v; expected %q", err, expected)
		}
	}
}

// A randomFeed provides no examples.
type randomFeed struct{ *rand.Rand }

func (randomFeed) Rows(int, int, [][]float32) {}

func (f randomFeed) Uniform(samples []float32) {
	for i := range samples {
		samples[i] = f.Float32()
	}
}

// Verify fixes the random samples, so this test covers their distribution.
func TestNormalSamplesAreStandard(t *testing.T) {
	var g graph.Graph
	samples := make([]float32, 40000)
	g.Write(samples, operators["normal"](call{&node{Shape: []int{len(samples)}}, &evaluation{graph: &g}}))
	cpu.NewExecutor(cpu.NewPlanCache()).Prepare(g.Program()).Run(nil, 1, randomFeed{rand.New(rand.NewPCG(1, 2))})
	for power, expected := range map[float64]float64{1: 0, 2: 1, 4: 3} {
		moment := 0.0
		for _, x := range samples {
			moment += math.Pow(float64(x), power) / float64(len(samples))
		}
		if math.Abs(moment-expected) > 0.03*max(expected, 1) {
			t.Errorf("moment %v is %v; expected %v", power, moment, expected)
		}
	}
}

func FuzzProgram(f *testing.F) {
	names, files := []string{"mlp", "views", "lstm", "attention", "indexing", "pools", "resize", "buffers", "movement"}, [][]byte{}
	for i, name := range names {
		files = append(files, readCase(f, name+".program"))
		for j, replacement := range []string{"0", "-1", "3", "-7", "1e9", "null", "[]", `{"node":1}`} {
			f.Add(uint8(i), uint16(37+101*j), replacement)
		}
	}
	// Replacing one number keeps the JSON valid, so that most inputs reach the operators.
	numbers := regexp.MustCompile(`-?\d+(\.\d+)?`)
	f.Fuzz(func(t *testing.T, fileIndex uint8, numberIndex uint16, replacement string) {
		p, err := Decode(editHeader(t, files[int(fileIndex)%len(files)], func(text string) string {
			spans := numbers.FindAllStringIndex(text, -1)
			span := spans[int(numberIndex)%len(spans)]
			return text[:span[0]] + replacement + text[span[1]:]
		}))
		if err != nil {
			return
		}
		if net, err := p.buildNetwork(nn.Task{}); err == nil {
			err := executor.RecoverAsError(func() { declareWeights(net, p.Inputs[0].Shape) })
			if _, isCrash := errors.AsType[runtime.Error](err); isCrash {
				t.Fatal(err)
			}
		}
	})
}
