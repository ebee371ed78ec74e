package fl

import (
	cryptorand "crypto/rand"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"

	"github.com/starling/starling/internal/dataset"
	"github.com/starling/starling/internal/rng"
	"github.com/starling/starling/internal/storage/codec"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/option"
)

// A Stage is an update transform: it modifies the model update between a client's training and the algorithm's Merge.
// Packages attack, privacy and compress each provide one.
type Stage interface {
	// Prepare checks the stage against the run, before the first round, and says what it does.
	Prepare(run *Setup) (Hooks, error)
}

// A PrivateStage is a [Stage] that bounds the influence of one client. In a run that has one, nothing that a client
// draws depends on which other clients exist: its random streams are keyed by its id in the data, not by its index.
//
// If it has a method ProtectsExamples() bool that returns true, it bounds the influence of one example instead, and its
// hooks must have [DPSGD].
type PrivateStage interface {
	Stage
	// Private marks the type. It is never called.
	Private()
}

func isPrivate(stage Stage) bool {
	_, ok := stage.(PrivateStage)
	return ok
}

// Stages holds the stages of your own that an experiment file can list.
var Stages = option.NewRegistry[Stage]("stage")

// Hooks are what a [Stage] does. Any may be nil. Their order in a round is that of the fields, whichever stages they
// come from:
//
//	Poison, Local, Collude, Corrupt, Protect, Compress, Admit, the mean or a Rule, Release, Merge
//
// Hooks on an [Upload] run for many clients concurrently, so they change nothing else.
type Hooks struct {
	Name string // the stage's key in an experiment file; it names its state and its random streams

	// State, if not nil, points to a serializable value that a checkpoint saves. Only Release and DPSGD may change it.
	State any
	// Secret makes the run's cohorts and this stage's streams come from a random secret key, and not from the seed.
	Secret bool

	// Attack names malicious clients, and says what they do. Only one stage may have it.
	Attack *Attack

	// DPSGD makes local training private for each example. With it, Secret covers batches, dropout and augmentation, but
	// not cohorts.
	DPSGD *DPSGD

	Protect  func(u *Upload) // on the client, such as clipping
	Compress func(u *Upload) // leaves what the server would decode, and sets u.Bytes
	Admit    func(u *Upload) // on the server, to each update

	// Release changes the round's aggregate. With it, a round in which nobody reports is merged too, only the
	// configured sampler may choose a cohort, and nobody may collude.
	Release func(s *Server, total *Total)
	// Report adds to the result of an evaluated round.
	Report func(r *Result)
	// CheckRounds returns an error if the run must not continue to the given total of rounds. It is called before each
	// round, and by [Sim.CheckRounds].
	CheckRounds func(total int) error

	encode func(u *Upload) // of [SecureAggregation], after all other hooks on an upload
}

// An Attack is the part of [Hooks] that concerns malicious clients. When one of them produces NaN or infinity, its
// reply is rejected and counted, and the run continues.
type Attack struct {
	Hostile func(ID) bool

	// Poison returns what a malicious client trains on in a round, instead of some of its examples.
	Poison func(round int, set dataset.Set) dataset.Set
	// Collude sees the round's honest updates, if there are any, before Protect. If it returns weights, all malicious
	// clients send those.
	Collude func(s *Server, honest []nn.Weights) nn.Weights
	// Corrupt changes a malicious client's update.
	Corrupt func(u *Upload)
	// Probe turns an honest client's test split into examples on which accuracy is the attack's success rate.
	Probe func(set dataset.Set) dataset.Set
}

// A Setup describes a run to a [Stage].
type Setup struct {
	Config   *Config // with its defaults filled in; not to be modified
	Clients  *Roster
	Schema   dataset.Schema
	Cohort   float64 // the number of clients in a round, on average
	Changing bool    // some device is not the same at all times

	Algorithm string // its name
	Info      Info
	Shared    nn.Weights // the global model
	Update    nn.Weights // zeros like the trained tensors of a client's update; empty if a reply has none or several

	runtime *clientRuntime
}

// Rand returns a stream that depends only on the seed and the purpose.
func (s *Setup) Rand(purpose string) *rand.Rand { return s.runtime.key.Stream("stage " + purpose) }

// ClientRand returns a stream that depends only on the seed, the purpose and the client.
func (s *Setup) ClientRand(purpose string, id ID) *rand.Rand {
	return s.Clients.deriveClientKey(s.runtime.key, "stage "+purpose, 0, id).Rand()
}

// Note adds a warning to [Sim.Warnings].
func (s *Setup) Note(text string) { s.runtime.warnings = append(s.runtime.warnings, text) }

