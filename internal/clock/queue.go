package clock

import (
	"context"
	"fmt"
	"slices"
	"sort"

	"github.com/starling/starling/fleet"
	"github.com/starling/starling/internal/aggregate"
	"github.com/starling/starling/internal/rng"
	"github.com/starling/starling/nn"
)

// A Queue is the state of an asynchronous run. A client is busy from its dispatch until its update is merged.
// The field names, and those of the fields' types, are part of the checkpoint format.
//
// A client's update depends only on the version that it was sent and on its own state, which does not change while it
// is busy. So the update can be computed at any time before it arrives, and a checkpoint need not hold it.
type Queue[ID ~int] struct {
	Now      float64
	Draws    int                 // calls of Dispatch so far
	Flights  []pendingUpdate[ID] // sorted by arrival
	Buffer   []ID                // the clients whose updates have arrived
	Busy     map[ID]int          // the version that each client was sent
	Versions map[int]Version     // by the number of rounds merged
}

type pendingUpdate[ID ~int] struct {
	ID      ID
	Arrival float64
}

// A Version is a snapshot of the server, which some busy clients train from.
type Version struct {
	Model nn.Weights
	State []byte
	Users int // a reference count
}

// NewQueue returns an empty queue.
func NewQueue[ID ~int]() Queue[ID] { return Queue[ID]{Busy: map[ID]int{}, Versions: map[int]Version{}} }

// Fill advances time until the buffer holds bufferSize updates. At the end of each instant it calls dispatch, which
// starts clients until concurrency are training.
func (q *Queue[ID]) Fill(ctx context.Context, devices *fleet.Fleet, bufferSize, concurrency int, dispatch func() error) error {
	const maxIdlePeriods = 100_000
	for idlePeriods := 0; len(q.Buffer) < bufferSize; {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		if len(q.Buffer) == 0 || len(q.Flights) == 0 || q.Flights[0].Arrival > q.Now {
			if err := dispatch(); err != nil {
				return err
			}
		}
		// Below the concurrency, a client may come online before the next arrival.
		next := devices.NextChange(q.Now)
		if len(q.Flights) == 0 || devices.Intermittent() && len(q.Flights) < concurrency && next < q.Flights[0].Arrival {
			if q.Now, idlePeriods = next, idlePeriods+1; idlePeriods == maxIdlePeriods {
				return fmt.Errorf("no update has arrived in %d periods; raise clock.availability or clock.period", maxIdlePeriods)
			}
			continue
		}
		idlePeriods = 0
		q.Now, q.Buffer, q.Flights = q.Flights[0].Arrival, append(q.Buffer, q.Flights[0].ID), q.Flights[1:]
	}
	return nil
}

// Dispatch draws idle clients uniformly until concurrency are training, and marks them as busy with the given version.
// It calls takeSnapshot if the version is new. The caller must pass each returned client to [Queue.Schedule].
func (q *Queue[ID]) Dispatch(key rng.Key, clientCount, concurrency, version int, isAvailable func(ID) bool, takeSnapshot func() Version) (started []ID) {
	hasCapacity := func() bool { return len(q.Flights)+len(started) < concurrency && len(q.Busy) < clientCount }
	isIdle := func(id ID) bool {
		_, isBusy := q.Busy[id]
		return !isBusy && isAvailable(id)
	}
	start := func(id ID) {
		v, ok := q.Versions[version]
		if !ok {
			v = takeSnapshot()
		}
		v.Users++
		q.Versions[version], q.Busy[id], started = v, version, append(started, id)
	}
	q.Draws++
	r := key.Stream("dispatch", q.Draws)
	maxRejections := min(32, clientCount) // consecutive ones, before the idle clients are listed
	for rejections := 0; hasCapacity() && rejections < maxRejections; rejections++ {
		if id := ID(r.IntN(clientCount)); isIdle(id) {
			start(id)
			rejections = 0
		}
	}
	if !hasCapacity() {
		return started
	}
	var idle []ID
	for id := ID(0); int(id) < clientCount; id++ {
		if isIdle(id) {
			idle = append(idle, id)
		}
	}
	for _, i := range r.Perm(len(idle)) {
		if hasCapacity() {
			start(idle[i])
		}
	}
	return started
}

// Schedule makes a dispatched client's update arrive after its latency.
func (q *Queue[ID]) Schedule(id ID, latency Latency) {
	arrival := q.Now + latency.Seconds()
	index := sort.Search(len(q.Flights), func(i int) bool { return q.Flights[i].Arrival > arrival })
	q.Flights = slices.Insert(q.Flights, index, pendingUpdate[ID]{id, arrival})
}

// Drain empties the buffer after its updates were merged into the given version, and returns their mean staleness.
func (q *Queue[ID]) Drain(currentVersion int) float64 {
	var staleness aggregate.Mean
	for _, id := range q.Buffer {
		version := q.Busy[id]
		staleness.Add(float64(currentVersion-version), 1)
		v := q.Versions[version]
		v.Users--
		if q.Versions[version] = v; v.Users == 0 {
			delete(q.Versions, version)
		}
		delete(q.Busy, id)
	}
	q.Buffer = nil
	return staleness.Value()
}
