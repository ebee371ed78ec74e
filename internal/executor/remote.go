package executor

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"

	"github.com/starling/starling/internal/aggregate"
	"github.com/starling/starling/internal/storage/codec"
)

// A Transport carries jobs to other machines. Package cluster implements it on NATS.
//
// A job and its reply are lists of immutable parts. Jobs that have a part in common share the slice.
type Transport interface {
	// Size waits until there is a worker, and returns the number of workers and their total cores. A worker with
	// several times the cores of the smallest counts as several.
	Size(ctx context.Context) (workerCount, coreCount int, err error)
	// Submit queues a job, and returns a function that waits for its reply. The job may run more than once.
	Submit(ctx context.Context, job [][]byte) (wait func() ([][]byte, error))
	Close() error
}

// A Codec serializes the jobs of one [Task].
type Codec interface {
	// EncodeJob returns the job that runs the task on the given shards.
	EncodeJob(shards [][]int) ([][]byte, error)
	// AcceptReply stores the client state in a job's reply, and returns the encoded result. It is called concurrently,
	// and panics if the reply is malformed or reports an error.
	AcceptReply(reply [][]byte, shards [][]int) []byte
}

// remote is the [Executor] that sends tasks to other machines. Its results are bitwise identical to those of [Local].
type remote struct {
	*Local
	transport Transport
}

// NewRemoteFactory returns the factory of an executor that runs tasks through transport, and closes it.
func NewRemoteFactory(transport Transport) Factory {
	return func(local *Local, _ Workload) (Executor, error) { return remote{local, transport}, nil }
}

func (remote) SharesDataset() bool { return false }

func (r remote) Close() error { return r.transport.Close() }

func (r remote) GetPrefetchCount(ctx context.Context) (int, error) {
	_, coreCount, err := r.transport.Size(ctx)
	return prefetchPerCore * coreCount, err
}

// Reduce makes each job a node of the reduction tree, so that its reply is that node's partial aggregate.
func (r remote) Reduce(ctx context.Context, task *Task, ids []int) (reflect.Value, error) {
	if task.NewCodec == nil {
		return r.Local.Reduce(ctx, task, ids)
	}
	shards := aggregate.Partition(ids, task.GetSize)
	tree := aggregate.NewTree(task.Types, task.ResultType, len(shards), &r.Buffers)
	err := r.runJobs(ctx, task, shards, func(first, level int, encoded []byte) {
		partial := tree.NewPartial()
		MustDecode(encoded, partial.Total)
		tree.Insert(nil, level, first>>level, partial)
	})
	return tree.Root().Total, err
}

func (r remote) Map(ctx context.Context, task *Task, ids []int, results reflect.Value) error {
	if task.NewCodec == nil {
		return r.Local.Map(ctx, task, ids, results)
	}
	shards, offsets := aggregate.Partition(ids, task.GetCost), []int{0}
	for i, shard := range shards {
		offsets = append(offsets, offsets[i]+len(shard))
	}
	return r.runJobs(ctx, task, shards, func(first, level int, encoded []byte) {
		decoded, from, to := reflect.New(results.Type()).Elem(), offsets[first], offsets[min(first+1<<level, len(shards))]
		if MustDecode(encoded, decoded); decoded.Len() != to-from {
			panic(fmt.Errorf("a malformed reply has %d results for %d clients", decoded.Len(), to-from))
		}
		reflect.Copy(results.Slice(from, to), decoded)
	})
}

// MustDecode decodes one part of a job or reply. It panics if the part is missing or corrupt.
func MustDecode(part []byte, into reflect.Value) {
	if err := codec.Decode(part, into, nil); err != nil {
		panic(fmt.Errorf("a malformed message: %w", err))
	}
}

// runJobs submits the shards as jobs of 2^level shards, and passes each result to accept. It returns the error of the
// earliest shard.
func (r remote) runJobs(ctx context.Context, task *Task, shards [][]int, accept func(first, level int, result []byte)) error {
	type outcome struct {
		first int
		err   error
	}
	finished, pendingCount, failure := make(chan outcome, len(shards)), 0, outcome{first: len(shards)}
	waitForJobs := func(maxPending int) {
		for ; pendingCount > maxPending || len(finished) > 0; pendingCount-- {
			if o := <-finished; o.err != nil && o.first < failure.first {
				failure = o
			}
		}
	}
	jobCodec, partitioner := task.NewCodec(), newJobPartitioner(task, shards)
	for first := 0; first < len(shards); {
		workerCount, coreCount, err := r.transport.Size(ctx)
		waitForJobs(max(2*workerCount-1, 0)) // each worker has one job running and one queued
		if err != nil || failure.err != nil {
			waitForJobs(0)
			return cmp.Or(failure.err, err)
		}
		level := partitioner.chooseLevel(first, workerCount, coreCount)
		jobShards := shards[first:min(first+1<<level, len(shards))]
		job, err := jobCodec.EncodeJob(jobShards)
		if err != nil {
			waitForJobs(0)
			return cmp.Or(failure.err, err)
		}
		wait := r.transport.Submit(ctx, job)
		go func(first int) {
			finished <- outcome{first, RecoverAsError(func() {
				reply, err := wait()
				if err != nil {
					panic(err)
				}
				accept(first, level, jobCodec.AcceptReply(reply, jobShards))
			})}
		}(first)
		first, pendingCount = first+len(jobShards), pendingCount+1
	}
	waitForJobs(0)
	return failure.err
}

const (
	maxJobBytes   = 32 << 20 // of per-client data in a job, unless more is needed to occupy a worker's cores
	replyExamples = 50       // take about as long to train on as a model takes to transfer
)

// A jobPartitioner chooses the job sizes of one task. They change no result.
type jobPartitioner struct {
	costs, bytes []int // prefix sums over the shards
	assigned     []int // the cost given to each worker, assuming equal speeds
	firstShard   int   // that assigned covers
}

func newJobPartitioner(task *Task, shards [][]int) *jobPartitioner {
	p := &jobPartitioner{costs: []int{0}, bytes: []int{0}}
	for i, shard := range shards {
		cost := p.costs[i]
		for _, id := range shard {
			cost += task.GetCost(id)
		}
		p.costs, p.bytes = append(p.costs, cost), append(p.bytes, p.bytes[i]+task.BytesPerClient*len(shard))
	}
	return p
}

// chooseLevel returns the level of the tree node, starting at shard first, that becomes the next job. The node has a shard
// for each core of a worker. Beyond that, it is the largest that the least loaded worker could finish together with the
// others, so that there are few replies.
func (p *jobPartitioner) chooseLevel(first, workerCount, coreCount int) (level int) {
	if len(p.assigned) != workerCount {
		p.assigned, p.firstShard = make([]int, workerCount), first
	}
	n, leastLoaded := len(p.costs)-1, slices.Index(p.assigned, slices.Min(p.assigned))
	budget := (p.costs[n]-p.costs[p.firstShard])/workerCount - p.assigned[leastLoaded] + replyExamples
	for ; first%(2<<level) == 0 && first+1<<level < n; level++ {
		end := min(first+2<<level, n)
		hasIdleCores := 1<<level < min(coreCount, n)/workerCount
		if !hasIdleCores && (p.costs[end]-p.costs[first] > budget || p.bytes[end]-p.bytes[first] > maxJobBytes) {
			break
		}
	}
	p.assigned[leastLoaded] += p.costs[min(first+1<<level, n)] - p.costs[first]
	return level
}
