package algo

import (
	"github.com/starling/starling/fl"
	"github.com/starling/starling/graph"
	"github.com/starling/starling/nn"
)

// Partial is FedAvg on a part of the model, for embedding. The embedding algorithm's Init reduces the global model to
// that part, and its Start returns the rest, which is the client's state.
type Partial struct{ fl.Averaging }

// Local trains the two parts together, and sends the update of the shared one.
func (a Partial) Local(c *fl.Client, private *nn.Weights, global nn.Weights) fl.Delta {
	w := c.Copy(global)
	c.Fit(nn.Join(w, *private))
	return a.Update(c, w, global)
}

// Personal joins the latest shared part with the client's.
func (Partial) Personal(_ *fl.Client, private *nn.Weights, global nn.Weights) nn.Weights {
	return nn.Join(global, *private)
}

// LocalModel is embedded in an algorithm whose clients keep a whole model as their state, and receive messages of type D.
type LocalModel[D any] struct{}

// Start returns a copy of the initial weights.
func (LocalModel[D]) Start(c *fl.Client) nn.Weights { return c.Copy(c.Initial()) }

// Personal returns the client's model.
func (LocalModel[D]) Personal(_ *fl.Client, model *nn.Weights, _ D) nn.Weights { return *model }

// joinLinearHead returns a view of the weight and then the bias of a linear head. If one of them is frozen, it is among
// the constants and not in model.
func joinLinearHead(constants, model nn.Weights) nn.Weights {
	frozen, trained := constants.Head(), model.Head()
	if frozen.Len() > trained.Len() || frozen.Len() == trained.Len() && len(frozen.Tensors()[0].Shape) == 2 {
		return nn.Join(frozen, trained)
	}
	return nn.Join(trained, frozen)
}

// classMeans averages a vector by class over all examples of a training loop, each under the weights of its own step.
type classMeans struct{ sums, counts []float32 }

// add traces the sums of v, [batch, width].
func (m *classMeans) add(s *fl.Step, v graph.Value, classes int) {
	m.sums, m.counts = make([]float32, classes*v.Dim(1)), make([]float32, classes)
	s.Store(m.sums, s.Load(m.sums, classes, v.Dim(1)).Add(s.Y.OneHot(classes).Transpose().MatMul(v)))
	s.CountClasses(m.counts)
}

// computeMeans returns each class's mean with the weight 1, or nothing for a class that did not occur.
func (m *classMeans) computeMeans() []fl.Mean {
	means := make([]fl.Mean, len(m.counts))
	for class, n := range m.counts {
		if width := len(m.sums) / len(m.counts); n > 0 {
			means[class] = fl.Mean{Value: nn.New("row", m.sums[class*width:][:width], width).Scale(1 / float64(n)), Weight: 1}
		}
	}
	return means
}
