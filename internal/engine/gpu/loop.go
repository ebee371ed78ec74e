package gpu

import (
	"encoding/binary"
	"slices"
	"sync"

	"github.com/starling/starling/internal/dataset"
	"github.com/starling/starling/internal/engine/gpu/hlo"
	"github.com/starling/starling/internal/engine/ir"
	"github.com/starling/starling/internal/engine/residency"
)

// Work describes one client's loop.
type Work struct {
	Bodies    []*ir.Program // they alternate from step to step
	Set       dataset.Set
	Augmented dataset.Augmented // if not nil, the view of Set that is read; Set is then on the device
	Batch     int               // an upper bound on the examples of a step
	Steps     int               // an estimate

	Stepwise bool // the host acts between steps, so a chunk is one step of each body

	Residency *residency.Table
	Recorded  [][]float32     // storage that the host reads after each step
	Scratch   [][]float32     // storage that is dead after the loop
	Uniform   func([]float32) // draws from [0, 1)
}

// A Loop executes a client's Work in chunks of steps: [Loop.Add] the steps, [Loop.Finalize] the chunk, wait for
// [Device.Run], and [Loop.Collect] the results.
type Loop struct {
	Work
	widths      [2]int
	bodies      []hlo.Body
	slots       []slot
	key         key                 // equal for loops that can share a program
	dataset     *Dataset            // nil if the examples are uploaded with each chunk
	firstRow    int                 // the set's offset in the dataset
	imageLayout dataset.ImageLayout // of an augmented set
	stepBytes   int                 // transferred for each step
	maxSteps    int                 // in a chunk

	// The current chunk.
	sizes      []int32
	rows       []int32 // Batch for each step
	windows    []int32 // of each row, if the set is augmented
	inputs     [2][]float32
	padding    *paddedChunk // nil if the steps skip none
	batchIndex int
	batchSize  int
}

// A slot is a buffer of a loop.
type slot struct {
	storage   []float32
	len       int
	end       hlo.End
	scratch   bool
	writeOnly bool // the steps overwrite it without reading it

	from   residency.Source
	result residency.BatchedBuffer // if it ends with Keep or Total
	record []float32               // if it ends with Record: the whole group's
}

// maxChunkSteps bounds the time for which an execution cannot be interrupted.
const maxChunkSteps = 1024

// NewLoop prepares work. It is safe for concurrent use.
func (d *Device) NewLoop(w Work) *Loop {
	l := &Loop{Work: w, widths: d.Widths, stepBytes: 4 * (w.Batch + 1)}
	if p, ok := w.Set.(boundSet); ok {
		l.dataset, l.firstRow = p.dataset, p.first
	} else if w.Set != nil {
		l.stepBytes += 4 * w.Batch * (d.Widths[0] + d.Widths[1])
	}
	if w.Augmented != nil {
		_, l.imageLayout = w.Augmented.Unwrap()
		l.stepBytes += 4 * w.Batch * hlo.WindowLength
	}
	index := map[*float32]int{}
	for _, p := range w.Bodies {
		body := hlo.Body{Program: p, Buffers: make([]int, len(p.Buffers))}
		for i, storage := range p.Buffers {
			at, ok := index[&storage[0]]
			if !ok {
				at, index[&storage[0]] = len(l.slots), len(l.slots)
				l.slots = append(l.slots, slot{storage: storage, len: len(storage), writeOnly: true})
			}
			body.Buffers[i] = at
		}
		l.bodies = append(l.bodies, body)
		l.analyzeBody(body)
	}
	for _, storage := range w.Recorded {
		s := &l.slots[index[&storage[0]]]
		s.end, s.writeOnly = hlo.Record, true
		l.stepBytes += 4 * s.len
	}
	for _, storage := range w.Scratch {
		l.slots[index[&storage[0]]].scratch = true
	}
	l.computeKey()
	if l.padding = d.newPaddedChunk(l); l.padding != nil {
		l.stepBytes += 4 * w.Batch * l.padding.Length * 2 * len(l.padding.Sets) // an index into each set, and one out of it
	}
	// The host buffers a chunk of every client at once.
	steps := min(d.Memory/4/max(len(d.residencies), 1)/l.stepBytes, maxChunkSteps)
	if w.Stepwise {
		steps = 1
	}
	l.maxSteps = max(steps/len(w.Bodies), 1) * len(w.Bodies)
	l.rows = make([]int32, 0, min(w.Steps, l.maxSteps)*w.Batch)
	return l
}

// analyzeBody records which buffers a body reads and writes.
func (l *Loop) analyzeBody(body hlo.Body) {
	p := body.Program
	for i := range p.Nodes {
		switch n := &p.Nodes[i]; n.Op {
		case ir.Load:
			l.slots[body.Buffers[n.Index]].writeOnly = false
		case ir.Uniform:
			l.stepBytes += 4 * n.Shape.Size(l.Batch)
		}
	}
	for _, store := range p.Stores {
		s, shape := &l.slots[body.Buffers[store.Buffer]], p.Nodes[store.Value].Shape
		_, batched := shape.Count()
		s.end, s.len, s.writeOnly = hlo.Keep, max(s.len, shape.Size(l.Batch)), s.writeOnly && batched == 0
	}
}

