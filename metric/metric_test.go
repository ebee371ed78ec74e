package metric

import (
	"encoding/json"
	"maps"
	"math"
	"os"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// measureAll returns the metrics of p other than those of tasks.json.
func measureAll(p Predictions) map[string]float64 {
	all := map[string]float64{}
	for _, m := range []Metric{AUROC{}, AUPRC{}, F1{}, Precision{}, Recall{}, BalancedAccuracy{}, ClassAccuracy{}, MAE{}, RMSE{}, R2{}} {
		maps.Copy(all, m.Measure(p))
	}
	return all
}

func isClose(a, b float64) bool { return math.Abs(a-b) <= 1e-12 }

// The cases are written by tools/fixtures.
func TestAgainstScikitLearn(t *testing.T) {
	file, err := os.ReadFile("testdata/sklearn.json")
	if err != nil {
		t.Fatal(err)
	}
	var cases map[string]struct {
		Predictions
		Accuracy float64
		Expected map[string]float64 `json:"want"`
	}
	if err := json.Unmarshal(file, &cases); err != nil || len(cases) == 0 {
		t.Fatal(len(cases), err)
	}
	for name, tc := range cases {
		if actual := measureAll(tc.Predictions); !maps.EqualFunc(actual, tc.Expected, isClose) {
			t.Errorf("%s:\n got %v\nexpected %v", name, actual, tc.Expected)
		}
		if actual := CountCorrect(tc.Predictions) / float64(tc.Len()); !isClose(actual, tc.Accuracy) {
			t.Errorf("%s: accuracy = %v, expected %v", name, actual, tc.Accuracy)
		}
	}
}

func TestUndefinedValuesAreOmitted(t *testing.T) {
	nan := float32(math.NaN())
	for name, tc := range map[string]struct {
		p        Predictions
		expected string
	}{
		"no rows":    {Predictions{Kind: Classes, Width: 3}, ""},
		"regression": {Predictions{Values, 1, []float32{1}, []float32{1}, nil}, "mae rmse"},
		"only negatives": {
			Predictions{Binary, 1, []float32{-1, -2}, []float32{0, 0}, []string{"no", "yes"}},
			"balanced_accuracy class_accuracy_no",
		},
		"a positive that is missed": {
			Predictions{Binary, 1, []float32{-1}, []float32{1}, nil},
			"auprc balanced_accuracy class_accuracy_1 f1 recall",
		},
		"NaN cannot be ranked": {
			Predictions{Classes, 3, []float32{nan, 1, 0, 1, 0, 0}, []float32{1, 0}, nil},
			"balanced_accuracy class_accuracy_0 class_accuracy_1 f1 precision recall",
		},
	} {
		if actual := strings.Join(slices.Sorted(maps.Keys(measureAll(tc.p))), " "); actual != tc.expected {
			t.Errorf("%s: metric names are %q, expected %q", name, actual, tc.expected)
		}
	}
}

func TestAUROCCountsPairs(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		scores := rapid.SliceOfN(rapid.SampledFrom([]float32{-1, 0, 0.5, 2, 70}), 1, 20)
		negatives, positives := scores.Draw(t, "negatives"), scores.Draw(t, "positives")
		wins := 0
		for _, p := range positives {
			for _, n := range negatives {
				wins += boolToInt(p > n) + boolToInt(p >= n)
			}
		}
		labels := append(make([]float32, len(negatives)), slices.Repeat([]float32{1}, len(positives))...)
		actual := AUROC{}.Measure(Predictions{Binary, 1, slices.Concat(negatives, positives), labels, nil})["auroc"]
		if expected := float64(wins) / float64(2*len(positives)*len(negatives)); !isClose(actual, expected) {
			t.Fatalf("got %v, expected %v", actual, expected)
		}
	})
}

func TestCheckRejectsWrongLabelKind(t *testing.T) {
	for _, name := range Registry.Names() {
		m, _ := Registry.Lookup(name)
		accepted, rejected := Tags, Values
		switch name {
		case "mae", "rmse", "r2":
			accepted, rejected = Values, Tags
		case "perplexity", "top-5-accuracy":
			accepted, rejected = Classes, Binary
		case "concordance":
			accepted = Survival
		}
		if err := Check(m, rejected); err == nil || !strings.HasPrefix(err.Error(), name+": ") {
			t.Errorf("Check(%s, %d) = %v", name, rejected, err)
		}
		if err := Check(m, accepted); err != nil {
			t.Errorf("Check(%s, %d) = %v", name, accepted, err)
		}
	}
}

func TestDecileSizeRoundsUp(t *testing.T) {
	actual, ok := Summarize([]float64{10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0})
	if expected := (Distribution{Mean: 5, Variance: 10, Worst10: 0.5, Best10: 9.5}); !ok || actual != expected {
		t.Errorf("got %+v, expected %+v", actual, expected)
	}
	if _, ok := Summarize(nil); ok {
		t.Error("an empty list has a distribution")
	}
}

func BenchmarkAUROC(b *testing.B) {
	const rows, classes = 77_000, 62 // FEMNIST's test set
	p := Predictions{Kind: Classes, Width: classes}
	for i := range rows * classes {
		p.Outputs = append(p.Outputs, float32(math.Sin(float64(i))))
	}
	for i := range rows {
		p.Labels = append(p.Labels, float32(i%classes))
	}
	for b.Loop() {
		AUROC{}.Measure(p)
	}
}
