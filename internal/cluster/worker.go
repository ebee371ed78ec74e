package cluster

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/semaphore"
)

// Parts returns a part of a job or a setup, which must not be modified. It may be called from several goroutines.
type Parts = func(i int) ([]byte, error)

// A Job is a worker's view of a submitted job.
type Job struct {
	Part     Parts
	Cores    int
	Progress func(int)
}

// A Handler runs the jobs of one session, possibly concurrently. The first part of a reply should be one that is
// needed only once, since the others are cached for later jobs.
type Handler interface {
	Do(ctx context.Context, job Job) (reply [][]byte, err error)
	Close() error
}

type worker struct {
	*Conn
	self      heartbeat
	open      func(setup Parts) (Handler, error)
	cache     cache
	freeCores *semaphore.Weighted

	lifetime context.Context
	cancel   context.CancelCauseFunc
	running  sync.WaitGroup

	mu       sync.Mutex
	sessions map[string]*workerSession // by name
	active   map[string]*atomic.Int64  // the progress of each running job
}

// Work runs jobs on the given number of cores, with a handler from open for each session, until ctx ends. It then declines
// its unfinished jobs, and returns nil. A session of another build ends it with an [IncompatibleError].
func (c *Conn) Work(ctx context.Context, cores int, open func(setup Parts) (Handler, error)) error {
	host, _ := os.Hostname() // only for messages
	w := &worker{
		Conn: c, self: heartbeat{Name: rand.Text(), BuildInfo: c.BuildInfo, Host: host, Cores: cores}, open: open, cache: cache{chunks: newLRU[[]byte]()},
		freeCores: semaphore.NewWeighted(int64(cores)), sessions: map[string]*workerSession{}, active: map[string]*atomic.Int64{},
	}
	w.lifetime, w.cancel = context.WithCancelCause(ctx)
	defer context.AfterFunc(c.lifetime, func() { w.cancel(context.Cause(c.lifetime)) })()
	subscription, err := c.subscribeHeartbeats(sessionHeartbeatSubject, w.handleSessionHeartbeat)
	if err != nil {
		return err
	}
	w.sendHeartbeat(func(b *heartbeat) { b.RequestsReply = true })
	w.running.Go(w.keepAlive)
	w.cancel(w.pullJobs())

	_ = subscription.Unsubscribe()
	w.running.Wait()
	w.sendHeartbeat(func(b *heartbeat) { b.Closed = true })
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, state := range w.sessions {
		state.close()
	}
	if ctx.Err() != nil {
		return nil
	}
	return context.Cause(w.lifetime)
}

// pullJobs fetches a job whenever a core is free.
func (w *worker) pullJobs() (err error) {
	var consumer jetstream.Consumer
	for w.freeCores.Acquire(w.lifetime, 1) == nil {
		if consumer == nil {
			if _, consumer, err = w.openQueue(w.lifetime); err != nil {
				return err
			}
		}
		ctx, cancel := newRequestContext(w.lifetime, w.getLinkContext(), heartbeatTimeout/2)
		m, err := consumer.Next(jetstream.FetchContext(ctx))
		cancel()
		if err == nil {
			w.startJob(m)
			continue
		}
		w.freeCores.Release(1)
		if consumer = nil; !errors.Is(err, nats.ErrTimeout) { // the queue may have been deleted
			_ = w.sleep(w.lifetime, heartbeatInterval/10)
		}
	}
	return nil
}

func (w *worker) sendHeartbeat(change func(*heartbeat)) {
	b := w.self
	b.Progress = map[string]int{}
	w.mu.Lock()
	for job, progress := range w.active {
		b.Progress[job] = int(progress.Load())
	}
	w.mu.Unlock()
	if change != nil {
		change(&b)
	}
	w.publishHeartbeat(workerHeartbeatSubject, b)
}

func (w *worker) handleSessionHeartbeat(b heartbeat) {
	if b.RequestsReply {
		w.sendHeartbeat(nil)
	}
	switch {
	case b.Closed:
		w.closeSession(b.Name)
	case b.BuildInfo != w.BuildInfo:
		w.cancel(IncompatibleError{newMismatchError("this worker", w.BuildInfo, "the cluster's run", b.BuildInfo)})
	default:
		w.mu.Lock()
		defer w.mu.Unlock()
		state := w.getSession(b.Name)
		if state.lastSeen = time.Now(); b.Setup != nil && w.lifetime.Err() == nil {
			state.jobs.Go(func() {
				endSetup := w.trackJob(b.Name, "")
				_ = w.openHandler(state, b.Name, blob{Chunks: b.Setup}) // if it fails, the first job reports the error
				endSetup()
			})
		}
	}
}

// keepAlive sends heartbeats, and removes the sessions of dead coordinators.
func (w *worker) keepAlive() {
	gracePeriod := 6 * heartbeatTimeout // for a coordinator that is only disconnected
	for w.sleep(w.lifetime, heartbeatInterval) == nil {
		w.sendHeartbeat(nil)
		var timedOut []string
		w.mu.Lock()
		for session, state := range w.sessions {
			if !w.nc.IsConnected() {
				state.lastSeen = time.Now()
			} else if time.Since(state.lastSeen) > gracePeriod {
				timedOut, state.lastSeen = append(timedOut, session), time.Now()
			}
		}
		w.mu.Unlock()
		for _, session := range timedOut {
			if w.isSessionDead(w.lifetime, session) {
				w.removeSession(w.lifetime, session)
			}
		}
	}
}
