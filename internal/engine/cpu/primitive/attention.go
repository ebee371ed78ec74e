package primitive

import (
	"math"

	"github.com/starling/starling/internal/engine/cpu/kernel"
	"github.com/starling/starling/internal/engine/ir"
	"github.com/starling/starling/internal/pool"
)

// Heads locates the matrices of an operand or a result of attention. Each row is contiguous.
type Heads struct {
	Offsets []int // of each matrix; nil if the operand or result is absent
	Stride  int   // between rows
}

// An AttentionSpec describes an [ir.Attention], or all needed results of an [ir.AttentionGrad].
type AttentionSpec struct {
	ir.AttentionAttr
	QueryCount, KeyCount, Depth, ValueDepth int

	In  [ir.MaxArity]Heads
	Out [ir.AttentionBias + 1]Heads // the result, or the gradients of the operands
}

// AttentionArgs is the memory that the Heads of an [AttentionSpec] index.
type AttentionArgs struct {
	In  [ir.MaxArity][]float32
	Out [ir.AttentionBias + 1][]float32

	// Bounds, if not nil, divides the queries and the keys into sequences, each of which attends only to itself.
	// It increases from 0 to their count.
	Bounds []int
}

// An Attention computes the scores of one block of queries at a time, and again for the gradient, so that its memory is
// linear in the sequence length. The scores are transposed: each query has a vector lane, and a softmax runs down a column.
type Attention struct {
	AttentionSpec
	groupSize  int // heads that share keys and values
	blockWidth int // queries in a block; the last block may have up to a vector more
	pitch      int // of a matrix with a column for each query of a block
	partCount  int

	// Offset tables.
	indices, pitched, keyRows, valueRows []int32
	outRows                              [ir.AttentionBias][]int32

	triangle []float32 // the causal mask of a block's last keys
}

// NewAttention plans an operation.
func NewAttention(spec AttentionSpec) *Attention {
	groupCount := len(spec.In[ir.AttentionKeys].Offsets)
	a := &Attention{AttentionSpec: spec, groupSize: len(spec.In[ir.AttentionQueries].Offsets) / groupCount, blockWidth: 64, partCount: min(groupCount, 64)}
	if spec.IsCausal != 0 && (spec.KeyCount <= 256 || spec.RowSet != 0) {
		a.blockWidth = 32 // narrow blocks skip more masked scores
	}
	widest := min(spec.QueryCount, a.blockWidth+kernel.MaxLanes)
	a.pitch = pitch(widest)
	length := max(spec.KeyCount, widest, spec.Depth, spec.ValueDepth)
	a.indices, a.pitched = newOffsetTable(length, 1), newOffsetTable(length, a.pitch)
	a.keyRows, a.valueRows = newOffsetTable(length, spec.Depth), newOffsetTable(length, spec.ValueDepth)
	for i := range a.outRows {
		a.outRows[i] = newOffsetTable(length, spec.Out[i].Stride)
	}
	if spec.IsCausal != 0 {
		a.triangle = make([]float32, widest*a.pitch)
		for key := 1; key < widest; key++ {
			kernel.Fill(a.triangle[key*a.pitch:][:key], float32(math.Inf(-1)))
		}
	}
	return a
}

// RunAttention is [Runner.Run] for an [Attention].
func (r *Runner) RunAttention(w *pool.Worker, a *Attention, args *AttentionArgs) {
	r.attention, r.worker = *args, w
	r.split(a, a.partCount, len(a.In[ir.AttentionQueries].Offsets)*a.QueryCount*a.KeyCount*(a.Depth+a.ValueDepth))
	r.attention = AttentionArgs{}
}

// A queryBlock is the state of one block of queries of one head.
type queryBlock struct {
	*Attention
	args                          *AttentionArgs
	head, group                   int
	start                         int // the row at which the sequence starts; other indices count from it
	sequenceQueries, sequenceKeys int
	first                         int // the index of its first query
	count                         int // queries
	padded                        int // count, rounded up to whole vectors
	keyCount                      int // the keys that a causal mask leaves

	keys, values             []float32 // packed, with the keys scaled
	panel, rows              []float32 // the block's rows of an operand: transposed, and packed
	weights, gradients, temp []float32 // [keyCount, pitch]
}

