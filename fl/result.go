package fl

import (
	"iter"
	"maps"
	"slices"

	"github.com/starling/starling/internal/aggregate"
)

// A Result describes a round. As JSON it is a line of metrics.jsonl. It holds no wall-clock value, and a metric
// that is undefined is absent.
type Result struct {
	Round  int         `json:"round"`
	Scored bool        `json:"-"` // otherwise only Round, Train, Logs, Traffic, Clock and the counts of Attack are set
	Train  *TrainStats `json:"train,omitempty"`

	ByModel            // on the clients' test splits
	Central    Scores  `json:"central,omitempty"`
	Validation ByModel `json:"validation,omitzero"`
	TrainSplit ByModel `json:"train_split,omitzero"`
	Unseen     ByModel `json:"unseen,omitzero"`  // the held-out clients' test splits
	Honest     ByModel `json:"honest,omitzero"`  // under an attack, the test splits of the other clients
	Sample     int     `json:"sample,omitempty"` // how many clients were evaluated, if not all
	Gradients  Scores  `json:"gradients,omitempty"`

	Algorithm map[string]map[string]float64 `json:"algorithm,omitempty"` // by metric, then client
	Rewards   map[string]map[string]float64 `json:"rewards,omitempty"`   // by client, then reward
	Logs      Scores                        `json:"logs,omitempty"`
	Traffic   Traffic                       `json:"traffic"`

	Clock   *Timing    `json:"clock,omitempty"`
	Attack  Scores     `json:"attack,omitempty"` // attackers in the round, replies rejected so far, and success rates
	Privacy *Guarantee `json:"privacy,omitempty"`

	// SecureAggregation has the round's selected clients and survivors, its fraction of clipped values, and the rounds aborted so far.
	SecureAggregation Scores `json:"secure_aggregation,omitempty"`

	Best    Best `json:"best,omitzero"`
	Reached int  `json:"target_round,omitempty"` // the first round at eval.target

	// Clients yields the metrics of each client that was evaluated. [Sim.Run] keeps it for the last result alone.
	Clients iter.Seq[ClientResult] `json:"-"`
}

// Scores are metrics by name, such as "loss" and "accuracy".
type Scores map[string]float64

// ByModel holds the metrics of the global model, and of the personalized models. Either may be nil.
type ByModel struct {
	Shared   Scores `json:"shared,omitempty"`
	Personal Scores `json:"personal,omitempty"`
}

// Main returns the personalized models' metrics if there are any, and otherwise the global model's.
func (m ByModel) Main() Scores {
	if m.Personal != nil {
		return m.Personal
	}
	return m.Shared
}

// TrainStats describes a round's local training.
type TrainStats struct {
	Clients    int      `json:"clients"`
	Loss       *float64 `json:"loss,omitempty"`        // the mean over the examples consumed, without penalties
	UpdateNorm *float64 `json:"update_norm,omitempty"` // the mean over clients
}

// Traffic counts the bytes of the messages so far: 4 for a weight, unless it is compressed, and their size in Go for other numbers.
type Traffic struct {
	Up   int64 `json:"bytes_up"`
	Down int64 `json:"bytes_down"`
}

func (t *Traffic) add(more Traffic) { t.Up, t.Down = t.Up+more.Up, t.Down+more.Down }

// A Guarantee is the differential privacy of all the global models so far.
type Guarantee struct {
	Epsilon *float64 `json:"epsilon,omitempty"` // absent without noise
	Delta   float64  `json:"delta"`
	Unit    string   `json:"unit"` // what is protected

	NoiseMultiplier float64 `json:"noise_multiplier"`
	Clip            float64 `json:"clip"` // for the next round

	Outside []string `json:"outside_guarantee"` // keys of the result that are the simulator's view of the clients
	Caveats []string `json:"caveats,omitempty"`
}

// Best is the best round so far by eval.best, and that metric's value.
type Best struct {
	Round int     `json:"round"`
	Value float64 `json:"value"`
}

