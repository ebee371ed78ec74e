package memlimit

import (
	"sync"
	"unsafe"
)

// minCheckedBytes is the size below which an allocation fits in the reserve that usableFraction leaves.
const minCheckedBytes = 1 << 20

// allocationMutex keeps two goroutines from both passing the check for the same free memory.
var allocationMutex sync.Mutex

// MakeSlice is make([]T, length) for code that fails by panicking: it panics with an [*Error] if the slice does not fit.
func MakeSlice[T any](subject string, length int) []T {
	var element T
	if bytes := float64(length) * float64(unsafe.Sizeof(element)); bytes >= minCheckedBytes {
		allocationMutex.Lock()
		defer allocationMutex.Unlock()
		if err := Check(subject, bytes); err != nil {
			panic(err)
		}
	}
	slice := make([]T, length)
	adviseHugePages(unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(slice))), length*int(unsafe.Sizeof(element))))
	return slice
}
