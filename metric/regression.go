package metric

import "math"

// MAE is the mean absolute error. With several targets it is the unweighted mean over them.
type MAE struct{ regression }

// RMSE is the root of the mean squared error. With several targets it is the unweighted mean of their roots.
type RMSE struct{ regression }

// R2 is 1 minus the mean squared error over the variance of the evaluated examples' targets. With several targets it is
// the unweighted mean over them. It needs two examples. A constant target counts 1 if it is predicted exactly, and
// otherwise 0.
type R2 struct{ regression }

// Measure returns "mae".
func (m MAE) Measure(p Predictions) map[string]float64 { return measureByTotals(m, p) }

// Measure returns "rmse".
func (m RMSE) Measure(p Predictions) map[string]float64 { return measureByTotals(m, p) }

// Measure returns "r2".
func (m R2) Measure(p Predictions) map[string]float64 { return measureByTotals(m, p) }

func (MAE) measureTotals(t *Totals, _ []string) map[string]float64 {
	var m mean
	for _, r := range t.Targets {
		m.add(ratio(r.Absolute, t.RowCount))
	}
	return m.asMetric("mae")
}

func (RMSE) measureTotals(t *Totals, _ []string) map[string]float64 {
	var m mean
	for _, r := range t.Targets {
		meanSquare, defined := ratio(r.Squared, t.RowCount)
		m.add(math.Sqrt(meanSquare), defined)
	}
	return m.asMetric("rmse")
}

func (R2) measureTotals(t *Totals, _ []string) map[string]float64 {
	var m mean
	for _, r := range t.Targets {
		score := float64(boolToInt(r.Squared == 0))
		if r.LabelSquares > 0 {
			score = 1 - r.Squared/r.LabelSquares
		}
		m.add(score, t.RowCount > 1)
	}
	return m.asMetric("r2")
}

// residuals are the sums for one target.
type residuals struct {
	Absolute, Squared float64 // of the errors
	LabelMean         float64
	LabelSquares      float64 // of the deviations from LabelMean, which do not cancel as raw squares would
}

// merge adds the sums of otherCount rows to those of rowCount rows, by the update of Chan, Golub and LeVeque.
func (r *residuals) merge(rowCount int, other residuals, otherCount int) {
	difference, fraction := other.LabelMean-r.LabelMean, float64(otherCount)/float64(rowCount+otherCount)
	r.Absolute += other.Absolute
	r.Squared += other.Squared
	r.LabelMean += difference * fraction
	r.LabelSquares += other.LabelSquares + difference*difference*fraction*float64(rowCount)
}

func sumResiduals(p Predictions) []residuals {
	targets := make([]residuals, p.Width)
	for i, label := range p.Labels {
		residual := float64(p.Outputs[i]) - float64(label)
		targets[i%p.Width].merge(i/p.Width, residuals{math.Abs(residual), residual * residual, float64(label), 0}, 1)
	}
	return targets
}
