package fl

import (
	"cmp"
	"errors"
	"iter"
	"maps"
	"math"
	"reflect"
	"slices"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/internal/aggregate"
	"github.com/starling/starling/internal/clock"
	"github.com/starling/starling/internal/dataset"
	"github.com/starling/starling/internal/external"
	"github.com/starling/starling/internal/lifetime"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/optim"
	"github.com/starling/starling/option"
)

// Stats summarizes a training loop. Under [DPSGD], Examples is their expected number, and Loss is NaN.
type Stats struct {
	Steps    int
	Examples int     // once for each batch that an example was in
	Loss     float64 // the mean over those examples, without penalties or class weights
}

// A Trainer replaces local training for the algorithms that call [Client.Fit]. Its exported fields are its
// options.
type Trainer interface {
	// Fit trains w in place, with [Client.Loop] or in plain Go over [Client.Batches]. Only the first can apply an
	// algorithm's penalty.
	Fit(c *Client, w nn.Weights) Stats
}

// An Evaluator is a [Trainer] with metrics of its own.
type Evaluator interface {
	Trainer
	// Evaluate returns metrics that join, or replace, the metrics of a split or of the central set. Over clients
	// they are averaged by examples.
	Evaluate(c *Client, w nn.Weights, on dataset.Set) map[string]float64
}

func checkTrainer(key string, t Trainer) error {
	if _, ok := t.(Evaluator); t == nil || ok {
		return nil
	}
	if _, named := reflect.PointerTo(reflect.TypeOf(t)).MethodByName("Evaluate"); named || reflect.ValueOf(t).MethodByName("Evaluate").IsValid() {
		return option.Errorf(key, "the method Evaluate of %T is not that of an fl.Evaluator", t)
	}
	evaluate := reflect.TypeFor[Evaluator]().Method(0)
	return option.Under(key, checkMethods(t, methodSpec{evaluate.Name, evaluate.Type}))
}

// Trainers holds the trainers that an experiment file can name.
var Trainers = option.NewRegistry[Trainer]("trainer")

// A Penalty is a term that an algorithm adds to the loss. It returns the term's gradient at p.
type Penalty func(s *Step, p nn.Params) nn.Params

// Proximal returns the penalty μ/2·‖w − anchor‖².
func Proximal(mu float64, anchor nn.Weights) Penalty {
	if mu == 0 {
		return nil
	}
	return func(s *Step, p nn.Params) nn.Params {
		if s.recordPenalty(mu, anchor) {
			return p
		}
		return p.Filter(func(t nn.Spec) bool { return anchor.Has(t.Name) }).Sub(s.Read(anchor)).Scale(mu)
	}
}

// Linear returns the penalty ⟨g, w⟩, which adds g to every gradient.
func Linear(g nn.Weights) Penalty {
	return func(s *Step, p nn.Params) nn.Params {
		if s.recordPenalty(0, g) {
			return p
		}
		return s.Read(g)
	}
}

// Fit trains w in place, as the train section says. The penalties apply to a custom [Trainer]'s steps too.
func (c *Client) Fit(w nn.Weights, penalties ...Penalty) Stats {
	if c.task.holdsDifference(w) {
		panic(lifetime.ErrSubtracted)
	}
	if len(penalties) > 0 {
		c = c.with(func(c *Client) {
			c.penalties = slices.DeleteFunc(slices.Concat(c.penalties, penalties), func(p Penalty) bool { return p == nil })
		})
	}
	if c.trainer == nil {
		return c.minimize(w)
	}
	trainer := c.trainer
	c = c.with(func(c *Client) { c.trainer = nil }) // so that a trainer can build on Fit
	c.task.hasCalledFit, c.task.hasAppliedPenalty = true, false
	before := c.task.stats.Examples
	var measured clock.Work
	if c.task.meter != nil {
		measured = c.task.meter.Work
	}
	stats := trainer.Fit(c, w)
	if m := c.task.meter; m != nil && m.Configured == measured.Configured && m.Other == measured.Other { // it trained without Loop
		c.recordExamples(stats.Examples)
	}
	switch _, batches := c.countBatches(c.set.Len()); {
	case batches == 0:
	case len(c.penalties) > 0 && !c.task.hasAppliedPenalty:
		panic(errors.New("the trainer never calls Minimize or Descend, so it would ignore the algorithm's penalty"))
	case stats.Steps < 1:
		panic(errors.New("the trainer's Stats has no Steps; some algorithms divide by them, so count at least 1"))
	case c.task.stats.Examples == before && !c.isUncounted: // it trained without Loop
		c.task.stats.Examples += stats.Examples
		c.task.stats.Loss.Add(stats.Loss*float64(stats.Examples), float64(stats.Examples))
	}
	return stats
}

