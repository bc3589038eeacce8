/* place.h has the terms. The work has three phases, each of which threads share run by run.
 *
 *   1. Copy. Each item is described, compared if that is asked for, loaded and written. Then the
 *      destination is made durable.
 *   2. For `mv`, remove from the source each item that has arrived and is still that version.
 *   3. For `sync --delete`, remove what the source lacks, unless anything at all has failed. */
#include "copy/sync.h"

#include "base/threads.h"
#include "copy/inventory.h"
#include "copy/item.h"
#include "copy/sides.h"

#include <stdio.h>
#include <stdlib.h>

#define RUN_BYTES (16 * MIB)
#define RUN_ITEMS_MAX 256

typedef struct sync_job {
    const sync_request *request;
    task *task;
    sides sides;
    inventory old;
    buffer runs;       /* where each starts, and the end: a uint32_t each */
    uint64_t *arrived; /* for `mv`: each object's version once it is written, else 0 */
    atomic_bool source_has_objects;
    _Atomic uint64_t removed;
    copier copiers[COPY_THREADS];
} sync_job;

static tw_status cut_runs(sync_job *job, tw_error *error)
{
    const dataset *d = job->sides.dataset;
    uint64_t most = clamp(d->count / COPY_THREADS, 1, RUN_ITEMS_MAX);
    uint64_t bytes = RUN_BYTES + 1;
    for (uint32_t i = 0, first = 0; i < d->count; i++) {
        uint64_t size = dataset_sample_bytes(d, i);
        size = size > SMALL_ITEM_MAX_BYTES ? RUN_BYTES + 1 : size;
        if (bytes + size > RUN_BYTES || i - first == most) {
            buffer_append(&job->runs, &i, sizeof i);
            first = i;
            bytes = 0;
        }
        bytes += size;
    }
    buffer_append(&job->runs, &(uint32_t){(uint32_t)d->count}, sizeof(uint32_t));
    return job->runs.failed ? fail_memory(error) : TW_OK;
}

static tw_status begin_run(sync_job *job, unsigned thread, copier **c, tw_error *error)
{
    *c = &job->copiers[thread];
    (*c)->count = 0;
    if (!(*c)->items && !((*c)->items = calloc(RUN_ITEMS_MAX, sizeof(item)))) {
        return fail_memory(error);
    }
    return task_check(job->task, error);
}

/* The run's next item, emptied. It counts only once `count` is raised. */
static item *next_item(copier *c)
{
    item *it = &c->items[c->count];
    buffer metadata = it->metadata;
    buffer_clear(&metadata);
    *it = (item){.metadata = metadata};
    return it;
}

/* Its name is the one at the source. */
static tw_status next_source_item(copier *c, uint32_t number, item **next, tw_error *error)
{
    const dataset *d = c->input.dataset;
    item *it = *next = next_item(c);
    it->number = number;
    it->size = dataset_sample_bytes(d, number);
    TRY(keys_get(d->keys, number, it->key, error));
    it->name = slice_of(it->key + d->base_size);
    TRY(item_fail_at_source(c, it, c->from->ops->describe(c, it, error), error));
    return it->metadata.failed ? fail_memory(error) : TW_OK;
}

static void add_address(buffer *out, const place *p, slice name)
{
    buffer_printf(out, "%s%s%.*s", p->address, walk_separator(p->address), SLICE_ARG(name));
}

static void announce(const sync_job *job, const item *it, bool copies)
{
    const sides *s = &job->sides;
    buffer from = {0};
    buffer to = {0};
    add_address(&from, &s->from, slice_of(copies ? it->key + s->dataset->base_size : ""));
    add_address(&to, &s->to, it->name);
    job->request->announce(job->request->context, copies ? buffer_text(&from) : NULL,
                           buffer_text(&to), it->size);
    buffer_free(&from);
    buffer_free(&to);
}

/* ---- Copying ---- */

/* Adds the object to the run if it needs copying. */
static tw_status choose(sync_job *job, copier *c, uint32_t number, tw_error *error)
{
    item *it = NULL;
    TRY(next_source_item(c, number, &it, error));
    it->name = job->sides.single_name.data ? job->sides.single_name : it->name;
    listed old;
    bool is_there = inventory_find(&job->old, it->name, &old);
    if (!item_is_marker(it)) {
        job->source_has_objects = true;
    }
    /* The marker of the source's own folder has no name within it. */
    if (it->name.size == 0 && it->size == 0 && job->arrived) {
        job->arrived[number] = it->version;
    }
    if (it->failed || (it->name.size == 0 && it->size == 0)) {
        return TW_OK;
    }
    bool same = false;
    if (is_there && old.size == it->size) {
        TRY(item_fail(c, it, c->to->ops->compare(c, it, &old, &same, error), error));
    }
    job->task->unchanged += same;
    c->count += !same && !it->failed;
    return TW_OK;
}

