/* Imports that list their source first: from S3, and of archives. Each worker takes a run of
 * neighbours, or one archive, which it commits whole or not at all. */
#include "copy/import.h"

#include "copy/claims.h"
#include "copy/import_object.h"
#include "copy/unpack.h"
#include "source/source.h"
#include "source/walk.h"
#include "store/read/list.h"

#include <inttypes.h>

#define WORKERS 8
#define RUN_BYTES (32 * MIB)
#define RUN_OBJECTS_MAX 1024

typedef struct worker {
    importer importer;
    read_ahead input;
    buffer key;
    uint64_t staged; /* of the current archive: objects, unchanged ones, and bytes */
    uint64_t staged_unchanged;
    uint64_t staged_bytes;
    uint64_t replaced; /* its members whose name came again, and the first such key */
    buffer replaced_key;
} worker;

typedef struct listed_job {
    dataset *dataset;
    task *task;
    unpacking unpack;
    slice bucket;
    slice prefix;
    bool is_whole_key;
    buffer runs; /* where each starts, and the end: a uint32_t each */
    claims claims;
    worker workers[WORKERS];
} listed_job;

/* A source that is one file is an archive, whatever its name. */
static bool is_archive(const listed_job *job, slice name)
{
    return job->unpack != UNPACK_NOTHING && (job->dataset->unfiltered || unpack_ending(name) > 0);
}

static tw_status name_of(const listed_job *job, uint32_t number, char text[TW_KEY_BYTES],
                         slice *name, tw_error *error)
{
    TRY(keys_get(job->dataset->keys, number, text, error));
    *name = slice_of(text + job->dataset->base_size);
    return TW_OK;
}

/* Leaves the key for a name in `w->key`. */
static url target_of(const listed_job *job, worker *w, slice folder, slice name)
{
    buffer_set(&w->key, job->prefix);
    buffer_add(&w->key, folder);
    buffer_append(&w->key, "/", folder.size > 0 && !slice_ends_with(folder, slice_of("/")));
    buffer_append(&w->key, name.data, job->is_whole_key ? 0 : name.size);
    return (url){job->bucket, buffer_slice(&w->key)};
}

/* Checks the key, claims it, and finds what the store has under it. */
static tw_status prepare(listed_job *job, worker *w, uint32_t source, url name, existing *old,
                         tw_error *error)
{
    *old = (existing){0};
    if (w->key.failed) {
        return fail_memory(error);
    }
    TRY(key_check(name.key, error));
    uint32_t earlier = NO_CLAIM;
    if (job->unpack) {
        TRY(claims_add(&job->claims, name.key, source, &earlier, error));
    }
    if (earlier != NO_CLAIM && earlier != source) {
        char other[TW_KEY_BYTES];
        TRY(keys_get(job->dataset->keys, earlier, other, error));
        return fail(error, TW_CHANGED,
                    "\"%.*s\" also comes from %s, so none of this was imported; "
                    "`--unpack=folders` gives each archive a folder of its own",
                    SLICE_ARG(name.key), other);
    }
    /* A later member of one archive replaces an earlier one, whatever the store has. */
    if (earlier == source) {
        if (w->replaced++ == 0) {
            buffer_set(&w->replaced_key, name.key);
        }
        return TW_OK;
    }
    return list_at_once(w->importer.store, name, true, import_note_existing, old, error);
}

/* ---- Archives ---- */

static tw_status import_member(listed_job *job, worker *w, unpacker *u, slice folder,
                               const member *m, tw_error *error)
{
    uint32_t source = *w->input.objects;
    url name = target_of(job, w, folder, m->path);
    existing old;
    tw_status status = m->flaw ? fail(error, TW_INVALID, "%s", m->flaw)
                               : prepare(job, w, source, name, &old, error);
    if (status == TW_INVALID) {
        error_prefix(error, "%.*s", SLICE_ARG(m->path));
    }
    if (status != TW_OK) {
        dataset_name_sample(job->dataset, source, error);
    }
    if (status == TW_INVALID) {
        task_problem(job->task, error);
        return TW_OK;
    }
    TRY(status);
    bool unchanged = false;
    TRY(import_object(&w->importer, &(import_source){m->size, 0, unpack_read, u}, name, &old,
                      &unchanged, error));
    ++*(unchanged ? &job->task->unchanged : &job->task->objects);
    ++*(unchanged ? &w->staged_unchanged : &w->staged);
    w->staged_bytes += unchanged ? 0 : m->size;
    return TW_OK;
}

