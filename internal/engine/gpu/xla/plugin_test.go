//go:build xla && cgo

package xla

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// childVariable makes the test binary call [reportDevices], because a process can load only one plugin and one driver.
const childVariable = "STARLING_TEST_CHILD"

func TestMain(m *testing.M) {
	if os.Getenv(childVariable) != "" {
		fmt.Println("error:", reportDevices())
		return
	}
	m.Run()
}

// reportDevices prints the cards, the flags and the process's memory mappings, and runs a program on the last card.
func reportDevices() error {
	count, err := cudaDriver{}.CountDevices()
	if err != nil {
		return err
	}
	plugin, _ := getPlugin()
	mappings, _ := os.ReadFile("/proc/self/maps")
	fmt.Printf("cards: %v\nflags: %s\n%s", plugin.cards, os.Getenv("XLA_FLAGS"), mappings)
	device, err := cudaDriver{}.OpenDevice(count - 1)
	if err != nil {
		return err
	}
	return runProgram(device)
}

// runProgram compiles, serializes, loads and runs a program, and prints its argument, since the stub computes no result.
func runProgram(device Client) error {
	compiled, err := device.Compile(probeProgram)
	if err != nil {
		return err
	}
	serialized, err := compiled.Serialize()
	if err != nil {
		return err
	}
	loaded, err := device.Load(serialized)
	if err != nil {
		return err
	}
	x, err := device.Floats([]float32{1, 2}, 2)
	if err != nil {
		return err
	}
	if _, err := loaded.Run(x); err != nil {
		return err
	}
	values := make([]float32, 2)
	err = x.Read(values)
	fmt.Println("argument:", values, "on", device.Name())
	return err
}

// runChild returns the output of [reportDevices] in a process with only the given environment variables.
func runChild(t *testing.T, environment ...string) (string, error) {
	t.Helper()
	command := exec.Command(os.Args[0])
	command.Env = append([]string{childVariable + "=1", "HOME=" + t.TempDir(), "TF_CPP_MIN_LOG_LEVEL=" + os.Getenv("TF_CPP_MIN_LOG_LEVEL")}, environment...)
	output, err := command.CombinedOutput()
	return string(output), err
}

// compileStub compiles a C file of testdata to a shared library, and returns its content.
func compileStub(t *testing.T, source string, flags ...string) []byte {
	t.Helper()
	path := filepath.Join(t.TempDir(), "stub.so")
	if output, err := exec.Command("gcc", append(flags, "-shared", "-fPIC", "-o", path, filepath.Join("testdata", source))...).CombinedOutput(); err != nil {
		t.Fatalf("gcc: %v\n%s", err, output)
	}
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return content
}

