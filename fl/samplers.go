package fl

import (
	"cmp"
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"sort"

	"github.com/starling/starling/internal/dataset"
	"github.com/starling/starling/internal/executor"
	"github.com/starling/starling/option"
)

func init() {
	Samplers.Register("uniform", Uniform{}, "Samples clients uniformly without replacement.")
	Samplers.Register("fixed", Fixed{}, "Replays a given list of cohorts.")
	Samplers.Register("window", Window{}, "Takes consecutive clients, in a window that slides by one each round.")
	Samplers.Register("stratified", Stratified{}, "Samples one client from each of equal blocks of the client list.")
	Samplers.Register("weighted", Weighted{}, "Samples clients with the given weights, without replacement.")
	Samplers.Register("size", BySize{}, "Samples clients in proportion to their training examples.")
	Samplers.Register("sqrt-size", BySqrtSize{}, "Samples clients in proportion to the square root of their training examples.")
	Samplers.Register("poisson", Poisson{}, "Includes each client independently with a fixed probability, as differential privacy requires.")
	Samplers.Register("power-of-choice", PowerOfChoice{}, "Power-of-Choice (Cho et al. 2022): selects the candidates with the highest loss.")
	Samplers.Register("oort", Oort{}, "Oort (Lai et al. 2021): selects clients by statistical utility and speed, with exploration.")
}

// Uniform draws clients with equal probability.
type Uniform struct{}

// Prepare implements [Sampler].
func (Uniform) Prepare(clients *Roster, m int) (Draw, error) {
	return func(_ int, r *rand.Rand) []ID { return sampleUniform(r, clients.Len(), m) }, nil
}

// sampleUniform draws m of n ids in time that does not depend on n (Floyd's algorithm).
func sampleUniform(r *rand.Rand, n, m int) []ID {
	if m >= n {
		return idRange(0, n)
	}
	ids, taken := make([]ID, 0, m), make(map[ID]bool, m)
	for last := n - m; last < n; last++ {
		id := ID(r.IntN(last + 1))
		if taken[id] {
			id = ID(last)
		}
		ids, taken[id] = append(ids, id), true
	}
	return ids
}

// Poisson takes each client independently, so a cohort's size varies and may be 0. Privacy needs it.
type Poisson struct {
	Rate float64 `required:"" range:"(0,1]" doc:"Probability that a client is in a round."`
}

// Prepare implements [Sampler]. The draw jumps over geometric gaps, so its time follows the cohort.
func (p Poisson) Prepare(clients *Roster, _ int) (Draw, error) {
	return func(_ int, r *rand.Rand) (ids []ID) {
		gap := func() float64 { return math.Floor(math.Log1p(-r.Float64()) / math.Log1p(-p.Rate)) }
		for at := gap(); at < float64(clients.Len()); at += 1 + gap() {
			ids = append(ids, ID(at))
		}
		return ids
	}, nil
}

// Fixed replays a list of cohorts.
type Fixed struct {
	Cohorts [][]string `required:"" doc:"The clients' ids, one list per round, starting over at the end."`
}

// Prepare implements [Sampler].
func (f Fixed) Prepare(clients *Roster, _ int) (Draw, error) {
	if len(f.Cohorts) == 0 {
		return nil, option.Errorf("cohorts", "is empty; give a list of ids for at least one round")
	}
	ids, err := resolveCohorts(clients, "cohorts", f.Cohorts)
	return func(round int, _ *rand.Rand) []ID { return ids[(round-1)%len(ids)] }, err
}

// Window takes consecutive clients, and slides by one each round.
type Window struct{}

// Prepare implements [Sampler].
func (Window) Prepare(clients *Roster, m int) (Draw, error) {
	return func(round int, _ *rand.Rand) []ID {
		ids := make([]ID, m)
		for j := range ids {
			ids[j] = ID((round - 1 + j) % clients.Len())
		}
		return ids
	}, nil
}

// Stratified cuts the list of clients into equal blocks, and draws one from each.
type Stratified struct{}

