package fl_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/starling/starling/algo"
	"github.com/starling/starling/data"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/fl/fltest"
	"github.com/starling/starling/internal/engine/gpu/xla"
	"github.com/starling/starling/internal/engine/gpu/xla/xlatest"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/optim"
)

// A countingClient counts what a simulation asks of a device.
type countingClient struct {
	xla.Client
	up, down, compiled, runs, donated, live atomic.Int64
	largeTransfers                          atomic.Int64 // of at least largeLength values
	beforeRun                               func() error
}

// largeLength is the length of the first weight matrix in [newStatefulConfig]. Row indices and metrics are shorter.
const largeLength = 784 * 300

func (m *countingClient) countTransfer(byteCount *atomic.Int64, length int) {
	if byteCount.Add(4 * int64(length)); length >= largeLength {
		m.largeTransfers.Add(1)
	}
}

func newCountingClient(t *testing.T) *countingClient {
	m := &countingClient{Client: xlatest.Client(t), beforeRun: func() error { return nil }}
	xlatest.Replace(t, m)
	t.Cleanup(func() { // after the simulations have closed
		if n := m.live.Load(); n != 0 {
			t.Errorf("%d buffers and programs were never freed", n)
		}
	})
	return m
}

func (m *countingClient) resetCounters() {
	for _, counter := range []*atomic.Int64{&m.up, &m.down, &m.runs, &m.compiled, &m.largeTransfers} {
		counter.Store(0)
	}
}

type (
	countedBuffer struct {
		xla.Buffer
		m *countingClient
	}
	countedProgram struct {
		xla.Program
		m *countingClient
	}
)

func (m *countingClient) buffer(b xla.Buffer) xla.Buffer {
	m.live.Add(1)
	return countedBuffer{b, m}
}

func (m *countingClient) Floats(values []float32, dims ...int) (xla.Buffer, error) {
	m.countTransfer(&m.up, len(values))
	return m.buffer(must(m.Client.Floats(values, dims...))), nil
}

func (m *countingClient) Ints(values []int32, dims ...int) (xla.Buffer, error) {
	m.countTransfer(&m.up, len(values))
	return m.buffer(must(m.Client.Ints(values, dims...))), nil
}

func (m *countingClient) Compile(text string) (xla.Program, error) {
	m.compiled.Add(1)
	m.live.Add(1)
	return countedProgram{must(m.Client.Compile(text)), m}, nil
}

func (p countedProgram) Run(args ...xla.Buffer) ([]xla.Buffer, error) {
	if err := p.m.beforeRun(); err != nil {
		return nil, err
	}
	p.m.runs.Add(1)
	inner := make([]xla.Buffer, len(args))
	for i, arg := range args {
		buffer, isDonated := xla.Unwrap(arg)
		if inner[i] = buffer.(countedBuffer).Buffer; isDonated {
			inner[i] = xla.Donated{Buffer: inner[i]}
			p.m.donated.Add(1)
		}
	}
	results, err := p.Program.Run(inner...)
	for i, b := range results {
		results[i] = p.m.buffer(b)
	}
	return results, err
}

func (b countedBuffer) Read(dst []float32) error {
	b.m.countTransfer(&b.m.down, len(dst))
	return b.Buffer.Read(dst)
}

func (p countedProgram) Free() { p.m.live.Add(-1); p.Program.Free() }
func (b countedBuffer) Free()  { b.m.live.Add(-1); b.Buffer.Free() }

func newGPUConfig(method fl.Method) fl.Config {
	config := fltest.Config(method)
	config.Device, config.Rounds, config.Sampling.Clients = fl.CUDA{}, 2, 0
	return config
}

