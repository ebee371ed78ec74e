package fl_test

import (
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/starling/starling/fl"
)

// computeInclusionProbabilities returns the chance that each client is among two drawn without replacement under the weights.
func computeInclusionProbabilities(weights ...float64) []float64 {
	sum := 0.0
	for _, x := range weights {
		sum += x
	}
	chances := make([]float64, len(weights))
	for i, x := range weights {
		chances[i] = x / sum
		for j, first := range weights {
			if j != i {
				chances[i] += first / sum * x / (sum - first)
			}
		}
	}
	return chances
}

func TestHowOftenEachClientTrains(t *testing.T) {
	const rounds = 2000
	for name, c := range map[string]struct {
		sampling fl.Sampling
		expected []float64
	}{
		"uniform":    {fl.Sampling{Clients: 3}, []float64{0.75, 0.75, 0.75, 0.75}},
		"fraction":   {fl.Sampling{Fraction: 0.01}, []float64{0.25, 0.25, 0.25, 0.25}},
		"held out":   {fl.Sampling{Clients: 1, HeldOut: 2}, []float64{0.5, 0.5, 0, 0}},
		"window":     {fl.Sampling{Scheme: fl.Window{}, Clients: 3}, []float64{0.75, 0.75, 0.75, 0.75}},
		"stratified": {fl.Sampling{Scheme: fl.Stratified{}, Clients: 3}, []float64{1, 1, 0.5, 0.5}},
		"size":       {fl.Sampling{Scheme: fl.BySize{}, Clients: 2}, computeInclusionProbabilities(1, 4, 9, 25)},
		"sqrt-size":  {fl.Sampling{Scheme: fl.BySqrtSize{}, Clients: 2}, computeInclusionProbabilities(1, 2, 3, 5)},
		"weighted": {
			fl.Sampling{Scheme: fl.Weighted{Weights: fl.PerClient{ByID: map[string]float64{"a": 1e12, "b": 1, "d": 3}}}, Clients: 2},
			[]float64{1, 0.25, 0, 0.75},
		},
		"dropouts": {fl.Sampling{Dropout: &fl.PerClient{Each: []float64{0, 0.2, 0.7, 1}}}, []float64{1, 0.8, 0.3, 0}},
	} {
		config := newBiasConfig(make([]float64, 1), make([]float64, 4), make([]float64, 9), make([]float64, 25))
		config.Rounds, config.Workers, config.Sampling, config.Incentives = rounds, 1, c.sampling, []fl.Incentive{fl.Participation{}}
		_, r := runToCompletion(t, config)
		for i, p := range c.expected {
			id := string(rune('a' + i))
			if actual := r.Rewards[id]["num_updates"] / rounds; math.Abs(actual-p) > 4*math.Sqrt(p*(1-p)/rounds) {
				t.Errorf("%s: client %s trains in %.3f of the rounds, expected %.3f", name, id, actual, p)
			}
		}
	}
}

type duplicateSampler struct{}

func (duplicateSampler) Prepare(*fl.Roster, int) (fl.Draw, error) {
	return func(int, *rand.Rand) []fl.ID { return []fl.ID{0, 0} }, nil
}

func TestASamplerMustDrawDistinctClients(t *testing.T) {
	config := newBiasConfig([]float64{1}, []float64{2})
	config.Sampling.Scheme = duplicateSampler{}
	if _, err := openSim(t, config).Run(t.Context()); err == nil || !strings.Contains(err.Error(), "distinct") {
		t.Errorf("actual %v", err)
	}
}

// roundFeeIncentive charges a client for each round by its number.
type roundFeeIncentive struct{}

func (roundFeeIncentive) Rewards() []string                  { return []string{"balance"} }
func (roundFeeIncentive) ReadsUpdates() bool                 { return false }
func (roundFeeIncentive) Settle(c fl.Contribution) []float64 { return []float64{-float64(c.Round)} }

func TestIncentivesAccumulateRewards(t *testing.T) {
	config := newBiasConfig([]float64{4, 4, 4}, []float64{-4})
	config.Rounds, config.Incentives = 2, []fl.Incentive{fl.Similarity{}, roundFeeIncentive{}}
	if _, r := runToCompletion(t, config); !strings.Contains(marshalResult(r), `"a":{"balance":-3,"similarity":2},"b":{"balance":-3,"similarity":-2}`) {
		t.Error(marshalResult(r))
	}
}