// A ClientResult is one client's part of a [Result].
type ClientResult struct {
	ID, Group string
	Model     string // its key in [Config.Models]
	Unseen    bool
	Hostile   bool
	Sizes     [3]int     // by [data.Split]
	Scores    [3]ByModel // by [data.Split]
	Epsilon   *float64   // of its examples, under example-level privacy with noise
}

// Metrics yields the result's metrics in a fixed order, under their JSON keys joined by dots, such as
// "validation.shared.loss". It leaves out those that are per client.
func (r *Result) Metrics() iter.Seq2[string, float64] {
	train := Scores{}
	if t := r.Train; t != nil {
		train["clients"] = float64(t.Clients)
		for name, value := range map[string]*float64{"loss": t.Loss, "update_norm": t.UpdateNorm} {
			if value != nil {
				train[name] = *value
			}
		}
	}
	var clock, privacy Scores
	if c := r.Clock; c != nil {
		clock = Scores{"seconds": c.Seconds, "offline": float64(c.Offline), "late": float64(c.Late), "partial": float64(c.Partial), "staleness": c.Staleness}
	}
	if g := r.Privacy; g != nil {
		if privacy = (Scores{"clip": g.Clip}); g.Epsilon != nil {
			privacy["epsilon"] = *g.Epsilon
		}
	}
	sections := []struct {
		key    string
		scores Scores
	}{
		{"train", train}, {"shared", r.Shared}, {"personal", r.Personal}, {"central", r.Central},
		{"validation.shared", r.Validation.Shared}, {"validation.personal", r.Validation.Personal},
		{"train_split.shared", r.TrainSplit.Shared}, {"train_split.personal", r.TrainSplit.Personal},
		{"unseen.shared", r.Unseen.Shared}, {"unseen.personal", r.Unseen.Personal},
		{"honest.shared", r.Honest.Shared}, {"honest.personal", r.Honest.Personal},
		{"gradients", r.Gradients}, {"logs", r.Logs}, {"clock", clock}, {"attack", r.Attack}, {"privacy", privacy},
		{"secure_aggregation", r.SecureAggregation},
		{"traffic", Scores{"bytes_up": float64(r.Traffic.Up), "bytes_down": float64(r.Traffic.Down)}},
	}
	return func(yield func(string, float64) bool) {
		for _, s := range sections {
			for _, name := range slices.Sorted(maps.Keys(s.scores)) {
				if !yield(s.key+"."+name, s.scores[name]) {
					return
				}
			}
		}
	}
}

// buildResult describes the last round's training.
func (s *runState) buildResult() Result {
	p := &s.progress
	r := Result{Round: p.Totals.Rounds, Traffic: p.Traffic}
	if r.Round > 0 {
		r.Train = &TrainStats{Clients: p.Last.Clients, Loss: getMeanOrNil(p.Last.Loss), UpdateNorm: getMeanOrNil(p.Last.Norm)}
	}
	if s.fleet != nil {
		r.Clock = new(p.Timing)
	}
	if s.pipeline.attack.Hostile != nil {
		r.Attack = Scores{"attackers": float64(p.Attackers), "rejected": float64(p.Rejected)}
	}
	for name, m := range p.Last.Logs {
		switch {
		case m.Weight == 0:
		case name != originalLossLog:
			r.Logs = r.Logs.with(name, m.Value())
		case r.Train != nil:
			r.Train.Loss = new(m.Value() * s.lossUnit())
		}
	}
	return r
}

// getMeanOrNil returns nil if m is undefined.
func getMeanOrNil(m aggregate.Mean) *float64 {
	if m.Weight == 0 {
		return nil
	}
	return new(m.Value())
}

// with sets a metric, in a new map if s is nil.
func (s Scores) with(name string, value float64) Scores {
	if s == nil {
		s = Scores{}
	}
	s[name] = value
	return s
}