static tw_status import_members(listed_job *job, worker *w, unpacker *u, slice name,
                                tw_error *error)
{
    const char *slash = memrchr(name.data, '/', name.size);
    slice folder = {name.data, job->unpack == UNPACK_INTO_FOLDERS ? name.size - unpack_ending(name)
                               : slash                            ? (size_t)(slash - name.data)
                                                                  : 0};
    for (;;) {
        member m;
        TRY(unpack_next(u, &m, error));
        if (!m.path.data) {
            return TW_OK;
        }
        TRY(import_member(job, w, u, folder, &m, error));
    }
}

static void note_replaced(const listed_job *job, worker *w, uint32_t number)
{
    if (w->replaced > 0) {
        tw_error note;
        error_set(&note, TW_OK,
                  "members are left out because a later one has the same name (%" PRIu64
                  "%s \"%s\"); pack the archive again with unique names to keep them",
                  w->replaced, w->replaced > 1 ? ", such as" : ":", buffer_text(&w->replaced_key));
        dataset_name_sample(job->dataset, number, &note);
        task_note(job->task, &note);
    }
}

static tw_status import_archive(listed_job *job, worker *w, uint32_t number, slice name,
                                tw_error *error)
{
    importer *im = &w->importer;
    TRY(tw_commit(im->writer, error));
    w->staged = w->staged_unchanged = w->staged_bytes = w->replaced = 0;
    read_ahead_begin(&w->input, &number, 1);
    unpacker *u = NULL;
    tw_status status = unpack_open(&w->input, &u, error);
    status = status == TW_OK ? import_members(job, w, u, name, error) : status;
    unpack_close(u);
    if (status == TW_OK) {
        note_replaced(job, w, number);
        return tw_commit(im->writer, error);
    }
    job->task->objects -= w->staged;
    job->task->unchanged -= w->staged_unchanged;
    job->task->bytes -= w->staged_bytes;
    tw_writer_close(im->writer);
    im->writer = NULL;
    bool its_own = status == TW_CORRUPT || status == TW_CHANGED || status == TW_DENIED ||
                   status == TW_NOT_FOUND;
    if (!its_own) {
        return status;
    }
    task_problem(job->task, error);
    return TW_OK;
}

/* ---- Other objects ---- */

static tw_status read_listed(void *context, uint64_t offset, size_t size, slice *bytes,
                             tw_error *error)
{
    worker *w = context;
    tw_status status = read_ahead_take(&w->input, offset, size, bytes, error);
    w->importer.source_failed = status != TW_OK && read_ahead_may_go_on(&w->input, status);
    return status;
}

typedef struct wanted {
    uint32_t numbers[RUN_OBJECTS_MAX];
    uint64_t origins[RUN_OBJECTS_MAX];
    existing old[RUN_OBJECTS_MAX];
    size_t count;
} wanted;

static tw_status choose(listed_job *job, worker *w, uint32_t number, wanted *run, tw_error *error)
{
    char text[TW_KEY_BYTES];
    slice name;
    TRY(name_of(job, number, text, &name, error));
    TRY(dataset_origin(job->dataset, number, &run->origins[run->count], error));
    existing *old = &run->old[run->count];
    url target = target_of(job, w, slice_of(""), name);
    /* The marker of the source's own folder has no name within it. */
    tw_status status = name.size > 0 ? prepare(job, w, number, target, old, error) : TW_OK;
    if (status == TW_INVALID || status == TW_CHANGED) {
        dataset_name_sample(job->dataset, number, error);
        task_problem(job->task, error);
    } else if (status != TW_OK || name.size == 0) {
        return status;
    } else if (old->found && old->origin && old->origin == run->origins[run->count]) {
        job->task->unchanged++;
    } else {
        run->numbers[run->count++] = number;
    }
    return TW_OK;
}

