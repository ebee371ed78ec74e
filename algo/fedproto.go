package algo

import (
	"github.com/starling/starling/fl"
	"github.com/starling/starling/graph"
	"github.com/starling/starling/nn"
)

func init() { fl.Register("fedproto", FedProto{}) }

// FedProto shares no weights, only a prototype P for each class: the mean of its features. A client keeps its whole
// model, adds λ·mean (z − P[y])² to its loss, and predicts the class of the nearest prototype.
type FedProto struct {
	LocalModel[nn.Weights]
	Lambda    *float64     `default:"1" range:"[0,inf)" doc:"Weight of the distance to the prototypes."`
	Weighting fl.Weighting `default:"uniform" oneof:"uniform examples" doc:"A client's weight in a prototype: 1, or its examples of the class."`
}

// About describes the algorithm.
func (FedProto) About() fl.About {
	return fl.About{
		Summary: "Clients share only the mean features of each class, and predict by the nearest.",
		Paper:   "Tan et al., AAAI 2022",
		Differences: "The default is PFLlib's unweighted mean over clients; weighting: examples is the paper. A class that no client reports " +
			"keeps its prototype, where PFLlib loses it.",
		Needs:  fl.NeedsEncoder | fl.NeedsCrossEntropy | fl.NeedsEqualFeatures,
		Models: fl.UnequalModels,
	}
}

// Init starts with no prototype known, and no global model.
func (FedProto) Init(s *fl.Server) nn.Weights {
	s.Model = nn.Weights{}
	return newPrototypes(s)
}

func newPrototypes(s *fl.Server) (prototypes nn.Weights) {
	s.Declare(func(_ nn.Params, _, z graph.Value) {
		classes := s.Schema().Classes
		prototypes = nn.Join(nn.New("prototypes", nil, classes, z.Dim(1)), nn.New("prototypes_known", nil, classes))
	})
	return prototypes.Freeze()
}

// Send sends the prototypes.
func (FedProto) Send(_ *fl.Server, prototypes *nn.Weights, _ fl.ID) nn.Weights { return *prototypes }

// Local trains the client's model, and reports its class means.
func (a FedProto) Local(c *fl.Client, own *nn.Weights, prototypes nn.Weights) []fl.Mean {
	var seen classMeans
	c.Loop(func(s *fl.Step) {
		p := s.Read(*own)
		z := s.Features(p)
		seen.add(s, z, c.Schema().Classes)
		s.Minimize(s.Criterion(c.Net().Head(p, z)).Add(computePrototypeLoss(s, z, prototypes).Scale(*a.Lambda)), *own)
	})
	means := seen.computeMeans()
	if a.Weighting == "examples" {
		for class, n := range c.LabelCounts() {
			means[class].Weight *= float64(n)
		}
	}
	return means
}

// computePrototypeLoss returns the mean squared difference of z from its labels' prototypes. An unknown one adds 0.
func computePrototypeLoss(s *fl.Step, z graph.Value, prototypes nn.Weights) graph.Value {
	shared := s.Read(prototypes)
	return z.Sub(shared.Get("prototypes").Gather(s.Y)).Square().Mean(1).Mul(shared.Get("prototypes_known").Gather(s.Y)).Mean()
}

// Merge replaces the prototype of each class that was reported.
func (FedProto) Merge(_ *fl.Server, prototypes *nn.Weights, total []fl.Mean) {
	for class, mean := range total {
		if mean.Weight > 0 {
			copy(prototypes.Tensor("prototypes").Data[class*mean.Value.Len():], mean.Value.Tensor("row").Data)
			prototypes.Tensor("prototypes_known").Data[class] = 1
		}
	}
}

// Personal returns the client's weights with the latest prototypes.
func (FedProto) Personal(_ *fl.Client, own *nn.Weights, prototypes nn.Weights) nn.Weights {
	return nn.Join(*own, prototypes)
}

// Forward returns the negative distance to each prototype as logits, and −10⁴ for a class that has none.
func (FedProto) Forward(net nn.Network, p nn.Params, x graph.Value) graph.Value {
	distance := net.Encoder(p, x).Unsqueeze(1).Sub(p.Get("prototypes")).Square().Mean(2)
	return graph.Where(p.Get("prototypes_known"), distance, x.Graph().Scalar(1e4)).Neg()
}