// An Upload is a client's model update on its way to the server.
type Upload struct {
	Client *Client
	Value  nn.Weights // the trained tensors, to be changed in place
	Weight float64
	Bytes  int // that Value takes on the wire

	hookIndex int // that is running
	stream    *rand.Rand
	sums      map[string]float64
	integers  []int64               // see [SecureAggregation]
	memories  map[string]nn.Weights // by stage; nil until one is asked for
}

// Rand returns a random stream that belongs to this hook, client and round.
func (u *Upload) Rand() *rand.Rand {
	if v := u.Client.task; u.stream == nil {
		u.stream = v.runtime.deriveUploadKey(u.hookIndex, v.mode, v.round, v.id).Rand()
	}
	return u.stream
}

// Memory returns weights like Value that the client keeps for this stage from round to round. They start at zero.
func (u *Upload) Memory() nn.Weights {
	if u.memories == nil && !u.Client.load(stageSlot, reflect.ValueOf(&u.memories).Elem()) {
		u.memories = map[string]nn.Weights{}
	}
	name := u.Client.task.runtime.pipeline.hooks[u.hookIndex].Name
	if _, ok := u.memories[name]; !ok {
		u.memories[name] = u.Client.Zeros(u.Value)
	}
	return u.memories[name]
}

// Count adds x to a sum over the cohort, which Release finds in [Total.Sums].
func (u *Upload) Count(name string, x float64) {
	if u.sums == nil {
		u.sums = map[string]float64{}
	}
	u.sums[name] += x
}

// A Total is a round's combined update. Its Value is empty if nobody reported.
type Total struct {
	Delta
	Sums map[string]float64 // see [Upload.Count]

	key rng.Key
}

// Rand returns one of any number of random streams that belong to this stage and round.
func (t *Total) Rand(part int) *rand.Rand { return t.key.Stream("part", part) }

// A pipeline is the hooks of all a run's stages. Its zero value does nothing.
type pipeline struct {
	stages   []*Hooks
	attack   Attack
	hooks    []updateHook // on an upload, in order
	releases bool
	dpsgd    *Hooks     // of the stage that has [DPSGD], or nil
	secure   *secureSum // nil without [SecureAggregation]
}

// An updateHook is one hook on an upload.
type updateHook struct {
	*Hooks
	phase int
	run   func(*Upload)
}

// The phases of an upload.
const (
	phaseCorrupt = iota
	phaseProtect
	phaseCompress
	phaseAdmit
	phaseEncode
)

func (p *pipeline) isMalicious(id ID) bool { return p.attack.Hostile != nil && p.attack.Hostile(id) }

// annotateError names the likelier cause of a divergence under attack.
func (p *pipeline) annotateError(err error) error {
	if p.attack.Hostile == nil || !errors.Is(err, ErrDiverged) {
		return err
	}
	return fmt.Errorf("%w; but if the attack has corrupted the global model, weaken it, or use an aggregator such as median", err)
}

// resolveStages prepares the stages, and then repeats the dry run with them.
func (rt *clientRuntime) resolveStages() error {
	if len(rt.config.Stages) == 0 {
		return nil
	}
	p := &rt.pipeline
	setup := &Setup{
		Config: &rt.config, Clients: rt.roster, Schema: rt.schema, Cohort: rt.selector.meanCohortSize,
		Algorithm: rt.algorithmName(), Info: rt.algorithm.Info, Shared: rt.server.Model, Update: rt.dryRun.update, runtime: rt,
	}
	if setup.Changing = rt.fleet != nil && rt.fleet.Changing(); rt.async() != nil {
		setup.Cohort = float64(rt.async().Size())
	}
	for _, stage := range rt.config.Stages {
		h, err := stage.Prepare(setup)
		if err == nil && protectsExamples(stage) != (h.DPSGD != nil) {
			err = fmt.Errorf("stage %s must have the hook DPSGD if and only if it protects examples", h.Name)
		}
		if err == nil {
			err = rt.addStage(&h)
		}
		if err != nil {
			return err
		}
	}
	slices.SortStableFunc(p.hooks, func(a, b updateHook) int { return a.phase - b.phase })
	if p.releases && p.attack.Collude != nil {
		return option.Errorf("attack", "colluding clients would pass the others' updates on, which no privacy bound covers; use another, such as sign-flip")
	}
	return runInOrder(rt.resolveSecureSum, rt.runDryRun)
}

