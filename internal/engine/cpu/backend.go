package cpu

import (
	"github.com/starling/starling/internal/dataset"
	"github.com/starling/starling/internal/engine"
	"github.com/starling/starling/internal/engine/residency"
	"github.com/starling/starling/nn"
)

// backend implements [engine.Backend]. It runs each step immediately, in host memory.
type backend struct{ *Executor }

// NewBackend returns the backend of one worker, which caches its compiled programs in plans.
func NewBackend(plans *PlanCache) engine.Backend { return backend{NewExecutor(plans)} }

// reuse returns the *T in slot, allocating it on first use.
func reuse[T any](slot *any) *T {
	if *slot == nil {
		*slot = new(T)
	}
	return (*slot).(*T)
}

func (b backend) Prepare(step *engine.Step) {
	*reuse[Step](&step.Compiled) = b.Executor.Prepare(step.Program)
}

func (backend) ComputeWorkingBytes(step *engine.Step, batchSize int) float64 {
	return step.Compiled.(*Step).ComputeWorkingBytes(batchSize)
}

// A loopFeed is the [Feed] of a running loop.
type loopFeed struct {
	*engine.Loop
	rows      []int
	stepIndex int
}

func (f *loopFeed) Rows(from, to int, inputs [][]float32) {
	f.Set.Read(f.rows[from:to], inputs[0], inputs[1])
}

func (f *loopFeed) Uniform(dst []float32) { f.Random.Uniform(dst) }

func (backend) BeginLoop(loop *engine.Loop) { *reuse[loopFeed](&loop.State) = loopFeed{Loop: loop} }

func (backend) RunStep(loop *engine.Loop, rows []int) {
	feed := loop.State.(*loopFeed)
	step := loop.Steps[feed.stepIndex]
	if feed.stepIndex++; feed.stepIndex == len(loop.Steps) {
		feed.stepIndex = 0
	}
	feed.rows = rows
	if step.Compiled.(*Step).Run(loop.Worker, len(rows), feed); step.Observer != nil {
		step.Observer.Observe(len(rows))
	}
}

func (backend) EndLoop(*engine.Loop)            {}
func (backend) Residency() *residency.Table     { return nil }
func (backend) SumSquares(nn.Weights) []float32 { return nil }
func (backend) BindClient(int, dataset.Client)  {}
func (backend) Reset()                          {}

func (backend) SliceCentral(central dataset.Set, from, to int) dataset.Set {
	return dataset.Slice(central, from, to)
}
