// Package executor maps tasks over clients and reduces their results. [Local] runs them on this machine's cores,
// package batched on a GPU, and [NewRemoteFactory] on other machines.
package executor

import (
	"context"
	"fmt"
	"path/filepath"
	"reflect"
	"runtime"
	"strings"

	"github.com/starling/starling/internal/aggregate"
	"github.com/starling/starling/internal/dataset"
	"github.com/starling/starling/internal/engine"
	"github.com/starling/starling/internal/engine/residency"
	"github.com/starling/starling/internal/pool"
	"github.com/starling/starling/nn"
)

// An Executor decides where and in which order client tasks run. Its methods must not be called concurrently.
//
// A task fails by panicking. Of several failures, the executor returns one that does not depend on timing.
type Executor interface {
	// Map stores the result for ids[i] in results[i], a slice of the task's result type. Clients start in the given order.
	Map(ctx context.Context, task *Task, ids []int, results reflect.Value) error
	// Reduce returns the aggregate of the clients' results. It is deterministic for a given order of ids.
	Reduce(ctx context.Context, task *Task, ids []int) (reflect.Value, error)
	// Run calls run for 0, ..., n−1 in this process, on the executor's backend.
	Run(ctx context.Context, n int, run func(w *Worker, i int)) error

	// GetPrefetchCount returns how many clients an asynchronous run should compute at once to keep the executor busy,
	// or 0 if computing ahead gains nothing.
	GetPrefetchCount(ctx context.Context) (int, error)
	// SharesDataset reports whether tasks read this process's dataset, and not a copy.
	SharesDataset() bool
	// Describe returns the names of the software that determines the numerical results.
	Describe() string
	Close() error
}

// A Factory returns an executor that builds on local, which it does not close.
type Factory func(local *Local, workload Workload) (Executor, error)

// A Workload describes a simulation to a [Factory].
type Workload struct {
	Schema      dataset.Schema
	Clients     dataset.Population
	Central     dataset.Set // may be nil
	WeightCount int         // without frozen tensors
	CohortSize  int         // replies per round
	Concurrency int         // clients that train at once in simulated time

	Constants []nn.Weights // that never change
	// ListReadOnly returns the other weights that no task modifies, the global model first.
	ListReadOnly func() []nn.Weights
	// Server tracks the server's weights, if the simulation is configured for a GPU.
	Server *residency.Server
}

// A Task is a computation for each of many clients.
type Task struct {
	Types      *aggregate.Types
	ResultType reflect.Type
	// Run returns one client's result, which is valid until the worker's next client.
	Run func(w *Worker, id int) reflect.Value
	// GetSize returns a client's training examples. It determines the shards of a reduction, and so its rounding.
	GetSize func(id int) int
	// GetCost estimates a client's running time, in examples. It affects only scheduling.
	GetCost func(id int) int

	// NewCodec returns the task's serialization. It is nil if the task must run in this process.
	NewCodec       func() Codec
	BytesPerClient int // an estimate of the per-client part of a job and its reply
}

// A Worker holds the resources that are reused from client to client. No result depends on their contents.
type Worker struct {
	*pool.Worker
	Backend engine.Backend
	Scratch engine.Arena // released after each client
	Stack   engine.Arena // released after each loop

	// Cache belongs to the tasks. An executor clears it before it returns, because the caller may then modify any weights.
	Cache interface{ Clear() }
	// ClientName is set by a task, and prefixes its error.
	ClientName string

	ctx context.Context
}

// Reset releases the memory of the previous client.
func (w *Worker) Reset() {
	w.Scratch.Release(0)
	w.Stack.Release(0)
	w.Backend.Reset()
}

// ClearCache clears [Worker.Cache].
func (w *Worker) ClearCache() {
	if w.Cache != nil {
		w.Cache.Clear()
	}
}

// Try calls run, and returns its panic as an error that names the client.
func (w *Worker) Try(ctx context.Context, run func(w *Worker, i int), i int) error {
	w.ctx, w.ClientName = ctx, ""
	err := RecoverAsError(func() {
		w.CheckContext()
		run(w, i)
	})
	if err != nil && w.ClientName != "" && ctx.Err() == nil {
		return fmt.Errorf("client %s: %w", w.ClientName, err)
	}
	return err
}

// CheckContext panics if the task has been canceled.
func (w *Worker) CheckContext() {
	if w.ctx.Err() != nil {
		panic(context.Cause(w.ctx))
	}
}

// RecoverAsError calls f, and converts a panic to an error. Tracing and algorithms fail by panicking.
func RecoverAsError(f func()) (err error) {
	defer func() {
		switch r := recover().(type) {
		case nil:
		case runtime.Error:
			err = fmt.Errorf("%s: %w", findPanicSite(), r)
		case error:
			err = r
		default:
			err = fmt.Errorf("%s: %v", findPanicSite(), r)
		}
	}()
	f()
	return nil
}

// findPanicSite returns the file and line that raised the current panic.
func findPanicSite() string {
	var pcs [16]uintptr
	frames := runtime.CallersFrames(pcs[:runtime.Callers(3, pcs[:])])
	for {
		if f, more := frames.Next(); !more || !strings.HasPrefix(f.Function, "runtime.") {
			return fmt.Sprintf("%s:%d", filepath.Base(f.File), f.Line)
		}
	}
}
