package compress

import (
	"math"
	"math/bits"
	"math/rand/v2"

	"github.com/starling/starling/nn"
)

// TopK keeps the values of largest magnitude, over all tensors together; of equal ones, the first. It sends 4 bytes
// for each, and their positions: as indices of ⌈log₂ n⌉ bits, or as a bit for each of the n weights if that is shorter.
type TopK struct {
	Fraction float64 `default:"0.01" range:"(0,1]" doc:"Fraction of the values that is sent, rounded to at least one."`
}

// Compress implements [Method].
func (t TopK) Compress(w nn.Weights, _ *rand.Rand, _ bool) int {
	n, k := w.Len(), countKept(w, t.Fraction)
	threshold, ties := kthLargest(w, k)
	for _, tensor := range w.Tensors() {
		for i, x := range tensor.Data {
			if m := magnitude(x); m == threshold && ties > 0 {
				ties--
			} else if m <= threshold {
				tensor.Data[i] = 0
			}
		}
	}
	return k*floatBytes + min(packedSize(k, bits.Len(uint(n-1))), packedSize(n, 1))
}

func countKept(w nn.Weights, fraction float64) int {
	return min(max(int(math.Round(fraction*float64(w.Len()))), 1), w.Len())
}

// magnitude returns 31 bits that order as |x| does.
func magnitude(x float32) uint32 { return math.Float32bits(x) &^ (1 << 31) }

// kthLargest returns the k-th largest magnitude, and how many of the k largest equal it. It is a radix select, which
// takes three passes for any values and allocates nothing.
func kthLargest(w nn.Weights, k int) (found uint32, ties int) {
	const digit = 11
	for _, shift := range []uint{2*digit - 2, digit - 2, 0} {
		var counts [1 << digit]int32
		base := found >> shift
		for _, t := range w.Tensors() {
			for _, x := range t.Data {
				if d := magnitude(x)>>(shift&31) - base; d < 1<<digit {
					counts[d]++
				}
			}
		}
		d := len(counts) - 1
		if shift == 0 { // the last digit is shorter
			d = 1<<(digit-2) - 1
		}
		for ; int(counts[d]) < k; d-- {
			k -= int(counts[d])
		}
		found |= uint32(d) << shift
	}
	return found, k
}

// RandomK keeps k of the n values, chosen at random. It sends 4 bytes for each, and the 8-byte seed of their indices.
// Without error feedback they are multiplied by n/k, which makes the result unbiased.
type RandomK struct {
	Fraction float64 `default:"0.1" range:"(0,1]" doc:"Fraction of the values that is sent, rounded to at least one."`
}

// Compress implements [Method].
func (c RandomK) Compress(w nn.Weights, r *rand.Rand, feedback bool) int {
	const seedBytes = 8
	n, k := w.Len(), countKept(w, c.Fraction)
	gain := float32(n) / float32(k)
	if feedback {
		gain = 1
	}
	random, remaining, toSelect := rand.NewPCG(r.Uint64(), 0), uint64(n), uint64(k)
	for _, t := range w.Tensors() {
		for i, x := range t.Data { // Knuth's selection sampling
			t.Data[i] = 0
			if draw, _ := bits.Mul64(random.Uint64(), remaining); draw < toSelect {
				t.Data[i] = gain * x
				toSelect--
			}
			remaining--
		}
	}
	return k*floatBytes + seedBytes
}
