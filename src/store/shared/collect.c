#include "store/shared/collect.h"

#include "base/io.h"
#include "base/threads.h"
#include "store/format/segment.h"
#include "store/shared/dump.h"
#include "store/shared/lease.h"
#include "store/shared/log.h"

#include <stdlib.h>

#define LISTED_AT_ONCE 1000

typedef struct collection {
    tw_store *store;
    backend *backend;
    task *task;
    compact_result *result;
    int64_t old_s; /* what happened before this time is past the grace */
    buffer listed; /* of backend_object */
    buffer rows;   /* of placed */
    buffer leased; /* ids, ascending */
    buffer doomed; /* of placed */
} collection;

static tw_status list(collection *job, const char *folder, size_t limit, tw_error *error)
{
    buffer_clear(&job->listed);
    TRY(task_check(job->task, error));
    TRY(backend_list(job->backend, folder, limit, &job->listed, error));
    for (size_t i = 0; i < BUFFER_COUNT(job->listed, backend_object); i++) {
        const backend_object *o = &BUFFER_ITEMS(job->listed, backend_object)[i];
        if (o->modified_s <= 0) {
            return fail(
                error, TW_UNSUPPORTED,
                "%s: the engine lists %s without its time, so nothing can be called garbage",
                job->store->name, o->name);
        }
    }
    return TW_OK;
}

static const backend_object *listed_at(const collection *job, size_t index)
{
    return index < BUFFER_COUNT(job->listed, backend_object)
               ? &BUFFER_ITEMS(job->listed, backend_object)[index]
               : NULL;
}

static tw_status read_leases(collection *job, tw_error *error)
{
    TRY(list(job, LEASE_FOLDER, 0, error));
    const backend_object *o = NULL;
    for (size_t i = 0; (o = listed_at(job, i)); i++) {
        backend_read r = {0};
        memcpy(r.name, o->name, sizeof r.name);
        /* Deleting a lease that is being renewed would leave a gap, so only long dead ones go. */
        tw_status status = o->modified_s >= job->old_s ? backend_get(job->backend, &r, 1, error)
                           : o->modified_s < job->old_s - job->store->shared->grace_s
                               ? backend_delete(job->backend, o->name, error)
                               : TW_OK;
        buffer_append(&job->leased, r.data.data, align_down(r.data.size, sizeof(uint32_t)));
        buffer_free(&r.data);
        TRY(status);
    }
    if (!buffer_reserve(&job->leased, 0) || job->leased.failed) {
        return fail_memory(error);
    }
    qsort(job->leased.data, BUFFER_COUNT(job->leased, uint32_t), sizeof(uint32_t),
          segment_id_compare);
    return TW_OK;
}

static tw_status read_rows(collection *job, catalog *c, tw_error *error)
{
    buffer_clear(&job->rows);
    TRY(buffer_reserve(&job->rows, 0) ? TW_OK : fail_memory(error));
    return catalog_placed(c, 0, UINT32_MAX, &job->rows, error);
}

/* Bars the listed segments that no commit has named for the whole grace, and dooms the barred. */
static tw_status bar_orphans(void *context, catalog *c, tw_error *error)
{
    collection *job = context;
    buffer_clear(&job->doomed);
    TRY(read_rows(job, c, error));
    const backend_object *o = NULL;
    for (size_t i = 0; (o = listed_at(job, i)); i++) {
        placed orphan = {segment_id_of_name(o->name + sizeof SEGMENTS_NAME), (uint32_t)o->size};
        const placed *row = bsearch(&orphan.id, job->rows.data, BUFFER_COUNT(job->rows, placed),
                                    sizeof(placed), segment_id_compare);
        bool barred = row && row->size == 0;
        if (!row && orphan.id != 0 && o->modified_s < job->old_s) {
            TRY(catalog_place(c, orphan.id, 0, &barred, error));
        }
        if (barred) {
            buffer_append(&job->doomed, &orphan, sizeof orphan);
        }
    }
    return TW_OK;
}

static void doom_dead(collection *job)
{
    for (size_t i = 0; i < BUFFER_COUNT(job->rows, placed); i++) {
        const placed *row = &BUFFER_ITEMS(job->rows, placed)[i];
        if (row->died_s == 0) {
            continue;
        }
        if (row->died_s >= job->old_s ||
            bsearch(&row->id, job->leased.data, BUFFER_COUNT(job->leased, uint32_t),
                    sizeof(uint32_t), segment_id_compare)) {
            job->result->segments_in_use++;
        } else {
            buffer_append(&job->doomed, row, sizeof *row);
        }
    }
}

