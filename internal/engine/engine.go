// Package engine defines the interface between traced steps and the hardware that runs them. Packages cpu and gpu
// implement it; package ir is the program representation that both compile.
package engine

import (
	"github.com/starling/starling/internal/dataset"
	"github.com/starling/starling/internal/engine/ir"
	"github.com/starling/starling/internal/engine/residency"
	"github.com/starling/starling/internal/pool"
	"github.com/starling/starling/nn"
)

// A Backend prepares and runs the traced steps of one worker, and decides where their buffers reside.
// It reports a failure by panicking with an error, as tracing does.
type Backend interface {
	// Prepare makes step.Program ready to run. It must be called again after the program changes.
	Prepare(step *Step)
	// ComputeWorkingBytes returns the host memory that a prepared step needs for one batch.
	ComputeWorkingBytes(step *Step, batchSize int) float64

	// BeginLoop starts a loop over prepared steps. Loops may nest.
	BeginLoop(loop *Loop)
	// RunStep runs the loop's next step on the given rows of its set, or queues it.
	RunStep(loop *Loop, rows []int)
	// EndLoop returns when all steps of the loop have run and their observers have been called.
	EndLoop(loop *Loop)

	// Residency returns the table of device-resident tensors, or nil if all tensors are in host memory.
	Residency() *residency.Table
	Inspector

	// BindClient declares the current client's splits, of which the device may hold a copy.
	BindClient(index int, client dataset.Client)
	// SliceCentral is [dataset.Slice] for the central test set, of which the device may hold a copy.
	SliceCentral(central dataset.Set, from, to int) dataset.Set
	// Reset releases the buffers of the previous client task.
	Reset()
}

// An Inspector computes norms of device-resident weights without downloading them.
type Inspector interface {
	// SumSquares returns the sum of squares of each tensor in w, if the device holds most of w and all sums are finite.
	// Otherwise it returns nil, and the caller computes them on the host.
	SumSquares(w nn.Weights) []float32
}

// A ServerBackend computes on the tensors of a [residency.Server], between client tasks. It fails as a [Backend] does.
type ServerBackend interface {
	Inspector
	// RunServerStep runs a program that has no batch.
	RunServerStep(program *ir.Program, random Random)
	// Materialize evaluates the deferred operations of the global model and the algorithm's state.
	Materialize()
}

// A Retainer is a [Backend] that can keep tensors on its device after a client task has ended.
type Retainer interface {
	// Retain returns the source of each tensor, which is valid until release is called. Its Buffer is nil for a tensor
	// that is not on the device. If the device holds none, or has no memory to spare, release is nil.
	Retain(tensors [][]float32) (sources []residency.Source, release func())
}

// A Step is a traced program with the backend's compiled form of it.
type Step struct {
	Program  *ir.Program
	Observer Observer // nil if the host reads nothing after a step
	Compiled any      // owned by the backend, which may reuse it
}

// An Observer reads the outputs of a [Step] on the host after each batch.
type Observer interface {
	// ListBuffers returns the buffers that Observe reads.
	ListBuffers() [][]float32
	// HasHooks reports whether Observe calls user code, which may read or modify any buffer between steps.
	HasHooks() bool
	// Observe is called after each batch.
	Observe(exampleCount int)
}

// A Random supplies the random numbers of a [Loop].
type Random interface {
	// Uniform fills dst with draws from [0, 1).
	Uniform(dst []float32)
}

// A Loop runs its steps round-robin, one per batch.
type Loop struct {
	Steps     []*Step
	Set       dataset.Set
	BatchSize int // 0 means the whole set
	StepCount int // an estimate
	Random    Random
	Worker    *pool.Worker // whose idle peers may help

	// OptimizerState holds buffers whose values are not needed after the loop.
	OptimizerState map[*float32][][]float32

	State any // owned by the backend, which may reuse it
}

// ReadTensors is [nn.Weights.Tensors] for a caller that neither modifies nor keeps them, so that the server's tensors
// can stay on the device too.
func ReadTensors(w nn.Weights) []nn.Tensor {
	tensors := w.WithResidency(nil).Tensors()
	if table := w.Residency(); table != nil {
		for _, t := range tensors {
			table.PrepareRead(t.Data)
		}
	}
	return tensors
}

// ListStorage returns the host storage of w's tensors, without fetching those that are device-resident.
func ListStorage(w nn.Weights) (storage [][]float32) {
	for _, t := range w.WithResidency(nil).Tensors() {
		storage = append(storage, t.Data)
	}
	return storage
}
