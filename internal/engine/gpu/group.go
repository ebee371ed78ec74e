package gpu

import (
	"math/bits"
	"slices"

	"github.com/starling/starling/internal/engine/gpu/hlo"
)

// A batchLayout is an assignment of clients to rows. A batchedBuffer can be an argument without a copy only in the layout
// that produced it.
type batchLayout struct {
	size    int
	isStale bool // it is of an earlier client batch, on which no grouping may depend
}

// A group is the loops of one program execution, each at its batchIndex. Other rows are idle.
type group struct {
	layout *batchLayout
	loops  []*Loop

	clientBytes int // the estimated memory of one loop
}

// Run executes the finalized step chunk of each loop.
func (d *Device) Run(loops []*Loop) {
	d.evict()
	d.freeUnused(loops)
	type groupKey struct {
		key     key
		dataset *Dataset
		layout  *batchLayout
	}
	var keys []groupKey
	loopsByKey := map[groupKey][]*Loop{}
	for _, l := range loops {
		k := groupKey{l.key, l.dataset, l.resumeLayout()}
		if loopsByKey[k] == nil {
			keys = append(keys, k)
		}
		loopsByKey[k] = append(loopsByKey[k], l)
	}
	for _, k := range keys {
		for _, g := range d.formGroups(loopsByKey[k], k.layout) {
			d.run(g)
		}
	}
}

// resumeLayout returns the layout of the buffer that holds the loop's weights, if any, and takes their row.
func (l *Loop) resumeLayout() *batchLayout {
	for _, s := range l.slots {
		if buffer, ok := s.from.Buffer.(*batchedBuffer); ok && !buffer.layout.isStale {
			l.batchIndex = s.from.Row
			return buffer.layout
		}
	}
	return nil
}

// formGroups assigns rows to loops that share a program, longest first. Loops that have a layout keep it if it fits.
func (d *Device) formGroups(loops []*Loop, from *batchLayout) (groups []group) {
	clientBytes := max(int(d.lower(loops, d.describeLoop(loops, 1, 0)).Bytes), 1)
	if from != nil && from.size*clientBytes <= d.Memory {
		return []group{{from, loops, clientBytes}}
	}
	slices.SortStableFunc(loops, func(a, b *Loop) int { return b.Steps - a.Steps })
	for sizes := bucketSizes(d.Cohort, min(d.Memory/2/clientBytes, 2*len(loops))); len(loops) > 0; {
		i, _ := slices.BinarySearch(sizes, len(loops))
		batchSize := sizes[min(i, len(sizes)-1)]
		g := group{&batchLayout{size: batchSize}, loops[:min(batchSize, len(loops))], clientBytes}
		for batchIndex, l := range g.loops {
			l.batchIndex = batchIndex
		}
		groups, loops = append(groups, g), loops[len(g.loops):]
	}
	return groups
}

// launchBytes approximates the memory traffic that takes as long as launching the kernels of one step.
const launchBytes = 128 << 20

// maxPhases bounds the compile time, since each phase has its own kernels.
const maxPhases = 4

// narrowing returns the group's [hlo.Loop.Narrowing]: its size halved a few times, or nil if that would save under a
// tenth of the estimated time. With only these two choices, a group size has at most two programs.
func (g group) narrowing() (counts []int) {
	overhead := launchBytes / g.clientBytes // in clients
	for n := g.layout.size; n > max(overhead/2, 1) && len(counts)+1 < maxPhases; {
		n = (n + 1) / 2
		counts = append(counts, n)
	}
	cost, from := 0, 0
	for phase, end := range g.phaseEnds(counts) {
		cost += (int(end) - from) * (append([]int{g.layout.size}, counts...)[phase] + overhead)
		from = int(end)
	}
	if 10*cost > 9*from*(g.layout.size+overhead) {
		return nil
	}
	return counts
}

// phaseEnds returns the step before which each phase ends: when all clients have finished that the next leaves out.
func (g group) phaseEnds(narrowing []int) []int32 {
	ends := make([]int32, 1+len(narrowing))
	for _, l := range g.loops {
		for phase := range ends {
			if phase == len(narrowing) || l.batchIndex >= narrowing[phase] {
				ends[phase] = max(ends[phase], int32(len(l.sizes)))
			}
		}
	}
	return ends
}

// bucketSizes returns the allowed group sizes in increasing order: the typical cohort size, halved or doubled, from 1 to
// at most limit. Each size takes seconds to compile, so there are few.
func bucketSizes(usual, limit int) (sizes []int) {
	for usual < limit {
		usual *= 2
	}
	for ; usual > 1; usual = (usual + 1) / 2 {
		if usual <= limit {
			sizes = append(sizes, usual)
		}
	}
	sizes = append(sizes, 1)
	slices.Reverse(sizes)
	return sizes
}

// describeLoop describes the program that runs loops as a group of batchSize. It rounds the step capacity up to a power of
// two, and further while the arguments stay within paddingBytes, so that loops of many lengths share a program.
func (d *Device) describeLoop(loops []*Loop, batchSize, paddingBytes int) hlo.Loop {
	first := loops[0]
	shape := hlo.Loop{Bodies: first.bodies, Clients: batchSize, Batch: first.Batch, Steps: 1, Precision: d.Precision, Augmentation: first.imageLayout}
	if first.Set != nil {
		steps := min(paddingBytes/(batchSize*first.stepBytes), maxChunkSteps)
		for _, l := range loops {
			steps = max(steps, len(l.sizes))
		}
		shape.Steps = CeilPowerOfTwo(max(steps/len(first.bodies), 1)) * len(first.bodies)
		shape.Examples = batchSize * shape.Steps * first.Batch
	}
	if first.dataset != nil {
		shape.Examples = first.dataset.len()
	}
	for i, s := range first.slots {
		b := hlo.Buffer{Len: s.len, Start: hlo.Common}
		if s.from.Zero() {
			b.Start = hlo.Zero
		}
		for _, l := range loops {
			from := l.slots[i].from
			_, isBatched := from.Buffer.(*batchedBuffer)
			if b.End = max(b.End, l.slots[i].end); isBatched || from.Buffer != s.from.Buffer || regionOf(from.Host) != regionOf(s.from.Host) {
				b.Start = hlo.Own
			}
		}
		shape.Buffers = append(shape.Buffers, b)
	}
	return shape
}

// CeilPowerOfTwo returns the least power of two that is at least n, which is positive.
func CeilPowerOfTwo(n int) int { return 1 << bits.Len(uint(n-1)) }
