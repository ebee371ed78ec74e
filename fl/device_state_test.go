package fl_test

import (
	"slices"
	"testing"

	"github.com/starling/starling/algo"
	"github.com/starling/starling/data"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/optim"
)

// newStatefulConfig has 20 clients, of which a different half trains in each round.
func newStatefulConfig(method fl.Method, device fl.Device) fl.Config {
	config := newGPUConfig(method)
	config.Data, config.Model.Net = newWideDataset(slices.Repeat([]int{20, 15}, 10)...), nn.MLP{Hidden: []int{300, 8}}
	config.Device, config.Rounds, config.Sampling.Clients = device, 4, 10
	config.Train = fl.Train{BatchSize: 10, Optimizer: optim.SGD{LR: 0.01}}
	return config
}

func TestGPUKeepsClientState(t *testing.T) {
	for name, method := range map[string]fl.Method{"apfl": algo.APFL{Adaptive: true}, "scaffold": algo.Scaffold{}, "gpfl": algo.GPFL{}} {
		t.Run(name, func(t *testing.T) {
			m := newCountingClient(t)
			sim := openSim(t, newStatefulConfig(method, fl.CUDA{}))
			must(sim.Next(t.Context()))
			for m.resetCounters(); !sim.Done(); {
				must(sim.Next(t.Context()))
			}
			if count := m.largeTransfers.Load(); count > 0 {
				t.Errorf("weights are transferred %d times after the first round", count)
			}
			expected, _ := runToCompletion(t, newStatefulConfig(method, fl.CPU{}))
			assertAllClose(t, sim.Shared().Tensors()[0].Data, expected.Shared().Tensors()[0].Data)
			if name != "scaffold" {
				assertAllClose(t, must(sim.Personal(t.Context(), "3")).Tensor("head.weight").Data,
					must(expected.Personal(t.Context(), "3")).Tensor("head.weight").Data)
			}
		})
	}
}

// The states of a cohort take 9.5 MB, so with 64 MiB the device retains those of one round, and the host has the others.
func TestGPUSpillsClientState(t *testing.T) {
	m := newCountingClient(t)
	actual, _ := runToCompletion(t, newStatefulConfig(algo.Scaffold{}, fl.CUDA{Memory: 64}))
	expected, _ := runToCompletion(t, newStatefulConfig(algo.Scaffold{}, fl.CPU{}))
	assertAllClose(t, actual.Shared().Tensors()[0].Data, expected.Shared().Tensors()[0].Data)
	if models := m.down.Load() / int64(4*actual.WeightCount()); models < 20 {
		t.Errorf("%d models were downloaded; expected the states of some cohorts", models)
	}
}

func TestGPUUploadsFrozenWeightsOnce(t *testing.T) {
	m, config := newCountingClient(t), newStatefulConfig(algo.FedAvg{}, fl.CUDA{})
	config.Model.Frozen = []string{"encoder.fc1"}
	sim := openSim(t, config)
	must(sim.Next(t.Context()))
	m.up.Store(0)
	must(sim.Next(t.Context()))
	if frozenBytes := int64(4 * 784 * 300); m.up.Load() >= frozenBytes {
		t.Errorf("the second round uploads %d bytes; the frozen layer has %d", m.up.Load(), frozenBytes)
	}
}

func TestGPUDonatesWeightsBetweenLoops(t *testing.T) {
	m := newCountingClient(t)
	sim := openSim(t, newStatefulConfig(twoLoopAlgorithm{}, fl.CUDA{}))
	must(sim.Next(t.Context()))
	if actual, expected := m.donated.Load(), int64(len(sim.Shared().Tensors())); actual != expected {
		t.Errorf("%d buffers were donated, expected %d", actual, expected)
	}
}

// laggingAlgorithm makes client 0 begin its second loop after the others have left the buffer of their first.
// That loop reads the buffer twice, as its weights and as their anchor.
type laggingAlgorithm struct{ fl.Averaging }

func (a laggingAlgorithm) Local(c *fl.Client, _ *fl.None, global nn.Weights) fl.Delta {
	w := c.Copy(global)
	if c.Fit(w); c.ID() == 0 {
		c.Loss(global, c.Data(data.Train))
		c.Fit(w, fl.Proximal(0.1, c.Copy(w)))
	} else {
		c.Fit(w)
	}
	return a.Update(c, w, global)
}

// With 72 MiB, the two buffers of the 10 clients exceed their quarter, so client 0's tensors are evicted before its loop.
func TestGPUDoesNotDonateEvictedWeights(t *testing.T) {
	newCountingClient(t)
	var values [2][]float32
	for i, device := range []fl.Device{fl.CUDA{Memory: 72}, fl.CPU{}} {
		config := newStatefulConfig(laggingAlgorithm{}, device)
		config.Rounds = 1
		config.Data, config.Sampling.Clients = newWideDataset(slices.Repeat([]int{10}, 10)...), 0
		sim, _ := runToCompletion(t, config)
		values[i] = flattenWeights(sim.Shared())
	}
	assertAllClose(t, values[0], values[1])
}
