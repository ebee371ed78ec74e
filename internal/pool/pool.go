// Package pool runs tasks on a fixed number of workers, and lets idle workers steal parts of the others' tasks.
//
// Rounds can be as short as 100 µs, less than it takes to wake a thread, so an idle worker first spins. Then its
// goroutine exits, and a new one starts when there is work again: an idle pool has no goroutines.
package pool

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// spinDuration is how long an idle worker polls for work before it sleeps.
const spinDuration = 100 * time.Microsecond

// A Pool is a set of workers. It serves one call of [Pool.Run] at a time.
type Pool struct {
	workers []Worker
	tasks   batch
	closing atomic.Bool
	wakeup  chan struct{} // wakes worker 0, whose goroutine is the caller's
	running sync.WaitGroup
}

// A Worker runs one task at a time. A nil *Worker runs all parts serially.
type Worker struct {
	pool      *Pool
	index     int
	splitting bool
	asleep    atomic.Bool
	parts     batch
}

// A Job is work in numbered parts that can run in any order, or concurrently.
type Job interface {
	Do(w *Worker, part int)
}

type jobFunc func(*Worker, int)

func (f jobFunc) Do(w *Worker, i int) { f(w, i) }

// New returns a pool with the given number of workers, and at least one.
func New(workers int) *Pool {
	p := &Pool{workers: make([]Worker, max(workers, 1)), wakeup: make(chan struct{}, 1)}
	for i := range p.workers {
		w := &p.workers[i]
		w.pool, w.index = p, i
		w.asleep.Store(i > 0)
	}
	return p
}

// WorkerCount returns the number of workers.
func (p *Pool) WorkerCount() int { return len(p.workers) }

// Run starts task(w, i) for each i below n, in that order, and waits for them all. The caller is worker 0.
// If tasks panic, those not yet started are skipped, and Run panics with the value of the lowest i.
func (p *Pool) Run(n int, task func(w *Worker, i int)) {
	p.tasks.start(n, jobFunc(task))
	p.wake(n - 1)
	w := &p.workers[0]
	for !w.work(p.tasks.done) {
		w.asleep.Store(true)
		if !p.tasks.done() || !w.asleep.CompareAndSwap(true, false) {
			<-p.wakeup
		}
	}
	p.tasks.finish()
}

// Close waits until the pool has no goroutines, which soon happens anyway. The pool stays usable.
func (p *Pool) Close() {
	p.closing.Store(true)
	p.running.Wait()
	p.closing.Store(false)
}

// wake wakes workers until n besides the caller's are awake.
func (p *Pool) wake(n int) {
	for i := range min(n+1, len(p.workers)) {
		p.workers[i].wake()
	}
}

func (w *Worker) wake() {
	switch {
	case !w.asleep.Load() || !w.asleep.CompareAndSwap(true, false):
	case w.index == 0:
		w.pool.wakeup <- struct{}{}
	default:
		w.pool.running.Go(w.serve)
	}
}

func (w *Worker) serve() {
	for {
		w.work(w.pool.closing.Load)
		w.asleep.Store(true)
		// Tasks may wait for each other, so one that has just arrived must not be missed.
		if w.pool.tasks.left.Load() <= 0 || !w.asleep.CompareAndSwap(true, false) {
			return
		}
	}
}

// work runs tasks, and parts of other workers' tasks, until stop returns true (true) or spinDuration elapses (false).
func (w *Worker) work(stop func() bool) bool {
	p := w.pool
	for since := time.Now(); ; {
		busy := p.tasks.drain(w)
		if busy && p.tasks.done() {
			p.workers[0].wake()
		}
		for i := range p.workers {
			busy = p.workers[(w.index+i)%len(p.workers)].parts.drain(w) || busy
		}
		switch {
		case stop():
			return true
		case busy:
			since = time.Now()
		case time.Since(since) > spinDuration:
			return false
		default:
			runtime.Gosched()
		}
	}
}

// Index returns the worker's number, from 0. No two tasks or parts with the same index run concurrently,
// except that a task waits inside [Worker.Split] while its worker runs parts.
func (w *Worker) Index() int {
	if w == nil {
		return 0
	}
	return w.index
}

// IdleCount returns the number of workers that currently have no task. It is nondeterministic, so it may determine a
// number of parts, but never a result.
func (w *Worker) IdleCount() int {
	if w == nil || w.splitting {
		return 0
	}
	return max(len(w.pool.workers)-int(w.pool.tasks.pending.Load()), 0)
}

// Split runs parts 0 to n-1 of job and waits for them. Workers that have no task take some of the parts,
// so the parts must write separate outputs. It allocates nothing if job is a pointer to the heap.
func (w *Worker) Split(n int, job Job) {
	if n < 2 || w.IdleCount() == 0 {
		for i := range n {
			job.Do(w, i)
		}
		return
	}
	w.splitting = true
	w.parts.start(n, job)
	w.pool.wake(len(w.pool.workers))
	w.parts.drain(w)
	for spins := 0; !w.parts.done(); spins++ {
		if spins > 1000 {
			runtime.Gosched()
		}
	}
	w.splitting = false
	w.parts.finish()
}

// PoolSize returns the number of workers in w's pool, w included.
func (w *Worker) PoolSize() int {
	if w == nil {
		return 1
	}
	return len(w.pool.workers)
}
