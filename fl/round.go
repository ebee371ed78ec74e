package fl

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/starling/starling/internal/aggregate"
	"github.com/starling/starling/internal/executor"
	"github.com/starling/starling/internal/storage/codec"
	"github.com/starling/starling/nn"
)

// Run runs the remaining rounds, and returns the results of those that were evaluated.
func (s *Sim) Run(ctx context.Context) (results []Result, err error) {
	for !s.Done() {
		r, err := s.Next(ctx)
		if err != nil {
			return results, err
		}
		if r.Scored {
			if n := len(results); n > 0 {
				results[n-1].Clients = nil
			}
			results = append(results, r)
		}
	}
	return results, nil
}

// Done reports whether the configured rounds are over, or have been stopped early, and the last one is evaluated.
func (s *Sim) Done() bool {
	p, patience := &s.progress, s.config.Eval.Patience
	return p.Scored && (p.Totals.Rounds >= s.config.Rounds || patience > 0 && p.Stale >= patience)
}

// Next runs one round as configured: it samples a cohort, trains, and evaluates if that is due.
func (s *Sim) Next(ctx context.Context) (Result, error) {
	p, every := &s.progress, s.config.Eval.Every
	if s.Done() {
		return Result{}, errors.New("the run is over")
	}
	if !p.Due && p.Totals.Rounds < s.config.Rounds {
		if err := s.advanceRound(ctx, s.sampleCohort); err != nil {
			return Result{}, s.pipeline.annotateError(err)
		}
		p.Due = every > 0 && p.Totals.Rounds%every == 0
	}
	if !p.Due && p.Totals.Rounds < s.config.Rounds {
		return s.buildResult(), nil
	}
	r, err := s.Evaluate(ctx)
	if err == nil {
		err = s.updateBestRound(ctx, &r)
	}
	if err == nil {
		p.Due, p.Scored = false, true
	}
	return r, s.pipeline.annotateError(err)
}

// Round trains one round on the given clients, and evaluates nothing. Only [Sim.Next] and [Sim.Run] act on the eval
// section's best, patience and target.
func (s *Sim) Round(ctx context.Context, clients ...string) (Result, error) {
	if s.pipeline.releases || s.async() != nil {
		return Result{}, errors.New("a private or asynchronous run chooses its own clients; call Next")
	}
	ids, err := s.roster.Cohort(clients)
	if err != nil {
		return Result{}, err
	}
	slices.Sort(ids)
	if err := s.advanceRound(ctx, func(context.Context, int) ([]ID, int) { return ids, 0 }); err != nil {
		return Result{}, err
	}
	return s.buildResult(), nil
}

// advanceRound runs one round on the clients that choose returns, or on those that an asynchronous schedule brings.
func (s *Sim) advanceRound(ctx context.Context, choose func(ctx context.Context, round int) (cohort []ID, queried int)) (err error) {
	if s.fatalErr != nil {
		return s.fatalErr
	}
	p, start := &s.progress, time.Now()
	if err := s.checkScheduleLength(s.config.Rounds, max(s.config.Rounds, p.Totals.Rounds+1)); err != nil {
		return err
	}
	if s.algorithm.Warmup && !p.Warm {
		if err := s.runWarmup(ctx); err != nil {
			return fmt.Errorf("warm-up: %w", err)
		}
	}
	if s.selector.draw == nil {
		if err := s.resolveSampling(); err != nil {
			return err
		}
	}
	number := p.Totals.Rounds + 1
	var cohort []ID
	var queried int
	if s.lossQuerySeconds, s.selectedCount = 0, 0; s.async() == nil {
		err = executor.RecoverAsError(func() { cohort, queried = choose(ctx, number) })
	}
	switch {
	case err != nil:
	case s.async() != nil:
		err = s.runAsyncRound(ctx, number)
	case s.fleet != nil:
		err = s.runTimedRound(ctx, number, cohort)
	default:
		err = s.runRound(ctx, number, cohort)
	}
	if err != nil {
		return fmt.Errorf("round %d: %w", number, err)
	}
	p.Traffic.Down += int64(4 * queried * s.server.Model.Len())
	p.Totals.Rounds, p.Due, p.Scored = number, false, false
	p.Totals.Train += time.Since(start)
	return nil
}

// runRound broadcasts to a cohort, and merges its replies.
func (s *Sim) runRound(ctx context.Context, round int, cohort []ID) error {
	a, server := s.algorithm, &s.server
	cohort = slices.DeleteFunc(cohort, func(id ID) bool { return s.roster.Size(id) == 0 })
	switch {
	case a.Needs&NeedsEveryClient != 0 && len(cohort) < s.roster.Len():
		return fmt.Errorf("%s needs all %d clients, but %d report", s.algorithmName(), s.roster.Len(), len(cohort))
	case s.abortSecureRound(len(cohort)), len(cohort) == 0 && !s.pipeline.releases:
		s.progress.Last, s.progress.Attackers = roundStats{}, 0
		return nil
	case a.Pooled:
		cohort = cohort[:1]
	}
	server.ctx, server.round, server.cohort, server.isEvaluating, server.logs = ctx, round, cohort, false, roundStats{}
	server.random, server.hasApplied = nil, false

	undo := s.algorithmState.Elem()
	var total reflect.Value
	err := executor.RecoverAsError(func() {
		if a.begin.IsValid() {
			undo = codec.Clone(undo)
			a.begin.call(server, s.algorithmState)
		}
	})
	if err == nil {
		total, err = s.collectReplies(ctx, cohort)
	}
	if err != nil {
		if a.begin.IsValid() {
			s.device.adoptState(undo, s.algorithmState.Elem())
		}
		s.algorithmState.Elem().Set(undo)
		s.store.Rollback()
		return err
	}

	// Merging changes the server in place, so it is not canceled and cannot be undone.
	server.ctx = context.WithoutCancel(ctx)
	s.recordSecureRound(len(cohort))
	if err := executor.RecoverAsError(func() { s.mergeAggregate(unpackOutput(total)) }); err != nil {
		s.fatalErr = fmt.Errorf("round %d failed on the server: %w", round, err)
		return err
	}
	s.store.Commit()
	return nil
}

