package fl

import (
	"iter"
	"slices"

	"github.com/starling/starling/internal/dataset"
	"github.com/starling/starling/metric"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/option"
)

// LabelCounts returns how many of the client's training examples, or of their labeled positions, are in each class.
// With several binary labels an example or position, it counts the positives of each.
func (c *Client) LabelCounts() []float32 {
	counts, _ := c.countLabels()
	return counts
}

// countLabels returns [Client.LabelCounts], and for each count the number of labels that it is taken from.
func (c *Client) countLabels() (counts, totals []float32) {
	rt := c.task.runtime
	kind, layout := rt.evaluator.Kind, rt.layout
	isMultiLabel := kind != metric.Classes && layout.width > 1
	matches, labeled := make([]int, max(rt.schema.Classes, layout.width, 2)), make([]int, layout.width)
	stride := 1 // from one of a position's labels to the next
	if layout.isChannelsFirst {
		stride = layout.positionCount
	}
	for labels := range c.task.iterateLabels(c.Data(dataset.Train)) {
		for i, y := range labels {
			class, channel := 0, 0
			switch {
			case y == dataset.IgnoredLabel && rt.evaluator.CountsLabels:
				continue
			case kind == metric.Classes:
				class = int(y)
			case isMultiLabel:
				channel = i / stride % layout.width
				class = channel
			case y > 0:
				class = 1
			}
			if labeled[channel]++; y > 0 || !isMultiLabel {
				matches[class]++
			}
		}
	}
	counts, totals = make([]float32, len(matches)), make([]float32, len(matches))
	for i, n := range matches {
		if counts[i], totals[i] = float32(n), float32(labeled[0]); isMultiLabel && i < len(labeled) {
			totals[i] = float32(labeled[i])
		}
	}
	return counts, totals
}

// iterateLabels yields a set's labels, a few examples at a time.
func (v *clientTask) iterateLabels(set dataset.Set) iter.Seq[[]float32] {
	return func(yield func([]float32) bool) {
		stack, schema, batchSize := &v.worker.Stack, v.runtime.schema, v.runtime.evaluator.BatchSize
		defer stack.Release(stack.Used())
		width := schema.Width()
		x, y := stack.Alloc(batchSize*width), stack.Alloc(batchSize*schema.Targets)
		var order []int
		for at := 0; at < set.Len(); at += batchSize {
			rows := fillRange(&order, at, min(at+batchSize, set.Len()))
			set.Read(rows, x[:len(rows)*width], y[:len(rows)*schema.Targets])
			if !yield(y[:len(rows)*schema.Targets]) {
				return
			}
		}
	}
}

// classWeights returns the table that [Step.Criterion] weighs labels by, or nil.
func (c *Client) classWeights() []float32 {
	if c.classes == nil {
		return nil
	}
	if c.classes.Rule == "" {
		weights := make([]float32, len(c.classes.Each))
		for i, w := range c.classes.Each {
			weights[i] = float32(w)
		}
		return weights
	}
	weights, totals := c.countLabels()
	present := float32(len(slices.DeleteFunc(slices.Clone(weights), func(count float32) bool { return count == 0 })))
	for i, count := range weights {
		switch {
		case count == 0:
		case c.task.runtime.evaluator.Kind == metric.Tags:
			weights[i] = max(totals[i]-count, 1) / count
		default:
			weights[i] = totals[i] / (present * count)
		}
	}
	return weights
}

func (s *modelSpec) checkClassWeights(key string, w *ClassWeights) error {
	expected := max(s.layout.width, 2)
	_, isDice := s.config.Train.Loss.(nn.Dice)
	switch {
	case w == nil:
	case !s.evaluator.Kind.IsClassification():
		return option.Errorf(key, "the loss is not on classes; remove the weights")
	case s.net.Objective != nil:
		return option.Errorf(key, "the network has its own loss; remove the weights, or apply them there")
	case isDice:
		return option.Errorf(key, "dice already weighs all classes equally; remove the weights, or use dice-cross-entropy")
	case w.Rule == "balanced":
	case w.Rule != "":
		return option.Errorf(key, "found %q; give balanced, or a list of %d weights", w.Rule, expected)
	case len(w.Each) != expected:
		return option.Errorf(key, "found %d weights; give %d, one for each class", len(w.Each), expected)
	case slices.Min(w.Each) < 0 || slices.Max(w.Each) == 0:
		return option.Errorf(key, "found %v; no weight may be negative, and some must be positive", w.Each)
	}
	return nil
}
