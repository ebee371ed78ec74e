package fl

import (
	"math"
	"slices"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/internal/dataset"
	"github.com/starling/starling/internal/eval"
	"github.com/starling/starling/metric"
	"github.com/starling/starling/nn"
)

// minVocabularySize is the number of classes at each position from which evaluation avoids storing the logits.
const minVocabularySize = 1024

// reducesLogits reports whether an evaluation step can sum all that the metrics need of a language model's logits.
// The engine then computes them only where there is a label, and never stores them whole.
func (s *modelSpec) reducesLogits() bool {
	e := &s.evaluator
	needsLogits := func(m metric.Metric) bool { return m != metric.Metric(metric.Perplexity{}) }
	_, isCrossEntropy := s.config.Train.Loss.(nn.CrossEntropy)
	return isCrossEntropy && s.external == nil && s.net.Objective == nil && e.Kind == metric.Classes && e.PositionCount > 1 &&
		e.OutputCount >= minVocabularySize && !slices.ContainsFunc(e.Metrics, needsLogits)
}

// computeReducedSums is [Client.computeSums] under [modelSpec.reducesLogits], for a set that is not empty.
func (c *Client) computeReducedSums(w nn.Weights, set dataset.Set) eval.Sums {
	stack := &c.task.worker.Stack
	defer stack.Release(stack.Used())
	c.recordEvaluation(set.Len())
	s := c.traceReducedEvaluation(w)
	c.runEvaluation(s, set)
	loss, labelCount := s.loss.Mean, int(s.loss.Weight)
	if math.IsNaN(loss.Sum) || math.IsInf(loss.Sum, 0) {
		panicIfNonFinite("an evaluated model", "its loss")
	}
	totals := metric.Totals{Kind: metric.Classes, Width: c.task.runtime.evaluator.OutputCount, RowCount: labelCount, CrossEntropy: loss.Sum}
	return eval.Sums{
		Examples: set.Len(), Loss: loss.Sum, Correct: s.logs[0].Sum,
		Inputs: []eval.MetricInput{{Totals: totals, RowCount: labelCount, LabelLoss: loss}},
	}
}

// traceReducedEvaluation returns a step whose loss is that of w, and whose only log sums its correct predictions.
func (c *Client) traceReducedEvaluation(w nn.Weights) *Step {
	return c.traceCached(&c.task.worker.reducedTrace, w, func(s *Step) {
		s.evaluationBatchSize = c.task.runtime.evaluator.ReducedBatchSize
		rows := s.arrangeRows(s.Forward(s.trace.Params(w, false)))
		s.traceEvaluationLoss(rows)
		isLargest := rows.outputs.Equal(rows.outputs.ReduceMax(1).Unsqueeze(1))
		firstLargest := graph.Where(isLargest, s.trace.Iota(rows.outputs.Dim(1)).Neg(), s.Scalar(math.Inf(-1))).ReduceMax(1).Neg()
		correct := s.newMeanMetric("", firstLargest.Equal(rows.labels).Mask(rows.mask).Sum())
		s.setWeight(&correct, s.Scalar(1))
		s.logs = append(s.logs, correct)
	})
}
