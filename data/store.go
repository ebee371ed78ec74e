package data

import (
	"slices"

	"github.com/starling/starling/internal/dataset"
	"github.com/starling/starling/internal/engine/cpu/kernel"
	"github.com/starling/starling/internal/format/reader"
)

// A store keeps examples as their files hold them, and encodes and scales them as they are read. So pixels stay
// bytes, categories stay indices, and nothing can be scaled twice.
//
// A row of the store is a block's index in the high 32 bits, and an index within that block in the low.
type store struct {
	parts          []part
	width, targets int
	rowCount       int // including the dropped rows

	maxTokenCount int // tokens in a sequence, or 0 if they have not been measured

	hasSequences, predictsTokens bool // of a pretrained tokenizer

	declaredClasses []string // the names of the class indices in masks, if the files have them
	inputs          []Input  // after the first
	resizer         *resizer // or nil

	columns []column // of a table, in the order of the input
	affine  affine   // the scaling that the parts' lookup tables do not include
}

type part struct {
	*reader.Block
	width        int
	y            []float32      // labels as they are read; with a Mask, the class of each example
	sequences    []sequence     // in place of Text, once a pretrained tokenizer has encoded it
	dropped      []bool         // nil if no example is
	lookupTables [][256]float32 // the value of each byte: one table, or one for each channel
}

func newStore(c *reader.RawDataset) *store {
	s := &store{rowCount: c.CountExamples(), declaredClasses: c.Classes}
	for _, b := range c.Blocks {
		if b.Len > 0 {
			s.parts = append(s.parts, part{Block: b})
		}
	}
	return s
}

func (s *store) resolveRow(row int) (*part, int) { return &s.parts[row>>32], int(uint32(row)) }

// allRows yields the rows that are not dropped, in file order.
func (s *store) allRows(yield func(row int) bool) {
	for k := range s.parts {
		p := &s.parts[k]
		for i := range p.Len {
			if (p.dropped == nil || !p.dropped[i]) && !yield(k<<32|i) {
				return
			}
		}
	}
}

func (p *part) drop(i int) {
	if p.dropped == nil {
		p.dropped = make([]bool, p.Len)
	}
	p.dropped[i] = true
}

// readInput reads an example, before the affine transform.
func (s *store) readInput(row int, x []float32) {
	p, i := s.resolveRow(row)
	switch {
	case p.Bytes != nil:
		decodeBytes(x, p.Bytes[i*p.width:][:p.width], p.lookupTables)
	case s.columns != nil:
		encodeCells(x, p.Floats[i*p.width:][:p.width], s.columns)
	default:
		copy(x, p.Floats[i*p.width:][:p.width])
	}
	if s.columns == nil {
		for j := p.width; j < len(x); j++ {
			x[j] = dataset.Padding
		}
	}
}

func (s *store) readLabel(row int, y []float32) {
	if p, i := s.resolveRow(row); p.Mask != nil {
		p.Mask.Read(y, i)
	} else {
		dataset.CopyLabel(y, 0, p.y, i, len(y))
	}
}

func decodeBytes(x []float32, bytes []uint8, lookupTables [][256]float32) {
	plane := len(bytes) / len(lookupTables)
	for c := range lookupTables {
		table, src, dst := &lookupTables[c], bytes[c*plane:][:plane], x[c*plane:][:plane]
		for len(src) >= 4 && len(dst) >= 4 {
			dst[0], dst[1], dst[2], dst[3] = table[src[0]], table[src[1]], table[src[2]], table[src[3]]
			src, dst = src[4:], dst[4:]
		}
		for j, b := range src {
			dst[j] = table[b]
		}
	}
}

// stored is a Set of selected rows of a store.
type stored struct {
	*store
	rows []int
}

func (s stored) Len() int { return len(s.rows) }

func (s stored) SliceView(from, to int) Set { return stored{s.store, s.rows[from:to]} }

func (s stored) Read(rows []int, x, y []float32) {
	for i, row := range rows {
		s.readInput(s.rows[row], x[i*s.width:][:s.width])
		s.readLabel(s.rows[row], y[i*s.targets:][:s.targets])
	}
	s.affine.apply(x, s.width)
}

