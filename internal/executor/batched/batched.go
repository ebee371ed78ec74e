// Package batched implements [executor.Executor] on a GPU, which trains a batch of clients at once.
//
// Each client task is a coroutine. The CPU workers advance every task to its next loop, the GPU runs those loops
// together, and so on. Which loops run together therefore depends on neither timing nor the number of workers.
package batched

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"slices"
	"sync"

	"github.com/starling/starling/internal/aggregate"
	"github.com/starling/starling/internal/dataset"
	"github.com/starling/starling/internal/engine"
	"github.com/starling/starling/internal/engine/gpu"
	"github.com/starling/starling/internal/engine/gpu/hlo"
	"github.com/starling/starling/internal/engine/gpu/xla"
	"github.com/starling/starling/internal/engine/residency"
	"github.com/starling/starling/internal/executor"
	"github.com/starling/starling/internal/pool"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/option"
)

// maxBatchSize is enough of the smallest clients to saturate a GPU.
const maxBatchSize = 1024

type batchExecutor struct {
	local      *executor.Local
	workload   executor.Workload
	device     *gpu.Device
	release    func()      // of the device
	backend    gpu.Backend // the fields that all clients share
	maxClients int         // in a batch
	workers    []*executor.Worker
}

// NewFactory returns the factory of an executor that plans for memoryMiB of GPU memory, or with 0 for most of the GPU's.
func NewFactory(memoryMiB int, precision string) executor.Factory {
	return func(local *executor.Local, workload executor.Workload) (executor.Executor, error) {
		client, release, err := xla.Devices.Acquire()
		if err != nil {
			return nil, option.Under("device", err)
		}
		if capacity := client.MemoryBytes() >> 20; memoryMiB > capacity {
			release()
			return nil, option.Errorf("device.memory", "found %d MiB, but the GPU has %d; lower it, or remove it", memoryMiB, capacity)
		}
		memory, clients := cmp.Or(memoryMiB<<20, client.MemoryBytes()/5*4), workload.Clients // the rest is for XLA's own use
		e := &batchExecutor{local: local, workload: workload, release: sync.OnceFunc(release)}
		e.maxClients = min(max(memory/4/(4*workload.WeightCount), 1), maxBatchSize)
		e.device = gpu.New(client, gpu.Options{
			Memory: memory, Cohort: e.computeBatchSize(workload.CohortSize), Precision: hlo.Precision(precision),
			Constants: listStorage(workload.Constants), Server: workload.Server,
			Widths:      [2]int{workload.Schema.Width(), workload.Schema.Targets},
			ParallelFor: func(n int, run func(int)) { local.MustRun(context.Background(), n, run) },
		})
		e.backend.Device = e.device
		for _, split := range []dataset.Split{dataset.Train, dataset.Test, dataset.Validation} {
			e.backend.Splits[split] = e.device.NewDataset(clients.Len(),
				func(i int) int { return clients.Size(i, split) }, func(i int) dataset.Set { return clients.Client(i).Split(split) })
		}
		if set := workload.Central; set != nil {
			e.backend.Central = e.device.NewDataset(1, func(int) int { return set.Len() }, func(int) dataset.Set { return set }).Bind(0, set)
		}
		return e, nil
	}
}

// computeBatchSize returns the size of the fewest equal batches that hold clientCount clients.
func (e *batchExecutor) computeBatchSize(clientCount int) int {
	batchCount := max((clientCount+e.maxClients-1)/e.maxClients, 1)
	return max((clientCount+batchCount-1)/batchCount, 1)
}

func (e *batchExecutor) GetPrefetchCount(context.Context) (int, error) {
	return min(e.maxClients, e.workload.Concurrency), nil
}

func (*batchExecutor) SharesDataset() bool { return true }

func (e *batchExecutor) Describe() string { return e.local.Describe() + " and " + e.device.Name() }

func (e *batchExecutor) Close() error {
	defer e.release()
	return executor.RecoverAsError(e.device.Close)
}

func (e *batchExecutor) Run(ctx context.Context, n int, run func(w *executor.Worker, i int)) error {
	return e.runBatches(ctx, n, run, func(int, int) {})
}

func (e *batchExecutor) Map(ctx context.Context, task *executor.Task, ids []int, results reflect.Value) error {
	return e.Run(ctx, len(ids), func(w *executor.Worker, i int) { results.Index(i).Set(task.Run(w, ids[i])) })
}

