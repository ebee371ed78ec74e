package starling

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/starling/starling/data"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/internal/storage/rundir"
	"github.com/starling/starling/option"
)

// Resume continues the run in dir from its checkpoint, with results bitwise identical to an uninterrupted run's.
// If rounds is not 0, it is the new total, which can extend a finished run. An [*InputError] leaves dir unchanged.
//
// Overrides are those of [Load], for the keys that may change during a run, such as the path of data that has moved.
func Resume(ctx context.Context, dir string, rounds int, o Options, overrides ...string) (*Summary, error) {
	if rounds != 0 {
		overrides = append(slices.Clip(overrides), fmt.Sprint("rounds=", rounds))
	}
	return resume(ctx, dir, o, func() (*Experiment, error) { return loadStored(dir, overrides...) })
}

// Resume is the function [Resume] with e in place of the run's config.yaml. It rejects an experiment that differs from
// the run's in more than its rounds, its device and the locations of its files.
func (e *Experiment) Resume(ctx context.Context, dir string, o Options) (*Summary, error) {
	return resume(ctx, dir, o, e.complete)
}

// OpenCheckpoint is [Experiment.Open] at the checkpoint of the run in dir, for reading its models. It rejects an
// experiment as [Experiment.Resume] does.
func (e *Experiment) OpenCheckpoint(ctx context.Context, dir string, o Options) (*fl.Sim, error) {
	d, err := rundir.View(dir)
	if err != nil {
		return nil, &InputError{err}
	}
	r := &run{options: o, dir: d}
	defer r.close()
	if r.Experiment, err = e.complete(); err != nil {
		return nil, err
	}
	if err := r.loadCheckpoint(ctx, ""); err != nil {
		return nil, err
	}
	sim := r.sim
	r.sim = nil // the caller closes it
	return sim, nil
}

func resume(ctx context.Context, dir string, o Options, loadExperiment func() (*Experiment, error)) (*Summary, error) {
	d, err := rundir.Open(dir)
	if err != nil {
		return nil, &InputError{err}
	}
	r := &run{options: o, dir: d}
	defer r.close()
	if r.Experiment, err = loadExperiment(); err != nil {
		return nil, err
	}
	if err := r.loadCheckpoint(ctx, dir); err != nil {
		return nil, err
	}
	if done := r.sim.Totals().Rounds; r.Rounds < done {
		return nil, &InputError{fmt.Errorf("%s has completed %d rounds, so the total cannot be %d", dir, done, r.Rounds)}
	}
	if err := d.CheckLog(r.state.Log); err != nil {
		return nil, &InputError{err}
	}
	if err := r.sim.CheckRounds(r.Rounds); err != nil { // also for a finished run, whose epsilon may not hold
		return nil, r.newInputError(err)
	}
	if r.sim.Done() && d.Has(rundir.Summary) {
		if r.sim.Totals().Rounds < r.Rounds {
			o.warn("the run has stopped early, and more rounds would not be used")
		} else {
			o.warn("the run is already finished")
		}
		return ReadSummary(dir)
	}
	if err := o.Cluster.attach(ctx, r.Experiment, r.sim); err != nil {
		return nil, err
	}
	for _, name := range []string{rundir.Summary, rundir.Divergence} {
		if err := os.Remove(d.Path(name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	if err := r.initializeDirectory(); err != nil {
		return nil, &StopError{dir, r.checkpointRound, err}
	}
	return r.train(ctx)
}

// restore opens the directory's experiment and loads its checkpoint. It modifies none of the run's files.
func (r *run) restore(ctx context.Context, spillDir string, overrides ...string) (err error) {
	if r.Experiment, err = loadStored(r.dir.Path(), overrides...); err != nil {
		return err
	}
	return r.loadCheckpoint(ctx, spillDir)
}

// loadCheckpoint opens the run's experiment at the directory's checkpoint.
func (r *run) loadCheckpoint(ctx context.Context, spillDir string) error {
	r.SpillDir, r.ReadOnly = spillDir, r.dir.IsReadOnly()
	if err := r.useSavedRecipe(); err != nil {
		return &InputError{err}
	}
	if err := r.prepare(ctx); err != nil {
		return r.annotateFixedSetting(err)
	}
	extra, err := r.sim.Restore(r.dir.Path(rundir.Checkpoint))
	if errors.Is(err, fs.ErrNotExist) {
		if !r.dir.Has(rundir.Metrics) && !r.dir.Has(rundir.Summary) {
			return nil // interrupted before its first checkpoint
		}
		err = fmt.Errorf("%s has lost its checkpoint; to repeat the run, run %s", r.dir.Path(), r.dir.Path(rundir.Config))
	}
	var old runState
	if err == nil {
		err = json.Unmarshal(extra, &old)
	}
	if err == nil {
		err = r.validateCheckpoint(old)
	}
	if err != nil {
		return r.newInputError(err)
	}
	r.checkpointRound = r.sim.Totals().Rounds
	return nil
}

// changeableKeys are the keys that may differ from the checkpoint's. The key model.onnx may too, but an error with
// that key is about the file's content, which may not.
var changeableKeys = []string{"rounds", "device", "state_memory", "data.path", "data.central", "model.init", "model.pretrained", "model.adapter", "clock.trace"}

// annotateFixedSetting adds to an error about a setting that editing config.yaml will not resolve it.
func (r *run) annotateFixedSetting(err error) error {
	e, hasKey := errors.AsType[*option.Error](err)
	if !hasKey || !r.dir.Has(rundir.Checkpoint) || slices.ContainsFunc(changeableKeys, func(key string) bool { return strings.HasPrefix(e.Key, key) }) {
		return err
	}
	return &InputError{fmt.Errorf("%w\n%s cannot be resumed with other settings than its checkpoint's, so a change to them needs a new run", err, r.dir.Path())}
}

// useSavedRecipe makes the run load its data with the preprocessing in its data.json, if it has written that.
func (r *run) useSavedRecipe() error {
	recipe := new(data.Recipe)
	if err := readJSON(r.dir.Path(rundir.Data), recipe); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	options := r.options
	r.options.Load = func(ctx context.Context, c data.Config, req data.Request) (*data.Dataset, error) {
		req.Saved = recipe
		return options.loadDataset(ctx, c, req)
	}
	return nil
}

// recordDivergence writes err to the run directory if it is a divergence, so that a table can distinguish it from an interruption.
func (r *run) recordDivergence(err error) {
	if errors.Is(err, fl.ErrDiverged) { // a failure to write must not hide err
		_ = r.dir.GetMode(rundir.Divergence).WriteFile(r.dir.Path(rundir.Divergence), []byte(err.Error()+"\n"))
	}
}
