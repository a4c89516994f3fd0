/* An extension module that brings its own cuBLAS. With MAIN, a program that is linked to one and loads others. */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

int cublasCreate_v2(void **), cublasDestroy_v2(void *), cublasSetStream_v2(void *, void *);
int cublasSgemm_v2(void *, int, int, int, int, int, float *, float *, int, float *, int, float *, float *, int);
int cublasLtMatmulDescCreate(void **, int, int), cublasLtMatrixLayoutCreate(void **, int, long, long, long);
int cublasLtMatmul(void *, void *, float *, float *, void *, float *, void *, float *, float *, void *, float *, void *,
                   void *, void *, size_t, void *);

static void *handle;

static void multiply(void) {
    static char workspace[1 << 20];
    _Alignas(16) float a[64] = {3}, b[64] = {5}, c[64], d[64];
    float one = 1, zero = 0;
    void *operation, *layout;
    cublasCreate_v2(&handle);
    cublasSetStream_v2(handle, NULL);
    cublasSgemm_v2(handle, 0, 0, 8, 8, 8, &one, a, 8, b, 8, &zero, c, 8);
    cublasLtMatmulDescCreate(&operation, 68, 0);
    cublasLtMatrixLayoutCreate(&layout, 0, 8, 8, 8);
    cublasLtMatmul(handle, operation, &one, a, layout, b, layout, &zero, d, layout, d, layout, 0, workspace, 1 << 20, 0);
    printf("copy %d: %g %g\n", ((int *)handle)[1], c[0], d[0]);
}

#ifndef MAIN
void run(void) { multiply(); }
/* A tail call: its return address lies in the extension's caller. */
int finish(void) { return cublasDestroy_v2(handle); }
#else
int main(int count, char **files) {
    multiply();
    for (int i = 1; i < count; i++) ((void (*)(void))dlsym(dlopen(files[i], RTLD_LAZY), "run"))();
}
#endif
