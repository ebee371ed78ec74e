package graph

import (
	"math"

	"github.com/starling/starling/internal/dpsgd"
	"github.com/starling/starling/internal/engine/ir"
)

// A ghostGradient is a matrix whose term for each example is Σₜ aₜbₜᵀ. Its squared norm is Σₜₛ (aₜ·aₛ)(bₜ·bₛ), which
// needs no per-example gradient (ghost clipping; Li et al. 2022).
type ghostGradient struct {
	*exampleView
	products []outerProduct
}

// An outerProduct is the gradient of one use of a weight in a linear layer, a convolution or an embedding.
type outerProduct struct {
	Value
	isTransposed bool
}

// listOuterProducts returns the terms of a gradient, if they all are outer products.
func (e *exampleView) listOuterProducts(v Value, isTransposed bool) (products []outerProduct, ok bool) {
	switch n := *v.node(); {
	case e.Get(v.id).Kind != dpsgd.Sum:
	case n.Op == ir.Add && v.operand(0).shape() == v.operand(1).shape():
		first, isFirstValid := e.listOuterProducts(v.operand(0), isTransposed)
		second, isSecondValid := e.listOuterProducts(v.operand(1), isTransposed)
		return append(first, second...), isFirstValid && isSecondValid
	case n.Op == ir.Transpose && v.Rank() == 2:
		return e.listOuterProducts(v.operand(0), !isTransposed)
	case n.Op == ir.MatMul && v.Rank() == 2, n.Op == ir.Scatter, n.Op == ir.ConvFilterGrad && n.Window.Groups == 1:
		return []outerProduct{{v, isTransposed}}, e.Get(n.In[0]).Kind == dpsgd.PerExample
	}
	return nil, false
}

// isGhostCheaper compares the cost of an example's Gram matrices with that of storing its gradient, in multiplications.
func isGhostCheaper(products []outerProduct) bool {
	const elementCost = 32 // of writing an element to memory and reading it back
	var termCount, width, ghostCost, denseCost float64
	for _, p := range products {
		size := float64(p.shape().Size(1))
		rowCount := float64(p.Dim(0))
		columnCount := size / rowCount
		operandSize := float64(p.operand(0).shape().Size(1))
		switch p.node().Op {
		case ir.Scatter: // whose rows are one-hot
			termCount, rowCount = termCount+operandSize/columnCount, 1
		case ir.ConvFilterGrad: // whose patches are copied
			ghostCost += elementCost * operandSize / rowCount * columnCount
			fallthrough
		default:
			termCount += operandSize / rowCount
		}
		width, denseCost = max(width, rowCount+columnCount), denseCost+elementCost*size
	}
	return ghostCost+termCount*termCount*(width+elementCost) < denseCost
}

// A factor holds each example's vectors aₜ or bₜ: [batch, t, width], or [batch, t, 1] with the indices of one-hot vectors.
type factor struct {
	Value
	oneHotWidth int // 0 unless it holds indices
}

// getFactors returns the vectors of a product, for the rows and for the columns of the gradient.
func (e *exampleView) getFactors(p outerProduct) (factors [2]factor) {
	n, runLength := *p.node(), e.Get(p.id).RunLength
	a, b := p.operand(0), p.operand(1)
	switch n.Op {
	case ir.Scatter:
		factors[0], factors[1].Value = factor{b.moveBatchFirst(runLength).Unsqueeze(-1), p.Dim(0)}, a.moveBatchFirst(runLength)
	case ir.ConvFilterGrad:
		termCount := a.shape().Size(1) / p.Dim(0)
		factors[0].Value = a.moveBatchFirst(runLength).Reshape(Batch, termCount, p.Dim(0))
		factors[1].Value = b.unfold(n.Window, a.shape()).moveBatchFirst(runLength).Reshape(Batch, termCount, p.mergedLength(1, p.Rank()))
	default:
		if factors[0].Value = a.moveBatchFirst(runLength); n.Transposed&ir.TransposeA == 0 {
			factors[0].Value = factors[0].Transpose()
		}
		if factors[1].Value = b.moveBatchFirst(runLength); n.Transposed&ir.TransposeB != 0 {
			factors[1].Value = factors[1].Transpose()
		}
	}
	if p.isTransposed {
		factors[0], factors[1] = factors[1], factors[0]
	}
	return factors
}

