package algo_test

import (
	"testing"

	"github.com/starling/starling/algo"
	"github.com/starling/starling/fl/fltest"
	"github.com/starling/starling/internal/testutil/fixture"
)

func TestFedBABUSendsOnlyTheEncoder(t *testing.T) {
	const cohortSize, encoderBytes, headBytes = 4, 4 * (6*9 + 9), 4 * (9*3 + 3)
	config := fltest.Config(algo.FedBABU{})
	config.Rounds = 1
	for isHeadReplaced, expected := range map[bool]int64{false: cohortSize * encoderBytes, true: cohortSize * (encoderBytes + headBytes)} {
		sim := fixture.Open(t, config)
		if isHeadReplaced {
			if err := sim.SetShared(sim.Shared().Scale(2)); err != nil {
				t.Fatal(err)
			}
		}
		if _, result := fixture.RunToCompletion(t, sim); result.Traffic.Down != expected {
			t.Errorf("head replaced: %v: downloaded %d bytes, expected %d", isHeadReplaced, result.Traffic.Down, expected)
		}
	}
}
