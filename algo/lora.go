package algo

import (
	"slices"

	"gonum.org/v1/gonum/mat"

	"github.com/starling/starling/fl"
	"github.com/starling/starling/nn"
)

// listAdapters returns the adapters that model has, which omits those in model.frozen.
func listAdapters(net nn.Network, model nn.Weights) []nn.Adapter {
	return slices.DeleteFunc(slices.Clone(net.Adapters), func(a nn.Adapter) bool { return !model.Has(a.A()) })
}

// selectFactors returns a view of one tensor of each adapter, such as [nn.Adapter.A].
func selectFactors(net nn.Network, w nn.Weights, getName func(nn.Adapter) string) nn.Weights {
	isSelected := map[string]bool{}
	for _, a := range net.Adapters {
		isSelected[getName(a)] = true
	}
	return w.Filter(func(t nn.Spec) bool { return isSelected[t.Name] })
}

// selectAdapters returns a view of each adapter's A and B.
func selectAdapters(net nn.Network, w nn.Weights) nn.Weights {
	return nn.Join(selectFactors(net, w, nn.Adapter.A), selectFactors(net, w, nn.Adapter.B))
}

func getRank(a nn.Adapter, w nn.Weights) int { return w.Tensor(a.A()).Shape[0] }

func sumRanks(a nn.Adapter, replies []fl.Mean) (rank int) {
	for _, reply := range replies {
		rank += getRank(a, reply.Value)
	}
	return rank
}

// resizeAdapter returns a copy of an adapter's A and B, truncated or padded with zeros to a rank.
func resizeAdapter(adapter nn.Adapter, w nn.Weights, rank int) nn.Weights {
	resize := func(t nn.Tensor, rowCount, columnCount int) nn.Tensor {
		resized := nn.Tensor{Spec: t.Spec, Data: make([]float32, rowCount*columnCount)}
		for row := range min(rowCount, t.Shape[0]) {
			copy(resized.Data[row*columnCount:][:columnCount], t.Data[row*t.Shape[1]:][:t.Shape[1]])
		}
		resized.Shape = []int{rowCount, columnCount}
		return resized
	}
	a, b := w.Tensor(adapter.A()), w.Tensor(adapter.B())
	return nn.Of(resize(a, rank, a.Shape[1]), resize(b, b.Shape[0], rank))
}

// stackAdapters concatenates the replies' factors along the rank, so that b·a is the weighted mean of their products.
func stackAdapters(adapter nn.Adapter, replies []fl.Mean) (b, a *mat.Dense) {
	totalWeight := 0.0
	for _, reply := range replies {
		totalWeight += reply.Weight
	}
	first, totalRank := replies[0].Value, sumRanks(adapter, replies)
	outputCount, inputCount := first.Tensor(adapter.B()).Shape[0], first.Tensor(adapter.A()).Shape[1]
	b, a = mat.NewDense(outputCount, totalRank, nil), mat.NewDense(totalRank, inputCount, nil)
	offset := 0
	for _, reply := range replies {
		rank := getRank(adapter, reply.Value)
		for i, x := range reply.Value.Tensor(adapter.A()).Data {
			a.Set(offset+i/inputCount, i%inputCount, float64(x))
		}
		for i, x := range reply.Value.Tensor(adapter.B()).Data {
			b.Set(i/rank, offset+i%rank, reply.Weight/totalWeight*float64(x))
		}
		offset += rank
	}
	return b, a
}

// A splitModel is a message of the tensors that a client trains, and of the frozen ones that it only reads.
type splitModel struct {
	Trained nn.Weights
	Frozen  fl.Cached
}

// fit returns a trained copy of m.Trained.
func (m splitModel) fit(c *fl.Client) nn.Weights {
	w := c.Copy(m.Trained)
	c.Fit(nn.Join(w, m.Frozen.Value))
	return w
}

// AdapterAveraging is embedded in an algorithm whose server needs each client's adapters, to average their products.
type AdapterAveraging struct {
	Weighting fl.Weighting `default:"examples" oneof:"examples uniform sqrt" doc:"A client's weight in the mean: its training examples, 1, or their square root."`
}

type adapterReply struct {
	Adapters fl.Each[fl.Mean]
	Rest     fl.Mean // the other trained tensors, such as a classifier's head
}

func (a AdapterAveraging) newReply(c *fl.Client, trained nn.Weights) adapterReply {
	adapters, weight := selectAdapters(c.Net(), trained), a.Weighting.Of(c.Size())
	reply := adapterReply{Adapters: fl.Mine(c, fl.Mean{Value: adapters, Weight: weight})}
	if rest := trained.Without(adapters); !rest.Empty() {
		reply.Rest = fl.Mean{Value: rest, Weight: weight}
	}
	return reply
}