var keyBuffers = sync.Pool{New: func() any { return new([]byte) }}

// computeKey hashes the loop's structure.
func (l *Loop) computeKey() {
	pooled := keyBuffers.Get().(*[]byte)
	defer keyBuffers.Put(pooled)
	text := (*pooled)[:0]
	add := func(numbers ...int) {
		for _, n := range numbers {
			text = binary.AppendVarint(text, int64(n))
		}
	}
	add(l.Batch, len(l.bodies), l.imageLayout.PlaneCounts[0]) // a run has one layout
	for _, body := range l.bodies {
		add(len(body.Program.Nodes), len(body.Program.Stores), len(body.Buffers))
		add(body.Buffers...)
		text = body.Program.AppendKey(text)
	}
	for i := range l.slots {
		add(l.slots[i].len, int(l.slots[i].end))
	}
	l.key, *pooled = keyOf(text), text
}

// Full reports whether the chunk is at its capacity.
func (l *Loop) Full() bool { return len(l.sizes) == l.maxSteps }

// Empty reports whether the chunk has no steps.
func (l *Loop) Empty() bool { return len(l.sizes) == 0 }

// Add adds a step on some rows of the set.
func (l *Loop) Add(rows []int) {
	at := len(l.rows)
	l.sizes, l.rows = append(l.sizes, int32(len(rows))), append(l.rows, make([]int32, l.Batch)...)
	for i, row := range rows {
		if l.dataset == nil { // the chunk's examples are uploaded in order
			row = at + i
		}
		l.rows[at+i] = int32(l.firstRow + row)
	}
	if l.Augmented != nil {
		l.drawWindows(len(rows))
	}
	if l.dataset != nil && l.padding == nil {
		return
	}
	if l.dataset != nil { // only the masks need the examples, so each step overwrites the last
		at = 0
	}
	var batch [2][]float32
	for i, width := range l.widths {
		l.inputs[i] = slices.Grow(l.inputs[i][:at*width], l.Batch*width)[:(at+l.Batch)*width]
		batch[i] = l.inputs[i][at*width:][:len(rows)*width]
	}
	if l.Set.Read(rows, batch[0], batch[1]); l.padding != nil {
		l.padding.addStep(len(rows), batchFeed{batch, l.widths})
	}
}

// drawWindows adds the windows of a step, padded to the batch's capacity.
func (l *Loop) drawWindows(exampleCount int) {
	at := len(l.windows)
	l.windows = append(l.windows, make([]int32, l.Batch*hlo.WindowLength)...)
	for window := range slices.Chunk(l.windows[at:][:exampleCount*hlo.WindowLength], hlo.WindowLength) {
		top, left, isMirrored := l.Augmented.DrawWindow()
		if window[0], window[1] = int32(top), int32(left); isMirrored {
			window[2] = 1
		}
	}
}

// Finalize ends the chunk, which may be the loop's last, and records the source of each buffer. No buffer may have
// deferred operations.
func (l *Loop) Finalize(last bool) {
	for i := range l.slots {
		s := &l.slots[i]
		if last && s.scratch {
			s.end = hlo.Drop
		}
		if v, _ := l.Residency.Lookup(s.storage); !s.writeOnly {
			s.from = v.From
		}
	}
}

// listInputs returns the storage that the steps read.
func (l *Loop) listInputs() (inputs [][]float32) {
	for _, s := range l.slots {
		if !s.writeOnly {
			inputs = append(inputs, s.storage)
		}
	}
	return inputs
}

// Collect reads the results of the chunk. For each step, it copies that step's values to [Work.Recorded] and calls after.
func (l *Loop) Collect(after func(step, examples int)) {
	for _, s := range l.slots {
		if s.end != hlo.Keep && s.end != hlo.Total {
			continue
		}
		if _, held := l.Residency.Lookup(s.storage); held {
			l.Residency.Track(s.storage, residency.Source{Buffer: s.result, Row: l.batchIndex})
		} else {
			copy(s.storage, s.result.Row(l.batchIndex))
		}
	}
	seen := slices.DeleteFunc(slices.Clone(l.slots), func(s slot) bool { return s.end != hlo.Record })
	for step, size := range l.sizes {
		for _, s := range seen {
			copy(s.storage, s.record[(step*l.batchSize+l.batchIndex)*s.len:])
		}
		after(step, int(size))
	}
	l.Steps -= len(l.sizes)
	l.sizes, l.rows, l.windows = l.sizes[:0], l.rows[:0], l.windows[:0]
	l.inputs = [2][]float32{l.inputs[0][:0], l.inputs[1][:0]}
	if l.padding != nil {
		l.padding.memberships, l.padding.packings = nil, nil
	}
}
