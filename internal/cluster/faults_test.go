//go:build unix

package cluster_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/starling/starling/internal/cluster"
)

func TestARunWaitsForWorkers(t *testing.T) {
	c := newTestCluster(t)
	run := c.startRun()
	run.waitForOutput("no workers; waiting")
	c.startWorker()
	c.requireSuccess(run)
	run.waitForOutput("round 5/5 .* 1 worker")
}

func TestAWorkerIsKilled(t *testing.T) {
	c := newTestCluster(t)
	run, worker := c.startBlockedRun()
	worker.kill()
	c.startWorker()
	c.requireSuccess(run)
}

func TestAWorkerShutsDown(t *testing.T) {
	c := newTestCluster(t)
	run, worker := c.startBlockedRun()
	worker.signal(syscall.SIGTERM)
	c.unblockJobs()
	worker.waitForExit(0, "")
	c.startWorker()
	c.requireSuccess(run)
}

func TestAWorkerIsSuspendedAndRespondsLate(t *testing.T) {
	c := newTestCluster(t)
	c.writeFile("e.yaml", strings.Replace(experiment, "rounds: 5", "rounds: 40", 1))
	run, suspended := c.startBlockedRun()
	suspended.signalGroup(syscall.SIGSTOP)
	c.unblockJobs()

	// It continues once a job of a later round is queued, which shows that the other worker has completed its job.
	var later atomic.Int64
	_, err := c.dial().Subscribe("starling.jobs.>", func(*nats.Msg) {
		if later.Add(1) == 12 {
			suspended.signalGroup(syscall.SIGCONT)
		}
	})
	c.requireNoError(err)
	c.startWorker()
	c.requireSuccess(run)
	if later.Load() < 12 || !suspended.isAlive() {
		t.Error("the suspended worker has not continued")
	}
}

// injectJobs enqueues the jobs that derive returns for each of the run's first jobs.
func (c *testCluster) injectJobs(more func(job []byte) [][]byte) *atomic.Int64 {
	nc, count := c.dial(), new(atomic.Int64)
	_, err := nc.Subscribe("starling.jobs.>", func(m *nats.Msg) {
		if m.Reply != "" && count.Add(1) <= 8 { // the run's own, and early enough to be consumed before it ends
			for _, job := range more(m.Data) {
				_ = nc.Publish(m.Subject, job)
			}
		}
	})
	c.requireNoError(err)
	c.requireNoError(nc.Flush())
	return count
}

func TestJobsAreDeliveredTwice(t *testing.T) {
	c := newTestCluster(t)
	jobs := c.injectJobs(func(job []byte) [][]byte { return [][]byte{job, job} })
	c.startWorker()
	c.startWorker()
	if c.requireSuccess(c.startRun()); jobs.Load() == 0 {
		t.Error("no job was repeated")
	}
}

func TestMalformedMessages(t *testing.T) {
	c := newTestCluster(t)
	nc, random := c.dial(), rand.NewChaCha8([32]byte{})
	c.injectJobs(func(job []byte) [][]byte { return append(cluster.CreateInvalidJobs(job)[:1], nil, job[:len(job)/2]) })
	var first atomic.Pointer[nats.Msg]
	_, err := nc.Subscribe("starling.jobs.>", func(m *nats.Msg) { first.CompareAndSwap(nil, m) })
	c.requireNoError(err)
	c.requireNoError(nc.Flush())
	run, worker := c.startBlockedRun()

	job := first.Load()
	for _, invalid := range cluster.CreateInvalidJobs(job.Data) {
		c.requireNoError(nc.Publish(job.Subject, invalid))
	}
	for _, subject := range []string{job.Subject, "starling.workers", "starling.sessions", "starling.session." + strings.Split(job.Subject, ".")[2]} {
		for size := range 20 {
			junk := make([]byte, size*size)
			_, _ = random.Read(junk)
			c.requireNoError(nc.Publish(subject, junk))
		}
		c.requireNoError(nc.Publish(subject, []byte(`{"name": ">", "cores": -1, "engine": {}}`)))
	}
	c.requireNoError(nc.Flush())
	c.unblockJobs()
	if c.requireSuccess(run); !worker.isAlive() || !c.server.isAlive() {
		t.Error("a process has died")
	}
	worker.waitForOutput("a malformed job was dropped")
}

func TestConnectionsAreDropped(t *testing.T) {
	c := newTestCluster(t)
	direct := c.access
	dropCount := c.dropConnectionsEvery(900 << 10)
	c.startWorker()
	c.startWorker()
	run := c.startRun()
	c.access = direct
	if run.waitForExit(0, "connection to the cluster is restored"); dropCount.Load() < 3 {
		t.Errorf("only %d disconnects", dropCount.Load())
	}
	c.requireSuccess(run)
}

func TestTheServerRestarts(t *testing.T) {
	for name, wipe := range map[string]bool{"with its jobs": false, "without them": true} {
		t.Run(name, func(t *testing.T) {
			c := newTestCluster(t)
			run, worker := c.startBlockedRun()
			c.server.kill()
			run.waitForOutput("connection to the cluster is lost")
			if c.unblockJobs(); wipe {
				c.requireNoError(os.RemoveAll(c.path("broker", "store")))
			}
			c.startServer()
			if c.requireSuccess(run); !worker.isAlive() {
				t.Error("the worker has exited")
			}
		})
	}
}

