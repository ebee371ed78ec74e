package fl

import (
	"math/rand/v2"
	"reflect"
	"slices"

	"github.com/starling/starling/internal/dataset"
	"github.com/starling/starling/internal/engine"
	"github.com/starling/starling/internal/executor"
	"github.com/starling/starling/internal/lifetime"
	"github.com/starling/starling/internal/storage/codec"
	"github.com/starling/starling/internal/storage/resident"
	"github.com/starling/starling/nn"
)

// A Client is one participant, passed to an algorithm for one task. It has no access to the server.
//
// The methods named With return the same client with one training setting changed.
type Client struct {
	task  *clientTask
	model *spec // describes the network that it traces
	settings
	set         dataset.Set // what it trains on
	penalties   []Penalty
	isUncounted bool
}

// A clientTask is what all the variants of a Client share.
type clientTask struct {
	runtime *clientRuntime
	worker  *worker
	id      ID
	data    dataset.Client
	mode    taskMode
	round   int

	streams       [streamCount]*rand.Rand
	size          int
	stats         roundStats
	pendingWrites map[slot][]byte // if not nil, buffers the writes to the store

	private     *privateTask // nil unless the task trains with DP-SGD
	meter       *workMeter   // nil unless the task only measures its work
	globalModel nn.Weights   // the model that its message was made from

	scope    *lifetime.Scope // of its scratch weights; a copy of the task has the same
	ownScope lifetime.Scope

	hasCalledFit, hasAppliedPenalty bool // Fit was called; its penalties reached a gradient
}

// A taskMode says why a client runs a task. It keys the random streams, so evaluation cannot disturb training.
type taskMode string

const (
	modeTrain    taskMode = "train"
	modeEvaluate taskMode = "score"
	modeStart    taskMode = "start"
	modeDryRun   taskMode = "try" // one step on a few examples, to find errors before the first round
)

// Separate streams give all algorithms the same batches.
const (
	algorithmStream = iota
	orderStream
	augmentStream
	drawStream
	streamCount
)

// serverID identifies the server when it evaluates the central set. It has no data.
const serverID ID = -1

// beginTask begins a task, which ends the worker's last one.
func (rt *clientRuntime) beginTask(base *executor.Worker, id ID, mode taskMode, round int) *Client {
	if base.Cache == nil {
		base.Cache = &worker{Worker: base}
	}
	w := base.Cache.(*worker)
	w.Reset()
	both := &struct { // in one allocation
		client Client
		task   clientTask
	}{task: clientTask{runtime: rt, worker: w, id: id, mode: mode, round: round}}
	c, v := &both.client, &both.task
	if v.scope = &v.ownScope; w.task != nil {
		w.task.scope.End(v.scope)
	}
	w.task = v
	switch {
	case id == serverID:
	case rt.algorithm.Pooled && mode != modeEvaluate:
		v.data = rt.roster.pooled()
	default:
		v.data = rt.roster.client(id)
		if _, isReplaced := rt.roster.replaced[id]; !isReplaced {
			w.Backend.BindClient(int(id), v.data)
		}
	}
	w.ClientName = v.data.ID
	if rt.usesDPSGD && mode != modeEvaluate {
		v.private = rt.newPrivateTask(mode, round, id)
	}
	if mode == modeDryRun {
		v.data.Train = dataset.Slice(v.data.Train, 0, min(2, v.data.Train.Len()))
	}
	if poison := rt.pipeline.attack.Poison; poison != nil && mode == modeTrain && rt.pipeline.isMalicious(id) {
		v.data.Train = poisonedSet{poison(round, v.data.Train), v.data.Train}
	}
	*c = Client{task: v, model: rt.getModelSpec(id), settings: rt.resolveSettings(id, round), set: v.data.Split(dataset.Train), isUncounted: mode != modeTrain}
	if mode == modeEvaluate { // a rate that has decayed to nothing would switch fine-tuning off
		c.rates = rt.resolveSettings(id, 0).rates
	}
	v.size = c.set.Len()
	return c
}

