package gpu

import (
	"slices"
	"sync"

	"github.com/starling/starling/internal/engine/gpu/xla"
	"github.com/starling/starling/internal/engine/residency"
)

// A batchedBuffer is a result with a row for each client of a group. The first read of a row downloads all rows, since the
// others are usually read next.
type batchedBuffer struct {
	buffer xla.Buffer
	layout *batchLayout
	width  int
	host   func() []float32

	pinCount       int // of the client states that refer to it
	referenceCount int // of the tables' tensors and the pending loops, when the device last counted them
}

func (d *Device) newBatchedBuffer(b xla.Buffer, layout *batchLayout, width int) *batchedBuffer {
	s := &batchedBuffer{buffer: b, layout: layout, width: width}
	s.dropHostCopy()
	d.buffers = append(d.buffers, s)
	return s
}

func (s *batchedBuffer) Row(i int) []float32 { return s.host()[i*s.width:][:s.width] }

func (s *batchedBuffer) countBytes() int { return 4 * s.layout.size * s.width }

func (s *batchedBuffer) dropHostCopy() {
	s.host = sync.OnceValue(func() []float32 { return download(s.buffer, s.layout.size*s.width) })
}

func download(b xla.Buffer, n int) []float32 {
	values := make([]float32, n)
	if err := b.Read(values); err != nil {
		panic(err)
	}
	return values
}

// pin keeps buffers on the device until unpin is called. It returns nil if they would exceed what the datasets leave of
// their budget. It is safe for concurrent use.
func (d *Device) pin(buffers []*batchedBuffer) (unpin func()) {
	add := func(delta int) {
		for _, s := range buffers {
			if s.pinCount == 0 || s.pinCount+delta == 0 {
				d.pinnedBytes += delta * s.countBytes()
			}
			s.pinCount += delta
		}
	}
	d.pinMutex.Lock()
	defer d.pinMutex.Unlock()
	if add(1); d.countDatasetBytes()+d.pinnedBytes > d.Memory/4 {
		add(-1)
		return nil
	}
	return func() {
		d.pinMutex.Lock()
		defer d.pinMutex.Unlock()
		add(-1)
	}
}

// countReferences updates the referenceCount of each buffer.
func (d *Device) countReferences(loops []*Loop) {
	count := func(b residency.BatchedBuffer) {
		if s, ok := b.(*batchedBuffer); ok {
			s.referenceCount++
		}
	}
	for _, s := range d.buffers {
		s.referenceCount = 0
	}
	for _, table := range d.residencies {
		table.VisitBuffers(count)
	}
	for _, l := range loops {
		for i := range l.slots {
			count(l.slots[i].from.Buffer)
		}
	}
}

// evict copies the remaining rows of mostly unused buffers to the host, if the buffers exceed their memory budget.
// Otherwise, clients that finish one after another would each retain the buffer of their whole group.
func (d *Device) evict() {
	d.countReferences(nil)
	sparse, bytes := map[residency.BatchedBuffer]bool{}, 0
	for _, s := range d.buffers {
		if s.referenceCount > 0 && s.pinCount == 0 {
			sparse[s], bytes = 4*s.referenceCount <= s.layout.size, bytes+s.countBytes()
		}
	}
	if bytes > d.Memory/4 {
		d.ParallelFor(len(d.residencies), func(i int) { d.residencies[i].Evict(sparse) })
	}
}

// freeUnused frees the buffers that no residency table, loop or client state refers to, and the uploads of mutable host memory.
func (d *Device) freeUnused(loops []*Loop) {
	d.countReferences(loops)
	d.buffers = slices.DeleteFunc(d.buffers, func(s *batchedBuffer) bool {
		isUnused := s.referenceCount+s.pinCount == 0
		if isUnused {
			s.buffer.Free()
		}
		return isUnused
	})
	d.freeMutableUploads()
}

func (d *Device) freeMutableUploads() {
	for r, b := range d.uploads {
		if d.immutable[r.first] != r.n {
			b.Free()
			delete(d.uploads, r)
		}
	}
}

// uploadVector returns a copy of host memory, which lasts while that is immutable, or else for one [Device.Run].
func (d *Device) uploadVector(host []float32) xla.Buffer {
	r := regionOf(host)
	if d.uploads[r] == nil {
		d.uploads[r] = must(d.client.Floats(host, r.n))
	}
	return d.uploads[r]
}
