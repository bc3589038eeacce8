/* Terms
 *
 *     prune     to delete an object, and append its row to the journal once the delete is durable
 *     journal   a file of such rows in the store's folder, each as a segment's directory has it
 *     sweep     to free the segments that pruned objects had to themselves
 *     scan      a compaction that copies nothing. It checks and reads the whole catalog
 *
 * A checkpoint's file is written by a writer of its own, so each of its extents fills a segment. A
 * sweep proves this from the segment itself: the headers, the directory and the block checksums
 * must be exactly those of a segment with that one extent. Unless the segment is noted as shared,
 * only the same key's row, or the quarantine, can then point into it. The sweep looks for all
 * three, since a repair or a backup may have brought the object back.
 *
 * So the evidence that a segment is dead is our own delete, and the segment's own bytes. The
 * catalog is only asked for reasons to keep it, and a row that a damaged catalog hides loses
 * nothing. A row stays in the journal until its segments are gone, which outlasts a reader's pin or
 * a kill.
 *
 * All other dead segments, such as those of overwritten objects and killed writers, need a scan.
 * They show as growth, so a sweep scans once the store has grown by as much as the catalog's size
 * since the last scan. It also scans after a day, or when a new segment shows that its writer was
 * killed. A small catalog is always scanned.
 *
 * The journal and the note of the last scan are only hints, which are neither synced nor locked.
 * Losing either delays the freeing of space, and nothing else. */
#include "store/maintenance/prune.h"

#include "base/crc32c.h"
#include "base/interrupt.h"
#include "base/io.h"
#include "s3/client/outage.h"
#include "store/catalog/ledger.h"
#include "store/catalog/quarantine.h"
#include "store/maintenance/compact.h"
#include "store/permissions.h"
#include "store/segments.h"
#include "store/write/changes.h"

#include <stdlib.h>

#define JOURNAL_NAME "pruned-v1"
#define JOURNAL_MAX_BYTES (16 * MIB)
#define SCANNED_NAME "scanned-v1"
#define SCAN_EVERY_S 86400
#define SMALL_CATALOG_BYTES MIB
#define NEWEST_SEGMENTS 1024 /* among which a sweep looks for a killed writer's */

/* The contents of SCANNED_NAME: the store after the last scan. The file's time is the scan's. */
typedef struct scan_note {
    uint64_t total_bytes;
    uint64_t last_segment;
} scan_note;

/* ---- The hints ---- */

static bool write_hint(const tw_store *store, const char *name, int flags, slice bytes)
{
    int fd = -1;
    struct stat info;
    bool written =
        io_open(store->folder_fd, name, O_WRONLY | O_CREAT | O_NOFOLLOW | flags, &fd) == 0 &&
        io_stat(fd, &info) == 0 && (uint64_t)info.st_size < JOURNAL_MAX_BYTES &&
        io_write(fd, bytes.data, bytes.size, (uint64_t)info.st_size) == 0;
    io_close(&fd);
    store_grant_group(store, name);
    return written;
}

static bool note_scan(const tw_store *store, scan_note note)
{
    return write_hint(store, SCANNED_NAME, O_TRUNC, (slice){(char *)&note, sizeof note});
}

/* If the journal cannot take the rows, as on a full disk, an empty note calls for a scan. */
static void journal_append(const tw_store *store, const buffer *entries)
{
    if (entries->failed ||
        (entries->size > 0 && !write_hint(store, JOURNAL_NAME, O_APPEND, buffer_slice(entries)))) {
        write_hint(store, SCANNED_NAME, O_TRUNC, (slice){0});
    }
}

static void encode_entry(buffer *entries, slice bucket, const object *o)
{
    buffer_put_slice(entries, bucket);
    buffer_put_slice(entries, o->key);
    buffer_put_slice(entries, o->record);
}

/* ---- Pruning ---- */

typedef struct pruning {
    slice addresses;
    url name;
    buffer entry;
    buffer entries; /* each as bytes */
} pruning;

