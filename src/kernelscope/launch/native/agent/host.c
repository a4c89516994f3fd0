/* Writes what the host did: events, the texts that they name, and their Python stacks. */
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "agent.h"

#define MAX_TEXT_BYTES 4096

static int64_t (*walk_stack)(void);

int64_t ks_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000ll + now.tv_nsec;
}

int64_t ks_thread(void) {
    /* Only kept once there is a spool: before that, a forked child would inherit its parent's. */
    static __thread int64_t known;
    if (known) return known;
    int64_t id = syscall(SYS_gettid);
    if (ks_has_spool()) known = id;
    return id;
}

int ks_in_window(int64_t time) { return time >= window.opens_ns && (!window.closes_ns || time < window.closes_ns); }

int64_t ks_text(const void *data, size_t bytes, enum encoding encoding) {
    static struct map texts[UTF_32 + 1];
    int is_new;
    if (bytes > MAX_TEXT_BYTES) bytes = MAX_TEXT_BYTES;
    int64_t id = intern(&texts[encoding], data, bytes, &is_new) << 3 | encoding;
    if (is_new) {
        struct {
            int64_t id, bytes;
            char data[MAX_TEXT_BYTES];
        } record;
        record.id = id, record.bytes = (int64_t)bytes;
        memcpy(record.data, data, bytes);
        spool_row(TEXTS, &record, sizeof record - MAX_TEXT_BYTES + bytes);
    }
    return id;
}

void ks_write_event(const struct host_event *event) { spool_row(HOST, event, sizeof *event); }

int64_t ks_frame_id(const void *identity, size_t bytes, int *is_new) {
    static struct map frames;
    return intern(&frames, identity, bytes, is_new);
}

void ks_write_frame(const struct stack_frame *frame) { spool_row(FRAMES, frame, sizeof *frame); }

void ks_set_stack_walker(int64_t (*walker)(void)) { __atomic_store_n(&walk_stack, walker, __ATOMIC_RELEASE); }

int64_t ks_stack(void) {
    int64_t (*walker)(void) = __atomic_load_n(&walk_stack, __ATOMIC_ACQUIRE);
    return walker ? walker() : UNKNOWN_STACK;
}
