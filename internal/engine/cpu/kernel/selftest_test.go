package kernel

import (
	"math"
	"os"
	"runtime"
	"testing"
)

func TestEverySupportedSetPassesTheSelfTest(t *testing.T) {
	for _, candidate := range []set{portable, avx2, avx512, neon} {
		if (candidate == portable || supported(candidate)) && !matchesPortable(candidate, runEveryKernel) {
			t.Errorf("%s fails the self-test", names[candidate])
		}
	}
}

func TestSelfTestDetectsAWrongResult(t *testing.T) {
	for _, wrong := range []float32{1.01, float32(math.NaN())} {
		workload := func() []float32 { return []float32{where(active == neon, wrong, 1)} }
		if matchesPortable(neon, workload) {
			t.Errorf("%v passes for 1", wrong)
		}
	}
}

func TestNEONIsTheDefaultOnARM64(t *testing.T) {
	if runtime.GOARCH != "arm64" || os.Getenv("STARLING_KERNELS") != "" {
		t.Skip("needs arm64 and the default kernel set")
	}
	if name := names[selectDefault()]; name != "neon" {
		t.Errorf("the default is %s, expected neon", name)
	}
}
