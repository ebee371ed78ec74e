package main

import (
	"slices"

	"github.com/mmcloughlin/avo/operand"
	r "github.com/mmcloughlin/avo/reg"
)

// The vector instructions of [x86].

var ymm = []r.VecPhysical{
	r.Y0, r.Y1, r.Y2, r.Y3, r.Y4, r.Y5, r.Y6, r.Y7, r.Y8, r.Y9, r.Y10, r.Y11, r.Y12, r.Y13, r.Y14, r.Y15,
	r.Y16, r.Y17, r.Y18, r.Y19, r.Y20, r.Y21, r.Y22, r.Y23, r.Y24, r.Y25, r.Y26, r.Y27, r.Y28, r.Y29, r.Y30, r.Y31,
}

func (m *x86) wide() bool { return m.lanes == 16 }

// v returns the register at the machine's width.
func (m *x86) v(v vec) r.Register {
	if m.wide() {
		return ymm[v].AsZ()
	}
	return ymm[v]
}

func (m *x86) Load(v vec, a mem)  { m.c.VMOVUPS(a.x86(), m.v(v)) }
func (m *x86) Store(a mem, v vec) { m.c.VMOVUPS(m.v(v), a.x86()) }
func (m *x86) Splat(v vec, a mem) { m.c.VBROADCASTSS(a.x86(), m.v(v)) }
func (m *x86) Move(v, x vec)      { m.c.VMOVAPS(m.v(x), m.v(v)) }
func (m *x86) Sqrt(v, x vec)      { m.c.VSQRTPS(m.v(x), m.v(v)) }
func (m *x86) ToFloat(v, x vec)   { m.c.VCVTDQ2PS(m.v(x), m.v(v)) }

func (m *x86) Part(n reg) {
	m.c.VMOVD(gp[n].As32(), r.X15)
	m.c.VPBROADCASTD(r.X15, m.v(spare))
	if m.wide() {
		m.c.VPCMPGTD(m.iota, r.Z15, r.K1)
	} else {
		m.c.VPCMPGTD(m.iota, r.Y15, r.Y15)
		m.c.MOVQ(gp[n], count)
	}
}

func (m *x86) LoadPart(v vec, a mem) {
	if m.wide() {
		m.c.VMOVUPS_Z(a.x86(), r.K1, m.v(v))
	} else {
		m.c.VMASKMOVPS(a.x86(), r.Y15, m.v(v))
	}
}

// StorePart goes piece by piece with AVX2, whose masked store takes 20 cycles on AMD's CPUs.
func (m *x86) StorePart(a mem, v vec) {
	if m.wide() {
		m.c.VMOVUPS(m.v(v), r.K1, a.x86())
		return
	}
	x := ymm[v].AsX()
	m.pieces(func(bit int, l label) {
		m.c.TESTB(operand.U8(bit), count)
		m.branch(eq, l)
	}, func(lane, n int) {
		to := a.plus(lane).x86()
		if lane == 4 {
			m.c.VEXTRACTF128(operand.U8(1), ymm[v], x)
		}
		switch n {
		case 8:
			m.Store(a, v)
		case 4:
			m.c.VMOVUPS(x, to)
		case 2:
			m.c.VMOVLPS(x, to)
		case 1:
			m.c.VEXTRACTPS(operand.U8(lane%4), x, to)
		}
	})
}

func (m *x86) Bits(v vec, bits uint32) {
	if bits == 0 {
		x := ymm[v].AsX() // writing it clears the rest of the register
		m.c.VXORPS(x, x, x)
		return
	}
	if !slices.Contains(m.constants, bits) {
		m.constants = append(m.constants, bits)
		m.c.AppendDatum(operand.U32(bits))
	}
	m.c.VBROADCASTSS(m.pool.Offset(4*slices.Index(m.constants, bits)), m.v(v))
}

func (m *x86) Do(op arith, v, x, y vec) {
	c := m.c
	[]func(...operand.Op){
		add: c.VADDPS, sub: c.VSUBPS, mul: c.VMULPS, div: c.VDIVPS, larger: c.VMAXPS, smaller: c.VMINPS,
		and: c.VANDPS, xor: c.VXORPS, subInt: c.VPSUBD, mulInt: c.VPMULLD, addWide: c.VADDPD,
	}[op](m.v(y), m.v(x), m.v(v))
}

func (m *x86) MulAdd(v, x, y vec)        { m.c.VFMADD231PS(m.v(y), m.v(x), m.v(v)) }
func (m *x86) ScaleAdd(v, x, y vec)      { m.c.VFMADD213PS(m.v(y), m.v(x), m.v(v)) }
func (m *x86) MulAddMem(v, x vec, a mem) { m.c.VFMADD231PS(a.x86(), m.v(x), m.v(v)) }
func (m *x86) MulAddWide(v, x, y vec)    { m.c.VFMADD231PD(m.v(y), m.v(x), m.v(v)) }
func (m *x86) LoadWide(v vec, a mem)     { m.c.VCVTPS2PD(a.x86(), m.v(v)) }

