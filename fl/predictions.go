package fl

import (
	"math"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/internal/aggregate"
	"github.com/starling/starling/internal/dataset"
	"github.com/starling/starling/internal/eval"
	"github.com/starling/starling/internal/external"
	"github.com/starling/starling/metric"
	"github.com/starling/starling/nn"
)

// Loss returns the mean loss of w on some examples, as evaluation finds it, or 0 if there are none. Where targets are
// standardized it is in their units, as training's gradients are.
func (c *Client) Loss(w nn.Weights, on dataset.Set) float64 {
	if c.task.runtime.reducesLogits() && on.Len() > 0 {
		return c.computeReducedSums(w, on).Inputs[0].ComputeLoss()
	}
	loss := c.computeLoss(w, on, nil)
	return loss.labels.Value() + loss.examples.Value()
}

// Predict returns the outputs of w on some examples, with their labels. Regression values are in their original units.
// Ignored positions are included.
func (c *Client) Predict(w nn.Weights, on dataset.Set) metric.Predictions {
	rt := c.task.runtime
	outputs, labels := rt.evaluator.AllocatePredictions(on.Len())
	c.computeLoss(w, on, func(p metric.Predictions) {
		outputs, labels = rt.evaluator.AppendRestored(outputs, p.Outputs), rt.evaluator.AppendRestored(labels, p.Labels)
	})
	return rt.evaluator.NewPredictions(outputs, labels)
}

// evaluate returns the sums for the loss, the accuracy and the metrics of the eval section.
func (c *Client) evaluate(w nn.Weights, set dataset.Set) eval.Sums {
	sums := c.computeSums(w, set, len(c.task.runtime.config.Eval.Metrics) > 0)
	if e, ok := c.trainer.(Evaluator); ok && sums.Examples > 0 {
		sums.Custom = e.Evaluate(c, w, set)
	} else if c.task.runtime.hasExternalEvaluator() && sums.Examples > 0 {
		sums.Custom = c.evaluateExternally(external.Request{Kind: external.Evaluate, Weights: w}, set).Metrics
	}
	return sums
}

// computeSums returns the sums for the loss, the accuracy and, if withMetrics is set, the metrics of the eval section.
func (c *Client) computeSums(w nn.Weights, set dataset.Set, withMetrics bool) eval.Sums {
	if set.Len() == 0 {
		return eval.Sums{}
	}
	if c.task.runtime.reducesLogits() {
		return c.computeReducedSums(w, set)
	}
	e, sums := &c.task.runtime.evaluator, eval.Sums{Examples: set.Len()}
	if withMetrics || e.CountsLabels {
		sums.Inputs = make([]eval.MetricInput, 1)
	}
	var collect func(metric.Predictions)
	if withMetrics {
		collect = e.NewCollector(&sums.Inputs[0], set.Len())
	}
	rowCount := 0
	loss := c.computeLoss(w, set, func(p metric.Predictions) {
		p = e.DropIgnored(p)
		rowCount += p.Len()
		if sums.Correct += metric.CountCorrect(p); collect != nil {
			collect(p)
		}
	})
	if sums.Loss = loss.originalSum; e.CountsLabels {
		input := &sums.Inputs[0]
		input.RowCount, input.LabelLoss, input.ExampleLoss = rowCount, loss.labels, loss.examples
	}
	return sums
}

// A setLoss is a model's loss on a set of examples: the sum of two means.
type setLoss struct {
	labels      aggregate.Mean // of the loss's Terms
	examples    aggregate.Mean // of its ExampleTerms, if it has them
	originalSum float64        // labels.Sum in the targets' original units
}

