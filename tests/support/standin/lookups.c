/* Callers of dlsym. With PLUGIN, a private library that needs libm; with CHAINED, a tool that wraps dlsym as we do. */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#if defined(PLUGIN)
int plugins_own(void) { return 1; }
int cublasOfThePlugin(void) { return 2; }

/* What RTLD_DEFAULT and RTLD_NEXT give depends on the file that asks. */
void ask(void) {
    printf("own %d %d\n", dlsym(RTLD_DEFAULT, "plugins_own") != NULL, dlsym(RTLD_DEFAULT, "cublasOfThePlugin") != NULL);
    printf("error after success %d\n", dlerror() != NULL);
    printf("next is another %d\n", dlsym(RTLD_NEXT, "cos") && !dlsym(RTLD_NEXT, "plugins_own"));
    dlsym(RTLD_DEFAULT, "cublasSgemm_v2");
    printf("%s\n", dlerror());
}
#elif defined(CHAINED)
void *dlsym(void *handle, const char *name) {
    void *(*real)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5") ?: dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.17");
    return strcmp(name, "the_tools") ? real(handle, name) : "reached";
}
#else
int main(int count, char **files) {
    ((void (*)(void))dlsym(dlopen(files[1], RTLD_LAZY), "ask"))();
    printf("%s\n", (char *)dlsym(RTLD_DEFAULT, "the_tools") ?: "no tool");
}
#endif
