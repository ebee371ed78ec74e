package metric

import (
	"errors"
	"math"
	"slices"
)

// Perplexity is the exponential of the mean cross-entropy of the labels.
type Perplexity struct{ multiclass }

// Top5Accuracy is the fraction of labels that are among the five classes with the largest logits. Of equal logits the
// later class ranks first, as in scikit-learn.
type Top5Accuracy struct{ multiclass }

// Measure returns "perplexity".
func (m Perplexity) Measure(p Predictions) map[string]float64 { return measureByTotals(m, p) }

// Measure returns "top_5_accuracy".
func (m Top5Accuracy) Measure(p Predictions) map[string]float64 { return measureByTotals(m, p) }

func (Perplexity) measureTotals(t *Totals, _ []string) map[string]float64 {
	if t.Kind != Classes || t.RowCount == 0 {
		return nil
	}
	return map[string]float64{"perplexity": math.Exp(t.CrossEntropy / float64(t.RowCount))}
}

func (Top5Accuracy) measureTotals(t *Totals, _ []string) map[string]float64 {
	if t.Kind != Classes || t.RowCount == 0 {
		return nil
	}
	return map[string]float64{"top_5_accuracy": float64(t.Top5Count) / float64(t.RowCount)}
}

func sumCrossEntropy(p Predictions) (sum float64) {
	for i, label := range p.Labels {
		largest, logSum := computeLogSumExp(p.row(i))
		sum += largest - float64(p.row(i)[int(label)]) + logSum
	}
	return sum
}

// computeLogSumExp returns two terms whose sum is log Σ exp(logits).
func computeLogSumExp(logits []float32) (largest, logSum float64) {
	largest, sum := float64(slices.Max(logits)), 0.0
	for _, z := range logits {
		sum += math.Exp(float64(z) - largest)
	}
	return largest, math.Log(sum)
}

func countTop5(p Predictions) (count int) {
	for i, label := range p.Labels {
		logits, class, aboveCount := p.row(i), int(label), 0
		for other, z := range logits {
			aboveCount += boolToInt(z > logits[class] || z == logits[class] && other > class)
		}
		count += boolToInt(aboveCount < 5)
	}
	return count
}

// multiclass is embedded in the metrics that need a logit for each class.
type multiclass struct{}

// Check rejects all other outputs.
func (multiclass) Check(kind Kind) error {
	if kind != Classes {
		return errors.New("this metric needs a logit for each class; remove it, or set train.loss: cross-entropy")
	}
	return nil
}
