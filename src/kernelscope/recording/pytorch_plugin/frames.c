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
/* The main thread is sampled this often while it has no events. */
#define SAMPLE_PERIOD_US 2000

/* A code object's address may be used again, so its names are a part of its identity. */
struct identity {
    int64_t parent, offset;
    PyCodeObject *code;
    PyObject *file, *function;
    PyTypeObject *module;
};

static PyCodeObject *module_call;
static PyThreadState *main_state;
static int64_t main_thread, main_events;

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

static int64_t own_stack(void) {
    PyThreadState *state = PyGILState_GetThisThreadState();
    if (state == main_state) __atomic_store_n(&main_events, main_events + 1, __ATOMIC_RELAXED);
    return state ? stack_of(state) : 0;
}

void start_frames(PyObject *code_of_module_call) {
    module_call = (PyCodeObject *)code_of_module_call;
    main_state = PyThreadState_Get();
    main_thread = ks_thread();
    ks_set_stack_walker(own_stack);
}

/* The sampler's thread calls these two in turn: this one without the GIL. */
void wait_for_pause(void) {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, NULL);
    for (;;) {
        int64_t before = __atomic_load_n(&main_events, __ATOMIC_RELAXED);
        int is_recording = ks_has_spool() && ks_in_window(ks_now());
        usleep(is_recording ? SAMPLE_PERIOD_US : 20 * SAMPLE_PERIOD_US);
        if (is_recording && before == __atomic_load_n(&main_events, __ATOMIC_RELAXED)) return;
    }
}

/* With the GIL held, the main thread's stack stands still. */
void sample_main_thread(void) {
    int64_t now = ks_now();
    ks_write_event(&(struct host_event){STACK_SAMPLE, 0, main_thread, now, now, stack_of(main_state), 0, 0});
}