// newWideDataset returns clients of the given sizes, whose examples have 784 inputs.
func newWideDataset(sizes ...int) *data.Dataset {
	d := fltest.Data(784)
	set, clients := d.Clients.Client(2).Train, data.Clients{}
	all := data.Concat(slices.Repeat([]data.Set{set}, slices.Max(sizes)/set.Len()+1)...)
	for i, n := range sizes {
		clients = append(clients, data.Client{ID: strconv.Itoa(i), Train: data.Slice(all, 0, n), Test: set})
	}
	d.Clients, d.Central = clients, all
	return d
}

// twoLoopAlgorithm trains in two loops, with arithmetic on the result.
type twoLoopAlgorithm struct{ fl.Averaging }

func (a twoLoopAlgorithm) Local(c *fl.Client, _ *fl.None, global nn.Weights) fl.Delta {
	w := c.Copy(global)
	c.Fit(w.Trainable())
	c.Fit(w)
	d := a.Update(c, w, global)
	d.Value.Scale(0.5)
	return d
}

func TestGPUTraffic(t *testing.T) {
	for name, c := range map[string]struct {
		method    fl.Method
		optimizer optim.Optimizer
		runs      int64
	}{
		"fedavg":    {algo.FedAvg{}, optim.SGD{LR: 0.01}, 5},
		"fedprox":   {algo.FedProx{Mu: new(0.1)}, optim.SGD{LR: 0.01, Momentum: 0.9}, 5},
		"adam":      {algo.FedAvg{}, optim.Adam{LR: 0.01}, 5},
		"two loops": {twoLoopAlgorithm{}, optim.SGD{LR: 0.01}, 6},
	} {
		t.Run(name, func(t *testing.T) {
			m, config := newCountingClient(t), newGPUConfig(c.method)
			config.Data, config.Model.Net = newWideDataset(slices.Repeat([]int{60, 55}, 10)...), nn.MLP{Hidden: []int{400, 400}}
			config.Train = fl.Train{BatchSize: 20, Optimizer: c.optimizer}
			sim := openSim(t, config)
			must(sim.Next(t.Context()))
			model := int64(4 * sim.WeightCount())
			// cross checks one more call. A model is 1.9 MB and the examples are 5 MB; row numbers and metrics take under 1 MB.
			cross := func(what string, runs int64, call func() (fl.Result, error)) {
				m.resetCounters()
				must(call())
				actual := fmt.Sprintf("%d bytes up and %d down, in %d runs", m.up.Load(), m.down.Load(), m.runs.Load())
				t.Log(what, actual)
				if max(m.up.Load(), m.down.Load()) >= model || m.runs.Load() != runs || m.compiled.Load() > 0 {
					t.Errorf("%s takes %s, and compiles %d; expected no model, %d runs and no compiling", what, actual, m.compiled.Load(), runs)
				}
			}
			cross("evaluation", 2, func() (fl.Result, error) { return sim.Evaluate(t.Context()) })
			cross("training", c.runs, func() (fl.Result, error) {
				var names []string
				for i := range 20 {
					names = append(names, strconv.Itoa(i))
				}
				return sim.Round(t.Context(), names...)
			})
		})
	}
}

// Groups follow from the experiment alone, and XLA's CPU client is deterministic.
func TestGPUIsDeterministic(t *testing.T) {
	newCountingClient(t)
	config, dir := newGPUConfig(algo.APFL{}), t.TempDir()
	config.Sampling.Clients, config.Workers = 4, 1
	expected, _ := runToCompletion(t, config)

	config.Workers = 4
	runtime.LockOSThread() // as in a program with a window, or a call from C
	defer runtime.UnlockOSThread()
	first, second := openSim(t, config), openSim(t, config)
	if must(first.Next(t.Context())); first.Checkpoint(dir, nil) != nil {
		t.Fatal("there is no checkpoint")
	}
	must(second.Restore(dir))
	must(second.Run(t.Context()))
	if !isBitwiseIdentical(second.Shared(), expected.Shared()) || !isBitwiseIdentical(must(second.Personal(t.Context(), "c2")), must(expected.Personal(t.Context(), "c2"))) {
		t.Error("other workers and a restore give other bits")
	}
}

