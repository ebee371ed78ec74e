package dataset

import (
	"fmt"
	"sort"
	"sync"
)

// A Slicer is a [Set] that slices itself, so that [Slice] adds no indirection and keeps its type.
type Slicer interface {
	SliceView(from, to int) Set
}

// A Concatenator is a [Set] whose type [Concat] must keep if it can.
type Concatenator interface {
	// ConcatView concatenates sets, of which the receiver is the first, or reports false if they are incompatible.
	ConcatView(sets []Set) (Set, bool)
}

// Slice returns a view of the examples with indices in [from, to).
func Slice(s Set, from, to int) Set {
	if from < 0 || to < from || to > s.Len() {
		panic(fmt.Sprintf("data: slice [%d:%d] of %d examples", from, to, s.Len()))
	}
	if s, ok := s.(Slicer); ok {
		return s.SliceView(from, to)
	}
	return indexed{source: s, first: from, step: 1, count: to - from}
}

// Stride returns a view of the examples whose indices are multiples of step.
func Stride(s Set, step int) Set {
	return indexed{source: s, step: step, count: (s.Len() + step - 1) / step}
}

// Pick returns a view of the examples in the given rows, in that order. It retains rows.
func Pick(s Set, rows []int) Set { return indexed{source: s, step: 1, count: len(rows), rows: rows} }

// rowLists pools the index lists that pass through the Set interface, which would otherwise be allocated.
var rowLists = sync.Pool{New: func() any { return new([]int) }}

// indexed is a view whose example i is that of source at rows[i], or at first + i·step if rows is nil.
type indexed struct {
	source             Set
	first, step, count int
	rows               []int
}

func (v indexed) Len() int { return v.count }

func (v indexed) Read(rows []int, x, y []float32) {
	inner := rowLists.Get().(*[]int)
	defer rowLists.Put(inner)
	*inner = (*inner)[:0]
	for _, row := range rows {
		if v.rows != nil {
			row = v.rows[row]
		}
		*inner = append(*inner, v.first+row*v.step)
	}
	v.source.Read(*inner, x, y)
}

// Concat returns a view of the examples of all the sets, in order. It skips a nil set.
func Concat(sets ...Set) Set {
	var c concatenated
	for _, s := range sets {
		if s != nil && s.Len() > 0 {
			c.count += s.Len()
			c.sets, c.ends = append(c.sets, s), append(c.ends, c.count)
		}
	}
	switch len(c.sets) {
	case 0:
		return Dense{}
	case 1:
		return c.sets[0]
	}
	if first, ok := c.sets[0].(Concatenator); ok {
		if joined, ok := first.ConcatView(c.sets); ok {
			return joined
		}
	}
	return c
}

type concatenated struct {
	sets  []Set
	ends  []int // the index after the last example of each set
	count int
}

func (c concatenated) Len() int { return c.count }

func (c concatenated) Read(rows []int, x, y []float32) {
	if len(rows) == 0 {
		return
	}
	inner := rowLists.Get().(*[]int)
	defer rowLists.Put(inner)
	width, targets := len(x)/len(rows), len(y)/len(rows)
	for i, row := range rows {
		k := sort.SearchInts(c.ends, row+1)
		*inner = append((*inner)[:0], row-c.ends[k]+c.sets[k].Len())
		c.sets[k].Read(*inner, x[i*width:][:width], y[i*targets:][:targets])
	}
}