static tw_status delete_row(pruning *job, transaction *t, tw_error *error)
{
    catalog *c = t->catalog;
    bucket_info bucket;
    object row;
    bool found = false;
    buffer_clear(&job->entry);
    TRY(catalog_look_for_bucket(c, job->name.bucket, &bucket, error));
    tw_status status = catalog_find(c, bucket.id, job->name.key, &row, &found, error);
    /* A row that is found damaged is deleted too, but only a scan can free its bytes. */
    if (!found) {
        TRY(status);
    } else if (status == TW_OK) {
        /* As its writer described it. */
        row.facts.life = (lifetime){0};
        object_encode(&t->record, row.key, row.extents, &row.facts);
        row.record = buffer_slice(&t->record);
        encode_entry(&job->entry, job->name.bucket, &row);
    }
    return transaction_delete(t, job->name, error);
}

static tw_status delete_rows(void *context, transaction *t, tw_error *error)
{
    pruning *job = context;
    buffer_clear(&job->entries);
    for (slice rest = job->addresses; rest.size > 0;
         rest = slice_from(rest, strlen(rest.data) + 1)) {
        TRY(url_parse_object(rest.data, &job->name, error));
        TRY(delete_row(job, t, error));
        buffer_put_slice(&job->entries, buffer_slice(&job->entry));
    }
    return job->entry.failed || job->entries.failed ? fail_memory(error) : TW_OK;
}

tw_status store_prune_all(tw_store *store, slice addresses, tw_error *error)
{
    pruning job = {addresses};
    tw_status status = transaction_run(store, delete_rows, &job, error);
    for (cursor from = {buffer_slice(&job.entries), false};
         status == TW_OK && from.rest.size > 0;) {
        buffer_set(&job.entry, cursor_slice(&from));
        journal_append(store, &job.entry);
    }
    buffer_free(&job.entry);
    buffer_free(&job.entries);
    return status;
}

/* ---- Proving segments dead ---- */

typedef struct sweep {
    tw_store *store;
    buffer segments; /* of segment_row: those that are live and have no writer */
    buffer dead;     /* ids */
    buffer journal;
    buffer kept; /* the journal's entries that have a segment in `dead` */
    buffer entry;
    buffer bytes;
} sweep;

/* Reads into `job->bytes`, past the cache of a remote segment. */
static tw_status read_span(sweep *job, uint32_t id, file_span span, tw_error *error)
{
    if (store_is_remote(job->store)) {
        return job->store->backend->segments->download(job->store, id, span, &job->bytes, error);
    }
    buffer_clear(&job->bytes);
    int fd = -1;
    TRY(segment_open(job->store, id, &fd, error));
    posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM);
    char *to = buffer_extend(&job->bytes, span.size);
    int code = to ? io_read_all(fd, to, span.size, span.offset) : ENOMEM;
    io_close(&fd);
    return code ? fail_segment(job->store, id, code, "read", error) : TW_OK;
}

/* Sets `*alone` if the segment holds nothing but this extent and this directory. */
static tw_status prove_alone(sweep *job, const segment_row *s, const extent *e, slice directory,
                             bool *alone, tw_error *error)
{
    uint64_t at = frame_after(sizeof(segment_header));
    file_span table = {e->offset + e->size, extent_table_bytes(e->size)};
    uint64_t end = table.offset + table.size;
    /* Without a directory or a table, nothing would show whose bytes these are. */
    if (e->offset != align_up(at + sizeof(frame_header), extent_alignment(e->size)) ||
        s->size != end + directory.size || directory.size + table.size == 0) {
        return TW_OK;
    }
    segment_header header = {SEGMENT_MAGIC, SEGMENT_VERSION, s->id};
    frame_header frame = {at, end - at - sizeof frame, directory.size,
                          crc32c(directory.data, directory.size)};
    header.crc = header_crc(&header);
    frame.crc = header_crc(&frame);
    char start[DIRECT_ALIGN] = {0};
    memcpy(start, &header, sizeof header);
    memcpy(start + at, &frame, sizeof frame);
    TRY(read_span(job, s->id, (file_span){0, e->offset}, error));
    *alone = slice_equal(buffer_slice(&job->bytes), (slice){start, e->offset});
    if (*alone && table.size > 0) {
        TRY(read_span(job, s->id, table, error));
        *alone = job->bytes.size == table.size &&
                 block_sums_join(BUFFER_ITEMS(job->bytes, uint32_t), e->size) == e->crc;
    }
    return TW_OK;
}

