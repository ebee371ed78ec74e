package algo

import (
	"github.com/starling/starling/fl"
	"github.com/starling/starling/nn"
)

func init() { fl.Register("ffa-lora", FFALoRA{}) }

// FFALoRA is federated freeze-A LoRA. Each adapter's A keeps its initial value, so the mean of the clients' B gives the
// mean of their products B·A exactly.
type FFALoRA struct{ fl.Averaging }

// About describes the algorithm.
func (FFALoRA) About() fl.About {
	return fl.About{
		Summary: "LoRA with A frozen: clients train and send only B.",
		Paper:   "Sun, Li, Li and Ding, ICLR 2024",
		Differences: "A starts as in PEFT, from a uniform distribution, and is not counted as download, since the seed determines it. " +
			"A classifier's head is trained and averaged too, unless model.frozen lists it.",
		Needs: fl.NeedsAdapters,
	}
}

// Init freezes A in the global model.
func (FFALoRA) Init(s *fl.Server) fl.None {
	s.Model = nn.Join(s.Model, selectFactors(s.Net(), s.Model, nn.Adapter.A).Freeze())
	return fl.None{}
}

// Send sends all but A.
func (FFALoRA) Send(s *fl.Server, _ *fl.None, _ fl.ID) splitModel {
	frozen := selectFactors(s.Net(), s.Model, nn.Adapter.A)
	return splitModel{s.Model.Without(frozen), fl.Cached{Value: frozen}}
}

// Local trains a copy of what was sent.
func (a FFALoRA) Local(c *fl.Client, _ *fl.None, in splitModel) fl.Delta {
	return a.Update(c, in.fit(c), in.Trained)
}
