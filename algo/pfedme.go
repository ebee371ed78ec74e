package algo

import (
	"github.com/starling/starling/fl"
	"github.com/starling/starling/nn"
)

func init() { fl.Register("pfedme", PFedMe{}) }

// PFedMe personalizes with Moreau envelopes. On each batch, θ takes a few steps with the proximal term λ/2·‖θ − u‖², and
// then the client's copy of the global model follows it: u ← u + ηλ(θ − u). A client's state is its last θ.
type PFedMe struct {
	fl.Averaging
	Lambda     float64 `default:"15" range:"(0,inf)" doc:"Coefficient of the proximal term between the personalized and local models."`
	InnerSteps int     `default:"5" range:"[1,1000]" doc:"Steps of the personalized model on each batch."`
	PersonalLR float64 `yaml:"personal_lr" default:"0.01" range:"(0,inf)" doc:"Learning rate of the personalized model."`
}

// About describes the algorithm.
func (PFedMe) About() fl.About {
	return fl.About{
		Summary: "A personalized model solves a proximal problem on each batch (Moreau envelope), and the global model follows it.",
		Paper:   "Dinh, Tran and Nguyen, NeurIPS 2020",
		Differences: weightingDifference + "The paper's β is server_lr, and only the cohort trains. θ is the evaluated model; in PFLlib it " +
			"shares memory with the model. Weight decay is train.optimizer's, not a fixed 0.001.",
	}
}

// Local alternates between θ and u.
func (a PFedMe) Local(c *fl.Client, theta *nn.Weights, global nn.Weights) fl.Delta {
	w := c.Copy(global)
	*theta = c.Copy(global)
	c.WithLR(a.PersonalLR).Loop(func(s *fl.Step) {
		u := s.Read(w)
		for range a.InnerSteps {
			p := s.Read(*theta)
			s.Descend(*theta, s.Gradient(p).AddScaled(a.Lambda, p.Sub(u)))
		}
		p := s.Read(*theta)
		s.Set(w, p.With(u.Trainable().Lerp(p, s.Scalar(c.LR()*a.Lambda)))) // with θ's statistics
	})
	return a.Update(c, w, global)
}

// Personal returns the last θ, or the global model until the client has trained.
func (PFedMe) Personal(_ *fl.Client, theta *nn.Weights, global nn.Weights) nn.Weights {
	return nn.Join(global, *theta)
}
