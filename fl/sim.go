package fl

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/starling/starling/internal/aggregate"
	"github.com/starling/starling/internal/clock"
	"github.com/starling/starling/internal/dataset"
	"github.com/starling/starling/internal/engine"
	"github.com/starling/starling/internal/engine/cpu/kernel"
	"github.com/starling/starling/internal/executor"
	"github.com/starling/starling/internal/storage/resident"
	"github.com/starling/starling/internal/storage/store"
	"github.com/starling/starling/nn"
)

// A Sim is a simulation in progress. Its methods must not be called concurrently.
//
// When a method fails or its context is canceled, the Sim is still between two rounds, and can continue or be
// checkpointed. The exception is a failure on the server, such as a global model that is no longer finite: every
// later call then returns that error.
type Sim struct {
	runState
	runtime  *clientRuntime
	executor executor.Executor

	lossQuerySeconds float64 // that this round's sampler has waited for losses
	selectedCount    int     // of this round's clients, before any drop out
	taskSerial       int     // of the last task that was encoded for other machines
	fatalErr         error
}

// New checks a configuration and prepares its simulation, which the caller closes. It dry-runs the algorithm on a few
// examples, so that what cannot work fails here. An error about one key is an [*option.Error].
func New(config Config) (*Sim, error) {
	spec, err := newSpec(config, false)
	if err != nil {
		return nil, err
	}
	s := &Sim{runState: runState{
		spec:     spec,
		store:    resident.NewStore(store.New(int64(spec.config.StateMemory)<<20, spec.config.SpillDir)),
		progress: progress{Ledger: map[ID]map[string]float64{}, History: map[ID]Record{}, Work: map[ID]clock.Work{}},
	}}
	if s.runtime, err = newClientRuntime(spec, s.store, &s.progress.Queue); err != nil {
		return nil, errors.Join(err, s.store.Close())
	}
	s.serverState, s.executor = s.runtime.serverState, s.runtime.host
	err = runInOrder(s.runtime.checkMemory, s.checkGoals, func() error { return s.SetExecutor(config.Platform.NewExecutor) })
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// SetExecutor runs the client tasks on the executor that newExecutor returns, from now on. With nil it does nothing.
// [Sim.Close] closes the executor. It is for package starling, which connects a simulation to a cluster this way.
func (s *Sim) SetExecutor(newExecutor executor.Factory) error {
	if newExecutor == nil {
		return nil
	}
	next, err := newExecutor(s.runtime.host, executor.Workload{
		Schema: s.schema, Clients: s.roster.all, Central: s.config.Data.Central,
		WeightCount: s.initial.Len(), CohortSize: s.repliesPerRound(), Concurrency: s.selector.maxStarted,
		Constants: s.listInitialWeights(),
		ListReadOnly: func() []nn.Weights {
			return append([]nn.Weights{s.server.Model}, aggregate.ListWeights(s.algorithmState.Elem())...)
		},
		Server: s.device.residency,
	})
	if err != nil {
		return err
	}
	if s.roster.replaced != nil && !next.SharesDataset() {
		return errReplacedData
	}
	s.executor = next
	s.device.backend, _ = next.(engine.ServerBackend)
	return nil
}

var errReplacedData = errors.New("other machines do not see SetData; use either SetData or a cluster")

// Close releases the workers and any state on disk, other than checkpoints.
func (s *Sim) Close() error {
	return errors.Join(s.runtime.host.Close(), s.executor.Close(), s.store.Close())
}

// Config returns the configuration, with its defaults filled in.
func (s *Sim) Config() Config { return s.config }

// Network returns the network that the model section describes. See [Sim.FindModel] for that of a client.
func (s *Sim) Network() nn.Network { return s.net }

// HasCompleteGlobalModel reports whether the global model is complete, so that it can predict without a client's part.
func (s *Sim) HasCompleteGlobalModel() bool { return s.runtime.sharesAll() }

// Clients returns the list of clients.
func (s *Sim) Clients() *Roster { return s.roster }

// Warnings returns the warnings for the user before the run: settings without effect, and memory requirements.
func (s *Sim) Warnings() []string { return s.warnings }

// Totals describes the work that a [Sim] has done, before any restore too.
type Totals struct {
	Rounds   int
	Examples int           // that local training consumed
	Train    time.Duration // from sampling to the new global model
	Eval     time.Duration
}

// Totals returns the work done so far.
func (s *Sim) Totals() Totals { return s.progress.Totals }

// Kernels returns the name of the kernel set in use. Results are bitwise reproducible under the same set.
func Kernels() (string, error) { return kernel.Active() }

// Shared returns a copy of the global model, which is empty if the algorithm has none. A part that stays on the
// clients has its initial values. Like every model that a Sim returns, it includes the frozen tensors.
func (s *Sim) Shared() nn.Weights { return s.constants.joinCopy(s.viewGlobalModel()) }

// viewGlobalModel is [Sim.Shared] without the constants, and without copying.
func (s *runState) viewGlobalModel() nn.Weights {
	if s.server.Model.Empty() {
		return nn.Weights{}
	}
	return nn.Join(s.initial, s.server.Model)
}

// SetShared replaces tensors of the global model by those of w with the same names. Frozen tensors cannot change.
func (s *Sim) SetShared(w nn.Weights) error {
	if s.server.Model.Empty() {
		return errors.New("the algorithm has no global model")
	}
	if s.algorithm.Derived {
		return fmt.Errorf("%s derives its global model from other state, which would overwrite the new one", s.algorithmName())
	}
	if name := s.constants.findChanged(w); name != "" {
		return fmt.Errorf("tensor %s is frozen, so it cannot change; give its values in Model.Start", name)
	}
	w = w.Without(s.constants.Weights)
	all := nn.Join(s.initial, s.server.Model)
	for _, t := range w.Tensors() {
		if !aggregate.HaveSameTensors(nn.Of(t), all.Filter(func(other nn.Spec) bool { return other.Name == t.Name })) {
			return fmt.Errorf("the model has no tensor %s of shape %v", t.Name, t.Shape)
		}
		if !s.server.Model.Has(t.Name) && !slices.Equal(t.Data, all.Tensor(t.Name).Data) {
			return fmt.Errorf("under %s, tensor %s stays on the clients; leave it out", s.algorithmName(), t.Name)
		}
	}
	if nonFinite := inspect(reflect.ValueOf(w)).NonFinite; nonFinite != "" {
		return fmt.Errorf("%s holds NaN or infinity", nonFinite)
	}
	return executor.RecoverAsError(func() { s.server.Model.Set(w) })
}

// SetData replaces the data of the client with c's id, from now on. A checkpoint does not hold data, so do it again
// after [Sim.Restore].
func (s *Sim) SetData(c dataset.Client) error {
	if !s.executor.SharesDataset() {
		return errReplacedData
	}
	id, err := s.roster.Find(c.ID)
	if err != nil {
		return err
	}
	if err := (&dataset.Dataset{Schema: s.schema, Clients: dataset.Clients{c}}).Check(); err != nil {
		return err
	}
	if s.roster.replaced == nil {
		s.roster.replaced = map[ID]dataset.Client{}
	}
	s.roster.replaced[id] = c
	s.selector.draw = nil // its probabilities may depend on sizes
	return nil
}

// Kernels names the software that computes the simulation: the CPU kernel set, and the GPU's runtime if it uses one.
func (s *Sim) Kernels() string { return s.executor.Describe() }

// WeightCount returns the number of weights in the model.
func (s *Sim) WeightCount() int { return s.initial.Len() + s.constants.Len() + s.net.Base.Len() }

// CheckRounds returns an error if a stage would stop the run before the given total of rounds, as a privacy budget
// does. After [Sim.Restore], it finds that before any training.
func (s *Sim) CheckRounds(total int) error {
	for _, h := range s.pipeline.stages {
		if h.CheckRounds != nil {
			if err := h.CheckRounds(total); err != nil {
				return err
			}
		}
	}
	return nil
}
