package fl_test

import (
	"strings"
	"testing"

	"github.com/starling/starling/fl"
	"github.com/starling/starling/graph"
	"github.com/starling/starling/nn"
)

func newFrozenConfig(frozen, trained string) fl.Config {
	config := newBiasConfig([]float64{4})
	config.Model = fl.Model{Net: nn.MLP{Hidden: []int{2, 2}}, Frozen: strings.Fields(frozen), Trained: strings.Fields(trained)}
	return config
}

func TestFrozenAndTrainedPatterns(t *testing.T) {
	for _, tc := range []struct{ frozen, trained, expected string }{
		{"encoder", "", "head.weight head.bias"},
		{"encoder.*", "", "head.weight head.bias"},
		{"*.fc[12]", "", "head.weight head.bias"},
		{"*.weight *.fc?", "", "head.bias"},
		{"encoder.*", "*.fc2.b*", "encoder.fc2.bias head.weight head.bias"},
		{"", "*.bias", "encoder.fc1.bias encoder.fc2.bias head.bias"},
	} {
		var names []string
		for _, tensor := range openSim(t, newFrozenConfig(tc.frozen, tc.trained)).Shared().Trainable().Tensors() {
			names = append(names, tensor.Name)
		}
		if actual := strings.Join(names, " "); actual != tc.expected {
			t.Errorf("frozen %q and trained %q train %s, expected %s", tc.frozen, tc.trained, actual, tc.expected)
		}
	}
	assertRejected(t, newFrozenConfig("encoder.fc", ""), "model.frozen", `no layer "encoder.fc"`)
	assertRejected(t, newFrozenConfig("encoder.*", "*.lora_*"), "model.trained", `no layer "*.lora_*"`)
	assertRejected(t, newFrozenConfig("*", ""), "model.frozen", "nothing to train")
}

func TestFrozenBatchNormUpdatesItsStatistics(t *testing.T) {
	config := newBiasConfig([]float64{4, 6})
	config.Model = fl.Model{Frozen: []string{"*.norm.*"}, Net: nn.Task{Outputs: 1}.WithHead(func(p nn.Params, x graph.Value) graph.Value {
		return nn.BatchNorm(p.In("norm"), x.Shift(3))
	})}
	sim, _ := runToCompletion(t, config)
	assertClose(t, "the running mean", float64(sim.Shared().Tensor("encoder.norm.running_mean").Data[0]), 0.3)
	assertClose(t, "the bias", float64(sim.Shared().Tensor("encoder.norm.bias").Data[0]), 0)
}
