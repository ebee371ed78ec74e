package fl

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"

	"github.com/starling/starling/internal/aggregate"
	"github.com/starling/starling/internal/clock"
	"github.com/starling/starling/internal/executor"
	"github.com/starling/starling/internal/rng"
	"github.com/starling/starling/internal/storage/atomicfile"
	"github.com/starling/starling/internal/storage/codec"
	"github.com/starling/starling/internal/storage/resident"
	"github.com/starling/starling/nn"
)

// runState is what a checkpoint holds, with the spec that gives it meaning.
type runState struct {
	*spec
	*serverState
	store    *resident.Store // of the clients' state
	progress progress
}

// serverState is the part of a run's state that clients' messages are made from.
type serverState struct {
	server         Server
	algorithmState reflect.Value // the algorithm's *S
	optimizerState optimizerState[string]
	device         serverDevice
}

// progress is what a checkpoint holds besides weights and the algorithm's state. Its field names are part of the
// checkpoint format.
type progress struct {
	Totals  Totals
	Traffic Traffic
	Ledger  map[ID]map[string]float64

	Last   roundStats // of the last round
	Due    bool       // the last round is still to be evaluated
	Scored bool       // the last round has been evaluated
	Warm   bool       // the algorithm's warm-up is done

	Attackers int // in the last round
	Rejected  int // of their replies, so far
	Timing    Timing
	Queue     clock.Queue[ID]
	History   map[ID]Record     // for an adaptive sampler
	Work      map[ID]clock.Work // of each client's last task, for an adaptive sampler under a clock

	Best      Best
	BestModel nn.Weights
	Stale     int // evaluations since the best
	Reached   int // the first round at the target, or 0
}

// roundStats holds the simulator's statistics of a task or a round. It is reduced as a reply is.
type roundStats struct {
	Clients, Examples int
	Loss, Norm        aggregate.Mean
	Traffic           Traffic
	Logs              aggregate.Means
}

// serverCheckpoint is the server's side of a checkpoint. Its field names are part of the format.
type serverCheckpoint struct {
	Algorithm string
	Clients   int
	Model     nn.Weights
	State     []byte
	Moments   map[string][][]float32
	Progress  progress
	Stages    map[string][]byte
	Seal      []byte // of the secret key
	Trace     []byte // a hash of the devices' trace
	Seed      uint64
	Extra     []byte
	Constants []byte // a hash of the frozen tensors
	Rounds    int    // as configured
}

// Checkpoint saves all state in dir, with the caller's extra bytes. It replaces the checkpoint that is there, which
// stays valid until the new one is. Clients' state is written only where it has changed. The key of a
// secret [Stage] goes into the file secret.key, which only its owner can read.
func (s *Sim) Checkpoint(dir string, extra []byte) error {
	if s.fatalErr != nil {
		return s.fatalErr
	}
	if s.secret != nil {
		if err := os.MkdirAll(dir, 0o777); err != nil {
			return err
		}
		if err := atomicfile.WritePrivate(filepath.Join(dir, secretFile), s.secret[:]); err != nil {
			return err
		}
	}
	var header []byte
	err := executor.RecoverAsError(func() { // a download can fail
		s.optimizerState.visitSlots(s.device.residency.PrepareRead)
		header = codec.Append(nil, reflect.ValueOf(serverCheckpoint{
			s.algorithmName(), s.roster.all.Len(), s.server.Model, codec.Append(nil, s.algorithmState.Elem()), s.optimizerState.slots, s.progress,
			s.pipeline.encodeStates(), computeKeyFingerprint(s.secret), s.fleet.Fingerprint(), s.config.Seed, extra, s.constants.getHash(), s.config.Rounds,
		}))
	})
	if err != nil {
		return err
	}
	return s.store.Checkpoint(dir, header)
}

