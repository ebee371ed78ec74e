package main

import "math"

// The functions here set out and leave x as it is. They use only even registers, so that they can run interleaved.
const t0, t1, t2, t3, t4, t5 vec = 2, 4, 6, 8, 10, 14

// chains returns the register offsets of as many copies of a function as the machine has registers for.
func (g *gen) chains() []vec { return []vec{0, 1, 16, 17}[:g.Vectors()/8] }

// interleave emits each vector instruction of body once for each register offset.
// The functions are long chains of dependent steps, and several of them keep the CPU busier than one.
func (g *gen) interleave(offsets []vec, body func()) {
	single := g.machine
	g.machine = interleaved{single, offsets}
	body()
	g.machine = single
}

type interleaved struct {
	machine
	offsets []vec
}

func (m interleaved) repeat(emit func(i vec)) {
	for _, offset := range m.offsets {
		emit(offset)
	}
}

func (m interleaved) Bits(v vec, bits uint32) { m.repeat(func(i vec) { m.machine.Bits(v+i, bits) }) }
func (m interleaved) Do(op arith, v, x, y vec) {
	m.repeat(func(i vec) { m.machine.Do(op, v+i, x+i, y+i) })
}
func (m interleaved) MulAdd(v, x, y vec)     { m.repeat(func(i vec) { m.machine.MulAdd(v+i, x+i, y+i) }) }
func (m interleaved) Shift(v, x vec, by int) { m.repeat(func(i vec) { m.machine.Shift(v+i, x+i, by) }) }

// with emits v = x op value.
func (g *gen) with(op arith, v, x vec, value float64, temp vec) {
	g.constant(temp, value)
	g.Do(op, v, x, temp)
}

func (g *gen) abs(out, x vec) {
	g.Bits(out, math.MaxInt32)
	g.Do(and, out, out, x)
}

// extreme is larger or smaller with NaN from either side. out differs from x and y.
func (g *gen) extreme(op arith, out, x, y, temp vec) {
	g.Do(op, temp, x, y)
	g.Select(out, x, eq, x, temp, x)
}

// polynomial sets out to Σ coefficient(i)·xⁱ for i up to degree, by Horner's rule.
func (g *gen) polynomial(out, x, temp vec, degree int, coefficient func(i float64) float64) {
	sum := [2]vec{out, temp}
	for i := degree; i >= 0; i-- {
		g.constant(sum[i%2], coefficient(float64(i)))
		if i < degree {
			g.MulAdd(sum[i%2], sum[(i+1)%2], x)
		}
	}
}

func factorial(n float64) float64 { return math.Round(math.Gamma(n + 1)) }

// reduce clamps x, splits it as n·ln 2 + r, and sets t0 to 2^(n+shift) and t1 to eʳ − 1. x may be t0.
func (g *gen) reduce(x vec, lo, hi float64, shift int) {
	const ln2High = 355.0 / 512 // few enough bits that n times it is exact
	round := float64(3<<22 + 127 + shift)
	r := t2
	g.constant(t1, lo)
	g.Do(larger, r, t1, x)
	g.constant(t1, hi)
	g.Do(smaller, r, t1, r)
	g.constant(t0, round)
	g.constant(t1, math.Log2E)
	g.MulAdd(t0, t1, r) // the low bits now hold the exponent of the power of two
	g.with(sub, t3, t0, round, t3)
	g.Shift(t0, t0, 23)
	for _, part := range []float64{ln2High, math.Ln2 - ln2High} {
		g.constant(t1, -part)
		g.MulAdd(r, t1, t3)
	}
	g.polynomial(t1, r, t3, 6, func(i float64) float64 { return 1 / factorial(i+1) })
	g.Do(mul, t1, t1, r)
}

// exp works with half the result, so that the power of two is finite whenever the result is. x may be t0.
func (g *gen) exp(out, x vec) {
	g.reduce(x, -87.5, 89, -1)
	g.MulAdd(t0, t0, t1)
	g.Do(add, out, t0, t0)
}

