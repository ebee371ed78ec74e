package fl

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync"

	"github.com/starling/starling/internal/clock"
	"github.com/starling/starling/internal/executor"
	"github.com/starling/starling/internal/rng"
	"github.com/starling/starling/internal/storage/codec"
	"github.com/starling/starling/nn"
)

// A job is a task on some consecutive shards of clients. It is sent in parts, so that what many jobs have in common
// is sent once. After these parts come its versions, and then its clients' stored values.
const (
	headerPart = iota
	taskPart
	snapshotPart
	modelPart
	statePart
	jobPartCount
)

// A jobHeader distinguishes a job from the others of its task.
type jobHeader struct {
	Serial   int // of the task, from 1
	Shards   [][]int
	Versions []int            // that its clients train from, in an asynchronous run
	Keys     []int            // of its clients' stored values
	Streams  map[ID][]rng.Key // for each hook of an upload and then for DP-SGD, in a run with a secret, which itself is never sent
}

// A serverSnapshot is what a task can see of the server, besides the model and the algorithm's state.
type serverSnapshot struct {
	Round        int
	Cohort       []ID
	IsEvaluating bool
	StepLimits   map[ID]int
	Busy         map[ID]int
	Stages       map[string][]byte
	Forged       nn.Weights
}

// The parts of a job's reply. After them come the values that its clients have stored.
const (
	resultPart = iota
	replyHeaderPart
	replyPartCount
)

type replyHeader struct {
	Diverged string // the error, which would be the same anywhere; there is then no result
	Keys     []int
}

func encode(v any) []byte { return codec.Append(nil, reflect.ValueOf(v)) }

func decodeAs[T any](part []byte) (v T) {
	executor.MustDecode(part, reflect.ValueOf(&v).Elem())
	return v
}

// A jobCodec implements [executor.Codec] for one task.
type jobCodec struct {
	runtime  *clientRuntime
	task     task
	serial   int
	common   [jobPartCount][]byte
	versions map[int][]byte
}

// newPortableTask is [clientRuntime.newTask] for a task that may run on other machines.
func newPortableTask(s *Sim, t task) *executor.Task {
	rt, portable := s.runtime, s.runtime.newTask(t)
	portable.BytesPerClient = rt.dryRun.gatheredBytes
	if rt.listSlots(t) != nil && (rt.algorithm.client.Size() > 0 || rt.config.KeepLocal || len(rt.config.Stages) > 0) {
		portable.BytesPerClient += 4 * rt.initial.Len() // a client's state is usually about the size of a model
	}
	portable.NewCodec = func() executor.Codec {
		s.taskSerial++
		server := &rt.server
		return &jobCodec{runtime: rt, task: t, serial: s.taskSerial, versions: map[int][]byte{}, common: [jobPartCount][]byte{
			taskPart:     encode(t),
			snapshotPart: encode(serverSnapshot{server.round, server.cohort, server.isEvaluating, rt.stepLimits, rt.queue.Busy, rt.pipeline.encodeStates(), rt.forged}),
			modelPart:    encode(server.Model),
			statePart:    codec.Append(nil, rt.algorithmState.Elem()),
		}}
	}
	return portable
}

func (c *jobCodec) EncodeJob(shards [][]int) ([][]byte, error) {
	rt := c.runtime
	header := jobHeader{Serial: c.serial, Shards: shards, Streams: map[ID][]rng.Key{}}
	var versions, storedValues [][]byte
	for _, index := range slices.Concat(shards...) {
		id := ID(index)
		for _, slot := range rt.listSlots(c.task) {
			value, ok, err := rt.store.Get(slot.storeKey(id), nil)
			if err != nil {
				return nil, err
			} else if ok {
				header.Keys, storedValues = append(header.Keys, slot.storeKey(id)), append(storedValues, value)
			}
		}
		if c.task.Kind != taskTrain && c.task.Kind != taskPrecompute {
			continue
		}
		round := rt.server.round
		if number, isBusy := rt.queue.Busy[id]; isBusy {
			if round = number + 1; !slices.Contains(header.Versions, number) {
				header.Versions, versions = append(header.Versions, number), append(versions, c.encodeVersion(number))
			}
		}
		for i := 0; rt.secret != nil && i < len(rt.pipeline.hooks); i++ {
			header.Streams[id] = append(header.Streams[id], rt.deriveUploadKey(i, modeTrain, round, id))
		}
		if rt.secret != nil && rt.usesDPSGD {
			header.Streams[id] = append(header.Streams[id], rt.deriveDPSGDKey(round, id))
		}
	}
	c.common[headerPart] = encode(header)
	return slices.Concat(c.common[:], versions, storedValues), nil
}

func (c *jobCodec) encodeVersion(number int) []byte {
	if c.versions[number] == nil {
		v := c.runtime.queue.Versions[number]
		v.Users = 0 // so that a version has the same bytes in every round
		c.versions[number] = encode(v)
	}
	return c.versions[number]
}

func (c *jobCodec) AcceptReply(reply [][]byte, shards [][]int) []byte {
	if len(reply) < replyPartCount {
		panic(errors.New("a malformed reply lacks a part"))
	}
	header := decodeAs[replyHeader](reply[replyHeaderPart])
	if header.Diverged != "" {
		panic(divergenceError(header.Diverged))
	}
	ids := slices.Concat(shards...)
	slices.Sort(ids)
	isOutsideJob := func(key int) bool {
		_, found := slices.BinarySearch(ids, key/slotCount)
		return key < 0 || !found
	}
	if len(reply) != replyPartCount+len(header.Keys) || slices.ContainsFunc(header.Keys, isOutsideJob) {
		panic(errors.New("a malformed reply does not fit its job"))
	}
	for i, key := range header.Keys {
		panicOnError(c.runtime.store.Put(key, reply[replyPartCount+i]))
	}
	return reply[resultPart]
}

