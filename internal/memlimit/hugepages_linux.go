package memlimit

import (
	"syscall"
	"unsafe"
)

const hugePageBytes = 2 << 20

// adviseHugePages requests transparent huge pages for the aligned part of memory, which saves page faults and TLB misses.
func adviseHugePages(memory []byte) {
	start := int(-uintptr(unsafe.Pointer(unsafe.SliceData(memory))) % hugePageBytes)
	if length := (len(memory) - start) &^ (hugePageBytes - 1); length > 0 {
		_ = syscall.Madvise(memory[start:start+length], syscall.MADV_HUGEPAGE) // fails only on kernels without them
	}
}
