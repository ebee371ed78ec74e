package kernel

import "math"

// An Op computes each element of its result from the same element of up to three operands a, b and c.
// NaN propagates through all but the comparisons, Sign and the unchosen side of Mask and Where.
type Op int

// The elementwise operations.
const (
	Copy Op = iota
	Abs
	Sign
	Sqrt
	Exp
	Log
	Tanh
	Sigmoid
	Softplus // log(1 + eᵃ)
	Erf
	GELU
	GELUTanh
	SiLU
	ReLU
	Add
	Sub
	Mul
	Div
	Max
	Min
	Greater     // 1 or 0
	Equal       // 1 or 0
	Mask        // a where b > 0, else 0
	SigmoidGrad // a·b·(1 − b)
	TanhGrad    // a·(1 − b²)
	GELUGrad    // a·GELU′(b)
	GELUTanhGrad
	SiLUGrad
	Where       // b where a > 0, else c
	DropoutMask // c if u·c < 1, else 0, where u from [0, 1) is a hash of a and b
	MulAdd      // a·b + c
	Lerp        // a + c·(b − a)
)

// Arity returns the number of operands.
func (op Op) Arity() int {
	switch {
	case op < Add:
		return 1
	case op < Where:
		return 2
	}
	return 3
}

// A View is a matrix whose row i starts at Data[i*Stride]. With Stride 0 all rows are the same.
type View struct {
	Data   []float32
	Stride int
	Splat  bool // a row holds one value, which is broadcast to all its columns
}

// Map sets dst to op(a, b, c). An operand of length 1 is broadcast, and one that op does not take is ignored.
// An operand may be dst itself, but may not overlap it otherwise.
func Map(op Op, dst, a, b, c []float32) {
	var v [4]View // filled in place: copying a struct that was just written stalls the CPU
	v[0].Data, v[1].Data, v[2].Data, v[3].Data = dst, a, b, c
	v[1].Splat, v[2].Splat, v[3].Splat = len(a) == 1, len(b) == 1, len(c) == 1
	mapViews(op, 1, len(dst), &v[0], &v[1], &v[2], &v[3])
}

// MapRows is [Map] for matrices. It processes the rows in order.
func MapRows(op Op, rows, cols int, dst, a, b, c View) {
	dst.Splat = false
	mapViews(op, rows, cols, &dst, &a, &b, &c)
}

func mapViews(op Op, rows, cols int, dst, a, b, c *View) {
	if rows > 0 && cols > 0 {
		(&Mapping{Op: op, Rows: rows, Cols: cols, Dst: dst, A: a, B: b, C: c}).Run()
	}
}

// A Mapping is the arguments of [MapRows], with at least one row and column. Dst is not a splat.
type Mapping struct {
	Op           Op
	Rows, Cols   int
	Dst, A, B, C *View
	Next         *Mapping
}

// Run executes m and then the mappings that follow it, which costs less than a call for each.
func (m *Mapping) Run() {
	for m := m; m != nil; m = m.Next {
		_ = m.Dst.Data[(m.Rows-1)*m.Dst.Stride:][m.Cols-1]
		m.A.check(m.Rows, m.Cols)
		if m.Op.Arity() > 1 {
			m.B.check(m.Rows, m.Cols)
		}
		if m.Op.Arity() > 2 {
			m.C.check(m.Rows, m.Cols)
		}
	}
	m.run()
}

// check panics unless v has the given size.
func (v *View) check(rows, cols int) {
	if v.Splat {
		cols = 1
	}
	_ = v.Data[(rows-1)*v.Stride:][cols-1]
}

func (m *Mapping) portable() {
	for ; m != nil; m = m.Next {
		in := [3]*View{m.A, m.B, m.C}
		for i := m.Op.Arity(); i < len(in); i++ {
			in[i] = m.A
		}
		for i := range m.Rows {
			dst := m.Dst.Data[i*m.Dst.Stride:][:m.Cols]
			a, ja := in[0].row(i)
			b, jb := in[1].row(i)
			c, jc := in[2].row(i)
			for j := range dst {
				dst[j] = m.Op.apply(a[j*ja], b[j*jb], c[j*jc])
			}
		}
	}
}

// row returns row i and the distance between its columns.
func (v *View) row(i int) (row []float32, step int) {
	if !v.Splat {
		step = 1
	}
	return v.Data[i*v.Stride:], step
}

func (op Op) apply(a, b, c float32) float32 {
	x := float64(a)
	switch op {
	case Abs:
		return float32(math.Abs(x))
	case Sign:
		return where(a > 0, 1, where(a < 0, -1, 0))
	case Sqrt:
		return float32(math.Sqrt(x))
	case Exp:
		return float32(math.Exp(x))
	case Log:
		return float32(math.Log(x))
	case Tanh:
		return float32(math.Tanh(x))
	case Sigmoid:
		return float32(1 / (1 + math.Exp(-x)))
	case Softplus:
		return float32(max(x, 0) + math.Log1p(math.Exp(-math.Abs(x))))
	case Erf:
		return float32(math.Erf(x))
	case GELU:
		return gelu(a)
	case GELUTanh:
		return a * geluGate.sigmoid(a)
	case SiLU:
		return a * siluGate.sigmoid(a)
	case ReLU:
		return max(a, 0)
	case Add:
		return a + b
	case Sub:
		return a - b
	case Mul:
		return a * b
	case Div:
		return a / b
	case Max:
		return max(a, b)
	case Min:
		return min(a, b)
	case Greater:
		return where(a > b, 1, 0)
	case Equal:
		return where(a == b, 1, 0)
	case Mask:
		return where(b > 0, a, 0)
	case SigmoidGrad:
		return a * b * (1 - b)
	case TanhGrad:
		return a * (1 - b*b)
	case GELUGrad:
		return a * geluSlope(b)
	case GELUTanhGrad:
		return a * geluGate.slope(b)
	case SiLUGrad:
		return a * siluGate.slope(b)
	case DropoutMask:
		return where(hashSeeds(a, b)*c < 1, c, 0)
	case Where:
		return where(a > 0, b, c)
	case MulAdd:
		return a*b + c
	case Lerp:
		return a + c*(b-a)
	}
	return a
}

func where(cond bool, a, b float32) float32 {
	if cond {
		return a
	}
	return b
}

// Fill sets every element of dst to value.
func Fill(dst []float32, value float32) { Map(Copy, dst, []float32{value}, nil, nil) }

// Scale sets dst to alpha·x.
func Scale(dst []float32, alpha float32, x []float32) { Map(Mul, dst, x, []float32{alpha}, nil) }

// AddScaled adds alpha·x to dst.
func AddScaled(dst []float32, alpha float32, x []float32) { Map(MulAdd, dst, x, []float32{alpha}, dst) }
