package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"regexp"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// The names of a cluster's streams and subjects. All sessions share the queue, and each has its own bucket.
const (
	queueName        = "STARLING_JOBS"
	queueDescription = "Starling's jobs" // absent from a queue that an administrator has created
	consumerName     = "workers"
	bucketPrefix     = "starling-"

	jobsPrefix              = "starling.jobs."    // followed by the session and job names
	sessionPrefix           = "starling.session." // followed by the session name; receives responses and liveness probes
	sessionHeartbeatSubject = "starling.sessions"
	workerHeartbeatSubject  = "starling.workers"
)

// isValidName matches the random name of a session, job or worker, which is safe in a subject.
var isValidName = regexp.MustCompile(`^[A-Z2-7]{26}$`).MatchString

// A jobRequest is a job in the queue.
type jobRequest struct {
	Session, Job   string
	BuildInfo      BuildInfo
	Cores          int      // the most that the job can use; 0 for all of a worker's
	MaxInlineBytes int      // maximum size of jobResponse.FirstPart
	FailedWorkers  []string // the workers on which the job has failed
	Setup, Body    blob     // each lists its parts
}

// A jobResponse is a worker's response to a jobRequest.
type jobResponse struct {
	Job, Worker string
	Outcome     outcome
	Reason      string
	Body        blob
	FirstPart   []byte // if not nil, replaces the first part of Body
}

type outcome int

const (
	outcomeDone         outcome = iota
	outcomeFailed               // on this worker
	outcomeDeclined             // not attempted, or the worker is shutting down
	outcomeServerError          // the server lacks a part, or rejects the reply
	outcomeLeaseRequest         // the job was redelivered, and the worker asks whether to run it
	outcomeWorkersLost          // too many workers have timed out on it; set only by the coordinator
	outcomeCrashed              // the job terminated its worker's process, as the worker's supervisor reports
)

// The replies to a lease request. A restarted server also redelivers jobs whose workers are alive.
const (
	leaseGranted = "granted"
	leaseHeld    = "held" // by another worker
	jobCompleted = "completed"
)

// A heartbeat announces that a session or a worker is alive. It is JSON, so that any build can read it.
type heartbeat struct {
	Name          string         `json:"name"`
	BuildInfo     BuildInfo      `json:"engine"`
	Host          string         `json:"host,omitempty"`
	Cores         int            `json:"cores,omitempty"`
	Progress      map[string]int `json:"progress,omitempty"` // of each running job
	Setup         []chunk        `json:"setup,omitempty"`    // of a session that has jobs for every worker
	RequestsReply bool           `json:"greeting,omitempty"` // requests an immediate heartbeat from the receiver
	Closed        bool           `json:"gone,omitempty"`
}

// publishHeartbeat publishes a heartbeat. A lost one is harmless, since another follows.
func (c *Conn) publishHeartbeat(subject string, b heartbeat) {
	text, _ := json.Marshal(b) // it has only numbers and strings
	_ = c.nc.Publish(subject, text)
}

func (c *Conn) subscribeHeartbeats(subject string, handle func(heartbeat)) (*nats.Subscription, error) {
	return c.nc.Subscribe(subject, func(m *nats.Msg) {
		var b heartbeat
		if json.Unmarshal(m.Data, &b) == nil && isValidName(b.Name) && b.BuildInfo.Build != "" {
			handle(b)
		}
	})
}

// openQueue creates the queue if it does not exist. One that an administrator has created keeps its settings.
func (c *Conn) openQueue(ctx context.Context) (queue jetstream.Stream, consumer jetstream.Consumer, err error) {
	const maxWorkers = 1 << 20
	err = c.retry(ctx, func(ctx context.Context) (err error) {
		if queue, err = c.js.Stream(ctx, queueName); errors.Is(err, jetstream.ErrStreamNotFound) {
			err = createStream(func(maxBytes int64) (err error) {
				queue, err = c.js.CreateStream(ctx, jetstream.StreamConfig{
					Name: queueName, Description: queueDescription, Subjects: []string{jobsPrefix + ">"},
					Retention: jetstream.WorkQueuePolicy, MaxBytes: maxBytes, Discard: jetstream.DiscardNew,
				})
				return err
			})
		}
		if err != nil {
			return err
		}
		if consumer, err = queue.Consumer(ctx, consumerName); errors.Is(err, jetstream.ErrConsumerNotFound) {
			consumer, err = queue.CreateOrUpdateConsumer(ctx, jetstream.ConsumerConfig{
				Durable: consumerName, AckWait: heartbeatTimeout, MaxAckPending: -1, MaxWaiting: maxWorkers,
			})
		}
		return err
	})
	return queue, consumer, err
}

// isSessionDead reports whether a session's coordinator has no connection. A slow one is not dead.
func (c *Conn) isSessionDead(ctx context.Context, session string) bool {
	ctx, cancel := context.WithTimeout(ctx, 2*heartbeatInterval)
	defer cancel()
	_, err := c.nc.RequestWithContext(ctx, sessionPrefix+session, nil)
	return errors.Is(err, nats.ErrNoResponders)
}

// removeSession deletes a session's jobs and chunks. If its coordinator is alive after all, it uploads them again.
func (c *Conn) removeSession(ctx context.Context, session string) {
	ctx, cancel := context.WithTimeout(ctx, heartbeatTimeout)
	defer cancel()
	if queue, err := c.js.Stream(ctx, queueName); err == nil {
		_ = queue.Purge(ctx, jetstream.WithPurgeSubject(jobsPrefix+session+".*"))
	}
	_ = c.js.DeleteObjectStore(ctx, bucketPrefix+session) // the next coordinator retries
	c.publishHeartbeat(sessionHeartbeatSubject, heartbeat{Name: session, BuildInfo: c.BuildInfo, Closed: true})
}
