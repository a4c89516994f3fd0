/* The program's own cuBLAS, and what we know of its handles. */
#include <dlfcn.h>
#include <stdlib.h>

#include "interposer.h"

#define FAMILY(stem, major) {"lib" stem, stem, "lib" stem ".so." #major, major}
const struct family cublas_family[] = {FAMILY("cublas", 12), FAMILY("cublas", 13)};
const struct family cublasLt_family[] = {FAMILY("cublasLt", 12), FAMILY("cublasLt", 13)};
const struct family cupti_family[] = {FAMILY("cupti", 12), FAMILY("cupti", 13)};

static struct blas *bind_blas(const struct library *library) {
    const struct family *lt_family = FAMILY_OF(cublasLt, library->family->major);
    const struct library *from = library;
    struct blas found = {0}, *kept;
    int complete = 1;
#define BIND(name, ...) complete = complete && (found.name = dlvsym(from->handle, #name, from->family->version));
    if (library->family != lt_family) {
        BLAS_FUNCTIONS(BIND)
        if (!(from = library_of_caller(library->inside, lt_family, "cublasLtMatmul"))) return NULL;
    }
    LT_FUNCTIONS(BIND)
    size_t (*get_version)(void) = dlvsym(from->handle, "cublasLtGetVersion", lt_family->version);
    if (!complete || !get_version || !(kept = malloc(sizeof *kept))) return NULL;
    *kept = found;
    kept->version = (int64_t)get_version();
    return kept;
}

struct blas *blas_of(struct library *library) {
    struct blas *blas = library ? LOAD(library->blas) : NULL;
    /* Threads that race here each make one, and any of them will do. */
    if (library && !blas) STORE(library->blas, blas = bind_blas(library));
    return blas;
}

struct handle *find_handle(void *address, const struct family *family) {
    static struct handle *buckets[251];
    struct handle **bucket = &buckets[(uintptr_t)address % 251], *handle = LOAD(*bucket);
    while (handle && (handle->address != address || handle->family != family)) handle = handle->next;
    if (!handle) {
        if (!(handle = malloc(sizeof *handle))) return NULL;
        *handle = (struct handle){.address = address, .family = family, .workspace = DEFAULT_WORKSPACE};
        PUSH(*bucket, handle);
    }
    return handle;
}
