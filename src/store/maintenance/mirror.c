#include "store/maintenance/mirror.h"

#include "store/catalog/ledger.h"
#include "store/catalog/quarantine.h"
#include "store/catalog/walk.h"
#include "store/maintenance/history.h"
#include "store/write/writer.h"

/* So many of a key's rows are searched for bytes that a new row can share. */
#define SEARCHED_ROWS 1024

/* ---- The rows of one key ----
 *
 * They are encoded as an area, a key and a record each, and ascend by area and then by key. */

typedef struct key_row {
    area area;
    object object;
} key_row;

static void add_row(buffer *to, area which, slice key, slice record)
{
    buffer_put_varint(to, which);
    buffer_put_slice(to, key);
    buffer_put_slice(to, record);
}

static bool next_row(cursor *from, key_row *row)
{
    if (from->rest.size == 0) {
        return false;
    }
    row->area = (area)cursor_varint(from);
    slice key = cursor_slice(from);
    return object_decode(key, cursor_slice(from), &row->object);
}

typedef struct gathering {
    buffer *rows;
    area area;
} gathering;

static tw_status gather_row(void *context, const object *o, tw_error *error)
{
    const gathering *g = context;
    add_row(g->rows, g->area, o->key, o->record);
    return TW_OK;
}

/* Replaces the contents of `m->theirs`. Afterwards `m->row` says whether the key is current. */
static tw_status gather(mirror *m, const mirror_bucket *bucket, slice key, tw_error *error)
{
    buffer_clear(&m->theirs);
    TRY(tables_find(bucket->catalog, bucket->info.id, key, &m->row, error));
    if (m->row.found) {
        add_row(&m->theirs, AREA_CURRENT, key, m->row.object.record);
    }
    for (area a = AREA_PAST; a <= AREA_VERSIONS; a++) {
        if (bucket->has_rows[a]) {
            TRY(walk_visit(bucket->catalog, area_id(bucket->info.id, a), key, true, gather_row,
                           &(gathering){&m->theirs, a}, error));
        }
    }
    return m->theirs.failed ? fail_memory(error) : TW_OK;
}

tw_status mirror_look(catalog *c, slice name, mirror_bucket *bucket, tw_error *error)
{
    *bucket = (mirror_bucket){c};
    TRY(catalog_look_for_bucket(c, name, &bucket->info, error));
    for (area a = AREA_CURRENT; a < AREA_COUNT; a++) {
        TRY(walk_has_rows(c, area_id(bucket->info.id, a), &bucket->has_rows[a], error));
    }
    return quarantine_has_objects(c, &bucket->has_quarantine, error);
}

static tw_status skip(mirror *m, url name, tw_error *error)
{
    buffer_put_slice(&m->skipped, name.bucket);
    buffer_put_slice(&m->skipped, name.key);
    return m->skipped.failed ? fail_memory(error) : TW_OK;
}

tw_status mirror_plan(mirror *m, const mirror_bucket *bucket, slice key, tw_error *error)
{
    url name = {slice_of(bucket->info.name), key};
    TRY(gather(m, bucket, key, error));
    /* The other store may have the only sound copy of what a repair has set aside. */
    bool is_set_aside = false;
    if (!m->row.found && bucket->has_quarantine) {
        TRY(quarantine_find(bucket->catalog, name, &(object){0}, &is_set_aside, error));
    }
    if (is_set_aside) {
        tw_error note;
        error_set(&note, TW_OK, URL_FORMAT " is in quarantine, so the backup keeps what it has",
                  URL_ARG(name));
        task_note(m->task, &note);
        return skip(m, name, error);
    }
    buffer_put_slice(&m->plan, name.bucket);
    buffer_put_slice(&m->plan, key);
    buffer_put_slice(&m->plan, buffer_slice(&m->theirs));
    return m->plan.failed ? fail_memory(error) : TW_OK;
}

/* ---- Staging ---- */

static url name_in(const bucket_info *bucket, const key_row *row, char text[AREA_NAME_BYTES])
{
    return (url){area_name(text, bucket, row->area), row->object.key};
}

static bool find_same_bytes(slice among, const object *o, key_row *found)
{
    cursor from = {among, false};
    for (int i = 0; i < SEARCHED_ROWS && next_row(&from, found); i++) {
        if (object_has_same_bytes(&found->object, o)) {
            return true;
        }
    }
    return false;
}

static tw_status append_bytes(void *context, slice bytes, tw_error *error)
{
    mirror *m = context;
    TRY(task_check(m->task, error));
    m->task->bytes += bytes.size;
    return writer_append(m->writer, bytes.data, bytes.size, error);
}

