package privacy

import (
	"math"
	"math/bits"

	"gonum.org/v1/gonum/stat/distuv"
)

// The range of noise multipliers.
const (
	minNoise = 1e-3
	maxNoise = 1e9
)

// Epsilon returns the privacy loss, at delta, of rounds of the Gaussian mechanism with a noise multiplier, on cohorts
// that include each client with probability rate. Neighboring datasets differ by adding or removing one client. The
// result is an upper bound, within 1% of the exact value.
func Epsilon(rate, multiplier float64, rounds int, delta float64) float64 {
	return (&accountant{rate: rate, delta: delta}).epsilon(multiplier, rounds)
}

// Calibrate returns the smallest noise multiplier, within 0.1%, whose [Epsilon] is at most epsilon. It is +Inf if there
// is none.
func Calibrate(rate, epsilon float64, rounds int, delta float64) float64 {
	return (&accountant{rate: rate, delta: delta}).calibrate(epsilon, rounds)
}

// An accountant's results depend only on their arguments, so a resumed run reproduces them.
type accountant struct {
	rate, delta float64
	local       bool

	// The cached privacy loss distributions, for removing a client and for adding one.
	multiplier float64
	horizon    int
	losses     [2]*composer
}

func (a *accountant) epsilon(z float64, rounds int) float64 {
	switch {
	case rounds == 0:
		return 0
	case z == 0:
		return math.Inf(1)
	case a.local:
		return a.solve(localDelta(a.rate, z, rounds, a.delta))
	}
	unsampled := a.solve(func(epsilon float64) float64 { return gaussianDelta(math.Sqrt(float64(rounds))/z, epsilon) })
	if a.rate == 1 {
		return unsampled
	}
	if horizon := 1 << bits.Len(uint(rounds-1)); z != a.multiplier || horizon != a.horizon {
		a.multiplier, a.horizon = z, horizon
		for i, loss := range sampledGaussian(a.rate, z, negligible*a.delta/float64(horizon)) {
			a.losses[i] = newComposer(loss, horizon, a.delta)
		}
	}
	return min(max(a.losses[0].epsilon(rounds), a.losses[1].epsilon(rounds)), unsampled)
}

// solve returns the smallest epsilon at which a decreasing function is at most the accountant's delta.
func (a *accountant) solve(delta func(epsilon float64) float64) float64 {
	if delta(0) <= a.delta {
		return 0
	}
	return findMinimum(1e-12, 1e300, 1e-9, func(epsilon float64) bool { return delta(epsilon) <= a.delta })
}

func (a *accountant) calibrate(epsilon float64, rounds int) float64 {
	return findMinimum(minNoise, maxNoise, 1e-3, func(z float64) bool { return a.epsilon(z, rounds) <= epsilon })
}

// findMinimum returns the smallest x in [floor, ceiling], to a relative tolerance, for which isEnough holds; or +Inf.
func findMinimum(floor, ceiling, tolerance float64, isEnough func(x float64) bool) float64 {
	low, high := 0.0, math.Inf(1)
	for x := 1.0; high > low*(1+tolerance) && high > floor && low < ceiling; {
		if isEnough(x) {
			high = x
		} else {
			low = x
		}
		x = max(min((low+high)/2, 2*x), floor)
	}
	return high
}

// gaussianDelta is the exact delta of a Gaussian mechanism whose sensitivity is mu standard deviations (Balle and Wang 2018).
func gaussianDelta(mu, epsilon float64) float64 {
	near, far := epsilon/mu-mu/2, epsilon/mu+mu/2
	if far > 30 { // exp(ε)·tail(far) by Mills' ratio, from below, where its factors would overflow
		return normalTail(near) - distuv.UnitNormal.Prob(near)*far/(1+far*far)
	}
	return normalTail(near) - math.Exp(epsilon)*normalTail(far)
}

// normalTail returns the probability that a standard normal value exceeds x.
func normalTail(x float64) float64 { return math.Erfc(x/math.Sqrt2) / 2 }

// localDelta is the delta of local noise. The server sees who takes part, so sampling gives no amplification, and only
// makes the number of a client's messages binomial. Other data can move each message by twice the bound.
func localDelta(rate, z float64, rounds int, delta float64) func(epsilon float64) float64 {
	count := distuv.Binomial{N: float64(rounds), P: rate}
	radius := 12*count.StdDev() + 40 // the tail probability is far below any delta
	first, last := max(math.Floor(count.Mean()-radius), 1), min(math.Ceil(count.Mean()+radius), count.N)
	probabilities := []float64{1}
	if rate == 1 {
		first = last
	} else {
		probabilities = probabilities[:0]
		for k := first; k <= last; k++ {
			probabilities = append(probabilities, count.Prob(k))
		}
	}
	return func(epsilon float64) float64 {
		sum := negligible * delta
		for i, probability := range probabilities {
			sum += probability * gaussianDelta(2*math.Sqrt(first+float64(i))/z, epsilon)
		}
		return sum
	}
}
