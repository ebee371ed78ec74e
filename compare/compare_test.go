package compare

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/starling/starling"
	"github.com/starling/starling/sweep"
)

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A fixture is a directory of handwritten runs.
type fixture struct {
	*testing.T
	dir string
}

func newFixture(t *testing.T) fixture { return fixture{t, t.TempDir()} }

func (b fixture) writeFile(path, text string) {
	path = filepath.Join(b.dir, path)
	requireNoError(b.T, os.MkdirAll(filepath.Dir(path), 0o777))
	requireNoError(b.T, os.WriteFile(path, []byte(text), 0o666))
}

// writeUnfinishedRun writes an unfinished run. Each line holds the members of a JSON object, without its round.
func (b fixture) writeUnfinishedRun(name string, seed int, settings string, lines ...string) {
	b.writeFile(name+"/config.yaml", fmt.Sprintf("{seed: %d, rounds: 3, algorithm: {name: fedavg}, %s}", seed, settings))
	var log strings.Builder
	for i, line := range lines {
		fmt.Fprintf(&log, `{"round":%d,%s,"traffic":{"bytes_up":%[1]d000,"bytes_down":%[1]d000}}`+"\r\n", i+1, line)
	}
	b.writeFile(name+"/metrics.jsonl", log.String())
}

func (b fixture) writeRun(name string, seed int, settings string, lines ...string) {
	b.writeUnfinishedRun(name, seed, settings, lines...)
	b.writeFile(name+"/summary.json", "{}")
}

func (b fixture) writeSweep(trials ...sweep.Trial) {
	text, err := json.Marshal(sweep.Sweep{Trials: trials})
	requireNoError(b.T, err)
	b.writeFile("sweep.json", string(text))
}

func (b fixture) readTable(o Options) *Table {
	b.Helper()
	c, err := Read([]string{b.dir}, o)
	requireNoError(b.T, err)
	return c.Table()
}

// assertColumns compares columns, by key, with their cells joined by bars.
func (b fixture) assertColumns(o Options, expected map[string]string) {
	b.Helper()
	got := map[string]string{}
	for _, col := range b.readTable(o).Columns {
		var trials []string
		for _, cell := range col.Cells {
			trials = append(trials, cell.String())
		}
		got[col.Key] = strings.Join(trials, "|")
	}
	for key := range expected {
		if got[key] != expected[key] {
			b.Errorf("%s is %q, expected %q", key, got[key], expected[key])
		}
	}
}

func formatMetricLines(model string, accuracies ...float64) (lines []string) {
	for _, a := range accuracies {
		lines = append(lines, fmt.Sprintf(`%q:{"accuracy":%v,"loss":%v,"accuracy_worst10":0.1,"accuracy_variance":0.04}`, model, a, 1-a))
	}
	return lines
}

// Student's sleep data, in hundredths. R's t.test gives the intervals: -0.5297804 to 2.0297804 for the first drug,
// and 0.7001142 to 2.4598858 for the paired difference.
func TestIntervalsAreStudents(t *testing.T) {
	b := newFixture(t)
	first := []float64{0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0, 2}
	second := []float64{1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4}
	for i := range first {
		b.writeRun(fmt.Sprint("a-seed", i), i, "drug: 1", formatMetricLines("shared", 0.5+first[i]/100)...)
		b.writeRun(fmt.Sprint("b_", 9-i), i, "drug: 2", formatMetricLines("personal", 0.5+second[i]/100)...)
	}
	b.assertColumns(Options{}, map[string]string{
		"name": "a|b", "model": "shared|personal", "seeds": "10|10", "difference": "baseline|+1.6 ± 0.9",
		"worst_tenth": "10.0 ± 0.0|10.0 ± 0.0", "client_deviation": "20.0 ± 0.0|20.0 ± 0.0", "bytes": "2.00 kB|2.00 kB", "epsilon": "",
	})
	shown := b.readTable(Options{}).VisibleColumns()
	for _, tt := range []struct {
		Cell
		high float64
	}{{shown[2].Cells[0], 0.520297804}, {shown[3].Cells[1], 0.024598858}} {
		if got := tt.Mean + tt.Margin; math.Abs(got-tt.high) > 1e-9 {
			t.Errorf("the interval ends at %v, expected %v", got, tt.high)
		}
	}
	b.assertColumns(Options{Baseline: "b"}, map[string]string{"difference": "-1.6 ± 0.9|baseline"})
}

