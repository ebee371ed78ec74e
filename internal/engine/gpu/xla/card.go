//go:build xla && cgo

package xla

/*
#cgo LDFLAGS: -ldl
#include <dlfcn.h>

// These return the CUDA driver's status, which is 0 for success, or -1 if there is no driver.

static int count_cards(int *count) {
	void *driver = dlopen("libcuda.so.1", RTLD_LAZY);
	if (!driver) return -1;
	int (*init)(unsigned) = dlsym(driver, "cuInit");
	int (*get_count)(int *) = dlsym(driver, "cuDeviceGetCount");
	return init && get_count ? init(0) ?: get_count(count) : -1;
}

typedef struct { char name[256]; size_t memory_bytes; int major, minor, driver_version; } description;
enum { COMPUTE_CAPABILITY_MAJOR = 75, COMPUTE_CAPABILITY_MINOR = 76 };

static int describe_card(int index, description *card) {
	void *driver = dlopen("libcuda.so.1", RTLD_LAZY);
	int (*get_version)(int *) = dlsym(driver, "cuDriverGetVersion");
	int (*get_device)(int *, int) = dlsym(driver, "cuDeviceGet");
	int (*get_name)(char *, int, int) = dlsym(driver, "cuDeviceGetName");
	int (*get_memory)(size_t *, int) = dlsym(driver, "cuDeviceTotalMem_v2");
	int (*get_attribute)(int *, int, int) = dlsym(driver, "cuDeviceGetAttribute");
	int device;
	return get_version(&card->driver_version) ?: get_device(&device, index)
		?: get_name(card->name, sizeof card->name, device) ?: get_memory(&card->memory_bytes, device)
		?: get_attribute(&card->major, COMPUTE_CAPABILITY_MAJOR, device) ?: get_attribute(&card->minor, COMPUTE_CAPABILITY_MINOR, device);
}

static int create_context(int index) {
	void *driver = dlopen("libcuda.so.1", RTLD_LAZY), *context;
	int (*get_device)(int *, int) = dlsym(driver, "cuDeviceGet");
	int (*retain)(void **, int) = dlsym(driver, "cuDevicePrimaryCtxRetain");
	int (*release)(int) = dlsym(driver, "cuDevicePrimaryCtxRelease");
	int device;
	return get_device(&device, index) ?: retain(&context, device) ?: release(device);
}
*/
import "C"

import (
	"errors"
	"fmt"
)

// The driver's statuses that have an error message of their own.
const (
	statusOutOfMemory       = 2
	statusDeviceUnavailable = 46
	statusNoDevice          = 100
)

// A card is what NVIDIA's driver reports about a GPU.
type card struct {
	name              string
	memoryBytes       int
	computeCapability int // 75 for 7.5
	driverCUDAVersion int // the latest major version that the driver supports
}

// listCards returns the visible GPUs, of which there is at least one.
func listCards() ([]card, error) {
	var count C.int
	switch status := C.count_cards(&count); {
	case status < 0:
		return nil, errors.New("found no GPU: NVIDIA's driver (libcuda.so.1) is not installed; install it, or else use device: cpu")
	case status == statusNoDevice || status == 0 && count == 0:
		return nil, errors.New("found no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES, or else use device: cpu")
	case status != 0:
		return nil, fmt.Errorf("NVIDIA's driver fails to initialize (CUDA error %d); check nvidia-smi and CUDA_VISIBLE_DEVICES, reboot if the driver was updated, or else use device: cpu", status)
	}
	if !loadLibrary("libnvidia-ml.so.1") { // without it, the plugin reports that there is no GPU
		return nil, errors.New("NVIDIA's driver lacks libnvidia-ml.so.1; install the whole driver (in a container, add utility to NVIDIA_DRIVER_CAPABILITIES), or else use device: cpu")
	}
	cards := make([]card, count)
	for i := range cards {
		var d C.description
		if status := C.describe_card(C.int(i), &d); status != 0 {
			return nil, fmt.Errorf("GPU %d does not respond (CUDA error %d); check nvidia-smi, or else use device: cpu", i, status)
		}
		cards[i] = card{C.GoString(&d.name[0]), int(d.memory_bytes), int(10*d.major + d.minor), int(d.driver_version / 1000)}
	}
	return cards, nil
}

// checkCUDAVersion returns an error if the card or its driver cannot run a major version of CUDA.
func (c card) checkCUDAVersion(version int) error {
	const installCUDA12 = `pip install ".[cuda12]" in Starling's source directory`
	switch {
	case version >= 13 && c.computeCapability < 75:
		return fmt.Errorf("the plugin's CUDA %d needs compute capability 7.5, and the %s has %.1f; run %s, or else use device: cpu",
			version, c.name, float64(c.computeCapability)/10, installCUDA12)
	case version <= c.driverCUDAVersion:
		return nil
	case c.driverCUDAVersion == 12:
		return fmt.Errorf("the plugin needs CUDA %d, and NVIDIA's driver supports CUDA 12; update the driver, run %s, or else use device: cpu", version, installCUDA12)
	}
	return fmt.Errorf("the plugin needs CUDA %d, and NVIDIA's driver supports CUDA %d; update the driver, or else use device: cpu", version, c.driverCUDAVersion)
}

// checkAvailable returns an error if other processes keep this one from using a GPU of [listCards].
func checkAvailable(index int) error {
	const advice = "see its processes with nvidia-smi, select another GPU with CUDA_VISIBLE_DEVICES, or else use device: cpu"
	switch C.create_context(C.int(index)) {
	case statusOutOfMemory:
		return fmt.Errorf("GPU %d has too little free memory to start; %s", index, advice)
	case statusDeviceUnavailable:
		return fmt.Errorf("GPU %d is in exclusive use; %s", index, advice)
	}
	return nil
}