// unfold returns the patches (im2col) of channels-last images for a result of the given shape: [n, positions·taps, channels].
func (v Value) unfold(w ir.Window, result ir.Shape) Value {
	rank := v.Rank() - 2
	pixelCount, tapCount := v.mergedLength(1, 1+rank), w.CountTaps()
	pixels := make([]float32, dpsgd.ComputeBatchStride(result)/int(result.Dims[1+rank])*tapCount)
	for i := range pixels {
		position, tap, pixel, stride := i/tapCount, i%tapCount, 0, 1
		for axis := rank - 1; axis >= 0; axis-- {
			positionCount, size := int(result.Dims[1+axis]), int(w.Size[axis])
			coordinate := position%positionCount*int(w.Stride[axis]) + tap%size*int(w.Dilation[axis]) - int(w.Pad[axis])
			if coordinate < 0 || coordinate >= v.Dim(1+axis) {
				pixel = pixelCount // out of range, which gives zeros
				break
			}
			position, tap, pixel, stride = position/positionCount, tap/size, pixel+coordinate*stride, stride*v.Dim(1+axis)
		}
		pixels[i] = float32(pixel)
	}
	return v.Reshape(v.Dim(0), pixelCount, v.Dim(-1)).IndexSelect(1, v.g.Read(pixels, len(pixels)))
}

// computeGram returns the dot products of each example's vectors in a with its vectors in b: [batch, t, s].
func computeGram(a, b factor) Value {
	switch g := a.g; {
	case a.oneHotWidth > 0 && b.oneHotWidth > 0:
		isInRange := a.Greater(g.constant(-1)).Mask(g.constant(float64(a.oneHotWidth)).Greater(a.Value))
		return a.Equal(b.Reshape(Batch, 1, b.Dim(1))).Mask(isInRange)
	case a.oneHotWidth > 0:
		return computeGram(b, a).Transpose()
	case b.oneHotWidth > 0:
		return a.GatherElements(2, b.Reshape(Batch, 1, b.Dim(1)).Broadcast(Batch, a.Dim(1), b.Dim(1)))
	case a.Dim(1) == 1 && b.Dim(1) == 1:
		return a.Mul(b.Value).Sum(2).Unsqueeze(2)
	}
	return matMul(a.Value, b.Value, ir.TransposeB)
}

func (ghost ghostGradient) computeSquaredNorms() Value {
	var groups [][2]factor // products of one form are concatenated, so a weight with many uses has few Gram matrices
products:
	for _, p := range ghost.products {
		factors := ghost.getFactors(p)
		for i, group := range groups {
			if group[0].oneHotWidth == factors[0].oneHotWidth && group[1].oneHotWidth == factors[1].oneHotWidth {
				groups[i][0].Value, groups[i][1].Value = Concat(1, group[0].Value, factors[0].Value), Concat(1, group[1].Value, factors[1].Value)
				continue products
			}
		}
		groups = append(groups, factors)
	}
	var sum Value
	for i, a := range groups {
		for j, b := range groups[:i+1] {
			dot := computeGram(a[0], b[0]).Mul(computeGram(a[1], b[1])).Sum(1, 2)
			if j < i {
				dot = dot.scaleByConstant(2)
			}
			sum = addOptional(sum, dot)
		}
	}
	if len(groups) == 1 && groups[0][0].Dim(1) == 1 { // one term, so nothing cancels
		return sum
	}
	// Where an example's terms nearly cancel, rounding dominates the sum, and too small a norm would break the privacy bound.
	const negligibleError = 1e-4
	return sum.Max(sum.scaleByConstant(1 - negligibleError).Add(estimateRoundingError(groups))).Abs()
}

// estimateRoundingError returns a generous estimate of the float32 error in each example's sum over its Gram matrices:
// a small multiple of (Σₜ ‖aₜ‖‖bₜ‖)².
func estimateRoundingError(groups [][2]factor) Value {
	var total Value
	maxWidth := 0
	for _, group := range groups {
		var squares Value
		for _, f := range group {
			if f.oneHotWidth > 0 {
				continue
			}
			if maxWidth = max(maxWidth, f.Dim(2)); squares.g == nil {
				squares = f.Square().Sum(2)
			} else {
				squares = squares.Mul(f.Square().Sum(2))
			}
		}
		total = addOptional(total, squares.Sqrt().Sum(1))
	}
	return total.Square().scaleByConstant(1e-6 * max(math.Sqrt(float64(maxWidth))/16, 1))
}

func (ghost ghostGradient) sumScaled(factors Value) Value {
	var sum Value
	for _, p := range ghost.products {
		n, operands := *p.node(), []Value{p.operand(0), p.operand(1)}
		smaller := 0
		if n.Op != ir.Scatter && operands[1].shape().Size(1) < operands[0].shape().Size(1) {
			smaller = 1
		}
		operands[smaller] = operands[smaller].scaleExamples(factors, ghost.Get(p.id).RunLength)
		term := p.g.addNode(n.Op, n.Shape, n.Attr, operands...)
		if p.isTransposed {
			term = term.Transpose()
		}
		sum = addOptional(sum, term)
	}
	return sum
}
