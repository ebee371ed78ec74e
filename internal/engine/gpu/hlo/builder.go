package hlo

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// The types of elements.
const (
	f32 = "f32"
	i32 = "i32"
	i1  = "i1"

	bf16 = "bf16" // only for the operands of a product
)

// A tensor is a value in the text.
type tensor struct {
	name string
	elem string
	dims []int
	*block
}

func (t tensor) rank() int { return len(t.dims) }

func (t tensor) typ() string {
	var s strings.Builder
	for _, d := range t.dims {
		s.WriteString(strconv.Itoa(d) + "x")
	}
	return "tensor<" + s.String() + t.elem + ">"
}

func (t tensor) ref() string  { return t.name }
func (t tensor) decl() string { return t.name + ": " + t.typ() }

// A builder writes the operations of one function.
type builder struct {
	text   strings.Builder
	memory memory
	names  int

	precision Precision
	err       error // why the text is invalid
}

// newTensor names a new value.
func (b *builder) newTensor(elem string, dims []int, block *block) tensor {
	b.names++
	return tensor{"%" + strconv.Itoa(b.names), elem, dims, block}
}

// op writes an operation, in MLIR's generic form. The suffix holds its regions and attributes.
func (b *builder) op(name, suffix, elem string, dims []int, in ...tensor) tensor {
	if b.precision == BF16 && (name == "dot_general" || name == "convolution") && in[0].elem == f32 {
		in = []tensor{b.convert(in[0], bf16), b.convert(in[1], bf16)}
		if name == "convolution" { // cuDNN's result has the type of its operands
			return b.convert(b.op(name, suffix, bf16, dims, in...), elem)
		}
	}
	b.memory.read(in...)
	return b.write(b.newTensor(elem, dims, b.memory.alloc(dims)), name, suffix, in...)
}

// precisionConfig returns the attribute of a matmul or a convolution. On a GPU, DEFAULT rounds float32 to TF32.
func (b *builder) precisionConfig() string {
	level := "HIGHEST"
	if b.precision == TF32 || b.precision == BF16 {
		level = "DEFAULT"
	}
	return fmt.Sprintf("precision_config = [#stablehlo<precision %s>, #stablehlo<precision %[1]s>]", level)
}

// formatModule returns a module whose function main has the operations written so far. aliases maps the index of a
// parameter to that of the result which may reuse its memory.
func (b *builder) formatModule(params, results []tensor, aliases map[int]int) string {
	decls := make([]string, len(params))
	for i, p := range params {
		decls[i] = p.decl()
		if result, ok := aliases[i]; ok {
			decls[i] += fmt.Sprintf(" {tf.aliasing_output = %d : i32}", result)
		}
	}
	return fmt.Sprintf("module @loop {\nfunc.func @main(%s) -> (%s) {\n%s}\n}\n", strings.Join(decls, ", "), join(results, tensor.typ), &b.text)
}

// view writes an operation that takes no memory, because the compiler fuses it into its consumers.
func (b *builder) view(name, suffix string, dims []int, x tensor, more ...tensor) tensor {
	return b.write(b.newTensor(x.elem, dims, x.block), name, suffix, append([]tensor{x}, more...)...)
}

func (b *builder) write(out tensor, name, suffix string, in ...tensor) tensor {
	if !strings.Contains(name, ".") {
		name = "stablehlo." + name
	}
	fmt.Fprintf(&b.text, "%s = %q(%s) %s : (%s) -> %s\n", out.name, name, join(in, tensor.ref), suffix, join(in, tensor.typ), out.typ())
	return out
}

// combiner returns a region that applies an operation to two scalars.
func combiner(op, elem string) string {
	return fmt.Sprintf("({ ^bb0(%%a: %[1]s, %%b: %[1]s): %%c = stablehlo.%[2]s %%a, %%b : %[1]s stablehlo.return %%c : %[1]s })",
		tensor{elem: elem}.typ(), op)
}

// repeat passes the state through body for each iteration in [from, to). The body may read any earlier value.
func (b *builder) repeat(from, to tensor, state []tensor, body func(iteration tensor, state []tensor) []tensor) []tensor {
	start := append([]tensor{from}, state...)
	for i := range start {
		start[i].block = b.memory.own(start[i])
	}
	cond, carried, end := b.renamed(start), b.renamed(start), b.renamed(start)

	fmt.Fprintf(&b.text, "%s = \"stablehlo.while\"(%s) ({\n^bb0(%s):\n", join(end, tensor.ref), join(start, tensor.ref), join(cond, tensor.decl))
	b.yield("stablehlo", b.compare("LT", cond[0], to))
	fmt.Fprintf(&b.text, "}, {\n^bb0(%s):\n", join(carried, tensor.decl))
	next := body(carried[0], slices.Clone(carried[1:]))
	b.yield("stablehlo", append([]tensor{b.apply("add", carried[0], b.integer(1))}, next...)...)
	fmt.Fprintf(&b.text, "}) : (%s) -> (%[1]s)\n", join(start, tensor.typ))
	b.memory.read(start...)
	return end[1:]
}

// renamed returns new names for the same memory.
func (b *builder) renamed(xs []tensor) []tensor {
	out := make([]tensor, len(xs))
	for i, x := range xs {
		out[i] = b.newTensor(x.elem, x.dims, x.block)
	}
	return out
}

// yield ends a region with the return operation of a dialect.
func (b *builder) yield(dialect string, xs ...tensor) {
	b.memory.read(xs...)
	fmt.Fprintf(&b.text, "\"%s.return\"(%s) : (%s) -> ()\n", dialect, join(xs, tensor.ref), join(xs, tensor.typ))
}

func join[T any](xs []T, text func(T) string) string {
	parts := make([]string, len(xs))
	for i, x := range xs {
		parts[i] = text(x)
	}
	return strings.Join(parts, ", ")
}

func list(xs ...int) string { return "[" + join(xs, strconv.Itoa) + "]" }

func array(xs ...int) string {
	if len(xs) == 0 {
		return "array<i64>"
	}
	return "array<i64: " + join(xs, strconv.Itoa) + ">"
}

func product(dims []int) int {
	n := 1
	for _, d := range dims {
		n *= d
	}
	return n
}

// sequence returns 0, 1, ..., n−1.
func sequence(n int) []int {
	axes := make([]int, n)
	for i := range axes {
		axes[i] = i
	}
	return axes
}

// replaceAxis returns a copy of dims in which the given lengths replace that of one axis.
func replaceAxis(dims []int, axis int, lengths ...int) []int {
	return slices.Concat(dims[:axis], lengths, dims[axis+1:])
}