// writeFile creates a file and its directories, and returns its path.
func writeFile(t *testing.T, content []byte, pathElements ...string) string {
	t.Helper()
	path := filepath.Join(pathElements...)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// installStubDriver returns the environment variable that selects testdata/driver.c as the driver.
func installStubDriver(t *testing.T) string {
	t.Helper()
	directory, stub := t.TempDir(), compileStub(t, "driver.c")
	writeFile(t, stub, directory, "libcuda.so.1")
	writeFile(t, stub, directory, "libnvidia-ml.so.1")
	return "LD_LIBRARY_PATH=" + directory
}

// installStubWheels returns a directory of Python packages with stubs of NVIDIA's wheels for both CUDA 12 and 13.
func installStubWheels(t *testing.T) string {
	t.Helper()
	packages := filepath.Join(t.TempDir(), "a [1] b", "lib", "python3.12", "site-packages")
	// Replacing the SONAME in one library is much faster than linking each.
	placeholder := strings.Repeat("?", 32)
	stub := compileStub(t, "driver.c", "-Wl,-soname,"+placeholder)
	for _, path := range []string{
		"cuda_runtime/lib/libcudart.so.12", "cublas/lib/libcublas.so.12", "cublas/lib/libcublasLt.so.12", "cusparse/lib/libcusparse.so.12",
		"cu13/lib/libcudart.so.13", "cu13/lib/libcublas.so.13", "cu13/lib/libcublasLt.so.13", "cu13/lib/libcusparse.so.12",
		"cudnn/lib/libcudnn.so.9",
	} {
		name := make([]byte, len(placeholder))
		copy(name, filepath.Base(path))
		writeFile(t, bytes.ReplaceAll(stub, []byte(placeholder), name), packages, "nvidia", path)
	}
	return packages
}

func TestInstallations(t *testing.T) {
	driver, packages, plugin := installStubDriver(t), installStubWheels(t), compileStub(t, "plugin.c")
	plugin12 := writeFile(t, plugin, packages, "jax_plugins/xla_cuda12/xla_cuda_plugin.so")
	plugin13 := writeFile(t, plugin, packages, "jax_plugins/xla_cuda13/xla_cuda_plugin.so")
	writeFile(t, nil, packages, "nvidia/cuda_nvcc/nvvm/libdevice/libdevice.10.bc")
	writeFile(t, nil, packages, "nvidia/cu13/nvvm/libdevice/libdevice.10.bc")
	partialDriver := filepath.Dir(writeFile(t, compileStub(t, "driver.c"), t.TempDir(), "libcuda.so.1"))
	writeFile(t, nil, partialDriver, "libnvidia-ml.so.1") // an empty file hides the system's
	selectPlugin := func(path string) string { return pluginVariable + "=" + path }

	const (
		uses12, uses13 = `data_dir=".*/cuda_nvcc"(?s:.*)/cusparse/lib/libcusparse`, `data_dir=".*/cu13"(?s:.*)/cu13/lib/libcusparse`
		files12        = `xla_cuda12|/cuda_runtime/|/cublas/|/cusparse/`
		files13        = `xla_cuda13|/cu13`
	)
	for _, test := range []struct {
		name                 string
		environment          []string
		expected, unexpected string // regular expressions
	}{
		{"latest plugin", nil, uses13, files12},
		{"plugin for an old driver", []string{"STUB_DRIVER_VERSION=12080"}, uses12, files13},
		{"plugin for an old card", []string{"STUB_COMPUTE_CAPABILITY=70"}, uses12, files13},
		{"selected plugin", []string{selectPlugin(plugin12)}, uses12, files13},
		{"several cards", []string{"STUB_CARD_COUNT=2"}, `cards: \[\{Stub 0 17179869184 90 13\} \{Stub 1 34359738368 90 13\}\]`, ""},
		{"user's flags", []string{"XLA_FLAGS=--xla_gpu_enable_triton_gemm=true"}, `flags: .*=false .*=true\n`, ""},

		{"no driver", []string{"LD_LIBRARY_PATH=" + filepath.Dir(writeFile(t, nil, t.TempDir(), "libcuda.so.1"))}, `^error: .*driver \(libcuda.so.1\) is not installed`, ""},
		{"partial driver", []string{"LD_LIBRARY_PATH=" + partialDriver}, `^error: .*lacks libnvidia-ml.so.1`, ""},
		{"no card", []string{"STUB_INIT_STATUS=100"}, `^error: found no GPU; check nvidia-smi`, ""},
		{"zero cards", []string{"STUB_CARD_COUNT=0"}, `^error: found no GPU; check nvidia-smi`, ""},
		{"driver mismatch", []string{"STUB_INIT_STATUS=803"}, `^error: .*CUDA error 803.*reboot`, ""},
		{"old driver", []string{selectPlugin(plugin13), "STUB_DRIVER_VERSION=12080"}, `^error: .*needs CUDA 13.*supports CUDA 12; update.*\[cuda12\]`, ""},
		{"driver too old for both", []string{"STUB_DRIVER_VERSION=11080"}, `^error: .*supports CUDA 11; update`, "cuda12"},
		{"old card", []string{selectPlugin(plugin13), "STUB_COMPUTE_CAPABILITY=70"}, `^error: .*Stub 0 has 7.0.*\[cuda12\]`, ""},
		{"full card", []string{"STUB_CONTEXT_STATUS=2"}, `error: GPU 0 has too little free memory`, "pip"},
		{"exclusive card", []string{"STUB_CONTEXT_STATUS=46"}, `error: GPU 0 is in exclusive use`, "pip"},
		{"client failure", nil, `error: .*does not work with the Stub 0.*stub failure.*TF_CPP_MIN_LOG_LEVEL.*pip install`, ""},

		{"no plugin", []string{selectPlugin("")}, `^error: found no CUDA plugin.*pip install`, ""},
		{"missing plugin", []string{selectPlugin("missing.so")}, `^error: found no CUDA plugin.*missing.so.*pip install`, ""},
		{"no libraries", []string{selectPlugin(writeFile(t, plugin, t.TempDir(), "jax_plugins/xla_cuda99/xla_cuda_plugin.so")), "STUB_DRIVER_VERSION=99000"}, `^error: .*needs NVIDIA's libcudart.so.99.*pip install`, ""},
		{"other library", []string{selectPlugin(filepath.Join(packages, "nvidia/cudnn/lib/libcudnn.so.9"))}, `^error: .*does not load.*GetPjrtApi`, ""},
		{"old API", []string{"STUB_API_MINOR=40"}, `^error: .*does not load.*pip install.*version is 0.40`, ""},
		{"next major API", []string{"STUB_API_MAJOR=1"}, `^error: .*does not load.*version is 1.98`, ""},
		{"short table", []string{"STUB_FUNCTION_COUNT=3"}, `^error: .*does not load.*3 functions`, ""},
		{"no table", []string{"STUB_FUNCTION_COUNT=-1"}, `^error: .*does not load.*returns NULL`, ""},
	} {
		t.Run(test.name, func(t *testing.T) {
			output, err := runChild(t, append([]string{driver, selectPlugin(plugin12 + ":" + plugin13)}, test.environment...)...)
			if err != nil || !regexp.MustCompile(test.expected).MatchString(output) || !strings.Contains(output, "or else use device: cpu") {
				t.Errorf("expected a match of %s, got (%v):\n%s", test.expected, err, output)
			}
			if match := regexp.MustCompile(test.unexpected).FindString(output); match != "" {
				t.Errorf("unexpected %q in:\n%s", match, output)
			}
		})
	}
}

// TestJAXPlugins runs a program through each real plugin and its ptxas, on the second card of the stub driver.
func TestJAXPlugins(t *testing.T) {
	const variable = "STARLING_TEST_PLUGINS"
	paths := filepath.SplitList(os.Getenv(variable))
	if len(paths) == 0 {
		t.Skipf("set %s to a list of absolute paths of JAX's xla_cuda_plugin.so", variable)
	}
	driver := installStubDriver(t)
	for _, path := range paths {
		name := filepath.Base(filepath.Dir(path))
		t.Run(name, func(t *testing.T) {
			packages := installStubWheels(t)
			plugin := filepath.Join("jax_plugins", name, filepath.Base(path))
			toolkit := map[string]string{"xla_cuda12": "nvidia/cuda_nvcc", "xla_cuda13": "nvidia/cu13"}[name]
			for _, relativePath := range []string{plugin, toolkit + "/bin", toolkit + "/nvvm"} {
				link := filepath.Join(packages, relativePath)
				if err := errors.Join(os.MkdirAll(filepath.Dir(link), 0o700), os.Symlink(filepath.Join(path, "../../..", relativePath), link)); err != nil {
					t.Fatal(err)
				}
			}
			expectedOutputs := map[string]string{
				"STUB_CARD_COUNT=2":       `\nargument: \[1 2\] on Stub 1, cuda \d+\nerror: <nil>\n$`,
				"XLA_FLAGS=--xla_missing": `Unknown flag`, // so the case above has validated the flags of setEnvironment
			}
			if name == "xla_cuda12" { // JAX 0.11 compiles the probe without cuDNN
				expectedOutputs["STUB_CUDNN_MINOR=0"] = `\nerror: .*does not work with.*pip install.*\n$`
			}
			for setting, expected := range expectedOutputs {
				output, _ := runChild(t, driver, pluginVariable+"="+filepath.Join(packages, plugin), setting)
				if !regexp.MustCompile(expected).MatchString(output) {
					t.Errorf("with %s, expected a match of %s, got:\n%s", setting, expected, output)
				}
			}
		})
	}
}
