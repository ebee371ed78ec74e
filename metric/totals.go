package metric

import "slices"

// Totals are the running sums that most built-in metrics need, so that predictions need not be kept. They are
// serializable, and the zero value is empty.
type Totals struct {
	Kind     Kind
	Width    int
	RowCount int
	Classes  map[int]classCounts // of the classes or labels that occur or are predicted
	Targets  []residuals

	CrossEntropy float64 // the sum over the rows, for [Perplexity]
	Top5Count    int     // for [Top5Accuracy]
}

// A summable metric is computed from [Totals].
type summable interface {
	Metric
	measureTotals(t *Totals, names []string) map[string]float64
}

// IsSummable reports whether [Totals.Measure] can compute m. Other metrics need all the predictions at once.
func IsSummable(m Metric) bool {
	switch m.(type) { // by exact type, since a type that embeds one of these has its own Measure
	case Precision, Recall, F1, BalancedAccuracy, ClassAccuracy, Dice, IoU, Perplexity, Top5Accuracy, MAE, RMSE, R2:
		return true
	}
	return false
}

// Measure returns the values of a metric that [IsSummable] accepts. The names are those of [Predictions].
func (t *Totals) Measure(m Metric, names []string) map[string]float64 {
	return m.(summable).measureTotals(t, names)
}

func measureByTotals(m summable, p Predictions) map[string]float64 {
	var t Totals
	t.Add(p, m)
	return m.measureTotals(&t, p.Names)
}

// Add adds some rows, which have the kind and width of the earlier ones. Sums that read every logit again are
// taken only for the given metrics.
func (t *Totals) Add(p Predictions, metrics ...Metric) {
	batch := Totals{Kind: p.Kind, Width: p.Width, RowCount: p.Len()}
	if p.Kind == Values {
		batch.Targets = sumResiduals(p)
	} else if p.Kind.IsClassification() {
		t.countClasses(p)
	}
	if p.Kind == Classes && slices.Contains(metrics, Metric(Perplexity{})) {
		batch.CrossEntropy = sumCrossEntropy(p)
	}
	if p.Kind == Classes && slices.Contains(metrics, Metric(Top5Accuracy{})) {
		batch.Top5Count = countTop5(p)
	}
	t.Merge(&batch)
}

// Merge adds the rows that other has summed.
func (t *Totals) Merge(other *Totals) {
	if other.RowCount == 0 {
		return
	}
	t.Kind, t.Width = other.Kind, other.Width
	for class, counts := range other.Classes {
		t.addCounts(class, counts)
	}
	if t.Targets == nil && other.Targets != nil {
		t.Targets = make([]residuals, len(other.Targets))
	}
	for i, r := range other.Targets {
		t.Targets[i].merge(t.RowCount, r, other.RowCount)
	}
	t.RowCount += other.RowCount
	t.CrossEntropy += other.CrossEntropy
	t.Top5Count += other.Top5Count
}