// On a GPU, StableHLO's precision DEFAULT is TF32.
func TestGPURoundsOperandsOnlyIfAsked(t *testing.T) {
	for _, precision := range []string{"", "tf32", "bf16"} {
		r, config := xlatest.InstallRecorder(t), newGPUConfig(algo.FedAvg{})
		config.Device = fl.CUDA{Precision: precision}
		runToCompletion(t, config)
		exact, rounded := strings.Contains(r.Text.String(), "HIGHEST"), strings.Contains(r.Text.String(), "DEFAULT")
		if exact == rounded || rounded != (precision != "") || strings.Contains(r.Text.String(), "xbf16>") != (precision == "bf16") {
			t.Errorf("with precision %q, some products are exact: %v; some are rounded: %v", precision, exact, rounded)
		}
	}
}

// A trainerFunc is a trainer in one function.
type trainerFunc struct {
	fit func(c *fl.Client, w nn.Weights) fl.Stats
}

func (f trainerFunc) Fit(c *fl.Client, w nn.Weights) fl.Stats { return f.fit(c, w) }

func TestTrainersOnGPU(t *testing.T) {
	newCountingClient(t)
	for name, fit := range map[string]func(c *fl.Client, w nn.Weights, note func(...float32)) fl.Stats{
		"watch": func(c *fl.Client, w nn.Weights, note func(...float32)) fl.Stats {
			last := make([]float32, 4)
			defer func() { note(last[0]) }()
			return c.Loop(func(s *fl.Step) {
				out := s.Forward(s.Read(w))
				s.Watch(out.Transpose(), func(values []float32) { note(values...) })
				s.Log("outputs", out)
				s.Store(last, s.Y)
				s.Minimize(s.Criterion(out), w)
			})
		},
		"a watch that steers": func(c *fl.Client, w nn.Weights, note func(...float32)) fl.Stats {
			gain, last := []float32{1}, make([]float32, 1)
			return c.Loop(func(s *fl.Step) {
				loss := s.Loss(s.Read(w))
				s.Store(last, loss)
				s.Watch(loss, func([]float32) {
					gain[0] *= 0.8
					note(last[0], float32(w.Head().Scale(0.9).Norm()))
				})
				s.Minimize(loss.Mul(s.Load(gain)), w)
			})
		},
		"a watch that trains": func(c *fl.Client, w nn.Weights, _ func(...float32)) fl.Stats {
			return c.Loop(func(s *fl.Step) {
				loss := s.Loss(s.Read(w))
				s.Watch(loss, func([]float32) { c.WithSteps(1).Fit(w) })
				s.Minimize(loss, w)
			})
		},
		"plain Go": func(c *fl.Client, w nn.Weights, note func(...float32)) (stats fl.Stats) {
			g := c.Zeros(w)
			for _, batch := range c.Batches() {
				note(float32(c.Gradient(g, w, batch)))
				w.AddScaled(-c.LR(), g)
				stats.Steps++
			}
			return stats
		},
		"locked to its thread": func(c *fl.Client, w nn.Weights, _ func(...float32)) fl.Stats {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			return c.Fit(w)
		},
		"a slice taken before the loop": func(c *fl.Client, w nn.Weights, note func(...float32)) fl.Stats {
			bias := w.Tensor("head.bias").Data
			bias[0] = 2
			stats := c.Fit(w)
			note(bias...)
			bias[1] = -1
			note(float32(c.Loss(w, c.Data(data.Test))), float32(w.Norm()))
			return stats
		},
	} {
		t.Run(name, func(t *testing.T) {
			var seen [2][]float32
			for i, device := range []fl.Device{fl.CUDA{}, fl.CPU{}} {
				config, notes := newGPUConfig(algo.FedAvg{}), make([][]float32, 6)
				config.Device, config.Train.Trainer = device, trainerFunc{func(c *fl.Client, w nn.Weights) fl.Stats {
					return fit(c, w, func(values ...float32) { notes[c.ID()] = append(notes[c.ID()], values...) })
				}}
				sim, last := runToCompletion(t, config)
				seen[i] = append(slices.Concat(notes...), float32(last.Shared["loss"]), float32(last.Logs["outputs"]), float32(sim.Shared().Norm()))
			}
			assertAllClose(t, seen[0], seen[1])
		})
	}
}

