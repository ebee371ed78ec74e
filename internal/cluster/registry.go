package cluster

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/dustin/go-humanize/english"
)

// A workerRegistry holds the live workers that a coordinator knows from their heartbeats.
type workerRegistry struct {
	once sync.Once
	err  error

	mu      sync.Mutex
	workers map[string]workerInfo
	cores   int
}

type workerInfo struct {
	heartbeat
	lastSeen time.Time
}

// watchWorkers subscribes to the workers' heartbeats, once per connection.
func (c *Conn) watchWorkers() error {
	c.registry.once.Do(func() {
		if _, c.registry.err = c.subscribeHeartbeats(workerHeartbeatSubject, c.handleWorkerHeartbeat); c.registry.err == nil {
			go c.reportWorkers()
		}
	})
	return c.registry.err
}

func (c *Conn) handleWorkerHeartbeat(b heartbeat) {
	const maxCores = 1 << 16
	if b.BuildInfo != c.BuildInfo {
		c.warnOnce(fmt.Sprintf("a worker on %q is incompatible and exits: %v", b.Host, newMismatchError("it", b.BuildInfo, "this run", c.BuildInfo)))
		return
	}
	c.registry.mu.Lock()
	defer c.registry.mu.Unlock()
	if c.registry.removeLocked(b.Name); !b.Closed && b.Cores > 0 && b.Cores <= maxCores {
		c.registry.workers[b.Name] = workerInfo{b, time.Now()}
		c.registry.cores += b.Cores
	}
}

func (r *workerRegistry) remove(name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.removeLocked(name)
}

// removeLocked requires the caller to hold r.mu.
func (r *workerRegistry) removeLocked(name string) {
	r.cores -= r.workers[name].Cores
	delete(r.workers, name)
}

// newMismatchError returns an error that says how two builds differ, and the remedy.
func newMismatchError(nameA string, a BuildInfo, nameB string, b BuildInfo) error {
	if a.Build != b.Build {
		return fmt.Errorf("%s is build %q, but %s is %q; use the same executable on every machine", nameA, a.Build, nameB, b.Build)
	}
	if a.Kernels == b.Kernels {
		return fmt.Errorf("only one of %s and %s has a CPU with FMA; set GODEBUG=cpu.fma=off on every machine", nameA, nameB)
	}
	common := "avx2" // one build has one architecture, and only x86 has two SIMD kernel sets
	if a.Kernels == "portable" || b.Kernels == "portable" {
		common = "portable"
	}
	return fmt.Errorf("%s has the kernel set %q, but %s has %q; set STARLING_KERNELS on every machine to a set that all have, such as %s",
		nameA, a.Kernels, nameB, b.Kernels, common)
}

// reportWorkers removes the workers that have timed out, and reports each change in the worker count.
func (c *Conn) reportWorkers() {
	for lastReport := ""; c.sleep(c.lifetime, heartbeatInterval) == nil; {
		connected := c.nc.IsConnected()
		for _, host := range c.registry.expire(connected) {
			c.warnf("a worker on %q has timed out; if it has crashed, see its output", host)
		}
		if !connected {
			continue
		}
		text := "the cluster has no workers; waiting for starling worker to be started"
		if workers, cores := c.Workers(); workers > 0 {
			text = fmt.Sprintf("the cluster has %s, with %s", english.Plural(workers, "worker", ""), english.Plural(cores, "core", ""))
		}
		if text != lastReport {
			c.warnf("%s", text)
		}
		lastReport = text
	}
}

// expire removes the workers that have timed out, and returns their hosts. None times out while the coordinator is disconnected.
func (r *workerRegistry) expire(connected bool) (hosts []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for name, m := range r.workers {
		if !connected {
			r.workers[name] = workerInfo{m.heartbeat, time.Now()}
		} else if time.Since(m.lastSeen) > heartbeatTimeout {
			r.removeLocked(name)
			hosts = append(hosts, m.Host)
		}
	}
	slices.Sort(hosts)
	return slices.Compact(hosts)
}

// Workers returns the number of live workers and their total cores. Both are 0 until the first session opens.
func (c *Conn) Workers() (workers, cores int) {
	c.registry.mu.Lock()
	defer c.registry.mu.Unlock()
	return len(c.registry.workers), c.registry.cores
}

// Size waits for a worker. It then returns the total cores, and as workers that total divided by the smallest worker's cores.
func (s *Session) Size(ctx context.Context) (workers, cores int, err error) {
	for err = s.checkCanceled(ctx); err == nil; err = cmp.Or(s.checkCrash(), s.sleep(ctx, heartbeatInterval/20)) {
		if minCores, cores := s.registry.getMinCores(); cores > 0 {
			return cores / minCores, cores, nil
		}
	}
	return 0, 0, err
}

func (r *workerRegistry) getMinCores() (cores, totalCores int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	cores = r.cores
	for _, m := range r.workers {
		cores = min(cores, m.Cores)
	}
	return cores, r.cores
}

// hasOnly reports whether there is no worker besides the named ones.
func (r *workerRegistry) hasOnly(names []string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for name := range r.workers {
		if !slices.Contains(names, name) {
			return false
		}
	}
	return true
}

func (r *workerRegistry) getHost(worker string) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.workers[worker].Host
}

// getProgress returns a job's progress, and whether a recent heartbeat lists the job.
func (r *workerRegistry) getProgress(job string) (progress int, isRunning bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, m := range r.workers {
		n, has := m.Progress[job]
		progress, isRunning = max(progress, n), isRunning || has && time.Since(m.lastSeen) < heartbeatTimeout/2
	}
	return progress, isRunning
}
