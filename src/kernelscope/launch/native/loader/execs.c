/* The driver's executable graphs. The program's graph is rewired only while the driver reads it, so that the program
 * finds it, and its clones, as it made them. */
#include <pthread.h>
#include <stdlib.h>

#include "loader.h"

struct exec {
    struct exec *next;
    void *handle;
    /* As it was instantiated, with the kernels of the latest update. The program's handles name these nodes. */
    struct graph graph;
    struct digests *digests;
    int has_run;
};

/* Guards the list alone: as for the driver, an exec belongs to one thread at a time. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct exec *all;

static struct exec *find(void *handle, int take_out) {
    pthread_mutex_lock(&lock);
    struct exec **link = &all, *found;
    while ((found = *link) && found->handle != handle) link = &found->next;
    if (found && take_out) *link = found->next;
    pthread_mutex_unlock(&lock);
    return found;
}

static void forget(void *handle) {
    struct exec *exec = find(handle, 1);
    if (exec) free_graph(&exec->graph), free(exec->digests), free(exec);
}

/* No variant of the driver's two calls that read a graph has more arguments, and all pass theirs in integer registers. */
struct call {
    int (*function)(void *, void *, void *, void *, size_t);
    void *exec, *graph, *third, *fourth;
    size_t fifth;
};

static int call_rewired(struct call call, struct graph *graph) {
    int error = rewire(graph) ?: call.function(call.exec, call.graph, call.third, call.fourth, call.fifth);
    return restore(graph) ?: error;
}

static int instantiate(struct call call) {
    struct exec *exec = calloc(1, sizeof *exec);
    if (!exec) return KS_CUDA_ERROR_OUT_OF_MEMORY;
    struct graph *graph = &exec->graph;
    *graph = read_graph(call.graph);
    size_t planned = plan_edges(graph, NULL);
    int error = call_rewired(call, graph);
    if (error && planned) plan_edges(graph, &(struct graph){0}), error = call_rewired(call, graph);
    if (error) return free_graph(graph), free(exec), error;
    if (pdl_table()) {
        COUNT(pdl_table()->graphs, 1), COUNT(pdl_table()->edges, graph->edge_count);
        for (size_t i = 0; i < graph->node_count; i++) COUNT(pdl_table()->converted, graph->nodes[i].awaits);
    }
    exec->digests = plan_digests(graph);
    forget(exec->handle = *(void **)call.exec);
    pthread_mutex_lock(&lock);
    exec->next = all, all = exec;
    pthread_mutex_unlock(&lock);
    return 0;
}

#define CALL(name, ...) (struct call){driver_function(name##_number), __VA_ARGS__}

int cuGraphInstantiate(void **exec, void *graph, void *node, char *log, size_t size) {
    return instantiate(CALL(cuGraphInstantiate, exec, graph, node, log, size));
}

int cuGraphInstantiate_v2(void **exec, void *graph, void *node, char *log, size_t size) {
    return instantiate(CALL(cuGraphInstantiate_v2, exec, graph, node, log, size));
}

int cuGraphInstantiateWithFlags(void **exec, void *graph, unsigned long long flags) {
    return instantiate(CALL(cuGraphInstantiateWithFlags, exec, graph, (void *)(uintptr_t)flags, NULL, 0));
}

int cuGraphInstantiateWithParams(void **exec, void *graph, void *parameters) {
    return instantiate(CALL(cuGraphInstantiateWithParams, exec, graph, parameters, NULL, 0));
}

int cuGraphInstantiateWithParams_ptsz(void **exec, void *graph, void *parameters) {
    return instantiate(CALL(cuGraphInstantiateWithParams_ptsz, exec, graph, parameters, NULL, 0));
}

int cuGraphExecDestroy(void *exec) { return forget(exec), CU(cuGraphExecDestroy)(exec); }

