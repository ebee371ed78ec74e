package privacy

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/stat/distuv"
)

// negligible is the fraction of delta that each truncation may add to it.
const negligible = 1e-4

// maxPoints bounds the grid of one round's loss.
const maxPoints = 1 << 18

// A lossDistribution is the distribution of one round's privacy loss, log P(x)/Q(x) for x from P, on a grid.
type lossDistribution struct {
	step          float64
	first         int // probabilities[i] is that of the loss (first+i)·step
	probabilities []float64
	infinite      float64 // the probability of a loss off the grid
}

// sampledGaussian returns the losses of removing a client and of adding one. With it, the output is from
// P = (1 − q)·N(0, z²) + q·N(1, z²), and without it from Q = N(0, z²). The grid omits a probability of about cut.
//
// The probability of each interval goes to its two ends, in the proportions that preserve its mass under both P and Q.
// That can only raise delta, and by a term of second order in the step (Doroshenko et al. 2022).
func sampledGaussian(q, z, truncatedMass float64) [2]lossDistribution {
	lossAt := func(x float64) float64 {
		u := (2*x - 1) / (2 * z * z)
		if u > 30 {
			return u + math.Log(q+(1-q)*math.Exp(-u))
		}
		return math.Log1p(q * math.Expm1(u))
	}
	inverseLoss := func(l float64) float64 {
		u := math.Log1p(max(math.Expm1(l)/q, -1))
		if l > 30 {
			u = l - math.Log(q) + math.Log1p((q-1)*math.Exp(-l))
		}
		return z*z*u + 0.5
	}
	radius := -z * distuv.UnitNormal.Quantile(truncatedMass)
	low, high := lossAt(-radius), lossAt(1+radius)

	// The grid adds at most step²/4 to a round's variance, so the step follows the standard deviation of the loss. A step near 1
	// or above shifts the mean too.
	s := lossStdDev(q, z, lossAt)
	step := max(min(s/12, 0.25), s/500, (high-low)/maxPoints)
	first := int(math.Floor(low / step))
	n := int(math.Ceil(high/step)) - first
	remove := lossDistribution{step: step, first: first, probabilities: make([]float64, n+1)}
	add := lossDistribution{step: step, first: -first - n, probabilities: make([]float64, n+1)}

	masses := func(from, to float64) (p, without float64) {
		without = normalMass(from/z, to/z)
		return (1-q)*without + q*normalMass((from-1)/z, (to-1)/z), without
	}
	from := inverseLoss(float64(first) * step)
	remove.infinite, add.infinite = masses(math.Inf(-1), from)
	for i := range n {
		l := float64(first+i) * step
		to := inverseLoss(l + step)
		p, without := masses(from, to)
		remove.split(i, p, without, l)
		add.split(n-1-i, without, p, -l-step)
		from = to
	}
	p, without := masses(from, math.Inf(1))
	remove.infinite, add.infinite = remove.infinite+p, add.infinite+without
	return [2]lossDistribution{remove, add}
}

// lossStdDev returns the standard deviation of the loss, with the client, by the trapezoid rule.
func lossStdDev(q, z float64, lossAt func(x float64) float64) float64 {
	const dt = 0.125
	var mean, square float64
	for t := -10.0; t <= 10; t += dt {
		weight, without, with := dt*distuv.UnitNormal.Prob(t), lossAt(z*t), lossAt(1+z*t)
		mean += weight * ((1-q)*without + q*with)
		square += weight * ((1-q)*without*without + q*with*with)
	}
	return math.Sqrt(max(square-mean*mean, 0))
}

// normalMass returns the probability that a standard normal value lies between a and b. It is accurate in both tails.
func normalMass(a, b float64) float64 {
	if b < 0 {
		a, b = -b, -a
	}
	return max(normalTail(a)-normalTail(b), 0)
}

// split distributes the probability p of interval i, which starts at the loss l and has the mass q under the other distribution.
func (d *lossDistribution) split(i int, p, q, l float64) {
	upper := min(max((p-math.Exp(math.Log(q)+l))/-math.Expm1(-d.step), 0), p)
	d.probabilities[i] += p - upper
	d.probabilities[i+1] += upper
}

// logMoment returns log E[exp(λL)], over the finite losses.
func (d *lossDistribution) logMoment(λ float64) float64 {
	// Horner's rule from the end that matters least, so that nothing overflows.
	all, ratio := slices.All(d.probabilities), math.Exp(-math.Abs(λ)*d.step)
	if λ < 0 {
		all = slices.Backward(d.probabilities)
	}
	sum, last, decay := 0.0, 0, 1.0
	for i, p := range all {
		if decay *= ratio; p > 0 {
			sum, last, decay = sum*decay+p, i, 1
		}
	}
	return math.Log(sum) + λ*float64(d.first+last)*d.step
}
