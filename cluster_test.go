package starling_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/starling/starling"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/internal/cluster/clustertest"
)

func TestGoldenCasesAreBitwiseIdenticalOnACluster(t *testing.T) {
	t.Parallel()
	c := clustertest.Start(t, 2)
	for i, file := range glob(t, "testdata/golden/*/experiment.yaml") {
		if i%8 != 0 { // they read initial weights and data from files; fltest covers the algorithms
			continue
		}
		e, err := starling.Load(file)
		requireNoError(t, err)
		assertSameResults(t, runToCompletion(t, e, starling.Options{Cluster: c}), runToCompletion(t, e, starling.Options{}))
	}
}

func TestInputFilesAreSentToWorkers(t *testing.T) {
	t.Parallel()
	c, trace := clustertest.Start(t, 2), filepath.Join(t.TempDir(), "devices.csv")
	requireNoError(t, os.WriteFile(trace, []byte("client,speed\n0,5\n1,500\n2,50\n3,20\n4,80\n5,10\n"), 0o666))
	network := filepath.Join(t.TempDir(), "net.onnx")
	requireNoError(t, starling.Export(t.Context(), runToCompletion(t, parseSmall(t), starling.Options{}), starling.Pick{}, network, starling.Options{}))
	table, err := starling.Load("examples/sites.yaml", "rounds=3")
	requireNoError(t, err)
	for name, e := range map[string]*starling.Experiment{
		"table": table,
		"trace": parseSmall(t, "clock={deadline: 1, stragglers: partial}", "clock.trace="+trace),
		"onnx":  parseSmall(t, "model=null", "model.onnx="+network),
	} {
		t.Run(name, func(t *testing.T) {
			expected := runToCompletion(t, e, starling.Options{})
			assertSameResults(t, runToCompletion(t, e, starling.Options{Cluster: c}), expected)
			remote, err := c.Run(t.Context(), e, t.TempDir(), 1, starling.Options{})
			requireNoError(t, err)
			assertSameResults(t, remote.Dir, expected)
			resumeRun(t, expected, 9)
			resumeRun(t, remote.Dir, 9)
			assertSameResults(t, remote.Dir, expected)
		})
	}
}

func TestARunMovesBetweenAClusterAndOneMachine(t *testing.T) {
	t.Parallel()
	dir := runUntilCanceled(t, parseSmall(t), 3)
	_, err := starling.Resume(t.Context(), dir, 0, starling.Options{Cluster: clustertest.Start(t, 1)})
	requireNoError(t, err)
	assertSameResults(t, dir, runToCompletion(t, parseSmall(t), starling.Options{}))
}

func TestRunsShareACluster(t *testing.T) {
	t.Parallel()
	c := clustertest.Start(t, 2)
	var runs sync.WaitGroup
	for _, algorithm := range []string{"fedavg", "scaffold", "ditto"} {
		e := parseSmall(t, "algorithm="+algorithm)
		expected, dir := runToCompletion(t, e, starling.Options{}), t.TempDir()
		defer assertSameResults(t, dir, expected)
		runs.Go(func() {
			if _, err := e.Run(t.Context(), dir, starling.Options{Cluster: c}); err != nil {
				t.Error(err)
			}
		})
	}
	runs.Wait()
}

func TestARemoteRunKeepsItsSecretAndItsDivergence(t *testing.T) {
	t.Parallel()
	c := clustertest.Start(t, 1)
	e, err := starling.Demo("rounds=3", "sampling={scheme: poisson, rate: 0.1}", "privacy={epsilon: 3}")
	requireNoError(t, err)
	s, err := c.Run(t.Context(), e, t.TempDir(), 1, starling.Options{})
	requireNoError(t, err)
	info, err := os.Stat(filepath.Join(s.Dir, "checkpoint", "secret.key"))
	if requireNoError(t, err); info.Mode().Perm() != 0o600 && runtime.GOOS != "windows" {
		t.Errorf("the key has the mode %v", info.Mode())
	}

	e = parseSmall(t, "train.optimizer.lr=1e30")
	_, expected := e.Run(t.Context(), t.TempDir(), starling.Options{})
	_, err = c.Run(t.Context(), e, t.TempDir(), 1, starling.Options{})
	stop, stopped := errors.AsType[*starling.StopError](err)
	if !stopped || !errors.Is(err, fl.ErrDiverged) || err.Error() != expected.Error() || !fileExists(filepath.Join(stop.Dir, "checkpoint")) {
		t.Errorf("got %v, expected %v", err, expected)
	}
}

// shrink is a custom stage.
type shrink struct {
	By     float64 `default:"0.5"`
	hidden float64
}

func (s shrink) Prepare(*fl.Setup) (fl.Hooks, error) {
	return fl.Hooks{Name: "shrink", Protect: func(u *fl.Upload) { u.Value.Scale(s.By*u.Rand().Float64() + s.hidden) }}, nil
}

func init() { fl.Stages.Register("shrink", shrink{hidden: 0.1}) }

func TestACustomStageIsSentToWorkersOrRejected(t *testing.T) {
	t.Parallel()
	c, e := clustertest.Start(t, 2), parseSmall(t, "stages=[{name: shrink, by: 0.25}]")
	expected := runToCompletion(t, e, starling.Options{})
	assertSameResults(t, runToCompletion(t, e, starling.Options{Cluster: c}), expected)
	if readFile(t, expected, "model.safetensors") == readFile(t, runToCompletion(t, parseSmall(t), starling.Options{}), "model.safetensors") {
		t.Error("the stage has no effect")
	}
	e.OwnStages = []fl.Stage{shrink{By: 0.25, hidden: 0.2}}
	if _, err := e.Run(t.Context(), t.TempDir(), starling.Options{Cluster: c}); err == nil || !strings.Contains(err.Error(), "shrink.hidden") {
		t.Errorf("got %v", err)
	}
}

func TestWhatCannotBeSentToWorkersIsRejected(t *testing.T) {
	t.Parallel()
	c, e := clustertest.Start(t, 0), parseSmall(t)
	sim, err := e.Open(t.Context(), starling.Options{Cluster: c})
	requireNoError(t, err)
	defer sim.Close()
	if err := sim.SetData(sim.Config().Data.Clients.Client(0)); err == nil {
		t.Error("workers would not have seen the new data")
	}
	e.Model.Start = sim.Shared()
	if _, err := e.Open(t.Context(), starling.Options{Cluster: c}); err == nil || !strings.Contains(err.Error(), "model.init") {
		t.Errorf("got %v", err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := sim.Next(ctx); !errors.Is(err, context.Canceled) {
		t.Errorf("without workers: %v", err)
	}
}
