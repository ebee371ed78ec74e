package algo

import (
	"fmt"

	"github.com/starling/starling/fl"
	"github.com/starling/starling/nn"
)

func init() { fl.Register("branching", Branching{}) }

// Branching keeps several models, so that anomalous clients cannot corrupt the main one. A flagged client moves to a
// branch permanently; a branch aggregates the updates of its members and of the normal clients.
type Branching struct {
	Weighting   fl.Weighting `default:"examples" oneof:"examples uniform sqrt" doc:"A client's weight in a mean."`
	Detector    Detector     `yaml:"detector,inline" default:"cosine" doc:"The detector of anomalous updates."`
	Grouping    Grouping     `yaml:"grouping,inline" default:"density" doc:"How flagged clients are assigned to branches."`
	Combine     fl.Rule      `default:"mean" doc:"The aggregator of each model's updates."`
	MaxBranches int          `range:"[0,inf)" doc:"Maximum number of models, including the main one; 0 for no limit. Updates that would exceed it are discarded."`
}

type (
	branchState struct {
		Branches []nn.Weights  // models 1, 2, ...; model 0 is the global model
		Of       map[fl.ID]int // the index of each client's model
	}
	branchDown struct {
		Model  nn.Weights
		Branch int
	}
)

// About describes the algorithm.
func (Branching) About() fl.About {
	return fl.About{
		Summary: "Clients with anomalous updates are moved to branches of the main model.",
		Paper:   "fl-simulation's multi-model aggregation",
		Differences: "A branch is compared by its exact difference from the initial weights; upstream's running summaries count " +
			"some updates twice. A round with no normal client leaves the main model as it is. Branches are never merged or evicted.",
	}
}

// Init starts without branches, and lets the detector check its options.
func (a Branching) Init(s *fl.Server) branchState {
	a.Detector.Flag(s, nil)
	s.CheckWeighting(a.Combine, a.Weighting)
	s.ReserveMemory(a.MaxBranches)
	return branchState{Of: map[fl.ID]int{}}
}

// Send sends the client's model.
func (Branching) Send(s *fl.Server, state *branchState, to fl.ID) branchDown {
	models := append([]nn.Weights{s.Model}, state.Branches...)
	return branchDown{models[state.Of[to]], state.Of[to]}
}

// Local trains that model.
func (a Branching) Local(c *fl.Client, _ *fl.None, in branchDown) fl.Each[fl.Delta] {
	w := c.Copy(in.Model)
	c.Fit(w)
	return fl.Mine(c, fl.Delta{Value: w.Sub(in.Model), Weight: a.Weighting.Of(c.Size())})
}

// Merge assigns the newly flagged clients to branches, and then updates each model that has a member in the cohort.
func (a Branching) Merge(s *fl.Server, state *branchState, updates fl.Each[fl.Delta]) {
	var normal []fl.Delta
	var flagged fl.Each[fl.Delta]
	flags := a.Detector.Flag(s, updates)
	if len(flags) != len(updates) {
		panic(fmt.Errorf("the detector returned %d flags for %d updates", len(flags), len(updates)))
	}
	for i, anomalous := range flags {
		switch u := updates[i]; {
		case state.Of[u.ID] > 0:
		case anomalous:
			flagged = append(flagged, u)
		default:
			normal = append(normal, u.Value)
		}
	}
	a.assignBranches(s, state, flagged)

	members := make([][]fl.Delta, len(state.Branches)+1)
	for _, u := range updates {
		members[state.Of[u.ID]] = append(members[state.Of[u.ID]], u.Value)
	}
	for b, branch := range state.Branches {
		if own := members[b+1]; len(own) > 0 {
			branch.Add(s.Combine(a.Combine, append(own, normal...)...).Value)
		}
	}
	s.Apply(s.Combine(a.Combine, normal...).Value)
}

// assignBranches assigns each flagged client to the branch with the most similar displacement from the initial weights,
// or else to a new branch of similar clients.
func (a Branching) assignBranches(s *fl.Server, state *branchState, flagged fl.Each[fl.Delta]) {
	if len(flagged) == 0 {
		return
	}
	displacements := make([]nn.Weights, len(state.Branches))
	for b, branch := range state.Branches {
		displacements[b] = branch.Clone().Sub(s.Initial())
	}
	var ids []fl.ID
	var rest []nn.Weights
	for _, u := range flagged {
		if b := a.Grouping.Nearest(s.Model.Clone().Add(u.Value.Value).Sub(s.Initial()), displacements); b >= 0 {
			state.Of[u.ID] = b + 1
		} else {
			ids, rest = append(ids, u.ID), append(rest, u.Value.Value)
		}
	}
	for _, group := range a.Grouping.Group(rest) {
		if a.MaxBranches > 0 && len(state.Branches)+1 >= a.MaxBranches {
			return
		}
		if a.MaxBranches == 0 {
			s.ReserveMemory(1) // without a limit, memory is reserved for each new branch
		}
		state.Branches = append(state.Branches, s.Model.Clone())
		for _, i := range group {
			state.Of[ids[i]] = len(state.Branches)
		}
	}
}

// Personal returns the client's model.
func (Branching) Personal(_ *fl.Client, _ *fl.None, in branchDown) nn.Weights { return in.Model }

// Report returns the index of the client's model.
func (Branching) Report(_ *fl.Client, _ *fl.None, in branchDown) map[string]float64 {
	return map[string]float64{"branch": float64(in.Branch)}
}
