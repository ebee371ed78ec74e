package algo

import (
	"slices"

	"github.com/starling/starling/fl"
	"github.com/starling/starling/nn"
)

func init() { fl.Register("fedbabu", FedBABU{}) }

// FedBABU trains only the encoder, with the head frozen at its initial weights. Clients fine-tune the whole model
// before evaluation.
type FedBABU struct {
	fl.Averaging
	FineTuneEpochs *int `default:"10" range:"[0,inf)" doc:"Epochs of fine-tuning that produce the personalized model at every evaluation."`
}

// About describes the algorithm.
func (FedBABU) About() fl.About {
	return fl.About{
		Summary:     "The head stays frozen in federated training, and clients fine-tune afterwards.",
		Paper:       "Oh, Kim and Yun, ICLR 2022",
		Differences: "Fine-tuning starts from the last average, as in the paper; in PFLlib, from the last encoder that the client held.",
		Needs:       fl.NeedsSplitModel,
	}
}

// Send omits the head, which clients have from the initial weights, unless [fl.Sim.SetShared] has replaced it.
func (FedBABU) Send(s *fl.Server, _ *fl.None, _ fl.ID) nn.Weights {
	head := s.Model.Head()
	isEqual := func(a, b nn.Tensor) bool { return slices.Equal(a.Data, b.Data) }
	if slices.EqualFunc(head.Tensors(), s.Initial().Head().Tensors(), isEqual) {
		return s.Model.Without(head)
	}
	return s.Model
}

// Local trains the encoder.
func (a FedBABU) Local(c *fl.Client, _ *fl.None, global nn.Weights) fl.Delta {
	w := c.Copy(global.Encoder())
	c.Fit(nn.Join(w, c.Copy(nn.Join(c.Initial(), global).Head()).Freeze()))
	return a.Update(c, w, global)
}

// Personal fine-tunes a copy of the global model.
func (a FedBABU) Personal(c *fl.Client, _ *fl.None, global nn.Weights) nn.Weights {
	w := c.Copy(nn.Join(c.Initial(), global))
	c.WithEpochs(*a.FineTuneEpochs).Fit(w)
	return w
}
