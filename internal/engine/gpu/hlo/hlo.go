// Package hlo lowers a loop of traced steps to StableHLO text that runs a whole group of clients at once.
//
// A value that differs between clients gains a client axis, and the batch axis is padded to a fixed length. The
// padding is undefined: every cross-example operation masks it, so a short batch gives the exact result.
package hlo

import (
	"github.com/starling/starling/internal/dataset"
	"github.com/starling/starling/internal/engine/ir"
)

// A Loop describes the steps of a group of clients. Equal loops give equal text, whatever is bound to their programs.
type Loop struct {
	Bodies  []Body // they alternate from step to step
	Buffers []Buffer

	Clients  int
	Batch    int // the maximum examples in a step; at least 1
	Steps    int // the maximum steps in an execution, a multiple of len(Bodies)
	Examples int // in the data, if a body reads an input

	FirstStepInput int // if positive, this input and the later ones are given for each step, and not read from the data

	// Narrowing lists decreasing client counts. The loop starts with a phase for all clients, and goes on with a phase
	// for the first Narrowing[0] of them, and so on. So clients that have finished cost nothing.
	Narrowing []int

	Precision    Precision
	Augmentation dataset.ImageLayout // of the images that are shifted and mirrored as the Windows say, if any
}

// Precision is how matmuls and convolutions round their operands. They accumulate in float32.
type Precision string

// The precisions, named as in an experiment file. The zero value is Float32.
const (
	Float32 Precision = "float32"
	TF32    Precision = "tf32" // 10 bits of mantissa
	BF16    Precision = "bf16" // 7 bits
)

// A Body is one step. Only the structure of its program is read.
type Body struct {
	Program *ir.Program
	Buffers []int // for each of the program's buffers, its index in Loop.Buffers
}

// A Buffer is storage that each client sees as its own.
type Buffer struct {
	Len   int
	Start Start
	End   End
}

// Start says what a buffer holds before the first step.
type Start int

// The initial contents of a buffer.
const (
	Own    Start = iota // an argument [Clients, Len]
	Common              // an argument [Len]; it gets a client axis only if a body stores to it
	Zero                // no argument
)

// End says which result a buffer gives.
type End int

// The results of a buffer.
const (
	Drop   End = iota // none
	Keep              // [Clients, Len], after the last step
	Record            // [Steps, Clients, Len], after each step; zero for a client that its phase leaves out
	Total             // [Len], the sum over all clients after the last step
)

// A Module is a lowered loop. Its function is called main.
type Module struct {
	Text    string
	Args    []Array // in order; what the loop does not need is left out
	Results []Array // in order; all are Contents
	Bytes   int64   // an estimate of the device memory that an execution takes, apart from the Data

	batch int
	draws [][]ir.Shape // by body
}

// An Array is an argument or a result. It is dense and row-major.
type Array struct {
	Role  Role
	Index int
	Dims  []int

	IsAliased bool // an argument whose memory a result reuses, if the caller donates it
}

// Role says what an array holds.
type Role int

// The roles of arrays. Those up to Rows are int32, and the others float32.
const (
	Count     Role = iota // [phases]: the step before which each ends, a multiple of len(Bodies); absent if Steps allows one iteration only
	Sizes                 // [Steps, Clients]: the examples in each batch; with 0 the client's buffers stay as they are
	Windows               // [Steps, Clients, Batch, WindowLength]: see Loop.Augmentation
	Rows                  // [Steps, Clients, Batch]: the examples' rows in the Data; undefined past the size
	Data                  // [Examples, width]: the input Index of every example
	Scalars               // [Clients, n]: the first n scalars of body Index
	Draws                 // [Steps, Clients, n]: see Module.Draw
	StepInput             // [Steps, Clients, n]: the input Index; see Loop.FirstStepInput
	Contents              // of Loop.Buffers[Index]
)

// Integer reports whether arrays of the role are int32.
func (r Role) Integer() bool { return r <= Rows }

// Draw fills one client's part of the Draws for a step with a batch of the given size. It calls uniform for each live
// Uniform node of the step's body, in program order, with a slice for exactly that node's elements.
func (m *Module) Draw(dst []float32, step, size int, uniform func([]float32)) {
	for _, s := range m.draws[step%len(m.draws)] {
		uniform(dst[:s.Size(size)])
		dst = dst[s.Size(m.batch):]
	}
}
