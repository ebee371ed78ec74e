package algo

import (
	"cmp"
	"math"

	"github.com/starling/starling/fl"
	"github.com/starling/starling/nn"
)

func init() { fl.Register("flora", FLoRA{}) }

// FLoRA aggregates by stacking. Each client trains new adapters of its own rank in every round, and the mean of their
// products B·A is merged into the base weights. The adapters of the global model therefore stay zero.
type FLoRA struct {
	AdapterAveraging
	ClientRanks
}

type floraState struct {
	Base  baseHistory
	Ranks rankTable
}

type floraMessage struct {
	Model splitModel // without the adapters
	Rank  int
}

// About describes the algorithm.
func (FLoRA) About() fl.About {
	return fl.About{
		Summary: "Clients train new adapters of any rank in each round, which are stacked and merged into the base weights.",
		Paper:   "Wang et al., NeurIPS 2024",
		Differences: "Every rank has the model's scale, as the authors' code has with alpha = 2·rank. A classifier's head is averaged. " +
			"A client downloads the stacks that it has missed, or their dense sum if that is smaller.",
		Needs:   fl.NeedsAdapters,
		Derived: true,
	}
}

// Init merges the initial adapters, if they have been trained before, into the base.
func (a FLoRA) Init(s *fl.Server) floraState {
	state := floraState{newBaseHistory(s), a.assignRanks(s)}
	if b := selectFactors(s.Net(), s.Model, nn.Adapter.B); b.Norm() > 0 {
		state.mergeStack(s, []fl.Mean{{Value: s.Model, Weight: 1}})
		b.Fill(0)
	}
	return state
}

// Send sends the head, and the stacks that the client lacks.
func (FLoRA) Send(s *fl.Server, state *floraState, to fl.ID) floraMessage {
	base := state.Base.send(s, to)
	return floraMessage{splitModel{s.Model.Without(base.Value).Without(selectAdapters(s.Net(), s.Model)), base}, state.Ranks.get(to)}
}

// Local draws new adapters as PEFT does, and trains them.
func (a FLoRA) Local(c *fl.Client, _ *fl.None, in floraMessage) adapterReply {
	model := in.Model
	for _, adapter := range listAdapters(c.Net(), c.Initial()) {
		factors := resizeAdapter(adapter, c.Initial(), cmp.Or(in.Rank, getRank(adapter, c.Initial()))).Fill(0)
		down := factors.Tensor(adapter.A())
		nn.Init{Bound: 1 / math.Sqrt(float64(down.Shape[1]))}.Draw(down, c.Rand())
		model.Trained = nn.Join(model.Trained, factors)
	}
	return a.newReply(c, model.fit(c))
}

// Merge averages the head, and merges the stacked adapters.
func (FLoRA) Merge(s *fl.Server, state *floraState, total adapterReply) {
	s.Model.Set(total.Rest.Value)
	state.mergeStack(s, total.Adapters.Values())
}

func (state *floraState) mergeStack(s *fl.Server, replies []fl.Mean) {
	addToBase(s, replies)
	state.Base.record(s, func(a nn.Adapter) int { return sumRanks(a, replies) })
}
