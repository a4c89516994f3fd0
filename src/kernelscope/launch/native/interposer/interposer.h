/* The interposer sees each GEMM call, tells the agent, and runs a tuned plan in its place if one matches. */
#pragma once
#include "../driver.h"
#include "../key.h"

/* ---- blas.c: one major version of cuBLAS, as the program loaded it */

#define BLAS_FUNCTIONS(X)                  \
    X(cublasGetMathMode, void *, int *)    \
    X(cublasGetPointerMode_v2, void *, int *) \
    X(cublasGetSmCountTarget, void *, int *)  \
    X(cublasGetStream_v2, void *, void **)
#define LT_FUNCTIONS(X)                                                                               \
    X(cublasLtMatmul, void *, void *, const void *, const void *, void *, const void *, void *,       \
      const void *, const void *, void *, void *, void *, const void *, void *, size_t, void *)       \
    X(cublasLtMatmulDescCreate, void **, int, int)                                                    \
    X(cublasLtMatmulDescDestroy, void *)                                                              \
    X(cublasLtMatmulDescGetAttribute, void *, int, void *, size_t, size_t *)                          \
    X(cublasLtMatmulDescSetAttribute, void *, int, const void *, size_t)                              \
    X(cublasLtMatrixLayoutCreate, void **, int, uint64_t, uint64_t, int64_t)                          \
    X(cublasLtMatrixLayoutDestroy, void *)                                                            \
    X(cublasLtMatrixLayoutGetAttribute, void *, int, void *, size_t, size_t *)                        \
    X(cublasLtMatrixLayoutSetAttribute, void *, int, const void *, size_t)

struct blas {
    BLAS_FUNCTIONS(DECLARE_FUNCTION)
    LT_FUNCTIONS(DECLARE_FUNCTION)
    int64_t version;
};

/* NULL where a function is missing. A program may load cuBLASLt alone: `with_cublas` asks for both. */
const struct blas *blas(int major, int with_cublas);
void remember_workspace(void *handle, void *workspace, size_t bytes);
size_t recall_workspace(void *handle, char **workspace);

/* ---- describe.c: from a call to its key, and from a key to cuBLASLt's descriptors */

/* What a plan runs on. gemm/cuda/executor.py mirrors this. */
struct operands {
    void *handle, *stream;
    char *pointer[OPERANDS];
    const void *scale_a, *scale_b, *alpha, *beta;
    char *workspace;
};

struct call {
    struct key key;
    uint64_t read; /* a bit for each word of the key that is final. The others hold only what the arguments say. */
    struct operands operands;
    int major;
    void *operation, *layout[4]; /* of a direct cuBLASLt call */
    const struct blas *blas;
    int observed, status;
    struct winner *on_trial; /* --verify ran this winner into `trial` */
    char *trial;
};

struct descriptors {
    void *operation, *layout[4];
};

/* Asks cuBLAS for no more than this word needs, and only once. */
int64_t key_word(struct call *, size_t word);
/* Reads the words that are left, and with them the rest of the operands. */
void complete_key(struct call *);
float scalar(int64_t compute, const void *);
int make_descriptors(const struct blas *, const struct key *, const struct operands *, struct descriptors *);
void free_descriptors(const struct blas *, struct descriptors *);

/* ---- plan.c: the table of winners, which gemm/cuda/wire.py writes */

enum base { SCRATCH = OPERANDS, LITERAL, ALPHA, BETA, COLUMNS };
enum winner_state { UNCHECKED, VERIFIED, DIFFERED, FAILED };
enum { MAX_ARGUMENTS = 20, MAX_MAPS = 65, MAX_DEVICES = 64 };

struct tensor_map {
    int64_t start[2], columns[2]; /* like a step's arguments */
    int64_t rows, items, pitch, stride, box_columns;
};

/* A cuBLASLt call (arguments: A, B, C, D, bias, workspace) or, with a `code_offset`, a kernel's launch. */
struct step {
    struct key key;
    uint64_t algo[8];
    int64_t code_offset, code_id, grid[3], threads, shared_bytes, overlaps, maps_offset, map_count;
    int64_t argument_count, arguments[MAX_ARGUMENTS][2];
    char name[64];
};

struct winner {
    struct key key;
    int64_t least_n; /* 0, or it serves any n from this up to its key's */
    int64_t reach;   /* the least n that this winner or a later one of its m serves */
    uint64_t telling; /* a bit for each word of the key in which a call has differed */
    int64_t scratch_bytes, steps_offset, step_count, number;
    int64_t state, rerouted, declined; /* all of the program's processes write these */
};

struct table {
    int64_t magic, verify, library_version, sm_count, winner_count;
    int64_t calls, mismatched;
    char gpu[128];
    struct winner winners[]; /* sorted by m, then n */
};

/* Returns 0, or a cuBLAS status. After a failure, `*wrote` tells whether D may have changed. */
int run_plan(const struct blas *, const struct table *, const struct winner *, const struct operands *,
             int64_t n, char *scratch, int *wrote);

/* ---- scratch.c */

struct capture {
    int active;
    uint64_t id;
    void *graph;
};

char *borrow_scratch(size_t bytes, void *stream, const struct capture *);
void return_scratch(char *, void *stream, const struct capture *);

/* ---- verify.c */

/* Copies D to new memory of the same alignment, or returns NULL. */
char *clone_output(const struct call *);
void free_clone(char *);
/* VERIFIED, DIFFERED, or UNCHECKED where the results could not be read. */
enum winner_state compare_outputs(const struct call *, const char *clone);

/* ---- route.c */

extern const struct observer *observer;
/* Tells whether a winner has served the call. If not, the caller makes the real one. */
int begin_call(struct call *);
int end_call(struct call *);
