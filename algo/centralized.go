package algo

import (
	"github.com/starling/starling/fl"
	"github.com/starling/starling/nn"
)

func init() { fl.Register("centralized", Centralized{}) }

// Centralized is the baseline that trains on the pooled data of all clients.
type Centralized struct{}

// About describes the algorithm.
func (Centralized) About() fl.About {
	return fl.About{
		Summary:     "Baseline: one model trains on the pooled training splits, and is evaluated on the same clients.",
		Differences: "As for a client, the optimizer is reset in every round: use more epochs per round to keep its state longer.",
		Pooled:      true,
	}
}

// Init keeps no state.
func (Centralized) Init(*fl.Server) fl.None { return fl.None{} }

// Send sends the model.
func (Centralized) Send(s *fl.Server, _ *fl.None, _ fl.ID) nn.Weights { return s.Model }

// Local trains the model on the pooled data.
func (Centralized) Local(c *fl.Client, state *fl.None, global nn.Weights) fl.Delta {
	return FedAvg{}.Local(c, state, global)
}

// Merge applies the update.
func (Centralized) Merge(s *fl.Server, _ *fl.None, total fl.Delta) { s.Apply(total.Value) }
