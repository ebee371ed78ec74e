package algo

import (
	"github.com/starling/starling/data"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/optim"
)

func init() { fl.Register("scaffold", Scaffold{Averaging: fl.Averaging{Weighting: "uniform"}}) }

// Scaffold corrects each client's drift with control variates. The server's state is c, and a client's is cₖ.
type Scaffold struct {
	fl.Averaging
	Control string `oneof:"difference gradient" doc:"How a client updates its control variate: from its update (the paper's option II), or as its gradient at the global model (option I). By default, difference under plain SGD and gradient otherwise."`
}

type (
	scaffoldDown struct{ Model, C nn.Weights }
	scaffoldUp   struct {
		Update fl.Delta
		Change nn.Weights // of cₖ
	}
)

// About describes the algorithm.
func (Scaffold) About() fl.About {
	return fl.About{
		Summary: "Control variates correct client drift.",
		Paper:   "Karimireddy et al., ICML 2020",
		Differences: "The difference rule is exact for plain SGD only. It divides by the steps actually taken, where " +
			"fl-simulation divides by epochs, and c is the unweighted mean of all variates under any weighting.",
	}
}

// SetDefaults chooses the difference rule only where it is exact.
func (a *Scaffold) SetDefaults(train fl.Train) {
	if a.Control != "" {
		return
	}
	isExact := isPlainSGD(train.Optimizer)
	for _, override := range train.Clients {
		isExact = isExact && (override.Optimizer == nil || isPlainSGD(override.Optimizer))
	}
	if a.Control = "gradient"; isExact {
		a.Control = "difference"
	}
}

func isPlainSGD(o optim.Optimizer) bool {
	if pointer, ok := o.(*optim.SGD); ok {
		o = *pointer
	}
	sgd, ok := o.(optim.SGD)
	return ok && sgd.Momentum == 0
}

// Init initializes c to zero.
func (a Scaffold) Init(s *fl.Server) nn.Weights {
	if o, _ := s.Plan(0); a.Control == "difference" && !isPlainSGD(o) {
		s.Warn("scaffold's control: difference assumes plain SGD, and can diverge under this optimizer; control: gradient suits any")
	}
	return s.Model.Trainable().Zeros()
}

// Start initializes cₖ to zero.
func (Scaffold) Start(c *fl.Client) nn.Weights { return c.Zeros(c.Initial().Trainable()) }

// Send sends the model and c.
func (Scaffold) Send(s *fl.Server, c *nn.Weights, _ fl.ID) scaffoldDown {
	return scaffoldDown{s.Model, *c}
}

// Local adds c − cₖ to every gradient, and updates cₖ.
func (a Scaffold) Local(c *fl.Client, ck *nn.Weights, in scaffoldDown) scaffoldUp {
	w := c.Copy(in.Model)
	steps := c.Fit(w, fl.Linear(c.Copy(in.C).Sub(*ck))).Steps
	update := a.Update(c, w, in.Model)

	change := c.Zeros(*ck)
	if a.Control == "gradient" { // cₖ⁺ = ∇Fₖ(w)
		c.Uncounted().Gradient(change, in.Model, c.Data(data.Train))
		change.Sub(*ck)
	} else { // cₖ⁺ = cₖ − c − Δ/(Kη)
		change.Sub(in.C).AddScaled(-1/(float64(steps)*c.LR()), update.Value)
	}
	ck.Add(change)
	return scaffoldUp{update, change}
}

// Merge updates the model, and keeps c the mean of all cₖ.
func (Scaffold) Merge(s *fl.Server, c *nn.Weights, total scaffoldUp) {
	s.Apply(total.Update.Value)
	c.AddScaled(1/float64(s.Clients().Len()), total.Change)
}
