package data

import (
	"cmp"
	"math/bits"
	"slices"
	"strings"
	"unsafe"

	"github.com/starling/starling/internal/dataset"
	"github.com/starling/starling/internal/format/reader"
)

const (
	overlapSampleSize = 64 // pairs of consecutive examples that are compared
	overlapProbeCount = 4  // of those pairs, from which candidate shifts are taken

	// minOverlapEvidence is the number of distinct values and of changes of value that the sampled overlaps must hold
	// together. Blank margins, padding and one-hot cycles also match under a shift, but stay below it.
	minOverlapEvidence = 32
)

// findOverlap compares the inputs of rows as flat sequences, so it needs neither the stride nor the time axis. gap is the
// number of windows to leave out between two splits, or 0 unless consecutive examples overlap. shuffled reports that
// examples overlap, but not consecutive ones at a constant stride.
func (l *loader) findOverlap(rows []int) (gap int, shuffled bool) {
	if len(rows) < 2 {
		return 0, false
	}
	allOf := func(test func(p *part) bool) bool {
		return !slices.ContainsFunc(rows, func(row int) bool { p, _ := l.resolveRow(row); return !test(p) })
	}
	switch {
	case allOf(func(p *part) bool { return p.Text != nil }):
		getText := func(i int) string { p, index := l.resolveRow(rows[i]); return p.Text[index] }
		if gap := measureGap(len(rows), func(i int) []string { return strings.Fields(getText(i)) }, false); gap > 0 {
			return gap, false
		}
		return analyzeSequences(len(rows), func(i int) []rune { return []rune(getText(i)) }, false)
	case allOf(func(p *part) bool { return p.Bytes != nil }):
		return analyzeSequences(len(rows), func(i int) []uint8 {
			p, index := l.resolveRow(rows[i])
			return p.Bytes[index*p.Width():][:p.Width()]
		}, false)
	case allOf(func(p *part) bool { return p.Floats != nil }):
		return analyzeSequences(len(rows), func(i int) []uint32 { // as bits, so that missing values are equal
			p, index := l.resolveRow(rows[i])
			values := p.Floats[index*p.Width():][:p.Width()]
			for l.req.Tokens && len(values) > 0 && values[len(values)-1] == dataset.Padding {
				values = values[:len(values)-1]
			}
			return unsafe.Slice((*uint32)(unsafe.Pointer(unsafe.SliceData(values))), len(values))
		}, l.raw.Kind == reader.Table)
	}
	return 0, false
}

// An element is a pixel, a character or the bits of a float32.
type element interface{ uint8 | rune | uint32 }

func analyzeSequences[T element](count int, read func(i int) []T, table bool) (gap int, shuffled bool) {
	gap = measureGap(count, read, table)
	// A long n-gram identifies a window of few distinct values, and a short one finds a short overlap.
	size := min(len(read(0))/2, 16)
	return gap, gap == 0 && (hasSuccessors(count, size, read) || size > 4 && hasSuccessors(count, 4, read))
}

// A sequencePair is the inputs of two consecutive examples.
type sequencePair[T cmp.Ordered] struct{ a, b []T }

// measureGap returns how many later examples share values with an example, or 0. It looks for one shift under which
// most consecutive examples agree around the first or the last index. In a table, whose lagged columns may lie among
// others, it tries the middle index too.
func measureGap[T cmp.Ordered](count int, read func(i int) []T, table bool) (gap int) {
	pairs := make([]sequencePair[T], min(count-1, overlapSampleSize))
	for k := range pairs {
		i := k * (count - 1) / len(pairs)
		pairs[k] = sequencePair[T]{read(i), read(i + 1)}
	}
	last := len(pairs[0].b) - 1
	anchors := []int{0, last, last / 2}
	if !table {
		anchors = anchors[:2]
	}
	for range 2 {
		for _, anchor := range anchors {
			for _, shift := range listShifts(pairs, anchor) {
				if length := measureOverlap(pairs, anchor, shift); length > 0 {
					gap = max(gap, 1+length/max(shift, -shift))
				}
			}
		}
		for k, p := range pairs {
			pairs[k] = sequencePair[T]{p.b, p.a}
		}
	}
	return gap
}

// listShifts returns, for each of a few pairs, the shift with the most varied match around the anchor.
func listShifts[T cmp.Ordered](pairs []sequencePair[T], anchor int) (shifts []int) {
	probeCount := 0
	for _, p := range pairs {
		if anchor < 0 || anchor >= min(len(p.a), len(p.b)) || p.a[anchor] == p.b[anchor] {
			continue
		}
		best, maxChanges := 0, -1
		for i, value := range p.a {
			if value == p.b[anchor] {
				from, to := p.match(anchor, i-anchor)
				if changes := countChanges(p.b[from:to]); changes > maxChanges {
					best, maxChanges = i-anchor, changes
				}
			}
		}
		if best != 0 && !slices.Contains(shifts, best) {
			shifts = append(shifts, best)
		}
		if probeCount++; probeCount == overlapProbeCount {
			break
		}
	}
	return shifts
}

