package main

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/arch/arm64/arm64asm"
)

// arm is NEON. A vector is a pair of registers, which gives the 16 vectors of 8 lanes that AVX2 has.
// NEON has no masks, so parts of vectors go through the spare vector and two subroutines.
type arm struct {
	flow
	text []byte
	err  error
}

// The machine's own general registers. The stack slots are registers too.
const address, partLanes, scratch, firstSlot reg = 14, 15, 16, 19

func newARM() *arm {
	m := &arm{text: []byte("#include \"go_asm.h\"\n#include \"textflag.h\"\n")}
	m.jumper = m
	m.subroutine("loadPart", func() { m.Bits(spare, 0) }, func(op, memory, register string) { m.emit("%s %s, %s", op, memory, register) })
	m.subroutine("storePart", func() {}, func(op, memory, register string) {
		m.emit("%s %s, %s", strings.Replace(op, "LD", "ST", 1), register, memory)
	})
	return m
}

// subroutine emits one that moves a part of the spare vector from or to the address.
func (m *arm) subroutine(name string, start func(), move func(load, memory, register string)) {
	m.text = fmt.Appendf(m.text, "\nTEXT %s<>(SB), NOSPLIT|NOFRAME, $0-0\n", name)
	start()
	m.pieces(func(bit int, l label) {
		m.emit("TSTW $%d, R%d", bit, partLanes)
		m.emit("BEQ %s", l)
	}, func(lane, n int) {
		half := 2*int(spare) + lane/4
		switch memory := m.operand(at(address).plus(lane)); n {
		case 8:
			move("FLDPQ", memory, spare.pair())
		case 1: // always the last piece, so the address may move
			m.Inc(address, 4*lane)
			move("VLD1", fmt.Sprintf("(R%d)", address), fmt.Sprintf("V%d.S[%d]", half, lane%4))
		default:
			move(map[int]string{4: "FMOVQ", 2: "FMOVD"}[n], memory, fmt.Sprint("F", half))
		}
	})
	m.emit("RET")
}

func (m *arm) emit(format string, a ...any) { m.text = fmt.Appendf(m.text, "\t"+format+"\n", a...) }

// word emits an instruction that Go's assembler lacks, and has a disassembler confirm that it is the one meant.
// The registers are the destination and up to two operands.
func (m *arm) word(bits uint32, format string, registers ...int) {
	var operands []any
	for i, r := range registers {
		bits |= uint32(r) << []int{0, 5, 16}[i]
		operands = append(operands, r)
	}
	meant := fmt.Sprintf(format, operands...)
	inst, err := arm64asm.Decode(binary.LittleEndian.AppendUint32(nil, bits))
	if got := arm64asm.GNUSyntax(inst); err != nil || got != meant {
		m.err = errors.Join(m.err, fmt.Errorf("%#08x is %q, not %q", bits, got, meant))
	}
	m.emit("WORD $%#08x // %s", bits, meant)
}

// three emits an instruction of the form name v, x, y, for single registers.
func (m *arm) three(name string, v, x, y int) {
	i := map[string]struct {
		bits  uint32
		shape string
	}{
		"fadd": {0x4e20d400, "4s"}, "fsub": {0x4ea0d400, "4s"}, "fmul": {0x6e20dc00, "4s"}, "fdiv": {0x6e20fc00, "4s"},
		"fmax": {0x4e20f400, "4s"}, "fmin": {0x4ea0f400, "4s"}, "fmla": {0x4e20cc00, "4s"}, "faddp": {0x6e20d400, "4s"},
		"fcmeq": {0x4e20e400, "4s"}, "fcmgt": {0x6ea0e400, "4s"}, "sub": {0x6ea08400, "4s"}, "mul": {0x4ea09c00, "4s"},
		"and": {0x4e201c00, "16b"}, "eor": {0x6e201c00, "16b"}, "bsl": {0x6e601c00, "16b"},
		"fadd wide": {0x4e60d400, "2d"}, "fmla wide": {0x4e60cc00, "2d"},
	}[name]
	m.word(i.bits, strings.TrimSuffix(name, " wide")+strings.ReplaceAll(" v%d.T, v%d.T, v%d.T", "T", i.shape), v, x, y)
}

// both emits it for both halves of vectors.
func (m *arm) both(name string, v, x, y vec) {
	for h := range 2 {
		m.three(name, v.half(h), x.half(h), y.half(h))
	}
}

// two emits an instruction with one operand for both halves.
func (m *arm) two(bits uint32, format string, v, x vec) {
	for h := range 2 {
		m.word(bits, format, v.half(h), x.half(h))
	}
}

