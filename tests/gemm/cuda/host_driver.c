/* A driver whose GPU memory is the host's. NVIDIA's header gives each function its symbol, types and constants. */
#include <cuda.h>
#include <stdlib.h>
#include <string.h>

/* Handles need all their 64 bits. */
#define HANDLE(n) ((void *)(0x7e0000000000 + (n)))
#define IF(right) ((right) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE)
static int events, recorded;

#ifdef VERSION
CUresult cuDriverGetVersion(int *version) { *version = VERSION; return 0; }
#endif
CUresult cuInit(unsigned flags) { return IF(!flags); }
CUresult cuGetErrorName(CUresult error, const char **name) { *name = "CUDA_ERROR_INVALID_VALUE"; return 0; }
CUresult cuDeviceGetCount(int *count) { *count = 1; return 0; }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { *device = ordinal; return IF(!ordinal); }
CUresult cuDeviceGetName(char *name, int size, CUdevice device) { strcpy(name, "Stand-in"); return 0; }
CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device) { *bytes = 1 << 30; return 0; }
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute which, CUdevice device) {
    *value = which == CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE                       ? 50
             : which == CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN ? 227
             : which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR          ? 9 : 0;
    return 0;
}
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) { *context = HANDLE(1); return 0; }
CUresult cuCtxSetCurrent(CUcontext context) { return IF(context == HANDLE(1)); }
CUresult cuStreamCreate(CUstream *stream, unsigned flags) { *stream = HANDLE(2); return IF(flags == CU_STREAM_NON_BLOCKING); }
CUresult cuStreamSynchronize(CUstream stream) { return IF(stream == HANDLE(2)); }
CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
    *address = bytes >> 40 ? 0 : (CUdeviceptr)malloc(bytes);
    return *address ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}
CUresult cuMemFree(CUdeviceptr address) { free((void *)address); return 0; }
CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream) {
    memset((void *)to, value, bytes);
    return IF(stream == HANDLE(2));
}
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
    memcpy((void *)to, from, bytes);
    return IF(stream == HANDLE(2));
}
CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
    memcpy(to, (void *)from, bytes);
    return IF(stream == HANDLE(2));
}
CUresult cuEventCreate(CUevent *event, unsigned flags) { *event = HANDLE(10 + events++); return IF(!flags); }
CUresult cuEventRecordWithFlags(CUevent event, CUstream stream, unsigned flags) {
    return IF(event == HANDLE(10 + recorded++) && stream == HANDLE(2) && flags == CU_EVENT_RECORD_EXTERNAL);
}
CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
    return IF(stream == HANDLE(2) && mode == CU_STREAM_CAPTURE_MODE_RELAXED);
}
CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) { *graph = HANDLE(3); return IF(stream == HANDLE(2)); }
CUresult cuGraphInstantiateWithFlags(CUgraphExec *made, CUgraph graph, unsigned long long flags) {
    *made = HANDLE(4);
    return IF(graph == HANDLE(3) && !flags);
}
CUresult cuGraphLaunch(CUgraphExec graph, CUstream stream) { return IF(graph == HANDLE(4) && stream == HANDLE(2)); }
CUresult cuGraphDestroy(CUgraph graph) { return 0; }
CUresult cuGraphExecDestroy(CUgraphExec graph) { return 0; }
/* Drivers before 570 lack the _v2 that the header names. */
#undef cuEventElapsedTime
CUresult cuEventElapsedTime(float *ms, CUevent start, CUevent end) { *ms = 0.5; return IF(start == HANDLE(10) && end == HANDLE(11)); }
