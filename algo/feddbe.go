package algo

import (
	"github.com/starling/starling/fl"
	"github.com/starling/starling/graph"
	"github.com/starling/starling/nn"
)

func init() { fl.Register("feddbe", FedDBE{}) }

// FedDBE removes each client's bias from the features. A client keeps an offset o, and its running mean m of the
// features is regularized toward a consensus m*, which the server computes in a warm-up round on all clients:
//
//	m ← (1 − μ)·m + μ·mean z      loss = loss(head(z + o)) + κ/2·mean (m − m*)²
type FedDBE struct {
	fl.Averaging
	Kappa *float64 `default:"50" range:"[0,inf)" doc:"Coefficient of the mean regularization."`
	Mu    float64  `default:"1" range:"(0,1]" doc:"Weight of each batch in the running mean."`
}

type (
	dbeDown struct{ Model, Consensus nn.Weights }
	dbeUp   struct {
		Update fl.Delta
		Mean   fl.Mean // in the warm-up
	}
)

// About describes the algorithm.
func (FedDBE) About() fl.About {
	return fl.About{
		Summary:     "A personalized offset absorbs each client's feature bias, and its mean feature is regularized toward a consensus.",
		Paper:       "Zhang et al., NeurIPS 2023",
		Differences: "kappa defaults to the paper's 50 for the CNN; PFLlib's 0 turns the penalty off.",
		Needs:       fl.NeedsEncoder | fl.NeedsLinearHead,
		Warmup:      true,
	}
}

// newFeatureVector returns a vector of zeros as long as the encoder's output.
func newFeatureVector(name string, constants, model nn.Weights) nn.Weights {
	return nn.New(name, nil, joinLinearHead(constants, model).Tensors()[0].Shape[1])
}

// Init leaves the consensus to the warm-up.
func (FedDBE) Init(s *fl.Server) nn.Weights { return newFeatureVector("mean", s.Constants(), s.Model) }

// Start initializes the offset to zero.
func (FedDBE) Start(c *fl.Client) nn.Weights {
	return newFeatureVector("offset", c.Constants(), c.Initial())
}

// Send sends the model and the consensus.
func (FedDBE) Send(s *fl.Server, consensus *nn.Weights, _ fl.ID) dbeDown {
	return dbeDown{s.Model, *consensus}
}

// Local trains. In the warm-up it uses the unregularized loss, and reports only m.
func (a FedDBE) Local(c *fl.Client, offset *nn.Weights, in dbeDown) dbeUp {
	w, running := c.Copy(in.Model), c.Zeros(in.Consensus)
	track := func(s *fl.Step, z graph.Value) graph.Value {
		m := s.Read(running).Map(func(old graph.Value) graph.Value { return old.Lerp(z.Mean(0), s.Scalar(a.Mu)) })
		s.Set(running, m)
		return m.Get("mean")
	}
	if c.Round() == 0 {
		c.Loop(func(s *fl.Step) {
			p := s.Read(w)
			z := s.Features(p)
			track(s, z)
			s.Minimize(s.Criterion(c.Net().Head(p, z)), w)
		})
		return dbeUp{Mean: fl.Mean{Value: running, Weight: float64(c.Size())}}
	}
	all := nn.Join(w, *offset)
	c.Loop(func(s *fl.Step) {
		p := s.Read(all)
		z := s.Features(p)
		penalty := track(s, z).Sub(s.Read(in.Consensus).Get("mean")).Square().Mean()
		s.Minimize(s.Criterion(c.Net().Head(p, z.Add(p.Get("offset")))).Add(penalty.Scale(*a.Kappa/2)), all)
	})
	return dbeUp{Update: a.Update(c, w, in.Model)}
}

// Merge takes the consensus from the warm-up, and the update from any other round.
func (FedDBE) Merge(s *fl.Server, consensus *nn.Weights, total dbeUp) {
	consensus.Set(total.Mean.Value)
	s.Apply(total.Update.Value)
}

// Personal folds the offset into the head's bias.
func (FedDBE) Personal(c *fl.Client, offset *nn.Weights, in dbeDown) nn.Weights {
	head, o := c.Copy(joinLinearHead(c.Constants(), in.Model)), offset.Tensor("offset").Data
	weight, bias := head.Tensors()[0].Data, head.Tensors()[1].Data
	for i, w := range weight {
		bias[i/len(o)] += w * o[i%len(o)]
	}
	return nn.Join(in.Model, head)
}
