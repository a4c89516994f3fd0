/* More of the stand-in driver: modules, libraries and graphs, defined against NVIDIA's own cuda.h.
 * A launch prints the kernel's name and its image's checksum. A graph's also prints the edges that are not plain. */
#include <cuda.h>
#include <dlfcn.h>
#include <elf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define NEW(type, ...) memcpy(malloc(sizeof(type)), &(type){__VA_ARGS__}, sizeof(type))
#define TRACE(...) (printf(__VA_ARGS__), fflush(stdout), CUDA_SUCCESS)

/* Both a module and a library. A kernel's function is another handle, for each context. */
struct CUmod_st { char id[16]; struct CUfunc_st *functions[64]; };
struct CUfunc_st { struct CUmod_st *module; char *name; int is_kernel, context; };
struct CUgraphNode_st { CUgraphNodeType type; CUDA_KERNEL_NODE_PARAMS kernel; CUgraph child; int attribute; };
struct CUgraph_st {
    size_t node_count, edge_count;
    CUgraphNode nodes[64], from[256], to[256];
    CUgraphEdgeData data[256];
};
struct CUgraphExec_st { struct CUgraph_st graph; struct CUgraphNode_st nodes[64]; };

int standin_context = 1, standin_pdl_edges;
extern int capturing;

static CUresult load(void *out, const unsigned char *image) {
    struct CUmod_st *module = NEW(struct CUmod_st, "other");
    Elf64_Ehdr *elf = (void *)image;
    if (!memcmp(image, ELFMAG, 4)) {
        unsigned a = 1, b = 0;
        for (size_t i = 0; i < elf->e_phoff + elf->e_phnum * sizeof(Elf64_Phdr); i++) a = (a + image[i]) % 65521, b = (b + a) % 65521;
        sprintf(module->id, "%u", b << 16 | a);
    }
    *(void **)out = module;
    return strcmp(module->id, getenv("STANDIN_BAD_IMAGE") ?: "") ? 0 : CUDA_ERROR_INVALID_IMAGE;
}

static CUresult load_file(void *out, const char *path) {
    FILE *file = fopen(path, "rb");
    char *image = malloc(1 << 24);
    return file && fread(image, 1, 1 << 24, file) ? load(out, image) : CUDA_ERROR_FILE_NOT_FOUND;
}

static CUresult handle_of(void *out, struct CUmod_st *module, const char *name, int is_kernel) {
    CUfunction *one = module->functions;
    int context = is_kernel ? 0 : standin_context;
    while (*one && (strcmp((*one)->name, name) || (*one)->context != context)) one++;
    *(void **)out = *one = *one ?: NEW(struct CUfunc_st, module, strdup(name), is_kernel, context);
    return 0;
}

CUresult cuModuleLoad(CUmodule *module, const char *path) { return load_file(module, path); }
CUresult cuModuleLoadData(CUmodule *module, const void *image) { return load(module, image); }
CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned n, CUjit_option *o, void **v) { return load(module, image); }
CUresult cuModuleLoadFatBinary(CUmodule *module, const void *image) { return load(module, image); }
CUresult cuLibraryLoadData(CUlibrary *library, const void *image, CUjit_option *j, void **w, unsigned m, CUlibraryOption *o, void **v, unsigned n) {
    return n == 7 ? load(library, image) : CUDA_ERROR_INVALID_VALUE;
}
CUresult cuLibraryLoadFromFile(CUlibrary *library, const char *path, CUjit_option *j, void **w, unsigned m, CUlibraryOption *o, void **v, unsigned n) {
    return load_file(library, path);
}
/* The handles stay, under other names, as when the driver uses their memory again. */
CUresult cuModuleUnload(CUmodule module) { return strcpy(module->id, "unloaded"), 0; }
CUresult cuLibraryUnload(CUlibrary library) { return strcpy(((CUmodule)library)->id, "unloaded"), 0; }
CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) { return handle_of(function, module, name, 0); }
CUresult cuLibraryGetKernel(CUkernel *kernel, CUlibrary library, const char *name) { return handle_of(kernel, (void *)library, name, 1); }
CUresult cuKernelGetFunction(CUfunction *function, CUkernel kernel) {
    if (!((CUfunction)kernel)->is_kernel) abort();
    return handle_of(function, ((CUfunction)kernel)->module, ((CUfunction)kernel)->name, 0);
}
CUresult cuCtxGetCurrent(CUcontext *context) { return *context = (void *)(size_t)standin_context, 0; }
CUresult cuCtxGetId(CUcontext context, unsigned long long *id) { return *id = standin_context, 0; }
CUresult cuFuncGetAttribute(int *value, CUfunction_attribute which, CUfunction function) { return *value = 0, 0; }
CUresult cuDriverGetVersion(int *version) { return *version = 13000, 0; }
CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) { return *status = capturing, 0; }
CUresult cuStreamQuery(CUstream stream) { return 0; }
CUresult cuEventRecord(CUevent event, CUstream stream) { return TRACE("record %zu on %zu\n", (size_t)event, (size_t)stream); }

