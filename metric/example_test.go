package metric_test

import (
	"fmt"
	"math"

	"github.com/starling/starling/metric"
)

func ExampleAUROC() {
	p := metric.Predictions{Kind: metric.Binary, Width: 1, Outputs: []float32{-2, 1, 0.5, 3}, Labels: []float32{0, 0, 1, 1}}
	fmt.Println(metric.AUROC{}.Measure(p), metric.CountCorrect(p))
	// Output: map[auroc:0.75] 3
}

// MaxError is the largest absolute error of a regression. After metric.Register("max-error", MaxError{}),
// an experiment file can list it under eval.metrics.
type MaxError struct{}

func (MaxError) Measure(p metric.Predictions) map[string]float64 {
	worst := 0.0
	for i, output := range p.Outputs {
		worst = max(worst, math.Abs(float64(output-p.Labels[i])))
	}
	return map[string]float64{"max_error": worst}
}

func ExampleMetric() {
	var m metric.Metric = MaxError{}
	fmt.Println(m.Measure(metric.Predictions{Kind: metric.Values, Width: 1, Outputs: []float32{1, 2}, Labels: []float32{1, 4}}))
	// Output: map[max_error:2]
}

func ExampleDistribution() {
	d, _ := metric.Summarize([]float64{1, 0.5, 0.75, 0.75})
	fmt.Printf("%+v\n", d)
	// Output: {Mean:0.75 Variance:0.03125 Worst10:0.5 Best10:1}
}