func TestGPUSeesReplacedData(t *testing.T) {
	newCountingClient(t)
	var losses [2]float64
	for i, device := range []fl.Device{fl.CUDA{}, fl.CPU{}} {
		config := newGPUConfig(algo.FedAvg{})
		config.Device = device
		sim, other := openSim(t, config), config.Data.Clients.Client(2)
		must(sim.Next(t.Context()))
		if other.ID = "c0"; sim.SetData(other) != nil {
			t.Fatal("SetData rejected the data")
		}
		losses[i] = must(sim.Next(t.Context())).Shared["loss"]
	}
	assertClose(t, "the loss", losses[0], losses[1])
}

// A task that fails while the others wait for the GPU ends them all, and the round can be done again.
func TestGPUTaskPanics(t *testing.T) {
	newCountingClient(t)
	var failing bool
	var unfinished atomic.Int64
	config := newGPUConfig(algo.FedAvg{})
	config.Train.Trainer = trainerFunc{func(c *fl.Client, w nn.Weights) fl.Stats {
		unfinished.Add(1)
		defer unfinished.Add(-1)
		if c.Fit(w); failing && c.Name() == "c3" {
			panic("injected failure")
		}
		return c.Fit(w)
	}}
	whole, _ := runToCompletion(t, config)
	sim := openSim(t, config)
	failing = true
	if _, err := sim.Next(t.Context()); err == nil || !strings.Contains(err.Error(), "client c3") || unfinished.Load() != 0 {
		t.Errorf("actual %v, with %d tasks unfinished", err, unfinished.Load())
	}
	failing = false
	if must(sim.Run(t.Context())); !isBitwiseIdentical(sim.Shared(), whole.Shared()) {
		t.Error("the failed round has changed the result")
	}
}

func TestGPUFailures(t *testing.T) {
	m := newCountingClient(t)
	whole, _ := runToCompletion(t, newGPUConfig(algo.FedAvg{}))

	// A round that fails, in any of its clients' three runs, leaves nothing behind.
	sim := openSim(t, newGPUConfig(algo.FedAvg{}))
	for failing := range int64(3) {
		m.runs.Store(0)
		m.beforeRun = func() error {
			if m.runs.Load() == failing {
				return xla.ErrMemory
			}
			return nil
		}
		if _, err := sim.Next(t.Context()); err == nil || !strings.Contains(err.Error(), "device.memory: planned for 16384 MiB; give less") {
			t.Errorf("without memory for run %d: actual %v", failing, err)
		}
	}
	ctx, cancel := context.WithCancel(t.Context())
	m.beforeRun = func() error { cancel(); return nil }
	if _, err := sim.Next(ctx); !errors.Is(err, context.Canceled) {
		t.Errorf("canceled: actual %v", err)
	}
	if must(sim.Run(t.Context())); !isBitwiseIdentical(sim.Shared(), whole.Shared()) {
		t.Error("the failed rounds have changed the result")
	}

	config := newGPUConfig(algo.FedAvg{})
	config.Train.Clients = map[string]fl.Override{"c3": {LR: 1e30}}
	if _, err := openSim(t, config).Run(t.Context()); !errors.Is(err, fl.ErrDiverged) || !strings.Contains(err.Error(), "client c3") {
		t.Errorf("diverging: actual %v", err)
	}

	config.Device = fl.CUDA{Memory: 1 << 20}
	assertRejected(t, config, "device.memory", "the GPU has 20480")

	xlatest.Replace(t)
	assertRejected(t, config, "device", "there is no GPU")
}
