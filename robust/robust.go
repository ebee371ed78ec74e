// Package robust provides Byzantine-robust aggregators.
//
// Each is an [fl.Rule], and importing the package registers it under the name that an experiment file uses. An
// aggregator treats all trained tensors as one vector, uses every core, and breaks ties by the lowest client id.
package robust

import (
	"math"
	"slices"

	"github.com/starling/starling/fl"
	"github.com/starling/starling/internal/engine/cpu/kernel"
	"github.com/starling/starling/nn"
)

func init() {
	fl.Rules.Register("median", Median{}, "Coordinate-wise median (Yin et al. 2018).")
	fl.Rules.Register("trimmed-mean", TrimmedMean{}, "Coordinate-wise mean without the lowest and highest values (Yin et al. 2018).")
	fl.Rules.Register("krum", Krum{}, "Selects the update that is closest to its nearest neighbors (Blanchard et al. 2017).")
	fl.Rules.Register("multi-krum", MultiKrum{}, "Weighted mean of the updates with the best Krum scores (Blanchard et al. 2017).")
	fl.Rules.Register("bulyan", Bulyan{}, "Iterated Krum, then a coordinate-wise mean around the median (El Mhamdi et al. 2018).")
	fl.Rules.Register("geometric-median", GeometricMedian{}, "Weighted geometric median by smoothed Weiszfeld iterations (RFA, Pillutla et al. 2022).")
	fl.Rules.Register("norm-clip", NormClip{}, "Weighted mean of the updates, each clipped to a maximum L2 norm (Sun et al. 2019).")
}

// unweighted is embedded in the aggregators that count every update equally.
type unweighted struct{}

// IgnoresWeights returns true.
func (unweighted) IgnoresWeights() bool { return true }

// A span is a contiguous range of one tensor.
type span struct{ tensor, from, to int }

func (sp span) slice(w nn.Weights) []float32 { return w.Tensors()[sp.tensor].Data[sp.from:sp.to] }

// maxShards is enough to keep 64 cores busy.
const maxShards = 64

// splitIntoShards splits w into spans of at most width values, and distributes those over at most n tasks. The split
// depends only on the arguments, so a sum over it is deterministic.
func splitIntoShards(w nn.Weights, width, n int) [][]span {
	var spans []span
	for i, t := range w.Tensors() {
		for from := 0; from < len(t.Data); from += width {
			spans = append(spans, span{i, from, min(from+width, len(t.Data))})
		}
	}
	tasks := make([][]span, min(n, len(spans)))
	for i := range tasks {
		tasks[i] = spans[i*len(spans)/len(tasks) : (i+1)*len(spans)/len(tasks)]
	}
	return tasks
}

// weightedMean returns Σ aₖΔₖ / total, where aₖ is the update's weight. It sums in float64, which no update can overflow.
func weightedMean(s *fl.Server, updates []fl.Delta, total float64) nn.Weights {
	const width = 2048
	out := updates[0].Value.Zeros()
	tasks := splitIntoShards(out, width, maxShards)
	s.Parallel(len(tasks), func(i int) {
		sum := make([]float64, width)
		for _, sp := range tasks[i] {
			for _, d := range updates {
				kernel.AddScaledWide(sum[:sp.to-sp.from], d.Weight/total, sp.slice(d.Value))
			}
			flushSum(sp.slice(out), sum)
		}
	})
	return out
}

// flushSum rounds sum into dst, and clears sum.
func flushSum(dst []float32, sum []float64) {
	for i := range dst {
		dst[i], sum[i] = float32(sum[i]), 0
	}
}

func totalWeight(updates []fl.Delta) (sum float64) {
	for _, d := range updates {
		sum += d.Weight
	}
	return sum
}

// GeometricMedian approximates the point with the minimum weighted sum of distances to the updates, by smoothed
// Weiszfeld steps from their mean (Pillutla, Kakade and Harchaoui 2022).
type GeometricMedian struct {
	Iterations int     `default:"3" range:"[1,inf)" doc:"Number of Weiszfeld iterations."`
	Nu         float64 `default:"1e-6" range:"(0,inf)" doc:"Smoothing term: the minimum distance that a weight is divided by."`
}

// Combine implements [fl.Rule].
func (g GeometricMedian) Combine(s *fl.Server, updates []fl.Delta) nn.Weights {
	u, reweighted := weightedMean(s, updates, totalWeight(updates)), slices.Clone(updates)
	for range g.Iterations {
		s.Parallel(len(updates), func(k int) {
			reweighted[k].Weight = updates[k].Weight / max(g.Nu, math.Sqrt(squaredDistance(updates[k].Value, u)))
		})
		u = weightedMean(s, reweighted, totalWeight(reweighted))
	}
	return u
}

// NormClip clips each update to MaxNorm before the mean (Sun et al. 2019).
type NormClip struct {
	MaxNorm float64 `default:"1" range:"(0,inf)" doc:"Maximum L2 norm of an update."`
}

// Combine implements [fl.Rule].
func (c NormClip) Combine(s *fl.Server, updates []fl.Delta) nn.Weights {
	clipped := slices.Clone(updates)
	s.Parallel(len(updates), func(k int) { clipped[k].Weight /= max(1, updates[k].Value.Norm()/c.MaxNorm) })
	return weightedMean(s, clipped, totalWeight(updates))
}
