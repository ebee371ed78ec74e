// Package kernel holds the loops in which a training step spends its time.
//
// Each has a portable reference implementation in Go, and generated implementations in assembly, grouped in sets by
// instruction set. Results are bitwise identical within a set, and differ between sets by rounding. The x86 sets flush
// denormal results (below 2⁻¹²⁶) to zero, because they can slow a CPU a hundredfold.
//
// Destinations come first, and no kernel keeps a slice. A kernel panics if a slice is too short,
// except that the assembly does not bounds-check offset tables.
package kernel

//go:generate go run -C _gen .

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
)

type set uint8

const (
	portable set = iota
	avx2
	avx512
	neon
)

var names = []string{portable: "portable", avx2: "avx2", avx512: "avx512", neon: "neon"}

var (
	active   set
	errSetup error
)

func init() {
	active = selectDefault()
	if err := Use(cmp.Or(os.Getenv("STARLING_KERNELS"), names[active])); err != nil {
		errSetup = fmt.Errorf("STARLING_KERNELS: %w", err)
	}
}

// selectDefault returns the fastest set that the CPU supports. NEON has been tested only under an emulator, so it must
// first reproduce the portable kernels' results.
func selectDefault() set {
	switch {
	case supported(avx512):
		return avx512
	case supported(avx2):
		return avx2
	case supported(neon) && matchesPortable(neon, runEveryKernel):
		return neon
	}
	return portable
}

// Active returns the name of the set in use. The error explains why it is not the one that STARLING_KERNELS names.
func Active() (name string, err error) { return names[active], errSetup }

// Available returns the names of the sets that this CPU can run.
func Available() []string {
	var list []string
	for s, name := range names {
		if set(s) == portable || supported(set(s)) {
			list = append(list, name)
		}
	}
	return list
}

// Use switches to the named set. No kernel may be running.
func Use(name string) error {
	if !slices.Contains(Available(), name) {
		problem := "is not a kernel set"
		if slices.Contains(names, name) {
			problem = "needs instructions that this CPU lacks"
		}
		return fmt.Errorf("%q %s; use one of %s", name, problem, strings.Join(Available(), ", "))
	}
	active, errSetup = set(slices.Index(names, name)), nil
	return nil
}

// MaxLanes is the maximum number of floats in a vector of any set.
const MaxLanes = 16

// Lanes returns the number of floats in a vector of the set in use.
func Lanes() int {
	if active == avx512 {
		return 16
	}
	return 8
}
