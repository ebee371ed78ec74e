package algo

import (
	"math"

	"github.com/starling/starling/fl"
	"github.com/starling/starling/nn"
)

func init() { fl.Register("fedlc", FedLC{}) }

// FedLC calibrates logits against label skew: in training, it subtracts τ·n^(−1/4) from the logit of a class with
// n examples on the client.
type FedLC struct {
	fl.Averaging
	Tau *float64 `default:"1" range:"[0,inf)" doc:"Scale of the margins."`
}

// About describes the algorithm.
func (FedLC) About() fl.About {
	return fl.About{
		Summary:     "Logit calibration compensates for each client's label skew.",
		Paper:       "Zhang et al., ICML 2022",
		Differences: "Each client uses its own counts, as in the paper; PFLlib sums them over all clients. The training loss includes the margins.",
		Needs:       fl.NeedsCrossEntropy,
	}
}

// Local trains on the calibrated logits.
func (a FedLC) Local(c *fl.Client, _ *fl.None, global nn.Weights) fl.Delta {
	margins := c.LabelCounts()
	for i, n := range margins {
		margins[i] = float32(*a.Tau * math.Pow(max(float64(n), 1e-8), -0.25))
	}
	w := c.Copy(global)
	c.Loop(func(s *fl.Step) {
		s.Minimize(s.Criterion(s.Forward(s.Read(w)).Sub(s.Load(margins, len(margins)))), w)
	})
	return a.Update(c, w, global)
}
