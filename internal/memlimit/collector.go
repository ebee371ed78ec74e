package memlimit

import (
	"os"
	"runtime"
	"runtime/debug"
)

// TuneCollector makes the garbage collector of the whole process keep within the limit, and collect once there is as much
// garbage as [EstimateGarbage] says. GOGC or GOMEMLIMIT in the environment turns it off. It is for a program's main function.
func TuneCollector() {
	if os.Getenv("GOGC") == "" && os.Getenv("GOMEMLIMIT") == "" {
		adjustCollector(struct{}{})
	}
}

// adjustCollector runs again after each collection.
func adjustCollector(struct{}) {
	const softFraction = (1 + usableFraction) / 2
	values := readMetrics("/gc/heap/live:bytes", "/gc/scan/heap:bytes")
	live, scanned := max(values[0], 1), values[1]
	debug.SetGCPercent(int(100 * EstimateGarbage(live, scanned) / live))
	debug.SetMemoryLimit(int64(softFraction * findLimit().bytes))
	runtime.AddCleanup(new(*byte), adjustCollector, struct{}{})
}

// EstimateGarbage returns the bytes of garbage that [TuneCollector] allows beside live bytes, of which scanned hold pointers.
// A collection takes time only for those, so weights and examples need not double the heap, as they do by default.
func EstimateGarbage(live, scanned float64) float64 {
	const minBytes = 16 << 20
	return min(live, max(minBytes, scanned, live/10))
}
