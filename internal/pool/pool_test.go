package pool

import (
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"time"
)

type counts []atomic.Int32

func (c *counts) Do(_ *Worker, i int) { (*c)[i].Add(1) }

func TestEveryPartRunsOnce(t *testing.T) {
	for _, workers := range []int{0, 1, 2, 7} {
		p := New(workers)
		for n := range 40 {
			all := make([]counts, n%9)
			inUse := make([]atomic.Bool, p.WorkerCount())
			p.Run(len(all), func(w *Worker, i int) {
				if inUse[w.Index()].Swap(true) {
					t.Errorf("two tasks have worker %d", w.Index())
				}
				all[i] = make(counts, n)
				w.Split(n, &all[i])
				inUse[w.Index()].Store(false)
			})
			for i, parts := range all {
				for j := range n {
					if actual := parts[j].Load(); actual != 1 {
						t.Fatalf("%d workers: part %d of task %d ran %d times", workers, j, i, actual)
					}
				}
			}
		}
		p.Close()
	}
}

// The test ends only if tasks start in order.
func TestTasksMayWaitForEarlierOnes(t *testing.T) {
	var order []int
	turns := make([]chan struct{}, 51)
	for i := range turns {
		turns[i] = make(chan struct{})
	}
	close(turns[0])
	New(4).Run(50, func(_ *Worker, i int) {
		<-turns[i]
		order = append(order, i)
		close(turns[i+1])
	})
	if len(order) != 50 || !slices.IsSorted(order) {
		t.Errorf("tasks ran as %v", order)
	}
}

// Each part waits for the other, so the test ends only if a sleeping worker wakes and steals one.
func TestSleepingWorkersStealParts(t *testing.T) {
	p := New(2)
	for range 5 {
		meet := make(chan int)
		p.Run(2, func(w *Worker, i int) {
			if i == 0 {
				return
			}
			time.Sleep(20 * spinDuration)
			w.Split(2, jobFunc(func(helper *Worker, part int) {
				if part == 0 {
					meet <- helper.Index()
				} else if <-meet == helper.Index() {
					t.Error("both parts had the same worker")
				}
			}))
		})
	}
}

func TestLowestPanicReachesTheCaller(t *testing.T) {
	p := New(3)
	for range 50 {
		func() {
			defer func() {
				if actual := recover(); actual != 23 {
					t.Errorf("recovered %v, expected 23", actual)
				}
			}()
			p.Run(4, func(w *Worker, i int) {
				w.Split(9, jobFunc(func(_ *Worker, part int) {
					if i >= 2 && part >= 3 {
						panic(10*i + part)
					}
				}))
			})
		}()
	}
}

func TestIdlePoolHasNoGoroutines(t *testing.T) {
	before := runtime.NumGoroutine()
	New(8).Run(100, func(*Worker, int) {})
	for deadline := time.Now().Add(time.Minute); runtime.NumGoroutine() > before; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("%d goroutines, expected %d", runtime.NumGoroutine(), before)
		}
	}
}

func TestSplitAllocatesNothing(t *testing.T) {
	c := make(counts, 8)
	New(1).Run(1, func(w *Worker, _ int) {
		for _, w := range []*Worker{w, nil} {
			if n := testing.AllocsPerRun(10, func() { w.Split(len(c), &c) }); n != 0 {
				t.Errorf("%v allocations", n)
			}
		}
	})
}

func BenchmarkRun(b *testing.B) {
	p := New(runtime.GOMAXPROCS(0))
	defer p.Close()
	for b.Loop() {
		p.Run(10, func(*Worker, int) {})
	}
}
