package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/starling/starling"
	"github.com/starling/starling/compare"
	"github.com/starling/starling/internal/progress"
	"github.com/starling/starling/report"
	"github.com/starling/starling/sweep"
)

const maxSeeds = 10_000

func sweepCommand() *cobra.Command {
	var (
		out, file    string
		overrides    sweep.Overrides
		reuse, split bool

		seeds, workers, parallel = &positiveInt{limit: maxSeeds}, &positiveInt{limit: maxWorkers}, &positiveInt{limit: maxWorkers}
	)
	cmd := &cobra.Command{
		Use:   "sweep FILE --out DIR",
		Short: "Run a grid of hyperparameters and seeds, and compare the results",
		Long: `Run every combination of the varied values, the file's arms and the seeds, each in its own directory.

All trials are validated before any starts. The same command resumes an interrupted sweep, and runs only new trials.`,
		Example: `  starling sweep examples/sweeps/methods.yaml --out runs/methods
  starling sweep examples/demo.yaml --out runs/rates --vary train.optimizer.lr=0.01,0.1 --seeds 3`,
	}
	flags, assignments := cmd.Flags(), addExperimentArgs(cmd, 1)
	flags.StringVar(&out, "out", "", "the output `directory`, with a subdirectory for each trial")
	flags.StringArrayVar(&overrides.Vary, "vary", nil, "give a key several values: `key=a,b,c`")
	flags.Var(seeds, "seeds", "number of seeds for each setting, consecutive from the file's seed")
	flags.Var(workers, "workers", "total number of workers for all trials; results do not depend on it (default: one for each core)")
	flags.Var(parallel, "parallel", "maximum number of concurrent trials (default: one for each worker)")
	flags.BoolVar(&reuse, "reuse", false, "keep results from another build or kernel set")
	flags.StringVar(&file, "report", "", "afterwards, write the report to this `file`: .html, or for its first figure .svg, .pdf or .png")
	connect := addClusterFlag(cmd, "run the trials on a cluster's workers")
	flags.BoolVar(&split, "split", false, "with --cluster, keep each trial and its checkpoints local, and distribute its clients")
	writeTable, options := addFormatFlags(cmd), addComparisonFlags(cmd)
	_ = cmd.MarkFlagRequired("out")
	_ = cmd.MarkFlagDirname("out")
	_ = cmd.RegisterFlagCompletionFunc("vary", completeSetting)
	cmd.RunE = newAction(func(cmd *cobra.Command, args []string, d *display) error {
		if out == "" {
			return &starling.InputError{Err: errors.New("--out is empty; name a directory")}
		}
		if err := checkReportName(file); err != nil {
			return &starling.InputError{Err: err}
		}
		overrides.Set, overrides.Seeds = *assignments, seeds.value
		s, err := sweep.Load(args[0], overrides)
		if err != nil {
			return err
		}
		if err := connect(d); err != nil {
			return err
		}
		o := d.options(workers.value)
		p, err := s.Run(cmd.Context(), out, sweep.Options{
			Workers: workers.value, Parallel: parallel.value, Reuse: reuse, Note: o.Note, Download: o.Download, Progress: d.showSweep,
			Cluster: d.cluster, Split: split, Finish: d.showTrial,
		})
		d.close()
		if err != nil {
			if p.Checked == p.Trials {
				d.meter.Println(fmt.Sprintf("%d of %d trials have ended; the same command resumes the sweep", p.Ended, p.Trials))
			}
			return err
		}
		d.meter.Println(fmt.Sprintf("%s holds the trials: %d new, %d from before, %d of them diverged", out, p.Trials-p.Reused, p.Reused, p.Failed))
		r, err := report.Read([]string{out}, options())
		if err == nil {
			err = writeTable(r.Table())
		}
		if err == nil && file != "" {
			err = writeReport(r, file, report.FigureOptions{})
		}
		return err
	})
	return cmd
}

// showTrial prints a finished trial's score to a log or a pipe, which has no progress bar.
func (d *display) showTrial(t sweep.Trial, s *starling.Summary) {
	if !d.meter.IsTerminal() {
		d.meter.Println(fmt.Sprintf("%s: %s", compare.Printable(t.Directory), formatMainMetrics(s.Result, s.Result)))
	}
}

func (d *display) showSweep(p sweep.Progress) {
	if p.Checked < p.Trials {
		d.meter.Update("check", int64(p.Checked), int64(p.Trials), func() progress.Status {
			return progress.Status{Count: fmt.Sprintf("checked %d/%d", p.Checked, p.Trials)}
		})
		return
	}
	// A trial counts one unit more than its rounds, so that the bar ends when the last one has written its files.
	d.meter.Update("sweep", int64(p.Rounds+p.Ended), int64(p.TotalRounds+p.Trials), func() progress.Status {
		s := progress.Status{Count: fmt.Sprintf("trials %d/%d", p.Ended, p.Trials)}
		if p.Failed > 0 {
			s.Detail = fmt.Sprintf("%d diverged", p.Failed)
		}
		return s
	})
}
