package metric

import (
	"math"
	"slices"
)

// AUROC is the area under the ROC curve: the probability that a positive example scores above a negative one, with ties
// counting half. For multi-class or multi-label data it is the one-vs-rest macro average over the classes that have
// both positive and negative examples.
type AUROC struct{ classification }

// AUPRC is the area under the precision-recall curve, without interpolation: scikit-learn's average precision. With two
// classes it is that of the positive one, and otherwise the macro average over the classes or labels that occur.
type AUPRC struct{ positiveClass }

// Measure returns "auroc".
func (AUROC) Measure(p Predictions) map[string]float64 {
	return averageOverRankings(p, func(m *mean, r ranking) {
		wins, below := 0.0, r.negatives
		for _, l := range r.levels {
			below -= l.above + l.tied
			wins += float64(l.positives) * float64(2*below+l.tied)
		}
		m.add(ratio(wins, 2*r.positives*r.negatives))
	}).asMetric("auroc")
}

// Measure returns "auprc".
func (AUPRC) Measure(p Predictions) map[string]float64 {
	return averageOverRankings(p, func(m *mean, r ranking) {
		sum, found, flagged := 0.0, 0, 0
		for _, l := range r.levels {
			found += l.positives
			flagged += l.positives + l.above + l.tied
			sum += float64(l.positives) * float64(found) / float64(flagged)
		}
		m.add(ratio(sum, r.positives))
	}).asMetric("auprc")
}

// A ranking orders one class's examples, the positives, among the rest.
type ranking struct {
	positives, negatives int
	levels               []level // one for each distinct score of a positive, highest first
}

// A level counts the positives with one score, the negatives tied with them, and those between them and the level before.
type level struct{ positives, tied, above int }

// rank sorts only the positives, which are few when classes are many, and locates each negative by binary search.
func rank(positives, negatives []float64) ranking {
	slices.Sort(positives)
	scores := slices.Compact(slices.Clone(positives))
	levels := make([]level, len(scores))
	for _, s := range positives {
		i, _ := slices.BinarySearch(scores, s)
		levels[i].positives++
	}
	for _, s := range negatives {
		if i, tied := slices.BinarySearch(scores, s); tied {
			levels[i].tied++
		} else if i > 0 {
			levels[i-1].above++
		}
	}
	slices.Reverse(levels)
	return ranking{len(positives), len(negatives), levels}
}

// averageOverRankings lets add contribute a term for each class. The mean is empty if a score is NaN.
func averageOverRankings(p Predictions, add func(*mean, ranking)) (m mean) {
	if !p.Kind.IsClassification() {
		return m
	}
	classes, example := p.scorer()
	var sides [2][]float64
	for class := range classes {
		sides[0], sides[1] = sides[0][:0], sides[1][:0]
		for i := range p.Len() {
			score, positive := example(i, class)
			if math.IsNaN(score) {
				return mean{}
			}
			sides[boolToInt(positive)] = append(sides[boolToInt(positive)], score)
		}
		add(&m, rank(sides[1], sides[0]))
	}
	return m
}

// scorer returns the number of classes to rank, and a function that gives a row's score for one and whether it
// belongs to it. Scores rise with the probability but stay on the scale of logits, where rounding makes fewer ties.
func (p Predictions) scorer() (classes int, example func(row, class int) (float64, bool)) {
	switch {
	case p.Kind != Classes:
		return p.Width, func(row, class int) (float64, bool) {
			return float64(p.Outputs[row*p.Width+class]), p.Labels[row*p.Width+class] > 0
		}
	case p.Width == 2:
		return 1, func(row, _ int) (float64, bool) {
			return float64(p.Outputs[2*row+1]) - float64(p.Outputs[2*row]), p.Labels[row] > 0
		}
	}
	largest, logSum := make([]float64, p.Len()), make([]float64, p.Len())
	for i := range largest {
		largest[i], logSum[i] = computeLogSumExp(p.row(i))
	}
	return p.Width, func(row, class int) (float64, bool) { // log-softmax
		return float64(p.Outputs[row*p.Width+class]) - largest[row] - logSum[row], int(p.Labels[row]) == class
	}
}
