package compare

import (
	"fmt"
	"strings"
	"testing"

	"github.com/starling/starling/sweep"
)

func (b fixture) formatTable(table *Table, format string) string {
	var text strings.Builder
	requireNoError(b.T, table.Write(&text, format))
	return strings.Join(strings.Fields(text.String()), " ")
}

func TestStandardDeviation(t *testing.T) {
	b := newFixture(t)
	for seed, accuracy := range []float64{0.5, 0.6, 0.7} {
		b.writeRun(fmt.Sprint("a", seed), seed, "", formatMetricLines("shared", accuracy)...)
	}
	o := Options{StandardDeviation: true}
	b.assertColumns(o, map[string]string{"accuracy": "60.0 ± 10.0"})
	if text := b.formatTable(b.readTable(o), "csv"); !strings.Contains(text, "accuracy,accuracy_sd,") {
		t.Errorf("got %s", text)
	}
}

func TestBestValidationRound(t *testing.T) {
	b := newFixture(t)
	var lines []string
	for _, accuracies := range [][2]float64{{0.5, 0.9}, {0.8, 0.6}, {0.8, 0.7}} {
		lines = append(lines, fmt.Sprintf(`"validation":{"shared":{"accuracy":%v}},"shared":{"accuracy":%v}`, accuracies[0], accuracies[1]))
	}
	b.writeRun("a", 1, "", lines...)
	b.assertColumns(Options{BestRound: true}, map[string]string{"accuracy": "60.0", "round": "2", "bytes": "4.00 kB"})

	b.writeRun("b", 1, "train: {epochs: 2}", formatMetricLines("shared", 0.5)...)
	if _, err := Read([]string{b.dir}, Options{BestRound: true}); err == nil || !strings.Contains(err.Error(), "data.validation_fraction") {
		t.Errorf("a run without validation data gives %v", err)
	}
}

func TestPivotWithBoldAndMath(t *testing.T) {
	b := newFixture(t)
	var trials []sweep.Trial
	for i, accuracy := range []float64{0.5, 0.8, 0.6, 0.7} {
		arm, alpha := []string{"FedAvg", `a_b ($\mu=1$)`}[i/2], []string{"0.1", "1"}[i%2]
		trials = append(trials, sweep.Trial{Directory: fmt.Sprint(i), Arm: arm, Seed: 1, Vary: []sweep.Setting{{Key: "data.partition.alpha", Value: alpha}}})
		b.writeRun(fmt.Sprint(i), 1, "", formatMetricLines("shared", accuracy)...)
	}
	b.writeSweep(trials...)
	table := b.readTable(Options{Pivot: "alpha"})
	assertContains := func(format, expected string) {
		t.Helper()
		if text := b.formatTable(table, format); !strings.Contains(text, expected) {
			t.Errorf("%s lacks %s", text, expected)
		}
	}
	assertContains("markdown", `| Method | alpha=0.1 | alpha=1 | | --- | --: | --: | | FedAvg | 50.0 | **80.0** | | a\_b (\$\\mu=1\$) | **60.0** | 70.0 |`)
	table.Math = true
	assertContains("latex", `a\_b ($\mu=1$) & \textbf{60.0} & 70.0 \\`)
	table.Plain = true
	assertContains("latex", `FedAvg & 50.0 & 80.0 \\`)

	table = b.readTable(Options{Metrics: []string{"loss"}}) // the least loss for each alpha
	assertContains("markdown", "FedAvg, alpha=1 | shared | **0.2000** |")
	assertContains("markdown", "alpha=0.1 | shared | **0.4000** |")

	if _, err := Read([]string{b.dir}, Options{Pivot: "lr"}); err == nil || !strings.Contains(err.Error(), "data.partition.alpha") {
		t.Errorf("an unknown pivot gives %v", err)
	}
}

func TestTuningTrialsHaveTheirOwnRows(t *testing.T) {
	b := newFixture(t)
	trials := []sweep.Trial{newTunedTrial(1, 1), newTunedTrial(2, 1)}
	for i, trial := range trials {
		b.writeRun(trial.Directory, 1, "", formatMetricLines("shared", 0.25*float64(i+1))...)
	}
	b.writeSweep(trials...)
	b.assertColumns(Options{Trials: true}, map[string]string{"accuracy": "25.0|50.0"})
}
