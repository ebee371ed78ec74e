package fl

import (
	"cmp"
	"context"
	"errors"
	"math"
	"reflect"
	"slices"

	"github.com/starling/starling/fleet"
	"github.com/starling/starling/internal/aggregate"
	"github.com/starling/starling/internal/clock"
	"github.com/starling/starling/internal/dataset"
	"github.com/starling/starling/internal/executor"
	"github.com/starling/starling/internal/storage/codec"
	"github.com/starling/starling/option"
)

// Clock is the clock section of a [Config]. It gives each client a device, and each round a length in simulated
// seconds. A task lasts for the download, every pass over examples, and the upload.
type Clock struct {
	fleet.Config

	Deadline      float64 `range:"(0,inf)" doc:"Seconds after which a round ends without its stragglers."`
	Stragglers    string  `oneof:"drop partial" doc:"Whether a client that would miss the deadline is dropped, the default, or sends the steps that fit."`
	OverSelection float64 `range:"(0,100]" doc:"Start this fraction of clients more than sampling asks for, and keep those that finish first."`
	Async         Async   `doc:"Merge updates as they arrive. Sampling then says how many clients train concurrently."`
}

// Validate checks that the options are compatible.
func (c *Clock) Validate() error {
	switch {
	case c.Async != nil && c.Deadline > 0:
		return option.Errorf("deadline", "has no effect with async, which waits for nobody; remove one of them")
	case c.Async != nil && c.OverSelection > 0:
		return option.Errorf("over_selection", "has no effect with async, which waits for nobody; remove one of them")
	case c.Stragglers != "" && c.Deadline == 0:
		return option.Errorf("stragglers", "has no effect without a deadline; set one, or remove it")
	case c.Deadline > 0:
		c.Stragglers = cmp.Or(c.Stragglers, "drop")
	}
	return c.Config.Validate()
}

// Timing is the simulated time of a [Result]. All but Seconds are of the last round.
type Timing struct {
	Seconds   float64 `json:"seconds"`             // so far
	Offline   int     `json:"offline,omitempty"`   // clients that were drawn, but not available
	Late      int     `json:"late,omitempty"`      // that started, but were not waited for
	Partial   int     `json:"partial,omitempty"`   // that stopped early for the deadline
	Staleness float64 `json:"staleness,omitempty"` // rounds merged while a client trained, on average
}

// resolveClock gives the clients their devices, and checks the clock against the other sections.
func (rt *clientRuntime) resolveClock() (err error) {
	c, a := rt.config.Clock, rt.algorithm
	if c == nil {
		return nil
	}
	find := func(name string) (int, error) {
		id, err := rt.roster.Find(name)
		return int(id), err
	}
	if rt.fleet, err = fleet.New(c.Config, rt.config.Seed, find, rt.config.Platform.ReadTrace); err != nil {
		return option.Under("clock", err)
	}
	if rt.roster.private {
		rt.fleet.KeyByID(func(client int) string { return rt.roster.Name(ID(client)) })
	}
	switch {
	case a.Pooled:
		return option.Errorf("clock", "%s has no clients in training; remove this section, or use a federated algorithm", rt.algorithmName())
	case a.Needs&NeedsEveryClient != 0 && (c.Stragglers == "drop" || rt.fleet.Intermittent()):
		return option.Errorf("clock", "%s needs every client in every round; remove the deadline and availability", rt.algorithmName())
	case c.Stragglers == "partial" && (slices.Contains(a.Ignores, "epochs") || slices.Contains(a.Ignores, "steps")):
		return option.Errorf("clock.stragglers", "%s does not take its number of steps from train, so it cannot stop early; use drop", rt.algorithmName())
	case c.OverSelection > 0 && rt.selector.maxStarted == rt.selector.cohortSize:
		return option.Errorf("clock.over_selection", "needs clients to spare; set sampling.clients below %d, with a scheme other than fixed or poisson", rt.roster.Len())
	case c.Async != nil:
		return rt.checkAsync()
	}
	return nil
}

