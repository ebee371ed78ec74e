package fl

import (
	"fmt"
	"reflect"
	"slices"

	"github.com/starling/starling/nn"
	"github.com/starling/starling/option"
)

// An Incentive rewards the clients of each round. Its exported fields are its options.
type Incentive interface {
	// Rewards names the running totals that it adds to.
	Rewards() []string
	// ReadsUpdates reports whether it needs a contribution's Update and Change. The simulator then holds all of a
	// round's updates in memory.
	ReadsUpdates() bool
	// Settle returns what a client earns, one amount for each of Rewards.
	Settle(Contribution) []float64
}

// A Contribution is one client's part in a round.
type Contribution struct {
	Round    int
	Client   string
	Examples int
	Update   nn.Weights // the client's
	Change   nn.Weights // of the global model
}

// Incentives holds the incentives that an experiment file can name.
var Incentives = option.NewRegistry[Incentive]("incentive")

func init() {
	Incentives.Register("participation", Participation{}, "Counts each client's updates and training examples.")
	Incentives.Register("similarity", Similarity{}, "Rewards the cosine similarity between a client's update and the change of the global model.")
}

// Participation counts a client's updates, and the training examples behind them.
type Participation struct{}

// Rewards implements [Incentive].
func (Participation) Rewards() []string { return []string{"num_updates", "num_examples"} }

// ReadsUpdates implements [Incentive].
func (Participation) ReadsUpdates() bool { return false }

// Settle implements [Incentive].
func (Participation) Settle(c Contribution) []float64 { return []float64{1, float64(c.Examples)} }

// Similarity rewards the cosine between a client's update and the change of the global model.
type Similarity struct{}

// Rewards implements [Incentive].
func (Similarity) Rewards() []string { return []string{"similarity"} }

// ReadsUpdates implements [Incentive].
func (Similarity) ReadsUpdates() bool { return true }

// Settle implements [Incentive].
func (Similarity) Settle(c Contribution) []float64 { return []float64{c.Update.Cosine(c.Change)} }

// accumulateRewards adds a round's rewards to the reward totals. before is the global model at the start of the round.
func (s *runState) accumulateRewards(cohort []ID, updates Each[Delta], before nn.Weights) {
	if len(s.config.Incentives) == 0 {
		return
	}
	change := before.Scale(-1).Add(s.server.Model)
	for i, id := range cohort {
		c := Contribution{Round: s.server.round, Client: s.roster.Name(id), Examples: s.roster.Size(id), Change: change}
		if len(updates) > 0 {
			c.Update = updates[i].Value.Value
		}
		if s.progress.Ledger[id] == nil {
			s.progress.Ledger[id] = map[string]float64{}
		}
		for _, incentive := range s.config.Incentives {
			names, amounts := incentive.Rewards(), incentive.Settle(c)
			if len(amounts) != len(names) || inspect(reflect.ValueOf(amounts)).NonFinite != "" {
				panic(fmt.Errorf("incentive %T returned %v; it must give a finite amount for each of %v", incentive, amounts, names))
			}
			for j, name := range names {
				s.progress.Ledger[id][name] += amounts[j]
			}
		}
	}
}

// listRewards returns every client's totals, by name.
func (s *runState) listRewards() map[string]map[string]float64 {
	if len(s.config.Incentives) == 0 {
		return nil
	}
	all := make(map[string]map[string]float64, s.roster.Len())
	for id := range ID(s.roster.Len()) {
		totals := map[string]float64{}
		for _, incentive := range s.config.Incentives {
			for _, name := range incentive.Rewards() {
				totals[name] = s.progress.Ledger[id][name]
			}
		}
		all[s.roster.Name(id)] = totals
	}
	return all
}

func (c *Config) rewardsUpdates() bool {
	return slices.ContainsFunc(c.Incentives, Incentive.ReadsUpdates)
}
