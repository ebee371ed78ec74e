package metric

import "strconv"

// Precision is the fraction of a class's predictions that are correct. With two classes it is that of the positive one.
// Otherwise it is the macro average over the classes or labels that occur or are predicted, with 0 for one that is
// never predicted.
type Precision struct{ positiveClass }

// Recall is the fraction of a class's examples that are predicted correctly. With two classes it is that of the
// positive one. Otherwise it is the macro average over the classes or labels that occur or are predicted, with 0 for
// one that never occurs.
type Recall struct{ positiveClass }

// F1 is the harmonic mean of a class's precision and recall. With two classes it is that of the positive one.
// Otherwise it is the macro average over the classes or labels that occur or are predicted.
type F1 struct{ positiveClass }

// BalancedAccuracy is the unweighted mean of the recall of the classes that occur, the negative one of two included.
// For multi-label data it is the mean, over labels, of that value for "absent" and "present".
type BalancedAccuracy struct{ classification }

// ClassAccuracy is the recall of each class that occurs, not averaged. For multi-label data it is the accuracy of each label.
type ClassAccuracy struct{ classification }

// Measure returns "precision".
func (m Precision) Measure(p Predictions) map[string]float64 { return measureByTotals(m, p) }

// Measure returns "recall".
func (m Recall) Measure(p Predictions) map[string]float64 { return measureByTotals(m, p) }

// Measure returns "f1".
func (m F1) Measure(p Predictions) map[string]float64 { return measureByTotals(m, p) }

// Measure returns "balanced_accuracy".
func (m BalancedAccuracy) Measure(p Predictions) map[string]float64 { return measureByTotals(m, p) }

// Measure returns "class_accuracy_<name>" for each class.
func (m ClassAccuracy) Measure(p Predictions) map[string]float64 { return measureByTotals(m, p) }

func (Precision) measureTotals(t *Totals, _ []string) map[string]float64 {
	return macroAverage(t, confusion.precision, false).asMetric("precision")
}

func (Recall) measureTotals(t *Totals, _ []string) map[string]float64 {
	return macroAverage(t, confusion.recall, false).asMetric("recall")
}

func (F1) measureTotals(t *Totals, _ []string) map[string]float64 {
	return macroAverage(t, confusion.f1, false).asMetric("f1")
}

func (BalancedAccuracy) measureTotals(t *Totals, _ []string) map[string]float64 {
	var all mean
	for _, c := range confusions(t) {
		var one mean
		one.add(c.recall())
		if t.Kind == Tags {
			one.add(c.specificity())
		}
		all.add(one.value())
	}
	return all.asMetric("balanced_accuracy")
}

func (ClassAccuracy) measureTotals(t *Totals, names []string) map[string]float64 {
	score := confusion.recall
	if t.Kind == Tags {
		score = confusion.accuracy
	}
	values := map[string]float64{}
	for class, c := range confusions(t) {
		name := strconv.Itoa(class)
		if class < len(names) {
			name = names[class]
		}
		if v, ok := score(c); ok {
			values["class_accuracy_"+name] = v
		}
	}
	return values
}

// classCounts count the rows that have a class, that are predicted to have it, and both.
type classCounts struct{ Actual, Predicted, Both int }

func (t *Totals) addCounts(class int, more classCounts) {
	if t.Classes == nil {
		t.Classes = map[int]classCounts{}
	}
	c := t.Classes[class]
	t.Classes[class] = classCounts{c.Actual + more.Actual, c.Predicted + more.Predicted, c.Both + more.Both}
}

func (t *Totals) countClasses(p Predictions) {
	counts := make([]classCounts, max(p.Width, 2)) // a map would be slow for a row per pixel
	for i, label := range p.Labels {
		if p.Kind == Tags {
			c, actual, predicted := &counts[i%p.Width], boolToInt(label > 0), boolToInt(p.Outputs[i] > 0)
			c.Actual, c.Predicted, c.Both = c.Actual+actual, c.Predicted+predicted, c.Both+actual*predicted
		} else {
			actual, predicted := int(label), p.class(i)
			counts[actual].Actual++
			counts[actual].Both += boolToInt(actual == predicted)
			counts[predicted].Predicted++
		}
	}
	for class, c := range counts {
		if c != (classCounts{}) {
			t.addCounts(class, c)
		}
	}
}

// A confusion counts the rows for one class against the rest.
type confusion struct{ rows, actual, predicted, both int }

func (c confusion) trueNegatives() int { return c.rows - c.actual - c.predicted + c.both }

func (c confusion) precision() (float64, bool)   { return ratio(c.both, c.predicted) }
func (c confusion) recall() (float64, bool)      { return ratio(c.both, c.actual) }
func (c confusion) f1() (float64, bool)          { return ratio(2*c.both, c.actual+c.predicted) }
func (c confusion) iou() (float64, bool)         { return ratio(c.both, c.actual+c.predicted-c.both) }
func (c confusion) specificity() (float64, bool) { return ratio(c.trueNegatives(), c.rows-c.actual) }
func (c confusion) accuracy() (float64, bool)    { return ratio(c.both+c.trueNegatives(), c.rows) }

// confusions returns the counts of each class or label.
func confusions(t *Totals) []confusion {
	if !t.Kind.IsClassification() || t.RowCount == 0 {
		return nil
	}
	all := make([]confusion, t.Width+boolToInt(t.Kind == Binary))
	for class := range all {
		c := t.Classes[class]
		all[class] = confusion{t.RowCount, c.Actual, c.Predicted, c.Both}
	}
	return all
}

// macroAverage averages score over the classes that occur or are predicted. It is empty if score is defined for none.
func macroAverage(t *Totals, score func(confusion) (float64, bool), excludesBackground bool) mean {
	classes := confusions(t)
	if t.Kind != Tags && (len(classes) == 2 || len(classes) > 2 && excludesBackground) {
		classes = classes[1:]
	}
	var m mean
	defined := false
	for _, c := range classes {
		v, ok := score(c)
		m.add(v, c.actual+c.predicted > 0)
		defined = defined || ok
	}
	if !defined {
		return mean{}
	}
	return m
}
