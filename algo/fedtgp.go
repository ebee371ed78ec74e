package algo

import (
	"math"

	"github.com/starling/starling/fl"
	"github.com/starling/starling/graph"
	"github.com/starling/starling/nn"
)

func init() { fl.Register("fedtgp", FedTGP{}) }

// FedTGP is [FedProto] with trainable global prototypes P, the outputs of a small network on the server. It trains
// them so that each client's mean features z of a class y are nearer to P[y] than to the others, by a margin δ:
//
//	loss = cross-entropy of the logits −(‖z − P[j]‖ + δ·[j = y])
//
// δ is the largest distance from a class's mean to its nearest neighbor's.
type FedTGP struct {
	LocalModel[nn.Weights]
	Lambda          *float64 `default:"10" range:"[0,inf)" doc:"Weight of the distance to the prototypes."`
	MarginThreshold *float64 `default:"100" range:"[0,inf)" doc:"Upper limit of the margin."`
	ServerEpochs    int      `default:"100" range:"[1,inf)" doc:"The server's passes over the class means in a round, in batches as train says."`
	ServerLR        float64  `yaml:"server_lr" range:"(0,inf)" doc:"Learning rate of the server's SGD; by default, that of train.optimizer."`
}

// A trainablePrototypes is the server's network, and the prototypes that it gave last.
type trainablePrototypes struct{ Generator, Prototypes nn.Weights }

// About describes the algorithm.
func (FedTGP) About() fl.About {
	return fl.About{
		Summary: "The server trains class prototypes with an adaptive margin, and clients predict by the nearest.",
		Paper:   "Zhang, Liu, Hua and Cao, AAAI 2024",
		Differences: "The margin is the largest distance between a class and its nearest neighbor, as in the authors' code, HtFLlib; the paper takes the largest between any two. " +
			"Class means are taken after training, as in the paper; HtFLlib takes them from the weights before it. " +
			"HtFLlib pools every encoder's features to one width; here they must have the same.",
		Needs:  fl.NeedsEncoder | fl.NeedsCrossEntropy | fl.NeedsEqualFeatures,
		Models: fl.UnequalModels,
	}
}

// SetDefaults gives the server the clients' learning rate.
func (a *FedTGP) SetDefaults(train fl.Train) {
	if a.ServerLR == 0 {
		a.ServerLR = train.Optimizer.Rates().LR
	}
}

func generatePrototypes(p nn.Params, classCount, width int) graph.Value {
	p = p.In("prototype_generator")
	embeddings := p.In("embed").Tensor("weight", nn.Init{StdDev: 1}, classCount, width)
	return nn.Linear(p.In("fc2"), nn.Linear(p.In("fc1"), embeddings, width).ReLU(), width)
}

// Init declares the server's network. No prototype is known until it has trained.
func (FedTGP) Init(s *fl.Server) trainablePrototypes {
	generator := s.Declare(func(p nn.Params, _, z graph.Value) { generatePrototypes(p, s.Schema().Classes, z.Dim(1)) })
	return trainablePrototypes{generator, FedProto{}.Init(s)}
}

// Start returns a copy of the initial weights, without the server's network.
func (FedTGP) Start(c *fl.Client) nn.Weights {
	return c.Copy(c.Initial().Without(c.Initial().Part("prototype_generator")))
}

// Send sends the prototypes.
func (FedTGP) Send(_ *fl.Server, state *trainablePrototypes, _ fl.ID) nn.Weights {
	return state.Prototypes
}

// Local trains the client's model, and reports its class means.
func (a FedTGP) Local(c *fl.Client, own *nn.Weights, prototypes nn.Weights) classReports {
	c.Loop(func(s *fl.Step) {
		p := s.Read(*own)
		z := s.Features(p)
		s.Minimize(s.Criterion(c.Net().Head(p, z)).Add(computePrototypeLoss(s, z, prototypes).Scale(*a.Lambda)), *own)
	})
	return measureClassFeatures(c, *own)
}

// Merge trains the server's network, and takes its outputs as the prototypes.
func (a FedTGP) Merge(s *fl.Server, state *trainablePrototypes, total classReports) {
	prototypes := state.Prototypes.Tensor("prototypes")
	classCount, width := prototypes.Shape[0], prototypes.Shape[1]
	margin := min(computeLargestGap(total, classCount), *a.MarginThreshold)
	s.Minimize(state.Generator, listClassMeans(total), a.ServerEpochs, a.ServerLR, func(p nn.Params, z, y graph.Value) graph.Value {
		distances := z.Unsqueeze(1).Sub(generatePrototypes(p, classCount, width)).Norm(2)
		return graph.CrossEntropy(distances.Add(y.OneHot(classCount).Scale(margin)).Neg(), y).Mean()
	})
	s.Loop(1, func(t *nn.Trace) {
		t.Write(prototypes.Data, generatePrototypes(t.Params(state.Generator, false), classCount, width))
	})
	state.Prototypes.Part("prototypes_known").Fill(1)
}

// computeLargestGap returns the largest distance from a class's mean over the clients to the nearest other class's.
// With one class, it is infinite.
func computeLargestGap(reports classReports, classCount int) (largest float64) {
	var centers []nn.Weights
	for class := range classCount {
		if center := averageClass(reports, class); center.Weight > 0 {
			centers = append(centers, center.Value)
		}
	}
	for i, center := range centers {
		gap := math.Inf(1)
		for j, other := range centers {
			if j != i {
				gap = min(gap, center.Distance(other))
			}
		}
		largest = max(largest, gap)
	}
	return largest
}

// Personal returns the client's weights with the latest prototypes.
func (FedTGP) Personal(_ *fl.Client, own *nn.Weights, prototypes nn.Weights) nn.Weights {
	return nn.Join(*own, prototypes)
}

// Forward predicts as [FedProto.Forward] does.
func (FedTGP) Forward(net nn.Network, p nn.Params, x graph.Value) graph.Value {
	return FedProto{}.Forward(net, p, x)
}