func (a *Attention) part(r *Runner, s *workspace, part int) {
	depth, scoreSize := max(a.Depth, a.ValueDepth), a.KeyCount*a.pitch
	b := queryBlock{Attention: a, args: &r.attention, keys: s.a.take(a.KeyCount * a.Depth), values: s.b.take(a.KeyCount * a.ValueDepth)}
	operands, scores := s.c.take(2*depth*a.pitch), s.d.take(3*scoreSize)
	b.panel, b.rows = operands[:depth*a.pitch], operands[depth*a.pitch:]
	b.weights, b.gradients, b.temp = scores[:scoreSize], scores[scoreSize:2*scoreSize], scores[2*scoreSize:]

	firstGroup, groupCount := splitRange(len(a.In[ir.AttentionKeys].Offsets), 1, a.partCount, part)
	for b.group = firstGroup; b.group < firstGroup+groupCount; b.group++ {
		bounds := b.args.Bounds
		if bounds == nil {
			b.runSequence(0, a.QueryCount, a.KeyCount)
		}
		for i := 1; i < len(bounds); i++ {
			if length := bounds[i] - bounds[i-1]; length > 0 {
				b.runSequence(bounds[i-1], length, length)
			}
		}
	}
}

// runSequence runs the heads of the current group on one sequence.
func (b *queryBlock) runSequence(start, queryCount, keyCount int) {
	b.start, b.sequenceQueries, b.sequenceKeys = start, queryCount, keyCount
	copyScaledRows(b.keys, b.operand(ir.AttentionKeys, b.group, 0), keyCount, b.Depth, b.Scale)
	copyScaledRows(b.values, b.operand(ir.AttentionValues, b.group, 0), keyCount, b.ValueDepth, 1)
	for b.head = b.group * b.groupSize; b.head < (b.group+1)*b.groupSize; b.head++ {
		for b.first = 0; b.first < queryCount; b.first += b.count {
			b.run()
		}
	}
}

func (b *queryBlock) run() {
	if b.count = b.sequenceQueries - b.first; b.count > b.blockWidth+kernel.MaxLanes {
		b.count = b.blockWidth
	}
	b.padded, b.keyCount = ceilDiv(b.count, kernel.Lanes())*kernel.Lanes(), b.sequenceKeys
	if b.IsCausal != 0 {
		b.keyCount = min(b.sequenceKeys, b.first+b.count)
	}
	b.computeWeights()
	if b.In[ir.AttentionResultGrad].Offsets != nil {
		b.backward()
		return
	}
	if b.DropoutScale != 0 {
		b.combine(kernel.Mul, b.weights, b.computeDropoutMask())
	}
	b.sumOverKeys(b.weights, b.values, b.valueRows, b.ValueDepth)
}

// operand returns a matrix of operand i, from the given row on.
func (b *queryBlock) operand(i, head, row int) kernel.View {
	heads := &b.In[i]
	return matrix(b.args.In[i][heads.Offsets[head]+(b.start+row)*heads.Stride:], heads.Stride)
}

// result returns a matrix of result i, from the given row on.
func (b *queryBlock) result(i, head, row int) kernel.View {
	heads := &b.Out[i]
	return matrix(b.args.Out[i][heads.Offsets[head]+(b.start+row)*heads.Stride:], heads.Stride)
}

// copyScaledRows sets dst to the rows of src times factor, with no gaps.
func copyScaledRows(dst []float32, src kernel.View, rows, cols int, factor float32) {
	kernel.MapRows(kernel.Mul, rows, cols, matrix(dst, cols), src, splat(factor), none)
}

func splat(value float32) kernel.View { return kernel.View{Data: []float32{value}, Splat: true} }

// combine sets scores to op(scores, other).
func (b *queryBlock) combine(op kernel.Op, scores []float32, other kernel.View) {
	dst := matrix(scores, b.pitch)
	kernel.MapRows(op, b.keyCount, b.padded, dst, dst, other, none)
}

// transposeRows sets dst to the transpose of src, which has a row for each query, with zeros in the padding lanes.
func (b *queryBlock) transposeRows(dst []float32, src kernel.View, cols int) {
	if b.padded > b.count {
		kernel.MapRows(kernel.Copy, cols, kernel.Lanes(), matrix(dst[b.padded-kernel.Lanes():], b.pitch), splat(0), none, none)
	}
	kernel.Transpose(matrix(dst, b.pitch), src, b.count, cols)
}

// computeProducts sets scores to the dot product of each packed row, of keys or values, with each of the block's rows of an operand.
func (b *queryBlock) computeProducts(scores, packed []float32, packedRows []int32, operand, depth int) {
	b.transposeRows(b.panel, b.operand(operand, b.head, b.first), depth)
	t := kernel.Tile{A: packed, RowA: packedRows[:b.keyCount], ColA: b.indices[:depth], B: b.panel, RowB: b.pitched, C: scores, RowC: b.pitched, N: b.padded}
	t.Run()
}

