package kernel

// Reduce accumulates the matrix a into dst, which is broadcast to it, by op Add or Max. So a dst with Stride 0 reduces
// over rows, a Splat over columns, and one with both over all elements. With Add, each element is first multiplied by
// that of b, unless b has no Data. It adds in float32, in blocks.
func Reduce(op Op, rows, cols int, dst, a, b View) {
	if rows <= 0 || cols <= 0 {
		return
	}
	product := op == Add && b.Data != nil
	dst.check(rows, cols)
	a.check(rows, cols)
	if product {
		b.check(rows, cols)
	}
	switch {
	case !dst.Splat && product && (dst.Stride != 0 || a.Splat || b.Splat):
		mapViews(MulAdd, rows, cols, &dst, &a, &b, &dst)
	case !dst.Splat && (dst.Stride != 0 || a.Splat || op == Max):
		mapViews(op, rows, cols, &dst, &dst, &a, &a)
	case op == Max || a.Splat || product && b.Splat || dst.Splat && cols > longRow:
		for i := range rows {
			reduceRow(op, cols, &dst.Data[i*dst.Stride], a.from(i), b.from(i))
		}
	default:
		f := folding{a: a.Data, b: a.Data, strideA: a.Stride, strideB: a.Stride, cols: cols, product: product}
		if product {
			f.b, f.strideB = b.Data, b.Stride
		}
		if dst.Splat {
			f.alongRows(&dst, rows)
		} else {
			f.downColumns(dst.Data, rows)
		}
	}
}

// longRow is the length from which a row is summed in float64.
const longRow = 2048

// from returns the view that starts at row i.
func (v *View) from(i int) View { return View{skip(v.Data, i*v.Stride), v.Stride, v.Splat} }

// reduceRow reduces the first row of a into total.
func reduceRow(op Op, cols int, total *float32, a, b View) {
	sum := func(v View) float64 {
		if v.Splat {
			return float64(cols) * float64(v.Data[0])
		}
		return Sum(v.Data[:cols])
	}
	switch {
	case op == Max && a.Splat:
		*total = max(*total, a.Data[0])
	case op == Max:
		*total = max(*total, ReduceMax(a.Data[:cols]))
	case b.Data == nil:
		*total += float32(sum(a))
	case a.Splat || b.Splat:
		*total += float32(sum(a) * sum(b) / float64(cols))
	default:
		*total += float32(Dot(a.Data[:cols], b.Data))
	}
}

// reduceBlockRows is the maximum number of rows in one kernel call.
const reduceBlockRows = 64

// folding adds the sums of columns to dst or, along rows, sets four floats that add up to each row's sum.
type folding struct {
	dst, a, b                    []float32
	strideA, strideB, rows, cols int
	product, along               bool
}

// blocks runs f on one block of rows after another.
func (f *folding) blocks(rows int, done func(first, n int)) {
	for i := 0; i < rows; i += reduceBlockRows {
		block := folding{f.dst, f.a[i*f.strideA:], f.b[i*f.strideB:], f.strideA, f.strideB, min(reduceBlockRows, rows-i), f.cols, f.product, f.along}
		block.run()
		done(i, block.rows)
	}
}

func (f folding) alongRows(dst *View, rows int) {
	var sums [4 * reduceBlockRows]float32
	f.dst, f.along = sums[:], true
	f.blocks(rows, func(first, n int) {
		if dst.Stride == 0 {
			dst.Data[0] += float32(Sum(sums[:4*n]))
			return
		}
		for i := range n {
			s := sums[4*i:][:4]
			dst.Data[(first+i)*dst.Stride] += (s[0] + s[1]) + (s[2] + s[3])
		}
	})
}

func (f folding) downColumns(dst []float32, rows int) {
	// Adjacent narrow rows are first summed side by side, which fills the vectors.
	const side = 32
	if n := f.cols; n < side && f.strideA == n && f.strideB == n && rows >= 4*side {
		var sums [side * side]float32
		wide := f
		wide.cols, wide.strideA, wide.strideB = side*n, side*n, side*n
		wide.dst = sums[:]
		wide.blocks(rows/side, func(_, _ int) {})
		last := folding{dst: dst, a: sums[:], b: sums[:], strideA: n, rows: side, cols: n}
		last.run()
		f.a, f.b, rows = skip(f.a, rows/side*side*n), skip(f.b, rows/side*side*n), rows%side
	}
	f.dst = dst
	f.blocks(rows, func(_, _ int) {})
}

func (f *folding) portable() {
	if f.along {
		clear(f.dst)
	}
	for i := range f.rows {
		a, b := f.a[i*f.strideA:][:f.cols], f.b[i*f.strideB:][:f.cols]
		for j, term := range a {
			if f.product {
				term *= b[j]
			}
			if f.along {
				j = 4*i + j%4
			}
			f.dst[j] += term
		}
	}
}
