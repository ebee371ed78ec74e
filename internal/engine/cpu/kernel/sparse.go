package kernel

import "slices"

// A List holds the nonzero entries of a matrix, in compressed sparse row form.
type List struct {
	Values  []float32
	Offsets []int32 // what the table of [List.Compress] has for each entry's column
	Ends    []int32 // of each row's entries
}

// Compress lists the entries src[rows[i]+k], for k below the length of table, reusing the list's memory.
// With keepFirst the first row keeps its zeros, so that a product still propagates every NaN of the other factor.
func (l *List) Compress(src []float32, rows, table []int32, keepFirst bool) {
	scratch := len(rows)*len(table) + MaxLanes
	l.Values = slices.Grow(l.Values[:0], scratch)[:scratch]
	l.Offsets = slices.Grow(l.Offsets[:0], scratch)[:scratch]
	l.Ends = slices.Grow(l.Ends[:0], len(rows))[:len(rows)]
	s := squeezing{src, l.Values, rows, table, l.Offsets, l.Ends, 0}
	if keepFirst {
		copy(l.Values, src[rows[0]:][:len(table)])
		s.listed = copy(l.Offsets, table)
		l.Ends[0], s.rows, s.ends = int32(s.listed), rows[1:], l.Ends[1:]
	}
	if len(s.rows) > 0 {
		s.run()
	}
}

type squeezing struct {
	src, values                []float32
	rows, table, offsets, ends []int32
	listed                     int // entries so far
}

func (s *squeezing) portable() {
	n := s.listed
	for i, row := range s.rows {
		for k, v := range s.src[row:][:len(s.table)] {
			s.values[n], s.offsets[n] = v, s.table[k]
			if v != 0 {
				n++
			}
		}
		s.ends[i] = int32(n)
	}
}

// Sparse is a [Tile] that visits only the listed entries e of each row of A, in order:
//
//	C[RowC[i]+j] = Σₑ A.Values[e] · B[A.Offsets[e]+j]   for j below N
type Sparse struct {
	A          List
	B, C       []float32
	RowC       []int32
	N          int
	Accumulate bool // as in an [Epilogue]
	Alpha      float32
}

// Run computes the product.
func (s *Sparse) Run() {
	s.RowC = s.RowC[:len(s.A.Ends)]
	s.run()
}

func (s *Sparse) portable() {
	first := int32(0)
	for i, end := range s.A.Ends {
		values, offsets := s.A.Values[first:end], s.A.Offsets[first:end]
		for c, b := s.C[s.RowC[i]:][:s.N], s.B; len(c) > 0; c, b = skip(c, 64), skip(b, 64) {
			var scratch [64]float32
			sums := scratch[:min(len(c), len(scratch))]
			for e, x := range values {
				for j, y := range b[offsets[e]:][:len(sums)] {
					sums[j] += x * y
				}
			}
			for j, sum := range sums {
				c[j] = where(s.Accumulate, c[j]+s.Alpha*sum, sum)
			}
		}
		first = end
	}
}
