/* Reads a graph's nodes and edges from the driver. */
#include <stdlib.h>

#include "loader.h"

static int has_attribute(void *node, int id) {
    _Alignas(8) int value[16] = {0};
    return !CU(cuGraphKernelNodeGetAttribute)(node, id, value) && value[0];
}

static void read_kernel(struct node *node, int *is_updatable) {
    struct KS_CUDA_KERNEL_NODE_PARAMS parameters = {0};
    void *context = NULL;
    if (CU(cuGraphKernelNodeGetParams_v2)(node->handle, &parameters)) {
        node->is_foreign = 1;
        return;
    }
    node->is = identify(parameters.func ?: parameters.kern);
    if (!pdl_table()) return;
    CU(cuCtxGetCurrent)(&context);
    node->is_foreign = !node->is.kind && parameters.ctx && parameters.ctx != context;
    node->is_plain = !node->is_foreign && !has_attribute(node->handle, KS_CU_LAUNCH_ATTRIBUTE_COOPERATIVE);
    *is_updatable |= has_attribute(node->handle, KS_CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE);
}

struct place {
    void *handle;
    size_t index;
};

static int by_handle(const void *a, const void *b) {
    uintptr_t x = (uintptr_t)((const struct place *)a)->handle, y = (uintptr_t)((const struct place *)b)->handle;
    return (x > y) - (x < y);
}

/* Whether the edges between the `count` nodes from `first` on were read. */
static int read_edges(struct graph *graph, void *handle, size_t first, size_t count) {
    size_t room = count, found = room;
    void **ends = NULL;
    struct KS_CUgraphEdgeData *data = NULL;
    int is_read = 1;
    /* A query for the count alone passes no edge data, which the driver may refuse as lossy. */
    while (is_read && found >= room) {
        free(ends), free(data), found = room *= 2;
        ends = calloc(2 * room, sizeof *ends), data = calloc(room, sizeof *data);
        is_read = ends && data && !CU(cuGraphGetEdges_v2)(handle, ends, ends + room, data, &found);
    }
    struct place *places = calloc(count, sizeof *places);
    struct edge *edges = is_read ? realloc(graph->edges, (graph->edge_count + found + 1) * sizeof *edges) : NULL;
    if (edges) graph->edges = edges;
    if ((is_read = places && edges)) {
        for (size_t i = 0; i < count; i++) places[i] = (struct place){graph->nodes[first + i].handle, first + i};
        qsort(places, count, sizeof *places, by_handle);
    }
    for (size_t i = 0; is_read && i < found; i++) {
        struct place *from = bsearch(&(struct place){ends[i], 0}, places, count, sizeof *places, by_handle);
        struct place *to = bsearch(&(struct place){ends[room + i], 0}, places, count, sizeof *places, by_handle);
        if (!(is_read = from && to)) break;
        edges[graph->edge_count++] = (struct edge){handle, from->index, to->index, data[i], data[i], data[i], 0};
        graph->nodes[from->index].outs++, graph->nodes[to->index].ins++;
    }
    free(ends), free(data), free(places);
    return is_read;
}

static void append(struct graph *graph, void *handle, int is_child) {
    size_t first = graph->node_count, count = 0;
    int is_updatable = 0;
    graph->is_partial |= !!CU(cuGraphGetNodes)(handle, NULL, &count);
    if (!count) return;
    void **handles = calloc(count, sizeof *handles);
    struct node *nodes = realloc(graph->nodes, (first + count) * sizeof *nodes);
    if (nodes) graph->nodes = nodes;
    if (!handles || !nodes || CU(cuGraphGetNodes)(handle, handles, &count)) graph->is_partial = 1, count = 0;
    for (size_t i = 0; i < count; i++) nodes[graph->node_count++] = (struct node){.handle = handles[i]};
    if (count && pdl_table() && !read_edges(graph, handle, first, count)) graph->is_partial = 1;
    for (size_t i = 0; i < count; i++) {
        int type = -1;
        void *child = NULL;
        CU(cuGraphNodeGetType)(handles[i], &type);
        if (type == KS_CU_GRAPH_NODE_TYPE_KERNEL) read_kernel(&graph->nodes[first + i], &is_updatable);
        if (type == KS_CU_GRAPH_NODE_TYPE_GRAPH && !CU(cuGraphChildGraphNodeGetGraph)(handles[i], &child)) append(graph, child, 1);
        /* The driver has no query for the body of a conditional node. */
        graph->is_partial |= type < 0 || type == KS_CU_GRAPH_NODE_TYPE_CONDITIONAL || (type == KS_CU_GRAPH_NODE_TYPE_GRAPH && !child);
    }
    /* We would not see a child graph being replaced, or a kernel that disables a node. */
    for (size_t i = 0; i < count && (is_child || is_updatable); i++) graph->nodes[first + i].is_plain = 0;
    free(handles);
}

struct graph read_graph(void *handle) {
    struct graph graph = {0};
    append(&graph, handle, 0);
    return graph;
}

void free_graph(struct graph *graph) { free(graph->nodes), free(graph->edges); }
