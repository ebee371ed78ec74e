//go:build unix

package kerneltest

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Guarded returns n zeros that end, or else start, at a page that faults when it is touched.
func Guarded(t T, n int, atEnd bool) []float32 {
	check := func(err error) {
		if err != nil {
			t.Fatalf("guarding a buffer: %v", err)
		}
	}
	page := os.Getpagesize()
	size := (4*n/page + 1) * page
	memory, err := unix.Mmap(-1, 0, size+2*page, unix.PROT_NONE, unix.MAP_ANON|unix.MAP_PRIVATE)
	check(err)
	t.Cleanup(func() { check(unix.Munmap(memory)) })
	check(unix.Mprotect(memory[page:page+size], unix.PROT_READ|unix.PROT_WRITE))
	x := unsafe.Slice((*float32)(unsafe.Pointer(&memory[page])), size/4)
	if atEnd {
		return x[len(x)-n:]
	}
	return x[:n:n]
}
