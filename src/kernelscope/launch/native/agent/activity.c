/* Turns CUPTI's kernel records into rows of the spool. */
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "agent.h"

/* CUPTI holds a buffer back while any of its kernels is unfinished, so a kill loses less with small ones. */
#define BUFFER_BYTES (256 << 10)

struct window window;

int64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000ll + now.tv_nsec;
}

static void buffer_requested(uint8_t **buffer, size_t *bytes, size_t *max_records) {
    *buffer = malloc(BUFFER_BYTES);
    *bytes = *buffer ? BUFFER_BYTES : 0;
    *max_records = 0;
}

static int in_window(uint32_t correlation) {
    if (window.opens_ns && (!window.first_launch || correlation < window.first_launch)) return 0;
    return !window.closes_ns || now_ns() < window.closes_ns || correlation <= window.last_launch;
}

static void add_dispatch(const struct KS_CUpti_ActivityKernel9 *kernel) {
    static struct map names;
    const char *name = kernel->name ? kernel->name : "(unnamed)";
    int is_new;
    int64_t number = intern(&names, name, strlen(name), &is_new);
    if (is_new) spool_event("kernel\t%lld\t%s", (long long)number, name);
    int64_t row[] = {
        number, (int64_t)kernel->start, (int64_t)kernel->end, kernel->deviceId, kernel->streamId,
        kernel->gridX, kernel->gridY, kernel->gridZ, kernel->blockX, kernel->blockY, kernel->blockZ,
        kernel->registersPerThread, kernel->staticSharedMemory + kernel->dynamicSharedMemory,
        (int64_t)kernel->graphNodeId, kernel->correlationId,
    };
    spool_row(DISPATCHES, row, sizeof row);
}

static void buffer_completed(void *context, uint32_t stream, uint8_t *buffer, size_t bytes, size_t valid) {
    (void)bytes;
    /* Launches go first, so that after a kill every dispatch on disk has its cause there too. */
    flush_spool();
    struct KS_CUpti_ActivityKernel9 *kernel = NULL;
    while (valid && !cupti.cuptiActivityGetNextRecord(buffer, valid, &kernel)) {
        if (kernel->kind != KS_CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) continue;
        if (kernel->end && kernel->correlationId > window.last_dispatch) window.last_dispatch = kernel->correlationId;
        if (in_window(kernel->correlationId)) add_dispatch(kernel);
    }
    size_t dropped = 0;
    cupti.cuptiActivityGetNumDroppedRecords(context, stream, &dropped);
    if (dropped) spool_event("dropped\t%zu", dropped);
    free(buffer);
    flush_spool();
}

int start_activity(void) {
    int result = cupti.cuptiActivityRegisterCallbacks(buffer_requested, buffer_completed);
    return result ? result : cupti.cuptiActivityEnable(KS_CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
}
