package nn

import (
	"github.com/starling/starling/graph"
	"github.com/starling/starling/option"
)

// A Loss compares a model's outputs with labels. Its exported fields are its options.
type Loss interface {
	// Target returns the type of the labels, which also determines the number of outputs and the metrics.
	Target() Target
	// Terms returns the loss of each example, [batch], or of each output, [batch, outputs]. Their mean is
	// minimized. The labels are [batch] for classes, and otherwise have the outputs' shape.
	//
	// Where classes or binary labels have positions, each position is an example here, and the mean leaves out the
	// ignored ones. For [Survival] the labels are [batch, 2], and the mean is over the examples with an event.
	Terms(outputs, labels graph.Value) graph.Value
}

// A Target is a kind of label.
type Target int

// The kinds of label.
const (
	Classes  Target = iota // a class index from 0; the head has a logit for each class
	Binary                 // 0 or 1 for each logit
	Real                   // a real number for each output
	Survival               // a time and whether the event was observed, 0 or 1; the head has one output, the log hazard ratio
)

// Losses is the registry of losses that an experiment file can name.
var Losses = option.NewRegistry[Loss]("loss")

func init() {
	Losses.Register("cross-entropy", CrossEntropy{}, "Multi-class cross-entropy on logits, as PyTorch's CrossEntropyLoss.")
	Losses.Register("bce", BCE{}, "Binary or multi-label cross-entropy on logits, as PyTorch's BCEWithLogitsLoss.")
	Losses.Register("hinge", Hinge{}, "Hinge loss of a support vector machine, for binary labels.")
	Losses.Register("mse", MSE{}, "Mean squared error for regression, as PyTorch's MSELoss.")
	Losses.Register("l1", L1{}, "Mean absolute error for regression, as PyTorch's L1Loss.")
	Losses.Register("huber", Huber{}, "Squared error for small errors and absolute error for large ones, as PyTorch's HuberLoss.")
	Losses.Register("focal", Focal{}, "Cross-entropy with less weight on well-predicted labels (Lin et al. 2017).")
	Losses.Register("dice", Dice{}, "Soft Dice loss for segmentation, as MONAI's DiceLoss.")
	Losses.Register("dice-cross-entropy", DiceCrossEntropy{}, "Sum of the Dice loss and the cross-entropy, as MONAI's DiceCELoss.")
	Losses.Register("cox", Cox{}, "Negative log partial likelihood of Cox's model, for labels that are a time and an event indicator.")
}

// CrossEntropy is −log softmax(z)ᵧ.
type CrossEntropy struct{}

// Target implements [Loss].
func (CrossEntropy) Target() Target { return Classes }

// Terms implements [Loss].
func (CrossEntropy) Terms(z, y graph.Value) graph.Value { return graph.CrossEntropy(z, y) }

// BCE is the binary cross-entropy of a logit, log(1 + exp(−s·z)) with s = ±1. With multi-label targets,
// each has its own logit.
type BCE struct{}

// Target implements [Loss].
func (BCE) Target() Target { return Binary }

// Terms implements [Loss].
func (BCE) Terms(z, y graph.Value) graph.Value { return negativeMargin(z, y).Softplus() }

// Hinge is max(0, 1 − s·z) with s = ±1.
type Hinge struct{}

// Target implements [Loss].
func (Hinge) Target() Target { return Binary }

// Terms implements [Loss].
func (Hinge) Terms(z, y graph.Value) graph.Value { return negativeMargin(z, y).Shift(1).ReLU() }

// negativeMargin returns −s·z.
func negativeMargin(z, y graph.Value) graph.Value { return graph.Where(y, z.Neg(), z) }

// MSE is the squared error.
type MSE struct{}

// Target implements [Loss].
func (MSE) Target() Target { return Real }

// Terms implements [Loss].
func (MSE) Terms(z, y graph.Value) graph.Value { return z.Sub(y).Square() }

// L1 is the absolute error.
type L1 struct{}

// Target implements [Loss].
func (L1) Target() Target { return Real }

// Terms implements [Loss].
func (L1) Terms(z, y graph.Value) graph.Value { return z.Sub(y).Abs() }

// Huber is e²/2 for an absolute error e up to δ, and δ·(e − δ/2) beyond.
type Huber struct {
	Delta float64 `default:"1" range:"(0,inf)" doc:"The absolute error at which the loss changes from quadratic to linear."`
}

// Target implements [Loss].
func (Huber) Target() Target { return Real }

// Terms implements [Loss].
func (h Huber) Terms(z, y graph.Value) graph.Value {
	e := z.Sub(y).Abs()
	return graph.Where(e.Shift(-h.Delta), e.Shift(-h.Delta/2).Scale(h.Delta), e.Square().Scale(0.5))
}

// Cox is the negative log partial likelihood of a proportional-hazards model: log Σ exp(zⱼ) − z, summed over the
// batch's examples j whose time is not earlier, which is Breslow's treatment of ties.
type Cox struct{}

// Target implements [Loss].
func (Cox) Target() Target { return Survival }

// Terms implements [Loss].
func (Cox) Terms(z, y graph.Value) graph.Value {
	n, time := z.Dim(0), y.Slice(1, 0, 1)
	atRisk := graph.Where(time.Greater(time.Reshape(1, n)), z.Graph().Scalar(-1e30), z.Reshape(1, n))
	largest := atRisk.ReduceMax(1).Detach()
	return atRisk.Sub(largest.Unsqueeze(1)).Exp().Sum(1).Log().Add(largest.Sub(z.Reshape(n)))
}