func (v vec) half(h int) int { return 2*int(v) + h }
func (v vec) pair() string   { return fmt.Sprintf("(F%d, F%d)", v.half(0), v.half(1)) }

// operand returns a as a register and an offset, after adding any index.
func (m *arm) operand(a mem) string {
	switch {
	case a.base == frame:
		return fmt.Sprint("R", firstSlot+reg(a.disp/8))
	case a.index != 0:
		m.emit("ADD R%d<<2, R%d, R%d", a.index, a.base, address)
		a.base = address
	}
	return fmt.Sprintf("%s(R%d)", a.offset(), a.base)
}

// word32 is like operand, for the instructions on 32 bits, which can add an index themselves.
func (m *arm) word32(a mem) string {
	if a.index != 0 && a.offset() == "0" {
		return fmt.Sprintf("(R%d)(R%d<<2)", a.base, a.index)
	}
	return m.operand(a)
}

func (a mem) offset() string {
	if a.field == "" {
		return fmt.Sprint(a.disp)
	}
	return fmt.Sprintf("(%s+%d)", a.field, a.disp)
}

func (m *arm) Lanes() int            { return 8 }
func (m *arm) Vectors() int          { return 16 }
func (m *arm) File() ([]byte, error) { return m.text, m.err }

func (m *arm) Func(name, typeName string, _ bool, body func()) {
	m.text = fmt.Appendf(m.text, "\n// func %s(a *%s)\nTEXT ·%[1]s(SB), NOSPLIT, $0-8\n", name, typeName)
	m.emit("MOVD a+0(FP), R%d", args)
	body()
	m.emit("RET")
}

func (m *arm) Get(r reg, a mem)     { m.emit("MOVD %s, R%d", m.operand(a), r) }
func (m *arm) Put(a mem, r reg)     { m.emit("MOVD R%d, %s", r, m.operand(a)) }
func (m *arm) Get32(r reg, a mem)   { m.emit("MOVW %s, R%d", m.word32(a), r) }
func (m *arm) Put32(a mem, r reg)   { m.emit("MOVW R%d, %s", r, m.word32(a)) }
func (m *arm) Set(r reg, value int) { m.emit("MOVD $%d, R%d", value, r) }
func (m *arm) Inc(r reg, by int)    { m.emit("ADD $%d, R%d", by, r) }
func (m *arm) Add(r, s reg)         { m.emit("ADD R%d, R%d", s, r) }
func (m *arm) Sub(r, s reg)         { m.emit("SUB R%d, R%d", s, r) }
func (m *arm) Multiply(r, s reg)    { m.emit("MUL R%d, R%d", s, r) }
func (m *arm) Halve(r reg)          { m.emit("LSR $1, R%d", r) }
func (m *arm) Label(l label)        { m.text = fmt.Appendf(m.text, "%s:\n", l) }
func (m *arm) Jump(l label)         { m.emit("B %s", l) }

func (m *arm) Address(r reg, a mem) {
	if a.index != 0 {
		m.emit("ADD R%d<<2, R%d, R%d", a.index, a.base, r)
		a.base = r
	}
	if a.base != r || a.offset() != "0" {
		m.emit("ADD $%s, R%d, R%d", a.offset(), a.base, r)
	}
}

func (m *arm) Prefetch(a mem)   { m.prefetch(a, 1) }
func (m *arm) PrefetchL2(a mem) { m.prefetch(a, 2) }

func (m *arm) prefetch(a mem, cacheLevel int) {
	m.Address(address, a)
	m.emit("PRFM (R%d), PLDL%dKEEP", address, cacheLevel)
}

func (m *arm) branch(c cond, l label) {
	m.emit("B%s %s", []string{lt: "LT", le: "LE", eq: "EQ", ge: "GE", gt: "GT"}[c], l)
}

func (m *arm) If(r reg, c cond, value int, l label) {
	m.emit("CMP $%d, R%d", value, r)
	m.branch(c, l)
}

func (m *arm) IfReg(r reg, c cond, s reg, l label) {
	m.emit("CMP R%d, R%d", s, r)
	m.branch(c, l)
}

func (m *arm) Climb(r reg, by int, l label) {
	m.emit("ADDS $%d, R%d", by, r)
	m.branch(lt, l)
}

func (m *arm) IfFlag(a mem, is bool, l label) {
	m.emit("MOVBU %s, R%d", m.operand(a), scratch)
	m.emit("%s R%d, %s", map[bool]string{false: "CBZ", true: "CBNZ"}[is], scratch, l)
}
