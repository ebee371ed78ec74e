package sweep

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/starling/starling"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/internal/storage/atomicfile"
	"github.com/starling/starling/internal/storage/rundir"
)

// dispatchTrials keeps one trial running for each of the cluster's current cores, and one queued for each worker. With
// Split, trials are held in local memory, so Workers limits their number.
func (r *runner) dispatchTrials(ctx context.Context, jobs []*job) (err error) {
	const pollInterval = 50 * time.Millisecond
	if r.staging, err = atomicfile.NewStagingDir(r.dir); err != nil {
		return err
	}
	defer func() { _ = r.staging.Remove() }()
	group, running := errgroup.WithContext(ctx)
	ended, activeCount := make(chan struct{}, len(jobs)), 0
	r.concurrentRunCount = min(len(jobs), cmp.Or(r.Parallel, len(jobs)))
	for i := 0; i < len(jobs) && running.Err() == nil; {
		workers, cores := r.Cluster.Workers()
		concurrency := max(cores+workers, 1)
		if r.Split {
			concurrency = r.Workers
		}
		if concurrency = cmp.Or(r.Parallel, concurrency); activeCount < concurrency {
			j, n := jobs[i], max(r.Workers/min(concurrency, len(jobs)), 1)
			preparing, prepared := context.WithCancel(running)
			group.Go(func() error {
				defer func() { prepared(); ended <- struct{}{} }()
				return r.run(running, j, n, func(string, *fl.Sim) { prepared() })
			})
			<-preparing.Done() // one at a time, so that consecutive trials find their dataset in the cache
			i, activeCount = i+1, activeCount+1
			continue
		}
		select {
		case <-ended:
			activeCount--
		case <-time.After(pollInterval):
		}
	}
	return cmp.Or(group.Wait(), ctx.Err())
}

// runRemote runs a trial on one worker. Its directory is created atomically, with its record and all its files.
func (r *runner) runRemote(ctx context.Context, j *job, o starling.Options) error {
	staged := filepath.Join(r.staging.Path, j.Directory)
	_, err := r.Cluster.Run(ctx, j.experiment, staged, r.concurrentRunCount, o)
	if errors.Is(err, fl.ErrDiverged) {
		j.record.Failure = err.Error()
	} else if err != nil {
		return err
	}
	if err := j.writeRecord(staged); err != nil {
		return err
	}
	if err := rundir.WriteInputs(staged, j.dir, rundir.ReadInputs(staged), j.getFileMode()); err != nil {
		return err
	}
	for _, name := range []string{recordFile, ".lock", ""} { // left by an attempt that failed at startup
		_ = os.Remove(filepath.Join(j.dir, name))
	}
	return cmp.Or(os.Rename(staged, j.dir), err)
}
