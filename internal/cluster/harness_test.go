//go:build unix

package cluster_test

import (
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/starling/starling/cli"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/internal/cluster"
	"github.com/starling/starling/nn"
)

// The test binary is also a user's own build of the command, with a custom algorithm.
func TestMain(m *testing.M) {
	if access := os.Getenv("IDLE_FOR"); access != "" {
		log.Fatal(runNoopWorker(access))
	}
	if os.Getenv("AS_STARLING") != "" {
		fl.Register("counting", countingAlgorithm{})
		cli.Main()
	}
	os.Exit(m.Run())
}

// countingAlgorithm is FedAvg in which each client task affects all later ones, so a lost or repeated task changes the result.
type countingAlgorithm struct{ fl.Averaging }

type clientHistory struct {
	TaskCount int
	Last      nn.Weights
}

func (a countingAlgorithm) Local(c *fl.Client, p *clientHistory, global nn.Weights) fl.Delta {
	if c.Round() == 3 {
		injectFault()
	}
	p.TaskCount++
	c.Log("tasks", float64(p.TaskCount))
	w := c.Copy(global).AddScaled(0.1, p.Last)
	c.Fit(w)
	update := w.Sub(global)
	p.Last = update.Clone()
	return fl.Delta{Value: update, Weight: float64(c.Size() * p.TaskCount)}
}

// injectFault blocks, fails or crashes inside a job, as the variable IN_ROUND_3 says.
func injectFault() {
	switch os.Getenv("IN_ROUND_3") {
	case "wait":
		fmt.Fprintln(os.Stderr, "blocked in a job")
		for _, err := os.Stat(os.Getenv("GATE")); err != nil; _, err = os.Stat(os.Getenv("GATE")) {
			time.Sleep(5 * time.Millisecond)
		}
	case "fail":
		panic("injected failure")
	case "die":
		os.Exit(9)
	case "panic":
		go panic("an unrecovered panic")
		select {}
	case "sigkill": // as the kernel does when memory runs out
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
		select {}
	}
}

// The model and each client's state are too large to be inline in a job.
const experiment = `
rounds: 5
data: {path: sites.csv, client: site, label: readmitted, group: patient}
model: {name: mlp, hidden: [128, 96]}
algorithm: counting
train: {steps: 2}
`

// A testCluster is a server process, and starts workers and coordinators for it.
type testCluster struct {
	testing.TB
	dir, access, address string
	server               *process
}

