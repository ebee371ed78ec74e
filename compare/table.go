package compare

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/starling/starling/internal/eval"
	"github.com/starling/starling/sweep"
)

// A Table has a line for each [Row].
type Table struct {
	Columns []Column
	Notes   []string // footnotes on the method and on missing results

	// Plain stops Markdown and LaTeX from setting the best results in bold.
	Plain bool
	// Math leaves the parts of a row's name between dollar signs unescaped in Markdown and LaTeX.
	Math bool

	marginSuffix string // of a margin's column in CSV
}

// A Column has a cell for each row.
type Column struct {
	Key     string // its name in CSV
	Title   string // its display name; if empty, the column is only in CSV
	Numeric bool
	Cells   []Cell
}

// A Cell is text or, in a numeric column, an estimate and the text that shows it.
type Cell struct {
	Estimate
	Text       string
	MarginText string // the margin, if it is shown
	IsBest     bool   // among the rows that it is compared with
}

func (c Cell) String() string {
	if c.MarginText == "" {
		return c.Text
	}
	return c.Text + " ± " + c.MarginText
}

const placeholder = "–"

func newTextCell(text string) Cell {
	return Cell{Estimate: Estimate{math.NaN(), math.NaN()}, Text: text}
}

// Table returns the comparison as a table. It omits the columns that apply to no row.
func (c *Comparison) Table() *Table {
	t := &Table{Notes: c.listFootnotes(), marginSuffix: "_ci95"}
	if c.StandardDeviation {
		t.marginSuffix = "_sd"
	}
	if c.pivot != nil {
		t.Columns = c.newPivotColumns()
	} else {
		t.Columns = c.newColumns()
	}
	return t
}

func (c *Comparison) newColumns() []Column {
	metric := c.Metrics[0]
	columns := []Column{
		c.newTextColumn("name", "Method", func(row *Row) string { return row.Name }),
		c.newTextColumn("model", "Model", func(row *Row) string { return Model(row.Key(metric)) }),
		c.newTextColumn("tuned", "", func(row *Row) string { return joinSettings(row.tuned) }),
		c.newTextColumn("baseline", "", func(row *Row) string { return cmp.Or(row.Baseline, &Row{}).Name }),
		c.newTextColumn("status", "", (*Row).status),
	}
	for i, m := range c.Metrics {
		column := c.newMetricColumn(m)
		markBest(m, c.Rows, column.Cells, func(a, b *Row) bool { return cmp.Or(a.Baseline, a) == cmp.Or(b.Baseline, b) })
		columns = append(columns, column)
		if i == 0 && slices.ContainsFunc(c.Rows, func(row *Row) bool { return row.Baseline != nil }) {
			columns = append(columns, c.newNumericColumn("difference", "Difference", c.newDifferenceCell))
		}
	}
	columns = append(columns, c.newFairnessColumns()...)
	columns = append(columns,
		c.newNumericColumn("bytes", "Traffic", func(row *Row) Cell { return row.newCell(bytesFormat, getFinalValue(Bytes)).withoutMargin() }),
		c.newNumericColumn("seconds", "Simulated time", func(row *Row) Cell { return row.newCell(durationFormat, getFinalValue(Clock)).withoutMargin() }),
		c.newNumericColumn("epsilon", "ε", (*Row).newEpsilonCell))
	if c.Target != nil {
		goal := " to " + fmt.Sprint(*c.Target)
		if IsFraction(metric) {
			goal = fmt.Sprintf(" to %.6g%%", 100**c.Target)
		}
		columns = append(columns,
			c.newCostColumn("rounds_to_target", "Rounds"+goal, "round", integerFormat),
			c.newCostColumn("bytes_to_target", "Traffic"+goal, Bytes, bytesFormat),
			c.newCostColumn("seconds_to_target", "Time"+goal, Clock, durationFormat))
	}
	columns = append(columns,
		c.newNumericColumn("seeds", "Seeds", (*Row).newSeedCountCell),
		c.newNumericColumn("round", "Round", func(row *Row) Cell { return row.newCell(integerFormat, getFinalValue("round")).withoutMargin() }))
	applies := func(col Column) bool {
		return slices.ContainsFunc(col.Cells, func(cell Cell) bool { return cell.Text != placeholder && cell.Text != "" })
	}
	return filter(columns, applies)
}

