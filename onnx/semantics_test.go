package onnx

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/starling/starling/data"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/graph"
	"github.com/starling/starling/internal/engine/ir/irtest"
	"github.com/starling/starling/internal/format/onnxpb"
	"github.com/starling/starling/internal/testutil/torchtest"
	"github.com/starling/starling/nn"
)

func createConstant(name string, t *onnxpb.Tensor) *onnxpb.Node {
	return parseNode(name+" = Constant", attrs{"value": t})
}

func createCast(text string, to onnxpb.Type) *onnxpb.Node {
	return parseNode(text, attrs{"to": int(to)})
}

func createScalar(name string, x float32) *onnxpb.Node {
	return createConstant(name, onnxpb.NewFloatTensor([]float32{x}))
}

// createCase returns one example, for which z of [createLinearFile] is -1, 1 and 3.
func createCase(t *testing.T) (c torchtest.Case) {
	t.Helper()
	c.Schema = data.Schema{Shape: smallTask.Shape, Targets: 1, Classes: smallTask.Outputs}
	var err error
	c.Examples, err = data.FromSlices(c.Schema, [][]float32{{3, -2}}, []int{0})
	torchtest.RequireNoError(t, err)
	return c
}

func TestOperatorResults(t *testing.T) {
	// y is operator(factor·z)·z.
	applyToScaled := func(operator string, factor float32) *onnxpb.Model {
		return createLinearFile(createScalar("k", factor), parseNode("s = Mul z k", nil), parseNode("r = "+operator+" s", nil), parseNode("y = Mul r z", nil))
	}
	// i is 0, -3 and -3.
	integers := []*onnxpb.Node{
		createScalar("zero", 0), parseNode("b = Greater z zero", nil), createCast("c = Cast b", onnxpb.Int64),
		createConstant("k", onnxpb.NewIntTensor(-3)), parseNode("i = Mul c k", nil),
	}
	softmax := func(nodes ...*onnxpb.Node) *onnxpb.Model {
		m := createLinearFile(append([]*onnxpb.Node{parseNode("u = Unsqueeze z", attrs{"axes": []int{2, 3}})}, nodes...)...)
		m.Opset = 12
		return m
	}
	swap := attrs{"perm": []int{0, 3, 2, 1}}
	for name, test := range map[string]struct {
		file     *onnxpb.Model
		expected []float32
	}{
		"round to even":            {applyToScaled("Round", 1.5), []float32{2, 2, 12}},
		"round past 2^23":          {applyToScaled("Round", 1<<23+1), []float32{1<<23 + 1, 1<<23 + 1, 3 * float32(3*(1<<23+1))}},
		"floor":                    {applyToScaled("Floor", 0.3), []float32{1, 0, 0}},
		"ceil":                     {applyToScaled("Ceil", 0.4), []float32{0, 1, 6}},
		"odd power":                {createLinearFile(createScalar("k", 3), parseNode("s = Div z k", nil), parseNode("n = Neg s", nil), createScalar("p", 17), parseNode("y = Pow n p", nil)), []float32{0, 0, -1}},
		"even power":               {createLinearFile(createScalar("k", -3), parseNode("s = Div z k", nil), createScalar("p", 18), parseNode("y = Pow s p", nil)), []float32{0, 0, 1}},
		"softmax at opset 12":      {softmax(parseNode("y = Softmax u", nil)), []float32{-1, 1, 3}},
		"transposed softmax":       {softmax(parseNode("a = Transpose u", swap), parseNode("s = Softmax a", attrs{"axis": 3}), parseNode("y = Transpose s", swap)), []float32{-1, 1, 3}},
		"logarithm of the softmax": {softmax(parseNode("s = Softmax u", nil), parseNode("y = Log s", nil)), []float32{-1, 1, 3}},
		"negative indices": {createLinearFile(append(slices.Clone(integers),
			createConstant("table", onnxpb.NewFloatTensor([]float32{10, 20, 30, 40}, 4)), parseNode("g = Gather table i", nil), parseNode("y = Add g z", nil))...), []float32{9, 21, 23}},
		"integer mean": {createLinearFile(append(slices.Clone(integers), parseNode("j = Add i c", nil), // 0, -2 and -2
			parseNode("m = ReduceMean j", attrs{"axes": []int{1}}), createCast("f = Cast m", onnxpb.Float32), parseNode("y = Add z f", nil))...), []float32{-2, 0, 2}},
	} {
		t.Run(name, func(t *testing.T) {
			c := createCase(t)
			config := c.Config(saveModel(t, t.TempDir(), test.file))
			config.ReadOnly = true // a new run rejects a rounding that blocks the gradient
			torchtest.AssertClose(t, name, torchtest.Predict(t, torchtest.Open(t, config), c.Examples), test.expected)
		})
	}
}

