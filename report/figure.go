package report

import (
	"math"
	"slices"
	"strconv"

	"github.com/starling/starling/compare"
)

// A figure is drawn in the page by web/charts.js, and for papers by paper.go. It has either lines or a grid.
type figure struct {
	Name    string `json:"name"` // for --figure, and of its file
	Title   string `json:"title"`
	Caption string `json:"-"`

	X     []axis `json:"x"` // the choices; the first is the default
	Y     string `json:"y"`
	Lines []line `json:"lines,omitempty"`
	Grid  *grid  `json:"grid,omitempty"`
}

type axis struct {
	Name  string `json:"name"`
	Label string `json:"label"`
}

// A line is a row's mean over seeds, in a band of Y ± Margin.
type line struct {
	Row    int       `json:"row"`
	Name   string    `json:"name"`
	X      []numbers `json:"x"` // for each axis; empty if the row lacks it
	Y      numbers   `json:"y"`
	Margin numbers   `json:"margin,omitempty"`

	// The extent of the line and its band, which is cut off at the ends of the metric's range.
	Low  float64 `json:"low"`
	High float64 `json:"high"`
}

// A grid has a column for each client and a row for each label.
type grid struct {
	Clients   []string  `json:"clients"`
	Sizes     []int     `json:"sizes"`
	Labels    []string  `json:"labels"`
	Fractions []numbers `json:"shares"` // by client, then label
}

// numbers are written with six significant digits, and integers in full.
type numbers []float64

func (n numbers) MarshalJSON() ([]byte, error) {
	text := []byte{'['}
	for i, v := range n {
		if i > 0 {
			text = append(text, ',')
		}
		switch {
		case !isFinite(v):
			text = append(text, "null"...)
		case v == math.Trunc(v):
			text = strconv.AppendFloat(text, v, 'f', 0, 64)
		default:
			text = strconv.AppendFloat(text, v, 'g', 6, 64)
		}
	}
	return append(text, ']'), nil
}

func isFinite(v float64) bool { return !math.IsNaN(v) && !math.IsInf(v, 0) }

// add appends a point, given the seeds' values. Its caller appends to X.
func (l *line) add(e *compare.Estimator, values []float64, scale float64) {
	estimate := e.Of(values)
	l.Y = append(l.Y, scale*estimate.Mean)
	if len(values) > 1 {
		l.Margin = append(l.Margin, scale*estimate.Margin)
	}
}

// addLine adds a line of a metric to the figure, unless it has no point.
func (f *figure) addLine(l line, metric string) {
	if len(l.Y) == 0 {
		return
	}
	l.Low, l.High = slices.Min(l.Y), slices.Max(l.Y)
	least, greatest := compare.GetRange(metric)
	if least, greatest = least*scaleOf(metric), greatest*scaleOf(metric); l.Low < least || l.High > greatest { // a metric or loss of the user's own
		least, greatest = math.Inf(-1), math.Inf(1)
	}
	for i, margin := range l.Margin {
		if isFinite(margin) {
			l.Low, l.High = min(l.Low, max(l.Y[i]-margin, least)), max(l.High, min(l.Y[i]+margin, greatest))
		}
	}
	if isFinite(l.High - l.Low) {
		f.Lines = append(f.Lines, l)
	}
}

// scaleOf returns the factor that converts a metric to the unit in its [compare.Title].
func scaleOf(metric string) float64 {
	if compare.IsFraction(metric) {
		return 100
	}
	return 1
}

// downsample returns at most n evenly spaced elements, with the first and the last.
func downsample[T any](all []T, n int) []T {
	if len(all) <= n {
		return all
	}
	some := make([]T, n)
	for i := range some {
		some[i] = all[i*(len(all)-1)/(n-1)]
	}
	return some
}

// A lineStyle is the style of a row's lines. The Okabe-Ito colors are distinguishable with color blindness; dashes differ too.
type lineStyle struct {
	Light string    `json:"light"`
	Dark  string    `json:"dark"`
	Dash  []float64 `json:"dash"` // in line widths
}

func getLineStyle(row int) lineStyle {
	colors := [][2]string{
		{"#0072b2", "#56b4e9"}, {"#d55e00", "#f2843c"}, {"#009e73", "#2fc79b"}, {"#b8559a", "#e091c4"},
		{"#c48500", "#f0e442"}, {"#3a3f47", "#d5d9e0"}, {"#56b4e9", "#8a93ff"},
	}
	dashes := [][]float64{{}, {4, 1.5}, {1, 1.2}, {5, 1.2, 1, 1.2}, {2.2, 2.2}}
	c := colors[row%len(colors)]
	return lineStyle{c[0], c[1], dashes[row%len(dashes)]}
}
