package nn_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/internal/engine/ir/irtest"
	"github.com/starling/starling/internal/format/safetensors"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/nn/weightfile"
)

func declareWeights(shape []int, layer nn.Layer) nn.Weights {
	r := rand.New(rand.NewPCG(1, 2))
	draw := func(t nn.Tensor, init nn.Init) { init.Draw(t, r) }
	return nn.Declare(nn.Weights{}, shape, draw, func(p nn.Params, x graph.Value) { layer(p, x) })
}

// applyLayer runs a layer on a batch, and updates w's buffers as a training step would.
func applyLayer(layer nn.Layer, w nn.Weights, training bool, shape []int, batch int, x ...float64) []float64 {
	var trace nn.Trace
	y := layer(trace.Params(w, training), trace.Input(shape...))
	trace.ApplyBufferUpdates(w)
	n := batch
	for _, d := range y.Shape()[1:] {
		n *= d
	}
	trace.Write(make([]float32, n), y)
	p := trace.Program()
	s := irtest.NewState(p, batch, x)
	s.Uniform = rand.New(rand.NewPCG(5, 6)).Float64
	irtest.Run(p, s)
	for i, b := range p.Buffers {
		for j := range b {
			b[j] = float32(s.Buffers[i][j])
		}
	}
	return s.Buffers[len(s.Buffers)-1]
}

func areClose(a, b []float64) bool {
	return slices.EqualFunc(a, b, func(a, b float64) bool { return math.Abs(a-b) < 1e-4 })
}

func TestBuiltInModelsHavePyTorchsSizes(t *testing.T) {
	for _, c := range []struct {
		name    string
		task    nn.Task
		trained int
	}{
		{"linear", nn.Task{Shape: []int{60}, Outputs: 10}, 610},
		{"mlp", nn.Task{Shape: []int{1, 28, 28}, Outputs: 10}, 199_210}, // the FedAvg paper's 2NN
		{"cnn", nn.Task{Shape: []int{1, 28, 28}, Outputs: 10}, 582_026}, // PFLlib's
		{"lstm", nn.Task{Shape: []int{80}, Vocab: 80, Outputs: 80}, 819_920},
		{"resnet18", nn.Task{Shape: []int{3, 32, 32}, Outputs: 1000}, 11_689_512}, // torchvision's
	} {
		model, _ := nn.Models.Lookup(c.name)
		net, err := model.Build(c.task)
		if err != nil {
			t.Fatal(err)
		}
		w := declareWeights(c.task.Shape, net.Forward)
		if got := w.Trainable().Len(); got != c.trained {
			t.Errorf("%s has %d trained weights, expected %d", c.name, got, c.trained)
		}
		if w.Head().Len() != w.Part("head").Len() || w.Encoder().Len() != w.Part("encoder").Len() {
			t.Errorf("%s: the components are not the tensors under encoder and head", c.name)
		}
	}
}

func TestLinearInitializationMatchesPyTorch(t *testing.T) {
	w := declareWeights([]int{100}, func(p nn.Params, x graph.Value) graph.Value { return nn.Linear(p, x, 400) })
	values := w.Tensor("weight").Data
	// Uniform on ±1/√100, so the mean square is 0.01/3.
	if top, square := slices.Max(values), w.Dot(w)/float64(w.Len()); top > 0.1 || top < 0.099 || math.Abs(square*300-1) > 0.02 {
		t.Errorf("the largest is %v and the mean square %v", top, square)
	}
}

func TestBatchNorm(t *testing.T) {
	w := declareWeights([]int{1}, nn.BatchNorm)
	statistics := func() (s []float64) {
		for _, name := range []string{"running_mean", "running_var", "num_batches_tracked"} {
			s = append(s, float64(w.Tensor(name).Data[0]))
		}
		return s
	}
	// The batch has mean 2, variance 1 and unbiased variance 2.
	updated := []float64{0.2, 0.9 + 0.2, 1}
	if y := applyLayer(nn.BatchNorm, w, true, []int{1}, 2, 1, 3); !areClose(y, []float64{-1, 1}) || !areClose(statistics(), updated) {
		t.Errorf("training gives %v and the statistics %v", y, statistics())
	}
	for _, training := range []bool{false, true} { // one value is treated as in evaluation
		if y := applyLayer(nn.BatchNorm, w, training, []int{1}, 1, 5); !areClose(y, []float64{4.8 / math.Sqrt(1.1)}) || !areClose(statistics(), updated) {
			t.Errorf("training %v: one value gives %v and the statistics %v", training, y, statistics())
		}
	}
}

