package onnx

import (
	"math"
	"slices"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/internal/format/onnxpb"
	"github.com/starling/starling/nn"
)

func init() {
	operators["Attention"] = node.attention
	operators["RotaryEmbedding"] = node.rotaryEmbedding
}

// An attention holds the operands of [graph.Attention]. mask and bias may be nil.
type attention struct {
	query, key, value, mask, bias *value

	scale, dropoutRate float64
	isCausal           bool
}

func (c *compiler) emitAttention(a attention) *value {
	if a.mask != nil && isCausalMask(a.mask, func(x float64) bool { return x == 0 }, 1) {
		a.mask, a.isCausal = nil, true
	}
	if a.bias != nil && isCausalMask(a.bias, func(x float64) bool { return x < -1e30 }, 0) {
		a.bias, a.isCausal = nil, true
	}
	rank, operands := a.query.rank(), []*value{a.query, a.key, a.value}
	for _, optional := range []*value{a.mask, a.bias} {
		if optional != nil {
			operands = append(operands, c.reshape(optional, extendRank(optional.shape, rank)))
		}
	}
	for _, x := range operands {
		c.rejectBatchAxis(x, axesFrom(x, -2)...)
	}
	at := c.unifyBatchAxis(operands)
	isStacked := rank > 3 // axis 0 can stay that of the stacked examples
	for i, x := range operands {
		length := c.exampleShape(x)[0]
		isStacked = isStacked && (x.isBatched() && length == c.exampleShape(a.query)[0] || i > 2 && !x.isBatched() && length == 1)
	}
	return c.emit(at, func(p nn.Params, in []graph.Value) graph.Value {
		if !isStacked && at != (batchAxis{}) {
			unstackAll(in[:3])
			for i := 3; i < len(in); i++ {
				in[i] = unstack(in[i])
			}
		}
		options := graph.AttentionOptions{Scale: a.scale, Causal: a.isCausal}
		if a.mask != nil {
			options.Mask = in[3]
		}
		if a.bias != nil {
			options.Bias = in[len(in)-1]
		}
		if p.Training() {
			options.Dropout = a.dropoutRate
		}
		y := graph.Attention(in[0], in[1], in[2], options)
		if y.Rank() > rank {
			return restack(y)
		}
		return y
	}, operands...)
}

// isCausalMask reports whether mask is a constant that excludes exactly the keys after each query.
func isCausalMask(mask *value, isExcluded func(float64) bool, included float64) bool {
	if !mask.isConstant() || mask.rank() < 2 || slices.Min(mask.shape[mask.rank()-2:]) < 2 {
		return false
	}
	queryCount, keyCount := mask.shape[mask.rank()-2], mask.shape[mask.rank()-1]
	for i, x := range mask.data {
		if isFuture := i%keyCount > i/keyCount%queryCount; isFuture && !isExcluded(x) || !isFuture && x != included {
			return false
		}
	}
	return true
}

// fuseAttention recognizes dropout(softmax(scores))·values.
func (c *compiler) fuseAttention(v *value) *value {
	var (
		a       = attention{scale: 1}
		weights *value
	)
	if !c.matchOp("MatMul", capture(&weights), capture(&a.value))(v) || weights.node == nil {
		return v
	}
	if dropout := (node{c, weights.node}); dropout.proto.Op == "Dropout" {
		weights, a.dropoutRate = dropout.in(0), dropout.getDropoutRate()
	}
	var softmax *value // PyTorch replaces the NaN of a query without keys by zero, as the fused operation does
	if c.matchOp("Where", c.matchOp("IsNaN", capture(&softmax)), matchScalar(0), capture(&softmax))(weights) {
		weights = softmax
	}
	if weights.node == nil || weights.node.Op != "Softmax" || weights.rank() < 3 || weights.rank() > 5 {
		return v
	}
	if n := (node{c, weights.node}); n.getSoftmaxAxis() != weights.rank()-1 || !c.parseScores(n.in(0), &a, 0) {
		return v
	}
	stack := weights.shape[:weights.rank()-2]
	for _, x := range []*value{a.query, a.key, a.value} {
		if x.rank() != weights.rank() || !slices.Equal(x.shape[:len(stack)], stack) || !x.isBatched() ||
			c.batchSize > 1 && (x.batchAxis != weights.batchAxis || x.batchAxis.fromEnd <= 2) {
			return v
		}
	}
	if a.query.shape[len(stack)] != weights.shape[len(stack)] || a.key.shape[len(stack)] != weights.shape[len(stack)+1] {
		return v
	}
	return c.emitAttention(a)
}

