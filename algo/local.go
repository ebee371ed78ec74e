package algo

import (
	"github.com/starling/starling/fl"
	"github.com/starling/starling/nn"
)

func init() { fl.Register("local", Local{}) }

// Local is the baseline without federation: each client continues from its own weights.
type Local struct{ LocalModel[fl.None] }

// About describes the algorithm.
func (Local) About() fl.About {
	return fl.About{Summary: "Baseline: each client trains alone, and nothing is shared.", Models: fl.UnequalModels}
}

// Init removes the global model.
func (Local) Init(s *fl.Server) fl.None {
	s.Model = nn.Weights{}
	return fl.None{}
}

// Send sends nothing.
func (Local) Send(*fl.Server, *fl.None, fl.ID) fl.None { return fl.None{} }

// Local trains the client's weights.
func (Local) Local(c *fl.Client, own *nn.Weights, _ fl.None) fl.None {
	c.Fit(*own)
	return fl.None{}
}

// Merge does nothing.
func (Local) Merge(*fl.Server, *fl.None, fl.None) {}
