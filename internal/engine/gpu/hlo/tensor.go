package hlo

import (
	"fmt"
	"math"
	"slices"
	"strings"
)

func (b *builder) float(x float64) tensor {
	return b.constant(f32, fmt.Sprintf("0x%08X", math.Float32bits(float32(x))))
}

func (b *builder) integer(n int) tensor { return b.constant(i32, fmt.Sprint(n)) }

func (b *builder) constant(elem, literal string) tensor {
	t := b.newTensor(elem, nil, nil)
	return b.write(t, "constant", fmt.Sprintf("{value = dense<%s> : %s}", literal, t.typ()))
}

// iota returns 0, 1, ..., n−1 along an axis, which is the last; the earlier ones have length 1.
func (b *builder) iota(axis, n int) tensor {
	dims := append(slices.Repeat([]int{1}, axis), n)
	return b.write(b.newTensor(i32, dims, nil), "iota", fmt.Sprintf("{iota_dimension = %d : i64}", axis))
}

func (b *builder) convert(x tensor, elem string) tensor { return b.op("convert", "", elem, x.dims, x) }

// broadcast repeats x along its axes of length 1, and along new ones at the end.
func (b *builder) broadcast(x tensor, dims ...int) tensor {
	if slices.Equal(x.dims, dims) {
		return x
	}
	return b.view("broadcast_in_dim", "{broadcast_dimensions = "+array(sequence(x.rank())...)+"}", dims, x)
}

// aligned broadcasts its operands to one shape.
func (b *builder) aligned(xs ...tensor) []tensor {
	var dims []int
	for _, x := range xs {
		for i, d := range x.dims {
			if i == len(dims) {
				dims = append(dims, d)
			}
			dims[i] = max(dims[i], d)
		}
	}
	out := make([]tensor, len(xs))
	for i, x := range xs {
		out[i] = b.broadcast(x, dims...)
	}
	return out
}

// apply applies an elementwise operation, whose result has the type of its last operand.
func (b *builder) apply(op string, xs ...tensor) tensor {
	xs = b.aligned(xs...)
	return b.op(op, "", xs[len(xs)-1].elem, xs[0].dims, xs...)
}

func (b *builder) add(x, y tensor) tensor      { return b.apply("add", x, y) }
func (b *builder) sub(x, y tensor) tensor      { return b.apply("subtract", x, y) }
func (b *builder) where(c, x, y tensor) tensor { return b.apply("select", c, x, y) }
func (b *builder) maskWith(c, x tensor) tensor { return b.where(c, x, b.float(0)) }
func (b *builder) positive(x tensor) tensor    { return b.compare("GT", x, b.float(0)) }
func (b *builder) complement(x tensor) tensor  { return b.sub(b.float(1), x) }
func (b *builder) zeros(dims ...int) tensor    { return b.broadcast(b.float(0), dims...) }

func (b *builder) mul(x tensor, factors ...tensor) tensor {
	for _, y := range factors {
		x = b.apply("multiply", x, y)
	}
	return x
}

func (b *builder) compare(direction string, x, y tensor) tensor {
	xs := b.aligned(x, y)
	return b.op("compare", "{comparison_direction = #stablehlo<comparison_direction "+direction+">}", i1, xs[0].dims, xs...)
}

func (b *builder) reshape(x tensor, dims ...int) tensor {
	if slices.Equal(x.dims, dims) {
		return x
	}
	return b.view("reshape", "", dims, x)
}

// transpose makes axis perm[i] of x axis i of the result.
func (b *builder) transpose(x tensor, perm ...int) tensor {
	if slices.IsSorted(perm) {
		return x
	}
	dims := make([]int, len(perm))
	for i, axis := range perm {
		dims[i] = x.dims[axis]
	}
	return b.op("transpose", "{permutation = "+array(perm...)+"}", x.elem, dims, x)
}

// move moves one axis to another position.
func (b *builder) move(x tensor, from, to int) tensor {
	return b.transpose(x, slices.Insert(replaceAxis(sequence(x.rank()), from), to, from)...)
}

// slice returns n consecutive elements of an axis.
func (b *builder) slice(x tensor, axis, from, n int) tensor {
	if n == x.dims[axis] {
		return x
	}
	attrs := fmt.Sprintf("{start_indices = %s, limit_indices = %s, strides = %s}", along(x, axis, from, 0),
		array(replaceAxis(x.dims, axis, from+n)...), along(x, axis, 1, 1))
	return b.view("slice", attrs, replaceAxis(x.dims, axis, n), x)
}

// pad places the elements of x a stride apart in an axis of n elements, which are otherwise fill. Elements that fall outside are dropped.
func (b *builder) pad(x, fill tensor, axis, from, n, stride int) tensor {
	after := n - from - (x.dims[axis]-1)*stride - 1
	if from == 0 && after == 0 && n == x.dims[axis] {
		return x
	}
	attrs := fmt.Sprintf("{edge_padding_low = %s, edge_padding_high = %s, interior_padding = %s}",
		along(x, axis, from, 0), along(x, axis, after, 0), along(x, axis, stride-1, 0))
	return b.op("pad", attrs, x.elem, replaceAxis(x.dims, axis, n), x, fill)
}

// along returns an attribute with a number for each axis of x.
func along(x tensor, axis, value, otherValue int) string {
	return array(replaceAxis(slices.Repeat([]int{otherValue}, x.rank()), axis, value)...)
}

