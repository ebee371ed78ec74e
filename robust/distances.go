package robust

import (
	"math"

	"github.com/starling/starling/fl"
	"github.com/starling/starling/internal/engine/cpu/kernel"
	"github.com/starling/starling/nn"
)

// squaredDistances returns ‖Δᵢ − Δⱼ‖² for all pairs, each computed once. Most come from dot products. Where that
// loses too many digits or overflows, the difference is taken directly.
func squaredDistances(s *fl.Server, updates []fl.Delta) [][]float64 {
	const canceled = 1e-2
	n := len(updates)
	dots, squares := gramMatrix(s, updates), make([][]float64, n)
	for i := range squares {
		squares[i] = make([]float64, n)
	}
	s.Parallel(n, func(i int) {
		for j := range i {
			squaredNorms := dots[i*n+i] + dots[j*n+j]
			square := squaredNorms - 2*dots[i*n+j]
			if isAccurate := square > canceled*squaredNorms && !math.IsInf(square, 0); !isAccurate {
				square = squaredDistance(updates[i].Value, updates[j].Value)
			}
			squares[i][j], squares[j][i] = square, square
		}
	})
	return squares
}

// squaredDistance returns ‖a − b‖², which is finite even where a difference overflows float32.
func squaredDistance(a, b nn.Weights) (sum float64) {
	var buffer [2048]float32
	for i, t := range a.Tensors() {
		for at := 0; at < len(t.Data); at += len(buffer) {
			difference := buffer[:min(len(buffer), len(t.Data)-at)]
			kernel.Map(kernel.Sub, difference, t.Data[at:][:len(difference)], b.Tensors()[i].Data[at:][:len(difference)], nil)
			sum += kernel.SumSquares(difference)
		}
	}
	if math.IsInf(sum, 0) {
		return a.Dot(a) - 2*a.Dot(b) + b.Dot(b)
	}
	return sum
}

// countGramShards returns the number of shards into which [gramMatrix] splits the weights of n updates. Each shard has
// its own partial sums, which together take no more memory than the updates.
func countGramShards(n, weightCount int) int { return min(maxShards, 1+weightCount/(2*max(n, 1))) }

// gramMatrix returns the lower triangle of the n×n matrix of dot products. It sums in float32 within a span, and in
// float64 across spans.
func gramMatrix(s *fl.Server, updates []fl.Delta) []float64 {
	const (
		width  = 768
		stride = width + 16 // so that rows fall into different cache sets
		band   = 120        // rows of the result in one task
	)
	n := len(updates)
	parts := splitIntoShards(updates[0].Value, width, countGramShards(n, updates[0].Value.Len()))
	sums, bands := make([]float64, max(len(parts), 1)*n*n), (n+band-1)/band
	rows, results := make([]int32, n+3), make([]int32, band)
	for k := range rows {
		rows[k] = int32(min(k, n-1) * stride)
	}
	for k := range results {
		results[k] = int32(k * len(rows))
	}
	s.Parallel(len(parts)*bands, func(task int) {
		part, first := task/bands, task%bands*band
		end := min(first+band, n)
		block, dots := make([]float32, (end+3)*stride), make([]float32, (end-first)*len(rows))
		for _, sp := range parts[part] {
			for k, d := range updates[:end] {
				copy(block[k*stride:], sp.slice(d.Value))
			}
			for j := 0; j < end; j += 4 {
				i := max(j, first)
				product := kernel.Dots{A: block, B: block, C: dots[j:], K: sp.to - sp.from, RowA: rows[i:end], RowB: rows[j : j+4], RowC: results[i-first:]}
				product.Run()
			}
			for i := first; i < end; i++ {
				wide := min((i+kernel.MaxLanes)&^(kernel.MaxLanes-1), n) // full vectors are faster
				kernel.AddScaledWide(sums[(part*n+i)*n:][:wide], 1, dots[results[i-first]:])
			}
		}
	})
	for at := n * n; at < len(sums); at++ {
		sums[at%(n*n)] += sums[at]
	}
	return sums[:n*n]
}
