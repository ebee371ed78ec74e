package algo

import (
	"github.com/starling/starling/fl"
	"github.com/starling/starling/graph"
	"github.com/starling/starling/nn"
)

func init() { fl.Register("fedntd", FedNTD{Averaging: fl.Averaging{Weighting: "uniform"}}) }

// FedNTD is not-true distillation. With q the softmax of logits/τ over the classes other than the label,
//
//	loss += β·τ²·KL(q_global ‖ q)
type FedNTD struct {
	fl.Averaging
	Beta *float64 `default:"1" range:"[0,inf)" doc:"Weight of the distillation."`
	Tau  float64  `default:"1" range:"(0,inf)" doc:"Temperature of the distillation."`
}

// About describes the algorithm.
func (FedNTD) About() fl.About {
	return fl.About{
		Summary:     "Clients distill the global model's predictions for the classes other than the label.",
		Paper:       "Lee et al., NeurIPS 2022",
		Differences: "The factor τ² is PFLlib's; the paper's formula has none.",
		Needs:       fl.NeedsCrossEntropy,
	}
}

// Local trains with the global model as the teacher.
func (a FedNTD) Local(c *fl.Client, _ *fl.None, global nn.Weights) fl.Delta {
	w := c.Copy(global)
	c.Loop(func(s *fl.Step) {
		notTrue := func(logits graph.Value) graph.Value { // a finite value instead of −∞ keeps the divergence finite
			return graph.Where(s.Y.OneHot(logits.Dim(1)), s.Scalar(-1e30), logits.Scale(1/a.Tau)).LogSoftmax()
		}
		logits := s.Forward(s.Read(w))
		teacher := notTrue(s.Forward(s.Frozen(global)))
		divergence := teacher.Exp().Mul(teacher.Sub(notTrue(logits))).Sum(1).Mean()
		s.Minimize(s.Criterion(logits).Add(divergence.Scale(*a.Beta*a.Tau*a.Tau)), w)
	})
	return a.Update(c, w, global)
}
