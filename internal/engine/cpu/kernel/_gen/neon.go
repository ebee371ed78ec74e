package main

import "strconv"

// The vector instructions of [arm].

func (m *arm) Load(v vec, a mem)  { m.emit("FLDPQ %s, %s", m.operand(a), v.pair()) }
func (m *arm) Store(a mem, v vec) { m.emit("FSTPQ %s, %s", v.pair(), m.operand(a)) }
func (m *arm) Part(n reg)         { m.Address(partLanes, at(n)) }

func (m *arm) LoadPart(v vec, a mem) {
	m.Address(address, a)
	m.emit("BL loadPart<>(SB)")
	m.Move(v, spare)
}

func (m *arm) StorePart(a mem, v vec) {
	m.Address(address, a)
	m.Move(spare, v)
	m.emit("BL storePart<>(SB)")
}

func (m *arm) Splat(v vec, a mem) {
	m.Address(address, a)
	for h := range 2 {
		m.emit("VLD1R (R%d), [V%d.S4]", address, v.half(h))
	}
}

func (m *arm) Bits(v vec, bits uint32) {
	if bits == 0 {
		m.Do(xor, v, v, v)
		return
	}
	m.emit("MOVD $%#x, R%d", bits, scratch)
	for h := range 2 {
		m.emit("VDUP R%d, V%d.S4", scratch, v.half(h))
	}
}

func (m *arm) Move(v, x vec) {
	for h := range 2 {
		m.emit("VMOV V%d.B16, V%d.B16", x.half(h), v.half(h))
	}
}

func (m *arm) Do(op arith, v, x, y vec) {
	m.both([]string{
		add: "fadd", sub: "fsub", mul: "fmul", div: "fdiv", larger: "fmax", smaller: "fmin",
		and: "and", xor: "eor", subInt: "sub", mulInt: "mul", addWide: "fadd wide",
	}[op], v, x, y)
}

func (m *arm) MulAdd(v, x, y vec)     { m.both("fmla", v, x, y) }
func (m *arm) MulAddWide(v, x, y vec) { m.both("fmla wide", v, x, y) }
func (m *arm) Sqrt(v, x vec)          { m.two(0x6ea1f800, "fsqrt v%d.4s, v%d.4s", v, x) }
func (m *arm) ToFloat(v, x vec)       { m.two(0x4e21d800, "scvtf v%d.4s, v%d.4s", v, x) }

func (m *arm) ScaleAdd(v, x, y vec) {
	m.MulAdd(y, v, x)
	m.Move(v, y)
}

func (m *arm) MulAddMem(v, x vec, a mem) {
	m.Load(spare, a)
	m.MulAdd(v, x, spare)
}

func (m *arm) MulAddSplat(v, x []vec, a mem, temp vec) {
	m.emit("FMOVS %s, F%d", m.word32(a), temp.half(0))
	for i := range 2 * len(v) {
		m.word(0x4f801000, "fmla v%d.4s, v%d.4s, v%d.s[0]", v[i/2].half(i%2), x[i/2].half(i%2), temp.half(0))
	}
}

func (m *arm) Select(v, x vec, c cond, y, yes, no vec) {
	m.both(map[cond]string{eq: "fcmeq", lt: "fcmgt"}[c], v, y, x)
	m.both("bsl", v, yes, no)
}

func (m *arm) Shift(v, x vec, by int) {
	if by > 0 {
		m.two(0x4f005400|uint32(32+by)<<16, "shl v%d.4s, v%d.4s, #"+strconv.Itoa(by), v, x)
	} else {
		m.two(0x4f000400|uint32(64+by)<<16, "sshr v%d.4s, v%d.4s, #"+strconv.Itoa(-by), v, x)
	}
}

func (m *arm) LoadWide(v vec, a mem) {
	m.emit("FMOVQ %s, F%d", m.operand(a), v.half(1))
	m.word(0x0e617800, "fcvtl v%d.2d, v%d.2s", v.half(0), v.half(1))
	m.word(0x4e617800, "fcvtl2 v%d.2d, v%d.4s", v.half(1), v.half(1))
}

func (m *arm) StoreSums(a mem, v [4]vec) {
	for _, v := range v {
		m.three("fadd", v.half(0), v.half(0), v.half(1))
	}
	for _, pair := range [][2]vec{{v[0], v[1]}, {v[2], v[3]}, {v[0], v[2]}} {
		m.three("faddp", pair[0].half(0), pair[0].half(0), pair[1].half(0))
	}
	m.emit("FMOVQ F%d, %s", v[0].half(0), m.operand(a))
}

func (m *arm) LoadQuad(v vec, quad int, a mem) { m.emit("FMOVQ %s, F%d", m.operand(a), v.half(quad)) }

// TransposeQuads interleaves twice.
func (m *arm) TransposeQuads(v, temp [4]vec) {
	zip := func(dst, src [4]vec) {
		for i := range 8 {
			row, h := i/2, i%2
			m.emit("VZIP%d V%d.S4, V%d.S4, V%d.S4", row%2+1, src[row/2+2].half(h), src[row/2].half(h), dst[row].half(h))
		}
	}
	zip(temp, v)
	zip(v, temp)
}

// Squeeze writes each lane, and steps past it unless it is zero.
func (m *arm) Squeeze(values, offsets, n reg, x, y vec, temp [2]reg) {
	for lane := range 8 {
		for i, list := range []reg{values, offsets} {
			m.emit("VMOV V%d.S[%d], R%d", []vec{x, y}[i].half(lane/4), lane%4, temp[i])
			m.Put32(at(list).by(n), temp[i])
		}
		m.emit("TSTW $0x7fffffff, R%d", temp[0])
		m.emit("CINC NE, R%d, R%[1]d", n)
	}
}
