package fl

import (
	"context"
	"errors"
	"fmt"
	"math"
	"reflect"
	"strconv"
	"time"

	"github.com/starling/starling/internal/aggregate"
	"github.com/starling/starling/internal/dataset"
	"github.com/starling/starling/internal/executor"
	"github.com/starling/starling/internal/memlimit"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/option"
)

// A dryRunResult is what one short task shows of the algorithm's messages.
type dryRunResult struct {
	traffic       Traffic
	updateWeight  float64
	gatheredBytes int          // bytes of a reply that a round must hold for each client
	update        nn.Weights   // zeros like the trained tensors of its update, in a run with stages
	privateLoops  []loopLength // of a task under DP-SGD

	// For the estimate of memory.
	sizes                setSizes
	training, evaluation stepSize // the steps that need the most working memory
	taskBytes            float64  // that a worker needs for a task, besides working memory
	aggregateBytes       float64  // of an aggregate of replies
	stateBytes           float64  // that the store keeps for a client
}

// A stepSize is the working memory of a step on one batch.
type stepSize struct {
	bytes     float64
	batchSize int
}

// A dryRunSet represents a client's whole training split in the dry run.
type dryRunSet struct{ dataset.Set }

// measureStep records the working memory that a step of the dry run needs at its real batch size.
func (rt *clientRuntime) measureStep(step *Step) {
	t, settings := &rt.dryRun, step.c.settings
	if _, whole := step.c.set.(dryRunSet); !whole { // it may be one of the client's batches
		settings = rt.resolveSettings(step.c.ID(), 1)
	}
	batchSize, _ := settings.countBatches(t.sizes.maxTrain)
	largest := &t.training
	if step.evaluationBatchSize > 0 {
		largest, batchSize = &t.evaluation, min(step.evaluationBatchSize, t.sizes.maxEvaluated)
	}
	if bytes := step.c.task.worker.Backend.ComputeWorkingBytes(&step.compiled, max(batchSize, 1)); bytes > largest.bytes {
		*largest = stepSize{bytes, batchSize}
	}
}

// runDryRun runs a client for one step on a few examples, and keeps nothing. It finds errors in tracing, a trainer
// that is never called, and the size of the replies.
func (rt *clientRuntime) runDryRun() error {
	rt.dryRun.sizes = rt.sampleSizes()
	id, ok := rt.roster.first(dataset.Train)
	if !ok || rt.isReplica && rt.config.Stages == nil { // a replica needs only what stages learn from it
		return nil
	}
	trained := rt.config.Train.Trainer != nil
	for other, o := range rt.overrides {
		if o.Trainer != nil && rt.roster.Size(other) > 0 && (!trained || other < id) {
			id, trained = other, true
		}
	}
	stateBytes := rt.dryRun.stateBytes
	for _, id := range rt.listDryRunClients(id) { // the estimates keep the sizes of the last, whose model is the largest
		rt.dryRun.stateBytes = stateBytes
		if err := rt.dryRunClient(id); err != nil {
			return err
		}
	}
	return nil
}

func (rt *clientRuntime) dryRunClient(id ID) error {
	var fitted bool
	var scratchLength, stackLength int
	err := rt.host.Run(context.Background(), 1, func(w *executor.Worker, _ int) {
		c := rt.beginTask(w, id, modeDryRun, 1)
		c.set = dryRunSet{c.set}
		c.task.data.Train = c.set
		state, in := c.copyState(), rt.callSend(id)
		stateLength := w.Scratch.Used()
		before := inspect(in).Checksum
		reply := aggregate.CopyToAddressable(rt.algorithm.local.call(c, state, in))
		if after := inspect(in); after.NonFinite == "" && after.Checksum != before {
			panic(errChangedMessage)
		}
		if c.task.private != nil {
			c.endPrivateDryRun(state.Elem(), reply)
		}
		fitted = c.task.hasCalledFit
		rt.measureMessages(c, in, reply)
		rt.dryRun.stateBytes += float64(aggregate.CountBytes(state.Elem()))
		scratchLength = w.Scratch.Used()
		if rt.algorithm.Personal {
			rt.algorithm.personal.call(c, state, in)
			scratchLength = max(scratchLength, stateLength+w.Scratch.Used()-scratchLength) // it has a task of its own
		}
		if rt.sharesAll() && rt.reducesLogits() {
			c.withGlobalNetwork().traceReducedEvaluation(rt.server.Model)
		} else if rt.sharesAll() {
			c.withGlobalNetwork().traceEvaluation(rt.server.Model)
		}
		stackLength = w.Stack.Peak()
	})
	switch _, exhausted := errors.AsType[*memlimit.Error](err); {
	case exhausted:
		return option.Errorf("model", "%w; %s", err, modelAdvice)
	case err != nil:
		return fmt.Errorf("trying %s: %w", rt.algorithmName(), err)
	case rt.resolveSettings(id, 1).trainer != nil && !fitted:
		return option.Errorf("train.trainer", "%s has its own training step, and would not call the trainer", rt.algorithmName())
	}
	rt.dryRun.taskBytes = 4*float64(scratchLength+stackLength) + rt.dryRun.stateBytes // which a worker encodes
	rt.host.ResetWorkers(rt.computeArenaLimit(), scratchLength, stackLength)
	return nil
}

