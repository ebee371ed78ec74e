package algo

import (
	"slices"

	"gonum.org/v1/gonum/stat"

	"github.com/starling/starling/data"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/graph"
	"github.com/starling/starling/nn"
)

func init() { fl.Register("fedala", FedALA{}) }

// FedALA is adaptive local aggregation. In the top layers, a client starts not from w but from u = v + G·(w − v),
// where v is its last weights and G are gates that it learns, element by element:
//
//	G ← clamp(G − eta·∇f(u)·(w − v), 0, 1)
type FedALA struct {
	fl.Averaging
	Eta       float64  `default:"1" range:"(0,inf)" doc:"Learning rate of the gates."`
	Layers    int      `default:"1" range:"[1,inf)" doc:"Number of top layers that have gates."`
	Fraction  float64  `default:"0.8" range:"(0,1]" doc:"Fraction of a client's examples that the gates learn from."`
	Threshold *float64 `default:"0.1" range:"[0,inf)" doc:"The initial training of the gates stops once the standard deviation of recent losses is below this."`
	Window    int      `default:"10" range:"[1,inf)" doc:"Number of recent losses that threshold applies to."`
	MaxPasses int      `default:"100" range:"[1,inf)" doc:"Maximum number of epochs in the initial training of the gates. Later rounds run one."`
}

type alaState struct{ V, Gates nn.Weights } // each is empty until its first use

// About describes the algorithm.
func (FedALA) About() fl.About {
	return fl.About{
		Summary: "Each client learns how much of the global model to take into its top layers.",
		Paper:   "Zhang et al., AAAI 2023",
		Differences: "Only the cohort interpolates, as in the paper; in PFLlib every client does, every round. layers counts layers, " +
			"where PFLlib's layer_idx counts tensors, and the initial training of the gates has an epoch limit.",
		Needs: fl.NeedsNativeEngine | fl.NeedsExamples,
	}
}

// Init warns if Layers exceeds the model's layer count.
func (a FedALA) Init(s *fl.Server) fl.None {
	if fewer := (FedALA{Layers: a.Layers - 1}); fewer.selectTopLayers(s.Model).Len() == a.selectTopLayers(s.Model).Len() {
		s.Warn("algorithm.layers is more than the model has, so all of them get gates")
	}
	return fl.None{}
}

// Local trains from the interpolated weights u, and keeps the result's top layers.
func (a FedALA) Local(c *fl.Client, state *alaState, global nn.Weights) fl.Delta {
	w := a.Personal(c, state, global)
	c.Fit(w)
	state.V = c.Copy(a.selectTopLayers(w))
	return a.Update(c, w, global)
}

// Personal learns the gates, and returns the weights u that the client would start from now.
func (a FedALA) Personal(c *fl.Client, state *alaState, global nn.Weights) nn.Weights {
	w := c.Copy(global)
	if state.V.Empty() {
		return w
	}
	passes := 1
	if state.Gates.Empty() {
		state.Gates, passes = c.Copy(state.V).Fill(1), a.MaxPasses
	}
	all := c.Data(data.Train)
	n := max(int(a.Fraction*float64(all.Len())), min(all.Len(), 1))
	from := c.Rand().IntN(all.Len() - n + 1)
	learner := c.Uncounted().WithEpochs(1).WithData(data.Slice(all, from, from+n))

	var losses []float64
	for last := []float32{0}; len(losses) < passes && !a.hasConverged(losses); losses = append(losses, float64(last[0])) {
		learner.Loop(func(s *fl.Step) {
			shared, v, gates := s.Read(global), s.Read(state.V), s.Read(state.Gates)
			difference := s.Read(a.selectTopLayers(global)).Sub(v)
			u := v.Add(gates.Mul(difference))
			loss := s.Loss(shared.With(u))
			gates = gates.AddScaled(-a.Eta, nn.Grad(loss, u).Mul(difference)).Map(func(g graph.Value) graph.Value { return g.Clamp(0, 1) })
			s.Set(state.Gates, gates)
			s.Set(w, v.Add(gates.Mul(difference)))
			s.Store(last, loss)
		})
	}
	return w
}

func (a FedALA) hasConverged(losses []float64) bool {
	return len(losses) > a.Window && stat.PopStdDev(losses[len(losses)-a.Window:], nil) < *a.Threshold
}

// selectTopLayers returns the trained tensors of the last layers.
func (a FedALA) selectTopLayers(w nn.Weights) nn.Weights {
	var layers []string
	for _, t := range w.Trainable().Tensors() {
		layers = append(layers, t.Layer())
	}
	layers = slices.Compact(layers)
	layers = layers[max(len(layers)-a.Layers, 0):]
	return w.Trainable().Filter(func(t nn.Spec) bool { return slices.Contains(layers, t.Layer()) })
}
