package sweep

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/starling/starling"
	"github.com/starling/starling/data"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/internal/storage/rundir"
)

// A job is a validated trial.
type job struct {
	*Trial
	dir           string
	record        record
	started       bool
	finished      bool
	countedRounds int // rounds that the progress includes

	pathOverrides []string // the current paths of its inputs, if it has started
}

func (c *Trial) usesGPU() bool {
	_, cuda := c.experiment.Device.(fl.CUDA)
	return cuda
}

// checkTrial opens a trial's simulation, and compares it with the run in its directory. It writes nothing.
func (r *runner) checkTrial(ctx context.Context, c *Trial) (*job, error) {
	j := &job{Trial: c, dir: filepath.Join(r.dir, c.Directory)}
	o, e := r.newTrialOptions(r.Workers), *c.experiment
	switch {
	case !c.usesGPU() || r.Cluster == nil:
	case r.Split:
		o.Cluster = r.Cluster // to be rejected before any trial runs
	default:
		e.Device = fl.CPU{} // only the workers need a GPU
	}
	sim, err := e.Open(ctx, o)
	if err != nil {
		return nil, c.annotateError(err)
	}
	defer sim.Close()
	if j.record.Fingerprint, err = c.experiment.ComputeFingerprint(sim); err != nil {
		return nil, c.annotateError(err)
	}
	if c.Tune != nil && c.Seed == r.sweep.Trials[0].Seed {
		if err := c.checkSelectionMetric(ctx, c.experiment, sim, r.sweep.Choose); err != nil {
			return nil, c.annotateError(err)
		}
	}
	if err := r.readStoredState(ctx, j, sim); err != nil {
		return nil, fmt.Errorf("%s cannot be reused: %w", j.dir, err)
	}
	return j, nil
}

// CheckSelection rejects a tuned trial from [Expand] that lacks the metric which selects among the tuned values. The
// caller has built e from the trial at index, and opened sim from e.
func (s *Sweep) CheckSelection(ctx context.Context, index int, e *starling.Experiment, sim *fl.Sim) error {
	return s.Trials[index].checkSelectionMetric(ctx, e, sim, s.Choose)
}

// checkSelectionMetric rejects tuning by a metric that the run will not report. A private run is tuned on central data,
// since metrics on the clients' validation data are outside its guarantee.
func (c *Trial) checkSelectionMetric(ctx context.Context, e *starling.Experiment, sim *fl.Sim, metric string) error {
	private := e.Privacy != nil
	tunesLoss := slices.ContainsFunc(c.Tune, func(s Setting) bool { return strings.HasPrefix(s.Key, "train.loss") })
	result, err := sim.Evaluate(ctx)
	metrics, split := result.Validation.Main(), "validation"
	if private {
		metrics, split = result.Central, "central"
	}
	_, found := metrics[metric]
	_, hasAccuracy := metrics["accuracy"]
	switch {
	case err != nil:
		return err
	case metrics == nil && private:
		return errors.New("sweep.tune: with privacy, values are selected on central data, since the clients' metrics are outside the guarantee, " +
			"and there is none; set data.central to public data, or use sweep.vary")
	case metrics == nil:
		return errors.New("sweep.tune: values are selected on validation data, and there is none; set data.validation_fraction")
	case tunesLoss && (metric == "loss" || metric == "" && !hasAccuracy):
		return errors.New("sweep.choose: train.loss is tuned, and the values of different losses cannot be compared; name a metric of eval.metrics")
	case metric != "" && !found && len(sim.Config().Eval.Metrics) == 0: // an added metric can be undefined before training
		return fmt.Errorf("sweep.choose: found %q; the %s metrics are %s", metric, split, strings.Join(slices.Sorted(maps.Keys(metrics)), ", "))
	}
	return nil
}

// readStoredState reads the state in which an earlier sweep left the job, and returns an error if the stored run differs from sim.
func (r *runner) readStoredState(ctx context.Context, j *job, sim *fl.Sim) error {
	const remedy = "delete it to run it again, or choose another directory"
	stored, err := starling.Load(filepath.Join(j.dir, rundir.Config)) // fills in the keys that an earlier build lacked
	if errors.Is(err, fs.ErrNotExist) {
		return rundir.CheckUnused(j.dir)
	} else if err != nil {
		return fmt.Errorf("%w; %s", err, remedy)
	}
	current := *j.experiment
	current.FillDefaults(sim.Config().Data)
	stored.FillDefaults(sim.Config().Data)
	before, err := rundir.MarshalSettings(stored)
	if err != nil {
		return err
	}
	now, err := rundir.MarshalSettings(&current)
	if err != nil {
		return err
	}
	for _, key := range now.ListPathKeys() { // files may move, since the record has their content hashes
		if before[key] != "" && now[key] != "" {
			before[key], j.pathOverrides = now[key], append(j.pathOverrides, key+"="+now[key])
		}
	}
	if change := rundir.DescribeChange(before, now); change != "" {
		return fmt.Errorf("%s; %s", change, remedy)
	}
	var old record
	if err := readJSON(filepath.Join(j.dir, recordFile), &old); err != nil {
		return fmt.Errorf("%w; %s", err, remedy)
	}
	engines := []starling.BuildInfo{old.BuildInfo}
	if summary, err := starling.ReadSummary(j.dir); err == nil {
		j.finished, engines = true, append(engines, append(summary.Earlier, summary.BuildInfo)...)
	}
	if old.Inputs != j.record.Inputs && old.Inputs != r.identifyWithSavedRecipe(ctx, j) {
		return fmt.Errorf("its data, initial weights, ONNX file or trace have changed; %s", remedy)
	}
	if i := slices.IndexFunc(engines, func(e starling.BuildInfo) bool { return e != j.record.BuildInfo }); i >= 0 {
		if !r.Reuse {
			return fmt.Errorf("it was created by %s, and this is %s; pass --reuse to keep it, %s", engines[i], j.record.BuildInfo, remedy)
		}
		r.warn(fmt.Sprintf("results of %s are reused", engines[i]))
	}
	j.started, j.record = true, old
	return nil
}

// identifyWithSavedRecipe returns the hashes of a job's inputs under the preprocessing in its data.json, which an earlier
// build may have fitted differently. If they cannot be loaded with it, the result is empty.
func (r *runner) identifyWithSavedRecipe(ctx context.Context, j *job) starling.Inputs {
	o := r.newTrialOptions(r.Workers)
	o.Load = func(ctx context.Context, c data.Config, req data.Request) (*data.Dataset, error) {
		req.Saved = new(data.Recipe)
		if err := readJSON(filepath.Join(j.dir, rundir.Data), req.Saved); err != nil {
			return nil, err
		}
		return r.datasets.load(ctx, c, req)
	}
	sim, err := j.experiment.Open(ctx, o)
	if err != nil {
		return starling.Inputs{}
	}
	defer sim.Close()
	identity, _ := j.experiment.ComputeFingerprint(sim) // it has just succeeded on the same files
	return identity.Inputs
}
