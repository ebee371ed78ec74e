// Package memlimit checks an allocation against the memory of the process before it is made, since Go cannot recover
// from a failed allocation.
package memlimit

import (
	"fmt"
	"math"
	"runtime"
	"runtime/metrics"
	"sync"
	"sync/atomic"

	cgroup "github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/dustin/go-humanize"
	"github.com/pbnjay/memory"
)

// usableFraction of a limit is for live data. The rest is for garbage, fragmentation and thread stacks.
const usableFraction = 0.9

// A limit is a bound on the memory of the Go runtime.
type limit struct {
	bytes  float64
	source string
}

// An Error reports an allocation that does not fit.
type Error struct {
	Subject             string  // what needs the memory
	Required, Available float64 // in bytes
	Source              string  // the limit that applies
}

func (e *Error) Error() string {
	return fmt.Sprintf("%s needs %s of memory, but %s leaves %s", e.Subject, FormatBytes(e.Required), e.Source, FormatBytes(e.Available))
}

// Check returns an [*Error] if subject, such as "a batch of 500 examples", cannot allocate bytes beyond what is in use.
// The caller adds the setting that resolves it. The size is a float64, so that a product of sizes cannot overflow.
func Check(subject string, bytes float64) error {
	available, source := computeAvailable()
	if bytes > available {
		runtime.GC() // the memory in use includes garbage
		available, source = computeAvailable()
	}
	if bytes > available {
		return &Error{subject, bytes, available, source}
	}
	return nil
}

// Override makes Check accept up to bytes, whatever is in use, until restore is called. It is for tests that are not parallel.
func Override(bytes float64) (restore func()) {
	previous := override.Swap(&limit{bytes, "the memory limit"})
	return func() { override.Store(previous) }
}

var override atomic.Pointer[limit]

// FormatBytes writes a size with a decimal unit, as in "15.7 GB".
func FormatBytes(bytes float64) string {
	value, prefix := humanize.ComputeSI(math.Round(bytes))
	return humanize.Ftoa(math.Round(10*value)/10) + " " + prefix + "B"
}

func computeAvailable() (bytes float64, source string) {
	if l := override.Load(); l != nil {
		return l.bytes, l.source
	}
	l := findLimit()
	mapped, idle := ReadUsage()
	return max(0, usableFraction*l.bytes-(mapped-idle)), l.source
}

// findLimit returns the smallest limit. A source that is absent or unreadable gives 0, and does not apply.
func findLimit() limit {
	smallest := limit{math.MaxInt, "the address space"}
	for _, l := range []limit{
		{float64(memory.TotalMemory()), "the machine's RAM"},
		{readCgroupLimit(), "the cgroup's memory limit"},
		{readAddressSpaceLimit(), "the address-space limit (ulimit -v)"},
	} {
		if l.bytes > 0 && l.bytes < smallest.bytes {
			smallest = l
		}
	}
	return smallest
}

var readCgroupLimit = sync.OnceValue(func() float64 {
	bytes, _ := cgroup.FromCgroup()
	return float64(bytes)
})

// ReadUsage returns the bytes that the Go runtime has mapped, which never decrease, and those of them that it can reuse.
func ReadUsage() (mapped, idle float64) {
	values := readMetrics("/memory/classes/total:bytes", "/memory/classes/heap/free:bytes", "/memory/classes/heap/released:bytes")
	return values[0], values[1] + values[2]
}

func readMetrics(names ...string) []float64 {
	samples, values := make([]metrics.Sample, len(names)), make([]float64, len(names))
	for i, name := range names {
		samples[i].Name = name
	}
	metrics.Read(samples)
	for i, sample := range samples {
		values[i] = float64(sample.Value.Uint64())
	}
	return values
}