// measureMessages records the sizes of the dry run's messages.
func (rt *clientRuntime) measureMessages(c *Client, in, reply reflect.Value) {
	t := roundStats{Traffic: Traffic{Up: int64(aggregate.CountBytes(reply)), Down: int64(aggregate.CountBytes(in))}}
	rt.dryRun.gatheredBytes = replyTypes.CountGatheredBytes(reply)
	rt.dryRun.aggregateBytes = float64(aggregate.CountBytes(reply) - rt.dryRun.gatheredBytes)
	if update := rt.algorithm.findUpdate(reply); update != nil {
		if rt.config.rule() != nil {
			rt.dryRun.aggregateBytes -= 4 * float64(update.Value.Len())
		}
		if rt.config.KeepLocal {
			rt.dryRun.stateBytes += 4 * float64(c.Copy(update.Value).Len())
		}
		for _, holds := range []bool{rt.gathersUpdates(), rt.pipeline.attack.Collude != nil} {
			if holds {
				rt.dryRun.gatheredBytes += 4 * update.Value.Len()
			}
		}
		if len(rt.config.Stages) > 0 {
			rt.dryRun.update, rt.dryRun.updateWeight = update.Value.Trainable().Zeros(), update.Weight
			if rt.pipeline.secure != nil {
				rt.dryRun.aggregateBytes += 8 * float64(rt.dryRun.update.Len())
			}
			honest := rt.pipeline // an attacker may well send NaN
			honest.attack = Attack{}
			memories := honest.transformUpdate(c, &Delta{rt.dryRun.update, 1}, &t, new(auxiliaryOutput))
			rt.dryRun.stateBytes += float64(aggregate.CountBytes(reflect.ValueOf(memories)))
		}
	}
	rt.dryRun.traffic = t.Traffic
}

// checkDryRun validates the aggregator against the cohort size, and warns about the dry run's findings.
func (s *spec) checkDryRun() error {
	if _, ok := s.roster.first(dataset.Train); !ok {
		s.warnings = append(s.warnings, "no client has training examples, so the model is only evaluated")
		s.config.Rounds = 0
	} else if s.config.Rounds == 0 {
		s.warnings = append(s.warnings, "rounds is 0, so a run only evaluates the initial weights")
	}
	clients := s.repliesPerRound()
	_, isSample := s.config.Data.Clients.(samplePopulation) // whose cohort is smaller than the real one
	if rule, ok := s.config.Aggregator.(interface{ CheckUpdateCount(count int) error }); ok && !s.config.ReadOnly && !isSample {
		if err := rule.CheckUpdateCount(clients); err != nil {
			return option.Under("aggregator", err)
		}
	}
	if rule, ok := s.config.Aggregator.(interface{ Advise(updates int) string }); ok && rule.Advise(clients) != "" {
		s.warnings = append(s.warnings, rule.Advise(clients))
	}
	if !s.config.ReadOnly {
		s.warnAboutMemory(fmt.Sprintf("holding the replies of %d clients", clients), clients*s.dryRun.gatheredBytes)
	}
	return nil
}

// A CostEstimate is a rough estimate of what a whole run takes on this machine.
type CostEstimate struct {
	TrainSeconds float64 `json:"train_seconds"`
	EvalSeconds  float64 `json:"eval_seconds"`
	Memory       int     `json:"memory_bytes"` // the peak resident memory of the process, under the command line
	Spill        int     `json:"spill_bytes"`  // of clients' state, on disk
}

// A workload describes a set of identical clients. Its sizes are means.
type workload struct{ clients, train, test, steps float64 }

