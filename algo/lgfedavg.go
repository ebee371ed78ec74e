package algo

import (
	"github.com/starling/starling/fl"
	"github.com/starling/starling/nn"
)

func init() { fl.Register("lg-fedavg", LGFedAvg{}) }

// LGFedAvg averages the head, and leaves the encoder on the client.
type LGFedAvg struct{ Partial }

// About describes the algorithm.
func (LGFedAvg) About() fl.About {
	return fl.About{
		Summary: "The head is shared, and each client keeps its encoder.",
		Paper:   "Liang et al. 2020",
		Needs:   fl.NeedsSplitModel,
	}
}

// Init shares the head.
func (LGFedAvg) Init(s *fl.Server) fl.None {
	s.Model = s.Model.Head()
	return fl.None{}
}

// Start returns a copy of the initial encoder.
func (LGFedAvg) Start(c *fl.Client) nn.Weights { return c.Copy(c.Initial().Encoder()) }
