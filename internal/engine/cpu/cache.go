package cpu

import (
	"bytes"
	"hash/maphash"
	"slices"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/starling/starling/internal/engine/cpu/plan"
	"github.com/starling/starling/internal/engine/ir"
	"github.com/starling/starling/internal/engine/padding"
)

// Cache capacities. Short last batches give a structure up to a plan for each batch size.
const (
	maxStructures        = 128
	maxExecutables       = 2048
	maxPackedExecutables = 32 // these are large, and a step takes far longer than planning it
)

// PlanCache is an LRU cache of plans for any number of executors. It is safe for concurrent use.
type PlanCache struct {
	seed              maphash.Seed
	structures        *lru.Cache[uint64, *structure]
	executables       *lru.Cache[variant, func() *executable]
	packedExecutables *lru.Cache[packedVariant, func() *executable]
}

// NewPlanCache returns an empty cache.
func NewPlanCache() *PlanCache {
	// New fails only for a size below 1.
	structures, _ := lru.New[uint64, *structure](maxStructures)
	executables, _ := lru.New[variant, func() *executable](maxExecutables)
	packedExecutables, _ := lru.New[packedVariant, func() *executable](maxPackedExecutables)
	return &PlanCache{maphash.MakeSeed(), structures, executables, packedExecutables}
}

// A structure is what programs with equal keys have in common.
type structure struct {
	key          []byte
	whole        *ir.Program
	microBatches *plan.MicroBatches // nil if the batch cannot be divided

	padding, bodyPadding *padding.Analysis // of whole and of the micro-batches; nil if there is none
}

func (c *PlanCache) structure(key []byte, p *ir.Program) *structure {
	hash := maphash.Bytes(c.seed, key)
	if s, ok := c.structures.Get(hash); ok && bytes.Equal(s.key, key) {
		return s
	}
	whole := &ir.Program{Nodes: slices.Clone(p.Nodes), Stores: slices.Clone(p.Stores)}
	s := &structure{key: bytes.Clone(key), whole: whole, microBatches: plan.Split(whole), padding: padding.Find(whole)}
	if s.microBatches != nil && s.padding != nil {
		s.bodyPadding = padding.Find(s.microBatches.Body)
	}
	if earlier, raced, _ := c.structures.PeekOrAdd(hash, s); raced && bytes.Equal(earlier.key, key) {
		return earlier
	}
	return s
}

// A variant is one of a structure's programs at one batch size.
type variant struct {
	program *ir.Program
	batch   int
}

// An executable is a plan with each instruction bound to its kernels.
type executable struct {
	*plan.Plan
	instrs  []instr
	indexes []padding.Index // the last inputs of a packed plan
}

type instr func(*Executor)

// A compilable is a cache key that determines an executable.
type compilable interface {
	comparable
	compile() *executable
}

func getOrCompile[V compilable](cache *lru.Cache[V, func() *executable], v V) *executable {
	compiled, ok := cache.Get(v)
	if !ok {
		compiled = sync.OnceValue(v.compile)
		if earlier, raced, _ := cache.PeekOrAdd(v, compiled); raced {
			compiled = earlier
		}
	}
	return compiled()
}

func (v variant) compile() *executable { return newExecutable(plan.Compile(v.program, v.batch)) }

func newExecutable(p *plan.Plan) *executable {
	e := &executable{Plan: p}
	for _, in := range e.Instrs {
		switch in := in.(type) {
		case *plan.Loop:
			e.instrs = append(e.instrs, newLoop(in).run)
		case *plan.Call:
			e.instrs = append(e.instrs, bind(in))
		}
	}
	return e
}

func (m *Executor) executable(p *ir.Program, batch int) *executable {
	if v := (variant{p, batch}); m.lastVariant != v {
		m.lastVariant, m.lastExecutable = v, getOrCompile(m.plans.executables, v)
	}
	return m.lastExecutable
}
