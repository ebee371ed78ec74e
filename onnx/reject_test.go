package onnx

import (
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/starling/starling/data"
	"github.com/starling/starling/graph"
	"github.com/starling/starling/internal/format/onnxpb"
	"github.com/starling/starling/internal/testutil/torchtest"
	"github.com/starling/starling/nn"
)

var smallTask = nn.Task{Shape: []int{2}, Outputs: 3}

// createLinearFile returns a file that maps x, [4, 2], to z, [4, 3], followed by nodes. The last node produces the
// output.
func createLinearFile(nodes ...*onnxpb.Node) *onnxpb.Model {
	w := onnxpb.NewFloatTensor([]float32{1, 2, 3, 4, 5, 6}, 3, 2)
	w.Name = "fc.weight"
	m := &onnxpb.Model{
		Opset:        17,
		Initializers: []*onnxpb.Tensor{w},
		Inputs:       []onnxpb.Value{{Name: "x", Type: onnxpb.Float32, Shape: []int{4, 2}}},
		Nodes:        append([]*onnxpb.Node{parseNode("z = Gemm x fc.weight", attrs{"transB": 1})}, nodes...),
	}
	m.Outputs = []onnxpb.Value{{Name: m.Nodes[len(nodes)].Outputs[0]}}
	return m
}

// parseNode parses "output = Operator inputs...".
func parseNode(text string, a attrs) *onnxpb.Node {
	words := strings.Fields(text)
	return &onnxpb.Node{Op: words[2], Name: "to " + words[0], Inputs: words[3:], Outputs: words[:1], Attrs: a}
}

func encodeModel(t testing.TB, m *onnxpb.Model) []byte {
	t.Helper()
	encoded, err := m.Encode()
	torchtest.RequireNoError(t, err)
	return encoded
}

func saveModel(t *testing.T, dir string, m *onnxpb.Model) Model {
	t.Helper()
	path := filepath.Join(dir, "net.onnx")
	torchtest.RequireNoError(t, os.WriteFile(path, encodeModel(t, m), 0o600))
	return Model{Path: path}
}

func TestRejectsInvalidFiles(t *testing.T) {
	edited := func(edit func(*onnxpb.Model)) *onnxpb.Model {
		m := createLinearFile()
		edit(m)
		return m
	}
	constant := func(t *onnxpb.Tensor) *onnxpb.Node { return parseNode("k = Constant", attrs{"value": t}) }
	for expected, m := range map[string]*onnxpb.Model{
		`unsupported operator "Det" in node "to y"`:                 createLinearFile(parseNode("y = Det z", nil)),
		`"Det" in node "/blocks/blocks.0/Det" of module "blocks.0"`: createLinearFile(&onnxpb.Node{Op: "Det", Name: "/blocks/blocks.0/Det", Inputs: []string{"z"}, Outputs: []string{"y"}}),
		"random numbers are supported only as a mask":               createLinearFile(parseNode("r = RandomUniformLike z", nil), parseNode("y = Mul z r", nil)),
		`Gather in node "to y": it mixes the examples`:              createLinearFile(constant(onnxpb.NewIntTensor(1, 0, 3, 2)), parseNode("y = Gather z k", nil)),
		`Softmax in node "to y": it mixes the examples`:             createLinearFile(parseNode("y = Softmax z", attrs{"axis": 0})),
		`Reshape in node "to y": it mixes the examples`:             createLinearFile(constant(onnxpb.NewIntTensor(6, 2)), parseNode("y = Reshape z k", nil)),
		"a constant differs between the examples":                   createLinearFile(constant(onnxpb.NewFloatTensor([]float32{1, 2, 3, 4}, 4, 1)), parseNode("y = Add z k", nil)),
		"the constants have more than the limit":                    createLinearFile(constant(onnxpb.NewIntTensor(1<<14, 1<<14)), parseNode("c = ConstantOfShape k", nil), parseNode("y = Add z c", nil)),
		"elements for each example":                                 createLinearFile(constant(onnxpb.NewIntTensor(1<<25, 1, 1)), parseNode("y = Expand z k", nil)),
		`no supported node computes "y"`:                            createLinearFile(parseNode("y = Relu y", nil)),
		"attribute axis has the wrong type":                         createLinearFile(parseNode("y = Softmax z", attrs{"axis": "last"})),
		"it has 6 outputs, but the data has 3 classes":              createLinearFile(parseNode("y = Concat z z", attrs{"axis": 1})),
		"it reads examples of shape [5], but the data's":            edited(func(m *onnxpb.Model) { m.Inputs[0].Shape[1] = 5 }),
		`the data lacks its input "mask"`:                           edited(func(m *onnxpb.Model) { m.Inputs = append(m.Inputs, onnxpb.Value{Name: "mask"}) }),
		"export it with opset_version=11":                           edited(func(m *onnxpb.Model) { m.Opset = 9 }),
		"needs 24 bytes, but has 4":                                 edited(func(m *onnxpb.Model) { m.Initializers[0].Raw = make([]byte, 4) }),
		"the limit is 2 GiB":                                        edited(func(m *onnxpb.Model) { m.Initializers[0].Shape = []int{1 << 40, 1 << 40} }),
		`"fc.weight" holds NaN`: edited(func(m *onnxpb.Model) {
			copy(m.Initializers[0].Raw, onnxpb.NewFloatTensor([]float32{float32(math.NaN())}).Raw)
		}),
		"net.onnx: it is not an ONNX model, or is truncated": {},
	} {
		if _, err := saveModel(t, t.TempDir(), m).Build(smallTask); !strings.Contains(fmt.Sprint(err), expected) {
			t.Errorf("got %v, expected %s", err, expected)
		}
	}
}