// computeLatency returns the latency of a task that starts now.
func (rt *clientRuntime) computeLatency(id ID, work clock.Work, now float64) clock.Latency {
	settings := rt.resolveSettings(id, 1)
	_, stepCount := settings.countBatches(rt.roster.Size(id))
	if work.BytesUp == 0 || len(rt.pipeline.stages) > 0 && rt.algorithm.Updates { // only the dry run includes the stages
		work.BytesUp = rt.dryRun.traffic.Up
	}
	return clock.NewLatency(rt.fleet.At(int(id), now), work, stepCount)
}

// estimateLatencies returns what the clients' tasks in the given round take, if they start now.
func (s *Sim) estimateLatencies(ctx context.Context, round int, ids []ID, now float64) ([]clock.Latency, error) {
	works, err := s.measureWork(ctx, round, ids)
	latencies := make([]clock.Latency, len(works))
	for i, w := range works {
		if latencies[i] = s.runtime.computeLatency(ids[i], w, now); s.selector.adaptive != nil {
			s.progress.Work[ids[i]] = w
		}
	}
	return latencies, err
}

// runWarmup runs round 0. Under a clock, it lasts until the last client is done.
func (s *Sim) runWarmup(ctx context.Context) (err error) {
	ids := slices.DeleteFunc(idRange(0, s.roster.Len()), func(id ID) bool { return s.roster.Size(id) == 0 })
	var latencies []clock.Latency
	if s.fleet != nil {
		if latencies, err = s.estimateLatencies(ctx, 0, ids, 0); err != nil {
			return err
		}
	}
	if err := s.runRound(ctx, 0, ids); err != nil {
		return err
	}
	for _, j := range latencies {
		s.progress.Timing.Seconds = max(s.progress.Timing.Seconds, j.Seconds())
	}
	s.progress.Warm = true
	return nil
}

// runTimedRound is a synchronous round under the clock. The clients that finish in time are known in advance, so the others are
// never trained.
func (s *Sim) runTimedRound(ctx context.Context, round int, drawn []ID) error {
	c, now := s.config.Clock, s.progress.Timing.Seconds
	online := slices.DeleteFunc(slices.Clone(drawn), func(id ID) bool { return s.roster.Size(id) == 0 })
	drawnCount := len(online)
	online = slices.DeleteFunc(online, func(id ID) bool { return !s.fleet.Online(int(id), now) })
	timing := Timing{Offline: drawnCount - len(online)}
	latencies, err := s.estimateLatencies(ctx, round, online, now)
	if err != nil {
		return err
	}
	policy := clock.Policy{Deadline: c.Deadline, AllowPartial: c.Stragglers == "partial"}
	if c.OverSelection > 0 {
		policy.MaxClients = s.selector.cohortSize
	}
	plan := clock.PlanRound(policy, online, latencies, s.key.Stream("ties", round))
	timing.Seconds, timing.Late, timing.Partial = now+s.lossQuerySeconds+plan.Seconds, len(online)-len(plan.Cohort), plan.PartialCount
	if len(online) == 0 && timing.Offline > 0 {
		timing.Seconds = s.fleet.NextChange(now)
	}

	s.runtime.stepLimits = plan.StepLimits
	defer func() { s.runtime.stepLimits = nil }()
	if err := s.runRound(ctx, round, plan.Cohort); err != nil {
		return err
	}
	s.progress.Timing = timing
	s.progress.Traffic.Down += plan.LateBytesDown
	return nil
}

// A workMeter counts the work of a task that only measures.
type workMeter struct {
	clock.Work
	skipsLoops         bool // loops are counted, but not run
	skippedCount       int
	globalExampleCount int  // of those in Work, the examples that passed through the global model's network
	hasBatches         bool // the configured batches were returned to the algorithm, so gradients are taken on those
}

// maxSkippedLoops covers a shared and a personalized model. More loops suggest that their number depends on their results.
const maxSkippedLoops = 2

var errNeedsResults = errors.New("the task's work depends on its results")

