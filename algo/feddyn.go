package algo

import (
	"github.com/starling/starling/fl"
	"github.com/starling/starling/nn"
)

func init() { fl.Register("feddyn", FedDyn{}) }

// FedDyn regularizes each client so that its optimum converges to the global one. A client's state is gₖ, and
// the server's is h:
//
//	gₖ ← gₖ − αΔₖ      h ← h − (α/N)·ΣΔₖ      w ← w + mean Δₖ − h/α
type FedDyn struct {
	Alpha float64 `default:"0.01" range:"(0,inf)" doc:"Coefficient of the regularizer."`
}

// About describes the algorithm.
func (FedDyn) About() fl.About {
	return fl.About{
		Summary:     "A dynamic regularizer aligns the clients' optima with the global optimum.",
		Paper:       "Acar et al., ICLR 2021",
		Differences: "The penalty's norm is squared, as in the paper; PFLlib's is not.",
	}
}

// Init initializes h to zero.
func (FedDyn) Init(s *fl.Server) nn.Weights { return s.Model.Trainable().Zeros() }

// Start initializes gₖ to zero.
func (FedDyn) Start(c *fl.Client) nn.Weights { return c.Zeros(c.Initial().Trainable()) }

// Send sends the global model.
func (FedDyn) Send(s *fl.Server, _ *nn.Weights, _ fl.ID) nn.Weights { return s.Model }

// Local adds α(u − w) − gₖ to each gradient: a proximal term centered at w + gₖ/α.
func (a FedDyn) Local(c *fl.Client, g *nn.Weights, global nn.Weights) fl.Delta {
	w := c.Copy(global)
	c.Fit(w, fl.Proximal(a.Alpha, c.Copy(global).AddScaled(1/a.Alpha, *g)))
	g.AddScaled(-a.Alpha, w.Sub(global))
	return fl.Delta{Value: w, Weight: 1}
}

// Merge updates h, and then the model.
func (a FedDyn) Merge(s *fl.Server, h *nn.Weights, total fl.Delta) {
	h.AddScaled(-a.Alpha*total.Weight/float64(s.Clients().Len()), total.Value)
	s.Apply(total.Value.AddScaled(-1/a.Alpha, *h))
}
