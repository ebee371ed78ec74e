package algo

import (
	"github.com/starling/starling/fl"
	"github.com/starling/starling/graph"
	"github.com/starling/starling/nn"
)

func init() { fl.Register("fedcp", FedCP{}) }

// FedCP learns a policy that divides each feature between the client's head and a shared one. With v the sum of
// the rows of the client's head, normalized to unit length,
//
//	[s₁, s₂] = ReLU(norm(fc(z·v)))      r = sigmoid(s₁ − s₂)      output = head(r·z) + shared_head((1 − r)·z)
//
// The loss adds λ times the squared maximum mean discrepancy between z and the global encoder's features.
type FedCP struct {
	FedPer
	Lambda *float64 `default:"1" range:"[0,inf)" doc:"Weight of the discrepancy between local and global features."`
}

// About describes the algorithm.
func (FedCP) About() fl.About {
	return fl.About{
		Summary: "A learned policy routes each feature to a personalized head or a global head.",
		Paper:   "Zhang et al., KDD 2023",
		Differences: "As in the paper, the policy is a plain softmax, and every client has v and the latest shared tensors. " +
			"PFLlib adds Gumbel noise, also in evaluation.",
		Needs: fl.NeedsEncoder | fl.NeedsLinearHead,
	}
}

// Init shares the encoder, the policy and a copy of the head.
func (FedCP) Init(s *fl.Server) fl.None {
	policy := s.Declare(func(p nn.Params, _, z graph.Value) { applyPolicy(p, z) })
	s.Model = nn.Join(s.Model.Encoder(), policy, asSharedHead(joinLinearHead(s.Constants(), s.Model)))
	return fl.None{}
}

// Local trains all but the shared head, and replaces that by its mean with the client's head.
func (a FedCP) Local(c *fl.Client, head *nn.Weights, global nn.Weights) fl.Delta {
	wholeHead := joinLinearHead(c.Constants(), *head)
	w, before := c.Copy(global), c.Copy(wholeHead)
	all := nn.Join(w, w.Part("shared_head").Freeze(), *head)
	c.Loop(func(s *fl.Step) {
		p := s.Read(all)
		z := s.Features(p)
		loss := s.Criterion(routeFeatures(c.Net(), p, s.Frozen(before), z))
		s.Minimize(loss.Add(computeSquaredMMD(z, s.Features(s.Frozen(global))).Scale(*a.Lambda)), all)
	})
	w.Lerp(asSharedHead(wholeHead), 0.5)
	return a.Update(c, w, global)
}

// Personal joins the global tensors with the client's head, whose weight Forward reads even if it is frozen.
func (FedCP) Personal(c *fl.Client, head *nn.Weights, global nn.Weights) nn.Weights {
	return nn.Join(global, joinLinearHead(c.Constants(), *head))
}

// Forward predicts with v from the client's current head.
func (FedCP) Forward(net nn.Network, p nn.Params, x graph.Value) graph.Value {
	return routeFeatures(net, p, p.Detach(), net.Encoder(p, x))
}

func routeFeatures(net nn.Network, p, context nn.Params, z graph.Value) graph.Value {
	weight := context.Get(context.Head().Names()[0])
	own := applyPolicy(p, z.Mul(nn.Normalize(weight.Sum(0), 1e-12))).Mul(z)
	return net.Head(p, own).Add(nn.Linear(p.In("shared_head"), z.Sub(own), weight.Dim(0)))
}

// applyPolicy returns r, the fraction of each feature that goes to the client's head.
func applyPolicy(p nn.Params, x graph.Value) graph.Value {
	d := x.Dim(1)
	scores := nn.LayerNorm(p.In("policy.norm"), nn.Linear(p.In("policy.fc"), x, 2*d)).ReLU()
	return scores.Slice(1, 0, d).Sub(scores.Slice(1, d, 2*d)).Sigmoid()
}

func asSharedHead(head nn.Weights) nn.Weights {
	t := head.Tensors()
	return head.Rename(t[0].Name, "shared_head.weight").Rename(t[1].Name, "shared_head.bias")
}

// computeSquaredMMD returns the biased estimate of the squared MMD, under a sum of four Gaussian kernels.
func computeSquaredMMD(a, b graph.Value) graph.Value {
	kernel := func(u, v graph.Value) graph.Value {
		squares := u.Square().Sum(1).Unsqueeze(1).Add(v.Square().Sum(1)).Sub(u.MatMul(v.Transpose()).Scale(2))
		var terms []graph.Value
		for _, sigma := range []float64{10, 15, 20, 50} {
			terms = append(terms, squares.Scale(-0.5/sigma).Exp())
		}
		return graph.Add(terms...).Mean()
	}
	return kernel(a, a).Add(kernel(b, b)).Sub(kernel(a, b).Scale(2))
}
