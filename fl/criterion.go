package fl

import (
	"slices"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/internal/dataset"
	"github.com/starling/starling/metric"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/option"
)

// Loss returns the mean loss of the model p on the batch.
func (s *Step) Loss(p nn.Params) graph.Value {
	if objective := s.c.model.net.Objective; objective != nil && objective.OfOutputs == nil {
		loss := objective.OfModel(p, s.X, s.Y)
		s.reportLoss(loss)
		return loss
	}
	return s.Criterion(s.Forward(p))
}

// Criterion returns the mean of the configured loss for the batch's outputs, with any label smoothing and class
// weights. A step's first Criterion, without the class weights, is what the round reports as its training loss.
func (s *Step) Criterion(outputs graph.Value) graph.Value {
	rt := s.c.task.runtime
	if objective := s.c.model.net.Objective; objective != nil {
		if objective.OfOutputs == nil {
			graph.Failf("Criterion", "the algorithm applies the loss to the model's outputs, but this loss needs the model itself")
		}
		loss := objective.OfOutputs(outputs, s.Y)
		s.reportLoss(loss)
		return loss
	}
	rows, smoothing := s.arrangeRows(outputs), rt.config.Train.LabelSmoothing
	terms := rows.computeTerms()
	exampleLoss, _ := rows.computeExampleLoss()
	addExampleLoss := func(loss graph.Value) graph.Value {
		if exampleLoss.Graph() == nil {
			return loss
		}
		return loss.Add(exampleLoss)
	}
	smoothed := terms
	if smoothing > 0 {
		smoothed = terms.Lerp(rows.outputs.LogSoftmax().Mean(1).Neg(), s.Scalar(smoothing))
	}
	loss, labelCount := rows.average(smoothed)
	loss = addExampleLoss(loss)
	if s.loss.buffer == nil {
		if !s.c.isUncounted {
			s.traceOriginalLoss(rows)
		}
		if s.reportLoss(loss); labelCount.Graph() != nil { // a batch without labels has no loss to report
			s.setWeight(&s.loss, s.trace.BatchSize().Mask(labelCount))
		}
	}
	if weights := s.c.classWeights(); weights != nil {
		return addExampleLoss(rows.averageByClass(terms, s.Load(weights, len(weights)), smoothing, s.private != nil))
	}
	return loss
}

// lossRows are a batch's outputs and labels, with a row for each position of each example.
type lossRows struct {
	spec    *modelSpec
	outputs graph.Value // [rows, width]
	labels  graph.Value // [rows] for classes, and otherwise [rows, labels]; 0 where they are ignored
	mask    graph.Value // 1 for each label that counts, and otherwise 0; the zero Value if all count
}

func (s *Step) arrangeRows(outputs graph.Value) lossRows {
	spec := &s.c.task.runtime.modelSpec
	r := lossRows{spec: spec, outputs: outputs, labels: s.Y}
	switch layout := spec.layout; {
	case spec.evaluator.Kind == metric.Survival:
		r.mask = s.Y.Slice(1, 1, 2).Reshape(graph.Batch).Greater(s.Scalar(0))
	case spec.evaluator.Kind == metric.Values:
		r.outputs, r.labels = outputs.Flatten(), s.Y.Flatten()
	case spec.ignoresLabels():
		if r.outputs = layout.arrangeRows(outputs); spec.evaluator.Kind == metric.Classes {
			r.labels = s.Y.Reshape(r.outputs.Dim(0))
		} else {
			r.labels = layout.arrangeRows(s.Y)
		}
		r.mask = r.labels.Greater(s.Scalar(dataset.IgnoredLabel))
		r.labels = r.labels.Mask(r.mask)
	}
	return r
}

func (r lossRows) computeTerms() graph.Value {
	loss := r.spec.config.Train.Loss
	terms := loss.Terms(r.outputs, r.labels)
	if terms.Rank() == 0 || terms.Dim(0) != r.labels.Dim(0) {
		graph.Failf("Terms", "%T gives %v; it must keep the batch axis, and not add up over it", loss, terms)
	}
	return terms
}

// average returns the mean of the terms that count, or 0 if none does, and their number. Without a mask, count is the zero Value.
func (r lossRows) average(terms graph.Value) (mean, count graph.Value) {
	switch mask := r.mask; {
	case mask.Graph() == nil:
		return terms.Mean(), count
	case slices.Equal(terms.Shape(), mask.Shape()):
		return averageMasked(terms, mask)
	default: // a row counts if all its labels do
		return averageMasked(terms.Flatten().Mean(1), mask.Flatten().Mean(1).Equal(mask.Graph().Scalar(1)))
	}
}