// A Replica runs the jobs of a [Sim] on another machine. A reply depends on its job alone, so any
// replica can run any job, in any order, and repeatedly.
type Replica struct {
	mu      sync.Mutex
	runtime *clientRuntime
	overlay stateOverlay
	serial  int // of the task whose snapshot it holds
	task    task
}

// NewReplica returns a replica of the simulation that has the same configuration and data. The caller closes it.
func NewReplica(config Config) (*Replica, error) {
	spec, err := newSpec(config, true)
	if err != nil {
		return nil, err
	}
	r := new(Replica)
	if r.runtime, err = newClientRuntime(spec, &r.overlay, new(clock.Queue[ID])); err != nil {
		return nil, err
	}
	return r, nil
}

// Close releases the workers.
func (r *Replica) Close() error { return r.runtime.host.Close() }

// Do runs one job at a time, on all workers. It asks part, from several goroutines, for the parts that it needs.
func (r *Replica) Do(ctx context.Context, part func(i int) ([]byte, error)) (reply [][]byte, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	need := func(i int) []byte {
		b, err := part(i)
		panicOnError(err)
		return b
	}
	err = executor.RecoverAsError(func() { reply = r.runJob(ctx, need) })
	r.overlay.reset(nil, nil)
	if errors.Is(err, ErrDiverged) {
		return [][]byte{replyHeaderPart: encode(replyHeader{Diverged: err.Error()})}, nil
	}
	return reply, err
}

func (r *Replica) runJob(ctx context.Context, part func(int) []byte) [][]byte {
	rt, o := r.runtime, decodeAs[jobHeader](part(headerPart))
	if o.Serial != r.serial || r.serial == 0 {
		r.serial = 0 // until the snapshot is complete
		r.loadSnapshot(part)
		r.serial = o.Serial
	}
	for i, number := range o.Versions {
		if _, known := rt.queue.Versions[number]; !known {
			rt.queue.Versions[number] = decodeAs[clock.Version](part(jobPartCount + i))
		}
	}
	rt.server.ctx, rt.uploadKeys = ctx, o.Streams
	r.overlay.reset(o.Keys, func(i int) []byte { return part(jobPartCount + len(o.Versions) + i) })

	result, err := r.compute(ctx, o.Shards)
	panicOnError(err)
	keys := slices.Sorted(maps.Keys(r.overlay.saved))
	reply := [][]byte{replyHeaderPart: encode(replyHeader{Keys: keys}), resultPart: result}
	for _, key := range keys {
		reply = append(reply, r.overlay.saved[key])
	}
	return reply
}

func (r *Replica) loadSnapshot(part func(int) []byte) {
	rt, now := r.runtime, decodeAs[serverSnapshot](part(snapshotPart))
	r.task = decodeAs[task](part(taskPart))
	rt.server = Server{Model: decodeAs[nn.Weights](part(modelPart)), runtime: rt, round: now.Round, cohort: now.Cohort, isEvaluating: now.IsEvaluating}
	rt.stepLimits, rt.forged = now.StepLimits, now.Forged
	*rt.queue = clock.Queue[ID]{Busy: now.Busy, Versions: map[int]clock.Version{}}
	rt.algorithmState = reflect.New(rt.algorithm.server)
	executor.MustDecode(part(statePart), rt.algorithmState.Elem())
	if err := rt.pipeline.restore(now.Stages); err != nil {
		panic(fmt.Errorf("a malformed job: %w", err))
	}
}

func (r *Replica) compute(ctx context.Context, shards [][]int) ([]byte, error) {
	host, t := r.runtime.host, r.runtime.newTask(r.task)
	if r.task.Kind != taskTrain && r.task.Kind != taskGradient { // whose results are reduced to one aggregate
		ids := slices.Concat(shards...)
		results := reflect.MakeSlice(reflect.SliceOf(t.ResultType), len(ids), len(ids))
		err := host.Map(ctx, t, ids, results)
		return codec.Append(nil, results), err
	}
	root, err := host.ReduceShards(ctx, t, shards)
	defer root.Release()
	return codec.Append(nil, root.Total), err
}

// A stateOverlay replaces the clients' store during a job. The coordinator applies its writes only if it accepts
// the reply, so a job that is done twice counts once.
type stateOverlay struct {
	indexByKey map[int]int // the index of each key's value
	value      func(index int) []byte

	mu    sync.Mutex
	saved map[int][]byte
}

func (l *stateOverlay) reset(keys []int, value func(int) []byte) {
	l.indexByKey, l.value, l.saved = make(map[int]int, len(keys)), value, map[int][]byte{}
	for index, key := range keys {
		l.indexByKey[key] = index
	}
}

func (l *stateOverlay) Get(key int, buf []byte) ([]byte, bool, error) {
	index, ok := l.indexByKey[key]
	if !ok {
		return nil, false, nil
	}
	return append(buf[:0], l.value(index)...), true, nil
}

func (l *stateOverlay) Put(key int, value []byte) error {
	value = slices.Clone(value)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.saved[key] = value
	return nil
}