// Prepare implements [Sampler].
func (Stratified) Prepare(clients *Roster, m int) (Draw, error) {
	return func(_ int, r *rand.Rand) []ID {
		ids := make([]ID, m)
		for j := range ids {
			from, to := j*clients.Len()/m, (j+1)*clients.Len()/m
			ids[j] = ID(from + r.IntN(to-from))
		}
		return ids
	}, nil
}

// Weighted draws clients with the given weights.
type Weighted struct {
	Weights PerClient `required:"" range:"[0,inf)" doc:"The sampling weight of each client: a list in id order, or a mapping by id."`
}

// Prepare implements [Sampler].
func (w Weighted) Prepare(clients *Roster, m int) (Draw, error) {
	weights, err := w.Weights.Resolve(clients)
	if err != nil {
		return nil, option.Under("weights", err)
	}
	u := newWeightedSampler(clients.Len(), weights)
	if u.positiveCount < m {
		return nil, option.Errorf("weights", "only %d are positive, but a round has %d clients; lower sampling.clients", u.positiveCount, m)
	}
	return u.draw(m), nil
}

// BySize draws clients with probability proportional to their training examples.
type BySize struct{}

// Prepare implements [Sampler].
func (BySize) Prepare(clients *Roster, m int) (Draw, error) {
	return newWeightedSampler(clients.Len(), func(id ID) float64 { return float64(clients.Size(id)) }).draw(m), nil
}

// BySqrtSize draws clients with probability proportional to the square root of their training examples.
type BySqrtSize struct{}

// Prepare implements [Sampler].
func (BySqrtSize) Prepare(clients *Roster, m int) (Draw, error) {
	return newWeightedSampler(clients.Len(), func(id ID) float64 { return math.Sqrt(float64(clients.Size(id))) }).draw(m), nil
}

// A weightedSampler draws clients by their weights.
type weightedSampler struct {
	weight        func(ID) float64
	cumulative    []float64
	positiveCount int // clients with positive weights
}

func newWeightedSampler(n int, weights func(ID) float64) weightedSampler {
	u, sum := weightedSampler{weight: weights, cumulative: make([]float64, n)}, 0.0
	for id := range ID(n) {
		if x := weights(id); x > 0 {
			sum += x
			u.positiveCount++
		}
		u.cumulative[id] = sum
	}
	return u
}

// draw takes clients one at a time, renormalizing over those left. Drawing again after a repeat does just that;
// once the clients taken hold half the total weight, a new sampler without them keeps repeats rare.
func (u weightedSampler) draw(m int) Draw {
	n := len(u.cumulative)
	return func(_ int, r *rand.Rand) []ID {
		ids, taken := make([]ID, 0, m), make(map[ID]bool, m)
		for left, gone := u, 0.0; len(ids) < min(m, u.positiveCount); {
			if gone > left.cumulative[n-1]/2 {
				left, gone = newWeightedSampler(n, func(id ID) float64 {
					if taken[id] {
						return 0
					}
					return u.weight(id)
				}), 0
			}
			x := r.Float64() * left.cumulative[n-1]
			if id := ID(sort.Search(n-1, func(i int) bool { return left.cumulative[i] > x })); !taken[id] && u.weight(id) > 0 {
				ids, taken[id], gone = append(ids, id), true, gone+u.weight(id)
			}
		}
		return ids
	}
}

// An Adaptive is a [Sampler] that observes the run. Its [Draw] gives candidates, of which it then chooses.
type Adaptive interface {
	Sampler
	// Choose returns at most m of the candidates, which are in id order, available and have examples.
	Choose(s *SelectionContext, candidates []ID, m int, r *rand.Rand) []ID
}

// A SelectionContext is what an [Adaptive] sampler can query at the start of a round.
type SelectionContext struct {
	Round   int
	Clients *Roster
	History map[ID]Record // of the clients that have reported; not to be modified

	simulation *Sim
	ctx        context.Context
	queried    []ID
}

// A Record describes a client's last training.
type Record struct {
	Round int
	Loss  float64
}