/* Sets `*needed` if the key's row points into the segment, or the quarantine or another row may. */
static tw_status find_need(catalog *c, url name, uint32_t id, bool *needed, tw_error *error)
{
    object row;
    bool found = false;
    uint64_t noted_bytes = UINT64_MAX;
    TRY(quarantine_segment_bytes(c, id, &noted_bytes, error));
    TRY(quarantine_find(c, name, &row, &found, error));
    uint64_t shares = 0;
    TRY(ledger_shares(c, id, &shares, error));
    *needed = found || noted_bytes != UINT64_MAX || shares > 0;
    TRY(catalog_find_url(c, name, &row, &found, error));
    for (extent e; found && extent_next(&row.extents, &e);) {
        *needed |= e.segment == id;
    }
    return TW_OK;
}

static tw_status prove_dead(sweep *job, url name, const extent *e, slice directory, bool *dead,
                            tw_error *error)
{
    const segment_row *s = SEGMENT_FIND(job->segments, segment_row, e->segment);
    tw_status status = s ? prove_alone(job, s, e, directory, dead, error) : TW_OK;
    /* Another process may have removed the segment since the listing. That proves nothing. */
    if (status == TW_CORRUPT) {
        *dead = false;
        return TW_OK;
    }
    TRY(status);
    if (!*dead) {
        return TW_OK;
    }
    catalog *c = NULL;
    bool needed = false;
    TRY(store_begin(job->store, false, &c, error));
    TRY(store_end(job->store, c, find_need(c, name, e->segment, &needed, error), error));
    *dead = !needed;
    return TW_OK;
}

static tw_status examine_entry(void *context, slice bucket, const object *o, tw_error *error)
{
    sweep *job = context;
    size_t dead_before = job->dead.size;
    buffer_clear(&job->entry);
    encode_entry(&job->entry, bucket, o);
    slice extents = o->extents;
    for (extent e; extent_next(&extents, &e);) {
        /* A writer describes an object in the segment of its last extent. */
        slice directory = extents.size == 0 ? buffer_slice(&job->entry) : slice_of("");
        bool dead = false;
        TRY(prove_dead(job, (url){bucket, o->key}, &e, directory, &dead, error));
        if (dead) {
            buffer_append(&job->dead, &e.segment, sizeof e.segment);
        }
    }
    if (job->dead.size > dead_before) {
        buffer_add(&job->kept, buffer_slice(&job->entry));
    }
    return job->dead.failed || job->entry.failed ? fail_memory(error) : TW_OK;
}

static tw_status find_dead(sweep *job, tw_error *error)
{
    tw_store *store = job->store;
    io_read_file(store->folder_fd, JOURNAL_NAME, &job->journal);
    io_unlink(store->folder_fd, JOURNAL_NAME);
    /* The listing comes second, so that it is no older than any delete in the journal. */
    tw_status status = store_list_segments(store, &job->segments, &(uint64_t){0}, error);
    if (status == TW_OK) {
        status = directory_visit(buffer_slice(&job->journal), examine_entry, job, error);
    }
    journal_append(store, status == TW_OK ? &job->kept : &job->journal);
    segment_ids_sort(&job->dead);
    return status;
}

/* ---- When to scan ---- */

/* Segments that are known to be dead do not count. */
static scan_note describe_store(const sweep *job)
{
    scan_note now = {0};
    for (size_t i = 0; i < BUFFER_COUNT(job->segments, segment_row); i++) {
        const segment_row *s = &BUFFER_ITEMS(job->segments, segment_row)[i];
        now.total_bytes += SEGMENT_FIND(job->dead, uint32_t, s->id) ? 0 : s->size;
        now.last_segment = s->id;
    }
    return now;
}

