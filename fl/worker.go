package fl

import (
	"slices"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/internal/aggregate"
	"github.com/starling/starling/internal/engine/cpu/kernel"
	"github.com/starling/starling/internal/engine/residency"
	"github.com/starling/starling/internal/executor"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/optim"
)

// A worker is an [executor.Worker] with what this package reuses from client to client. No result depends on it.
type worker struct {
	*executor.Worker
	steps    []*Step // that are free for reuse
	encoded  []byte
	integers []int64

	trainingTrace, evaluationTrace, reducedTrace cachedTrace

	task *clientTask // the last one, whose weights are valid until the next begins
}

// Clear drops the cached traces, because a network in Go may read what the caller changes next. It also makes any
// later use of the last task's scratch weights an error.
func (w *worker) Clear() {
	w.trainingTrace.release()
	w.evaluationTrace.release()
	w.reducedTrace.release()
	if w.task != nil {
		w.task.scope.End(nil)
		w.task = nil
	}
}

// weights returns tensors like the given ones in scratch memory, with any values.
func (w *worker) weights(like nn.Weights) nn.Weights {
	unexplored := like.WithStorage(w.Scratch.Alloc(like.Len()))
	for _, t := range unexplored.Tensors() {
		w.Backend.Residency().Track(t.Data, residency.Source{})
	}
	return unexplored.WithResidency(w.Backend.Residency())
}

// A cachedTrace is one of the simulator's own steps, with all that its trace depends on. A worker's next client mostly
// has its weights in the same scratch memory and the same settings, and for a small client tracing is half the work.
type cachedTrace struct {
	*Step
	model    *spec
	tensors  []nn.Tensor
	rates    optim.Rates
	clip     float64
	from, to int // its part of the worker's stack
}

// traceCached is [Client.trace] for a body that reads nothing of the client but w, its rates and its clipping.
// The step stays open, in k.
func (c *Client) traceCached(k *cachedTrace, w nn.Weights, body func(*Step)) *Step {
	worker, tensors := c.task.worker, w.WithResidency(nil).Tensors()
	stack := &worker.Stack
	if k.Step != nil && k.model == c.model && k.from == stack.Used() && k.rates == c.rates && k.clip == c.clip &&
		slices.EqualFunc(k.tensors, tensors, isSameTensor) {
		stack.Reclaim(k.to)
		k.c, k.loss.Mean = c, aggregate.Mean{}
		for i := range k.logs {
			k.logs[i].Mean = aggregate.Mean{}
		}
		k.optimizerState.reset()
		return k.Step
	}
	k.release()
	from := stack.Used()
	s := c.trace(worker.newMemory(), body)
	*k = cachedTrace{s, c.model, append(k.tensors, tensors...), c.rates, c.clip, from, stack.Used()}
	return s
}

func (k *cachedTrace) release() {
	if k.Step != nil {
		k.close()
	}
	clear(k.tensors)
	k.Step, k.tensors = nil, k.tensors[:0]
}

// isSameTensor reports whether two tensors are the same memory under the same description.
func isSameTensor(a, b nn.Tensor) bool {
	return len(a.Data) == len(b.Data) && (len(a.Data) == 0 || &a.Data[0] == &b.Data[0]) &&
		a.Name == b.Name && a.Role == b.Role && a.Half == b.Half && slices.Equal(a.Shape, b.Shape)
}

// optimizerState is what an optimizer keeps from step to step: for each tensor, values in the order that it asks for them.
type optimizerState[K comparable] struct {
	alloc          func(n int) []float32
	residency      *residency.Table // keeps the values on a GPU
	slots          map[K][][]float32
	initialBuffers []initialBuffer
}

type initialBuffer struct {
	slot  []float32
	value float32
}

func (w *worker) newMemory() *optimizerState[*float32] {
	return &optimizerState[*float32]{alloc: w.Stack.Alloc, residency: w.Backend.Residency()}
}

// reset restores the state of a new optimizer.
func (m *optimizerState[K]) reset() {
	for _, s := range m.initialBuffers {
		m.fill(s)
	}
}

func (m *optimizerState[K]) fill(s initialBuffer) {
	if m.residency.Track(s.slot, residency.Source{}); !m.residency.Fill(s.slot, s.value) {
		kernel.Fill(s.slot, s.value)
	}
}

// bindTensor returns the state of one tensor, for one step of the optimizer.
func (m *optimizerState[K]) bindTensor(tensor K) optim.Memory {
	queried := 0
	return func(like graph.Value, start float64, next func(graph.Value) graph.Value) graph.Value {
		if queried == len(m.slots[tensor]) {
			if m.slots == nil {
				m.slots = map[K][][]float32{}
			}
			unexplored := initialBuffer{m.alloc(countElements(like.Shape(), 0)), float32(start)}
			m.fill(unexplored)
			m.slots[tensor], m.initialBuffers = append(m.slots[tensor], unexplored.slot), append(m.initialBuffers, unexplored)
		}
		g, slot := like.Graph(), m.slots[tensor][queried]
		queried++
		v := next(g.Read(slot, like.Shape()...))
		g.Write(slot, v)
		return v
	}
}
