package compare

import (
	"math"
	"slices"
	"strconv"
	"strings"
)

// Keys of metrics.jsonl that have a dedicated column.
const (
	Clock   = "clock.seconds"
	Epsilon = "privacy.epsilon"
)

// IsFraction reports whether a metric ranges from 0 to 1, and is shown as a percentage.
func IsFraction(metric string) bool {
	name := metric[strings.LastIndexByte(metric, '.')+1:]
	return metric == LargestBranch || !strings.HasPrefix(metric, "logs.") && !strings.Contains(name, "variance") &&
		(strings.Contains(name, "accuracy") || strings.Contains(name, "success"))
}

// GetRange returns the least and the greatest value that a metric can have, which may be infinite.
func GetRange(metric string) (low, high float64) {
	name, _, _ := strings.Cut(metric[strings.LastIndexByte(metric, '.')+1:], "_")
	switch {
	case strings.HasPrefix(metric, "logs.") || strings.HasPrefix(metric, "rewards."):
		return math.Inf(-1), math.Inf(1)
	case IsFraction(metric) || slices.Contains(unitIntervalMetrics, name):
		return 0, 1
	case name == "r2":
		return math.Inf(-1), 1
	case name == "perplexity":
		return 1, math.Inf(1)
	}
	return 0, math.Inf(1)
}

var unitIntervalMetrics = []string{"auprc", "auroc", "concordance", "dice", "f1", "iou", "precision", "recall"}

// Title returns a metric's display name, with its unit.
func Title(metric string) string {
	title := strings.NewReplacer("accuracy_worst10", "accuracy of the worst tenth", "accuracy_best10", "accuracy of the best tenth",
		"train.", "training ", ".", " ", "_", " ").Replace(metric)
	if start := strings.LastIndexByte(title, ' ') + 1; slices.Contains([]string{"mae", "rmse", "r2"}, title[start:]) {
		title = title[:start] + strings.ToUpper(title[start:])
	}
	if title != "" && title[0] < 0x80 {
		title = strings.ToUpper(title[:1]) + title[1:]
	}
	if IsFraction(metric) {
		title += " (%)"
	}
	return title
}

// A Unit is a scale factor for display, with its symbol.
type Unit struct {
	Name string
	Size float64
}

// UnitOf returns the unit that suits a value of [Bytes] or [Clock].
func UnitOf(key string, value float64) Unit {
	units := []Unit{{"B", 1}, {"kB", 1e3}, {"MB", 1e6}, {"GB", 1e9}, {"TB", 1e12}}
	if key == Clock {
		units = []Unit{{"s", 1}, {"min", 60}, {"h", 3600}}
	}
	for _, u := range slices.Backward(units) {
		if math.Abs(value) >= u.Size {
			return u
		}
	}
	return units[0]
}

// A numberFormat returns the unit and the number of decimals for a value.
type numberFormat func(value float64) (u Unit, decimals int)

var (
	percentFormat  numberFormat = func(float64) (Unit, int) { return Unit{Size: 0.01}, 1 }
	integerFormat  numberFormat = func(float64) (Unit, int) { return Unit{Size: 1}, 0 }
	floatFormat    numberFormat = func(v float64) (Unit, int) { return Unit{Size: 1}, countDecimals(v, 4) }
	bytesFormat                 = newUnitFormat(Bytes)
	durationFormat              = newUnitFormat(Clock)
)

func newUnitFormat(key string) numberFormat {
	return func(v float64) (Unit, int) {
		u := UnitOf(key, v)
		return u, countDecimals(v/u.Size, 3)
	}
}

// countDecimals returns the number of decimals needed to show the given significant digits.
func countDecimals(value float64, digits int) int {
	if value == 0 {
		return 0
	}
	return min(max(digits-1-int(math.Floor(math.Log10(math.Abs(value)))), 0), 12)
}

func getNumberFormat(metric string) numberFormat {
	switch {
	case IsFraction(metric):
		return percentFormat
	case strings.HasPrefix(metric, Bytes):
		return bytesFormat
	default:
		return floatFormat
	}
}

func (s numberFormat) newCell(e Estimate) Cell {
	if math.IsNaN(e.Mean) {
		return newTextCell(placeholder)
	}
	u, decimals := s(e.Mean)
	show := func(v float64) string {
		format := byte('f')
		if math.Abs(v/u.Size) >= 1e9 { // such as the loss of a run about to diverge
			format, decimals = 'e', 2
		}
		return strings.TrimSpace(strconv.FormatFloat(v/u.Size, format, decimals, 64) + " " + u.Name)
	}
	cell := Cell{Estimate: e, Text: show(e.Mean)}
	if !math.IsNaN(e.Margin) {
		cell.MarginText = show(e.Margin)
	}
	return cell
}
