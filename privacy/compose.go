package privacy

import (
	"math"
	"math/bits"
	"math/cmplx"

	"gonum.org/v1/gonum/dsp/fourier"
)

// maxWindow bounds the grid of many rounds' loss.
const maxWindow = 1 << 22

// A composer composes the privacy losses of any number of rounds up to a horizon, as a power of their Fourier transform
// (Koskela, Jälkö and Honkela 2020).
type composer struct {
	lossDistribution
	delta    float64
	moments  map[float64]float64 // log E[exp(λL)] by λ, of both signs
	fft      *fourier.FFT
	spectrum []complex128 // its logarithm
}

func newComposer(one lossDistribution, horizon int, delta float64) *composer {
	c := &composer{lossDistribution: one, delta: delta, moments: map[float64]float64{}}
	for λ := 1e-7; λ < 10; λ *= 1.5 {
		c.moments[λ/c.step], c.moments[-λ/c.step] = c.logMoment(λ/c.step), c.logMoment(-λ/c.step)
	}
	width := (c.bound(horizon, negligible*delta, 1) + c.bound(horizon, negligible*delta, -1)) / c.step
	n := 1 << bits.Len(uint(min(max(width, 16), maxWindow-1)))
	wrapped := make([]float64, n)
	for i, p := range c.probabilities {
		wrapped[(c.first+i)&(n-1)] += p
	}
	c.fft = fourier.NewFFT(n)
	c.spectrum = c.fft.Coefficients(nil, wrapped)
	for i, x := range c.spectrum {
		c.spectrum[i] = cmplx.Log(x)
	}
	return c
}

// bound returns a value that sign times the total loss exceeds with at most the given probability (Chernoff bound).
func (c *composer) bound(rounds int, probability, sign float64) float64 {
	best := math.Inf(1)
	for λ, moment := range c.moments {
		if λ*sign > 0 {
			best = min(best, (float64(rounds)*moment-math.Log(probability))/(λ*sign))
		}
	}
	return best
}

func (c *composer) epsilon(rounds int) float64 {
	const roundOff = 2e-16 // of a transform; a power multiplies it
	t, n := float64(rounds), c.fft.Len()
	delta := c.delta*(1-negligible) - t*c.infinite
	chernoffBound := max(c.bound(rounds, delta, 1), 0)
	if delta -= (t + 100) * roundOff; delta <= 0 {
		return chernoffBound
	}
	powers := make([]complex128, len(c.spectrum))
	for i, x := range c.spectrum {
		if t*real(x) > -70 {
			powers[i] = cmplx.Rect(math.Exp(t*real(x)), t*imag(x))
		}
	}
	total := c.fft.Sequence(nil, powers)

	// The sum is known modulo n. Reading it as the n losses up to top makes any that are lower count as higher ones.
	// With only those above it, δ(ε) = mass − discounted at ε = i·step.
	top := int(math.Ceil(c.bound(rounds, negligible*c.delta, 1) / c.step))
	mass, discounted, decay := 0.0, 0.0, math.Exp(-c.step)
	for i := top; i > 0; i-- {
		if i == top-n {
			return chernoffBound
		}
		p := total[i&(n-1)] / float64(n)
		mass, discounted = mass+p, discounted+p
		if mass-discounted*decay > delta {
			return min(float64(i)*c.step+math.Log((mass-delta)/discounted), chernoffBound)
		}
		discounted *= decay
	}
	return 0
}