func TestRejectsOtherSemantics(t *testing.T) {
	batchNorm := func(momentum float64, mean string) *onnxpb.Model {
		m := createLinearFile(parseNode("mean = ReduceMean z", attrs{"axes": []int{0}}), parseNode("y = BatchNormalization z one one "+mean+" variance", attrs{"momentum": momentum}))
		for _, name := range []string{"one", "stored", "variance"} {
			tensor := onnxpb.NewFloatTensor([]float32{1, 1, 1}, 3)
			tensor.Name, m.Initializers = name, append(m.Initializers, tensor)
		}
		return m
	}
	centered := createLinearFile(parseNode("m = ReduceMean z", attrs{"axes": []int{0}}), parseNode("y = Sub z m", nil))
	centered.Inputs[0].Shape[0] = 1
	calledTwice := batchNorm(0.9, "stored")
	calledTwice.Nodes = append(calledTwice.Nodes, parseNode("again = BatchNormalization y one one stored variance", nil))
	calledTwice.Outputs[0].Name = "again"
	for _, test := range []struct {
		expected string
		file     *onnxpb.Model
	}{
		{"rounds to bfloat16", createLinearFile(createCast("y = Cast z", onnxpb.BFloat16))},
		{"rounds to float16", createLinearFile(createCast("y = Cast z", onnxpb.Float16))},
		{"may overflow int8", createLinearFile(createConstant("k", onnxpb.NewIntTensor(200)), createCast("c = Cast k", onnxpb.Int8), createCast("f = Cast c", onnxpb.Float32), parseNode("y = Add z f", nil))},
		{"may overflow uint8", createLinearFile(parseNode("b = Equal z z", nil), createCast("c = Cast b", onnxpb.Uint8), parseNode("n = Sub c c", nil), createCast("f = Cast n", onnxpb.Float32), parseNode("y = Add z f", nil))},
		{"give it explicit pads", createLinearFile(parseNode("u = Unsqueeze z", attrs{"axes": []int{1}}),
			parseNode("p = MaxPool u", attrs{"kernel_shape": []int{1}, "strides": []int{3}, "auto_pad": "SAME_UPPER"}), parseNode("f = Flatten p", nil), parseNode("y = Add z f", nil))},
		{"straight-through", createLinearFile(parseNode("y = Round z", nil))},
		{"momentum=None", batchNorm(1, "stored")},
		{"momentum=None", batchNorm(0, "stored")},
		{"it mixes the examples", centered},
		{"calls a batch norm again", calledTwice},
		{"track_running_stats=True", batchNorm(0.9, "mean")},
	} {
		if _, err := fl.New(createCase(t).Config(saveModel(t, t.TempDir(), test.file))); !strings.Contains(fmt.Sprint(err), test.expected) {
			t.Errorf("got %v, expected %q", err, test.expected)
		}
	}
}

