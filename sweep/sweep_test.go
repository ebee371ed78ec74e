package sweep

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/starling/starling"
	"github.com/starling/starling/internal/storage/rundir"
)

const base = `rounds: 3
data: {name: synthetic, clients: 4, validation_fraction: 0.2}
model: linear
train: {batch_size: 50, optimizer: {lr: 0.5}}
sampling: {clients: 2}
`

func requireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func writeExperiment(t testing.TB, text string) string {
	path := filepath.Join(t.TempDir(), "x.yaml")
	requireNoError(t, os.WriteFile(path, []byte(text), 0o666))
	return path
}

func mustLoad(t *testing.T, section string, o Overrides) *Sweep {
	t.Helper()
	s, err := Load(writeExperiment(t, base+section), o)
	requireNoError(t, err)
	return s
}

func assertRejected(t *testing.T, err error, expected string) {
	t.Helper()
	if _, ok := errors.AsType[*starling.InputError](err); !ok || !strings.Contains(err.Error(), expected) {
		t.Errorf("got %v\nwant an input error with %s", err, expected)
	}
}

func TestTrialDirectories(t *testing.T) {
	for _, tt := range []struct {
		section  string
		o        Overrides
		expected string
	}{
		{"", Overrides{}, "seed=1"},
		{"seed: 7\nsweep: {seeds: 5}", Overrides{Seeds: 2}, "seed=7 seed=8"},
		{"", Overrides{Vary: []string{"seed=9, 4"}}, "seed=9 seed=4"},
		{"sweep: {vary: {rounds: [9]}}", Overrides{Vary: []string{"rounds=1,2", "algorithm=local,ditto"}},
			"algorithm=local,rounds=1,seed=1 algorithm=local,rounds=2,seed=1 algorithm=ditto,rounds=1,seed=1 algorithm=ditto,rounds=2,seed=1"},
		{"sweep: {tune: {rounds: [1, 2]}, arms: [{name: B}, {name: A, set: {rounds: 5}}, {name: C, tune: {rounds: [4]}}]}", Overrides{},
			"B,rounds=1,seed=1 B,rounds=2,seed=1 A,seed=1 C,rounds=4,seed=1"},
		{"sweep: {tune: {train.epochs: [2]}, arms: [{name: A, set: {train: {epochs: 5}}}, {name: B, set: {train: {shuffle: false}}}]}", Overrides{},
			"A,seed=1 B,train.epochs=2,seed=1"},
	} {
		var got []string
		for _, c := range mustLoad(t, tt.section, tt.o).Trials {
			got = append(got, c.Directory)
		}
		if strings.Join(got, " ") != tt.expected {
			t.Errorf("%s %v:\n got %s\nwant %s", tt.section, tt.o, got, tt.expected)
		}
	}
}

func TestAnArmChangesOnlyWhatItNames(t *testing.T) {
	path := writeExperiment(t, base+`algorithm: {name: fedprox, mu: 3}
sweep:
  arms:
    - {name: merged, set: {train: {epochs: 2}, algorithm: {weighting: uniform}, model.init: w.safetensors}}
    - {name: replaced, set: {algorithm: {name: ditto}, sampling: null}}`)
	s, err := Load(path, Overrides{Set: []string{"rounds=8"}})
	requireNoError(t, err)
	for i, expected := range []rundir.Settings{
		{"rounds": "8", "train.epochs": "2", "train.batch_size": "50", "algorithm.mu": "3", "model.init": filepath.Join(filepath.Dir(path), "w.safetensors")},
		{"rounds": "8", "train.epochs": "1", "algorithm.name": "ditto", "algorithm.mu": "", "sampling.clients": ""},
	} {
		got, err := rundir.MarshalSettings(s.Trials[i].experiment)
		requireNoError(t, err)
		for key, value := range expected {
			if got[key] != value {
				t.Errorf("%s has %s=%s, expected %q", s.Trials[i].Arm, key, got[key], value)
			}
		}
	}
}

