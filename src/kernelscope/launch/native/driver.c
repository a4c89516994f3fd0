#include "driver.h"

#include <dlfcn.h>
#include <pthread.h>

static struct driver functions;
static int complete;

static void bind_driver(void) {
    void *library = dlopen("libcuda.so.1", RTLD_LAZY);
    if (!library) return;
    complete = 1;
#define BIND(name, ...) complete &= !!(functions.name = dlsym(library, #name));
    DRIVER_FUNCTIONS(BIND)
    functions.cuGraphNodeGetDependencies_v2 = dlsym(library, "cuGraphNodeGetDependencies_v2");
}

const struct driver *driver(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, bind_driver);
    return complete ? &functions : NULL;
}
