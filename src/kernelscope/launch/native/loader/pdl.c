/* Chooses the edges of a graph that become programmatic, and changes them for as long as the driver reads the graph.
 *
 * An edge is safe where its target waits before its first access to memory: the wait ends once the source has ended
 * and its writes are visible. The source has waited for its own predecessor in turn, or never started before that ended.
 */
#include <string.h>

#include "loader.h"

static const struct KS_CUgraphEdgeData FULL = {0};
static const struct KS_CUgraphEdgeData PROGRAMMATIC = {
    .from_port = KS_CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC, .type = KS_CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};

static int is(struct KS_CUgraphEdgeData a, struct KS_CUgraphEdgeData b) { return !memcmp(&a, &b, sizeof a); }

/* Whether our early trigger would start a kernel that may read or write before it waits. */
static int uncovers(const struct graph *graph, const struct edge *edge, struct KS_CUgraphEdgeData data) {
    const struct node *from = &graph->nodes[edge->from], *to = &graph->nodes[edge->to];
    return has_triggers() && data.from_port == PROGRAMMATIC.from_port && (from->is.kind == PATCHED || from->is_foreign) &&
           !(to->is.kind && is(data, PROGRAMMATIC));
}

size_t plan_edges(struct graph *graph, const struct graph *like) {
    size_t converted = 0;
    for (struct node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
        node->is_pinned = node->awaits = node->is_awaited = node->has_own_pdl = 0;
    for (struct edge *edge = graph->edges; edge < graph->edges + graph->edge_count; edge++) {
        struct node *from = &graph->nodes[edge->from], *to = &graph->nodes[edge->to];
        edge->wanted = uncovers(graph, edge, edge->given) ? FULL : edge->given;
        if (is(edge->wanted, FULL)) continue;
        from->is_pinned = to->is_pinned = 1;
        if (!to->is.kind || !is(edge->wanted, PROGRAMMATIC)) from->has_own_pdl = to->has_own_pdl = 1;
    }
    for (struct edge *edge = graph->edges; edge < graph->edges + graph->edge_count && !graph->is_partial; edge++) {
        struct node *from = &graph->nodes[edge->from], *to = &graph->nodes[edge->to];
        if (like && !(edge->to < like->node_count && like->nodes[edge->to].awaits)) continue;
        /* Only links of a chain: to change one leaves the order of every node's edges, by which updates pair nodes. */
        if (!is(edge->given, FULL) || from->outs != 1 || to->ins != 1 || !from->is_plain || !to->is_plain) continue;
        if (!to->is.kind || from->has_own_pdl || to->has_own_pdl) continue;
        edge->wanted = PROGRAMMATIC;
        from->is_pinned = from->is_awaited = to->is_pinned = to->awaits = 1;
        converted++;
    }
    return converted;
}

/* An edge that the driver will not change, as in a graph with allocation nodes, stays as it is. */
static int set_edge(const struct graph *graph, struct edge *edge, struct KS_CUgraphEdgeData data) {
    void *from = graph->nodes[edge->from].handle, *to = graph->nodes[edge->to].handle;
    if (edge->error || is(edge->now, data) || CU(cuGraphRemoveDependencies_v2)(edge->graph, &from, &to, &edge->now, 1))
        return edge->error;
    if (!CU(cuGraphAddDependencies_v2)(edge->graph, &from, &to, &data, 1)) edge->now = data;
    else edge->error = CU(cuGraphAddDependencies_v2)(edge->graph, &from, &to, &edge->now, 1);
    return edge->error;
}

int rewire(struct graph *graph) {
    int error = 0, is_uncovered = graph->is_partial && has_triggers(), is_stuck = 0;
    /* The program's own edges first. Ours are safe only once those are as planned. */
    for (int ours = 0; ours < 2; ours++)
        for (struct edge *edge = graph->edges; edge < graph->edges + graph->edge_count; edge++) {
            if (is(edge->given, FULL) != ours) continue;
            if (!error && !is_stuck) error = set_edge(graph, edge, edge->wanted);
            if (is(edge->now, edge->wanted)) continue;
            if (ours) graph->nodes[edge->to].awaits = graph->nodes[edge->from].is_awaited = 0;
            else is_stuck = is_uncovered = 1;
        }
    if (is_uncovered) COUNT(pdl_table()->uncovered, 1);
    return error;
}

int restore(struct graph *graph) {
    int error = 0;
    for (struct edge *edge = graph->edges; edge < graph->edges + graph->edge_count; edge++)
        error = set_edge(graph, edge, edge->given) ?: error;
    return error;
}

int may_replace(const struct graph *old, const struct graph *new) {
    for (size_t i = 0; i < old->node_count; i++) {
        const struct node *was = &old->nodes[i], *now = i < new->node_count ? &new->nodes[i] : NULL;
        if (was->is_pinned && (!now || now->is.kind != was->is.kind || now->awaits != was->awaits)) return 0;
    }
    return 1;
}
