package privacy_test

import (
	"bytes"
	"errors"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"gonum.org/v1/gonum/stat"

	"github.com/starling/starling/algo"
	"github.com/starling/starling/attack"
	"github.com/starling/starling/compress"
	"github.com/starling/starling/data"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/fl/fltest"
	"github.com/starling/starling/fleet"
	"github.com/starling/starling/internal/testutil/fixture"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/privacy"
	"github.com/starling/starling/robust"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func newNoiseStage(z float64) privacy.Config {
	return privacy.Config{Clip: 5, NoiseMultiplier: &z, Reproducible: true}
}

// newZeroUpdateConfig returns a configuration whose clients' updates are zero.
func newZeroUpdateConfig(clients, width int) fl.Config {
	return fixture.Config(slices.Repeat([][]float32{make([]float32, width)}, clients)...)
}

func TestClipsAndCountsClientsEqually(t *testing.T) {
	updates := [][]float32{{6, 8}, {0, 1}}
	config := fixture.Config(updates...)
	config.Algorithm = fixture.Scripted{Updates: updates} // which weights by examples
	actual, r := fixture.Run(t, config, newNoiseStage(0))
	fixture.AssertClose(t, actual, 1.5, 2.5)
	if g := r.Privacy; g.Epsilon != nil || !strings.Contains(g.Caveats[0], "no guarantee") {
		t.Errorf("without noise the guarantee is %+v", g)
	}
}

func TestDividesByTheExpectedCohort(t *testing.T) {
	config := fixture.Config(slices.Repeat([][]float32{{1}}, 10)...)
	config.Sampling.Scheme = fl.Poisson{Rate: 0.35}
	actual, r := fixture.Run(t, config, newNoiseStage(0))
	if fixture.AssertClose(t, actual, float64(r.Train.Clients)/3.5); r.Train.Clients == 0 {
		t.Error("no client was sampled, so the test is vacuous")
	}
}

func TestClipsAgainAfterDecoding(t *testing.T) {
	// One of the four values is sent, as 4·2.5.
	actual, _ := fixture.Run(t, fixture.Config([]float32{9, 9, 9, 9}), compress.Config{Method: compress.RandomK{Fraction: 0.25}}, newNoiseStage(0))
	slices.Sort(actual)
	fixture.AssertClose(t, actual, 0, 0, 0, 5)
}

func TestNoiseHasItsVariance(t *testing.T) {
	local, adaptive := newNoiseStage(2), newNoiseStage(2)
	local.Noise, adaptive.Adaptive = "local", &privacy.Adaptive{CountNoise: 1.25}
	for name, c := range map[string]struct {
		stage    privacy.Config
		sampling fl.Sampling
		expected float64
	}{
		"central":     {newNoiseStage(2), fl.Sampling{}, 2 * 5 / 4.},
		"empty round": {newNoiseStage(2), fl.Sampling{Scheme: fl.Poisson{Rate: 0.5}, Dropout: &fl.PerClient{All: 1}}, 2 * 5 / 2.},
		"local":       {local, fl.Sampling{}, 2 * 5 * math.Sqrt(4) / 4},
		"adaptive":    {adaptive, fl.Sampling{}, 10. / 3 * 5 / 4}, // 1/2² = 1/2.5² + 0.3²
	} {
		config := newZeroUpdateConfig(4, 1<<16)
		config.Sampling = c.sampling
		actual, r := fixture.Run(t, config, c.stage)
		values := make([]float64, len(actual))
		for i, x := range actual {
			values[i] = float64(x)
		}
		mean, deviation := stat.MeanStdDev(values, nil)
		if math.Abs(deviation/c.expected-1) > 0.015 || math.Abs(mean) > 0.02*c.expected || math.Abs(stat.ExKurtosis(values, nil)) > 0.1 {
			t.Errorf("%s: noise of mean %v and deviation %v, expected normal with %v", name, mean, deviation, c.expected)
		}
		if rho := stat.Correlation(values[:1<<14], values[1<<14:1<<15], nil); math.Abs(rho) > 0.04 {
			t.Errorf("%s: parts of the noise correlate by %v", name, rho)
		}
		if *r.Privacy.Epsilon <= 0 {
			t.Errorf("%s: the round was not counted", name)
		}
	}
}

func TestAdaptiveClipFindsTheQuantile(t *testing.T) {
	var updates [][]float32
	for k := range 100 {
		updates = append(updates, []float32{float32(k + 1)})
	}
	config, stage := fixture.Config(updates...), newNoiseStage(0)
	stage.Adaptive = &privacy.Adaptive{Quantile: 0.3, LR: 1, CountNoise: 1e-9}
	if _, r := fixture.Run(t, config, stage); math.Abs(r.Privacy.Clip-5*math.Exp(0.25)) > 1e-6 {
		t.Errorf("with 5%% unclipped the bound moves to %v, expected 5·exp(0.3 − 0.05)", r.Privacy.Clip)
	}
	config.Rounds = 60
	if _, r := fixture.Run(t, config, stage); r.Privacy.Clip < 29.9 || r.Privacy.Clip > 31 {
		t.Errorf("the bound converges to %v, expected 30", r.Privacy.Clip)
	}
}

func TestTheAccountantFollowsTheRun(t *testing.T) {
	config, stage := newZeroUpdateConfig(20, 1), newNoiseStage(1)
	config.Rounds, config.Sampling.Scheme = 1000, fl.Poisson{Rate: 0.01}
	_, r := fixture.Run(t, config, stage)
	if g := r.Privacy; math.Abs(*g.Epsilon-1.83) > 0.005 || g.Delta != 1e-5 || g.Unit != "client" || !slices.Equal(g.Outside, []string{"train", "shared", "traffic"}) {
		t.Errorf("got %+v with epsilon %v", g, *g.Epsilon)
	}

	// Locally, a client sends 0, 1 or 2 messages, and each can differ by twice the bound.
	config.Rounds, config.Sampling.Scheme, stage.Noise = 2, fl.Poisson{Rate: 0.5}, "local"
	_, r = fixture.Run(t, config, stage)
	epsilon := *r.Privacy.Epsilon
	if delta := analytic(2, epsilon)/2 + analytic(2*math.Sqrt2, epsilon)/4; delta > 1e-5 || delta < 0.99e-5 {
		t.Errorf("local epsilon %v has delta %v", epsilon, delta)
	}
}

func TestARunCannotExceedItsEpsilon(t *testing.T) {
	config, stage, dir := newZeroUpdateConfig(3, 1), privacy.Config{Epsilon: 1}, t.TempDir()
	config.Rounds = 4
	sim := fixture.Open(t, config, stage)
	_, first := fixture.RunToCompletion(t, sim)
	if g := first.Privacy; *g.Epsilon > 1 || math.Abs(g.NoiseMultiplier-2*3.7306) > 0.01 || g.Caveats != nil {
		t.Errorf("got %+v, expected the multiplier 3.7306·√4 of the analytic mechanism", g)
	}
	if err := sim.Checkpoint(dir, nil); err != nil {
		t.Fatal(err)
	}
	config.Rounds = 16
	sim = fixture.Open(t, config, stage)
	must(sim.Restore(dir))
	if _, err := sim.Next(t.Context()); err == nil || !strings.Contains(err.Error(), "privacy.rounds") || sim.Totals().Rounds != 4 {
		t.Errorf("after %d rounds of a budget for 4, the error is %v", sim.Totals().Rounds, err)
	}
	config.Stages = []fl.Stage{privacy.Config{Epsilon: 1, Rounds: 15}}
	fixture.AssertRejected(t, config, "privacy.rounds", "privacy.rounds: 16")
}

func TestDefaultDelta(t *testing.T) {
	for clientCount, expected := range map[int]float64{10: 1e-5, 10_000: 1e-5, 200_000: 5e-7} {
		config := fl.Config{
			Rounds: 1, Algorithm: algo.FedAvg{}, Model: fl.Model{Net: nn.LinearModel{}},
			Data:     must(data.Synthetic{Clients: clientCount}.Open(t.Context(), data.Request{})),
			Sampling: fl.Sampling{Scheme: fl.Poisson{Rate: 1e-5}}, Eval: fl.Eval{Clients: 1},
		}
		_, r := fixture.Run(t, config, newNoiseStage(1))
		if r.Privacy.Delta != expected {
			t.Errorf("delta for %d clients is %v, expected %v", clientCount, r.Privacy.Delta, expected)
		}
	}
}

func TestTargetRoundIsOutsideTheGuarantee(t *testing.T) {
	config := newZeroUpdateConfig(2, 1)
	config.Rounds, config.Eval = 3, fl.Eval{Every: 1, Target: &fl.Target{Figure: &fl.MetricTarget{Metric: "shared.loss", Value: 1e9}}}
	if _, r := fixture.Run(t, config, privacy.Config{Epsilon: 1}); !slices.Contains(r.Privacy.Outside, "target_round") {
		t.Errorf("the round that reached the target is not among %v", r.Privacy.Outside)
	}
}

func TestReproducibleCohortsAreIndependentDraws(t *testing.T) {
	config := newZeroUpdateConfig(200, 1)
	config.Rounds, config.Sampling.Scheme = 400, fl.Poisson{Rate: 0.1}
	var sizes []float64
	for sim := fixture.Open(t, config, newNoiseStage(0)); !sim.Done(); {
		sizes = append(sizes, float64(must(sim.Next(t.Context())).Train.Clients))
	}
	if mean, variance := stat.MeanVariance(sizes, nil); math.Abs(mean-20) > 0.7 || math.Abs(variance-18) > 4 {
		t.Errorf("cohort sizes have mean %v and variance %v, expected the binomial's 20 and 18", mean, variance)
	}
}

func TestTheDefaultIsSecret(t *testing.T) {
	config, stage, dir := newZeroUpdateConfig(50, 8), newNoiseStage(1), t.TempDir()
	config.Rounds, config.Sampling.Scheme, stage.Reproducible = 30, fl.Poisson{Rate: 0.5}, false
	run := func(sim *fl.Sim) (sizes []int, weights []float32) {
		for !sim.Done() {
			sizes = append(sizes, must(sim.Next(t.Context())).Train.Clients)
		}
		return sizes, sim.Shared().Tensor("head.weight").Data
	}
	sim, resumed := fixture.Open(t, config, stage), fixture.Open(t, config, stage)
	if err := sim.Checkpoint(dir, nil); err != nil {
		t.Fatal(err)
	}
	must(resumed.Restore(dir))
	sizes, weights := run(sim)
	if s, w := run(fixture.Open(t, config, stage)); slices.Equal(s, sizes) || slices.Equal(w, weights) {
		t.Error("two runs of one seed share their cohorts or their noise")
	}
	if s, w := run(resumed); !slices.Equal(s, sizes) || !slices.Equal(w, weights) {
		t.Error("a resumed run differs")
	}
	if _, err := sim.Round(t.Context(), "0"); err == nil {
		t.Error("a chosen cohort was accepted")
	}

	path := filepath.Join(dir, "secret.key")
	key := must(os.ReadFile(path))
	if mode := must(os.Stat(path)).Mode().Perm(); mode != 0o600 && runtime.GOOS != "windows" {
		t.Errorf("the key has mode %v", mode)
	}
	for _, other := range must(filepath.Glob(filepath.Join(dir, "*"))) {
		if other != path && bytes.Contains(must(os.ReadFile(other)), key) {
			t.Errorf("%s holds the key", other)
		}
	}
	for _, corrupt := range []func() error{func() error { return os.WriteFile(path, key[1:], 0o600) }, func() error { return os.Remove(path) }} {
		if err := corrupt(); err != nil {
			t.Fatal(err)
		}
		if _, err := fixture.Open(t, config, stage).Restore(dir); err == nil || errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), "secret.key") {
			t.Errorf("without the right key: %v", err)
		}
	}
}

