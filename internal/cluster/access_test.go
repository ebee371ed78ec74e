//go:build unix

package cluster_test

import (
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go"
	"golang.org/x/sys/cpu"

	"github.com/starling/starling/internal/engine/cpu/kernel"
)

func TestConnectingRequiresTheAccessFile(t *testing.T) {
	c := newTestCluster(t)
	for _, name := range []string{"access", "identity.json", "store"} {
		info, err := os.Stat(c.path("broker", name))
		if c.requireNoError(err); info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s has the mode %v", name, info.Mode())
		}
	}
	if nc, err := nats.Connect(c.address); err == nil {
		nc.Close()
		t.Error("a client without TLS or a token connected")
	}
	other := c.start(nil, "cluster", "--dir", "other", "--listen", "127.0.0.1:0").waitForOutput(`listening on ([\d.:]+)`)
	valid := c.readFile(c.access)
	token := regexp.MustCompile(`token: (\w+)`).FindStringSubmatch(valid)[1]
	for text, expected := range map[string]string{
		strings.Replace(valid, token, "WRONG", 1):                                   "rejects the credentials",
		strings.Replace(c.readFile(c.path("other", "access")), other, c.address, 1): "certificate is not trusted",
		valid[:len(valid)-40]:                        "is damaged",
		strings.Replace(valid, "token:", "token", 1): "is damaged",
	} {
		c.access = c.writeFile("wrong", text)
		for _, p := range []*process{c.start(nil, "worker", "--cluster", c.access), c.startRun()} {
			if p.waitForExit(2, expected); strings.Contains(c.readFile(p.output), token) {
				t.Error("an error shows the token")
			}
		}
	}
	if _, err := os.Stat(c.path("there")); err == nil {
		t.Error("a rejected run has left a directory")
	}
	c.access = c.writeFile("notepad", "\ufeff"+strings.ReplaceAll(valid, "\n", "\r\n"))
	c.startWorker()
}

func TestADirectoryAndAPortHaveOneServer(t *testing.T) {
	c := newTestCluster(t)
	c.start(nil, "cluster", "--dir", "broker", "--listen", "127.0.0.1:0").waitForExit(2, "in use by another server")
	c.start(nil, "cluster", "--dir", "other", "--listen", c.address).waitForExit(2, "address already in use")
	c.server.signal(syscall.SIGINT)
	c.server.waitForExit(0, "")
	c.startRun().waitForExit(1, "cannot reach the cluster")
}

func TestAWorkerOfAnotherBuildExits(t *testing.T) {
	c := newTestCluster(t)
	self, err := os.Executable()
	c.requireNoError(err)
	other := c.path("other")
	c.exec("sh", nil, "-c", `cp "$0" other && echo >>other`, self).waitForExit(0, "") // a file that this process writes could be busy
	run, worker := c.startBlockedRun()
	c.exec(other, nil, "worker", "--cluster", c.access).waitForExit(2, "this worker is build .* use the same executable")
	run.signal(syscall.SIGSTOP) // its session stays alive, though it does not respond
	c.exec(other, nil, "run", "e.yaml", "--cluster", c.access).waitForExit(2, "the cluster is in use: its run is build")
	run.signal(syscall.SIGCONT)
	c.unblockJobs()
	if c.requireSuccess(run); !worker.isAlive() {
		t.Error("the rejected run has made a worker exit")
	}
}

func TestWorkersMustShareAKernelSet(t *testing.T) {
	t.Parallel()
	sets := kernel.Available()
	if len(sets) < 2 {
		t.Skip("this CPU has one kernel set")
	}
	for i, set := range sets[:len(sets)-1] {
		c, common := startTestCluster(t), "STARLING_KERNELS="+set
		early := c.startWorker("STARLING_KERNELS=" + sets[i+1])
		run := c.start([]string{common}, "run", "e.yaml", "--cluster", c.access)
		early.waitForExit(2, `has the kernel set "`+sets[i+1]+`".* set STARLING_KERNELS.* such as `+set)
		if set == "portable" && cpu.X86.HasFMA {
			c.start([]string{common, "GODEBUG=cpu.fma=off"}, "worker", "--cluster", c.access).waitForExit(2, "CPU with FMA")
		}
		c.startWorker(common)
		run.waitForExit(0, "on "+set+" kernels")
	}
}
