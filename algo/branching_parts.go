package algo

import (
	"slices"

	"github.com/starling/starling/fl"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/option"
)

// A Detector finds a round's anomalous updates for [Branching]. Its exported fields are its options.
type Detector interface {
	// Flag reports, for each update, whether it is anomalous. It is also called with none before the first round,
	// when it may call [fl.Server.Refuse].
	Flag(s *fl.Server, updates fl.Each[fl.Delta]) []bool
}

// A Grouping assigns flagged clients to branches for [Branching]. Its exported fields are its options.
type Grouping interface {
	// Nearest returns the index of the branch that a client should join, or -1. All arguments are differences from the
	// initial weights.
	Nearest(client nn.Weights, branches []nn.Weights) int
	// Group divides the other clients' updates, by index, into the members of new branches.
	Group(updates []nn.Weights) [][]int
}

// The detectors and groupings that an experiment file can name.
var (
	Detectors = option.NewRegistry[Detector]("detector")
	Groupings = option.NewRegistry[Grouping]("grouping")
)

func init() {
	Detectors.Register("cosine", CosineDetector{}, "Flags updates with a low cosine similarity to the round's unweighted mean.")
	Detectors.Register("listed", ListedDetector{}, "Flags the clients with the given ids.")
	Groupings.Register("density", DensityGrouping{}, "Clusters flagged clients with DBSCAN on the cosine distance of their updates.")
}

// CosineDetector flags an update that points away from the round's unweighted mean.
type CosineDetector struct {
	MinSimilarity float64 `range:"[-1,1]" doc:"An update whose cosine similarity with the round's unweighted mean is below this is anomalous."`
}

// Flag implements [Detector].
func (d CosineDetector) Flag(_ *fl.Server, updates fl.Each[fl.Delta]) []bool {
	equal := updates.Values()
	for i := range equal {
		equal[i].Weight = 1
	}
	mean, flags := fl.Average(equal...).Value, make([]bool, len(updates))
	for i, u := range equal {
		flags[i] = u.Value.Cosine(mean) < d.MinSimilarity
	}
	return flags
}

// ListedDetector flags the clients with the given ids.
type ListedDetector struct {
	Suspects []string `required:"" doc:"The ids of the anomalous clients."`
}

// Flag implements [Detector].
func (d ListedDetector) Flag(s *fl.Server, updates fl.Each[fl.Delta]) []bool {
	suspects, err := s.Clients().Cohort(d.Suspects)
	if err != nil {
		s.Refuse("algorithm.suspects", "%w", err)
	}
	flags := make([]bool, len(updates))
	for i, u := range updates {
		flags[i] = slices.Contains(suspects, u.ID)
	}
	return flags
}

// DensityGrouping clusters with DBSCAN on the cosine distance.
type DensityGrouping struct {
	Threshold  *float64 `default:"0.1" range:"[0,2]" doc:"Maximum cosine distance to a branch or to a neighbor (DBSCAN's eps)."`
	MinCluster int      `default:"3" range:"[1,inf)" doc:"Minimum number of neighbors of a core point, including itself (DBSCAN's min_samples)."`
}

// Nearest implements [Grouping].
func (g DensityGrouping) Nearest(client nn.Weights, branches []nn.Weights) int {
	nearest, minDistance := -1, *g.Threshold
	for b, branch := range slices.Backward(branches) { // so that the first wins a tie
		if distance := 1 - client.Cosine(branch); distance <= minDistance {
			nearest, minDistance = b, distance
		}
	}
	return nearest
}

// Group implements [Grouping]. All noise is one group, which comes first; the clusters follow by lowest member.
func (g DensityGrouping) Group(updates []nn.Weights) (groups [][]int) {
	neighbors := make([][]int, len(updates))
	for i := range updates {
		neighbors[i] = append(neighbors[i], i)
		for j := range i {
			if 1-updates[i].Cosine(updates[j]) <= *g.Threshold {
				neighbors[i], neighbors[j] = append(neighbors[i], j), append(neighbors[j], i)
			}
		}
	}
	isAssigned := make([]bool, len(updates))
	for first := range updates {
		if isAssigned[first] || len(neighbors[first]) < g.MinCluster {
			continue
		}
		cluster := []int{first}
		isAssigned[first] = true
		for at := 0; at < len(cluster); at++ {
			for _, j := range neighbors[cluster[at]] {
				if !isAssigned[j] && len(neighbors[cluster[at]]) >= g.MinCluster {
					cluster, isAssigned[j] = append(cluster, j), true
				}
			}
		}
		groups = append(groups, cluster)
	}
	slices.SortFunc(groups, func(a, b []int) int { return slices.Min(a) - slices.Min(b) })
	var noise []int
	for i := range updates {
		if !isAssigned[i] {
			noise = append(noise, i)
		}
	}
	if noise != nil {
		groups = slices.Insert(groups, 0, noise)
	}
	return groups
}
