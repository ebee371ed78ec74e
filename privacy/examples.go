package privacy

import (
	"cmp"
	"fmt"
	"maps"
	"math"

	"github.com/starling/starling/fl"
	"github.com/starling/starling/option"
)

// An exampleMechanism is the runtime state of a Config whose unit is the example. Clients have disjoint examples, so
// each has an accountant of its own, and the run's epsilon is the largest.
type exampleMechanism struct {
	Config
	exampleState
	run          *fl.Setup
	accountants  accountantCache
	plannedSteps []int // by client, under a target epsilon
	caveats      []string
}

// exampleState is what a checkpoint holds.
type exampleState struct {
	Multiplier   float64
	BudgetRounds int           // that Multiplier was calibrated for; 0 without a target epsilon
	StepCounts   map[fl.ID]int // of the clients that have trained
}

func (c Config) prepareExamples(run *fl.Setup) (fl.Hooks, error) {
	if err := cmp.Or(checkLeaks(run.Config), checkRates(run)); err != nil {
		return fl.Hooks{}, err
	}
	m := &exampleMechanism{Config: c, run: run, accountants: accountantCache{delta: c.Delta}, caveats: c.listCaveats()}
	m.StepCounts = map[fl.ID]int{}
	if c.NoiseMultiplier != nil {
		m.Multiplier = *c.NoiseMultiplier
	} else if err := m.calibrate(); err != nil {
		return fl.Hooks{}, err
	}
	if err := m.checkRounds(run.Config.Rounds); err != nil && !run.Config.ReadOnly {
		return fl.Hooks{}, err
	}
	for _, caveat := range m.caveats {
		run.Note(caveat)
	}
	if n := countMaxExamples(run.Config.Data); c.Delta*float64(n) >= 1 {
		run.Note(fmt.Sprintf("privacy.delta is at least one over a client's %d examples, which allows one of them to be exposed", n))
	}
	return fl.Hooks{
		Name: "privacy", State: &m.exampleState, Secret: !c.Reproducible, Report: m.report, CheckRounds: m.checkRounds,
		DPSGD: &fl.DPSGD{Clip: c.Clip, NoiseMultiplier: &m.Multiplier, RecordSteps: m.recordSteps},
	}, nil
}

// checkRates rejects a client whose sampling rate is not a probability.
func checkRates(run *fl.Setup) error {
	for id := range fl.ID(run.Clients.Len()) {
		if rate := run.GetSamplingRate(id); rate > 1 {
			return option.Errorf("train.batch_size", "exceeds the %d training examples of client %s, and under example-level privacy the accountant "+
				"cannot cover a sampling rate of %.3g, above 1; lower it, or give that client batch_size: 0 in train.clients",
				run.Clients.Size(id), run.Clients.Name(id), rate)
		}
	}
	return nil
}

func (m *exampleMechanism) calibrate() error {
	m.BudgetRounds = cmp.Or(m.Rounds, m.run.Config.Rounds, 1)
	m.plannedSteps = m.run.PlanSteps(m.BudgetRounds)
	schedules := make([]schedule, len(m.plannedSteps))
	for id, stepCount := range m.plannedSteps {
		schedules[id] = schedule{m.run.GetSamplingRate(fl.ID(id)), stepCount}
	}
	if m.Multiplier = m.accountants.calibrate(m.Epsilon, schedules); math.IsInf(m.Multiplier, 0) {
		return option.Errorf("privacy.epsilon", "no noise reaches %v; give a larger epsilon or delta, or fewer steps", m.Epsilon)
	}
	return nil
}

func (m *exampleMechanism) checkRounds(total int) error {
	if m.BudgetRounds > 0 && total > m.BudgetRounds {
		return option.Errorf("privacy.rounds", "privacy.epsilon %v is spent after %d rounds; start a new run with privacy.rounds: %d", m.Epsilon, m.BudgetRounds, total)
	}
	return nil
}

// recordSteps charges a client for its steps, and returns an error if they exceed the target epsilon.
func (m *exampleMechanism) recordSteps(id fl.ID, stepCount int) error {
	if m.StepCounts == nil { // as an empty map is restored
		m.StepCounts = map[fl.ID]int{}
	}
	m.StepCounts[id] += stepCount
	if total := m.StepCounts[id]; m.plannedSteps != nil && total > m.plannedSteps[id] {
		if epsilon := m.accountants.computeEpsilon(m.Multiplier, schedule{m.run.GetSamplingRate(id), total}); epsilon > m.Epsilon {
			return fmt.Errorf("client %s would spend epsilon %.3g in %d steps, but privacy.epsilon %v was calibrated for %d; "+
				"where the steps or cohorts are not known in advance, give privacy.noise_multiplier", m.run.Clients.Name(id), epsilon, total, m.Epsilon, m.plannedSteps[id])
		}
	}
	return nil
}

func (m *exampleMechanism) report(r *fl.Result) {
	r.Privacy = m.newGuarantee(r, m.run.Config, m.Multiplier, m.Clip, m.caveats)
	if m.Multiplier == 0 {
		return
	}
	stepCounts, multiplier, clients := maps.Clone(m.StepCounts), m.Multiplier, r.Clients
	var schedules []schedule
	for id, stepCount := range stepCounts {
		schedules = append(schedules, schedule{m.run.GetSamplingRate(id), stepCount})
	}
	largest, _ := m.accountants.findLargestEpsilon(multiplier, schedules)
	r.Privacy.Epsilon = &largest

	epsilons := map[schedule]float64{} // computed on demand, as few results list their clients
	r.Clients = func(yield func(fl.ClientResult) bool) {
		accountants := accountantCache{delta: m.Delta}
		for client := range clients {
			id, _ := m.run.Clients.Find(client.ID)
			s := schedule{m.run.GetSamplingRate(id), stepCounts[id]}
			if _, isKnown := epsilons[s]; !isKnown {
				epsilons[s] = min(accountants.computeEpsilon(multiplier, s), largest) // both are upper bounds
			}
			if client.Epsilon = new(epsilons[s]); !yield(client) {
				return
			}
		}
	}
}
