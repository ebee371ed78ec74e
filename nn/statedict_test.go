package nn_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/starling/starling/nn"
)

func TestReduceStateDict(t *testing.T) {
	scalar := func(name string, x float32) nn.Weights { return nn.New(name, []float32{x}) }
	dict := nn.StateDict{Aliases: map[string]string{"output.weight": "embed.weight"}, Constants: scalar("mask", 5)}
	untied := nn.Join(scalar("embed.weight", 1), scalar("output.weight", 2))
	for _, test := range []struct {
		given    nn.Weights
		layers   []string
		expected string
	}{
		{dict.Expand(scalar("embed.weight", 1)), nil, "{embed.weight[]} [1] []"},
		{scalar("output.weight", 2), nil, "{embed.weight[]} [2] []"},
		{untied, []string{"output"}, "{embed.weight[]} [2] [embed.weight]"},
		{untied, nil, "embed.weight and output.weight differ"},
		{scalar("mask", 6), nil, "mask is a constant"},
	} {
		w, layers, err := dict.Reduce(test.given, test.layers)
		got := fmt.Sprint(err)
		if err == nil {
			got = fmt.Sprint(w, w.Tensor("embed.weight").Data, layers)
		}
		if !strings.Contains(got, test.expected) {
			t.Errorf("Reduce(%v, %v) = %s, expected %s", test.given, test.layers, got, test.expected)
		}
	}
}
