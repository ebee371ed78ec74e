package algo

import (
	"slices"

	"gonum.org/v1/gonum/floats"

	"github.com/starling/starling/fl"
	"github.com/starling/starling/graph"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/optim"
)

func init() { fl.Register("fedgen", FedGen{}) }

// FedGen distills the clients' heads into a generator G of features. With ε uniform noise, and y drawn from the
// reported label counts,
//
//	L = CE(head(G(y, ε)), y)
//
// The server trains G on L under the clients' mean logits, and a client adds L under its own head to its loss. Heads
// are linear, so the mean logits are those of the new global head.
type FedGen struct {
	fl.Averaging
	NoiseDim           int     `default:"32" range:"[1,65536]" doc:"Length of the generator's noise vector."`
	HiddenDim          int     `default:"256" range:"[1,65536]" doc:"Width of the generator's hidden layer."`
	ServerEpochs       int     `default:"50" range:"[1,inf)" doc:"Steps of the generator's training in a round."`
	GeneratorLR        float64 `yaml:"generator_lr" default:"0.005" range:"(0,inf)" doc:"Learning rate of the generator's Adam."`
	GeneratorBatchSize int     `default:"32" range:"[2,65536]" doc:"Generated features in a step, on the server and on a client."`
}

type (
	genState struct {
		Generator      nn.Weights
		OptimizerState [][]float32
		LabelCounts    []float64 // summed over all reports
	}
	genDown struct {
		Model, Generator nn.Weights
		LabelCDF         []float32 // for every class but the last
	}
	genUp struct {
		Update      fl.Delta
		LabelCounts []float32
	}
)

// About describes the algorithm.
func (FedGen) About() fl.About {
	return fl.About{
		Summary: "The server trains a generator of features against the clients' heads, and clients also train on its samples.",
		Paper:   "Zhu, Hong and Zhou, ICML 2021",
		Differences: "The losses and the generator are PFLlib's; the authors' code adds a diversity loss, a distillation loss and decaying " +
			"coefficients. The default sizes are the authors' for MNIST and EMNIST; PFLlib has noise_dim 512, hidden_dim 512, server_epochs 1000 and the " +
			"clients' batch size. generator_lr is PFLlib's; the authors have 0.0003 for MNIST, with weight decay and a schedule. " +
			"Labels follow the counts reported so far, and are uniform in round 1; PFLlib reads every client's counts beforehand. " +
			"The whole model is always shared.",
		Needs: fl.NeedsEncoder | fl.NeedsLinearHead | fl.NeedsCrossEntropy,
	}
}

// Init draws the generator, which is no part of the model or of its file.
func (a FedGen) Init(s *fl.Server) genState {
	draw := func(t nn.Tensor, init nn.Init) { init.Draw(t, s.Rand()) }
	head := joinLinearHead(s.Constants(), s.Model)
	generator := nn.Declare(nn.Weights{}, s.Schema().Shape, draw, func(p nn.Params, _ graph.Value) {
		a.generateFeatures(p, make([]float32, s.Schema().Classes-1), head)
	})
	return genState{Generator: generator, LabelCounts: make([]float64, s.Schema().Classes)}
}

// Send sends the model, the generator and the distribution of the labels.
func (FedGen) Send(s *fl.Server, state *genState, _ fl.ID) genDown {
	return genDown{s.Model, state.Generator, computeCDF(state.LabelCounts)}
}

// Local trains on the client's examples and on generated features.
func (a FedGen) Local(c *fl.Client, _ *fl.None, in genDown) genUp {
	w := c.Copy(in.Model)
	c.Loop(func(s *fl.Step) {
		p := s.Read(w)
		loss := s.Loss(p)
		z, labels := a.generateFeatures(s.Frozen(in.Generator), in.LabelCDF, joinLinearHead(c.Constants(), in.Model))
		s.Minimize(loss.Add(graph.CrossEntropy(c.Net().Head(p, z), labels).Mean()), w)
	})
	return genUp{a.Update(c, w, in.Model), c.LabelCounts()}
}

// Merge updates the model, and then trains the generator. Its Adam state lasts for the run.
func (a FedGen) Merge(s *fl.Server, state *genState, total genUp) {
	s.Apply(total.Update.Value)
	for class, count := range total.LabelCounts {
		state.LabelCounts[class] += float64(count)
	}
	head := joinLinearHead(s.Constants(), s.Model)
	adam := optim.Adam{LR: a.GeneratorLR, Betas: []float64{0.9, 0.999}, Eps: 1e-8}
	s.Loop(a.ServerEpochs, func(t *nn.Trace) {
		p, memory := t.Params(state.Generator, true), bindOptimizerState(t, &state.OptimizerState)
		z, labels := a.generateFeatures(p, computeCDF(state.LabelCounts), head)
		loss := graph.CrossEntropy(s.Net().Head(t.Params(head, false), z), labels).Mean()
		t.Set(state.Generator, nn.Grad(loss, p).Zip(p, func(_ nn.Spec, g, w graph.Value) graph.Value {
			return adam.Step(adam.Rates(), w, g, memory)
		}))
	})
}

// generateFeatures samples a batch of labels, and features for them that fit the linear head.
func (a FedGen) generateFeatures(p nn.Params, labelCDF []float32, head nn.Weights) (z, labels graph.Value) {
	g, shape := p.Graph(), head.Tensors()[0].Shape
	classCount, featureCount := shape[0], shape[1]
	samples := g.Uniform(a.GeneratorBatchSize, 1+a.NoiseDim)
	// The shift makes the comparison strict for a sample of 0, which could otherwise select a class without examples.
	labels = samples.Slice(1, 0, 1).Shift(1e-30).Greater(g.Read(labelCDF, len(labelCDF))).Sum(1)
	inputs := graph.Concat(1, samples.Slice(1, 1, 1+a.NoiseDim), labels.OneHot(classCount))

	// Batch norm always uses the batch's statistics, which cancel any bias of fc1.
	hidden := nn.LinearNoBias(p.In("fc1"), inputs, a.HiddenDim)
	hidden = hidden.Sub(hidden.Mean(0))
	hidden = hidden.Div(hidden.Square().Mean(0).Shift(1e-5).Sqrt())
	hidden = hidden.Mul(p.Tensor("norm.weight", nn.Init{Mean: 1}, a.HiddenDim)).Add(p.Tensor("norm.bias", nn.Init{}, a.HiddenDim))
	return nn.Linear(p.In("fc2"), hidden.ReLU(), featureCount), labels
}

// computeCDF returns the cumulative distribution of counts, without its last value, 1. It is uniform if all are 0.
func computeCDF(counts []float64) []float32 {
	if slices.Max(counts) == 0 {
		counts = slices.Repeat([]float64{1}, len(counts))
	}
	sums := floats.CumSum(make([]float64, len(counts)), counts)
	cdf := make([]float32, len(counts)-1)
	for i := range cdf {
		cdf[i] = float32(sums[i] / sums[len(cdf)])
	}
	return cdf
}

// bindOptimizerState returns optimizer state that is stored in buffers, in the order of its use.
func bindOptimizerState(t *nn.Trace, buffers *[][]float32) optim.Memory {
	index := 0
	return func(like graph.Value, initial float64, next func(graph.Value) graph.Value) graph.Value {
		if index == len(*buffers) {
			size := 1
			for _, length := range like.Shape() {
				size *= length
			}
			*buffers = append(*buffers, slices.Repeat([]float32{float32(initial)}, size))
		}
		buffer := (*buffers)[index]
		index++
		value := next(t.Read(buffer, like.Shape()...))
		t.Write(buffer, value)
		return value
	}
}
