package hlo

import (
	"flag"
	"fmt"
	"slices"
	"testing"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/internal/engine/ir"
)

var programs = flag.Int("programs", 12, "how many random programs to compile")

// Random programs move the batch axis and reduce along it. Their values are small integers, so any order of
// arithmetic is exact.
func TestRandomPrograms(t *testing.T) {
	for seed := range uint64(*programs) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			c := newFixture(seed)
			c.draw, c.spread = func() float32 { return c.below(5)() - 2 }, 1
			state := c.declare(fill(6, c.draw), Start(seed%3), Keep)
			values := []V{c.input(c.draw, 6), c.input(c.draw, 2, 3), c.Read(state, 6)}
			for len(values) < 30 {
				v := c.derive(values[c.random.IntN(len(values))], values)
				if v.Rank() == 0 || v.Rank() > 4 || ir.ShapeOf(v.Shape()...).Size(batch) > 2000 {
					continue
				}
				if v = v.Min(c.Iota(4).ReduceMax()).Max(c.Iota(3).Sum().Neg()); len(values)%2 == 0 {
					c.output(v)
				}
				if n, p := ir.ShapeOf(v.Shape()...).Count(); n == len(state) && p == 0 {
					c.Write(state, v)
				}
				values = append(values, v)
			}
			c.end()
			c.check(t, 0, oracle, onCPU)
		})
	}
}

// derive applies a random operation to v.
func (t *fixture) derive(v V, others []V) V {
	shape, axis := v.Shape(), t.random.IntN(v.Rank())
	switch n := shape[axis]; t.random.IntN(10) {
	case 0:
		return v.Sum(axis)
	case 1:
		return v.ReduceMax(axis)
	case 2:
		return v.Transpose(t.random.Perm(v.Rank())...)
	case 3, 4:
		return v.Reshape(t.regroup(shape)...)
	case 5:
		ops := []func(V, V) V{V.Add, V.Sub, V.Mul, V.Max, V.Greater, V.Mask}
		return ops[t.random.IntN(len(ops))](t.like(others, shape...), v)
	case 6:
		return v.MatMul(t.like(others, []int{B, 2, 3}[t.random.IntN(3)], v.Dim(-1)).Transpose())
	case 7:
		return t.like(others, []int{B, 3}[t.random.IntN(2)], 2).Gather(v.Sum(slices.Delete(sequence(v.Rank()), axis, axis+1)...))
	case 8:
		if n > 0 {
			return graph.Concat(axis, t.like(others, shape...), v).Pad(axis, 1, 0).Slice(axis, n, 2*n)
		}
	}
	return v.Scale(-1).Add(t.BatchSize())
}

// regroup distributes the factors of a shape over new axes, with at most one batch in each.
func (t *fixture) regroup(shape []int) []int {
	n, p := ir.ShapeOf(shape...).Count()
	dims := slices.Repeat([]int{1}, min(p+1+t.random.IntN(2), 5))
	for _, axis := range t.random.Perm(len(dims))[:p] {
		dims[axis] = B
	}
	for factor := 2; n > 1; factor++ {
		for ; n%factor == 0; n /= factor {
			dims[t.random.IntN(len(dims))] *= factor
		}
	}
	return dims
}

// like returns a value of the given shape: one of the others if its size fits, or a new buffer.
func (t *fixture) like(others []V, shape ...int) V {
	n, p := ir.ShapeOf(shape...).Count()
	for _, i := range t.random.Perm(len(others)) {
		if m, q := ir.ShapeOf(others[i].Shape()...).Count(); m == n && q == p {
			return others[i].Reshape(shape...)
		}
	}
	fixed := slices.Clone(shape)
	for i, d := range fixed {
		fixed[i] = max(d, 1)
	}
	return t.buffer(Start(t.random.IntN(2)), fixed...).Broadcast(shape...)
}
