package algo

import (
	"github.com/starling/starling/fl"
	"github.com/starling/starling/nn"
)

func init() { fl.Register("fedrod", FedRoD{}) }

// FedRoD trains the global model on a class-balanced loss, and on top of it a second head h, which is the client's
// state. With n the client's class counts, and a bar for a constant,
//
//	loss = CE(head(z) + log n, y) + CE(h̄ead(z) + h(z̄), y)
type FedRoD struct{ fl.Averaging }

// About describes the algorithm.
func (FedRoD) About() fl.About {
	return fl.About{
		Summary: "A balanced global model, with a personalized head that adds to its outputs.",
		Paper:   "Chen and Chao, ICLR 2022",
		Differences: "As in PFLlib, the personalized head is linear and is applied to the latest global model; in the paper, on the client's " +
			"trained copy. The training loss is the balanced one.",
		Needs: fl.NeedsEncoder | fl.NeedsLinearHead | fl.NeedsCrossEntropy,
	}
}

// Start makes h a copy of the initial head.
func (FedRoD) Start(c *fl.Client) nn.Weights {
	return c.Copy(joinLinearHead(c.Constants(), c.Initial())).Rename("", "own.")
}

// Local trains the model and h with one optimizer.
func (a FedRoD) Local(c *fl.Client, h *nn.Weights, global nn.Weights) fl.Delta {
	w, counts := c.Copy(global), c.LabelCounts()
	all := nn.Join(w, *h)
	c.Loop(func(s *fl.Step) {
		p := s.Read(all)
		z := s.Features(p)
		generic := c.Net().Head(p, z)
		balanced := generic.Add(s.Load(counts, len(counts)).Log()) // an absent class gets −∞
		personal := generic.Detach().Add(c.Net().Head(p.In("own"), z.Detach()))
		s.Minimize(s.Criterion(balanced).Add(s.Criterion(personal)), all)
	})
	return a.Update(c, w, global)
}

// Personal adds h to the global head, which is the same as adding their outputs.
func (FedRoD) Personal(c *fl.Client, h *nn.Weights, global nn.Weights) nn.Weights {
	return nn.Join(global, c.Copy(joinLinearHead(c.Constants(), global)).Add(h.Rename("own.", "")))
}
