package kernel

import "golang.org/x/sys/cpu"

func supported(s set) bool {
	x := &cpu.X86
	return x.HasAVX2 && x.HasFMA && (s == avx2 || s == avx512 && x.HasAVX512F && x.HasAVX512DQ && x.HasAVX512VL)
}

// setBits lists the positions of the set bits of each byte: the shuffles with which AVX2 drops zeros.
var setBits [256][8]uint8

func init() {
	for mask := range setBits {
		n := 0
		for bit := range uint8(8) {
			setBits[mask][n] = bit
			n += mask >> bit & 1
		}
	}
}
