package algo_test

import (
	"errors"
	"testing"

	"github.com/starling/starling/algo"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/fl/fltest"
	"github.com/starling/starling/graph"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/option"
)

func TestLimitCasesAreFedAvg(t *testing.T) {
	for name, method := range map[string]fl.Method{
		"fedsam without a perturbation":   algo.FedSAM{Rho: new(0.0)},
		"fedem with one learner":          algo.FedEM{LearnerCount: 1},
		"fedcac without critical weights": algo.FedCAC{Tau: new(0.0)},
	} {
		config := fltest.Config(method)
		config.Model.Net, config.Train.LabelSmoothing, config.Train.ClassWeights = stochasticNetwork, 0.1, &fl.ClassWeights{Rule: "balanced"}
		config.Train.BatchSize = 10 // a batch of 1 would read the running statistics, which fedcac personalizes
		actual, _ := runToCompletion(t, config)
		config.Algorithm = algo.FedAvg{}
		expected, _ := runToCompletion(t, config)
		if distance := actual.Shared().Distance(expected.Shared()); distance > 1e-4 {
			t.Errorf("%s is %g from fedavg", name, distance)
		}
	}
}

func TestCFLSplitsOnlyIfEveryConditionHolds(t *testing.T) {
	fedAvg, _ := runToCompletion(t, fltest.Config(algo.FedAvg{}))
	for name, change := range map[string]func(*algo.CFL){
		"":                       func(*algo.CFL) {},
		"eps_1":                  func(a *algo.CFL) { a.Eps1 = 1e-6 },
		"eps_2":                  func(a *algo.CFL) { a.Eps2 = new(100.0) },
		"min_cluster_size":       func(a *algo.CFL) { a.MinClusterSize = 4 },
		"start_clustering_round": func(a *algo.CFL) { a.StartClusteringRound = new(4) },
	} {
		method := algo.CFL{Eps1: 100, Eps2: new(0.0), MinClusterSize: 3, StartClusteringRound: new(3), Weighting: "examples"}
		change(&method)
		sim, _ := runToCompletion(t, fltest.Config(method))
		model, err := sim.Personal(t.Context(), "c0")
		if err != nil {
			t.Fatal(err)
		}
		if hasSplit, expected := model.Distance(fedAvg.Shared()) > 1e-5, name == ""; hasSplit != expected {
			t.Errorf("with %q changed, the cluster split: %v, expected %v", name, hasSplit, expected)
		}
	}
}

func TestCFLConformsAcrossSplits(t *testing.T) {
	if err := fltest.Check(t.Context(), fltest.Config(algo.CFL{Eps1: 100, Eps2: new(0.0), StartClusteringRound: new(0)})); err != nil {
		t.Error(err)
	}
}

// An imported network declares its tensors with fixed values.
func TestFedEMLearnersOfAnImportedNetworkDiffer(t *testing.T) {
	config := fltest.Config(algo.FedEM{LearnerCount: 2})
	identity := func(_ nn.Params, x graph.Value) graph.Value { return x }
	config.Model.Net = nn.Network{Encoder: identity, Head: func(p nn.Params, x graph.Value) graph.Value {
		return x.Slice(1, 0, 3).Mul(p.Tensor("scale", nn.Init{Values: []float32{1, 2, 3}}, 3)).
			Add(x.Slice(1, 3, 6).Mul(p.Tensor("other", nn.Init{Values: []float32{3, 1, 0}}, 3)))
	}}
	sim, _ := runToCompletion(t, config)
	if model := sim.Shared(); model.Part("learner1").Rename("learner1.", "").Distance(model) < 0.1 {
		t.Error("the two learners are equal")
	}
}

func TestFedSAMRejectsEtaWithoutASAM(t *testing.T) {
	_, err := fl.New(fltest.Config(algo.FedSAM{Eta: new(0.1)}))
	if e, ok := errors.AsType[*option.Error](err); !ok || e.Key != "algorithm.eta" {
		t.Errorf("got %v, expected an error at algorithm.eta", err)
	}
}
