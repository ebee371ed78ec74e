package fl_test

import (
	"math"
	"slices"
	"testing"

	"github.com/starling/starling/algo"
	"github.com/starling/starling/compress"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/fl/fltest"
	"github.com/starling/starling/privacy"
	"github.com/starling/starling/robust"
)

func withSecureSum(config fl.Config, stage fl.SecureAggregation) fl.Config {
	config.Stages = append([]fl.Stage{stage}, config.Stages...)
	return config
}

func TestSecureSumClipsAndWeighs(t *testing.T) {
	// The updates are 1 and 50, with the weights 3 and 1.
	sim, last := runToCompletion(t, withSecureSum(newBiasConfig([]float64{2, 2, 2}, []float64{100}), fl.SecureAggregation{Range: 5}))
	if actual, expected := bias(sim.Shared()), (3*1+5)/4.0; math.Abs(actual-expected) > 1e-5 {
		t.Errorf("the bias is %v, expected %v", actual, expected)
	}
	assertClose(t, "the clipped fraction", last.SecureAggregation["clipped"], 0.25)
	// Each client sends two values of 23 bits, its weight, two keys, two shares, and then two more shares.
	if expected := (fl.Traffic{Up: 2 * (6 + 8 + 6*32), Down: 2 * (8 + 4*32)}); last.Traffic != expected {
		t.Errorf("the traffic is %+v, expected %+v", last.Traffic, expected)
	}
}

func TestSecureSumRoundsWithoutBias(t *testing.T) {
	const clientCount, update = 25, 0.3
	var mean float64
	for seed := range uint64(40) {
		config := newBiasConfig(slices.Repeat([][]float64{{2 * update}}, clientCount)...)
		config.Seed = seed + 1
		sim, _ := runToCompletion(t, withSecureSum(config, fl.SecureAggregation{Bits: 2, Range: 1})) // each client sends 0 or 1
		sum := clientCount * bias(sim.Shared())
		if mean += sum / clientCount / 40; math.Abs(sum-math.Round(sum)) > 1e-5 {
			t.Fatalf("the sum is %v, expected an integer", sum)
		}
	}
	if math.Abs(mean-update) > 0.05 { // 3.5 standard errors
		t.Errorf("the mean update is %v, expected %v", mean, update)
	}
}

func TestSecureSumAbortsBelowItsThreshold(t *testing.T) {
	config := withSecureSum(newBiasConfig([]float64{2}, []float64{2}, []float64{2}, []float64{2}), fl.SecureAggregation{Threshold: 0.75})
	config.Rounds, config.Eval.Every, config.Sampling.Dropped = 2, 1, [][]string{{"a", "b"}, {"a"}}
	sim := openSim(t, config)
	for _, expected := range []struct{ bias, survivors float64 }{{0, 2}, {1, 3}} {
		r := must(sim.Next(t.Context())).SecureAggregation
		if math.Abs(bias(sim.Shared())-expected.bias) > 1e-5 || r["selected"] != 4 || r["survivors"] != expected.survivors || r["aborted"] != 1 {
			t.Errorf("the bias is %v, with %v; expected %+v", bias(sim.Shared()), r, expected)
		}
	}
}

func TestSecureSumIsCloseToTheMean(t *testing.T) {
	for name, method := range map[string]fl.Method{"fedavg": algo.FedAvg{}, "scaffold": algo.Scaffold{}, "gpfl": algo.GPFL{}, "fednova": algo.FedNova{}} {
		t.Run(name, func(t *testing.T) {
			config := fltest.Config(method)
			config.Rounds = 2
			expected, _ := runToCompletion(t, config)
			config = withSecureSum(config, fl.SecureAggregation{Bits: 28})
			actual, _ := runToCompletion(t, config)
			assertAllClose(t, actual.Shared().Tensors()[0].Data, expected.Shared().Tensors()[0].Data)

			config.Workers = 3
			first, second, dir := openSim(t, config), openSim(t, config), t.TempDir()
			if must(first.Next(t.Context())); first.Checkpoint(dir, nil) != nil {
				t.Fatal("there is no checkpoint")
			}
			must(second.Restore(dir))
			if must(second.Run(t.Context())); !isBitwiseIdentical(second.Shared(), actual.Shared()) {
				t.Error("other workers and a restore give other bits")
			}
		})
	}
}

// Stochastic rounding could turn the clipped update of 0.9 into 1.
func TestSecureSumKeepsThePrivacyBound(t *testing.T) {
	config := newBiasConfig(slices.Repeat([][]float64{{100}}, 20)...)
	config.Stages = []fl.Stage{privacy.Config{Clip: 0.9, NoiseMultiplier: new(0.0)}}
	if sim, _ := runToCompletion(t, withSecureSum(config, fl.SecureAggregation{Bits: 3, Range: 1.5})); bias(sim.Shared()) != 0.5 {
		t.Errorf("the mean update is %v, expected 0.5", bias(sim.Shared()))
	}
}

func TestSecureSumRejections(t *testing.T) {
	for _, c := range []struct {
		key, says string
		change    func(*fl.Config)
	}{
		{"aggregator", "hides", func(c *fl.Config) { c.Aggregator = robust.Median{} }},
		{"compression", "hides", func(c *fl.Config) { c.Stages = []fl.Stage{compress.Config{Method: compress.Sign{}}} }},
		{"secure_aggregation", "one update", func(c *fl.Config) { c.Algorithm = algo.FedAMP{} }},
		{"secure_aggregation", "at least 2", func(c *fl.Config) { c.Sampling.Clients = 1 }},
		{"secure_aggregation", "who took part", func(c *fl.Config) {
			c.Stages, c.Sampling = []fl.Stage{privacy.Config{Epsilon: 1}}, fl.Sampling{Dropout: &fl.PerClient{All: 0.1}}
		}},
	} {
		config := fltest.Config(algo.FedAvg{})
		c.change(&config)
		assertRejected(t, withSecureSum(config, fl.SecureAggregation{}), c.key, c.says)
	}
}
