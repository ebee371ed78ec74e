package sweep

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"sync"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/starling/starling"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/internal/engine/gpu/xla"
	"github.com/starling/starling/internal/storage/atomicfile"
)

// Options control the execution of a sweep. All are optional, and the callbacks are never called concurrently.
type Options struct {
	Workers  int  // for all trials together; 0 means one for each core
	Parallel int  // the maximum number of concurrent trials; 0 means one for each worker
	Reuse    bool // keep results of another build or kernel set

	// Cluster, if not nil, runs each trial on one worker. Parallel then defaults to its cores.
	Cluster *starling.Cluster
	// Split keeps the trials and their checkpoints local, and distributes their clients over the cluster. A trial that
	// was interrupted locally always resumes that way.
	Split bool

	Note     func(string) // receives each distinct warning once
	Download func(name string, size int64) io.WriteCloser
	Progress func(Progress)
	Finish   func(Trial, *starling.Summary) // for each trial that this call runs to its end
}

// Progress counts the trials and rounds of a sweep.
type Progress struct {
	Trials  int
	Checked int // no trial runs until all are
	Ended   int // finished or diverged, also in an earlier call
	Failed  int // diverged
	Reused  int // ended in an earlier call

	Rounds, TotalRounds int // of the trials that are not reused
}

type runner struct {
	Options
	sweep              *Sweep
	dir                string
	datasets           datasetCache
	concurrentRunCount int // the number of trials that share a cluster

	staging *atomicfile.TempDir // receives the run directories from a cluster

	mu       sync.Mutex // guards the fields below, and the callbacks
	progress Progress
	warned   map[string]bool
}

// Run runs the trials that dir does not contain yet, and resumes interrupted ones. A trial that diverges is recorded,
// and is not an error. After a [*starling.InputError] from the validation of the trials, dir is unchanged.
func (s *Sweep) Run(ctx context.Context, dir string, o Options) (Progress, error) {
	if o.Split && o.Cluster == nil {
		return Progress{}, &starling.InputError{Err: errors.New("splitting the runs has no effect without a cluster")}
	}
	o.Workers = cmp.Or(o.Workers, runtime.GOMAXPROCS(0))
	r := &runner{Options: o, sweep: s, dir: dir, progress: Progress{Trials: len(s.Trials)}, warned: map[string]bool{}}
	jobs, err := r.planJobs(ctx)
	if err != nil {
		return r.progress, cmp.Or[error](ctx.Err(), &starling.InputError{Err: err})
	}
	if o.Cluster != nil {
		err = r.dispatchTrials(ctx, jobs)
	} else {
		err = r.runAll(ctx, jobs)
	}
	return r.progress, err
}

// planJobs validates every trial, and returns those that have not ended.
func (r *runner) planJobs(ctx context.Context) (jobs []*job, err error) {
	if err := checkDirectory(r.dir); err != nil {
		return nil, err
	}
	for _, c := range sortByDataset(r.sweep.Trials) {
		j, err := r.checkTrial(ctx, c)
		if err != nil {
			return nil, err
		}
		r.updateProgress(func(p *Progress) {
			p.Checked++
			if j.finished || j.record.Failure != "" {
				p.Reused++
				p.countEnded(j)
			} else {
				jobs, p.TotalRounds = append(jobs, j), p.TotalRounds+c.experiment.Rounds
			}
		})
	}
	return jobs, r.sweep.WriteManifest(r.dir)
}

func (p *Progress) countEnded(j *job) {
	if p.Ended++; !j.finished {
		p.Failed++
	}
}

func (r *runner) runAll(ctx context.Context, jobs []*job) error {
	group, running := errgroup.WithContext(ctx)
	free := semaphore.NewWeighted(int64(r.Workers))
	concurrency := min(r.Workers, cmp.Or(r.Parallel, r.Workers))
	group.SetLimit(concurrency)
	for i, j := range jobs {
		n := allocateWorkers(r.Workers, concurrency, i, len(jobs))
		if j.usesGPU() && r.Parallel == 0 {
			// A trial may use all of a GPU's memory, so no more may fit in the workers than there are GPUs.
			gpuCount, _ := xla.Devices.CountDevices() // checkTrial has reported any error
			n = max(r.Workers/max(gpuCount, 1), r.Workers/(gpuCount+1)+1)
		}
		if free.Acquire(running, int64(n)) != nil {
			break
		}
		group.Go(func() error {
			defer free.Release(int64(n))
			return r.run(running, j, n, nil)
		})
	}
	return cmp.Or(group.Wait(), ctx.Err())
}

// allocateWorkers returns the number of workers for job i of n. Concurrent runs need no synchronization, so as many as possible
// run at once; the last n % concurrency jobs divide all workers among themselves.
func allocateWorkers(workers, concurrency, i, n int) int {
	if i >= n-n%concurrency {
		return workers / (n % concurrency)
	}
	return workers / concurrency
}

func (r *runner) run(ctx context.Context, j *job, workers int, start func(string, *fl.Sim)) (err error) {
	setRound := func(round int) {
		r.updateProgress(func(p *Progress) { p.Rounds, j.countedRounds = p.Rounds+round-j.countedRounds, round })
	}
	o := r.newTrialOptions(workers)
	o.Start, o.Cluster = start, r.Cluster
	o.Download = nil // validation has downloaded all files
	o.Round = func(result fl.Result) { setRound(result.Round) }
	switch {
	case j.started:
		_, err = starling.Resume(ctx, j.dir, 0, o, j.pathOverrides...)
	case r.Cluster != nil && !r.Split:
		err = r.runRemote(ctx, j, o)
	default:
		if err = j.writeRecord(j.dir); err == nil {
			_, err = j.experiment.Run(ctx, j.dir, o)
		}
	}
	j.finished = err == nil
	if errors.Is(err, fl.ErrDiverged) {
		r.warn(fmt.Sprintf("%s failed: %v", j.Directory, err))
		j.record.Failure = err.Error()
		err = j.writeRecord(j.dir)
	}
	if stop, ok := errors.AsType[*starling.StopError](err); ok {
		err = stop.Err // the user resumes the sweep, not this run
	}
	var summary *starling.Summary
	if j.finished && r.Finish != nil {
		summary, err = starling.ReadSummary(j.dir)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", j.dir, err)
	}
	r.updateProgress(func(p *Progress) {
		if summary != nil {
			r.Finish(*j.Trial, summary)
		}
		p.Rounds += j.experiment.Rounds - j.countedRounds
		p.countEnded(j)
	})
	return nil
}

func (r *runner) newTrialOptions(workers int) starling.Options {
	return starling.Options{Workers: workers, Note: r.warn, Download: r.Download, Load: r.datasets.load}
}

func (r *runner) updateProgress(change func(*Progress)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if change(&r.progress); r.Progress != nil {
		r.Progress(r.progress)
	}
}

func (r *runner) warn(text string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.Note != nil && !r.warned[text] {
		r.warned[text] = true
		r.Note(text)
	}
}
