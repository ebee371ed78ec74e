package metric

// Dice is 2·|A ∩ B|/(|A| + |B|), for the positions A that have a class and the positions B that are predicted to have
// it, counted over the whole split. It is averaged over classes as [F1] is.
type Dice struct {
	positiveClass
	ExcludeBackground bool `doc:"Whether to leave class 0 out of the average over more than two classes."`
}

// IoU is the intersection over union, or Jaccard index, |A ∩ B|/|A ∪ B|. It is counted and averaged as [Dice] is.
type IoU struct {
	positiveClass
	ExcludeBackground bool `doc:"Whether to leave class 0 out of the average over more than two classes."`
}

// Measure returns "dice".
func (m Dice) Measure(p Predictions) map[string]float64 { return measureByTotals(m, p) }

// Measure returns "iou".
func (m IoU) Measure(p Predictions) map[string]float64 { return measureByTotals(m, p) }

func (m Dice) measureTotals(t *Totals, _ []string) map[string]float64 {
	return macroAverage(t, confusion.f1, m.ExcludeBackground).asMetric("dice")
}

func (m IoU) measureTotals(t *Totals, _ []string) map[string]float64 {
	return macroAverage(t, confusion.iou, m.ExcludeBackground).asMetric("iou")
}