func (m *x86) MulAddSplat(v, x []vec, a mem, temp vec) {
	if m.wide() && len(v) == 1 {
		m.c.VFMADD231PS_BCST(a.x86(), m.v(x[0]), m.v(v[0]))
		return
	}
	m.Splat(temp, a)
	for i := range v {
		m.MulAdd(v[i], x[i], temp)
	}
}

func (m *x86) Select(v, x vec, c cond, y, yes, no vec) {
	test := map[cond]operand.U8{eq: 0x00, lt: 0x11}[c] // ordered and quiet
	if m.wide() {
		m.c.VCMPPS(test, m.v(y), m.v(x), r.K2)
		m.c.VBLENDMPS(m.v(yes), m.v(no), r.K2, m.v(v))
	} else {
		m.c.VCMPPS(test, m.v(y), m.v(x), m.v(v))
		m.c.VBLENDVPS(m.v(v), m.v(yes), m.v(no), m.v(v))
	}
}

func (m *x86) Shift(v, x vec, by int) {
	if by > 0 {
		m.c.VPSLLD(operand.U8(by), m.v(x), m.v(v))
	} else {
		m.c.VPSRAD(operand.U8(-by), m.v(x), m.v(v))
	}
}

// StoreSums adds neighbors twice, which leaves a share of each sum in each group of four lanes, and then the groups.
func (m *x86) StoreSums(a mem, v [4]vec) {
	neighbors := func(p, q vec) {
		m.c.VSHUFPS(operand.U8(0xdd), m.v(q), m.v(p), m.v(spare))
		m.c.VSHUFPS(operand.U8(0x88), m.v(q), m.v(p), m.v(p))
		m.Do(add, p, p, spare)
	}
	neighbors(v[0], v[1])
	neighbors(v[2], v[3])
	neighbors(v[0], v[2])
	p := ymm[v[0]]
	if m.wide() {
		m.c.VEXTRACTF64X4(operand.U8(1), p.AsZ(), r.Y15)
		m.c.VADDPS(r.Y15, p, p)
		m.c.VEXTRACTF32X4(operand.U8(1), p, r.X15)
	} else {
		m.c.VEXTRACTF128(operand.U8(1), p, r.X15)
	}
	m.c.VADDPS(r.X15, p.AsX(), p.AsX())
	m.c.VMOVUPS(p.AsX(), a.x86())
}

func (m *x86) LoadQuad(v vec, quad int, a mem) {
	switch {
	case quad == 0:
		m.c.VMOVUPS(a.x86(), ymm[v].AsX())
	case m.wide():
		m.c.VINSERTF32X4(operand.U8(quad), a.x86(), m.v(v), m.v(v))
	default:
		m.c.VINSERTF128(operand.U8(quad), a.x86(), m.v(v), m.v(v))
	}
}

func (m *x86) TransposeQuads(v, temp [4]vec) {
	for i := range 2 {
		m.c.VUNPCKLPS(m.v(v[2*i+1]), m.v(v[2*i]), m.v(temp[i]))
		m.c.VUNPCKHPS(m.v(v[2*i+1]), m.v(v[2*i]), m.v(temp[2+i]))
	}
	for i := range v {
		m.c.VSHUFPS([]operand.U8{0x44, 0xee}[i%2], m.v(temp[i/2*2+1]), m.v(temp[i/2*2]), m.v(v[i]))
	}
}

func (m *x86) Squeeze(values, offsets, n reg, x, y vec, temp [2]reg) {
	const notEqual = operand.U8(4) // true for NaN
	mask, order := gp[temp[0]], m.v(y+1)
	m.Bits(y+1, 0)
	if m.wide() {
		m.c.VCMPPS(notEqual, order, m.v(x), r.K2)
		m.c.KMOVW(r.K2, mask.As32())
		m.c.VCOMPRESSPS(m.v(x), r.K2, m.v(x))
		m.c.VCOMPRESSPS(m.v(y), r.K2, m.v(y))
	} else {
		m.c.VCMPPS(notEqual, order, m.v(x), order)
		m.c.VMOVMSKPS(order, mask.As32())
		m.c.LEAQ(operand.NewDataAddr(operand.Symbol{Name: "·setBits"}, 0), gp[temp[1]])
		m.c.VPMOVZXBD(operand.Mem{Base: gp[temp[1]], Index: mask, Scale: 8}, order)
		m.c.VPERMPS(m.v(x), order, m.v(x))
		m.c.VPERMPS(m.v(y), order, m.v(y))
	}
	m.Store(at(values).by(n), x)
	m.Store(at(offsets).by(n), y)
	m.c.POPCNTL(mask.As32(), mask.As32())
	m.Add(n, temp[0])
}
