package fl

import (
	"reflect"

	"github.com/starling/starling/internal/aggregate"
	"github.com/starling/starling/internal/engine"
	"github.com/starling/starling/internal/engine/ir"
	"github.com/starling/starling/internal/engine/residency"
	"github.com/starling/starling/internal/storage/resident"
	"github.com/starling/starling/nn"
)

// A serverDevice keeps the server's weights on a GPU. Its zero value keeps them on the host.
type serverDevice struct {
	residency *residency.Server
	backend   engine.ServerBackend // nil until the executor exists
}

// adoptWeights returns a view of w that may move to the device. Nothing else may refer to w's storage.
func (d serverDevice) adoptWeights(w nn.Weights) nn.Weights {
	for _, storage := range engine.ListStorage(w) {
		d.residency.Adopt(storage)
	}
	return w.WithResidency(d.residency.Table())
}

// adoptCopies calls f, and adopts the weights that it derives from the server's with Zeros or Clone.
func (d serverDevice) adoptCopies(f func()) {
	if d.residency != nil {
		d.residency.AdoptsCopies = true
		defer func() { d.residency.AdoptsCopies = false }()
	}
	f()
}

// adoptState adopts those weights of a decoded state whose counterparts in the state that it replaces were adopted.
func (d serverDevice) adoptState(state, replaced reflect.Value) {
	if d.residency == nil {
		return
	}
	counterparts, index := aggregate.ListWeights(replaced), -1
	state.Set(resident.CopyValue(state, func(w nn.Weights) nn.Weights {
		if index++; index < len(counterparts) && counterparts[index].Residency() != nil {
			return d.adoptWeights(w)
		}
		return w
	}))
}

// allocate returns zeroed storage that may move to the device.
func (d serverDevice) allocate(length int) []float32 {
	storage := make([]float32, length)
	d.residency.Adopt(storage)
	return storage
}

// prepareHostProgram downloads the server's tensors that a program on the CPU accesses.
func (d serverDevice) prepareHostProgram(program *ir.Program) {
	if d.residency == nil {
		return
	}
	for _, storage := range program.Buffers {
		d.residency.PrepareRead(storage)
	}
	for _, store := range program.Stores {
		d.residency.PrepareWrite(program.Buffers[store.Buffer])
	}
}

// holdsWeights reports whether the device holds most of w.
func (d serverDevice) holdsWeights(w nn.Weights) bool {
	return d.backend != nil && d.residency.HoldsMost(engine.ListStorage(w))
}

// visitSlots calls visit for the storage of each value of the optimizer's state.
func (m *optimizerState[K]) visitSlots(visit func([]float32)) {
	for _, slots := range m.slots {
		for _, slot := range slots {
			visit(slot)
		}
	}
}
