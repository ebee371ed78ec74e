package algo

import (
	"github.com/starling/starling/fl"
	"github.com/starling/starling/nn"
)

func init() { fl.Register("fedex-lora", FedExLoRA{}) }

// FedExLoRA is LoRA with exact aggregation. The server averages A and B, and adds to the base weight the residual
// between the mean of the products B·A and the product of the means.
type FedExLoRA struct{ AdapterAveraging }

// About describes the algorithm.
func (FedExLoRA) About() fl.About {
	return fl.About{
		Summary: "LoRA whose averaging error is added to the base weights, which makes the mean exact.",
		Paper:   "Singhal, Ponkshe and Vepakomma, ACL 2025",
		Differences: "The means are weighted by examples; weighting: uniform is the paper. " +
			"A client downloads the residuals that it has missed as low-rank factors, or their dense sum if that is smaller.",
		Needs: fl.NeedsAdapters,
	}
}

// Init adds the change of the base to the global model.
func (FedExLoRA) Init(s *fl.Server) baseHistory { return newBaseHistory(s) }

// Send sends the global adapters, and the residuals that the client lacks.
func (FedExLoRA) Send(s *fl.Server, history *baseHistory, to fl.ID) splitModel {
	base := history.send(s, to)
	return splitModel{s.Model.Without(base.Value), base}
}

// Local trains a copy of the global adapters.
func (a FedExLoRA) Local(c *fl.Client, _ *fl.None, in splitModel) adapterReply {
	return a.newReply(c, in.fit(c))
}

// Merge computes the residual as Σ pₖ·(Bₖ − B̄)·(Aₖ − Ā), which does not subtract two nearly equal products.
func (FedExLoRA) Merge(s *fl.Server, history *baseHistory, total adapterReply) {
	replies := total.Adapters.Values()
	mean := fl.Average(convertToDeltas(replies)...).Value
	s.Model.Set(nn.Join(mean, total.Rest.Value))
	for _, reply := range replies {
		reply.Value.Sub(mean)
	}
	addToBase(s, replies)
	history.record(s, func(a nn.Adapter) int { return (len(replies) - 1) * getRank(a, mean) }) // the deviations sum to zero
}

func convertToDeltas(means []fl.Mean) []fl.Delta {
	deltas := make([]fl.Delta, len(means))
	for i, mean := range means {
		deltas[i] = fl.Delta(mean)
	}
	return deltas
}
