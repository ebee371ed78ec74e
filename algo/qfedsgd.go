package algo

import (
	"github.com/starling/starling/data"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/nn"
)

func init() { fl.Register("qfedsgd", QFedSGD{}) }

// QFedSGD is the q-FFL solver with one gradient per round: ℓ = Fₖ(w) and g = ∇Fₖ(w).
type QFedSGD struct {
	QFair
	StaticStep bool `doc:"Whether each client's h is 1/lr, which makes the server's step a fixed one."`
}

// optimizerKeys are the keys of the train section that a method ignores if it takes gradient steps without an optimizer.
var optimizerKeys = []string{"epochs", "steps", "clip_norm", "optimizer (but for lr)"}

// About describes the algorithm.
func (QFedSGD) About() fl.About {
	return fl.About{
		Summary:     "Full-batch gradient steps that give more weight to clients with a high loss (q-FFL).",
		Paper:       qPaper,
		Differences: qDifferences + "fair_flearn's heuristic_sgd_update, without its cap, is this method with one client.",
		Needs:       fl.NeedsNoStatistics,
		Ignores:     append([]string{"batch_size", "shuffle"}, optimizerKeys...),
	}
}

// Local takes the gradient of the whole training set.
func (a QFedSGD) Local(c *fl.Client, _ *fl.None, global nn.Weights) qReply {
	g := c.Zeros(global.Trainable())
	loss := c.Gradient(g, global, c.Data(data.Train))
	reply := a.newReply(c, loss, g.Scale(-c.LR()))
	if a.StaticStep {
		reply.H = 1 / c.LR()
	}
	return reply
}
