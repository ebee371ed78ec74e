package fl

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"reflect"
	"runtime"
	"slices"

	"github.com/starling/starling/internal/aggregate"
	"github.com/starling/starling/internal/clock"
	"github.com/starling/starling/internal/dataset"
	"github.com/starling/starling/internal/engine/residency"
	"github.com/starling/starling/internal/executor"
	"github.com/starling/starling/internal/rng"
	"github.com/starling/starling/internal/storage/codec"
	"github.com/starling/starling/nn"
)

// A clientRuntime runs client tasks. It holds all that a task may read: a [Sim] shares its own state with it, and a
// [Replica] loads that state from each job.
type clientRuntime struct {
	*spec
	*serverState
	host        *executor.Local // also runs the server's computations
	store       clientStore
	queue       *clock.Queue[ID]
	serverTrace nn.Trace

	// Of the current round.
	stepLimits  map[ID]int               // of the stragglers
	forged      nn.Weights               // the update that colluding clients send
	precomputed map[ID]precomputedUpdate // in an asynchronous run
	uploadKeys  map[ID][]rng.Key         // on a replica, instead of the secret key
}

// newClientRuntime completes s with what only the algorithm's Init and a dry run reveal. The caller closes its host.
func newClientRuntime(s *spec, store clientStore, queue *clock.Queue[ID]) (*clientRuntime, error) {
	rt := &clientRuntime{spec: s, store: store, queue: queue, precomputed: map[ID]precomputedUpdate{}}
	rt.host = executor.NewLocal(cmp.Or(s.config.Workers, runtime.GOMAXPROCS(0)), s.computeArenaLimit())
	var device serverDevice
	if s.config.Platform.NewExecutor != nil {
		device.residency = residency.NewServer()
	}
	rt.serverState = &serverState{
		device:         device,
		server:         Server{Model: device.adoptWeights(s.initial.Clone()), runtime: rt, ctx: context.Background()},
		algorithmState: reflect.New(s.algorithm.server),
		optimizerState: optimizerState[string]{alloc: device.allocate},
	}
	initAlgorithm := func() error {
		return executor.RecoverAsError(func() {
			if s.algorithm.Averages {
				rt.server.CheckWeighting(s.config.Aggregator, s.algorithm.Weighting)
			}
			device.adoptCopies(func() { rt.algorithmState.Elem().Set(s.algorithm.init.call(&rt.server)) })
		})
	}
	err := runInOrder(initAlgorithm, s.finishInitializers, rt.runDryRun, rt.resolveClock, rt.checkAdaptive, rt.resolveStages, s.checkDryRun, rt.resolveEval)
	if err != nil {
		return nil, errors.Join(err, rt.host.Close())
	}
	return rt, nil
}

func (s *spec) computeArenaLimit() int { return 16*s.initial.Len() + 1<<20 }

// sharesAll reports whether the global model has every tensor of the network.
func (rt *clientRuntime) sharesAll() bool { return rt.initial.Without(rt.server.Model).Empty() }

// newOutputType returns the type of a client's output: its reply, with the simulator's statistics.
func newOutputType(reply reflect.Type) reflect.Type {
	return reflect.StructOf([]reflect.StructField{
		{Name: "Reply", Type: reply},
		{Name: "Tally", Type: reflect.TypeFor[roundStats]()},
		{Name: "Extra", Type: reflect.TypeFor[optionalAuxiliary]()},
	})
}

func unpackOutput(output reflect.Value) (reply reflect.Value, t *roundStats, x *optionalAuxiliary) {
	return output.Field(0), output.Field(1).Addr().Interface().(*roundStats), output.Field(2).Addr().Interface().(*optionalAuxiliary)
}

// An auxiliaryOutput is the part of an output that only some runs need.
type auxiliaryOutput struct {
	Updates      Each[Delta]      // for a rule or an incentive
	Honest       Each[nn.Weights] // for colluding clients
	Losses       Each[float64]    // for an adaptive sampler
	Rejected     Each[None]
	PrivateSteps Each[int] // under DP-SGD
	Sums         map[string]float64
	Integers     []int64 // the quantized update, under secure aggregation
}

// optionalAuxiliary holds one auxiliaryOutput, or none, which costs nothing to reduce.
type optionalAuxiliary []auxiliaryOutput

func (x *optionalAuxiliary) get() *auxiliaryOutput {
	if len(*x) == 0 {
		*x = make(optionalAuxiliary, 1)
	}
	return &(*x)[0]
}

// gathersUpdates reports whether a round must keep each client's update.
func (s *modelSpec) gathersUpdates() bool { return s.config.rule() != nil || s.config.rewardsUpdates() }

func (rt *clientRuntime) callSend(to ID) reflect.Value {
	return rt.algorithm.send.call(&rt.server, rt.algorithmState, reflect.ValueOf(to))
}

