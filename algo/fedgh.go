package algo

import (
	"github.com/starling/starling/fl"
	"github.com/starling/starling/graph"
	"github.com/starling/starling/nn"
)

func init() { fl.Register("fedgh", FedGH{}) }

// FedGH keeps one linear head on the server. A client replaces its own head by that, trains its whole model, and sends
// the mean features of each of its classes. The server trains the head to classify those means.
type FedGH struct {
	LocalModel[nn.Weights]
	ServerLR     float64 `yaml:"server_lr" default:"0.01" range:"(0,inf)" doc:"Learning rate of the server's SGD on the head."`
	ServerEpochs int     `default:"1" range:"[1,inf)" doc:"The server's passes over the class means in a round, in batches as train says."`
}

// About describes the algorithm.
func (FedGH) About() fl.About {
	return fl.About{
		Summary: "The server trains a shared head on the clients' mean features of each class.",
		Paper:   "Yi et al., ACM MM 2023",
		Differences: "As in HtFLlib, the server trains on batches of class means, where the paper takes one step for each client. " +
			"The head starts as that of the largest model, where HtFLlib takes the first client's.",
		Needs:  fl.NeedsEncoder | fl.NeedsLinearHead | fl.NeedsCrossEntropy | fl.NeedsEqualFeatures,
		Models: fl.UnequalModels,
	}
}

// Init returns the head, as the tensors weight and bias, and removes the global model.
func (FedGH) Init(s *fl.Server) nn.Weights {
	for _, m := range s.ListModels() {
		if frozen := m.Constants.Head(); !frozen.Empty() {
			s.Refuse("algorithm", "fedgh trains the whole head, but %v is frozen", frozen)
		}
	}
	head := s.Model.Head().Tensors()
	s.Model = nn.Weights{}
	return nn.Join(nn.New("weight", head[0].Data, head[0].Shape...), nn.New("bias", head[1].Data, head[1].Shape...))
}

// Send sends the head.
func (FedGH) Send(_ *fl.Server, head *nn.Weights, _ fl.ID) nn.Weights { return *head }

// Local trains the client's model from the server's head, and reports its class means.
func (a FedGH) Local(c *fl.Client, own *nn.Weights, head nn.Weights) classReports {
	c.Fit(a.Personal(c, own, head))
	return measureClassFeatures(c, *own)
}

// Merge trains the head.
func (a FedGH) Merge(s *fl.Server, head *nn.Weights, total classReports) {
	s.Minimize(*head, listClassMeans(total), a.ServerEpochs, a.ServerLR, func(p nn.Params, z, y graph.Value) graph.Value {
		return graph.CrossEntropy(nn.Linear(p, z, s.Schema().Classes), y).Mean()
	})
}

// Personal replaces the client's head by the server's, and returns its model.
func (FedGH) Personal(c *fl.Client, own *nn.Weights, head nn.Weights) nn.Weights {
	names := c.Initial().Head().Tensors() // which differ between models
	return own.Set(head.Part("weight").Rename("weight", names[0].Name)).Set(head.Part("bias").Rename("bias", names[1].Name))
}
