/* For `optimize`: hashes the memory that a graph's kernels point to, so that runs with and without PDL can be compared. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "loader.h"

enum { WINDOW_BYTES = 16384, LAST_LAUNCH = 64, PATIENCE_MS = 10000 };

/* speedups/pdl/digests.py reads these. The first five name a window in any run of the program: `offset` is the
 * pointer's among the parameters, and `place` is where in its allocation it points. */
struct digest {
    uint64_t graph, launch, node, offset, place, before, after;
};

struct digests {
    uint64_t graph, launches;
    size_t count;
    struct window {
        uint64_t node, offset, address;
    } windows[];
};

/* Any aligned word of the parameters may be a pointer. Whether it is one is asked at each launch. */
static void add_windows(struct digests **digests, size_t node, const struct KS_CUDA_KERNEL_NODE_PARAMS *kernel) {
    size_t offset, size;
    for (size_t i = 0; kernel->kernelParams && !CU(cuFuncGetParamInfo)(kernel->func, i, &offset, &size); i++)
        for (size_t at = 0; at + 8 <= size; at += 8) {
            uint64_t word;
            memcpy(&word, (char *)kernel->kernelParams[i] + at, 8);
            if (!(word >> 32) || word >> 57) continue;
            struct digests *more = realloc(*digests, sizeof *more + ((*digests)->count + 1) * sizeof *more->windows);
            if (more) *digests = more, more->windows[more->count++] = (struct window){node, offset + at, word};
        }
}

struct digests *plan_digests(const struct graph *graph) {
    static int64_t graphs;
    struct digests *digests = getenv("KERNELSCOPE_DIGESTS") ? calloc(1, sizeof *digests) : NULL;
    if (!digests) return NULL;
    digests->graph = (uint64_t)COUNT(graphs, 1);
    for (size_t i = 0; i < graph->node_count; i++) {
        struct KS_CUDA_KERNEL_NODE_PARAMS kernel = {0};
        if (!graph->nodes[i].is_plain || CU(cuGraphKernelNodeGetParams_v2)(graph->nodes[i].handle, &kernel)) continue;
        if (kernel.func || !CU(cuKernelGetFunction)(&kernel.func, kernel.kern)) add_windows(&digests, i, &kernel);
    }
    return digests;
}

/* Gives 0 for what is not the GPU's memory. */
static uint64_t hash(uint64_t address, uint64_t *place, void *stream) {
    uint64_t words[WINDOW_BYTES / 8] = {0}, base, value = 0;
    size_t size;
    if (CU(cuMemGetAddressRange_v2)(&base, &size, address)) return 0;
    *place = address - base;
    size_t bytes = size - *place < sizeof words ? size - *place : sizeof words;
    if (CU(cuMemcpyDtoHAsync_v2)(words, address, bytes, stream) || CU(cuStreamSynchronize)(stream)) return 0;
    for (size_t i = 0; i < WINDOW_BYTES / 8; i++) value = (value ^ words[i]) * 0x9e3779b97f4a7c15 + 1, value ^= value >> 29;
    return value | 1;
}

/* A graph may wait for one that its thread has yet to launch, so we give up rather than synchronize. */
static int has_drained(void *stream) {
    int status, waited = 0;
    while ((status = CU(cuStreamQuery)(stream)) == KS_CUDA_ERROR_NOT_READY && waited++ < PATIENCE_MS) usleep(1000);
    return !status;
}

/* Launches 1, 2, 4 and so on. */
int launch_with_digests(struct digests *digests, cuGraphLaunch_type *launch, void *exec, void *stream) {
    uint64_t number = ++digests->launches;
    if (number > LAST_LAUNCH || number & (number - 1) || is_capturing(stream) || !has_drained(stream)) return launch(exec, stream);
    struct digest *rows = calloc(digests->count, sizeof *rows);
    size_t count = rows ? digests->count : 0;
    for (size_t i = 0; i < count; i++) {
        const struct window *window = &digests->windows[i];
        rows[i] = (struct digest){digests->graph, number, window->node, window->offset, 0, 0, 0};
        rows[i].before = hash(window->address, &rows[i].place, stream);
    }
    int error = launch(exec, stream), file;
    if (error || !has_drained(stream)) digests->launches = LAST_LAUNCH;
    else if ((file = open(getenv("KERNELSCOPE_DIGESTS") ?: "", O_WRONLY | O_APPEND | O_CLOEXEC)) >= 0) {
        for (size_t i = 0; i < count; i++) rows[i].after = hash(digests->windows[i].address, &rows[i].place, stream);
        if (write(file, rows, count * sizeof *rows) < 0) digests->launches = LAST_LAUNCH;
        close(file);
    }
    free(rows);
    return error;
}
