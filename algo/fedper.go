package algo

import (
	"github.com/starling/starling/fl"
	"github.com/starling/starling/nn"
)

func init() { fl.Register("fedper", FedPer{}) }

// FedPer averages the encoder, and leaves the head on the client.
type FedPer struct{ Partial }

// About describes the algorithm.
func (FedPer) About() fl.About {
	return fl.About{
		Summary: "The encoder is shared, and each client keeps its head.",
		Paper:   "Arivazhagan et al. 2019",
		Needs:   fl.NeedsSplitModel,
	}
}

// Init shares the encoder.
func (FedPer) Init(s *fl.Server) fl.None {
	s.Model = s.Model.Encoder()
	return fl.None{}
}

// Start returns a copy of the initial head.
func (FedPer) Start(c *fl.Client) nn.Weights { return c.Copy(c.Initial().Head()) }
