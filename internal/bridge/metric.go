package bridge

import (
	"maps"
	"math"

	"github.com/starling/starling/metric"
)

func init() {
	metric.Register("python", pythonMetric{}, "A function that was passed to the Python package.")
}

// A pythonMetric is a [metric.Metric] that calls a Python function.
type pythonMetric struct {
	Function string `required:"" doc:"The function's name."`
	Source   string `doc:"A hash of its code."`
}

func (pythonMetric) Unlisted() {}

func (m pythonMetric) Check(metric.Kind) error {
	return checkSession("the metric " + m.Function)
}

func (m pythonMetric) Measure(p metric.Predictions) map[string]float64 {
	if p.Len() == 0 {
		return nil
	}
	body := map[string]any{"function": m.Function, "row_count": p.Len(), "has_classes": p.Kind == metric.Classes}
	response := activeSession.Load().mustCall(newPacket("compute_metric", body, blobList{viewAsBytes(p.Outputs), viewAsBytes(p.Labels)}), nil)
	values := convertNumbers(decodeBody[map[string]number](response))
	maps.DeleteFunc(values, func(_ string, value float64) bool { return math.IsNaN(value) })
	return values
}
