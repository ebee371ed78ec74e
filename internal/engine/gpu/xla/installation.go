//go:build xla && cgo

package xla

// #cgo LDFLAGS: -ldl
// #include <dlfcn.h>
// #include <stdlib.h>
import "C"

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unsafe"
)

// pluginVariable is the environment variable that has the plugin's path, or a list of alternatives in the format of PATH.
const pluginVariable = "STARLING_PJRT"

// An installation is a CUDA plugin in JAX's layout, PACKAGES/jax_plugins/xla_cudaVERSION/xla_cuda_plugin.so, and
// NVIDIA's files in the same Python environment.
type installation struct {
	pluginPath        string
	packagesDirectory string
	cudaVersion       int // the major version, or 0 if pluginPath has another layout
}

// findInstallations returns those of [pluginVariable], or else of python3, in descending order of cudaVersion.
func findInstallations() ([]installation, error) {
	paths := filepath.SplitList(os.Getenv(pluginVariable))
	if len(paths) == 0 {
		// -P keeps the current directory out of the search.
		const script = `import jax_plugins, pathlib
for directory in jax_plugins.__path__:
    for path in pathlib.Path(directory).glob("xla_cuda*/xla_cuda_plugin.so"): print(path)`
		output, _ := exec.Command("python3", "-P", "-c", script).Output()
		paths = strings.FieldsFunc(string(output), func(r rune) bool { return r == '\n' })
	}
	if len(paths) == 0 {
		return nil, errors.New("found no CUDA plugin among Python's packages")
	}
	installations := make([]installation, len(paths))
	for i, path := range paths {
		path, err := filepath.Abs(path)
		if err != nil {
			return nil, err
		}
		version, _ := strconv.ParseUint(strings.TrimPrefix(filepath.Base(filepath.Dir(path)), "xla_cuda"), 10, 8)
		installations[i] = installation{path, filepath.Join(path, "../../.."), int(version)}
	}
	slices.SortStableFunc(installations, func(a, b installation) int { return cmp.Compare(b.cudaVersion, a.cudaVersion) })
	return installations, nil
}

// getWheelDirectory returns the directory of one of NVIDIA's wheels. From CUDA 13 on, the toolkit's wheels share one.
func (in installation) getWheelDirectory(wheel string) string {
	if in.cudaVersion >= 13 && !slices.Contains([]string{"cudnn", "nccl", "nvshmem"}, wheel) {
		wheel = fmt.Sprint("cu", in.cudaVersion)
	}
	return filepath.Join(in.packagesDirectory, "nvidia", wheel)
}

// getPrefix returns the root of the Python environment, where conda installs CUDA.
func (in installation) getPrefix() string { return filepath.Join(in.packagesDirectory, "../../..") }

// findToolkit returns the directory that has bin/ptxas and nvvm/libdevice, or "" to leave the search to the plugin.
func (in installation) findToolkit() string {
	for _, directory := range []string{in.getWheelDirectory("cuda_nvcc"), in.getPrefix()} {
		if _, err := os.Stat(filepath.Join(directory, "nvvm", "libdevice")); err == nil {
			return directory
		}
	}
	return ""
}

// loadLibraries loads NVIDIA's libraries from their wheels, as importing JAX would. The plugin's RPATH omits some of their
// directories, but the dynamic linker finds a loaded library by its name.
func (in installation) loadLibraries() {
	for _, library := range []struct{ wheel, name string }{ // each after its dependencies
		{"cuda_runtime", "cudart"}, {"nvjitlink", "nvJitLink"}, {"cuda_nvrtc", "nvrtc"}, {"cublas", "cublasLt"}, {"cublas", "cublas"},
		{"nccl", "nccl"}, {"cuda_cupti", "cupti"}, {"cusparse", "cusparse"}, {"cusolver", "cusolver"}, {"cufft", "cufft"},
		{"nvshmem", "nvshmem_host"}, {"cudnn", "cudnn"},
	} {
		directory := filepath.Join(in.getWheelDirectory(library.wheel), "lib")
		entries, _ := os.ReadDir(directory)
		for _, entry := range entries {
			if strings.HasPrefix(entry.Name(), "lib"+library.name+".so.") {
				loadLibrary(filepath.Join(directory, entry.Name())) // checkLibraries reports a required one that fails
			}
		}
	}
}

// checkLibraries returns an error if a library that training needs is not in a wheel, in conda's directory or on the
// system's search path. The plugin loads them only on first use.
func (in installation) checkLibraries() error {
	if in.cudaVersion == 0 {
		return nil
	}
	suffix := fmt.Sprint(".so.", in.cudaVersion)
	for _, name := range []string{"libcudart" + suffix, "libcublasLt" + suffix, "libcublas" + suffix, "libcudnn.so.9"} {
		if !loadLibrary(name) && !loadLibrary(filepath.Join(in.getPrefix(), "lib", name)) {
			return fmt.Errorf("%s needs NVIDIA's %s, which is missing or does not load", in.pluginPath, name)
		}
	}
	return nil
}

func loadLibrary(path string) (ok bool) {
	cPath := C.CString(path)
	defer C.free(unsafe.Pointer(cPath))
	return C.dlopen(cPath, C.RTLD_LAZY) != nil
}
