package fl_test

import (
	"testing"

	"github.com/starling/starling/algo"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/fl/fltest"
)

func TestUntrainedClientHasGlobalModel(t *testing.T) {
	for _, method := range []fl.Method{
		algo.Ditto{}, algo.APFL{}, algo.FedRoD{}, algo.PFedMe{}, algo.FedALA{}, algo.GPFL{Variant: "flgo"}, algo.FedAvg{},
	} {
		config := fltest.Config(method)
		config.Sampling, config.KeepLocal = fl.Sampling{Scheme: fl.Fixed{Cohorts: [][]string{{"c0", "c2"}}}}, !must(fl.Describe(method)).Personal
		sim, _ := runToCompletion(t, config)
		if !isBitwiseIdentical(must(sim.Personal(t.Context(), "c1")), sim.Shared()) {
			t.Errorf("%T: an untrained client does not have the global model", method)
		}
		if isBitwiseIdentical(must(sim.Personal(t.Context(), "c0")), sim.Shared()) {
			t.Errorf("%T: a trained client has the global model", method)
		}
	}
}

func TestUntrainedClientWithoutGlobalModelTrainsCopy(t *testing.T) {
	config := newBiasConfig([]float64{8}, []float64{20})
	config.Algorithm, config.Rounds, config.Sampling.Scheme = algo.Local{}, 2, fl.Fixed{Cohorts: [][]string{{"a"}}}
	sim, result := runToCompletion(t, config)
	assertClose(t, "the bias of b", bias(must(sim.Personal(t.Context(), "b"))), 10)
	assertClose(t, "the loss", result.Personal["loss"], (2*2+10*10)/2)
}