// markBest marks each cell that is the best among those of its peers, or is shown as the same number. rows has each
// cell's row, or nil.
func markBest(metric string, rows []*Row, cells []Cell, arePeers func(a, b *Row) bool) {
	for i, row := range rows {
		if math.IsNaN(cells[i].Mean) {
			continue
		}
		if _, err := eval.GetBuiltinGoal(row.Key(metric)); err != nil { // it is unknown which way is better
			continue
		}
		direction, peerCount, isBeaten := getDirection(row.Key(metric)), 0, false
		for j, other := range rows {
			if j != i && !math.IsNaN(cells[j].Mean) && arePeers(row, other) && areComparable(metric, row, other) {
				peerCount++
				isBeaten = isBeaten || direction*(cells[j].Mean-cells[i].Mean) > 0 && cells[j].Text != cells[i].Text
			}
		}
		cells[i].IsBest = peerCount > 0 && !isBeaten
	}
}

// areComparable reports whether a metric measures the same thing in two rows.
func areComparable(metric string, a, b *Row) bool {
	differs := func(key string) bool { return a.getIdentity()[key] != b.getIdentity()[key] }
	key := a.Key(metric)
	return (Model(key) != "central" || !differs("data.central")) && (!strings.HasSuffix(key, ".loss") || !differs("train.loss.name"))
}

func (c *Comparison) newNumericColumn(key, title string, of func(*Row) Cell) Column {
	col := Column{Key: key, Title: title, Numeric: true}
	for _, row := range c.Rows {
		col.Cells = append(col.Cells, of(row))
	}
	return col
}

func (c *Comparison) newTextColumn(key, title string, of func(*Row) string) Column {
	col := c.newNumericColumn(key, title, func(row *Row) Cell { return newTextCell(of(row)) })
	col.Numeric = false
	return col
}

func (c *Comparison) newMetricColumn(metric string) Column {
	return c.newNumericColumn(metric, Title(metric), func(row *Row) Cell {
		switch diverged := len(filter(row.selectedRuns, isDiverged)); {
		case len(row.listResultRuns()) > 0 || metric != c.Metrics[0]:
		case diverged > 0 && diverged < len(row.selectedRuns):
			return newTextCell(fmt.Sprintf("%d of %d diverged", diverged, len(row.selectedRuns)))
		default:
			return newTextCell(row.status())
		}
		key := row.Key(metric)
		return row.newCell(getNumberFormat(metric), func(r *Run) float64 { return r.meanOverLast(c.Last, key) })
	})
}

func getFinalValue(key string) func(*Run) float64 {
	return func(r *Run) float64 { return r.meanOverLast(1, key) }
}

func (row *Row) newCell(s numberFormat, of func(*Run) float64) Cell {
	return s.newCell(row.estimate(row.listResultRuns(), of))
}

func (c Cell) withoutMargin() Cell {
	c.MarginText = ""
	return c
}

// newFairnessColumns returns columns on the distribution over clients of the accuracy of the first metric's model.
func (c *Comparison) newFairnessColumns() []Column {
	getSiblingKey := func(row *Row, name string) string {
		key := row.Key(c.Metrics[0])
		return key[:strings.LastIndexByte(key, '.')+1] + name
	}
	return []Column{
		c.newNumericColumn("worst_tenth", "Worst tenth (%)", func(row *Row) Cell {
			return row.newCell(percentFormat, func(r *Run) float64 { return r.meanOverLast(c.Last, getSiblingKey(row, "accuracy_worst10")) })
		}),
		c.newNumericColumn("client_deviation", "Client s.d. (%)", func(row *Row) Cell {
			return row.newCell(percentFormat, func(r *Run) float64 {
				return math.Sqrt(r.meanOverLast(c.Last, getSiblingKey(row, "accuracy_variance")))
			})
		}),
	}
}

