package primitive

import (
	"math"
	"testing"

	"github.com/starling/starling/internal/engine/cpu/kernel"
)

func TestChannelNorm(t *testing.T) {
	check(t, func(t testCase) {
		c := Channels{t.upTo(2), t.upTo(t.oneOf(4, 40, 40, 700)), t.upTo(t.oneOf(4, 40, 140))}
		width, size := c.ChannelCount, c.MatrixCount*c.RowCount*c.ChannelCount
		x, g, coefficients := t.dense(size), t.dense(size), t.dense(3*c.MatrixCount*width)
		// locate returns the index of coefficient k, of count for each channel, for element i.
		locate := func(i, k, count int) int { return (i/(c.RowCount*width)*count+k)*width + i%width }
		getCentered := func(i int) float32 { return x[i] - coefficients[locate(i, 0, 3)] }
		getScale := func(i int) float32 { return coefficients[locate(i, 1, 3)] }
		newReference := func(size int, addTerms func(i int, add func(int, float32))) Plan {
			return summed(size, 1, func(_ [3][]float32, add func(int, float32)) {
				for i := range x {
					addTerms(i, add)
				}
			})
		}

		t.assertMatches(Rescale(c, kernel.Rectifier{IsEnabled: true, Ceiling: 1}), newReference(size, func(i int, add func(int, float32)) {
			add(i, min(max(getCentered(i)*getScale(i)+coefficients[locate(i, 2, 3)], 0), 1))
		}), size, 1, in(x, coefficients))
		t.assertMatches(RescaleInputGrad(c, 3, kernel.Rectifier{}), newReference(size, func(i int, add func(int, float32)) {
			add(i, g[i]*getScale(i))
		}), size, 1, in(g, x, coefficients))
		t.assertMatches(RescaleCoefficientGrad(c, kernel.Rectifier{}), newReference(len(coefficients), func(i int, add func(int, float32)) {
			add(locate(i, 0, 3), -g[i]*getScale(i))
			add(locate(i, 1, 3), g[i]*getCentered(i))
			add(locate(i, 2, 3), g[i])
		}), len(coefficients), 4*c.RowCount, in(g, x, coefficients))

		means := make([]float64, c.MatrixCount*width)
		for i := range x {
			x[i] += 100 // a variance from the sums of x and x² would cancel
			means[locate(i, 0, 1)] += float64(x[i]) / float64(c.RowCount)
		}
		moments := Args{Out: make([]float32, 2*len(means)), In: [3][]float32{x}}
		new(Runner).Run(nil, Moments(c), moments)
		expected := make([]float64, len(moments.Out))
		for i, value := range x {
			mean := means[locate(i, 0, 1)]
			expected[locate(i, 0, 2)] = mean
			expected[locate(i, 1, 2)] += (float64(value) - mean) * (float64(value) - mean) / float64(c.RowCount)
		}
		for i, actual := range moments.Out {
			if !(math.Abs(float64(actual)-expected[i]) <= 2e-6*(1+expected[i])) {
				t.Fatalf("%+v: moment %d is %v, expected %v", c, i, actual, expected[i])
			}
		}
	})
}