// EstimateCost times real rounds and evaluations of a few shortened clients, in a simulation of their own, and scales
// them up to the configured run. Memory follows from the sizes of the run's buffers. It takes about a second, and changes nothing.
func (s *Sim) EstimateCost(ctx context.Context) (f CostEstimate, err error) {
	full, evaluated := s.estimateWorkload()
	_, spill := s.estimateState()
	if f.Memory, f.Spill = int(s.runtime.estimatePeak()), int(spill); full.train == 0 {
		return f, nil
	}
	// Clients first grow to their real size, and then more are added, until a round takes long enough to time.
	const minDuration, maxClients = 50 * time.Millisecond, 256
	baseCount := min(full.clients, float64(s.runtime.host.WorkerCount()))
	if s.config.Aggregator != nil { // which may need a quorum
		baseCount = min(full.clients, maxClients)
	}
	fraction := min(1, float64(max(s.config.Train.BatchSize, 1))/full.train)
	if s.config.usesGPU() { // whose time is not in proportion to the work
		baseCount, fraction = min(full.clients, maxClients), 1
	}
	for ; ; fraction *= 4 {
		w := workload{min(full.clients, maxClients, baseCount*max(1, fraction)), full.train, max(full.test, 1), full.steps}
		w.train, w.test, w.steps = w.train*min(1, fraction), w.test*min(1, fraction), w.steps*min(1, fraction)
		w = workload{math.Ceil(w.clients), math.Ceil(w.train), math.Ceil(w.test), math.Ceil(w.steps)}
		round, evaluation, err := s.measureWorkload(ctx, w)
		if err != nil {
			return f, err
		}
		if round < minDuration && (fraction < 1 || w.clients < min(full.clients, maxClients)) {
			continue
		}
		rounds, evaluations, perClient := float64(s.config.Rounds), 1.0, full.train/w.train
		if w.steps > 0 {
			perClient = full.steps / w.steps
		}
		if every := s.config.Eval.Every; every > 0 {
			evaluations = max(1, math.Ceil(rounds/float64(every)))
		}
		f.TrainSeconds = rounds * round.Seconds() * perClient * full.clients / w.clients
		f.EvalSeconds = evaluations * evaluation.Seconds() * evaluated / (w.clients * w.test)
		return f, nil
	}
}

// estimateWorkload describes the first rounds' cohorts, and counts the examples that an evaluation covers.
func (s *spec) estimateWorkload() (w workload, evaluated float64) {
	const rounds = 20
	for round := range rounds {
		drawn := s.checkDraw(s.selector.draw(round+1, s.key.Stream("cohort", round+1)))
		for _, id := range s.removeDropouts(round+1, drawn[:min(len(drawn), s.repliesPerRound())]) {
			if n := s.roster.Size(id); n > 0 {
				w.clients, w.train = w.clients+1, w.train+float64(n)
			}
		}
	}
	for _, id := range s.evaluatedIDs {
		evaluated += float64(s.roster.count(id, dataset.Validation) + s.roster.count(id, dataset.Test))
	}
	w = workload{w.clients / rounds, w.train / max(w.clients, 1), evaluated / float64(max(len(s.evaluatedIDs), 1)), float64(s.config.Train.Steps)}
	if central := s.config.Data.Central; central != nil {
		evaluated += float64(central.Len())
	}
	return w, evaluated
}

// measureWorkload runs the experiment on a workload. Of a few repeats it takes the fastest, as the first compiles.
func (s *Sim) measureWorkload(ctx context.Context, w workload) (round, evaluation time.Duration, err error) {
	c, d := s.config, *s.config.Data
	d.Clients, d.Central, c.Workers = s.buildSamplePopulation(w), nil, s.runtime.host.WorkerCount()
	c.Data, c.Sampling, c.Train.Clients, c.Train.Steps = &d, Sampling{}, nil, int(w.steps)
	c.Models = s.sampleModels(int(w.clients))
	c.Clock, c.Stages = nil, nil // they name real clients, and cost little
	c.Eval = Eval{Metrics: c.Eval.Metrics, Train: c.Eval.Train, Gradients: c.Eval.Gradients, FineTune: c.Eval.FineTune}
	const repeats, timeBudget = 5, 300 * time.Millisecond
	c.Rounds = repeats + 1
	sample, err := New(c)
	if err != nil {
		return 0, 0, err
	}
	defer sample.Close()
	round, evaluation = math.MaxInt64, math.MaxInt64
	for i, start := 0, time.Now(); i < 2 || i < repeats && time.Since(start) < timeBudget; i++ {
		before := time.Now()
		if _, err := sample.Next(ctx); err != nil {
			return 0, 0, err
		}
		between := time.Now()
		if _, err := sample.Evaluate(ctx); err != nil {
			return 0, 0, err
		}
		round, evaluation = min(round, between.Sub(before)), min(evaluation, time.Since(between))
	}
	return round, evaluation, nil
}

// A samplePopulation is the population of the simulation that a cost estimate runs.
type samplePopulation struct{ dataset.Population }

// buildSamplePopulation assigns real training examples to the clients of a workload. They are evaluated on such examples too.
func (s *spec) buildSamplePopulation(w workload) samplePopulation {
	var clients dataset.Clients
	id := ID(-1)
	take := func(n int) dataset.Set {
		var pieces []dataset.Set
		for n > 0 {
			id = (id + 1) % ID(s.roster.Len())
			set := s.roster.client(id).Train
			pieces, n = append(pieces, dataset.Slice(set, 0, min(n, set.Len()))), n-set.Len()
		}
		return dataset.Concat(pieces...)
	}
	for i := range int(w.clients) {
		clients = append(clients, dataset.Client{ID: strconv.Itoa(i), Train: take(int(w.train)), Test: take(int(w.test))})
	}
	return samplePopulation{clients}
}
