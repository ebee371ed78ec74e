package memlimit

import (
	"errors"
	"testing"
)

func TestCheckNamesTheSizes(t *testing.T) {
	t.Cleanup(Override(2.5e9))
	if err := Check("a batch", 2.5e9); err != nil {
		t.Error(err)
	}
	const expected = "a batch needs 15.7 GB of memory, but the memory limit leaves 2.5 GB"
	if err := Check("a batch", 15.7e9); err == nil || err.Error() != expected {
		t.Errorf("got %v, expected %s", err, expected)
	}
}

func TestMakeSlicePanicsBeforeAllocating(t *testing.T) {
	if length := len(MakeSlice[float64]("a vector", 1<<18)); length != 1<<18 {
		t.Errorf("the length is %d", length)
	}
	defer func() {
		err, _ := recover().(error)
		if e, ok := errors.AsType[*Error](err); !ok || e.Required != 1<<50 {
			t.Errorf("got %v, expected an error about 2⁵⁰ bytes", err)
		}
	}()
	MakeSlice[[1 << 10]byte]("a petabyte", 1<<40)
}

func TestGarbageGrowsWithTheCostOfCollecting(t *testing.T) {
	for _, c := range []struct{ live, scanned, expected float64 }{{4e6, 1e6, 4e6}, {2e9, 1e6, 2e8}, {2e9, 1e9, 1e9}} {
		if actual := EstimateGarbage(c.live, c.scanned); actual != c.expected {
			t.Errorf("EstimateGarbage(%g, %g) = %g, expected %g", c.live, c.scanned, actual, c.expected)
		}
	}
}
