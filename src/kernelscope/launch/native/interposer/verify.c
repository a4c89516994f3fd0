/* `apply --verify`: compares a winner's result on live data with cuBLAS's own. */
#include <stdlib.h>

#include "half.h"
#include "interposer.h"

#define CHUNK_BYTES (8 << 20)

static int64_t element_bytes(const struct key *key) { return key->type[D] == KS_CUDA_R_32F ? 4 : 2; }

char *clone_output(const struct call *call) {
    const struct key *key = &call->key;
    const char *output = call->operands.pointer[D];
    int64_t elements = (key->batch - 1) * key->stride[D] + (key->n - 1) * key->ld[D] + key->m;
    size_t bytes = (size_t)(elements * element_bytes(key));
    char *memory;
    if (driver()->cuMemAlloc_v2(&memory, bytes + 256)) return NULL;
    char *clone = memory + (uintptr_t)output % 256;
    if (!driver()->cuMemcpyDtoDAsync_v2(clone, output, bytes, call->operands.stream)) return clone;
    free_clone(clone);
    return NULL;
}

void free_clone(char *clone) { driver()->cuMemFree_v2(clone - (uintptr_t)clone % 256); }

struct difference {
    double squares, expected_squares, largest, largest_expected;
    int mismatched; /* one side is infinite or NaN where the other is not */
};

static inline float element(int64_t type, const void *column, int64_t row) {
    if (type == KS_CUDA_R_32F) return ((const float *)column)[row];
    uint16_t bits = ((const uint16_t *)column)[row];
    return type == KS_CUDA_R_16F ? from_half(bits) : from_bfloat(bits);
}

static void add_column(struct difference *sum, const struct key *key, const void *got, const void *expected) {
    struct difference local = *sum;
    for (int64_t row = 0; row < key->m; row++) {
        double x = element(key->type[D], got, row), y = element(key->type[D], expected, row);
        if (!isfinite(x) || !isfinite(y)) {
            local.mismatched |= !isfinite(x) != !isfinite(y);
            continue;
        }
        local.squares += (x - y) * (x - y);
        local.expected_squares += y * y;
        if (fabs(x - y) > local.largest) local.largest = fabs(x - y);
        if (fabs(y) > local.largest_expected) local.largest_expected = fabs(y);
    }
    *sum = local;
}

/* Both results are rounded, and their sums run in different orders: allow about 2 ULP. */
static double tolerance(const struct key *key) {
    if (key->compute == KS_CUBLAS_COMPUTE_16F) return 0x1p-6;
    if (key->type[D] == KS_CUDA_R_16BF) return 0x1p-7;
    if (key->type[D] == KS_CUDA_R_16F || key->compute == KS_CUBLAS_COMPUTE_32F_FAST_TF32) return 0x1p-9;
    return key->type[A] == KS_CUDA_R_32F ? 0x1p-15 : 0x1p-11;
}

enum winner_state compare_outputs(const struct call *call, const char *clone) {
    const struct driver *cu = driver();
    const struct key *key = &call->key;
    void *stream = call->operands.stream;
    int64_t unit = element_bytes(key), pitch = key->ld[D] * unit, at_once = CHUNK_BYTES / pitch + 1;
    size_t room = (size_t)((at_once - 1) * pitch + key->m * unit);
    char *got = malloc(room), *expected = malloc(room);
    struct difference sum = {0};
    int failed = !got || !expected;
    for (int64_t item = 0; item < key->batch && !failed; item++) {
        for (int64_t first = 0; first < key->n && !failed; first += at_once) {
            int64_t columns = key->n - first < at_once ? key->n - first : at_once;
            int64_t offset = item * key->stride[D] * unit + first * pitch;
            size_t bytes = (size_t)((columns - 1) * pitch + key->m * unit);
            failed = cu->cuMemcpyDtoHAsync_v2(got, clone + offset, bytes, stream) ||
                     cu->cuMemcpyDtoHAsync_v2(expected, call->operands.pointer[D] + offset, bytes, stream) ||
                     cu->cuStreamSynchronize(stream);
            for (int64_t j = 0; j < columns && !failed; j++) add_column(&sum, key, got + j * pitch, expected + j * pitch);
        }
    }
    free(got);
    free(expected);
    if (failed) return UNCHECKED;
    double limit = tolerance(key);
    int close = sum.squares <= limit * limit * sum.expected_squares && sum.largest <= 4 * limit * sum.largest_expected;
    return close && !sum.mismatched ? VERIFIED : DIFFERED;
}
