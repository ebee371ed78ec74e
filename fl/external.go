package fl

import (
	"errors"
	"fmt"
	"slices"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/internal/dataset"
	"github.com/starling/starling/internal/external"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/option"
)

// resolveExternal prepares a model that PyTorch computes. Steps then trace only the loss, and their input is the outputs.
func (s *spec) resolveExternal() error {
	if s.external, _ = s.config.Model.Net.(external.Model); s.external == nil {
		return nil
	}
	if s.algorithm.Needs&(NeedsEncoder|NeedsNativeEngine) != 0 {
		return s.newExternalStepError()
	}
	nn.Declare(s.constants.declared, s.schema.Shape, nil, func(p nn.Params, x graph.Value) { s.externalShape = s.net.Forward(p, x).Shape()[1:] })
	return nil
}

func (s *modelSpec) newExternalStepError() error {
	return option.Errorf("algorithm", "%s has its own training step, which needs the native engine, but this run has the torch backend; "+
		"use a module that can be traced and no trainer, or write the method as a starling.Algorithm", s.algorithmName())
}

// getStepInputShape returns the shape of one example's part of [Step.X].
func (s *modelSpec) getStepInputShape() []int {
	if s.external != nil {
		return s.externalShape
	}
	return s.schema.Shape
}

func (s *modelSpec) hasExternalEvaluator() bool {
	return s.external != nil && s.external.HasEvaluator()
}

// RunExternal is for the Python package. It runs a request on a model that PyTorch computes, with the client's examples
// and settings.
func (c *Client) RunExternal(request external.Request) Stats {
	if c.set.Len() == 0 {
		return Stats{}
	}
	if request.Trainer == "" { // only running a trainer shows how much work it does
		if stats, isSkipped := c.recordLoop([]*Step{{}}); isSkipped {
			return stats
		}
	}
	stack := &c.task.worker.Stack
	defer stack.Release(stack.Used())
	job, criterion := c.newExternalJob(request), externalCriterion{c: c}
	job.Differentiate = criterion.differentiate
	job.DrawBatches = func() (batches []dataset.Set) {
		set := c.augmentSet()
		for rows := range c.iterateBatches(new([]int), 1) {
			batches = append(batches, dataset.Pick(set, slices.Clone(rows)))
		}
		return batches
	}
	result := c.runExternalJob(job)

	if s := criterion.step; s != nil && request.Trainer == "" && request.Loss == nil {
		result.Loss = s.loss.Mean
		for _, log := range s.logs {
			c.task.stats.Logs.Add(log.name, log.Value(), log.Weight)
		}
	}
	criterion.close()
	if !c.isUncounted {
		if result.Loss.Weight == 0 && request.Trainer != "" && c.task.runtime.selector.adaptive != nil {
			panic(errors.New("the sampler needs each client's training loss; return it from the trainer"))
		}
		c.task.stats.Examples += result.ExampleCount
		c.task.stats.Loss.Add(result.Loss.Sum, result.Loss.Weight)
	}
	return Stats{Steps: max(result.StepCount, 1), Examples: result.ExampleCount, Loss: result.Loss.Value()}
}

