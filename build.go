package starling

import (
	"fmt"
	"os"
	"reflect"
	"runtime"
	"runtime/debug"
	"sync"
)

// A BuildInfo identifies the executable and the kernel set that computed a run. Equal ones give bitwise identical results.
type BuildInfo struct {
	Build   string `json:"build"`
	Kernels string `json:"kernels"`
}

func (e BuildInfo) String() string {
	return fmt.Sprintf("build %s with %s kernels", e.Build, e.Kernels)
}

// Version returns the version of this module in the running program, or "(devel)" if it has none.
func Version() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, m := range append(info.Deps, &info.Main) {
			if m.Path == reflect.TypeFor[BuildInfo]().PkgPath() && m.Version != "" {
				return m.Version
			}
		}
	}
	return "(devel)"
}

// Build identifies the running program: its version, compiler and platform, and a hash of its executable, which also
// covers custom algorithms.
func Build() string { return build() }

var build = sync.OnceValue(func() string {
	path, _ := os.Executable()
	hash, err := hashFiles(path)
	if err != nil {
		hash = "unknown"
	}
	return fmt.Sprintf("%s %s %s/%s %.12s", Version(), runtime.Version(), runtime.GOOS, runtime.GOARCH, hash)
})
