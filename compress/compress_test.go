package compress_test

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/starling/starling/compress"
	"github.com/starling/starling/internal/testutil/fixture"
	"github.com/starling/starling/nn"
)

func ExampleTopK() {
	w := nn.New("w", []float32{1, -7, 3, 5}, 4)
	bytes := compress.TopK{Fraction: 0.5}.Compress(w, nil, false)
	fmt.Println(w.Tensor("w").Data, bytes)
	// Output: [0 -7 0 5] 9
}

// apply compresses values as two tensors, the first of one value.
func apply(m compress.Method, values []float32, r *rand.Rand) ([]float32, int) {
	out := slices.Clone(values)
	w := nn.Join(nn.New("a", nil, 1), nn.New("b", nil, len(values)-1)).WithStorage(out)
	return out, m.Compress(w, r, false)
}

func normal(n int, r *rand.Rand) []float32 {
	values := make([]float32, n)
	for i := range values {
		values[i] = float32(r.NormFloat64())
	}
	return values
}

func TestBytes(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for m, expected := range map[compress.Method]int{
		compress.TopK{Fraction: 0.01}:           10*4 + 13,   // ten indices of 10 bits
		compress.TopK{Fraction: 0.5}:            500*4 + 125, // a bitmap
		compress.TopK{Fraction: 1e-9}:           4 + 2,
		compress.RandomK{Fraction: 0.1}:         100*4 + 8,
		compress.Quantize{Bits: 3, Bucket: 400}: 375 + (1+3)*4,
		compress.Sign{}:                         125 + 2*4,
	} {
		if _, actual := apply(m, normal(1000, r), r); actual != expected {
			t.Errorf("%#v takes %d bytes, expected %d", m, actual, expected)
		}
	}
}

func TestTopKAgreesWithSorting(t *testing.T) {
	neighbors := rapid.Map(rapid.Uint32Range(0, 5000), func(i uint32) float32 { return -math.Float32frombits(0x3f7ff800 + i) })
	value := rapid.OneOf(rapid.Float32(), rapid.SampledFrom([]float32{0, 1, -1}), neighbors)
	rapid.Check(t, func(t *rapid.T) {
		values := rapid.SliceOfN(value, 2, 200).Draw(t, "values")
		k, order, expected := rapid.IntRange(1, len(values)).Draw(t, "k"), make([]int, len(values)), make([]float32, len(values))
		for i := range order {
			order[i] = i
		}
		slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(max(values[b], -values[b]), max(values[a], -values[a])) })
		for _, i := range order[:k] {
			expected[i] = values[i]
		}
		if actual, _ := apply(compress.TopK{Fraction: float64(k) / float64(len(values))}, values, nil); !slices.Equal(actual, expected) {
			t.Fatalf("got %v, expected %v", actual, expected)
		}
	})
}

func TestSign(t *testing.T) {
	actual, _ := apply(compress.Sign{}, []float32{-5, 1, 0, -8}, nil)
	fixture.AssertClose(t, actual, -5, 3, 3, -3)
}

func TestRandomMethodsAreUnbiased(t *testing.T) {
	const draws = 40000
	values, r := []float32{2, 3, -0.25, 1.5, 0, -2.9}, rand.New(rand.NewPCG(1, 2))
	for m, allowed := range map[compress.Method]func(actual, x float32) bool{
		compress.RandomK{Fraction: 0.5}:       func(actual, x float32) bool { return actual == 0 || actual == 2*x },
		compress.Quantize{Bits: 3, Bucket: 9}: func(actual, x float32) bool { return actual == float32(int(actual)) && max(actual-x, x-actual) < 1 },
	} {
		means := make([]float64, len(values))
		for range draws {
			actual, _ := apply(m, values, r)
			for i, x := range actual {
				if means[i] += float64(x) / draws; !allowed(x, values[i]) {
					t.Fatalf("%T turned %v into %v", m, values, actual)
				}
			}
		}
		for i, mean := range means {
			if math.Abs(mean-float64(values[i])) > 0.05 {
				t.Errorf("%T: %v has the mean %v", m, values[i], mean)
			}
		}
	}
}

func TestErrorFeedbackKnownValues(t *testing.T) {
	// It sends (3, 0), (0, 4) and (6, 0), and ends with the residual (0, 2).
	config := fixture.Config([]float32{3, 2})
	config.Rounds = 3
	actual, r := fixture.Run(t, config, compress.Config{Method: compress.TopK{Fraction: 0.5}, ErrorFeedback: true})
	if fixture.AssertClose(t, actual, 9, 4); r.Traffic.Up != 3*(4+1+8) { // a value, its index and the client's weight
		t.Errorf("%d bytes were sent", r.Traffic.Up)
	}
	actual, _ = fixture.Run(t, config, compress.Config{Method: compress.TopK{Fraction: 0.5}})
	fixture.AssertClose(t, actual, 9, 0)
}

func TestErrorFeedbackConverges(t *testing.T) {
	update := normal(500, rand.New(rand.NewPCG(1, 2)))
	config, expected := fixture.Config(update), nn.New("w", update, 500).Scale(1000)
	config.Rounds = 1000
	for _, m := range []compress.Method{compress.TopK{Fraction: 0.1}, compress.RandomK{}, compress.Quantize{Bits: 2}, compress.Sign{}} {
		actual, _ := fixture.Run(t, config, compress.Config{Method: m, ErrorFeedback: true})
		if lost := nn.New("w", actual, 500).Distance(expected) / expected.Norm(); lost > 0.1 {
			t.Errorf("%T is off by %.3f of the sum", m, lost)
		}
	}
}

func BenchmarkMillionWeights(b *testing.B) {
	r := rand.New(rand.NewPCG(1, 2))
	values := normal(1_000_000, r)
	for _, name := range compress.Methods.Names() {
		b.Run(name, func(b *testing.B) {
			m, _ := compress.Methods.Lookup(name)
			for b.Loop() {
				apply(m, values, r)
			}
		})
	}
}
