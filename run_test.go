package starling_test

import (
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/starling/starling"
	"github.com/starling/starling/algo"
	"github.com/starling/starling/data"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/nn/weightfile"
)

// smallExperiment has state on the server and on the clients, a best round, and a last round that is off the schedule.
const smallExperiment = `
rounds: 7
data: {name: synthetic, clients: 6, test_fraction: 0.2, validation_fraction: 0.2}
model: {name: mlp, hidden: [8]}
algorithm: {name: apfl, adaptive: true}
server_optimizer: {name: adam, lr: 0.01}
incentives: [participation]
train: {steps: 3, optimizer: {lr: 0.05, momentum: 0.5}}
sampling: {clients: 3, dropout: 0.2}
eval: {every: 2, best: loss, target: 0.1}
`

func parseSmall(t testing.TB, overrides ...string) *starling.Experiment {
	t.Helper()
	e, err := starling.Parse("small.yaml", []byte(smallExperiment), overrides...)
	requireNoError(t, err)
	return e
}

func runToCompletion(t *testing.T, e *starling.Experiment, o starling.Options) (dir string) {
	t.Helper()
	s, err := e.Run(t.Context(), t.TempDir(), o)
	requireNoError(t, err)
	return s.Dir
}

// readResults returns a run's output files, without its timings.
func readResults(t *testing.T, dir string) map[string]string {
	t.Helper()
	all := map[string]string{}
	for _, name := range []string{"config.yaml", "data.json", "metrics.jsonl", "model.safetensors", "best.safetensors", "clients.csv"} {
		if fileExists(filepath.Join(dir, name)) {
			all[name] = readFile(t, dir, name)
		}
	}
	summary := readJSON(t, dir, "summary.json")
	maps.DeleteFunc(summary, func(key string, _ any) bool { return strings.HasSuffix(key, "_seconds") })
	all["summary.json"] = fmt.Sprint(summary)
	return all
}

func assertSameResults(t *testing.T, actualDir, expectedDir string) {
	t.Helper()
	actual := readResults(t, actualDir)
	for name, expected := range readResults(t, expectedDir) {
		if actual[name] != expected {
			t.Errorf("%s differs:\n%.2000q\n%.2000q", name, actual[name], expected)
		}
	}
}

func TestFirstRoundSeconds(t *testing.T) {
	first, err := parseSmall(t, "rounds=1").Run(t.Context(), t.TempDir(), starling.Options{})
	requireNoError(t, err)
	second, err := starling.Resume(t.Context(), first.Dir, 2, starling.Options{})
	requireNoError(t, err)
	if first.FirstRoundSeconds != first.TrainSeconds || math.Abs(first.TrainSeconds+second.FirstRoundSeconds-second.TrainSeconds) > 1e-9 {
		t.Errorf("first rounds of %v and %v s, in totals of %v and %v s", first.FirstRoundSeconds, second.FirstRoundSeconds, first.TrainSeconds, second.TrainSeconds)
	}
}

func resumeRun(t *testing.T, dir string, rounds int) {
	t.Helper()
	_, err := starling.Resume(t.Context(), dir, rounds, starling.Options{})
	requireNoError(t, err)
}

// runUntilCanceled returns the directory of a run that was interrupted after a round.
func runUntilCanceled(t *testing.T, e *starling.Experiment, round int) string {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, err := e.Run(ctx, t.TempDir(), starling.Options{Round: func(r fl.Result) {
		if r.Round == round {
			cancel()
		}
	}})
	stop, stopped := errors.AsType[*starling.StopError](err)
	if !stopped || stop.Round != round || !errors.Is(err, context.Canceled) {
		t.Fatalf("got %#v, expected a stop after round %d", err, round)
	}
	return stop.Dir
}

