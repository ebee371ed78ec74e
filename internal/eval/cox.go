package eval

import (
	"cmp"
	"math"
	"slices"

	"github.com/starling/starling/internal/aggregate"
)

// ComputeCoxLoss returns the mean over events of the negative log partial likelihood, with Breslow's risk sets taken
// from all the rows. Each row has one output in risks, and a time and an event indicator in labels.
func ComputeCoxLoss(risks, labels []float32) (loss aggregate.Mean) {
	rows := make([]int, len(risks))
	for i := range rows {
		rows[i] = i
	}
	slices.SortStableFunc(rows, func(a, b int) int { return cmp.Compare(labels[2*b], labels[2*a]) })
	logSum, atRiskCount := math.Inf(-1), 0
	for _, row := range rows {
		for ; atRiskCount < len(rows) && labels[2*rows[atRiskCount]] >= labels[2*row]; atRiskCount++ {
			risk := float64(risks[rows[atRiskCount]])
			logSum = max(logSum, risk) + math.Log1p(math.Exp(-math.Abs(logSum-risk)))
		}
		if labels[2*row+1] > 0 {
			loss.Add(logSum-float64(risks[row]), 1)
		}
	}
	return loss
}