// minimize is [Client.Fit] without a trainer.
func (c *Client) minimize(w nn.Weights) Stats {
	if c.task.runtime.external != nil {
		return c.RunExternal(external.Request{Kind: external.Fit, Weights: w})
	}
	body := func(s *Step) { s.Minimize(s.Loss(s.Read(w)), w) }
	if len(c.penalties)+len(c.decays) > 0 || c.classes != nil || c.task.private != nil || c.task.runtime.overrides[c.ID()].Optimizer != nil {
		return c.Loop(body)
	}
	worker := c.task.worker
	defer worker.Stack.Release(worker.Stack.Used())
	return c.runSteps(c.traceCached(&worker.trainingTrace, w, body))
}

// Loop traces body once, and runs it on each of the round's batches with a new optimizer. Go values that body
// reads are therefore fixed for the whole loop; what changes from step to step must be read with [Step.Read] or
// [Step.Load].
//
// Several bodies take the batches in turn, and the loop continues until the last has had its turn.
func (c *Client) Loop(bodies ...func(*Step)) Stats {
	if len(bodies) == 0 {
		graph.Failf("Loop", "there is no body")
	}
	if rt := c.task.runtime; rt.external != nil {
		panic(rt.newExternalStepError())
	}
	stack := &c.task.worker.Stack
	defer stack.Release(stack.Used())

	memory := c.task.worker.newMemory()
	steps := make([]*Step, len(bodies))
	for i, body := range bodies {
		steps[i] = c.trace(memory, body)
		defer steps[i].close()
	}
	return c.runSteps(steps...)
}

// runSteps runs the steps in turn on the round's batches.
func (c *Client) runSteps(steps ...*Step) Stats {
	if stats, isSkipped := c.recordLoop(steps); isSkipped {
		return stats
	}
	set := c.augmentSet()
	size, count := c.countBatches(set.Len())
	backend, loop := c.task.worker.Backend, c.beginLoop(steps, set, c.batchSize, count)
	var stats Stats
	if c.task.private != nil {
		stats = c.runPrivateSteps(loop, steps)
	} else {
		for rows := range c.iterateBatches(&steps[0].order, len(steps)) {
			backend.RunStep(loop, rows)
			stats.Steps++
			stats.Examples += len(rows)
		}
	}
	backend.EndLoop(loop)

	var loss aggregate.Mean
	for _, s := range steps {
		for _, g := range s.logs {
			c.task.stats.Logs.Add(g.name, g.Value(), g.Weight)
		}
		loss.Add(s.loss.Sum, s.loss.Weight)
	}
	stats.Loss = loss.Value()
	if !c.isUncounted {
		c.task.stats.Examples += stats.Examples
		c.task.stats.Loss.Add(loss.Sum, loss.Weight)
	}
	if c.task.private != nil { // neither has noise
		stats.Examples, stats.Loss = stats.Steps*size, math.NaN()
	}
	return stats
}

// Batches returns the batches that a loop would take. Call [Client.Gradient] on them to train in plain Go.
func (c *Client) Batches() []dataset.Set {
	c.task.checkExamplesVisible()
	var (
		order   []int
		batches []dataset.Set
	)
	if m := c.task.meter; m != nil && !c.hasOwnLength {
		m.hasBatches = true
	}
	set := c.augmentSet()
	for rows := range c.iterateBatches(&order, 1) {
		batches = append(batches, dataset.Pick(set, slices.Clone(rows)))
	}
	return batches
}

// Gradient sets g to the gradient at w of the mean loss on the given examples, and returns that loss. Unless the
// client is [Client.Uncounted], they count as consumed.
func (c *Client) Gradient(g, w nn.Weights, on dataset.Set) float64 {
	c = c.with(func(c *Client) {
		c.set, c.batchSize, c.epochs, c.steps, c.shuffle, c.skipsAugmentation = on, 0, 1, 0, false, true
	})
	c.hasOwnLength = c.task.meter == nil || !c.task.meter.hasBatches
	g.Fill(0)
	if c.task.runtime.external != nil {
		return c.RunExternal(external.Request{Kind: external.Gradient, Weights: w, Gradient: g}).Loss
	}
	return c.Loop(func(s *Step) { s.Set(g, s.Gradient(s.Read(w))) }).Loss
}

func (c *Client) augmentSet() dataset.Set {
	augment := c.task.runtime.config.Data.Augment
	if augment == nil || c.skipsAugmentation {
		return c.set
	}
	if p, ok := c.set.(poisonedSet); ok {
		return c.task.runtime.pipeline.attack.Poison(c.task.round, augment(p.clean, c.task.stream(augmentStream)))
	}
	return augment(c.set, c.task.stream(augmentStream))
}

