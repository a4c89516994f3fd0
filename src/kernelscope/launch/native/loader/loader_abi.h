/* The parts of the driver's interface that only the loader uses. They are declared and tested as in cuda_abi.h. */
#pragma once
#include "../cuda_abi.h"

enum {
    KS_CUDA_ERROR_OUT_OF_MEMORY = 2,
    KS_CUDA_ERROR_NOT_INITIALIZED = 3,
    KS_CUDA_ERROR_NOT_READY = 600,
    KS_CUDA_ERROR_NOT_SUPPORTED = 801,
    KS_CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE = 910,
    KS_CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM = 2,
    KS_CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC = 1,
    KS_CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED = 2,
    KS_CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC = 1,
    KS_CU_GRAPH_NODE_TYPE_KERNEL = 0,
    KS_CU_GRAPH_NODE_TYPE_GRAPH = 4,
    KS_CU_GRAPH_NODE_TYPE_CONDITIONAL = 13,
    KS_CU_LAUNCH_ATTRIBUTE_IGNORE = 0,
    KS_CU_LAUNCH_ATTRIBUTE_COOPERATIVE = 2,
    KS_CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT = 7,
    KS_CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE = 13,
    KS_CU_STREAM_PER_THREAD = 2,
    KS_FATBINC_MAGIC = 0x466243B1,
};

struct KS_CUDA_KERNEL_NODE_PARAMS {
    void *func;
    unsigned _shape[7];
    void **kernelParams, **extra;
    void *kern, *ctx;
};

struct KS_CUgraphNodeParams {
    int type, _reserved[3];
    struct KS_CUDA_KERNEL_NODE_PARAMS kernel;
};

struct KS_CUgraphEdgeData {
    unsigned char from_port, to_port, type, reserved[5];
};

struct KS_CUgraphExecUpdateResultInfo {
    int result;
    void *errorNode, *errorFromNode;
};

/* What the runtime passes in place of a fatbin. */
struct KS___fatBinC_Wrapper_t {
    int magic, version;
    const void *data;
};

/* The functions that we call and do not replace. */
#define CALLED_FUNCTIONS(X)                                                                            \
    X(cuCtxGetCurrent, void **)                                                                        \
    X(cuCtxGetId, void *, unsigned long long *)                                                        \
    X(cuDeviceGetAttribute, int *, int, int)                                                           \
    X(cuDeviceGetCount, int *)                                                                         \
    X(cuEventRecord, void *, void *)                                                                   \
    X(cuFuncGetParamInfo, void *, size_t, size_t *, size_t *)                                          \
    X(cuGraphAddDependencies_v2, void *, void **, void **, struct KS_CUgraphEdgeData *, size_t)        \
    X(cuGraphChildGraphNodeGetGraph, void *, void **)                                                  \
    X(cuGraphGetEdges_v2, void *, void **, void **, struct KS_CUgraphEdgeData *, size_t *)             \
    X(cuGraphGetNodes, void *, void **, size_t *)                                                      \
    X(cuGraphKernelNodeGetAttribute, void *, int, void *)                                              \
    X(cuGraphKernelNodeGetParams_v2, void *, struct KS_CUDA_KERNEL_NODE_PARAMS *)                      \
    X(cuGraphNodeGetType, void *, int *)                                                               \
    X(cuGraphRemoveDependencies_v2, void *, void **, void **, struct KS_CUgraphEdgeData *, size_t)     \
    X(cuKernelGetFunction, void **, void *)                                                            \
    X(cuLibraryGetKernel, void **, void *, const char *)                                               \
    X(cuMemGetAddressRange_v2, uint64_t *, size_t *, uint64_t)                                         \
    X(cuMemcpyDtoHAsync_v2, void *, uint64_t, size_t, void *)                                          \
    X(cuModuleGetFunction, void **, void *, const char *)                                              \
    X(cuStreamIsCapturing, void *, int *)                                                              \
    X(cuStreamQuery, void *)                                                                           \
    X(cuStreamSynchronize, void *)

