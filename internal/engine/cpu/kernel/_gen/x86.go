package main

import (
	"bytes"

	"github.com/mmcloughlin/avo/attr"
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/pass"
	"github.com/mmcloughlin/avo/printer"
	r "github.com/mmcloughlin/avo/reg"
)

// x86 is AVX2 with FMA for 8 lanes, and AVX-512 F, DQ and VL for 16. It keeps a part's mask in Y15 or K1.
type x86 struct {
	flow
	c         *build.Context
	lanes     int
	iota      operand.Mem
	pool      operand.Mem
	constants []uint32
}

func newX86(lanes int) *x86 {
	m := &x86{c: build.NewContext(), lanes: lanes}
	m.jumper = m
	m.iota = m.global("iota")
	for i := range lanes {
		m.c.AppendDatum(operand.U32(i))
	}
	m.pool = m.global("constants")
	return m
}

func (m *x86) global(name string) operand.Mem {
	a := m.c.StaticGlobal(name)
	m.c.DataAttributes(attr.RODATA | attr.NOPTR)
	return a
}

func (m *x86) Lanes() int   { return m.lanes }
func (m *x86) Vectors() int { return 2 * m.lanes }

func (m *x86) Func(name, typeName string, flush bool, body func()) {
	const flushToZero = 1 << 15
	m.c.Function(name)
	m.c.Attributes(attr.NOSPLIT)
	m.c.SignatureExpr("func(a *struct{})")
	m.c.Comment("a is a *" + typeName + ".")
	m.c.AllocLocal(32)
	if flush {
		m.c.VSTMXCSR(saved)
		m.c.MOVL(saved, r.EAX)
		m.c.ORL(operand.U32(flushToZero), r.EAX)
		m.c.MOVL(r.EAX, saved.Offset(4))
		m.c.VLDMXCSR(saved.Offset(4))
	}
	m.c.Load(m.c.Param("a"), gp[args])
	body()
	if flush {
		m.c.VLDMXCSR(saved)
	}
	m.c.VZEROUPPER()
	m.c.RET()
}

func (m *x86) File() ([]byte, error) {
	file, err := m.c.Result()
	if err != nil {
		return nil, err
	}
	file.Includes = append(file.Includes, "go_asm.h")
	if err := pass.Compile.Execute(file); err != nil {
		return nil, err
	}
	text, err := printer.NewGoAsm(printer.NewDefaultConfig()).Print(file)
	_, text, _ = bytes.Cut(text, []byte("\n\n")) // avo's own header
	return bytes.ReplaceAll(text, []byte("(a *struct{})"), nil), err
}

// The machine's own stack slots.
var saved, count = slot(2).x86(), slot(3).x86()

// gp leaves out R15, which the linker needs in shared libraries.
var gp = []r.GPPhysical{r.RAX, r.RBX, r.RCX, r.RDX, r.RSI, r.RDI, r.R8, r.R9, r.R10, r.R11, r.R12, r.R13, r.R14, r.RBP}

func (a mem) x86() operand.Mem {
	if a.base == frame {
		return operand.NewStackAddr(a.disp)
	}
	o := operand.Mem{Symbol: operand.Symbol{Name: a.field}, Disp: a.disp, Base: gp[a.base]}
	if a.index != 0 {
		o = o.Idx(gp[a.index], 4)
	}
	return o
}

func imm(value int) operand.Op { return operand.I32(value) }

func (m *x86) Get(d reg, a mem)     { m.c.MOVQ(a.x86(), gp[d]) }
func (m *x86) Put(a mem, s reg)     { m.c.MOVQ(gp[s], a.x86()) }
func (m *x86) Get32(d reg, a mem)   { m.c.MOVLQSX(a.x86(), gp[d]) }
func (m *x86) Put32(a mem, s reg)   { m.c.MOVL(gp[s].As32(), a.x86()) }
func (m *x86) Set(d reg, value int) { m.c.MOVQ(imm(value), gp[d]) }
func (m *x86) Address(d reg, a mem) { m.c.LEAQ(a.x86(), gp[d]) }
func (m *x86) Inc(d reg, by int)    { m.c.ADDQ(imm(by), gp[d]) }
func (m *x86) Add(d, s reg)         { m.c.ADDQ(gp[s], gp[d]) }
func (m *x86) Sub(d, s reg)         { m.c.SUBQ(gp[s], gp[d]) }
func (m *x86) Multiply(d, s reg)    { m.c.IMULQ(gp[s], gp[d]) }
func (m *x86) Halve(d reg)          { m.c.SHRQ(operand.U8(1), gp[d]) }
func (m *x86) Prefetch(a mem)       { m.c.PREFETCHT0(a.x86()) }
func (m *x86) PrefetchL2(a mem)     { m.c.PREFETCHT1(a.x86()) }
func (m *x86) Label(l label)        { m.c.Label(string(l)) }
func (m *x86) Jump(l label)         { m.c.JMP(operand.LabelRef(l)) }

func (m *x86) branch(c cond, l label) {
	[]func(operand.Op){lt: m.c.JL, le: m.c.JLE, eq: m.c.JE, ge: m.c.JGE, gt: m.c.JG}[c](operand.LabelRef(l))
}

func (m *x86) If(s reg, c cond, value int, l label) { m.c.CMPQ(gp[s], imm(value)); m.branch(c, l) }
func (m *x86) IfReg(s reg, c cond, t reg, l label)  { m.c.CMPQ(gp[s], gp[t]); m.branch(c, l) }
func (m *x86) Climb(d reg, by int, l label)         { m.Inc(d, by); m.branch(lt, l) }

func (m *x86) IfFlag(a mem, is bool, l label) {
	m.c.CMPB(a.x86(), operand.U8(0))
	m.branch(map[bool]cond{false: eq, true: gt}[is], l)
}
