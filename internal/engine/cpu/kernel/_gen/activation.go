package main

import "math"

// The functions here run interleaved. They leave the registers of two operands, 0 and 4, as they are.
const u0, u1, u2, u3 vec = 2, 6, 8, 10

// boundedExp sets out to exp(u0) for u0 from −88, which gives 0, to 89, which gives +Inf. It leaves u3 as it is.
func (g *gen) boundedExp(out vec) {
	const r, power, temp = u0, u1, u2
	const round = 3<<22 + 127
	g.constant(power, round)
	g.constant(temp, math.Log2E)
	g.MulAdd(power, temp, r) // the low bits now hold the exponent of the power of two
	g.with(sub, temp, power, round, temp)
	g.Shift(power, power, 23)
	g.constant(out, -math.Ln2)
	g.MulAdd(r, out, temp)
	g.polynomial(out, r, temp, 5, func(i float64) float64 {
		return []float64{1, 0.999999707, 0.499991495, 0.166676362, 0.0418979311, 0.00829031476}[int(i)] // minimax for |r| ≤ ½·ln 2
	})
	g.Do(mul, out, out, power)
}

// clampMagnitude sets u3 to min(|x|, limit).
func (g *gen) clampMagnitude(x vec, limit float64) {
	g.abs(u3, x)
	g.constant(u0, limit)
	g.Do(smaller, u3, u0, u3)
}

// gelu is max(x, 0) − |x|·Φ(−|x|). log Φ(−|x|) is a minimax polynomial for the error of the result, which is 2·10⁻⁷.
func (g *gen) gelu(out, x vec) {
	g.clampMagnitude(x, 12.98) // where the polynomial is −88
	g.polynomial(u0, u3, u1, 6, func(i float64) float64 {
		return []float64{-math.Ln2, -0.797896861, -0.318183334, -0.0367559771, 0.00542284116, -0.000477815766, 1.65397305e-05}[int(i)]
	})
	g.boundedExp(out)
	g.Do(mul, u1, out, u3)
	g.constant(out, 0)
	g.Do(larger, out, out, x)
	g.Do(sub, out, out, u1)
}

// geluGrad multiplies gradient by the slope ½ − sign(x)·(Φ(−|x|) − |x|·φ(x) − ½). Both functions are multiples of
// exp(−x²/2), whose factor is a minimax polynomial for the error of the slope, which is 5·10⁻⁷.
func (g *gen) geluGrad(out, gradient, x vec) {
	g.clampMagnitude(x, 13.26) // where the exponent is −88
	g.with(mul, u0, u3, -0.5, u0)
	g.Do(mul, u0, u0, u3)
	g.boundedExp(out)
	g.polynomial(u1, u3, u2, 9, func(i float64) float64 {
		return []float64{
			0.5, -0.398920015 - 1/math.Sqrt(2*math.Pi), 0.249686042, -0.131459101, 0.0588614431,
			-0.0215628718, 0.00599117821, -0.00114258644, 0.000129922991, -6.53708232e-06,
		}[int(i)]
	})
	g.constant(u2, -0.5)
	g.MulAdd(u2, u1, out)
	g.Bits(u1, 1<<31)
	g.Do(and, u1, u1, x)
	g.Do(xor, u2, u2, u1)
	g.constant(out, 0.5)
	g.Do(sub, out, out, u2)
	g.Do(mul, out, out, gradient)
}

// A gate is the activation x·sigmoid(linear·x + cubic·x³).
type gate struct {
	*gen
	linear, cubic float64
}

// oddPolynomial sets out to a·x + b·x³. It clobbers u1 and u2.
func (g gate) oddPolynomial(out, x vec, a, b float64) {
	g.constant(out, a)
	if b != 0 {
		g.Do(mul, u1, x, x)
		g.constant(u2, b)
		g.MulAdd(out, u1, u2)
	}
	g.Do(mul, out, out, x)
}

// sigmoid sets out to the gate's factor, and u0 to 1.
func (g gate) sigmoid(out, x vec) {
	g.oddPolynomial(u0, x, -g.linear, -g.cubic)
	g.constant(u1, -88)
	g.Do(larger, u0, u1, u0)
	g.constant(u1, 89)
	g.Do(smaller, u0, u1, u0)
	g.boundedExp(out)
	g.with(add, out, out, 1, u0)
	g.Do(div, out, u0, out)
}

func (g gate) apply(out, x vec) {
	g.sigmoid(out, x)
	g.Do(mul, out, out, x)
}

func (g gate) grad(out, gradient, x vec) {
	g.sigmoid(out, x)
	g.Do(sub, u0, u0, out)
	g.Do(mul, u0, u0, out)
	g.oddPolynomial(u3, x, g.linear, 3*g.cubic)
	g.MulAdd(out, u0, u3)
	g.Do(mul, out, out, gradient)
}

// dropoutMask hashes the bits of two seeds to a number u from [0, 1), and sets out to scale if u·scale < 1, or else to 0.
func (g *gen) dropoutMask(out, a, b, scale, p, q vec) {
	g.Do(xor, out, a, b)
	g.Bits(p, 0x7feb352d)
	g.Do(mulInt, out, out, p)
	g.Shift(p, out, -16)
	g.Do(xor, out, out, p)
	g.Bits(p, 0x46ca68b5)
	g.Do(mulInt, out, out, p)
	g.Shift(out, out, -8)
	g.ToFloat(p, out)
	g.constant(out, 0.5)
	g.constant(q, 0x1p-24)
	g.MulAdd(out, p, q)
	g.Do(mul, out, out, scale)
	g.constant(p, 1)
	g.constant(q, 0)
	g.Select(out, out, lt, p, scale, q)
}
