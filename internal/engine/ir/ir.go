// Package ir defines the traced program that package graph builds and a backend runs.
//
// A program is one training or evaluation step, as a list of pure float32 operations in dependency order. It is
// independent of the batch size and of the values it reads, so one compiled plan serves every client and round.
package ir

import (
	"slices"
	"unsafe"
)

// ID is a node's index in its program.
type ID int32

// MaxArity is the maximum number of operands of a node.
const MaxArity = 7

// Operands lists the operands of a node.
type Operands [MaxArity]ID

// A Node is one operation. It holds only 32-bit fields, so its bytes are its identity.
type Node struct {
	Op    Op
	In    Operands // only the first Op.Arity() are used
	Shape Shape    // of the result, which is dense and row-major
	Attr
}

// Inputs returns the node's operands.
func (n *Node) Inputs() []ID { return n.In[:n.Op.Arity()] }

// Attr holds the static attributes of an [Op]. Unused fields are zero.
type Attr struct {
	Index      int32          // Input, Load, Scalar, AttentionGrad
	Value      float32        // Const, norms
	Axes       Axes           // Sum, ReduceMax
	Axis       int32          // Slice, Pad, Concat
	From       int32          // Slice, Pad
	Perm       [MaxRank]int32 // Transpose: result axis i is operand axis Perm[i]
	Attention  AttentionAttr
	Transposed Transposition    // MatMul
	Window     Window           // convolution and pooling
	Resampling ResamplingMethod // Resample, with Axis, From and Value
}

// Axes is a set of axes, bit i for axis i.
type Axes uint32

// Has reports whether the set holds axis i.
func (a Axes) Has(i int) bool { return a>>i&1 != 0 }

// Transposition specifies which operands of a MatMul have their last two axes swapped.
type Transposition uint32

// The operands that a MatMul can transpose.
const (
	TransposeA Transposition = 1 << iota
	TransposeB
)

// A Store writes a node's value to a buffer, which is at least as long.
type Store struct {
	Buffer int32
	Value  ID
}

// A Program is one step. Every Load sees its buffer as it was before the step, regardless of the Stores.
// Nodes that no Store depends on are dead.
type Program struct {
	Nodes  []Node
	Stores []Store // at most one for each buffer

	// Bound at run time, and not part of the structure. Buffers never overlap.
	Buffers [][]float32
	Scalars []float32
}

// AppendKey appends the program's structure: programs with equal keys can share a plan.
func (p *Program) AppendKey(key []byte) []byte {
	return append(append(key, bytesOf(p.Nodes)...), bytesOf(p.Stores)...)
}

func bytesOf[T Node | Store](s []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(s))), len(s)*int(unsafe.Sizeof(*new(T))))
}

// Live reports for each node whether a Store depends on it.
func (p *Program) Live() []bool {
	live := make([]bool, len(p.Nodes))
	for _, s := range p.Stores {
		live[s.Value] = true
	}
	for id := range slices.Backward(live) {
		for _, in := range p.Nodes[id].Inputs() {
			live[in] = live[in] || live[id]
		}
	}
	return live
}
