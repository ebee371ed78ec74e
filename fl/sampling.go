package fl

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"unsafe"

	"github.com/starling/starling/internal/memlimit"
	"github.com/starling/starling/option"
)

// Sampling is the sampling section of a [Config].
type Sampling struct {
	Scheme   Sampler    `yaml:"scheme,inline" default:"uniform" doc:"How a round's clients are chosen."`
	Clients  int        `range:"[1,inf)" doc:"Clients per round; by default, all."`
	Fraction float64    `range:"(0,1]" doc:"Fraction of the clients in a round, rounded to at least one, instead of clients."`
	HeldOut  int        `range:"[1,inf)" doc:"Number of clients, from the end of the list, that never train and are evaluated separately as unseen."`
	Dropout  *PerClient `range:"[0,1]" doc:"Probability that a chosen client drops out: one number, or one for each client."`
	Dropped  [][]string `doc:"The clients that drop out, one list per round, starting over at the end."`
}

// Validate checks that the options are compatible.
func (s Sampling) Validate() error {
	_, fixed := s.Scheme.(Fixed)
	_, poisson := s.Scheme.(Poisson)
	switch {
	case s.Clients > 0 && s.Fraction > 0:
		return option.Errorf("fraction", "clients is given too; give one of them")
	case poisson && s.Clients > 0:
		return option.Errorf("clients", "has no effect under poisson, where rate sets the size; remove it")
	case poisson && s.Fraction > 0:
		return option.Errorf("fraction", "has no effect under poisson, where rate sets the size; remove it")
	case fixed && s.Clients > 0:
		return option.Errorf("clients", "has no effect on fixed cohorts; remove it")
	case fixed && s.Fraction > 0:
		return option.Errorf("fraction", "has no effect on fixed cohorts; remove it")
	}
	return nil
}

// PerClient gives every client a number: the same one, one each in id order, or by id, with 0 for the others.
type PerClient struct {
	All  float64
	Each []float64
	ByID map[string]float64
}

// Forms implements [option.Union].
func (p *PerClient) Forms() []any { return []any{&p.All, &p.Each, &p.ByID} }

// Resolve checks p against the clients, and returns the number of each.
func (p *PerClient) Resolve(r *Roster) (func(ID) float64, error) {
	if p.Each != nil {
		if len(p.Each) != r.Len() && len(p.Each) != r.all.Len() {
			return nil, fmt.Errorf("found %d numbers; give one for each of the %d clients", len(p.Each), r.Len())
		}
		return func(id ID) float64 { return p.Each[id] }, nil
	}
	byID := make(map[ID]float64, len(p.ByID))
	for _, name := range slices.Sorted(maps.Keys(p.ByID)) {
		id, err := r.Find(name)
		if err != nil {
			return nil, err
		}
		byID[id] = p.ByID[name]
	}
	return func(id ID) float64 { return p.All + byID[id] }, nil
}

// A Sampler chooses each round's clients. Its exported fields are its options.
type Sampler interface {
	// Prepare checks the options against the clients, and returns a draw of m of them.
	Prepare(clients *Roster, m int) (Draw, error)
}

// A Draw returns distinct clients for a round, from 1. It must depend only on its arguments.
type Draw func(round int, r *rand.Rand) []ID

// Samplers holds the sampling schemes that an experiment file can name.
var Samplers = option.NewRegistry[Sampler]("sampling scheme")

// A selector is the sampling section, resolved against the clients.
type selector struct {
	draw           Draw
	adaptive       Adaptive // the scheme, if it is one
	cohortSize     int      // clients in a round
	maxStarted     int      // the maximum that a built-in scheme starts, with over-selection
	meanCohortSize float64  // the mean size of a cohort
	dropout        func(ID) float64
	dropped        [][]ID
	seeds          []uint64 // of each client, for drawByID
}

func (s *spec) resolveSampling() (err error) {
	var overSelection float64
	if s.config.Clock != nil {
		overSelection = s.config.Clock.OverSelection
	}
	if s.selector, err = s.config.Sampling.resolve(s.roster, overSelection); err != nil {
		return option.Under("sampling", err)
	}
	switch s.config.Sampling.Scheme.(type) {
	case BySize, BySqrtSize, Weighted, Window, Stratified:
		if n := s.roster.Len(); s.selector.maxStarted == n && !s.config.ReadOnly {
			return option.Errorf("sampling.scheme", "has no effect when all %d clients train; set sampling.clients or sampling.fraction to fewer, or remove it", n)
		}
	}
	return s.checkPopulationMemory()
}

// checkPopulationMemory rejects a population that is too large to evaluate or to train in one round, before any list of its
// clients is allocated.
func (s *spec) checkPopulationMemory() error {
	const cohortBytes = 3 * 8 // for each client: its index in the draw, in a sorted copy and in the round's shards
	if s.config.ReadOnly || s.isReplica {
		return nil
	}
	population := s.roster.all.Len()
	evaluatedCount := min(cmp.Or(s.config.Eval.Clients, population), population)
	if err := memlimit.Check("evaluating "+formatCount(evaluatedCount)+" clients", float64(evaluatedCount)*float64(unsafe.Sizeof(clientEvaluation{}))); err != nil {
		return option.Errorf("eval.clients", "%w; evaluate a sample of them with eval.clients, or lower data.clients", err)
	}
	if err := memlimit.Check("a round of "+formatCount(s.selector.maxStarted)+" clients", cohortBytes*float64(s.selector.maxStarted)); err != nil {
		return option.Errorf("sampling", "%w; train a sample of them with sampling.clients, or lower data.clients", err)
	}
	return nil
}