func TestRunsAreReproducible(t *testing.T) {
	expected := runToCompletion(t, parseSmall(t), starling.Options{Workers: 1})
	t.Run("with more workers", func(t *testing.T) {
		assertSameResults(t, runToCompletion(t, parseSmall(t), starling.Options{Workers: 5}), expected)
	})
	t.Run("from config.yaml", func(t *testing.T) {
		e, err := starling.Load(filepath.Join(expected, "config.yaml"))
		requireNoError(t, err)
		assertSameResults(t, runToCompletion(t, e, starling.Options{}), expected)
	})
	for round := 1; round < 7; round++ {
		t.Run(fmt.Sprint("after a stop at round ", round), func(t *testing.T) {
			dir := runUntilCanceled(t, parseSmall(t), round)
			resumeRun(t, dir, 0)
			assertSameResults(t, dir, expected)
		})
	}
	t.Run("after a crash in writing the results", func(t *testing.T) {
		dir := runToCompletion(t, parseSmall(t), starling.Options{})
		for _, name := range []string{"summary.json", "clients.csv", "model.safetensors"} {
			requireNoError(t, os.Remove(filepath.Join(dir, name)))
		}
		resumeRun(t, dir, 0)
		assertSameResults(t, dir, expected)
	})
	t.Run("after a crash before the first checkpoint", func(t *testing.T) {
		dir := t.TempDir()
		requireNoError(t, os.WriteFile(filepath.Join(dir, "config.yaml"), []byte(readFile(t, expected, "config.yaml")), 0o666))
		resumeRun(t, dir, 0)
		assertSameResults(t, dir, expected)
	})
}

func TestChangingTheTotalGivesTheRunOfThatLength(t *testing.T) {
	withRounds := func(rounds int) *starling.Experiment {
		return parseSmall(t, "eval={every: 2}", fmt.Sprint("rounds=", rounds))
	}
	for _, tt := range []struct{ from, to int }{{4, 7}, {3, 6}, {0, 2}} {
		dir := runToCompletion(t, withRounds(tt.from), starling.Options{})
		resumeRun(t, dir, tt.to)
		assertSameResults(t, dir, runToCompletion(t, withRounds(tt.to), starling.Options{}))
	}
	for _, round := range []int{3, 4} {
		dir := runUntilCanceled(t, withRounds(9), round)
		resumeRun(t, dir, round)
		assertSameResults(t, dir, runToCompletion(t, withRounds(round), starling.Options{}))
	}
}

func TestEvaluationAndCheckpointsDoNotAffectTraining(t *testing.T) {
	expected := readFile(t, runToCompletion(t, parseSmall(t), starling.Options{}), "model.safetensors")
	for _, override := range []string{"eval={every: 0}", "eval={clients: 2, fine_tune: 1, train: true}", "checkpoint.every=1"} {
		if readFile(t, runToCompletion(t, parseSmall(t, override), starling.Options{}), "model.safetensors") != expected {
			t.Errorf("%s changes the model", override)
		}
	}
}

func TestCheckpointsFollowTheConfiguredInterval(t *testing.T) {
	for override, expected := range map[string][]int{
		"checkpoint.every=3":       {0, 0, 3, 3, 3, 6, 6},
		"checkpoint.every=0":       {0, 0, 0, 0, 0, 0, 0},
		"checkpoint.seconds=1e300": {0, 0, 0, 0, 0, 0, 0},
	} {
		dir := t.TempDir()
		var actual []int
		_, err := parseSmall(t, override).Run(t.Context(), dir, starling.Options{Round: func(fl.Result) {
			sim, err := parseSmall(t).Open(t.Context(), starling.Options{})
			requireNoError(t, err)
			defer sim.Close()
			_, err = sim.Restore(filepath.Join(dir, "checkpoint"))
			requireNoError(t, err)
			actual = append(actual, sim.Totals().Rounds)
		}})
		if requireNoError(t, err); !slices.Equal(actual, expected) {
			t.Errorf("%s: the checkpoint was of rounds %v, expected %v", override, actual, expected)
		}
	}
}

