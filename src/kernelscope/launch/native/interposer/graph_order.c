/* The order of the nodes in a graph that is being captured. */
#include "interposer.h"

enum { MAX_VISITED = 2048, MAX_DEPENDENCIES = 64 };

struct capture_tail tail_of(void *stream) {
    struct capture_tail tail = {0};
    int status = 0;
    void **nodes = NULL;
    size_t count = 0;
    if (driver()->cuStreamGetCaptureInfo_v2(stream, &status, &tail.capture, NULL, &nodes, &count) || !status)
        return (struct capture_tail){0};
    tail.node = count == 1 ? nodes[0] : NULL;
    return tail;
}

/* A breadth-first search from the stream's tail towards the roots. */
int stream_follows(void *stream, void *node) {
    const struct driver *cu = driver();
    void *queue[MAX_VISITED], *parents[MAX_DEPENDENCIES], **found = NULL;
    uint64_t edge_data[MAX_DEPENDENCIES];
    size_t count = 0, queued = 0;
    if (cu->cuStreamGetCaptureInfo_v2(stream, &(int){0}, NULL, NULL, &found, &count)) return 0;
    for (size_t next = 0;; next++) {
        for (size_t i = 0; i < count; i++) {
            if (found[i] == node) return 1;
            size_t seen = 0;
            while (seen < queued && queue[seen] != found[i]) seen++;
            if (seen == queued && queued < MAX_VISITED) queue[queued++] = found[i];
        }
        if (next == queued) return 0;
        found = parents;
        count = MAX_DEPENDENCIES;
        /* The first version fails on a PDL edge. A driver without the second has no such edges. */
        if (cu->cuGraphNodeGetDependencies_v2 ? cu->cuGraphNodeGetDependencies_v2(queue[next], parents, edge_data, &count)
                                              : cu->cuGraphNodeGetDependencies(queue[next], parents, &count))
            return 0;
        if (count > MAX_DEPENDENCIES) count = MAX_DEPENDENCIES;
    }
}
