package fl

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/internal/dataset"
	"github.com/starling/starling/internal/rng"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/optim"
	"github.com/starling/starling/option"
)

// A Server is the coordinator, as an algorithm sees it.
type Server struct {
	// Model is the global model. It is evaluated if it has all of the network's tensors. In the model file, those that
	// it lacks have their initial values.
	Model nn.Weights

	runtime      *clientRuntime
	ctx          context.Context
	round        int
	cohort       []ID
	isEvaluating bool
	logs         roundStats
	random       *rand.Rand
	hasApplied   bool // Apply was called in this round
}

// Clients returns the list of clients.
func (s *Server) Clients() *Roster { return s.runtime.roster }

// Cohort returns the clients that report in this round, in id order.
func (s *Server) Cohort() []ID { return s.cohort }

// Round returns the number of the round, from 1. During evaluation, it is that of the last round done.
func (s *Server) Round() int { return s.round }

// IsEvaluating reports whether Send is called for Personal and Report, and not for Local.
func (s *Server) IsEvaluating() bool { return s.isEvaluating }

// Schema describes the examples, as [Client.Schema] does.
func (s *Server) Schema() dataset.Schema { return s.runtime.schema }

// Net returns the network.
func (s *Server) Net() nn.Network { return s.runtime.net }

// Initial returns the model's initial weights without its [Server.Constants]. They must not be modified.
func (s *Server) Initial() nn.Weights { return s.runtime.initial }

// LR returns the clients' learning rate in this round, before any client's override.
func (s *Server) LR() float64 { return s.runtime.resolveSettings(serverID, s.round).rates.LR }

// Plan returns a client's optimizer, and the steps that it is configured to take in a round.
func (s *Server) Plan(id ID) (o optim.Optimizer, steps int) {
	st := s.runtime.resolveSettings(id, s.round)
	_, steps = st.countBatches(s.runtime.roster.Size(id))
	return st.optimizer, steps
}

// Rand returns the server's random stream of this round. Send must not call it.
func (s *Server) Rand() *rand.Rand {
	if s.random == nil {
		s.random = s.runtime.key.Stream("server", s.round)
	}
	return s.random
}

// Log adds a value to the round's metric logs.name. Send must not call it.
func (s *Server) Log(name string, value float64) { s.logs.Logs.Add(name, value, 1) }

// Parallel runs task(0), ..., task(n−1) on all workers. Send must not call it.
func (s *Server) Parallel(n int, task func(i int)) { s.runtime.host.MustRun(s.ctx, n, task) }

// Apply moves the global model by delta, through the server's optimizer. Statistics bypass that.
func (s *Server) Apply(delta nn.Weights) {
	if s.hasApplied = true; delta.Empty() {
		return
	}
	rt := s.runtime
	model := s.Model.Filter(func(t nn.Spec) bool { return t.Role != nn.Frozen && delta.Has(t.Name) })
	body := func(trace *nn.Trace) {
		trace.Set(model, trace.Params(model, false).Zip(trace.Params(delta, false), func(t nn.Spec, w, d graph.Value) graph.Value {
			if t.Role == nn.Trained {
				d = rt.serverOptimizer.Move(d, rt.optimizerState.bindTensor(t.Name))
			}
			if t.Role == nn.Counter {
				return roundToInteger(w.Add(d))
			}
			return w.Add(d)
		}))
	}
	if !model.Empty() && rt.device.holdsWeights(delta) {
		rt.device.backend.RunServerStep(s.traceProgram(body), serverRandom{s})
	} else {
		s.Loop(1, body)
	}
}

// roundToInteger rounds halves away from zero. Unlike adding a half, doubling is exact.
func roundToInteger(x graph.Value) graph.Value {
	magnitude := x.Abs()
	return magnitude.Scale(2).Floor().Sub(magnitude.Floor()).Mul(x.Sign())
}

// Declare is for Init. It traces body on a batch x and its features z, and returns the new tensors that body asks
// p for. They start as model.init has them, or else are drawn, and join the initial weights.
func (s *Server) Declare(body func(p nn.Params, x, z graph.Value)) nn.Weights {
	rt := s.runtime
	declared := nn.Declare(nn.Join(rt.constants.Weights, rt.initial), rt.schema.Shape, rt.initializer.initialize, func(p nn.Params, x graph.Value) {
		body(p, x, rt.net.Encoder(p, x))
	})
	rt.initial = nn.Join(rt.initial, declared)
	return rt.device.adoptWeights(declared.Clone())
}

