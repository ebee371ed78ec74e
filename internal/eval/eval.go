// Package eval accumulates a model's predictions into metrics, and decides in which direction a metric improves.
package eval

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/starling/starling/internal/aggregate"
	"github.com/starling/starling/internal/dataset"
	"github.com/starling/starling/internal/memlimit"
	"github.com/starling/starling/metric"
	"github.com/starling/starling/option"
)

// BatchSize is the largest number of examples that are evaluated at a time. Clients of all sizes then share a few compiled plans.
const BatchSize = 64

// An Evaluator computes the metrics of one learning task.
type Evaluator struct {
	Kind             metric.Kind
	OutputCount      int  // per row
	PositionCount    int  // rows per example
	BatchSize        int  // examples that are evaluated at a time
	ReducedBatchSize int  // the same, where the outputs are not stored
	CountsLabels     bool // means are over the labeled positions or the events, instead of the examples
	Schema           *dataset.Schema
	Metrics          []metric.Metric // besides loss and accuracy
}

// Sums is one model's result on one set of examples.
type Sums struct {
	Examples      int
	Loss, Correct float64            // the loss is in the targets' original units
	Custom        map[string]float64 // a custom trainer's metrics
	Inputs        []MetricInput      // one element with Metrics or CountsLabels, and otherwise none, which keeps Sums small
}

// A MetricInput is what [Evaluator.Metrics] need of one set of examples.
type MetricInput struct {
	Totals          metric.Totals
	Outputs, Labels []float32 // only for the metrics that are not summable

	// With [Evaluator.CountsLabels]:
	RowCount               int            // of the rows that are labeled
	LabelLoss, ExampleLoss aggregate.Mean // the loss is the sum of their values
}

// ComputeLoss returns the mean loss under [Evaluator.CountsLabels].
func (m *MetricInput) ComputeLoss() float64 { return m.LabelLoss.Value() + m.ExampleLoss.Value() }

// DropIgnored removes the rows of p that have an [dataset.IgnoredLabel], in place.
func (e *Evaluator) DropIgnored(p metric.Predictions) metric.Predictions {
	if !e.CountsLabels || !e.Kind.IsClassification() || !slices.Contains(p.Labels, dataset.IgnoredLabel) {
		return p
	}
	outputs, labels, labelCount := p.Outputs[:0], p.Labels[:0], len(p.Labels)/p.Len()
	for i := range p.Len() {
		if row := p.Labels[i*labelCount:][:labelCount]; !slices.Contains(row, dataset.IgnoredLabel) {
			outputs, labels = append(outputs, p.Outputs[i*p.Width:][:p.Width]...), append(labels, row...)
		}
	}
	return e.NewPredictions(outputs, labels)
}

// CountOutputs returns the number of outputs of one example.
func (e *Evaluator) CountOutputs() int { return e.PositionCount * e.OutputCount }

// Check rejects the metrics that do not suit the labels.
func (e *Evaluator) Check() error {
	for i, m := range e.Metrics {
		if err := metric.Check(m, e.Kind); err != nil {
			return option.Under(fmt.Sprintf("eval.metrics[%d]", i), err)
		}
		if _, isKnown := e.Schema.PositiveClass(); e.hasTwoClasses() && !isKnown && metric.NeedsPositiveClass(m) {
			name, _ := metric.Registry.NameOf(m)
			return option.Errorf("data.positive_label", "is needed, since %s describes the positive class; give %q or %q",
				cmp.Or(name, fmt.Sprintf("%T", m)), e.Schema.Label(0), e.Schema.Label(1))
		}
	}
	return nil
}

func (e *Evaluator) hasTwoClasses() bool {
	return e.Kind == metric.Binary || e.Kind == metric.Classes && e.OutputCount == 2
}

// swapsClasses reports whether class 0 is the positive one. Metrics describe class 1, so they then see the classes swapped.
func (e *Evaluator) swapsClasses() bool {
	if !e.hasTwoClasses() {
		return false
	}
	positive, _ := e.Schema.PositiveClass()
	return positive == 0
}

func swapClasses(p metric.Predictions) {
	for i, label := range p.Labels {
		if p.Labels[i] = 1 - label; p.Kind == metric.Binary {
			p.Outputs[i] = -p.Outputs[i]
		} else {
			slices.Reverse(p.Outputs[2*i : 2*i+2])
		}
	}
}

// KeepsPredictions reports whether a metric needs all predictions at once.
func (e *Evaluator) KeepsPredictions() bool {
	return slices.ContainsFunc(e.Metrics, func(m metric.Metric) bool { return !metric.IsSummable(m) })
}

// NewPredictions wraps outputs and labels without copying them.
func (e *Evaluator) NewPredictions(outputs, labels []float32) metric.Predictions {
	return metric.Predictions{Kind: e.Kind, Width: e.OutputCount, Outputs: outputs, Labels: labels, Names: e.Schema.Labels}
}

// AllocatePredictions returns empty outputs and labels with the capacity for rowCount examples.
func (e *Evaluator) AllocatePredictions(rowCount int) (outputs, labels []float32) {
	const subject = "keeping the predictions"
	return memlimit.MakeSlice[float32](subject, rowCount*e.CountOutputs())[:0], memlimit.MakeSlice[float32](subject, rowCount*e.Schema.Targets)[:0]
}

