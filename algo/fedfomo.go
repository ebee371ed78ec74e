package algo

import (
	"cmp"
	"maps"
	"slices"

	"github.com/starling/starling/data"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/nn"
)

func init() { fl.Register("fedfomo", FedFomo{}) }

// FedFomo lets a client evaluate other clients' models on its validation examples, and start from a weighted mean of
// those that outperform b, the weights it last started from:
//
//	gainⱼ = (L(b) − L(vⱼ))/‖vⱼ − b‖
//
// The server sums the gains into affinities, and sends each client the models with the highest affinity.
type FedFomo struct {
	Downloads  int     `default:"5" range:"[1,inf)" doc:"Models that a client receives in a round."`
	Validation float64 `default:"0.2" range:"(0,1)" doc:"Fraction of a client's training examples, the last ones, that it holds out for validation."`
}

type (
	fomoServer struct {
		Last  map[fl.ID]nn.Weights
		Gains map[fl.ID]map[fl.ID]float64
	}
	fomoClient struct{ Own, Baseline nn.Weights }
	fomoReport struct {
		Own   nn.Weights
		Gains map[fl.ID]float64
	}
)

// About describes the algorithm.
func (FedFomo) About() fl.About {
	return fl.About{
		Summary: "Each client averages other clients' models, weighted by how much they reduce its validation loss.",
		Paper:   "Zhang et al., ICLR 2021",
		Differences: "As in PFLlib, downloads are greedy, without the paper's exploration. As in the paper, only reported models " +
			"are sent, and L is a mean over examples.",
	}
}

// Init starts with no reports, and no global model.
func (FedFomo) Init(s *fl.Server) fomoServer {
	s.ReserveMemory(s.Clients().Len())
	s.Model = nn.Weights{}
	return fomoServer{map[fl.ID]nn.Weights{}, map[fl.ID]map[fl.ID]float64{}}
}

// Start returns a copy of the initial weights.
func (FedFomo) Start(c *fl.Client) fomoClient {
	return fomoClient{c.Copy(c.Initial()), c.Copy(c.Initial())}
}

// Send sends the models with the largest affinity, which starts at 1 for a client's own and 0 for the others.
func (a FedFomo) Send(s *fl.Server, state *fomoServer, to fl.ID) (models fl.Each[nn.Weights]) {
	if s.IsEvaluating() {
		return nil
	}
	affinity := func(j fl.ID) float64 {
		if j == to {
			return 1 + state.Gains[to][j]
		}
		return state.Gains[to][j]
	}
	ranked := slices.SortedFunc(maps.Keys(state.Last), func(i, j fl.ID) int {
		return cmp.Or(cmp.Compare(affinity(j), affinity(i)), cmp.Compare(i, j))
	})
	for _, j := range ranked[:min(a.Downloads, len(ranked))] {
		models = append(models, fl.From[nn.Weights]{ID: j, Value: state.Last[j]})
	}
	return models
}

// Local averages the models that reduce the validation loss, and trains on the other examples.
func (a FedFomo) Local(c *fl.Client, state *fomoClient, models fl.Each[nn.Weights]) fl.Each[fomoReport] {
	all := c.Data(data.Train)
	trainCount := all.Len() - max(int(a.Validation*float64(all.Len())), 1)
	validation := data.Slice(all, trainCount, all.Len())

	baseline, gains := c.Loss(state.Baseline, validation), map[fl.ID]float64{}
	var weighted []fl.Delta
	for _, m := range models {
		gains[m.ID] = (baseline - c.Loss(m.Value, validation)) / (m.Value.Distance(state.Baseline) + 1e-5)
		weighted = append(weighted, fl.Delta{Value: m.Value, Weight: max(gains[m.ID], 0)})
	}
	state.Baseline.Set(state.Own.Set(fl.Average(weighted...).Value))
	c.WithData(data.Slice(all, 0, trainCount)).Fit(state.Own)
	return fl.Mine(c, fomoReport{state.Own, gains})
}

// Merge keeps the reports, and adds up the gains.
func (FedFomo) Merge(_ *fl.Server, state *fomoServer, reports fl.Each[fomoReport]) {
	for _, r := range reports {
		if state.Last[r.ID] = r.Value.Own; state.Gains[r.ID] == nil {
			state.Gains[r.ID] = map[fl.ID]float64{}
		}
		for j, gain := range r.Value.Gains {
			state.Gains[r.ID][j] += gain
		}
	}
}

// Personal returns the client's weights.
func (FedFomo) Personal(_ *fl.Client, state *fomoClient, _ fl.Each[nn.Weights]) nn.Weights {
	return state.Own
}