func TestExportedModelsAreTheEvaluatedOnes(t *testing.T) {
	e := parseSmall(t, "sampling={scheme: fixed, cohorts: [[0, 1]]}")
	s, err := e.Run(t.Context(), t.TempDir(), starling.Options{})
	requireNoError(t, err)
	before := readResults(t, s.Dir)
	rows, err := csv.NewReader(strings.NewReader(before["clients.csv"])).ReadAll()
	requireNoError(t, err)
	sim, err := e.Open(t.Context(), starling.Options{})
	requireNoError(t, err)
	defer sim.Close()
	evaluate := func(pick starling.Pick) fl.Result {
		file := filepath.Join(t.TempDir(), "w.safetensors")
		requireNoError(t, starling.Export(t.Context(), s.Dir, pick, file, starling.Options{}))
		w, err := weightfile.Load(file)
		requireNoError(t, err)
		r, err := sim.EvaluateModel(t.Context(), w)
		requireNoError(t, err)
		return r
	}

	if actual := evaluate(starling.Pick{}).Shared["loss"]; actual != s.Shared["loss"] {
		t.Errorf("the global model has loss %v, but the summary says %v", actual, s.Shared["loss"])
	}
	var best, examples float64
	for i, row := range rows[1:] {
		client := slices.Collect(evaluate(starling.Pick{Client: row[0]}).Clients)[i]
		expected, _ := strconv.ParseFloat(row[slices.Index(rows[0], "personal.loss")], 64)
		if actual := client.Scores[data.Test].Shared["loss"]; actual != expected {
			t.Errorf("the model of %s has loss %v, but clients.csv says %v", row[0], actual, expected)
		}
		client = slices.Collect(evaluate(starling.Pick{Client: row[0], Best: true}).Clients)[i]
		n := float64(client.Sizes[data.Validation])
		best, examples = best+n*client.Scores[data.Validation].Shared["loss"], examples+n
	}
	assertJSONClose(t, "best.value", best/examples, s.Best.Value)
	if !maps.Equal(readResults(t, s.Dir), before) {
		t.Error("exporting changed the run")
	}
}

func TestExperimentsBuiltInGo(t *testing.T) {
	e := starling.Experiment{
		Data:   data.Config{Source: data.Synthetic{Clients: 3}},
		Config: fl.Config{Rounds: 2, Algorithm: algo.FedProx{Mu: new(0.0)}, Model: fl.Model{Net: nn.LinearModel{}}},
	}
	dir := runToCompletion(t, &e, starling.Options{})
	if config := readFile(t, dir, "config.yaml"); !strings.Contains(config, "mu: 0\n") {
		t.Errorf("config.yaml is\n%s", config)
	}
	resumeRun(t, dir, 3)

	type unnamed struct{ algo.FedAvg }
	e.Algorithm, dir = unnamed{}, filepath.Join(t.TempDir(), "run")
	_, err := e.Run(t.Context(), dir, starling.Options{})
	if _, rejected := errors.AsType[*starling.InputError](err); !rejected || fileExists(dir) {
		t.Errorf("got %v, expected a rejection and no directory", err)
	}
}

// BenchmarkRound compares rounds alone with rounds that are logged to a run directory. All are tiny, and all are evaluated.
func BenchmarkRound(b *testing.B) {
	open := func(b *testing.B) *starling.Experiment {
		e, err := starling.Demo(fmt.Sprint("rounds=", b.N), "train={steps: 2}", "eval={every: 1, clients: 10}")
		requireNoError(b, err)
		return e
	}
	b.Run("alone", func(b *testing.B) {
		sim, err := open(b).Open(b.Context(), starling.Options{Workers: 1})
		requireNoError(b, err)
		defer sim.Close()
		for b.ResetTimer(); !sim.Done(); {
			_, err := sim.Next(b.Context())
			requireNoError(b, err)
		}
	})
	b.Run("logged", func(b *testing.B) {
		_, err := open(b).Run(b.Context(), b.TempDir(), starling.Options{Workers: 1, Start: func(string, *fl.Sim) { b.ResetTimer() }})
		requireNoError(b, err)
	})
}
