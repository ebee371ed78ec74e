package fl_test

import (
	"slices"
	"testing"

	"github.com/starling/starling/algo"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/graph"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/optim"
)

func flattenWeights(w nn.Weights) (values []float32) {
	for _, t := range w.Clone().Tensors() {
		values = append(values, t.Data...)
	}
	return values
}

// normalizedMLP has buffers and a counter.
var normalizedMLP = nn.Network{
	Encoder: func(p nn.Params, x graph.Value) graph.Value {
		return nn.BatchNorm(p.In("encoder.norm"), nn.Linear(p.In("encoder.fc"), x, 300)).ReLU()
	},
	Head: func(p nn.Params, z graph.Value) graph.Value { return nn.Linear(p.In("head"), z, 3) },
}

func TestGPUKeepsServerState(t *testing.T) {
	for name, configure := range map[string]func(*fl.Config){
		"fedprox":    func(c *fl.Config) { c.Algorithm = algo.FedProx{Mu: new(0.1)} },
		"fedadam":    func(c *fl.Config) { c.ServerOptimizer = optim.FedAdam{} },
		"scaffold":   func(c *fl.Config) { c.Algorithm = algo.Scaffold{} },
		"apfl":       func(c *fl.Config) { c.Algorithm = algo.APFL{Adaptive: true} },
		"gpfl":       func(c *fl.Config) { c.Algorithm = algo.GPFL{} },
		"batch norm": func(c *fl.Config) { c.Model.Net = normalizedMLP },
	} {
		t.Run(name, func(t *testing.T) {
			newConfig := func(device fl.Device) fl.Config {
				config := newStatefulConfig(algo.FedAvg{}, device)
				config.Rounds, config.Sampling.Clients = 4, 0
				configure(&config)
				return config
			}
			m, directory := newCountingClient(t), t.TempDir()
			sim := openSim(t, newConfig(fl.CUDA{}))
			must(sim.Next(t.Context()))
			must(sim.Next(t.Context()))
			if sim.Shared(); sim.Checkpoint(directory, nil) != nil { // neither moves the weights to the host
				t.Fatal("there is no checkpoint")
			}
			m.resetCounters()
			must(sim.Run(t.Context()))
			if t.Log(m.runs.Load(), "executions"); m.largeTransfers.Load() > 0 || m.compiled.Load() > 0 {
				t.Errorf("two rounds transfer weights %d times and compile %d programs; expected neither", m.largeTransfers.Load(), m.compiled.Load())
			}
			expected, _ := runToCompletion(t, newConfig(fl.CPU{}))
			assertAllClose(t, flattenWeights(sim.Shared()), flattenWeights(expected.Shared()))

			resumed := openSim(t, newConfig(fl.CUDA{}))
			must(resumed.Restore(directory))
			must(resumed.Next(t.Context()))
			m.resetCounters()
			if must(resumed.Run(t.Context())); m.largeTransfers.Load() > 0 {
				t.Errorf("the resumed run transfers weights %d times in its second round", m.largeTransfers.Load())
			}
			if !isBitwiseIdentical(resumed.Shared(), sim.Shared()) {
				t.Error("the resumed run has other weights")
			}
		})
	}
}

// scriptedServer is FedAvg with a given Merge, and a state that clients read.
type scriptedServer struct {
	merge func(s *fl.Server, state *nn.Weights, update nn.Weights)
	read  func(global nn.Weights)
}

func (scriptedServer) Init(s *fl.Server) nn.Weights { return s.Model.Zeros() }

func (scriptedServer) Send(s *fl.Server, state *nn.Weights, _ fl.ID) []nn.Weights {
	return []nn.Weights{s.Model, *state}
}

func (a scriptedServer) Local(c *fl.Client, _ *fl.None, in []nn.Weights) fl.Delta {
	if a.read != nil && c.ID()%2 == 0 {
		a.read(in[0])
	}
	w := c.Copy(in[0]).AddScaled(0.1, in[1])
	c.Fit(w)
	return fl.Delta{Value: w.Sub(in[0]), Weight: float64(c.Size())}
}

func (a scriptedServer) Merge(s *fl.Server, state *nn.Weights, total fl.Delta) {
	a.merge(s, state, total.Value)
}

