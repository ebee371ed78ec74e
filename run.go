package starling

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"path/filepath"
	"time"

	"github.com/starling/starling/data"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/internal/storage/atomicfile"
	"github.com/starling/starling/internal/storage/rundir"
	"github.com/starling/starling/option"
)

// runsDirectory contains the directories of runs for which the caller names none.
const runsDirectory = "runs"

// A run is a simulation and its run directory.
//
// The files are written in the order config.yaml, checkpoint, metrics.jsonl, models and tables, summary.json. Each but
// the log is replaced atomically, and the checkpoint records the log's offset. So a run can be killed at any point,
// and resumed.
type run struct {
	*Experiment
	options Options
	sim     *fl.Sim
	dir     *rundir.Dir
	log     *rundir.Log
	state   runState
	config  []byte // config.yaml

	checkpointRound int       // the round of the checkpoint
	nextSave        time.Time // used unless checkpoint.every is set

	firstRound time.Duration // the training time of this process's first round
}

// Run executes the experiment, and stores it in dir, which must not hold an earlier run. If dir is "", it creates a
// directory under runs/. An [*InputError] leaves no directory. If ctx is canceled, Run saves a checkpoint and
// returns a [*StopError].
func (e *Experiment) Run(ctx context.Context, dir string, o Options) (*Summary, error) {
	r, err := e.newRun(ctx, dir, o)
	if err != nil {
		return nil, err
	}
	defer r.close()
	if err := o.Cluster.attach(ctx, r.Experiment, r.sim); err != nil {
		return nil, err
	}
	return r.start(ctx, dir)
}

// completeForRun returns a copy of e with its defaults, if a run of it can be stored in dir.
func (e *Experiment) completeForRun(dir string) (*Experiment, error) {
	e, err := e.complete()
	if err != nil {
		return nil, err
	}
	if err = e.checkSerializable(); err == nil && dir != "" {
		err = rundir.CheckUnused(dir)
	}
	if err != nil {
		return nil, e.newInputError(err)
	}
	return e, nil
}

// newRun prepares a run for dir, and writes nothing. The caller closes it.
func (e *Experiment) newRun(ctx context.Context, dir string, o Options) (*run, error) {
	e, err := e.completeForRun(dir)
	if err != nil {
		return nil, err
	}
	e.SpillDir = cmp.Or(e.SpillDir, dir, runsDirectory) // the system's temporary directory may be in memory
	r := &run{Experiment: e, options: o}
	if err := r.prepare(ctx); err != nil {
		r.close()
		return nil, err
	}
	return r, nil
}

func (r *run) start(ctx context.Context, dir string) (_ *Summary, err error) {
	if r.dir, err = r.createDir(dir); err != nil {
		return nil, err
	}
	if err := r.initializeDirectory(); err != nil {
		r.dir.Discard()
		return nil, err
	}
	return r.train(ctx)
}

func (e *Experiment) createDir(path string) (d *rundir.Dir, err error) {
	if path != "" {
		d, err = rundir.Create(path)
	} else {
		d, err = rundir.CreateUnique(filepath.Join(runsDirectory, cmp.Or(e.name, "run")+time.Now().Format("-20060102-150405")))
	}
	if err != nil {
		return nil, &InputError{err}
	}
	return d, nil
}

// prepare opens the simulation, and initializes the state of a new run.
func (r *run) prepare(ctx context.Context) (err error) {
	go Build() // hashes the program while the data loads
	sim, pinned, err := r.open(ctx, r.options)
	if err != nil {
		return err
	}
	r.sim, r.Experiment = sim, pinned
	r.FillDefaults(r.sim.Config().Data)
	if r.state.Inputs, err = r.fingerprintInputs(r.sim); err != nil {
		return r.newInputError(err)
	}
	r.config, err = option.Marshal(r.Experiment)
	r.state.Settings, r.state.BuildInfo = string(r.config), BuildInfo{Build(), r.sim.Kernels()}
	return err
}

// initializeDirectory writes the configuration and the first checkpoint of a new or restored simulation, and opens the log.
func (r *run) initializeDirectory() (err error) {
	if err := atomicfile.WriteFile(r.dir.Path(rundir.Config), r.config); err != nil {
		return err
	}
	if err := r.restrictFiles(); err != nil {
		return err
	}
	if err := r.writeInputs(); err != nil {
		return err
	}
	if err := atomicfile.WriteJSON(r.dir.Path(rundir.Data), r.sim.Config().Data.Recipe); err != nil {
		return err
	}
	if err := r.saveCheckpoint(); err != nil {
		return err
	}
	r.log, err = r.dir.OpenLog(r.state.Log)
	return err
}

