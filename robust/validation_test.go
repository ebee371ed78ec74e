package robust_test

import (
	"testing"

	"github.com/starling/starling/algo"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/fl/fltest"
	"github.com/starling/starling/internal/testutil/fixture"
	"github.com/starling/starling/robust"
)

func TestWeightingWithoutEffectIsRejected(t *testing.T) {
	configure := func(method fl.Method, rule fl.Rule) fl.Config {
		config := fltest.Config(method)
		config.Aggregator = rule
		return config
	}
	uniform := algo.FedAvg{Averaging: fl.Averaging{Weighting: "uniform"}}
	for _, rule := range []fl.Rule{robust.Median{}, robust.TrimmedMean{Trim: new(0.25)}, robust.Krum{}, robust.Bulyan{}, robust.MultiKrum{Keep: 1}} {
		fixture.AssertRejected(t, configure(uniform, rule), "algorithm.weighting", "no effect")
		fixture.AssertRejected(t, configure(algo.Branching{Weighting: "sqrt", Combine: rule}, nil), "algorithm.weighting", "no effect")
		fixture.Open(t, configure(algo.Scaffold{}, rule)) // whose default is uniform
	}
	fixture.Open(t, configure(uniform, robust.GeometricMedian{}))
	stored := configure(uniform, robust.Median{})
	stored.ReadOnly = true
	fixture.Open(t, stored)
}

func TestMinimumUpdateCount(t *testing.T) {
	for rule, minCount := range map[interface{ CheckUpdateCount(int) error }]int{
		robust.TrimmedMean{Trim: new(0.2)}: 5,
		robust.MultiKrum{Keep: 3}:          4,
	} {
		if tooFew, enough := rule.CheckUpdateCount(minCount-1), rule.CheckUpdateCount(minCount); tooFew == nil || enough != nil {
			t.Errorf("%T: got %v and %v, expected an error only below %d updates", rule, tooFew, enough, minCount)
		}
	}
}