// match returns the longest range around the anchor in which b[i] equals a[i+shift]. It is empty if the anchor differs.
func (p sequencePair[T]) match(anchor, shift int) (from, to int) {
	isEqual := func(i int) bool {
		return min(i, i+shift) >= 0 && i < len(p.b) && i+shift < len(p.a) && p.b[i] == p.a[i+shift]
	}
	for to = anchor; isEqual(to); {
		to++
	}
	for from = anchor; to > anchor && isEqual(from-1); {
		from--
	}
	return from, to
}

// measureOverlap returns the length of the range that most pairs share under a shift, or 0 if that may be chance.
func measureOverlap[T cmp.Ordered](pairs []sequencePair[T], anchor, shift int) int {
	starts, ends := make([]int, len(pairs)), make([]int, len(pairs))
	for k, p := range pairs {
		starts[k], ends[k] = p.match(anchor, shift)
	}
	from, to := slices.Sorted(slices.Values(starts))[(len(pairs)-1)/2], slices.Sorted(slices.Values(ends))[len(pairs)/2]
	var contents [][]T
	values, changes := map[T]bool{}, 0
	for k, p := range pairs {
		if from == to || starts[k] > from || ends[k] < to {
			continue
		}
		content := p.b[from:to]
		unshifted := to <= len(p.a) && slices.Equal(content, p.a[from:to])
		if unshifted || slices.ContainsFunc(contents, func(other []T) bool { return slices.Equal(other, content) }) {
			continue
		}
		contents, changes = append(contents, content), changes+max(countChanges(content)-2, 0) // a one-hot vector has 2
		for _, value := range content {
			values[value] = true
		}
	}
	// Two texts may quote one phrase, so a few pairs count only if the shift explains all of their inputs.
	explainsAll := to-from+max(shift, -shift) == len(pairs[0].a) && len(contents) == len(pairs)
	if len(values)+changes < minOverlapEvidence || len(contents) < 3 && !explainsAll {
		return 0
	}
	return to - from
}

func countChanges[T cmp.Ordered](values []T) (count int) {
	for i := 1; i < len(values); i++ {
		if values[i] != values[i-1] {
			count++
		}
	}
	return count
}

// hashNgram returns a hash of the first size values, or 0 if there are fewer or they hardly vary.
func hashNgram[T element](values []T, size int) (hash uint64) {
	if len(values) < size || countChanges(values[:size]) < max(1, size/4) {
		return 0
	}
	for _, value := range values[:size] {
		hash = bits.RotateLeft64((hash+uint64(value)+1)*0x9e3779b97f4a7c15, 29)
	}
	return hash
}

// hasSuccessors reports whether most examples contain the first size values of exactly one other example, either at
// one shift or, at any shift, in an overlap that continues to their end. Where most of those prefixes are unique,
// either holds by chance for less than half of the examples.
func hasSuccessors[T element](count, size int, read func(i int) []T) bool {
	const maxShift, anyShift = 1024, 0
	if size < 3 || count < overlapSampleSize {
		return false
	}
	isMajority := func(sampleCount int) bool { return 3*sampleCount > 2*overlapSampleSize }
	sample, prefixes := make([][]T, overlapSampleSize), map[uint64]bool{}
	for k := range sample {
		sample[k] = read(k * count / len(sample))
		prefixes[hashNgram(sample[k], size)] = true
	}
	if !isMajority(len(prefixes)) {
		return false
	}
	// The index of all prefixes is large, so a few examples first show whether any has a successor.
	probes, found := map[uint64]bool{}, false
	for k := range overlapProbeCount {
		values := sample[k*len(sample)/overlapProbeCount]
		for shift := 1; shift < min(len(values), maxShift); shift++ {
			probes[hashNgram(values[shift:], size)] = true
		}
	}
	delete(probes, 0)
	for i := 0; i < count && !found; i++ {
		found = probes[hashNgram(read(i), size)]
	}
	if !found {
		return false
	}
	owners := map[uint64]int{0: -1} // the example with each prefix, or -1 if there are several
	for i := range count {
		hash := hashNgram(read(i), size)
		if _, repeated := owners[hash]; repeated {
			owners[hash] = -1
		} else {
			owners[hash] = i
		}
	}
	successors, counts, uniqueCount := map[[2]int]bool{}, make([]int, maxShift), 0
	addSuccessor := func(shift, owner int) {
		if !successors[[2]int{shift, owner}] {
			successors[[2]int{shift, owner}] = true
			counts[shift]++
		}
	}
	for k, values := range sample {
		if owners[hashNgram(values, size)] >= 0 {
			uniqueCount++
		}
		continued := false
		for shift := 1; shift < min(len(values), maxShift); shift++ {
			suffix := values[shift:]
			if owner, ok := owners[hashNgram(suffix, size)]; ok && owner >= 0 && owner != k*count/len(sample) {
				addSuccessor(shift, owner)
				if next := read(owner); !continued && slices.Equal(suffix, next[:min(len(suffix), len(next))]) {
					continued = true
					addSuccessor(anyShift, owner)
				}
			}
		}
	}
	return isMajority(uniqueCount) && isMajority(slices.Max(counts))
}
