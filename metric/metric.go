// Package metric evaluates a model's predictions on a whole split.
//
// The built-in metrics agree with scikit-learn. With two classes they describe class 1, the positive one. With more
// classes, or multiple labels, they are the macro average of the one-vs-rest values.
package metric

import (
	"errors"
	"fmt"
	"slices"

	"github.com/starling/starling/option"
)

// A Metric turns predictions into named values. Its exported fields are its options.
//
// A metric that suits only some kinds of prediction also has a method Check(Kind) error: see [Check].
type Metric interface {
	// Measure omits a value that is undefined for p. It must not change p, and may be called concurrently.
	Measure(p Predictions) map[string]float64
}

// Registry holds the metrics that an experiment file can name.
var Registry = option.NewRegistry[Metric]("metric")

// Register makes m available to experiment files, with an optional description. It panics if the name is taken.
func Register(name string, m Metric, description ...string) {
	Registry.Register(name, m, description...)
}

func init() {
	const positiveOrMacro = ": of the positive class of two, or else the macro average over classes or labels."
	const overTargets = "; with several targets, the unweighted mean over them."
	Register("auroc", AUROC{}, "Area under the ROC curve; for multi-class or multi-label data, the one-vs-rest macro average.")
	Register("auprc", AUPRC{}, "Average precision"+positiveOrMacro)
	Register("f1", F1{}, "Harmonic mean of precision and recall"+positiveOrMacro)
	Register("precision", Precision{}, "Fraction of a class's predictions that are correct"+positiveOrMacro)
	Register("recall", Recall{}, "Fraction of a class's examples that are predicted correctly"+positiveOrMacro)
	Register("balanced-accuracy", BalancedAccuracy{}, "Unweighted mean of the classes' recall; for multi-label data, the mean of that over labels.")
	Register("class-accuracy", ClassAccuracy{}, "Recall of each class, or accuracy of each label, not averaged.")
	Register("dice", Dice{}, "Dice coefficient over all positions"+positiveOrMacro)
	Register("iou", IoU{}, "Intersection over union over all positions"+positiveOrMacro)
	Register("top-5-accuracy", Top5Accuracy{}, "Fraction of labels that are among the five classes with the largest logits.")
	Register("perplexity", Perplexity{}, "Exponential of the mean cross-entropy.")
	Register("concordance", Concordance{}, "Harrell's concordance index of predicted risks, for censored times.")
	Register("mae", MAE{}, "Mean absolute error"+overTargets)
	Register("rmse", RMSE{}, "Root mean squared error"+overTargets)
	Register("r2", R2{}, "Coefficient of determination"+overTargets)
}

// Check returns the error of m's own Check method, if it has one, so that a run can be rejected before it trains.
func Check(m Metric, kind Kind) error {
	checker, ok := m.(interface{ Check(Kind) error })
	if !ok {
		return nil
	}
	err := checker.Check(kind)
	if name, ok := Registry.NameOf(m); ok && err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return err
}

// classification is embedded in the metrics that need labels to be classes.
type classification struct{}

// Check rejects regression.
func (classification) Check(kind Kind) error {
	if !kind.IsClassification() {
		return errors.New("the labels are real values, and this metric needs classes; remove it, or use a classification loss")
	}
	return nil
}

// positiveClass is embedded in the metrics that describe one of two classes.
type positiveClass struct{ classification }

func (positiveClass) needsPositiveClass() {}

// NeedsPositiveClass reports whether m is a built-in metric whose value depends on which of two classes is the positive one.
func NeedsPositiveClass(m Metric) bool {
	_, ok := m.(interface{ needsPositiveClass() })
	return ok
}

// regression is embedded in the metrics that need labels to be real values.
type regression struct{}

// Check rejects classification.
func (regression) Check(kind Kind) error {
	if kind != Values {
		return errors.New("this metric needs a regression loss; remove it, or set train.loss: mse")
	}
	return nil
}

// A mean averages the terms that are defined.
type mean struct {
	sum float64
	n   int
}

func (m *mean) add(term float64, defined bool) {
	if defined {
		m.sum += term
		m.n++
	}
}

func (m mean) value() (float64, bool) { return ratio(m.sum, m.n) }

// asMetric returns the mean as the only value of a metric, or nil if it has no term.
func (m mean) asMetric(key string) map[string]float64 {
	if v, ok := m.value(); ok {
		return map[string]float64{key: v}
	}
	return nil
}

func ratio[T int | float64](part T, whole int) (value float64, defined bool) {
	if whole == 0 {
		return 0, false
	}
	return float64(part) / float64(whole), true
}

// A Distribution summarizes per-client accuracy, as a measure of fairness. All clients have equal weight.
type Distribution struct {
	Mean     float64
	Variance float64 // divided by N
	Worst10  float64 // the mean of the lowest ⌈N/10⌉
	Best10   float64 // the mean of the highest ⌈N/10⌉
}

// Summarize summarizes the clients' accuracies, which it does not change. With no client it returns false.
func Summarize(accuracies []float64) (Distribution, bool) {
	n := len(accuracies)
	if n == 0 {
		return Distribution{}, false
	}
	sorted := slices.Sorted(slices.Values(accuracies)) // so that the result is bitwise independent of the clients' order
	tenth := (n + 9) / 10
	d := Distribution{Mean: average(sorted), Worst10: average(sorted[:tenth]), Best10: average(sorted[n-tenth:])}
	for i, a := range sorted {
		sorted[i] = (a - d.Mean) * (a - d.Mean)
	}
	d.Variance = average(sorted)
	return d, true
}

func average(values []float64) float64 {
	sum := 0.0
	for _, v := range values {
		sum += v
	}
	return sum / float64(len(values))
}
