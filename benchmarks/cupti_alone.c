/* The least that any recorder built on CUPTI costs: traces kernels, and throws the records away. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>

#define KIND 10 /* CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL */

static void requested(uint8_t **buffer, size_t *bytes, size_t *max_records) {
    *buffer = malloc(*bytes = 8 << 20);
    *max_records = 0;
}

static void completed(void *context, uint32_t stream, uint8_t *buffer, size_t bytes, size_t valid) {
    (void)context, (void)stream, (void)bytes, (void)valid;
    free(buffer);
}

__attribute__((visibility("default"))) int InitializeInjection(void) {
    void *cupti = dlopen(getenv("KERNELSCOPE_CUPTI"), RTLD_LAZY);
    int (*take_buffers)(void *, void *) = dlsym(cupti, "cuptiActivityRegisterCallbacks");
    int (*enable)(int) = dlsym(cupti, "cuptiActivityEnable");
    if (take_buffers(requested, completed) || enable(KIND)) abort();
    return 1;
}
