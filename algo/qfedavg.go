package algo

import (
	"github.com/starling/starling/data"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/nn"
)

func init() { fl.Register("qfedavg", QFedAvg{}) }

// QFedAvg is the q-FFL solver with local training: ℓ = Fₖ(w) and g = −Δ/η.
type QFedAvg struct{ QFair }

// About describes the algorithm.
func (QFedAvg) About() fl.About {
	return fl.About{
		Summary:     "Fair FedAvg (q-FFL) that gives more weight to clients with a high loss.",
		Paper:       qPaper,
		Differences: qDifferences + "With q: 0 it is fedavg with uniform weighting.",
	}
}

// Local measures the loss, and then trains.
func (a QFedAvg) Local(c *fl.Client, _ *fl.None, global nn.Weights) qReply {
	loss := c.Loss(global, c.Data(data.Train))
	w := c.Copy(global)
	c.Fit(w)
	return a.newReply(c, loss, w.Sub(global))
}
