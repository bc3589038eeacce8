/* The log of a shared store.
 *
 * Terms:
 *     entry      One commit: an S3 object that holds a header and the catalog changes.
 *     position   An entry's number, which is also its name. Positions start at 1 and have no gaps.
 *     nonce      Random bytes in the header, by which a node recognizes an entry.
 *     replica    This node's catalog. It has applied the entries up to some position, in order.
 *     head       The last entry of the log.
 *     dump       A copy of a replica in S3 (dump.c). The entries before an old dump are deleted.
 *
 * To catch up, a node reads a batch of the entries after its position, and applies them. The first
 * missing entry marks the end. Batches grow with what has been found.
 *
 * To commit, a node runs the transaction on its replica at position n, and records the changes. It
 * then creates entry n + 1 with a conditional write, which only one node can win. The winner
 * commits its replica. A loser rolls back, backs off, catches up, and runs the transaction again.
 * If the reply is lost, the node reads the entry, and the nonce tells it who won.
 *
 * Old entries are deleted in ascending order. To a node that was paused, a deleted entry looks like
 * the end of the log, and creating it again looks like a commit. So a node believes an answer about
 * entry n + 1 only if it is *anchored*: either its own entry n is still there afterwards, or n was
 * the head so recently, by S3's clock, that n + 1 cannot have come and gone. A node that is not
 * anchored restores the newest dump. */
#include "store/shared/log.h"

#include "base/clock.h"
#include "base/crc32c.h"
#include "base/invariant.h"
#include "store/shared/dump.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#define ENTRY_MAGIC "TWLOG\r\n"
#define ENTRY_MAX_BYTES GIB
#define BATCH_MAX 64
#define BATCH_DIVISOR_AFTER_LOSS 8 /* so that a crowd of losers asks for few missing entries */
#define ROUNDING_S 2               /* dates are in whole seconds */
#define CONFLICT_PAUSE_NS (20 * NS_PER_MS)

typedef struct entry_header {
    char magic[8];
    uint32_t version;
    uint32_t crc; /* of all that follows */
    int64_t position;
    uint8_t store[ID_BYTES];
    uint8_t nonce[ID_BYTES];
} entry_header;

_Static_assert(sizeof(entry_header) == 56, "the stored size");

/* The last entry that a catalog has applied. */
typedef struct log_point {
    int64_t position;
    uint8_t nonce[ID_BYTES];
} log_point;

void log_name(int64_t position, char name[PREFIX_NAME_BYTES])
{
    snprintf(name, PREFIX_NAME_BYTES, LOG_FOLDER "%020" PRId64, position);
}

static uint32_t entry_crc(slice entry)
{
    slice covered = slice_from(entry, offsetof(entry_header, position));
    return crc32c(covered.data, covered.size);
}

static tw_status parse_entry(const shared *sh, const prefix_read *r, int64_t position,
                             entry_header *header, tw_error *error)
{
    cursor from = {buffer_slice(&r->data), false};
    cursor_copy(&from, header, sizeof *header);
    bool is_entry = memcmp(header->magic, ENTRY_MAGIC, sizeof header->magic) == 0;
    if (is_entry && header->version > SHARED_VERSION) {
        return fail(error, TW_UNSUPPORTED,
                    "%s/%s: a newer Tensorwell wrote this (format version %" PRIu32
                    "; this one reads up to %d); upgrade Tensorwell",
                    sh->s3.address, r->name, header->version, SHARED_VERSION);
    }
    /* Not TW_CORRUPT, which would blame this node's catalog. */
    if (!is_entry || header->crc != entry_crc(buffer_slice(&r->data)) ||
        header->position != position || memcmp(header->store, sh->id, sizeof sh->id) != 0) {
        return fail(error, TW_IO, "%s/%s is damaged, or belongs to another store", sh->s3.address,
                    r->name);
    }
    return TW_OK;
}

static tw_status read_point(catalog *c, log_point *at, tw_error *error)
{
    buffer nonce = {0};
    tw_status status = catalog_fact(c, FACT_POSITION, &at->position, &nonce, error);
    cursor_copy(&(cursor){buffer_slice(&nonce), false}, at->nonce, sizeof at->nonce);
    buffer_free(&nonce);
    return status;
}