/* A writer that is killed before its first commit leaves a frame with a blank header. It uploads no
 * such segment, so only local ones are looked at. */
static bool has_killed_writer(sweep *job, uint64_t after_id)
{
    const segment_row *segments = BUFFER_ITEMS(job->segments, segment_row);
    size_t count = store_is_remote(job->store) ? 0 : BUFFER_COUNT(job->segments, segment_row);
    file_span header = {frame_after(sizeof(segment_header)), sizeof(frame_header)};
    for (size_t i = count - MIN(count, NEWEST_SEGMENTS); i < count; i++) {
        if (segments[i].id > after_id && read_span(job, segments[i].id, header, NULL) == TW_OK &&
            BUFFER_ITEMS(job->bytes, frame_header)->offset == 0) {
            return true;
        }
    }
    return false;
}

static bool is_scan_due(sweep *job)
{
    int folder_fd = job->store->folder_fd;
    struct stat database = {0};
    fstatat(folder_fd, CATALOG_NAME, &database, 0);
    if ((uint64_t)database.st_size <= SMALL_CATALOG_BYTES) {
        return true;
    }
    uint64_t total_bytes = describe_store(job).total_bytes;
    int fd = -1;
    if (io_open(folder_fd, SCANNED_NAME, O_RDONLY, &fd) != 0) {
        /* Growth and age count from the first sweep on. */
        return !note_scan(job->store, (scan_note){total_bytes}) || has_killed_writer(job, 0);
    }
    struct stat info;
    scan_note last;
    bool known = io_stat(fd, &info) == 0 && io_read_all(fd, &last, sizeof last, 0) == 0;
    io_close(&fd);
    return !known || llabs(time(NULL) - info.st_mtime) >= SCAN_EVERY_S ||
           total_bytes >= last.total_bytes + (uint64_t)database.st_size ||
           has_killed_writer(job, last.last_segment);
}

/* ---- The sweep as a whole ---- */

static tw_status run_sweep(sweep *job, compact_result *result, tw_error *error)
{
    tw_store *store = job->store;
    TRY(find_dead(job, error));
    TRY(store_remove_segments(store, &job->dead, &(task){0}, result, error));
    if (is_scan_due(job)) {
        TRY(store_compact(store, COMPACT_NO_COPY_PERCENT, &(task){0}, result, error));
        TRY(store_list_segments(store, &job->segments, &(uint64_t){0}, error));
        note_scan(store, describe_store(job));
    }
    return TW_OK;
}

/* Interrupts the sweep's waits as soon as an outage shows. */
typedef struct outage_watch {
    int64_t began_ns;
    interrupter callers;
    bool gave_up;
} outage_watch;

static bool should_stop(void *context)
{
    outage_watch *watch = context;
    watch->gave_up |= outage_is_seen_since(watch->began_ns);
    return watch->gave_up || interrupter_check(watch->callers, NULL) != TW_OK;
}

tw_status store_sweep(const char *folder, tw_error *error)
{
    outage_watch watch = {monotonic_ns()};
    watch.callers = interrupt_watch((interrupter){should_stop, &watch});
    sweep job = {0};
    compact_result result = {0};
    tw_store_options options = {.struct_size = sizeof options, .create = true};
    tw_status status = tw_store_open(folder, &options, &job.store, error);
    if (status == TW_OK) {
        status = run_sweep(&job, &result, error);
    }
    tw_store_close(job.store);
    interrupt_watch(watch.callers);
    buffer *all[] = {&job.segments, &job.dead, &job.journal, &job.kept, &job.entry, &job.bytes};
    for (size_t i = 0; i < COUNT_OF(all); i++) {
        buffer_free(all[i]);
    }
    if (status != TW_OK && watch.gave_up) {
        return fail(error, TW_IO,
                    "S3 is not answering, and freeing space does not wait for an outage to end; "
                    "the next prune frees it");
    }
    return result.busy ? TW_OK : status;
}
