/* What the interposer and the agent share. gemm/cuda/wire.py mirrors `struct key`. */
#pragma once
#include <stddef.h>
#include <stdint.h>

#define EXPORT __attribute__((visibility("default")))

enum operand { A, B, C, D, BIAS, OPERANDS };

/* One GEMM problem, in cuBLAS's own enumerations. Calls match when all before `algo_restricted` is equal. */
struct key {
    int64_t m, n, k, batch, trans_a, trans_b;
    int64_t type[4], compute, ld[4], stride[4];
    int64_t beta_zero, bias_type, activation, scale_a, scale_b;
    int64_t is_lt, alignment[OPERANDS], math_mode, pointer_mode, sm_count, fast_accumulate;
    int64_t out_of_place, special;
    int64_t algo_restricted, workspace;
};
#define WORD(member) (offsetof(struct key, member) / sizeof(int64_t))

/* How the agent hears from the interposer. */
struct observer {
    void (*call_begins)(const struct key *);
    void (*call_ends)(void);
    void (*cupti_claimed)(void);
    void (*cupti_refused)(void);
    void (*exiting)(void);
};
