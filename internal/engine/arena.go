package engine

import "github.com/starling/starling/internal/memlimit"

// An Arena is a bump allocator of uninitialized host memory. An allocation that does not fit comes from the heap, and
// the arena grows, up to Limit, when it is next empty. All lengths count float32 values.
type Arena struct {
	Limit    int
	Expected int // the length that a training task needs, if known

	slab       []float32
	used, peak int
}

const arenaSubject = "a client's copy of the model"

// Used returns the length that is allocated now.
func (a *Arena) Used() int { return a.used }

// Peak returns the largest length that has been allocated at once.
func (a *Arena) Peak() int { return a.peak }

// Alloc returns n uninitialized values.
func (a *Arena) Alloc(n int) []float32 {
	from := a.used
	a.used += (n + 15) &^ 15 // whole cache lines
	a.peak = max(a.peak, a.used)
	// Growing immediately avoids holding the first task's memory twice. Evaluation allocates too little to trigger it.
	if len(a.slab) < a.used && a.used <= a.Expected && a.used > a.Expected/16 {
		a.slab = memlimit.MakeSlice[float32](arenaSubject, a.Expected)
	}
	if a.used > len(a.slab) {
		return memlimit.MakeSlice[float32](arenaSubject, n)
	}
	return a.slab[from : from+n : from+n]
}

// Release frees everything that was allocated since [Arena.Used] returned used.
func (a *Arena) Release(used int) {
	a.used = used
	if length := min(a.peak, a.Limit); used == 0 && length > len(a.slab) {
		a.slab = nil
		a.slab = memlimit.MakeSlice[float32](arenaSubject, length)
	}
}

// Reclaim allocates again the memory that a [Arena.Release] has freed, up to the given length.
func (a *Arena) Reclaim(used int) { a.used = used }
