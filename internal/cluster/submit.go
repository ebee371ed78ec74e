package cluster

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/starling/starling/internal/storage/codec"
)

const (
	// maxFailures is the number of workers on which a job may fail or crash before its error is returned.
	maxFailures = 3
	// maxLostWorkers is the number that may time out on one job. That is mostly preemption, but a job can also take
	// down a worker's whole machine or container, and with it the supervisor that would report the crash.
	maxLostWorkers = 10
)

// Submit queues a job that can use all of a worker's cores, and returns a function that waits for its reply. The parts
// must not be modified.
func (s *Session) Submit(ctx context.Context, parts [][]byte) (wait func() ([][]byte, error)) {
	j := &pendingJob{Session: s, parts: parts}
	j.enqueue(ctx)
	return func() ([][]byte, error) { return j.awaitReply(ctx) }
}

// Do runs a long job on the given number of cores, and returns its reply. It passes the values of [Job.Progress] to progress.
func (s *Session) Do(ctx context.Context, parts [][]byte, cores int, progress func(int)) ([][]byte, error) {
	return (&pendingJob{Session: s, parts: parts, cores: cores, progress: progress}).awaitReply(ctx)
}

// A pendingJob is a coordinator's state for a submitted job.
type pendingJob struct {
	*Session
	parts    [][]byte
	cores    int
	progress func(int)

	failedWorkers []string // the workers on which it has failed
	failure       error

	attempt *jobAttempt // nil while it is not in the queue
}

// A jobAttempt is one enqueueing of a job. Each has a unique name, so late responses to earlier ones are ignored.
type jobAttempt struct {
	name            string
	tracker         *chunkTracker
	retained        []chunk
	response        chan jobResponse
	lostWorkerCount int // workers that timed out on it
	err             error
}

func (j *pendingJob) enqueue(ctx context.Context) {
	attempt := &jobAttempt{name: rand.Text(), response: make(chan jobResponse, 1)}
	j.attempt = attempt
	j.queuedJobCount.Add(1)
	if attempt.tracker, attempt.err = j.getTracker(ctx); attempt.err != nil {
		return
	}
	request := jobRequest{
		Session: j.name, Job: attempt.name, BuildInfo: j.BuildInfo, Cores: j.cores, MaxInlineBytes: j.getMaxInlineReply(),
		FailedWorkers: j.failedWorkers, Setup: attempt.tracker.setup,
	}
	if request.Body, attempt.retained, attempt.err = attempt.tracker.upload(ctx, j.parts); attempt.err != nil {
		j.invalidateTracker(attempt.tracker) // it refers to chunks that were not uploaded
		return
	}
	j.attempts.Store(attempt.name, attempt)
	attempt.err = j.writeTo(ctx, queueName, func(ctx context.Context) error {
		_, err := j.js.Publish(ctx, j.getSubject(), codec.Marshal(request))
		return err
	})
}

// getMaxInlineReply returns the maximum size of an inline reply. Bypassing the object store more than halves the cost, but
// has no flow control, and the server drops a connection that has 64 MB pending.
func (c *Conn) getMaxInlineReply() int {
	const totalBytes = 32 << 20
	workers, _ := c.Workers()
	return min(c.getMaxPayload()-2*c.getMaxInlineList(), totalBytes/max(2*workers, int(c.queuedJobCount.Load())))
}

func (j *pendingJob) getSubject() string { return jobsPrefix + j.name + "." + j.attempt.name }

var errRetryElsewhere = errors.New("another worker should try")

func (j *pendingJob) awaitReply(ctx context.Context) (reply [][]byte, err error) {
	for err = errRetryElsewhere; errors.Is(err, errRetryElsewhere); {
		err = j.retryAfterServerError(ctx, func() (err error) {
			if j.attempt == nil {
				j.enqueue(ctx)
			}
			reply, err = j.awaitResponse(ctx)
			j.endAttempt(err)
			return err
		})
	}
	return reply, err
}

func (j *pendingJob) endAttempt(err error) {
	attempt := j.attempt
	j.attempt = nil
	j.queuedJobCount.Add(-1)
	if j.attempts.Delete(attempt.name); attempt.tracker == nil {
		return
	}
	if attempt.tracker.release(attempt.retained); errors.Is(err, errServer) {
		j.invalidateTracker(attempt.tracker)
	}
	select {
	case j.evictionRequests <- attempt.tracker:
	default:
	}
}

// awaitResponse waits for the response to the current attempt, and periodically verifies that the job is still queued.
func (j *pendingJob) awaitResponse(ctx context.Context) ([][]byte, error) {
	attempt, tick := j.attempt, time.NewTicker(heartbeatInterval)
	defer tick.Stop()
	for checked := time.Now(); attempt.err == nil; {
		select {
		case response := <-attempt.response:
			return j.acceptResponse(ctx, response)
		case <-ctx.Done():
		case <-tick.C:
		}
		if j.progress != nil {
			progress, _ := j.registry.getProgress(attempt.name)
			j.progress(progress)
		}
		if attempt.err = cmp.Or(j.checkCanceled(ctx), j.checkCrash()); attempt.err == nil && time.Since(checked) > heartbeatTimeout {
			attempt.err, checked = j.checkQueued(ctx), time.Now()
		}
	}
	if len(attempt.response) > 0 && j.checkCanceled(ctx) == nil { // it has left the queue because it is done
		return j.acceptResponse(ctx, <-attempt.response)
	}
	return nil, attempt.err
}

func (j *pendingJob) checkQueued(ctx context.Context) error {
	return j.retry(ctx, func(ctx context.Context) error {
		_, err := j.attempt.tracker.queue.GetLastMsgForSubject(ctx, j.getSubject())
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			return fmt.Errorf("a job is missing from the queue: %w", err)
		}
		return err
	})
}

func (j *pendingJob) acceptResponse(ctx context.Context, response jobResponse) ([][]byte, error) {
	switch response.Outcome {
	case outcomeDone:
		if j.failure != nil {
			j.crashReason.Store(nil) // the job has succeeded on another worker
		}
		j.replySlots <- struct{}{}
		defer func() { <-j.replySlots }()
		reply, err := j.attempt.tracker.download(ctx, response.Body)
		if len(reply) > 0 && response.FirstPart != nil {
			reply[0] = response.FirstPart
		}
		return reply, err
	case outcomeServerError:
		return nil, fmt.Errorf("%w returned an error to a worker: %s", errServer, response.Reason)
	case outcomeWorkersLost:
		return nil, fmt.Errorf("a job went to %d workers, and each crashed or timed out; see their output, and whether they have enough memory", maxLostWorkers)
	case outcomeCrashed:
		j.failure, j.failedWorkers = errors.New(response.Reason), append(j.failedWorkers, response.Worker)
	case outcomeFailed:
		j.failure = fmt.Errorf("%s (on the worker at %q)", response.Reason, j.registry.getHost(response.Worker))
		if !slices.Contains(j.failedWorkers, response.Worker) {
			j.failedWorkers = append(j.failedWorkers, response.Worker)
		}
	}
	if j.failure != nil && (len(j.failedWorkers) >= maxFailures || j.registry.hasOnly(j.failedWorkers)) {
		return nil, j.failure
	}
	if response.Outcome == outcomeFailed {
		j.warnOnce(fmt.Sprintf("a job has failed on the worker at %q, and is retried on another; see that worker's output", j.registry.getHost(response.Worker)))
	}
	if response.Outcome == outcomeCrashed {
		j.warnOnce(response.Reason + "; the job is retried on another worker")
	}
	return nil, errRetryElsewhere
}
