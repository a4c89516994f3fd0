/* The matrix products of a toy language model with random bf16 weights: it reads a prompt, then writes
 * tokens one by one. It declares what it needs of CUDA, so that it builds with no headers. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { WIDTH = 2048, HIDDEN = 8192, LAYERS = 4, VOCABULARY = 32003, PROMPT = 800, TOKENS = 8, REQUESTS = 20 };
enum { OP_N = 0, OP_T = 1, BF16 = 14, COMPUTE_32F = 68, ANY_ALGO = -1 };

int cublasCreate_v2(void **);
int cublasGemmEx(void *, int, int, int, int, int, const float *, void *, int, int, void *, int, int, const float *,
                 void *, int, int, int, int);

static const char RELU[] =
    ".version 7.0\n.target sm_75\n.address_size 64\n"
    ".visible .entry relu(.param .u64 data) {\n"
    "  .reg .b32 i, t, w, s; .reg .b64 p;\n"
    "  mov.u32 i, %ctaid.x; mov.u32 t, %tid.x; mad.lo.u32 i, i, 256, t;\n"
    "  ld.param.u64 p, [data]; mad.wide.u32 p, i, 4, p; ld.global.u32 w, [p];\n"
    "  prmt.b32 s, w, 0, 0xbb99; not.b32 s, s; and.b32 w, w, s;\n"
    "  st.global.u32 [p], w; ret;\n}\n";

static void *driver, *handle, *relu;

static void check(int status, const char *what) {
    if (!status) return;
    fprintf(stderr, "%s failed with status %d\n", what, status);
    exit(1);
}
#define CU(name, types, ...) check(((int(*) types)dlsym(driver, #name))(__VA_ARGS__), #name)

static void *random_matrix(size_t count, float scale) {
    static uint32_t state = 1;
    uint16_t *host = malloc(2 * count);
    check(!host, "malloc");
    for (size_t i = 0; i < count; i++) {
        float value = scale * (float)(int32_t)(state = state * 1664525 + 1013904223) * 0x1p-31f;
        memcpy(&host[i], (char *)&value + 2, 2);
    }
    void *device;
    CU(cuMemAlloc_v2, (void **, size_t), &device, 2 * count);
    CU(cuMemcpyHtoD_v2, (void *, void *, size_t), device, host, 2 * count);
    free(host);
    return device;
}

static void linear(void *y, void *x, void *weights, int rows, int outputs, int inputs) {
    check(cublasGemmEx(handle, OP_T, OP_N, outputs, rows, inputs, &(float){1}, weights, BF16, inputs, x, BF16, inputs,
                       &(float){0}, y, BF16, outputs, COMPUTE_32F, ANY_ALGO),
          "cublasGemmEx");
}

static double milliseconds(void) {
    struct timespec now;
    CU(cuCtxSynchronize, (void));
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

int main(void) {
    void *context, *module, *mix[LAYERS], *up[LAYERS], *down[LAYERS];
    check(!(driver = dlopen("libcuda.so.1", RTLD_LAZY)), "loading the driver");
    CU(cuInit, (unsigned), 0);
    CU(cuDevicePrimaryCtxRetain, (void **, int), &context, 0);
    CU(cuCtxSetCurrent, (void *), context);
    CU(cuModuleLoadData, (void **, const char *), &module, RELU);
    CU(cuModuleGetFunction, (void **, void *, const char *), &relu, module, "relu");
    check(cublasCreate_v2(&handle), "cublasCreate");
    for (int layer = 0; layer < LAYERS; layer++) {
        mix[layer] = random_matrix(WIDTH * WIDTH, 0.038f);
        up[layer] = random_matrix(HIDDEN * WIDTH, 0.054f);
        down[layer] = random_matrix(WIDTH * HIDDEN, 0.019f);
    }
    void *head = random_matrix(VOCABULARY * WIDTH, 0.038f), *prompt = random_matrix(PROMPT * WIDTH, 1);
    void *state = random_matrix(PROMPT * WIDTH, 1), *mixed = random_matrix(PROMPT * WIDTH, 1);
    void *hidden = random_matrix(PROMPT * HIDDEN, 1), *logits = random_matrix(PROMPT * VOCABULARY, 1);

    double began = 0;
    for (int request = -2; request < REQUESTS; request++) {
        if (request == 0) began = milliseconds();
        for (int step = 0; step <= TOKENS; step++) {
            int rows = step ? 1 : PROMPT;
            for (int layer = 0; layer < LAYERS; layer++) {
                linear(mixed, layer ? state : prompt, mix[layer], rows, WIDTH, WIDTH);
                linear(hidden, mixed, up[layer], rows, HIDDEN, WIDTH);
                CU(cuLaunchKernel, (void *, int, int, int, int, int, int, int, void *, void **, void *), relu,
                   rows * HIDDEN / 512, 1, 1, 256, 1, 1, 0, NULL, (void *[]){&hidden}, NULL);
                linear(state, hidden, down[layer], rows, WIDTH, HIDDEN);
            }
            linear(logits, state, head, rows, VOCABULARY, WIDTH);
        }
    }
    printf("%.4f ms a request\n", (milliseconds() - began) / REQUESTS);
    return 0;
}
