/* Times the driver's calls that launch, copy, allocate or wait. Notes, for each launch and each graph node, the GEMM
 * call that made it and the module that it runs.
 *
 * A dispatch finds its launch by correlation id, or its node by node id. Modules are numbered as they load;
 * a kernel's code lies in the newest module up to the noted number that defines its name.
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "agent.h"

#define DRIVER(name) KS_CUPTI_DRIVER_TRACE_CBID_##name

/* Well past the last callback id of CUDA 13. */
#define MAX_CALLBACKS 1536

static int stopped;
/* By callback id: the text of a call's name, where we time it. */
static int64_t timed[MAX_CALLBACKS];
static int64_t module_count;
/* Both by handle: the module's number for a CUmodule, and for a kernel that of the newest it can be in. */
static struct map modules, functions;

static __thread struct {
    int64_t call, gemm; /* 0 outside a GEMM call */
    int64_t loaded;     /* the module that the current driver call has loaded */
    int launching;
    uint64_t node; /* the graph node that the current launch was captured as */
    int64_t entered, call_count;
} this_thread;

int64_t ks_call_count(void) { return this_thread.call_count; }

void call_begins(const struct key *key) {
    static struct map gemms;
    static int64_t call_count;
    int is_new;
    this_thread.call = __atomic_add_fetch(&call_count, 1, __ATOMIC_RELAXED);
    this_thread.gemm = intern(&gemms, key, sizeof *key, &is_new);
    if (!is_new || stopped) return;
    char text[sizeof *key * 3], *end = text;
    for (const int64_t *word = (const int64_t *)key; word < (const int64_t *)(key + 1); word++)
        end += sprintf(end, "\t%lld", (long long)*word);
    spool_event("gemm\t%lld%s", (long long)this_thread.gemm, text);
    if (this_thread.gemm == 1) describe_libraries();
}

void call_ends(void) { this_thread.call = this_thread.gemm = 0; }

void stop_launches(void) { stopped = 1; }

