package cluster

import (
	"context"
	"fmt"
	"sync"
	"time"
)

// A workerSession is a worker's state for one session.
type workerSession struct {
	lifetime context.Context
	cancel   context.CancelFunc
	lastSeen time.Time
	jobs     sync.WaitGroup

	mu      sync.Mutex
	bucket  bucket
	handler Handler // nil until a job has opened it
}

// getSession requires the caller to hold w.mu.
func (w *worker) getSession(session string) *workerSession {
	state := w.sessions[session]
	if state == nil {
		state = &workerSession{lastSeen: time.Now()}
		state.lifetime, state.cancel = context.WithCancel(w.lifetime)
		w.sessions[session] = state
	}
	return state
}

// closeSession stops a session's jobs, and releases its resources.
func (w *worker) closeSession(session string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if state := w.sessions[session]; state != nil && w.lifetime.Err() == nil {
		delete(w.sessions, session)
		w.running.Go(state.close)
	}
}

func (s *workerSession) close() {
	s.cancel()
	if s.jobs.Wait(); s.handler != nil {
		_ = s.handler.Close() // nothing depends on it
	}
}

// openHandler opens the session's handler, unless it is open.
func (w *worker) openHandler(state *workerSession, session string, setupList blob) (err error) {
	defer recoverAsError(&err)
	state.mu.Lock()
	defer state.mu.Unlock()
	if state.handler != nil {
		return nil
	}
	if state.bucket, err = w.openBucket(state.lifetime, session, &w.cache); err != nil {
		return err
	}
	setup, err := state.openParts(setupList)
	if err != nil {
		return err
	}
	handler, err := w.open(setup)
	if err == nil {
		state.handler = handler
	}
	return err
}

func (s *workerSession) openParts(body blob) (Parts, error) {
	list, err := s.bucket.listParts(s.lifetime, body)
	return func(i int) ([]byte, error) {
		if i >= len(list) {
			return nil, fmt.Errorf("%w has only %d parts", errMalformed, len(list))
		}
		return s.bucket.fetchBlob(s.lifetime, list[i])
	}, err
}
