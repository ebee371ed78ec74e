package padding

import (
	"math/bits"
	"slices"
)

// Memberships has an element for each row of a batch, whose bit i is set if the row is in set i.
type Memberships []uint32

// Contains reports whether a set contains a row.
func (m Memberships) Contains(set, row int) bool { return m[row]>>set&1 != 0 }

// FillMemberships writes the memberships of a batch, given the values that [Analysis.Masks] has stored for it.
func (a *Analysis) FillMemberships(m Memberships, masks [][]float32) {
	clear(m)
	for i, set := range a.Sets {
		for row := range slices.Backward(m) {
			var isMember bool
			switch position := row % a.Length; set.Kind {
			case PositionRange:
				isMember = set.From <= position && position < set.To
			case NonzeroRows:
				isMember = masks[set.Source][row] != 0
			case PrefixRows:
				isMember = m.Contains(set.Source, row) || position+1 < a.Length && m.Contains(i, row+1)
			}
			if isMember {
				m[row] |= 1 << i
			}
		}
	}
}

// A Packing is all that a packed program depends on of a batch's sets of rows.
type Packing struct {
	Counts    [maxRowSets]int32  // the rows that are computed for each set: its own, and then filler rows
	Supersets [maxRowSets]uint32 // bit j of element i is set if set j contains set i
}

// Measure returns the packing of a batch.
func (a *Analysis) Measure(memberships Memberships) (packing Packing) {
	for i, set := range a.Sets {
		count, supersets := 0, uint32(1<<len(a.Sets)-1)
		for _, membership := range memberships {
			if membership>>i&1 != 0 {
				count, supersets = count+1, supersets&membership
			}
		}
		if set.Kind != PositionRange {
			count = min(roundUpToBucket(count, 6), len(memberships)) // at most 3% more
		}
		packing.Counts[i], packing.Supersets[i] = int32(count), supersets
	}
	return packing
}

// Cover returns a packing that suits each of the measured batches, which have at most batchSize examples. It rounds
// coarsely, by up to a quarter, for a backend that takes long to compile.
func (a *Analysis) Cover(measured []Packing, batchSize int) Packing {
	cover := measured[0]
	for i, set := range a.Sets {
		count := 0
		for j := range measured {
			count, cover.Supersets[i] = max(count, int(measured[j].Counts[i])), cover.Supersets[i]&measured[j].Supersets[i]
		}
		if count = min(roundUpToBucket(count, 3), batchSize*a.Length); set.Kind == PositionRange {
			count = batchSize * (set.To - set.From)
		}
		cover.Counts[i] = int32(count)
	}
	return cover
}

// roundUpToBucket returns a positive multiple of 8 with at most bitCount significant bits, so that similar batches share a program.
func roundUpToBucket(count, bitCount int) int {
	unit := 1 << max(bits.Len(uint(count))-bitCount, 3)
	return max((count+unit-1)/unit, 1) * unit
}

func (p *Packing) contains(outer, inner int) bool { return p.Supersets[inner]>>outer&1 != 0 }

// findFirstEqual returns the first set that has the same rows as the given one.
func (p *Packing) findFirstEqual(set int) int {
	first := 0
	for !p.contains(first, set) || !p.contains(set, first) {
		first++
	}
	return first
}

// An Index is an extra input of a packed program. For each row of the set To, and each filler row, it holds the index of
// that row in the set From, or −1 if it is absent.
type Index struct {
	From, To    int
	FillerIndex int // 0 to repeat the first row, or −1 for zeros
}

// Values of [Index.From] for an operand that is broadcast along the other axis.
const (
	ByPosition = -1 - iota
	ByExample
)

// FillIndex writes the values of an index for a batch to dst.
func (a *Analysis) FillIndex(dst []float32, index Index, m Memberships) {
	count, sourceCount := 0, 0
	for row := range m {
		source := -1
		switch {
		case index.From == ByPosition:
			source = row % a.Length
		case index.From == ByExample:
			source = row / a.Length
		case m.Contains(index.From, row):
			source = sourceCount
			sourceCount++
		}
		if m.Contains(index.To, row) {
			dst[count] = float32(source)
			count++
		}
	}
	for i := count; i < len(dst); i++ {
		dst[i] = float32(index.FillerIndex)
	}
}
