/* From a call to its key, and from a key to cuBLASLt's descriptors. */
#include <stdlib.h>
#include <string.h>

#include "half.h"
#include "interposer.h"

static int tf32_forbidden;

__attribute__((constructor)) static void read_tf32_override(void) {
    const char *override = getenv("NVIDIA_TF32_OVERRIDE");
    tf32_forbidden = override && !strcmp(override, "0");
}

/* An attribute that this version lacks reads as 0. Values narrower than 8 bytes are not sign-extended. */
static int64_t layout_value(const struct call *call, enum operand which, int attribute, size_t bytes) {
    int64_t value = 0;
    size_t written;
    void *layout = call->layout[which] ? call->layout[which] : call->layout[D];
    call->blas->cublasLtMatrixLayoutGetAttribute(layout, attribute, &value, bytes, &written);
    return value;
}
#define LAYOUT(which, name, bytes) layout_value(call, which, KS_CUBLASLT_MATRIX_LAYOUT_##name, bytes)

static int64_t operation_value(const struct call *call, int attribute, size_t bytes) {
    int64_t value = 0;
    size_t written;
    call->blas->cublasLtMatmulDescGetAttribute(call->operation, attribute, &value, bytes, &written);
    return value;
}
#define OPERATION(name, bytes) operation_value(call, KS_CUBLASLT_MATMUL_DESC_##name, bytes)

void read_lt_size(struct call *call) {
    call->key.m = LAYOUT(D, ROWS, 8);
    call->key.n = LAYOUT(D, COLS, 8);
}

/* What calls of one m and n most often differ in. */
void read_lt_outline(struct call *call) {
    struct key *key = &call->key;
    key->trans_a = OPERATION(TRANSA, 4) != 0;
    key->trans_b = OPERATION(TRANSB, 4) != 0;
    key->k = key->trans_a ? LAYOUT(A, ROWS, 8) : LAYOUT(A, COLS, 8);
    key->type[A] = LAYOUT(A, TYPE, 4);
    key->ld[A] = LAYOUT(A, LD, 8);
    key->ld[B] = LAYOUT(B, LD, 8);
    key->ld[D] = LAYOUT(D, LD, 8);
}

static int scale_type(const struct key *key) {
    return key->compute == KS_CUBLAS_COMPUTE_16F ? KS_CUDA_R_16F : KS_CUDA_R_32F;
}

static void read_lt_call(struct call *call) {
    struct key *key = &call->key;
    struct operands *operands = &call->operands;
    read_lt_outline(call);
    key->batch = LAYOUT(D, BATCH_COUNT, 4);
    key->compute = OPERATION(COMPUTE_TYPE, 4);
    key->pointer_mode = OPERATION(POINTER_MODE, 4);
    key->sm_count = OPERATION(SM_COUNT_TARGET, 4);
    key->fast_accumulate = OPERATION(FAST_ACCUM, 1) != 0;
    /* Attributes that a version lacks would fill its error log, so they are asked for only where known. */
    int has_modes = call->blas->version >= 120900;
    for (enum operand x = A; x <= D; x++) {
        key->type[x] = LAYOUT(x, TYPE, 4);
        key->ld[x] = LAYOUT(x, LD, 8);
        key->stride[x] = LAYOUT(x, STRIDED_BATCH_OFFSET, 8);
        key->special |= LAYOUT(x, ORDER, 4) || LAYOUT(x, PLANE_OFFSET, 8) ||
                        LAYOUT(x, BATCH_COUNT, 4) != key->batch || (has_modes && LAYOUT(x, BATCH_MODE, 4));
    }
    int64_t epilogue = OPERATION(EPILOGUE, 4);
    key->activation = epilogue & ~(KS_CUBLASLT_EPILOGUE_DEFAULT | KS_CUBLASLT_EPILOGUE_BIAS);
    if (epilogue & KS_CUBLASLT_EPILOGUE_BIAS) {
        int32_t stated = (int32_t)OPERATION(BIAS_DATA_TYPE, 4);
        key->bias_type = stated < 0 ? key->type[D] : stated;
        operands->pointer[BIAS] = (char *)OPERATION(BIAS_POINTER, 8);
        key->special |= !operands->pointer[BIAS] || OPERATION(BIAS_BATCH_STRIDE, 8);
    }
    int has_scale_modes = call->blas->version >= 120800;
    if ((operands->scale_a = (void *)OPERATION(A_SCALE_POINTER, 8)))
        key->scale_a = 1 + (has_scale_modes ? OPERATION(A_SCALE_MODE, 4) : 0);
    if ((operands->scale_b = (void *)OPERATION(B_SCALE_POINTER, 8)))
        key->scale_b = 1 + (has_scale_modes ? OPERATION(B_SCALE_MODE, 4) : 0);
    key->special |= OPERATION(TRANSC, 4) || OPERATION(FILL_MODE, 4) != KS_CUBLAS_FILL_MODE_FULL ||
                    OPERATION(C_SCALE_POINTER, 8) || OPERATION(D_SCALE_POINTER, 8) ||
                    OPERATION(AMAX_D_POINTER, 8) || (has_scale_modes && OPERATION(D_OUT_SCALE_POINTER, 8)) ||
                    OPERATION(SCALE_TYPE, 4) != scale_type(key);
    /* Only these versions can run a product in step with another kernel, through counters. */
    enum { KS_CUBLASLT_MATMUL_DESC_IN_COUNTERS = 29, KS_CUBLASLT_MATMUL_DESC_OUT_COUNTERS };
    if (call->blas->version >= 120200 && call->blas->version < 130000)
        key->special |= OPERATION(IN_COUNTERS, 8) || OPERATION(OUT_COUNTERS, 8);
}