/* Cuts an extent's bytes into the writer's extents, which may be smaller. Both take whole blocks.
 */
typedef struct recutting {
    mirror *mirror;
    uint64_t left;
    uint64_t left_in_extent;
} recutting;

static tw_status recut(void *context, slice bytes, tw_error *error)
{
    recutting *r = context;
    tw_writer *writer = r->mirror->writer;
    while (bytes.size > 0) {
        if (r->left_in_extent == 0) {
            r->left_in_extent = writer_extent_bytes(writer, r->left);
            TRY(writer_begin_extent(writer, (uint32_t)r->left_in_extent, error));
        }
        size_t size = MIN(bytes.size, r->left_in_extent);
        TRY(append_bytes(r->mirror, (slice){bytes.data, size}, error));
        bytes = slice_from(bytes, size);
        r->left -= size;
        r->left_in_extent -= size;
        if (r->left_in_extent == 0) {
            TRY(writer_end_extent(writer, error));
        }
    }
    return TW_OK;
}

static tw_status copy_bytes(mirror *m, const object *o, tw_error *error)
{
    writer_begin_object(m->writer);
    if (o->size == 0) {
        TRY(writer_begin_extent(m->writer, 0, error));
        return writer_end_extent(m->writer, error);
    }
    slice extents = o->extents;
    for (extent e; extent_next(&extents, &e);) {
        TRY(reader_read(&m->reader, &e, recut, &(recutting){m, e.size}, error));
    }
    return TW_OK;
}

/* A change with both a record and an expected one stands for a row that shares bytes. One with only
 * an expected record is a condition. */
static tw_status stage_row(mirror *m, const bucket_info *bucket, const key_row *row,
                           tw_error *error)
{
    const object *o = &row->object;
    char text[AREA_NAME_BYTES];
    url name = name_in(bucket, row, text);
    key_row holder = {.object.extents = extents_none()};
    m->task->objects++;
    bool has_bytes = !(o->facts.life.flags & LIFE_MARKER);
    if (has_bytes && !find_same_bytes(buffer_slice(&m->theirs), o, &holder) &&
        !find_same_bytes(buffer_slice(&m->copies), o, &holder)) {
        TRY(copy_bytes(m, o, error));
        TRY(writer_end_verbatim(m->writer, name, &o->facts, error));
        add_row(&m->copies, row->area, o->key, writer_record(m->writer));
        return m->copies.failed ? fail_memory(error) : TW_OK;
    }
    object_encode(&m->record, o->key, holder.object.extents, &o->facts);
    if (m->record.failed) {
        return fail_memory(error);
    }
    return writer_stage(m->writer, name, buffer_slice(&m->record), holder.object.record, error);
}

static bool is_same_row(const object *a, const object *b)
{
    return lifetime_equal(&a->facts.life, &b->facts.life) && a->facts.origin == b->facts.origin &&
           slice_equal(a->facts.metadata, b->facts.metadata) && object_has_same_bytes(a, b);
}

static int compare_rows(const key_row *a, const key_row *b)
{
    return a->area != b->area ? (int)a->area - (int)b->area
                              : slice_compare(a->object.key, b->object.key);
}

/* If a compaction of `to` moves the bytes that a new row is to share, the commit must fail. */
static tw_status stage_conditions(mirror *m, const bucket_info *bucket, tw_error *error)
{
    key_row row;
    cursor from = {buffer_slice(&m->theirs), false};
    for (int i = 0; i < SEARCHED_ROWS && next_row(&from, &row); i++) {
        char text[AREA_NAME_BYTES];
        TRY(writer_stage(m->writer, name_in(bucket, &row, text), (slice){0}, row.object.record,
                         error));
    }
    return TW_OK;
}

