package robust

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/starling/starling/fl"
	"github.com/starling/starling/nn"
)

// Krum selects the update that is closest to its neighbors (Blanchard et al. 2017). Of n updates, its score is the
// sum of squared distances to the n − f − 2 nearest others, and at least one.
type Krum struct {
	unweighted
	pairwise
	Byzantine *int `default:"1" range:"[0,inf)" doc:"Number of Byzantine updates to tolerate in a round."`
}

// Combine implements [fl.Rule].
func (k Krum) Combine(s *fl.Server, updates []fl.Delta) nn.Weights {
	return MultiKrum{Byzantine: k.Byzantine, Keep: 1}.Combine(s, updates)
}

// Advise warns if there are too few updates for the guarantee.
func (k Krum) Advise(n int) string { return formatToleranceWarning("krum", n, *k.Byzantine, 2) }

// Advise warns if there are too few updates for the guarantee.
func (m MultiKrum) Advise(n int) string {
	return formatToleranceWarning("multi-krum", n, *m.Byzantine, 2)
}

// CheckUpdateCount returns an error if none of n updates would be excluded.
func (m MultiKrum) CheckUpdateCount(n int) error {
	if m.Keep < n {
		return nil
	}
	return fmt.Errorf("multi-krum keeps all of %d updates, so it is the plain mean; lower keep, raise sampling.clients, or remove the aggregator", n)
}

// Advise warns if there are too few updates, so that f is lowered.
func (b Bulyan) Advise(n int) string { return formatToleranceWarning("bulyan", n, *b.Byzantine, 4) }

func formatToleranceWarning(rule string, n, f, each int) string {
	if n >= each*f+3 {
		return ""
	}
	return fmt.Sprintf("%s needs %d updates a round to tolerate %d Byzantine ones; with %d it tolerates %d", rule, each*f+3, f, n, max(n-3, 0)/each)
}

// MultiKrum takes the weighted mean of the updates with the best [Krum] scores.
type MultiKrum struct {
	pairwise
	Byzantine *int `default:"1" range:"[0,inf)" doc:"Number of Byzantine updates to tolerate in a round."`
	Keep      int  `range:"[1,inf)" doc:"Number of updates to average; by default, all but byzantine."`
}

// Combine implements [fl.Rule].
func (m MultiKrum) Combine(s *fl.Server, updates []fl.Delta) nn.Weights {
	n := len(updates)
	keep := min(cmp.Or(m.Keep, max(1, n-*m.Byzantine)), n)
	best := selectUpdates(updates, newCandidateSet(s, updates).rank(s, *m.Byzantine)[:keep])
	return weightedMean(s, best, totalWeight(best))
}

// IgnoresWeights reports whether Keep is 1, so that nothing is averaged.
func (m MultiKrum) IgnoresWeights() bool { return m.Keep == 1 }

// Bulyan selects n − 2f updates by [Krum], one at a time, and then averages each coordinate's n − 4f values that are
// nearest their median (El Mhamdi, Guerraoui and Rouault 2018). A round with fewer than 4f + 3 updates lowers f to fit.
type Bulyan struct {
	unweighted
	pairwise
	Byzantine *int `default:"1" range:"[0,inf)" doc:"Number of Byzantine updates to tolerate; a round needs four times as many, plus 3."`
}

// Combine implements [fl.Rule].
func (b Bulyan) Combine(s *fl.Server, updates []fl.Delta) nn.Weights {
	n := len(updates)
	f := min(*b.Byzantine, max(0, (n-3)/4))
	remaining, picks := newCandidateSet(s, updates), make([]int, n-2*f)
	for i := range picks {
		picks[i] = remaining.rank(s, f)[0]
		remaining.isRemoved[picks[i]] = true
	}
	return meanAroundMedian(s, selectUpdates(updates, picks), n-4*f)
}

// pairwise is embedded in the aggregators that compute all pairwise distances.
type pairwise struct{}

// EstimateBytes returns the scratch memory of Combine for n updates. It is three n×n tables: the partial sums of the
// Gram matrix, the squared distances and the sorted neighbors.
func (pairwise) EstimateBytes(n, weightCount int) float64 {
	return float64(n) * float64(n) * float64(8*countGramShards(n, weightCount)+8+4)
}

// selectUpdates returns the updates at the given indices, in id order.
func selectUpdates(updates []fl.Delta, indices []int) (picked []fl.Delta) {
	for _, k := range slices.Sorted(slices.Values(indices)) {
		picked = append(picked, updates[k])
	}
	return picked
}

// A candidateSet holds the candidates for selection by Krum.
type candidateSet struct {
	squares   [][]float64 // the squared pairwise distances
	nearest   [][]int32   // for each update, the others by increasing distance
	isRemoved []bool
}

func newCandidateSet(s *fl.Server, updates []fl.Delta) candidateSet {
	n := len(updates)
	f := candidateSet{squaredDistances(s, updates), make([][]int32, n), make([]bool, n)}
	s.Parallel(n, func(i int) {
		others := make([]int32, 0, n-1)
		for j := range n {
			if j != i {
				others = append(others, int32(j))
			}
		}
		slices.SortFunc(others, func(a, b int32) int { return cmp.Compare(f.squares[i][a], f.squares[i][b]) })
		f.nearest[i] = others
	})
	return f
}

// rank returns the indices of the remaining updates, from the best score to the worst.
func (f candidateSet) rank(s *fl.Server, byzantine int) (remaining []int) {
	for k, out := range f.isRemoved {
		if !out {
			remaining = append(remaining, k)
		}
	}
	scores := make([]float64, len(f.isRemoved))
	s.Parallel(len(remaining), func(i int) {
		k, neighborCount, score := remaining[i], max(1, len(remaining)-byzantine-2), 0.0
		for _, j := range f.nearest[k] {
			if neighborCount > 0 && !f.isRemoved[j] {
				score += f.squares[k][j]
				neighborCount--
			}
		}
		scores[k] = score
	})
	slices.SortStableFunc(remaining, func(a, b int) int { return cmp.Compare(scores[a], scores[b]) })
	return remaining
}
