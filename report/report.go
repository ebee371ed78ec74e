// Package report plots runs and sweeps: as one self-contained HTML page, and as figures for a paper.
package report

import (
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/starling/starling"
	"github.com/starling/starling/compare"
)

// The sections of figures.
const (
	learning = "Learning"
	clients  = "Clients"
	privacy  = "Privacy"
	attacks  = "Attacks"
	branches = "Branches"
	rewards  = "Rewards"
)

// Long runs are downsampled, so that a page stays within a few megabytes.
const (
	maxNumbers = 800_000
	maxPoints  = 2000 // in a line
	minPoints  = 20
)

// A Report is a comparison with its figures.
type Report struct {
	*compare.Comparison
	title    string
	sections []section
}

type section struct {
	Title   string
	Figures []*figure
}

// Read creates a report of runs, sweeps and their parent directories, finished or not. An error is a [*starling.InputError].
func Read(dirs []string, o compare.Options) (*Report, error) {
	c, err := compare.Read(dirs, o)
	if err != nil {
		return nil, err
	}
	r := &Report{Comparison: c, title: titleOf(dirs)}
	if err := r.plotAll(); err != nil {
		return nil, &starling.InputError{Err: err}
	}
	return r, nil
}

func titleOf(dirs []string) string {
	const maxNames = 3
	var names []string
	for _, dir := range dirs[:min(len(dirs), maxNames)] {
		path, _ := filepath.Abs(dir)
		names = append(names, filepath.Base(path))
	}
	if len(dirs) > maxNames {
		names = append(names, "…")
	}
	return strings.Join(names, ", ")
}

func (r *Report) plotAll() error {
	testMetric, rewardFigures, err := r.plotDistributions()
	if err != nil {
		return err
	}
	partitions, err := r.plotPartitions()
	if err != nil {
		return err
	}
	figures := map[string][]*figure{clients: {testMetric}, rewards: rewardFigures}
	curves, axes := r.listCurves(), r.listProgressAxes()
	points := maxNumbers / max(1, len(curves)*len(r.Rows)*(len(axes)+2))
	for _, c := range curves {
		f := r.plotCurve(c, axes, min(max(points, minPoints), maxPoints))
		constant := !slices.ContainsFunc(f.Lines, func(l line) bool { return l.Low != l.High || l.Low != f.Lines[0].Low })
		if !constant || c.section == learning || compare.IsFraction(c.metric) { // a constant, such as a fixed clipping norm, is not plotted
			figures[c.section] = append(figures[c.section], f)
		}
	}
	figures[clients] = append(figures[clients], partitions...)
	for _, title := range []string{learning, clients, privacy, attacks, branches, rewards} {
		if drawn := slices.DeleteFunc(figures[title], func(f *figure) bool { return f.Lines == nil && f.Grid == nil }); len(drawn) > 0 {
			r.sections = append(r.sections, section{title, drawn})
		}
	}
	return nil
}

func (r *Report) figures() (all []*figure) {
	for _, s := range r.sections {
		all = append(all, s.Figures...)
	}
	return all
}

// Figures returns the names of the figures, in the page's order.
func (r *Report) Figures() (names []string) {
	for _, f := range r.figures() {
		names = append(names, f.Name)
	}
	return names
}

// WriteHTML writes the page.
func (r *Report) WriteHTML(w io.Writer) error { return r.writePage(w, false) }
