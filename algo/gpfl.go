package algo

import (
	"github.com/starling/starling/data"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/graph"
	"github.com/starling/starling/nn"
)

func init() { fl.Register("gpfl", GPFL{}) }

// GPFL learns global and personalized features jointly. A shared conditional valve V scales and shifts the features z.
// Under the generic condition g they are aligned with a shared table C of class embeddings; under the client's
// condition p they feed its private head:
//
//	loss = CE(head(V(z, p)), y) + CE(cos(V(z, g), C), y) + λ·‖V(z, g) − Ĉ[y]‖      Ĉ is C as received
type GPFL struct {
	Variant   string       `default:"official" oneof:"official flgo" doc:"The implementation to reproduce: the authors' or FLGo's."`
	Lambda    *float64     `default:"0.01" range:"[0,inf)" doc:"Weight of the distance to the class embeddings."`
	Mu        *float64     `range:"[0,inf)" doc:"Weight decay of the valve and the embeddings; by default 0.1, or 0.01 for flgo."`
	Weighting fl.Weighting `default:"examples" oneof:"examples uniform sqrt" doc:"A client's weight in the mean."`
}

const gpflTable = "embedding.weight"

// Conditions come from the table that a client held before the last average: its own, if it trained in that
// round, and otherwise the one that the round began with.
type (
	gpflTableAt struct {
		Table []float32
		Round int
	}
	gpflState struct {
		Own  nn.Weights // the head; for flgo, everything
		Last gpflTableAt
	}
	gpflDown struct {
		Model nn.Weights
		Last  gpflTableAt
	}
)

// About describes the algorithm.
func (GPFL) About() fl.About {
	return fl.About{
		Summary: "A conditional valve splits features into a global route and a personalized route.",
		Paper:   "Zhang et al., ICCV 2023",
		Differences: "official follows the code that produced the published results: conditions come from the table before averaging, " +
			"are zero at first, and p is not divided by the number of classes. lambda and mu default to its run script's values. " +
			"flgo follows FLGo, whose head and table never train, but with a true weighted mean and the train section as given.",
		Needs: fl.NeedsEncoder | fl.NeedsCrossEntropy,
	}
}

// Validate fills in the variant's mu.
func (a *GPFL) Validate() error {
	if a.Mu == nil {
		a.Mu = new(map[string]float64{"official": 0.1, "flgo": 0.01}[a.Variant])
	}
	return nil
}

// Init adds the valve and the table to what is shared.
func (a GPFL) Init(s *fl.Server) gpflTableAt {
	added := s.Declare(func(p nn.Params, _, z graph.Value) {
		a.valve(p, z, p.Tensor(gpflTable, nn.Init{StdDev: 1}, s.Schema().Classes, z.Dim(1)).Mean(0))
	})
	if s.Model = nn.Join(s.Model, added); a.Variant == "official" {
		s.Model = s.Model.Without(s.Model.Head())
	}
	return gpflTableAt{Table: make([]float32, added.Part(gpflTable).Len())}
}

// Start returns a copy of the initial weights of what it keeps.
func (a GPFL) Start(c *fl.Client) gpflState {
	own := c.Initial()
	if a.Variant == "official" {
		own = own.Head()
	}
	return gpflState{Own: c.Copy(own), Last: gpflTableAt{Round: -1}}
}

// Send sends the shared tensors, and the table that the last round began with.
func (GPFL) Send(s *fl.Server, last *gpflTableAt, _ fl.ID) gpflDown { return gpflDown{s.Model, *last} }

// Local trains everything in one step.
func (a GPFL) Local(c *fl.Client, state *gpflState, in gpflDown) fl.Delta {
	if a.Variant == "flgo" {
		return a.localFLGo(c, state, in.Model)
	}
	w, conditions := c.Copy(in.Model), state.computeConditions(c, in)
	all := nn.Join(w, state.Own)
	c.WithDecay(*a.Mu, "valve", gpflTable).Loop(func(s *fl.Step) {
		p := s.Read(all)
		z := s.Features(p)
		both := a.valve(p, z, s.Load(conditions, 2, 1, z.Dim(1)))
		generic, personal := both.Slice(0, 0, 1).Reshape(z.Shape()...), both.Slice(0, 1, 2).Reshape(z.Shape()...)
		distance := generic.Sub(s.Frozen(in.Model.Part(gpflTable)).Get(gpflTable).Gather(s.Y)).Norm()
		s.Minimize(graph.Add(s.Criterion(c.Net().Head(p, personal)), computeAngleLoss(generic, p.Get(gpflTable), s.Y), distance.Scale(*a.Lambda)), all)
	})
	state.Last = gpflTableAt{w.Tensor(gpflTable).Values(), c.Round()}
	return fl.Delta{Value: w.Sub(in.Model), Weight: a.Weighting.Of(c.Size())}
}

