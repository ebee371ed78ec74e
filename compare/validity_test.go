package compare

import (
	"fmt"
	"strings"
	"testing"

	"github.com/starling/starling/sweep"
)

func (b fixture) assertFootnote(expected string, present bool) {
	b.Helper()
	if notes := strings.Join(b.readTable(Options{}).Notes, "\n"); strings.Contains(notes, expected) != present {
		b.Errorf("%q is in the notes: expected %v\n%s", expected, present, notes)
	}
}

func newTunedTrial(value, seed int) sweep.Trial {
	return sweep.Trial{Directory: fmt.Sprint(value, "-", seed), Arm: "A", Tune: []sweep.Setting{{Key: "lr", Value: fmt.Sprint(value)}}}
}

func TestARowWithADivergedSeedHasNoMetrics(t *testing.T) {
	b := newFixture(t)
	for seed := range 3 {
		b.writeRun(fmt.Sprint("a", seed), seed, "x: 1", formatMetricLines("shared", 0.5)...)
	}
	b.writeRun("b0", 0, "x: 2", formatMetricLines("shared", 0.9)...)
	for seed := 1; seed < 3; seed++ {
		b.writeUnfinishedRun(fmt.Sprint("b", seed), seed, "x: 2")
		b.writeFile(fmt.Sprint("b", seed, "/diverged.txt"), "NaN")
	}
	b.assertColumns(Options{}, map[string]string{"accuracy": "50.0 ± 0.0|2 of 3 diverged", "difference": "baseline|–", "status": "finished|diverged"})
	b.assertColumns(Options{Baseline: "b"}, map[string]string{"difference": "–|baseline"})
}

func TestTuningSelectsNothingIfEveryValueDiverges(t *testing.T) {
	b := newFixture(t)
	for value := range 2 {
		b.writeRun(newTunedTrial(value, 0).Directory, 0, "", `"shared":{"accuracy":0.9},"validation":{"shared":{"accuracy":0.9}}`)
		b.writeUnfinishedRun(newTunedTrial(value, 1).Directory, 1, "")
		b.writeFile(newTunedTrial(value, 1).Directory+"/cell.json", `{"failure":"NaN"}`)
	}
	b.writeSweep(newTunedTrial(0, 0), newTunedTrial(0, 1), newTunedTrial(1, 0), newTunedTrial(1, 1))
	b.assertColumns(Options{}, map[string]string{"accuracy": "1 of 2 diverged", "tuned": ""})
	b.assertFootnote("the best of", false)
}

func TestPrivateTuningSelectsOnCentralData(t *testing.T) {
	for _, tt := range []struct{ split, tuned, epsilon string }{
		{"central", "lr=1", "6.00"}, // basic composition of four runs
		{"unseen", "lr=0", ""},      // an earlier sweep, without central data
	} {
		b := newFixture(t)
		var trials []sweep.Trial
		for value, accuracy := range []float64{0.4, 0.6} {
			for seed := range 2 {
				trials = append(trials, newTunedTrial(value, seed))
				b.writeRun(trials[len(trials)-1].Directory, seed, "privacy: {clip: 1}", fmt.Sprintf(
					`"shared":{"accuracy":0.5},"validation":{"shared":{"accuracy":%v}},%q:{"accuracy":%v,"loss":1},"privacy":{"epsilon":1.5,"delta":1e-5}`,
					1-accuracy, tt.split, accuracy))
			}
		}
		b.writeSweep(trials...)
		b.assertColumns(Options{}, map[string]string{"tuned": tt.tuned, "epsilon": tt.epsilon})
		b.assertFootnote("ε does not hold", true) // only an earlier build writes no inputs.json
		b.assertFootnote("δ = 4e-05", tt.epsilon != "")
		b.assertFootnote("the tuned result has no ε", tt.epsilon == "")
	}
}

func TestSharedInitializationIsReported(t *testing.T) {
	for model, shared := range map[string]bool{
		"{onnx: net.onnx}": true, "{onnx: net.onnx, reinitialize: true}": false, "{name: mlp}": false,
		"{name: mlp, init: w.safetensors}": true, "{name: mlp, init: w.safetensors, init_part: [encoder]}": false,
	} {
		b := newFixture(t)
		for seed := range 2 {
			b.writeRun(fmt.Sprint("a", seed), seed, "model: "+model, formatMetricLines("shared", 0.5)...)
		}
		b.assertFootnote("all seeds share one initialization", shared)
	}
}

func TestRegressionMetricsHaveTheirDirection(t *testing.T) {
	b := newFixture(t)
	b.writeRun("a", 1, "", `"shared":{"mae":3,"rmse":4,"r2":-0.5}`, `"shared":{"mae":1,"rmse":2,"r2":0.75}`)
	for metric, tt := range map[string]struct {
		target float64
		text   string
	}{"mae": {2, "1.000"}, "rmse": {3, "2.000"}, "r2": {0.5, "0.7500"}} {
		b.assertColumns(Options{Metrics: []string{metric}, Target: &tt.target}, map[string]string{metric: tt.text, "rounds_to_target": "2"})
	}
}

func TestDifferentLossesAreNotSubtracted(t *testing.T) {
	b := newFixture(t)
	b.writeRun("a", 1, "train: {loss: {name: cross-entropy}}", formatMetricLines("shared", 0.5)...)
	b.writeRun("b", 1, "train: {loss: {name: hinge}}", formatMetricLines("shared", 0.75)...)
	b.assertColumns(Options{Metrics: []string{"loss"}}, map[string]string{"difference": "baseline|–"})
	b.assertColumns(Options{}, map[string]string{"difference": "baseline|+25.0"})
}
