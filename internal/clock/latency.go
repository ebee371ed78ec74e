// Package clock simulates time: the latency of a client task, the cohort that meets a deadline, and the queue of an
// asynchronous run. All times are simulated seconds.
package clock

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/starling/starling/fleet"
)

// Work is what the clock charges for one client task. An example counts once for each pass through the network.
// The field names are part of the checkpoint format.
type Work struct {
	Configured int // examples in the loops whose length the train section sets, which a deadline can shorten
	Other      int
	BytesDown  int64
	BytesUp    int64

	RelativeCost float64 // of a pass, to that which a device's speed counts; 0 means 1
}

// A Latency is the duration of one client task.
type Latency struct {
	fixed     float64 // the transfers, and the passes that a deadline cannot shorten
	perStep   float64 // on average
	stepCount int
	bytesDown int64
}

// NewLatency returns the latency of a task with stepCount configured steps.
func NewLatency(device fleet.Device, work Work, stepCount int) Latency {
	device.Speed /= cmp.Or(work.RelativeCost, 1)
	l := Latency{
		fixed:     float64(work.BytesUp+work.BytesDown)/device.Bandwidth + float64(work.Other)/device.Speed,
		stepCount: stepCount, bytesDown: work.BytesDown,
	}
	if stepCount > 0 {
		l.perStep = float64(work.Configured) / float64(stepCount) / device.Speed
	}
	return l
}

// Seconds returns the total duration.
func (l Latency) Seconds() float64 { return l.fixed + l.perStep*float64(l.stepCount) }

// A Policy decides when a synchronous round ends.
type Policy struct {
	Deadline     float64 // 0 for none
	AllowPartial bool    // a straggler sends the steps that fit
	MaxClients   int     // the round ends when so many have finished; 0 for no limit
}

// A Round is the outcome of a synchronous round.
type Round[ID ~int] struct {
	Cohort        []ID       // the clients that finish in time, sorted
	StepLimits    map[ID]int // of the stragglers that stop early
	PartialCount  int        // of those in the cohort
	LateBytesDown int64      // sent to the clients that are not in the cohort
	Seconds       float64
}

// PlanRound selects the clients that finish in time. latencies[i] belongs to ids[i], and ties breaks ties.
func PlanRound[ID ~int](policy Policy, ids []ID, latencies []Latency, ties *rand.Rand) Round[ID] {
	type timedClient struct {
		id        ID
		seconds   float64
		bytesDown int64
	}
	round, clients := Round[ID]{StepLimits: map[ID]int{}}, make([]timedClient, len(ids))
	for i, l := range latencies {
		c := timedClient{ids[i], l.Seconds(), l.bytesDown}
		if stepCount := math.Floor((policy.Deadline - l.fixed) / l.perStep); policy.AllowPartial && c.seconds > policy.Deadline && stepCount >= 1 {
			l.stepCount = int(stepCount)
			round.StepLimits[c.id], c.seconds = l.stepCount, min(l.Seconds(), policy.Deadline)
		}
		clients[i] = c
	}
	// Shuffling first keeps ties from favoring the same clients in every round.
	ties.Shuffle(len(clients), func(i, j int) { clients[i], clients[j] = clients[j], clients[i] })
	slices.SortStableFunc(clients, func(a, b timedClient) int { return cmp.Compare(a.seconds, b.seconds) })
	for _, c := range clients {
		if policy.MaxClients > 0 && len(round.Cohort) == policy.MaxClients {
			break
		}
		if policy.Deadline > 0 && c.seconds > policy.Deadline {
			round.Seconds = policy.Deadline
			break
		}
		if round.Cohort, round.Seconds = append(round.Cohort, c.id), c.seconds; round.StepLimits[c.id] > 0 {
			round.PartialCount++
		}
	}
	for _, late := range clients[len(round.Cohort):] {
		round.LateBytesDown += late.bytesDown
	}
	slices.Sort(round.Cohort)
	return round
}