func TestLastRoundsAndTargets(t *testing.T) {
	b := newFixture(t)
	b.writeRun("a1", 1, "x: 1", formatMetricLines("shared", 0.2, 0.9, 0.7)...)
	b.writeRun("a2", 2, "x: 1", formatMetricLines("shared", 0.2, 0.8, 0.8)...)
	b.writeRun("b1", 1, "x: 2", formatMetricLines("shared", 0.9, 0.9, 0.9)...)
	b.writeRun("b2", 2, "x: 2", formatMetricLines("shared", 0.1, 0.1, 0.1)...)
	b.writeRun("c", 3, "x: 3", `"central":{"accuracy":0.5,"loss":1},"privacy":{"epsilon":1.231},"clock":{"seconds":7200}`)
	b.assertColumns(Options{Last: 2, Target: new(0.8)}, map[string]string{
		"model": "shared|shared|central", "accuracy": "80.0 ± 0.0|50.0 ± 508.2|50.0", "difference": "baseline|-30.0 ± 508.2|–",
		"rounds_to_target": "2 ± 0|1 of 2 seeds|not reached", "bytes_to_target": "4.00 kB ± 0.00 kB|1 of 2 seeds|not reached",
		"epsilon": "–|–|1.24", "seconds": "–|–|2.00 h", "round": "3|3|1",
	})
	b.assertColumns(Options{Metrics: []string{"loss"}, Target: new(1.0)}, map[string]string{"seconds_to_target": "–|–|2.00 h"})
}

func TestTuningUsesOnlyValidationData(t *testing.T) {
	b := newFixture(t)
	var trials []sweep.Trial
	for lr, tt := range []struct{ validation, test float64 }{{0.5, 0.9}, {0.6, 0.3}, {0.9, 0.9}} {
		for seed := range 2 {
			c := sweep.Trial{Directory: fmt.Sprint(lr, "-", seed), Arm: "A", Tune: []sweep.Setting{{Key: "lr", Value: fmt.Sprint(lr)}}}
			b.writeRun(c.Directory, seed, "", fmt.Sprintf(`"shared":{"accuracy":%v},"validation":{"shared":{"accuracy":%v}}`, tt.test, tt.validation))
			trials = append(trials, c)
		}
	}
	requireNoError(t, os.Remove(filepath.Join(b.dir, "2-1/summary.json")))
	b.writeFile("2-1/cell.json", `{"failure":"NaN"}`) // the best value diverges with one seed
	b.writeSweep(trials...)
	b.assertColumns(Options{}, map[string]string{"tuned": "lr=1", "accuracy": "30.0 ± 0.0"})
}

func TestEachVariedValueHasItsBaseline(t *testing.T) {
	b := newFixture(t)
	var trials []sweep.Trial
	for i, accuracy := range []float64{0.1, 0.2, 0.5, 0.8} {
		c := sweep.Trial{Directory: fmt.Sprint(i), Arm: "AB"[i%2 : i%2+1], Vary: []sweep.Setting{{Key: "data.alpha", Value: fmt.Sprint(i / 2)}}}
		b.writeRun(c.Directory, 1, "", formatMetricLines("shared", accuracy)...)
		trials = append(trials, c)
	}
	b.writeSweep(trials...)
	b.assertColumns(Options{}, map[string]string{"name": "A, alpha=0|B, alpha=0|A, alpha=1|B, alpha=1", "difference": "baseline|+10.0|baseline|+30.0"})
	b.assertColumns(Options{Baseline: "B"}, map[string]string{"difference": "-10.0|baseline|-30.0|baseline"})
	b.assertColumns(Options{Baseline: "A, alpha=0"}, map[string]string{"difference": "baseline|+10.0|+40.0|+70.0"})
}

func TestUnfinishedAndDivergedRuns(t *testing.T) {
	b := newFixture(t)
	b.writeRun("a1", 1, "", formatMetricLines("shared", 0.1, 0.2, 0.3)...)
	b.writeUnfinishedRun("a2", 2, "", formatMetricLines("shared", 0.9)...)
	b.writeUnfinishedRun("b", 1, "", formatMetricLines("shared", 0.4, 0.5)...)
	b.writeUnfinishedRun("c", 1, "", formatMetricLines("shared", 0.9)...)
	b.writeFile("c/cell.json", `{"failure":"NaN"}`)
	b.writeSweep(sweep.Trial{Directory: "a1", Arm: "a"}, sweep.Trial{Directory: "a2", Arm: "a"},
		sweep.Trial{Directory: "b", Arm: "b"}, sweep.Trial{Directory: "c", Arm: "c"}, sweep.Trial{Directory: "absent", Arm: "d"})
	b.assertColumns(Options{}, map[string]string{
		"accuracy": "30.0|50.0|diverged|unfinished", "seeds": "1 of 2|1|0 of 1|0 of 1", "round": "3|2|–|–", "difference": "baseline|–|–|–",
	})
	if notes := b.readTable(Options{}).Notes; !slices.Contains(notes, "b: unfinished; the metrics are the latest of 3 rounds.") {
		t.Errorf("the notes are %q", notes)
	}
}

