package algo

import (
	"math"

	"github.com/starling/starling/fl"
	"github.com/starling/starling/nn"
)

// QFair is the server half of the q-FFL solvers, for embedding. They minimize Σ Fₖ^(q+1)/(q+1), so clients
// with a high loss count more. A client finds a loss ℓ and a direction g, and then
//
//	dₖ = ℓ^q·g      hₖ = q·ℓ^(q−1)·‖g‖² + ℓ^q/η      w ← w − Σdₖ/Σhₖ
//
// Sizes do not enter: the solvers are meant for sampling by size.
type QFair struct {
	Q *float64 `default:"1" range:"[0,inf)" doc:"Fairness exponent: a larger q gives more weight to clients with a high loss, and 0 weights all equally."`
}

// qReply holds dₖ as the step −ηg with the weight ℓ^q/η, so that Σdₖ/Σhₖ is a weighted mean times a scalar.
type qReply struct {
	Step       fl.Delta
	H          float64
	Statistics fl.Mean // of batch norm, which take the unweighted mean
}

const (
	qPaper       = "Li, Sanjabi, Beirami and Smith, ICLR 2020"
	qDifferences = "q defaults to 1, not fair_flearn's 0, and exactly the given rounds are run. "
)

// Init keeps no state.
func (QFair) Init(*fl.Server) fl.None { return fl.None{} }

// Send sends the global model.
func (QFair) Send(s *fl.Server, _ *fl.None, _ fl.ID) nn.Weights { return s.Model }

func (a QFair) newReply(c *fl.Client, loss float64, step nn.Weights) qReply {
	loss += 1e-10
	weight := math.Pow(loss, *a.Q) / c.LR()
	return qReply{
		Step:       fl.Delta{Value: step.Trainable(), Weight: weight},
		H:          weight * (1 + *a.Q*step.Dot(step)/(loss*c.LR())),
		Statistics: fl.Mean{Value: step.Filter(func(t nn.Spec) bool { return t.Role >= nn.Buffer }), Weight: 1},
	}
}

// Merge takes the q-FFL step.
func (QFair) Merge(s *fl.Server, _ *fl.None, total qReply) {
	s.Apply(nn.Join(total.Step.Value.Scale(total.Step.Weight/total.H), total.Statistics.Value))
}
