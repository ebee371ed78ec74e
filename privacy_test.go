package starling_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/starling/starling"
	"github.com/starling/starling/data"
	"github.com/starling/starling/nn"
)

const privateExperiment = `
rounds: 1
data: {path: data, client: site, exclude: [patient], scale: none, missing: zero, classes: [a, b, c]}
model: linear
train: {batch_size: 2, optimizer: {lr: 0.5}}
privacy: {noise_multiplier: 0, clip: 0.01, reproducible: true}
`

const (
	privateClip  = 0.01
	siteCount    = 24
	siteHeader   = "site,patient,x0,x1,x2,x3,label\n"
	imageSection = "data={path: data/sites.json, shape: [1, 2, 2], scale: none, classes: [a, b, c], flip: true, crop: [2, 2], crop_padding: 1}"
)

// A site is one client's examples, as rows of a table and as a member of a LEAF file.
type site struct {
	id, rows string
	examples map[string]any
}

// createSites returns random sites, whose patients overlap.
func createSites(r *rand.Rand) (sites []site) {
	for k := range siteCount {
		s := site{id: fmt.Sprintf("s%02d", k)}
		var x [][]float64
		var y []string
		for range 10 + r.IntN(10) {
			v, label := []float64{r.NormFloat64(), r.NormFloat64(), r.NormFloat64(), r.NormFloat64()}, string(rune('a'+r.IntN(3)))
			s.rows += fmt.Sprintf("%s,p%d,%.3f,%.3f,%.3f,%.3f,%s\n", s.id, r.IntN(60), v[0], v[1], v[2], v[3], label)
			x, y = append(x, v), append(y, label)
		}
		s.examples = map[string]any{"x": x, "y": y}
		sites = append(sites, s)
	}
	return sites
}

// writeSites writes the sites as data/sites.csv, or as data/sites.json if the overrides read images, and loads the
// private experiment on them.
func writeSites(t *testing.T, sites []site, overrides ...string) *starling.Experiment {
	t.Helper()
	table, ids, examples := siteHeader, []string{}, map[string]any{}
	for _, s := range sites {
		table, ids, examples[s.id] = table+s.rows, append(ids, s.id), s.examples
	}
	name, content := "data/sites.csv", []byte(table)
	if slices.Contains(overrides, imageSection) {
		leaf, err := json.Marshal(map[string]any{"users": ids, "user_data": examples})
		requireNoError(t, err)
		name, content = "data/sites.json", leaf
	}
	t.Chdir(t.TempDir())
	requireNoError(t, os.Mkdir("data", 0o777))
	requireNoError(t, os.WriteFile(name, content, 0o666))
	e, err := starling.Parse("private.yaml", []byte(privateExperiment), overrides...)
	requireNoError(t, err)
	return e
}

// computeClippedSum returns the sum of the first round's clipped updates, divided by the sampling rate.
func computeClippedSum(t *testing.T, e *starling.Experiment) nn.Weights {
	t.Helper()
	sim, err := e.Open(t.Context(), starling.Options{})
	requireNoError(t, err)
	defer sim.Close()
	initial := sim.Shared()
	_, err = sim.Run(t.Context())
	requireNoError(t, err)
	return sim.Shared().Sub(initial).Scale(float64(sim.Clients().Len()))
}

// TestSensitivity removes one client from the files, which must move the sum of the clipped updates by at most the clip.
func TestSensitivity(t *testing.T) {
	const poisson, groups = "sampling={scheme: poisson, rate: 0.5}", "data.group=patient"
	const clock = "clock={speed: {min: 5, max: 50}, bandwidth: {median: 1000, sigma: 1}, deadline: 0.6}"
	const dropoutLayer = "model={layers: [flatten, {linear: 6}, {dropout: 0.5}, linear]}"
	for _, overrides := range [][]string{
		{},
		{"data.validation_fraction=0.2", "data.stratify=false"},
		{groups, "data.exclude=null", "data.validation_fraction=0.2"},
		{imageSection},
		{poisson},
		{"sampling.dropout=0.5"},
		{"sampling.held_out=5"},
		{dropoutLayer},
		{"train.class_weights=balanced"},
		{"train.steps=2"},
		{clock},
		{clock, "clock.stragglers=partial"},
		{clock, "algorithm=ditto"},
		{clock, "clock.stragglers=partial", "algorithm=fedrep", "model={name: mlp, hidden: [5]}"},
		{"privacy.adaptive={quantile: 0.5}"},
		{"privacy.noise=local", "privacy.noise_multiplier=0"},
		{"attack={name: sign-flip, fraction: 0.4}"},
		{"attack={name: gaussian, fraction: 0.4}"},
		{"attack={name: label-flip, fraction: 0.4}"},
		{"attack={name: model-replacement, fraction: 0.4, size: 1, scale: 5}"},
		{"compression={name: random-k, fraction: 0.3}"},
		{"compression={name: quantize, bits: 2}"},
		{"compression={name: top-k, fraction: 0.3, error_feedback: true}", clock},
		{"compression=sign"},
		{imageSection, poisson, "sampling.dropout=0.2", dropoutLayer, clock, "clock.deadline=3", "attack={name: gaussian, fraction: 0.3}", "compression={name: random-k, fraction: 0.5}"},
	} {
		t.Run(strings.Join(overrides, " "), func(t *testing.T) {
			rate := 1.0
			if slices.Contains(overrides, poisson) {
				rate = 0.5
			}
			for seed := range uint64(2) {
				r := rand.New(rand.NewPCG(seed, 1))
				sites, overrides := createSites(r), append(slices.Clip(overrides), fmt.Sprint("seed=", seed))
				sum := computeClippedSum(t, writeSites(t, sites, overrides...))
				if sum.Norm()*rate < privateClip {
					t.Errorf("seed %d: the sum has norm %v, so too few clients trained for the bound to be tested", seed, sum.Norm()*rate)
				}
				for _, removed := range []int{0, r.IntN(siteCount), siteCount - 1} {
					neighbor := writeSites(t, slices.Delete(slices.Clone(sites), removed, removed+1), overrides...)
					if distance := computeClippedSum(t, neighbor).Sub(sum).Norm() * rate; distance > 1.001*privateClip {
						t.Errorf("seed %d: removing site %d moves the sum by %.3g times the clip", seed, removed, distance/privateClip)
					}
				}
			}
		})
	}
}

