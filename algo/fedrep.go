package algo

import (
	"github.com/starling/starling/fl"
	"github.com/starling/starling/nn"
)

func init() { fl.Register("fedrep", FedRep{}) }

// FedRep is FedPer in two phases: first the head trains alone, and then the encoder.
type FedRep struct {
	FedPer
	HeadEpochs int `default:"1" range:"[1,inf)" doc:"Epochs of the head's phase. The train section sets the encoder's."`
}

// About describes the algorithm.
func (FedRep) About() fl.About {
	return fl.About{
		Summary: "Each client fits its own head, and then trains the shared encoder with that head frozen.",
		Paper:   "Collins et al., ICML 2021",
		Needs:   fl.NeedsSplitModel,
	}
}

// Local runs the two phases, each with a new optimizer.
func (a FedRep) Local(c *fl.Client, head *nn.Weights, global nn.Weights) fl.Delta {
	w := c.Copy(global)
	c.WithEpochs(a.HeadEpochs).Fit(nn.Join(w.Freeze(), *head))
	c.Fit(nn.Join(w, head.Freeze()))
	return a.Update(c, w, global)
}
