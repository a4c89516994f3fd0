/* Buffered files. stdio would not do: a forked child would write the parent's buffers again. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "agent.h"

static char folder[PATH_MAX];
static int lost, is_open;
static struct buffer {
    pthread_mutex_t lock;
    int file;
    size_t used;
    char data[1 << 16];
} buffers[STREAMS];

static int create(const char *name) {
    char path[PATH_MAX + 32];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
}

/* After one failure nothing more is written, so that no file has a hole in its middle. */
static void write_all(int file, const char *data, size_t bytes) {
    while (bytes && !lost) {
        ssize_t written = write(file, data, bytes);
        if (written < 0 && errno == EINTR) continue;
        if (written <= 0) {
            lost = 1;
            fprintf(stderr, "warning: kernelscope stops recording: cannot write to %s: %m\n", folder);
            return;
        }
        data += written;
        bytes -= (size_t)written;
    }
}

void close_spool(void) { __atomic_store_n(&is_open, 0, __ATOMIC_RELEASE); }

int ks_has_spool(void) { return __atomic_load_n(&is_open, __ATOMIC_ACQUIRE); }

int open_spool(const char *parent) {
    static const char *const names[STREAMS] = {"events", "texts", "frames", "host", "launches", "nodes", "dispatches", "copies"};
    snprintf(folder, sizeof folder, "%s/%d-XXXXXX", parent, getpid());
    if (!mkdtemp(folder)) return -1;
    for (int i = 0; i < STREAMS; i++) {
        pthread_mutex_init(&buffers[i].lock, NULL);
        if ((buffers[i].file = create(names[i])) < 0) return -1;
    }
    /* A forked child cannot use CUDA, and must not write its parent's rows. */
    pthread_atfork(NULL, NULL, close_spool);
    __atomic_store_n(&is_open, 1, __ATOMIC_RELEASE);
    return 0;
}

static void drain(struct buffer *buffer) {
    write_all(buffer->file, buffer->data, buffer->used);
    buffer->used = 0;
}

void spool_row(enum stream stream, const void *row, size_t bytes) {
    struct buffer *buffer = &buffers[stream];
    pthread_mutex_lock(&buffer->lock);
    if (buffer->used + bytes > sizeof buffer->data) drain(buffer);
    memcpy(buffer->data + buffer->used, row, bytes);
    buffer->used += bytes;
    pthread_mutex_unlock(&buffer->lock);
}

/* Events are rare and rows refer to them, so they are written at once. */
void spool_event(const char *format, ...) {
    char *line;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&line, format, arguments);
    va_end(arguments);
    if (length < 0) return;
    line[length] = '\n';
    pthread_mutex_lock(&buffers[EVENTS].lock);
    write_all(buffers[EVENTS].file, line, (size_t)length + 1);
    pthread_mutex_unlock(&buffers[EVENTS].lock);
    free(line);
}

void spool_module(int64_t number, const void *code, size_t bytes) {
    char name[32];
    snprintf(name, sizeof name, "%lld.cubin", (long long)number);
    int file = create(name);
    write_all(file, code, bytes);
    if (file >= 0) close(file);
}

int flush_spool(void) {
    for (int i = 0; i < STREAMS; i++) {
        pthread_mutex_lock(&buffers[i].lock);
        drain(&buffers[i]);
        pthread_mutex_unlock(&buffers[i].lock);
    }
    return lost;
}
