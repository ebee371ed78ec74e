package algo

import (
	"cmp"

	"gonum.org/v1/gonum/floats"

	"github.com/starling/starling/fl"
	"github.com/starling/starling/nn"
)

func init() { fl.Register("fedpac", FedPAC{}) }

// FedPAC is FedRep with FedProto's penalty in the encoder's phase, and with heads that the server combines. From the
// received encoder's features z on its n examples, a client computes h, whose row c is the sum of z in class c over n,
// and v = (mean ‖z‖² − ‖h‖²)/n. Client i gets the mean of the cohort's heads under the weights α that minimize
//
//	Σ vⱼ·αⱼ² + ‖hᵢ − Σ αⱼ·hⱼ‖²      α ≥ 0, Σ αⱼ = 1
type FedPAC struct {
	FedRep
	Lambda *float64 `default:"1" range:"[0,inf)" doc:"Weight of the distance to the prototypes."`
	HeadLR float64  `yaml:"head_lr" range:"(0,inf)" doc:"Learning rate of the head's phase; by default the optimizer's."`
}

type (
	pacState struct {
		Prototypes nn.Weights
		Heads      map[fl.ID]nn.Weights // each client's last combination
	}
	pacDown struct{ Encoder, Prototypes, Head nn.Weights }
	pacUp   struct {
		Update     fl.Delta
		Prototypes []fl.Mean
		Reports    fl.Each[pacReport]
	}
	pacReport struct {
		Head, Moments nn.Weights // Moments is h
		Variance      float64    // v
	}
)

// About describes the algorithm.
func (FedPAC) About() fl.About {
	return fl.About{
		Summary: "Features are aligned with global prototypes, and each client's head is an optimal combination of the cohort's heads.",
		Paper:   "Xu, Tong and Huang, ICLR 2023",
		Differences: "As in the authors' code, prototypes are weighted by class counts, and combination weights below 0.001 are dropped and the " +
			"rest renormalized; PFLlib neither weights nor renormalizes. As in PFLlib, the head trains at the optimizer's rate, where the " +
			"authors use head_lr: 0.1, and a class without a prototype adds no penalty. A class that no client reports keeps its prototype.",
		Needs: fl.NeedsEncoder | fl.NeedsCrossEntropy,
	}
}

// Init shares the encoder, and starts with no prototype known.
func (FedPAC) Init(s *fl.Server) pacState {
	s.Model = s.Model.Encoder()
	return pacState{newPrototypes(s), map[fl.ID]nn.Weights{}}
}

// Send sends the encoder, the prototypes and, if the client has reported before, its head.
func (FedPAC) Send(s *fl.Server, state *pacState, to fl.ID) pacDown {
	return pacDown{s.Model, state.Prototypes, state.Heads[to]}
}

// Local trains the head and then the encoder, and computes the class means of the new features.
func (a FedPAC) Local(c *fl.Client, head *nn.Weights, in pacDown) pacUp {
	w, classCount := c.Copy(in.Encoder), c.Schema().Classes
	report := a.trainHead(c, nn.Join(w.Freeze(), head.Set(in.Head)))
	report.Head = *head

	model := nn.Join(w, head.Freeze())
	c.Loop(func(s *fl.Step) {
		p := s.Read(model)
		z := s.Features(p)
		s.Minimize(s.Criterion(c.Net().Head(p, z)).Add(computePrototypeLoss(s, z, in.Prototypes).Scale(*a.Lambda)), model)
	})

	var seen classMeans
	c.Uncounted().WithEpochs(1).Loop(func(s *fl.Step) { seen.add(s, s.Features(s.Frozen(model)), classCount) })
	means := seen.computeMeans()
	for class, count := range seen.counts {
		means[class].Weight *= float64(count)
	}
	return pacUp{a.Update(c, w, in.Encoder), means, fl.Mine(c, report)}
}

// trainHead trains model, whose encoder is frozen, and returns h and v from the same passes.
func (a FedPAC) trainHead(c *fl.Client, model nn.Weights) pacReport {
	var seen classMeans
	squares := []float32{0}
	stats := c.WithEpochs(a.HeadEpochs).WithLR(cmp.Or(a.HeadLR, c.LR())).Loop(func(s *fl.Step) {
		p := s.Read(model)
		z := s.Features(p)
		seen.add(s, z, c.Schema().Classes)
		s.Store(squares, s.Load(squares).Add(z.Square().Sum()))
		s.Minimize(s.Criterion(c.Net().Head(p, z)), model)
	})
	count := float64(max(stats.Examples, 1))
	moments := nn.New("moments", seen.sums, len(seen.sums)).Scale(1 / count)
	return pacReport{Moments: moments, Variance: max(float64(squares[0])/count-moments.Dot(moments), 0) / float64(max(c.Size(), 1))}
}

// Merge updates the encoder and the prototypes, and combines the heads for each client of the cohort.
func (FedPAC) Merge(s *fl.Server, state *pacState, total pacUp) {
	s.Apply(total.Update.Value)
	FedProto{}.Merge(s, &state.Prototypes, total.Prototypes)

	reports := total.Reports.Values()
	distances := computePairwise(s, len(reports), func(i, j int) float64 {
		distance := reports[i].Moments.Distance(reports[j].Moments)
		return distance * distance
	})
	variances, heads := make([]float64, len(reports)), make([]nn.Weights, len(reports))
	for j, r := range reports {
		variances[j] = r.Variance
	}
	minWeight := min(0.001, 0.1/float64(len(reports))) // a large cohort may have only small weights
	s.Parallel(len(reports), func(i int) {
		var terms []fl.Delta
		for j, weight := range solveCombination(i, variances, distances) {
			if weight > minWeight {
				terms = append(terms, fl.Delta{Value: reports[j].Head, Weight: weight})
			}
		}
		heads[i] = fl.Average(terms...).Value
	})
	for i, r := range total.Reports {
		state.Heads[r.ID] = heads[i]
	}
}

// Personal joins the latest encoder with the client's combined head.
func (FedPAC) Personal(_ *fl.Client, head *nn.Weights, in pacDown) nn.Weights {
	return nn.Join(in.Encoder, head.Set(in.Head))
}

// solveCombination returns α for a client, given v and the squared distances between the h. It is sequential minimal
// optimization: each step moves weight from the largest gradient to the smallest, by an exact line search.
func solveCombination(client int, variances []float64, distances [][]float64) []float64 {
	alpha, gradient := make([]float64, len(variances)), make([]float64, len(variances)) // half the gradient, plus a constant
	alpha[client], gradient[client] = 1, variances[client]
	for range 10000 + 100*len(alpha) {
		to := floats.MinIdx(gradient)
		from := to
		for j, weight := range alpha {
			if weight > 0 && gradient[j] > gradient[from] {
				from = j
			}
		}
		gap := gradient[from] - gradient[to]
		if gap <= 1e-8*variances[client] {
			break
		}
		step := min(gap/(variances[from]+variances[to]+distances[from][to]), alpha[from])
		alpha[from], alpha[to] = alpha[from]-step, alpha[to]+step
		for j := range gradient {
			gradient[j] += step / 2 * (distances[from][j] - distances[to][j])
		}
		gradient[from] -= step * variances[from]
		gradient[to] += step * variances[to]
	}
	return alpha
}
