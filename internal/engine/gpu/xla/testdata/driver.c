// A stub of NVIDIA's driver and libraries, with as much as XLA's plugin needs to compile and launch a simple program.
// Device memory is host memory, and kernels do nothing. Environment variables set what the driver reports.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SUCCEED(name) int name() { return 0; }
#define CREATE_HANDLE(name) int name(void **handle) { *handle = malloc(1); return 0; }
#define COPY(name) int name(void *to, void *from, size_t size) { memcpy(to, from, size); return 0; }
#define REPORT(name, type, value) int name(type *result) { *result = value; return 0; }

static int get_setting(const char *name, int default_value) { return getenv(name) ? atoi(getenv(name)) : default_value; }

// libcuda: devices

int cuInit(unsigned flags) { return get_setting("STUB_INIT_STATUS", 0); }
REPORT(cuDriverGetVersion, int, get_setting("STUB_DRIVER_VERSION", 13000))
REPORT(cuDeviceGetCount, int, get_setting("STUB_CARD_COUNT", 1))
int cuDeviceGet(int *device, int index) { *device = index; return 0; }
int cuDeviceGetName(char *name, int size, int device) { snprintf(name, size, "Stub %d", device); return 0; }
int cuDeviceGetPCIBusId(char *id, int size, int device) { snprintf(id, size, "0000:%02x:00.0", device); return 0; }
int cuDeviceTotalMem_v2(size_t *bytes, int device) { *bytes = (size_t)(device + 1) << 34; return 0; }

int cuDeviceGetAttribute(int *value, int attribute, int device) {
	switch (attribute) {
	case 1: case 39: *value = 1024; break;                        // threads in a block and in a multiprocessor
	case 10: *value = 32; break;                                  // warp size
	case 5 ... 8: case 12: case 81: case 82: case 97: *value = 65535; break; // limits of the grid, registers and shared memory
	case 75: *value = get_setting("STUB_COMPUTE_CAPABILITY", 90) / 10; break;
	case 76: *value = get_setting("STUB_COMPUTE_CAPABILITY", 90) % 10; break;
	default: *value = 1;
	}
	return 0;
}

// libcuda: contexts, memory, streams and kernels

static __thread void *current_context;
static char contexts[16];

int cuDevicePrimaryCtxRetain(void **context, int device) { *context = &contexts[device]; return get_setting("STUB_CONTEXT_STATUS", 0); }
int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *is_active) { *flags = *is_active = 0; return 0; }
int cuCtxSetCurrent(void *context) { current_context = context; return 0; }
REPORT(cuCtxGetCurrent, void *, current_context)
SUCCEED(cuDevicePrimaryCtxRelease) SUCCEED(cuCtxSynchronize) SUCCEED(cuDeviceCanAccessPeer)

int cuMemGetInfo_v2(size_t *free_bytes, size_t *total_bytes) { *free_bytes = *total_bytes = 1ul << 34; return 0; }
int cuMemAddressReserve(void **address, size_t size) { return posix_memalign(address, 2 << 20, size); }
int cuMemHostAlloc(void **address, size_t size) { return posix_memalign(address, 4096, size); }
REPORT(cuMemGetAllocationGranularity, size_t, 2 << 20)
CREATE_HANDLE(cuMemCreate) SUCCEED(cuMemMap) SUCCEED(cuMemSetAccess) SUCCEED(cuMulticastGetGranularity) SUCCEED(cuPointerGetAttributes)
COPY(cuMemcpyHtoDAsync_v2) COPY(cuMemcpyDtoHAsync_v2)

int cuCtxGetStreamPriorityRange(int *least, int *greatest) { *least = *greatest = 0; return 0; }
int cuStreamIsCapturing(void *stream, int *status) { *status = 0; return 0; }
int cuLaunchHostFunc(void *stream, void (*callback)(void *), void *argument) { callback(argument); return 0; }
CREATE_HANDLE(cuStreamCreate) CREATE_HANDLE(cuStreamCreateWithPriority) SUCCEED(cuStreamWaitEvent) SUCCEED(cuStreamSynchronize)
CREATE_HANDLE(cuEventCreate) SUCCEED(cuEventRecord)

CREATE_HANDLE(cuModuleLoadFatBinary) CREATE_HANDLE(cuModuleLoadData) CREATE_HANDLE(cuModuleGetFunction)
REPORT(cuFuncGetAttribute, int, 0) SUCCEED(cuLaunchKernelEx)

// libnvidia-ml

SUCCEED(nvmlInit_v2)

// libcudart

REPORT(cudaRuntimeGetVersion, int, 13000) REPORT(cudaGetDeviceCount, int, 1) SUCCEED(cudaGetLastError) SUCCEED(cudaPeekAtLastError)

// libcudnn

int cudnnGetProperty(int property, int *value) { *value = property == 0 ? 9 : get_setting("STUB_CUDNN_MINOR", 99); return 0; }
CREATE_HANDLE(cudnnCreate) SUCCEED(cudnnSetStream)
