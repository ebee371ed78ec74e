// Package privacy gives the global model differential privacy for each client, or for each example.
//
// A [Config] is an [fl.Stage] that clips each update and adds Gaussian noise, as DP-FedAvg does (McMahan et al. 2018), or
// makes clients do so with each example's gradient, as DP-SGD does (Abadi et al. 2016). [Epsilon] and [Calibrate] are its accountant.
package privacy

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/starling/starling/fl"
	"github.com/starling/starling/internal/dataset"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/option"
)

// Config is the privacy section of an experiment file.
type Config struct {
	Unit string `default:"client" oneof:"client example" doc:"What is protected: a client with all its data, or each example, by DP-SGD inside its client."`

	Clip            float64  `default:"1" range:"[1e-12,1e12]" doc:"Clipping bound on the L2 norm of a client's update or an example's gradient; with adaptive, its initial value."`
	NoiseMultiplier *float64 `range:"[0,1e6]" doc:"Standard deviation of the noise, divided by clip. 0 only clips, and guarantees nothing."`
	Epsilon         float64  `range:"[0.001,1e6]" doc:"The privacy budget to calibrate the noise to, instead of noise_multiplier."`
	Rounds          int      `range:"[1,inf)" doc:"Number of rounds that epsilon covers, and the maximum that a run can be extended to; by default, the run's initial number of rounds."`
	Delta           float64  `range:"[1e-12,1)" doc:"The delta of the guarantee; by default 1e-5, or 0.1 divided by the number of clients, or of the largest client's examples, if that is less."`

	Noise        string    `default:"central" oneof:"central local" doc:"Whether the server adds noise to the sum, or each client to its own update."`
	Adaptive     *Adaptive `doc:"Adapt clip to a quantile of the updates' norms, within the same budget."`
	Reproducible bool      `doc:"Derive noise, cohorts and Poisson batches from the seed, and not from a secret key. Whoever knows the seed can then remove the noise."`
}

// Adaptive is the clipping of Andrew et al. (2021). Each client also reports whether its update was within the bound.
// That count gets noise of its own, and the updates get slightly more to stay within the budget.
type Adaptive struct {
	Quantile   float64 `default:"0.5" range:"(0,1)" doc:"Fraction of the updates that should be left unclipped."`
	LR         float64 `yaml:"lr" default:"0.2" range:"(0,10]" doc:"Learning rate of the logarithm of the clipping bound."`
	CountNoise float64 `range:"(0,inf)" doc:"Standard deviation of the count's noise; by default a twentieth of the cohort, and at least noise_multiplier."`
}

// Validate checks that the options are consistent.
func (c Config) Validate() error {
	switch z := c.NoiseMultiplier; {
	case z == nil && c.Epsilon == 0:
		return option.Errorf("epsilon", "missing; give a budget such as epsilon: 4, or a noise_multiplier")
	case z != nil && c.Epsilon > 0:
		return option.Errorf("epsilon", "noise_multiplier is given too; give one of them")
	case z != nil && c.Rounds > 0:
		return option.Errorf("rounds", "has no effect without epsilon; remove it")
	case z != nil && *z > 0 && *z < minNoise:
		return option.Errorf("noise_multiplier", "found %v, which protects nothing; give 0, or at least %v", *z, minNoise)
	case c.ProtectsExamples() && c.Noise == "local":
		return option.Errorf("noise", "has no effect with unit: example, where clients always add the noise; remove it")
	case c.ProtectsExamples() && c.Adaptive != nil:
		return option.Errorf("adaptive", "adapts the bound on clients' updates, which unit: example does not clip; remove it")
	case c.Adaptive != nil && c.Noise == "local":
		return option.Errorf("adaptive", "tells the server about each update's norm, which local noise forbids; remove it, or use central noise")
	}
	return nil
}

// DefaultDelta returns the delta of a run that sets none. A delta near one over the number of clients would allow
// one of them to be exposed.
func DefaultDelta(clientCount int) float64 { return min(1e-5, 1/(10*float64(clientCount))) }

