package starling_test

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/starling/starling"
	"github.com/starling/starling/compare"
	"github.com/starling/starling/internal/storage/rundir"
	"github.com/starling/starling/internal/storage/store"
	"github.com/starling/starling/report"
)

var storeRun = flag.Bool("store", false, "write the stored run of the current checkpoint format")

// TestStoredRunsResume continues a run that was stopped halfway, for each format of checkpoint there has been.
// A change that fails it needs a new format, whose run comes from: go test -run TestStoredRunsResume . -store
func TestStoredRunsResume(t *testing.T) {
	root, err := filepath.Abs(filepath.Join("testdata", "stored"))
	requireNoError(t, err)
	e, err := starling.Load(filepath.Join(root, "experiment.yaml"))
	requireNoError(t, err)
	if *storeRun {
		restore := starling.SetBuildForTest("stored")
		from, to := runUntilCanceled(t, e, 3), filepath.Join(root, fmt.Sprint("format-", store.Format))
		restore()
		requireNoError(t, os.RemoveAll(to))
		requireNoError(t, os.CopyFS(filepath.Join(to, "checkpoint"), os.DirFS(filepath.Join(from, "checkpoint"))))
		for _, name := range []string{"config.yaml", "metrics.jsonl"} {
			requireNoError(t, os.WriteFile(filepath.Join(to, name), []byte(strings.ReplaceAll(readFile(t, from, name), root, "..")), 0o666))
		}
	}

	expected, copied := runToCompletion(t, e, starling.Options{}), t.TempDir()
	requireNoError(t, os.CopyFS(copied, os.DirFS(root)))
	for format := 1; format <= store.Format; format++ {
		var warnings []string
		dir := filepath.Join(copied, fmt.Sprint("format-", format))
		s, err := starling.Resume(t.Context(), dir, 0, starling.Options{Note: func(text string) { warnings = append(warnings, text) }})
		requireNoError(t, err)

		// Another kernel set may have computed it, so it need not be bitwise identical.
		assertWeightsClose(t, filepath.Join(dir, "model.safetensors"), filepath.Join(expected, "model.safetensors"))
		lines, expectedLines := strings.Fields(readFile(t, dir, "metrics.jsonl")), strings.Fields(readFile(t, expected, "metrics.jsonl"))
		var actualLast, expectedLast any
		requireNoError(t, json.Unmarshal([]byte(lines[len(expectedLines)-1]), &actualLast))
		requireNoError(t, json.Unmarshal([]byte(expectedLines[len(lines)-1]), &expectedLast))
		assertJSONClose(t, "metrics", actualLast, expectedLast)

		reported := slices.ContainsFunc(warnings, func(warning string) bool { return strings.Contains(warning, "was made by build stored") })
		if !reported || len(s.Earlier) != 1 {
			t.Errorf("another build went unreported: warnings %q, earlier builds %v", warnings, s.Earlier)
		}
	}
}

// Each directory of testdata/released has inputs, a run of 2 rounds that the first release wrote, and in expected/ the
// outputs of that release after 4 rounds.
func copyReleasedCase(t *testing.T, name string) (root string) {
	t.Helper()
	root = t.TempDir()
	requireNoError(t, os.CopyFS(root, os.DirFS(filepath.Join("testdata", "released", name))))
	return root
}

func TestReleasedRunsResume(t *testing.T) {
	configs := append(glob(t, "testdata/released/*/run/config.yaml"), glob(t, "testdata/released/sweep/run/*/config.yaml")...)
	for _, config := range configs {
		parts := strings.Split(filepath.ToSlash(config), "/")
		name, trial := parts[2], filepath.Join(parts[4:len(parts)-1]...)
		if name == "privacy-adaptive" {
			continue
		}
		t.Run(filepath.Join(name, trial), func(t *testing.T) {
			t.Parallel()
			root := copyReleasedCase(t, name)
			actual, expected := filepath.Join(root, "run", trial), filepath.Join(root, "expected", trial)
			_, err := starling.Resume(t.Context(), actual, 4, starling.Options{})
			requireNoError(t, err)
			assertWeightsClose(t, filepath.Join(actual, "model.safetensors"), filepath.Join(expected, "model.safetensors"))
		})
	}
}

func TestReleasedRunsExportPredictAndReport(t *testing.T) {
	for _, directory := range glob(t, "testdata/released/*/run/checkpoint") {
		name := filepath.Base(filepath.Dir(filepath.Dir(directory)))
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			root := copyReleasedCase(t, name)
			run, exported := filepath.Join(root, "run"), filepath.Join(root, "exported.safetensors")
			requireNoError(t, starling.Export(t.Context(), run, starling.Pick{}, exported, starling.Options{}))
			assertWeightsClose(t, exported, filepath.Join(run, "model.safetensors"))

			var predictions strings.Builder
			requireNoError(t, starling.Predict(t.Context(), run, starling.Pick{}, glob(t, filepath.Join(root, "data.*"))[0], &predictions, starling.Options{}))
			if rowCount := strings.Count(predictions.String(), "\n") - 1; rowCount < 60 {
				t.Errorf("there are %d predictions, expected one for each of at least 60 examples", rowCount)
			}
			_, err := report.Read([]string{run}, compare.Options{})
			requireNoError(t, err)
		})
	}
}

// The first release keyed a private run's random streams by client index, so its epsilon does not hold.
func TestReleasedPrivateRunIsNotResumed(t *testing.T) {
	for _, rounds := range []int{0, 4} { // 0 leaves the run finished
		_, err := starling.Resume(t.Context(), filepath.Join(copyReleasedCase(t, "privacy-adaptive"), "run"), rounds, starling.Options{})
		if _, rejected := errors.AsType[*starling.InputError](err); !rejected || !strings.Contains(err.Error(), "epsilon does not hold") {
			t.Errorf("rounds=%d: got %v, expected a rejection that names epsilon", rounds, err)
		}
	}
}

// A key that is added with a default must not split a table's row, or keep a sweep from reusing a run.
func TestReleasedSettingsEqualThoseOfThisBuild(t *testing.T) {
	for _, config := range glob(t, "testdata/released/*/run/config.yaml") {
		released, err := rundir.ReadSettings(filepath.Dir(config))
		requireNoError(t, err)
		e, err := starling.Load(config)
		requireNoError(t, err)
		current, err := rundir.MarshalSettings(e)
		requireNoError(t, err)
		for _, key := range rundir.ListDifferingKeys(released, current) {
			if !rundir.IsPathKey(key) { // loading makes paths absolute
				t.Errorf("%s: %s was %q, and is now %q", config, key, released[key], current[key])
			}
		}
	}
}

func TestResumeErrorsNameTheKeyAndTheNeedForANewRun(t *testing.T) {
	dir := runToCompletion(t, parseSmall(t, "rounds=1", "algorithm=fedavg", "aggregator=median"), starling.Options{})
	for override, expected := range map[string]string{
		"algorithm.weighting=uniform": "needs a new run",
		"train.clip_norm=2":           "train.clip_norm was 0, and is now 2; undo that",
		"eval.metrics=[f1]":           "eval.metrics was absent, and is now [",
	} {
		_, err := starling.Resume(t.Context(), dir, 2, starling.Options{}, override)
		if _, rejected := errors.AsType[*starling.InputError](err); !rejected || !strings.Contains(err.Error(), expected) {
			t.Errorf("%s: got %v, expected a rejection with %q", override, err, expected)
		}
	}
}