// concat joins values along an axis. Their first axes broadcast.
func (b *builder) concat(axis int, xs ...tensor) tensor {
	xs = b.alignClients(xs...)
	n := 0
	for _, x := range xs {
		n += x.dims[axis]
	}
	return b.op("concatenate", fmt.Sprintf("{dimension = %d : i64}", axis), xs[0].elem, replaceAxis(xs[0].dims, axis, n), xs...)
}

// alignClients broadcasts the first axes of its operands to one length.
func (b *builder) alignClients(xs ...tensor) []tensor {
	n := slices.MaxFunc(xs, func(x, y tensor) int { return x.dims[0] - y.dims[0] }).dims[0]
	out := make([]tensor, len(xs))
	for i, x := range xs {
		out[i] = b.broadcast(x, replaceAxis(x.dims, 0, n)...)
	}
	return out
}

// reduce combines the elements along some axes, which it keeps with length 1.
func (b *builder) reduce(op string, x, identity tensor, axes ...int) tensor {
	kept, dropped := reduceDims(x.dims, axes)
	return b.reshape(b.op("reduce", combiner(op, x.elem)+" {dimensions = "+array(axes...)+"}", x.elem, dropped, x, identity), kept...)
}

// reduceDims returns dims with length 1 along the axes, and dims without the axes.
func reduceDims(dims, axes []int) (kept, dropped []int) {
	kept = slices.Clone(dims)
	for i, d := range dims {
		if slices.Contains(axes, i) {
			kept[i] = 1
		} else {
			dropped = append(dropped, d)
		}
	}
	return kept, dropped
}

func (b *builder) sum(x tensor, axes ...int) tensor { return b.reduce("add", x, b.float(0), axes...) }

func (b *builder) reduceMax(x tensor, axes ...int) tensor {
	return b.reduce("maximum", x, b.float(math.Inf(-1)), axes...)
}

// at returns x[i], for an index known at run time.
func (b *builder) at(x, i tensor) tensor {
	one := replaceAxis(x.dims, 0, 1)
	return b.reshape(b.view("dynamic_slice", "{slice_sizes = "+array(one...)+"}", one, x, b.startIndices(x, i)...), x.dims[1:]...)
}

// set returns x with x[i] replaced by part.
func (b *builder) set(x, i, part tensor) tensor {
	return b.overwrite(x, i, b.reshape(part, slices.Insert(slices.Clone(part.dims), 0, 1)...))
}

// overwrite returns x with part, which has its rank, written from x[i] on.
func (b *builder) overwrite(x, i, part tensor) tensor {
	b.memory.read(part)
	return b.view("dynamic_update_slice", "", x.dims, x, append([]tensor{part}, b.startIndices(x, i)...)...)
}

func (b *builder) startIndices(x, i tensor) []tensor {
	return append([]tensor{i}, slices.Repeat([]tensor{b.integer(0)}, x.rank()-1)...)
}

// take returns the rows of a matrix that index names. An index outside gives the nearest row.
func (b *builder) take(table, index tensor) tensor {
	attrs := fmt.Sprintf("{dimension_numbers = #stablehlo.gather<offset_dims = [%d], collapsed_slice_dims = [0], "+
		"start_index_map = [0], index_vector_dim = %[1]d>, slice_sizes = %s}", index.rank(), array(1, table.dims[1]))
	return b.op("gather", attrs, table.elem, append(slices.Clone(index.dims), table.dims[1]), table, index)
}

// einsum multiplies x and y as a formula such as "cik,ckj->cij" says. An axis that they share, and that the result
// keeps, may have length 1 in either.
func (b *builder) einsum(formula string, x, y tensor) tensor {
	in, out, _ := strings.Cut(formula, "->")
	left, right, _ := strings.Cut(in, ",")
	for _, label := range out {
		switch i, j := strings.IndexRune(left, label), strings.IndexRune(right, label); {
		case i < 0 || j < 0:
		case y.dims[j] == 1:
			y, right = b.reshape(y, replaceAxis(y.dims, j)...), right[:j]+right[j+1:]
		case x.dims[i] == 1:
			x, left = b.reshape(x, replaceAxis(x.dims, i)...), left[:i]+left[i+1:]
		}
	}

	var (
		batch, summed [2][]int
		labels        []rune // of the product: the batch axes, then x's own, then y's
		dims          []int
	)
	for i, label := range left {
		switch j := strings.IndexRune(right, label); {
		case j < 0:
		case strings.ContainsRune(out, label):
			batch = [2][]int{append(batch[0], i), append(batch[1], j)}
			labels, dims = append(labels, label), append(dims, x.dims[i])
		default:
			summed = [2][]int{append(summed[0], i), append(summed[1], j)}
		}
	}
	lengths := slices.Concat(x.dims, y.dims)
	for i, label := range left + right {
		if strings.Count(left+right, string(label)) == 1 {
			labels, dims = append(labels, label), append(dims, lengths[i])
		}
	}
	attrs := fmt.Sprintf("{dot_dimension_numbers = #stablehlo.dot<lhs_batching_dimensions = %s, rhs_batching_dimensions = %s, "+
		"lhs_contracting_dimensions = %s, rhs_contracting_dimensions = %s>, %s}",
		list(batch[0]...), list(batch[1]...), list(summed[0]...), list(summed[1]...), b.precisionConfig())
	perm := make([]int, len(out))
	for i, label := range out {
		perm[i] = slices.Index(labels, label)
	}
	return b.transpose(b.op("dot_general", attrs, f32, dims, x, y), perm...)
}
