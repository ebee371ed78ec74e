package memlimit

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// readAddressSpaceLimit returns RLIMIT_AS less what is mapped outside the Go runtime's memory, such as the executable
// and the runtime's reservations.
func readAddressSpaceLimit() float64 {
	var rlimit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_AS, &rlimit) != nil || rlimit.Cur == unix.RLIM_INFINITY {
		return 0
	}
	var pageCount float64
	statm, _ := os.ReadFile("/proc/self/statm")
	_, _ = fmt.Sscan(string(statm), &pageCount) // without /proc, the whole limit applies
	mapped, _ := ReadUsage()
	return max(1, float64(rlimit.Cur)-max(0, pageCount*float64(os.Getpagesize())-mapped))
}
