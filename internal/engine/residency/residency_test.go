package residency_test

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/starling/starling/internal/engine/residency"
	"github.com/starling/starling/nn"
)

// A fakeBuffer has one row, and counts how often it is fetched.
type fakeBuffer struct {
	row     []float32
	fetched int
}

func (s *fakeBuffer) Row(int) []float32 {
	s.fetched++
	return s.row
}

func vector(values ...float32) nn.Weights { return nn.New("v", values, len(values)) }

func storage(w nn.Weights) []float32 { return w.WithResidency(nil).Tensors()[0].Data }

func TestUpdateStaysOnDevice(t *testing.T) {
	global, trained := vector(1, 2), &fakeBuffer{row: []float32{4, 3}}
	table := residency.New(map[*float32]int{&storage(global)[0]: 2}, nil)
	w := vector(-9, -9).WithResidency(table)
	table.Track(storage(w), residency.Source{Buffer: trained})
	update := nn.Join(w.Trainable().Rename("x", "y").Freeze()).Sub(global).Scale(2)
	if trained.fetched > 0 {
		t.Error("views or arithmetic have fetched the values")
	}
	if actual := update.Tensor("v").Data; !slices.Equal(actual, []float32{6, 2}) {
		t.Errorf("the update is %v, expected [6 2]", actual)
	}
}

// Any arithmetic gives the same values whether or not it is deferred.
func TestDeferredArithmeticMatchesEager(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		// The first is immutable, the second is on the host, and the table tracks the others.
		var eager, deferred []nn.Weights
		for _, x := range []float32{0, 1, 2, 3, 4} {
			eager, deferred = append(eager, vector(x+0.1, -x)), append(deferred, vector(x+0.1, -x))
		}
		table := residency.New(map[*float32]int{&storage(deferred[0])[0]: 2}, nil)
		for i := 2; i < len(deferred); i++ {
			deferred[i] = deferred[i].Fill(99).WithResidency(table)
			table.Track(storage(deferred[i]), residency.Source{Buffer: &fakeBuffer{row: slices.Clone(storage(eager[i]))}})
		}
		actions := []func(w, v nn.Weights, k float64) float64{
			func(w, v nn.Weights, _ float64) float64 { w.Set(v); return 0 },
			func(w, v nn.Weights, k float64) float64 { w.AddScaled(k, v); return 0 },
			func(w, _ nn.Weights, k float64) float64 { w.Scale(k); return 0 },
			func(w, _ nn.Weights, k float64) float64 { w.Fill(k); return 0 },
			func(w, v nn.Weights, k float64) float64 { w.Lerp(v, k); return 0 },
			func(w, _ nn.Weights, k float64) float64 { w.Tensors()[0].Data[1] = float32(k); return 0 },
			func(w, v nn.Weights, _ float64) float64 { return w.Dot(v) },
			func(w, v nn.Weights, _ float64) float64 { return w.Distance(v) },
			func(w, _ nn.Weights, _ float64) float64 { return w.Clone().Norm() },
		}
		for range rapid.IntRange(1, 30).Draw(t, "steps") {
			do := actions[rapid.IntRange(0, len(actions)-1).Draw(t, "action")]
			i, j := rapid.IntRange(1, 4).Draw(t, "w"), rapid.IntRange(0, 4).Draw(t, "v")
			k := rapid.SampledFrom([]float64{0, -1, 0.3}).Draw(t, "k")
			if actual, expected := do(deferred[i], deferred[j], k), do(eager[i], eager[j], k); actual != expected {
				t.Fatalf("got %v, expected %v", actual, expected)
			}
		}
		for i := range deferred {
			if actual, expected := deferred[i].Tensor("v").Data, storage(eager[i]); !slices.Equal(actual, expected) {
				t.Fatalf("weights %d are %v, expected %v", i, actual, expected)
			}
		}
	})
}