// parseScores reports whether scores is a scaled product of queries and keys, with biases and a mask. Only then does
// it modify a.
func (c *compiler) parseScores(scores *value, a *attention, depth int) bool {
	const maxDepth = 4
	if scores.node == nil || depth > maxDepth {
		return false
	}
	n := node{c, scores.node}
	switch isExcluded := func(i int) bool { return n.in(i).isFilledWith(math.Inf(-1)) }; n.proto.Op {
	case "Add":
		for i := range 2 {
			if len(n.proto.Inputs) != 2 || !c.parseScores(n.in(i), a, depth+1) {
				continue
			}
			if bias := n.in(1 - i); a.bias != nil {
				a.bias = c.applyElementwise(add, a.bias, bias)
			} else if !bias.isFilledWith(0) {
				a.bias = bias
			}
			return true
		}
	case "Where":
		mask := n.in(0)
		if isExcluded(1) && c.parseScores(n.in(2), a, depth+1) {
			mask = c.applyElementwise(not, mask)
		} else if !isExcluded(2) || !c.parseScores(n.in(1), a, depth+1) {
			return false
		}
		if a.mask != nil {
			mask = c.applyElementwise(mul, a.mask, mask)
		}
		a.mask = mask
		return true
	}
	var query, transposedKey *value
	product, scale := c.stripScale(scores)
	if !c.matchOp("MatMul", capture(&query), capture(&transposedKey))(product) || transposedKey.rank() < 2 {
		return false
	}
	query, queryScale := c.stripScale(query)
	transposedKey, keyScale := c.stripScale(transposedKey)
	a.query, a.key, a.scale = query, c.swapLastAxes(transposedKey), scale*queryScale*keyScale
	return true
}

// stripScale returns x and scale such that v is scale·x, where scale is positive.
func (c *compiler) stripScale(v *value) (x *value, scale float64) {
	m := &matcher{compiler: c}
	factor := capture(&m.y, func(k *value) bool { return k.isScalar() && k.data[0] > 1e-9 && k.data[0] < 1e9 })
	operand := capture(&m.x, func(x *value) bool { return x.rank() == v.rank() })
	switch {
	case m.matchCommutative("Mul", operand, factor)(v):
		return m.x, m.y.data[0]
	case c.matchOp("Div", operand, factor)(v):
		return m.x, 1 / m.y.data[0]
	}
	return v, 1
}

// swapLastAxes transposes the matrices of x. It cancels a transpose that only a reshape of the other axes follows.
func (c *compiler) swapLastAxes(x *value) *value {
	swap := func(rank int) []int { return append(indexRange(rank-2), rank-1, rank-2) }
	rank, root := x.rank(), x.root()
	if root.node != nil && root.node.Op == "Transpose" && root.rank() >= 2 && slices.Equal(root.shape[root.rank()-2:], x.shape[rank-2:]) {
		if n := (node{c, root.node}); slices.Equal(attr(n, "perm", []int(nil)), swap(root.rank())) {
			return c.reshape(n.in(0), append(slices.Clone(x.shape[:rank-2]), x.shape[rank-1], x.shape[rank-2]))
		}
	}
	return c.transpose(x, swap(rank)...)
}

// splitHeads returns input i as [n, heads, positions, d]. If it is [n, positions, heads·d], the named attribute gives
// the number of heads.
func (n node) splitHeads(i int, name string) *value {
	x, headCount := n.in(i), attr(n, name, 0)
	if x.rank() == 4 {
		return x
	}
	if x.rank() != 3 || headCount < 1 {
		failf("input %d has shape %v; expected 4 axes, or 3 axes and the attribute %s", i, x.shape, name)
	}
	return n.transpose(n.reshape(x, []int{x.shape[0], x.shape[1], headCount, x.shape[2] / headCount}), 0, 2, 1, 3)
}

// mergeHeads undoes [node.splitHeads] for a result.
func (n node) mergeHeads(y *value) *value {
	if n.in(0).rank() == 4 {
		return y
	}
	return n.reshape(n.transpose(y, 0, 2, 1, 3), []int{y.shape[0], y.shape[2], y.shape[1] * y.shape[3]})
}

func (n node) attention() *value {
	requireAttr(n, "softcap", 0.0)
	if n.hasInput(4) || n.hasInput(5) || n.hasInput(6) {
		failf("a cache of past keys and values is not supported")
	}
	a := attention{
		query: n.splitHeads(0, "q_num_heads"), key: n.splitHeads(1, "kv_num_heads"), value: n.splitHeads(2, "kv_num_heads"),
		scale: attr(n, "scale", 0.0), isCausal: attr(n, "is_causal", 0) != 0,
	}
	if n.hasInput(3) && n.getType(3) == onnxpb.Bool {
		a.mask = n.in(3)
	} else if n.hasInput(3) {
		a.bias = n.in(3)
	}
	return n.mergeHeads(n.emitAttention(a))
}

func (n node) rotaryEmbedding() *value {
	x := n.splitHeads(0, "num_heads")
	width := attr(n, "rotary_embedding_dim", 0)
	if width == 0 {
		width = x.shape[3]
	}
	pairAxis, pairs := 3, append(slices.Clone(x.shape[:3]), 2, width/2)
	if attr(n, "interleaved", 0) != 0 {
		pairAxis, pairs[3], pairs[4] = 4, width/2, 2
	}
	multiply := func(half *value, slot int) *value {
		table := n.in(slot)
		if n.hasInput(3) {
			table = n.gatherRows(table, 1, n.in(3))
		}
		return n.applyElementwise(mul, half, n.unsqueeze(table, 1, pairAxis))
	}
	halves := n.splitAxis(n.reshape(n.slice(x, 3, 0, width), pairs), pairAxis, []int{1, 1})
	rotated := n.concat(pairAxis,
		n.applyElementwise(sub, multiply(halves[0], 1), multiply(halves[1], 2)),
		n.applyElementwise(add, multiply(halves[0], 2), multiply(halves[1], 1)))
	return n.mergeHeads(n.concat(3, n.reshape(rotated, withDim(x.shape, 3, width)), n.slice(x, 3, width, x.shape[3])))
}
