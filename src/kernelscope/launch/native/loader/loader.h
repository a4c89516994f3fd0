/* The loader swaps cubins as the program loads them, and gives CUDA graphs programmatic dependent launch (PDL). */
#pragma once
#include "loader_abi.h"

#define EXPORT __attribute__((visibility("default")))
#define COUNT(counter, n) __atomic_add_fetch(&(counter), (int64_t)(n), __ATOMIC_RELAXED)

/* lookups.c. CU(name) is the driver's own function. Where the driver lacks it, a call fails. */

#define DECLARE_CALLED(name, ...) typedef int name##_type(__VA_ARGS__);
#define DECLARE_REPLACED(name, since, until, ...) DECLARE_CALLED(name, __VA_ARGS__) EXPORT name##_type name;
#define NUMBER_OF(name, ...) name##_number,
CALLED_FUNCTIONS(DECLARE_CALLED)
REPLACED_FUNCTIONS(DECLARE_REPLACED)
enum function { REPLACED_FUNCTIONS(NUMBER_OF) CALLED_FUNCTIONS(NUMBER_OF) FUNCTIONS };

void *driver_function(enum function number);
#define CU(name) ((name##_type *)driver_function(name##_number))

/* images.c. speedups/swaps.py writes a table, and all the program's processes map it and count in it. A member
 * `..._at` is an offset from the table's start. */

struct swap_kernel {
    int64_t name_at, launched;
};

/* `edited_at` is 0 for a cubin that stays as it is. `refusal` is the driver's error, or one of those below. */
struct swap {
    int64_t original_at, original_size, edited_at, sm, is_specific, kernels_at, kernel_count;
    int64_t loads, refusal;
};
enum { OTHER_TARGET = -1, NO_DECOMPRESSOR = -2, NVIDIA_LIBRARY = -3 };

struct swap_table {
    int64_t swap_count;
    int64_t graphs, edges, converted, uncovered, refused_updates;
    struct swap swaps[];
};

/* What a kernel does about PDL. A PATCHED one waits, and then triggers earlier than the program expects. */
enum kind { UNKNOWN, WAITS, PATCHED };

struct match {
    struct swap_table *table;
    struct swap *swap;
    /* What to load in place of the program's image, or NULL. */
    const void *edited;
};

/* Each is NULL unless it is in use. */
struct swap_table *edit_table(void);
struct swap_table *pdl_table(void);
struct match match_image(const void *image, const void *caller);
struct match match_file(const char *path, const void *caller);

/* kernels.c */

struct identity {
    enum kind kind;
    /* Where to note a launch of an edited kernel, else NULL. */
    int64_t *launched;
};

/* Takes up the kernels of a module or library that was just loaded. Gives the driver's error. */
int adopt(struct match match, void *owner, int is_library);
void disown(void *owner);
/* Takes a CUfunction of the current context, or a CUkernel. */
struct identity identify(void *function);
/* Whether a PATCHED kernel has been loaded. */
int has_triggers(void);
void note_launch(void *function, void *stream);
int is_capturing(void *stream);

/* graph.c. A graph as we read it, with the nodes and edges of its child graphs. */

struct node {
    void *handle;
    struct identity is;
    int ins, outs;
    /* is_plain: a kernel that may stand at an edge of ours. is_foreign: of another context, so we cannot identify it. */
    char is_plain, is_foreign;
    /* is_pinned: an update must keep its kind. awaits, is_awaited: it is the target, or the source, of an edge of ours. */
    char is_pinned, awaits, is_awaited;
    char has_own_pdl;
};

struct edge {
    void *graph;
    size_t from, to;
    /* As the program made it, as we want it, and as it is now. */
    struct KS_CUgraphEdgeData given, wanted, now;
    /* Set once it was removed and could not be put back. */
    int error;
};

struct graph {
    struct node *nodes;
    struct edge *edges;
    size_t node_count, edge_count;
    /* Whether some of its nodes or edges could not be read. */
    int is_partial;
};

struct graph read_graph(void *handle);
void free_graph(struct graph *graph);

/* pdl.c */

/* Chooses the edges. With `like`, only those that are ours in that graph are converted. Gives how many are. */
size_t plan_edges(struct graph *graph, const struct graph *like);
/* Changes the driver's graph to what is wanted, or back. Gives an error only if an edge was lost. */
int rewire(struct graph *graph);
int restore(struct graph *graph);
/* Whether an exec that was made from `old` stays safe with the nodes of `new`. */
int may_replace(const struct graph *old, const struct graph *new);

/* digests.c */

struct digests *plan_digests(const struct graph *graph);
int launch_with_digests(struct digests *digests, cuGraphLaunch_type *launch, void *exec, void *stream);

/* A stream of a function `..._ptsz`, as the plain functions name it. */
#define PER_THREAD(stream) ((stream) ? (stream) : (void *)KS_CU_STREAM_PER_THREAD)
