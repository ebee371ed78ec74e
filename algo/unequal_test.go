package algo_test

import (
	"errors"
	"math"
	"strings"
	"testing"

	"github.com/starling/starling/algo"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/fl/fltest"
	"github.com/starling/starling/graph"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/option"
)

// newUnequalConfig gives the clients three networks with 7 features. Two have tensors of equal names and shapes.
func newUnequalConfig(method fl.Method) fl.Config {
	config := fltest.Config(method)
	tanh := nn.Task{Outputs: 3}.WithHead(func(p nn.Params, x graph.Value) graph.Value { return nn.Linear(p.In("fc1"), x, 7).Tanh() })
	config.Model, config.Models = fl.Model{Net: stochasticNetwork}, map[string]fl.NamedModel{
		"relu": {Net: nn.MLP{Hidden: []int{7}}, Share: 0.4},
		"tanh": {Net: tanh, Share: 0.6},
		"norm": {Net: stochasticNetwork, Clients: []string{"c2"}, Frozen: []string{"encoder.fc1"}},
	}
	return config
}

func TestUnequalModelsConform(t *testing.T) {
	for _, method := range []fl.Method{algo.FedProto{}, algo.FedDistill{}, algo.FedGH{}, algo.FML{}, algo.FedTGP{ServerEpochs: 2}} {
		if err := fltest.Check(t.Context(), newUnequalConfig(method)); err != nil {
			t.Errorf("%T: %v", method, err)
		}
	}
}

func TestLocalClientMatchesRunWithItsModelAlone(t *testing.T) {
	config := newUnequalConfig(algo.Local{})
	config.Workers = 1
	sim, result := runToCompletion(t, config)
	for client := range result.Clients {
		entry, alone := config.Models[client.Model], fltest.Config(algo.Local{})
		alone.Model = fl.Model{Net: entry.Net, Frozen: entry.Frozen}
		expectedSim, _ := runToCompletion(t, alone)
		actual, actualErr := sim.Personal(t.Context(), client.ID)
		expected, err := expectedSim.Personal(t.Context(), client.ID)
		if err = errors.Join(err, actualErr); err != nil || actual.String() != expected.String() || actual.Distance(expected) != 0 {
			t.Errorf("%s, with the model %s: got %v and %v, expected the values of %v", client.ID, client.Model, actual, err, expected)
		}
	}
}

func setClock(t *testing.T, config *fl.Config, section string) {
	t.Helper()
	config.Clock = new(fl.Clock)
	doc, err := option.Parse("clock", []byte(section))
	if err = errors.Join(err, doc.Decode(config.Clock)); err != nil {
		t.Fatal(err)
	}
}

// With one client in a round, at a byte a second and with free computation, the clock equals the traffic.
func TestClockChargesActualTraffic(t *testing.T) {
	for _, method := range []fl.Method{algo.FedProto{}, algo.FedDistill{}, algo.FedGH{}, algo.FedTGP{ServerEpochs: 1}, algo.FML{}} {
		config := newUnequalConfig(method)
		config.Rounds, config.Sampling.Clients, config.Train.Epochs, config.Train.Steps = 8, 1, 0, 1
		setClock(t, &config, "{speed: 1e12, bandwidth: 1}")
		_, result := runToCompletion(t, config)
		if expected := float64(result.Traffic.Up + result.Traffic.Down); math.Abs(result.Clock.Seconds-expected) > 1e-3 {
			t.Errorf("%T: the clock is at %v s, expected %v", method, result.Clock.Seconds, expected)
		}
	}
}