// newDifferenceCell subtracts the baseline seed by seed, which removes the variance that both share.
func (c *Comparison) newDifferenceCell(row *Row) Cell {
	if row.Baseline == nil {
		if slices.ContainsFunc(c.Rows, func(other *Row) bool { return other.Baseline == row }) {
			return newTextCell("baseline")
		}
		return newTextCell(placeholder)
	}
	rowKey, baselineKey := row.Key(c.Metrics[0]), row.Baseline.Key(c.Metrics[0])
	if !areComparable(c.Metrics[0], row, row.Baseline) {
		return newTextCell(placeholder)
	}
	var differences []float64
	for _, r := range filter(row.listResultRuns(), isFinished) {
		for _, base := range filter(row.Baseline.listResultRuns(), isFinished) {
			if r.Settings["seed"] == base.Settings["seed"] {
				differences = append(differences, r.meanOverLast(c.Last, rowKey)-base.meanOverLast(c.Last, baselineKey))
			}
		}
	}
	cell := getNumberFormat(c.Metrics[0]).newCell((&Estimator{StandardDeviation: c.StandardDeviation}).Of(differences))
	if cell.Mean > 0 {
		cell.Text = "+" + cell.Text
	}
	return cell
}

// newCostColumn returns a column with the value of key in the first round that reaches the target. It has no mean unless every
// seed reaches the target, since that would be biased.
func (c *Comparison) newCostColumn(name, title, key string, s numberFormat) Column {
	return c.newNumericColumn(name, title, func(row *Row) Cell {
		metric, runs := row.Key(c.Metrics[0]), row.listResultRuns()
		findTargetIndex := func(r *Run) int {
			return slices.IndexFunc(r.Curves[metric], func(v float64) bool { return getDirection(metric)*(v-*c.Target) >= 0 })
		}
		switch reached := len(filter(runs, func(r *Run) bool { return findTargetIndex(r) >= 0 })); {
		case metric == "" || len(runs) == 0 || slices.ContainsFunc(runs, func(r *Run) bool { return r.Curves[key] == nil }):
			return newTextCell(placeholder)
		case reached == 0:
			return newTextCell("not reached")
		case reached < len(runs):
			return newTextCell(fmt.Sprintf("%d of %d seeds", reached, len(runs)))
		}
		return row.newCell(s, func(r *Run) float64 { return r.Curves[key][findTargetIndex(r)] })
	})
}

// newEpsilonCell rounds up, since epsilon is an upper bound.
func (row *Row) newEpsilonCell() Cell {
	bound, _ := row.getGuarantee()
	if math.IsNaN(bound) {
		return newTextCell(placeholder)
	}
	return Cell{Estimate: Estimate{bound, math.NaN()}, Text: fmt.Sprintf("%.2f", math.Ceil(100*bound)/100)}
}

// getGuarantee returns the epsilon and delta of the row's result; epsilon is NaN if it has none. They are the largest
// of the seeds' or, since a tuned result depends on every run that was tried, the sums over all those runs.
func (row *Row) getGuarantee() (epsilon, delta float64) {
	tuned, runs := len(row.candidates) > 1, row.listResultRuns()
	if len(runs) == 0 || tuned && row.split != "central" {
		return math.NaN(), 0
	}
	if tuned {
		runs = filter(row.listAllRuns(), func(r *Run) bool { return r.Rounds() != nil })
	}
	for _, r := range runs {
		if tuned {
			epsilon, delta = epsilon+r.meanOverLast(1, Epsilon), delta+r.meanOverLast(1, "privacy.delta")
		} else {
			epsilon, delta = max(epsilon, r.meanOverLast(1, Epsilon)), max(delta, r.meanOverLast(1, "privacy.delta"))
		}
	}
	return epsilon, delta
}

func (row *Row) newSeedCountCell() Cell {
	n := len(filter(row.Runs, func(r *Run) bool { return !isDiverged(r) }))
	cell := integerFormat.newCell(Estimate{float64(n), math.NaN()})
	if n < len(row.selectedRuns) {
		cell.Text += fmt.Sprint(" of ", len(row.selectedRuns))
	}
	return cell
}

func (row *Row) status() string {
	switch {
	case row.HasDiverged():
		return "diverged"
	case len(filter(row.selectedRuns, isFinished)) < len(row.selectedRuns):
		return "unfinished"
	default:
		return "finished"
	}
}

func joinSettings(settings []sweep.Setting) string {
	var words []string
	for _, s := range settings {
		words = append(words, s.String())
	}
	return strings.Join(words, ", ")
}