static tw_status advance_point(catalog *c, const entry_header *header, size_t size, tw_error *error)
{
    slice nonce = {(const char *)header->nonce, sizeof header->nonce};
    if (header->version == SHARED_VERSION) {
        TRY(catalog_migrate(c, error));
    }
    return catalog_set_position(c, header->position, nonce, size, error);
}

static void note_head(shared *sh, int64_t position, int64_t date_s)
{
    pthread_mutex_lock(&sh->mutex);
    if (position >= sh->head) {
        sh->head = position;
        sh->head_s = date_s;
    }
    pthread_mutex_unlock(&sh->mutex);
}

/* Whether the entries after `at` had not been deleted by the time of a reply with this date. */
static tw_status check_anchor(shared *sh, const log_point *at, int64_t date_s, bool *anchored,
                              tw_error *error)
{
    pthread_mutex_lock(&sh->mutex);
    *anchored = date_s && sh->head_s && at->position >= sh->head &&
                2 * (date_s - sh->head_s + ROUNDING_S) <= sh->grace_period_s;
    pthread_mutex_unlock(&sh->mutex);
    if (*anchored) {
        return TW_OK;
    }
    prefix_read r = {.size = sizeof(entry_header)};
    log_name(at->position, r.name);
    /* Nothing is deleted before there is a dump. */
    tw_status status = at->position > 0 ? prefix_get(&sh->s3, &r, 1, error)
                                        : prefix_list(&sh->s3, DUMP_FOLDER, 1, &r.data, error);
    *anchored = at->position == 0 ? r.data.size == 0
                                  : r.data.size == sizeof(entry_header) &&
                                        memcmp(r.data.data + offsetof(entry_header, nonce),
                                               at->nonce, ID_BYTES) == 0;
    buffer_free(&r.data);
    return status;
}

/* ---- Catching up ---- */

typedef struct batch {
    log_point after;
    unsigned generation;
    prefix_read entries[BATCH_MAX];
    size_t size;
    size_t found; /* from the first on */
    size_t total; /* found by all batches so far */
    bool after_loss;
} batch;

/* A log that has ended shows a state that is no longer the store's. */
static tw_status refuse_if_moved(const tw_store *store, catalog *c, tw_error *error)
{
    int64_t moved = 0;
    buffer address = {0};
    tw_status status =
        store->is_moving ? TW_OK : catalog_fact(c, FACT_MOVED, &moved, &address, error);
    if (status == TW_OK && moved) {
        status = fail(error, TW_IO,
                      "%s: the catalog has moved to PostgreSQL; start this program again, and if "
                      "that does not help, finish the move with `tensorwell init --catalog %s`",
                      store->name, buffer_text(&address));
    }
    buffer_free(&address);
    return status;
}

static tw_status take_facts(const tw_store *store, catalog *c, tw_error *error)
{
    TRY(refuse_if_moved(store, c, error));
    return shared_read_keys(shared_of(store), c, error);
}

static tw_status start_batch(tw_store *store, batch *b, tw_error *error)
{
    catalog *c = NULL;
    TRY(shared_attach(store, error));
    TRY(store_begin_unsynced(store, false, &c, error));
    b->generation = catalog_generation(c);
    tw_status status = read_point(c, &b->after, error);
    return store_end(store, c, status == TW_OK ? take_facts(store, c, error) : status, error);
}

static tw_status apply_entries(const tw_store *store, catalog *c, const batch *b, tw_error *error)
{
    const shared *sh = shared_of(store);
    log_point at;
    TRY(read_point(c, &at, error));
    /* Another process that shares the folder may have applied some, or wiped it. */
    for (int64_t i = at.position - b->after.position; i >= 0 && (size_t)i < b->found; i++) {
        const prefix_read *r = &b->entries[i];
        entry_header header;
        TRY(parse_entry(sh, r, b->after.position + i + 1, &header, error));
        INVARIANT(r->found);
        tw_status status =
            catalog_replay(c, slice_from(buffer_slice(&r->data), sizeof header), error);
        if (status != TW_OK) {
            error_prefix(error, "%s/%s", sh->s3.address, r->name);
            return status;
        }
        TRY(advance_point(c, &header, r->data.size, error));
    }
    return take_facts(store, c, error);
}

