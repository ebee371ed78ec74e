// Package plan compiles a traced program, for one batch size, into a list of instructions over fixed memory.
//
// The passes run in this order, one per file: prune, chunk, simplify, rewrite, schedule, fuse, epilogues and buffer assignment.
// [Split] precedes them when a batch is too large to run at once, and [Padding] when its sequences are padded.
package plan

import (
	"github.com/starling/starling/internal/engine/cpu/kernel"
	"github.com/starling/starling/internal/engine/ir"
)

// A Plan is one step. It holds no values but constants, and never changes.
type Plan struct {
	Instrs    []Instr
	Inputs    []Ref // where the caller puts each input before the step
	Arena     int   // length of the working memory
	Constants []float32
}

// The address spaces that a [Ref] can point into. The program's buffer i is space Buffers+i.
const (
	Arena = iota
	Constants
	Scalars
	Buffers
)

// A Ref locates a value. The zero Ref is an absent one.
type Ref struct{ Space, Offset, Len int }

// An Instr is a *[Call] or a *[Loop].
type Instr interface{ instr() }

func (*Call) instr() {}
func (*Loop) instr() {}

// An Operation is an [ir.Node] with its shapes resolved.
type Operation struct {
	Op ir.Op
	ir.Attr
	Shape    ir.Shape
	Operands [ir.MaxArity]ir.Shape
	Layouts  [ir.MaxArity]Layout // of the operands of attention; all others are dense

	// Rectifier follows a Rescale, and its gradient precedes the Rescale's. See fuseChannelNorm.
	Rectifier kernel.Rectifier
}

// A Call runs one operation that a [Loop] cannot. Out overlaps no operand, but that of a Rescale or a
// RescaleInputGrad may be its first.
// The Shape of a recurrence may be truncated to its hidden states.
type Call struct {
	Operation
	Out Ref
	In  [ir.MaxArity]Ref

	// With Bias or ReLU, Out = ReLU(result + Bias).
	Bias Ref
	ReLU bool

	// With Accumulator, which may be Out itself, Out = Accumulator + Alpha·result.
	Accumulator, Alpha Ref

	// Epilogue, if not nil, is a loop over the rows and columns of a MatMul's Out. It may run on each block of Out as soon
	// as that is complete, since it writes no operand of the MatMul. Its reductions are over rows.
	Epilogue *Loop

	// Results are further outputs, each absent if nothing reads it. A call that has any may lack Out.
	//
	// There is no CrossEntropyGrad: the first result of a CrossEntropy is softmax − one-hot. Attention has its output here,
	// and AttentionGrad the gradient of each operand. For norms, see [NormInversesResult].
	Results [4]Result
}

// A Result is a secondary output of a [Call]. Those of attention have a Layout, and may share their memory.
type Result struct {
	Ref
	Layout
	NeedsClearing bool // the layouts do not cover the memory, and the rest must be zero
}

// A Loop runs its code at every index of Axes. The order of the indices does not matter.
type Loop struct {
	Axes      []int // outermost first
	Arrays    []Array
	Registers int
	Code      []Code
}

// An Array is a value in memory, with its stride along each axis of a loop. The last stride is 0 or 1.
type Array struct {
	Ref
	Strides []int
}

// A Code is one operation of a loop. Its operands index slots: the loop's arrays, and after them its registers.
type Code struct {
	Op  kernel.Op
	Out int
	In  [3]int // those that Op does not take repeat the first

	// IsReduction makes Out, an array, the sum of In[0] (Add), the sum of In[0]·In[1] (Mul) or the maximum of In[0] (Max),
	// along the axes where its stride is 0.
	IsReduction bool
}

// Compile plans p for a batch of the given size.
func Compile(p *ir.Program, batch int) *Plan {
	g := simplify(chunkLogits(pruneRows(p, batch), countChunkRows), batch)
	g.rewrite()
	steps := g.fuse(g.schedule())
	attachLoops(steps)
	return g.assignBuffers(steps)
}
