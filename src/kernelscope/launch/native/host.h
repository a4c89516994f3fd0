/* What the agent offers the sources of host events: its own, and those of recording/pytorch_plugin.
 * recording/host_events.py reads what they write.
 */
#pragma once
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

enum host_kind { API_CALL, RANGE, OPERATOR, COLLECTIVE, OVERHEAD, STACK_SAMPLE };
/* Python's own numbers for its strings. */
enum encoding { UTF_8 = 0, LATIN_1 = 1, UTF_16 = 2, UTF_32 = 4 };
enum { UNKNOWN_STACK = -1 };

struct host_event {
    int64_t kind, name, thread, start, end;
    int64_t stack; /* the thread's innermost Python frame at the end, or 0 */
    /* An API call: its correlation id. An operator: its autograd node, negated in backward, and its inputs' text.
     * A collective: its bytes and its group's size. */
    int64_t first, second;
};

/* One frame under one parent. `module` is the class whose call it is, or 0. */
struct stack_frame {
    int64_t id, parent, file, function, line, module;
};

int64_t ks_now(void);
int64_t ks_thread(void);
/* Nothing below may be written unless this process has a spool. */
int ks_has_spool(void);
/* The spool is closed for good: --duration is over, or the process ends. */
int ks_has_finished(void);
int ks_in_window(int64_t time);
/* Counts the CUDA calls of this thread that were recorded. */
int64_t ks_call_count(void);

int64_t ks_text(const void *data, size_t bytes, enum encoding);
void ks_write_event(const struct host_event *);
int64_t ks_frame_id(const void *identity, size_t bytes, int *is_new);
void ks_write_frame(const struct stack_frame *);

/* The walker gives the calling thread's stack. */
void ks_set_stack_walker(int64_t (*walker)(void));
int64_t ks_stack(void);

/* Where rocprofv3 traces the GPU, this opens a spool for host events alone. */
void ks_start_without_cupti(void);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
