package onnx

import (
	"slices"
	"strings"

	"github.com/starling/starling/graph"
)

// An Einsum is lowered to the compiler's own transposes, reductions and matrix multiplications, which track the batch axis.

func init() { operators["Einsum"] = node.einsum }

// A term is an operand with one label for each axis.
type term struct {
	*value
	labels []rune
}

// expandEllipsis returns the labels of a subscript, in which "..." stands for count axes that are aligned at their end.
func expandEllipsis(subscript string, count int) []rune {
	const digits = "76543210"
	return []rune(strings.Replace(subscript, "...", digits[len(digits)-min(max(count, 0), len(digits)):], 1))
}

func (n node) parseEquation() (terms []term, output []rune) {
	equation := strings.ReplaceAll(attr(n, "equation", ""), " ", "")
	left, right, isExplicit := strings.Cut(equation, "->")
	subscripts, ellipsisRank := strings.Split(left, ","), 0
	if len(subscripts) != len(n.inputs()) {
		failf("equation %q has %d operands, but the node has %d inputs", equation, len(subscripts), len(n.inputs()))
	}
	for i, x := range n.inputs() {
		count := x.rank() - len(subscripts[i]) + len("...")
		if strings.Contains(subscripts[i], "...") {
			ellipsisRank = max(ellipsisRank, count)
		}
		labels := expandEllipsis(subscripts[i], count)
		if len(labels) != x.rank() || len(slices.Compact(slices.Sorted(slices.Values(labels)))) != x.rank() {
			failf("subscript %q needs a distinct label for each axis of %v", subscripts[i], x.shape)
		}
		terms = append(terms, term{x, labels})
	}
	if !isExplicit {
		letters := slices.DeleteFunc([]rune(left), func(r rune) bool { return r == ',' || strings.Count(left, string(r)) > 1 })
		right = "..." + string(slices.Sorted(slices.Values(letters)))
	}
	return terms, expandEllipsis(right, ellipsisRank)
}

func (n node) einsum() *value {
	terms, output := n.parseEquation()
	result := terms[0]
	for i, next := range terms[1:] {
		needed := slices.Clone(output)
		for _, later := range terms[i+2:] {
			needed = append(needed, later.labels...)
		}
		result = n.contract(result, next, needed)
	}
	return n.arrange(result, output)
}

// arrange returns t with its axes in the order of labels, summed over the others.
func (n node) arrange(t term, labels []rune) *value {
	var order, summed []int
	for _, label := range labels {
		order = append(order, slices.Index(t.labels, label))
	}
	for axis := range t.labels {
		if !slices.Contains(order, axis) {
			summed = append(summed, axis)
		}
	}
	x := t.value
	if summed != nil {
		n.checkBatchOfOne(x, summed)
		x = n.reduce(x, graph.Value.Sum, summed)
	}
	x = n.transpose(x, slices.Concat(order, summed)...)
	return n.reshape(x, x.shape[:len(order)])
}

// contract multiplies two terms, and sums over the labels that are not needed.
func (n node) contract(a, b term, needed []rune) term {
	filter := func(t, other term, isShared, isNeeded bool) []rune {
		return slices.DeleteFunc(slices.Clone(t.labels), func(label rune) bool {
			return slices.Contains(other.labels, label) != isShared || slices.Contains(needed, label) != isNeeded
		})
	}
	if !a.isBatched() && b.isBatched() { // the batch can be among the rows, but not the columns
		a, b = b, a
	}
	stack, inner, rows, columns := filter(a, b, true, true), filter(a, b, true, false), filter(a, b, false, true), filter(b, a, false, true)
	left, right := n.arrange(a, slices.Concat(stack, rows, inner)), n.arrange(b, slices.Concat(stack, inner, columns))
	toMatrices := func(x *value, rowRank int) *value {
		matrix := x.shape[len(stack):]
		return n.reshape(x, slices.Concat(x.shape[:len(stack)], []int{countElements(matrix[:rowRank]), countElements(matrix[rowRank:])}))
	}
	y := n.matMul(toMatrices(left, len(rows)), toMatrices(right, len(inner)))
	shape := slices.Concat(y.shape[:len(stack)], left.shape[len(stack):][:len(rows)], right.shape[len(stack)+len(inner):])
	return term{n.reshape(y, shape), slices.Concat(stack, rows, columns)}
}
