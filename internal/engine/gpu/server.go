package gpu

import (
	"slices"
	"sync"

	"github.com/starling/starling/internal/engine/gpu/hlo"
	"github.com/starling/starling/internal/engine/gpu/xla"
	"github.com/starling/starling/internal/engine/ir"
	"github.com/starling/starling/internal/engine/residency"
)

// A serverBuffer is an immutable vector that holds one tensor of the server. All clients of a group can read it without a copy.
type serverBuffer struct {
	buffer xla.Buffer
	width  int
	host   func() []float32
}

func (d *Device) newServerBuffer(b xla.Buffer, width int) *serverBuffer {
	s := &serverBuffer{b, width, sync.OnceValue(func() []float32 { return download(b, width) })}
	d.serverBuffers = append(d.serverBuffers, s)
	return s
}

func (s *serverBuffer) Row(int) []float32 { return s.host() }

// maxGarbageBytes bounds the memory of unreachable aggregates, beyond the size of the server's reachable tensors.
const maxGarbageBytes = 256 << 20

// PrepareServer uploads those of the tensors that the server tracks on the host, in order, as far as they fit its
// memory budget. First it frees the unreachable tensors now and then, and evicts all if the rest exceed that budget.
// It must not be called during a client batch.
func (d *Device) PrepareServer(tensors [][]float32) {
	budget := d.Memory / 8
	d.freeServerBuffers()
	if d.countServerBytes() > budget || d.Server.NeedsCollection(min(budget/2, maxGarbageBytes)) {
		d.Server.Collect()
		d.freeServerBuffers()
	}
	if d.countServerBytes() > budget {
		d.Server.Evict()
		d.freeServerBuffers()
	}
	for _, t := range tensors {
		if budget -= 4 * len(t); budget < 0 {
			return
		}
		if v, isTracked := d.Server.Lookup(t); isTracked && v.From.Buffer == nil {
			d.Server.TrackCopy(t, d.newServerBuffer(must(d.client.Floats(t, len(t))), len(t)))
		}
	}
}

func (d *Device) countServerBytes() (byteCount int) {
	for _, s := range d.serverBuffers {
		byteCount += 4 * s.width
	}
	return byteCount
}

// freeServerBuffers frees the buffers that the server no longer refers to. No client table may exist.
func (d *Device) freeServerBuffers() {
	isUsed := map[residency.BatchedBuffer]bool{}
	d.Server.VisitBuffers(func(s residency.BatchedBuffer) { isUsed[s] = true })
	d.serverBuffers = slices.DeleteFunc(d.serverBuffers, func(s *serverBuffer) bool {
		if !isUsed[s] {
			s.buffer.Free()
		}
		return !isUsed[s]
	})
}

// Materialize evaluates the deferred operations of the server's tensors, in one program.
func (d *Device) Materialize(tensors [][]float32) {
	if loop := materialize(d.Server.Table(), tensors); loop != nil {
		d.runServerLoop(loop)
	}
}

// RunServerStep runs a step without a batch on the server's tensors.
func (d *Device) RunServerStep(program *ir.Program, uniform func([]float32)) {
	loop := d.NewLoop(Work{Bodies: []*ir.Program{program}, Batch: 1, Steps: 1, Residency: d.Server.Table(), Uniform: uniform})
	loop.sizes = []int32{1}
	d.Materialize(loop.listInputs())
	loop.Finalize(true)
	d.runServerLoop(loop)
}

// SumServerSquares is [Backend.SumSquares] for the server's tensors.
func (d *Device) SumServerSquares(tensors [][]float32) []float32 {
	if !d.Server.HoldsMost(tensors) {
		return nil
	}
	return sumSquares(d.Server.Table(), tensors, d.runServerLoop)
}

// runServerLoop runs a finalized loop as a group of one, and collects its results.
func (d *Device) runServerLoop(l *Loop) {
	defer d.freeMutableUploads()
	for i := range l.slots {
		if l.slots[i].end == hlo.Keep {
			l.slots[i].end = hlo.Total // the same values, without a client axis
		}
	}
	d.run(d.formGroups([]*Loop{l}, nil)[0])
	l.Collect(func(int, int) {})
}

// Sum runs loops from [Scale], and makes the server track the sum of their results in totals, which is new storage.
func (d *Device) Sum(totals [][]float32, loops []*Loop) {
	d.Run(loops)
	var seen []residency.BatchedBuffer // the first result of each group
	for _, l := range loops {
		var results []residency.BatchedBuffer
		for _, s := range l.slots {
			if s.end == hlo.Total {
				results = append(results, s.result)
			}
		}
		if slices.Contains(seen, results[0]) {
			continue
		}
		for i, total := range totals {
			if seen == nil {
				d.Server.Track(total, results[i])
			} else {
				d.Server.AddBuffer(total, results[i])
			}
		}
		d.Materialize(totals) // after each group, so that the program does not depend on their number
		seen = append(seen, results[0])
	}
}
