package gpu

import (
	"cmp"
	"math"
	"unsafe"

	"github.com/starling/starling/internal/dataset"
	"github.com/starling/starling/internal/engine"
	"github.com/starling/starling/internal/engine/residency"
	"github.com/starling/starling/nn"
)

// A Backend implements [engine.Backend] for one client of a batch. It queues the client's steps, and suspends the
// client until the device has run them together with those of the other clients.
type Backend struct {
	Device  *Device
	Splits  [3]*Dataset // by [dataset.Split]; nil where the examples do not fit on the device
	Central dataset.Set // placed on the device, if it fits

	Table *residency.Table
	Await func(*Loop) // returns when the device has run the loop's queued steps

	clientIndex  int
	clientSplits [3]dataset.Set
}

// Prepare implements [engine.Backend]. It does nothing, because the device compiles whole loops.
func (*Backend) Prepare(*engine.Step) {}

// ComputeWorkingBytes implements [engine.Backend].
func (*Backend) ComputeWorkingBytes(*engine.Step, int) float64 { return 0 }

// BeginLoop implements [engine.Backend].
func (b *Backend) BeginLoop(loop *engine.Loop) {
	batchSize := loop.BatchSize
	if batchSize == 0 || batchSize > 256 { // the client may have far fewer examples
		batchSize = min(cmp.Or(batchSize, math.MaxInt), CeilPowerOfTwo(max(loop.Set.Len(), 16)))
	}
	work := Work{Set: b.locateOnDevice(loop.Set), Batch: batchSize, Steps: loop.StepCount, Residency: b.Table, Uniform: loop.Random.Uniform}
	if augmented, ok := work.Set.(dataset.Augmented); ok {
		original, _ := augmented.Unwrap()
		if resident, ok := b.locateOnDevice(original).(boundSet); ok {
			work.Set, work.Augmented = resident, augmented
		}
	}
	for _, step := range loop.Steps {
		work.Bodies, work.Recorded = append(work.Bodies, step.Program), append(work.Recorded, step.Observer.ListBuffers()...)
		work.Stepwise = work.Stepwise || step.Observer.HasHooks()
	}
	for _, buffers := range loop.OptimizerState {
		work.Scratch = append(work.Scratch, buffers...)
	}
	loop.State = b.Device.NewLoop(work)
}

// RunStep implements [engine.Backend].
func (b *Backend) RunStep(loop *engine.Loop, rows []int) {
	queue := loop.State.(*Loop)
	if queue.Full() {
		b.flushSteps(loop, false)
	}
	queue.Add(rows)
	if queue.Stepwise && queue.Full() { // before the next batch is drawn, because a hook may draw random numbers too
		b.flushSteps(loop, false)
	}
}

// EndLoop implements [engine.Backend].
func (b *Backend) EndLoop(loop *engine.Loop) {
	queue := loop.State.(*Loop)
	if !queue.Empty() {
		b.flushSteps(loop, true)
	}
	for _, buffer := range queue.Scratch {
		b.Table.Forget(buffer)
	}
	loop.State = nil
}

func (b *Backend) flushSteps(loop *engine.Loop, isLast bool) {
	queue := loop.State.(*Loop)
	b.materialize(queue.listInputs())
	queue.Finalize(isLast)
	b.Await(queue)
	queue.Collect(func(step, exampleCount int) { loop.Steps[step%len(loop.Steps)].Observer.Observe(exampleCount) })
}

// materialize evaluates the tensors' deferred operations on the device.
func (b *Backend) materialize(tensors [][]float32) {
	if loop := materialize(b.Table, tensors); loop != nil {
		b.runReduction(loop)
	}
}

func (b *Backend) runReduction(loop *Loop) {
	b.Await(loop)
	loop.Collect(func(int, int) {})
}

// Retain implements [engine.Retainer].
func (b *Backend) Retain(tensors [][]float32) (sources []residency.Source, release func()) {
	b.materialize(tensors)
	var buffers []*batchedBuffer
	sources = make([]residency.Source, len(tensors))
	for i, t := range tensors {
		v, _ := b.Table.Lookup(t)
		if s, ok := v.From.Buffer.(*batchedBuffer); ok {
			sources[i], buffers = v.From, append(buffers, s)
		}
	}
	if buffers == nil {
		return nil, nil
	}
	return sources, b.Device.pin(buffers)
}

// Residency implements [engine.Backend].
func (b *Backend) Residency() *residency.Table { return b.Table }

// HoldsWeights reports whether w belongs to a client, and the device holds most of it.
func HoldsWeights(w nn.Weights) bool { return w.Residency().HoldsMost(engine.ListStorage(w)) }

// SumSquares implements [engine.Backend].
func (b *Backend) SumSquares(w nn.Weights) []float32 {
	if !HoldsWeights(w) {
		return nil
	}
	return sumSquares(b.Table, engine.ListStorage(w), b.runReduction)
}

// BindClient implements [engine.Backend].
func (b *Backend) BindClient(index int, client dataset.Client) {
	b.clientIndex = index
	b.clientSplits = [...]dataset.Set{dataset.Train: client.Train, dataset.Validation: client.Validation, dataset.Test: client.Test}
}

// locateOnDevice annotates set with its offset on the device, if it is one of the current client's splits.
func (b *Backend) locateOnDevice(set dataset.Set) dataset.Set {
	// Sets need not be comparable, but copies of one interface value have the same two words.
	getWords := func(set *dataset.Set) [2]unsafe.Pointer { return *(*[2]unsafe.Pointer)(unsafe.Pointer(set)) }
	for split, table := range b.Splits {
		if getWords(&set) == getWords(&b.clientSplits[split]) {
			return table.Bind(b.clientIndex, set)
		}
	}
	return set
}

// SliceCentral implements [engine.Backend].
func (b *Backend) SliceCentral(_ dataset.Set, from, to int) dataset.Set {
	return Slice(b.Central, from, to)
}

// Reset implements [engine.Backend].
func (b *Backend) Reset() {
	b.Table.Reset()
	clear(b.clientSplits[:])
}