// ComputeDefaultDelta returns the [DefaultDelta] of c's unit in a dataset.
func (c Config) ComputeDefaultDelta(d *dataset.Dataset) float64 {
	if c.ProtectsExamples() {
		return DefaultDelta(countMaxExamples(d))
	}
	return DefaultDelta(d.Clients.Len())
}

// countMaxExamples returns the number of training examples of the largest client.
func countMaxExamples(d *dataset.Dataset) (count int) {
	for i := range d.Clients.Len() {
		count = max(count, d.Clients.Size(i, dataset.Train))
	}
	return count
}

// A mechanism is the runtime state of a Config whose unit is the client.
type mechanism struct {
	Config
	state
	cohort     float64    // expected; a constant, unlike the number drawn
	zeros      nn.Weights // with the shapes of an update
	accountant *accountant
	caveatList []string // the caveats of every round
	config     *fl.Config
}

// state is what a checkpoint holds. With it, a run that is extended never recalibrates.
type state struct {
	Multiplier, Bound float64
	BudgetRounds      int  // that Multiplier was calibrated for; 0 without a target epsilon
	KeyedByID         bool // false in checkpoints whose clients' streams were keyed by index
}

// Private implements [fl.PrivateStage].
func (Config) Private() {}

// ProtectsExamples reports whether the unit is the example. See [fl.PrivateStage].
func (c Config) ProtectsExamples() bool { return c.Unit == "example" }

// Prepare implements [fl.Stage].
func (c Config) Prepare(run *fl.Setup) (fl.Hooks, error) {
	if err := option.Complete(&c); err != nil {
		return fl.Hooks{}, option.Under("privacy", err)
	}
	if c.Delta = cmp.Or(c.Delta, c.ComputeDefaultDelta(run.Config.Data)); c.ProtectsExamples() {
		return c.prepareExamples(run)
	}
	if err := cmp.Or(c.check(run), checkLeaks(run.Config)); err != nil {
		return fl.Hooks{}, err
	}
	m := &mechanism{Config: c, state: state{Bound: c.Clip, KeyedByID: true}, cohort: run.Cohort, zeros: run.Update, config: run.Config}
	m.accountant = &accountant{rate: 1, delta: c.Delta, local: c.Noise == "local"}
	if poisson, ok := run.Config.Sampling.Scheme.(fl.Poisson); ok {
		m.accountant.rate = poisson.Rate
	}
	if c.NoiseMultiplier != nil {
		m.Multiplier = *c.NoiseMultiplier
	} else {
		m.BudgetRounds = cmp.Or(c.Rounds, run.Config.Rounds, 1)
		m.Multiplier = m.accountant.calibrate(c.Epsilon, m.BudgetRounds)
	}
	switch {
	case math.IsInf(m.Multiplier, 0):
		return fl.Hooks{}, option.Errorf("privacy.epsilon", "no noise reaches %v; give a larger epsilon or delta, or fewer rounds", c.Epsilon)
	case c.Adaptive != nil && m.Multiplier > 0 && 2*m.countNoise() <= m.Multiplier:
		return fl.Hooks{}, option.Errorf("privacy.adaptive.count_noise", "would spend the whole budget; give more than %.3g, half the noise multiplier", m.Multiplier/2)
	}
	if err := m.checkRounds(run.Config.Rounds); err != nil && !run.Config.ReadOnly {
		return fl.Hooks{}, err
	}
	m.addWarnings(run)

	h := fl.Hooks{Name: "privacy", State: &m.state, Secret: !c.Reproducible, Protect: m.protect, Release: m.release, Report: m.report, CheckRounds: m.checkRounds}
	if c.Noise == "central" {
		h.Admit = func(u *fl.Upload) { m.clip(u.Value) } // decoding can increase an update's norm
	}
	return h, nil
}

