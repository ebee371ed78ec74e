package algo

import (
	"math"
	"slices"

	"github.com/starling/starling/fl"
	"github.com/starling/starling/graph"
	"github.com/starling/starling/nn"
)

func init() { fl.Register("apple", APPLE{}) }

// APPLE gives each client a core model c, which the server relays to all clients, and a private vector p. Its
// personalized model is u = Σⱼ pⱼcⱼ. With g = ∇f(u), and p⁰ the clients' fractions of the data,
//
//	cₖ steps on pₖ·g      pⱼ ← pⱼ − rate·(⟨g, cⱼ⟩ + μ·λₜ·(pⱼ − p⁰ⱼ))      λₜ falls from 1 to 0 along a cosine
type APPLE struct {
	DRLR        *float64 `yaml:"dr_lr" default:"0.001" range:"[0,inf)" doc:"Learning rate of the directed relationships p."`
	Mu          *float64 `default:"0.1" range:"[0,inf)" doc:"Coefficient of the proximal term between p and the clients' fractions of the data."`
	DecayRounds int      `default:"10" range:"[1,inf)" doc:"Number of rounds over which the proximal term decays to zero."`
}

// appleCores is the server's state, and what it sends.
type appleCores struct {
	Cores  []nn.Weights
	Shares []float64
}

// About describes the algorithm.
func (APPLE) About() fl.About {
	return fl.About{
		Summary: "Each client learns its own linear combination of every client's core model.",
		Paper:   "Luo and Wu, IJCAI 2022",
		Differences: "Steps follow the gradient of the paper's objective, from the cores at the start of the round. PFLlib multiplies " +
			"the rate by N, averages the dot product, uploads u as the core and ignores sampling. " +
			"A client's batch-norm statistics are its own core's.",
	}
}

// Init sets every core to the initial weights, and removes the global model.
func (APPLE) Init(s *fl.Server) (state appleCores) {
	s.ReserveMemory(s.Clients().Len())
	s.Model = nn.Weights{}
	total := 0.0
	for id := range fl.ID(s.Clients().Len()) {
		total += float64(s.Clients().Size(id))
	}
	for id := range fl.ID(s.Clients().Len()) {
		state.Cores = append(state.Cores, s.Initial().Clone())
		state.Shares = append(state.Shares, float64(s.Clients().Size(id))/total)
	}
	return state
}

// Send sends all cores.
func (APPLE) Send(_ *fl.Server, state *appleCores, _ fl.ID) appleCores { return *state }

// getRelationships returns p, which starts at 1/N each.
func getRelationships(p *[]float32, n int) []float32 {
	if *p == nil {
		*p = slices.Repeat([]float32{1 / float32(n)}, n)
	}
	return *p
}

// Local trains the client's core and p.
func (a APPLE) Local(c *fl.Client, state *[]float32, in appleCores) fl.Each[nn.Weights] {
	n, k := len(in.Cores), int(c.ID())
	p, core := getRelationships(state, n), c.Copy(in.Cores[k])
	penalty := *a.Mu * (1 + math.Cos(math.Pi*min(float64(c.Round()-1)/float64(a.DecayRounds), 1))) / 2
	c.Loop(func(s *fl.Step) {
		// The client's own core comes first, so that every client traces the same step.
		own := s.Read(core)
		cores, coefficients := []nn.Params{own.Trainable()}, []graph.Value{s.Load(p[k:][:1])}
		u := cores[0].Times(coefficients[0])
		for i := 1; i < n; i++ {
			j := (k + i) % n
			cores, coefficients = append(cores, s.Read(in.Cores[j].Trainable())), append(coefficients, s.Load(p[j:][:1]))
			u = u.Add(cores[i].Times(coefficients[i]))
		}
		g := s.Gradient(own.With(u))
		s.Descend(core, g.Times(coefficients[0]))
		for i, coefficient := range coefficients {
			j := (k + i) % n
			s.Store(p[j:][:1], coefficient.Sub(g.Dot(cores[i]).Add(coefficient.Shift(-in.Shares[j]).Scale(penalty)).Scale(*a.DRLR)))
		}
	})
	return fl.Mine(c, core)
}

// Merge keeps the new cores.
func (APPLE) Merge(_ *fl.Server, state *appleCores, cores fl.Each[nn.Weights]) {
	for _, core := range cores {
		state.Cores[core.ID] = core.Value
	}
}

// Personal combines the latest cores.
func (APPLE) Personal(c *fl.Client, state *[]float32, in appleCores) nn.Weights {
	own := c.Initial()
	if int(c.ID()) < len(in.Cores) {
		own = in.Cores[c.ID()]
	}
	u := c.Zeros(own.Trainable())
	for j, coefficient := range getRelationships(state, len(in.Cores)) {
		u.AddScaled(float64(coefficient), in.Cores[j])
	}
	return nn.Join(own, u)
}
