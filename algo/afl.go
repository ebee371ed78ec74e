package algo

import (
	"math"
	"slices"

	"github.com/starling/starling/data"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/nn"
)

func init() { fl.Register("afl", AFL{}) }

// AFL is agnostic federated learning. It minimizes the loss of the worst mixture λ of the clients:
//
//	w ← w − η·Σ λₖ∇Fₖ(w)      λ ← the projection of λ + rate·F(w) on the simplex
type AFL struct {
	LambdaLR *float64 `yaml:"lambda_lr" default:"0.01" range:"[0,inf)" doc:"Learning rate of the mixture weights λ."`
	Average  *bool    `default:"true" doc:"Whether the evaluated and saved model is the mean of the weights of all rounds."`
}

type (
	aflState struct {
		W      nn.Weights // training continues from here
		Lambda []float64
	}
	aflDown struct {
		W      nn.Weights
		Lambda float64
	}
	aflUp struct {
		Gradient fl.Mean
		Loss     fl.Each[float64]
	}
)

// About describes the algorithm.
func (AFL) About() fl.About {
	return fl.About{
		Summary: "Agnostic federated learning: minimizes the loss of the worst-case mixture of clients.",
		Paper:   "Mohri, Sivek and Suresh, ICML 2019",
		Differences: "Steps are full-batch gradient descent, as in fair_flearn; the paper's are stochastic. The projection is exact and " +
			"λ always weights the gradients, where fair_flearn's is off by one term and most of its modes use equal weights.",
		Needs:   fl.NeedsEveryClient | fl.NeedsNoStatistics,
		Ignores: append([]string{"batch_size", "shuffle", "a client's own lr"}, optimizerKeys...),
		Derived: true,
	}
}

// Init starts from uniform mixture weights.
func (AFL) Init(s *fl.Server) aflState {
	n := s.Clients().Len()
	return aflState{s.Model.Clone(), slices.Repeat([]float64{1 / float64(n)}, n)}
}

// Send sends the weights and the client's λₖ, which is 0 if it is held out.
func (AFL) Send(_ *fl.Server, state *aflState, to fl.ID) aflDown {
	if int(to) >= len(state.Lambda) {
		return aflDown{W: state.W}
	}
	return aflDown{state.W, state.Lambda[to]}
}

// Local returns the loss and the gradient of the whole training set.
func (AFL) Local(c *fl.Client, _ *fl.None, in aflDown) aflUp {
	g := c.Zeros(in.W.Trainable())
	loss := c.Gradient(g, in.W, c.Data(data.Train))
	return aflUp{fl.Mean{Value: g, Weight: in.Lambda}, fl.Mine(c, loss)}
}

// Merge descends on w and ascends on λ.
func (a AFL) Merge(s *fl.Server, state *aflState, total aflUp) {
	state.W.AddScaled(-s.LR(), total.Gradient.Value)
	for _, loss := range total.Loss {
		state.Lambda[loss.ID] += *a.LambdaLR * loss.Value
	}
	projectOntoSimplex(state.Lambda)
	if *a.Average {
		s.Model.Lerp(state.W, 1/float64(s.Round()))
	} else {
		s.Model.Set(state.W)
	}
}

// Report returns the client's λₖ.
func (AFL) Report(_ *fl.Client, _ *fl.None, in aflDown) map[string]float64 {
	return map[string]float64{"lambda": in.Lambda}
}

// projectOntoSimplex replaces x by the nearest vector that is non-negative and sums to 1.
func projectOntoSimplex(x []float64) {
	level, sum := math.Inf(-1), 0.0
	for i, v := range slices.Backward(slices.Sorted(slices.Values(x))) {
		sum += v
		level = max(level, (sum-1)/float64(len(x)-i))
	}
	for i := range x {
		x[i] = max(x[i]-level, 0)
	}
}
