/* One thread walks the folder, and queues its files in key order. Each worker takes a run of them
 * and writes it to a segment of its own, so neighbours by key stay neighbours on the disk. */
#include "copy/import.h"

#include "base/io.h"
#include "base/threads.h"
#include "copy/empty_folders.h"
#include "copy/import_file.h"
#include "source/walk.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#define SORT_LIMIT 131072
#define QUEUE_FILES 16384
#define WORKERS_MIN 4

/* A run holds about this much, going by the files seen so far, and so few if they are large. */
#define RUN_BYTES (8 * MIB)
#define RUN_FILES 2048

/* In a shared store each run costs its readers a request, so runs are this much longer. */
#define SHARED_RUN_FACTOR 4
#define RUN_FILES_MAX (SHARED_RUN_FACTOR * RUN_FILES)

typedef struct import_job {
    /* Set before the workers start. */
    tw_store *store;
    task *task;
    int folder_fd;
    char folder[PATH_MAX]; /* as the user wrote it */
    slice bucket;
    slice prefix;
    bool is_whole_key;

    /* The walking thread's. */
    empty_folders empty;

    /* Under `mutex`. */
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    char *queue[QUEUE_FILES];
    size_t added;
    size_t taken;
    size_t run_files;
    bool walked;
    atomic_bool failed;
    tw_error failure;
} import_job;

typedef struct worker {
    import_job *job;
    importer importer;
    size_t count;
    char *paths[RUN_FILES_MAX];
    existing old[RUN_FILES_MAX];
} worker;

static void stop_all(import_job *job, const tw_error *cause)
{
    pthread_mutex_lock(&job->mutex);
    if (!job->failed) {
        job->failure = *cause;
        job->failed = true;
    }
    pthread_cond_broadcast(&job->changed);
    pthread_mutex_unlock(&job->mutex);
}

static void name_file(const import_job *job, const char *path, tw_error *error)
{
    error_prefix(error, "%s%s%s", job->folder, walk_separator(job->folder), path);
}

static slice key_of(const import_job *job, const char *path,
                    char key[KEY_MAX_BYTES + 1 + TW_KEY_BYTES])
{
    char *end = mempcpy(key, job->prefix.data, job->prefix.size);
    return (slice){key, (size_t)(stpcpy(end, job->is_whole_key ? "" : path) - key)};
}

static tw_status queue_file(void *context, int folder_fd, const char *name, slice path,
                            tw_error *error)
{
    import_job *job = context;
    char key[KEY_MAX_BYTES + 1 + TW_KEY_BYTES];
    if (key_check(key_of(job, path.data, key), error) != TW_OK) {
        name_file(job, path.data, error);
        task_problem(job->task, error);
        return TW_OK;
    }
    char *copy = strdup(path.data);
    if (!copy) {
        return fail_memory(error);
    }
    pthread_mutex_lock(&job->mutex);
    while (job->added - job->taken == QUEUE_FILES && !job->failed) {
        pthread_cond_wait(&job->changed, &job->mutex);
    }
    if (!job->failed) {
        job->queue[job->added++ % QUEUE_FILES] = copy;
        copy = NULL;
    }
    if ((job->added - job->taken) % job->run_files == 0) {
        pthread_cond_broadcast(&job->changed);
    }
    pthread_mutex_unlock(&job->mutex);
    free(copy);
    return job->failed ? fail_cancelled(error) : task_check(job->task, error);
}

/* Frees the worker's run, and gives it the next; false if there is none. */
static bool take_run(worker *w, uint64_t last_run_bytes)
{
    import_job *job = w->job;
    for (size_t i = 0; i < w->count; i++) {
        free(w->paths[i]);
    }
    pthread_mutex_lock(&job->mutex);
    if (w->count > 0) {
        size_t factor = store_is_remote(job->store) ? SHARED_RUN_FACTOR : 1;
        job->run_files =
            clamp(factor * RUN_BYTES * w->count / (last_run_bytes + 1), 1, factor * RUN_FILES);
    }
    while (job->added - job->taken < job->run_files && !job->walked && !job->failed) {
        pthread_cond_wait(&job->changed, &job->mutex);
    }
    w->count = job->failed ? 0 : MIN(job->added - job->taken, job->run_files);
    for (size_t i = 0; i < w->count; i++) {
        w->paths[i] = job->queue[job->taken++ % QUEUE_FILES];
    }
    pthread_cond_broadcast(&job->changed);
    pthread_mutex_unlock(&job->mutex);
    return w->count > 0;
}

static tw_status look_up_run(worker *w, tw_error *error)
{
    const import_job *job = w->job;
    catalog *c = NULL;
    bucket_info bucket;
    TRY(store_begin(job->store, false, &c, error));
    tw_status status = catalog_bucket(c, job->bucket, &bucket, error);
    for (size_t i = 0; status == TW_OK && i < w->count; i++) {
        char key[KEY_MAX_BYTES + 1 + TW_KEY_BYTES];
        object o;
        status =
            catalog_find(c, bucket.id, key_of(job, w->paths[i], key), &o, &w->old[i].found, error);
        if (status == TW_OK && w->old[i].found) {
            status = import_note_existing(&w->old[i], &o, error);
        }
    }
    return store_end(job->store, c, status, error);
}

