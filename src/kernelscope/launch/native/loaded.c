#include "loaded.h"

#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>

struct search {
    const char *prefix;
    char *paths[16];
    int count;
};

static int collect(struct dl_phdr_info *object, size_t size, void *data) {
    (void)size;
    struct search *search = data;
    const char *slash = strrchr(object->dlpi_name, '/');
    const char *file = slash ? slash + 1 : object->dlpi_name;
    if (!strncmp(file, search->prefix, strlen(search->prefix)) && search->count < 16)
        search->paths[search->count++] = strdup(object->dlpi_name);
    return 0;
}

/* RTLD_NEXT would miss a library that a Python extension loaded privately. */
void *loaded_symbol(const char *prefix, const char *name, const char *version) {
    struct search search = {.prefix = prefix};
    dl_iterate_phdr(collect, &search);
    void *symbol = NULL;
    for (int i = 0; i < search.count; i++) {
        /* The handle stays open, so that the address stays good. */
        void *library = symbol || !search.paths[i] ? NULL : dlopen(search.paths[i], RTLD_LAZY | RTLD_NOLOAD);
        if (library) symbol = version ? dlvsym(library, name, version) : dlsym(library, name);
        free(search.paths[i]);
    }
    return symbol;
}
