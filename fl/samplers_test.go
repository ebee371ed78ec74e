package fl_test

import (
	"testing"

	"github.com/starling/starling/algo"
	"github.com/starling/starling/data"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/internal/memlimit"
	"github.com/starling/starling/internal/testutil/fixture"
)

func TestSchemesWithoutAChoiceAreRejected(t *testing.T) {
	for _, scheme := range []fl.Sampler{fl.BySize{}, fl.BySqrtSize{}, fl.Window{}, fl.Stratified{}, fl.Weighted{Weights: fl.PerClient{Each: []float64{1, 2, 3}}}} {
		for _, sampling := range []fl.Sampling{{}, {Clients: 3}, {Clients: 9}, {Fraction: 0.9}} {
			config := fixture.Config([]float32{1}, []float32{2}, []float32{3})
			config.Sampling, config.Sampling.Scheme = sampling, scheme
			fixture.AssertRejected(t, config, "sampling.scheme", "all 3 clients")
			config.ReadOnly = true
			fixture.Open(t, config)
		}
	}
}

func TestAPopulationBeyondMemoryIsRejected(t *testing.T) {
	t.Cleanup(memlimit.Override(2e9))
	d, err := data.Load(t.Context(), data.Config{Source: data.Synthetic{Clients: 100_000_000}}, data.Request{})
	if err != nil {
		t.Fatal(err)
	}
	config := fl.Config{Rounds: 1, Data: d, Algorithm: algo.FedAvg{}}
	fixture.AssertRejected(t, config, "eval.clients", "100,000,000 clients")
	config.Eval.Clients = 10
	fixture.AssertRejected(t, config, "sampling", "100,000,000 clients")
}