static CUresult ran(CUfunction function, const char *how) {
    return capturing ? 0 : TRACE("%s %s%s\n", function->name, function->module->id, how);
}

#define SHAPE unsigned a, unsigned b, unsigned c, unsigned d, unsigned e, unsigned f, unsigned g
#define LAUNCHES(suffix, how)                                                                                     \
    CUresult cuLaunchKernel##suffix(CUfunction function, SHAPE, CUstream stream, void **parameters, void **extra) { \
        return a == 1 && g == 7 && !extra ? ran(function, how) : CUDA_ERROR_INVALID_VALUE;                        \
    }                                                                                                             \
    CUresult cuLaunchCooperativeKernel##suffix(CUfunction function, SHAPE, CUstream stream, void **parameters) {  \
        return ran(function, how);                                                                                \
    }                                                                                                             \
    CUresult cuLaunchKernelEx##suffix(const CUlaunchConfig *config, CUfunction function, void **parameters, void **extra) { \
        for (int i = 0; i < config->numAttrs; i++) TRACE("attribute %d\n", config->attrs[i].id);                  \
        return ran(function, how);                                                                                \
    }
LAUNCHES(, "")
LAUNCHES(_ptsz, " per thread")

/* The GPU's memory is one array, and a kernel's only parameter points into it. */
size_t standin_memory[1 << 16];
CUresult cuMemGetAddressRange(CUdeviceptr *base, size_t *size, CUdeviceptr address) {
    *base = (size_t)standin_memory, *size = sizeof standin_memory;
    return address - *base < *size ? 0 : CUDA_ERROR_NOT_FOUND;
}
CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t *offset, size_t *size) { return *offset = 0, *size = 8, !!index; }

CUresult cuGraphCreate(CUgraph *graph, unsigned flags) { return *graph = calloc(1, sizeof **graph), 0; }
CUgraphNode standin_node(CUgraph graph, int type, void *what, int attribute) {
    CUgraphNode node = graph->nodes[graph->node_count++] = NEW(struct CUgraphNode_st, type, .child = what, .attribute = attribute);
    if (type) return node;
    node->kernel = (CUDA_KERNEL_NODE_PARAMS){what, .ctx = (void *)(size_t)standin_context};
    node->kernel.kernelParams = NEW(void *, NEW(size_t *, standin_memory + 2048 * (graph->node_count % 32)));
    if (node->kernel.func->is_kernel) cuKernelGetFunction(&node->kernel.func, node->kernel.kern = what);
    return node;
}
CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count) {
    if (nodes) memcpy(nodes, graph->nodes, graph->node_count * sizeof *nodes);
    return *count = graph->node_count, 0;
}
CUresult cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType *type) { return *type = node->type, 0; }
CUresult cuGraphChildGraphNodeGetGraph(CUgraphNode node, CUgraph *graph) { return *graph = node->child, 0; }
CUresult cuGraphKernelNodeGetParams(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS *kernel) { return *kernel = node->kernel, !!node->type; }
CUresult cuGraphKernelNodeGetAttribute(CUgraphNode node, CUkernelNodeAttrID id, CUkernelNodeAttrValue *value) {
    if (id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE) value->cooperative = node->attribute == id;
    else value->deviceUpdatableKernelNode.deviceUpdatable = node->attribute == id;
    return 0;
}
CUresult cuGraphGetEdges(CUgraph graph, CUgraphNode *from, CUgraphNode *to, CUgraphEdgeData *data, size_t *count) {
    if (*count > graph->edge_count) *count = graph->edge_count;
    for (size_t i = 0; i < *count; i++) from[i] = graph->from[i], to[i] = graph->to[i], data[i] = graph->data[i];
    return 0;
}
CUresult cuGraphAddDependencies(CUgraph graph, const CUgraphNode *from, const CUgraphNode *to, const CUgraphEdgeData *data, size_t count) {
    if (data->type && ((*from)->type || (*to)->type || getenv("STANDIN_NO_PDL_EDGES"))) return CUDA_ERROR_INVALID_VALUE;
    graph->from[graph->edge_count] = *from, graph->to[graph->edge_count] = *to, graph->data[graph->edge_count++] = *data;
    return 0;
}
CUresult cuGraphRemoveDependencies(CUgraph graph, const CUgraphNode *from, const CUgraphNode *to, const CUgraphEdgeData *data, size_t count) {
    for (size_t i = 0; i < graph->node_count; i++)
        if (graph->nodes[i]->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC) return CUDA_ERROR_NOT_SUPPORTED;
    for (size_t i = 0; i < graph->edge_count; i++) {
        if (graph->from[i] != *from || graph->to[i] != *to || memcmp(&graph->data[i], data, sizeof *data)) continue;
        size_t last = --graph->edge_count;
        graph->from[i] = graph->from[last], graph->to[i] = graph->to[last], graph->data[i] = graph->data[last];
        return 0;
    }
    return CUDA_ERROR_INVALID_VALUE;
}