static void raise_to(uint32_t *most, uint32_t value) {
    uint32_t known = *most;
    while (known < value && !__atomic_compare_exchange_n(most, &known, value, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {}
}

static void launched(uint32_t correlation, const void *function) {
    int64_t module = (int64_t)map_get(&functions, (uintptr_t)function);
    if (!module) map_set(&functions, (uintptr_t)function, (uint64_t)(module = module_count));
    if (this_thread.node) {
        int64_t row[] = {(int64_t)this_thread.node, 0, this_thread.call, this_thread.gemm, module, correlation};
        spool_row(NODES, row, sizeof row);
    } else if (ks_in_window(this_thread.entered)) {
        if (window.closes_ns) raise_to(&window.last_launch, correlation);
        int64_t row[] = {correlation, !function, this_thread.call, this_thread.gemm, module};
        spool_row(LAUNCHES, row, sizeof row);
    }
}

/* A captured call is kept outside the window too, since its replays may lie inside. */
static void add_call(int64_t name, uint32_t correlation) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    int in_window = ks_in_window(this_thread.entered);
    if (in_window && (window.opens_ns || window.closes_ns)) {
        __atomic_compare_exchange_n(&window.first_call, &(uint32_t){0}, correlation, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
        raise_to(&window.last_call, correlation);
    }
    if (in_window || this_thread.node) {
        int64_t now = ks_now();
        ks_write_event(&(struct host_event){API_CALL, name, ks_thread(), this_thread.entered, now, ks_stack(), correlation, 0});
        this_thread.call_count++;
    }
    pthread_once(&once, describe_devices);
}

static void driver_called(uint32_t id, const struct KS_CUpti_CallbackData *call) {
    if ((this_thread.launching = call->callbackSite == KS_CUPTI_API_ENTER)) {
        this_thread.node = 0;
        this_thread.loaded = 0;
        this_thread.entered = ks_now();
        return;
    }
    if (id < MAX_CALLBACKS && timed[id]) add_call(timed[id], call->correlationId);
    if (*(const int *)call->functionReturnValue) return;
    /* The parameters that we need are all pointers, and come first. */
    void *const *parameters = call->functionParams;
    switch (id) {
    case DRIVER(cuModuleLoad):
    case DRIVER(cuModuleLoadData):
    case DRIVER(cuModuleLoadDataEx):
    case DRIVER(cuModuleLoadFatBinary):
        map_set(&modules, *(uintptr_t *)parameters[0], (uint64_t)this_thread.loaded);
        break;
    case DRIVER(cuModuleGetFunction):
        if (this_thread.loaded) map_set(&modules, (uintptr_t)parameters[1], (uint64_t)this_thread.loaded);
        map_set(&functions, *(uintptr_t *)parameters[0], map_get(&modules, (uintptr_t)parameters[1]));
        break;
    case DRIVER(cuGraphLaunch):
    case DRIVER(cuGraphLaunch_ptsz): launched(call->correlationId, NULL); break;
    case DRIVER(cuLaunchKernelEx):
    case DRIVER(cuLaunchKernelEx_ptsz): launched(call->correlationId, parameters[1]); break;
    case DRIVER(cuLaunchKernel):
    case DRIVER(cuLaunchKernel_ptsz):
    case DRIVER(cuLaunchCooperativeKernel):
    case DRIVER(cuLaunchCooperativeKernel_ptsz): launched(call->correlationId, parameters[0]);
    }
}

static void resource_changed(uint32_t id, const void *descriptor) {
    if (id == KS_CUPTI_CBID_RESOURCE_MODULE_LOADED) {
        const struct KS_CUpti_ModuleResourceData *module = descriptor;
        this_thread.loaded = __atomic_add_fetch(&module_count, 1, __ATOMIC_RELAXED);
        if (module->pCubin && !getenv("KERNELSCOPE_NO_CODE")) spool_module(this_thread.loaded, module->pCubin, module->cubinSize);
        return;
    }
    const struct KS_CUpti_GraphData *graph = descriptor;
    uint64_t node = 0, original = 0;
    if (cupti.cuptiGetGraphNodeId(graph->node, &node)) return;
    if (id == KS_CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED) {
        if (this_thread.launching) this_thread.node = node;
    } else if (!cupti.cuptiGetGraphNodeId(graph->originalNode, &original) && node != original) {
        /* Instantiating a graph clones its nodes, and dispatches carry the clones' ids. */
        int64_t row[] = {(int64_t)node, (int64_t)original, 0, 0, 0, 0};
        spool_row(NODES, row, sizeof row);
    }
}

static void callback(void *unused, int domain, uint32_t id, const void *data) {
    (void)unused;
    if (stopped) return;
    if (domain == KS_CUPTI_CB_DOMAIN_DRIVER_API) driver_called(id, data);
    else resource_changed(id, ((const struct KS_CUpti_ResourceData *)data)->resourceDescriptor);
}

/* By name, so that the variants of a later CUDA are among them. */
static int is_timed(const char *name) {
    static const char *const parts[] = {
        "cuLaunchKernel", "cuLaunchCooperativeKernel", "cuGraphLaunch", "cuMemcpy", "cuMemset", "Synchronize",
        "cuMemAlloc", "cuMemFree", "cuMemHostAlloc", "cuMemHostRegister",
    };
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++)
        if (strstr(name, parts[i])) return 1;
    return 0;
}

static void time_calls(void *subscriber) {
    for (uint32_t id = 1; id < MAX_CALLBACKS; id++) {
        const char *name = NULL;
        if (cupti.cuptiGetCallbackName(KS_CUPTI_CB_DOMAIN_DRIVER_API, id, &name) || !name || !is_timed(name)) continue;
        /* Without the suffixes `_v2` and `_ptsz`. */
        timed[id] = ks_text(name, strcspn(name, "_"), UTF_8);
        cupti.cuptiEnableCallback(1, subscriber, KS_CUPTI_CB_DOMAIN_DRIVER_API, id);
    }
}

int subscribe(void) {
    static const uint32_t driver_calls[] = {
        DRIVER(cuModuleLoad), DRIVER(cuModuleLoadData), DRIVER(cuModuleLoadDataEx), DRIVER(cuModuleLoadFatBinary),
        DRIVER(cuModuleGetFunction),
    };
    static const uint32_t resources[] = {
        KS_CUPTI_CBID_RESOURCE_MODULE_LOADED,
        KS_CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED,
        KS_CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED,
    };
    void *subscriber;
    int result = cupti.cuptiSubscribe(&subscriber, callback, NULL);
    for (size_t i = 0; i < sizeof driver_calls / sizeof *driver_calls && !result; i++)
        result = cupti.cuptiEnableCallback(1, subscriber, KS_CUPTI_CB_DOMAIN_DRIVER_API, driver_calls[i]);
    for (size_t i = 0; i < sizeof resources / sizeof *resources && !result; i++)
        result = cupti.cuptiEnableCallback(1, subscriber, KS_CUPTI_CB_DOMAIN_RESOURCE, resources[i]);
    if (!result) time_calls(subscriber);
    return result;
}