// Losses sends the global model to some clients, and returns its loss on each one's training examples.
func (s *SelectionContext) Losses(ids []ID) []float64 {
	losses, err := gather[float64](s.ctx, s.simulation, task{Kind: taskLoss, Round: s.Round - 1}, ids)
	panicOnError(err)
	s.queried = append(s.queried, ids...)
	if simulation := s.simulation; simulation.fleet != nil { // the round waits for the slowest of these clients
		start := simulation.progress.Timing.Seconds + simulation.lossQuerySeconds
		var seconds float64
		for _, id := range ids {
			seconds = max(seconds, float64(simulation.roster.Size(id))/simulation.fleet.At(int(id), start).Speed)
		}
		simulation.lossQuerySeconds += seconds
	}
	return losses
}

func (rt *clientRuntime) computeTrainingLoss(w *executor.Worker, t task, id ID) float64 {
	c := rt.beginTask(w, id, modeEvaluate, t.Round).withGlobalNetwork()
	return c.Loss(rt.server.Model, c.Data(dataset.Train))
}

// Seconds returns the simulated time that a client's task would take, or 0 in a run without a clock.
func (s *SelectionContext) Seconds(id ID) float64 {
	if s.simulation.fleet == nil {
		return 0
	}
	p := &s.simulation.progress
	if _, isMeasured := p.Work[id]; !isMeasured { // later estimates use the client's last task
		if _, err := s.simulation.estimateLatencies(context.Background(), p.Totals.Rounds+1, []ID{id}, p.Timing.Seconds); err != nil {
			panic(err)
		}
	}
	return s.simulation.runtime.computeLatency(id, p.Work[id], p.Timing.Seconds).Seconds()
}

// selectAdaptively lets an adaptive sampler choose. It also returns how many clients were sent the model only to report their loss.
func (s *Sim) selectAdaptively(ctx context.Context, round int, drawn []ID, r *rand.Rand) (ids []ID, queried int) {
	candidates := slices.DeleteFunc(slices.Clone(drawn), func(id ID) bool {
		return s.roster.Size(id) == 0 || s.fleet != nil && !s.fleet.Online(int(id), s.progress.Timing.Seconds)
	})
	if len(candidates) == 0 {
		return drawn[:min(len(drawn), s.selector.maxStarted)], 0 // so that the clock finds them offline, and waits
	}
	survey := SelectionContext{Round: round, Clients: s.roster, History: s.progress.History, simulation: s, ctx: ctx}
	ids = s.checkDraw(s.selector.adaptive.Choose(&survey, candidates, s.selector.maxStarted, r))
	return ids, len(slices.DeleteFunc(survey.queried, func(id ID) bool {
		_, chosen := slices.BinarySearch(ids, id)
		return chosen
	}))
}

func (rt *clientRuntime) checkAdaptive() error {
	_, asks := rt.config.Sampling.Scheme.(PowerOfChoice)
	oort, _ := rt.config.Sampling.Scheme.(Oort)
	switch {
	case rt.selector.adaptive != nil && rt.selector.maxStarted == rt.roster.Len():
		return option.Errorf("sampling", "this scheme has no choice when all %d clients train; set clients or fraction", rt.roster.Len())
	case asks && !rt.sharesAll():
		return option.Errorf("sampling.scheme", "needs the loss of a complete global model, which %s lacks; use oort", rt.algorithmName())
	case oort.Duration > 0 && rt.fleet == nil:
		return option.Errorf("sampling.duration", "has no effect without a clock section; add one, or remove it")
	}
	return nil
}

// PowerOfChoice draws candidates with probability proportional to their examples, and takes those on which the global
// model has the highest loss (Cho, Wang and Joshi 2022).
type PowerOfChoice struct {
	Candidates int `range:"[1,inf)" doc:"Clients that are asked for their loss; by default, twice as many as train."`
}

// Prepare implements [Sampler].
func (p PowerOfChoice) Prepare(clients *Roster, m int) (Draw, error) {
	if p.Candidates > 0 && p.Candidates < m {
		return nil, option.Errorf("candidates", "found %d, but a round takes %d clients; give at least that many", p.Candidates, m)
	}
	return BySize{}.Prepare(clients, min(cmp.Or(p.Candidates, 2*m), clients.Len()))
}