// iterateBatches yields the rows of each batch, in a buffer that it reuses. Their number is a multiple of group.
func (c *Client) iterateBatches(order *[]int, group int) iter.Seq[[]int] {
	return func(yield func([]int) bool) {
		n := c.set.Len()
		size, count := c.countBatches(n)
		if c.task.mode == modeDryRun {
			count = min(count, 1)
		}
		rows := fillRange(order, 0, n)
		for at, left := 0, roundUp(count, group); left > 0; left-- {
			c.task.worker.CheckContext()
			end := min(at+size, n)
			if c.shuffle { // Fisher–Yates, a batch at a time
				r := c.task.stream(orderStream)
				for i := at; i < end; i++ {
					j := i + r.IntN(n-i)
					rows[i], rows[j] = rows[j], rows[i]
				}
			}
			if !yield(rows[at:end]) {
				return
			}
			at = end % n
		}
	}
}

// fillRange fills a reused buffer with from, ..., to−1.
func fillRange(buffer *[]int, from, to int) []int {
	*buffer = slices.Grow((*buffer)[:0], to-from)[:to-from]
	for i := range *buffer {
		(*buffer)[i] = from + i
	}
	return *buffer
}

// settings are the train section as it applies to one client in one round.
type settings struct {
	epochs, steps     int  // one of them is 0
	hasOwnLength      bool // the algorithm has set them
	batchSize         int
	shuffle           bool
	skipsAugmentation bool // without augmentation
	clip              float64
	optimizer         optim.Optimizer
	rates             optim.Rates
	decays            []layerDecay
	classes           *ClassWeights
	trainer           Trainer
}

type layerDecay struct {
	layers []string
	decay  float64
}

func (rt *clientRuntime) resolveSettings(id ID, round int) settings {
	t, o := &rt.config.Train, rt.overrides[id]
	st := settings{
		epochs:    t.Epochs,
		steps:     t.Steps,
		batchSize: *cmp.Or(o.BatchSize, &t.BatchSize),
		shuffle:   *cmp.Or(o.Shuffle, t.Shuffle),
		clip:      *cmp.Or(o.ClipNorm, &t.ClipNorm),
		optimizer: t.Optimizer,
		classes:   cmp.Or(o.ClassWeights, t.ClassWeights),
		trainer:   t.Trainer,
	}
	if o.Epochs > 0 || o.Steps > 0 {
		st.epochs, st.steps = o.Epochs, o.Steps
	}
	if limit := rt.stepLimits[id]; limit > 0 {
		st.epochs, st.steps = 0, limit
	}
	if o.Optimizer != nil {
		st.optimizer = o.Optimizer
	}
	if o.Trainer != nil {
		st.trainer = o.Trainer
	}
	st.rates = st.optimizer.Rates()
	st.rates.LR = cmp.Or(o.LR, st.rates.LR)
	if round >= 1 && round <= t.WarmupRounds {
		st.rates.LR *= float64(round) / float64(t.WarmupRounds+1)
	}
	if rt.schedule != nil {
		st.rates.LR *= rt.schedule.Factor(max(round-1-t.WarmupRounds, 0))
	}
	return st
}

// countBatches returns the size and the number of the batches that a loop takes from n examples.
func (st *settings) countBatches(n int) (size, count int) {
	if n == 0 {
		return 0, 0
	}
	size = min(cmp.Or(st.batchSize, n), n)
	return size, st.steps + st.epochs*((n+size-1)/size)
}

// countExamples returns the total size of those batches.
func (st *settings) countExamples(n int) int {
	size, count := st.countBatches(n)
	if count == 0 {
		return 0
	}
	perPass := (n + size - 1) / size
	return count/perPass*n + count%perPass*size
}

func (st *settings) resolveRates(t nn.Spec) optim.Rates {
	rates := st.rates
	for _, d := range st.decays {
		if t.Within(d.layers...) {
			rates.WeightDecay = d.decay
		}
	}
	return rates
}

// Optimizer returns the optimizer that the client is configured with.
func (c *Client) Optimizer() optim.Optimizer { return c.optimizer }

// resolveTraining checks the parts of the train section that depend on the data and the model.
func (s *spec) resolveTraining() error {
	t := &s.config.Train
	if err := cmp.Or(s.checkClassWeights("train.class_weights", t.ClassWeights), s.checkLabelSmoothing(), checkTrainer("train.trainer", t.Trainer)); err != nil {
		return err
	}
	s.schedule = t.Schedule
	if cosine, ok := s.schedule.(optim.Cosine); ok && cosine.Rounds == 0 { // it takes the length of the run
		cosine.Rounds = max(s.config.Rounds-t.WarmupRounds, 1)
		s.schedule = cosine
	}
	s.overrides = map[ID]Override{}
	for _, name := range slices.Sorted(maps.Keys(t.Clients)) {
		key := "train.clients." + name
		id, err := s.roster.Find(name)
		if err != nil {
			return option.Under(key, err)
		}
		o := t.Clients[name]
		s.overrides[id] = o
		if err := cmp.Or(s.checkClassWeights(key+".class_weights", o.ClassWeights), checkTrainer(key+".trainer", o.Trainer)); err != nil {
			return err
		}
	}
	return nil
}
