package algo

import (
	"github.com/starling/starling/fl"
	"github.com/starling/starling/nn"
)

func init() { fl.Register("apfl", APFL{}) }

// APFL is adaptive personalized federated learning. A client predicts with the mixture α·v + (1 − α)·w of its local
// weights v and the global ones, and trains v through that mixture.
type APFL struct {
	fl.Averaging
	Alpha    *float64 `default:"0.5" range:"[0,1]" doc:"Mixing coefficient of a client's local weights; with adaptive, its initial value."`
	Adaptive bool     `doc:"Whether each client learns its alpha."`
}

type apflState struct {
	V     nn.Weights
	Alpha []float32 // of length 1
}

// About describes the algorithm.
func (APFL) About() fl.About {
	return fl.About{
		Summary: "Each client predicts with an interpolation of its local model and the global model.",
		Paper:   "Deng, Kamani and Mahdavi 2020",
		Differences: "This is the paper's rule, and that of PFLlib's early versions. Today's PFLlib trains v on its own gradient, " +
			"adds 0.02α to α's gradient, overwrites v with the mixture, and starts α at 1. " +
			"Batch-norm statistics are mixed too; v's follow the mixture's batches.",
	}
}

// Start returns a copy of the initial weights.
func (a APFL) Start(c *fl.Client) apflState {
	return apflState{c.Copy(c.Initial()), []float32{float32(*a.Alpha)}}
}

// Local steps u, v and α together, from their values before the step.
func (a APFL) Local(c *fl.Client, own *apflState, global nn.Weights) fl.Delta {
	w := c.Copy(global)
	c.Loop(func(s *fl.Step) {
		u, v, alpha := s.Read(w), s.Read(own.V), s.Load(own.Alpha)
		s.Minimize(s.Loss(u), w)
		g := s.Gradient(u.Lerp(v, alpha))
		s.Descend(own.V, g.Times(alpha))
		if a.Adaptive {
			s.Store(own.Alpha, alpha.Sub(g.Dot(v.Sub(u)).Scale(c.LR())).Clamp(0, 1))
		}
	})
	return a.Update(c, w, global)
}

// Personal mixes v with the latest global model.
func (APFL) Personal(c *fl.Client, own *apflState, global nn.Weights) nn.Weights {
	return c.Copy(global).Lerp(own.V, float64(own.Alpha[0]))
}

// Report returns α, if it is learned.
func (a APFL) Report(_ *fl.Client, own *apflState, _ nn.Weights) map[string]float64 {
	if !a.Adaptive {
		return nil
	}
	return map[string]float64{"alpha": float64(own.Alpha[0])}
}