// copyState returns a pointer to a copy of the client's state, in scratch memory.
func (c *Client) copyState() reflect.Value {
	state, _ := c.loadState()
	return state
}

// loadState is [Client.copyState], and also reports whether the algorithm keeps a state that no training has written yet.
func (c *Client) loadState() (state reflect.Value, isUntrained bool) {
	a := c.task.runtime.algorithm
	state = reflect.New(a.client)
	if isUntrained = a.client.Size() > 0 && !c.load(stateSlot, state.Elem()); isUntrained && a.start.IsValid() {
		v, first := *c.task, *c
		v.mode, v.round, v.streams, first.task = modeStart, 0, [streamCount]*rand.Rand{}, &v
		state.Elem().Set(a.start.call(&first))
	}
	return state, isUntrained && !a.isStateless()
}

// A slot is one of the values that the store holds for a client.
type slot int

const (
	stateSlot slot = iota
	localSlot      // its weights after its last training, on request
	bestSlot       // its personalized model in the best round
	stageSlot      // the stages' per-client state
	slotCount = 4  // part of the checkpoint format
)

// storeKey returns the store's key for a client's slot.
func (at slot) storeKey(id ID) int { return int(id)*slotCount + int(at) }

// clientStore is the clients' store, as a task sees it.
type clientStore interface {
	Get(key int, buf []byte) ([]byte, bool, error)
	Put(key int, value []byte) error
}

// getResidentStore returns the store, if the worker's device can hold its values.
func (c *Client) getResidentStore() (*resident.Store, bool) {
	store, isResident := c.task.runtime.store.(*resident.Store)
	_, canRetain := c.task.worker.Backend.(engine.Retainer)
	return store, isResident && canRetain
}

func (c *Client) load(at slot, into reflect.Value) bool {
	w := c.task.worker
	if store, ok := c.getResidentStore(); ok {
		found, err := store.Load(at.storeKey(c.task.id), into, c.Zeros)
		panicOnError(err)
		return found
	}
	b, ok, err := c.task.runtime.store.Get(at.storeKey(c.task.id), w.encoded)
	if ok && err == nil {
		w.encoded = b
		err = codec.DecodeScoped(b, into, w.Scratch.Alloc, c.task.scope)
	}
	panicOnError(err)
	return ok
}

func (c *Client) save(at slot, value reflect.Value) {
	w := c.task.worker
	if store, ok := c.getResidentStore(); ok && c.task.pendingWrites == nil {
		panicOnError(store.Save(at.storeKey(c.task.id), value, w.Backend.(engine.Retainer)))
		return
	}
	w.encoded = codec.Append(w.encoded[:0], value)
	c.put(at, w.encoded)
}

func (c *Client) put(at slot, encoded []byte) {
	if c.task.pendingWrites != nil {
		c.task.pendingWrites[at] = slices.Clone(encoded)
	} else if err := c.task.runtime.store.Put(at.storeKey(c.task.id), encoded); err != nil {
		panic(err)
	}
}

func (v *clientTask) stream(i int) *rand.Rand {
	switch {
	case v.streams[i] != nil:
	case v.private != nil && i != algorithmStream:
		v.streams[i] = v.private.key.Stream(string(v.mode), i)
	default:
		v.streams[i] = v.runtime.roster.deriveClientKey(v.runtime.key, string(v.mode), v.round, v.id, i).Rand()
	}
	return v.streams[i]
}

// ID returns the client's index in the list of clients.
func (c *Client) ID() ID { return c.task.id }

// Name returns the client's id in the data.
func (c *Client) Name() string { return c.task.data.ID }

// Round returns the number of the round, from 1. During evaluation, it is that of the last round done.
func (c *Client) Round() int { return c.task.round }

// Size returns the number of the client's training examples, which decides its weight in a mean.
func (c *Client) Size() int { return c.task.size }

// SetSize replaces what Size returns for the rest of the task. It is for a [Trainer] that uses only some examples.
func (c *Client) SetSize(n int) { c.task.size = n }

