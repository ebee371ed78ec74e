package fl

import (
	"context"
	"maps"
	"math"
	"reflect"
	"slices"

	"github.com/starling/starling/internal/clock"
	"github.com/starling/starling/internal/executor"
	"github.com/starling/starling/internal/storage/codec"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/option"
)

// An Async is a way of merging updates as they arrive. Its exported fields are its options.
type Async interface {
	// Size returns the number of arrivals that make a round.
	Size() int
	// Discount changes, in place, an update that was trained from the global model sent. That has since moved
	// staleness times, and is now the given one.
	Discount(update, sent, now nn.Weights, staleness int)
}

// Asyncs holds the asynchronous schedules that an experiment file can name.
var Asyncs = option.NewRegistry[Async]("async schedule")

func init() {
	Asyncs.Register("fedasync", FedAsync{}, "FedAsync (Xie et al. 2019): mixes each client's model into the global model on arrival, discounted by staleness.")
	Asyncs.Register("fedbuff", FedBuff{}, "FedBuff (Nguyen et al. 2022): merges a buffer of updates whenever it is full.")
}

// FedAsync mixes each client's model into the global one as it arrives (Xie, Koyejo and Gupta 2019).
type FedAsync struct {
	Alpha     float64  `default:"0.6" range:"(0,1]" doc:"Fraction of a fresh client's model in the mix."`
	Staleness *float64 `default:"0.5" range:"[0,inf)" doc:"An update that is t rounds old counts 1/(1+t) to this power."`
}

// Size implements [Async].
func (FedAsync) Size() int { return 1 }

// Discount implements [Async].
func (a FedAsync) Discount(update, sent, now nn.Weights, staleness int) {
	update.Add(sent).Sub(now).Scale(a.Alpha * math.Pow(float64(1+staleness), -*a.Staleness))
}

// FedBuff merges a buffer of updates whenever it is full (Nguyen et al. 2022).
type FedBuff struct {
	Buffer    int      `default:"10" range:"[1,inf)" doc:"Updates in a round."`
	Staleness *float64 `default:"0.5" range:"[0,inf)" doc:"An update that is t rounds old counts 1/(1+t) to this power."`
}

// Size implements [Async].
func (b FedBuff) Size() int { return b.Buffer }

// Discount implements [Async]. Statistics move towards the client's values, since an old difference could make a
// variance negative.
func (b FedBuff) Discount(update, sent, now nn.Weights, staleness int) {
	if staleness > 0 {
		update.Filter(func(t nn.Spec) bool { return t.Role >= nn.Buffer }).Add(sent).Sub(now)
		update.Scale(math.Pow(float64(1+staleness), -*b.Staleness))
	}
}

// A precomputedUpdate has been computed before its simulated arrival.
type precomputedUpdate struct {
	Output []byte // nil if it failed
	Writes map[slot][]byte
}

func (s *modelSpec) async() Async {
	if s.config.Clock == nil {
		return nil
	}
	return s.config.Clock.Async
}

func (rt *clientRuntime) checkAsync() error {
	a, sampling, size := rt.algorithm, rt.config.Sampling, rt.async().Size()
	_, uniform := sampling.Scheme.(Uniform)
	availableCount := 0
	for id := range ID(rt.roster.Len()) {
		if availableCount < size && rt.roster.Size(id) > 0 && rt.fleet.Lasts(int(id)) {
			availableCount++
		}
	}
	switch {
	case !a.Unordered:
		return option.Errorf("clock.async", "%s needs synchronous rounds; use an algorithm that only averages, such as fedavg or fedprox", rt.algorithmName())
	case !uniform || sampling.Dropout != nil || sampling.Dropped != nil:
		return option.Errorf("sampling", "under clock.async, idle clients are drawn uniformly; give only clients or fraction, and use clock.availability for absences")
	case size == 1 && rt.config.rule() != nil:
		return option.Errorf("aggregator", "has only one update at a time to combine; use fedbuff with a buffer above 1")
	case size == 1 && a.Weighting == "sqrt":
		return option.Errorf("algorithm.weighting", "has no effect on one update at a time; remove it, or use fedbuff with a buffer above 1")
	case size < 1 || availableCount < size:
		return option.Errorf("clock.async", "a round takes %d clients, but %d have examples and stay available; use a smaller buffer", size, availableCount)
	}
	*rt.queue = clock.NewQueue[ID]()
	return rt.reserveMemory("sampling", "keeping the models that clients are training from", 4*rt.initial.Len()*min(rt.selector.maxStarted, 4*rt.selector.maxStarted/size+1, rt.config.Rounds+1))
}