// runTraining is one client's part of a round. It returns an output in scratch memory.
func (rt *clientRuntime) runTraining(w *executor.Worker, id ID) reflect.Value {
	var output reflect.Value
	if rt.async() != nil {
		output = rt.applyUpdate(w, id)
	} else {
		output = rt.trainOrReject(rt.beginTask(w, id, modeTrain, rt.server.round), rt.callSend(id), rt.server.Model)
	}
	if reply, t, x := unpackOutput(output); rt.gathersUpdates() && t.Clients > 0 {
		update := rt.algorithm.findUpdate(reply)
		x.get().Updates = Each[Delta]{{id, *update}}
		if rt.config.rule() != nil {
			*update = Delta{}
		}
	}
	return output
}

// trainOrReject is [clientRuntime.train], except that a malicious client's NaN or infinity is rejected and does not end the run.
func (rt *clientRuntime) trainOrReject(c *Client, in reflect.Value, shared nn.Weights) (output reflect.Value) {
	if !rt.pipeline.isMalicious(c.ID()) {
		return rt.train(c, in, shared)
	}
	if err := executor.RecoverAsError(func() { output = rt.train(c, in, shared) }); errors.Is(err, ErrDiverged) {
		output = reflect.New(rt.algorithm.outputType).Elem()
		_, t, x := unpackOutput(output)
		t.Traffic, x.get().Rejected = rt.dryRun.traffic, Mine(c, None{})
	} else {
		panicOnError(err)
	}
	return output
}

// train runs a client's Local and the stages on a message that was made from the given global model.
func (rt *clientRuntime) train(c *Client, in reflect.Value, shared nn.Weights) reflect.Value {
	a := rt.algorithm
	state, output := c.copyState(), reflect.New(a.outputType).Elem()
	reply, t, x := unpackOutput(output)
	c.task.globalModel, c.task.scope.Shared = shared, c.task // so that subtracting it twice from the same weights is an error
	reply.Set(rt.callLocal(c, state, in))

	*t = c.task.stats
	t.Clients = 1
	if !a.Pooled {
		t.Traffic = Traffic{Up: int64(aggregate.CountBytes(reply)), Down: int64(aggregate.CountBytes(in))}
	}
	sent := replyTypes.Inspect(reply, c.task.worker.Backend)
	panicIfNonFinite("its update", sent.NonFinite)
	// An update that Local has made with Sub is consumed like one from Averaging.Update, so that the state cannot keep it by mistake.
	update := a.findUpdate(reply)
	if update != nil && c.task.holdsDifference(update.Value) {
		update.Value.Consume(c.task.scope)
	}
	panicIfNonFinite("its state", replyTypes.Inspect(state.Elem(), c.task.worker.Backend).NonFinite)
	c.task.scope.ClearMarks()
	panicIfNonFinite("its training loss or logs", inspect(output.Field(1)).NonFinite)
	if sent.UpdateCount > 0 {
		t.Norm = aggregate.Mean{Sum: math.Sqrt(sent.UpdateSquares), Weight: 1}
	}
	if c.task.private != nil {
		x.get().PrivateSteps = Mine(c, c.task.private.stepCount)
	}
	if rt.selector.adaptive != nil {
		x.get().Losses = Mine(c, t.Loss.Value())
	}

	if update != nil && update.Weight > 0 {
		own := update.Value
		if len(rt.pipeline.stages) > 0 {
			if memories := rt.pipeline.transformUpdate(c, update, t, x.get()); memories != nil {
				c.save(stageSlot, reflect.ValueOf(memories))
			}
		}
		if rt.config.KeepLocal {
			c.save(localSlot, reflect.ValueOf(c.Copy(shared).Add(own)))
		}
	}
	if a.client.Size() > 0 {
		c.save(stateSlot, state.Elem())
	}
	return output
}

var errChangedMessage = errors.New("the algorithm's Local changed the message that it received; change a copy, from Client.Copy")

func (rt *clientRuntime) callLocal(c *Client, state, in reflect.Value) reflect.Value {
	if !rt.config.EncodeMessages {
		return rt.algorithm.local.call(c, state, in)
	}
	received := codec.Clone(in)
	reply := codec.Clone(rt.algorithm.local.call(c, state, received))
	if !bytes.Equal(codec.Append(nil, received), codec.Append(nil, in)) {
		panic(errChangedMessage)
	}
	return reply
}

// poisonedSet is a malicious client's training split. It keeps the clean examples, as augmentation must come first.
type poisonedSet struct {
	dataset.Set
	clean dataset.Set
}

// ErrDiverged is wrapped by the error that a NaN or an infinity causes.
var ErrDiverged = errors.New("training has diverged")

// panicOnError fails a task or an algorithm's call, whose caller recovers the error.
func panicOnError(err error) {
	if err != nil {
		panic(err)
	}
}