static tw_status import_run(worker *w, uint64_t *bytes, tw_error *error)
{
    const import_job *job = w->job;
    importer *im = &w->importer;
    TRY(look_up_run(w, error));
    for (size_t i = 0; i < w->count && !job->failed; i++) {
        char key[KEY_MAX_BYTES + 1 + TW_KEY_BYTES];
        url name = {job->bucket, key_of(job, w->paths[i], key)};
        bool unchanged = false;
        TRY(task_check(job->task, error));
        tw_status status =
            import_file(im, job->folder_fd, w->paths[i], name, &w->old[i], &unchanged, error);
        if (status == TW_OK) {
            *bytes += im->file_bytes;
        } else if (status != TW_CANCELLED) {
            name_file(job, w->paths[i], error);
        }
        TRY(import_conclude(im, status, unchanged, error));
    }
    return TW_OK;
}

static void *run_worker(void *argument)
{
    worker *w = argument;
    tw_error error;
    tw_status status = tw_writer_open(w->job->store, &w->importer.writer, &error);
    for (uint64_t bytes = 0; take_run(w, bytes);) {
        bytes = 0;
        if (status != TW_OK || (status = import_run(w, &bytes, &error)) != TW_OK) {
            stop_all(w->job, &error);
        }
    }
    /* What is whole is kept, also after Ctrl-C, so that the next run goes on from there. */
    if ((status == TW_OK || status == TW_CANCELLED) &&
        tw_commit(w->importer.writer, &error) != TW_OK) {
        stop_all(w->job, &error);
    }
    tw_writer_close(w->importer.writer);
    buffer_free(&w->importer.data);
    return NULL;
}

static void see_empty_folder(void *context, slice path)
{
    empty_folders_add_folder(&((import_job *)context)->empty, path);
}

static tw_status queue_files(import_job *job, const char *file, tw_error *error)
{
    if (file) {
        return queue_file(job, job->folder_fd, file, slice_of(file), error);
    }
    struct stat store;
    int code = io_stat(job->store->folder_fd, &store);
    if (code != 0) {
        return fail_errno(error, code, "%s", job->store->folder);
    }
    walk w = {job->folder,
              queue_file,
              job,
              job->task,
              SORT_LIMIT,
              &store,
              .visit_empty = see_empty_folder};
    tw_status status = walk_folder(&w, job->folder_fd, error);
    tw_error note;
    if (empty_folders_finish(&job->empty, &note) && status == TW_OK) {
        name_file(job, "", &note);
        task_note(job->task, &note);
    }
    return status;
}

static tw_status run_import(import_job *job, const char *file, tw_error *error)
{
    size_t count = clamp(thread_cores(), WORKERS_MIN, THREADS_MAX);
    pthread_t threads[THREADS_MAX];
    worker *workers = calloc(count, sizeof *workers);
    tw_error cause;
    tw_status status = workers ? TW_OK : fail_memory(&cause);
    size_t started = 0;
    while (status == TW_OK && started < count) {
        workers[started].job = job;
        workers[started].importer = (importer){job->store, job->task};
        status = thread_start(&threads[started], run_worker, &workers[started], &cause);
        started += status == TW_OK;
    }
    if (status != TW_OK || queue_files(job, file, &cause) != TW_OK) {
        stop_all(job, &cause);
    }
    pthread_mutex_lock(&job->mutex);
    job->walked = true;
    pthread_cond_broadcast(&job->changed);
    pthread_mutex_unlock(&job->mutex);
    while (started > 0) {
        pthread_join(threads[--started], NULL);
    }
    for (; job->taken < job->added; job->taken++) {
        free(job->queue[job->taken % QUEUE_FILES]);
    }
    free(workers);
    return job->failed ? error_copy(error, &job->failure) : TW_OK;
}

tw_status import_files(const char *source, const char *store, const char *address, task *t,
                       tw_error *error)
{
    url name;
    TRY(url_parse(address, &name, error));
    import_job job = {.task = t,
                      .bucket = name.bucket,
                      .mutex = PTHREAD_MUTEX_INITIALIZER,
                      .changed = PTHREAD_COND_INITIALIZER,
                      .run_files = 1};
    const char *file = NULL;
    TRY(walk_open_root(source, job.folder, &job.folder_fd, &file, error));
    char prefix[KEY_MAX_BYTES + 1];
    job.prefix = import_prefix(name.key, file != NULL, prefix, &job.is_whole_key);
    tw_status status = import_open_store(store, name.bucket, &job.store, error);
    if (status == TW_OK) {
        status = run_import(&job, file, error);
    }
    tw_store_close(job.store);
    io_close(&job.folder_fd);
    return status;
}