func TestRejectsConfigsWithoutGuarantee(t *testing.T) {
	for _, c := range []struct {
		key, substring string
		change         func(*fl.Config)
	}{
		{"sampling", "rate: 0.5", func(c *fl.Config) { c.Sampling.Clients = 3 }},
		{"sampling", "poisson", func(c *fl.Config) { c.Sampling = fl.Sampling{Scheme: fl.BySize{}, Clients: 3} }},
		{"sampling", "poisson", func(c *fl.Config) { c.Sampling.Scheme = fl.Fixed{Cohorts: [][]string{{"c0"}}} }},
		{"clock.over_selection", "deadline", func(c *fl.Config) { c.Sampling.Clients, c.Clock = 3, &fl.Clock{OverSelection: 1} }},
		{"clock.async", "deadline", func(c *fl.Config) { c.Clock = &fl.Clock{Async: fl.FedAsync{}} }},
		{"clock", "dropout", func(c *fl.Config) {
			c.Clock = &fl.Clock{Config: fleet.Config{Availability: &fleet.Distribution{All: 0.5}}}
		}},
		{"sampling.dropout", "mapping by id", func(c *fl.Config) { c.Sampling.Dropout = &fl.PerClient{Each: make([]float64, c.Data.Clients.Len())} }},
		{"attack.scale", "other clients", func(c *fl.Config) {
			c.Stages = append(c.Stages, attack.Config{Method: attack.ModelReplacement{}, Clients: []string{"c0"}})
		}},
		{"privacy", "embed", func(c *fl.Config) { c.Stages[0] = struct{ fl.Stage }{newNoiseStage(1)} }},
		{"algorithm", "fedavg", func(c *fl.Config) { c.Algorithm = algo.Scaffold{} }},
		{"algorithm", "fedavg", func(c *fl.Config) { c.Algorithm = algo.QFedAvg{} }},
		{"algorithm", "fedavg", func(c *fl.Config) { c.Algorithm = algo.FedNova{} }},
		{"aggregator", "sum", func(c *fl.Config) { c.Aggregator = robust.Median{} }},
		{"eval.best", "last round", func(c *fl.Config) { c.Eval.Best = "loss" }},
		{"data.scale", "data.mean", func(c *fl.Config) { c.Data.Recipe.Scaling.Rule = "feature" }},
		{"model", "group norm", func(c *fl.Config) { c.Data, c.Model.Net = fltest.Data(1, 4, 4), nn.ResNet18{} }},
		{"attack", "sign-flip", func(c *fl.Config) {
			c.Stages = append(c.Stages, attack.Config{Method: attack.InnerProduct{}, Fraction: 0.5})
		}},
		{"privacy.epsilon", "missing", func(c *fl.Config) { c.Stages[0] = privacy.Config{} }},
		{"privacy.adaptive.count_noise", "half", func(c *fl.Config) {
			c.Stages[0] = privacy.Config{NoiseMultiplier: new(2.), Adaptive: &privacy.Adaptive{CountNoise: 1}}
		}},
	} {
		config := fltest.Config(algo.FedAvg{})
		config.Sampling, config.Stages = fl.Sampling{}, []fl.Stage{newNoiseStage(1)}
		c.change(&config)
		fixture.AssertRejected(t, config, c.key, c.substring)
	}
}