func (c *testCluster) requireNoError(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

func newTestCluster(t *testing.T) *testCluster {
	t.Parallel()
	return startTestCluster(t)
}

func startTestCluster(t testing.TB) *testCluster {
	c := newServerlessCluster(t)
	c.startServer()
	return c
}

func newServerlessCluster(t testing.TB) *testCluster {
	c := &testCluster{TB: t, dir: t.TempDir(), address: "127.0.0.1:0"}
	c.access = c.path("broker", "access")
	c.writeFile("sites.csv", c.readFile("../../examples/sites.csv"))
	c.writeFile("e.yaml", experiment)
	return c
}

func (c *testCluster) path(name ...string) string {
	return filepath.Join(c.dir, filepath.Join(name...))
}

func (c *testCluster) readFile(path string) string {
	c.Helper()
	text, err := os.ReadFile(path)
	c.requireNoError(err)
	return string(text)
}

func (c *testCluster) writeFile(name, text string) string {
	c.requireNoError(os.WriteFile(c.path(name), []byte(text), 0o700))
	return c.path(name)
}

func (c *testCluster) startServer() {
	c.server = c.start(nil, "cluster", "--dir", "broker", "--listen", c.address)
	c.address = c.server.waitForOutput(`listening on ([\d.:]+)`)
}

func (c *testCluster) startWorker(env ...string) *process {
	p := c.start(env, "worker", "--cluster", c.access, "--workers", "1")
	p.waitForOutput("working on")
	return p
}

func (c *testCluster) startRun(args ...string) *process {
	return c.start(nil, append([]string{"run", "e.yaml", "--out", "remote", "--cluster", c.access}, args...)...)
}

// startBlockedRun starts a run, and returns when its only worker is waiting within a job.
func (c *testCluster) startBlockedRun(args ...string) (run, worker *process) {
	run, worker = c.startRun(args...), c.startWorker("IN_ROUND_3=wait")
	worker.waitForOutput("blocked in a job")
	return run, worker
}

func (c *testCluster) unblockJobs() { c.writeFile("gate", "") }

// requireSuccess checks that a run is bitwise identical to a local one, and has left nothing on the server.
func (c *testCluster) requireSuccess(run *process, args ...string) {
	c.Helper()
	run.waitForExit(0, "")
	c.start(nil, append([]string{"run", "e.yaml", "--out", "local"}, args...)...).waitForExit(0, "")
	for _, name := range []string{"metrics.jsonl", "model.safetensors", "clients.csv"} {
		if c.readFile(c.path("remote", name)) != c.readFile(c.path("local", name)) {
			c.Errorf("%s differs from a local run's", name)
		}
	}
	c.assertServerEmpty()
}

func (c *testCluster) assertServerEmpty() {
	c.Helper()
	js, err := jetstream.New(c.dial())
	c.requireNoError(err)
	streams := js.ListStreams(c.Context())
	for s := range streams.Info() {
		if s.Config.Name != "STARLING_JOBS" || s.State.Msgs > 0 {
			c.Errorf("the server still has %s, with %d messages", s.Config.Name, s.State.Msgs)
		}
	}
	c.requireNoError(streams.Err())
}

func (c *testCluster) dial() *nats.Conn {
	nc, err := cluster.Dial(c.access)
	c.requireNoError(err)
	c.Cleanup(nc.Close)
	return nc
}

type process struct {
	*testCluster
	cmd    *exec.Cmd
	output string // its file
	ended  chan struct{}
}

const waitTimeout = time.Minute // for everything that a test waits for

func (c *testCluster) start(env []string, args ...string) *process {
	self, err := os.Executable()
	c.requireNoError(err)
	return c.exec(self, env, args...)
}

// exec starts a process. A worker has its own directory, without the run's files.
func (c *testCluster) exec(program string, env []string, args ...string) *process {
	output, err := os.CreateTemp(c.dir, "output")
	c.requireNoError(err)
	defer output.Close()
	p := &process{c, exec.Command(program, args...), output.Name(), make(chan struct{})}
	p.cmd.Env = append(append(os.Environ(), "AS_STARLING=1", "GATE="+c.path("gate"), "TMPDIR="+c.TempDir()), env...)
	if p.cmd.Dir, p.cmd.Stdout, p.cmd.Stderr = c.dir, output, output; args[0] == "worker" {
		p.cmd.Dir = c.TempDir()
	}
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	c.requireNoError(p.cmd.Start())
	go func() {
		_ = p.cmd.Wait()
		close(p.ended)
	}()
	c.Cleanup(func() {
		if p.kill(); c.Failed() {
			c.Logf("%v:\n%s", args, c.readFile(p.output))
		}
	})
	return p
}

func (p *process) signal(s syscall.Signal) { _ = p.cmd.Process.Signal(s) }

// signalGroup signals a worker's supervisor and its child.
func (p *process) signalGroup(s syscall.Signal) { _ = syscall.Kill(-p.cmd.Process.Pid, s) }

func (p *process) kill() {
	p.signal(syscall.SIGKILL)
	<-p.ended
}

func (p *process) isAlive() bool {
	select {
	case <-p.ended:
		return false
	default:
		return true
	}
}

// waitForOutput waits for the output to match, and returns the pattern's last group.
func (p *process) waitForOutput(pattern string) string {
	p.Helper()
	for start, re := time.Now(), regexp.MustCompile(pattern); ; time.Sleep(5 * time.Millisecond) {
		alive := p.isAlive()
		if match := re.FindStringSubmatch(p.readFile(p.output)); match != nil {
			return match[len(match)-1]
		} else if !alive || time.Since(start) > waitTimeout {
			p.Fatalf("%v has not printed %q", p.cmd.Args[1:], pattern)
		}
	}
}

func (p *process) waitForExit(status int, pattern string) {
	p.Helper()
	select {
	case <-p.ended:
	case <-time.After(waitTimeout):
	}
	if p.isAlive() || p.cmd.ProcessState.ExitCode() != status {
		p.Fatalf("%v has not ended with status %d", p.cmd.Args[1:], status)
	}
	p.waitForOutput(pattern)
}

// dropConnectionsEvery puts a proxy before the server, which drops a connection after the given number of bytes. It
// returns the number of dropped connections.
func (c *testCluster) dropConnectionsEvery(bytes int64) *atomic.Int64 {
	proxy, err := net.Listen("tcp", "127.0.0.1:0")
	c.requireNoError(err)
	c.Cleanup(func() { _ = proxy.Close() })
	c.access = c.writeFile("relayed", strings.Replace(c.readFile(c.access), c.address, proxy.Addr().String(), 1))
	dropCount := new(atomic.Int64)
	go func() {
		for client, err := proxy.Accept(); err == nil; client, err = proxy.Accept() {
			server, err := net.Dial("tcp", c.address)
			if err != nil {
				_ = client.Close()
				continue
			}
			drop := sync.OnceFunc(func() { _, _ = client.Close(), server.Close() })
			for _, ends := range [][2]net.Conn{{client, server}, {server, client}} {
				go func() {
					if _, err := io.CopyN(ends[0], ends[1], bytes); err == nil {
						dropCount.Add(1)
					}
					drop()
				}()
			}
		}
	}()
	return dropCount
}
