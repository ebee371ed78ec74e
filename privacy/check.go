package privacy

import (
	"fmt"

	"github.com/starling/starling/fl"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/option"
)

// check rejects a run for which the client-level bound would not hold.
func (c Config) check(run *fl.Setup) error {
	config, clock := run.Config, fl.Clock{}
	if config.Clock != nil {
		clock = *config.Clock
	}
	_, poisson := config.Sampling.Scheme.(fl.Poisson)
	_, uniform := config.Sampling.Scheme.(fl.Uniform)
	_, mean := config.Aggregator.(fl.WeightedMean)
	dropout := config.Sampling.Dropout
	n := float64(run.Clients.Len())
	for _, rule := range []struct {
		broken   bool
		key, why string
	}{
		{!run.Clients.IsPrivate(), "privacy", "the stage must be an fl.PrivateStage; embed privacy.Config in yours"},
		{!run.Info.UpdateOnly, "algorithm", run.Algorithm + " does not just average one clipped update; use one that does, such as fedavg, fedprox or ditto"},
		{run.Info.Weighting == "sqrt", "algorithm.weighting", "clients must count equally; remove it"},
		{clock.Async != nil, "clock.async", "no bound covers asynchronous rounds; remove it, and use a deadline against stragglers"},
		{clock.OverSelection > 0, "clock.over_selection", "one client's speed would decide whether another counts; remove it, and use a deadline"},
		{run.Changing, "clock", "devices cannot change with time, which depends on who took part; remove availability and times in the trace, and use sampling.dropout"},
		{clock.Stragglers != "" && c.Noise == "local", "clock.deadline", "missing it would tell the server about a client's data; remove it, or use central noise"},
		{!poisson && (!uniform || run.Cohort < n), "sampling", fmt.Sprintf("the bound covers only Poisson sampling, or every client in every round; use {scheme: poisson, rate: %.3g}", run.Cohort/n)},
		{dropout != nil && dropout.Each != nil && !config.ReadOnly, "sampling.dropout", "a list would give a client another's probability when one is removed; give one number, or a mapping by id"},
		{config.Aggregator != nil && !mean, "aggregator", "the noise hides one client in a sum, and in no other aggregator; remove it, as clipping already limits an attacker"},
		{!run.Shared.Filter(func(t nn.Spec) bool { return t.Role >= nn.Buffer }).Empty(), "model", "batch-norm statistics cannot be shared; use group norm, or the algorithm fedbn"},
	} {
		if rule.broken {
			return option.Errorf(rule.key, "under privacy, %s", rule.why)
		}
	}
	return nil
}

// checkLeaks rejects a run whose global model would depend on clients' data other than through their replies.
func checkLeaks(config *fl.Config) error {
	switch scaling := config.Data.Recipe.Scaling.Rule; {
	case config.Eval.Best != "":
		return option.Errorf("eval.best", "under privacy, choosing a round by clients' metrics would leak them; remove best and patience, and use the last round")
	case scaling == "feature" || scaling == "channel":
		return option.Errorf("data.scale", "under privacy, scaling cannot be fitted on clients' data; give data.mean and data.std")
	}
	return nil
}

// checkRounds rejects a total of rounds for which the stated epsilon would not hold.
func (m *mechanism) checkRounds(total int) error {
	switch {
	case !m.KeyedByID:
		return option.Errorf("privacy", "this run cannot continue: its random streams were keyed by client index, so one client changed "+
			"the others' updates and its stated epsilon does not hold; start a new run from its config.yaml")
	case m.BudgetRounds > 0 && total > m.BudgetRounds:
		return option.Errorf("privacy.rounds", "privacy.epsilon %v is spent after %d rounds, and %d rounds would spend %.3g; "+
			"start a new run with privacy.rounds: %[3]d", m.Epsilon, m.BudgetRounds, total, m.accountant.epsilon(m.Multiplier, total))
	}
	return nil
}

// listCaveats returns the limitations of the guarantee that every result repeats.
func (c Config) listCaveats() (caveats []string) {
	if c.NoiseMultiplier != nil && *c.NoiseMultiplier == 0 {
		clipped := map[string]string{"client": "updates", "example": "gradients"}[c.Unit]
		caveats = append(caveats, clipped+" are clipped but get no noise, so there is no guarantee")
	}
	if c.Reproducible {
		caveats = append(caveats, "the noise comes from the seed, so the guarantee does not hold against someone who knows it")
	}
	return caveats
}

// addWarnings warns of the limitations of a run's guarantee.
func (m *mechanism) addWarnings(run *fl.Setup) {
	m.caveatList = m.listCaveats()
	for _, caveat := range m.caveatList {
		run.Note(caveat)
	}
	if run.Info.Weighting != "uniform" {
		run.Note("under privacy all clients count equally, regardless of algorithm.weighting")
	}
	if n := run.Clients.Len(); m.Delta*float64(n) >= 1 {
		run.Note(fmt.Sprintf("privacy.delta is at least one over the %d clients, which allows one of them to be exposed", n))
	}
}
