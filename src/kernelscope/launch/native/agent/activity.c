/* Turns CUPTI's activity records into rows of the spool. */
#include <stdlib.h>
#include <string.h>

#include "agent.h"

/* CUPTI holds a buffer back while any of its kernels is unfinished, so a kill loses less with small ones. */
#define BUFFER_BYTES (256 << 10)

struct window window;

static const int kinds[] = {
    KS_CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, KS_CUPTI_ACTIVITY_KIND_MEMCPY, KS_CUPTI_ACTIVITY_KIND_MEMCPY2,
    KS_CUPTI_ACTIVITY_KIND_MEMSET, KS_CUPTI_ACTIVITY_KIND_OVERHEAD,
};

static void buffer_requested(uint8_t **buffer, size_t *bytes, size_t *max_records) {
    *buffer = malloc(BUFFER_BYTES);
    *bytes = *buffer ? BUFFER_BYTES : 0;
    *max_records = 0;
}

static int in_window(uint32_t correlation) {
    if (window.opens_ns && (!window.first_call || correlation < window.first_call)) return 0;
    return !window.closes_ns || ks_now() < window.closes_ns || correlation <= window.last_call;
}

static void add_dispatch(const struct KS_CUpti_ActivityKernel9 *kernel) {
    static struct map names;
    if (kernel->end && kernel->correlationId > window.last_dispatch) window.last_dispatch = kernel->correlationId;
    if (!in_window(kernel->correlationId)) return;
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

/* The three kinds of record name their members alike. A direction is a CUpti_ActivityMemcpyKind, or -1 for a memset. */
#define ADD_COPY(copy, direction, pageable)                                                                      \
    if (in_window((copy)->correlationId))                                                                        \
    spool_row(COPIES,                                                                                            \
              (int64_t[]){direction, (int64_t)(copy)->start, (int64_t)(copy)->end, (copy)->deviceId,             \
                          (copy)->streamId, (copy)->correlationId, (int64_t)(copy)->bytes, pageable},            \
              8 * sizeof(int64_t))

/* Compiling and loading modules are left out: the program has those without us too. */
static void add_overhead(const struct KS_CUpti_ActivityOverhead3 *overhead) {
    const char *name;
    switch (overhead->overheadKind) {
    case KS_CUPTI_ACTIVITY_OVERHEAD_CUPTI_BUFFER_FLUSH: name = "Buffer Flush"; break;
    case KS_CUPTI_ACTIVITY_OVERHEAD_CUPTI_INSTRUMENTATION: name = "Instrumentation"; break;
    case KS_CUPTI_ACTIVITY_OVERHEAD_CUPTI_RESOURCE: name = "Resource"; break;
    case KS_CUPTI_ACTIVITY_OVERHEAD_ACTIVITY_BUFFER_REQUEST: name = "Activity Buffer Request"; break;
    default: return;
    }
    if (overhead->objectKind != KS_CUPTI_ACTIVITY_OBJECT_THREAD || !ks_in_window((int64_t)overhead->start)) return;
    ks_write_event(&(struct host_event){OVERHEAD, ks_text(name, strlen(name), UTF_8), overhead->objectId[1],
                                        (int64_t)overhead->start, (int64_t)overhead->end, UNKNOWN_STACK, 0, 0});
}

static void add_record(const void *record) {
    const struct KS_CUpti_ActivityMemcpy5 *copy = record;
    const struct KS_CUpti_ActivityMemcpyPtoP4 *peer_copy = record;
    const struct KS_CUpti_ActivityMemset4 *fill = record;
    const uint8_t pageable = KS_CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE;
    switch (copy->kind) {
    case KS_CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL: add_dispatch(record); break;
    case KS_CUPTI_ACTIVITY_KIND_MEMCPY: ADD_COPY(copy, copy->copyKind, copy->srcKind == pageable || copy->dstKind == pageable); break;
    case KS_CUPTI_ACTIVITY_KIND_MEMCPY2: ADD_COPY(peer_copy, peer_copy->copyKind, 0); break;
    case KS_CUPTI_ACTIVITY_KIND_MEMSET: ADD_COPY(fill, -1, 0); break;
    case KS_CUPTI_ACTIVITY_KIND_OVERHEAD: add_overhead(record);
    }
}

static void buffer_completed(void *context, uint32_t stream, uint8_t *buffer, size_t bytes, size_t valid) {
    (void)bytes;
    /* Launches go first, so that after a kill every dispatch on disk has its cause there too. */
    flush_spool();
    const void *record = NULL;
    while (valid && !cupti.cuptiActivityGetNextRecord(buffer, valid, &record)) add_record(record);
    size_t dropped = 0;
    cupti.cuptiActivityGetNumDroppedRecords(context, stream, &dropped);
    if (dropped) spool_event("dropped\t%zu", dropped);
    free(buffer);
    flush_spool();
}

int start_activity(void) {
    /* The GPU's times are then on the clock of the host events, which never steps. */
    int result = cupti.cuptiActivityRegisterTimestampCallback(ks_now);
    /* Without this, only overhead records are lost. */
    cupti.cuptiSetThreadIdType(KS_CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM);
    if (!result) result = cupti.cuptiActivityRegisterCallbacks(buffer_requested, buffer_completed);
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds && !result; i++) result = cupti.cuptiActivityEnable(kinds[i]);
    return result;
}

void stop_activity(void) {
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++) cupti.cuptiActivityDisable(kinds[i]);
}