func TestFinalActivation(t *testing.T) {
	for _, test := range []struct {
		nodes  []*onnxpb.Node
		target nn.Target
		kept   bool
	}{
		{[]*onnxpb.Node{parseNode("y = Sigmoid z", nil)}, nn.Binary, false},
		{[]*onnxpb.Node{parseNode("y = Sigmoid z", nil)}, nn.Real, true},
		{[]*onnxpb.Node{parseNode("y = LogSoftmax z", nil)}, nn.Classes, false},
		{[]*onnxpb.Node{parseNode("s = Softmax z", nil), parseNode("y = Log s", nil)}, nn.Classes, false},
		{[]*onnxpb.Node{parseNode("s = Sigmoid z", nil), parseNode("y = Unsqueeze s", attrs{"axes": []int{1}})}, nn.Binary, false},
		{[]*onnxpb.Node{parseNode("s = Sigmoid z", nil), parseNode("y = Mul s z", nil)}, nn.Classes, true},
	} {
		task := smallTask
		task.Target = test.target
		net, err := saveModel(t, t.TempDir(), createLinearFile(test.nodes...)).Build(task)
		torchtest.RequireNoError(t, err)
		var last string
		declareWeights(net, task, func(y graph.Value) { last = y.String() })
		if kept := !strings.HasPrefix(last, "MatMul"); kept != test.kept {
			t.Errorf("%s with target %v ends in %s", test.nodes[0].Op, test.target, last)
		}
	}
}

func TestMish(t *testing.T) {
	c := torchtest.Case{Schema: data.Schema{Shape: smallTask.Shape, Targets: 1, Classes: smallTask.Outputs}}
	var err error
	c.Examples, err = data.FromSlices(c.Schema, [][]float32{{3, -2}}, []int{0}) // z is -1, 1 and 3
	torchtest.RequireNoError(t, err)
	sim := torchtest.Open(t, c.Config(saveModel(t, t.TempDir(), createLinearFile(parseNode("y = Mish z", nil)))))
	torchtest.AssertClose(t, "mish", torchtest.Predict(t, sim, c.Examples), []float32{-0.303401, 0.865098, 2.986535})
}

func declareWeights(net nn.Network, t nn.Task, see func(outputs graph.Value)) nn.Weights {
	return nn.Declare(nn.Weights{}, t.Shape, func(t nn.Tensor, init nn.Init) { init.Draw(t, nil) },
		func(p nn.Params, x graph.Value) { see(net.Forward(p, x)) })
}

