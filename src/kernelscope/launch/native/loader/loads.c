/* The driver's loaders. The edited cubin takes the original's place, so the program has one module, with its variables. */
#include "loader.h"

#define CALLER __builtin_return_address(0)

/* Whether an edited cubin has loaded whole. If not, the original is still to be loaded. */
static int swapped(struct match match, int error, void **owner, int is_library) {
    if (!error && (error = adopt(match, *owner, is_library))) (is_library ? cuLibraryUnload : cuModuleUnload)(*owner);
    if (error) match.swap->refusal = error;
    return !error;
}

static int loaded_as_it_is(struct match match, int error, void **owner, int is_library) {
    if (!error && match.swap && !match.edited) adopt(match, *owner, is_library);
    return error;
}

#define LOAD(find, is_library, load_edited, load_original)                             \
    struct match match = find;                                                         \
    if (match.edited && swapped(match, load_edited, owner, is_library)) return 0;      \
    return loaded_as_it_is(match, load_original, owner, is_library)

int cuModuleLoad(void **owner, const char *path) {
    LOAD(match_file(path, CALLER), 0, CU(cuModuleLoadData)(owner, match.edited), CU(cuModuleLoad)(owner, path));
}

int cuModuleLoadData(void **owner, const void *image) {
    LOAD(match_image(image, CALLER), 0, CU(cuModuleLoadData)(owner, match.edited), CU(cuModuleLoadData)(owner, image));
}

int cuModuleLoadDataEx(void **owner, const void *image, unsigned count, void *options, void *values) {
    LOAD(match_image(image, CALLER), 0, CU(cuModuleLoadDataEx)(owner, match.edited, count, options, values),
         CU(cuModuleLoadDataEx)(owner, image, count, options, values));
}

int cuModuleLoadFatBinary(void **owner, const void *image) {
    LOAD(match_image(image, CALLER), 0, CU(cuModuleLoadData)(owner, match.edited), CU(cuModuleLoadFatBinary)(owner, image));
}

#define OPTION_PARAMETERS void *jit, void *jit_values, unsigned jit_count, void *options, void *values, unsigned count
#define OPTIONS jit, jit_values, jit_count, options, values, count

int cuLibraryLoadData(void **owner, const void *image, OPTION_PARAMETERS) {
    LOAD(match_image(image, CALLER), 1, CU(cuLibraryLoadData)(owner, match.edited, OPTIONS),
         CU(cuLibraryLoadData)(owner, image, OPTIONS));
}

int cuLibraryLoadFromFile(void **owner, const char *path, OPTION_PARAMETERS) {
    LOAD(match_file(path, CALLER), 1, CU(cuLibraryLoadData)(owner, match.edited, OPTIONS),
         CU(cuLibraryLoadFromFile)(owner, path, OPTIONS));
}

int cuModuleUnload(void *module) { return disown(module), CU(cuModuleUnload)(module); }

int cuLibraryUnload(void *library) { return disown(library), CU(cuLibraryUnload)(library); }
