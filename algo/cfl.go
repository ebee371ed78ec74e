package algo

import (
	"maps"
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"

	"github.com/starling/starling/fl"
	"github.com/starling/starling/nn"
)

func init() { fl.Register("cfl", CFL{}) }

// CFL is clustered federated learning. Each cluster runs FedAvg. One whose mean update is small while some client's is
// large splits in two, by complete linkage on the cosine similarities of the updates.
type CFL struct {
	Eps1                 float64      `yaml:"eps_1" default:"0.4" range:"(0,inf)" doc:"A cluster splits only if the norm of its mean update is below this."`
	Eps2                 *float64     `yaml:"eps_2" default:"1.6" range:"[0,inf)" doc:"A cluster splits only if the norm of some client's update is above this."`
	MinClusterSize       int          `default:"2" range:"[1,inf)" doc:"A cluster splits only if more clients than this report in it."`
	StartClusteringRound *int         `default:"20" range:"[0,inf)" doc:"Number of rounds before a cluster may split."`
	Weighting            fl.Weighting `default:"uniform" oneof:"examples uniform sqrt" doc:"A client's weight in a mean."`
}

type (
	cflState struct {
		Models   []nn.Weights
		Clusters map[fl.ID]int // without the clients that have not reported since their cluster split
	}
	cflDown struct {
		Candidates []nn.Weights
		FirstIndex int // the cluster of Candidates[0]
	}
	cflUp struct {
		Cluster int
		Update  fl.Delta
	}
)

// About describes the algorithm.
func (CFL) About() fl.About {
	return fl.About{
		Summary: "A cluster of clients splits in two when their updates disagree, and each cluster has its own model.",
		Paper:   "Sattler, Müller and Samek, IEEE TNNLS 2021",
		Differences: "The split criterion, the linkage and the unweighted mean are those of the authors' code; weighting: examples is the paper. " +
			"A split keeps the clients' ids, which the authors' code and FL-bench replace by indices within the cluster. A client that is new, " +
			"or was absent from its cluster's split, joins the cluster with the lowest loss on its data. The thresholds depend on the model " +
			"and the learning rate: choose them from logs.mean_norm and logs.max_norm.",
		Needs: fl.NeedsExamples,
	}
}

// Init starts with one cluster, and no global model.
func (CFL) Init(s *fl.Server) cflState {
	state := cflState{Models: []nn.Weights{s.Model}, Clusters: map[fl.ID]int{}}
	s.Model = nn.Weights{}
	return state
}

// Send sends the model of the client's cluster, or all models if it has none.
func (CFL) Send(_ *fl.Server, state *cflState, to fl.ID) cflDown {
	if cluster, ok := state.Clusters[to]; ok {
		return cflDown{state.Models[cluster : cluster+1], cluster}
	}
	return cflDown{Candidates: state.Models}
}

// selectModel returns the client's cluster and its model.
func (in cflDown) selectModel(c *fl.Client) (cluster int, model nn.Weights) {
	index := 0
	if len(in.Candidates) > 1 {
		index = selectBestModel(c, in.Candidates)
	}
	return in.FirstIndex + index, in.Candidates[index]
}

// Local trains the cluster's model.
func (a CFL) Local(c *fl.Client, _ *fl.None, in cflDown) fl.Each[cflUp] {
	cluster, model := in.selectModel(c)
	w := c.Copy(model)
	c.Fit(w)
	return fl.Mine(c, cflUp{cluster, fl.Delta{Value: w.Sub(model), Weight: a.Weighting.Of(c.Size())}})
}

// Merge splits the clusters that meet the criterion, and adds to each model the mean update of its clients.
func (a CFL) Merge(s *fl.Server, state *cflState, reports fl.Each[cflUp]) {
	byCluster := make([]fl.Each[fl.Delta], len(state.Models))
	for _, r := range reports {
		byCluster[r.Value.Cluster] = append(byCluster[r.Value.Cluster], fl.From[fl.Delta]{ID: r.ID, Value: r.Value.Update})
	}
	for cluster, members := range byCluster {
		if len(members) == 0 {
			continue
		}
		mean, maxNorm := fl.Average(members.Values()...).Value, 0.0
		for _, member := range members {
			maxNorm = max(maxNorm, member.Value.Value.Norm())
		}
		meanNorm := mean.Norm()
		s.Log("mean_norm", meanNorm)
		s.Log("max_norm", maxNorm)
		if s.Round() <= *a.StartClusteringRound || len(members) <= a.MinClusterSize || meanNorm >= a.Eps1 || maxNorm <= *a.Eps2 {
			state.updateCluster(cluster, members, mean)
			continue
		}
		maps.DeleteFunc(state.Clusters, func(_ fl.ID, index int) bool { return index == cluster })
		state.Models = append(state.Models, state.Models[cluster].Clone())
		first, second := splitByCosine(s, members)
		state.updateCluster(cluster, first, fl.Average(first.Values()...).Value)
		state.updateCluster(len(state.Models)-1, second, fl.Average(second.Values()...).Value)
	}
	s.Log("clusters", float64(len(state.Models)))
}

func (state *cflState) updateCluster(cluster int, members fl.Each[fl.Delta], mean nn.Weights) {
	state.Models[cluster].Add(mean)
	for _, member := range members {
		state.Clusters[member.ID] = cluster
	}
}

// Personal returns the model of the client's cluster.
func (CFL) Personal(c *fl.Client, _ *fl.None, in cflDown) nn.Weights {
	_, model := in.selectModel(c)
	return model
}

// Report gives the index of the client's cluster.
func (CFL) Report(c *fl.Client, _ *fl.None, in cflDown) map[string]float64 {
	cluster, _ := in.selectModel(c)
	return map[string]float64{"cluster": float64(cluster)}
}

// splitByCosine returns the two top clusters of complete linkage. The first has members[0].
func splitByCosine(s *fl.Server, members fl.Each[fl.Delta]) (first, second fl.Each[fl.Delta]) {
	similarities := computePairwise(s, len(members), func(i, j int) float64 { return members[i].Value.Value.Cosine(members[j].Value.Value) })
	for i, label := range clusterCompleteLinkage(similarities) {
		if label == 0 {
			first = append(first, members[i])
		} else {
			second = append(second, members[i])
		}
	}
	return first, second
}

// clusterCompleteLinkage merges n items into two clusters in O(n²), by the nearest-neighbor chain algorithm. It labels
// each item by the lowest index in its cluster, and overwrites similarities.
func clusterCompleteLinkage(similarities [][]float64) (labels []int) {
	for i, row := range similarities {
		labels, row[i] = append(labels, i), math.Inf(-1)
	}
	var chain []int
	for clusterCount := len(labels); clusterCount > 2; {
		if len(chain) == 0 {
			chain = append(chain, 0)
		}
		last := len(chain) - 1
		row := similarities[chain[last]]
		if nearest := floats.MaxIdx(row); last == 0 || row[nearest] > row[chain[last-1]] {
			chain = append(chain, nearest)
			continue
		}
		kept, merged := slices.Min(chain[last-1:]), slices.Max(chain[last-1:])
		for i := range labels {
			similarity := min(similarities[kept][i], similarities[merged][i])
			similarities[kept][i], similarities[i][kept], similarities[i][merged] = similarity, similarity, math.Inf(-1)
			if labels[i] == merged {
				labels[i] = kept
			}
		}
		chain, clusterCount = chain[:last-1], clusterCount-1
	}
	return labels
}
