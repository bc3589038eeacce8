#include "store/shared/collect.h"

#include "base/clock.h"
#include "base/io.h"
#include "base/threads.h"
#include "store/segments.h"
#include "store/shared/dump.h"
#include "store/shared/lease.h"
#include "store/shared/log.h"
#include "store/shared/marker.h"

#include <stdlib.h>

#define LISTED_AT_ONCE 1000
#define ROUNDING_S 2

typedef struct collection {
    tw_store *store;
    s3_prefix *s3;
    task *task;
    compact_result *result;
    int64_t old_s;    /* what happened before this time is past the grace period */
    int64_t asked_ns; /* just before S3 told the time that `old_s` rests on */
    buffer listed;    /* of prefix_object */
    buffer rows;      /* of segment_row */
    buffer leased;    /* ids, ascending */
    buffer garbage;   /* of segment_row */
} collection;

static tw_status list(collection *job, const char *folder, size_t limit, tw_error *error)
{
    buffer_clear(&job->listed);
    TRY(task_check(job->task, error));
    TRY(prefix_list(job->s3, folder, limit, &job->listed, error));
    for (size_t i = 0; i < BUFFER_COUNT(job->listed, prefix_object); i++) {
        const prefix_object *o = &BUFFER_ITEMS(job->listed, prefix_object)[i];
        if (o->modified_s <= 0) {
            return fail(
                error, TW_UNSUPPORTED,
                "%s: the S3 back end lists %s without its time, so nothing can be called garbage",
                job->store->name, o->name);
        }
    }
    return TW_OK;
}

static const prefix_object *listed_at(const collection *job, size_t index)
{
    return index < BUFFER_COUNT(job->listed, prefix_object)
               ? &BUFFER_ITEMS(job->listed, prefix_object)[index]
               : NULL;
}

static tw_status read_leases(collection *job, tw_error *error)
{
    TRY(list(job, LEASE_FOLDER, 0, error));
    const prefix_object *o = NULL;
    for (size_t i = 0; (o = listed_at(job, i)); i++) {
        prefix_read r = {0};
        memcpy(r.name, o->name, sizeof r.name);
        /* Deleting a lease that is being renewed would leave a gap, so only long dead ones go. */
        tw_status status = o->modified_s >= job->old_s ? prefix_get(job->s3, &r, 1, error)
                           : o->modified_s < job->old_s - shared_of(job->store)->grace_period_s
                               ? prefix_delete(job->s3, o->name, error)
                               : TW_OK;
        buffer_append(&job->leased, r.data.data, align_down(r.data.size, sizeof(uint32_t)));
        buffer_free(&r.data);
        TRY(status);
    }
    segment_ids_sort(&job->leased);
    return job->leased.failed ? fail_memory(error) : TW_OK;
}

/* A catalog that was restored to an earlier time lacks segments that were committed, and they look
 * like abandoned uploads. So it may bar only what was uploaded after this time, by S3's clock. */
static tw_status find_horizon(const collection *job, catalog *c, int64_t *horizon_s,
                              tw_error *error)
{
    int64_t unbroken_s = 0;
    TRY(catalog_unbroken_s(c, &unbroken_s, error));
    int64_t now_s = job->old_s + shared_of(job->store)->grace_period_s +
                    (monotonic_ns() - job->asked_ns) / NS_PER_S + ROUNDING_S;
    *horizon_s = now_s - MIN(unbroken_s, now_s);
    return TW_OK;
}

/* Bars the listed segments that no commit has named for the whole grace period, and adds the barred
 * ones to the garbage. */
static tw_status bar_orphans(void *context, catalog *c, tw_error *error)
{
    collection *job = context;
    buffer_clear(&job->garbage);
    buffer_clear(&job->rows);
    int64_t horizon_s = 0;
    TRY(find_horizon(job, c, &horizon_s, error));
    TRY(catalog_remote_segments(c, 0, UINT32_MAX, &job->rows, error));
    const prefix_object *o = NULL;
    for (size_t i = 0; (o = listed_at(job, i)); i++) {
        segment_row orphan = {segment_id_of_name(o->name + sizeof SEGMENTS_NAME), o->size};
        const segment_row *row = SEGMENT_FIND(job->rows, segment_row, orphan.id);
        bool barred = row && row->size == 0;
        if (!row && orphan.id != 0 && o->modified_s < job->old_s && o->modified_s > horizon_s) {
            TRY(catalog_add_remote(c, orphan.id, 0, &barred, error));
        }
        if (barred) {
            buffer_append(&job->garbage, &orphan, sizeof orphan);
        }
    }
    return TW_OK;
}

static void add_dead(collection *job)
{
    for (size_t i = 0; i < BUFFER_COUNT(job->rows, segment_row); i++) {
        const segment_row *row = &BUFFER_ITEMS(job->rows, segment_row)[i];
        if (row->died_s == 0) {
            continue;
        }
        if (row->died_s >= job->old_s || SEGMENT_FIND(job->leased, uint32_t, row->id)) {
            job->result->segments_in_use++;
        } else {
            buffer_append(&job->garbage, row, sizeof *row);
        }
    }
}