// The server's weights behave as on the CPU, whatever is done with them.
func TestResidentServerMatchesCPU(t *testing.T) {
	newCountingClient(t)
	apply := func(s *fl.Server, _ *nn.Weights, update nn.Weights) { s.Apply(update) }
	for name, newAlgorithm := range map[string]func(kept *[]nn.Weights) scriptedServer{
		"arithmetic": func(*[]nn.Weights) scriptedServer {
			return scriptedServer{merge: func(s *fl.Server, state *nn.Weights, update nn.Weights) {
				state.Lerp(update, 0.5).Head().Fill(0.01)
				s.Model.Add(update.Scale(0.9)).AddScaled(0.1, *state)
			}}
		},
		"arithmetic with host weights": func(*[]nn.Weights) scriptedServer {
			return scriptedServer{merge: func(s *fl.Server, state *nn.Weights, update nn.Weights) {
				s.Apply(update.Times(1 / (1 + update.Norm())))
				state.Set(s.Model).Sub(s.Initial())
				s.Apply(update)
			}}
		},
		"a slice kept across rounds": func(kept *[]nn.Weights) scriptedServer {
			return scriptedServer{merge: func(s *fl.Server, _ *nn.Weights, update nn.Weights) {
				if *kept == nil {
					*kept = []nn.Weights{nn.Of(s.Model.Tensor("head.bias"))}
				}
				s.Apply(update)
				(*kept)[0].Tensors()[0].Data[0] *= 0.5
			}}
		},
		"aggregates kept outside the state": func(kept *[]nn.Weights) scriptedServer {
			return scriptedServer{merge: func(s *fl.Server, state *nn.Weights, update nn.Weights) {
				s.Apply(update)
				*kept, *state = append(*kept, update), update
			}}
		},
		"a loop on the server": func(*[]nn.Weights) scriptedServer {
			return scriptedServer{merge: func(s *fl.Server, _ *nn.Weights, update nn.Weights) {
				s.Loop(2, func(t *nn.Trace) { t.Set(s.Model, t.Params(s.Model, false).AddScaled(0.25, t.Params(update, false))) })
				s.Apply(update)
			}}
		},
		"clients that copy the model": func(*[]nn.Weights) scriptedServer {
			return scriptedServer{merge: apply, read: func(global nn.Weights) { global.Clone() }}
		},
		"clients that fetch a part": func(*[]nn.Weights) scriptedServer {
			return scriptedServer{merge: apply, read: func(global nn.Weights) { global.Head().Tensors() }}
		},
	} {
		t.Run(name, func(t *testing.T) {
			var values [2][]float32
			for i, device := range []fl.Device{fl.CUDA{Memory: 64}, fl.CPU{}} { // little memory, so that collections run
				var kept []nn.Weights
				config := newGPUConfig(newAlgorithm(&kept))
				config.Device, config.Rounds = device, 8
				sim, _ := runToCompletion(t, config)
				for _, w := range append(kept, sim.Shared()) {
					values[i] = append(values[i], flattenWeights(w)...)
				}
			}
			assertAllClose(t, values[0], values[1])
		})
	}
}

func TestGPUFreesOldAggregates(t *testing.T) {
	m, config := newCountingClient(t), newGPUConfig(algo.FedAvg{})
	config.Device, config.Rounds = fl.CUDA{Memory: 64}, 40
	var liveCounts []int64
	for sim := openSim(t, config); !sim.Done(); {
		must(sim.Next(t.Context()))
		liveCounts = append(liveCounts, m.live.Load())
	}
	if slices.Max(liveCounts[20:]) > slices.Max(liveCounts[:20]) {
		t.Errorf("the number of buffers grows: %v", liveCounts)
	}
}

// With 32 MiB, the clients train in several batches and groups, whose sums are added on the device.
func TestGPUAddsGroupsOnDevice(t *testing.T) {
	m := newCountingClient(t)
	actual := openSim(t, newStatefulConfig(algo.FedAvg{}, fl.CUDA{Memory: 32}))
	must(actual.Next(t.Context()))
	m.resetCounters()
	if must(actual.Run(t.Context())); m.largeTransfers.Load() > 0 {
		t.Errorf("weights are transferred %d times after the first round", m.largeTransfers.Load())
	}
	expected, _ := runToCompletion(t, newStatefulConfig(algo.FedAvg{}, fl.CPU{}))
	assertAllClose(t, flattenWeights(actual.Shared()), flattenWeights(expected.Shared()))
}

func TestGPUModelOutlivesClose(t *testing.T) {
	newCountingClient(t)
	actual, _ := runToCompletion(t, newGPUConfig(algo.FedAvg{}))
	expected, _ := runToCompletion(t, newGPUConfig(algo.FedAvg{}))
	expectedWeights := expected.Shared()
	if err := actual.Close(); err != nil || !isBitwiseIdentical(actual.Shared(), expectedWeights) {
		t.Errorf("Close returned %v, or changed the global model", err)
	}
}

// With 16 MiB, the server's budget holds the model, but not its two moments as well.
func TestGPUEvictsServerStateOverBudget(t *testing.T) {
	m, config := newCountingClient(t), newStatefulConfig(algo.FedAvg{}, fl.CUDA{Memory: 16})
	config.Data, config.Sampling.Clients, config.ServerOptimizer = newWideDataset(10), 0, optim.FedAdam{}
	for sim := openSim(t, config); !sim.Done(); {
		m.resetCounters()
		result := must(sim.Next(t.Context()))
		if actual, expected := m.down.Load(), int64(3*4*sim.WeightCount()); actual < expected {
			t.Errorf("round %d downloads %d bytes; expected the %d of the model and its moments", result.Round, actual, expected)
		}
	}
}
