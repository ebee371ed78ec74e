package algo

import (
	"math"

	"github.com/starling/starling/fl"
	"github.com/starling/starling/nn"
)

func init() { fl.Register("fedamp", FedAMP{}) }

// FedAMP is attentive message passing. A client trains its weights v with the proximal term λ/2α·‖v − u‖², where the
// cloud model u is an attention-weighted mean of similar clients:
//
//	u = v + Σⱼ (α/σ)·exp(−‖vⱼ − v‖²/σ)·(vⱼ − v)
type FedAMP struct {
	LocalModel[nn.Weights]
	Alpha  float64  `default:"1" range:"(0,inf)" doc:"Step size toward the other clients' models."`
	Sigma  float64  `default:"1" range:"(0,inf)" doc:"Squared distance over which attention decays."`
	Lambda *float64 `default:"1" range:"[0,inf)" doc:"Coefficient of the proximal term toward the cloud model."`
}

type ampState struct {
	Last  map[fl.ID]nn.Weights // each client's last report
	Peers []fl.ID              // the last cohort
}

// About describes the algorithm.
func (FedAMP) About() fl.About {
	return fl.About{
		Summary: "Each client is regularized toward an attention-weighted mean of clients with similar weights.",
		Paper:   "Huang et al., AAAI 2021",
		Differences: "The penalty is squared and trains, as in the paper; PFLlib's is detached, which makes it local training. " +
			"As in PFLlib, the peers are the last cohort.",
	}
}

// Init starts with no reports, and no global model.
func (FedAMP) Init(s *fl.Server) ampState {
	s.ReserveMemory(s.Clients().Len())
	s.Model = nn.Weights{}
	return ampState{Last: map[fl.ID]nn.Weights{}}
}

// Send computes the client's cloud model.
func (a FedAMP) Send(s *fl.Server, state *ampState, to fl.ID) nn.Weights {
	if s.IsEvaluating() {
		return nn.Weights{}
	}
	v := nn.Join(s.Initial(), state.Last[to]).Trainable()
	cloud, own := v.Zeros(), 1.0
	for _, j := range state.Peers {
		distance := v.Distance(state.Last[j])
		attention := a.Alpha / a.Sigma * math.Exp(-distance*distance/a.Sigma)
		cloud.AddScaled(attention, state.Last[j])
		own -= attention
	}
	return cloud.AddScaled(own, v)
}

// Local trains the client's weights, and reports them.
func (a FedAMP) Local(c *fl.Client, v *nn.Weights, cloud nn.Weights) fl.Each[nn.Weights] {
	c.Fit(*v, fl.Proximal(*a.Lambda/a.Alpha, cloud))
	return fl.Mine(c, v.Trainable())
}

// Merge keeps the reports.
func (FedAMP) Merge(_ *fl.Server, state *ampState, reports fl.Each[nn.Weights]) {
	state.Peers = nil
	for _, r := range reports {
		state.Last[r.ID], state.Peers = r.Value, append(state.Peers, r.ID)
	}
}
