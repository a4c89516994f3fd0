/* Defines dlsym, so that a preloaded library also reaches programs that look their functions up.
 *
 * One file of the library includes this, and defines DLSYM_PREFIX before it and `substitute` after it.
 * dlsym reads its return address to resolve RTLD_NEXT and RTLD_DEFAULT. So a lookup that we leave alone goes on by
 * a jump, which only assembly can promise.
 */
#pragma once
#include <dlfcn.h>
#include <stddef.h>

/* Gives what the program is to get in place of `found`, or NULL. Only names with DLSYM_PREFIX get here. */
static void *substitute(const char *name, void *found);

typedef void *dlsym_function(void *, const char *);

/* Small enough to come back in two registers. */
struct dlsym_answer {
    void *symbol;
    dlsym_function *next;
};

#if defined(__x86_64__)
#define DLSYM_VERSION "GLIBC_2.2.5"
#define DLSYM_CODE                                                     \
    "endbr64\n sub $24, %rsp\n .cfi_adjust_cfa_offset 24\n"            \
    "mov %rdi, (%rsp)\n mov %rsi, 8(%rsp)\n call ks_answer_dlsym\n"    \
    "mov (%rsp), %rdi\n mov 8(%rsp), %rsi\n"                           \
    "add $24, %rsp\n .cfi_adjust_cfa_offset -24\n"                     \
    "test %rax, %rax\n jz 1f\n ret\n 1: jmp *%rdx\n"
#elif defined(__aarch64__)
#define DLSYM_VERSION "GLIBC_2.17"
#define DLSYM_CODE                                                                                 \
    "hint 34\n stp x29, x30, [sp, -32]!\n .cfi_def_cfa_offset 32\n .cfi_offset x30, -24\n"         \
    "stp x0, x1, [sp, 16]\n bl ks_answer_dlsym\n mov x16, x1\n mov x17, x0\n ldp x0, x1, [sp, 16]\n" \
    "ldp x29, x30, [sp], 32\n .cfi_def_cfa_offset 0\n .cfi_restore x30\n"                          \
    "cbz x17, 1f\n mov x0, x17\n ret\n 1: br x16\n"
#else
#error "CUDA runs on x86-64 and AArch64 alone"
#endif

__asm__(".pushsection .text\n .p2align 4\n .globl dlsym\n .type dlsym, %function\n dlsym: .cfi_startproc\n" DLSYM_CODE
        ".cfi_endproc\n .size dlsym, . - dlsym\n .popsection");

/* Another preloaded library's dlsym, or else glibc's. dlvsym alone would skip the former, which has no version. */
static dlsym_function *next_dlsym(void) {
    static dlsym_function *known;
    dlsym_function *next = __atomic_load_n(&known, __ATOMIC_RELAXED);
    if (next) return next;
    next = ((dlsym_function *)dlvsym(RTLD_NEXT, "dlsym", DLSYM_VERSION))(RTLD_NEXT, "dlsym");
    __atomic_store_n(&known, next, __ATOMIC_RELAXED);
    return next;
}

__attribute__((used)) struct dlsym_answer ks_answer_dlsym(void *handle, const char *name) {
    struct dlsym_answer answer = {NULL, next_dlsym()};
    /* No strncmp: a sanitizer intercepts that, and calls dlsym before its interceptors work. */
    for (size_t i = 0; i < sizeof DLSYM_PREFIX - 1; i++)
        if (name[i] != DLSYM_PREFIX[i]) return answer;
    void *found = handle == RTLD_NEXT ? NULL : answer.next(handle, name);
    if (found) answer.symbol = substitute(name, found);
    /* As after any dlsym that succeeds. One that we leave alone sets its own error. */
    dlerror();
    return answer;
}