#define JIT_OPTIONS void *, void *, unsigned
#define DIMENSIONS unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned
/* cuda-bindings 13.5 asks for no later variant of a function below. */
#define NEWEST 13050

/* The functions that we replace, each with the range of CUDA versions for which cuGetProcAddress gives it. */
#define REPLACED_FUNCTIONS(X)                                                                          \
    X(cuGetProcAddress, 11030, 11999, const char *, void **, int, uint64_t)                            \
    X(cuGetProcAddress_v2, 12000, NEWEST, const char *, void **, int, uint64_t, void *)                \
    X(cuGraphExecDestroy, 10000, NEWEST, void *)                                                       \
    X(cuGraphExecKernelNodeSetParams, 10010, 11999, void *, void *, void **)                           \
    X(cuGraphExecKernelNodeSetParams_v2, 12000, NEWEST, void *, void *, struct KS_CUDA_KERNEL_NODE_PARAMS *) \
    X(cuGraphExecNodeSetParams, 12020, NEWEST, void *, void *, struct KS_CUgraphNodeParams *)          \
    X(cuGraphExecUpdate, 10020, 11999, void *, void *, void **, int *)                                 \
    X(cuGraphExecUpdate_v2, 12000, NEWEST, void *, void *, struct KS_CUgraphExecUpdateResultInfo *)    \
    X(cuGraphInstantiate, 10000, 10999, void **, void *, void *, char *, size_t)                       \
    X(cuGraphInstantiate_v2, 11000, 11999, void **, void *, void *, char *, size_t)                    \
    X(cuGraphInstantiateWithFlags, 11040, NEWEST, void **, void *, unsigned long long)                 \
    X(cuGraphInstantiateWithParams, 12000, NEWEST, void **, void *, void *)                            \
    X(cuGraphInstantiateWithParams_ptsz, 12000, NEWEST, void **, void *, void *)                       \
    X(cuGraphLaunch, 10000, NEWEST, void *, void *)                                                    \
    X(cuGraphLaunch_ptsz, 10000, NEWEST, void *, void *)                                               \
    X(cuGraphNodeSetEnabled, 11060, NEWEST, void *, void *, unsigned)                                  \
    X(cuLaunchCooperativeKernel, 9000, NEWEST, void *, DIMENSIONS, void *, void **)                    \
    X(cuLaunchCooperativeKernel_ptsz, 9000, NEWEST, void *, DIMENSIONS, void *, void **)               \
    X(cuLaunchKernel, 4000, NEWEST, void *, DIMENSIONS, void *, void **, void **)                      \
    X(cuLaunchKernel_ptsz, 7000, NEWEST, void *, DIMENSIONS, void *, void **, void **)                 \
    X(cuLaunchKernelEx, 11060, NEWEST, const struct KS_CUlaunchConfig *, void *, void **, void **)     \
    X(cuLaunchKernelEx_ptsz, 11060, NEWEST, const struct KS_CUlaunchConfig *, void *, void **, void **) \
    X(cuLibraryLoadData, 12000, NEWEST, void **, const void *, JIT_OPTIONS, JIT_OPTIONS)               \
    X(cuLibraryLoadFromFile, 12000, NEWEST, void **, const char *, JIT_OPTIONS, JIT_OPTIONS)           \
    X(cuLibraryUnload, 12000, NEWEST, void *)                                                          \
    X(cuModuleLoad, 2000, NEWEST, void **, const char *)                                               \
    X(cuModuleLoadData, 2000, NEWEST, void **, const void *)                                           \
    X(cuModuleLoadDataEx, 2010, NEWEST, void **, const void *, unsigned, void *, void *)               \
    X(cuModuleLoadFatBinary, 2000, NEWEST, void **, const void *)                                      \
    X(cuModuleUnload, 2000, NEWEST, void *)