// readAll copies a set into memory.
func readAll(set Set, s Schema) dataset.Dense {
	d := dataset.Dense{Count: set.Len(), Width: s.Width(), Targets: s.Targets}
	d.X, d.Y = make([]float32, d.Count*d.Width), make([]float32, d.Count*d.Targets)
	set.Read(listIndices(d.Count), d.X, d.Y)
	return d
}

// readBatches yields the examples of a set in order, in small batches, in buffers that it reuses.
func readBatches(set Set, s Schema) func(yield func(x, y []float32) bool) {
	return func(yield func(x, y []float32) bool) {
		width := s.Width()
		size := max(1, min(set.Len(), 1<<15/width))
		x, y := make([]float32, size*width), make([]float32, size*s.Targets)
		for rows := range slices.Chunk(listIndices(set.Len()), size) {
			n := len(rows)
			set.Read(rows, x[:n*width], y[:n*s.Targets])
			if !yield(x[:n*width], y[:n*s.Targets]) {
				return
			}
		}
	}
}

func listIndices(n int) []int {
	s := make([]int, n)
	for i := range s {
		s[i] = i
	}
	return s
}

// affine maps x to (x − shift)/divisor, with one pair for each of an input's equal, contiguous ranges. Its zero value does nothing.
type affine struct {
	shift, divisor []float32
	perImage       bool
}

// apply scales inputs of the given width.
func (a affine) apply(x []float32, width int) {
	if a.perImage {
		for image := range slices.Chunk(x, width) {
			var m moments
			addMoments(&m, image...)
			mean, std := m.computeScaling()
			for j := range image {
				image[j] = (image[j] - mean) / std
			}
		}
	}
	scaleColumns := func(x []float32, columns int, shift, divisor kernel.View) {
		v := kernel.View{Data: x, Stride: width}
		kernel.MapRows(kernel.Sub, (len(x)+width-1)/width, columns, v, v, shift, kernel.View{})
		kernel.MapRows(kernel.Div, (len(x)+width-1)/width, columns, v, v, divisor, kernel.View{})
	}
	if len(a.shift) == width {
		scaleColumns(x, width, kernel.View{Data: a.shift}, kernel.View{Data: a.divisor})
		return
	}
	for c := 0; c < len(a.shift) && len(x) > 0; c++ {
		n := width / len(a.shift)
		scaleColumns(x[c*n:], n, kernel.View{Data: a.shift[c:], Splat: true}, kernel.View{Data: a.divisor[c:], Splat: true})
	}
}

// scalingAffine returns the transform for files whose maximum pixel value is pixelMax.
func scalingAffine(s Scaling, pixelMax float32) affine {
	a := affine{perImage: s.Rule == "image"}
	for i := range s.Mean {
		a.shift, a.divisor = append(a.shift, s.Mean[i]*pixelMax), append(a.divisor, s.Std[i]*pixelMax)
	}
	if a.shift == nil && pixelMax != 1 && !a.perImage {
		a.shift, a.divisor = []float32{0}, []float32{pixelMax}
	}
	return a
}

func newLookupTable(divisor float32) (lookupTables [256]float32) {
	for b := range lookupTables {
		lookupTables[b] = float32(b) / divisor
	}
	return lookupTables
}

// setAffine makes the store scale its inputs. If they are all bytes, it precomputes the scaling in their lookup tables.
func (s *store) setAffine(a affine) {
	const maxChannels = 4
	channels := len(a.shift) // whose scaling is precomputed
	if s.affine = (affine{}); channels == 0 || s.resizer != nil || channels > maxChannels || slices.ContainsFunc(s.parts, func(p part) bool { return p.Bytes == nil }) {
		s.affine, channels = a, 0
	}
	tables := func(divisor float32) [][256]float32 {
		lookupTables := slices.Repeat([][256]float32{newLookupTable(divisor)}, max(channels, 1))
		for c := range channels {
			affine{shift: a.shift[c : c+1], divisor: a.divisor[c : c+1]}.apply(lookupTables[c][:], 256)
		}
		return lookupTables
	}
	integerTables, fractionTables := tables(1), tables(255)
	for k := range s.parts {
		if s.parts[k].lookupTables = integerTables; s.parts[k].BytesAreFractions {
			s.parts[k].lookupTables = fractionTables
		}
	}
}