static tw_status copy_run(void *context, unsigned thread, size_t run, tw_error *error)
{
    sync_job *job = context;
    const uint32_t *bounds = BUFFER_ITEMS(job->runs, uint32_t) + run;
    copier *c = NULL;
    TRY(begin_run(job, thread, &c, error));
    for (uint32_t number = bounds[0]; number < bounds[1]; number++) {
        TRY(choose(job, c, number, error));
    }
    if (c->count == 0) {
        return TW_OK;
    }
    if (job->request->dry_run) {
        for (const item *it = c->items; it < c->items + c->count; it++) {
            announce(job, it, true);
            job->task->bytes += it->size;
        }
    } else if (c->from->ops == c->to->ops && c->to->ops->share) {
        TRY(c->to->ops->share(c, error));
    } else {
        TRY(run_load(c, error));
        TRY(c->to->ops->write(c, error));
    }
    for (const item *it = c->items; it < c->items + c->count; it++) {
        if (!it->failed) {
            ++*(it->unchanged ? &job->task->unchanged : &job->task->objects);
        }
        if (!it->failed && job->arrived) {
            job->arrived[it->number] = it->version;
        }
    }
    return TW_OK;
}

/* ---- Removing ---- */

static tw_status remove_run(sync_job *job, copier *c, place *p, tw_error *error)
{
    if (c->count > 0 && !job->request->dry_run) {
        TRY(p->ops->remove(c, p, error));
    }
    for (const item *it = c->items; it < c->items + c->count; it++) {
        job->removed += !it->failed;
    }
    return TW_OK;
}

static tw_status remove_arrived(void *context, unsigned thread, size_t run, tw_error *error)
{
    sync_job *job = context;
    const uint32_t *bounds = BUFFER_ITEMS(job->runs, uint32_t) + run;
    copier *c = NULL;
    TRY(begin_run(job, thread, &c, error));
    for (uint32_t number = bounds[0]; number < bounds[1]; number++) {
        if (job->arrived[number] != 0) {
            item *it = NULL;
            TRY(next_source_item(c, number, &it, error));
            it->version = job->arrived[number];
            c->count += !it->failed;
        }
    }
    return remove_run(job, c, c->from, error);
}

static tw_status remove_extras(void *context, unsigned thread, size_t run, tw_error *error)
{
    sync_job *job = context;
    size_t end = MIN((run + 1) * RUN_ITEMS_MAX, inventory_count(&job->old));
    copier *c = NULL;
    TRY(begin_run(job, thread, &c, error));
    for (size_t i = run * RUN_ITEMS_MAX; i < end; i++) {
        listed extra;
        if (inventory_get_extra(&job->old, i, &extra) && extra.name.size > 0 &&
            !sync_excludes(job->request, extra.name)) {
            item *it = next_item(c);
            it->name = extra.name;
            it->size = extra.size;
            c->count++;
            if (job->request->dry_run) {
                announce(job, it, false);
            }
        }
    }
    return remove_run(job, c, c->to, error);
}

/* ---- The phases ---- */

/* What is whole is made durable also after a failure, so that the next run goes on from there. */
static tw_status run_phase(sync_job *job, size_t runs, parallel_fn *work, place *changed,
                           tw_error *error)
{
    bool dry_run = job->request->dry_run;
    tw_status status = parallel_for(runs, dry_run ? 1 : COPY_THREADS, work, job, error);
    if (dry_run || !changed->ops->commit) {
        return status;
    }
    tw_status kept = changed->ops->commit(changed, status == TW_OK ? error : NULL);
    return status == TW_OK ? kept : status;
}

static tw_status delete_extras(sync_job *job, tw_error *error)
{
    if (!job->source_has_objects) {
        return fail(error, TW_NOT_FOUND, "nothing was deleted: %s holds only empty folders",
                    job->request->source);
    }
    if (job->task->problems > 0) {
        tw_error note;
        error_set(&note, TW_OK, "nothing was deleted, since some objects could not be copied");
        task_note(job->task, &note);
        return TW_OK;
    }
    return run_phase(job, divide_up(inventory_count(&job->old), RUN_ITEMS_MAX), remove_extras,
                     &job->sides.to, error);
}

static tw_status run_phases(sync_job *job, tw_error *error)
{
    const sync_request *request = job->request;
    sides *s = &job->sides;
    TRY(sides_open(s, request, job->task, error));
    if (request->skips_unchanged) {
        TRY(inventory_take(&job->old, &s->to, error));
    }
    if (request->removes_source && !(job->arrived = calloc(s->dataset->count, sizeof(uint64_t)))) {
        return fail_memory(error);
    }
    for (unsigned i = 0; i < COPY_THREADS; i++) {
        job->copiers[i] = (copier){i, job->task, &s->from, &s->to, {s->dataset, job->task}};
    }
    TRY(cut_runs(job, error));
    size_t runs = BUFFER_COUNT(job->runs, uint32_t) - 1;
    TRY(run_phase(job, runs, copy_run, &s->to, error));
    if (request->removes_source) {
        TRY(run_phase(job, runs, remove_arrived, &s->from, error));
    }
    return request->deletes_extras ? delete_extras(job, error) : TW_OK;
}

tw_status sync_run(const sync_request *request, task *t, uint64_t *removed, tw_error *error)
{
    sync_job job = {request, t};
    tw_status status = run_phases(&job, error);
    *removed += job.removed;
    for (copier *c = job.copiers; c < job.copiers + COPY_THREADS; c++) {
        for (size_t i = 0; c->items && i < RUN_ITEMS_MAX; i++) {
            buffer_free(&c->items[i].metadata);
        }
        free(c->items);
        buffer_free(&c->data);
        read_ahead_close(&c->input);
    }
    sides_close(&job.sides);
    inventory_free(&job.old);
    buffer_free(&job.runs);
    free(job.arrived);
    return status;
}