tw_status collect_segment(const tw_store *store, uint32_t id, tw_error *error)
{
    char name[SEGMENT_PATH_BYTES];
    segment_path(id, name);
    io_unlink(store->folder_fd, name);
    return prefix_delete(&shared_of(store)->s3, name, error);
}

static tw_status delete_segment(void *context, unsigned worker, size_t item, tw_error *error)
{
    collection *job = context;
    TRY(task_check(job->task, error));
    return collect_segment(job->store, BUFFER_ITEMS(job->garbage, segment_row)[item].id, error);
}

/* A barred segment's row stays for good, as its writer may wake at any time. */
static tw_status drop_rows(void *context, catalog *c, tw_error *error)
{
    const collection *job = context;
    for (size_t i = 0; i < BUFFER_COUNT(job->garbage, segment_row); i++) {
        const segment_row *row = &BUFFER_ITEMS(job->garbage, segment_row)[i];
        if (row->died_s) {
            TRY(catalog_drop_remote(c, row->id, error));
        }
    }
    return TW_OK;
}

static tw_status collect_segments(collection *job, tw_error *error)
{
    TRY(read_leases(job, error));
    TRY(list(job, SEGMENTS_NAME "/", 0, error));
    TRY(store_change(job->store, bar_orphans, job, error));
    add_dead(job);
    size_t count = BUFFER_COUNT(job->garbage, segment_row);
    TRY(parallel_for(count, THREADS_MAX, delete_segment, job, error));
    for (size_t i = 0; i < count; i++) {
        job->result->segments_removed++;
        job->result->freed_bytes += BUFFER_ITEMS(job->garbage, segment_row)[i].size;
    }
    return count > 0 ? store_change(job->store, drop_rows, job, error) : TW_OK;
}

static tw_status delete_listed_before(collection *job, const char *end, bool *all, tw_error *error)
{
    const prefix_object *o = NULL;
    size_t i = 0;
    /* One by one: log.h relies on the order. */
    for (; (o = listed_at(job, i)) && strcmp(o->name, end) < 0; i++) {
        TRY(task_check(job->task, error));
        TRY(prefix_delete(job->s3, o->name, error));
    }
    *all = i > 0 && !o;
    return TW_OK;
}

/* The catalog dump before the newest stays, with the log from it on, in case the newest is damaged.
 */
static tw_status collect_log(collection *job, tw_error *error)
{
    TRY(list(job, DUMP_FOLDER, 0, error));
    prefix_object kept = {0};
    for (size_t i = 0; listed_at(job, i + 1); i++) {
        const prefix_object *o = listed_at(job, i);
        bool fits = o->modified_s < job->old_s && dump_position(o->name) > 0 &&
                    dump_position(listed_at(job, i + 1)->name) > dump_position(o->name);
        kept = fits ? *o : kept;
    }
    if (!kept.name[0]) {
        return TW_OK;
    }
    bool more = true;
    char end[PREFIX_NAME_BYTES];
    log_name(dump_position(kept.name), end);
    TRY(delete_listed_before(job, kept.name, &(bool){false}, error));
    while (more) {
        TRY(list(job, LOG_FOLDER, LISTED_AT_ONCE, error));
        TRY(delete_listed_before(job, end, &more, error));
    }
    return TW_OK;
}

tw_status collect_garbage(tw_store *store, task *t, compact_result *result, tw_error *error)
{
    shared *sh = shared_of(store);
    TRY(store->backend->tend(store, t, error));
    int64_t asked_ns = monotonic_ns();
    TRY(sh->catalog[0] ? marker_read_clock(sh, error) : store_sync(store, error));
    collection job = {store, &sh->s3, t, result, sh->s3.now_s - sh->grace_period_s, asked_ns};
    tw_status status = collect_segments(&job, error);
    status = status == TW_OK && !sh->catalog[0] ? collect_log(&job, error) : status;
    buffer *lists[] = {&job.listed, &job.rows, &job.leased, &job.garbage};
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        buffer_free(lists[i]);
    }
    return status;
}

typedef struct look {
    const shared *shared;
    turn_state *seen;
} look;

static tw_status take_turn(void *context, catalog *c, tw_error *error)
{
    const look *l = context;
    turn_state before = *l->seen;
    turn_state *now = l->seen;
    int64_t now_s = l->shared->s3.now_s;
    TRY(catalog_fact(c, FACT_POSITION, &now->position, NULL, error));
    TRY(catalog_fact(c, FACT_UPKEEP_S, &now->last_s, NULL, error));
    /* Taking a turn is a commit too. */
    now->changed |= now->position != before.position + (now->last_s != before.last_s);
    now->taken = llabs(now_s - now->last_s) >= l->shared->grace_period_s;
    return now->taken ? catalog_set_fact(c, FACT_UPKEEP_S, now_s, (slice){0}, error) : TW_OK;
}

tw_status collect_take_turn(tw_store *store, turn_state *seen, tw_error *error)
{
    return store_change(store, take_turn, &(look){shared_of(store), seen}, error);
}