// Refuse is for Init. It ends the run with an error about an experiment's key, such as "algorithm.clusters".
func (s *Server) Refuse(key, format string, args ...any) { panic(option.Errorf(key, format, args...)) }

// Warn is for Init. It shows the user a warning before the run.
func (s *Server) Warn(text string) { s.runtime.warnings = append(s.runtime.warnings, text) }

// ReserveMemory declares that the server will keep the given number of additional models, and rejects a run that they cannot fit.
func (s *Server) ReserveMemory(models int) {
	panicOnError(s.runtime.reserveMemory("algorithm", fmt.Sprintf("keeping %d models on the server", models), 4*models*s.runtime.initial.Len()))
}

// A Roster is the server's registry of client ids and sizes.
type Roster struct {
	all      dataset.Population
	eligible int                   // the rest are held out
	replaced map[ID]dataset.Client // by Sim.SetData
	ids      func() map[string]ID
	private  bool // the run has a PrivateStage
}

func newRoster(all dataset.Population, heldOut int) *Roster {
	return &Roster{all: all, eligible: all.Len() - heldOut, ids: sync.OnceValue(func() map[string]ID {
		ids := make(map[string]ID, all.Len())
		for i := range all.Len() {
			ids[all.ID(i)] = ID(i)
		}
		return ids
	})}
}

// Len returns the number of clients that can train. Held-out clients have the ids from Len on.
func (r *Roster) Len() int { return r.eligible }

// Name returns a client's id in the data.
func (r *Roster) Name(id ID) string { return r.all.ID(int(id)) }

// IsPrivate reports whether the run has a [PrivateStage] that protects clients.
func (r *Roster) IsPrivate() bool { return r.private }

// IsSample reports whether these are the few synthetic clients that [Sim.EstimateCost] times. Options that name or count
// the real clients do not apply to them.
func (r *Roster) IsSample() bool {
	_, isSample := r.all.(samplePopulation)
	return isSample
}

// deriveClientKey returns the key of a client's stream. A private run keys it by the client's id in the data, because
// the index changes when another client is added or removed.
func (r *Roster) deriveClientKey(key rng.Key, purpose string, round int, id ID, coordinates ...int) rng.Key {
	index := int(id)
	if r.private && id != serverID {
		key, index = key.DeriveClient(r.Name(id)), 0
	}
	var buffer [4]int
	return key.Derive(purpose, append(append(buffer[:0], round, index), coordinates...)...)
}

// Size returns the number of a client's training examples.
func (r *Roster) Size(id ID) int { return r.count(id, dataset.Train) }

func (r *Roster) count(id ID, split dataset.Split) int {
	if c, ok := r.replaced[id]; ok {
		return c.Split(split).Len()
	}
	return r.all.Size(int(id), split)
}

// Find returns the client with the given id in the data.
func (r *Roster) Find(name string) (ID, error) {
	id, ok := r.ids()[name]
	if !ok {
		return 0, fmt.Errorf("there is no client %q; the ids run from %q to %q", name, r.all.ID(0), r.all.ID(r.all.Len()-1))
	}
	return id, nil
}

// Cohort is [Roster.Find] for distinct clients that can train.
func (r *Roster) Cohort(names []string) ([]ID, error) {
	ids, seen := make([]ID, len(names)), make(map[ID]bool, len(names))
	for i, name := range names {
		id, err := r.Find(name)
		switch {
		case err != nil:
			return nil, err
		case int(id) >= r.eligible:
			return nil, fmt.Errorf("client %q is held out, and never trains", name)
		case seen[id]:
			return nil, fmt.Errorf("client %q is listed twice", name)
		}
		ids[i], seen[id] = id, true
	}
	return ids, nil
}

func (r *Roster) client(id ID) dataset.Client {
	c, ok := r.replaced[id]
	if !ok {
		c = r.all.Client(int(id))
	}
	c.Train = c.Split(dataset.Train)
	return c
}

// pooled returns one client with the training data of all that can train.
func (r *Roster) pooled() dataset.Client {
	sets := make([]dataset.Set, r.eligible)
	for id := range sets {
		sets[id] = r.client(ID(id)).Train
	}
	return dataset.Client{ID: "(pooled)", Train: dataset.Concat(sets...)}
}

// first returns the first client that can train and has examples in the split.
func (r *Roster) first(split dataset.Split) (ID, bool) {
	for id := range ID(r.eligible) {
		if r.count(id, split) > 0 {
			return id, true
		}
	}
	return 0, false
}

func idRange(from, to int) []ID {
	ids := make([]ID, to-from)
	for i := range ids {
		ids[i] = ID(from + i)
	}
	return ids
}
