package algo

import (
	"slices"

	"gonum.org/v1/gonum/mat"

	"github.com/starling/starling/fl"
	"github.com/starling/starling/graph"
	"github.com/starling/starling/nn"
)

// A baseHistory counts the download of changes to the base weights. Their sum, each adapter's Δ, is a frozen part of
// the global model, so evaluation, checkpoints and exports have it.
type baseHistory struct {
	Ranks    [][]int       // by version and adapter: the total rank of the changes so far
	Versions map[fl.ID]int // that each client has
}

// newBaseHistory adds a zero Δ for each adapter to the global model.
func newBaseHistory(s *fl.Server) baseHistory {
	adapters := listAdapters(s.Net(), s.Model)
	deltas := nn.Declare(nn.Weights{}, s.Schema().Shape, func(nn.Tensor, nn.Init) {}, func(p nn.Params, _ graph.Value) {
		for _, a := range adapters {
			p.Declare(a.Delta(), nn.Frozen, nn.Init{}, s.Model.Tensor(a.B()).Shape[0], s.Model.Tensor(a.A()).Shape[1])
		}
	})
	s.Model = nn.Join(s.Model, deltas)
	return baseHistory{[][]int{make([]int, len(adapters))}, map[fl.ID]int{}}
}

// send returns each Δ, at the size of the factors that a client lacks, or of the dense matrix if that is smaller.
func (h *baseHistory) send(s *fl.Server, to fl.ID) fl.Cached {
	base := fl.Cached{Value: selectFactors(s.Net(), s.Model, nn.Adapter.Delta)}
	cached, latest := h.Ranks[h.Versions[to]], h.Ranks[len(h.Ranks)-1]
	for i, delta := range base.Value.Tensors() {
		base.Bytes += 4 * min((latest[i]-cached[i])*(delta.Shape[0]+delta.Shape[1]), len(delta.Data))
	}
	return base
}

// record notes that the cohort has the latest version, and adds the next.
func (h *baseHistory) record(s *fl.Server, getChangeRank func(nn.Adapter) int) {
	version := len(h.Ranks) - 1
	for _, id := range s.Cohort() {
		h.Versions[id] = version
	}
	ranks := slices.Clone(h.Ranks[version])
	for i, a := range listAdapters(s.Net(), s.Model) {
		ranks[i] += getChangeRank(a)
	}
	h.Ranks = append(h.Ranks, ranks)
}

// addToBase adds to each Δ the weighted mean of the replies' scaled products.
func addToBase(s *fl.Server, replies []fl.Mean) {
	adapters := listAdapters(s.Net(), s.Model)
	s.Parallel(len(adapters), func(i int) {
		var change mat.Dense
		change.Mul(stackAdapters(adapters[i], replies))
		delta := s.Model.Tensor(adapters[i].Delta()).Data
		for j, x := range change.RawMatrix().Data {
			delta[j] += float32(adapters[i].Scale * x)
		}
	})
}
