package algo_test

import (
	"testing"

	"github.com/starling/starling/algo"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/fl/fltest"
	"github.com/starling/starling/internal/testutil/fixture"
	"github.com/starling/starling/optim"
)

func TestScaffoldControlFollowsOptimizer(t *testing.T) {
	for _, c := range []struct {
		train           fl.Train
		given, expected string
	}{
		{fl.Train{}, "", "difference"},
		{fl.Train{Optimizer: optim.SGD{Momentum: 0.9}}, "", "gradient"},
		{fl.Train{Optimizer: optim.Adam{}}, "", "gradient"},
		{fl.Train{Clients: map[string]fl.Override{"c3": {Optimizer: optim.Adagrad{}}}}, "", "gradient"},
		{fl.Train{Optimizer: optim.Adam{}}, "difference", "difference"},
	} {
		config := fltest.Config(algo.Scaffold{Control: c.given})
		config.Train = c.train
		if actual := fixture.Open(t, config).Config().Algorithm.(algo.Scaffold).Control; actual != c.expected {
			t.Errorf("%+v: control is %q, expected %q", c.train, actual, c.expected)
		}
	}
}
