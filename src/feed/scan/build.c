#include "feed/scan/build.h"

#include "base/interrupt.h"
#include "feed/scan/assembly.h"

#include <stdlib.h>
#include <unistd.h>

/* A remote file's index is mostly a wait, and so is a cold one's. */
#define REMOTE_THREADS 48
#define LOCAL_THREADS_MIN 4
#define POLL_NS (50 * NS_PER_MS)

#define LFS_START "version https://git-lfs"
#define LFS_MIN_BYTES 100
#define LFS_MAX_BYTES 400

typedef struct build {
    const scan_listing *listing;
    const tw_source_options *options;
    bool wants_groups;
    size_t count;
    atomic_size_t next;
    atomic_bool stopping;

    /* Under `mutex`. */
    pthread_mutex_t mutex;
    pthread_cond_t ended;
    unsigned running;
    size_t indexed;
    file_index **ready; /* of the files that wait for those before them */
    size_t added;
    assembly assembly;
    tw_error failure;
} build;

static tw_status check_is_data(const reader_ops *format, tw_file *f, tw_error *error)
{
    if (f->size == 0) {
        return format->allows_empty ? TW_OK : fail(error, TW_CORRUPT, "the file is empty");
    }
    char start[sizeof LFS_START] = "";
    if (f->size >= LFS_MIN_BYTES && f->size <= LFS_MAX_BYTES) {
        TRY(file_read(f, 0, sizeof start - 1, start, error));
    }
    if (strcmp(start, LFS_START) == 0) {
        return fail(error, TW_CORRUPT,
                    "this is a Git LFS pointer, and not the data; run `git lfs pull`, or scan the "
                    "dataset's hf:// address");
    }
    return TW_OK;
}

static tw_status index_file(const build *b, size_t number, tw_file *f, file_index *x,
                            tw_error *error)
{
    const scan_listing *l = b->listing;
    index_request request = {l->format, f, b->options, -1, .wants_groups = b->wants_groups};
    if (l->format->is_one_per_file) {
        request.label = labels_of(&l->labels, number);
        request.classes = buffer_slice(&l->classes);
        return file_blame(f, l->format->index(&request, x, error), error);
    }
    tw_status status = check_is_data(l->format, f, error);
    if (status == TW_OK && f->size > 0) {
        status = l->format->index(&request, x, error);
    }
    if (status == TW_CORRUPT && b->options->skip_corrupt && f->failure.status == TW_OK) {
        index_free(x);
        buffer_printf(&x->warning, "skipped, as %s", error->message);
        return TW_OK;
    }
    return file_blame(f, status, error);
}

static void free_index(file_index *x)
{
    if (x) {
        index_free(x);
        free(x);
    }
}

static tw_status hand_in(build *b, size_t number, file_index *x, tw_error *error)
{
    const uint32_t *objects = BUFFER_ITEMS(b->listing->objects, uint32_t);
    tw_status status = TW_OK;
    pthread_mutex_lock(&b->mutex);
    b->indexed++;
    b->ready[number] = x;
    for (; !b->stopping && status == TW_OK && b->ready[b->added]; b->added++) {
        status = assembly_add(&b->assembly, objects[b->added], b->ready[b->added], error);
        free_index(b->ready[b->added]);
        b->ready[b->added] = NULL;
    }
    if (status != TW_OK) {
        b->failure = *error;
        b->stopping = true;
    }
    pthread_mutex_unlock(&b->mutex);
    return status;
}

static tw_status index_files(build *b, host_reader *reader, tw_error *error)
{
    const scan_listing *l = b->listing;
    interrupter stop = interrupter_of_flag(&b->stopping);
    interrupt_watch(stop);
    TRY(host_reader_open(reader, l->dataset, stop, error));
    for (size_t number = 0; !b->stopping && (number = b->next++) < b->count;) {
        tw_file f;
        TRY(file_open(&f, l->dataset, BUFFER_ITEMS(l->objects, uint32_t)[number], reader, stop,
                      error));
        file_index *x = calloc(1, sizeof *x);
        tw_status status = x ? index_file(b, number, &f, x, error) : fail_memory(error);
        if (status != TW_OK) {
            free_index(x);
            return status;
        }
        TRY(hand_in(b, number, x, error));
    }
    return TW_OK;
}

