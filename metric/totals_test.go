package metric

import (
	"maps"
	"math"
	"testing"

	"pgregory.net/rapid"
)

// The expected values are scikit-learn's, on the first columns of one table. Its third target is constant.
func TestRegressionAgainstScikitLearn(t *testing.T) {
	labels := [][]float32{{3, 10, 7}, {-0.5, 30, 7}, {2, 20, 7}, {7, 60, 7}, {1, 0, 7}}
	outputs := [][]float32{{2.5, 12, 7}, {0, 25, 7}, {2, 20, 8}, {8, 50, 7}, {-1, 4, 7}}
	for width, expected := range map[int]map[string]float64{
		1: {"mae": 0.8, "rmse": 1.0488088481701516, "r2": 0.828125},
		2: {"mae": 2.5, "rmse": 3.2169868276523275, "r2": 0.8798643867924528},
		3: {"mae": 1.7333333333333334, "rmse": 2.2937290836015376, "r2": 0.5865762578616353},
	} {
		p := Predictions{Kind: Values, Width: width}
		for row := range labels {
			p.Outputs, p.Labels = append(p.Outputs, outputs[row][:width]...), append(p.Labels, labels[row][:width]...)
		}
		if actual := measureAll(p); !maps.EqualFunc(actual, expected, isClose) {
			t.Errorf("%d targets: got %v, expected %v", width, actual, expected)
		}
	}
}

func TestMergedTotalsEqualTheWholeSplit(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		kind, rowCount := Kind(rapid.IntRange(0, 3).Draw(t, "kind")), rapid.IntRange(1, 30).Draw(t, "rowCount")
		width, targetCount, classCount := 3, 3, 2
		switch kind {
		case Classes:
			targetCount, classCount = 1, 3
		case Binary:
			width, targetCount = 1, 1
		}
		draw := func(length, low, high int) (values []float32) {
			for _, value := range rapid.SliceOfN(rapid.IntRange(low, high), length, length).Draw(t, "values") {
				values = append(values, float32(value))
			}
			return values
		}
		p := Predictions{Kind: kind, Width: width, Outputs: draw(rowCount*width, -2, 2), Labels: draw(rowCount*targetCount, 0, classCount-1)}
		cut := rapid.IntRange(0, rowCount).Draw(t, "cut")
		var first, second Totals
		first.Add(Predictions{Kind: kind, Width: width, Outputs: p.Outputs[:cut*width], Labels: p.Labels[:cut*targetCount]}, Perplexity{}, Top5Accuracy{})
		for row := cut; row < rowCount; row++ {
			second.Add(Predictions{Kind: kind, Width: width, Outputs: p.row(row), Labels: p.Labels[row*targetCount:][:targetCount]}, Perplexity{}, Top5Accuracy{})
		}
		first.Merge(&second)
		for _, name := range Registry.Names() {
			equal := func(a, b float64) bool {
				return a == b || (kind == Values || name == "perplexity") && math.Abs(a-b) < 1e-9
			}
			if m, _ := Registry.Lookup(name); IsSummable(m) && !maps.EqualFunc(first.Measure(m, nil), m.Measure(p), equal) {
				t.Fatalf("%s: got %v, expected %v", name, first.Measure(m, nil), m.Measure(p))
			}
		}
	})
}

func TestEmbeddingAMetricKeepsTheOuterMeasure(t *testing.T) {
	if IsSummable(struct{ F1 }{}) {
		t.Error("a type that embeds F1 would be measured as F1")
	}
}