static tw_status import_objects(listed_job *job, worker *w, const uint32_t *bounds, tw_error *error)
{
    importer *im = &w->importer;
    wanted run = {.count = 0};
    for (uint32_t number = bounds[0]; number < bounds[1]; number++) {
        TRY(choose(job, w, number, &run, error));
    }
    read_ahead_begin(&w->input, run.numbers, run.count);
    for (size_t i = 0; i < run.count; i++, read_ahead_next(&w->input)) {
        char text[TW_KEY_BYTES];
        slice name;
        TRY(name_of(job, run.numbers[i], text, &name, error));
        import_source source = {dataset_sample_bytes(job->dataset, run.numbers[i]), run.origins[i],
                                read_listed, w};
        bool unchanged = false;
        im->source_failed = false;
        tw_status status = import_object(im, &source, target_of(job, w, slice_of(""), name),
                                         &run.old[i], &unchanged, error);
        TRY(import_conclude(im, status, unchanged, error));
    }
    return TW_OK;
}

static tw_status import_run(void *context, unsigned number, size_t item, tw_error *error)
{
    listed_job *job = context;
    worker *w = &job->workers[number];
    const uint32_t *bounds = BUFFER_ITEMS(job->runs, uint32_t) + item;
    TRY(task_check(job->task, error));
    if (!w->importer.writer) {
        TRY(tw_writer_open(w->importer.store, &w->importer.writer, error));
    }
    char text[TW_KEY_BYTES];
    slice name;
    TRY(name_of(job, bounds[0], text, &name, error));
    return is_archive(job, name) ? import_archive(job, w, bounds[0], name, error)
                                 : import_objects(job, w, bounds, error);
}

static tw_status cut_runs(listed_job *job, tw_error *error)
{
    const dataset *d = job->dataset;
    uint64_t most = clamp(d->count / WORKERS, 1, RUN_OBJECTS_MAX);
    uint64_t bytes = RUN_BYTES;
    for (uint32_t i = 0, first = 0; i < d->count; i++) {
        char text[TW_KEY_BYTES];
        slice name;
        TRY(name_of(job, i, text, &name, error));
        uint64_t size = is_archive(job, name) ? RUN_BYTES : dataset_sample_bytes(d, i);
        if (bytes + MAX(size, 1) > RUN_BYTES || i - first == most || size >= RUN_BYTES) {
            buffer_append(&job->runs, &i, sizeof i);
            first = i;
            bytes = 0;
        }
        bytes += size;
    }
    buffer_append(&job->runs, &(uint32_t){(uint32_t)d->count}, sizeof(uint32_t));
    return job->runs.failed ? fail_memory(error) : TW_OK;
}

static tw_status run_workers(listed_job *job, tw_store *store, tw_error *error)
{
    TRY(cut_runs(job, error));
    for (size_t i = 0; i < WORKERS; i++) {
        job->workers[i] = (worker){{store, job->task}, {job->dataset, job->task}};
    }
    tw_status status =
        parallel_for(BUFFER_COUNT(job->runs, uint32_t) - 1, WORKERS, import_run, job, error);
    for (worker *w = job->workers; w < job->workers + WORKERS; w++) {
        /* What is whole is kept, also after a failure, so that the next run goes on from there. */
        tw_status kept = w->importer.writer
                             ? tw_commit(w->importer.writer, status == TW_OK ? error : NULL)
                             : TW_OK;
        status = status == TW_OK ? kept : status;
        tw_writer_close(w->importer.writer);
        read_ahead_close(&w->input);
        buffer_free(&w->key);
        buffer_free(&w->replaced_key);
    }
    return status;
}

tw_status import_listed(const char *source, const char *store, const char *address,
                        unpacking unpack, task *t, tw_error *error)
{
    url target;
    TRY(url_parse(address, &target, error));
    if (!source_of(source)->is_remote) {
        TRY(path_check(source, error));
    }
    listed_job job = {.task = t,
                      .unpack = unpack,
                      .bucket = target.bucket,
                      .claims.mutex = PTHREAD_MUTEX_INITIALIZER};
    dataset_request request = {
        .address = source, .keep_markers = true, .stop = {task_is_cancelled, t}};
    TRY(dataset_open(&request, &job.dataset, error));
    char prefix[KEY_MAX_BYTES + 1];
    job.prefix =
        import_prefix(target.key, job.dataset->unfiltered && !unpack, prefix, &job.is_whole_key);
    tw_store *opened = NULL;
    tw_status status = import_open_store(store, job.bucket, &opened, error);
    status = status == TW_OK ? run_workers(&job, opened, error) : status;
    tw_store_close(opened);
    claims_free(&job.claims);
    buffer_free(&job.runs);
    dataset_close(job.dataset);
    return status;
}
