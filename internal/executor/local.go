package executor

import (
	"context"
	"reflect"
	"sync"

	"github.com/starling/starling/internal/aggregate"
	"github.com/starling/starling/internal/engine"
	"github.com/starling/starling/internal/engine/cpu"
	"github.com/starling/starling/internal/engine/cpu/kernel"
	"github.com/starling/starling/internal/pool"
)

// Local is the [Executor] that runs tasks on the CPU, with one worker per core. Every simulation has one, for the
// server's computations too.
type Local struct {
	Buffers aggregate.BufferPool

	pool      *pool.Pool
	workers   []*Worker
	closeOnce sync.Once
}

// NewLocal returns an executor whose workers' arenas grow up to arenaLimit values. The caller closes it.
func NewLocal(workerCount, arenaLimit int) *Local {
	l := &Local{pool: pool.New(workerCount)}
	l.ResetWorkers(arenaLimit, 0, 0)
	return l
}

// ResetWorkers frees the workers' memory, and sets their arenas' limit and the lengths that a client task is expected to need.
func (l *Local) ResetWorkers(limit, scratchLength, stackLength int) {
	scratch, stack := engine.Arena{Limit: limit, Expected: min(scratchLength, limit)}, engine.Arena{Limit: limit, Expected: min(stackLength, limit)}
	plans := cpu.NewPlanCache()
	l.workers = make([]*Worker, l.pool.WorkerCount())
	for i := range l.workers {
		l.workers[i] = &Worker{Backend: cpu.NewBackend(plans), Scratch: scratch, Stack: stack}
	}
}

// NewWorker returns a worker without a backend, whose empty arenas have the settings of l's workers.
func (l *Local) NewWorker() *Worker {
	copySettings := func(a engine.Arena) engine.Arena { return engine.Arena{Limit: a.Limit, Expected: a.Expected} }
	return &Worker{Scratch: copySettings(l.workers[0].Scratch), Stack: copySettings(l.workers[0].Stack)}
}

// WorkerCount returns the number of workers.
func (l *Local) WorkerCount() int { return len(l.workers) }

// Shrink keeps only the first workerCount workers.
func (l *Local) Shrink(workerCount int) {
	l.pool.Close()
	l.pool, l.workers = pool.New(workerCount), l.workers[:workerCount]
}

// Pool returns the goroutines that the workers run on.
func (l *Local) Pool() *pool.Pool { return l.pool }

// Run implements [Executor]. It returns the error with the lowest index.
func (l *Local) Run(ctx context.Context, n int, run func(w *Worker, i int)) (err error) {
	var (
		mu          sync.Mutex
		failedIndex = n
	)
	defer func() {
		for _, w := range l.workers {
			w.ClearCache()
		}
	}()
	l.pool.Run(n, func(poolWorker *pool.Worker, i int) {
		mu.Lock()
		skip := failedIndex < i
		mu.Unlock()
		if skip {
			return
		}
		w := l.workers[poolWorker.Index()]
		w.Worker = poolWorker
		failure := w.Try(ctx, run, i)
		if failure == nil {
			return
		}
		mu.Lock()
		defer mu.Unlock()
		if i < failedIndex {
			failedIndex, err = i, failure
		}
	})
	return err
}

// MustRun is [Local.Run] for callers that fail by panicking.
func (l *Local) MustRun(ctx context.Context, n int, run func(i int)) {
	if err := l.Run(ctx, n, func(_ *Worker, i int) { run(i) }); err != nil {
		panic(err)
	}
}

// Map implements [Executor].
func (l *Local) Map(ctx context.Context, task *Task, ids []int, results reflect.Value) error {
	return l.Run(ctx, len(ids), func(w *Worker, i int) { results.Index(i).Set(task.Run(w, ids[i])) })
}

// Reduce implements [Executor].
func (l *Local) Reduce(ctx context.Context, task *Task, ids []int) (reflect.Value, error) {
	root, err := l.ReduceShards(ctx, task, aggregate.Partition(ids, task.GetSize))
	return root.Total, err
}

// ReduceShards adds the results of each shard in order, and reduces the shards in an [aggregate.Tree].
func (l *Local) ReduceShards(ctx context.Context, task *Task, shards [][]int) (*aggregate.Partial, error) {
	tree := aggregate.NewTree(task.Types, task.ResultType, len(shards), &l.Buffers)
	err := l.Run(ctx, len(shards), func(w *Worker, i int) {
		partial := tree.NewPartial()
		for _, id := range shards[i] {
			partial.Add(w.Worker, task.Run(w, id))
		}
		tree.Insert(w.Worker, 0, i, partial)
	})
	return tree.Root(), err
}

// prefetchPerCore evens out the differences between clients.
const prefetchPerCore = 4

// GetPrefetchCount implements [Executor].
func (l *Local) GetPrefetchCount(context.Context) (int, error) {
	if len(l.workers) == 1 {
		return 0, nil
	}
	return prefetchPerCore * len(l.workers), nil
}

// SharesDataset implements [Executor].
func (*Local) SharesDataset() bool { return true }

// Describe implements [Executor].
func (*Local) Describe() string {
	name, _ := kernel.Active() // an error has already stopped the simulation
	return name
}

// Close implements [Executor]. It is idempotent.
func (l *Local) Close() error {
	l.closeOnce.Do(l.pool.Close)
	return nil
}