func (c *Client) newExternalJob(request external.Request) *external.Job {
	rt := c.task.runtime
	declared := rt.constants.declared
	selectDeclared := func(w nn.Weights) nn.Weights { return w.Filter(func(t nn.Spec) bool { return declared.Has(t.Name) }) }
	selectModel := func(w nn.Weights) nn.Weights { // without an algorithm's own tensors
		if missing := declared.Without(w).Without(rt.constants.Weights); !missing.Empty() {
			panic(fmt.Errorf("the weights lack the tensors %v", missing))
		}
		return selectDeclared(w)
	}
	request.Weights, request.Gradient = selectModel(request.Weights), selectDeclared(request.Gradient)
	for i, w := range request.LossArguments {
		request.LossArguments[i] = selectModel(w)
	}
	job := &external.Job{
		Request: request, Constants: rt.constants.Weights, Schema: rt.schema,
		ClientID: c.Name(), Round: c.Round(), ExampleCount: c.Size(), Seed: c.task.stream(drawStream).Uint64(),
		Optimizer: c.optimizer, Rates: c.rates, WeightDecays: map[string]float64{}, ClipNorm: c.clip,
		CheckContext: c.task.worker.CheckContext, HasLossOptions: c.classes != nil || rt.config.Train.LabelSmoothing > 0,
	}
	if !job.HasLossOptions && !rt.ignoresLabels() && rt.schema.TargetScaling.Std == nil {
		job.PlainLoss = rt.config.Train.Loss
	}
	if request.Kind != external.Fit {
		return job
	}
	for _, t := range request.Weights.Tensors() {
		if decay := c.resolveRates(t.Spec).WeightDecay; decay != c.rates.WeightDecay {
			job.WeightDecays[t.Name] = decay
		}
	}
	for i, penalty := range c.penalties {
		if penalty(&Step{externalPenalties: &job.Penalties}, nn.Params{}); len(job.Penalties) != i+1 {
			panic(rt.newExternalStepError())
		}
		job.Penalties[i].Weights = selectDeclared(job.Penalties[i].Weights)
		c.task.hasAppliedPenalty = true // or else the job fails
	}
	return job
}

// recordPenalty reports whether s only collects the penalties of an external job, and if so adds one.
func (s *Step) recordPenalty(mu float64, w nn.Weights) bool {
	if s.externalPenalties != nil {
		*s.externalPenalties = append(*s.externalPenalties, external.Penalty{Mu: mu, Weights: w})
	}
	return s.externalPenalties != nil
}

func (c *Client) runExternalJob(job *external.Job) external.Result {
	result := c.task.runtime.external.Run(job)
	for name, mean := range result.Logs {
		c.task.stats.Logs.Add(name, mean.Value(), mean.Weight)
	}
	return result
}

// evaluateExternally runs a request on set, in the batches of an evaluation.
func (c *Client) evaluateExternally(request external.Request, set dataset.Set) external.Result {
	job, batchSize := c.newExternalJob(request), c.task.runtime.evaluator.BatchSize
	job.DrawBatches = func() (batches []dataset.Set) {
		for at := 0; at < set.Len(); at += batchSize {
			batches = append(batches, dataset.Slice(set, at, min(at+batchSize, set.Len())))
		}
		return batches
	}
	stack := &c.task.worker.Stack
	defer stack.Release(stack.Used())
	criterion := externalCriterion{c: c.with(func(c *Client) { c.classes = nil })}
	defer criterion.close()
	job.Differentiate = criterion.differentiate
	return c.runExternalJob(job)
}

// predictExternally runs the evaluation step s on the outputs of w.
func (c *Client) predictExternally(s *Step, w nn.Weights, set dataset.Set) {
	consume := func(outputs dataset.Dense, _ []int) { c.runEvaluation(s, outputs) }
	result := c.evaluateExternally(external.Request{Kind: external.Predict, Weights: w, Consume: consume}, set)
	if c.task.runtime.net.Objective != nil {
		s.loss.Mean = result.Loss
	}
}

// An externalCriterion differentiates the configured loss with respect to outputs from PyTorch.
type externalCriterion struct {
	c        *Client
	step     *Step // traced at the first use
	gradient []float32
	loss     []float32
}

func (e *externalCriterion) differentiate(batch dataset.Dense) []float32 {
	c := e.c
	if len(batch.X) >= len(e.gradient) { // only a trainer's batches can grow, and it reports its own loss
		e.close()
		e.gradient, e.loss = make([]float32, len(batch.X)+1), make([]float32, 1)
		e.step = c.trace(c.task.worker.newMemory(), func(s *Step) {
			loss := s.Criterion(s.X)
			s.trace.Write(e.loss, loss)
			s.trace.Write(e.gradient, graph.Grad(loss, s.X)[0])
		})
	}
	backend, loop := c.task.worker.Backend, c.beginLoop([]*Step{e.step}, batch, batch.Count, 1)
	backend.RunStep(loop, fillRange(&e.step.order, 0, batch.Count))
	backend.EndLoop(loop)
	return append(e.gradient[:len(batch.X)], e.loss...)
}

func (e *externalCriterion) close() {
	if e.step != nil {
		e.step.close()
	}
}