// Restore continues from the checkpoint in dir, and returns its extra bytes. The Sim must have the configuration and
// the data of the one that wrote it, except for Rounds and Workers; its results are then bitwise identical to an uninterrupted run's.
// If dir holds no checkpoint, the error is [io/fs.ErrNotExist].
func (s *Sim) Restore(dir string) (extra []byte, err error) {
	encoded, err := s.store.Restore(dir)
	if err != nil {
		return nil, err
	}
	var h serverCheckpoint
	state := reflect.New(s.algorithm.server)
	switch err = codec.Decode(encoded, reflect.ValueOf(&h).Elem(), nil); {
	case err != nil:
	case h.Algorithm != s.algorithmName() || h.Clients != s.roster.all.Len():
		err = fmt.Errorf("it is of %s with %d clients, not %s with %d", h.Algorithm, h.Clients, s.algorithmName(), s.roster.all.Len())
	case h.Seed != s.config.Seed:
		err = fmt.Errorf("it was made with the seed %d, not %d", h.Seed, s.config.Seed)
	case !bytes.Equal(h.Trace, s.fleet.Fingerprint()):
		err = errors.New("clock.trace has changed since the run began; put it back, or start a new run")
	default:
		err = cmp.Or(s.checkStoredLength(&h), s.restoreConstants(&h))
	}
	switch {
	case err != nil:
	case !aggregate.HaveSameTensors(h.Model, s.server.Model):
		err = fmt.Errorf("its model is %v, not %v", h.Model, s.server.Model)
	default:
		err = cmp.Or(codec.Decode(h.State, state.Elem(), nil), s.pipeline.restore(h.Stages), s.restoreSecret(dir, h.Seal))
	}
	if s.fatalErr = err; err != nil {
		s.fatalErr = fmt.Errorf("checkpoint %s: %w", dir, err)
		return nil, s.fatalErr
	}
	s.device.adoptState(state.Elem(), s.algorithmState.Elem())
	s.server.Model, s.algorithmState, s.optimizerState.slots, s.progress = s.device.adoptWeights(h.Model), state, h.Moments, h.Progress
	s.optimizerState.visitSlots(s.device.residency.Adopt)
	if s.progress.Work == nil {
		s.progress.Work = map[ID]clock.Work{}
	}
	clear(s.runtime.precomputed)
	return h.Extra, nil
}

var errConstantsChanged = errors.New("the frozen tensors have changed since the run began; restore model.frozen and the initial weights, or start a new run")

// restoreConstants checks that a checkpoint was made with the run's constants. One without their hash has a copy of
// them in every model, which it removes from h and from the clients' store.
func (s *runState) restoreConstants(h *serverCheckpoint) error {
	switch {
	case bytes.Equal(h.Constants, s.constants.getHash()):
		return nil
	case h.Constants != nil || s.constants.findChanged(h.Model) != "":
		return errConstantsChanged
	}
	isVariable := func(t nn.Spec) bool { return t.Role != nn.Frozen || !s.constants.Has(t.Name) }
	h.Model, h.Progress.BestModel = h.Model.Filter(isVariable).Clone(), h.Progress.BestModel.Filter(isVariable).Clone()
	var err error
	if h.State, err = codec.FilterTensors(h.State, s.algorithm.server, isVariable); err != nil {
		return err
	}
	for number, v := range h.Progress.Queue.Versions {
		if v.State, err = codec.FilterTensors(v.State, s.algorithm.server, isVariable); err != nil {
			return err
		}
		v.Model = v.Model.Filter(isVariable).Clone()
		h.Progress.Queue.Versions[number] = v
	}
	for id := range ID(s.roster.all.Len()) {
		for at, t := range []reflect.Type{stateSlot: s.algorithm.client, localSlot: weightsType} { // a personalized model in bestSlot may override a constant
			if err := s.filterStored(slot(at).storeKey(id), t, isVariable); err != nil {
				return err
			}
		}
	}
	return nil
}

// filterStored keeps only some tensors in the store's value of type t under key, if it has one.
func (s *runState) filterStored(key int, t reflect.Type, keep func(nn.Spec) bool) error {
	encoded, found, err := s.store.Get(key, nil)
	if err != nil || !found {
		return err
	}
	if encoded, err = codec.FilterTensors(encoded, t, keep); err != nil {
		return err
	}
	defer s.store.Commit()
	return s.store.Put(key, encoded)
}

// secretFile holds the key of a run with a secret [Stage], in the directory of its checkpoint. Nothing else does.
const secretFile = "secret.key"

// computeKeyFingerprint returns a one-way function of a secret, by which a checkpoint identifies its key. It is nil for none.
func computeKeyFingerprint(secret *rng.Key) []byte {
	if secret == nil {
		return nil
	}
	sum := secret.Derive("seal")
	return sum[:]
}

func (s *spec) restoreSecret(dir string, expected []byte) error {
	if (s.secret == nil) != (expected == nil) {
		return errors.New("only one of it and this run has a secret key")
	}
	if expected == nil {
		return nil
	}
	found, err := os.ReadFile(filepath.Join(dir, secretFile))
	if err != nil { // not wrapped, since a missing key is not a missing checkpoint
		return fmt.Errorf("the run cannot continue without its secret key: %s; put the file back, or start a new run", err.Error())
	}
	if copy(s.secret[:], found); !bytes.Equal(computeKeyFingerprint(s.secret), expected) {
		return fmt.Errorf("%s is damaged, or of another run; put the right file back, or start a new run", secretFile)
	}
	return nil
}
