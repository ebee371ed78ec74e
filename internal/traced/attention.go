package traced

import (
	"math"
	"slices"

	"github.com/starling/starling/graph"
	"github.com/starling/starling/internal/operator"
)

func init() { operators["scaled_dot_product_attention"] = call.attention }

func (c call) attention() graph.Value {
	q := c.getValue("query")
	options := graph.AttentionOptions{Causal: c.getFlag("is_causal"), Dropout: c.getRate("dropout_p")}
	if c.has("scale") {
		options.Scale = c.getFloat("scale")
	}
	if c.has("attn_mask") {
		c.addMask(&options, "attn_mask")
	}
	return graph.Attention(q, c.getValue("key"), c.getValue("value"), options)
}

// addMask adds an argument to options as a causal mask, a Boolean mask or a bias.
func (c call) addMask(options *graph.AttentionOptions, name string) {
	for c.getProducer(name).Operator == "expand" {
		c, name = c.getProducer(name), "self"
	}
	producer, mask := c.getProducer(name), c.getValue(name)
	if producer.Operator == "constant" {
		mask = producer.readConstant()
	}
	switch {
	case producer.isCausalMask():
		options.Causal = true
	case producer.Type == "bool":
		options.Mask = mask
	default:
		options.Bias = mask
	}
}

// isCausalMask reports whether c is a constant mask or bias that excludes exactly the later keys.
func (c call) isCausalMask() bool {
	t := c.program.values["constant/"+c.getText("name")]
	if c.Operator != "constant" || len(t.Shape) < 2 || len(t.Values) == 0 {
		return false
	}
	queryCount, keyCount := t.Shape[len(t.Shape)-2], t.Shape[len(t.Shape)-1]
	for i, x := range t.Values {
		isIncluded, isExcluded := x == 0, x <= -1e9
		if c.Type == "bool" {
			isIncluded, isExcluded = x != 0, x == 0
		}
		if isLater := i%keyCount > i/keyCount%queryCount; isLater && !isExcluded || !isLater && !isIncluded {
			return false
		}
	}
	return queryCount > 1
}

// fuseAttention recognizes a matmul of dropout(softmax(mask(scale(q·kᵀ)))) and v, in which only the softmax is required.
func (c call) fuseAttention(v graph.Value) (graph.Value, bool) {
	options, weights := graph.AttentionOptions{Scale: 1}, c.getProducer("self")
	if weights.Operator == "dropout" {
		options.Dropout, weights = weights.getRate("p"), weights.getProducer("input")
	}
	if weights.Operator != "_softmax" || weights.getInt("dim") != -1 && weights.getInt("dim") != len(weights.Shape)-1 {
		return v, false
	}
	scores := weights.getProducer("self")
	for {
		factor, isScaled := scores.Arguments["other"].(float64)
		fill, _ := scores.getProducer("self").Arguments["fill_value"].(float64)
		isFirst := options.Scale == 1 && options.Mask.Graph() == nil && options.Bias.Graph() == nil
		switch {
		case !c.isTraced(scores):
			return v, false
		case scores.Operator == "mul" && isScaled && factor > 0:
			options.Scale, scores = options.Scale*factor, scores.getProducer("self")
		case scores.Operator == "div" && isScaled && factor > 0 && !scores.has("rounding_mode"):
			options.Scale, scores = options.Scale/factor, scores.getProducer("self")
		case scores.Operator == "add" && isFirst && scores.Arguments["alpha"] == 1.0 && scores.getProducer("other").Type == "float":
			scores.addMask(&options, "other")
			scores = scores.getProducer("self")
		case scores.Operator == "where" && isFirst && fill < -math.MaxFloat32: // masked_fill with −∞
			options.Mask, scores = operator.Not(scores.getValue("condition")), scores.getProducer("other")
		case scores.Operator == "matmul":
			return scores.attend(v, weights.Shape, options)
		default:
			return v, false
		}
	}
}

// attend applies attention with the operands of the matmul c, unless they or the masks need broadcasting to weightShape.
func (c call) attend(v graph.Value, weightShape []int, options graph.AttentionOptions) (graph.Value, bool) {
	q, transposed := c.getSelf(), c.getValue("other")
	for _, operand := range []graph.Value{q, transposed, v} {
		if rank := operand.Rank(); rank < 3 || rank != len(weightShape) || !slices.Equal(operand.Shape()[:rank-2], weightShape[:rank-2]) {
			return v, false
		}
	}
	if !slices.Equal(c.Shape, weightShape) || min(q.Dim(-2), q.Dim(-1), v.Dim(-2), v.Dim(-1)) < 0 {
		return v, false
	}
	return graph.Attention(q, transposed.Transpose(), v, options), true
}
