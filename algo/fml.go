package algo

import (
	"github.com/starling/starling/fl"
	"github.com/starling/starling/graph"
	"github.com/starling/starling/nn"
)

func init() { fl.Register("fml", FML{}) }

// FML is federated mutual learning. A client trains its own model and a copy of the global one on the same batches,
// each with the other's prediction as its teacher. Only the global model is sent and averaged.
//
//	own:    α·loss + (1 − α)·KL(global ‖ own)
//	global: β·loss + (1 − β)·KL(own ‖ global)
type FML struct {
	LocalModel[nn.Weights]
	fl.Averaging
	Alpha *float64 `default:"0.5" range:"[0,1]" doc:"Weight of the labels, against distillation, for the client's own model."`
	Beta  *float64 `default:"0.5" range:"[0,1]" doc:"Weight of the labels, against distillation, for the global model."`
}

// About describes the algorithm.
func (FML) About() fl.About {
	return fl.About{
		Summary: "Each client's own model and the global model distill into each other.",
		Paper:   "Shen et al. 2020",
		Differences: "Each teacher is a constant and the divergence is summed over classes, as in the paper. HtFLlib differentiates through the teachers, " +
			"divides by the number of classes, and clips gradients at 10. The mean is weighted by examples; weighting: uniform is the paper and HtFLlib.",
		Needs:  fl.NeedsCrossEntropy,
		Models: fl.UnequalModelsWithGlobal,
	}
}

// Local trains both models.
func (a FML) Local(c *fl.Client, own *nn.Weights, global nn.Weights) fl.Delta {
	w := c.Copy(global)
	renamed := w.Rename("", "global.")
	c.Loop(func(s *fl.Step) {
		computeLoss := func(student, teacher graph.Value, labelWeight float64) graph.Value {
			target := teacher.Detach().LogSoftmax()
			divergence := target.Exp().Mul(target.Sub(student.LogSoftmax())).Sum(1).Mean()
			return s.Criterion(student).Scale(labelWeight).Add(divergence.Scale(1 - labelWeight))
		}
		p, q := s.Read(*own), s.Read(renamed)
		ownLogits, globalLogits := s.Forward(p), s.ForwardGlobal(q, "global")
		ownGradient := nn.Grad(computeLoss(ownLogits, globalLogits, *a.Alpha), p)
		globalGradient := nn.Grad(computeLoss(globalLogits, ownLogits, *a.Beta), q)
		s.Descend(*own, ownGradient)
		s.Descend(renamed, globalGradient)
	})
	return a.Update(c, w, global)
}
