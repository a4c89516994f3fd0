/* Binds the driver, and gives our entry points to callers of dlsym and cuGetProcAddress, such as the CUDA runtime. */
#include <string.h>

#include "loader.h"

#define DLSYM_PREFIX "cu"
#include "../dlsym_hook.h"

#define NAME_OF(name, ...) #name,
static const char *const names[] = {REPLACED_FUNCTIONS(NAME_OF) CALLED_FUNCTIONS(NAME_OF)};

#define ROW_OF(name, since, until, ...) {name, since, until},
static const struct {
    void *ours;
    int since, until;
} replaced[] = {REPLACED_FUNCTIONS(ROW_OF)};
enum { REPLACED = sizeof replaced / sizeof *replaced };

static int missing(void) { return KS_CUDA_ERROR_NOT_INITIALIZED; }

void *driver_function(enum function number) {
    static void *bound[FUNCTIONS], *library;
    void *found = __atomic_load_n(&bound[number], __ATOMIC_RELAXED);
    if (found) return found;
    if (!library) library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    if (library) found = next_dlsym()(library, names[number]);
    if (!found) return dlerror(), missing;
    __atomic_store_n(&bound[number], found, __ATOMIC_RELAXED);
    return found;
}

static void *substitute(const char *name, void *found) {
    for (int i = 0; i < REPLACED; i++)
        if (!strcmp(name, names[i]) && found == driver_function(i)) return replaced[i].ours;
    return NULL;
}

/* Nothing promises that cuGetProcAddress gives the exported addresses, so the name and the version serve too. */
static void *proc_address(const char *name, void *found, int version, uint64_t flags) {
    for (int i = 0; i < REPLACED; i++)
        if (found == driver_function(i) || found == replaced[i].ours) return replaced[i].ours;
    size_t length = strlen(name);
    /* A variant `_ptsz` follows its plain function in the table, and so wins. */
    for (int i = 0; i < REPLACED; i++) {
        if (strcspn(names[i], "_") != length || strncmp(names[i], name, length)) continue;
        if (strstr(names[i], "_ptsz") && !(flags & KS_CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM)) continue;
        if (version >= replaced[i].since && version <= replaced[i].until && driver_function(i) != missing)
            found = replaced[i].ours;
    }
    return found;
}

int cuGetProcAddress(const char *name, void **found, int version, uint64_t flags) {
    int error = CU(cuGetProcAddress)(name, found, version, flags);
    if (!error && *found) *found = proc_address(name, *found, version, flags);
    return error;
}

int cuGetProcAddress_v2(const char *name, void **found, int version, uint64_t flags, void *status) {
    int error = CU(cuGetProcAddress_v2)(name, found, version, flags, status);
    if (!error && *found) *found = proc_address(name, *found, version, flags);
    return error;
}
