package dpsgd_test

import (
	"math"
	"slices"
	"testing"

	"gonum.org/v1/gonum/stat/distuv"

	"github.com/starling/starling/internal/dpsgd"
	"github.com/starling/starling/internal/rng"
)

func assertBinomial(t *testing.T, name string, count, trialCount int, probability float64) {
	t.Helper()
	b := distuv.Binomial{N: float64(trialCount), P: probability}
	if math.Abs(float64(count)-b.Mean()) > 4.5*b.StdDev() {
		t.Errorf("%s: the count is %d, expected %.0f ± %.0f", name, count, b.Mean(), b.StdDev())
	}
}

func TestNoiseIsGaussian(t *testing.T) {
	const stdDev, binWidth, binCount = 3, 0.125, 80
	samples := make([]float32, 4_000_001)
	dpsgd.NewNoise(rng.FromSeed(1)).Fill(samples, stdDev)
	var counts [binCount]int
	sameSignCount := 0
	for i, x := range samples[1:] {
		counts[min(max(int(math.Floor(float64(x)/stdDev/binWidth))+binCount/2, 0), binCount-1)]++
		if x*samples[i] > 0 {
			sameSignCount++
		}
	}
	for bin, count := range counts {
		low := float64(bin-binCount/2) * binWidth
		assertBinomial(t, "a bin", count, len(samples)-1, distuv.UnitNormal.CDF(low+binWidth)-distuv.UnitNormal.CDF(low))
	}
	assertBinomial(t, "neighbors of one sign", sameSignCount, len(samples)-1, 0.5)
}

func TestPoissonBatchesIncludeRowsIndependently(t *testing.T) {
	const rate, trialCount = 0.3, 20_000
	r := rng.FromSeed(1).Rand()
	var counts [1 << 4]int // by subset
	for range trialCount {
		subset := 0
		for _, row := range dpsgd.AppendPoissonBatch(nil, 4, rate, r) {
			subset += 1 << row
		}
		counts[subset]++
	}
	for subset, count := range counts {
		probability := 1.0
		for row := range 4 {
			probability *= [...]float64{1 - rate, rate}[subset>>row&1]
		}
		assertBinomial(t, "a subset", count, trialCount, probability)
	}
	if rows := dpsgd.AppendPoissonBatch(nil, 3, 1, r); !slices.Equal(rows, []int{0, 1, 2}) {
		t.Errorf("the batch at rate 1 is %v", rows)
	}
}

func BenchmarkNoise(b *testing.B) {
	noise, samples := dpsgd.NewNoise(rng.FromSeed(1)), make([]float32, 600_000)
	for b.Loop() {
		noise.Fill(samples, 1)
	}
}