static void read_handle(struct call *call) {
    struct key *key = &call->key;
    void *handle = call->operands.handle;
    int math = 0, pointer_mode = 0, sm_count = 0;
    key->special |= call->blas->cublasGetMathMode(handle, &math) ||
                    call->blas->cublasGetPointerMode_v2(handle, &pointer_mode) ||
                    call->blas->cublasGetSmCountTarget(handle, &sm_count) ||
                    call->blas->cublasGetStream_v2(handle, &call->operands.stream);
    key->pointer_mode = pointer_mode;
    key->sm_count = sm_count;
    key->workspace = (int64_t)recall_workspace(handle, &call->operands.workspace);

    /* Before CUDA 11 the compute type was a data type, and C callers still pass one. */
    switch (key->compute) {
    case KS_CUDA_R_16F: key->compute = KS_CUBLAS_COMPUTE_16F; break;
    case KS_CUDA_R_32F: case KS_CUDA_C_32F: key->compute = KS_CUBLAS_COMPUTE_32F; break;
    case KS_CUDA_R_64F: case KS_CUDA_C_64F: key->compute = KS_CUBLAS_COMPUTE_64F; break;
    case KS_CUDA_R_32I: key->compute = KS_CUBLAS_COMPUTE_32I; break;
    }
    int mode = math & 15, single = key->type[A] == KS_CUDA_R_32F;
    if (mode == KS_CUBLAS_TF32_TENSOR_OP_MATH && single && key->compute == KS_CUBLAS_COMPUTE_32F)
        key->compute = KS_CUBLAS_COMPUTE_32F_FAST_TF32;
    int without_effect = mode == KS_CUBLAS_TF32_TENSOR_OP_MATH || (mode == KS_CUBLAS_TENSOR_OP_MATH && !single);
    key->math_mode = without_effect ? math & ~15 : math;
}

static int is_zero(const struct key *key, const void *value) {
    int complex_parts = key->type[D] == KS_CUDA_C_32F || key->type[D] == KS_CUDA_C_64F;
    if (key->type[D] == KS_CUDA_R_64F || key->type[D] == KS_CUDA_C_64F)
        return ((const double *)value)[0] == 0 && ((const double *)value)[complex_parts] == 0;
    if (complex_parts) return ((const float *)value)[0] == 0 && ((const float *)value)[1] == 0;
    return scalar(key, value) == 0;
}

float scalar(const struct key *key, const void *value) {
    int half = key->compute == KS_CUBLAS_COMPUTE_16F || key->compute == KS_CUBLAS_COMPUTE_16F + 1;
    return half ? from_half(*(const uint16_t *)value) : *(const float *)value;
}

