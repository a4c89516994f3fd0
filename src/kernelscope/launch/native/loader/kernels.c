/* The handles of the tables' kernels. We ask the driver for them, since a launch does not say what kind of handle it has. */
#include <pthread.h>
#include <stdlib.h>

#include "loader.h"

/* A library's kernel has an entry for its CUkernel, and one for its CUfunction in each context. */
struct known {
    struct known *next;
    void *owner, *handle;
    /* The CUkernel that a CUfunction belongs to, if any. */
    struct known *kernel;
    int is_kernel;
    /* Of a CUfunction: a context's id is never used again, as its functions' addresses may be.
     * Of a CUkernel: the last context in which we looked for its function. */
    unsigned long long context;
    struct identity is;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct known *all;
static int any_patched, any_unlaunched;

#define NO_CONTEXT (~0ull)

static unsigned long long current_context(void) {
    unsigned long long id;
    return CU(cuCtxGetId)(NULL, &id) ? NO_CONTEXT : id;
}

static int add(struct known known) {
    struct known *copy = malloc(sizeof *copy);
    if (!copy) return KS_CUDA_ERROR_OUT_OF_MEMORY;
    *copy = known, copy->next = all, all = copy;
    return 0;
}

int adopt(struct match match, void *owner, int is_library) {
    struct swap_kernel *kernels = (void *)((char *)match.table + match.swap->kernels_at);
    int is_edit = match.table == edit_table(), error = 0;
    enum kind kind = is_edit ? UNKNOWN : match.edited ? PATCHED : WAITS;
    pthread_mutex_lock(&lock);
    for (int64_t i = 0; i < match.swap->kernel_count && !error; i++) {
        struct known known = {.owner = owner, .is_kernel = is_library, .context = is_library ? NO_CONTEXT : current_context(),
                              .is = {kind, is_edit ? &kernels[i].launched : NULL}};
        const char *name = (char *)match.table + kernels[i].name_at;
        error = (is_library ? CU(cuLibraryGetKernel) : CU(cuModuleGetFunction))(&known.handle, owner, name) ?: add(known);
    }
    if (!error) COUNT(match.swap->loads, 1);
    if (!error && kind != WAITS) __atomic_store_n(is_edit ? &any_unlaunched : &any_patched, 1, __ATOMIC_RELAXED);
    pthread_mutex_unlock(&lock);
    return error;
}

void disown(void *owner) {
    pthread_mutex_lock(&lock);
    for (struct known **link = &all, *one; (one = *link);)
        if (one->owner == owner) *link = one->next, free(one);
        else link = &one->next;
    pthread_mutex_unlock(&lock);
}

static void find_function(struct known *kernel, unsigned long long context) {
    struct known function = {.owner = kernel->owner, .kernel = kernel, .context = context, .is = kernel->is};
    kernel->context = context;
    for (struct known *one = all; one; one = one->next)
        if (one->kernel == kernel && one->context == context) return;
    if (!CU(cuKernelGetFunction)(&function.handle, kernel->handle)) add(function);
}

struct identity identify(void *function) {
    struct identity found = {0};
    unsigned long long context = current_context();
    pthread_mutex_lock(&lock);
    for (struct known *one = all; one && context != NO_CONTEXT; one = one->next)
        if (one->is_kernel && one->context != context) find_function(one, context);
    for (struct known *one = all; one; one = one->next)
        if (one->handle == function && (one->is_kernel || one->context == context)) found = one->is;
    pthread_mutex_unlock(&lock);
    return found;
}

int has_triggers(void) { return __atomic_load_n(&any_patched, __ATOMIC_RELAXED); }

int is_capturing(void *stream) {
    int status = 0;
    return !CU(cuStreamIsCapturing)(stream, &status) && status;
}

/* Once every edit has run, a launch costs one load. A captured launch counts when its graph runs. */
void note_launch(void *function, void *stream) {
    if (!__atomic_load_n(&any_unlaunched, __ATOMIC_RELAXED) || is_capturing(stream)) return;
    int64_t *launched = identify(function).launched;
    if (!launched) return;
    *launched = 1;
    int any = 0;
    pthread_mutex_lock(&lock);
    for (struct known *one = all; one; one = one->next) any |= one->is.launched && !*one->is.launched;
    __atomic_store_n(&any_unlaunched, any, __ATOMIC_RELAXED);
    pthread_mutex_unlock(&lock);
}
