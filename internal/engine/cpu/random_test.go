package cpu

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/internal/engine/ir"
)

// A programGenerator writes a random program. Its values are small integers, so any order of arithmetic is exact.
type programGenerator struct {
	*testCase
	t       *rapid.T
	values  []graph.Value
	storage [][]float32
}

func TestRandomProgramsMatchTheOracle(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		batch := rapid.SampledFrom([]int{1, 2, 3, 6, 513}).Draw(t, "batch")
		a := &programGenerator{testCase: newTestCase(batch, rapid.Uint64().Draw(t, "data")), t: t}
		a.values = []graph.Value{a.input(a.small, 6), a.input(a.small, 2, 3), a.BatchSize().Min(a.Scalar(3))}
		for range 5 + a.choose(25) {
			v := a.expression(a.choose(4))
			// The oracle is slow, and later sums must stay below 2²⁴.
			if ir.ShapeOf(v.Shape()...).Size(batch) > 7000 {
				continue
			}
			if a.choose(3) == 0 {
				a.output(v)
			}
			a.values = append(a.values, v.Clamp(-3, 3))
		}
		a.output(a.values[len(a.values)-1])
		a.check(t, 1, 0)
	})
}

func (a *programGenerator) choose(n int) int { return rapid.IntRange(0, n-1).Draw(a.t, "choice") }
func (a *programGenerator) small() float32   { return a.below(5)() - 2 }

// like returns a value of the given shape: an old one if there is one, sometimes a new buffer.
func (a *programGenerator) like(shape ...int) graph.Value {
	n, p := ir.ShapeOf(shape...).Count()
	fitting := slices.DeleteFunc(slices.Clone(a.values), func(v graph.Value) bool {
		m, q := ir.ShapeOf(v.Shape()...).Count()
		return m != n || q != p
	})
	if i := a.choose(len(fitting) + 1); i < len(fitting) {
		return fitting[i].Reshape(shape...)
	}
	fixed := slices.Clone(shape)
	for i, d := range fixed {
		fixed[i] = max(d, 1)
	}
	s := a.fill(a.small, fixed...)
	a.storage, a.values = append(a.storage, s), append(a.values, a.Read(s, fixed...))
	return a.Read(s, fixed...).Broadcast(shape...)
}

// partner returns a value that broadcasts to the shape of v.
func (a *programGenerator) partner(v graph.Value) graph.Value {
	shape := v.Shape()
	switch a.choose(4) {
	case 0:
		return a.Scalar(float64(a.small()))
	case 1:
		for _, i := range a.axes(v) {
			shape[i] = 1
		}
	}
	return a.like(shape...)
}

func (a *programGenerator) axes(v graph.Value) (axes []int) {
	for i := range v.Rank() {
		if a.choose(2) == 0 {
			axes = append(axes, i)
		}
	}
	return axes
}

// expression applies some elementwise operations to one that changes the shape.
func (a *programGenerator) expression(depth int) graph.Value {
	if depth == 0 {
		return a.rearranged(a.values[len(a.values)-1-a.choose(len(a.values))])
	}
	type V = graph.Value
	ops := []func(V, V) V{
		V.Add, V.Sub, V.Mul, V.Add, V.Sub, V.Mul, V.Max, V.Min, V.Greater, V.Equal, V.Mask,
		func(x, _ V) V { return x.ReLU() },
		func(x, y V) V { return x.Abs().Sub(y.Sign()).Detach() },
		func(x, y V) V { return x.Lerp(y, a.Scalar(2)) },
		func(x, y V) V { return graph.Where(a.partner(x), x, y) },
	}
	x := a.expression(depth - 1)
	y := a.partner(x)
	if a.choose(2) == 0 {
		x, y = y, x
	}
	v := ops[a.choose(len(ops))](x, y)
	a.overwrite(v)
	return v
}

// overwrite sometimes stores v in a buffer that the program reads.
func (a *programGenerator) overwrite(v graph.Value) {
	size := ir.ShapeOf(v.Shape()...).Size(a.batch)
	for _, s := range a.storage {
		if len(s) == size && a.choose(3) == 0 {
			a.Write(s, v)
		}
	}
}

func (a *programGenerator) rearranged(v graph.Value) graph.Value {
	a.overwrite(v)
	if v.Rank() == 0 {
		return v.Broadcast(2, 3)
	}
	shape, axis := v.Shape(), a.choose(v.Rank())
	n, canAddAxis := shape[axis], v.Rank() < 5
	switch choice := a.choose(12); {
	case choice < 3 && v.Rank() == 2 && slices.Max(shape) > 0:
		if choice == 0 {
			v = v.Transpose()
		}
		return v.MatMul(a.like(1+a.choose(6), v.Dim(1)).Transpose())
	case choice == 3 && v.Rank() == 2:
		return v.Transpose().MatMul(a.like(shape[0], 1+a.choose(6)))
	case choice == 4:
		return v.Sum(a.axes(v)...)
	case choice == 5:
		return v.ReduceMax(a.axes(v)...)
	case choice == 6 && canAddAxis && n%2 == 0:
		return v.Reshape(slices.Replace(shape, axis, axis+1, n/2, 2)...)
	case choice == 6 && axis > 0:
		return v.Reshape(slices.Replace(shape, axis-1, axis+1, max(n, -n)*shape[axis-1]*max(-1, min(n, 1)))...)
	case choice == 7:
		return v.Transpose(a.random.Perm(v.Rank())...)
	case choice == 8 && canAddAxis:
		return v.Unsqueeze(axis).Broadcast(slices.Insert(shape, axis, 2)...)
	case choice == 9 && n > 1:
		return v.Pad(axis, a.choose(2), a.choose(2)).Slice(axis, a.choose(2), n)
	case choice == 10 && n > 0:
		return graph.Concat(axis, v, a.like(shape...))
	case choice == 11 && canAddAxis:
		return a.like(3, 2).Add(a.Iota(2)).Gather(v)
	}
	return v
}
