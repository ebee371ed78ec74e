package fl

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/internal/dpsgd"
	"github.com/starling/starling/internal/engine"
	"github.com/starling/starling/internal/rng"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/option"
)

// DPSGD is the part of [Hooks] that makes clients train with DP-SGD. It is for a [PrivateStage] that protects examples.
//
// A loop then takes Poisson batches, and every gradient in it is clipped for each example and gets noise. Whatever else
// would show a training task its examples is an error. Evaluation, which changes no state, is not private.
type DPSGD struct {
	Clip            float64
	NoiseMultiplier *float64 // read in each task, so it may point into the stage's State
	// RecordSteps is told the steps of each client whose reply is about to be merged, and may change the stage's State.
	// An error ends the run before the merge.
	RecordSteps func(id ID, stepCount int) error
}

func protectsExamples(stage Stage) bool {
	private, ok := stage.(interface{ ProtectsExamples() bool })
	return ok && isPrivate(stage) && private.ProtectsExamples()
}

// checkDPSGD rejects the settings that use a statistic of the examples without noise, or that DP-SGD cannot follow.
func (s *spec) checkDPSGD() error {
	if !s.usesDPSGD {
		return nil
	}
	const prefix = "under example-level privacy, "
	checkTraining := func(key string, o Override) error {
		switch {
		case o.Trainer != nil:
			return option.Errorf(key+".trainer", prefix+"a custom trainer could use the examples without noise; remove it")
		case o.ClassWeights != nil && o.ClassWeights.Rule != "":
			return option.Errorf(key+".class_weights", prefix+"weights cannot depend on a client's labels; give a list of public weights")
		case o.Shuffle != nil && !*o.Shuffle:
			s.warnings = append(s.warnings, prefix+"batches are Poisson samples, regardless of "+key+".shuffle")
		}
		return nil
	}
	t := &s.config.Train
	err := checkTraining("train", Override{Trainer: t.Trainer, ClassWeights: t.ClassWeights, Shuffle: t.Shuffle})
	for _, name := range slices.Sorted(maps.Keys(t.Clients)) {
		err = cmp.Or(err, checkTraining("train.clients."+name, t.Clients[name]))
	}
	switch {
	case s.models != nil:
		return option.Errorf("models", prefix+"all clients need the same model; give one model section")
	case s.external != nil:
		return option.Errorf("privacy.unit", "example needs per-example gradients from the native engine, but PyTorch trains this model")
	case s.config.usesGPU() && !s.config.ReadOnly:
		return option.Errorf("device", "cuda does not support privacy.unit: example; use cpu")
	case s.algorithm.Needs&NeedsExamples != 0:
		return option.Under("algorithm", errExamplesHidden)
	case s.selector.adaptive != nil:
		return option.Errorf("sampling.scheme", prefix+"clients cannot be chosen by their losses, which have no noise; use another scheme")
	case slices.ContainsFunc(s.initial.Tensors(), func(t nn.Tensor) bool { return t.Role == nn.Buffer }):
		s.warnings = append(s.warnings, prefix+"batch norm keeps its initial running statistics; unless they are pretrained, group norm trains better")
	}
	return err
}

// GetSamplingRate returns the probability that a step of DP-SGD includes each of a client's examples: its batch size over
// their number. It exceeds 1 if the batch size is too large, and is 0 for a client without examples.
func (s *Setup) GetSamplingRate(id ID) float64 {
	n := s.Clients.Size(id)
	if n == 0 {
		return 0
	}
	return float64(cmp.Or(s.runtime.resolveSettings(id, 1).batchSize, n)) / float64(n)
}

// PlanSteps returns the steps of DP-SGD that each client takes in the first rounds, if it never drops out and the algorithm
// always runs the loops of its dry run. In an asynchronous run it assumes that every client reports in every round.
func (s *Setup) PlanSteps(roundCount int) []int {
	rt := s.runtime
	counts := make([]int, rt.roster.Len()) // of tasks, and then of steps
	commonCount := 0
	if rt.algorithm.Warmup {
		commonCount++
	}
	if rt.async() != nil {
		commonCount += roundCount
	} else {
		for round := 1; round <= roundCount; round++ {
			for _, id := range rt.selector.draw(round, rt.getCohortKey().Stream("cohort", round)) {
				counts[id]++
			}
		}
	}
	for id := range counts {
		stepsPerTask := 0
		for _, loop := range rt.dryRun.privateLoops {
			settings := rt.resolveSettings(ID(id), 1)
			if loop.hasOwnLength {
				settings.epochs, settings.steps = loop.epochs, loop.steps
			}
			_, count := settings.countBatches(rt.roster.Size(ID(id)))
			stepsPerTask += roundUp(count, loop.bodyCount)
		}
		counts[id] = (counts[id] + commonCount) * stepsPerTask
	}
	return counts
}

func roundUp(n, multiple int) int { return (n + multiple - 1) / multiple * multiple }

// getCohortKey returns the key that cohorts are drawn from. DP-SGD gains nothing from hiding them.
func (s *spec) getCohortKey() *rng.Key {
	if s.secret == nil || s.usesDPSGD {
		return &s.key
	}
	return s.secret
}

// A privateTask is the state of a client's task under DP-SGD.
type privateTask struct {
	key       rng.Key // of all random streams but the algorithm's own
	noise     *dpsgd.Noise
	stepCount int
	loops     []loopLength
}

// A loopLength determines the number of a loop's steps, together with a client's size and settings.
type loopLength struct {
	hasOwnLength             bool
	epochs, steps, bodyCount int
}

