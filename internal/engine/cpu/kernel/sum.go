package kernel

import "math"

// Sum returns Σ xᵢ, computed in float64.
func Sum(x []float32) float64 {
	sum, done := sumFullVectors(x, x, false)
	for _, v := range x[done:] {
		sum += float64(v)
	}
	return sum
}

// Dot returns Σ xᵢ·yᵢ over the length of x, computed in float64.
func Dot(x, y []float32) float64 {
	y = y[:len(x):len(y)]
	sum, done := sumFullVectors(x, y, true)
	for i := done; i < len(x); i++ {
		sum += float64(x[i]) * float64(y[i])
	}
	return sum
}

// SumSquares returns Σ xᵢ², computed in float64.
func SumSquares(x []float32) float64 { return Dot(x, x) }

// sumFullVectors sums as many terms as fill pairs of vectors.
func sumFullVectors(x, y []float32, dot bool) (sum float64, done int) {
	if done = len(x) &^ (2*Lanes() - 1); done > 0 {
		s := summing{x: x[:done], y: y[:done], dot: dot}
		s.run()
		for _, lane := range s.sums[:Lanes()/2] {
			sum += lane
		}
	}
	return sum, done
}

type summing struct {
	x, y []float32
	dot  bool
	sums [MaxLanes / 2]float64
}

func (s *summing) portable() {
	sum := 0.0
	for i, v := range s.x {
		sum += float64(v) * float64(where(s.dot, s.y[i], 1))
	}
	s.sums[0] = sum
}

// IsFinite reports whether x is free of NaN and infinities.
func IsFinite(x []float32) bool {
	return math.Abs(Sum(x)) <= math.MaxFloat64 // no sum of finite float32 values overflows
}

// ReduceMax returns the largest element of x: NaN if there is one, and -Inf if x is empty.
func ReduceMax(x []float32) float32 {
	const width = 32
	top := float32(math.Inf(-1))
	if rows := len(x) / width; rows > 1 {
		tops := [width]float32(x)
		Reduce(Max, rows, width, View{Data: tops[:]}, View{Data: x, Stride: width}, View{})
		top, x = ReduceMax(tops[:]), x[rows*width:]
	}
	for _, v := range x {
		top = max(top, v)
	}
	return top
}

// AddScaledWide adds alpha·x to dst, in float64.
func AddScaledWide(dst []float64, alpha float64, x []float32) {
	x = x[:len(dst):len(x)]
	w := widening{dst: dst, x: x[:len(x)&^(MaxLanes-1)]}
	for i := range w.alpha {
		w.alpha[i] = alpha
	}
	if len(w.x) > 0 {
		w.run()
	}
	// The remainder goes through the same instructions, so that a result does not depend on where its slice starts.
	if done := len(w.x); done < len(x) {
		var sums [MaxLanes]float64
		var terms [MaxLanes]float32
		copy(sums[:], dst[done:])
		copy(terms[:], x[done:])
		w.dst, w.x = sums[:], terms[:]
		w.run()
		copy(dst[done:], sums[:])
	}
}

type widening struct {
	dst   []float64
	x     []float32
	alpha [MaxLanes / 2]float64
}

func (w *widening) portable() {
	for i, v := range w.x {
		w.dst[i] += w.alpha[0] * float64(v)
	}
}