/* Sets `*done` once it has reached the log's end. */
static tw_status run_batch(tw_store *store, batch *b, bool *done, tw_error *error)
{
    shared *sh = shared_of(store);
    INVARIANT(b->size > 0 && b->size <= BATCH_MAX);
    TRY(start_batch(store, b, error));
    for (size_t i = 0; i < b->size; i++) {
        log_name(b->after.position + (int64_t)i + 1, b->entries[i].name);
    }
    TRY(prefix_get(&sh->s3, b->entries, b->size, error));
    int64_t latest_s = 0;
    b->found = b->size;
    for (size_t i = b->size; i-- > 0;) {
        b->found = b->entries[i].found ? b->found : i;
        latest_s = MAX(latest_s, b->entries[i].date_s);
    }
    bool anchored = false;
    TRY(check_anchor(sh, &b->after, latest_s, &anchored, error));
    if (!anchored) {
        return dump_restore(store, b->after.position, error);
    }
    if (b->found > 0) {
        catalog *c = NULL;
        TRY(store_begin_unsynced(store, true, &c, error));
        TRY(store_end(store, c, apply_entries(store, c, b, error), error));
    }
    *done = b->found < b->size && b->generation == sh->generation;
    if (*done) {
        /* A replica that has been replaced never comes back. */
        INVARIANT(b->generation >= sh->synced_generation);
        sh->synced_generation = b->generation;
        note_head(sh, b->after.position + (int64_t)b->found, b->entries[b->found].date_s);
    }
    b->total += b->found;
    size_t step = b->after_loss ? b->total / BATCH_DIVISOR_AFTER_LOSS : b->total;
    b->size = MIN(step + 1, BATCH_MAX);
    return TW_OK;
}

static tw_status catch_up(tw_store *store, size_t expected, tw_error *error)
{
    batch b = {.size = expected + 1, .after_loss = expected > 0};
    tw_status status = TW_OK;
    for (bool done = false, forgiven = false; status == TW_OK && !done;) {
        status = run_batch(store, &b, &done, error);
        /* A damaged catalog has been thrown away by now. */
        if (status == TW_CORRUPT && !forgiven) {
            forgiven = true;
            status = TW_OK;
        }
    }
    for (size_t i = 0; i < BATCH_MAX; i++) {
        buffer_free(&b.entries[i].data);
    }
    return status;
}

bool log_is_synced(const tw_store *store, int64_t since_ns)
{
    const shared *sh = shared_of(store);
    return sh->synced_ns >= since_ns && sh->synced_generation == sh->generation;
}

tw_status log_sync(tw_store *store, int64_t since_ns, tw_error *error)
{
    return shared_sync(store, since_ns, catch_up, 0, error);
}

/* ---- Committing ---- */

tw_status log_prepare(tw_store *store, attempts *tries, tw_error *error)
{
    int64_t now_ns = monotonic_ns();
    tries->started_ns = tries->started_ns ? tries->started_ns : now_ns;
    tries->again = false;
    TRY(shared_attach(store, error));
    /* A commit from far behind could not tell whether it has counted. */
    int64_t recently_ns =
        MAX(now_ns - shared_of(store)->grace_period_s * NS_PER_S / 4, SYNC_ANY_TIME);
    return log_is_synced(store, recently_ns) ? TW_OK : log_sync(store, now_ns, error);
}

