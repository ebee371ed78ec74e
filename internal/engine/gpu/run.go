package gpu

import (
	"slices"
	"unsafe"

	"github.com/starling/starling/internal/engine/gpu/hlo"
	"github.com/starling/starling/internal/engine/gpu/xla"
	"github.com/starling/starling/internal/engine/residency"
)

// maxPaddingBytes bounds the argument bytes for steps that are not taken. Their transfer takes microseconds.
const maxPaddingBytes = 256 << 10

// run executes a group's chunk as one program.
func (d *Device) run(g group) {
	shape := d.describeLoop(g.loops, g.layout.size, maxPaddingBytes)
	shape.Narrowing = g.narrowing()
	p := d.lower(g.loops, shape)
	temporaries := make([]xla.Buffer, len(p.Args)) // by argument, and then the results that are only downloaded
	defer func() {
		for _, b := range temporaries {
			if b != nil {
				b.Free()
			}
		}
	}()
	results := d.execute(p, d.prepareArguments(g, shape, p, temporaries)...)
	kept := make([]residency.BatchedBuffer, len(results))
	for i, a := range p.Results {
		switch b := shape.Buffers[a.Index]; b.End {
		case hlo.Keep:
			kept[i] = d.newBatchedBuffer(results[i], g.layout, b.Len)
		case hlo.Total:
			kept[i] = d.newServerBuffer(results[i], b.Len)
		default:
			temporaries = append(temporaries, results[i])
		}
	}
	for i, a := range p.Results {
		var values []float32
		if kept[i] == nil {
			values = download(results[i], countElements(a))
		}
		for _, l := range g.loops {
			l.batchSize, l.slots[a.Index].result, l.slots[a.Index].record = g.layout.size, kept[i], values
		}
	}
}

// prepareArguments returns the arguments of p. It stores those that it creates in temporaries, which the caller frees.
func (d *Device) prepareArguments(g group, shape hlo.Loop, p *program, temporaries []xla.Buffer) []xla.Buffer {
	var assemblies []assembly
	args := make([]xla.Buffer, len(p.Args))
	for i, a := range p.Args {
		switch args[i] = d.findResident(g, shape, a); {
		case args[i] != nil:
		case a.Role == hlo.Count:
			temporaries[i] = must(d.client.Ints(g.phaseEnds(shape.Narrowing), a.Dims...))
		case a.Role.Integer():
			temporaries[i] = must(d.client.Ints(d.stageIntegers(g, a), a.Dims...))
		case a.Role == hlo.Contents && len(a.Dims) == 2:
			assemblies = append(assemblies, d.beginAssembly(g, a, &temporaries[i]))
		default:
			temporaries[i] = must(d.client.Floats(d.stageFloats(g, p, a), a.Dims...))
		}
	}
	d.finishAssemblies(assemblies)
	for i, b := range temporaries {
		if b != nil && p.Args[i].IsAliased {
			args[i] = xla.Donated{Buffer: b}
		} else if b != nil {
			args[i] = b
		}
	}
	return args
}

// findResident returns an argument that outlives the execution on the device, or nil.
func (d *Device) findResident(g group, shape hlo.Loop, a hlo.Array) xla.Buffer {
	first := g.loops[0]
	switch {
	case a.Role == hlo.Data && first.dataset != nil:
		return d.upload(first.dataset, a.Index)
	case a.Role != hlo.Contents:
		return nil
	}
	from := first.slots[a.Index].from
	if shape.Buffers[a.Index].Start == hlo.Common {
		if s, ok := from.Buffer.(*serverBuffer); ok && s.width == countElements(a) {
			return s.buffer
		}
		if len(from.Host) == countElements(a) {
			return d.uploadVector(from.Host)
		}
	}
	isMisplaced := func(l *Loop) bool {
		return l.slots[a.Index].from.Buffer != from.Buffer || l.slots[a.Index].from.Row != l.batchIndex
	}
	isEvicted := func(l *Loop) bool {
		_, isTracked := l.Residency.Lookup(l.slots[a.Index].storage)
		return !isTracked
	}
	s, ok := from.Buffer.(*batchedBuffer)
	switch {
	case !ok || s.layout.size != g.layout.size || slices.ContainsFunc(g.loops, isMisplaced):
		return nil
	case a.IsAliased && s.pinCount == 0 && s.referenceCount == 2*len(g.loops) && !slices.ContainsFunc(g.loops, isEvicted):
		// The only references are these slots and the tensors that they replace.
		return xla.Donated{Buffer: s.buffer}
	}
	return s.buffer
}

// stageIntegers is [Device.stageFloats] for an int32 argument. Idle rows and steps have a size of 0.
func (d *Device) stageIntegers(g group, a hlo.Array) []int32 {
	d.integerStaging = slices.Grow(d.integerStaging[:0], countElements(a))[:countElements(a)]
	values := d.integerStaging
	if a.Role == hlo.Sizes {
		clear(values)
	}
	for _, l := range g.loops {
		var first int32 // of the client's examples, if they are uploaded with the chunk
		if l.dataset == nil {
			first = int32(l.batchIndex * a.Dims[0] * l.Batch)
		}
		for step, examples := range l.sizes {
			at := step*g.layout.size + l.batchIndex
			switch width := l.Batch * hlo.WindowLength; a.Role {
			case hlo.Sizes:
				values[at] = examples
			case hlo.Windows:
				copy(values[at*width:], l.windows[step*width:][:width])
			default:
				for i, row := range l.rows[step*l.Batch:][:examples] {
					values[at*l.Batch+i] = first + row
				}
			}
		}
	}
	return values
}

// stageFloats assembles the clients' parts of an argument, in memory that the next call reuses. The parts of idle rows and
// steps are undefined, as are those that [Device.beginAssembly] finds on the device.
func (d *Device) stageFloats(g group, p *program, a hlo.Array) []float32 {
	d.staging = slices.Grow(d.staging[:0], countElements(a))[:countElements(a)]
	loops, batchSize := g.loops, g.layout.size
	if a.Role == hlo.Contents && len(a.Dims) == 1 { // common, but shorter on the host than its padded batch
		copy(d.staging, loops[0].slots[a.Index].from.HostValues())
		return d.staging
	}
	d.ParallelFor(len(loops), func(i int) {
		l, width := loops[i], len(d.staging)/batchSize
		getStepPart := func(step int) []float32 { return d.staging[(step*batchSize+l.batchIndex)*a.Dims[2]:][:a.Dims[2]] }
		switch part := d.staging[l.batchIndex*width:][:width]; a.Role {
		case hlo.Data:
			copy(part, l.inputs[a.Index])
		case hlo.Scalars:
			copy(part, l.Bodies[a.Index].Scalars)
		case hlo.Contents:
			if from := l.slots[a.Index].from; !d.isOnDevice(from, width) {
				clear(part[copy(part, from.HostValues()):])
			}
		case hlo.Draws:
			for step, examples := range l.sizes {
				p.Draw(getStepPart(step), step, int(examples), l.Uniform)
			}
		case hlo.StepInput:
			for step, memberships := range l.padding.memberships {
				l.padding.FillIndex(getStepPart(step), p.indexes[a.Index-l.padding.InputCount], memberships)
			}
		}
	})
	return d.staging
}

func countElements(a hlo.Array) int {
	n := 1
	for _, d := range a.Dims {
		n *= d
	}
	return n
}

func regionOf(host []float32) region { return region{unsafe.SliceData(host), len(host)} }
