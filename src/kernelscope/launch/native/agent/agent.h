/* The agent is a CUPTI injection library. It writes raw records to a spool folder, which spool.py reads. */
#pragma once
#include "../driver.h"
#include "../host.h"
#include "../key.h"

/* ---- spool.c: a folder for each process */

/* Files of int64 rows, but for EVENTS, which holds lines of tab-separated text, and TEXTS. They are flushed in this
 * order, so that a row follows what it refers to. */
enum stream { EVENTS, TEXTS, FRAMES, HOST, LAUNCHES, NODES, DISPATCHES, COPIES, STREAMS };

int open_spool(const char *parent);
void close_spool(void);
void spool_row(enum stream, const void *row, size_t bytes);
void spool_event(const char *format, ...) __attribute__((format(printf, 1, 2)));
void spool_module(int64_t number, const void *code, size_t bytes);
/* Returns 0 if all that was ever spooled has reached the disk. */
int flush_spool(void);

/* ---- map.c: a thread-safe map from non-zero keys to non-zero values */

struct map {
    uint64_t (*slots)[2];
    size_t capacity, count;
};

uint64_t map_get(struct map *, uint64_t key);
void map_set(struct map *, uint64_t key, uint64_t value);
/* Numbers distinct byte strings from 1, and tells whether this one is new. */
int64_t intern(struct map *, const void *data, size_t bytes, int *is_new);

/* ---- machine.c */

void describe_devices(void);
void describe_libraries(void);
void describe_rank(void);

/* ---- activity.c: the dispatches and copies */

#define CUPTI_FUNCTIONS(X)                                                      \
    X(cuptiActivityDisable, int)                                                \
    X(cuptiActivityEnable, int)                                                 \
    X(cuptiActivityFlushAll, uint32_t)                                          \
    X(cuptiActivityGetNextRecord, uint8_t *, size_t, const void **)             \
    X(cuptiActivityGetNumDroppedRecords, void *, uint32_t, size_t *)            \
    X(cuptiActivityRegisterCallbacks, void *, void *)                           \
    X(cuptiActivityRegisterTimestampCallback, void *)                           \
    X(cuptiEnableCallback, uint32_t, void *, int, uint32_t)                     \
    X(cuptiGetCallbackName, int, uint32_t, const char **)                       \
    X(cuptiGetGraphNodeId, void *, uint64_t *)                                  \
    X(cuptiGetResultString, int, const char **)                                 \
    X(cuptiSetThreadIdType, int)                                                \
    X(cuptiSubscribe, void **, void *, void *)

extern struct cupti {
    CUPTI_FUNCTIONS(DECLARE_FUNCTION)
} cupti;

/* --skip and --duration choose calls by the clock, and the GPU's work by its calls' correlation ids. */
extern struct window {
    int64_t opens_ns, closes_ns; /* 0 where unbounded */
    uint32_t first_call, last_call, last_launch, last_dispatch;
} window;

int start_activity(void);
void stop_activity(void);

/* ---- launches.c: the calls of the driver, and what caused each dispatch */

int subscribe(void);
void call_begins(const struct key *);
void call_ends(void);
void stop_launches(void);
