package bridge

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/starling/starling/compare"
	"github.com/starling/starling/internal/storage/rundir"
	"github.com/starling/starling/report"
)

// A runDescription is a run's row of a DataFrame. Each of its metrics has a blob of float64 values.
type runDescription struct {
	Directory string            `json:"directory"`
	Arm       string            `json:"arm"`
	Status    string            `json:"status"`
	Settings  map[string]string `json:"settings"` // those that distinguish it
	Metrics   []string          `json:"metrics"`
}

// loadRuns returns the runs in the given directories, with the metrics of every evaluated round or of the last.
func (s *session) loadRuns(r request) packet {
	arguments := decodeBody[struct {
		Directories []string `json:"directories"`
		AllRounds   bool     `json:"all_rounds"`
	}](r.packet)
	runs := must(compare.ReadRuns(arguments.Directories))
	differingKeys := listDifferingKeys(runs)
	var blobs blobList
	descriptions := make([]runDescription, len(runs))
	for i, run := range runs {
		d := runDescription{Directory: run.Dir, Status: describeStatus(run), Settings: map[string]string{"seed": run.Settings["seed"]}}
		if t := run.Trial; t != nil {
			d.Arm, d.Settings["seed"] = t.Arm, strconv.FormatUint(t.Seed, 10)
			for _, setting := range slices.Concat(t.Vary, t.Tune) {
				d.Settings[setting.Key] = setting.Value
			}
		}
		for _, key := range differingKeys {
			d.Settings[key] = cmp.Or(d.Settings[key], run.Settings[key])
		}
		d.Metrics = slices.Sorted(maps.Keys(run.Curves))
		for _, key := range d.Metrics {
			values := run.Curves[key]
			if !arguments.AllRounds {
				values = values[len(values)-1:]
			}
			blobs.add(viewAsBytes(values))
		}
		descriptions[i] = d
	}
	return newPacket("", descriptions, blobs)
}

// listDifferingKeys returns the keys in which the started runs differ, unless all are trials, whose sweep names them.
func listDifferingKeys(runs []*compare.Run) []string {
	if !slices.ContainsFunc(runs, func(run *compare.Run) bool { return run.Trial == nil }) {
		return nil
	}
	var settings []rundir.Settings
	for _, run := range runs {
		if run.Settings != nil {
			settings = append(settings, run.Settings)
		}
	}
	return slices.DeleteFunc(rundir.ListDifferingKeys(settings...), func(key string) bool { return key == "model.path" })
}

func describeStatus(run *compare.Run) string {
	switch {
	case run.Finished:
		return "finished"
	case run.Failure != "":
		return "diverged"
	default:
		return "unfinished"
	}
}

// compareRuns returns the table of the runs in the given directories, in CSV, and its footnotes.
func (s *session) compareRuns(r request) packet {
	arguments := decodeBody[struct {
		Directories []string        `json:"directories"`
		Options     compare.Options `json:"options"`
	}](r.packet)
	table := must(compare.Read(arguments.Directories, arguments.Options)).Table()
	var text strings.Builder
	panicOnError(table.Write(&text, "csv"))
	return newPacket("", map[string]any{"csv": text.String(), "notes": table.Notes}, nil)
}

// plotRun returns a run's first figures in SVG.
func (s *session) plotRun(r request) packet {
	const maxFigures = 3
	figures := must(report.Read([]string{decodeBody[string](r.packet)}, compare.Options{}))
	names := figures.Figures()
	var blobs blobList
	for _, name := range names[:min(len(names), maxFigures)] {
		var image bytes.Buffer
		panicOnError(figures.WriteFigure(&image, report.FigureOptions{Figure: name, Format: "svg"}))
		blobs.add(image.Bytes())
	}
	return newPacket("", nil, blobs)
}
