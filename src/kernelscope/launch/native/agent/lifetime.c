/* Starts the agent when the driver loads it, and gets its records to disk however the process ends. */
#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "../loaded.h"
#include "agent.h"

#define FLUSH_PERIOD_NS 100000000ll
/* How long kernels launched inside the window may take to finish once it has closed. */
#define WINDOW_GRACE_NS 5000000000ll

struct cupti cupti;

static pid_t owner;
static pthread_mutex_t flushing = PTHREAD_MUTEX_INITIALIZER;
static sem_t wake;
static int uses_cupti, finished, exiting, requests, answered;

static void flush(int forced, int last) {
    pthread_mutex_lock(&flushing);
    if (!finished) {
        if (uses_cupti) cupti.cuptiActivityFlushAll(forced ? KS_CUPTI_ACTIVITY_FLAG_FLUSH_FORCED : 0);
        int lost = flush_spool();
        if (last) stop_launches(), close_spool();
        if (last && !lost) spool_event("end");
        finished = last;
    }
    pthread_mutex_unlock(&flushing);
}

int ks_has_finished(void) { return finished; }

static int window_is_over(void) {
    int64_t late = window.closes_ns ? ks_now() - window.closes_ns : 0;
    return late > WINDOW_GRACE_NS || (late > 2 * FLUSH_PERIOD_NS && window.last_dispatch >= window.last_launch);
}

static void *flush_periodically(void *unused) {
    while (!finished) {
        struct timespec until;
        clock_gettime(CLOCK_REALTIME, &until);
        int64_t ns = until.tv_nsec + FLUSH_PERIOD_NS;
        until = (struct timespec){until.tv_sec + ns / 1000000000, ns % 1000000000};
        sem_timedwait(&wake, &until);
        int asked = __atomic_load_n(&requests, __ATOMIC_ACQUIRE), over = window_is_over();
        flush(asked != answered || over, exiting || over);
        if (over) stop_activity();
        __atomic_store_n(&answered, asked, __ATOMIC_RELEASE);
    }
    return unused;
}

/* Safe in a signal handler: the other thread does the work, and may be stuck behind this one's locks. */
static void ask_for_flush(void) {
    if (getpid() != owner) return;
    int ticket = __atomic_add_fetch(&requests, 1, __ATOMIC_RELEASE);
    sem_post(&wake);
    for (int waited = 0; waited < 2000 && !finished && __atomic_load_n(&answered, __ATOMIC_ACQUIRE) < ticket; waited++)
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
}

static void exit_directly(void) {
    if (getpid() != owner) return;
    exiting = 1;
    ask_for_flush();
}

static void exit_normally(void) {
    if (getpid() != owner || finished) return;
    describe_libraries();
    flush(1, 1);
}

static void fatal_signal(int number) {
    struct sigaction current;
    sigaction(number, NULL, &current);
    /* A handler that the program installed later may only be passing the signal on, and survive it. */
    if (current.sa_handler != fatal_signal && current.sa_handler != SIG_DFL) return;
    ask_for_flush();
    signal(number, SIG_DFL);
    raise(number);
}

static void cupti_claimed(void) {
    flush(1, 0);
    spool_event("conflict");
}

static void cupti_refused(void) { spool_event("refused"); }

static void install_exit_handlers(void) {
    static const int fatal[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTERM, SIGINT};
    for (size_t i = 0; i < sizeof fatal / sizeof *fatal; i++) {
        struct sigaction current;
        if (!sigaction(fatal[i], NULL, &current) && current.sa_handler == SIG_DFL)
            sigaction(fatal[i], &(struct sigaction){.sa_handler = fatal_signal}, NULL);
    }
    atexit(exit_normally);
    sem_init(&wake, 0, 0);
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    if (!pthread_create(&thread, NULL, flush_periodically, NULL)) pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

/* The program's own CUPTI fits its CUDA, and two in one process would conflict. */
static int bind_cupti(void) {
    const char *choices[] = {getenv("KERNELSCOPE_CUPTI"), "libcupti.so.13", "libcupti.so.12"};
    for (int i = 0; i < 3 && !loaded_symbol("libcupti", "cuptiSubscribe", NULL); i++)
        if (choices[i] && *choices[i]) dlopen(choices[i], RTLD_LAZY);
    int complete = 1;
#define BIND(name, ...) complete &= !!(cupti.name = loaded_symbol("libcupti", #name, NULL));
    CUPTI_FUNCTIONS(BIND)
    return complete;
}

static int64_t setting(const char *name) {
    const char *text = getenv(name);
    return text ? atoll(text) : 0;
}

static int start_spool(void) {
    const char *spool = getenv("KERNELSCOPE_SPOOL");
    if (owner || !spool || open_spool(spool)) return 0;
    owner = getpid();
    describe_rank();
    return 1;
}

void ks_start_without_cupti(void) {
    if (start_spool()) install_exit_handlers();
}

/* The driver calls this from cuInit, because CUDA_INJECTION64_PATH names this library. */
EXPORT int InitializeInjection(void) {
    static const struct observer observer = {call_begins, call_ends, cupti_claimed, cupti_refused, exit_directly};
    if (!start_spool()) return 1;
    window.opens_ns = setting("KERNELSCOPE_OPENS_NS");
    window.closes_ns = setting("KERNELSCOPE_CLOSES_NS");
    if (!bind_cupti()) {
        spool_event("no-cupti");
        return 1;
    }
    void (*observe)(const struct observer *) = dlsym(RTLD_DEFAULT, "ks_observe");
    int (*is_claimed)(void) = dlsym(RTLD_DEFAULT, "ks_cupti_is_claimed");
    int result = is_claimed && is_claimed() ? KS_CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED : subscribe();
    if (result || (result = start_activity())) {
        const char *why = "unknown error";
        cupti.cuptiGetResultString(result, &why);
        stop_launches();
        if (result == KS_CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED) spool_event("conflict");
        else spool_event("failed\t%s", why);
        return 1;
    }
    uses_cupti = 1;
    install_exit_handlers();
    if (observe) observe(&observer);
    else spool_event("no-interposer");
    return 1;
}
