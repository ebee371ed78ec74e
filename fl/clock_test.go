package fl_test

import (
	"context"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/starling/starling/algo"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/fl/fltest"
	"github.com/starling/starling/fleet"
	"github.com/starling/starling/internal/testutil/fixture"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/optim"
	"github.com/starling/starling/robust"
)

var unitSpeed = fleet.Config{Speed: &fleet.Distribution{All: 1}}

func writeTrace(t *testing.T, text string) fleet.Config {
	devices := unitSpeed
	devices.Trace = filepath.Join(t.TempDir(), "devices.csv")
	if err := os.WriteFile(devices.Trace, []byte(text), 0o666); err != nil {
		t.Fatal(err)
	}
	return devices
}

// Three clients take 1, 2 and 3 seconds, and move 8 bytes down and 12 up.
func TestSynchronousRounds(t *testing.T) {
	linked := unitSpeed
	linked.Bandwidth = &fleet.Distribution{All: 4}
	for name, c := range map[string]struct {
		clock    fl.Clock
		clients  int
		update   float64
		expected fl.Timing
		down     int64
	}{
		"waits for all":  {fl.Clock{Config: unitSpeed}, 0, 37, fl.Timing{Seconds: 3}, 24},
		"transfers":      {fl.Clock{Config: linked}, 0, 37, fl.Timing{Seconds: 8}, 24},
		"deadline":       {fl.Clock{Config: unitSpeed, Deadline: 2.5}, 0, 5.5, fl.Timing{Seconds: 2.5, Late: 1}, 24},
		"loose deadline": {fl.Clock{Config: unitSpeed, Deadline: 9}, 0, 37, fl.Timing{Seconds: 3}, 24},
		"all are late":   {fl.Clock{Config: unitSpeed, Deadline: 0.5}, 0, 0, fl.Timing{Seconds: 0.5, Late: 3}, 24},
		"over-selection": {fl.Clock{Config: unitSpeed, OverSelection: 0.5}, 2, 5.5, fl.Timing{Seconds: 2, Late: 1}, 24},
		"offline":        {fl.Clock{Config: writeTrace(t, "client,availability\n1,0")}, 0, 50.5, fl.Timing{Seconds: 3, Offline: 1}, 16},
		"all offline":    {fl.Clock{Config: fleet.Config{Availability: &fleet.Distribution{}}}, 0, 0, fl.Timing{Seconds: 60, Offline: 3}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			config := fixture.Config([]float32{1}, []float32{10}, []float32{100})
			config.Clock, config.Sampling.Clients = &c.clock, c.clients
			actual, r := fixture.Run(t, withPlatform(config))
			if fixture.AssertClose(t, actual, c.update); *r.Clock != c.expected || r.Traffic.Down != c.down {
				t.Errorf("actual %+v and %+v, expected %+v and %d down", *r.Clock, r.Traffic, c.expected, c.down)
			}
		})
	}
}

func TestAStragglerSendsTheStepsThatFit(t *testing.T) {
	config := newBiasConfig([]float64{8, 8})
	config.Train.Epochs, config.Clock = 5, &fl.Clock{Config: unitSpeed, Deadline: 5, Stragglers: "partial"}
	sim, r := runToCompletion(t, config)
	if assertClose(t, "the bias after two steps", bias(sim.Shared()), 6); *r.Clock != (fl.Timing{Seconds: 4, Partial: 1}) {
		t.Errorf("actual %+v", *r.Clock)
	}
}

// Client a arrives each 2 seconds, and b at 5, with an update from the initial weights that is two rounds old.
func TestAsyncKnownValues(t *testing.T) {
	for schedule, expected := range map[fl.Async]float64{
		fl.FedBuff{Buffer: 1, Staleness: new(1.0)}:   6 + 10./3,            // 4, 6, then Δ = 10 over 1 + 2
		fl.FedAsync{Alpha: 0.5, Staleness: new(1.0)}: 3.5 + 0.5/3*(10-3.5), // 2, 3.5, then towards b's model
	} {
		config := newBiasConfig([]float64{8, 8}, slices.Repeat([]float64{20}, 5))
		config.Rounds, config.Clock = 3, &fl.Clock{Config: unitSpeed, Async: schedule}
		sim, r := runToCompletion(t, config)
		if assertClose(t, "the bias", bias(sim.Shared()), expected); *r.Clock != (fl.Timing{Seconds: 5, Staleness: 2}) {
			t.Errorf("%T: actual %+v", schedule, *r.Clock)
		}
	}
}