var rejectedPlans = []struct{ section, vary, expected string }{
	{"sweep: {seed: 2}", "", `x.yaml:6: sweep.seed: unknown key; did you mean "seeds"?`},
	{"sweep:\n  arms:\n  - name: A\n    set: {train.epoch: 2}", "", `x.yaml:9: train.epoch: unknown key; did you mean "epochs"? (in the run of A)`},
	{"sweep: {arms: [{set: {}}]}", "", "sweep.arms[0].name: missing"},
	{"sweep: {arms: []}", "", "sweep.arms: is empty"},
	{"sweep: {arms: [{name: a}, {name: A}]}", "", `"A" is a duplicate`},
	{"sweep: {arms: [{name: a, set: {seed: 2}}]}", "", "seed cannot be"},
	{"sweep: {arms: [{name: a, set: {algorithm.mu: 2}}]}", "algorithm=fedprox", "replaces algorithm.mu"},
	{"sweep: {tune: {rounds: []}}", "", "the list for rounds is empty"},
	{"sweep: {tune: {rounds: 3}}", "", "in [brackets]"},
	{"sweep: {choose: loss}", "", "no effect without tune"},
	{"sweep: {seeds: 2}", "seed=1,2", "seed is varied too"},
	{"sweep: {seeds: 1e9}", "", "the limit is 100000"},
	{"", "rounds", "expected KEY=A,B,C"},
	{"", "a..b=1", "expected a key"},
	{"", "rounds=1,x", `--vary rounds=1,x: rounds: found "x"`},
	{"", "rounds=1,1", "occurs twice"},
	{"", "rounds=1 rounds=2", "varied twice"},
}

func TestRejectedPlans(t *testing.T) {
	for _, tt := range rejectedPlans {
		_, err := Load(writeExperiment(t, base+tt.section), Overrides{Vary: strings.Fields(tt.vary)})
		assertRejected(t, err, tt.expected)
	}
}

func FuzzLoad(f *testing.F) {
	for _, tt := range rejectedPlans {
		f.Add(tt.section, tt.vary)
	}
	f.Fuzz(func(t *testing.T, section, vary string) {
		s, err := Load(writeExperiment(t, base+section), Overrides{Vary: strings.Fields(vary)})
		if err == nil && (len(s.Trials) == 0 || slices.ContainsFunc(s.Trials, func(c Trial) bool { return !filepath.IsLocal(c.Directory) })) {
			t.Errorf("the trials are %v", s.Trials)
		}
	})
}

func TestWorkerAllocationStaysWithinTheTotal(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		workers, n := rapid.IntRange(1, 64).Draw(t, "workers"), rapid.IntRange(1, 200).Draw(t, "jobs")
		concurrency := rapid.IntRange(1, workers).Draw(t, "lanes")
		for first := 0; first < n; first += concurrency {
			used := 0
			for i := first; i < min(first+concurrency, n); i++ {
				used += allocateWorkers(workers, concurrency, i, n)
			}
			if used > workers || 2*used <= workers {
				t.Fatalf("the jobs from %d use %d workers", first, used)
			}
		}
	})
}

func TestExampleFileIsValid(t *testing.T) {
	s, err := Load("../examples/sweeps/methods.yaml", Overrides{})
	if err != nil || len(s.Trials) != 50 {
		t.Errorf("got %v, expected 50 trials", err)
	}
}

func TestAnArmCannotSetAVariedKey(t *testing.T) {
	_, err := Load(writeExperiment(t, base+"sweep: {vary: {train.epochs: [1, 2]}, arms: [{name: A, set: {train: {epochs: 5}}}]}"), Overrides{})
	assertRejected(t, err, "replaces train.epochs")
}

func TestAnArmCanImplyAnotherModel(t *testing.T) {
	for _, tt := range []struct{ file, arm, key, expected string }{
		{"{name: mlp, hidden: [8]}", "{layers: [linear]}", "model.name", "layers"},
		{"linear", "{onnx: net.onnx}", "model.name", "onnx"},
		{"{onnx: net.onnx, head: fc}", "{layers: [linear]}", "model.name", "layers"},
		{"{onnx: net.onnx, head: fc}", "{onnx: other.onnx}", "model.head", "fc"},
		{"{name: lstm, hidden: 8}", "{layers: 1}", "model.hidden", "8"},
		{"{name: mlp, hidden: [8]}", "{classes: 12}", "model.hidden", "[8]"}, // also a partition scheme
	} {
		s, err := Load(writeExperiment(t, "data: synthetic\nmodel: "+tt.file+"\nsweep: {arms: [{name: A, set: {model: "+tt.arm+"}}]}"), Overrides{})
		requireNoError(t, err)
		got, err := rundir.MarshalSettings(s.Trials[0].experiment)
		if requireNoError(t, err); got[tt.key] != tt.expected {
			t.Errorf("%s over %s: %s is %q, expected %q", tt.arm, tt.file, tt.key, got[tt.key], tt.expected)
		}
	}
}
