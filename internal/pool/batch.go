package pool

import (
	"sync/atomic"

	"golang.org/x/sys/cpu"
)

// A batch distributes the parts of one job after another.
type batch struct {
	_       cpu.CacheLinePad
	job     Job
	n       int
	left    atomic.Int64 // unclaimed parts; claiming one permits reading job and n
	pending atomic.Int64 // parts that are not finished
	failure atomic.Pointer[failure]
	_       cpu.CacheLinePad
}

// A failure is a part's panic.
type failure struct {
	part  int
	value any
}

func (b *batch) start(n int, job Job) {
	b.job, b.n = job, n
	b.pending.Store(int64(n))
	b.left.Store(int64(n))
}

func (b *batch) done() bool { return b.pending.Load() <= 0 }

// finish rethrows the first panic of a batch that is done.
func (b *batch) finish() {
	b.job = nil
	if f := b.failure.Swap(nil); f != nil {
		panic(f.value)
	}
}

// drain runs parts until none is left, and reports whether it ran any.
func (b *batch) drain(w *Worker) (busy bool) {
	for b.left.Load() > 0 {
		if left := int(b.left.Add(-1)); left >= 0 {
			b.do(w, b.n-1-left)
			busy = true
		}
	}
	return busy
}

func (b *batch) do(w *Worker, part int) {
	defer func() {
		if value := recover(); value != nil {
			b.fail(&failure{part, value})
		}
		b.pending.Add(-1)
	}()
	if f := b.failure.Load(); f == nil || part < f.part {
		b.job.Do(w, part)
	}
}

func (b *batch) fail(f *failure) {
	for {
		old := b.failure.Load()
		if old != nil && old.part < f.part || b.failure.CompareAndSwap(old, f) {
			return
		}
	}
}