// restrictFiles makes a private run's files outside the guarantee accessible to their owner alone.
func (r *run) restrictFiles() error {
	if r.Privacy == nil {
		return nil
	}
	return r.dir.Restrict()
}

func (r *run) train(ctx context.Context) (*Summary, error) {
	if r.options.Start != nil {
		r.options.Start(r.dir.Path(), r.sim)
	}
	last, err := r.runRounds(ctx)
	if err == nil || ctx.Err() != nil && (errors.Is(err, ctx.Err()) || errors.Is(err, context.Cause(ctx))) {
		err = cmp.Or(r.saveCheckpoint(), err)
	}
	var summary *Summary
	if err == nil {
		summary, err = r.writeResults(ctx, last)
	}
	if err != nil {
		r.recordDivergence(err)
		return nil, &StopError{r.dir.Path(), r.checkpointRound, err}
	}
	return summary, nil
}

// runRounds runs the remaining rounds, and returns the last one's result.
func (r *run) runRounds(ctx context.Context) (result fl.Result, err error) {
	for before := r.sim.Totals(); !r.sim.Done(); {
		if err := ctx.Err(); err != nil {
			return result, err
		}
		if result, err = r.sim.Next(ctx); err != nil {
			return result, err
		}
		if result.Round == before.Rounds+1 {
			r.firstRound = r.sim.Totals().Train - before.Train
		}
		if err := r.recordRound(result); err != nil {
			return result, err
		}
		if r.options.Round != nil {
			r.options.Round(result)
		}
	}
	return result, nil
}

// recordRound logs a round, and saves a checkpoint if one is due.
func (r *run) recordRound(result fl.Result) error {
	if result.Scored {
		r.state.Best, r.state.Reached = result.Best, result.Reached
	}
	if result.Scored && isMultiple(result.Round, r.Eval.Every) {
		if err := r.appendLog(result); err != nil {
			return err
		}
	}
	now := time.Now()
	due := now.After(r.nextSave)
	if every := r.Checkpoint.Every; every != nil {
		due = isMultiple(result.Round, *every)
	}
	if due && !r.sim.Done() {
		return r.saveCheckpoint()
	}
	return r.log.Publish(now)
}

func isMultiple(round, every int) bool { return every > 0 && round > 0 && round%every == 0 }

func (r *run) appendLog(result fl.Result) error {
	if r.log.Offset().Size == 0 { // not earlier, so that reading every client does not delay the first round
		if err := r.writePartition(); err != nil {
			return err
		}
	}
	return r.log.Append(completeGuarantee(result))
}

func (r *run) writePartition() error {
	histogram, ok := data.CountLabels(r.sim.Config().Data)
	if !ok {
		return nil
	}
	return r.dir.GetMode(rundir.Partition).WriteJSON(r.dir.Path(rundir.Partition), histogram)
}

func (r *run) saveCheckpoint() error {
	const (
		workPerSave = 50           // keeps saving under 2% of the time
		maxSeconds  = 365 * 86_400 // seconds; a larger value could overflow a Duration
	)
	start := time.Now()
	if r.log != nil {
		if err := r.log.Sync(); err != nil {
			return err
		}
		r.state.Log = r.log.Offset()
	}
	extra, err := json.Marshal(r.state)
	if err != nil {
		return err
	}
	if err := r.sim.Checkpoint(r.dir.Path(rundir.Checkpoint), extra); err != nil {
		return err
	}
	pause := time.Duration(min(r.Checkpoint.Seconds, maxSeconds) * float64(time.Second))
	r.checkpointRound, r.nextSave = r.sim.Totals().Rounds, time.Now().Add(max(pause, workPerSave*time.Since(start)))
	return r.restrictFiles()
}

// close releases the run's resources. It ignores errors, since all durable files have been synced.
func (r *run) close() {
	if r.log != nil {
		_ = r.log.Close()
	}
	if r.sim != nil {
		_ = r.sim.Close()
	}
	if r.dir != nil {
		_ = r.dir.Close()
	}
}
