package irtest

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"

	"github.com/starling/starling/internal/engine/ir"
)

// activate returns an activation and its slope at x.
func activate(op ir.Op, x float64) (y, slope float64) {
	switch op {
	case ir.GELU, ir.GELUGrad:
		cdf := math.Erfc(-x/math.Sqrt2) / 2
		return x * cdf, cdf + x*math.Exp(-x*x/2)/math.Sqrt(2*math.Pi)
	case ir.SiLU, ir.SiLUGrad:
		return x * sigmoid(x), sigmoid(x) * (1 + x*sigmoid(-x))
	}
	factor := math.Sqrt(2 / math.Pi)
	t := math.Tanh(factor * (x + 0.044715*x*x*x))
	return x * (1 + t) / 2, (1+t)/2 + x*(1-t*t)*factor*(1+3*0.044715*x*x)/2
}

func dropoutMask(a, b, scale float64) float64 {
	x := int32(math.Float32bits(float32(a))^math.Float32bits(float32(b))) * ir.DropoutHashFirst
	x = (x ^ x>>16) * ir.DropoutHashSecond
	return choose((float32(x>>8)/(1<<24)+0.5)*float32(scale) < 1, scale, 0)
}

// normalize computes LayerNorm, RMSNorm and their gradients.
func normalize(n *ir.Node, out, a, b tensor) {
	isGrad, isCentered := n.Op.Arity() == 2, n.Op == ir.LayerNorm || n.Op == ir.LayerNormGrad
	width := float64(out.width())
	center := func(row []float64) []float64 {
		row = slices.Clone(row)
		floats.AddConst(choose(isCentered, -floats.Sum(row)/width, 0), row)
		return row
	}
	for i := range out.rows() {
		y := center(a.row(i))
		x := y
		if isGrad {
			x = center(b.row(i))
		}
		variance := floats.Dot(x, x)/width + float64(n.Value)
		if isGrad {
			floats.AddScaled(y, -floats.Dot(a.row(i), x)/width/variance, x)
		}
		floats.ScaleTo(out.row(i), 1/math.Sqrt(variance), y)
	}
}

// attend computes Attention and AttentionGrad, one query at a time.
func attend(n *ir.Node, out tensor, in []tensor) {
	q, k, v := in[ir.AttentionQueries], in[ir.AttentionKeys], in[ir.AttentionValues]
	last, scale := len(q.dims)-1, float64(n.Attention.Scale)
	queryCount, keyCount := q.dims[last-1], k.dims[last-1]
	groupSize := q.rows() / queryCount / (k.rows() / keyCount)
	row := -1
	for at := range q.indices() {
		if at[last] > 0 {
			continue
		}
		row++
		firstKey := row / queryCount / groupSize * keyCount
		weights, masks := make([]float64, keyCount), slices.Repeat([]float64{1}, keyCount)
		for j := range weights {
			index := append(slices.Clone(at[:last]), j)
			weights[j] = scale*floats.Dot(q.row(row), k.row(firstKey+j)) + in[ir.AttentionBias].broadcast(index)
			if n.Attention.IsCausal != 0 && j > at[last-1] {
				weights[j] = math.Inf(-1)
			}
			if dropout := float64(n.Attention.DropoutScale); dropout != 0 {
				masks[j] = dropoutMask(in[ir.AttentionQuerySeeds].broadcast(index), in[ir.AttentionKeySeeds].broadcast(index), dropout)
			}
		}
		if math.IsInf(slices.Max(weights), -1) {
			continue
		}
		for j, logWeight := range logSoftmax(weights) {
			weights[j] = math.Exp(logWeight)
		}
		if n.Op == ir.Attention {
			for j, weight := range weights {
				floats.AddScaled(out.row(row), weight*masks[j], v.row(firstKey+j))
			}
			continue
		}

		g, weightGrads := in[ir.AttentionResultGrad].row(row), make([]float64, keyCount)
		for j := range weights {
			weightGrads[j] = masks[j] * floats.Dot(g, v.row(firstKey+j))
		}
		mean := floats.Dot(weights, weightGrads)
		for j, weight := range weights {
			switch scoreGrad := weight * (weightGrads[j] - mean); n.Index {
			case ir.AttentionQueries:
				floats.AddScaled(out.row(row), scale*scoreGrad, k.row(firstKey+j))
			case ir.AttentionKeys:
				floats.AddScaled(out.row(firstKey+j), scale*scoreGrad, q.row(row))
			case ir.AttentionValues:
				floats.AddScaled(out.row(firstKey+j), weight*masks[j], g)
			default:
				out.row(row)[j] = scoreGrad
			}
		}
	}
}