func (s *spec) addStage(h *Hooks) error {
	p, steps := &s.pipeline, []func(*Upload){phaseProtect: h.Protect, phaseCompress: h.Compress, phaseAdmit: h.Admit, phaseEncode: h.encode}
	if h.Name == "" || slices.ContainsFunc(p.stages, func(other *Hooks) bool { return other.Name == h.Name }) {
		return fmt.Errorf("each stage needs a name of its own, but one has %q", h.Name)
	}
	if a := h.Attack; a != nil {
		if a.Hostile == nil || p.attack.Hostile != nil {
			return option.Errorf(h.Name, "a run can have one attack, which must say who is malicious")
		}
		p.attack, steps[phaseCorrupt] = *a, a.Corrupt
	}
	needsUpdate := h.Release != nil || h.Attack != nil && h.Attack.Collude != nil
	for phase, do := range steps {
		if do != nil {
			p.hooks, needsUpdate = append(p.hooks, updateHook{h, phase, do}), true
		}
	}
	switch {
	case s.algorithm.Pooled:
		return option.Errorf(h.Name, "%s has no clients in training; remove this section, or use a federated algorithm", s.algorithmName())
	case needsUpdate && s.algorithm.update == nil:
		return option.Errorf(h.Name, "acts on one update of the global model, which %s does not send; use an algorithm that does, such as fedavg", s.algorithmName())
	case s.async() != nil && h.Release != nil:
		return option.Errorf(h.Name, "needs synchronous rounds; remove clock.async")
	case s.async() != nil && s.async().Size() == 1 && p.attack.Collude != nil:
		return option.Errorf(h.Name, "needs honest updates in the same round; use fedbuff with a buffer above 1, or another attack")
	case h.State != nil && reflect.TypeOf(h.State).Kind() != reflect.Pointer:
		return fmt.Errorf("the state of stage %s must be a pointer", h.Name)
	case h.State != nil:
		if err := codec.Check(reflect.TypeOf(h.State).Elem()); err != nil {
			return fmt.Errorf("the state of stage %s: %w", h.Name, err)
		}
	}
	if h.DPSGD != nil {
		p.dpsgd = h
	}
	if h.Secret {
		s.secret = new(rng.Key)
		_, _ = cryptorand.Read(s.secret[:]) // it never fails
	}
	p.stages, p.releases = append(p.stages, h), p.releases || h.Release != nil
	return nil
}

func (s *spec) deriveStageKey(h *Hooks) rng.Key {
	if h.Secret {
		return s.secret.Derive("stage " + h.Name)
	}
	return s.key.Derive("stage " + h.Name)
}

// deriveUploadKey returns the key of the stream that a hook draws from in one task.
func (rt *clientRuntime) deriveUploadKey(step int, mode taskMode, round int, id ID) rng.Key {
	if rt.secret != nil && rt.isReplica && mode == modeTrain {
		return rt.uploadKeys[id][step]
	}
	st := rt.pipeline.hooks[step]
	return rt.roster.deriveClientKey(rt.deriveStageKey(st.Hooks), string(mode), round, id, st.phase)
}

// transformUpdate passes a client's update through the stages. The caller saves their per-client state.
func (p *pipeline) transformUpdate(c *Client, update *Delta, t *roundStats, x *auxiliaryOutput) (memories map[string]nn.Weights) {
	malicious := p.isMalicious(c.ID())
	if p.attack.Collude != nil && !malicious {
		x.Honest = Mine(c, update.Value.Trainable())
	}
	update.Value = c.Copy(update.Value) // it may share memory with the client's state
	u := &Upload{Client: c, Value: update.Value.Trainable(), Weight: update.Weight}
	u.Bytes = 4 * u.Value.Len()
	if malicious {
		u.Value.Set(c.task.runtime.forged)
	}
	for i, step := range p.hooks {
		if u.hookIndex, u.stream = i, nil; malicious || step.phase != phaseCorrupt {
			panicIfNonFinite("its update", inspect(reflect.ValueOf(u.Value)).NonFinite) // a hook could hide it
			step.run(u)
		}
	}
	update.Weight, x.Sums, x.Integers = u.Weight, u.sums, u.integers
	panicIfNonFinite("its update", inspect(reflect.ValueOf(*update)).NonFinite)
	t.Traffic.Up += int64(u.Bytes - 4*u.Value.Len())
	return u.memories
}

// encodeStates returns the encoded state of each stage.
func (p *pipeline) encodeStates() map[string][]byte {
	states := map[string][]byte{}
	for _, h := range p.stages {
		if states[h.Name] = nil; h.State != nil {
			states[h.Name] = codec.Append(nil, reflect.ValueOf(h.State).Elem())
		}
	}
	return states
}

func (p *pipeline) restore(states map[string][]byte) error {
	if len(states) != len(p.stages) {
		return fmt.Errorf("it has %d stages, not %d", len(states), len(p.stages))
	}
	for _, h := range p.stages {
		encoded, ok := states[h.Name]
		if !ok {
			return fmt.Errorf("it is of a run without %s", h.Name)
		}
		if h.State != nil {
			state := reflect.ValueOf(h.State).Elem()
			state.SetZero()
			if err := codec.Decode(encoded, state, nil); err != nil {
				return err
			}
		}
	}
	return nil
}
