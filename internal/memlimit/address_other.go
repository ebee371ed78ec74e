//go:build !linux

package memlimit

// readAddressSpaceLimit returns 0: macOS does not enforce RLIMIT_AS, and Windows has none.
func readAddressSpaceLimit() float64 { return 0 }
