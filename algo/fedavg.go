package algo

import (
	"github.com/starling/starling/fl"
	"github.com/starling/starling/nn"
)

func init() { fl.Register("fedavg", FedAvg{}) }

// FedAvg trains the global model on each client, and averages the updates.
type FedAvg struct{ fl.Averaging }

// About describes the algorithm.
func (FedAvg) About() fl.About {
	return fl.About{
		Summary: "Clients train the global model, and the server averages their updates.",
		Paper:   "McMahan et al., AISTATS 2017",
		Differences: "The optimizer is reset in every round, where fl-simulation and PFLlib keep its state. " +
			"A short last batch is kept and counted at its true size; PFLlib drops it.",
	}
}

// Local trains a copy of the global model.
func (a FedAvg) Local(c *fl.Client, _ *fl.None, global nn.Weights) fl.Delta {
	w := c.Copy(global)
	c.Fit(w)
	return a.Update(c, w, global)
}
