package report

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/starling/starling/compare"
)

// A curve is a metric to plot over the course of training.
type curve struct{ section, metric, title string }

// listCurves returns the metrics to plot, of those that the runs have.
func (r *Report) listCurves() []curve {
	var all []curve
	for _, metric := range r.Metrics {
		all = append(all, curve{learning, metric, ""})
	}
	all = append(all, []curve{
		{learning, "loss", "Test loss"},
		{learning, "train.loss", ""},
		{learning, "validation.accuracy", ""},
		{learning, "shared.accuracy", "Accuracy of the global model"},
		{learning, "central.accuracy", "Accuracy on the central test set"},
		{clients, "accuracy_worst10", ""},
		{clients, "unseen.accuracy", "Accuracy of held-out clients"},
		{privacy, compare.Epsilon, "Epsilon spent"},
		{privacy, "privacy.clip", "Clipping norm"},
		{attacks, "honest.accuracy", "Accuracy of honest clients"},
		{branches, compare.Branches, "Branches in use"},
		{branches, compare.LargestBranch, "Clients in the largest branch"},
	}...)
	for _, key := range slices.Backward(r.Keys()) {
		if strings.HasPrefix(key, "attack.") {
			all = append(all, curve{attacks, key, ""})
		}
	}
	var kept []curve
	for _, c := range all {
		repeats := func(earlier curve) bool {
			return !slices.ContainsFunc(r.Rows, func(row *compare.Row) bool {
				return row.Key(c.metric) != "" && row.Key(c.metric) != row.Key(earlier.metric)
			})
		}
		if r.Has(c.metric) && !slices.ContainsFunc(kept, repeats) {
			kept = append(kept, c)
		}
	}
	return kept
}

// A progressAxis is a horizontal axis that measures the progress of a run.
type progressAxis struct {
	axis
	key  string
	unit float64
}

func (r *Report) listProgressAxes() []progressAxis {
	all := []progressAxis{{axis{"round", "Round"}, "round", 1}}
	for _, c := range []progressAxis{
		{axis: axis{"time", "Simulated time"}, key: compare.Clock},
		{axis: axis{"bytes", "Traffic"}, key: compare.Bytes},
	} {
		maxValue := 0.0
		for _, row := range r.Rows {
			for _, run := range row.Runs {
				if values := run.Curves[c.key]; values != nil && values[len(values)-1] > maxValue {
					maxValue = values[len(values)-1]
				}
			}
		}
		if unit := compare.UnitOf(c.key, maxValue); maxValue > 0 {
			c.Label, c.unit = fmt.Sprintf("%s (%s)", c.Label, unit.Name), unit.Size
			all = append(all, c)
		}
	}
	return all
}

// plotCurve returns a curve's figure, with at most the given number of points in a line.
func (r *Report) plotCurve(c curve, axes []progressAxis, points int) *figure {
	label := compare.Title(c.metric)
	f := &figure{Name: c.metric, Title: strings.TrimSuffix(label, " (%)"), Y: label}
	if c.title != "" {
		f.Title, f.Y = c.title, c.title+strings.TrimPrefix(label, f.Title)
	}
	for _, a := range axes {
		f.X = append(f.X, a.axis)
	}
	for i, row := range r.Rows {
		key := row.Key(c.metric)
		if key == "" || row.HasDiverged() && !compare.IsFraction(key) { // its last losses would dominate the axis range
			continue
		}
		common := findCommonLines(row.Runs, key)
		if len(common) > points {
			f.Caption = fmt.Sprintf("At most %d evenly spaced rounds of each line are drawn.", points)
		}
		l := r.averageCurves(row.Runs, key, axes, downsample(common, points))
		l.Row, l.Name = i, r.lineName(row, c.metric)
		f.addLine(l, key)
	}
	return f
}

// lineName returns a line's label. It marks a diverged row, and otherwise names the model if the rows differ in it.
func (r *Report) lineName(row *compare.Row, metric string) string {
	name, model := compare.Printable(row.Name), compare.Model(row.Key(metric))
	if row.HasDiverged() {
		return name + " (diverged)"
	}
	if slices.ContainsFunc(r.Rows, func(other *compare.Row) bool {
		return other.Key(metric) != "" && compare.Model(other.Key(metric)) != model
	}) {
		return fmt.Sprintf("%s (%s)", name, model)
	}
	return name
}

// findCommonLines returns the lines of metrics.jsonl in which every run has the key, and is at the same round.
func findCommonLines(runs []*compare.Run, key string) (lines []int) {
	rounds, curves := make([][]float64, len(runs)), make([][]float64, len(runs))
	for i, run := range runs {
		rounds[i], curves[i] = run.Rounds(), run.Curves[key]
	}
	for n, round := range rounds[0] {
		everywhere := true
		for i, values := range curves {
			everywhere = everywhere && n < len(values) && rounds[i][n] == round && !math.IsNaN(values[n])
		}
		if everywhere {
			lines = append(lines, n)
		}
	}
	return lines
}

// averageCurves averages the runs round by round. Their bytes and times, which can differ, are averaged too.
func (r *Report) averageCurves(runs []*compare.Run, key string, axes []progressAxis, lines []int) line {
	l, values := line{X: make([]numbers, len(axes))}, make([]float64, len(runs))
	e := compare.Estimator{StandardDeviation: r.StandardDeviation}
	at := func(key string, n int) []float64 {
		for i, run := range runs {
			values[i] = run.Curves[key][n]
		}
		return values
	}
	for _, n := range lines {
		l.add(&e, at(key, n), scaleOf(key))
	}
	for i, c := range axes {
		if slices.ContainsFunc(runs, func(run *compare.Run) bool { return run.Curves[c.key] == nil }) {
			continue
		}
		for _, n := range lines {
			l.X[i] = append(l.X[i], e.Of(at(c.key, n)).Mean/c.unit)
		}
	}
	return l
}
