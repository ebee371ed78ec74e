package graph

import (
	"slices"
	"strings"

	"github.com/starling/starling/internal/engine/ir"
)

// ellipsisLabels name the axes that "..." stands for, aligned at the last.
const ellipsisLabels = "012345"

// A term is an operand of [Einsum], with one label for each axis.
type term struct {
	Value
	labels string
}

// Einsum is torch.einsum, as in Einsum("bhqd,bhkd->bhqk", q, k). It accepts ellipses, repeated labels, axes of length 1
// that broadcast, and an implicit output. Operands are contracted from left to right, each pair by one matrix product.
func Einsum(equation string, operands ...Value) Value {
	terms, output := parseEquation(equation, operands)
	result := terms[0]
	for i, next := range terms[1:] {
		needed := []string{output}
		for _, later := range terms[i+2:] {
			needed = append(needed, later.labels)
		}
		result = contractTerms(result, next, strings.Join(needed, ""))
	}
	return result.sumExcept(output).arrange(output)
}

func parseEquation(equation string, operands []Value) (terms []term, output string) {
	inputs, output, isExplicit := strings.Cut(strings.ReplaceAll(equation, " ", ""), "->")
	subscripts := strings.Split(inputs, ",")
	isInvalid := func(c rune) bool { return (c < 'a' || c > 'z') && (c < 'A' || c > 'Z') && c != ',' }
	if len(subscripts) != len(operands) || strings.ContainsFunc(strings.ReplaceAll(inputs+output, "...", ""), isInvalid) {
		Failf("Einsum", "%q is not an equation for %d operands", equation, len(operands))
	}
	all, ellipsis := "", ""
	for i, labels := range subscripts {
		count := min(max(operands[i].Rank()-len(labels)+len("..."), 0), ir.MaxRank)
		if strings.Contains(labels, "...") {
			labels, ellipsis = strings.Replace(labels, "...", ellipsisLabels[ir.MaxRank-count:], 1), ellipsisLabels[ir.MaxRank-max(count, len(ellipsis)):]
		}
		if len(labels) != operands[i].Rank() || strings.Contains(labels, ".") {
			Failf("Einsum", "the subscripts %q do not match shape %v", subscripts[i], operands[i].shape())
		}
		all, terms = all+labels, append(terms, term{operands[i], labels}.takeDiagonals())
	}
	if !isExplicit {
		output = "..." + filterLabels(string(slices.Sorted(slices.Values([]byte(inputs)))), func(c rune) bool { return strings.Count(all, string(c)) == 1 })
	}
	output = strings.Replace(output, "...", ellipsis, 1)
	if strings.ContainsFunc(output, func(c rune) bool { return !strings.ContainsRune(all, c) || strings.Count(output, string(c)) > 1 }) {
		Failf("Einsum", "the output of %q has a label that is repeated or is in no operand", equation)
	}
	return terms, output
}

func filterLabels(labels string, keep func(rune) bool) string {
	return string(slices.DeleteFunc([]rune(labels), func(c rune) bool { return !keep(c) }))
}

func (t term) hasLabel(c rune) bool { return strings.ContainsRune(t.labels, c) }

func (t term) listLengths(labels string) (lengths []int) {
	for _, c := range labels {
		lengths = append(lengths, t.Dim(strings.IndexRune(t.labels, c)))
	}
	return lengths
}

// takeDiagonals merges the axes that have the same label.
func (t term) takeDiagonals() term {
	for j := len(t.labels) - 1; j > 0; j-- {
		if i := strings.IndexByte(t.labels, t.labels[j]); i < j {
			if t.Dim(i) != t.Dim(j) {
				Failf("Einsum", "the repeated label %q has two lengths in shape %v", t.labels[j], t.shape())
			}
			indexShape, shape := slices.Repeat([]int{1}, t.Rank()), t.Shape()
			indexShape[i], shape[j] = t.Dim(i), 1
			t = term{t.GatherElements(j, t.g.Iota(t.Dim(i)).Reshape(indexShape...).Broadcast(shape...)).squeeze(1 << j), t.labels[:j] + t.labels[j+1:]}
		}
	}
	return t
}

// sumExcept sums over the axes whose labels are not needed.
func (t term) sumExcept(needed string) term {
	var axes ir.Axes
	for i, c := range t.labels {
		if !strings.ContainsRune(needed, c) {
			axes |= 1 << i
		}
	}
	return term{t.reduce(ir.Sum, axes).squeeze(axes), filterLabels(t.labels, func(c rune) bool { return strings.ContainsRune(needed, c) })}
}

// dropBroadcastAxes removes the axes of length 1 that are longer in other.
func (t term) dropBroadcastAxes(other term) term {
	return t.sumExcept(filterLabels(t.labels, func(c rune) bool {
		return !other.hasLabel(c) || t.listLengths(string(c))[0] != 1 || other.listLengths(string(c))[0] == 1
	}))
}

// arrange transposes t to the order of labels.
func (t term) arrange(labels string) Value {
	order := identity
	for i, c := range labels {
		order[i] = int32(strings.IndexRune(t.labels, c))
	}
	return t.permute(order)
}

// mergeGroups returns t with one axis for each group of labels.
func (t term) mergeGroups(groups ...string) Value {
	v, shape, axis := t.arrange(strings.Join(groups, "")), make([]int, len(groups)), 0
	for i, group := range groups {
		shape[i], axis = v.mergedLength(axis, axis+len(group)), axis+len(group)
	}
	return v.Reshape(shape...)
}

// contractTerms multiplies a and b, and sums over the labels that are not needed.
func contractTerms(a, b term, needed string) term {
	a, b = a.dropBroadcastAxes(b), b.dropBroadcastAxes(a)
	a, b = a.sumExcept(needed+b.labels), b.sumExcept(needed+a.labels)
	shared := filterLabels(a.labels, b.hasLabel)
	if !slices.Equal(a.listLengths(shared), b.listLengths(shared)) {
		Failf("Einsum", "the labels %q have the lengths %v in one operand and %v in another", shared, a.listLengths(shared), b.listLengths(shared))
	}
	stacked := filterLabels(shared, func(c rune) bool { return strings.ContainsRune(needed, c) })
	summed := filterLabels(shared, func(c rune) bool { return !strings.ContainsRune(needed, c) })
	rows, columns := filterLabels(a.labels, func(c rune) bool { return !b.hasLabel(c) }), filterLabels(b.labels, func(c rune) bool { return !a.hasLabel(c) })
	var product Value
	if stacked == "" {
		product = a.mergeGroups(rows, summed).MatMul(b.mergeGroups(summed, columns))
	} else {
		product = a.mergeGroups(stacked, rows, summed).MatMul(b.mergeGroups(stacked, summed, columns))
	}
	return term{product.Reshape(append(a.listLengths(stacked+rows), b.listLengths(columns)...)...), stacked + rows + columns}
}