void complete_key(struct call *call) {
    struct key *key = &call->key;
    struct operands *operands = &call->operands;
    key->bias_type = -1;
    (key->direct ? read_lt_call : read_handle)(call);
    key->trans_a = key->trans_a != 0;
    key->trans_b = key->trans_b != 0;
    if (key->compute == KS_CUBLAS_COMPUTE_32F_FAST_TF32 && (tf32_forbidden || key->type[A] != KS_CUDA_R_32F))
        key->compute = KS_CUBLAS_COMPUTE_32F;
    if (key->batch == 1) memset(key->stride, 0, sizeof key->stride);
    for (enum operand x = A; x < OPERANDS; x++) {
        uintptr_t address = (uintptr_t)operands->pointer[x] | 16;
        key->alignment[x] = (int64_t)(address & -address);
    }
    int readable = !key->pointer_mode && operands->alpha && operands->beta;
    key->beta_zero = readable && is_zero(key, operands->beta);
    /* With alpha = 0, BLAS promises not to read A and B. */
    key->special |= !key->pointer_mode && (!readable || is_zero(key, operands->alpha));
    key->out_of_place = !key->beta_zero && operands->pointer[C] != operands->pointer[D];
}

int make_descriptors(const struct blas *lt, const struct key *key, const struct operands *operands,
                     struct descriptors *made) {
    *made = (struct descriptors){0};
    int status = lt->cublasLtMatmulDescCreate(&made->operation, (int)key->compute, scale_type(key));
#define SET(name, type, value)                                                                    \
    status = status ? status                                                                      \
                    : lt->cublasLtMatmulDescSetAttribute(made->operation, KS_CUBLASLT_MATMUL_DESC_##name, \
                                                         &(type){(type)(value)}, sizeof(type))
    int64_t epilogue = key->activation | (key->bias_type < 0 ? 0 : KS_CUBLASLT_EPILOGUE_BIAS);
    if (key->trans_a) SET(TRANSA, int32_t, 1);
    if (key->trans_b) SET(TRANSB, int32_t, 1);
    if (epilogue) SET(EPILOGUE, int32_t, epilogue);
    if (key->bias_type >= 0) SET(BIAS_POINTER, uintptr_t, operands->pointer[BIAS]);
    if (key->bias_type >= 0 && key->bias_type != key->type[D]) SET(BIAS_DATA_TYPE, int32_t, key->bias_type);
    if (key->scale_a) SET(A_SCALE_POINTER, uintptr_t, operands->scale_a);
    if (key->scale_b) SET(B_SCALE_POINTER, uintptr_t, operands->scale_b);
    if (key->sm_count) SET(SM_COUNT_TARGET, int32_t, key->sm_count);
    if (key->fast_accumulate) SET(FAST_ACCUM, int8_t, 1);

    int64_t rows[4] = {key->trans_a ? key->k : key->m, key->trans_b ? key->n : key->k, key->m, key->m};
    int64_t columns[4] = {key->trans_a ? key->m : key->k, key->trans_b ? key->k : key->n, key->n, key->n};
    int32_t batch = (int32_t)key->batch;
    for (enum operand x = A; x <= D && !status; x++) {
        void **layout = &made->layout[x];
        status = lt->cublasLtMatrixLayoutCreate(layout, (int)key->type[x], (uint64_t)rows[x], (uint64_t)columns[x],
                                                key->ld[x]);
        if (status || batch == 1) continue;
        status = lt->cublasLtMatrixLayoutSetAttribute(*layout, KS_CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batch, 4) ||
                 lt->cublasLtMatrixLayoutSetAttribute(*layout, KS_CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                                                      &key->stride[x], 8);
    }
    return status;
}

void free_descriptors(const struct blas *lt, struct descriptors *made) {
    if (made->operation) lt->cublasLtMatmulDescDestroy(made->operation);
    for (enum operand x = A; x <= D; x++)
        if (made->layout[x]) lt->cublasLtMatrixLayoutDestroy(made->layout[x]);
}