func TestPrivateOutputs(t *testing.T) {
	e := writeSites(t, createSites(rand.New(rand.NewPCG(1, 2))), "privacy.noise_multiplier=1", "data.validation_fraction=0.2",
		"eval={clients: 5, train: true, gradients: true, target: 0.01}", "algorithm=ditto", "incentives=[participation]",
		"clock={speed: 10}", "attack={name: sign-flip, fraction: 0.3}", "sampling.held_out=8")
	summary, err := e.Run(t.Context(), "run", starling.Options{})
	requireNoError(t, err)
	text, err := os.ReadFile("run/summary.json")
	requireNoError(t, err)
	var keys map[string]any
	requireNoError(t, json.Unmarshal(text, &keys))
	covered := []string{"round", "central", "privacy", "build", "kernels", "partial_model"}
	for key := range keys {
		if !slices.Contains(covered, key) && !slices.Contains(summary.Privacy.Outside, key) {
			t.Errorf("%s is missing from outside_guarantee: %v", key, summary.Privacy.Outside)
		}
	}

	_, err = e.Partition(t.Context(), "splits", starling.Options{})
	requireNoError(t, err)
	if info, err := os.Stat("splits"); err != nil || info.Mode().Perm()&0o077 != 0 && runtime.GOOS != "windows" {
		t.Errorf("the written partition is accessible to others: %v, %v", info, err)
	}
	requireNoError(t, filepath.WalkDir("run", func(path string, entry fs.DirEntry, err error) error {
		requireNoError(t, err)
		info, err := entry.Info()
		released := slices.Contains([]string{"run", "config.yaml", "data.json", "model.safetensors"}, entry.Name())
		if err == nil && !released && info.Size() > 0 && info.Mode().Perm()&0o077 != 0 && runtime.GOOS != "windows" {
			t.Errorf("%s has mode %v, expected access for its owner alone", path, info.Mode())
		}
		return err
	}))
}

func TestExtensionBeyondEpsilonIsRejected(t *testing.T) {
	dir := runToCompletion(t, parsePrivate(t, "rounds=2", "privacy={epsilon: 1, rounds: 3}"), starling.Options{})
	summary, err := starling.Resume(t.Context(), dir, 3, starling.Options{})
	if requireNoError(t, err); *summary.Privacy.Epsilon > 1 || *summary.Privacy.Epsilon < 0.99 {
		t.Errorf("the 3 rounds of the budget spend epsilon %v, expected 1", *summary.Privacy.Epsilon)
	}
	_, err = starling.Resume(t.Context(), dir, 4, starling.Options{})
	if _, rejected := errors.AsType[*starling.InputError](err); !rejected || !strings.Contains(err.Error(), "privacy.rounds") {
		t.Errorf("a fourth round gives %v, expected an input error that names privacy.rounds", err)
	}
}

func TestDefaultDeltaIsWrittenToTheConfiguration(t *testing.T) {
	e := parsePrivate(t, "privacy={epsilon: 1}")
	filled := *e
	d, err := data.Synthetic{Clients: 200_000}.Open(t.Context(), data.Request{})
	requireNoError(t, err)
	if filled.FillDefaults(d); filled.Privacy.Delta != 5e-7 || e.Privacy.Delta != 0 {
		t.Errorf("delta is %v in the copy and %v in the original, expected 5e-7 and 0", filled.Privacy.Delta, e.Privacy.Delta)
	}
}

func parsePrivate(t *testing.T, overrides ...string) *starling.Experiment {
	t.Helper()
	e, err := starling.Parse("private.yaml", []byte("{data: {name: synthetic, clients: 3}, model: linear, train: {steps: 1}}"), overrides...)
	requireNoError(t, err)
	return e
}
