package cluster

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/starling/starling/internal/storage/codec"
)

// A Session is a coordinator's series of jobs, all with the same setup. It is safe for concurrent use.
type Session struct {
	*Conn
	name  string
	setup iter.Seq[[]byte]

	stop             context.CancelFunc
	background       sync.WaitGroup
	subscriptions    []*nats.Subscription
	evictionRequests chan *chunkTracker
	replySlots       chan struct{} // limits the replies that are being downloaded

	trackerMutex    sync.Mutex
	tracker         *chunkTracker // nil when it must be recreated
	previousTracker *chunkTracker

	attempts    sync.Map               // *jobAttempt, by name
	crashReason atomic.Pointer[string] // the reason for the last worker crash in a job or the setup
}

// Open starts a session. Workers download the parts of setup on demand; it is iterated again if the server loses them.
// If preload is true, all workers open their handlers immediately.
func (c *Conn) Open(ctx context.Context, setup iter.Seq[[]byte], preload bool) (*Session, error) {
	if err := errors.Join(c.removeStaleSessions(ctx), c.watchWorkers()); err != nil {
		return nil, err
	}
	s := &Session{Conn: c, name: rand.Text(), setup: setup, evictionRequests: make(chan *chunkTracker, 1), replySlots: make(chan struct{}, maxTransfers)}
	replies, err := c.nc.Subscribe(sessionPrefix+s.name, s.handleResponse)
	if err != nil {
		return nil, err
	}
	heartbeats, err := c.subscribeHeartbeats(workerHeartbeatSubject, func(b heartbeat) {
		if b.RequestsReply {
			s.sendHeartbeat(false)
		}
	})
	s.subscriptions = []*nats.Subscription{replies, heartbeats}
	var lifetime context.Context
	lifetime, s.stop = context.WithCancel(c.lifetime)
	if err == nil {
		s.sendHeartbeat(true) // the workers' heartbeats arrive while the setup is sent
		s.background.Go(func() { s.keepAlive(lifetime) })
		s.background.Go(func() { s.evictChunks(lifetime) })
		err = s.retryAfterServerError(ctx, func() error {
			tracker, err := s.getTracker(ctx)
			if err == nil && preload {
				s.publishHeartbeat(sessionHeartbeatSubject, heartbeat{Name: s.name, BuildInfo: s.BuildInfo, Setup: tracker.setup.Chunks})
			}
			return err
		})
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// removeStaleSessions removes the sessions of dead coordinators. It fails if a live session has another build, since joining would
// make that session's workers exit.
func (c *Conn) removeStaleSessions(ctx context.Context) error {
	builds := map[string]BuildInfo{} // by session
	err := c.retry(ctx, func(ctx context.Context) error {
		buckets := c.js.ObjectStores(ctx)
		for b := range buckets.Status() {
			var build BuildInfo
			if session, ok := strings.CutPrefix(b.Bucket(), bucketPrefix); ok && isValidName(session) && json.Unmarshal([]byte(b.Description()), &build) == nil {
				builds[session] = build
			}
		}
		return buckets.Error()
	})
	for session, build := range builds {
		if c.isSessionDead(ctx, session) {
			c.removeSession(ctx, session)
		} else if build != c.BuildInfo {
			return IncompatibleError{fmt.Errorf("the cluster is in use: %w", newMismatchError("its run", build, "this one", c.BuildInfo))}
		}
	}
	return err
}

// Close deletes the session's jobs and chunks from the server. If the server is down, the next session deletes them.
func (s *Session) Close() error {
	s.stop()
	s.background.Wait()
	for _, subscription := range s.subscriptions {
		_ = subscription.Unsubscribe()
	}
	s.removeSession(context.Background(), s.name)
	return nil
}

func (s *Session) sendHeartbeat(requestsReply bool) {
	s.publishHeartbeat(sessionHeartbeatSubject, heartbeat{Name: s.name, BuildInfo: s.BuildInfo, RequestsReply: requestsReply})
}

func (s *Session) keepAlive(ctx context.Context) {
	for s.sleep(ctx, heartbeatInterval) == nil {
		s.sendHeartbeat(false)
	}
}

func (s *Session) evictChunks(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case tracker := <-s.evictionRequests:
			for more := true; more; {
				more = s.isCurrent(tracker) && tracker.evict(ctx, tracker.idleLimit)
			}
		}
	}
}

// handleResponse receives a worker's response. Only the first one for a job counts.
func (s *Session) handleResponse(m *nats.Msg) {
	var lease []byte
	if response, err := codec.Unmarshal[jobResponse](m.Data); err == nil && response.Outcome == outcomeLeaseRequest {
		lease = []byte(s.decideLease(response))
	} else if err == nil {
		if response.Outcome == outcomeCrashed {
			s.crashReason.Store(&response.Reason)
			s.registry.remove(response.Worker)
		}
		s.completeJob(response)
	}
	_ = m.Respond(lease)
}

// checkCrash returns the error with which the session has crashed a worker, if no worker is left.
func (s *Session) checkCrash() error {
	workers, _ := s.Workers()
	if reason := s.crashReason.Load(); reason != nil && workers == 0 {
		return errors.New(*reason)
	}
	return nil
}

func (s *Session) completeJob(response jobResponse) {
	if attempt, ok := s.attempts.LoadAndDelete(response.Job); ok {
		attempt.(*jobAttempt).response <- response
	}
}

func (s *Session) decideLease(response jobResponse) (lease string) {
	waiter, ok := s.attempts.Load(response.Job)
	if !ok {
		return jobCompleted
	}
	if _, held := s.registry.getProgress(response.Job); held {
		return leaseHeld
	}
	attempt := waiter.(*jobAttempt)
	if attempt.lostWorkerCount++; attempt.lostWorkerCount < maxLostWorkers {
		return leaseGranted
	}
	response.Outcome = outcomeWorkersLost
	s.completeJob(response)
	return jobCompleted
}

func (s *Session) getTracker(ctx context.Context) (*chunkTracker, error) {
	s.trackerMutex.Lock()
	defer s.trackerMutex.Unlock()
	if s.tracker == nil {
		idleLimit := cacheBytes
		if s.previousTracker != nil { // the server may be out of storage, and nothing else refers to these chunks
			idleLimit = s.previousTracker.idleLimit / 4
			for s.previousTracker.evict(ctx, 0) {
			}
		}
		tracker, err := s.openTracker(ctx, s.name, s.setup)
		if err != nil {
			return nil, err
		}
		tracker.idleLimit = idleLimit
		s.tracker = tracker
	}
	return s.tracker, nil
}

func (s *Session) isCurrent(tracker *chunkTracker) bool {
	s.trackerMutex.Lock()
	defer s.trackerMutex.Unlock()
	return s.tracker == tracker
}

func (s *Session) invalidateTracker(tracker *chunkTracker) {
	s.trackerMutex.Lock()
	defer s.trackerMutex.Unlock()
	if s.tracker == tracker {
		s.tracker, s.previousTracker = nil, tracker
	}
}

// retryAfterServerError calls do again after a server error, and gives up after several such errors without a reconnect.
func (s *Session) retryAfterServerError(ctx context.Context, do func() error) error {
	const maxAttempts = 4
	for failures, reconnects := 0, s.nc.Stats().Reconnects; ; {
		err := do()
		if now := s.nc.Stats().Reconnects; now != reconnects {
			failures, reconnects = 0, now
		}
		if failures++; !errors.Is(err, errServer) || failures == maxAttempts {
			return err
		}
		if err := s.sleep(ctx, time.Duration(failures-1)*heartbeatInterval); err != nil {
			return err
		}
	}
}
