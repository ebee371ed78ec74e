package irtest

import (
	"slices"

	"github.com/starling/starling/internal/engine/ir"
)

func evalIndexing(n *ir.Node, out, a, index tensor) {
	replaceIndex := func(at []int, i int) []int { return slices.Replace(slices.Clone(at), int(n.Axis), int(n.Axis)+1, i) }
	switch n.Op {
	case ir.GatherElements:
		for at := range out.indices() {
			if i := *index.at(at...); isInRange(i, a.dims[n.Axis]) {
				*out.at(at...) = *a.at(replaceIndex(at, int(i))...)
			}
		}
	case ir.ScatterElements:
		for at := range a.indices() {
			if i := *index.at(at...); isInRange(i, out.dims[n.Axis]) {
				*out.at(replaceIndex(at, int(i))...) += *a.at(at...)
			}
		}
	default:
		for at := range out.indices() {
			for i := range a.dims[n.Axis] {
				if i == at[n.Axis] || (i < at[n.Axis]) == (n.Op == ir.PrefixSum) {
					*out.at(at...) += *a.at(replaceIndex(at, i)...)
				}
			}
		}
	}
}