// runAsyncRound merges the next arrivals. If it fails, they stay in the buffer for the next call.
func (s *Sim) runAsyncRound(ctx context.Context, round int) error {
	q := &s.progress.Queue
	if err := q.Fill(ctx, s.fleet, s.async().Size(), s.selector.maxStarted, func() error { return s.dispatchClients(ctx) }); err != nil {
		return err
	}
	if err := s.precomputeUpdates(ctx); err != nil {
		return err
	}
	if err := s.runRound(ctx, round, slices.Sorted(slices.Values(q.Buffer))); err != nil {
		return err
	}
	for _, id := range q.Buffer {
		delete(s.runtime.precomputed, id)
	}
	s.progress.Timing = Timing{Seconds: q.Now, Staleness: q.Drain(round - 1)}
	return nil
}

// dispatchClients sends the global model to idle clients, until as many are training as sampling asks for.
func (s *Sim) dispatchClients(ctx context.Context) error {
	q, number := &s.progress.Queue, s.progress.Totals.Rounds
	isAvailable := func(id ID) bool { return s.roster.Size(id) > 0 && s.fleet.Online(int(id), q.Now) }
	started := q.Dispatch(s.key, s.roster.Len(), s.selector.maxStarted, number, isAvailable, func() clock.Version {
		return clock.Version{Model: s.server.Model.Clone(), State: codec.Append(nil, s.algorithmState.Elem())}
	})
	// The clients are busy by now, so a cancellation must not leave them without an arrival.
	latencies, err := s.estimateLatencies(context.WithoutCancel(ctx), number+1, started, q.Now)
	for i, j := range latencies {
		q.Schedule(started[i], j)
	}
	return err
}

// precomputeUpdates keeps all workers busy when the buffer alone would not, on the updates that arrive next. One that fails is
// left to fail again when it arrives.
func (s *Sim) precomputeUpdates(ctx context.Context) error {
	batch, err := s.executor.GetPrefetchCount(ctx)
	if err != nil {
		return err
	}
	q := &s.progress.Queue
	needsNoWork := func(id ID) bool {
		_, done := s.runtime.precomputed[id]
		return done || s.pipeline.attack.Collude != nil && s.pipeline.isMalicious(id) // a colluding client's update depends on the others'
	}
	ids := slices.DeleteFunc(slices.Clone(q.Buffer), needsNoWork)
	if len(ids) == 0 || len(ids) >= batch {
		return nil
	}
	for _, f := range q.Flights {
		if len(ids) < batch && !needsNoWork(f.ID) {
			ids = append(ids, f.ID)
		}
	}
	ids = s.sortLargestFirst(ids)
	updates, err := gather[precomputedUpdate](ctx, s, task{Kind: taskPrecompute}, ids)
	for i, v := range updates {
		if v.Output != nil {
			s.runtime.precomputed[ids[i]] = v
		}
	}
	return err
}

func (rt *clientRuntime) precomputeUpdate(w *executor.Worker, _ task, id ID) (v precomputedUpdate) {
	_ = executor.RecoverAsError(func() {
		c := rt.beginTask(w, id, modeTrain, rt.queue.Busy[id]+1)
		c.task.pendingWrites = map[slot][]byte{}
		v = precomputedUpdate{codec.Append(nil, rt.computeUpdate(c)), c.task.pendingWrites}
	})
	return v
}

// computeUpdate runs a busy client's task, from the version that it was sent.
func (rt *clientRuntime) computeUpdate(c *Client) reflect.Value {
	v, state := rt.queue.Versions[c.Round()-1], reflect.New(rt.algorithm.server)
	panicOnError(codec.Decode(v.State, state.Elem(), c.task.worker.Scratch.Alloc))
	then := &Server{Model: v.Model, runtime: rt, round: c.Round(), cohort: []ID{c.ID()}}
	return rt.trainOrReject(c, rt.algorithm.send.call(then, state, reflect.ValueOf(c.ID())), v.Model)
}

// applyUpdate returns the output of a client in the buffer, with its update discounted for staleness.
func (rt *clientRuntime) applyUpdate(w *executor.Worker, id ID) reflect.Value {
	q := rt.queue
	number := q.Busy[id]
	c := rt.beginTask(w, id, modeTrain, number+1)
	var output reflect.Value
	if early, ok := rt.precomputed[id]; ok {
		output = reflect.New(rt.algorithm.outputType).Elem()
		panicOnError(codec.Decode(early.Output, output, w.Scratch.Alloc))
		for _, at := range slices.Sorted(maps.Keys(early.Writes)) {
			c.put(at, early.Writes[at])
		}
	} else {
		output = rt.computeUpdate(c)
	}
	if update := rt.algorithm.findUpdate(output.Field(0)); update.Weight > 0 {
		update.Value = c.Copy(update.Value)
		rt.async().Discount(update.Value, q.Versions[number].Model, rt.server.Model, rt.server.round-1-number)
	}
	return output
}
