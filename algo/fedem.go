package algo

import (
	"slices"
	"strconv"

	"github.com/starling/starling/fl"
	"github.com/starling/starling/graph"
	"github.com/starling/starling/nn"
)

func init() { fl.Register("fedem", FedEM{}) }

// FedEM fits a mixture of shared learners by expectation maximization. A client keeps its mixture weights π. With ℓₘ an
// example's cross-entropy under learner m as received, its responsibilities are
//
//	qₘ ∝ πₘ·exp(−ℓₘ)
//
// Learner m trains on the loss weighted by qₘ, π becomes the mean of q, and the client predicts log Σ πₘ·softmax(outputsₘ).
type FedEM struct {
	fl.Averaging
	LearnerCount int `yaml:"n_learners" default:"3" range:"[1,100]" doc:"Number of mixture components. In model.init, all but the first are under learner1, learner2, ..."`
}

const (
	mixtureWeights = "mixture_weights"
	minProbability = 1e-30 // keeps logarithms finite
)

// About describes the algorithm.
func (FedEM) About() fl.About {
	return fl.About{
		Summary: "Clients share several models, and each learns its own mixture of them by expectation maximization.",
		Paper:   "Marfoq et al., NeurIPS 2021",
		Differences: "Responsibilities are computed on each batch, so with train.steps the mixture weights average only the examples drawn. " +
			"The server averages the cohort; the authors' code also averages in the absent clients' unchanged models. The global model is " +
			"the uniform mixture, and the training loss is that of the client's mixture as received. An imported network starts its other " +
			"learners from shuffles of its own weights.",
		Needs: fl.NeedsCrossEntropy,
	}
}

// Init draws the learners independently. They share the frozen tensors.
func (a FedEM) Init(s *fl.Server) fl.None {
	s.ReserveMemory(a.LearnerCount)
	first := s.Model
	for m := 1; m < a.LearnerCount; m++ {
		name := formatLearnerName(m)
		drawn := s.Declare(func(p nn.Params, x, _ graph.Value) {
			frozen := p.Filter(func(t nn.Spec) bool { return t.Role == nn.Frozen })
			s.Net().Forward(frozen.Rename("", name+".").In(name), x)
		})
		shuffleIfEqual(drawn.Rename(name+".", ""), first, s.Rand())
		s.Model = nn.Join(s.Model, drawn)
	}
	return fl.None{}
}

// Start returns uniform mixture weights.
func (a FedEM) Start(*fl.Client) nn.Weights {
	return nn.New(mixtureWeights, nil, a.LearnerCount).Fill(1 / float64(a.LearnerCount))
}

// Local trains each learner with its own optimizer, and replaces the mixture weights.
func (a FedEM) Local(c *fl.Client, mixture *nn.Weights, global nn.Weights) fl.Delta {
	w, sums := c.Copy(global), make([]float32, a.LearnerCount)
	stats := c.Loop(func(s *fl.Step) {
		prior := s.Frozen(*mixture).Get(mixtureWeights)
		outputs, losses := make([]graph.Value, a.LearnerCount), make([]graph.Value, a.LearnerCount)
		for m := range outputs {
			outputs[m] = c.Net().Forward(s.Frozen(a.selectLearner(global, m)), s.X)
			losses[m] = graph.CrossEntropy(outputs[m], s.Y).Unsqueeze(1)
		}
		s.Criterion(mixOutputs(outputs, prior)) // reports the training loss
		q := prior.ClampMin(minProbability).Log().Sub(graph.Concat(1, losses...)).Softmax()
		s.Store(sums, s.Load(sums, len(sums)).Add(q.Sum(0)))
		for m := range a.LearnerCount {
			learner := a.selectLearner(w, m)
			logits := c.Net().Forward(s.Read(learner), s.X)
			// The value is logits, and each example's gradient is scaled by qₘ, whatever options the loss has.
			s.Minimize(s.Criterion(logits.Detach().Lerp(logits, q.Slice(1, m, m+1))), learner)
		}
	})
	if stats.Examples > 0 {
		mixture.Set(nn.New(mixtureWeights, sums, len(sums)).Scale(1 / float64(stats.Examples)))
	}
	return a.Update(c, w, global)
}

// Personal returns the latest learners with the client's mixture weights.
func (FedEM) Personal(_ *fl.Client, mixture *nn.Weights, global nn.Weights) nn.Weights {
	return nn.Join(global, mixture.Freeze())
}

// Forward returns the log-probabilities of the mixture, which is uniform if p has no mixture weights.
func (a FedEM) Forward(net nn.Network, p nn.Params, x graph.Value) graph.Value {
	prior := x.Graph().Scalar(1 / float64(a.LearnerCount)).Broadcast(a.LearnerCount)
	if slices.Contains(p.Names(), mixtureWeights) {
		prior = p.Get(mixtureWeights)
	}
	// The first learner comes last, since fine-tuning updates its batch-norm statistics by the latest pass.
	outputs := make([]graph.Value, a.LearnerCount)
	for m := range slices.Backward(outputs) {
		name := formatLearnerName(m)
		outputs[m] = net.Forward(p.With(p.Part(name).Rename(name+".", "")), x)
	}
	return mixOutputs(outputs, prior)
}

func mixOutputs(logits []graph.Value, prior graph.Value) graph.Value {
	terms := make([]graph.Value, len(logits))
	for m := range terms {
		terms[m] = logits[m].Softmax().Mul(prior.Slice(0, m, m+1))
	}
	return graph.Add(terms...).ClampMin(minProbability).Log()
}

// selectLearner returns a view of learner m under the network's own names.
func (a FedEM) selectLearner(w nn.Weights, m int) nn.Weights {
	if name := formatLearnerName(m); m > 0 {
		return w.Part(name).Rename(name+".", "")
	}
	for other := 1; other < a.LearnerCount; other++ {
		w = w.Without(w.Part(formatLearnerName(other)))
	}
	return w
}

func formatLearnerName(m int) string { return "learner" + strconv.Itoa(m) }
