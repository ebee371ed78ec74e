// Package gpu runs the training and evaluation loops of many clients together, as a few StableHLO programs.
//
// Clients describe their loops concurrently, each on its own goroutine. Then one goroutine runs all pending loops. The
// grouping of loops depends only on their order and sizes.
//
// A device failure is a panic with an error, like a tracing error.
package gpu

import (
	"fmt"
	"hash/maphash"
	"slices"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/starling/starling/internal/engine/cpu"
	"github.com/starling/starling/internal/engine/gpu/hlo"
	"github.com/starling/starling/internal/engine/gpu/xla"
	"github.com/starling/starling/internal/engine/padding"
	"github.com/starling/starling/internal/engine/residency"
)

// Options describe a simulation to its device.
type Options struct {
	Memory    int    // in bytes: half for a program, a quarter for datasets and client state, and a quarter for trained weights
	Cohort    int    // the typical number of clients that train together
	Widths    [2]int // of an example's input and label
	Precision hlo.Precision
	Constants [][]float32 // tensors that never change, and are uploaded once
	Server    *residency.Server

	// ParallelFor runs task(0), ..., task(n−1) on the host's workers, and propagates a panic.
	ParallelFor func(n int, task func(i int))
}

// A Device is one simulation's programs and buffers on a GPU.
type Device struct {
	Options
	client   xla.Client
	programs *lru.Cache[key, *program]
	datasets []*Dataset

	staging        []float32 // reused for uploads
	integerStaging []int32

	analyses  *lru.Cache[key, *padding.Analysis] // by a loop's key; nil where it has no padding
	maskPlans *cpu.PlanCache

	serverBuffers []*serverBuffer

	pinMutex    sync.Mutex
	pinnedBytes int

	// State of the current client batch.
	immutable   map[*float32]int
	residencies []*residency.Table
	buffers     []*batchedBuffer
	uploads     map[region]xla.Buffer
}

// A region identifies memory on the host.
type region struct {
	first *float32
	n     int
}

// maxPrograms bounds the program cache. Only a run whose steps keep changing structure reaches it.
const maxPrograms = 512

// New returns a device on the given client. The caller closes it.
func New(client xla.Client, o Options) *Device {
	programs, _ := lru.NewWithEvict(maxPrograms, func(_ key, p *program) { // it fails only for a size below 1
		if p.compiled != nil {
			p.compiled.Free()
		}
	})
	analyses, _ := lru.New[key, *padding.Analysis](maxPrograms)
	return &Device{
		Options: o, client: client, programs: programs, analyses: analyses, maskPlans: cpu.NewPlanCache(), uploads: map[region]xla.Buffer{},
	}
}

// Name identifies the XLA platform and its version.
func (d *Device) Name() string { return d.client.Name() }

// Close moves the server's tensors to the host, and frees all programs and buffers.
func (d *Device) Close() {
	defer d.freeAll()
	d.Server.Collect()
	d.Server.Evict()
}

func (d *Device) freeAll() {
	for _, s := range d.buffers {
		s.buffer.Free()
	}
	d.buffers, d.Constants = nil, nil
	d.End()
	d.programs.Purge()
	for _, t := range d.datasets {
		t.free()
	}
}

// Begin returns a residency table for each of n clients. The immutable tensors must not change until [Device.End],
// nor have deferred operations.
func (d *Device) Begin(n int, immutable [][]float32) []*residency.Table {
	d.setImmutable(immutable)
	d.Server.Publish(immutable)
	for range n {
		d.residencies = append(d.residencies, residency.New(d.immutable, d.Server))
	}
	return d.residencies
}

// End frees the buffers that only the residency tables refer to.
func (d *Device) End() {
	d.setImmutable(nil)
	d.residencies = nil
	d.freeUnused(nil)
	d.Server.Publish(nil)
	d.freeServerBuffers()
	for _, s := range d.buffers {
		s.layout.isStale = true
		s.dropHostCopy()
	}
}

func (d *Device) setImmutable(tensors [][]float32) {
	d.immutable = map[*float32]int{}
	for _, t := range slices.Concat(d.Constants, tensors) {
		d.immutable[regionOf(t).first] = len(t)
	}
}

// A key is a hash that is long enough to identify its input.
type key [2]uint64

var seeds = [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}

func keyOf(b []byte) key { return key{maphash.Bytes(seeds[0], b), maphash.Bytes(seeds[1], b)} }

// A program is a lowered loop, which is compiled when it first runs.
type program struct {
	*hlo.Module
	indexes  []padding.Index // the module's step inputs
	compiled xla.Program
}

// lower returns the program of loops that have one key.
func (d *Device) lower(loops []*Loop, shape hlo.Loop) *program {
	first, packing := loops[0], coverPadding(loops)
	k := keyOf(fmt.Append(nil, first.key, packing, shape.Clients, shape.Steps, shape.Examples, shape.Narrowing, shape.Buffers))
	return d.getProgram(k, func(p *program) {
		if first.padding != nil {
			body := shape.Bodies[0]
			body.Program, p.indexes = first.padding.Pack(padding.AnyBatch, packing)
			shape.Bodies, shape.FirstStepInput = []hlo.Body{body}, first.padding.InputCount
		}
		p.Module = must(hlo.Lower(shape))
	})
}

func (d *Device) getProgram(k key, lower func(*program)) *program {
	p, ok := d.programs.Get(k)
	if !ok {
		p = new(program)
		lower(p)
		d.programs.Add(k, p)
	}
	return p
}

// execute runs a program, and compiles it first if necessary.
func (d *Device) execute(p *program, args ...xla.Buffer) []xla.Buffer {
	if p.compiled == nil {
		p.compiled = must(d.client.Compile(p.Text))
	}
	return must(p.compiled.Run(args...))
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