func (b *queryBlock) computeWeights() {
	b.computeProducts(b.weights, b.keys, b.keyRows, ir.AttentionQueries, b.Depth)
	if b.In[ir.AttentionBias].Offsets != nil {
		bias := b.operand(ir.AttentionBias, b.head, b.first)
		if bias.Stride == 0 { // one value for each key
			bias.Data, bias.Stride, bias.Splat = bias.Data[b.start:], 1, true
		} else {
			b.transposeRows(b.temp, bias, b.keyCount)
			bias = matrix(b.temp, b.pitch)
		}
		b.combine(kernel.Add, b.weights, bias)
	}
	if b.IsCausal != 0 && b.first < b.keyCount {
		diagonal := matrix(b.weights[b.first*b.pitch:], b.pitch)
		kernel.MapRows(kernel.Add, b.keyCount-b.first, b.padded, diagonal, diagonal, matrix(b.triangle, b.pitch), none)
	}
	kernel.ColumnSoftmax(matrix(b.weights, b.pitch), b.keyCount, b.padded)
}

// computeDropoutMask returns the block's mask, in temp.
func (b *queryBlock) computeDropoutMask() kernel.View {
	querySeeds, mask := b.rows[:b.padded], matrix(b.temp, b.pitch)
	copy(querySeeds, b.operand(ir.AttentionQuerySeeds, b.head, b.first).Data)
	keySeeds := kernel.View{Data: b.args.In[ir.AttentionKeySeeds][b.start:], Stride: 1, Splat: true}
	kernel.MapRows(kernel.DropoutMask, b.keyCount, b.padded, mask, matrix(querySeeds, 0), keySeeds, splat(b.DropoutScale))
	return mask
}

// sumOverKeys sets the block's rows of the first result to sums of packed rows, weighted by scores.
func (b *queryBlock) sumOverKeys(scores, packed []float32, packedRows []int32, depth int) {
	out := b.result(0, b.head, b.first)
	_ = out.Data[(b.count-1)*out.Stride+depth-1]
	t := kernel.Tile{A: scores, RowA: b.indices[:b.count], ColA: b.pitched[:b.keyCount], B: packed, RowB: packedRows, C: out.Data, RowC: b.outRows[0], N: depth}
	t.Run()
}

// sumOverQueries adds to the gradient of the keys or values the block's rows of an operand, weighted by factor·scores.
func (b *queryBlock) sumOverQueries(result int, scores []float32, operand int, packedRows []int32, depth int, factor float32) {
	if b.Out[result].Offsets == nil {
		return
	}
	out, isFirst := b.result(result, b.group, 0), b.first == 0 && b.head == b.group*b.groupSize
	_ = out.Data[(b.sequenceKeys-1)*out.Stride+depth-1]
	if isFirst && b.keyCount < b.sequenceKeys {
		kernel.MapRows(kernel.Copy, b.sequenceKeys-b.keyCount, depth, b.result(result, b.group, b.keyCount), splat(0), none, none)
	}
	copyScaledRows(b.rows, b.operand(operand, b.head, b.first), b.count, depth, factor)
	t := kernel.Tile{A: scores, RowA: b.pitched[:b.keyCount], ColA: b.indices[:b.count], B: b.rows, RowB: packedRows, C: out.Data, RowC: b.outRows[result], N: depth}
	t.Accumulate, t.Alpha = !isFirst, 1
	t.Run()
}

func (b *queryBlock) backward() {
	b.computeProducts(b.gradients, b.values, b.valueRows, ir.AttentionResultGrad, b.ValueDepth)
	dropped := b.weights
	if b.DropoutScale != 0 {
		mask := b.computeDropoutMask()
		b.combine(kernel.Mul, b.gradients, mask)
		b.combine(kernel.Mul, mask.Data, matrix(b.weights, b.pitch))
		dropped = mask.Data
	}
	b.sumOverQueries(ir.AttentionValues, dropped, ir.AttentionResultGrad, b.valueRows, b.ValueDepth, 1)
	kernel.ColumnSoftmaxGrad(matrix(b.gradients, b.pitch), b.weights, b.keyCount, b.padded)
	b.sumOverQueries(ir.AttentionKeys, b.gradients, ir.AttentionQueries, b.keyRows, b.Depth, b.Scale)
	if b.Out[ir.AttentionQueries].Offsets != nil {
		b.sumOverKeys(b.gradients, b.keys, b.keyRows, b.Depth)
	}
	if b.Out[ir.AttentionBias].Offsets != nil {
		out := b.result(ir.AttentionBias, b.head, b.first)
		kernel.Transpose(out, matrix(b.gradients, b.pitch), b.keyCount, b.count)
		kernel.MapRows(kernel.Copy, b.count, b.sequenceKeys-b.keyCount, matrix(out.Data[b.keyCount:], out.Stride), splat(0), none, none)
	}
}