// recordLoop counts a loop of a measuring task. If the task skips loops, the caller returns the stats and runs nothing.
func (c *Client) recordLoop(steps []*Step) (stats Stats, isSkipped bool) {
	m := c.task.meter
	if m == nil {
		return stats, false
	}
	n, examples := c.set.Len(), 0
	size, count := c.countBatches(n)
	for at := 0; stats.Steps < count || stats.Steps%len(steps) != 0; stats.Steps++ {
		batchSize := min(size, n-at)
		examples += batchSize * max(steps[stats.Steps%len(steps)].trace.PassCount(), 1)
		m.globalExampleCount += batchSize * steps[stats.Steps%len(steps)].globalPassCount
		stats.Examples, at = stats.Examples+batchSize, (at+batchSize)%n
	}
	if c.recordExamples(examples); m.skipsLoops {
		if m.skippedCount++; m.skippedCount > maxSkippedLoops {
			panic(errNeedsResults)
		}
		c.countSkippedClasses(steps)
	}
	stats.Loss = math.Inf(1) // so that training until the loss is low continues, and is then measured in full
	return stats, m.skipsLoops
}

// countSkippedClasses does the work of [Step.CountClasses] for a loop that is skipped.
func (c *Client) countSkippedClasses(steps []*Step) {
	if !slices.ContainsFunc(steps, func(s *Step) bool { return s.classCounts != nil }) {
		return
	}
	index := 0
	for rows := range c.iterateBatches(new([]int), len(steps)) {
		if counts := steps[index%len(steps)].classCounts; counts != nil {
			for labels := range c.task.iterateLabels(dataset.Pick(c.set, rows)) {
				for _, class := range labels {
					counts[int(class)]++
				}
			}
		}
		index++
	}
}

func (c *Client) recordExamples(count int) {
	if c.hasOwnLength {
		c.task.meter.Other += count
	} else {
		c.task.meter.Configured += count
	}
}

// recordEvaluation counts a pass that evaluates exampleCount examples in a measuring task.
func (c *Client) recordEvaluation(exampleCount int) {
	if m := c.task.meter; m != nil {
		if m.skippedCount > 0 {
			panic(errNeedsResults)
		}
		m.Other += exampleCount
	}
}

// measureWork returns the work of each client's task in the given round, and changes nothing. A task that
// skips the arithmetic of training suffices for most algorithms. Otherwise the task is run and discarded.
// A task that fails has the work that it did until then, and fails again when it is run in the round.
func (s *Sim) measureWork(ctx context.Context, round int, ids []ID) ([]clock.Work, error) {
	server, state := &Server{Model: s.server.Model, runtime: s.runtime, ctx: ctx, round: round, cohort: ids}, s.algorithmState
	if len(ids) > 0 && s.algorithm.begin.IsValid() {
		state = codec.Clone(state.Elem()).Addr()
		if err := executor.RecoverAsError(func() { s.algorithm.begin.call(server, state) }); err != nil {
			return nil, err
		}
	}
	works, isMeasured := make([]clock.Work, len(ids)), make([]bool, len(ids))
	measure := func(w *executor.Worker, i int, isDry bool) {
		c, m := s.runtime.beginTask(w, ids[i], modeTrain, round), &workMeter{skipsLoops: isDry}
		c.task.meter = m
		isMeasured[i] = executor.RecoverAsError(func() {
			in := s.algorithm.send.call(server, state, reflect.ValueOf(ids[i]))
			m.BytesDown = int64(aggregate.CountBytes(in))
			m.BytesUp = int64(aggregate.CountBytes(aggregate.CopyToAddressable(s.algorithm.local.call(c, c.copyState(), in))))
		}) == nil
		if m.Configured+m.Other == 0 { // it trains without Loop
			m.Configured = c.countExamples(c.set.Len())
		}
		m.RelativeCost = m.computeRelativeCost(s.findModel(ids[i]))
		works[i] = m.Work
	}
	if err := s.runtime.host.Run(ctx, len(ids), func(w *executor.Worker, i int) { measure(w, i, true) }); err != nil {
		return nil, err
	}
	remaining := slices.DeleteFunc(fillRange(new([]int), 0, len(ids)), func(i int) bool { return isMeasured[i] })
	if err := s.executor.Run(ctx, len(remaining), func(w *executor.Worker, i int) { measure(w, remaining[i], false) }); err != nil {
		return nil, err
	}
	return works, context.Cause(ctx)
}