// Reduce reduces device-resident weights on the device. It reduces everything else on the CPU, one batch at a time.
func (e *batchExecutor) Reduce(ctx context.Context, task *executor.Task, ids []int) (reflect.Value, error) {
	total, results := reflect.New(task.ResultType).Elem(), make([]reflect.Value, len(ids))
	run := func(w *executor.Worker, i int) { results[i] = aggregate.CopyToAddressable(task.Run(w, ids[i])) }
	sums, reducer := listDeviceSums(task.Types, task.ResultType), aggregate.Reducer{Types: task.Types, Alloc: e.local.Buffers.Get, OwnsInputs: true}
	err := e.runBatches(ctx, len(ids), run, func(from, to int) {
		for _, sum := range sums {
			e.addBatch(sum, results[from:to])
		}
		byID := make(map[int]reflect.Value, to-from)
		for i := from; i < to; i++ {
			byID[ids[i]], results[i] = results[i], reflect.Value{}
		}
		lookup := *task
		lookup.Run = func(_ *executor.Worker, id int) reflect.Value { return byID[id] }
		switch batchTotal, err := e.local.Reduce(ctx, &lookup, ids[from:to]); {
		case err != nil:
			panic(err)
		case from == 0:
			total = batchTotal
		default:
			reducer.Add(total, batchTotal)
		}
		if to == len(ids) {
			for _, sum := range sums {
				sum.addTo(total, reducer)
			}
		}
	})
	task.Types.SortGathered(total)
	return total, err
}

// runBatches runs n tasks. After each batch it calls finishBatch, while the memory of the tasks from..to is still valid.
func (e *batchExecutor) runBatches(ctx context.Context, n int, run func(w *executor.Worker, i int), finishBatch func(from, to int)) error {
	readOnly := listStorage(e.workload.ListReadOnly())
	if err := e.useDevice(func() { e.materialize(); e.device.PrepareServer(readOnly) }); err != nil {
		return err
	}
	for from, size := 0, e.computeBatchSize(n); from < n; from += size {
		to := min(from+size, n)
		for len(e.workers) < to-from {
			e.workers = append(e.workers, e.local.NewWorker())
		}
		err := e.useDevice(func() {
			defer e.device.End()
			e.runBatch(ctx, e.device.Begin(to-from, readOnly), func(w *executor.Worker, i int) { run(w, from+i) })
			finishBatch(from, to)
		})
		for _, w := range e.workers[:to-from] {
			w.ClearCache()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func listStorage(all []nn.Weights) (storage [][]float32) {
	for _, w := range all {
		storage = append(storage, engine.ListStorage(w)...)
	}
	return storage
}

var errBatchFailed = errors.New("another client of the batch has failed")

// runBatch runs one task for each residency table.
func (e *batchExecutor) runBatch(ctx context.Context, tables []*residency.Table, run func(w *executor.Worker, i int)) {
	n := len(tables)
	errs, resume := make([]error, n), make([]func() *gpu.Loop, n)
	for i, w := range e.workers[:n] {
		next, stop := startCoroutine(func(yield func(*gpu.Loop) bool) {
			backend := e.backend
			backend.Table, backend.Await = tables[i], func(loop *gpu.Loop) {
				if !yield(loop) {
					panic(errBatchFailed)
				}
			}
			w.Backend = &backend
			errs[i] = w.Try(ctx, run, i)
		})
		defer stop()
		resume[i] = next
	}
	for loops := make([]*gpu.Loop, n); ; {
		e.local.Pool().Run(n, func(_ *pool.Worker, i int) { loops[i] = resume[i]() })
		if err := cmp.Or(errs...); err != nil {
			panic(err)
		}
		waiting := slices.DeleteFunc(slices.Clone(loops), func(l *gpu.Loop) bool { return l == nil })
		if len(waiting) == 0 {
			return
		}
		e.device.Run(waiting)
	}
}

// startCoroutine is like [iter.Pull], which aborts the process if the caller or the task is locked to its thread. After
// the task has returned, next returns nil.
func startCoroutine(task func(yield func(*gpu.Loop) bool)) (next func() *gpu.Loop, stop func()) {
	resumes, loops := make(chan bool, 1), make(chan *gpu.Loop)
	go func() {
		defer close(loops)
		if <-resumes {
			task(func(l *gpu.Loop) bool { loops <- l; return <-resumes })
		}
	}()
	next = func() *gpu.Loop {
		select {
		case resumes <- true:
		default: // the task has returned without receiving the last signal
		}
		return <-loops
	}
	stop = func() {
		close(resumes)
		for isOpen := true; isOpen; { // a task that recovers may yield again
			_, isOpen = <-loops
		}
	}
	return next, stop
}
