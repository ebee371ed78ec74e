package starling_test

import (
	"encoding/hex"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/starling/starling"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/fl/fltest"
	"github.com/starling/starling/option"
)

// sectionCombinations are experiments' sections that together cover every stage, schedule and adaptive sampler.
var sectionCombinations = map[string]string{
	"private": `
sampling: {scheme: poisson, rate: 0.3}
privacy: {noise_multiplier: 2, clip: 0.3, adaptive: {}, reproducible: true}
compression: {name: random-k, fraction: 0.5, error_feedback: true}
attack: {name: gaussian, clients: [c1]}
clock: {deadline: 0.3, stragglers: partial}
server_optimizer: {name: adam}`,
	"local": `
privacy: {epsilon: 500, clip: 0.1, noise: local, reproducible: true}
compression: {name: quantize}
attack: {name: model-replacement, size: 1, scale: 6, clients: [c2]}`,
	"colluding": `
sampling: {scheme: oort, clients: 3, duration: 0.2}
attack: {name: little-is-enough, fraction: 0.3}
aggregator: {name: trimmed-mean, trim: 0.4}
compression: {name: top-k, fraction: 0.2, error_feedback: true}
clock: {speed: {median: 100, sigma: 1}, availability: 0.8, period: 0.5, over_selection: 0.5}`,
	"fedbuff": `
sampling: {clients: 4}
attack: {name: inner-product, clients: [c0, c3]}
aggregator: {name: geometric-median}
compression: {name: sign, error_feedback: true}
clock: {bandwidth: {min: 1000, max: 9000}, availability: 0.7, period: 0.2, async: {name: fedbuff, buffer: 2}}`,
	"fedasync": `
attack: {name: sign-flip, scale: 1e45, clients: [c1]}
incentives: [similarity]
clock: {async: fedasync}`,
	"poisoned": `
sampling: {scheme: power-of-choice, clients: 2}
attack: {name: label-flip, fraction: 0.5}`,
}

// Every algorithm either keeps the simulator's guarantees under each set of conditions, or is rejected with a key.
func TestConditionsCombine(t *testing.T) {
	for name, text := range sectionCombinations {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e, err := starling.Parse(name, []byte("data: {name: synthetic}"+text))
			requireNoError(t, err)
			for _, algorithm := range fl.Algorithms.Names() {
				method, _ := fl.Algorithms.Lookup(algorithm)
				c := fltest.Config(method)
				c.Sampling, c.Clock, c.Aggregator, c.ServerOptimizer, c.Incentives = e.Sampling, e.Clock, e.Aggregator, e.ServerOptimizer, e.Incentives
				c.Stages = starling.Stages(e)
				err := fltest.Check(t.Context(), c)
				if _, rejected := errors.AsType[*option.Error](err); err != nil && (!rejected || algorithm == "fedavg" || algorithm == "ditto") {
					t.Errorf("%s: %v", algorithm, err)
				}
			}
		})
	}
}

func TestAPrivateRunKeepsItsKeyAndItsBudget(t *testing.T) {
	e, err := starling.Demo("rounds=10", "sampling={scheme: poisson, rate: 0.1}", "privacy={epsilon: 3}")
	requireNoError(t, err)
	dir := t.TempDir()
	first, err := e.Run(t.Context(), dir, starling.Options{})
	requireNoError(t, err)
	if epsilon := *first.Privacy.Epsilon; epsilon > 3 || epsilon < 2.97 {
		t.Errorf("epsilon is %v, expected 3", epsilon)
	}
	if !strings.Contains(readFile(t, dir, "config.yaml"), "  rounds: 10\n") {
		t.Error("config.yaml has lost the rounds that the budget was for")
	}
	key := readFile(t, dir, "checkpoint/secret.key")
	for _, file := range glob(t, filepath.Join(dir, "*.*")) {
		if text := readFile(t, dir, filepath.Base(file)); strings.Contains(text, key) || strings.Contains(text, hex.EncodeToString([]byte(key))) {
			t.Errorf("%s holds the key", file)
		}
	}
	requireNoError(t, os.Remove(filepath.Join(dir, "checkpoint", "secret.key")))
	_, err = starling.Resume(t.Context(), dir, 10, starling.Options{})
	if _, rejected := errors.AsType[*starling.InputError](err); !rejected || !strings.Contains(err.Error(), "secret key") {
		t.Errorf("without the key: %v", err)
	}
}

func TestAPrivateRunFitsNothingOnClients(t *testing.T) {
	e, err := starling.Load("examples/sites.yaml", "privacy={epsilon: 3}")
	requireNoError(t, err)
	if _, err := e.Open(t.Context(), starling.Options{}); err == nil || !strings.Contains(err.Error(), "clients' data") {
		t.Errorf("got %v", err)
	}
}
