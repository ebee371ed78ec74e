package starling

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"

	"github.com/starling/starling/data"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/internal/cluster"
	"github.com/starling/starling/internal/engine/gpu/xla"
	"github.com/starling/starling/internal/storage/atomicfile"
	"github.com/starling/starling/internal/storage/codec"
	"github.com/starling/starling/internal/storage/fileset"
	"github.com/starling/starling/internal/storage/rundir"
	"github.com/starling/starling/option"
)

// A remoteRunResult is a worker's reply to the job of [Cluster.Run].
type remoteRunResult struct {
	Files      fileset.Files
	Divergence string // the error message, if the run diverged
	Round      int    // of the checkpoint
}

type divergenceError string

func (e divergenceError) Error() string { return string(e) }
func (divergenceError) Unwrap() error   { return fl.ErrDiverged }

// Run is [Experiment.Run] as one job: a single worker executes all rounds, which suits many small runs. The job uses
// the cluster's cores divided by concurrentRunCount. The run directory is written at the end, so an interrupted run
// starts over.
//
// Only the worker builds the simulation, so call [Experiment.Check] first for its warnings and input errors.
// Options.Start receives a nil simulation, and Options.Round only the round number, about once a second.
func (c *Cluster) Run(ctx context.Context, e *Experiment, dir string, concurrentRunCount int, o Options) (*Summary, error) {
	e, err := e.completeForRun(dir)
	if err != nil {
		return nil, err
	}
	if e, err = e.pinModel(ctx, o); err != nil {
		return nil, err
	}
	d, err := e.loadData(ctx, o)
	if err != nil {
		return nil, err
	}
	e.FillDefaults(d)
	bundle, err := e.newBundle()
	if err != nil {
		return nil, e.newInputError(err)
	}
	if o.Start != nil {
		o.Start(dir, nil)
	}
	inputs := e.hashInputs() // the worker sees neither the data's files nor this machine's paths
	session, release, err := c.acquireSession(ctx, e, d)
	if err != nil {
		return nil, err
	}
	defer release()
	_, cores, err := session.Size(ctx)
	if err != nil {
		return nil, err
	}
	reply, err := session.Do(ctx, [][]byte{codec.Marshal(bundle)}, max(cores/max(concurrentRunCount, 1), 1), func(round int) {
		if o.Round != nil {
			o.Round(fl.Result{Round: round})
		}
	})
	if err != nil {
		return nil, err
	}
	if len(reply) != 1 {
		return nil, fmt.Errorf("the reply has %d parts, expected 1", len(reply))
	}
	result, err := codec.Unmarshal[remoteRunResult](reply[0])
	if err != nil {
		return nil, err
	}
	return e.writeRemoteRun(dir, result, inputs)
}

func (e *Experiment) writeRemoteRun(dir string, result remoteRunResult, inputs []rundir.Input) (*Summary, error) {
	d, err := e.createDir(dir)
	if err != nil {
		return nil, err
	}
	defer d.Close()
	if err = d.WriteFiles(result.Files); err == nil {
		err = rundir.WriteInputs(d.Path(), d.Path(), inputs, atomicfile.GetMode(e.Privacy != nil))
	}
	if err != nil {
		d.Discard()
		return nil, err
	}
	if result.Divergence != "" {
		return nil, &StopError{d.Path(), result.Round, divergenceError(result.Divergence)}
	}
	return ReadSummary(d.Path())
}

// A dataSession is shared by all remote runs on one dataset, so that the dataset is uploaded once.
type dataSession struct {
	referenceCount int

	mu      sync.Mutex
	session *cluster.Session // nil until a run has opened it
}

func (c *Cluster) acquireSession(ctx context.Context, e *Experiment, d *data.Dataset) (_ *cluster.Session, release func(), err error) {
	c.mu.Lock()
	s := cmp.Or(c.shared[d], new(dataSession))
	c.shared[d] = s
	s.referenceCount++
	c.mu.Unlock()
	release = func() {
		c.mu.Lock()
		s.referenceCount--
		last := s.referenceCount == 0
		if last {
			delete(c.shared, d)
		}
		c.mu.Unlock()
		if last && s.session != nil {
			_ = s.session.Close()
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.session == nil {
		if s.session, err = c.openSession(ctx, e, d, nil); err != nil {
			release()
		}
	}
	return s.session, release, err
}

// remoteRunHandler is a worker's side of [Cluster.Run].
type remoteRunHandler struct{ data *data.Dataset }

func (remoteRunHandler) Close() error { return nil }

func (w remoteRunHandler) Do(ctx context.Context, job cluster.Job) ([][]byte, error) {
	encoded, err := job.Part(0)
	if err != nil {
		return nil, err
	}
	bundle, e, dir, err := unpackInTemp(encoded)
	if err != nil {
		return nil, err
	}
	defer func() { _ = dir.Remove() }()
	if _, isCUDA := e.Device.(fl.CUDA); isCUDA {
		release, err := xla.Devices.Reserve(ctx)
		if err != nil {
			return nil, option.Under("device", err)
		}
		defer release()
	}
	r, err := e.newRun(ctx, "", Options{
		Workers: job.Cores,
		Load:    func(context.Context, data.Config, data.Request) (*data.Dataset, error) { return w.data, nil },
		Round:   func(result fl.Result) { job.Progress(result.Round) },
	})
	if err != nil {
		return nil, err
	}
	defer r.close()
	r.config, r.state.Settings = bundle.Config, string(bundle.Config) // with the coordinator's paths
	var result remoteRunResult
	_, err = r.start(ctx, filepath.Join(dir.Path, "run"))
	if errors.Is(err, fl.ErrDiverged) {
		result.Divergence, result.Round = err.Error(), r.checkpointRound
	} else if err != nil {
		return nil, err
	}
	if err := r.log.Sync(); err != nil {
		return nil, err
	}
	if result.Files, err = r.dir.ReadFiles(); err != nil {
		return nil, err
	}
	return [][]byte{codec.Marshal(result)}, nil
}
