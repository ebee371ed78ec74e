//go:build xla && cgo

package xla

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/gomlx/go-xla/pkg/pjrt"

	"github.com/starling/starling/internal/storage/cachedir"
)

const installAdvice = `run pip install ".[cuda]" in Starling's source directory, set ` + pluginVariable +
	" to the path of the xla_cuda_plugin.so of JAX 0.10.2 or 0.11.2, or else use device: cpu"

// maxCacheBytes holds some hundreds of programs.
const maxCacheBytes = 2 << 30

type cudaDriver struct{}

func (cudaDriver) CountDevices() (int, error) {
	plugin, err := getPlugin()
	return len(plugin.cards), err
}

func (cudaDriver) OpenDevice(index int) (Client, error) {
	plugin, err := getPlugin()
	if err != nil {
		return nil, err
	}
	card := plugin.cards[index]
	if err := card.checkCUDAVersion(plugin.cudaVersion); err != nil {
		return nil, err
	}
	directory, err := cachedir.Get("gpu-programs")
	if err != nil {
		return nil, err
	}
	c, err := plugin.createClient(index, directory)
	if err == nil {
		return c, nil
	}
	if err := checkAvailable(index); err != nil {
		return nil, err
	}
	cause, _, _ := strings.Cut(err.Error(), "\n")
	return nil, fmt.Errorf("%s does not work with the %s, its driver or NVIDIA's libraries (%s; TF_CPP_MIN_LOG_LEVEL=2 logs the details); %s",
		plugin.pluginPath, card.name, strings.TrimSpace(cause), installAdvice)
}

type loadedPlugin struct {
	*pjrt.Plugin
	installation
	cards   []card
	version string // its file and flags
}

// probeProgram needs ptxas and libdevice to compile, so that an incomplete installation fails before training.
const probeProgram = `func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %y = stablehlo.exponential %x : tensor<2xf32>
  return %y : tensor<2xf32>
}`

func (p loadedPlugin) createClient(index int, cacheDirectory string) (Client, error) {
	// Memory is allocated on demand, so that several runs can share the card.
	c, err := p.NewClient(pjrt.NamedValuesMap{"preallocate": false, "memory_fraction": float32(0.95), "visible_devices": []int64{int64(index)}})
	if err != nil {
		return nil, err
	}
	if c.Platform() != "cuda" {
		return nil, fmt.Errorf("its platform is %q", c.Platform())
	}
	caching := CachingClient{client{c, p.cards[index]}, cacheDirectory, fmt.Sprint(p.version, index), maxCacheBytes}
	probe, err := caching.Compile(probeProgram)
	if err != nil {
		return nil, err
	}
	probe.Free()
	return caching, nil
}

// getPlugin loads the plugin of the latest CUDA version that the first GPU supports.
var getPlugin = sync.OnceValues(func() (loadedPlugin, error) {
	installations, err := findInstallations()
	if err != nil {
		return loadedPlugin{}, fmt.Errorf("%w; %s", err, installAdvice)
	}
	cards, cardsErr := listCards()
	checkCards := func(in installation) error {
		if cardsErr != nil {
			return cardsErr
		}
		return cards[0].checkCUDAVersion(in.cudaVersion)
	}
	// With no match, the first is loaded, so that a broken installation is reported on a machine without a GPU too.
	in := installations[max(0, slices.IndexFunc(installations, func(in installation) bool { return checkCards(in) == nil }))]

	file, err := os.Stat(in.pluginPath)
	if err != nil {
		return loadedPlugin{}, fmt.Errorf("found no CUDA plugin: %w; %s", err, installAdvice)
	}
	if err := setEnvironment(in.findToolkit()); err != nil {
		return loadedPlugin{}, err
	}
	in.loadLibraries()
	plugin, err := loadPlugin(in.pluginPath)
	if err != nil {
		return loadedPlugin{}, fmt.Errorf("%s does not load as a CUDA plugin; %s (%w)", in.pluginPath, installAdvice, err)
	}
	if err := checkCards(in); err != nil {
		return loadedPlugin{}, err
	}
	if err := in.checkLibraries(); err != nil {
		return loadedPlugin{}, fmt.Errorf("%w; %s", err, installAdvice)
	}
	return loadedPlugin{plugin, in, cards, fmt.Sprint(in.pluginPath, file.Size(), file.ModTime().UnixNano(), os.Getenv("XLA_FLAGS"))}, nil
})

// setEnvironment sets the environment variables that configure the plugin, which reads them once.
func setEnvironment(toolkitDirectory string) error {
	// With matmuls fused by Triton, XLA 0.10.2 ends the process on some of ResNet's steps.
	flags := []string{"--xla_gpu_enable_triton_gemm=false"}
	if toolkitDirectory != "" {
		flags = append(flags, fmt.Sprintf("--xla_gpu_cuda_data_dir=%q", toolkitDirectory))
	}
	return errors.Join(
		os.Setenv("XLA_FLAGS", strings.Join(append(flags, os.Getenv("XLA_FLAGS")), " ")),  // later flags win
		os.Setenv("TF_CPP_MIN_LOG_LEVEL", cmp.Or(os.Getenv("TF_CPP_MIN_LOG_LEVEL"), "3")), // it logs harmless failures as errors too
	)
}
