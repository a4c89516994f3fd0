/* The program's own cuBLAS, and the workspaces that it gave to its handles. */
#include <pthread.h>
#include <stdio.h>

#include "../loaded.h"
#include "interposer.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

const struct blas *blas(int major, int with_cublas) {
    static struct blas bound[2][2];
    static int ready[2][2];
    struct blas *functions = &bound[major - 12][with_cublas];
    int *done = &ready[major - 12][with_cublas];
    if (__atomic_load_n(done, __ATOMIC_ACQUIRE)) return functions;

    struct blas found = {0};
    char version[32];
    int complete = 1;
#define BIND(name, ...) complete &= !!(found.name = loaded_symbol("libcublas", #name, version));
    if (with_cublas) {
        snprintf(version, sizeof version, "libcublas.so.%d", major);
        BLAS_FUNCTIONS(BIND)
    }
    snprintf(version, sizeof version, "libcublasLt.so.%d", major);
    LT_FUNCTIONS(BIND)
    size_t (*get_version)(void) = loaded_symbol("libcublas", "cublasLtGetVersion", version);
    if (!complete || !get_version) return NULL;
    found.version = (int64_t)get_version();

    pthread_mutex_lock(&lock);
    if (!*done) *functions = found;
    __atomic_store_n(done, 1, __ATOMIC_RELEASE);
    pthread_mutex_unlock(&lock);
    return functions;
}

/* cuBLAS has no getter for this. A handle that loses its slot only costs us scratch of our own. */
static struct slot {
    void *handle, *workspace;
    size_t bytes;
} slots[251];

void remember_workspace(void *handle, void *workspace, size_t bytes) {
    pthread_mutex_lock(&lock);
    slots[(uintptr_t)handle % 251] = (struct slot){handle, workspace, workspace ? bytes : 0};
    pthread_mutex_unlock(&lock);
}

size_t recall_workspace(void *handle, char **workspace) {
    pthread_mutex_lock(&lock);
    struct slot slot = slots[(uintptr_t)handle % 251];
    pthread_mutex_unlock(&lock);
    *workspace = slot.handle == handle ? slot.workspace : NULL;
    return *workspace ? slot.bytes : 0;
}
