package robust

import (
	"fmt"

	"github.com/starling/starling/fl"
	"github.com/starling/starling/internal/engine/cpu/kernel"
	"github.com/starling/starling/nn"
)

// Median is the coordinate-wise median (Yin et al. 2018); of an even count, the mean of the middle two.
type Median struct{ unweighted }

// Combine implements [fl.Rule].
func (Median) Combine(s *fl.Server, updates []fl.Delta) nn.Weights {
	return trimmedMean(s, updates, (len(updates)-1)/2)
}

// TrimmedMean is the coordinate-wise mean without the lowest and highest values (Yin et al. 2018).
type TrimmedMean struct {
	unweighted
	Trim *float64 `default:"0.2" range:"[0,0.5)" doc:"Fraction of the values that is dropped at each end, rounded down."`
}

// Combine implements [fl.Rule].
func (t TrimmedMean) Combine(s *fl.Server, updates []fl.Delta) nn.Weights {
	return trimmedMean(s, updates, int(*t.Trim*float64(len(updates))))
}

// CheckUpdateCount returns an error if none of n updates would be trimmed.
func (t TrimmedMean) CheckUpdateCount(n int) error {
	if *t.Trim*float64(n) >= 1 {
		return nil
	}
	return fmt.Errorf("trimmed-mean drops none of %d updates at trim %g, so it is the plain mean; raise trim or sampling.clients, or remove the aggregator", n, *t.Trim)
}

func trimmedMean(s *fl.Server, updates []fl.Delta, trimCount int) nn.Weights {
	middle := newSelectionNetwork(len(updates), trimCount, len(updates)-trimCount)
	return reduceByCoordinate(s, updates, func(t *table, out []float32) {
		t.apply(middle)
		t.mean(out, trimCount, len(updates)-trimCount)
	})
}

// meanAroundMedian returns, for each coordinate, the mean of the keep values that are nearest the median.
func meanAroundMedian(s *fl.Server, updates []fl.Delta, keep int) nn.Weights {
	n := len(updates)
	middle, last := newSelectionNetwork(n, (n-1)/2, n/2+1), newSelectionNetwork(n, keep-1, keep)
	return reduceByCoordinate(s, updates, func(t *table, out []float32) {
		var rows [5][columns]float32
		m := len(out)
		median, limit, distance, take, taken := rows[0][:m], rows[1][:m], rows[2][:m], rows[3][:m], rows[4][:m]
		measure := func(distance []float32, k int) {
			kernel.Map(kernel.Sub, distance, t.span.slice(updates[k].Value), median, nil)
			kernel.Map(kernel.Abs, distance, distance, nil, nil)
		}
		t.apply(middle)
		t.mean(median, (n-1)/2, n/2+1)
		for k := range n {
			measure(t.row(k)[:m], k)
		}
		t.apply(last)
		copy(limit, t.row(keep-1))

		// Values within the limit come first, and then those equal to it, in id order until keep values are selected.
		for _, test := range []kernel.Op{kernel.Greater, kernel.Equal} {
			for k := range n {
				measure(distance, k)
				kernel.Map(test, take, limit, distance, nil)
				kernel.Map(kernel.Greater, distance, []float32{float32(keep)}, taken, nil)
				kernel.Map(kernel.Mul, take, take, distance, nil)
				kernel.Map(kernel.Add, taken, taken, take, nil)
				kernel.Map(kernel.Mul, take, take, t.span.slice(updates[k].Value), nil)
				kernel.AddScaledWide(t.sum[:m], 1/float64(keep), take)
			}
		}
		flushSum(out, t.sum[:])
	})
}
