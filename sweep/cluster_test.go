package sweep

import (
	"context"
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"github.com/starling/starling/internal/cluster/clustertest"
)

func TestASweepIsBitwiseIdenticalOnACluster(t *testing.T) {
	s := mustLoad(t, "", Overrides{Vary: []string{"algorithm=fedavg,scaffold", "train.optimizer.lr=0.1,1e38"}, Seeds: 2})
	c, local := clustertest.Start(t, 2), t.TempDir()
	expected, err := s.Run(t.Context(), local, Options{})
	if requireNoError(t, err); expected.Failed == 0 {
		t.Fatal("no trial diverges")
	}
	for _, split := range []bool{false, true} {
		// One trial is cut short here, and goes on there.
		dir := t.TempDir()
		ctx, cancel := context.WithCancel(t.Context())
		_, err := s.Run(ctx, dir, Options{Workers: 1, Progress: func(p Progress) {
			if p.Rounds == 1 {
				cancel()
			}
		}})
		if cancel(); !errors.Is(err, context.Canceled) {
			t.Fatal(err)
		}
		if got, err := s.Run(t.Context(), dir, Options{Cluster: c, Split: split}); err != nil || got != expected {
			t.Fatalf("split %v: got %+v and %v, expected %+v", split, got, err, expected)
		}
		for _, trial := range s.Trials {
			names := []string{"config.yaml", recordFile}
			if ReadFailure(filepath.Join(local, trial.Directory)) == "" {
				names = append(names, "metrics.jsonl", "model.safetensors")
			}
			for _, name := range names {
				if readFile(t, dir, trial.Directory, name) != readFile(t, local, trial.Directory, name) {
					t.Errorf("split %v: %s differs in %s", split, name, trial.Directory)
				}
			}
		}
		if again, err := s.Run(t.Context(), dir, Options{}); err != nil || again.Reused != expected.Trials {
			t.Errorf("split %v: a second call gives %+v and %v", split, again, err)
		}
	}
}

func TestASplitGPUTrialIsRejectedBeforeAnyRuns(t *testing.T) {
	s, c := mustLoad(t, "", Overrides{Vary: []string{"device=cpu,cuda"}}), clustertest.Start(t, 0)
	if _, err := s.Run(t.Context(), t.TempDir(), Options{Cluster: c, Split: true}); err == nil || !strings.Contains(err.Error(), "leave out the cluster") {
		t.Errorf("got %v", err)
	}
}
