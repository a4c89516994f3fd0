/* Walks Python stacks. A thread reads its own without the GIL: only that thread can change it, and taking the GIL
 * inside an operator or a driver call could deadlock.
 */
#define Py_BUILD_CORE_MODULE
#include <Python.h>
#include <frameobject.h>
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "host.h"

#if PY_VERSION_HEX >= 0x030E0000
#include <internal/pycore_interpframe.h>
#define FIRST_LOCAL(frame) (PyStackRef_IsNull((frame)->localsplus[0]) ? NULL : PyStackRef_AsPyObjectBorrow((frame)->localsplus[0]))
#elif PY_VERSION_HEX >= 0x030B0000
#include <internal/pycore_frame.h>
#define FIRST_LOCAL(frame) (frame)->localsplus[0]
#else
#define FIRST_LOCAL(frame) (frame)->f_localsplus[0]
#endif

#if PY_VERSION_HEX >= 0x030D0000
#define INNERMOST(state) (state)->current_frame
#define CODE(frame) _PyFrame_GetCode(frame)
#elif PY_VERSION_HEX >= 0x030B0000
#define INNERMOST(state) (state)->cframe->current_frame
#define CODE(frame) (frame)->f_code
#else
#define INNERMOST(state) (state)->frame
#define CODE(frame) (frame)->f_code
#endif

#if PY_VERSION_HEX >= 0x030B0000
typedef _PyInterpreterFrame Frame;
#define CALLER(frame) (frame)->previous
#define IS_RUNNING(frame) !_PyFrame_IsIncomplete(frame)
#define BYTE_OFFSET(frame) (_PyInterpreterFrame_LASTI(frame) * 2)
#else
typedef PyFrameObject Frame;
#define CALLER(frame) (frame)->f_back
#define IS_RUNNING(frame) 1
#define BYTE_OFFSET(frame) ((frame)->f_lasti * (PY_MINOR_VERSION == 10 ? 2 : 1))
#endif

#define MAX_DEPTH 256
/* While no thread has events, the latest threads that had any are sampled this often. */
#define SAMPLE_PERIOD_US 2000
#define SAMPLED_THREADS 16

/* A code object's address may be used again, so its names are a part of its identity. */
struct identity {
    int64_t parent, offset;
    PyCodeObject *code;
    PyObject *file, *function;
    PyTypeObject *module;
};

static PyCodeObject *module_call;
static struct {
    unsigned long ident; /* Python's name for it */
    int64_t id;
} sampled[SAMPLED_THREADS];
static unsigned sampled_count;
static __thread int is_sampled;
/* When the sampler last saw no events, or 0 if there have been some since. */
static int64_t quiet_since;

static int64_t text_of(PyObject *text) {
    return ks_text(PyUnicode_DATA(text), (size_t)PyUnicode_GET_LENGTH(text) * PyUnicode_KIND(text), (enum encoding)PyUnicode_KIND(text));
}

static int64_t frame_id(const struct identity *frame) {
    int is_new;
    int64_t id = ks_frame_id(frame, sizeof *frame, &is_new);
    if (is_new) {
        const char *module = frame->module ? frame->module->tp_name : NULL;
        ks_write_frame(&(struct stack_frame){id, frame->parent, text_of(frame->file), text_of(frame->function),
                                             PyCode_Addr2Line(frame->code, (int)frame->offset),
                                             module ? ks_text(module, strlen(module), UTF_8) : 0});
    }
    return id;
}

static int64_t stack_of(PyThreadState *state) {
    /* The last stack, from the outside in. Most of it is the same the next time. */
    static __thread struct {
        struct identity identity;
        int64_t id;
    } known[MAX_DEPTH];
    Frame *frames[MAX_DEPTH];
    int count = 0;
    for (Frame *frame = INNERMOST(state); frame && count < MAX_DEPTH; frame = CALLER(frame))
        if (IS_RUNNING(frame)) frames[count++] = frame;
    int64_t id = 0;
    for (__typeof__(&*known) level = known; count--; id = level++->id) {
        PyCodeObject *code = CODE(frames[count]);
        PyObject *self = code == module_call ? FIRST_LOCAL(frames[count]) : NULL;
        if (self && PyCell_Check(self)) self = PyCell_GET(self);
        struct identity identity = {id, BYTE_OFFSET(frames[count]), code, code->co_filename, code->co_name, self ? Py_TYPE(self) : NULL};
        if (memcmp(&identity, &level->identity, sizeof identity)) level->identity = identity, level->id = frame_id(&identity);
    }
    return id;
}

static void sample_this_thread(void) {
    unsigned slot = __atomic_fetch_add(&sampled_count, 1, __ATOMIC_RELAXED) % SAMPLED_THREADS;
    sampled[slot].ident = (unsigned long)pthread_self(), sampled[slot].id = ks_thread();
    is_sampled = 1;
}

static int64_t own_stack(void) {
    PyThreadState *state = PyGILState_GetThisThreadState();
    int64_t stack = state ? stack_of(state) : 0;
    if (stack && !is_sampled) sample_this_thread();
    __atomic_store_n(&quiet_since, 0, __ATOMIC_RELAXED);
    return stack;
}

/* Called again in a forked child, whose thread has a new id. */
void start_frames(PyObject *code_of_module_call) {
    module_call = (PyCodeObject *)code_of_module_call;
    memset(sampled, 0, sizeof sampled);
    sample_this_thread();
    ks_set_stack_walker(own_stack);
}

/* The sampler's thread calls these two in turn: this one without the GIL. It gives 0 when nothing is left to record. */
int wait_for_pause(void) {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, NULL);
    while (!ks_has_finished()) {
        int64_t began = ks_now();
        int is_recording = ks_has_spool() && ks_in_window(began);
        __atomic_store_n(&quiet_since, began, __ATOMIC_RELAXED);
        usleep(is_recording ? SAMPLE_PERIOD_US : 20 * SAMPLE_PERIOD_US);
        if (is_recording && __atomic_compare_exchange_n(&quiet_since, &began, ks_now(), 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED))
            return 1;
    }
    return 0;
}

/* With the GIL held, the other threads' stacks stand still. A sample begins when the GIL was asked for, since a call
 * that keeps it, such as pickle.loads, lets go only as it returns. */
void sample_threads(void) {
    int64_t now = ks_now(), asked = __atomic_load_n(&quiet_since, __ATOMIC_RELAXED);
    for (PyThreadState *state = PyInterpreterState_ThreadHead(PyInterpreterState_Get()); state; state = PyThreadState_Next(state))
        for (int i = 0; i < SAMPLED_THREADS; i++)
            if (sampled[i].id && sampled[i].ident == state->thread_id)
                ks_write_event(&(struct host_event){STACK_SAMPLE, 0, sampled[i].id, asked ? asked : now, now, stack_of(state), 0, 0});
}
