package kernel

import "math"

// normalTail returns |x|, clamped to where the other results vanish in float32, Φ(−|x|) and φ(x).
func normalTail(x float32) (magnitude, tail, density float64) {
	a := min(math.Abs(float64(x)), 13.26)
	return a, math.Erfc(a/math.Sqrt2) / 2, math.Exp(-a*a/2) / math.Sqrt(2*math.Pi)
}

func gelu(x float32) float32 {
	magnitude, tail, _ := normalTail(x)
	return max(x, 0) - float32(magnitude*tail)
}

func geluSlope(x float32) float32 {
	magnitude, tail, density := normalTail(x)
	return 0.5 + float32(math.Copysign(0.5-tail+magnitude*density, float64(x)))
}

// A gate is the activation x·sigmoid(linear·x + cubic·x³).
type gate struct{ linear, cubic float32 }

var (
	siluGate = gate{1, 0}
	geluGate = gate{2 * math.Sqrt2 / math.SqrtPi, 0.044715 * 2 * math.Sqrt2 / math.SqrtPi}
)

// oddPolynomial returns a·x + b·x³.
func oddPolynomial(x, a, b float32) float32 { return x * where(b == 0, a, a+b*x*x) }

func (g gate) sigmoid(x float32) float32 {
	return 1 / (1 + float32(math.Exp(-float64(oddPolynomial(x, g.linear, g.cubic)))))
}

func (g gate) slope(x float32) float32 {
	s := g.sigmoid(x)
	return s + s*(1-s)*oddPolynomial(x, g.linear, 3*g.cubic)
}

// hashSeeds returns a number from [0, 1) that depends on all bits of a and b.
func hashSeeds(a, b float32) float32 {
	x := int32(math.Float32bits(a)^math.Float32bits(b)) * 0x7feb352d
	x = (x ^ x>>16) * 0x46ca68b5
	return float32(x>>8)*0x1p-24 + 0.5
}
