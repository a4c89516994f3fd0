/* The functions that the program calls in place of the libraries' own.
 *
 * Each carries the symbol version of one major version, and none is a default version. So a process may
 * hold cuBLAS 12 and 13 at once, and one that asks dlsym whether cuBLAS is loaded is not misled.
 */
#include <dlfcn.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../loaded.h"
#include "interposer.h"

static void *find_real(void **cache, const char *prefix, const char *name, const char *version) {
    void *real = __atomic_load_n(cache, __ATOMIC_ACQUIRE);
    if (real) return real;
    if (!(real = loaded_symbol(prefix, name, version))) real = dlvsym(RTLD_NEXT, name, version);
    __atomic_store_n(cache, real, __ATOMIC_RELEASE);
    return real;
}

/* Defines `name`, of the library's version `major`. Within `body`, `real` is the library's function. */
#define WRAP(library, major, name, parameters, ...)                                                  \
    __asm__(".symver ks" #major "_" #name "," #name "@" library ".so." #major);                      \
    EXPORT int ks##major##_##name parameters {                                                       \
        static void *cache;                                                                          \
        int(*real) parameters = find_real(&cache, library, #name, library ".so." #major);            \
        if (!real) return KS_CUBLAS_STATUS_NOT_INITIALIZED;                                          \
        __VA_ARGS__                                                                                  \
    }

#define SERVE(arguments)                                   \
    if (!begin_call(&call)) call.status = real arguments;  \
    return end_call(&call);

#define GEMM(major_version, name, parameters, arguments, ta, tb, tc, compute_type, sa, sb, sc, count, odd) \
    WRAP("libcublas", major_version, name, parameters,                                                     \
         struct call call = {                                                                              \
             .key = {.m = m, .n = n, .k = k, .batch = count, .trans_a = opa, .trans_b = opb,               \
                     .type = {ta, tb, tc, tc}, .compute = compute_type, .ld = {lda, ldb, ldc, ldc},        \
                     .stride = {sa, sb, sc, sc}, .special = odd},                                          \
             .operands = {.handle = handle, .pointer = {a, b, c, c}, .alpha = alpha, .beta = beta},        \
             .major = major_version};                                                                      \
         SERVE(arguments))

/* `I` is int, or int64_t for the functions that end in _64. */
#define HEAD(I) void *handle, int opa, int opb, I m, I n, I k, const void *alpha
#define HEAD_NAMES handle, opa, opb, m, n, k, alpha

#define PLAIN(v, I, name, t)                                                                          \
    GEMM(v, name, (HEAD(I), char *a, I lda, char *b, I ldb, const void *beta, char *c, I ldc),        \
         (HEAD_NAMES, a, lda, b, ldb, beta, c, ldc), t, t, t, t, 0, 0, 0, 1, 0)
#define ARRAYS(v, I, name, t)                                                                         \
    GEMM(v, name, (HEAD(I), char *a, I lda, char *b, I ldb, const void *beta, char *c, I ldc, I items), \
         (HEAD_NAMES, a, lda, b, ldb, beta, c, ldc, items), t, t, t, t, 0, 0, 0, items, 1)
#define STRIDED(v, I, name, t)                                                                        \
    GEMM(v, name,                                                                                     \
         (HEAD(I), char *a, I lda, int64_t sa, char *b, I ldb, int64_t sb, const void *beta, char *c, \
          I ldc, int64_t sc, I items),                                                                \
         (HEAD_NAMES, a, lda, sa, b, ldb, sb, beta, c, ldc, sc, items), t, t, t, t, sa, sb, sc, items, 0)
#define FAMILY(v, I, end, plain, stem, t) \
    PLAIN(v, I, plain##end, t) ARRAYS(v, I, stem##Batched##end, t) STRIDED(v, I, stem##StridedBatched##end, t)

#define TYPED(I) HEAD(I), char *a, int ta, I lda, char *b, int tb, I ldb, const void *beta, char *c, int tc, I ldc
#define TYPED_NAMES HEAD_NAMES, a, ta, lda, b, tb, ldb, beta, c, tc, ldc
#define MIXED(v, I, name, t) GEMM(v, name, (TYPED(I)), (TYPED_NAMES), ta, tb, tc, t, 0, 0, 0, 1, 0)

#define GEMMS(v, I, end)                                                                              \
    FAMILY(v, I, end, cublasSgemm_v2, cublasSgemm, KS_CUDA_R_32F)                                     \
    FAMILY(v, I, end, cublasDgemm_v2, cublasDgemm, KS_CUDA_R_64F)                                     \
    FAMILY(v, I, end, cublasHgemm, cublasHgemm, KS_CUDA_R_16F)                                        \
    FAMILY(v, I, end, cublasCgemm_v2, cublasCgemm, KS_CUDA_C_32F)                                     \
    FAMILY(v, I, end, cublasCgemm3m, cublasCgemm3m, KS_CUDA_C_32F)                                    \
    FAMILY(v, I, end, cublasZgemm_v2, cublasZgemm, KS_CUDA_C_64F)                                     \
    PLAIN(v, I, cublasZgemm3m##end, KS_CUDA_C_64F)                                                    \
    MIXED(v, I, cublasSgemmEx##end, KS_CUDA_R_32F)                                                    \
    MIXED(v, I, cublasCgemmEx##end, KS_CUDA_C_32F)                                                    \
    MIXED(v, I, cublasCgemm3mEx##end, KS_CUDA_C_32F)                                                  \
    GEMM(v, cublasGemmEx##end, (TYPED(I), int ct, int algo), (TYPED_NAMES, ct, algo), ta, tb, tc, ct, \
         0, 0, 0, 1, 0)                                                                               \
    GEMM(v, cublasGemmBatchedEx##end, (TYPED(I), I items, int ct, int algo),                          \
         (TYPED_NAMES, items, ct, algo), ta, tb, tc, ct, 0, 0, 0, items, 1)                           \
    GEMM(v, cublasGemmStridedBatchedEx##end,                                                          \
         (HEAD(I), char *a, int ta, I lda, int64_t sa, char *b, int tb, I ldb, int64_t sb,            \
          const void *beta, char *c, int tc, I ldc, int64_t sc, I items, int ct, int algo),           \
         (HEAD_NAMES, a, ta, lda, sa, b, tb, ldb, sb, beta, c, tc, ldc, sc, items, ct, algo), ta, tb, \
         tc, ct, sa, sb, sc, items, 0)

#define LT_MATMUL(v)                                                                                    \
    WRAP("libcublasLt", v, cublasLtMatmul,                                                              \
         (void *handle, void *operation, const void *alpha, char *a, void *la, char *b, void *lb,       \
          const void *beta, char *c, void *lc, char *d, void *ld, const void *algo, char *workspace,    \
          size_t bytes, void *stream),                                                                  \
         struct call call = {                                                                           \
             .key = {.direct = 1, .workspace = workspace ? (int64_t)bytes : 0},                         \
             .operands = {.handle = handle, .stream = stream, .pointer = {a, b, c, d}, .alpha = alpha,  \
                          .beta = beta, .workspace = workspace},                                        \
             .major = v, .operation = operation, .layout = {la, lb, lc, ld}};                           \
         SERVE((handle, operation, alpha, a, la, b, lb, beta, c, lc, d, ld, algo, workspace, bytes, stream)))

/* Setting a handle's stream takes its workspace away. */
#define WORKSPACES(v)                                                                       \
    WRAP("libcublas", v, cublasSetWorkspace_v2, (void *handle, void *memory, size_t bytes), \
         int status = real(handle, memory, bytes);                                          \
         remember_workspace(handle, status ? NULL : memory, bytes); return status;)         \
    WRAP("libcublas", v, cublasSetStream_v2, (void *handle, void *stream),                  \
         remember_workspace(handle, NULL, 0); return real(handle, stream);)                 \
    WRAP("libcublas", v, cublasDestroy_v2, (void *handle), remember_workspace(handle, NULL, 0); return real(handle);)

static int subscribed(int status) {
    if (observer && status == KS_CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED) observer->cupti_refused();
    return status;
}

/* A profiler within the program is turned away, or takes CUPTI's records. CUPTI tells the agent of neither. */
#define PROFILERS(v)                                                                         \
    WRAP("libcupti", v, cuptiSubscribe, (void *handle, void *callback, void *data),          \
         return subscribed(real(handle, callback, data));)                                   \
    WRAP("libcupti", v, cuptiSubscribe_v2, (void *handle, void *callback, void *data, void *options), \
         return subscribed(real(handle, callback, data, options));)                          \
    WRAP("libcupti", v, cuptiActivityRegisterCallbacks, (void *requested, void *completed),  \
         if (observer) observer->cupti_claimed();                                            \
         else cupti_claimed_early = 1;                                                       \
         return real(requested, completed);)

static int cupti_claimed_early;
EXPORT int ks_cupti_is_claimed(void) { return cupti_claimed_early; }

#define ALL(v) GEMMS(v, int, ) GEMMS(v, int64_t, _64) LT_MATMUL(v) WORKSPACES(v) PROFILERS(v)
ALL(12)
ALL(13)

/* Python's multiprocessing ends its workers this way, past every exit handler. */
EXPORT void _exit(int code) {
    if (observer) observer->exiting();
    for (;;) syscall(SYS_exit_group, code);
}