func (rt *clientRuntime) newPrivateTask(mode taskMode, round int, id ID) *privateTask {
	if _, isReplaced := rt.roster.replaced[id]; isReplaced {
		panic(errors.New("under example-level privacy, SetData cannot replace a client's data, whose size its accountant depends on"))
	}
	var key rng.Key // the dry run precedes the stages
	switch keys := rt.uploadKeys[id]; {
	case mode == modeDryRun:
	case rt.secret != nil && rt.isReplica:
		key = keys[len(keys)-1]
	default:
		key = rt.deriveDPSGDKey(round, id)
	}
	return &privateTask{key: key, noise: dpsgd.NewNoise(key)}
}

func (s *spec) deriveDPSGDKey(round int, id ID) rng.Key {
	return s.deriveStageKey(s.pipeline.dpsgd).Derive("dp-sgd", round, int(id))
}

var errExamplesHidden = errors.New("under example-level privacy, an algorithm can use a client's examples only through the noisy gradients " +
	"of its training loops; this one reads them, or their label counts, loss or full gradient; use one that does not, such as fedavg or fedprox")

// checkExamplesVisible fails a task that may not read its examples.
func (v *clientTask) checkExamplesVisible() {
	if v.private != nil {
		panic(errExamplesHidden)
	}
}

// A privateStep holds the buffers of a [Step] under DP-SGD, which the host fills before each batch.
type privateStep struct {
	scale         []float32 // of the sums of clipped gradients; 0 for an empty batch
	noise         [][]float32
	gradientCount int
	isBatchEmpty  bool
}

// getDPSGD returns the run's settings, or ones without noise for the dry run that precedes the stages.
func (p *pipeline) getDPSGD() DPSGD {
	if p.dpsgd == nil {
		return DPSGD{Clip: 1, NoiseMultiplier: new(0.0)}
	}
	return *p.dpsgd.DPSGD
}

func (s *Step) enableDPSGD() {
	stack := &s.c.task.worker.Stack
	s.private = &privateStep{scale: stack.Alloc(1)}
	s.trace.EnableDPSGD(&graph.DPSGD{Clip: s.c.task.runtime.pipeline.getDPSGD().Clip, AddNoise: func(sums []graph.Value) {
		s.private.gradientCount++
		for i, sum := range sums {
			noise := stack.Alloc(sum.Dim(0))
			clear(noise)
			s.private.noise = append(s.private.noise, noise)
			sums[i] = s.Load(noise, len(noise)).Add(s.Load(s.private.scale).Mul(sum))
		}
	}})
}

// checkLeaks fails a step that stores anything about its batch without noise, other than the simulator's metrics.
func (s *Step) checkLeaks() {
	metrics := [][]float32{s.loss.buffer, s.loss.weight}
	for _, log := range s.logs {
		metrics = append(metrics, log.buffer)
	}
	for _, leak := range dpsgd.ListLeaks(s.trace.Program()) {
		if !slices.ContainsFunc(metrics, func(metric []float32) bool { return metric != nil && &metric[0] == &leak[0] }) {
			panic(errors.New("under example-level privacy, a training step can store only what follows from its noisy gradients; " +
				"this one stores another statistic of the batch, such as prototypes or running statistics"))
		}
	}
}

// runPrivateSteps runs the steps of a loop in turn, each on a Poisson batch and with new noise.
func (c *Client) runPrivateSteps(loop *engine.Loop, steps []*Step) (stats Stats) {
	task, n, settings := c.task.private, c.set.Len(), c.task.runtime.pipeline.getDPSGD()
	size, count := c.countBatches(n)
	if rt := c.task.runtime; n != c.task.data.Train.Len() || c.batchSize != rt.resolveSettings(c.ID(), 1).batchSize {
		panic(errors.New("under example-level privacy, an algorithm cannot change a client's examples or batch size, which set its sampling rate"))
	}
	if c.task.mode == modeDryRun {
		count = min(count, 1)
	}
	for _, s := range steps {
		s.checkLeaks()
	}
	task.loops = append(task.loops, loopLength{c.hasOwnLength, c.epochs, c.steps, len(steps)})
	for i := range roundUp(count, len(steps)) {
		c.task.worker.CheckContext()
		s := steps[i%len(steps)]
		s.order = dpsgd.AppendPoissonBatch(s.order[:0], n, float64(size)/float64(n), c.task.stream(orderStream))
		s.private.scale[0], s.private.isBatchEmpty = 1/float32(size), len(s.order) == 0
		stats.Examples += len(s.order)
		if s.private.isBatchEmpty { // a backend needs an example
			s.private.scale[0], s.order = 0, append(s.order, 0)
		}
		// k gradients of one batch, each with √k times the noise, cost as much privacy as one.
		if stdDev := *settings.NoiseMultiplier * settings.Clip * math.Sqrt(float64(s.private.gradientCount)) / float64(size); stdDev > 0 {
			for _, noise := range s.private.noise {
				task.noise.Fill(noise, stdDev)
			}
		}
		c.task.worker.Backend.RunStep(loop, s.order)
		stats.Steps++
	}
	task.stepCount += stats.Steps
	return stats
}

// endPrivateDryRun keeps the lengths of the task's loops, and rejects an algorithm that has used a loop's loss.
func (c *Client) endPrivateDryRun(state, reply reflect.Value) {
	for _, value := range []reflect.Value{state, reply, reflect.ValueOf(c.task.stats.Logs)} {
		if nonFinite := inspect(value).NonFinite; nonFinite != "" {
			panic(fmt.Errorf("under example-level privacy the loss that training returns is NaN, since it has no noise, "+
				"and the algorithm's reply, state or logs have NaN in %s", nonFinite))
		}
	}
	c.task.runtime.dryRun.privateLoops, c.task.private = c.task.private.loops, nil
}
