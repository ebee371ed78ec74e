package main

import (
	"fmt"
	"math"
)

// toomCook returns the matrices Bᵀ, A and G of Winograd's method for 4 results of a filter of r taps.
// Each has a row for each point at which the polynomials are evaluated: 0, pairs ±p, and infinity.
func toomCook(r int) (bT, a, g [][]float64) {
	points := map[int][]float64{3: {0, 0.625, -0.625, 1.5, -1.5}, 5: {0, 1, -1, 2, -2, 0.5, -0.5}}[r] // for small errors
	n := len(points) + 1
	for i := range n {
		product, scale := make([]float64, n+1), 1.0 // Π (t − q) over the other points, from index 1
		product[1] = 1
		for k, q := range points {
			for j := n; j > 0 && k != i; j-- {
				product[j] = product[j-1] - q*product[j]
			}
			if k != i && i < n-1 {
				scale *= points[i] - q
			}
		}
		powers := func(count int, scale float64) []float64 {
			row := make([]float64, count)
			if i == n-1 {
				row[count-1] = 1
				return row
			}
			for j := range row {
				row[j] = math.Pow(points[i], float64(j)) / scale
			}
			return row
		}
		bT, a, g = append(bT, product[1:]), append(a, powers(4, 1)), append(g, powers(r, scale))
	}
	return bT, a, g
}

// bases lists the matrices in the order of kernel.Basis.
func bases() (matrices [][][]float64) {
	for _, r := range []int{3, 5} {
		bT, a, g := toomCook(r)
		matrices = append(matrices, bT, a, g)
	}
	return matrices
}

// basesSource writes them out for the portable kernel.
func basesSource() []byte {
	b := []byte("package kernel\n\nvar bases = [...][][]float32{\n")
	for _, matrix := range bases() {
		b = append(b, "{\n"...)
		for _, row := range matrix {
			b = append(b, '{')
			for _, weight := range row {
				b = fmt.Appendf(b, "%v,", float32(weight+0)) // no negative zero
			}
			b = append(b, "},\n"...)
		}
		b = append(b, "},\n"...)
	}
	return append(b, "}\n"...)
}
