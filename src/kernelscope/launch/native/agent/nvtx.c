/* Takes the program's NVTX ranges. NVTX loads the agent at its first call, which may come before CUDA starts,
 * so an open range keeps its own copy of its name.
 */
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

#include "agent.h"

/* Of ranges that are started and ended by id, this many can be open at once. */
#define SLOTS 4096
/* What a push or pop returns with no tool attached. */
#define NO_DEPTH (-2)

struct message {
    const void *data;
    size_t bytes;
    enum encoding encoding;
};

struct range {
    struct range *outer;
    const void *domain;
    uint64_t id;
    int64_t start, thread;
    struct message name;
    char copy[];
};

static __thread struct range *pushed;
static struct range *started[SLOTS];

static struct message narrow(const char *text) { return (struct message){text ? text : "", text ? strlen(text) : 0, UTF_8}; }

static struct message wide(const wchar_t *text) {
    return text ? (struct message){text, wcslen(text) * sizeof *text, UTF_32} : narrow(NULL);
}

static struct message message_of(const struct KS_nvtxEventAttributes_t *attributes) {
    const void *message = attributes ? attributes->message : NULL;
    switch (message ? attributes->messageType : 0) {
    case KS_NVTX_MESSAGE_TYPE_ASCII: return narrow(message);
    case KS_NVTX_MESSAGE_TYPE_UNICODE: return wide(message);
    case KS_NVTX_MESSAGE_TYPE_REGISTERED: return ((const struct range *)message)->name;
    default: return narrow(NULL);
    }
}

static struct range *begin(const void *domain, struct message name) {
    struct range *range = malloc(sizeof *range + name.bytes);
    if (!range) return NULL;
    *range = (struct range){.domain = domain, .start = ks_now(), .thread = ks_thread(), .name = name};
    range->name.data = memcpy(range->copy, name.data, name.bytes);
    return range;
}

static void end(struct range *range) {
    int64_t now = ks_now();
    if (ks_has_spool() && (ks_in_window(now) || ks_in_window(range->start))) {
        int64_t name = ks_text(range->name.data, range->name.bytes, range->name.encoding);
        ks_write_event(&(struct host_event){RANGE, name, range->thread, range->start, now, UNKNOWN_STACK, 0, 0});
    }
    free(range);
}

static int push(const void *domain, struct message name) {
    struct range *range = begin(domain, name);
    if (range) range->outer = pushed, pushed = range;
    return NO_DEPTH;
}

/* Each domain has its own stack. */
static int domain_pop(const void *domain) {
    struct range **link = &pushed;
    while (*link && (*link)->domain != domain) link = &(*link)->outer;
    struct range *range = *link;
    if (range) *link = range->outer, end(range);
    return NO_DEPTH;
}

static uint64_t start(struct message name) {
    static uint64_t last_id;
    struct range *range = begin(NULL, name);
    for (int tries = 0; range && tries < SLOTS; tries++) {
        struct range *none = NULL;
        uint64_t id = range->id = __atomic_add_fetch(&last_id, 1, __ATOMIC_RELAXED);
        if (__atomic_compare_exchange_n(&started[id % SLOTS], &none, range, 0, __ATOMIC_RELEASE, __ATOMIC_RELAXED)) return id;
    }
    free(range);
    return 0;
}

/* An id that is not open, or no longer, is ignored. */
static void end_by_id(uint64_t id) {
    struct range *range = __atomic_exchange_n(&started[id % SLOTS], NULL, __ATOMIC_ACQUIRE);
    if (range && range->id == id) end(range);
    else if (range) __atomic_store_n(&started[id % SLOTS], range, __ATOMIC_RELEASE);
}

static int push_a(const char *text) { return push(NULL, narrow(text)); }
static int push_w(const wchar_t *text) { return push(NULL, wide(text)); }
static int push_ex(const void *attributes) { return push(NULL, message_of(attributes)); }
static int domain_push(const void *domain, const void *attributes) { return push(domain, message_of(attributes)); }
static int pop(void) { return domain_pop(NULL); }
static uint64_t start_a(const char *text) { return start(narrow(text)); }
static uint64_t start_w(const wchar_t *text) { return start(wide(text)); }
static uint64_t start_ex(const void *attributes) { return start(message_of(attributes)); }
static uint64_t domain_start(const void *domain, const void *attributes) { return (void)domain, start_ex(attributes); }
static void domain_end(const void *domain, uint64_t id) { (void)domain, end_by_id(id); }
/* A registered string's handle is a range that never ends. */
static void *register_a(const void *domain, const char *text) { return begin(domain, narrow(text)); }
static void *register_w(const void *domain, const wchar_t *text) { return begin(domain, wide(text)); }

/* Each library has its own copy of NVTX, and those that name one domain must get one handle. */
static void *domain_named(struct message name) {
    uintptr_t hash = 5381;
    for (size_t i = 0; i < name.bytes; i++) hash = hash * 33 + ((const unsigned char *)name.data)[i];
    return (void *)(hash | 1);
}
static void *domain_a(const char *text) { return domain_named(narrow(text)); }
static void *domain_w(const wchar_t *text) { return domain_named(wide(text)); }

/* Each copy of NVTX calls this once, because NVTX_INJECTION64_PATH names this library. */
EXPORT int InitializeInjectionNvtx2(const struct KS_NvtxExportTableCallbacks *(*export_table)(uint32_t)) {
#define CORE(name, function) {KS_NVTX_CB_MODULE_CORE, KS_NVTX_CBID_CORE_##name, function}
#define DOMAIN(name, function) {KS_NVTX_CB_MODULE_CORE2, KS_NVTX_CBID_CORE2_Domain##name, function}
    static const struct {
        int module;
        unsigned id;
        void *function;
    } ours[] = {
        CORE(RangePushA, push_a), CORE(RangePushW, push_w), CORE(RangePushEx, push_ex), CORE(RangePop, pop),
        CORE(RangeStartA, start_a), CORE(RangeStartW, start_w), CORE(RangeStartEx, start_ex), CORE(RangeEnd, end_by_id),
        DOMAIN(RangePushEx, domain_push), DOMAIN(RangePop, domain_pop),
        DOMAIN(RangeStartEx, domain_start), DOMAIN(RangeEnd, domain_end),
        DOMAIN(RegisterStringA, register_a), DOMAIN(RegisterStringW, register_w),
        DOMAIN(CreateA, domain_a), DOMAIN(CreateW, domain_w),
    };
    const struct KS_NvtxExportTableCallbacks *callbacks = export_table(KS_NVTX_ETID_CALLBACKS);
    for (size_t i = 0; callbacks && i < sizeof ours / sizeof *ours; i++) {
        void ***table;
        unsigned size;
        if (callbacks->GetModuleFunctionTable(ours[i].module, &table, &size) && ours[i].id < size && table[ours[i].id])
            *table[ours[i].id] = ours[i].function;
    }
    return 1;
}
