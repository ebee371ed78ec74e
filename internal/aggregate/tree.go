package aggregate

import (
	"math/bits"
	"reflect"
	"slices"
	"sync"

	"github.com/starling/starling/internal/memlimit"
	"github.com/starling/starling/internal/pool"
)

// A cohort has at most maxShards shards, which is enough to keep 64 cores busy. Each shard costs a copy of the aggregate,
// as much as a few examples do, so tiny clients are grouped up to shardExamples, as long as minShards remain.
const maxShards, minShards, shardExamples = 256, 16, 32

// Partition splits ids into consecutive shards of about equal total size. The shards depend on the sizes alone.
func Partition(ids []int, getSize func(id int) int) (shards [][]int) {
	totalSize := 0
	for _, id := range ids {
		totalSize += getSize(id)
	}
	first, size, targetSize := 0, 0, max((totalSize+maxShards-1)/maxShards, min(shardExamples, totalSize/minShards))
	for i, id := range ids {
		if size += getSize(id); size >= targetSize || i == len(ids)-1 {
			shards = append(shards, ids[first:i+1])
			first, size = i+1, 0
		}
	}
	return shards
}

// EstimatePartialCount returns how many partial aggregates exist at once: one waiting on each level of the tree, and
// one in progress on each worker.
func EstimatePartialCount(clientCount int, meanSize float64, workerCount int) int {
	shardCount := min(clientCount, maxShards, max(minShards, int(float64(clientCount)*meanSize/shardExamples)))
	return min(shardCount, bits.Len(uint(shardCount))-1+workerCount)
}

// A Tree reduces the aggregates of shards pairwise, as soon as both siblings are complete. Its shape is fixed, so the
// result does not depend on timing, and no worker waits for a slow client. It is safe for concurrent use.
type Tree struct {
	types      *Types
	resultType reflect.Type
	leafCount  int
	buffers    *BufferPool

	mu      sync.Mutex
	waiting map[[2]int]*Partial // by level and parent index
	root    *Partial
}

// NewTree returns a tree over leafCount shards, whose client results have the given type.
func NewTree(types *Types, resultType reflect.Type, leafCount int, buffers *BufferPool) *Tree {
	return &Tree{types: types, resultType: resultType, leafCount: leafCount, buffers: buffers, waiting: map[[2]int]*Partial{}}
}

// A Partial is the aggregate of some consecutive shards.
type Partial struct {
	Total reflect.Value

	tree    *Tree
	buffers [][]float32
}

// NewPartial returns an empty aggregate.
func (t *Tree) NewPartial() *Partial {
	return &Partial{Total: reflect.New(t.resultType).Elem(), tree: t}
}

// Add adds one client's result.
func (p *Partial) Add(w *pool.Worker, result reflect.Value) {
	Reducer{Types: p.tree.types, Worker: w, Alloc: p.alloc}.Add(p.Total, result)
}

func (p *Partial) alloc(n int) []float32 {
	buffer := p.tree.buffers.Get(n)
	p.buffers = append(p.buffers, buffer)
	return buffer
}

// Release returns the aggregate's buffers to the pool.
func (p *Partial) Release() { p.tree.buffers.put(p.buffers) }

// Insert reduces p, the aggregate of the node at index on a level, towards the root until a sibling is missing.
// The shards are level 0.
func (t *Tree) Insert(w *pool.Worker, level, index int, p *Partial) {
	for width := (t.leafCount-1)>>level + 1; width > 1; level, width, index = level+1, (width+1)/2, index/2 {
		if index^1 == width {
			continue // the last node of an odd level has no sibling
		}
		sibling := t.pairSibling([2]int{level, index / 2}, p)
		if sibling == nil {
			return
		}
		if index%2 == 1 {
			p, sibling = sibling, p
		}
		Reducer{Types: t.types, Worker: w, Alloc: p.alloc, OwnsInputs: true}.Add(p.Total, sibling.Total)
		sibling.Release()
	}
	t.root = p
}

// pairSibling returns the aggregate that waits at node, or else leaves p there and returns nil.
func (t *Tree) pairSibling(node [2]int, p *Partial) *Partial {
	t.mu.Lock()
	defer t.mu.Unlock()
	sibling := t.waiting[node]
	if t.waiting[node] = p; sibling != nil {
		delete(t.waiting, node)
	}
	return sibling
}

// Root returns the aggregate of all shards, with its gathered slices sorted. It is empty until all have been inserted.
func (t *Tree) Root() *Partial {
	if t.root == nil {
		return t.NewPartial()
	}
	t.types.SortGathered(t.root.Total)
	return t.root
}

// A BufferPool recycles the buffers of partial aggregates. Its zero value is ready, and safe for concurrent use.
type BufferPool struct {
	mu       sync.Mutex
	byLength map[int][][]float32
}

// Get returns a buffer of n uninitialized values.
func (p *BufferPool) Get(n int) []float32 {
	p.mu.Lock()
	var buffer []float32
	if free := p.byLength[n]; len(free) > 0 {
		buffer = free[len(free)-1]
		p.byLength[n] = slices.Delete(free, len(free)-1, len(free))
	}
	p.mu.Unlock()
	if buffer == nil {
		buffer = memlimit.MakeSlice[float32]("an aggregate of replies", n)
	}
	return buffer
}

func (p *BufferPool) put(buffers [][]float32) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.byLength == nil {
		p.byLength = map[int][][]float32{}
	}
	for _, buffer := range buffers {
		p.byLength[len(buffer)] = append(p.byLength[len(buffer)], buffer)
	}
}