static tw_status delete_segment(void *context, unsigned worker, size_t item, tw_error *error)
{
    collection *job = context;
    char name[SEGMENT_PATH_BYTES];
    segment_path(BUFFER_ITEMS(job->doomed, placed)[item].id, name);
    TRY(task_check(job->task, error));
    io_unlink(job->store->folder_fd, name);
    return backend_delete(job->backend, name, error);
}

/* A barred segment's row stays for good, as its writer may wake at any time. */
static tw_status drop_rows(void *context, catalog *c, tw_error *error)
{
    const collection *job = context;
    for (size_t i = 0; i < BUFFER_COUNT(job->doomed, placed); i++) {
        const placed *row = &BUFFER_ITEMS(job->doomed, placed)[i];
        TRY(row->died_s ? catalog_unplace(c, row->id, error) : TW_OK);
    }
    return TW_OK;
}

static tw_status collect_segments(collection *job, tw_error *error)
{
    TRY(read_leases(job, error));
    TRY(list(job, SEGMENTS_NAME "/", 0, error));
    TRY(store_change(job->store, bar_orphans, job, error));
    doom_dead(job);
    size_t count = BUFFER_COUNT(job->doomed, placed);
    TRY(parallel_for(count, THREADS_MAX, delete_segment, job, error));
    for (size_t i = 0; i < count; i++) {
        job->result->segments_removed++;
        job->result->freed_bytes += BUFFER_ITEMS(job->doomed, placed)[i].size;
    }
    return count > 0 ? store_change(job->store, drop_rows, job, error) : TW_OK;
}

static tw_status delete_listed_before(collection *job, const char *end, bool *all, tw_error *error)
{
    const backend_object *o = NULL;
    size_t i = 0;
    /* One by one: log.h relies on the order. */
    for (; (o = listed_at(job, i)) && strcmp(o->name, end) < 0; i++) {
        TRY(task_check(job->task, error));
        TRY(backend_delete(job->backend, o->name, error));
    }
    *all = i > 0 && !o;
    return TW_OK;
}

/* The snapshot before the newest stays, with the log from it on, in case the newest is damaged. */
static tw_status collect_log(collection *job, tw_error *error)
{
    TRY(list(job, SNAPSHOT_FOLDER, 0, error));
    backend_object kept = {0};
    for (size_t i = 0; listed_at(job, i + 1); i++) {
        const backend_object *o = listed_at(job, i);
        bool fits = o->modified_s < job->old_s && snapshot_position(o->name) > 0 &&
                    snapshot_position(listed_at(job, i + 1)->name) > snapshot_position(o->name);
        kept = fits ? *o : kept;
    }
    if (!kept.name[0]) {
        return TW_OK;
    }
    bool more = true;
    char end[BACKEND_NAME_BYTES];
    log_name(snapshot_position(kept.name), end);
    TRY(delete_listed_before(job, kept.name, &(bool){false}, error));
    while (more) {
        TRY(list(job, LOG_FOLDER, LISTED_AT_ONCE, error));
        TRY(delete_listed_before(job, end, &more, error));
    }
    return TW_OK;
}

tw_status collect_garbage(tw_store *store, task *t, compact_result *result, tw_error *error)
{
    shared *sh = store->shared;
    TRY(snapshot_if_due(store, t, error));
    TRY(store_sync(store, error));
    collection job = {store, &sh->backend, t, result, sh->backend.now_s - sh->grace_s};
    tw_status status = collect_segments(&job, error);
    status = status == TW_OK ? collect_log(&job, error) : status;
    buffer *lists[] = {&job.listed, &job.rows, &job.leased, &job.doomed};
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        buffer_free(lists[i]);
    }
    return status;
}

typedef struct turn {
    const shared *shared;
    bool taken;
} turn;

static tw_status take_turn(void *context, catalog *c, tw_error *error)
{
    turn *wanted = context;
    int64_t last_s = 0;
    int64_t now_s = wanted->shared->backend.now_s;
    TRY(catalog_fact(c, FACT_UPKEEP_S, &last_s, NULL, error));
    wanted->taken = llabs(now_s - last_s) >= wanted->shared->grace_s;
    return wanted->taken ? catalog_set_fact(c, FACT_UPKEEP_S, now_s, (slice){0}, error) : TW_OK;
}

tw_status collect_take_turn(tw_store *store, bool *taken, tw_error *error)
{
    turn wanted = {store->shared};
    tw_status status = store_change(store, take_turn, &wanted, error);
    *taken = status == TW_OK && wanted.taken;
    return status;
}