func TestRejectedInputs(t *testing.T) {
	for _, tt := range []struct {
		file, text string
		o          Options
		expected   string
	}{
		{"b/config.yaml", "{seed: 1, algorithm: {name: fedavg}, data: {name: mnist}}", Options{}, "data.name is absent in one and mnist in the other"},
		{"b/config.yaml", "port: 80", Options{}, "is not the directory of a run"},
		{"b/metrics.jsonl", `{"round":1,"shared":{"loss":1}}`, Options{}, "they have an accuracy, and it has none"},
		{"b/metrics.jsonl", "{\"round\":1}\n{\"rou", Options{}, "metrics.jsonl:2: the line is corrupt"},
		{"b/metrics.jsonl", "{\"round\":1}\n{\"round\":1}", Options{}, "metrics.jsonl:2: the line is corrupt"},
		{"sweep.json", `{"cells":[{"folder":"../x"}]}`, Options{}, "not a directory within"},
		{"sweep.json", `{`, Options{}, "sweep.json is corrupt"},
		{"x", "", Options{Metrics: []string{"f1"}}, "they have round, shared.accuracy,"},
		{"x", "", Options{Baseline: "c"}, `the rows are "a", "b"`},
		{"x", "", Options{Target: new(80.0)}, "write 80% as 0.8"},
	} {
		b := newFixture(t)
		b.writeRun("a", 1, "", formatMetricLines("shared", 0.5)...)
		b.writeRun("b", 1, "", formatMetricLines("shared", 0.5)...)
		b.writeFile(tt.file, tt.text)
		_, err := Read([]string{b.dir}, tt.o)
		if _, ok := errors.AsType[*starling.InputError](err); !ok || !strings.Contains(err.Error(), tt.expected) {
			t.Errorf("got %v\nwant %s", err, tt.expected)
		}
	}
}

func TestNamesAreEscaped(t *testing.T) {
	b := newFixture(t)
	b.writeRun("r", 1, "", `"shared":{"accuracy":0.5}`)
	b.writeSweep(sweep.Trial{Directory: "r", Arm: "=a_b|<i>\\x%\n\x1b"})
	for format, expected := range map[string]string{
		"text":     "Method         Model   Accuracy (%)  Traffic  Seeds  Round\n=a_b|<i>\\x%    shared          50.0  2.00 kB      1      1\n",
		"csv":      "name,model,status,accuracy,bytes,seeds,round\n\"'=a_b|<i>\\x%\n\x1b\",shared,finished,0.5,2000,1,1\n",
		"markdown": `| =a\_b\|\<i\>\\x%   | shared |`,
		"latex":    `=a\_b\textbar{}\textless{}i\textgreater{}\textbackslash{}x\%   & shared &`,
	} {
		var out strings.Builder
		if requireNoError(t, b.readTable(Options{}).Write(&out, format)); !strings.Contains(out.String(), expected) {
			t.Errorf("got\n%s\nwant\n%s", &out, expected)
		}
	}
}

func FuzzLog(f *testing.F) {
	f.Add(`{"round":1,"shared":{"accuracy":0.5},"algorithm":{"branch":{"a":1}}}` + "\n" + `{"round":2,"privacy":{"epsilon":1,"caveats":["x"]}}`)
	f.Add(`{"round":1,"round":2,"traffic":3,"shared":{"loss":NaN}}`)
	f.Add(`{"round":"x"}`)
	f.Fuzz(func(t *testing.T, log string) {
		b := newFixture(t)
		b.writeUnfinishedRun("r", 1, "")
		b.writeFile("r/metrics.jsonl", log)
		if c, err := Read([]string{b.dir}, Options{Target: new(0.5)}); err == nil && len(c.Table().Columns[0].Cells) != 1 {
			t.Error("expected one row")
		}
	})
}