static int index_of(CUgraph graph, CUgraphNode node) {
    int i = 0;
    while (graph->nodes[i] != node) i++;
    return i;
}
int standin_print_edges(CUgraph graph) {
    int programmatic = 0;
    for (size_t i = 0; i < graph->edge_count; i++) {
        if (graph->data[i].type) TRACE("edge %d %d %d\n", index_of(graph, graph->from[i]), index_of(graph, graph->to[i]), graph->data[i].from_port);
        programmatic += graph->data[i].type;
    }
    return TRACE("%zu edges\n", graph->edge_count), programmatic;
}
/* It takes any graph, and keeps its own edges: the worst that a driver could do. */
CUresult cuGraphExecUpdate(CUgraphExec exec, CUgraph graph, CUgraphExecUpdateResultInfo *info) {
    for (size_t i = 0; i < graph->node_count; i++) exec->nodes[i] = *graph->nodes[i];
    return 0;
}
CUresult cuGraphInstantiateWithFlags(CUgraphExec *exec, CUgraph graph, unsigned long long flags) {
    for (size_t i = 0; i < graph->edge_count; i++)
        if (graph->data[i].type && flags & CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH) return CUDA_ERROR_INVALID_VALUE;
    return cuGraphExecUpdate(*exec = NEW(struct CUgraphExec_st, *graph), graph, NULL);
}
CUresult cuGraphInstantiateWithParams(CUgraphExec *exec, CUgraph graph, CUDA_GRAPH_INSTANTIATE_PARAMS *parameters) {
    return cuGraphInstantiateWithFlags(exec, graph, parameters->flags);
}
CUresult cuGraphExecKernelNodeSetParams(CUgraphExec exec, CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS *kernel) {
    return exec->nodes[index_of(&exec->graph, node)].kernel.func = kernel->func, 0;
}
CUresult cuGraphExecNodeSetParams(CUgraphExec exec, CUgraphNode node, CUgraphNodeParams *parameters) {
    return cuGraphExecKernelNodeSetParams(exec, node, (void *)&parameters->kernel);
}
CUresult cuGraphNodeSetEnabled(CUgraphExec exec, CUgraphNode node, unsigned is_enabled) { return 0; }
CUresult cuGraphExecDestroy(CUgraphExec exec) { return free(exec), 0; }
CUresult cuGraphLaunch(CUgraphExec exec, CUstream stream) {
    standin_pdl_edges = standin_print_edges(&exec->graph);
    for (CUgraphNode node = exec->nodes; node < exec->nodes + exec->graph.node_count; node++) {
        if (node->type) continue;
        ran(node->kernel.func, "");
        **(size_t **)node->kernel.kernelParams[0] += getenv("STANDIN_UNSEEDED") ? getpid() : 1 + (standin_pdl_edges && getenv("STANDIN_RACE"));
    }
    return 0;
}

/* Where the runtime keeps what it has looked up. */
static struct { char name[64]; void **slot; } asked[1024];
static int asked_count;
static CUresult absent(void) { return CUDA_ERROR_NOT_SUPPORTED; }

CUresult cuGetProcAddress(const char *name, void **found, int version, cuuint64_t flags, CUdriverProcAddressQueryResult *status) {
    void *self = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    const char *suffixes[] = {flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM ? "_ptsz" : "", version >= 12000 ? "_v2" : "", ""};
    char symbol[128];
    *found = NULL;
    for (int i = 0; i < 3 && !*found; i++) sprintf(symbol, "%s%s", name, suffixes[i]), *found = dlvsym(self, symbol, "libcuda.so.1");
    /* As a driver that gives other addresses than it exports. These work only if the loader replaces them. */
    if (!*found || (getenv("STANDIN_OTHER_ADDRESSES") && (strstr(name, "Load") || strstr(name, "Launch")))) *found = absent;
    if (asked_count < 1024) strncpy(asked[asked_count].name, symbol, 63), asked[asked_count++].slot = found;
    if (status) *status = 0;
    return 0;
}
/* The runtime gets no further than this, since the tables are not public. */
CUresult cuGetExportTable(const void **table, const CUuuid *id) {
    Dl_info where;
    for (; asked_count; asked_count--)
        if (dladdr(*asked[asked_count - 1].slot, &where) && strstr(where.dli_fname, "libkernelscope-loader")) TRACE("%s\n", where.dli_sname);
    return CUDA_ERROR_NOT_FOUND;
}
