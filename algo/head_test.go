package algo_test

import (
	"slices"
	"testing"

	"github.com/starling/starling/algo"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/fl/fltest"
	"github.com/starling/starling/internal/testutil/fixture"
)

func TestPartlyFrozenLinearHead(t *testing.T) {
	for frozen, trained := range map[string]string{"head.bias": "head.weight", "head.weight": "head.bias"} {
		// FedRoD adds the client's copy of the head to the global head. FedDBE adds its offset to the bias alone.
		for method, factor := range map[fl.Method]float32{algo.FedCP{}: 1, algo.FedRoD{}: 2, algo.FedDBE{}: 1} {
			config := fltest.Config(method)
			config.Model.Frozen, config.Sampling = []string{frozen}, fl.Sampling{}
			if err := fltest.Check(t.Context(), config); err != nil {
				t.Fatalf("%T with a frozen %s: %v", method, frozen, err)
			}
			initial := fixture.Open(t, fltest.Config(algo.FedAvg{})).Shared()
			sim, _ := runToCompletion(t, config)
			personalized, err := sim.Personal(t.Context(), "c2")
			if err != nil {
				t.Fatal(err)
			}
			initial.Scale(float64(factor))
			for name, expected := range map[string]bool{frozen: method != algo.FedDBE{} || frozen != "head.bias", trained: false} {
				if actual := slices.Equal(personalized.Tensor(name).Data, initial.Tensor(name).Data); actual != expected {
					t.Errorf("%T with a frozen %s: %s is unchanged: %v, expected %v", method, frozen, name, actual, expected)
				}
			}
		}
	}
}
