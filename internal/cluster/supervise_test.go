//go:build unix

package cluster_test

import (
	"os"
	"slices"
	"testing"
)

func TestAJobThatCrashesEveryWorkerStopsTheRun(t *testing.T) {
	for crash, expected := range map[string]string{"die": `exit status 9`, "panic": `panic: an unrecovered panic`, "sigkill": `signal: killed`} {
		t.Run(crash, func(t *testing.T) {
			c := newTestCluster(t)
			c.startWorker("IN_ROUND_3=" + crash)
			c.startWorker("IN_ROUND_3=" + crash)
			c.startRun("--set", "checkpoint.every=1").waitForExit(1, `starling: .*a job crashed the worker.*`+expected+`(?s).*after round 2`)
			c.assertServerEmpty()
		})
	}
}

func TestAJobThatCrashesTheOnlyWorkerStopsTheSweep(t *testing.T) {
	c := newTestCluster(t)
	worker := c.startWorker("IN_ROUND_3=die")
	c.start(nil, "sweep", "e.yaml", "--out", "all", "--cluster", c.access).waitForExit(1, "a job crashed the worker.*exit status 9")
	worker.waitForExit(9, "")
}

func TestAJobSurvivesThreeKilledWorkers(t *testing.T) {
	c, scratch := newTestCluster(t), t.TempDir()
	sweep := c.start(nil, "sweep", "e.yaml", "--out", "all", "--cluster", c.access)
	for range 3 {
		worker := c.startWorker("IN_ROUND_3=wait", "TMPDIR="+scratch)
		worker.waitForOutput("blocked in a job")
		worker.kill()
	}
	stale := must(os.ReadDir(scratch))
	c.startWorker("TMPDIR=" + scratch)
	sweep.waitForExit(0, "1 new")
	isStale := func(entry os.DirEntry) bool { return entry.Name() == stale[0].Name() }
	if len(stale) != 1 || slices.ContainsFunc(must(os.ReadDir(scratch)), isStale) {
		t.Errorf("killed workers left %v, expected one directory that the next worker removes", stale)
	}
}
