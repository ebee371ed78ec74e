package sweep

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/starling/starling"
	"github.com/starling/starling/data"
)

func readFile(t *testing.T, path ...string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(path...))
	requireNoError(t, err)
	return string(text)
}

func TestAnInterruptedSweepIsBitwiseIdenticalToSingleRuns(t *testing.T) {
	s, dir := mustLoad(t, "", Overrides{Vary: []string{"algorithm=fedavg,scaffold"}, Seeds: 2}), t.TempDir()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, err := s.Run(ctx, dir, Options{Workers: 1, Progress: func(p Progress) {
		if p.Rounds == 4 { // within the second trial
			cancel()
		}
	}})
	if !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}
	p, err := s.Run(t.Context(), dir, Options{Workers: 2})
	if expected := (Progress{Trials: 4, Checked: 4, Ended: 4, Reused: 1, Rounds: 9, TotalRounds: 9}); err != nil || p != expected {
		t.Fatalf("got %+v and %v, expected %+v", p, err, expected)
	}
	for _, c := range s.Trials {
		e, err := starling.Load(writeExperiment(t, base), strings.Split(c.Directory, ",")...)
		requireNoError(t, err)
		alone, err := e.Run(t.Context(), t.TempDir(), starling.Options{Workers: 1})
		requireNoError(t, err)
		for _, name := range []string{"config.yaml", "metrics.jsonl", "model.safetensors"} {
			if readFile(t, dir, c.Directory, name) != readFile(t, alone.Dir, name) {
				t.Errorf("%s differs in %s", c.Directory, name)
			}
		}
	}
}

func TestOnlyNewTrialsRunAndDivergenceIsRecorded(t *testing.T) {
	dir, vary := t.TempDir(), []string{"train.optimizer.lr=1e38,0.1"}
	for seeds, expected := range []Progress{{Ended: 2, Failed: 1}, {Ended: 4, Failed: 2, Reused: 2}} {
		p, err := mustLoad(t, "", Overrides{Vary: vary, Seeds: seeds + 1}).Run(t.Context(), dir, Options{})
		if got := (Progress{Ended: p.Ended, Failed: p.Failed, Reused: p.Reused}); err != nil || got != expected {
			t.Fatalf("got %+v and %v, expected %+v", got, err, expected)
		}
	}
	s, err := Read(dir)
	requireNoError(t, err)
	for _, c := range s.Trials {
		if got := ReadFailure(filepath.Join(dir, c.Directory)); (got != "") != (c.Vary[0].Value == "1e38") {
			t.Errorf("%s has the failure %q", c.Directory, got)
		}
	}
}

func TestAllTrialsAreValidatedFirst(t *testing.T) {
	for section, expected := range map[string]string{
		"sweep: {vary: {sampling.held_out: [1, 4]}}":                          "leaves none of the 4 clients to train (in the run of sampling.held_out=4)",
		"sweep: {vary: {data.validation_fraction: [0]}, tune: {rounds: [1]}}": "set data.validation_fraction",
		"sweep: {tune: {train.loss: [cross-entropy, hinge]}, choose: loss}":   "different losses cannot be compared",
		"sweep: {tune: {rounds: [1]}, choose: recall}":                        "the validation metrics are accuracy,",
	} {
		dir := filepath.Join(t.TempDir(), "out")
		_, err := mustLoad(t, section, Overrides{}).Run(t.Context(), dir, Options{})
		assertRejected(t, err, expected)
		if _, err := os.Stat(dir); err == nil {
			t.Errorf("%s has left a directory", section)
		}
	}
}

func TestAnotherRunIsNeverReusedSilently(t *testing.T) {
	dir := t.TempDir()
	run := func(o Options, set ...string) error {
		_, err := mustLoad(t, "", Overrides{Set: set}).Run(t.Context(), dir, o)
		return err
	}
	requireNoError(t, run(Options{}))
	requireNoError(t, run(Options{}, "checkpoint.every=1"))
	assertRejected(t, run(Options{Reuse: true}, "train.batch_size=5"), "train.batch_size was 50, and is now 5")

	path := filepath.Join(dir, "seed=1", recordFile)
	original := readFile(t, path)
	edit := func(key string) {
		requireNoError(t, os.WriteFile(path, []byte(strings.Replace(original, key+`": "`, key+`": "other`, 1)), 0o666))
	}
	edit("data")
	assertRejected(t, run(Options{Reuse: true}), "its data, initial weights, ONNX file or trace have changed")
	edit("build")
	assertRejected(t, run(Options{}), "created by build other")
	var note string
	if requireNoError(t, run(Options{Reuse: true, Note: func(text string) { note = text }})); !strings.Contains(note, "build other") {
		t.Errorf("the warning is %q", note)
	}
}

func TestTrialsShareEqualDatasets(t *testing.T) {
	var s datasetCache
	load := func(dataSeed *uint64, runSeed uint64) *data.Dataset {
		d, err := s.load(t.Context(), data.Config{Source: data.Synthetic{Clients: 2}, Seed: dataSeed}, data.Request{Seed: runSeed})
		requireNoError(t, err)
		return d
	}
	if first := load(nil, 1); first != load(nil, 1) || first == load(nil, 2) {
		t.Error("the run's seed should decide")
	}
	if seed := new(uint64(5)); load(seed, 1) != load(seed, 2) {
		t.Error("the data's own seed should decide")
	}
}
