package nn

import "github.com/starling/starling/graph"

// An ExampleLoss is a [Loss] for labels with positions that also has a term for each example as a whole. The mean of
// those terms, over the examples that have a labeled position, is added to the mean of Terms.
type ExampleLoss interface {
	Loss
	// ExampleTerms returns a term for each example, [batch]. The outputs are [batch, positions, width]. The labels are
	// [batch, positions] for classes, and otherwise have the outputs' shape. The mask has the labels' shape, and is 0
	// where they are ignored.
	ExampleTerms(outputs, labels, mask graph.Value) graph.Value
}

// LogitOptions are the options of a loss that takes either a logit for each class, or one for each binary label.
type LogitOptions struct {
	Sigmoid bool `doc:"Whether labels are binary, with a logit for each, instead of classes. Implied if a two-class mask has the outputs' shape."`
}

// Target implements [Loss].
func (o LogitOptions) Target() Target {
	if o.Sigmoid {
		return Binary
	}
	return Classes
}

// AcceptsBinaryLabels marks the loss as one that takes both kinds of output.
func (LogitOptions) AcceptsBinaryLabels() {}

// computeCrossEntropy returns −log p of each label, which is binary if the labels have the logits' rank.
func computeCrossEntropy(z, y graph.Value) graph.Value {
	if z.Rank() == y.Rank() {
		return BCE{}.Terms(z, y)
	}
	return graph.CrossEntropy(z, y)
}

// Dice is the soft Dice loss of MONAI's DiceLoss: the mean over examples and classes of
//
//	1 − (2·Σ p·y + ε)/(Σ p + Σ y + ε)
//
// with p the predicted probabilities, y the one-hot labels, ε = 10⁻⁵, and sums over the labeled positions.
type Dice struct {
	LogitOptions
	ExcludeBackground bool `doc:"Whether to leave class 0 out of the Dice term. Binary labels have no background class."`
}

// Terms implements [Loss]. They are 0, since a single position has no Dice term.
func (Dice) Terms(_, y graph.Value) graph.Value { return y.Scale(0) }

// ExampleTerms implements [ExampleLoss].
func (d Dice) ExampleTerms(z, y, mask graph.Value) graph.Value {
	const epsilon = 1e-5
	p, width := z.Sigmoid(), z.Dim(2)
	hasClasses := z.Rank() > y.Rank()
	if hasClasses {
		p, y, mask = z.Softmax(), y.OneHot(width), mask.Unsqueeze(-1)
	}
	p, y = p.Mask(mask), y.Mask(mask)
	scores := p.Mul(y).Sum(1).Scale(2).Shift(epsilon).Div(p.Add(y).Sum(1).Shift(epsilon))
	if hasClasses && d.ExcludeBackground {
		scores = scores.Slice(1, 1, width)
	}
	return scores.Mean(1).Neg().Shift(1)
}

// DiceCrossEntropy is the sum of [Dice] and the cross-entropy, as MONAI's DiceCELoss.
type DiceCrossEntropy struct{ Dice }

// Terms implements [Loss].
func (DiceCrossEntropy) Terms(z, y graph.Value) graph.Value { return computeCrossEntropy(z, y) }

// Focal is −(1 − p)ᵞ·log p, with p the predicted probability of the label (Lin et al. 2017).
type Focal struct {
	LogitOptions
	Gamma *float64 `default:"2" range:"[0,inf)" doc:"Exponent that reduces the loss of well-predicted labels; 0 gives the cross-entropy."`
	Alpha float64  `range:"(0,1)" doc:"Weight of every label but 0, which gets 1 - alpha. By default all have the weight 1."`
}

// Terms implements [Loss].
func (f Focal) Terms(z, y graph.Value) graph.Value {
	crossEntropy := computeCrossEntropy(z, y)
	terms := crossEntropy.Neg().Exp().Neg().Shift(1).ClampMin(0).Pow(*f.Gamma).Mul(crossEntropy)
	if f.Alpha > 0 {
		return graph.Where(y, terms.Scale(f.Alpha), terms.Scale(1-f.Alpha))
	}
	return terms
}
