package metric

import "math"

// A Kind is the type of task, which determines the layout of a row of outputs and labels.
type Kind int

// The kinds of prediction.
const (
	Classes  Kind = iota // Width logits, and one label from 0 to Width-1
	Binary               // one logit, and a label of 0 or 1
	Tags                 // multi-label: Width logits, and Width labels of 0 or 1
	Values               // Width real outputs, and Width targets
	Survival             // one log hazard ratio, and two labels: a time, and 1 for an event or 0 for censoring
)

// IsClassification reports whether the labels are classes or binary labels.
func (k Kind) IsClassification() bool { return k == Classes || k == Binary || k == Tags }

// Predictions are a model's outputs on some examples, and the examples' labels, row by row. Where labels have
// positions, such as pixels or tokens, each position is a row.
type Predictions struct {
	Kind            Kind
	Width           int // outputs in a row
	Outputs, Labels []float32
	Names           []string // of the classes or labels; nil if they are only numbered
}

// Len returns the number of rows.
func (p Predictions) Len() int { return len(p.Outputs) / max(p.Width, 1) }

func (p Predictions) row(i int) []float32 { return p.Outputs[i*p.Width : (i+1)*p.Width] }

// class returns the class predicted for row i: the first largest logit, or for one logit whether it is positive.
func (p Predictions) class(i int) int {
	if p.Kind == Binary {
		return boolToInt(p.Outputs[i] > 0)
	}
	best, largest := 0, float32(math.Inf(-1))
	for c, z := range p.row(i) {
		if z > largest {
			best, largest = c, z
		}
	}
	return best
}

// CountCorrect returns the number of correctly predicted rows. A multi-label row counts as the fraction of its labels that
// are correct, and regression gives 0.
func CountCorrect(p Predictions) float64 {
	correctCount := 0
	switch p.Kind {
	case Classes, Binary:
		for i := range p.Len() {
			correctCount += boolToInt(p.class(i) == int(p.Labels[i]))
		}
	case Tags:
		for i, z := range p.Outputs {
			correctCount += boolToInt((z > 0) == (p.Labels[i] > 0))
		}
		return float64(correctCount) / float64(max(p.Width, 1))
	}
	return float64(correctCount)
}

func boolToInt(b bool) int {
	if b {
		return 1
	}
	return 0
}