/* An unsafe update fails as a changed topology does, after which a program instantiates the graph anew. */
static int update(struct call call, int *result, void **node) {
    struct exec *exec = find(call.exec, 0);
    if (!exec) return call.function(call.exec, call.graph, call.third, call.fourth, 0);
    struct graph graph = read_graph(call.graph);
    int error = KS_CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE;
    plan_edges(&graph, &exec->graph);
    if (may_replace(&exec->graph, &graph)) error = call_rewired(call, &graph);
    else {
        if (result) *result = KS_CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED;
        if (node) *node = NULL;
    }
    for (size_t i = 0; !error && i < graph.node_count && i < exec->graph.node_count; i++)
        exec->graph.nodes[i].is = graph.nodes[i].is, exec->has_run = 0;
    free_graph(&graph);
    return error;
}

int cuGraphExecUpdate(void *exec, void *graph, void **node, int *result) {
    return update(CALL(cuGraphExecUpdate, exec, graph, node, result, 0), result, node);
}

int cuGraphExecUpdate_v2(void *exec, void *graph, struct KS_CUgraphExecUpdateResultInfo *info) {
    if (info) info->errorFromNode = NULL;
    return update(CALL(cuGraphExecUpdate_v2, exec, graph, info, NULL, 0), info ? &info->result : NULL, info ? &info->errorNode : NULL);
}

static struct node *node_of(struct exec *exec, void *handle) {
    for (size_t i = 0; exec && i < exec->graph.node_count; i++)
        if (exec->graph.nodes[i].handle == handle) return &exec->graph.nodes[i];
    return NULL;
}

/* An exec's edges cannot change any more, so the choice is between an error and a race. */
static int refuse(void) { return COUNT(pdl_table()->refused_updates, 1), KS_CUDA_ERROR_NOT_SUPPORTED; }

static int set_kernel(enum function setter, void *handle, void *node_handle, void *parameters, void *function) {
    struct exec *exec = find(handle, 0);
    struct node *node = function ? node_of(exec, node_handle) : NULL;
    struct identity is = node ? identify(function) : (struct identity){0};
    if (node && node->is_pinned && is.kind != node->is.kind) return refuse();
    int error = ((int (*)(void *, void *, void *))driver_function(setter))(handle, node_handle, parameters);
    if (node && !error) node->is = is, exec->has_run = 0;
    return error;
}

int cuGraphExecKernelNodeSetParams(void *exec, void *node, void **parameters) {
    return set_kernel(cuGraphExecKernelNodeSetParams_number, exec, node, parameters, parameters ? *parameters : NULL);
}

int cuGraphExecKernelNodeSetParams_v2(void *exec, void *node, struct KS_CUDA_KERNEL_NODE_PARAMS *parameters) {
    void *function = parameters ? parameters->func ?: parameters->kern : NULL;
    return set_kernel(cuGraphExecKernelNodeSetParams_v2_number, exec, node, parameters, function);
}

int cuGraphExecNodeSetParams(void *exec, void *node, struct KS_CUgraphNodeParams *parameters) {
    int is_kernel = parameters && parameters->type == KS_CU_GRAPH_NODE_TYPE_KERNEL;
    void *function = is_kernel ? parameters->kernel.func ?: parameters->kernel.kern : NULL;
    return set_kernel(cuGraphExecNodeSetParams_number, exec, node, parameters, function);
}

/* A disabled node does not wait, and so would not pass the order on to its successor. */
int cuGraphNodeSetEnabled(void *exec, void *handle, unsigned is_enabled) {
    struct node *node = is_enabled ? NULL : node_of(find(exec, 0), handle);
    return node && (node->awaits || node->is_awaited) ? refuse() : CU(cuGraphNodeSetEnabled)(exec, handle, is_enabled);
}

static int launch(cuGraphLaunch_type *function, void *handle, void *stream) {
    struct exec *exec = find(handle, 0);
    int error = exec && exec->digests ? launch_with_digests(exec->digests, function, handle, stream) : function(handle, stream);
    if (error || !exec || exec->has_run) return error;
    exec->has_run = 1;
    for (size_t i = 0; i < exec->graph.node_count; i++)
        if (exec->graph.nodes[i].is.launched) *exec->graph.nodes[i].is.launched = 1;
    return 0;
}

int cuGraphLaunch(void *exec, void *stream) { return launch(CU(cuGraphLaunch), exec, stream); }

int cuGraphLaunch_ptsz(void *exec, void *stream) { return launch(CU(cuGraphLaunch_ptsz), exec, PER_THREAD(stream)); }