func TestALongJobSurvivesTheServer(t *testing.T) {
	c := newTestCluster(t)
	sweep := c.start(nil, "sweep", "e.yaml", "--out", "all", "--cluster", c.access)
	c.startWorker("IN_ROUND_3=wait").waitForOutput("blocked in a job")
	sweep.waitForOutput("has 1 worker")
	idle := c.startWorker("IN_ROUND_3=die")
	sweep.waitForOutput("has 2 workers")
	c.server.kill()
	time.Sleep(cluster.HeartbeatTimeout + time.Second) // so that the server finds the job overdue
	c.startServer()
	for _, p := range []*process{sweep, idle} {
		p.waitForOutput("is restored")
	}
	time.Sleep(cluster.HeartbeatTimeout / 2)
	c.unblockJobs()
	if sweep.waitForExit(0, "1 new"); !idle.isAlive() {
		t.Error("a second worker has begun the same run")
	}
}

func TestTheCoordinatorIsKilledAndResumed(t *testing.T) {
	c := newTestCluster(t)
	run, _ := c.startBlockedRun("--set", "checkpoint.every=1")
	run.kill()
	c.unblockJobs()
	run = c.start(nil, "resume", "remote", "--cluster", c.access)
	c.requireSuccess(run)
	run.waitForOutput("continuing after round 2")
}

func TestWorkersCleanUpAfterADeadCoordinator(t *testing.T) {
	c, scratch := newTestCluster(t), t.TempDir()
	run := c.startRun()
	c.startWorker("IN_ROUND_3=wait", "TMPDIR="+scratch).waitForOutput("blocked in a job")
	if len(must(os.ReadDir(scratch))) == 0 {
		t.Fatal("the worker has no temporary directory")
	}
	run.kill()
	c.unblockJobs()
	for start := time.Now(); len(must(os.ReadDir(scratch))) > 0; time.Sleep(50 * time.Millisecond) {
		if time.Since(start) > waitTimeout {
			t.Fatal("the worker has not removed its temporary directory")
		}
	}
	c.assertServerEmpty()
}

func TestAnInterruptedRunLeavesNothing(t *testing.T) {
	c := newTestCluster(t)
	run, _ := c.startBlockedRun()
	run.signal(syscall.SIGINT)
	run.waitForExit(1, "interrupted")
	c.assertServerEmpty()
}

func TestAJobFailsOnOneWorker(t *testing.T) {
	c := newTestCluster(t)
	faulty := c.startWorker("IN_ROUND_3=fail")
	c.startWorker("IN_ROUND_3=wait")
	run := c.startRun()
	faulty.waitForOutput("injected failure")
	c.unblockJobs()
	c.requireSuccess(run)
}

func TestAJobFailsEverywhere(t *testing.T) {
	c := newTestCluster(t)
	workers := []*process{c.startWorker("IN_ROUND_3=fail"), c.startWorker("IN_ROUND_3=fail")}
	c.startRun("--set", "checkpoint.every=1").waitForExit(1, `round 3: client .*injected failure(?s).*after round 2: starling resume remote --cluster`)
	c.assertServerEmpty()
	if !workers[0].isAlive() || !workers[1].isAlive() {
		t.Error("a worker has died")
	}
}

func TestAWorkerOfASweepIsKilled(t *testing.T) {
	c := newTestCluster(t)
	sweep := c.start(nil, "sweep", "e.yaml", "--out", "all", "--seeds", "3", "--cluster", c.access)
	worker := c.startWorker("IN_ROUND_3=wait")
	worker.waitForOutput("blocked in a job")
	worker.kill()
	c.startWorker()
	sweep.waitForExit(0, "3 new")
	c.requireNoError(os.Rename(c.path("all", "seed=1"), c.path("remote")))
	c.requireSuccess(sweep)
}

func TestResNet18IsFarOverTheMessageLimit(t *testing.T) {
	c := newTestCluster(t)
	var rows strings.Builder
	for j := range 3 * 8 * 8 {
		fmt.Fprintf(&rows, "p%d,", j)
	}
	rows.WriteString("site,label\n")
	for i := range 10 {
		for j := range 3 * 8 * 8 {
			fmt.Fprintf(&rows, "%d,", (i*i+7*j)%11)
		}
		fmt.Fprintf(&rows, "%d,%d\n", i/5, i%2)
	}
	c.writeFile("images.csv", rows.String())
	c.writeFile("e.yaml", "rounds: 2\ndata: {path: images.csv, client: site, shape: [3, 8, 8]}\nmodel: {name: resnet18, norm: group}\neval: {every: 0}")
	c.startWorker()
	c.startWorker()
	c.requireSuccess(c.startRun())
	if size := len(c.readFile(c.path("remote", "model.safetensors"))); size < 44e6 {
		t.Errorf("the model has only %d bytes", size)
	}
}
