/* Gives our entry points to callers that find cuBLAS through dlsym, as XLA, cuDNN and ctypes do. */
#include <string.h>

#include "interposer.h"

#define DLSYM_PREFIX "cublas"
#include "../dlsym_hook.h"

/* The linker defines these for the section that entry_points.c fills. */
extern const struct lookup __start_ks_lookups[] __attribute__((visibility("hidden")));
extern const struct lookup __stop_ks_lookups[] __attribute__((visibility("hidden")));

static void *substitute(const char *name, void *found) {
    for (const struct lookup *one = __start_ks_lookups; one < __stop_ks_lookups; one++) {
        struct library *library = strcmp(one->name, name) ? NULL : library_defining(found, one->family, name);
        if (!library) continue;
        /* A function pointer can stand for only one copy. Those that are looked up later keep their own functions. */
        struct library *first = NULL;
        __atomic_compare_exchange_n(one->library, &first, library, 0, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
        return !first || first == library ? one->entry_point : NULL;
    }
    return NULL;
}