func TestFedBuffWithAFullBufferIsSynchronous(t *testing.T) {
	for _, algorithm := range []fl.Method{algo.FedAvg{}, algo.Scaffold{}, algo.Ditto{}} {
		config := fltest.Config(algorithm)
		config.Sampling, config.Clock = fl.Sampling{}, &fl.Clock{}
		waiting, expected := runToCompletion(t, config)
		config.Clock = &fl.Clock{Async: fl.FedBuff{Buffer: 6, Staleness: new(0.5)}}
		if buffered, actual := runToCompletion(t, config); !isBitwiseIdentical(buffered.Shared(), waiting.Shared()) || marshalResult(actual) != marshalResult(expected) {
			t.Errorf("%T:\n actual %s\nexpected %s", algorithm, marshalResult(actual), marshalResult(expected))
		}
	}
}

func TestAsynchronyWaitsForClientsToComeOnline(t *testing.T) {
	config := fixture.Config([]float32{1}, []float32{10})
	config.Clock = &fl.Clock{Config: writeTrace(t, "client,time,availability\n0,0,0\n1,0,0\n1,1e9,1"), Async: fl.FedBuff{Buffer: 1}}
	actual, r := fixture.Run(t, withPlatform(config))
	if fixture.AssertClose(t, actual, 10); r.Clock.Seconds != 1e9+2 {
		t.Errorf("it ends at %v, expected 2 seconds after the client comes", r.Clock.Seconds)
	}
	config.Clock.Config = fleet.Config{Availability: &fleet.Distribution{All: 1e-15}}
	if _, err := openSim(t, config).Run(t.Context()); err == nil || !strings.Contains(err.Error(), "clock.availability") {
		t.Errorf("with clients that all but never come: %v", err)
	}
}

// cancelingTrainer cancels a context when a client trains in round 3.
type cancelingTrainer struct {
	algo.FedAvg
	cancel *context.CancelFunc
}

func (a cancelingTrainer) Send(s *fl.Server, _ *fl.None, _ fl.ID) nn.Weights {
	if s.Round() == 3 && !s.IsEvaluating() {
		(*a.cancel)()
	}
	return s.Model
}

func TestInterruptedAsyncRunResumes(t *testing.T) {
	config := fltest.Config(algo.FedAvg{})
	config.Rounds, config.Workers, config.Clock = 9, 3, &fl.Clock{Async: fl.FedBuff{Buffer: 2}}
	unbroken, expected := runToCompletion(t, config)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	config.Algorithm = cancelingTrainer{cancel: &cancel}
	sim := openSim(t, config)
	if _, err := sim.Run(ctx); err == nil {
		t.Fatal("the run was not interrupted")
	}
	if _, actual := fixture.RunToCompletion(t, sim); !isBitwiseIdentical(sim.Shared(), unbroken.Shared()) || marshalResult(actual) != marshalResult(expected) {
		t.Errorf("\n actual %s\nexpected %s", marshalResult(actual), marshalResult(expected))
	}
}

func TestChangedTraceIsRejected(t *testing.T) {
	config, dir := fixture.Config([]float32{1}), t.TempDir()
	config.Clock = &fl.Clock{Config: writeTrace(t, "client,speed\n0,1")}
	if err := openSim(t, config).Checkpoint(dir, nil); err != nil {
		t.Fatal(err)
	}
	config.Clock = &fl.Clock{Config: writeTrace(t, "client,speed\n0,2")}
	if _, err := openSim(t, config).Restore(dir); err == nil || !strings.Contains(err.Error(), "clock.trace") {
		t.Errorf("actual %v", err)
	}
}

