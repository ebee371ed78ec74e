package gpu

import (
	"fmt"
	"slices"

	"github.com/starling/starling/internal/engine/gpu/hlo"
	"github.com/starling/starling/internal/engine/gpu/xla"
	"github.com/starling/starling/internal/engine/residency"
)

// isOnDevice reports whether a row of the given width can be copied from the source without a transfer for each client.
func (d *Device) isOnDevice(from residency.Source, width int) bool {
	switch s := from.Buffer.(type) {
	case *batchedBuffer:
		return s.width == width
	case *serverBuffer:
		return s.width == width
	}
	return len(from.Host) == width && d.immutable[regionOf(from.Host).first] == width
}

// A rowSource is an array on the device that supplies some rows of an argument.
type rowSource struct {
	buffer xla.Buffer
	dims   []int
	rows   []int32 // its row for each row of the argument, or -1
}

// An assembly is an argument with a row for each loop, whose rows come from several sources.
type assembly struct {
	buffer  *xla.Buffer // points to the rows that it has so far, or to nil
	sources []rowSource // that remain to be merged
}

// beginAssembly finds the rows of an argument that are on the device, and uploads the others to buffer.
func (d *Device) beginAssembly(g group, a hlo.Array, buffer *xla.Buffer) assembly {
	var sources []rowSource
	width, needsUpload := a.Dims[1], false
	for _, l := range g.loops {
		from := l.slots[a.Index].from
		if !d.isOnDevice(from, width) {
			needsUpload = needsUpload || !from.Zero()
			continue
		}
		var source rowSource
		switch s := from.Buffer.(type) {
		case *batchedBuffer:
			source = rowSource{buffer: s.buffer, dims: []int{s.layout.size, width}}
		case *serverBuffer:
			source = rowSource{buffer: s.buffer, dims: []int{width}}
		default:
			source = rowSource{buffer: d.uploadVector(from.Host), dims: []int{width}}
		}
		i := slices.IndexFunc(sources, func(other rowSource) bool { return other.buffer == source.buffer })
		if i < 0 {
			source.rows = slices.Repeat([]int32{-1}, g.layout.size)
			i, sources = len(sources), append(sources, source)
		}
		sources[i].rows[l.batchIndex] = int32(from.Row)
	}
	if needsUpload || sources == nil {
		*buffer = must(d.client.Floats(d.stageFloats(g, nil, a), a.Dims...))
	}
	return assembly{buffer, sources}
}

// finishAssemblies merges all sources. Each execution takes one source of every assembly, since the tensors of a client's
// state come from the same earlier group.
func (d *Device) finishAssemblies(assemblies []assembly) {
	for {
		assemblies = slices.DeleteFunc(assemblies, func(a assembly) bool { return len(a.sources) == 0 })
		if len(assemblies) == 0 {
			return
		}
		for i, merged := range d.mergeFirstSources(assemblies) {
			a := &assemblies[i]
			if *a.buffer != nil {
				(*a.buffer).Free()
			}
			*a.buffer, a.sources = merged, a.sources[1:]
		}
	}
}

func (d *Device) mergeFirstSources(assemblies []assembly) []xla.Buffer {
	var (
		merges []hlo.Merge
		rows   []int32
		args   []xla.Buffer
	)
	for _, a := range assemblies {
		source, base := a.sources[0], *a.buffer
		merges, rows = append(merges, hlo.Merge{SourceDims: source.dims, HasBase: base != nil}), append(rows, source.rows...)
		if args = append(args, source.buffer); base != nil {
			args = append(args, xla.Donated{Buffer: base})
		}
	}
	rowCount := len(rows) / len(merges)
	p := d.getProgram(keyOf(fmt.Append(nil, merges, rowCount)), func(p *program) {
		p.Module = &hlo.Module{Text: hlo.LowerMerges(merges, rowCount)}
	})
	indexes := must(d.client.Ints(rows, len(merges), rowCount))
	defer indexes.Free()
	return d.execute(p, slices.Insert(args, 0, indexes)...)
}
