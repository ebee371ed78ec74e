package cli

import (
	"fmt"
	"io"

	"github.com/starling/starling"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/internal/progress"
)

// A display shows a command's progress.
type display struct {
	meter         *progress.Meter
	rounds        int
	lastEvaluated fl.Result // the last evaluated round

	cluster *starling.Cluster // nil without one
}

func newDisplay(w io.Writer) *display { return &display{meter: progress.New(w)} }

func (d *display) close() {
	if d.meter.Stop(); d.cluster != nil {
		d.cluster.Close()
		d.cluster = nil
	}
}

func (d *display) warn(text string) { d.meter.Println("note: " + text) }

func (d *display) options(workers int) starling.Options {
	return starling.Options{
		Workers: workers,
		Cluster: d.cluster,
		Note:    d.warn,
		Download: func(name string, size int64) io.WriteCloser {
			return &download{meter: d.meter, name: name, size: size}
		},
		Start: d.showStart,
		Round: d.showRound,
	}
}

func (d *display) showStart(dir string, sim *fl.Sim) {
	c, done := sim.Config(), sim.Totals().Rounds
	algorithm, _ := fl.Algorithms.NameOf(c.Algorithm)
	line := fmt.Sprintf("%s, %s model, %d clients, into %s", algorithm, starling.DescribeModels(sim), c.Data.Clients.Len(), dir)
	if done > 0 {
		line += fmt.Sprintf(", continuing after round %d", done)
	}
	d.meter.Println(line)
	if d.rounds = c.Rounds; done < d.rounds {
		d.showRound(fl.Result{Round: done})
	}
}

func (d *display) showRound(r fl.Result) {
	if r.Scored {
		d.lastEvaluated = r
	}
	d.meter.Update("rounds", int64(r.Round), int64(d.rounds), func() progress.Status {
		total := fmt.Sprint(d.rounds)
		return progress.Status{Count: fmt.Sprintf("round %*d/%s", len(total), r.Round, total), Detail: formatMainMetrics(d.lastEvaluated, r)}
	})
}

// formatMainMetrics formats the main metrics of the last evaluated round or, before there is one, the training loss of r.
func formatMainMetrics(lastEvaluated, r fl.Result) string {
	metrics := lastEvaluated.Main()
	if metrics == nil {
		metrics = lastEvaluated.Central
	}
	_, hasLoss := metrics["loss"]
	switch accuracy, ok := metrics["accuracy"]; {
	case ok:
		return fmt.Sprintf("accuracy %s  loss %s", formatPercent(accuracy), formatNumber(metrics["loss"]))
	case hasLoss:
		return "loss " + formatNumber(metrics["loss"])
	case r.Train != nil && r.Train.Loss != nil:
		return "training loss " + formatNumber(*r.Train.Loss)
	default:
		return ""
	}
}

func formatPercent(x float64) string { return fmt.Sprintf("%.1f%%", 100*x) }
func formatNumber(x float64) string  { return fmt.Sprintf("%#.4g", x) }

// A download counts the bytes that are written to it.
type download struct {
	meter      *progress.Meter
	name       string
	done, size int64
}

func (d *download) Write(p []byte) (int, error) {
	d.done += int64(len(p))
	d.meter.Update(d.name, d.done, d.size, func() progress.Status {
		detail := fmt.Sprintf("%.1f MB", float64(d.done)/1e6)
		if d.size > 0 {
			detail += fmt.Sprintf(" of %.1f", float64(d.size)/1e6)
		}
		return progress.Status{Count: d.name, Detail: detail}
	})
	return len(p), nil
}

func (d *download) Close() error {
	d.meter.Stop()
	return nil
}
