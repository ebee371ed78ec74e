package algo

import (
	"errors"

	"github.com/starling/starling/data"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/nn"
)

func init() { fl.Register("qmaml", QMAML{}) }

// QMAML is first-order MAML under the q-FFL step: ℓ and g are taken on a query batch, after one step on a support
// batch.
type QMAML struct {
	QFair
	Adapt         *bool  `default:"true" doc:"Whether to step on the support batch first; false gives the fine-tuning baseline."`
	Query         string `default:"train" oneof:"train test" doc:"The split of the query batch. test leaks test data into the metrics of the training clients."`
	FinetuneSteps *int   `default:"5" range:"[0,inf)" doc:"Gradient steps of fine-tuning that produce the personalized model."`
}

// About describes the algorithm.
func (QMAML) About() fl.About {
	return fl.About{
		Summary: "Meta-learning that gives more weight to clients with a high loss (q-FFL).",
		Paper:   qPaper,
		Differences: qDifferences + "fair_flearn queries the test split, and its batches continue across rounds; here the default is the " +
			"training split, in a new epoch each round. Meta-testing is sampling.held_out.",
		Needs:   fl.NeedsNoStatistics,
		Ignores: optimizerKeys,
	}
}

// Local adapts on the first batch, and takes the gradient on the second.
func (a QMAML) Local(c *fl.Client, _ *fl.None, global nn.Weights) qReply {
	batches := c.WithSteps(2).Batches()
	support, query := batches[0], batches[len(batches)-1]
	if a.Query == "test" {
		if c.Data(data.Test).Len() == 0 {
			panic(errors.New("query: test needs test examples, and it has none"))
		}
		query = c.WithData(c.Data(data.Test)).WithSteps(1).Batches()[0]
	}
	u, g := global, c.Zeros(global.Trainable())
	if *a.Adapt {
		c.Gradient(g, global, support)
		u = c.Copy(global).AddScaled(-c.LR(), g)
	}
	loss := c.Gradient(g, u, query)
	return a.newReply(c, loss, g.Scale(-c.LR()))
}

// Personal fine-tunes a copy of the global model.
func (a QMAML) Personal(c *fl.Client, _ *fl.None, global nn.Weights) nn.Weights {
	w := c.Copy(global)
	c.WithSteps(*a.FinetuneSteps).Loop(newGradientStep(w, w, c.LR()))
	return w
}

// newGradientStep returns the step to = from − rate·∇f(from), without optimizer or clipping.
func newGradientStep(to, from nn.Weights, rate float64) func(*fl.Step) {
	return func(s *fl.Step) {
		p := s.Read(from)
		s.Set(to, p.AddScaled(-rate, s.Gradient(p)))
	}
}