func panicIfNonFinite(what, nonFinite string) {
	if nonFinite != "" {
		panic(divergenceError(fmt.Sprintf("%v: %s has NaN or infinity in %s; lower the learning rate, or set train.clip_norm", ErrDiverged, what, nonFinite)))
	}
}

// A divergenceError is the error for NaN or infinity. It wraps [ErrDiverged], and is a string so that a replica can send it.
type divergenceError string

func (d divergenceError) Error() string { return string(d) }

func (divergenceError) Unwrap() error { return ErrDiverged }

// A task is a computation for each of many clients. It is a serializable value, so a [Replica] can run it too.
type task struct {
	Kind  taskKind
	Round int

	Model            nn.Weights // to evaluate, if not the global one
	Shared, Personal bool       // what to evaluate
}

type taskKind int

const (
	taskTrain taskKind = iota
	taskPrecompute
	taskGradient
	taskEvaluate
	taskLoss
	taskSaveBest
)

func (t task) model(rt *clientRuntime) nn.Weights {
	if t.Model.Empty() {
		return rt.server.Model
	}
	return t.Model
}

// bindTask returns the type of a task's result for one client, and the function that computes it.
func (rt *clientRuntime) bindTask(t task) (reflect.Type, func(*executor.Worker, ID) reflect.Value) {
	switch t.Kind {
	case taskTrain:
		return rt.algorithm.outputType, rt.runTraining
	case taskPrecompute:
		return bindTyped(t, rt.precomputeUpdate)
	case taskGradient:
		return bindTyped(t, rt.computeGradient)
	case taskEvaluate:
		return bindTyped(t, rt.evaluateClient)
	case taskLoss:
		return bindTyped(t, rt.computeTrainingLoss)
	case taskSaveBest:
		return bindTyped(t, rt.saveBestModel)
	}
	panic(fmt.Errorf("there is no task %d", t.Kind))
}

func bindTyped[T any](t task, do func(*executor.Worker, task, ID) T) (reflect.Type, func(*executor.Worker, ID) reflect.Value) {
	return reflect.TypeFor[T](), func(w *executor.Worker, id ID) reflect.Value { return reflect.ValueOf(do(w, t, id)) }
}

// listSlots returns what a task may read of a client's stored values.
func (s *spec) listSlots(t task) []slot {
	switch a := s.algorithm; {
	case t.Kind == taskTrain || t.Kind == taskPrecompute:
		return []slot{stateSlot, stageSlot}
	case t.Kind == taskSaveBest && a.Personal, t.Kind == taskEvaluate && (t.Personal && a.Personal || a.report.IsValid()):
		return []slot{stateSlot}
	}
	return nil
}

// estimateCost estimates the time that a task takes for a client, in examples.
func (s *spec) estimateCost(t task, id ID) int {
	switch {
	case id < 0:
		return centralChunkSize
	case t.Kind == taskEvaluate && !s.config.Eval.Train && s.config.Eval.FineTune == 0:
		return 1 + s.roster.count(id, dataset.Validation) + s.roster.count(id, dataset.Test)
	}
	return 1 + s.roster.Size(id)
}

// newTask returns t in the form that executors run.
func (rt *clientRuntime) newTask(t task) *executor.Task {
	resultType, run := rt.bindTask(t)
	return &executor.Task{
		Types: replyTypes, ResultType: resultType,
		GetSize: func(id int) int { return rt.roster.Size(ID(id)) },
		GetCost: func(id int) int { return rt.estimateCost(t, ID(id)) },
		Run:     func(w *executor.Worker, id int) reflect.Value { return run(w, ID(id)) },
	}
}

// gather returns a task's result for each client. Workers take the clients in the given order.
func gather[T any](ctx context.Context, s *Sim, t task, ids []ID) ([]T, error) {
	results := make([]T, len(ids))
	return results, s.executor.Map(ctx, newPortableTask(s, t), convertToInts(ids), reflect.ValueOf(results))
}

// reduce returns the aggregate of a task's results. The largest clients start first, so that the workers finish together.
func reduce(ctx context.Context, s *Sim, t task, ids []ID) (reflect.Value, error) {
	portable := newPortableTask(s, t)
	if t.Kind == taskTrain && !slices.ContainsFunc(ids, func(id ID) bool { return s.runtime.precomputed[id].Output == nil }) {
		portable.NewCodec = nil // all updates are precomputed, and held by this process
	}
	return s.executor.Reduce(ctx, portable, convertToInts(s.sortLargestFirst(ids)))
}

func convertToInts(ids []ID) []int {
	ints := make([]int, len(ids))
	for i, id := range ids {
		ints[i] = int(id)
	}
	return ints
}

func (s *spec) sortLargestFirst(ids []ID) []ID {
	ids = slices.Clone(ids)
	slices.SortFunc(ids, func(a, b ID) int { return cmp.Or(s.roster.Size(b)-s.roster.Size(a), int(a-b)) })
	return ids
}
