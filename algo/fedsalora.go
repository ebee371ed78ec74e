package algo

import (
	"github.com/starling/starling/fl"
	"github.com/starling/starling/nn"
)

func init() { fl.Register("fedsa-lora", FedSALoRA{}) }

// FedSALoRA is federated share-A LoRA. Clients train both factors of each adapter, and keep B.
type FedSALoRA struct {
	Partial
	LocalHead bool `doc:"Whether each client keeps a classifier's head too."`
}

// About describes the algorithm.
func (FedSALoRA) About() fl.About {
	return fl.About{
		Summary:     "LoRA with A shared, and B kept on each client.",
		Paper:       "Guo et al., ICLR 2025",
		Differences: "The paper specifies only the adapters. A classifier's head is averaged, unless local_head is set.",
		Needs:       fl.NeedsAdapters,
	}
}

// Init shares all but the private tensors.
func (a FedSALoRA) Init(s *fl.Server) fl.None {
	if a.LocalHead && selectPlainHead(s.Net(), s.Model).Empty() {
		s.Refuse("algorithm.local_head", "has no effect, since the model has no trained head; remove it")
	}
	s.Model = s.Model.Without(a.selectPrivate(s.Net(), s.Model))
	return fl.None{}
}

// Start returns a copy of the initial private tensors.
func (a FedSALoRA) Start(c *fl.Client) nn.Weights {
	return c.Copy(a.selectPrivate(c.Net(), c.Initial()))
}

func (a FedSALoRA) selectPrivate(net nn.Network, w nn.Weights) nn.Weights {
	private := selectFactors(net, w, nn.Adapter.B)
	if a.LocalHead {
		return nn.Join(private, selectPlainHead(net, w))
	}
	return private
}

// selectPlainHead returns the head without any adapter that it has.
func selectPlainHead(net nn.Network, w nn.Weights) nn.Weights {
	return w.Head().Without(selectAdapters(net, w))
}