// computeLoss evaluates w a batch at a time. If consume is not nil, it gets each batch's predictions, and may modify them.
func (c *Client) computeLoss(w nn.Weights, set dataset.Set, consume func(metric.Predictions)) setLoss {
	if set.Len() == 0 {
		return setLoss{}
	}
	c.recordEvaluation(set.Len())
	rt, stack := c.task.runtime, &c.task.worker.Stack
	defer stack.Release(stack.Used())
	s := c.traceEvaluation(w)
	s.predictions.consume = consume

	var risks, labels []float32 // of the whole set, since Cox's risk sets must not depend on the batches
	_, isCox := rt.config.Train.Loss.(nn.Cox)
	if isCox = isCox && c.model.net.Objective == nil; isCox {
		s.predictions.consume = func(p metric.Predictions) {
			if risks, labels = append(risks, p.Outputs...), append(labels, p.Labels...); consume != nil {
				consume(p)
			}
		}
	}
	if rt.external != nil {
		c.predictExternally(s, w, set)
	} else {
		c.runEvaluation(s, set)
	}
	s.predictions.consume = nil

	loss := setLoss{labels: s.loss.Mean, originalSum: s.loss.Sum}
	if isCox {
		loss.labels = eval.ComputeCoxLoss(risks, labels)
	}
	for _, log := range s.logs {
		if log.name == originalLossLog {
			loss.originalSum = log.Sum * rt.lossUnit()
		} else {
			loss.examples = log.Mean
		}
	}
	if sum := loss.originalSum + loss.examples.Sum; math.IsNaN(sum) || math.IsInf(sum, 0) {
		panicIfNonFinite("an evaluated model", "its loss")
	}
	return loss
}

// runEvaluation runs an evaluation's step on all of set.
func (c *Client) runEvaluation(s *Step, set dataset.Set) {
	n, batchSize := set.Len(), s.evaluationBatchSize
	backend, loop := c.task.worker.Backend, c.beginLoop([]*Step{s}, set, batchSize, (n+batchSize-1)/batchSize)
	for at := 0; at < n; at += batchSize {
		c.task.worker.CheckContext()
		backend.RunStep(loop, fillRange(&s.order, at, min(at+batchSize, n)))
	}
	backend.EndLoop(loop)
}

// traceEvaluation returns the step that evaluates w. Its buffers are on the worker's stack.
func (c *Client) traceEvaluation(w nn.Weights) *Step {
	rt, stack := c.task.runtime, &c.task.worker.Stack
	return c.traceCached(&c.task.worker.evaluationTrace, w, func(s *Step) {
		s.evaluationBatchSize = rt.evaluator.BatchSize
		p := s.trace.Params(w, false)
		outputs := s.Forward(p)
		rows := s.arrangeRows(outputs)
		switch objective := c.model.net.Objective; {
		case objective == nil:
			s.traceEvaluationLoss(rows)
		case objective.OfOutputs == nil:
			s.reportLoss(objective.OfModel(p, s.X, s.Y))
		default:
			s.reportLoss(objective.OfOutputs(outputs, s.Y))
		}
		labels := rows.labels
		if rt.ignoresLabels() {
			labels = graph.Where(rows.mask, labels, s.Scalar(dataset.IgnoredLabel))
		}
		e := &rt.evaluator
		s.predictions.outputs, s.predictions.labels = stack.Alloc(e.BatchSize*e.CountOutputs()), stack.Alloc(e.BatchSize*rt.schema.Targets)
		s.trace.Write(s.predictions.outputs, rows.outputs)
		s.trace.Write(s.predictions.labels, labels)
	})
}

// traceEvaluationLoss records the parts of a [setLoss], each weighted by the number of its terms.
func (s *Step) traceEvaluationLoss(rows lossRows) {
	loss, labelCount := rows.average(rows.computeTerms())
	if s.reportLoss(loss); labelCount.Graph() != nil {
		s.setWeight(&s.loss, labelCount)
	}
	if loss, exampleCount := rows.computeExampleLoss(); loss.Graph() != nil {
		mean := s.newMeanMetric("", loss)
		s.setWeight(&mean, exampleCount)
		s.logs = append(s.logs, mean)
	}
	s.traceOriginalLoss(rows)
}

// A predictionReader passes on the outputs and labels that each step writes.
type predictionReader struct {
	outputs, labels []float32
	consume         func(metric.Predictions)
}

func (r *predictionReader) read(e *eval.Evaluator, exampleCount int) {
	if r.consume != nil {
		r.consume(e.NewPredictions(r.outputs[:exampleCount*e.CountOutputs()], r.labels[:exampleCount*e.Schema.Targets]))
	}
}
