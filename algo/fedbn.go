package algo

import (
	"github.com/starling/starling/fl"
	"github.com/starling/starling/nn"
)

func init() { fl.Register("fedbn", FedBN{}) }

// FedBN is FedAvg with each batch-norm layer's weights and statistics left on the client.
type FedBN struct{ Partial }

// About describes the algorithm.
func (FedBN) About() fl.About {
	return fl.About{
		Summary:     "Each client keeps its batch-norm layers, and the rest is shared.",
		Paper:       "Li et al., ICLR 2021",
		Differences: "Needs a model with batch norm.",
	}
}

// Init shares all other layers.
func (FedBN) Init(s *fl.Server) fl.None {
	norms := selectBatchNorms(s.Model)
	if norms.Empty() {
		s.Refuse("model", "has no batch norm, so fedbn would be fedavg; use a model that has, such as resnet18")
	}
	s.Model = s.Model.Without(norms)
	return fl.None{}
}

// Start returns a copy of the initial values of the batch-norm layers.
func (FedBN) Start(c *fl.Client) nn.Weights { return c.Copy(selectBatchNorms(c.Initial())) }

// selectBatchNorms returns the layers that have running statistics.
func selectBatchNorms(w nn.Weights) nn.Weights {
	var layers []string
	for _, t := range w.Tensors() {
		if t.Role == nn.Buffer {
			layers = append(layers, t.Name, t.Layer())
		}
	}
	return w.Part(layers...)
}
