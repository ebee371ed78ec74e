package sweep

import (
	"strings"
	"sync/atomic"
	"testing"

	"github.com/starling/starling/internal/cluster/clustertest"
	"github.com/starling/starling/internal/engine/gpu/xla"
	"github.com/starling/starling/internal/engine/gpu/xla/xlatest"
)

// Each run may use all GPU memory.
func TestGPUTrialsRunSequentially(t *testing.T) {
	xlatest.Install(t)
	const rounds = 3 // of base
	s := mustLoad(t, "", Overrides{Vary: []string{"device=cuda"}, Seeds: 2})
	done, err := s.Run(t.Context(), t.TempDir(), Options{Workers: 2, Progress: func(p Progress) {
		if p.Rounds > (p.Ended+1)*rounds {
			t.Errorf("%d rounds are done, but only %d runs have ended", p.Rounds, p.Ended)
		}
	}})
	if requireNoError(t, err); done.Ended != 2 || done.Failed > 0 {
		t.Errorf("got %+v", done)
	}
}

// A countingClient counts the programs that a device compiles.
type countingClient struct {
	xla.Client
	compileCount atomic.Int64
}

func (c *countingClient) Compile(text string) (xla.Program, error) {
	c.compileCount.Add(1)
	return c.Client.Compile(text)
}

func TestGPUTrialsUseEveryDevice(t *testing.T) {
	first, second := &countingClient{Client: xlatest.Client(t)}, &countingClient{Client: xlatest.Client(t)}
	xlatest.Replace(t, first, second)
	_, err := mustLoad(t, "", Overrides{Vary: []string{"device=cuda"}, Seeds: 2}).Run(t.Context(), t.TempDir(), Options{Workers: 2})
	if requireNoError(t, err); first.compileCount.Load() == 0 || second.compileCount.Load() == 0 {
		t.Errorf("the devices compiled %d and %d programs; expected a trial on each", first.compileCount.Load(), second.compileCount.Load())
	}
}

func TestGPUProgramsAreCompiledOnce(t *testing.T) {
	device := &countingClient{Client: xlatest.Client(t)}
	xlatest.Replace(t, xla.CachingClient{Client: device, Directory: t.TempDir(), MaxBytes: 1 << 30})
	for i, learningRate := range []string{"0.1", "0.2"} {
		device.compileCount.Store(0)
		s := mustLoad(t, "", Overrides{Vary: []string{"device=cuda", "train.optimizer.lr=" + learningRate}})
		_, err := s.Run(t.Context(), t.TempDir(), Options{})
		if requireNoError(t, err); (device.compileCount.Load() > 0) != (i == 0) {
			t.Errorf("sweep %d compiled %d programs", i+1, device.compileCount.Load())
		}
	}
}

func TestGPUTrialsFailOnWorkersWithoutOne(t *testing.T) {
	xlatest.Replace(t)
	s, o := mustLoad(t, "", Overrides{Vary: []string{"device=cuda"}}), Options{Cluster: clustertest.Start(t, 1)}
	if _, err := s.Run(t.Context(), t.TempDir(), o); err == nil || !strings.Contains(err.Error(), xlatest.ErrNoGPU.Error()) {
		t.Errorf("workers without a GPU give %v", err)
	}
}

func TestGPUWorkersRunWholeTrials(t *testing.T) {
	device := &countingClient{Client: xlatest.Client(t)}
	xlatest.Replace(t, device)
	s := mustLoad(t, "", Overrides{Vary: []string{"device=cuda"}, Seeds: 2})
	done, err := s.Run(t.Context(), t.TempDir(), Options{Cluster: clustertest.Start(t, 2)})
	if requireNoError(t, err); done.Ended != 2 || done.Failed > 0 || device.compileCount.Load() == 0 {
		t.Errorf("got %+v, with %d programs compiled", done, device.compileCount.Load())
	}
}