func (g *gen) sigmoid(out, x vec) {
	g.with(mul, t0, x, -1, t0)
	g.exp(out, t0)
	g.with(add, out, out, 1, t0)
	g.Do(div, out, t0, out)
}

// tanh is e/(e + 2) for e = exp(2x) − 1, which keeps its precision near 0.
func (g *gen) tanh(out, x vec) {
	g.Do(add, t0, x, x)
	g.reduce(t0, -20, 20, 0)
	g.with(sub, out, t0, 1, out)
	g.MulAdd(out, t0, t1)
	g.with(add, t0, out, 2, t0)
	g.Do(div, out, out, t0)
}

// log1p sets out to log(1 + u) = 2·atanh(u/(2 + u)), by the series. u is t0.
func (g *gen) log1p(out vec, degree int) {
	g.with(add, t1, t0, 2, t1)
	g.Do(div, t0, t0, t1)
	g.Do(mul, t1, t0, t0)
	g.polynomial(out, t1, t2, degree, func(i float64) float64 { return 2 / (2*i + 1) })
	g.Do(mul, out, out, t0)
}

// log splits x as m·2ᵉ with m between √½ and √2.
func (g *gen) log(out, x vec) {
	scale, e := t4, t3
	g.constant(t0, 0x1p-100)
	g.constant(t1, 0x1p30)
	g.constant(t2, 1)
	g.Select(scale, x, lt, t0, t1, t2) // makes the smallest numbers normal
	g.Do(mul, t0, x, scale)
	g.with(subInt, e, t0, math.Sqrt2/2, t1)
	g.Shift(e, e, -23)
	g.Shift(t1, e, 23)
	g.Do(subInt, t0, t0, t1)
	g.Do(sub, t0, t0, t2)
	g.Do(subInt, scale, scale, t2)
	g.Shift(scale, scale, -23)
	g.Do(subInt, e, e, scale)
	g.ToFloat(e, e)
	g.log1p(out, 4)
	g.constant(t0, math.Ln2)
	g.MulAdd(out, e, t0)

	g.Sqrt(t0, x) // like log, it gives NaN for negative numbers and NaN, and +Inf for +Inf
	g.constant(t1, math.Inf(1))
	g.Select(t2, t0, lt, t1, out, t0)
	g.constant(t0, 0)
	g.constant(t1, math.Inf(-1))
	g.Select(out, x, eq, t0, t1, t2)
}

// softplus is max(x, 0) + log(1 + exp(−|x|)).
func (g *gen) softplus(out, x vec) {
	g.abs(t0, x)
	g.with(mul, t0, t0, -1, t1)
	g.exp(t0, t0)
	g.log1p(out, 7)
	g.constant(t0, 0)
	g.Do(larger, t0, t0, x)
	g.Do(add, out, out, t0)
}

// erf is its Taylor series below 1, and formula 7.1.26 of Abramowitz and Stegun from there on.
func (g *gen) erf(out, x vec) {
	size, far := t4, t5
	g.abs(size, x)
	g.with(mul, t0, size, -1, t0)
	g.Do(mul, t0, t0, size)
	g.exp(out, t0)
	g.with(mul, t0, size, 0.3275911, t0)
	g.with(add, t0, t0, 1, far)
	g.Do(div, t0, far, t0)
	g.polynomial(t1, t0, t2, 5, func(i float64) float64 {
		return -[]float64{0, 0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429}[int(i)]
	})
	g.MulAdd(far, t1, out)
	g.Do(xor, t0, size, x)
	g.Do(xor, far, far, t0)

	g.Do(mul, t0, x, x)
	g.polynomial(t1, t0, t2, 9, func(i float64) float64 {
		return 2 / math.SqrtPi * (1 - 2*math.Mod(i, 2)) / factorial(i) / (2*i + 1)
	})
	g.Do(mul, t1, t1, x)
	g.constant(t0, 1)
	g.Select(out, size, lt, t0, t1, far)
}