func (s Sampling) resolve(r *Roster, overSelection float64) (sel selector, err error) {
	switch sel.cohortSize = r.Len(); {
	case s.Clients > 0:
		sel.cohortSize = min(s.Clients, r.Len())
	case s.Fraction > 0:
		sel.cohortSize = max(int(math.Round(s.Fraction*float64(r.Len()))), 1)
	}
	sel.meanCohortSize = float64(sel.cohortSize)
	sel.maxStarted = min(sel.cohortSize+int(math.Ceil(float64(float32(overSelection*sel.meanCohortSize)))), r.Len()) // so that 0.1·30 is 3
	if sel.draw, err = s.Scheme.Prepare(r, sel.maxStarted); err != nil {
		return sel, err
	}
	switch scheme := s.Scheme.(type) {
	case Fixed:
		sel.maxStarted = len(slices.MaxFunc(scheme.Cohorts, func(a, b []string) int { return len(a) - len(b) }))
		sel.cohortSize, sel.meanCohortSize = sel.maxStarted, float64(sel.maxStarted)
	case Poisson:
		sel.meanCohortSize *= scheme.Rate
		sel.maxStarted = min(int(sel.meanCohortSize+6*math.Sqrt(sel.meanCohortSize))+1, r.Len())
		sel.cohortSize = sel.maxStarted
	case Adaptive:
		sel.adaptive = scheme
	}
	if s.Dropout != nil {
		if sel.dropout, err = s.Dropout.Resolve(r); err != nil {
			return sel, option.Under("dropout", err)
		}
	}
	sel.dropped, err = resolveCohorts(r, "dropped", s.Dropped)
	return sel, err
}

func resolveCohorts(r *Roster, key string, lists [][]string) ([][]ID, error) {
	ids := make([][]ID, len(lists))
	for i, names := range lists {
		var err error
		if ids[i], err = r.Cohort(names); err != nil {
			return nil, option.Under(fmt.Sprintf("%s[%d]", key, i), err)
		}
	}
	return ids, nil
}

// sampleCohort returns the clients that report in a round: those drawn, less those that drop out. It also returns how
// many others the sampler has sent the model.
func (s *Sim) sampleCohort(ctx context.Context, round int) (ids []ID, queried int) {
	panicOnError(s.CheckRounds(round))
	if poisson, ok := s.config.Sampling.Scheme.(Poisson); ok && s.roster.private && s.secret == nil {
		ids = s.drawByID(round, poisson.Rate)
	} else {
		sel, r := &s.selector, s.getCohortKey().Stream("cohort", round)
		if ids = s.checkDraw(sel.draw(round, r)); sel.adaptive != nil {
			ids, queried = s.selectAdaptively(ctx, round, ids, r)
		}
	}
	for _, id := range ids {
		s.selectedCount += min(s.roster.Size(id), 1)
	}
	return s.removeDropouts(round, ids), queried
}

// drawByID is Poisson sampling for a private run whose cohorts come from the seed: each client's draw depends on its
// id alone. Under a secret key, which no other run shares, the faster draw of [Poisson] has the same distribution.
func (s *spec) drawByID(round int, rate float64) (ids []ID) {
	sel := &s.selector
	for id := ID(len(sel.seeds)); int(id) < s.roster.Len(); id++ {
		key := s.roster.deriveClientKey(s.key, "cohort", 0, id)
		sel.seeds = append(sel.seeds, binary.LittleEndian.Uint64(key[:]))
	}
	var source rand.PCG // which is much faster to seed than ChaCha8
	r, roundSeed := rand.New(&source), s.key.Stream("cohort", round).Uint64()
	for id, seed := range sel.seeds {
		if source.Seed(seed^roundSeed, seed+roundSeed); r.Float64() < rate {
			ids = append(ids, ID(id))
		}
	}
	return ids
}

func (s *spec) removeDropouts(round int, ids []ID) []ID {
	sel := &s.selector
	return slices.DeleteFunc(ids, func(id ID) bool {
		return len(sel.dropped) > 0 && slices.Contains(sel.dropped[(round-1)%len(sel.dropped)], id) ||
			sel.dropout != nil && s.roster.deriveClientKey(s.key, "dropout", round, id).Rand().Float64() < sel.dropout(id)
	})
}

// repliesPerRound returns the maximum number of replies that a round of a built-in scheme merges.
func (s *spec) repliesPerRound() int {
	if s.async() != nil {
		return s.async().Size()
	}
	return s.selector.cohortSize
}

// checkDraw returns a sorted copy of a sampler's draw.
func (s *spec) checkDraw(drawn []ID) []ID {
	ids := slices.Clone(drawn)
	slices.Sort(ids)
	for i, id := range ids {
		if id < 0 || int(id) >= s.roster.Len() || i > 0 && id == ids[i-1] {
			panic(fmt.Errorf("the sampler drew client %d; it must draw distinct ids from 0 to %d", id, s.roster.Len()-1))
		}
	}
	return ids
}