// Data returns one of the client's splits. Under [DPSGD], only evaluation may call it.
func (c *Client) Data(split dataset.Split) dataset.Set {
	c.task.checkExamplesVisible()
	return c.task.data.Split(split)
}

// Schema describes the examples. With a loss on classes, its Classes is the width of the head.
func (c *Client) Schema() dataset.Schema { return c.task.runtime.schema }

// Net returns the client's network.
func (c *Client) Net() nn.Network { return c.model.net }

// Initial returns the model's initial weights without its [Client.Constants]. They must not be modified.
func (c *Client) Initial() nn.Weights { return c.model.initial }

// LR returns the client's learning rate in this round.
func (c *Client) LR() float64 { return c.rates.LR }

// Rand returns a random stream that belongs to this client and round.
func (c *Client) Rand() *rand.Rand { return c.task.stream(algorithmStream) }

// Log adds a value to the round's metric logs.name: the mean of all such values.
func (c *Client) Log(name string, value float64) { c.task.stats.Logs.Add(name, value, 1) }

// Copy returns a copy of w in scratch memory, which lasts for the task. A reply or the client's state may hold
// it, since the simulator copies those out. Any other use after the task is an error.
func (c *Client) Copy(w nn.Weights) nn.Weights {
	return c.task.worker.weights(w).WithScope(c.task.scope).Set(w)
}

// Zeros is like [Client.Copy], but every value is zero.
func (c *Client) Zeros(like nn.Weights) nn.Weights {
	return c.task.worker.weights(like).WithScope(c.task.scope).Fill(0)
}

// WithEpochs makes a loop take n passes over the data.
func (c *Client) WithEpochs(n int) *Client {
	return c.with(func(c *Client) { c.epochs, c.steps, c.hasOwnLength = n, 0, true })
}

// WithSteps makes a loop take n batches, from as many passes as that needs.
func (c *Client) WithSteps(n int) *Client {
	return c.with(func(c *Client) { c.epochs, c.steps, c.hasOwnLength = 0, n, true })
}

// WithBatchSize makes a loop take batches of n examples.
func (c *Client) WithBatchSize(n int) *Client { return c.with(func(c *Client) { c.batchSize = n }) }

// WithLR sets the optimizer's learning rate.
func (c *Client) WithLR(lr float64) *Client { return c.with(func(c *Client) { c.rates.LR = lr }) }

// WithDecay sets the optimizer's weight decay on the tensors within the given layers.
func (c *Client) WithDecay(decay float64, layers ...string) *Client {
	return c.with(func(c *Client) { c.decays = append(slices.Clip(c.decays), layerDecay{layers, decay}) })
}

// WithData makes the client train on other examples.
func (c *Client) WithData(set dataset.Set) *Client { return c.with(func(c *Client) { c.set = set }) }

// Uncounted marks work that only measures or prepares. It adds nothing to the examples consumed, or to the
// training loss, but the clock charges it.
func (c *Client) Uncounted() *Client { return c.with(func(c *Client) { c.isUncounted = true }) }

func (c *Client) with(change func(*Client)) *Client {
	variant := *c
	change(&variant)
	return &variant
}

// HasValues implements [lifetime.Model]. A copy counts too, except of zeros, which other weights may well hold, and on
// a GPU, where the host's values may be stale.
func (v *clientTask) HasValues(name string, values []float32) bool {
	if len(values) == 0 || !v.globalModel.Has(name) {
		return false
	}
	shared := v.globalModel.WithResidency(nil).Tensor(name).Data
	return &shared[0] == &values[0] ||
		v.worker.Backend.Residency() == nil && slices.Equal(shared, values) && slices.ContainsFunc(values, func(x float32) bool { return x != 0 })
}

// holdsDifference reports whether the global model has been subtracted in place from a tensor of w.
func (v *clientTask) holdsDifference(w nn.Weights) bool {
	return v.scope.HasMarks() &&
		slices.ContainsFunc(w.WithResidency(nil).Tensors(), func(t nn.Tensor) bool { return v.scope.GetStatus(t.Data) == lifetime.Difference })
}
