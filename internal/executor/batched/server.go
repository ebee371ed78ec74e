package batched

import (
	"errors"

	"github.com/starling/starling/internal/engine"
	"github.com/starling/starling/internal/engine/gpu/xla"
	"github.com/starling/starling/internal/engine/ir"
	"github.com/starling/starling/internal/executor"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/option"
)

var _ engine.ServerBackend = (*batchExecutor)(nil)

func (e *batchExecutor) RunServerStep(program *ir.Program, random engine.Random) {
	e.mustUseDevice(func() { e.device.RunServerStep(program, random.Uniform) })
}

func (e *batchExecutor) Materialize() { e.mustUseDevice(e.materialize) }

// materialize runs a program for each set of weights, so that the programs do not depend on the number of sets.
func (e *batchExecutor) materialize() {
	for _, w := range e.workload.ListReadOnly() {
		e.device.Materialize(engine.ListStorage(w))
	}
}

func (e *batchExecutor) SumSquares(w nn.Weights) (sums []float32) {
	e.mustUseDevice(func() { sums = e.device.SumServerSquares(engine.ListStorage(w)) })
	return sums
}

// useDevice calls f, and returns its panic as an error, with advice if the device is out of memory.
func (e *batchExecutor) useDevice(f func()) error {
	err := executor.RecoverAsError(f)
	if errors.Is(err, xla.ErrMemory) {
		return option.Errorf("device.memory", "planned for %d MiB; give less, or else lower train.batch_size: %w", e.device.Memory>>20, err)
	}
	return err
}

func (e *batchExecutor) mustUseDevice(f func()) {
	if err := e.useDevice(f); err != nil {
		panic(err)
	}
}
