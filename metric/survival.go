package metric

import (
	"cmp"
	"errors"
	"math"
	"slices"
)

// Concordance is Harrell's concordance index: the fraction of comparable pairs in which the example whose event comes
// first has the higher output, with equal outputs counting half. As in lifelines, an event is comparable with every
// later time, and with a censoring at the same time.
type Concordance struct{}

// Check rejects labels other than times and events.
func (Concordance) Check(kind Kind) error {
	if kind != Survival {
		return errors.New("this metric needs times and events; remove it, or set train.loss: cox")
	}
	return nil
}

// Measure returns "concordance".
func (Concordance) Measure(p Predictions) map[string]float64 {
	risks := slices.Sorted(slices.Values(p.Outputs)) // NaN sorts first
	if p.Kind != Survival || len(risks) == 0 || math.IsNaN(float64(risks[0])) {
		return nil
	}
	rank := func(row int) int {
		index, _ := slices.BinarySearch(risks, p.Outputs[row])
		return index
	}
	// Rows are visited from the last time to the first, and the tree holds those that outlast the current one.
	rows := make([]int, p.Len())
	for i := range rows {
		rows[i] = i
	}
	compare := func(a, b int) int {
		return cmp.Or(cmp.Compare(p.Labels[2*b], p.Labels[2*a]), cmp.Compare(p.Labels[2*a+1], p.Labels[2*b+1]))
	}
	slices.SortFunc(rows, compare)
	var (
		tree                            = make(fenwickTree, len(rows)+1)
		laterCount, pairCount, halfWins int
	)
	for _, row := range rows {
		for ; compare(rows[laterCount], row) < 0; laterCount++ {
			tree.increment(rank(rows[laterCount]))
		}
		if p.Labels[2*row+1] > 0 {
			pairCount += laterCount
			halfWins += tree.countBelow(rank(row)) + tree.countBelow(rank(row)+1)
		}
	}
	var m mean
	m.add(ratio(halfWins, 2*pairCount))
	return m.asMetric("concordance")
}

// A fenwickTree counts the integers from 0 to its length minus 2, in logarithmic time.
type fenwickTree []int

func (t fenwickTree) increment(value int) {
	for i := value + 1; i < len(t); i += i & -i {
		t[i]++
	}
}

func (t fenwickTree) countBelow(value int) (count int) {
	for i := value; i > 0; i -= i & -i {
		count += t[i]
	}
	return count
}
