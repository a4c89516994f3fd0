/* Device memory for a plan's intermediate results.
 *
 * Outside a graph capture it comes from a stream-ordered pool, so threads and streams never share it, and the
 * driver takes it back when the program runs short. A captured graph gets a block for each of its streams,
 * and owns it until the graph and its executables are gone.
 * Allocation nodes would be simpler, but they forbid cloning a graph and instantiating it twice.
 */
#include <pthread.h>
#include <stdlib.h>

#include "interposer.h"

#define GRAPH_SCRATCH_LIMIT (2ull << 30)

struct block {
    struct block *next;
    unsigned long long context;
    uint64_t capture;
    void *stream, *last_node; /* the node is NULL while a call uses the block */
    char *memory;
    size_t bytes;
    int owned;
};

struct pool {
    struct pool *next;
    unsigned long long context;
    void *handle;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct block *blocks;
static struct pool *pools;

static void *pool_of(unsigned long long context) {
    const struct driver *cu = driver();
    struct pool *pool = pools;
    while (pool && pool->context != context) pool = pool->next;
    if (pool) return pool->handle;

    struct KS_CUmemPoolProps wanted = {.allocType = KS_CU_MEM_ALLOCATION_TYPE_PINNED,
                                       .location = {KS_CU_MEM_LOCATION_TYPE_DEVICE}};
    void *handle;
    if (cu->cuCtxGetDevice(&wanted.location[1]) || cu->cuMemPoolCreate(&handle, &wanted)) return NULL;
    /* Keep memory between calls, and never make one of the program's streams wait for another. */
    cu->cuMemPoolSetAttribute(handle, KS_CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &(uint64_t){UINT64_MAX});
    cu->cuMemPoolSetAttribute(handle, KS_CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES, &(int){0});
    if ((pool = malloc(sizeof *pool))) {
        *pool = (struct pool){pools, context, handle};
        pools = pool;
    }
    return handle;
}

/* The driver calls this on a thread of its own, where CUDA calls are forbidden: the block is only reused. */
static void graph_is_gone(void *block) { __atomic_store_n(&((struct block *)block)->owned, 0, __ATOMIC_RELEASE); }

/* These blocks never go back to the driver, so they must leave the program most of the memory that is free. */
static int graphs_may_hold(size_t held, size_t more) {
    size_t available, total;
    return held + more <= GRAPH_SCRATCH_LIMIT && !driver()->cuMemGetInfo_v2(&available, &total) &&
           held + more <= (held + available) / 4;
}

static char *graph_block(size_t bytes, unsigned long long context, void *stream, const struct capture *capture) {
    const struct driver *cu = driver();
    struct block *spare = NULL;
    size_t held = 0;
    for (struct block *block = blocks; block; block = block->next) {
        if (block->context != context) continue;
        held += block->bytes;
        if (block->bytes < bytes) continue;
        if (!__atomic_load_n(&block->owned, __ATOMIC_ACQUIRE)) spare = block;
        /* An equal handle is not enough: the driver reuses that of a destroyed stream, perhaps for a parallel branch. */
        else if (block->capture == capture->id && block->stream == stream && block->last_node &&
                 stream_follows(stream, block->last_node)) {
            block->last_node = NULL;
            return block->memory;
        }
    }
    if (!spare) {
        if (!graphs_may_hold(held, bytes) || !(spare = malloc(sizeof *spare))) return NULL;
        *spare = (struct block){.next = blocks, .context = context, .bytes = bytes};
        if (cu->cuMemAlloc_v2(&spare->memory, bytes)) {
            free(spare);
            return NULL;
        }
        blocks = spare;
    }
    spare->owned = 1;
    spare->capture = capture->id;
    spare->stream = stream;
    spare->last_node = NULL;
    /* If the graph cannot take the object, the block stays owned forever, which is safe. */
    void *object;
    if (!cu->cuUserObjectCreate(&object, spare, graph_is_gone, 1, KS_CU_USER_OBJECT_NO_DESTRUCTOR_SYNC))
        cu->cuGraphRetainUserObject(capture->graph, object, 1, KS_CU_GRAPH_USER_OBJECT_MOVE);
    return spare->memory;
}

char *borrow_scratch(size_t bytes, void *stream, const struct capture *capture) {
    unsigned long long context;
    if (driver()->cuCtxGetId(NULL, &context)) return NULL;
    pthread_mutex_lock(&lock);
    char *memory = capture->active ? graph_block(bytes, context, stream, capture) : NULL;
    void *pool = capture->active ? NULL : pool_of(context);
    pthread_mutex_unlock(&lock);
    if (pool && driver()->cuMemAllocFromPoolAsync(&memory, bytes, pool, stream)) return NULL;
    return memory;
}

void return_scratch(char *memory, void *stream, const struct capture *capture) {
    if (!capture->active) {
        driver()->cuMemFreeAsync(memory, stream);
        return;
    }
    pthread_mutex_lock(&lock);
    for (struct block *block = blocks; block; block = block->next)
        if (block->memory == memory) block->last_node = tail_of(stream).node;
    pthread_mutex_unlock(&lock);
}
