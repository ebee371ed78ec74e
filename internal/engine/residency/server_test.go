package residency_test

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/starling/starling/internal/engine/residency"
	"github.com/starling/starling/nn"
)

// newServerVector returns weights whose values are only on the device.
func newServerVector(server *residency.Server, values ...float32) nn.Weights {
	w := vector(values...).Fill(99).WithResidency(server.Table())
	server.Track(storage(w), &fakeBuffer{row: values})
	return w
}

// Any arithmetic gives the same values wherever the server's tensors are, and a fetched slice stays current.
func TestServerArithmeticMatchesEager(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		server := residency.NewServer()
		eager, deferred := []nn.Weights{vector(1, 2)}, []nn.Weights{vector(1, 2)}
		for _, x := range []float32{1, 2, 3} {
			eager, deferred = append(eager, vector(x+0.1, -x)), append(deferred, newServerVector(server, x+0.1, -x))
		}
		actions := []func(w, v nn.Weights, k float64) float64{
			func(w, v nn.Weights, _ float64) float64 { w.Set(v); return 0 },
			func(w, v nn.Weights, k float64) float64 { w.AddScaled(k, v); return 0 },
			func(w, _ nn.Weights, k float64) float64 { w.Scale(k); return 0 },
			func(w, _ nn.Weights, k float64) float64 { w.Fill(k); return 0 },
			func(w, v nn.Weights, k float64) float64 { w.Lerp(v, k); return 0 },
			func(w, v nn.Weights, _ float64) float64 { return w.Dot(v) },
			func(w, _ nn.Weights, _ float64) float64 { return w.Clone().Norm() },
			func(_, _ nn.Weights, _ float64) float64 { server.Evict(); return 0 },
		}
		fetched := map[int][]float32{}
		for range rapid.IntRange(1, 30).Draw(t, "steps") {
			i, j := rapid.IntRange(0, 3).Draw(t, "w"), rapid.IntRange(0, 3).Draw(t, "v")
			k := rapid.SampledFrom([]float64{0, -1, 0.3}).Draw(t, "k")
			if action := rapid.IntRange(0, len(actions)).Draw(t, "action"); action == len(actions) {
				fetched[i] = deferred[i].Tensor("v").Data
			} else if actual, expected := actions[action](deferred[i], deferred[j], k), actions[action](eager[i], eager[j], k); actual != expected {
				t.Fatalf("got %v, expected %v", actual, expected)
			}
		}
		for i := range deferred {
			if fetched[i] == nil {
				fetched[i] = deferred[i].Tensor("v").Data
			}
			if !slices.Equal(fetched[i], storage(eager[i])) {
				t.Fatalf("weights %d are %v, expected %v", i, fetched[i], storage(eager[i]))
			}
		}
	})
}

func TestServerCollectsUnreachableTensors(t *testing.T) {
	server, values := residency.NewServer(), slices.Repeat([]float32{7}, 64) // tiny allocations could share a block
	kept := newServerVector(server, values...)
	newServerVector(server, values...)
	server.Collect()
	bufferCount := 0
	server.VisitBuffers(func(residency.BatchedBuffer) { bufferCount++ })
	if actual := kept.Tensor("v").Data; bufferCount != 1 || !slices.Equal(actual, values) {
		t.Errorf("%d buffers remain, expected 1; the reachable tensor is %v", bufferCount, actual)
	}
}
