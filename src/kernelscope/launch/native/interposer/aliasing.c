/* Tells whether a call's output overlaps one of its inputs. */
#include "interposer.h"

/* A batch of matrices, in bytes. */
struct span {
    uintptr_t start, end, column, pitch;
    int is_batch;
};

/* Types that we never tune count as one byte, so that their neighbours are not taken for overlaps. */
static int64_t element_bytes(int64_t type) {
    return type == KS_CUDA_R_32F ? 4 : type == KS_CUDA_R_16F || type == KS_CUDA_R_16BF ? 2 : 1;
}

static struct span span_of(struct call *call, enum operand x, int64_t rows, int64_t columns) {
    uintptr_t start = (uintptr_t)call->operands.pointer[x], unit = (uintptr_t)element_bytes(KEY(type[x]));
    uintptr_t column = unit * (uintptr_t)rows, pitch = unit * (uintptr_t)KEY(ld[x]);
    uintptr_t last_item = unit * (uintptr_t)KEY(stride[x]) * (uintptr_t)(KEY(batch) - 1);
    return (struct span){start, start + last_item + pitch * (uintptr_t)(columns - 1) + column, column, pitch, last_item != 0};
}

static int overlap(struct span one, struct span other) {
    if (one.start > other.start) return overlap(other, one);
    if (one.end <= other.start) return 0;
    if (one.is_batch || other.is_batch || !one.pitch || one.pitch != other.pitch) return 1;
    /* Blocks of one matrix, as in a blocked factorization, interleave. They overlap only if they share rows. */
    uintptr_t shift = (other.start - one.start) % one.pitch;
    return shift < one.column || shift + other.column > one.pitch;
}

int output_overlaps_input(struct call *call) {
    int64_t m = KEY(m), n = KEY(n), k = KEY(k);
    if (m <= 0 || n <= 0 || k <= 0 || KEY(batch) <= 0) return 0;
    struct span d = span_of(call, D, m, n);
    if (KEY(bias_type) >= 0) {
        uintptr_t start = (uintptr_t)call->operands.pointer[BIAS], bytes = (uintptr_t)(m * element_bytes(KEY(bias_type)));
        if (overlap(d, (struct span){start, start + bytes, bytes, d.pitch, 0})) return 1;
    }
    return overlap(d, KEY(trans_a) ? span_of(call, A, k, m) : span_of(call, A, m, k)) ||
           overlap(d, KEY(trans_b) ? span_of(call, B, n, k) : span_of(call, B, k, n)) ||
           (KEY(out_of_place) && overlap(d, span_of(call, C, m, n)));
}
