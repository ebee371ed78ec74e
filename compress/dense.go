package compress

import (
	"math"
	"math/rand/v2"
	"slices"

	"github.com/starling/starling/nn"
)

// Quantize rounds each value up or down at random, without bias, to one of 2^Bits − 1 levels that range from minus to
// plus the largest magnitude of its bucket (QSGD, Alistarh et al. 2017). It sends Bits for each value, and a 4-byte
// scale for each bucket. Under error feedback the scale shrinks by 1 + the relative variance of the rounding.
type Quantize struct {
	Bits   int `default:"4" range:"[2,16]" doc:"Bits per value, including the sign."`
	Bucket int `default:"512" range:"[1,inf)" doc:"Number of consecutive values that share a scale."`
}

// Compress implements [Method].
func (q Quantize) Compress(w nn.Weights, r *rand.Rand, feedback bool) int {
	bytes, random := packedSize(w.Len(), q.Bits), rand.NewPCG(r.Uint64(), r.Uint64())
	for _, t := range w.Tensors() {
		for bucket := range slices.Chunk(t.Data, q.Bucket) {
			q.round(bucket, random, feedback)
			bytes += floatBytes
		}
	}
	return bytes
}

func (q Quantize) round(bucket []float32, random *rand.PCG, feedback bool) {
	var maxMagnitude uint32
	for _, x := range bucket {
		maxMagnitude = max(maxMagnitude, magnitude(x))
	}
	if maxMagnitude == 0 {
		return
	}
	levels := float64(int(1)<<(q.Bits-1) - 1)
	step := float64(math.Float32frombits(maxMagnitude)) / levels
	perStep := 1 / step
	var squares, variance float64
	for i, x := range bucket {
		exact := float64(x) * perStep
		rest := exact - math.Floor(exact)
		squares, variance = squares+exact*exact, variance+rest*(1-rest)
		bucket[i] = float32(math.Floor(exact + (float64(random.Uint64()>>40)+0.5)/(1<<24)))
	}
	if feedback {
		step *= squares / (squares + variance)
	}
	for i := range bucket {
		bucket[i] *= float32(step)
	}
}

// Sign sends a bit for each value's sign, and for each tensor a 4-byte scale, its mean magnitude (Karimireddy et al.
// 2019). Zero counts as positive.
type Sign struct{}

// Compress implements [Method].
func (Sign) Compress(w nn.Weights, _ *rand.Rand, _ bool) int {
	for _, t := range w.Tensors() {
		var sum float64
		for _, x := range t.Data {
			sum += math.Abs(float64(x))
		}
		scale := sum / float64(len(t.Data))
		for i, x := range t.Data {
			t.Data[i] = float32(math.Copysign(scale, float64(x+0))) // adding 0 turns −0 into 0
		}
	}
	return packedSize(w.Len(), 1) + floatBytes*len(w.Tensors())
}
