package algo

import (
	"github.com/starling/starling/fl"
	"github.com/starling/starling/nn"
)

func init() { fl.Register("ditto", Ditto{}) }

// Ditto is FedAvg with, on each client, a personalized model v that trains with the proximal term λ/2·‖v − w‖².
type Ditto struct {
	LocalModel[nn.Weights]
	fl.Averaging
	Lambda         *float64 `default:"0.1" range:"[0,inf)" doc:"Coefficient of the proximal term of the personalized model."`
	PersonalEpochs int      `default:"1" range:"[1,inf)" doc:"Epochs per round of the personalized model."`
}

const weightingDifference = "The mean is weighted by examples, as in PFLlib; weighting: uniform is the paper. "

// About describes the algorithm.
func (Ditto) About() fl.About {
	return fl.About{
		Summary:     "Each client also trains a personalized model, regularized toward the global model.",
		Paper:       "Li, Hu, Beirami and Smith, ICML 2021",
		Differences: weightingDifference,
	}
}

// Local trains both models.
func (a Ditto) Local(c *fl.Client, v *nn.Weights, global nn.Weights) fl.Delta {
	w := c.Copy(global)
	c.Fit(w)
	c.WithEpochs(a.PersonalEpochs).Fit(*v, fl.Proximal(*a.Lambda, global))
	return a.Update(c, w, global)
}
