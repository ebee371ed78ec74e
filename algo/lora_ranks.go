package algo

import (
	"maps"
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"

	"github.com/starling/starling/fl"
	"github.com/starling/starling/option"
)

// ClientRanks is embedded in an algorithm whose clients have adapters of different ranks.
type ClientRanks struct {
	Ranks  Ranks     `doc:"The clients' LoRA ranks: a list, which repeats over the clients in order, or a map from client ids. Default: the model's rank."`
	Shares []float64 `doc:"The fraction of the clients, drawn at random, that has each rank of the list."`
}

// Ranks are LoRA ranks, in one of two forms.
type Ranks struct {
	List     []int
	ByClient map[string]int
}

// Forms implements [option.Union].
func (r *Ranks) Forms() []any { return []any{&r.List, &r.ByClient} }

// Validate checks that the options are compatible.
func (r ClientRanks) Validate() error {
	const maxRank = 1 << 12
	for _, rank := range slices.Concat(r.Ranks.List, slices.Sorted(maps.Values(r.Ranks.ByClient))) {
		if rank < 1 || rank > maxRank {
			return option.Errorf("ranks", "found %d; expected an integer from 1 to %d", rank, maxRank)
		}
	}
	switch {
	case len(r.Shares) == 0:
	case len(r.Shares) != len(r.Ranks.List):
		return option.Errorf("shares", "has %d fractions, so ranks must be a list of as many", len(r.Shares))
	case slices.Min(r.Shares) <= 0 || !(math.Abs(floats.Sum(r.Shares)-1) <= 0.011): // which allows thirds as 0.33
		return option.Errorf("shares", "found %v; expected positive fractions that sum to 1", r.Shares)
	}
	return nil
}

// A rankTable holds each client's rank, or 0 for the model's. It is empty if all clients have that.
type rankTable []int

func (t rankTable) get(id fl.ID) int {
	if int(id) >= len(t) {
		return 0
	}
	return t[id]
}

func (r ClientRanks) assignRanks(s *fl.Server) rankTable {
	list, clients := r.Ranks.List, s.Clients()
	if len(list)+len(r.Ranks.ByClient) == 0 {
		return nil
	}
	ranks := make(rankTable, clients.Len())
	switch {
	case len(list) > len(ranks) && !clients.IsSample():
		s.Refuse("algorithm.ranks", "has %d ranks, but only %d clients train", len(list), len(ranks))
	case len(r.Shares) > 0:
		start, cumulative := 0, floats.CumSum(make([]float64, len(list)), r.Shares)
		for i, rank := range list {
			end := int(math.Round(cumulative[i] / cumulative[len(list)-1] * float64(len(ranks))))
			if end == start && !clients.IsSample() {
				s.Refuse("algorithm.shares", "%v of %d clients rounds to none, so no client has rank %d; raise that share, or remove it", r.Shares[i], len(ranks), rank)
			}
			for ; start < end; start++ {
				ranks[start] = rank
			}
		}
		s.Rand().Shuffle(len(ranks), func(i, j int) { ranks[i], ranks[j] = ranks[j], ranks[i] })
	case len(list) > 0:
		for id := range ranks {
			ranks[id] = list[id%len(list)]
		}
	case !clients.IsSample():
		names := slices.Sorted(maps.Keys(r.Ranks.ByClient))
		ids, err := clients.Cohort(names)
		if err != nil {
			s.Refuse("algorithm.ranks", "%v", err)
		}
		for i, id := range ids {
			ranks[id] = r.Ranks.ByClient[names[i]]
		}
	}
	return ranks
}
