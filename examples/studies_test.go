package examples_test

import (
	"testing"

	"github.com/starling/starling"
)

// A constant prediction has a concordance of 0.5, and a Dice score below 1/3 on three classes.
func TestStudiesBeatConstantPredictions(t *testing.T) {
	for _, c := range []struct {
		file, metric string
		minimum      float64
	}{{"survival.yaml", "concordance", 0.7}, {"segmentation.yaml", "dice", 0.5}} {
		t.Run(c.file, func(t *testing.T) {
			experiment, err := starling.Load(c.file)
			if err != nil {
				t.Fatal(err)
			}
			summary, err := experiment.Run(t.Context(), t.TempDir(), starling.Options{})
			if err != nil {
				t.Fatal(err)
			}
			score := summary.Shared[c.metric]
			if t.Logf("%s is %.3f", c.metric, score); !(score > c.minimum) {
				t.Errorf("expected more than %v", c.minimum)
			}
		})
	}
}