// AppendRestored appends rows of outputs or labels in the targets' original units.
func (e *Evaluator) AppendRestored(all, rows []float32) []float32 {
	all = append(all, rows...)
	e.Schema.TargetScaling.Restore(all[len(all)-len(rows):])
	return all
}

// restoreScale multiplies rows of standardized targets or outputs by their standard deviations, in place. Errors are then in
// the original units, without the rounding that adding a large mean would cause.
func (e *Evaluator) restoreScale(values []float32) {
	if std := e.Schema.TargetScaling.Std; std != nil {
		for i, value := range values {
			values[i] = float32(float64(value) * std[i%len(std)])
		}
	}
}

// NewCollector returns a function that adds batches of predictions, which it modifies, to input.
func (e *Evaluator) NewCollector(input *MetricInput, rowCount int) func(metric.Predictions) {
	swaps, keeps, sums := e.swapsClasses(), e.KeepsPredictions(), slices.ContainsFunc(e.Metrics, metric.IsSummable)
	if keeps {
		input.Outputs, input.Labels = e.AllocatePredictions(rowCount)
	}
	return func(p metric.Predictions) {
		if swaps {
			swapClasses(p)
		}
		if keeps {
			input.Outputs, input.Labels = e.AppendRestored(input.Outputs, p.Outputs), e.AppendRestored(input.Labels, p.Labels)
		}
		if sums {
			e.restoreScale(p.Outputs)
			e.restoreScale(p.Labels)
			input.Totals.Add(p, e.Metrics...)
		}
	}
}

// ComputeMetrics returns the metrics of the pooled parts, weighted by examples or labels, or nil if they have no examples.
// withFairness adds the distribution of accuracy over the parts.
func (e *Evaluator) ComputeMetrics(withFairness bool, parts ...*Sums) map[string]float64 {
	var (
		total      Sums
		custom     aggregate.Means
		counted    MetricInput
		accuracies []float64
	)
	for _, part := range parts {
		if part.Examples == 0 {
			continue
		}
		total.Examples, total.Loss, total.Correct = total.Examples+part.Examples, total.Loss+part.Loss, total.Correct+part.Correct
		total.Inputs = append(total.Inputs, part.Inputs...)
		rowCount := part.Examples
		if e.CountsLabels {
			input := &part.Inputs[0]
			rowCount = input.RowCount
			counted.LabelLoss.Add(input.LabelLoss.Sum, input.LabelLoss.Weight)
			counted.ExampleLoss.Add(input.ExampleLoss.Sum, input.ExampleLoss.Weight)
		}
		if counted.RowCount += rowCount; rowCount > 0 {
			accuracies = append(accuracies, part.Correct/float64(rowCount))
		}
		for name, value := range DropNonFinite(part.Custom) {
			custom.Add(name, value, float64(part.Examples))
		}
	}
	if total.Examples == 0 {
		return nil
	}
	values := map[string]float64{"loss": total.Loss / float64(total.Examples)}
	if e.CountsLabels {
		if values["loss"] = counted.ComputeLoss(); counted.LabelLoss.Weight == 0 {
			delete(values, "loss")
		}
	}
	if e.Kind.IsClassification() && counted.RowCount > 0 {
		values["accuracy"] = total.Correct / float64(counted.RowCount)
		if withFairness {
			d, _ := metric.Summarize(accuracies)
			values["accuracy_mean"], values["accuracy_variance"] = d.Mean, d.Variance
			values["accuracy_worst10"], values["accuracy_best10"] = d.Worst10, d.Best10
		}
	}
	if len(total.Inputs) > 0 {
		e.addConfiguredMetrics(values, total.Inputs, total.Examples)
	}
	for name, mean := range custom {
		values[name] = mean.Value()
	}
	return values
}

// addConfiguredMetrics adds [Evaluator.Metrics] over the pooled inputs to values.
func (e *Evaluator) addConfiguredMetrics(values map[string]float64, inputs []MetricInput, rowCount int) {
	pooled := inputs[0]
	if len(inputs) > 1 {
		if pooled = (MetricInput{}); e.KeepsPredictions() {
			pooled.Outputs, pooled.Labels = e.AllocatePredictions(rowCount)
		}
		for _, input := range inputs {
			pooled.Totals.Merge(&input.Totals)
			pooled.Outputs, pooled.Labels = append(pooled.Outputs, input.Outputs...), append(pooled.Labels, input.Labels...)
		}
	}
	p := e.NewPredictions(pooled.Outputs, pooled.Labels)
	if e.swapsClasses() {
		p.Names = []string{e.Schema.Label(1), e.Schema.Label(0)}
	}
	for _, m := range e.Metrics {
		if metric.IsSummable(m) {
			maps.Copy(values, DropNonFinite(pooled.Totals.Measure(m, p.Names)))
		} else {
			maps.Copy(values, DropNonFinite(m.Measure(p)))
		}
	}
}

// DropNonFinite deletes NaN and infinities from values, and returns it.
func DropNonFinite(values map[string]float64) map[string]float64 {
	maps.DeleteFunc(values, func(_ string, x float64) bool { return math.IsNaN(x) || math.IsInf(x, 0) })
	return values
}