func TestExternalData(t *testing.T) {
	outer := t.TempDir()
	dir, raw := filepath.Join(outer, "model"), append(make([]byte, 8), createLinearFile().Initializers[0].Raw...)
	torchtest.RequireNoError(t, os.Mkdir(dir, 0o700))
	torchtest.RequireNoError(t, os.WriteFile(filepath.Join(dir, "net.onnx.data"), raw, 0o600))
	torchtest.RequireNoError(t, os.WriteFile(filepath.Join(outer, "other"), raw, 0o600))
	_ = os.Symlink("../other", filepath.Join(dir, "link")) // without it, the name is rejected as missing
	for _, test := range []struct{ location, offset, expected string }{
		{"net.onnx.data", "8", "[1 2 3 4 5 6]"},
		{"net.onnx.data", "9", "too short"},
		{"absent", "8", "model's directory"},
		{"../other", "8", "model's directory"},
		{filepath.Join(outer, "other"), "8", "model's directory"},
		{"link", "8", "model's directory"},
	} {
		m := createLinearFile()
		m.Initializers[0].Raw, m.Initializers[0].External = nil, map[string]string{"location": test.location, "offset": test.offset}
		net, err := saveModel(t, dir, m).Build(smallTask)
		got := fmt.Sprint(err)
		if err == nil {
			got = fmt.Sprint(declareWeights(net, smallTask, func(graph.Value) {}).Tensor("fc.weight").Data)
		}
		if !strings.Contains(got, test.expected) {
			t.Errorf("%s at %s: got %s, expected %s", test.location, test.offset, got, test.expected)
		}
	}
}

// checkImport compiles a file for its declared input shape. If that succeeds, so must tracing and exporting.
func checkImport(t interface{ Fatal(...any) }, file *onnxpb.Model) {
	inputs, err := findInputs(file)
	if err != nil || len(inputs[0].Shape) < 2 || slices.Min(inputs[0].Shape[1:]) < 1 {
		return
	}
	task := nn.Task{Shape: inputs[0].Shape[1:], Outputs: 3}
	net, err := Model{}.compile(file, task)
	if err != nil {
		return
	}
	w := declareWeights(net, task, func(y graph.Value) {
		if !slices.Equal(y.Shape(), []int{graph.Batch, 3}) {
			t.Fatal("the outputs are ", y)
		}
	})
	if _, err := Encode(net.Forward, w, task, nil); err != nil {
		t.Fatal(err)
	}
}

func FuzzImport(f *testing.F) {
	f.Add(encodeModel(f, createLinearFile()))
	for _, name := range []string{"lenet.legacy", "vgg.dynamo", "branches.legacy", "lstm.legacy-default"} {
		b, err := os.ReadFile("testdata/" + name + ".onnx")
		torchtest.RequireNoError(f, err)
		f.Add(b)
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		if file, err := onnxpb.Decode(b); err == nil {
			checkImport(t, file)
		}
	})
}

// Mutating nodes covers more of the compiler than mutating bytes does.
func TestMutatedNetworks(t *testing.T) {
	names, ops := listFixtures(t), slices.Sorted(maps.Keys(operators))
	rapid.Check(t, func(t *rapid.T) {
		stored, err := readFile("testdata/" + rapid.SampledFrom(names).Draw(t, "file") + ".onnx")
		if err != nil {
			t.Fatal(err)
		}
		file := stored.Model
		ints := rapid.SliceOfN(rapid.OneOf(rapid.IntRange(-3, 6), rapid.Just(1<<62)), 0, 4)
		for range rapid.IntRange(1, 3).Draw(t, "changes") {
			at := int(rapid.Uint32().Draw(t, "node") * 2654435761 % uint32(len(file.Nodes)))
			n, other := file.Nodes[at], file.Nodes[max(at-rapid.IntRange(1, 9).Draw(t, "back"), 0)]
			switch keys := slices.Sorted(maps.Keys(n.Attrs)); rapid.IntRange(0, 3).Draw(t, "change") {
			case 0:
				n.Op = rapid.SampledFrom(ops).Draw(t, "operator")
			case 1:
				n.Inputs = append(n.Inputs[:rapid.IntRange(0, len(n.Inputs)).Draw(t, "kept")], other.Outputs[0])
			case 2:
				*n = onnxpb.Node{Op: "Constant", Outputs: n.Outputs, Attrs: attrs{"value": onnxpb.NewIntTensor(ints.Draw(t, "value")...)}}
			default:
				key := rapid.SampledFrom(append(keys, "axis")).Draw(t, "attribute")
				n.Attrs[key] = rapid.OneOf(ints.AsAny(), rapid.IntRange(-3, 4).AsAny()).Draw(t, "value")
			}
		}
		checkImport(t, file)
	})
}

func TestDocsListEveryOperator(t *testing.T) {
	docs, err := os.ReadFile("../docs/how-to/models.md")
	torchtest.RequireNoError(t, err)
	for name := range operators {
		if !strings.Contains(string(docs), "`"+name+"`") {
			t.Errorf("docs/how-to/models.md lacks %s", name)
		}
	}
}
