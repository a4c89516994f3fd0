/* A stand-in for cuBLAS and cuBLASLt: f32 products with no transposes, on the host.
 * An algorithm's first byte chooses a right result (1), a wrong one (2) or a refusal (3). */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void standin_launch(const char *);

static void multiply(int m, int n, int k, float alpha, const float *a, const float *b, float beta, const float *c, float *d) {
    for (int i = 0; i < m * n; i++) {
        float sum = 0;
        for (int j = 0; j < k; j++) sum += a[j * m + i % m] * b[i / m * k + j];
        d[i] = alpha * sum + (beta ? beta * c[i] : 0);
    }
}

#ifdef LT
typedef int64_t Attributes[40];
static int reads;
int standin_reads(void) { return __atomic_exchange_n(&reads, 0, __ATOMIC_RELAXED); }
size_t cublasLtGetVersion(void) { return atoi(getenv("STANDIN_VERSION") ?: "130100"); }
int cublasLtMatmulDescCreate(int64_t **made, int compute, int scale) {
    memcpy(*made = malloc(sizeof(Attributes)), (Attributes){compute, scale, [6] = 2, [7] = 1, [26] = -1}, sizeof(Attributes));
    return 0;
}
int cublasLtMatrixLayoutCreate(int64_t **made, int type, int64_t rows, int64_t columns, int64_t ld) {
    memcpy(*made = malloc(sizeof(Attributes)), (Attributes){type, 0, rows, columns, ld, 1}, sizeof(Attributes));
    return 0;
}
#define ACCESSORS(kind)                                                                                              \
    int kind##GetAttribute(int64_t *of, int which, void *to, size_t bytes) { memcpy(to, of + which, bytes); return !++reads; } \
    int kind##SetAttribute(int64_t *of, int which, void *from, size_t bytes) { memcpy(of + which, from, bytes); return 0; } \
    int kind##Destroy(void *of) { free(of); return 0; }
ACCESSORS(cublasLtMatmulDesc)
ACCESSORS(cublasLtMatrixLayout)

int cublasLtMatmul(void *handle, void *operation, float *alpha, float *a, int64_t *la, float *b, int64_t *lb, float *beta,
                   float *c, int64_t *lc, float *d, int64_t *ld, char *algo, float *workspace, size_t bytes, void *stream) {
    if (algo && *algo == 3) return 15;
    standin_launch(algo ? "winner" : "slow_lt");
    /* The result passes through the workspace, so that threads which share one spoil each other's. */
    size_t size = ld[2] * ld[3] * 4;
    multiply(ld[2], ld[3], la[3], *alpha, a, b, *beta, c, bytes < size ? d : workspace);
    if (bytes >= size) usleep(200), memcpy(d, workspace, size);
    if (algo && *algo == 2) d[1] += 100;
    return 0;
}
#else
size_t cublasLtGetVersion(void);
int cublasGetMathMode(int *handle, int *mode) { *mode = *handle; return !cublasLtGetVersion(); }
int cublasGetPointerMode_v2(void *handle, int *mode) { return *mode = 0; }
int cublasGetSmCountTarget(void *handle, int *count) { return *count = 0; }
int cublasGetStream_v2(void *handle, void **stream) { *stream = NULL; return 0; }
int cublasGemmEx(void *handle, int opa, int opb, int m, int n, int k, float *alpha, float *a, int ta, int lda, float *b,
                 int tb, int ldb, float *beta, float *c, int tc, int ldc, int compute, int algo) {
    standin_launch("slow_gemm");
    standin_launch("reduce");
    multiply(m, n, k, *alpha, a, b, *beta, c, c);
    return 0;
}
/* Goes through another public function, which must not count as a second call. */
int cublasSgemm_v2(void *handle, int opa, int opb, int m, int n, int k, float *alpha, float *a, int lda, float *b, int ldb,
                   float *beta, float *c, int ldc) {
    return cublasGemmEx(handle, opa, opb, m, n, k, alpha, a, 0, lda, b, 0, ldb, beta, c, 0, ldc, 68, -1);
}
#endif
