package compare

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"gonum.org/v1/gonum/stat"
	"gonum.org/v1/gonum/stat/distuv"

	"github.com/starling/starling/fl"
	"github.com/starling/starling/sweep"
)

// A Row is one method: runs that differ only in their seed.
type Row struct {
	Name     string
	Baseline *Row // nil if it has none, or is one

	// Runs are those that its metrics come from: the finished ones or, if there are none, those in progress. If any has
	// diverged, they are all runs with an evaluated round.
	Runs []*Run

	selectedRuns    []*Run // of the selected candidate
	tuned           []sweep.Setting
	candidates      []candidate
	selectionMetric string // the metric by which a candidate was selected
	split           string // the split of that metric: "validation" or "central"

	isDeviation bool // its margins are standard deviations

	dir        string
	standalone bool // not part of a sweep
	arm        string
	varied     []sweep.Setting
}

// A candidate is one combination of tuned values.
type candidate struct {
	tuned []sweep.Setting
	runs  []*Run
}

func (c candidate) listCountedRuns() []*Run {
	runs := filter(c.runs, isFinished)
	if len(runs) == 0 || slices.ContainsFunc(c.runs, isDiverged) {
		runs = filter(c.runs, func(r *Run) bool { return r.Rounds() != nil })
	}
	if len(runs) == 0 {
		return nil
	}
	return runs
}

// listAllRuns returns the runs of all the row's candidates.
func (row *Row) listAllRuns() (runs []*Run) {
	for _, c := range row.candidates {
		runs = append(runs, c.runs...)
	}
	return runs
}

func (row *Row) isPrivate() bool { return slices.ContainsFunc(row.listAllRuns(), (*Run).isPrivate) }

// HasDiverged reports whether any of the row's seeds has diverged. The row then has no metrics, since those of the other
// seeds would be biased.
func (row *Row) HasDiverged() bool { return slices.ContainsFunc(row.selectedRuns, isDiverged) }

func filter[T any](all []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(all), func(x T) bool { return !keep(x) })
}

func isDiverged(r *Run) bool { return r.Failure != "" }
func isFinished(r *Run) bool { return r.Finished }

// selectCandidate selects the candidate with the best mean on validation data or, with privacy, on central data, among those with
// the fewest diverged seeds and then the most finished ones.
func (row *Row) selectCandidate(last int) {
	if row.split = "validation"; row.isPrivate() && resolveKey(row.listAllRuns(), "central.loss") != "" {
		row.split = "central"
	}
	getMetric := func(c candidate) string {
		if row.selectionMetric == "" && resolveKey(c.listCountedRuns(), row.split+".accuracy") == "" {
			return "loss"
		}
		return cmp.Or(row.selectionMetric, "accuracy")
	}
	getObjective := func(c candidate) float64 {
		runs := c.listCountedRuns()
		key := resolveKey(runs, row.split+"."+getMetric(c))
		return getDirection(key) * row.estimate(runs, func(r *Run) float64 { return r.meanOverLast(last, key) }).Mean
	}
	best := slices.MaxFunc(row.candidates, func(a, b candidate) int {
		return cmp.Or(
			len(filter(b.runs, isDiverged))-len(filter(a.runs, isDiverged)),
			len(filter(a.runs, isFinished))-len(filter(b.runs, isFinished)),
			cmp.Compare(getObjective(a), getObjective(b))) // NaN sorts first
	})
	row.selectedRuns, row.tuned, row.Runs, row.selectionMetric = best.runs, best.tuned, best.listCountedRuns(), getMetric(best)
	if row.HasDiverged() { // then every candidate has, and none is selected
		row.tuned = nil
	}
}

// getDirection returns 1 for a metric that is maximized, and otherwise -1.
func getDirection(key string) float64 {
	if fl.Goal(key) == "min" {
		return -1
	}
	return 1
}

// Key returns the key of metrics.jsonl that a metric abbreviates in this row, or "". A metric that names no model, as
// accuracy and validation.loss do, refers to the personalized models, or else the global model, or else the central test set.
func (row *Row) Key(metric string) string { return resolveKey(row.Runs, metric) }

func resolveKey(runs []*Run, metric string) string {
	cut := strings.LastIndexByte(metric, '.') + 1
	for _, model := range []string{"", "personal.", "shared.", "central."} {
		key := metric[:cut] + model + metric[cut:]
		if slices.ContainsFunc(runs, func(r *Run) bool { return r.Curves[key] != nil }) {
			return key
		}
	}
	return ""
}

// Model returns which of "personal", "shared" and "central" a key refers to, or "".
func Model(key string) string {
	for part := range strings.SplitSeq(key, ".") {
		if part == "personal" || part == "shared" || part == "central" {
			return part
		}
	}
	return ""
}

// Settings returns the configuration of the row's first run that has started, or nil.
func (row *Row) Settings() map[string]string { return row.getFirstRun().Settings }

// getFirstRun returns the row's first run that has started, or an empty one.
func (row *Row) getFirstRun() *Run {
	for _, r := range row.selectedRuns {
		if r.Settings != nil {
			return r
		}
	}
	return new(Run)
}

// listResultRuns returns the runs whose last round counts as a result.
func (row *Row) listResultRuns() []*Run {
	if row.HasDiverged() {
		return nil
	}
	return row.Runs
}

// An Estimate is a mean over seeds. Margin is half its 95% confidence interval, or else the seeds' standard deviation.
// An unknown value, such as the margin of one seed, is NaN.
type Estimate struct{ Mean, Margin float64 }

// An Estimator computes confidence intervals from Student's t distribution, and caches the last quantile.
type Estimator struct {
	StandardDeviation bool // the margin is the sample standard deviation instead

	n int
	t float64
}

// Of returns the estimate from one value for each seed.
func (e *Estimator) Of(values []float64) Estimate {
	switch len(values) {
	case 0:
		return Estimate{math.NaN(), math.NaN()}
	case 1:
		return Estimate{values[0], math.NaN()}
	}
	mean, deviation := stat.MeanStdDev(values, nil)
	if e.StandardDeviation {
		return Estimate{mean, deviation}
	}
	if e.n != len(values) {
		e.n, e.t = len(values), distuv.StudentsT{Sigma: 1, Nu: float64(len(values) - 1)}.Quantile(0.975)
	}
	return Estimate{mean, e.t * stat.StdErr(deviation, float64(e.n))}
}

func (row *Row) estimate(runs []*Run, of func(*Run) float64) Estimate {
	var values []float64
	for _, r := range runs {
		values = append(values, of(r))
	}
	return (&Estimator{StandardDeviation: row.isDeviation}).Of(values)
}