func TestSubModelsSendAndComputeLess(t *testing.T) {
	config := fltest.Config(algo.HeteroFL{Scaler: new(false)})
	config.Model.Net, config.Rounds = nn.MLP{Hidden: []int{8}}, 1
	config.Models = map[string]fl.NamedModel{"quarter": {Width: 0.25, Clients: []string{"c0"}}, "full": {Share: 1}}
	config.Sampling = fl.Sampling{Scheme: fl.Fixed{Cohorts: [][]string{{"c0"}}}}
	setClock(t, &config, "{speed: 1, bandwidth: 1e12}")
	_, result := runToCompletion(t, config)
	const modelBytes, seconds = 4 * (6*2 + 2 + 2*3 + 3), 2 * 13 / 4.0 // two epochs of 13 examples
	if result.Traffic.Down != modelBytes || result.Traffic.Up < modelBytes || result.Traffic.Up > modelBytes+8 || math.Abs(result.Clock.Seconds-seconds) > 1e-6 {
		t.Errorf("got %+v in %v s, expected %d bytes each way in %v s", result.Traffic, result.Clock.Seconds, modelBytes, seconds)
	}
}

func TestHeteroFLKeepsStatisticsOfEachWidth(t *testing.T) {
	config := fltest.Config(algo.HeteroFL{})
	config.Data, config.Model.Net, config.Rounds = fltest.Data(1, 8, 8), nn.ResNet18{Width: 2}, 1
	config.Models = map[string]fl.NamedModel{"half": {Width: 0.5, Share: 1}, "full": {Clients: []string{"c0"}}}
	config.Sampling = fl.Sampling{Scheme: fl.Fixed{Cohorts: [][]string{{"c2"}}}}
	sim, _ := runToCompletion(t, config)
	own, err := sim.Personal(t.Context(), "c2")
	if err != nil {
		t.Fatal(err)
	}
	const name = "encoder.bn1.running_mean"
	if ownNorm, globalNorm := own.Part(name).Tensors()[0].Data[0], sim.Shared().Tensor(name).Data[0]; ownNorm == 0 || globalNorm != 0 {
		t.Errorf("%s starts with %v in the sub-model and %v in the global model; expected only the first to have moved", name, ownNorm, globalNorm)
	}
}

func TestInvalidModelsAreRejected(t *testing.T) {
	type models = map[string]fl.NamedModel
	mlp := func(hidden ...int) nn.Model { return nn.MLP{Hidden: hidden} }
	for _, c := range []struct {
		method         fl.Method
		models         models
		key, substring string
	}{
		{algo.FedAvg{}, models{"a": {Share: 1}}, "models", "fedavg needs every client to have the same model"},
		{algo.Local{}, models{"a": {Clients: []string{"c0"}}}, "models", `client "c1" has no model`},
		{algo.Local{}, models{"a": {Share: 0.5}}, "models", "add up to 0.5"},
		{algo.Local{}, models{"a": {Share: 1}, "b": {Share: 0.5}}, "models", "add up to 1.5"},
		{algo.Local{}, models{"a": {Share: 1}, "b": {}}, "models.b", "no client"},
		{algo.Local{}, models{"a": {Clients: []string{"c9"}}}, "models.a.clients", "c9"},
		{algo.Local{}, models{"a": {Clients: []string{"c0"}}, "b": {Clients: []string{"c0"}}}, "models.b.clients", "already has the model a"},
		{algo.Local{}, models{"a": {Net: stochasticNetwork, Width: 0.5, Share: 1}}, "models.a.width", "only mlp"},
		{algo.Local{}, models{"a": {Frozen: []string{"missing"}, Share: 1}}, "models.a.frozen", "missing"},
		{algo.FedProto{}, models{"a": {Net: mlp(4), Share: 0.5}, "b": {Net: mlp(5), Share: 0.5}}, "models.b", "features"},
		{algo.FedGH{}, models{"a": {Net: nn.LinearModel{}, Share: 1}}, "models.a", "encoder"},
		{algo.HeteroFL{}, models{"a": {Net: mlp(10), Share: 1}}, "models.a", "sub-model"},
		{algo.HeteroFL{}, models{"a": {Net: mlp(4, 4), Share: 1}}, "models.a", "layers"},
	} {
		config := fltest.Config(c.method)
		config.Models = c.models
		_, err := fl.New(config)
		if e, ok := errors.AsType[*option.Error](err); !ok || e.Key != c.key || !strings.Contains(e.Msg, c.substring) {
			t.Errorf("%T: got %v, expected an error at %s containing %q", c.method, err, c.key, c.substring)
		}
	}
}