/* With the mutex held. The first failure is the cause of the others. */
static void stop_with(build *b, const tw_error *cause)
{
    if (!b->stopping) {
        b->failure = *cause;
        b->stopping = true;
    }
}

static void *run_thread(void *argument)
{
    build *b = argument;
    host_reader reader = {0};
    tw_error error;
    error.status = index_files(b, &reader, &error);
    host_reader_close(&reader);
    pthread_mutex_lock(&b->mutex);
    if (error.status != TW_OK) {
        stop_with(b, &error);
    }
    b->running--;
    pthread_cond_signal(&b->ended);
    pthread_mutex_unlock(&b->mutex);
    return NULL;
}

static size_t threads_for(const scan_listing *l)
{
    if (l->format->is_one_per_file) {
        return 1;
    }
    bool is_far = l->dataset->ops->is_remote || l->dataset->ops->files_are_cache;
    return is_far ? REMOTE_THREADS : clamp(thread_cores(), LOCAL_THREADS_MIN, REMOTE_THREADS);
}

static void watch(build *b)
{
    const tw_source_options *options = b->options;
    while (b->running > 0) {
        struct timespec deadline = timespec_of(monotonic_ns() + POLL_NS);
        pthread_cond_clockwait(&b->ended, &b->mutex, CLOCK_MONOTONIC, &deadline);
        size_t indexed = b->indexed;
        pthread_mutex_unlock(&b->mutex);
        if (options->progress) {
            options->progress(options->context, indexed, b->count);
        }
        bool interrupted = interrupt_is_asked();
        pthread_mutex_lock(&b->mutex);
        if (interrupted) {
            stop_with(b, &(tw_error){TW_CANCELLED, "interrupted"});
        }
    }
}

static tw_status run(build *b, tw_error *error)
{
    pthread_t threads[REMOTE_THREADS];
    size_t started = 0;
    tw_status status = TW_OK;
    pthread_mutex_lock(&b->mutex);
    /* If a thread cannot start, the others do its share. */
    while (status == TW_OK && started < MIN(threads_for(b->listing), b->count)) {
        status = thread_start(&threads[started], run_thread, b, error);
        started += status == TW_OK;
    }
    b->running = (unsigned)started;
    watch(b);
    pthread_mutex_unlock(&b->mutex);
    for (size_t i = 0; i < started; i++) {
        pthread_join(threads[i], NULL);
    }
    for (size_t i = 0; i < b->count; i++) {
        free_index(b->ready[i]);
    }
    if (started == 0) {
        return status;
    }
    return b->stopping ? error_copy(error, &b->failure) : TW_OK;
}

tw_status build_manifest(const scan_listing *l, const tw_source_options *options, uint64_t request,
                         int fd, tw_error *error)
{
    for (bool wants_groups = false;; wants_groups = true) {
        build b = {l,
                   options,
                   wants_groups,
                   BUFFER_COUNT(l->objects, uint32_t),
                   .mutex = PTHREAD_MUTEX_INITIALIZER,
                   .ended = PTHREAD_COND_INITIALIZER,
                   .assembly = {l, {fd}}};
        b.ready = (file_index **)calloc(b.count + 1, sizeof(file_index *));
        tw_status status = b.ready ? run(&b, error) : fail_memory(error);
        free((void *)b.ready);
        status = assembly_finish(&b.assembly, request, status, error);
        if (!b.assembly.is_mixed || wants_groups || ftruncate(fd, 0) != 0) {
            return status;
        }
    }
}
