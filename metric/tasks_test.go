package metric

import (
	"encoding/json"
	"maps"
	"os"
	"testing"

	"pgregory.net/rapid"
)

// The cases are written by tools/fixtures/tasks.py.
func TestTaskMetricsAgainstScikitLearnAndLifelines(t *testing.T) {
	file, err := os.ReadFile("testdata/tasks.json")
	if err != nil {
		t.Fatal(err)
	}
	var cases map[string]struct {
		Predictions
		Expected map[string]float64
	}
	if err := json.Unmarshal(file, &cases); err != nil || len(cases) == 0 {
		t.Fatal(len(cases), err)
	}
	for name, tc := range cases {
		metrics := []Metric{Dice{}, IoU{}, Perplexity{}, Top5Accuracy{}, Concordance{}}
		if name == "foreground" {
			metrics = []Metric{Dice{ExcludeBackground: true}, IoU{ExcludeBackground: true}}
		}
		actual := map[string]float64{}
		for _, m := range metrics {
			maps.Copy(actual, m.Measure(tc.Predictions))
		}
		if !maps.EqualFunc(actual, tc.Expected, isClose) {
			t.Errorf("%s: got %v, expected %v", name, actual, tc.Expected)
		}
	}
}

func TestConcordanceCountsPairs(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p := Predictions{Kind: Survival, Width: 1}
		draw := func(name string, largest int) float32 { return float32(rapid.IntRange(0, largest).Draw(t, name)) }
		for range rapid.IntRange(0, 20).Draw(t, "rowCount") {
			p.Outputs, p.Labels = append(p.Outputs, draw("risk", 4)), append(p.Labels, draw("time", 4), draw("event", 1))
		}
		halfWins, pairCount := 0, 0
		for i, risk := range p.Outputs {
			for j, other := range p.Outputs {
				if p.Labels[2*i+1] == 1 && (p.Labels[2*i] < p.Labels[2*j] || p.Labels[2*i] == p.Labels[2*j] && p.Labels[2*j+1] == 0) {
					halfWins, pairCount = halfWins+boolToInt(risk > other)+boolToInt(risk >= other), pairCount+1
				}
			}
		}
		actual, isDefined := Concordance{}.Measure(p)["concordance"]
		if isDefined != (pairCount > 0) || isDefined && !isClose(actual, float64(halfWins)/float64(2*pairCount)) {
			t.Fatalf("got %v (defined: %v), expected %d/%d", actual, isDefined, halfWins, 2*pairCount)
		}
	})
}