/* Goes through the rows that the key should have and those that it has, side by side. */
static tw_status stage_differences(mirror *m, const bucket_info *bucket, slice wanted_rows,
                                   key_row *wanted, tw_error *error)
{
    cursor ours = {wanted_rows, false};
    cursor theirs = {buffer_slice(&m->theirs), false};
    key_row had;
    bool more_wanted = next_row(&ours, wanted);
    bool more_had = next_row(&theirs, &had);
    for (bool changed = false; more_wanted || more_had;) {
        int order = !more_had ? -1 : !more_wanted ? 1 : compare_rows(wanted, &had);
        bool same = order == 0 && is_same_row(&wanted->object, &had.object);
        if (!same && !changed) {
            changed = true;
            TRY(stage_conditions(m, bucket, error));
        }
        m->task->unchanged += same;
        m->dropped_bytes += order >= 0 && !same ? had.object.size : 0;
        if (order > 0) {
            char text[AREA_NAME_BYTES];
            m->removed++;
            TRY(writer_delete(m->writer, name_in(bucket, &had, text), error));
        } else if (!same) {
            TRY(stage_row(m, bucket, wanted, error));
        }
        more_wanted = order <= 0 ? next_row(&ours, wanted) : more_wanted;
        more_had = order >= 0 ? next_row(&theirs, &had) : more_had;
    }
    return TW_OK;
}

/* A key with a row that cannot be read stays in `to` as it was. */
static tw_status stage_key(mirror *m, const bucket_info *bucket, slice key, slice wanted_rows,
                           tw_error *error)
{
    key_row wanted = {0};
    tw_error cause;
    size_t mark = writer_staged_size(m->writer);
    uint64_t objects = m->task->objects;
    buffer_clear(&m->copies);
    tw_status status = stage_differences(m, bucket, wanted_rows, &wanted, &cause);
    bool is_its_own = status == TW_CORRUPT || (status == TW_IO && !store_is_remote(m->from));
    if (status == TW_OK || !is_its_own || !writer_unstage(m->writer, mark)) {
        return status == TW_OK ? TW_OK : error_copy(error, &cause);
    }
    char text[AREA_NAME_BYTES];
    m->task->objects = objects;
    history_name_row(&cause, name_in(bucket, &wanted, text));
    task_problem(m->task, &cause);
    return skip(m, (url){slice_of(bucket->name), key}, error);
}

/* Stages keys until a commit is due, in one transaction of `to`. */
static tw_status stage_some(mirror *m, catalog *c, cursor *plan, bool may_stop, tw_error *error)
{
    mirror_bucket bucket = {0};
    while (plan->rest.size > 0 && !(may_stop && writer_is_due(m->writer))) {
        slice name = cursor_slice(plan);
        slice key = cursor_slice(plan);
        if (!slice_is(name, bucket.info.name)) {
            TRY(mirror_look(c, name, &bucket, error));
        }
        TRY(gather(m, &bucket, key, error));
        TRY(stage_key(m, &bucket.info, key, cursor_slice(plan), error));
        TRY(task_check(m->task, error));
    }
    return TW_OK;
}

tw_status mirror_stage(mirror *m, mirror_commit_fn *commit, void *context, tw_error *error)
{
    for (cursor plan = {buffer_slice(&m->plan), false}; plan.rest.size > 0;) {
        catalog *c = NULL;
        TRY(store_begin(m->to, false, &c, error));
        TRY(store_end(m->to, c, stage_some(m, c, &plan, commit, error), error));
        if (commit && plan.rest.size > 0) {
            TRY(commit(context, error));
        }
    }
    buffer_clear(&m->plan);
    return TW_OK;
}

/* ---- Committing ---- */

static tw_status apply_change(catalog *c, const staged_change *change, tw_error *error)
{
    bucket_info bucket;
    object o;
    url name = change->name;
    TRY(catalog_bucket(c, name.bucket, &bucket, error));
    if (change->record.size > 0) {
        if (change->expected.size > 0 && object_decode(name.key, change->record, &o)) {
            TRY(ledger_note_shared(c, o.extents, error));
        }
        return catalog_put(c, bucket.id, name.key, change->record, error);
    }
    if (change->expected.size == 0) {
        return catalog_delete(c, bucket.id, name.key, (slice){0}, error);
    }
    bool found = false;
    TRY(catalog_find(c, bucket.id, name.key, &o, &found, error));
    return found && slice_equal(o.record, change->expected)
               ? TW_OK
               : fail(error, TW_CHANGED, "the backup was compacted meanwhile; run this again");
}

tw_status mirror_apply(transaction *t, slice staged, tw_error *error)
{
    staged_change change;
    for (cursor from = {staged, false}; staged_next(&from, &change);) {
        TRY(apply_change(t->catalog, &change, error));
    }
    return TW_OK;
}

void mirror_close(mirror *m)
{
    reader_close(&m->reader);
    tw_writer_close(m->writer);
    buffer *all[] = {&m->plan, &m->skipped, &m->theirs, &m->copies, &m->record, &m->row.data};
    for (size_t i = 0; i < COUNT_OF(all); i++) {
        buffer_free(all[i]);
    }
}