// The legacy exporter does not record a detach, so x + (q − x) is a straight-through estimator only if q is quantized.
func TestStraightThroughDetection(t *testing.T) {
	for _, test := range []struct {
		q, residual string
		expected    []float32 // the gradient of the outputs' sum for fc.weight; nil for a rejection
	}{
		{"Round", "zero", []float32{3, -2, 3, -2, 3, -2}},
		{"Neg", "d", []float32{-9, 6, -9, 6, -9, 6}}, // y = z + 2·(−z − z)
		{"Neg", "zero", nil},
		{"Round", "d", nil},
	} {
		file := createLinearFile(createScalar("zero", 0), parseNode("q = "+test.q+" z", nil), parseNode("d = Sub q z", nil), parseNode("s = Add z d", nil), parseNode("y = Add s "+test.residual, nil))
		file.Producer = "pytorch"
		net, err := Model{}.compile(file, smallTask)
		torchtest.RequireNoError(t, err)
		if isRejected := strings.Contains(fmt.Sprint(net.TrainingError), "whether it is detached"); isRejected != (test.expected == nil) {
			t.Errorf("%+v: the training error is %v", test, net.TrainingError)
		}
		if test.expected == nil {
			continue
		}
		var trace nn.Trace
		w := declareWeights(net, smallTask, func(graph.Value) {})
		p := trace.Params(w, true)
		trace.Write(make([]float32, 6), nn.Grad(net.Forward(p, trace.Input(2)).Sum(), p).Get("fc.weight"))
		state := irtest.NewState(trace.Program(), 1, []float64{3, -2})
		irtest.Run(trace.Program(), state)
		if gradient := state.Buffers[len(state.Buffers)-1]; fmt.Sprint(gradient) != fmt.Sprint(test.expected) {
			t.Errorf("%+v: the gradient is %v", test, gradient)
		}
	}
}

// The dynamo exporter's optimizer folds weight.t() into a constant, and keeps the weight for its other uses.
func TestRejectsFoldedTranspose(t *testing.T) {
	file, transposed := createLinearFile(parseNode("h = Gemm z t", attrs{"transB": 1}), parseNode("y = Gemm h fc.weight", attrs{"transB": 1})), onnxpb.NewFloatTensor([]float32{1, 3, 5, 2, 4, 6}, 2, 3)
	transposed.Name, file.Initializers = "t", append(file.Initializers, transposed)
	file.Metadata = map[string]string{"pkg.torch.export.ExportedProgram.graph_signature": "p_fc_weight: PARAMETER target='fc.weight'"}
	file.Values = []onnxpb.Value{{Name: "t", Metadata: map[string]string{"pkg.onnxscript.optimizer.folded_from": "['fc.weight']"}}}
	net, err := Model{}.compile(file, smallTask)
	torchtest.RequireNoError(t, err)
	if expected := "folded, merged or removed parameter fc.weight"; !strings.Contains(fmt.Sprint(net.TrainingError), expected) {
		t.Errorf("got %v, expected %q", net.TrainingError, expected)
	}
}

func TestTiedNamesInInitAndFrozen(t *testing.T) {
	for _, name := range []string{"tied.dynamo", "tied.legacy"} {
		for _, layer := range []string{"embed", "decoder"} {
			m, c := loadFixture(t, name)
			config := c.Config(m)
			config.Model.Start, config.Model.Frozen = c.Final, []string{layer}
			sim := torchtest.Open(t, config)
			_, err := sim.Run(t.Context())
			torchtest.RequireNoError(t, err)
			for _, tensor := range []string{"embed.weight", "decoder.1.weight"} {
				torchtest.AssertClose(t, name+" "+tensor, sim.Network().StateDict.Expand(sim.Shared()).Tensor(tensor).Data, c.Final.Tensor(tensor).Data)
			}
		}
	}
}

func TestReinitialize(t *testing.T) {
	m, c := loadFixture(t, "vgg.dynamo")
	m.Reinitialize = true
	drawWeights := func(seed uint64) nn.Weights {
		config := c.Config(m)
		config.Seed = seed
		return torchtest.Open(t, config).Shared()
	}
	first, repeated, second := drawWeights(1), drawWeights(1), drawWeights(2)
	for _, stored := range c.Initial.Tensors() {
		isConstant, values := slices.Min(stored.Data) == slices.Max(stored.Data), first.Tensor(stored.Name).Data
		if !slices.Equal(values, repeated.Tensor(stored.Name).Data) || slices.Equal(values, second.Tensor(stored.Name).Data) != isConstant {
			t.Errorf("%s: expected values that depend on the seed, unless they are constant in the file", stored.Name)
		}
	}
	// PyTorch draws these 144 weights uniformly within 1/√36, so their expected norm is √(144/36/3).
	if norm := first.Part("features.4.weight").Norm(); math.Abs(norm-math.Sqrt(4.0/3)) > 0.25 {
		t.Errorf("the norm is %v, expected about 1.15", norm)
	}
}
