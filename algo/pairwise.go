package algo

import "github.com/starling/starling/fl"

// computePairwise returns the symmetric n×n matrix of measure, with a diagonal of zeros. It uses all workers.
func computePairwise(s *fl.Server, n int, measure func(i, j int) float64) [][]float64 {
	matrix := make([][]float64, n)
	for i := range matrix {
		matrix[i] = make([]float64, n)
	}
	s.Parallel(n, func(i int) {
		for j := i + 1; j < n; j++ {
			matrix[i][j] = measure(i, j)
			matrix[j][i] = matrix[i][j]
		}
	})
	return matrix
}