// clip scales w down to the bound, and reports whether it was within it.
func (m *mechanism) clip(w nn.Weights) bool {
	norm := w.Norm()
	if norm > m.Bound {
		w.Scale(m.Bound / norm)
	}
	return norm <= m.Bound
}

const unclipped = "unclipped"

func (m *mechanism) protect(u *fl.Upload) {
	u.Weight = 1
	if m.clip(u.Value) { // centered counts have sensitivity 1/2
		u.Count(unclipped, 0.5)
	} else {
		u.Count(unclipped, -0.5)
	}
	if m.Noise == "local" {
		for _, t := range u.Value.Tensors() {
			addNoise(t.Data, m.Multiplier*m.Bound, u.Rand())
		}
	}
}

// release turns the cohort's mean into (Σ Δₖ + noise) / the expected cohort, even if no client has reported.
func (m *mechanism) release(s *fl.Server, total *fl.Total) {
	const width = 1 << 14
	sum := m.zeros.Zeros().AddScaled(total.Weight/m.cohort, total.Value)
	total.Delta = fl.Delta{Value: sum, Weight: m.cohort}
	if m.Noise == "central" && m.Multiplier > 0 {
		var parts [][]float32
		for _, t := range sum.Tensors() {
			parts = slices.AppendSeq(parts, slices.Chunk(t.Data, width))
		}
		deviation := m.updateNoise() * m.Bound / m.cohort
		s.Parallel(len(parts), func(i int) { addNoise(parts[i], deviation, total.Rand(i)) })
	}
	if a := m.Adaptive; a != nil {
		within := 0.5 + (total.Sums[unclipped]+m.countNoise()*total.Rand(-1).NormFloat64())/m.cohort
		m.Bound = min(max(m.Bound*math.Exp(-a.LR*(within-a.Quantile)), 1e-12), 1e12)
	}
}

func addNoise(x []float32, deviation float64, r *rand.Rand) {
	for i := range x {
		x[i] = float32(float64(x[i]) + deviation*r.NormFloat64())
	}
}

func (m *mechanism) countNoise() float64 {
	return cmp.Or(m.Adaptive.CountNoise, max(m.cohort/20, m.Multiplier))
}

// updateNoise is the multiplier on the updates. With the count's, it makes one Gaussian mechanism of the configured
// multiplier (theorem 1 of Andrew et al.).
func (m *mechanism) updateNoise() float64 {
	if m.Adaptive == nil {
		return m.Multiplier
	}
	return 1 / math.Sqrt(math.Pow(m.Multiplier, -2)-math.Pow(2*m.countNoise(), -2))
}

func (m *mechanism) report(r *fl.Result) {
	g := m.newGuarantee(r, m.config, m.Multiplier, m.Bound, m.caveatList)
	if epsilon := m.accountant.epsilon(m.Multiplier, r.Round); !math.IsInf(epsilon, 0) {
		g.Epsilon = &epsilon
	}
	r.Privacy = g
}

// newGuarantee returns a result's guarantee, without its epsilon.
func (c Config) newGuarantee(r *fl.Result, config *fl.Config, multiplier, clip float64, caveats []string) *fl.Guarantee {
	return &fl.Guarantee{Delta: c.Delta, Unit: c.Unit, NoiseMultiplier: multiplier, Clip: clip, Outside: listUnprotectedKeys(r, config), Caveats: slices.Clone(caveats)}
}

// listUnprotectedKeys lists the sections of a result that do not follow from the global model and the server's own test set.
func listUnprotectedKeys(r *fl.Result, config *fl.Config) (keys []string) {
	for name := range r.Metrics() {
		if key, _, _ := strings.Cut(name, "."); key != "central" && !slices.Contains(keys, key) {
			keys = append(keys, key)
		}
	}
	isPresent := []bool{r.Algorithm != nil, r.Rewards != nil, r.Sample > 0, config.Eval.Target != nil}
	for i, key := range []string{"algorithm", "rewards", "sample", "target_round"} {
		if isPresent[i] {
			keys = append(keys, key)
		}
	}
	return keys
}
