package algo

import (
	"github.com/starling/starling/fl"
	"github.com/starling/starling/nn"
)

func init() { fl.Register("fedprox", FedProx{}) }

// FedProx is FedAvg with the proximal term μ/2·‖u − w‖² on the local weights u.
type FedProx struct {
	fl.Averaging
	Mu *float64 `default:"0.01" range:"[0,inf)" doc:"Coefficient of the proximal term."`
}

// About describes the algorithm.
func (FedProx) About() fl.About {
	return fl.About{
		Summary:     "FedAvg with a proximal term that keeps local weights near the global model.",
		Paper:       "Li et al., MLSys 2020",
		Differences: "No reported loss includes the proximal term; fl-simulation includes it in the evaluation loss.",
	}
}

// Local trains with the proximal term.
func (a FedProx) Local(c *fl.Client, _ *fl.None, global nn.Weights) fl.Delta {
	w := c.Copy(global)
	c.Fit(w, fl.Proximal(*a.Mu, global))
	return a.Update(c, w, global)
}
