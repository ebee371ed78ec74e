package fl_test

import (
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/starling/starling/algo"
	"github.com/starling/starling/data"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/graph"
	"github.com/starling/starling/nn"
)

const paddedLength, paddedVocabulary = 24, 6

// maskedMeanTransformer treats token 0 as padding.
var maskedMeanTransformer = nn.Network{
	Encoder: func(p nn.Params, tokens graph.Value) graph.Value {
		isReal := tokens.Greater(p.Graph().Scalar(0))
		x := nn.Embedding(p.In("encoder.embed"), tokens, paddedVocabulary, 4)
		x = x.Add(p.Tensor("encoder.positions", nn.Init{StdDev: 1}, paddedLength, 4))
		x = x.Add(nn.SelfAttention(p.In("encoder.attention"), x, nn.AttentionSpec{Heads: 2, Dropout: 0.2, Present: isReal}))
		x = nn.Dropout(p, nn.Linear(p.In("encoder.fc"), x, 5).Tanh(), 0.2)
		return x.Mask(isReal.Unsqueeze(2)).Sum(1).Div(isReal.Sum(1).Shift(1).Unsqueeze(1))
	},
	Head: func(p nn.Params, z graph.Value) graph.Value { return nn.Linear(p.In("head"), z, 3) },
}

// newLeftPaddedDataset returns clients of uneven sizes. Every third text is empty, and so is the only text of one client.
func newLeftPaddedDataset() *data.Dataset {
	schema := data.Schema{Shape: []int{paddedLength}, Targets: 1, Classes: 3, Vocab: paddedVocabulary}
	random, clients := rand.New(rand.NewPCG(1, 2)), data.Clients{}
	for index, size := range []int{7, 1, 10} {
		texts, labels := make([][]int, size), make([]int, size)
		for i := range texts {
			texts[i], labels[i] = make([]int, paddedLength), random.IntN(3)
			for position := paddedLength - i%3*(1+random.IntN(3)); position < paddedLength; position++ {
				texts[i][position] = 1 + random.IntN(paddedVocabulary-1)
			}
		}
		set := must(data.FromSlices(schema, texts, labels))
		clients = append(clients, data.Client{ID: strconv.Itoa(index), Train: set, Test: set})
	}
	return &data.Dataset{Schema: schema, Clients: clients}
}

// uploadingAlgorithm selects a part of its split, so that its examples are uploaded with each chunk.
type uploadingAlgorithm struct{ algo.FedAvg }

func (a uploadingAlgorithm) Local(c *fl.Client, state *fl.None, global nn.Weights) fl.Delta {
	return a.FedAvg.Local(c.WithData(data.Slice(c.Data(data.Train), c.Size()/4, c.Size())), state, global)
}

func TestGPUPacksLeftPaddedTexts(t *testing.T) {
	newCountingClient(t)
	for name, configure := range map[string]func(*fl.Config){
		"short last batches": func(*fl.Config) {},
		"uploaded chunks": func(c *fl.Config) {
			c.Algorithm, c.Train.Epochs, c.Train.Steps = uploadingAlgorithm{}, 0, 70
		},
	} {
		t.Run(name, func(t *testing.T) {
			var values [2][]float32
			for i, device := range []fl.Device{fl.CUDA{Memory: 1}, fl.CPU{}} {
				config := newGPUConfig(algo.FedAvg{})
				config.Data, config.Model.Net, config.Device, config.Rounds = newLeftPaddedDataset(), maskedMeanTransformer, device, 1
				configure(&config)
				sim, result := runToCompletion(t, config)
				values[i] = append(flattenWeights(sim.Shared()), float32(result.Main()["loss"]))
			}
			assertAllClose(t, values[0], values[1])
		})
	}
}