func averageMasked(terms, mask graph.Value) (mean, count graph.Value) {
	count = mask.Sum()
	return terms.Mask(mask).Sum().Div(count.ClampMin(1)), count
}

// averageByClass is [lossRows.average] with a table of class weights, and with label smoothing. A private loss is
// divided by the number of labels, since their total weight would couple the examples.
func (r lossRows) averageByClass(terms, table graph.Value, smoothing float64, isPrivate bool) graph.Value {
	g := terms.Graph()
	if r.spec.evaluator.Kind == metric.Classes { // as PyTorch does, divide by the batch's total weight
		weights := table.Gather(r.labels)
		terms = terms.Mul(weights)
		if smoothing > 0 {
			terms = terms.Lerp(r.outputs.LogSoftmax().Mul(table).Mean(1).Neg(), g.Scalar(smoothing))
		}
		if isPrivate {
			mean, _ := r.average(terms)
			return mean
		}
		if r.mask.Graph() != nil {
			terms, weights = terms.Mask(r.mask), weights.Mask(r.mask)
		}
		total := weights.Sum()
		if smoothing > 0 { // labels of weight 0 still have terms
			terms = terms.Mask(total)
		}
		return terms.Sum().Div(total.ClampMin(1e-30))
	}
	weights := graph.Where(r.labels, table, g.Scalar(1)) // PyTorch's pos_weight
	if r.labels.Dim(1) == 1 {
		weights = table.Gather(r.labels.Greater(g.Scalar(0))).Reshape(terms.Shape()...)
	}
	mean, _ := r.average(terms.Mul(weights))
	return mean
}

// computeExampleLoss returns the mean of an [nn.ExampleLoss] over the examples that have a label, and their number.
// For any other loss it returns zero Values.
func (r lossRows) computeExampleLoss() (mean, count graph.Value) {
	loss, ok := r.spec.config.Train.Loss.(nn.ExampleLoss)
	if !ok {
		return mean, count
	}
	group := func(rows graph.Value) graph.Value {
		return rows.Reshape(append([]int{graph.Batch, r.spec.layout.positionCount}, rows.Shape()[1:]...)...)
	}
	mask := group(r.mask)
	return averageMasked(loss.ExampleTerms(group(r.outputs), group(r.labels), mask), mask.Flatten().ReduceMax(1))
}

// originalLossLog is the log that carries the loss in the targets' original units, where training uses standardized ones.
const originalLossLog = "(original loss)"

// traceOriginalLoss logs the loss in the targets' original units, divided by [modelSpec.lossUnit]. It does nothing unless the
// targets are standardized.
func (s *Step) traceOriginalLoss(r lossRows) {
	scaling := r.spec.schema.TargetScaling
	if scaling.Std == nil {
		return
	}
	load := func(values []float64, unit float64) graph.Value {
		vector := make([]float32, len(values))
		for i, value := range values {
			vector[i] = float32(value / unit)
		}
		return s.Load(vector, len(vector))
	}
	// A loss of the error alone is computed without the means, which would cancel in float32.
	switch loss := r.spec.config.Train.Loss; loss.(type) {
	case nn.MSE:
		std := load(scaling.Std, slices.Max(scaling.Std))
		s.Log(originalLossLog, r.computeTerms().Mul(std.Square()))
	case nn.L1, nn.Huber:
		std := load(scaling.Std, 1)
		s.Log(originalLossLog, loss.Terms(r.outputs.Mul(std), r.labels.Mul(std)))
	default:
		std, mean := load(scaling.Std, 1), load(scaling.Mean, 1)
		s.Log(originalLossLog, loss.Terms(r.outputs.Mul(std).Add(mean), r.labels.Mul(std).Add(mean)))
	}
}

// lossUnit returns the factor that originalLossLog leaves out, so that squares stay within the range of float32.
func (s *modelSpec) lossUnit() float64 {
	if _, squared := s.config.Train.Loss.(nn.MSE); !squared {
		return 1
	}
	largest := slices.Max(s.schema.TargetScaling.Std)
	return largest * largest
}

// checkLabelSmoothing rejects label smoothing for a loss that has no cross-entropy over classes.
func (s *modelSpec) checkLabelSmoothing() error {
	switch s.config.Train.Loss.(type) {
	case nn.CrossEntropy, nn.DiceCrossEntropy:
		if s.evaluator.Kind == metric.Classes && s.net.Objective == nil {
			return nil
		}
	}
	if s.config.Train.LabelSmoothing == 0 {
		return nil
	}
	return option.Errorf("train.label_smoothing", "needs the loss cross-entropy or dice-cross-entropy, with a logit for each class; remove it")
}
