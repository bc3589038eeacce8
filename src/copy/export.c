#include "copy/export.h"

#include "base/io.h"
#include "base/threads.h"
#include "copy/paths.h"
#include "copy/read_ahead.h"
#include "source/source.h"
#include "source/stored.h"
#include "source/walk.h"

#include <errno.h>
#include <unistd.h>

#define EXPORT_THREADS 8
#define RUN_SAMPLES_MAX 1024

/* One thread's own. */
typedef struct source {
    reader reader;    /* for the store */
    read_ahead input; /* for S3 */
    bool failed;      /* the latest failure was the input's, which names the object */
} source;

typedef struct export_job {
    dataset *dataset;
    task *task;
    int folder_fd;
    size_t run; /* samples that a thread takes at a time */
    source sources[EXPORT_THREADS];
} export_job;

typedef struct output {
    task *task;
    int fd;
    uint64_t size;
} output;

/* Passes on the bytes of the object that `s->input` has reached. */
static tw_status read_object(source *s, bytes_fn *take, void *context, tw_error *error)
{
    const dataset *d = s->input.dataset;
    if (!d->ops->is_remote) {
        return stored_read(d, *s->input.objects, &s->reader, take, context, error);
    }
    uint64_t size = dataset_sample_bytes(d, *s->input.objects);
    for (uint64_t at = 0; at < size; at += READ_AHEAD_MAX_BYTES) {
        slice bytes;
        tw_status status =
            read_ahead_take(&s->input, at, MIN(size - at, READ_AHEAD_MAX_BYTES), &bytes, error);
        s->failed = status != TW_OK;
        TRY(status);
        TRY(take(context, bytes, error));
    }
    return TW_OK;
}

static void close_source(source *s)
{
    reader_close(&s->reader);
    read_ahead_close(&s->input);
}

static tw_status write_to_file(void *context, slice bytes, tw_error *error)
{
    output *out = context;
    TRY(task_check(out->task, error));
    int code = io_write(out->fd, bytes.data, bytes.size, out->size);
    out->size += bytes.size;
    out->task->bytes += bytes.size;
    return code ? fail_errno(error, code, "cannot write its file") : TW_OK;
}

/* The rename keeps a partial file from ever having the name, and replaces a link, not its target.
 */
static tw_status write_file(export_job *job, source *s, int folder_fd, const char *name,
                            tw_error *error)
{
    char temporary[IO_TEMPORARY_NAME_BYTES];
    output out = {job->task, -1, 0};
    int code = io_open_temporary(folder_fd, temporary, &out.fd);
    if (code != 0) {
        return fail_errno(error, code, "cannot create its file");
    }
    tw_status status = read_object(s, write_to_file, &out, error);
    io_close(&out.fd);
    if (status == TW_OK && (code = io_rename(folder_fd, temporary, name)) != 0) {
        status = fail_errno(error, code, "cannot create its file");
    }
    if (status != TW_OK) {
        io_unlink(folder_fd, temporary);
    }
    return status;
}

static tw_status export_sample(export_job *job, source *s, uint64_t sample, tw_error *error)
{
    char key[TW_KEY_BYTES];
    TRY(keys_get(job->dataset->keys, sample, key, error));
    char *path = key + job->dataset->base_size;
    int folder_fd = -1;
    char *name = NULL;
    tw_status status =
        path_open_parent(job->folder_fd, path, dataset_sample_bytes(job->dataset, sample), true,
                         &folder_fd, &name, error);
    if (status == TW_OK && name[0]) {
        status = write_file(job, s, folder_fd, name, error);
    }
    io_close(&folder_fd);
    return status;
}

static tw_status export_run(void *context, unsigned worker, size_t item, tw_error *error)
{
    export_job *job = context;
    source *s = &job->sources[worker];
    uint32_t numbers[RUN_SAMPLES_MAX] = {0};
    size_t count = MIN(job->run, job->dataset->count - item * job->run);
    for (size_t i = 0; i < count; i++) {
        numbers[i] = (uint32_t)(item * job->run + i);
    }
    read_ahead_begin(&s->input, numbers, count);
    for (size_t i = 0; i < count; i++, read_ahead_next(&s->input)) {
        TRY(task_check(job->task, error));
        s->failed = false;
        tw_status status = export_sample(job, s, numbers[i], error);
        if (status == TW_OK) {
            job->task->objects++;
            continue;
        }
        if (status != TW_CANCELLED && !s->failed) {
            dataset_name_sample(job->dataset, numbers[i], error);
        }
        if (status == TW_CANCELLED || status == TW_NO_SPACE || status == TW_NO_MEMORY ||
            (s->failed && !read_ahead_may_go_on(&s->input, status))) {
            return status;
        }
        task_problem(job->task, error);
    }
    return TW_OK;
}

static tw_status export_all(export_job *job, const char *folder, tw_error *error)
{
    int code = io_make_folders(folder);
    code = code ? code : io_open(AT_FDCWD, folder, O_RDONLY | O_DIRECTORY, &job->folder_fd);
    if (code != 0) {
        return fail_errno(error, code, "%s", folder);
    }
    uint64_t count = job->dataset->count;
    job->run = clamp(count / ((uint64_t)4 * EXPORT_THREADS), 1, RUN_SAMPLES_MAX);
    TRY(parallel_for(divide_up(count, job->run), EXPORT_THREADS, export_run, job, error));
    code = io_sync_file_system(job->folder_fd);
    return code ? fail_errno(error, code, "cannot sync %s", folder) : TW_OK;
}

/* Only buckets are exported, so a path gets the error of a bad address. */
static tw_status open_bucket(const dataset_request *request, dataset **opened, tw_error *error)
{
    url name;
    if (source_of(request->address)->is_file_tree) {
        TRY(url_parse(request->address, &name, error));
    }
    return dataset_open(request, opened, error);
}

tw_status export_files(const char *store, const char *address, const char *folder, task *t,
                       tw_error *error)
{
    export_job job = {.task = t, .folder_fd = -1};
    dataset_request request = {
        .address = address, .store = store, .keep_markers = true, .stop = {task_is_cancelled, t}};
    TRY(path_check(folder, error));
    TRY(open_bucket(&request, &job.dataset, error));
    for (size_t i = 0; i < EXPORT_THREADS; i++) {
        job.sources[i].input = (read_ahead){job.dataset, t};
    }
    tw_status status = export_all(&job, folder, error);
    for (size_t i = 0; i < EXPORT_THREADS; i++) {
        close_source(&job.sources[i]);
    }
    io_close(&job.folder_fd);
    dataset_close(job.dataset);
    return status;
}

static tw_status write_to_stream(void *context, slice bytes, tw_error *error)
{
    while (bytes.size > 0) {
        ssize_t count = TEMP_FAILURE_RETRY(write(*(int *)context, bytes.data, bytes.size));
        if (count < 0) {
            return fail_errno(error, errno, "cannot write the output");
        }
        bytes = slice_from(bytes, (size_t)count);
    }
    return TW_OK;
}

tw_status export_stream(const char *store, const char *address, int fd, tw_error *error)
{
    dataset *d = NULL;
    dataset_request request = {
        .address = address, .store = store, .one_object = true, .keep_markers = true};
    TRY(open_bucket(&request, &d, error));
    task unwatched = {0};
    source s = {.input = {d, &unwatched, .objects = &(uint32_t){0}, .count = 1}};
    tw_status status = read_object(&s, write_to_stream, &fd, error);
    if (status != TW_OK && !s.failed) {
        dataset_name_sample(d, 0, error);
    }
    close_source(&s);
    dataset_close(d);
    return status;
}
