package cluster

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/starling/starling/internal/storage/codec"
)

// startJob starts a job, for which the caller has acquired one core.
func (w *worker) startJob(m jetstream.Msg) {
	request, err := codec.Unmarshal[jobRequest](m.Data())
	if err != nil || !isValidName(request.Session) || !isValidName(request.Job) {
		w.warnf("a malformed job was dropped")
		w.freeCores.Release(1)
		_ = m.Ack()
		return
	}
	if !w.acquireLease(m, request) {
		w.freeCores.Release(1)
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	cores := 1
	for cores != request.Cores && w.freeCores.TryAcquire(1) {
		cores++
	}
	state, progress := w.getSession(request.Session), new(atomic.Int64)
	w.active[request.Job] = progress
	state.jobs.Add(1)
	w.running.Go(func() {
		defer state.jobs.Done()
		endJob := w.trackJob(request.Session, request.Job)
		w.handleJob(m, request, state, Job{Cores: cores, Progress: func(n int) { progress.Store(int64(n)) }})
		endJob()
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.active, request.Job)
	})
}

// acquireLease reports whether to run a job. A skipped job is redelivered, unless the worker that holds it completes it.
func (w *worker) acquireLease(m jetstream.Msg, request jobRequest) bool {
	w.mu.Lock()
	isRunning := w.active[request.Job] != nil
	w.getSession(request.Session) // so that the job is removed if its coordinator has died
	w.mu.Unlock()
	if delivery, err := m.Metadata(); isRunning || err != nil || delivery.NumDelivered == 1 {
		return !isRunning
	}
	ctx, cancel := context.WithTimeout(w.lifetime, 2*heartbeatInterval)
	defer cancel()
	lease, _ := w.requestCoordinator(ctx, request.Session, jobResponse{Job: request.Job, Worker: w.self.Name, Outcome: outcomeLeaseRequest})
	if lease == jobCompleted {
		_ = m.Ack()
	}
	return lease == leaseGranted
}

// handleJob runs a job, and prevents its redelivery until the coordinator has the response.
func (w *worker) handleJob(m jetstream.Msg, request jobRequest, state *workerSession, job Job) {
	busy, finish := context.WithCancel(context.Background())
	defer finish()
	go func() {
		for w.sleep(busy, 2*heartbeatInterval) == nil {
			_ = m.InProgress()
		}
	}()
	release := sync.OnceFunc(func() { w.freeCores.Release(int64(job.Cores)) })
	defer release()

	response := jobResponse{Job: request.Job, Worker: w.self.Name}
	if request.BuildInfo != w.BuildInfo || slices.Contains(request.FailedWorkers, w.self.Name) {
		response.Outcome = outcomeDeclined
	} else {
		reply, err := w.runJob(request, state, job)
		if err == nil {
			release() // the next job starts while this reply is being sent
			if w.sendInlineResponse(state, request, response, reply) {
				_ = m.Ack()
				return
			}
			response.Body, err = w.uploadReply(state, reply)
		}
		w.setOutcome(&response, state, err)
	}
	w.sendResponse(state, request.Session, response)
	_ = m.Ack()
	if response.Outcome == outcomeFailed || response.Outcome == outcomeDeclined {
		_ = w.sleep(w.lifetime, heartbeatInterval/5) // so that another worker gets it
	}
}

// recoverAsError turns a handler's panic into an error, so that no job terminates a worker.
func recoverAsError(err *error) {
	switch r := recover().(type) {
	case nil:
	case error:
		*err = r
	default:
		*err = fmt.Errorf("%v", r)
	}
}

func (w *worker) runJob(request jobRequest, state *workerSession, job Job) (reply [][]byte, err error) {
	defer recoverAsError(&err)
	if err := w.openHandler(state, request.Session, request.Setup); err != nil {
		return nil, err
	}
	if job.Part, err = state.openParts(request.Body); err != nil {
		return nil, err
	}
	return state.handler.Do(state.lifetime, job)
}

func (w *worker) setOutcome(response *jobResponse, state *workerSession, err error) {
	switch {
	case err == nil:
		return
	case state.lifetime.Err() != nil:
		response.Outcome = outcomeDeclined
	case errors.Is(err, errServer):
		response.Outcome = outcomeServerError
	default:
		response.Outcome = outcomeFailed
		w.warnf("a job has failed: %v", err)
	}
	response.Body, response.Reason = blob{}, truncateReason(err.Error())
}

func truncateReason(reason string) string {
	const maxLength = 4 << 10
	return fmt.Sprintf("%.*s", maxLength, reason)
}

func (w *worker) uploadReply(state *workerSession, reply [][]byte) (blob, error) {
	return state.bucket.uploadParts(state.lifetime, slices.Values(reply), w.getMaxInlineList(), w.newPartBlob, func(c chunk, content []byte) bool {
		w.cache.add(c.Name, content)
		return true
	})
}

// sendInlineResponse tries once to send a reply with its first part inline in the response.
func (w *worker) sendInlineResponse(state *workerSession, request jobRequest, response jobResponse, reply [][]byte) bool {
	if len(reply) == 0 || len(reply[0]) <= inlineBytes || len(reply[0]) > request.MaxInlineBytes {
		return false
	}
	body, err := w.uploadReply(state, append([][]byte{nil}, reply[1:]...))
	response.Body, response.FirstPart = body, reply[0]
	if err == nil {
		_, err = w.requestCoordinator(state.lifetime, request.Session, response)
	}
	return err == nil
}

// sendResponse sends a response. If the job ran, it retries while the coordinator is disconnected; otherwise it is
// enough that the job leaves the queue.
func (w *worker) sendResponse(state *workerSession, session string, response jobResponse) {
	hasRun := response.Outcome != outcomeDeclined && response.Outcome != outcomeServerError
	for {
		ctx, cancel := context.WithTimeout(context.Background(), 2*heartbeatInterval) // a worker that is shutting down still tries
		_, err := w.requestCoordinator(ctx, session, response)
		if cancel(); err == nil || !hasRun || w.sleep(state.lifetime, heartbeatInterval/2) != nil {
			return
		}
	}
}

var responseBuffers = sync.Pool{New: func() any { return new([]byte) }}

func (c *Conn) requestCoordinator(ctx context.Context, session string, response jobResponse) (reply string, err error) {
	ctx, cancel := newRequestContext(ctx, c.getLinkContext(), 3*heartbeatTimeout)
	defer cancel()
	text := responseBuffers.Get().(*[]byte)
	defer responseBuffers.Put(text)
	*text = codec.Append((*text)[:0], reflect.ValueOf(response))
	m, err := c.nc.RequestWithContext(ctx, sessionPrefix+session, *text)
	if err != nil {
		return "", err
	}
	return string(m.Data), nil
}