// Choose implements [Adaptive].
func (PowerOfChoice) Choose(s *SelectionContext, candidates []ID, m int, r *rand.Rand) []ID {
	return selectHighest(candidates, s.Losses(candidates), m, r)
}

// selectHighest returns the m clients with the highest values. Ties are broken at random.
func selectHighest(ids []ID, values []float64, m int, r *rand.Rand) (best []ID) {
	order := r.Perm(len(ids))
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(values[b], values[a]) })
	for _, i := range order[:min(m, len(order))] {
		best = append(best, ids[i])
	}
	return best
}

// Oort prefers clients with many examples, a high loss and a fast device, and keeps exploring new ones (Lai et al.
// 2021). A client's loss is its mean in training, where the paper takes a root mean square, and the preferred
// duration is fixed, where the paper's pacer relaxes it.
type Oort struct {
	Exploration    *float64 `default:"0.9" range:"[0,1]" doc:"Fraction of the first cohort reserved for clients that have never trained."`
	Decay          float64  `default:"0.98" range:"(0,1]" doc:"Factor on that fraction, each round."`
	MinExploration *float64 `default:"0.2" range:"[0,1]" doc:"The fraction decays no further than this."`
	Duration       float64  `range:"(0,inf)" doc:"Preferred seconds of a task, under a clock; slower clients are penalized."`
	Alpha          float64  `range:"(0,inf)" doc:"Power of that penalty; 2 if duration is given."`
}

// Validate checks that the options are compatible.
func (o *Oort) Validate() error {
	if o.Duration > 0 {
		o.Alpha = cmp.Or(o.Alpha, 2)
	} else if o.Alpha > 0 {
		return option.Errorf("alpha", "has no effect without duration; set that, or remove it")
	}
	return nil
}

// Prepare implements [Sampler].
func (Oort) Prepare(clients *Roster, _ int) (Draw, error) {
	return Uniform{}.Prepare(clients, clients.Len())
}

// Choose implements [Adaptive].
func (o Oort) Choose(s *SelectionContext, candidates []ID, m int, r *rand.Rand) []ID {
	speedFactor := func(id ID) float64 {
		if o.Duration == 0 {
			return 1
		}
		return math.Pow(min(1, o.Duration/s.Seconds(id)), o.Alpha)
	}
	var known, unexplored []ID
	var utilities, speedFactors []float64
	for _, id := range candidates {
		if last, ok := s.History[id]; ok {
			waited := math.Sqrt(0.1 * math.Log(float64(s.Round)) / float64(max(last.Round, 1)))
			known, utilities = append(known, id), append(utilities, (float64(s.Clients.Size(id))*max(last.Loss, 0)+waited)*speedFactor(id))
		} else {
			unexplored, speedFactors = append(unexplored, id), append(speedFactors, speedFactor(id))
		}
	}
	fraction := max(*o.Exploration*math.Pow(o.Decay, float64(s.Round-1)), min(*o.MinExploration, *o.Exploration))
	explore := min(max(int(math.Round(fraction*float64(m))), m-len(known)), len(unexplored))
	exploit := min(m-explore, len(known))
	if exploit > 0 { // only clients within 95% of the cutoff utility can be drawn
		cutoff := 0.95 * slices.Sorted(slices.Values(utilities))[len(known)-exploit]
		for i, u := range utilities {
			if u < cutoff {
				utilities[i] = 0
			}
		}
	}
	return append(sampleWeighted(unexplored, speedFactors, explore, r), sampleWeighted(known, utilities, exploit, r)...)
}

// sampleWeighted draws m clients by their weights, without replacement (Efraimidis and Spirakis 2006). It changes weights.
func sampleWeighted(ids []ID, weights []float64, m int, r *rand.Rand) []ID {
	for i := range weights {
		weights[i] /= r.ExpFloat64()
	}
	return selectHighest(ids, weights, m, r)
}
