package main

// A reg is one of 14 general registers. Register 0 points to the kernel's arguments, a Go struct.
type reg int

const (
	args  reg = 0
	frame reg = -1 // the base of a kernel's few stack slots
)

// A vec is one of 16 or 32 vector registers.
type vec int

// spare belongs to the machine. A kernel may borrow it for plain arithmetic, and must then call Part again.
const spare vec = 15

// A mem is the address base + 4·index + field + disp, where field is an offset from go_asm.h.
type mem struct {
	base, index reg // index 0 is none
	field       string
	disp        int
}

func at(base reg) mem            { return mem{base: base} }
func slot(i int) mem             { return mem{base: frame, disp: 8 * i} }
func (a mem) by(index reg) mem   { a.index = index; return a }
func (a mem) plus(words int) mem { a.disp += 4 * words; return a }

// length is the address of a slice's length, given that of the slice.
func (a mem) length() mem { return a.plus(2) }

// fields returns a function that gives the addresses of the fields of the arguments, whose Go type is named.
func fields(typeName string) func(string) mem {
	return func(name string) mem { return mem{field: typeName + "_" + name} }
}

type label string

// A cond compares signed integers. Only lt and eq also compare vectors, and are false for NaN.
type cond int

const (
	lt cond = iota
	le
	eq
	ge
	gt
)

// An arith is an instruction with two vector operands.
type arith int

const (
	add arith = iota
	sub
	mul
	div
	larger  // NaN if the second operand is
	smaller // NaN if the second operand is
	and
	xor
	subInt
	mulInt  // the low 32 bits
	addWide // on float64 lanes
)

// A machine emits assembly for one instruction set. Destinations come first.
type machine interface {
	Lanes() int
	Vectors() int // registers
	// Func emits func name(*typeName). With flush, results too small to be normal become zero where they are slow.
	Func(name, typeName string, flush bool, body func())
	// File returns all that was emitted.
	File() ([]byte, error)

	integers
	branches
	vectors
}

type integers interface {
	Get(r reg, a mem)
	Put(a mem, r reg)
	Get32(r reg, a mem) // signed
	Put32(a mem, r reg)
	Set(r reg, value int)
	Address(r reg, a mem)
	Inc(r reg, by int)
	Add(r, s reg)
	Sub(r, s reg)
	Multiply(r, s reg)
	Halve(r reg)
	Prefetch(a mem)
	PrefetchL2(a mem)
}

type branches interface {
	jumper
	label(name string) label
	here(name string) label
	block(body func(end label))
	If(r reg, c cond, value int, l label)
	IfReg(r reg, c cond, s reg, l label)
	IfFlag(a mem, is bool, l label) // a is a Go bool
	Climb(r reg, by int, l label)   // r += by, and jump if it is still negative
}

type vectors interface {
	Load(v vec, a mem)
	Store(a mem, v vec)
	Part(n reg)             // LoadPart and StorePart touch only the first n lanes, from one to all
	LoadPart(v vec, a mem)  // the other lanes are zero
	StorePart(a mem, v vec) // clobbers v
	Splat(v vec, a mem)
	Bits(v vec, bits uint32)
	Move(v, x vec)

	Do(op arith, v, x, y vec)
	Sqrt(v, x vec)
	Select(v, x vec, c cond, y, yes, no vec) // v differs from yes and no
	Shift(v, x vec, by int)                  // of signed integers; left if by > 0
	ToFloat(v, x vec)                        // from signed integers

	// These round once.
	MulAdd(v, x, y vec)                      // v += x·y
	MulAddMem(v, x vec, a mem)               // v += x·(the vector at a)
	MulAddSplat(v, x []vec, a mem, temp vec) // v[i] += x[i]·(the float at a)
	MulAddWide(v, x, y vec)                  // on float64 lanes
	ScaleAdd(v, x, y vec)                    // v = v·x + y; clobbers y

	LoadWide(v vec, a mem)     // half a vector of floats, as float64
	StoreSums(a mem, v [4]vec) // the sum of the lanes of each; clobbers v and the part

	// A quad is four adjacent lanes.
	LoadQuad(v vec, quad int, a mem) // quad 0 comes first, since it may clear the others
	TransposeQuads(v, temp [4]vec)   // the 4×4 matrix in each quad

	// Squeeze stores the lanes of x that are not zero at values[n:] and the same lanes of y at offsets[n:], and
	// counts them in n. It may write a whole vector to each, and clobbers x, y, y+1 and the two temps.
	Squeeze(values, offsets, n reg, x, y vec, temp [2]reg)
}
