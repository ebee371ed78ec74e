package nn

import (
	"fmt"
	"iter"
	"math"
	"slices"

	"github.com/starling/starling/internal/engine/cpu/kernel"
	"github.com/starling/starling/internal/engine/residency"
)

// Set copies v's values into w, and returns w. Like all arithmetic on two sets, it pairs tensors by name and
// skips those that v lacks.
func (w Weights) Set(v Weights) Weights {
	for a, b := range w.pairs(v) {
		if w.trackOverwrite(a); !w.commonResidency(v).Set(a.Data, b.Data) {
			copy(a.Data, b.Data)
		}
	}
	return w
}

// Add adds v to w, and returns w.
func (w Weights) Add(v Weights) Weights { return w.AddScaled(1, v) }

// Sub subtracts v from w, and returns w.
func (w Weights) Sub(v Weights) Weights { return w.AddScaled(-1, v) }

// AddScaled adds k·v to w, and returns w.
func (w Weights) AddScaled(k float64, v Weights) Weights {
	for a, b := range w.pairs(v) {
		if w.trackAddition(a, k, b); !w.commonResidency(v).AddScaled(a.Data, float32(k), b.Data) {
			kernel.AddScaled(a.Data, float32(k), b.Data)
		}
	}
	w.isUpdate = w.hasMarkedTensor() // the returned view may still read tensors that an update has consumed
	return w
}

// Lerp sets w to w + t·(v − w), and returns w.
func (w Weights) Lerp(v Weights, t float64) Weights {
	fraction := []float32{float32(t)}
	for a, b := range w.pairs(v) {
		if w.trackOverwrite(a); !w.commonResidency(v).Lerp(a.Data, fraction[0], b.Data) {
			kernel.Map(kernel.Lerp, a.Data, a.Data, b.Data, fraction)
		}
	}
	return w
}

// Scale multiplies w by k, and returns w.
func (w Weights) Scale(k float64) Weights {
	w.checkUsable()
	for _, t := range w.tensors {
		if !w.residency.Scale(t.Data, float32(k)) {
			kernel.Scale(t.Data, float32(k), t.Data)
		}
	}
	return w
}

// Fill sets every value to x, and returns w.
func (w Weights) Fill(x float64) Weights {
	w.checkUsable()
	for _, t := range w.tensors {
		if w.trackOverwrite(&t); !w.residency.Fill(t.Data, float32(x)) {
			kernel.Fill(t.Data, float32(x))
		}
	}
	return w
}

// Plus returns w + v in new memory, and changes neither.
func (w Weights) Plus(v Weights) Weights { return w.Clone().Add(v) }

// Minus returns w − v in new memory, and changes neither.
func (w Weights) Minus(v Weights) Weights { return w.Clone().Sub(v) }

// Times returns k·w in new memory, and does not change w.
func (w Weights) Times(k float64) Weights { return w.Clone().Scale(k) }

// Dot returns the dot product of the trained tensors, as one vector.
func (w Weights) Dot(v Weights) (sum float64) {
	for a, b := range w.pairs(v) {
		if a.Role == Trained {
			w.fetch(v, a, b)
			sum += kernel.Dot(a.Data, b.Data)
		}
	}
	return sum
}

// Norm returns the Euclidean norm of the trained tensors, as one vector.
func (w Weights) Norm() float64 { return math.Sqrt(w.Dot(w)) }

// Distance returns the norm of w − v, and changes neither.
func (w Weights) Distance(v Weights) float64 {
	var sum float64
	difference := make([]float32, min(w.Len(), 2048))
	for a, b := range w.pairs(v) {
		w.fetch(v, a, b)
		for at := 0; a.Role == Trained && at < len(a.Data); at += len(difference) {
			n := min(len(difference), len(a.Data)-at)
			kernel.Map(kernel.Sub, difference[:n], a.Data[at:at+n], b.Data[at:at+n], nil)
			sum += kernel.SumSquares(difference[:n])
		}
	}
	return math.Sqrt(sum)
}

// Cosine returns the cosine of the angle between w and v, or 0 if either is zero.
func (w Weights) Cosine(v Weights) float64 {
	if lengths := w.Norm() * v.Norm(); lengths > 0 {
		return w.Dot(v) / lengths
	}
	return 0
}

// commonResidency returns the residency table of w or v.
func (w Weights) commonResidency(v Weights) *residency.Table {
	return residency.Join(w.residency, v.residency)
}

// fetch copies a pair of tensors to the host, if they are on a GPU.
func (w Weights) fetch(v Weights, a, b *Tensor) {
	w.residency.PrepareRead(a.Data)
	v.residency.PrepareRead(b.Data)
}

// pairs yields the tensors of w and v that have the same name. It panics if two nonempty sets have none in common.
func (w Weights) pairs(v Weights) iter.Seq2[*Tensor, *Tensor] {
	return func(yield func(a, b *Tensor) bool) {
		w.checkUsable()
		v.checkUsable()
		next := 0
		for i := range w.tensors {
			a := &w.tensors[i]
			j := v.index(a.Name, next)
			if j < 0 {
				continue
			}
			next = j + 1
			if b := &v.tensors[j]; !slices.Equal(a.Shape, b.Shape) {
				panic(fmt.Errorf("tensor %s has shape %v on one side and %v on the other", a.Name, a.Shape, b.Shape))
			} else if !yield(a, b) {
				return
			}
		}
		if next == 0 && !w.Empty() && !v.Empty() {
			panic(fmt.Errorf("weights %v and %v have no tensor in common", w, v))
		}
	}
}