func TestDropout(t *testing.T) {
	const n = 10_000
	layer := func(p nn.Params, x graph.Value) graph.Value { return nn.Dropout(p, x, 0.2) }
	ones := slices.Repeat([]float64{1}, n)
	if !slices.Equal(applyLayer(layer, nn.Weights{}, false, []int{n}, 1, ones...), ones) {
		t.Error("evaluation drops values")
	}
	kept := slices.DeleteFunc(applyLayer(layer, nn.Weights{}, true, []int{n}, 1, ones...), func(y float64) bool { return y == 0 })
	if math.Abs(float64(len(kept))-0.8*n) > 160 || kept[0] != 1.25 { // four standard deviations
		t.Errorf("training keeps %d of %d, as %v", len(kept), n, kept[0])
	}
}

func TestPaddingChangesNothing(t *testing.T) {
	net, _ := nn.LSTMModel{Vocab: 4, Embed: 3, Hidden: 5, Layers: 2}.Build(nn.Task{Shape: []int{3}, Outputs: 2})
	w := declareWeights([]int{3}, net.Forward)
	short, padded := applyLayer(net.Forward, w, false, []int{3}, 1, 2, 0, 3), applyLayer(net.Forward, w, false, []int{5}, 1, 2, 0, 3, -1, -1)
	if !slices.Equal(short, padded) {
		t.Errorf("got %v with padding, and %v without", padded, short)
	}
}

func TestFilesHavePyTorchsLayout(t *testing.T) {
	values, path := []float32{0, 1, 2, 3, 4, 5}, filepath.Join(t.TempDir(), "w.safetensors")
	w := nn.New("filter", values, 1, 2, 1, 3)
	if stored := w.Tensor("filter").Data; !slices.Equal(stored, []float32{0, 3, 1, 4, 2, 5}) {
		t.Errorf("it is stored as %v, not channels-last", stored)
	}
	if err := weightfile.Save(path, w); err != nil {
		t.Fatal(err)
	}
	if file, err := safetensors.ReadFile(path); err != nil || !slices.Equal(file[0].Values, values) {
		t.Errorf("the file has %v, %v", file, err)
	}
	if back, err := weightfile.Load(path); err != nil || back.Distance(w) != 0 {
		t.Errorf("it loads as %v, %v", back, err)
	}
}

func TestArithmeticRejectsMismatches(t *testing.T) {
	for _, other := range []nn.Weights{nn.New("b", nil, 2), nn.New("a", nil, 1, 2)} {
		func() {
			defer func() {
				if recover() == nil {
					t.Errorf("adding %v to {a[2]} does not panic", other)
				}
			}()
			nn.New("a", nil, 2).Add(other)
		}()
	}
}

func ExampleWeights() {
	w := nn.Join(nn.New("encoder.bias", []float32{3, 4}, 2), nn.New("head.bias", []float32{1}, 1))
	fmt.Println(w.Part("encoder").Norm())

	// Arithmetic works in place and by name, and a part is a view.
	w.Part("head").Scale(10)
	w.AddScaled(-1, nn.New("encoder.bias", []float32{1, 1}, 2))
	fmt.Println(w.Tensor("encoder.bias").Values(), w.Tensor("head.bias").Values())
	// Output:
	// 5
	// [2 3] [10]
}

func ExampleTask_WithHead() {
	task := nn.Task{Shape: []int{8}, Outputs: 3}
	net := task.WithHead(func(p nn.Params, x graph.Value) graph.Value {
		return nn.GELU(nn.Linear(p.In("fc"), x, 16))
	})
	fmt.Println(declareWeights(task.Shape, net.Forward))
	// Output: {encoder.fc.weight[16 8], encoder.fc.bias[16], head.weight[3 16], head.bias[3]}
}