// collectReplies returns the aggregate of a cohort's outputs. Colluding clients go last, having seen the others' updates.
func (s *Sim) collectReplies(ctx context.Context, cohort []ID) (reflect.Value, error) {
	p, train := &s.pipeline, task{Kind: taskTrain}
	if p.attack.Collude == nil {
		return reduce(ctx, s, train, cohort)
	}
	total, err := reduce(ctx, s, train, slices.DeleteFunc(slices.Clone(cohort), p.isMalicious))
	malicious := slices.DeleteFunc(slices.Clone(cohort), func(id ID) bool { return !p.isMalicious(id) })
	if err != nil || len(malicious) == 0 {
		return total, err
	}
	defer func() { s.runtime.forged = nn.Weights{} }()
	if _, _, x := unpackOutput(total); len(x.get().Honest) > 0 {
		if err := executor.RecoverAsError(func() { s.runtime.forged = p.attack.Collude(&s.server, x.get().Honest.Values()) }); err != nil {
			return total, err
		}
	}
	rest, err := reduce(ctx, s, train, malicious)
	if err != nil {
		return total, err
	}
	return total, s.runtime.host.Run(ctx, 1, func(w *executor.Worker, _ int) {
		aggregate.Reducer{Types: replyTypes, Worker: w.Worker, Alloc: s.runtime.host.Buffers.Get, OwnsInputs: true}.Add(total, rest)
		replyTypes.SortGathered(total)
	})
}

func (s *runState) mergeAggregate(reply reflect.Value, t *roundStats, more *optionalAuxiliary) {
	a, server, p := s.algorithm, &s.server, &s.progress
	x := more.get()
	for _, steps := range x.PrivateSteps {
		panicOnError(s.pipeline.getDPSGD().RecordSteps(steps.ID, steps.Value))
	}
	s.dropRejected(x.Rejected)
	if len(server.cohort) > 0 || s.pipeline.releases {
		if rule := s.config.rule(); rule != nil {
			*a.findUpdate(reply) = server.Combine(rule, x.Updates.Values()...)
		}
		if secure := s.pipeline.secure; secure != nil {
			secure.decode(*a.findUpdate(reply), x)
		}
		for _, h := range s.pipeline.stages {
			if h.Release != nil {
				total := Total{*a.findUpdate(reply), x.Sums, s.deriveStageKey(h).Derive("release", server.round)}
				h.Release(server, &total)
				*a.findUpdate(reply) = total.Delta
			}
		}
		var before nn.Weights
		if s.config.rewardsUpdates() {
			before = server.Model.Clone()
		}
		a.merge.call(server, s.algorithmState, reply)
		if !server.hasApplied && (s.config.ServerOptimizer != nil || a.Averages && a.serverLR != 1) {
			panic(errors.New("the algorithm's Merge does not call Server.Apply, so server_optimizer and server_lr have no effect"))
		}
		panicIfNonFinite("a metric that the server logged", inspect(reflect.ValueOf(server.logs.Logs)).NonFinite)
		if s.device.backend != nil { // so that a checkpoint has the values that the next round reads
			s.device.backend.Materialize()
		}
		panicIfNonFinite("the global model", replyTypes.Inspect(reflect.ValueOf(server.Model), s.device.backend).NonFinite)
		if server.round > 0 {
			s.accumulateRewards(server.cohort, x.Updates, before)
		}
	}

	for _, loss := range x.Losses {
		p.History[loss.ID] = Record{server.round, loss.Value}
	}
	for name, m := range server.logs.Logs {
		t.Logs.Add(name, m.Value(), m.Weight)
	}
	p.Last = *t
	p.Totals.Examples += t.Examples
	p.Traffic.add(t.Traffic)
}

// dropRejected counts the cohort's malicious clients, and removes those whose replies were rejected.
func (s *runState) dropRejected(rejected Each[None]) {
	if s.pipeline.attack.Hostile == nil {
		return
	}
	p := &s.progress
	p.Attackers, p.Rejected = 0, p.Rejected+len(rejected)
	var kept []ID
	for _, id := range s.server.cohort {
		if s.pipeline.isMalicious(id) {
			p.Attackers++
		}
		if len(rejected) > 0 && rejected[0].ID == id {
			rejected = rejected[1:]
		} else {
			kept = append(kept, id)
		}
	}
	s.server.cohort = kept
}
