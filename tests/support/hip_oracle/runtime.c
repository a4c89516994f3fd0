// A HIP runtime with one GPU, described by STANDIN_GPU, that prints each launch and runs nothing.
#include <hip/hip_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

hipError_t hipGetDeviceProperties(hipDeviceProp_t *p, int device) {
  memset(p, 0, sizeof *p);
  sscanf(getenv("STANDIN_GPU"), "%s %d %d %d %d %zu", p->gcnArchName, &p->multiProcessorCount,
         &p->directManagedMemAccessFromHost, &p->clockRate, &p->memoryClockRate, &p->sharedMemPerBlock);
  p->warpSize = p->gcnArchName[3] == '9' ? 64 : 32;
  p->maxThreadsPerBlock = 1024;
  p->l2CacheSize = 4 << 20;
  p->totalGlobalMem = 128ul << 30;
  return hipSuccess;
}

hipError_t hipDeviceGetAttribute(int *value, hipDeviceAttribute_t what, int device) {
  hipDeviceProp_t p;
  hipGetDeviceProperties(&p, device);
  switch (what) {
    case hipDeviceAttributeMultiprocessorCount:
    case hipDeviceAttributePhysicalMultiProcessorCount: *value = p.multiProcessorCount; break;
    case hipDeviceAttributeDirectManagedMemAccessFromHost: *value = p.directManagedMemAccessFromHost; break;
    case hipDeviceAttributeWarpSize: *value = p.warpSize; break;
    case hipDeviceAttributeMemoryPoolsSupported: *value = 1; break;
    default: *value = 0;
  }
  return hipSuccess;
}

hipError_t hipGetDevice(int *device) { return *device = 0; }
hipError_t hipGetDeviceCount(int *count) { return *count = 1, hipSuccess; }
hipError_t hipRuntimeGetVersion(int *version) { return *version = HIP_VERSION, hipSuccess; }
hipError_t hipStreamIsCapturing(hipStream_t stream, hipStreamCaptureStatus *status) { return *status = 0; }
hipError_t hipMalloc(void **at, size_t size) { return *at = calloc(size, 1), hipSuccess; }
hipError_t hipMallocAsync(void **at, size_t size, hipStream_t stream) { return hipMalloc(at, size); }
hipError_t hipFree(void *at) { return free(at), hipSuccess; }
hipError_t hipFreeAsync(void *at, hipStream_t stream) { return hipFree(at); }
hipError_t hipModuleLoad(hipModule_t *module, const char *path) { return *module = malloc(1), hipSuccess; }
hipError_t hipModuleLoadData(hipModule_t *module, const void *image) { return hipModuleLoad(module, ""); }

hipError_t hipModuleGetFunction(hipFunction_t *function, hipModule_t module, const char *name) {
  return *function = (hipFunction_t)strdup(name), hipSuccess;
}

static hipError_t launched(const char *name, size_t items, size_t workgroup) {
  printf("launch %s %zu %zu\n", name, items / workgroup, workgroup);
  return fflush(stdout);
}

hipError_t hipExtModuleLaunchKernel(hipFunction_t function, uint32_t x, uint32_t y, uint32_t z, uint32_t wx,
                                    uint32_t wy, uint32_t wz) {
  return launched((const char *)function, (size_t)x * y * z, wx * wy * wz);
}

hipError_t hipLaunchKernel(const void *function, dim3 grid, dim3 block, void **args, size_t lds, hipStream_t s) {
  return launched("(built-in)", 1, 1);
}