func TestInvalidClockIsRejected(t *testing.T) {
	async := fl.Clock{Async: fl.FedAsync{}}
	for _, c := range []struct {
		algorithm fl.Method
		clock     fl.Clock
		sampling  fl.Sampling
		rule      fl.Rule
		key, says string
	}{
		{algo.FedAvg{}, fl.Clock{Stragglers: "drop"}, fl.Sampling{}, nil, "clock.stragglers", "deadline"},
		{algo.FedAvg{}, fl.Clock{Async: fl.FedAsync{}, Deadline: 1}, fl.Sampling{}, nil, "clock.deadline", "no effect"},
		{algo.FedAvg{}, fl.Clock{OverSelection: 1}, fl.Sampling{}, nil, "clock.over_selection", "below 6"},
		{algo.FedAvg{}, fl.Clock{OverSelection: 1}, fl.Sampling{Scheme: fl.Poisson{Rate: 0.1}}, nil, "clock.over_selection", "poisson"},
		{algo.FedAvg{}, fl.Clock{Async: fl.FedBuff{Buffer: 7}}, fl.Sampling{}, nil, "clock.async", "smaller buffer"},
		{algo.FedAvg{}, async, fl.Sampling{Scheme: fl.Window{}, Clients: 2}, nil, "sampling", "uniformly"},
		{algo.FedAvg{}, async, fl.Sampling{}, robust.Median{}, "aggregator", "fedbuff"},
		{algo.FedNova{}, async, fl.Sampling{}, nil, "clock.async", "synchronous"},
		{algo.AFL{}, fl.Clock{Deadline: 1}, fl.Sampling{}, nil, "clock", "every client"},
		{algo.QFedSGD{}, fl.Clock{Deadline: 1, Stragglers: "partial"}, fl.Sampling{}, nil, "clock.stragglers", "drop"},
		{algo.FedAvg{}, fl.Clock{}, fl.Sampling{Scheme: fl.Oort{}}, nil, "sampling", "no choice"},
		{algo.FedPer{}, fl.Clock{}, fl.Sampling{Scheme: fl.PowerOfChoice{}, Clients: 2}, nil, "sampling.scheme", "oort"},
	} {
		config := fltest.Config(c.algorithm)
		config.Clock, config.Sampling, config.Aggregator = &c.clock, c.sampling, c.rule
		assertRejected(t, config, c.key, c.says)
	}
}

func TestPoisson(t *testing.T) {
	const n, rounds = 40, 4000
	config := fixture.Config(slices.Repeat([][]float32{{0}}, n)...)
	config.Rounds, config.Sampling.Scheme, config.Incentives = rounds, fl.Poisson{Rate: 0.1}, []fl.Incentive{fl.Participation{}}
	sim := openSim(t, config)
	var last fl.Result
	var variance float64
	for !sim.Done() {
		last = must(sim.Next(t.Context()))
		variance += math.Pow(float64(last.Train.Clients)-4, 2) / rounds
	}
	if math.Abs(variance-3.6) > 0.3 {
		t.Errorf("the cohort's size has variance %v, expected n·q·(1 − q) = 3.6", variance)
	}
	for id, rewards := range last.Rewards {
		if actual := rewards["num_updates"]; math.Abs(actual-400) > 70 {
			t.Errorf("client %s trained %v times, expected about 400", id, actual)
		}
	}
}

func TestPowerOfChoiceTakesTheHighestLoss(t *testing.T) {
	config := newBiasConfig([]float64{1, 1, 1}, []float64{-8}, []float64{4})
	config.Sampling = fl.Sampling{Scheme: fl.PowerOfChoice{Candidates: 3}, Clients: 1}
	sim, r := runToCompletion(t, config)
	if assertClose(t, "the bias", bias(sim.Shared()), -4); r.Traffic.Down != 3*8 {
		t.Errorf("%d bytes went down, expected the model to all three", r.Traffic.Down)
	}
}

func TestOortExploresAndThenExploits(t *testing.T) {
	// The model stands still. Utilities are n·y²: 1, 100 and 64, or 4 for b once it is five times too slow.
	for duration, favourite := range map[float64]string{0: "b", 1: "c"} {
		config := newBiasConfig([]float64{1}, []float64{10}, []float64{8})
		config.Rounds, config.Train.Optimizer, config.Incentives = 10, optim.SGD{LR: 1e-9}, []fl.Incentive{fl.Participation{}}
		config.Clock = &fl.Clock{Config: writeTrace(t, "client,speed\nb,0.2")}
		config.Sampling = fl.Sampling{Scheme: fl.Oort{Exploration: new(1.0), Decay: 1, Duration: duration}, Clients: 1}
		if _, r := runToCompletion(t, config); r.Rewards[favourite]["num_updates"] != 8 || r.Rewards["a"]["num_updates"] != 1 {
			t.Errorf("duration %v: actual %v, expected each once and then only %s", duration, r.Rewards, favourite)
		}
	}
}
