// Package compare reads the directories of runs and sweeps, and compares them in a table.
//
// Runs that differ only in their seed form one [Row], whose metrics are means with 95% confidence intervals. If a
// sweep has tuned a key, the row has the best value on validation data or, with privacy, on central data.
package compare

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/starling/starling"
)

// Options select what to compare. All are optional.
type Options struct {
	// Metrics are keys of metrics.jsonl, or their abbreviations as in [Row.Key]. The difference and the target
	// refer to the first. The default is accuracy or, without classes, loss.
	Metrics []string
	// Last is the number of final rounds over which a run's metrics are averaged. The default is 1.
	Last int
	// Baseline is the name of a row or an arm, or a varied value. The default is the first of the rows that have the
	// same data or, with arms, the same varied values.
	Baseline string
	// Target is a value of the first metric, for the rounds, bytes and simulated time needed to reach it.
	Target *float64

	// StandardDeviation makes each margin the standard deviation over seeds, instead of half a confidence interval.
	StandardDeviation bool
	// BestRound takes each run's metrics from its best round on validation data, instead of its last rounds.
	BestRound bool
	// Trials gives each combination of tuned values its own row, instead of selecting the best.
	Trials bool
	// Pivot is a key that the runs vary, or its last parts. The table then has a column for each of its values.
	Pivot string
}

// A Comparison is a set of runs, grouped into rows.
type Comparison struct {
	Options // with their defaults filled in
	Rows    []*Row

	pivot *pivot // nil without Options.Pivot
}

// Read reads runs, sweeps and their parent directories, finished or not. An error is a [*starling.InputError].
func Read(dirs []string, o Options) (*Comparison, error) {
	rows, err := findRows(dirs)
	if err == nil && o.Trials {
		rows, err = splitCandidates(rows)
	}
	if err == nil && o.BestRound {
		err = selectBestRounds(rows, o)
	}
	if err != nil {
		return nil, &starling.InputError{Err: err}
	}
	o.Last = max(o.Last, 1)
	for _, row := range rows {
		row.isDeviation = o.StandardDeviation
		row.selectCandidate(o.Last)
	}
	assignNames(rows)
	c := &Comparison{Options: o, Rows: rows}
	for _, step := range []func() error{c.checkData, c.resolveMetrics, c.checkTarget, c.assignBaselines, c.resolvePivot} {
		if err := step(); err != nil {
			return nil, &starling.InputError{Err: err}
		}
	}
	return c, nil
}

// listEvaluatedRows returns the rows that have an evaluated round.
func (c *Comparison) listEvaluatedRows() []*Row {
	return filter(c.Rows, func(row *Row) bool { return row.Runs != nil })
}

// Has reports whether any row has the metric.
func (c *Comparison) Has(metric string) bool {
	return slices.ContainsFunc(c.Rows, func(row *Row) bool { return row.Key(metric) != "" })
}

// IsPrivate reports whether any run has differential privacy, whose guarantee does not cover the comparison.
func (c *Comparison) IsPrivate() bool { return slices.ContainsFunc(c.Rows, (*Row).isPrivate) }

// Keys returns the keys of all the rows' curves, sorted.
func (c *Comparison) Keys() []string {
	keys := map[string][]float64{}
	for _, row := range c.Rows {
		for _, r := range row.Runs {
			maps.Copy(keys, r.Curves)
		}
	}
	return slices.Sorted(maps.Keys(keys))
}

func (c *Comparison) resolveMetrics() error {
	rows := c.listEvaluatedRows()
	if len(c.Metrics) > 0 {
		for _, metric := range c.Metrics {
			if len(rows) > 0 && !c.Has(metric) {
				return fmt.Errorf("no run has the metric %q; they have %s", metric, strings.Join(c.Keys(), ", "))
			}
		}
		return nil
	}
	c.Metrics = []string{"accuracy"}
	switch without := filter(rows, func(row *Row) bool { return row.Key("accuracy") == "" }); {
	case len(without) == 0:
	case len(without) == len(rows):
		c.Metrics = []string{"loss"}
	default:
		return fmt.Errorf("%s cannot be compared with the others: they have an accuracy, and it has none; name a metric that all have", without[0].Name)
	}
	return nil
}

func (c *Comparison) checkTarget() error {
	if t := c.Target; t != nil && IsFraction(c.Metrics[0]) && !(0 <= *t && *t <= 1) {
		return fmt.Errorf("the target is %v, but %s ranges from 0 to 1; write 80%% as 0.8", *t, c.Metrics[0])
	}
	return nil
}

// assignBaselines assigns each row the baseline of its group or, if only one row matches c.Baseline, that row.
func (c *Comparison) assignBaselines() error {
	baselines := map[string]*Row{}
	named := filter(c.Rows, func(row *Row) bool { return c.Baseline == "" || row.matchesName(c.Baseline) })
	if len(named) == 0 && len(c.Rows) > 0 {
		var names []string
		for _, row := range c.Rows {
			names = append(names, fmt.Sprintf("%q", row.Name))
		}
		return fmt.Errorf("there is no baseline %q; the rows are %s", c.Baseline, strings.Join(names, ", "))
	}
	for _, row := range slices.Backward(named) {
		baselines[row.getBaselineGroup()] = row
	}
	for _, row := range c.Rows {
		baseline := baselines[row.getBaselineGroup()]
		if len(named) == 1 {
			baseline = named[0]
		}
		if baseline != nil && baseline != row && findDatasetDifference(row, baseline) == "" {
			row.Baseline = baseline
		}
	}
	return nil
}

func (row *Row) matchesName(name string) bool {
	names := []string{row.Name, row.arm}
	for _, s := range row.varied {
		names = append(names, s.String(), abbreviateSetting(s))
	}
	return slices.Contains(names, name) || row.standalone && filepath.Clean(name) == filepath.Clean(row.dir)
}