/* After any doubt, the entry itself tells who won. */
static tw_status create_entry(shared *sh, int64_t position, slice entry, bool *won, int64_t *date_s,
                              tw_error *error)
{
    prefix_read r = {.size = sizeof(entry_header)};
    log_name(position, r.name);
    for (int64_t deadline_ns = 0;; sleep_ns(CONFLICT_PAUSE_NS)) {
        tw_status status = prefix_create(&sh->s3, r.name, entry, date_s, error);
        *won = status == TW_OK;
        if (*won || status == TW_DENIED || status == TW_NO_SPACE) {
            return status;
        }
        tw_error cause;
        bool read = status != TW_CANCELLED && prefix_get(&sh->s3, &r, 1, &cause) == TW_OK;
        /* From the first answer on, since that may have waited through an outage. */
        if (deadline_ns == 0) {
            deadline_ns = monotonic_ns() + prefix_patience_ns(&sh->s3);
        }
        *won = read && r.data.size == sizeof(entry_header) &&
               slice_starts_with(entry, buffer_slice(&r.data));
        *date_s = r.date_s;
        buffer_free(&r.data);
        if (read && r.found) {
            return TW_OK;
        }
        if (!read || status != TW_CHANGED || monotonic_ns() > deadline_ns) {
            if (status == TW_CHANGED) {
                error_set(error, TW_IO, "%s",
                          read ? "the S3 back end reports a conflict that never ends"
                               : cause.message);
            }
            error_prefix(error, "the commit may or may not take effect");
            return status == TW_CHANGED ? TW_IO : status;
        }
    }
}

static tw_status append_entry(shared *sh, catalog *c, slice changes, bool *won, tw_error *error)
{
    /* The changes were made on a replica, and are not yet visible there. */
    INVARIANT(catalog_generation(c) > 0 && changes.size > 0);
    if (changes.size > ENTRY_MAX_BYTES) {
        return fail(error, TW_INVALID,
                    "a commit's keys and records may take 1 GiB; commit more often");
    }
    log_point at;
    TRY(read_point(c, &at, error));
    entry_header header = {ENTRY_MAGIC, SHARED_VERSION, .position = at.position + 1};
    memcpy(header.store, sh->id, sizeof sh->id);
    TRY(random_id(header.nonce, error));
    TRY(advance_point(c, &header, sizeof header + changes.size, error));
    buffer entry = {0};
    buffer_append(&entry, &header, sizeof header);
    buffer_add(&entry, changes);
    int64_t date_s = 0;
    tw_status status = entry.failed ? fail_memory(error) : TW_OK;
    if (status == TW_OK) {
        BUFFER_ITEMS(entry, entry_header)->crc = entry_crc(buffer_slice(&entry));
        status = create_entry(sh, header.position, buffer_slice(&entry), won, &date_s, error);
    }
    buffer_free(&entry);
    bool anchored = true;
    status = status == TW_OK ? check_anchor(sh, &at, date_s, &anchored, error) : status;
    if (status == TW_OK && !anchored) {
        sh->synced_ns = 0;
        return fail(error, TW_IO,
                    "%s: this node was paused while the log moved on, so the commit may or may not "
                    "have taken effect",
                    sh->s3.address);
    }
    sh->has_committed = true;
    return status;
}

tw_status log_commit(tw_store *store, catalog *c, tw_status status, attempts *tries,
                     tw_error *error)
{
    shared *sh = shared_of(store);
    slice changes = {0};
    bool won = false;
    tw_status recorded = catalog_stop_recording(c, &changes, status == TW_OK ? error : NULL);
    status = status == TW_OK ? recorded : status;
    /* Another process that shares the replica may have applied the log's last entry. */
    status = status == TW_OK ? refuse_if_moved(store, c, error) : status;
    int64_t sent_ns = monotonic_ns();
    if (status == TW_OK && changes.size > 0) {
        status = append_entry(sh, c, changes, &won, error);
    }
    won &= status == TW_OK;
    /* The log has it, so if this copy cannot take it now, it will when it next catches up. */
    if (catalog_end(c, won ? shared_read_keys(sh, c, NULL) : TW_CANCELLED, NULL) != TW_OK && won) {
        sh->synced_ns = 0;
    }
    /* Changing nothing is a decision too, which must rest on a state no older than the request. */
    if (status != TW_OK || won || (changes.size == 0 && tries->fresh)) {
        return status;
    }
    if (changes.size > 0) {
        TRY(shared_back_off(store, tries, monotonic_ns() - sent_ns, error));
    }
    TRY(shared_sync(store, monotonic_ns(), catch_up, changes.size > 0, error));
    tries->again = tries->fresh = true;
    return TW_OK;
}