// Merge averages the shared tensors.
func (GPFL) Merge(s *fl.Server, last *gpflTableAt, total fl.Delta) {
	*last = gpflTableAt{s.Model.Tensor(gpflTable).Values(), s.Round()}
	s.Apply(total.Value)
}

// Personal returns the latest shared tensors with the client's head and its condition p.
func (a GPFL) Personal(c *fl.Client, state *gpflState, in gpflDown) nn.Weights {
	table := in.Model.Tensor(gpflTable)
	width := table.Shape[1]
	condition := averageRows(table.Data, width, nil)
	if a.Variant == "official" {
		condition = state.computeConditions(c, in)[width:]
	}
	return nn.Join(in.Model, state.Own, nn.New("condition", condition, width).Freeze())
}

// Forward predicts by the personalized route.
func (a GPFL) Forward(net nn.Network, p nn.Params, x graph.Value) graph.Value {
	if a.Variant == "flgo" {
		return net.Head(p, a.valve(p, net.Encoder(p, x), p.Get(gpflTable).Mean(0)))
	}
	return net.Head(p, a.valve(p, net.Encoder(p, x), p.Get("condition")))
}

// valve returns ReLU((1 + γ)·z + β), where γ and β are made from the condition.
func (a GPFL) valve(p nn.Params, z, condition graph.Value) graph.Value {
	if a.Variant == "flgo" {
		condition = graph.Concat(1, z, condition.Broadcast(z.Shape()...))
	}
	generate := func(p nn.Params) graph.Value {
		return nn.LayerNorm(p.In("norm"), nn.Linear(p.In("fc"), condition, z.Dim(1)).ReLU())
	}
	return generate(p.In("valve.gamma")).Shift(1).Mul(z).Add(generate(p.In("valve.beta"))).ReLU()
}

// computeAngleLoss returns the cross-entropy whose logits are the cosines with the rows of the table.
func computeAngleLoss(z, table, y graph.Value) graph.Value {
	return graph.CrossEntropy(nn.Normalize(z, 1e-12).MatMul(nn.Normalize(table, 1e-12).Transpose()), y).Mean()
}

// computeConditions returns g, the table's mean row, and then p, its mean row weighted by the client's label distribution.
func (state *gpflState) computeConditions(c *fl.Client, in gpflDown) []float32 {
	table := in.Last.Table
	if state.Last.Round == in.Last.Round {
		table = state.Last.Table
	}
	width := len(table) / c.Schema().Classes
	var counts []float32
	if c.Data(data.Train).Len() > 0 {
		counts = c.LabelCounts()
	}
	return append(averageRows(table, width, nil), averageRows(table, width, counts)...)
}

// averageRows averages the rows of a table, under the given weights if there are any.
func averageRows(table []float32, width int, weights []float32) []float32 {
	rows := make([]fl.Delta, len(table)/width)
	for i := range rows {
		if rows[i] = (fl.Delta{Value: nn.New("row", table[i*width:][:width], width), Weight: 1}); weights != nil {
			rows[i].Weight = float64(weights[i])
		}
	}
	return fl.Average(rows...).Value.Tensor("row").Data
}

// localFLGo is GPFL's client as FLGo implements it. The valve also reads the features, both conditions are the table's
// mean row, and only the encoder and the valve train, on
//
//	loss = CE(head(v), y) + CE(cos(v, C), y) + λ·mean ‖v − C[y]‖² + μ·Σ over the valve's tensors of ‖θ‖
func (a GPFL) localFLGo(c *fl.Client, state *gpflState, global nn.Weights) fl.Delta {
	w := state.Own.Set(global)
	fixed := nn.Join(w.Head(), w.Part(gpflTable))
	trained := nn.Join(w, fixed.Freeze())
	c.Loop(func(s *fl.Step) {
		p := s.Read(trained)
		table := p.Get(gpflTable)
		v := a.valve(p, s.Features(p), table.Mean(0))
		distance := v.Sub(table.Gather(s.Y)).Square().Sum(1).Mean()
		norms := p.Part("valve").Sum(func(theta graph.Value) graph.Value { return theta.Norm() })
		s.Minimize(graph.Add(s.Criterion(c.Net().Head(p, v)), computeAngleLoss(v, table, s.Y), distance.Scale(*a.Lambda), norms.Scale(*a.Mu)), trained)
	})
	return fl.Delta{Value: c.Copy(w.Without(fixed)).Sub(global), Weight: a.Weighting.Of(c.Size())}
}
