package fl_test

import (
	"cmp"
	"encoding/json"
	"errors"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/starling/starling/algo"
	"github.com/starling/starling/data"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/fleet/tracefile"
	"github.com/starling/starling/internal/executor/batched"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/optim"
	"github.com/starling/starling/option"
)

// must returns v, and panics on an error, which fails the test with its line.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// withPlatform sets the trace reader and the GPU executor, as package starling does.
func withPlatform(config fl.Config) fl.Config {
	config.Platform = fl.Platform{ReadTrace: tracefile.Read}
	if cuda, ok := config.Device.(fl.CUDA); ok {
		config.Platform.NewExecutor = batched.NewFactory(cmp.Or(cuda.Memory, 16384), cuda.Precision)
	}
	return config
}

func openSim(t testing.TB, config fl.Config) *fl.Sim {
	t.Helper()
	sim, err := fl.New(withPlatform(config))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { sim.Close() })
	return sim
}

// runToCompletion runs a simulation, and returns its last result.
func runToCompletion(t *testing.T, config fl.Config) (*fl.Sim, fl.Result) {
	t.Helper()
	sim := openSim(t, config)
	results := must(sim.Run(t.Context()))
	return sim, results[len(results)-1]
}

func assertRejected(t *testing.T, config fl.Config, key, says string) {
	t.Helper()
	_, err := fl.New(withPlatform(config))
	if e, ok := errors.AsType[*option.Error](err); !ok || e.Key != key || !strings.Contains(e.Msg, says) {
		t.Errorf("actual %v, expected an error at %s that says %q", err, key, says)
	}
}

func assertClose(t *testing.T, what string, actual, expected float64) {
	t.Helper()
	if !(math.Abs(actual-expected) <= 1e-5*(1+math.Abs(expected))) {
		t.Errorf("%s is %v, expected %v", what, actual, expected)
	}
}

func isBitwiseIdentical(a, b nn.Weights) bool {
	return slices.EqualFunc(a.Tensors(), b.Tensors(), func(a, b nn.Tensor) bool { return slices.Equal(a.Data, b.Data) })
}

func marshalResult(r fl.Result) string { return string(must(json.Marshal(r))) }

var zeroInputSchema = data.Schema{Shape: []int{1}, Targets: 1}

// targets returns examples whose input is 0.
func targets(schema data.Schema, y ...float64) data.Set {
	return must(data.FromSlices(schema, slices.Repeat([][]float64{{0}}, len(y)/schema.Targets), y))
}

// newBiasConfig returns a problem small enough to compute manually. Clients "a", "b", ... train and are evaluated on the given
// targets. The model is its bias b, from 0, and the loss (b − y)², so a step on whole sets is b ← b + (mean y − b)/2.
func newBiasConfig(clients ...[]float64) fl.Config {
	var all data.Clients
	for i, y := range clients {
		all = append(all, data.Client{ID: string(rune('a' + i)), Train: targets(zeroInputSchema, y...), Test: targets(zeroInputSchema, y...)})
	}
	return fl.Config{
		Rounds:    1,
		Data:      &data.Dataset{Schema: zeroInputSchema, Clients: all},
		Model:     fl.Model{Net: nn.LinearModel{}, Start: zeroHead(1)},
		Algorithm: algo.FedAvg{},
		Train:     fl.Train{Loss: nn.MSE{}, Shuffle: new(false), Optimizer: optim.SGD{LR: 0.25}},
	}
}

func zeroHead(outputs int) nn.Weights {
	return nn.Join(nn.New("head.weight", nil, outputs, 1), nn.New("head.bias", nil, outputs))
}

func bias(w nn.Weights) float64 { return float64(w.Tensor("head.bias").Data[0]) }

func clientsOf(config fl.Config) data.Clients { return config.Data.Clients.(data.Clients) }
