/* A move has four steps. A new store takes them too, with an empty log.
 *
 *  1. Make the tables, in a transaction that stays open. An unfit database fails here, in time.
 *  2. End the log with an entry that names the database. A node must apply that entry before it can
 *     commit or answer a fresh read, and from then on it refuses both.
 *  3. Copy the replica, which is final now, and commit the transaction.
 *  4. Name the database in the marker.
 *
 * After a kill the database holds all of the catalog or nothing, and the log's last entry allows
 * only that database. So the steps can be run again, even by several processes at once. */
#include "store/maintenance/move.h"

#include "base/clock.h"
#include "store/catalog/postgres.h"
#include "store/catalog/walk.h"
#include "store/open.h"
#include "store/shared/marker.h"

#define FLUSH_BYTES (2 * MIB)
#define PATIENCE_NS (60 * NS_PER_S)

typedef struct move {
    const char *address;
    task *task;
    tw_store *store;
    catalog *to;
    int64_t area; /* that is being copied, by its id in `to` */
    size_t unsent_bytes;
    buffer list;
} move;

static tw_status end_log(void *context, catalog *c, tw_error *error)
{
    move *m = context;
    int64_t moved = 0;
    TRY(catalog_fact(c, FACT_MOVED, &moved, &m->list, error));
    if (moved && !slice_is(buffer_slice(&m->list), m->address)) {
        return fail(error, TW_INVALID, "%s: a move to %s has begun; finish it with that address",
                    m->store->name, buffer_text(&m->list));
    }
    return moved ? TW_OK : catalog_set_fact(c, FACT_MOVED, 1, slice_of(m->address), error);
}

static tw_status note_copied(move *m, size_t bytes, tw_error *error)
{
    m->unsent_bytes += bytes;
    if (m->unsent_bytes < FLUSH_BYTES) {
        return TW_OK;
    }
    m->unsent_bytes = 0;
    TRY(task_check(m->task, error));
    return postgres_flush(m->to, false, error);
}

static tw_status copy_row(void *context, const object *row, tw_error *error)
{
    move *m = context;
    TRY(catalog_put(m->to, m->area, row->key, row->record, error));
    m->task->objects++;
    return note_copied(m, row->key.size + row->record.size, error);
}

static tw_status copy_buckets(move *m, catalog *from, tw_error *error)
{
    buffer_clear(&m->list);
    TRY(catalog_buckets(from, &m->list, error));
    const bucket_info *all = BUFFER_ITEMS(m->list, bucket_info);
    size_t count = BUFFER_COUNT(m->list, bucket_info);
    /* Only until the first flush does the new catalog show its own rows. */
    buffer ids = {0};
    tw_status status = TW_OK;
    for (size_t i = 0; i < count && status == TW_OK; i++) {
        bucket_info made = {0};
        status = catalog_add_bucket(m->to, slice_of(all[i].name), all[i].created_ns, error);
        status = status ? status : tables_bucket(m->to, slice_of(all[i].name), &made, error);
        buffer_append(&ids, &made.id, sizeof made.id);
        status = ids.failed ? fail_memory(error) : status;
    }
    for (size_t i = 0; i < count * AREA_COUNT && status == TW_OK; i++) {
        m->area = area_id(BUFFER_ITEMS(ids, int64_t)[i / AREA_COUNT], i % AREA_COUNT);
        status = walk_visit(from, area_id(all[i / AREA_COUNT].id, i % AREA_COUNT), slice_of(""),
                            false, copy_row, m, error);
    }
    buffer_free(&ids);
    return status;
}

static tw_status copy_catalog(move *m, catalog *from, tw_error *error)
{
    /* The replica may have been wiped, and be on its way back. */
    int64_t number = 0;
    TRY(catalog_fact(from, FACT_MOVED, &number, NULL, error));
    if (number == 0) {
        return fail(error, TW_IO, "%s: the cache was wiped during the move; run it again",
                    m->store->name);
    }
    TRY(copy_buckets(m, from, error));
    TRY(catalog_fact(from, FACT_KEYS, &number, &m->list, error));
    TRY(catalog_set_fact(m->to, FACT_KEYS, number, buffer_slice(&m->list), error));
    buffer_clear(&m->list);
    TRY(catalog_remote_segments(from, 0, UINT32_MAX, &m->list, error));
    for (size_t i = 0; i < BUFFER_COUNT(m->list, segment_row); i++) {
        const segment_row *row = &BUFFER_ITEMS(m->list, segment_row)[i];
        TRY(catalog_add_remote(m->to, row->id, (uint32_t)row->size, &(bool){false}, error));
        TRY(catalog_mark_dead(m->to, row->id, row->died_s, error));
        TRY(note_copied(m, sizeof *row, error));
    }
    return postgres_flush(m->to, true, error);
}

static tw_status fail_taken(const move *m, tw_error *error)
{
    return fail(error, TW_INVALID,
                "%s: this database holds the catalog of another store; give each store its own",
                m->address);
}

static tw_status run(move *m, const char *store_address, tw_error *error)
{
    bool exists = false;
    uint8_t owner[STORE_ID_BYTES];
    TRY(postgres_open(&(postgres_options){m->address, .patience_ns = PATIENCE_NS}, &m->to, error));
    TRY(postgres_begin_create(m->to, &exists, owner, error));
    tw_store_options options = {sizeof options, .write = true, .create = !exists};
    tw_status status = store_open_for(store_address, &options, (store_purpose){.is_moving = true},
                                      &m->store, error);
    TRY(status == TW_NOT_FOUND && exists ? fail_taken(m, error) : status);
    shared *sh = shared_of(m->store);
    if (exists && memcmp(owner, sh->id, sizeof owner) != 0) {
        return fail_taken(m, error);
    }
    if (sh->catalog[0] && !exists) {
        return fail(error, TW_INVALID,
                    "%s has its catalog in %s already; to use another database, restore a dump of "
                    "that one into it first",
                    m->store->name, sh->catalog);
    }
    if (!sh->catalog[0]) {
        TRY(store_change(m->store, end_log, m, error));
        /* A dump of this log would be of no use. */
        sh->has_committed = false;
    }
    if (!exists) {
        catalog *from = NULL;
        TRY(postgres_create(m->to, sh->id, error));
        TRY(store_sync(m->store, error));
        TRY(store_begin(m->store, false, &from, error));
        TRY(store_end(m->store, from, copy_catalog(m, from, error), error));
    }
    return marker_name_catalog(sh, m->address, error);
}

tw_status store_move_catalog(const char *store_address, const char *catalog_address, task *t,
                             tw_error *error)
{
    char address[PATH_MAX];
    TRY(pq_check_address(catalog_address, error));
    TRY(store_choose_address(store_address, address, error));
    if (!s3_is_address(address)) {
        return fail(
            error, TW_INVALID,
            "a catalog in PostgreSQL is for a shared store; add --store s3://bucket/prefix");
    }
    move m = {catalog_address, t};
    tw_status status = run(&m, address, error);
    catalog_close(m.to);
    tw_store_close(m.store);
    buffer_free(&m.list);
    return status;
}
