package algo

import (
	"errors"
	"slices"

	"gonum.org/v1/gonum/mat"

	"github.com/starling/starling/fl"
	"github.com/starling/starling/nn"
)

func init() { fl.Register("flexlora", FlexLoRA{}) }

// FlexLoRA averages the clients' products B·A, and factors the mean by its singular value decomposition U·S·Vᵀ into
// B = U·S and A = Vᵀ. A client receives as many leading components as its rank.
type FlexLoRA struct {
	AdapterAveraging
	ClientRanks
}

// About describes the algorithm.
func (FlexLoRA) About() fl.About {
	return fl.About{
		Summary: "The mean of the clients' products B·A is truncated by SVD to each client's rank.",
		Paper:   "Bai et al., NeurIPS 2024",
		Differences: "The global model keeps as many components as the model's rank, which no client's may exceed. " +
			"Every rank has the model's scale, where the authors' code divides one alpha by each client's rank. A classifier's head is averaged.",
		Needs: fl.NeedsAdapters,
	}
}

// Init assigns the ranks, and sorts the components of initial adapters that have been trained before.
func (a FlexLoRA) Init(s *fl.Server) rankTable {
	ranks, modelRank := a.assignRanks(s), 0
	if ranks == nil {
		return nil
	}
	for _, adapter := range listAdapters(s.Net(), s.Model) {
		modelRank = max(modelRank, getRank(adapter, s.Model))
	}
	if largest := slices.Max(ranks); largest > modelRank {
		s.Refuse("algorithm.ranks", "found %d, but the global adapters have rank %d; set model.lora.rank to the largest rank", largest, modelRank)
	}
	if selectFactors(s.Net(), s.Model, nn.Adapter.B).Norm() > 0 {
		setLeadingComponents(s, []fl.Mean{{Value: s.Model.Clone(), Weight: 1}})
	}
	return ranks
}

// Send truncates the global adapters to the client's rank.
func (FlexLoRA) Send(s *fl.Server, ranks *rankTable, to fl.ID) nn.Weights {
	parts := []nn.Weights{s.Model}
	for _, adapter := range listAdapters(s.Net(), s.Model) {
		if rank := ranks.get(to); rank > 0 && rank < getRank(adapter, s.Model) {
			parts = append(parts, resizeAdapter(adapter, s.Model, rank))
		}
	}
	return nn.Join(parts...)
}

// Local trains a copy of the message.
func (a FlexLoRA) Local(c *fl.Client, _ *fl.None, global nn.Weights) adapterReply {
	return a.newReply(c, splitModel{Trained: global}.fit(c))
}

// Merge averages the head, and factors the mean of the products.
func (FlexLoRA) Merge(s *fl.Server, _ *rankTable, total adapterReply) {
	s.Model.Set(total.Rest.Value)
	setLeadingComponents(s, total.Adapters.Values())
}

// setLeadingComponents sets the global adapters to the truncated SVD of the replies' mean product. Beyond the rank of
// that product, B is zero and A keeps its rows, so that a client can still train them.
func setLeadingComponents(s *fl.Server, replies []fl.Mean) {
	adapters := listAdapters(s.Net(), s.Model)
	s.Parallel(len(adapters), func(i int) {
		left, right := factorProduct(stackAdapters(adapters[i], replies))
		a, b := s.Model.Tensor(adapters[i].A()), s.Model.Tensor(adapters[i].B())
		rank, inputCount := a.Shape[0], a.Shape[1]
		clear(b.Data)
		for k := range min(rank, left.RawMatrix().Cols) {
			for input := range inputCount {
				a.Data[k*inputCount+input] = float32(right.At(input, k))
			}
			for output := range b.Shape[0] {
				b.Data[output*rank+k] = float32(left.At(output, k))
			}
		}
	})
}

// factorProduct returns U·S and V of the thin SVD of b·a. It forms that product only if it is smaller than its factors.
func factorProduct(b, a *mat.Dense) (left, right *mat.Dense) {
	var core mat.Dense
	if rank, inputCount := a.Dims(); rank >= min(inputCount, b.RawMatrix().Rows) {
		core.Mul(b, a)
		return decompose(&core)
	}
	coordinates, basis := decompose(a)
	core.Mul(b, coordinates)
	left, rotation := decompose(&core)
	right = new(mat.Dense)
	right.Mul(basis, rotation)
	return left, right
}

// decompose returns U·S and V of the thin SVD of m.
func decompose(m *mat.Dense) (left, right *mat.Dense) {
	var svd mat.SVD
	if !svd.Factorize(m, mat.SVDThin) {
		panic(errors.New("the singular value decomposition of an adapter did not converge"))
	}
	left, right = new(mat.Dense), new(mat.Dense)
	svd.UTo(left)
	svd.VTo(right)
	values := svd.Values(nil)
	left.Apply(func(_, column int, x float64) float64 { return x * values[column] }, left)
	return left, right
}
