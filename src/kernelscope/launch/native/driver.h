/* The CUDA driver's functions. All return 0 on success. */
#pragma once
#include "cuda_abi.h"

#define DRIVER_FUNCTIONS(X)                                                                        \
    X(cuCtxGetDevice, int *)                                                                       \
    X(cuCtxGetId, void *, unsigned long long *)                                                    \
    X(cuDeviceGetAttribute, int *, int, int)                                                       \
    X(cuDeviceGetCount, int *)                                                                     \
    X(cuDeviceGetName, char *, int, int)                                                           \
    X(cuDeviceGetUuid_v2, unsigned char *, int)                                                    \
    X(cuDeviceTotalMem_v2, size_t *, int)                                                          \
    X(cuGraphNodeGetDependencies, void *, void **, size_t *)                                       \
    X(cuGraphRetainUserObject, void *, void *, unsigned, unsigned)                                 \
    X(cuKernelSetAttribute, int, int, void *, int)                                                 \
    X(cuLaunchKernelEx, const struct KS_CUlaunchConfig *, void *, void **, void **)                \
    X(cuLibraryGetKernel, void **, void *, const char *)                                           \
    X(cuLibraryLoadData, void **, const void *, void *, void *, unsigned, void *, void *, unsigned) \
    X(cuMemAlloc_v2, char **, size_t)                                                              \
    X(cuMemAllocFromPoolAsync, char **, size_t, void *, void *)                                    \
    X(cuMemFree_v2, char *)                                                                        \
    X(cuMemFreeAsync, char *, void *)                                                              \
    X(cuMemGetInfo_v2, size_t *, size_t *)                                                         \
    X(cuMemPoolCreate, void **, const struct KS_CUmemPoolProps *)                                  \
    X(cuMemPoolSetAttribute, void *, int, void *)                                                  \
    X(cuMemcpyDtoDAsync_v2, char *, const char *, size_t, void *)                                  \
    X(cuMemcpyDtoHAsync_v2, void *, const char *, size_t, void *)                                  \
    X(cuStreamGetCaptureInfo_v2, void *, int *, uint64_t *, void **, void *, size_t *)             \
    X(cuStreamSynchronize, void *)                                                                 \
    X(cuTensorMapEncodeTiled, struct KS_CUtensorMap *, int, uint32_t, uint64_t, const uint64_t *,  \
      const uint64_t *, const uint32_t *, const uint32_t *, int, int, int, int)                    \
    X(cuThreadExchangeStreamCaptureMode, int *)                                                    \
    X(cuUserObjectCreate, void **, void *, void (*)(void *), unsigned, unsigned)

#define DECLARE_FUNCTION(name, ...) int (*name)(__VA_ARGS__);
struct driver {
    DRIVER_FUNCTIONS(DECLARE_FUNCTION)
    /* NULL before CUDA 12.3. */
    DECLARE_FUNCTION(cuGraphNodeGetDependencies_v2, void *, void **, void *, size_t *)
};

/* NULL where the driver is missing or older than CUDA 12. */
const struct driver *driver(void);
