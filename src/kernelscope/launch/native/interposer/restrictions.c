/* Tells whether a program restricts cuBLAS's choice of algorithm, as it does to get batch invariance.
 *
 * A winner sums in another order than cuBLAS, and in another for each n, so such calls are never rerouted.
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "interposer.h"

/* PyTorch gives at least this much unless it is told to. A smaller workspace is the usual way to forbid split-K. */
#define MIN_UNRESTRICTED_WORKSPACE (1 << 20)

enum { SLOTS = 1 << 18, PROBES = 32, RESTRICTED = 1 };

/* Hashes of each algorithm that the heuristic gave, with its m, n and k. The lowest bit marks a restricted query.
 * An entry with n = 0 says that the program has pinned the algorithm across batch sizes. */
static uint64_t suggested[SLOTS];
static int invariance_asked, default_workspace_is_small;

/* Programs set these before they start cuBLAS, often from within, so they are read at the first call. */
static void read_environment(void) {
    const char *flags = getenv("CUBLAS_BATCH_INVARIANCE_FLAGS"), *pools = getenv("CUBLAS_WORKSPACE_CONFIG");
    invariance_asked = flags && *flags && strcmp(flags, "0");
    /* The form is :KiB:count, repeated. */
    unsigned long kib, count;
    int length, stated = 0, large = 0;
    for (; pools && sscanf(pools, ":%lu:%lu%n", &kib, &count, &length) == 2; pools += length) {
        stated = 1;
        large |= count && kib >= MIN_UNRESTRICTED_WORKSPACE >> 10;
    }
    default_workspace_is_small = stated && !large;
}

static uint64_t hash_algo(const void *algo, struct call *call, int64_t n) {
    uint64_t words[11] = {[8] = (uint64_t)KEY(m), (uint64_t)n, (uint64_t)KEY(k)}, hash = 0;
    memcpy(words, algo, 8 * sizeof *words);
    for (int i = 0; i < 11; i++) {
        hash = (hash ^ words[i]) * UINT64_C(0x9e3779b97f4a7c15);
        hash ^= hash >> 29;
    }
    return (hash | 2) & ~(uint64_t)RESTRICTED;
}

/* NULL if the algorithm is not there and, with `add`, finds no room. */
static uint64_t *find_slot(const void *algo, struct call *call, int64_t n, int add) {
    uint64_t hash = hash_algo(algo, call, n);
    for (uint64_t i = 0; i < PROBES; i++) {
        uint64_t *slot = &suggested[((hash >> 32) + i) % SLOTS], held = LOAD(*slot);
        if (!held && !add) return NULL;
        if (!held && __atomic_compare_exchange_n(slot, &held, hash, 0, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE)) return slot;
        if ((held & ~(uint64_t)RESTRICTED) == hash) return slot;
    }
    return NULL;
}

static int preference_restricts(struct blas *lt, void *preference) {
    uint64_t workspace = 0;
    uint32_t schemes = 0;
    size_t written;
    int (*get)(void *, int, void *, size_t, size_t *) = lt->cublasLtMatmulPreferenceGetAttribute;
    get(preference, KS_CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &workspace, sizeof workspace, &written);
    get(preference, KS_CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, &schemes, sizeof schemes, &written);
    /* Winners that split k reduce in the compute type, so a mask that allows only that still allows them. */
    return workspace < MIN_UNRESTRICTED_WORKSPACE || !(schemes & KS_CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE) ||
           has_unknown_setting(lt, PREFERENCE_DESCRIPTOR, preference);
}

void note_heuristic_results(struct call *call, void *preference, const struct KS_cublasLtMatmulHeuristicResult_t *results,
                            int count) {
    int restricted = !preference || preference_restricts(call->blas, preference);
    for (int i = 0; i < count; i++) {
        uint64_t *slot = find_slot(results[i].algo, call, KEY(n), 1);
        /* The mark stays, because the program may keep the algorithm and use it at any later time. */
        if (slot && restricted) __atomic_fetch_or(slot, RESTRICTED, __ATOMIC_RELEASE);
    }
}

int is_algo_restricted(struct call *call) {
    const void *algo = call->algo;
    int64_t workspace = call->workspace;
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_environment);
    if (invariance_asked) return 1;
    if (!algo) return workspace == DEFAULT_WORKSPACE ? default_workspace_is_small : workspace < MIN_UNRESTRICTED_WORKSPACE;
    /* An algorithm that the heuristic never gave for this size is the program's own choice, at its other n too. */
    const uint64_t *slot = find_slot(algo, call, KEY(n), 0);
    if (!slot) find_slot(algo, call, 0, 1);
    return !slot || LOAD(*slot) & RESTRICTED || find_slot(algo, call, 0, 0);
}
