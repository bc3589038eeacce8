/* Beginning and committing transactions in PostgreSQL. postgres.h has the terms.
 *
 * A commit carries a random nonce, and stores it as a *receipt*. If the reply is lost, the node
 * connects again and *settles* the commit: it stores a receipt that says "not committed", unless
 * there is one already. Whichever receipt comes first decides for good. */
#include "base/clock.h"
#include "base/interrupt.h"
#include "base/numbers.h"
#include "base/text.h"
#include "store/catalog/postgres_state.h"
#include "store/format/object.h"

#include <stdlib.h>
#include <sys/random.h>

#define NONCE_BYTES 16
#define PAUSE_MAX_NS NS_PER_S
#define SETTLE_PATIENCE_NS (2 * NS_PER_S) /* of a process that waits for no outage */
#define RECEIPT_TRUSTED_S (12 * 3600)     /* half of the time for which one is kept */

#define IDENTIFY "SELECT version, encode(id, 'hex'), tensorwell.run() FROM tensorwell.store"

/* The nonce's time only finds them quickly, since it is by a node's clock. */
#define TIDY                                                                                       \
    "DELETE FROM tensorwell.receipts WHERE ctid = ANY(ARRAY(SELECT ctid FROM tensorwell.receipts"  \
    " WHERE nonce < substring(int8send(extract(epoch FROM now())::bigint - 86400) FROM 5)"         \
    " AND at < now() - interval '1 day' LIMIT 50000)) RETURNING 1"

/* ---- Beginning ---- */

static tw_status check_identity(postgres *p, tw_error *error)
{
    pq_link *l = &p->link;
    uint64_t version = 0;
    uint8_t id[STORE_ID_BYTES];
    l->fault = PQ_REFUSED;
    if (text_number(pq_bytes(l, 0, 0), &version) && version > POSTGRES_VERSION) {
        return fail(error, TW_UNSUPPORTED,
                    "%s: a newer Tensorwell wrote this catalog (schema version %ju; this one reads "
                    "up to %d); upgrade Tensorwell",
                    l->address, (uintmax_t)version, POSTGRES_VERSION);
    }
    if (!hex_decode(pq_bytes(l, 0, 1), id, sizeof id) || memcmp(id, p->store_id, sizeof id) != 0) {
        return fail(error, TW_IO, "%s: this database holds the catalog of another store",
                    l->address);
    }
    buffer_set(&p->run, pq_bytes(l, 0, 2));
    return p->run.failed ? fail_memory(error) : TW_OK;
}

static tw_status try_script(postgres *p, const char *script, tw_error *error)
{
    /* A connection that has been idle may have ended long ago. */
    tw_status status = pq_run_script(&p->link, script, error);
    if (status == TW_IO && p->link.fault == PQ_LOST) {
        TRY(pq_connect(&p->link, error));
        status = pq_run_script(&p->link, script, error);
    }
    status = status == TW_OK ? check_identity(p, error) : status;
    if (status != TW_OK) {
        pq_disconnect(&p->link);
    }
    return status;
}

/* After a failure: pauses and gives TW_OK if the database is worth waiting for. */
static tw_status wait_out(postgres *p, int64_t since_ns, int64_t least_ns, const tw_error *cause,
                          tw_error *error)
{
    pq_fault fault = p->link.fault;
    if (cause->status == TW_CANCELLED || (fault != PQ_LOST && fault != PQ_CROWDED)) {
        return error_copy(error, cause);
    }
    p->service->answered = p->service->answered || fault == PQ_CROWDED;
    int64_t now_ns = monotonic_ns();
    bool waits = outage_note_failure(p->service, since_ns, p->outage_ns, cause->message);
    if ((!waits && now_ns - since_ns >= least_ns) || outage_is_abandoned(p->service)) {
        return error_copy(error, cause);
    }
    uint64_t window_ns = (uint64_t)MIN(OUTAGE_PAUSE_NS + now_ns - since_ns, PAUSE_MAX_NS);
    return interrupt_pause((int64_t)(mix64((uint64_t)now_ns) % window_ns), error);
}

static tw_status reach(postgres *p, const char *script, tw_error *error)
{
    tw_error cause;
    for (int64_t since_ns = monotonic_ns(); try_script(p, script, &cause) != TW_OK;) {
        TRY(wait_out(p, since_ns, 0, &cause, error));
    }
    outage_note_answer(p->service);
    return TW_OK;
}

tw_status postgres_begin(postgres *p, bool write, tw_error *error)
{
    TRY(reach(p,
              write ? IDENTIFY
                    : "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;"
                      "SET LOCAL idle_in_transaction_session_timeout = '15min';" IDENTIFY,
              error));
    p->is_open = true;
    p->writes = write;
    p->failure.status = TW_OK;
    return TW_OK;
}

/* What a transaction has read stands, whether or not the server hears of its end. */
tw_status postgres_end(postgres *p, tw_error *error)
{
    postgres_forget_rows(p);
    p->is_open = false;
    if (pq_in_transaction(&p->link) && pq_run_script(&p->link, "ROLLBACK", NULL) != TW_OK) {
        pq_disconnect(&p->link);
    }
    return TW_OK;
}

/* Makes locks outlast a statement. The database frees those of a node that falls silent. */
static tw_status begin_holding(postgres *p, tw_error *error)
{
    if (pq_in_transaction(&p->link)) {
        return TW_OK;
    }
    return postgres_ask_script(p, "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '5s'",
                               error);
}

tw_status postgres_hold(postgres *p, int64_t bucket, tw_error *error)
{
    TRY(begin_holding(p, error));
    slice locks[] = {PQ_NUMBER(LOCK_OF_CATALOG), PQ_NUMBER(postgres_area_lock(bucket))};
    for (size_t i = 0; i < BUFFER_COUNT(p->totals, known_totals); i++) {
        BUFFER_ITEMS(p->totals, known_totals)[i].is_stale = true;
    }
    return postgres_ask(p, "SELECT pg_advisory_xact_lock_shared($1), pg_advisory_xact_lock($2)",
                        locks, COUNT_OF(locks), error);
}

/* ---- Committing ---- */

/* The arrays that tensorwell.apply takes. */
enum {
    LOCKS,
    WRITTEN_BUCKETS,
    WRITTEN_KEYS,
    WRITTEN_SEEN,
    WRITTEN_RECORDS,
    WRITTEN_SIZES,
    READ_BUCKETS,
    READ_KEYS,
    READ_SEEN,
    READ_LOCKED,
    SCAN_BUCKETS,
    SCAN_FIRSTS,
    SCAN_ENDS,
    SCAN_COUNTS,
    STAMPS, /* is tallied beside it, in the same statement */
    ARRAY_COUNT,
};

static const bool holds_bytes[ARRAY_COUNT] = {
    [WRITTEN_KEYS] = true, [WRITTEN_SEEN] = true, [WRITTEN_RECORDS] = true, [READ_KEYS] = true,
    [READ_SEEN] = true,    [SCAN_FIRSTS] = true,  [SCAN_ENDS] = true,
};

static bool is_change(const work_row *row)
{
    return row->written.data && !(row->relied_on && slice_equal(row->written, row->seen));
}

static void add_row(buffer arrays[ARRAY_COUNT], const work_row *row, bool with_writes)
{
    if (with_writes && is_change(row)) {
        object o;
        bool is_object = row->bucket > SYSTEM_ID && object_decode(row->key, row->written, &o);
        pq_add_number(&arrays[WRITTEN_BUCKETS], row->bucket);
        pq_add_bytes(&arrays[WRITTEN_KEYS], row->key);
        pq_add_bytes(&arrays[WRITTEN_SEEN], row->relied_on ? row->seen : (slice){0});
        pq_add_bytes(&arrays[WRITTEN_RECORDS], row->written);
        pq_add_number(&arrays[WRITTEN_SIZES], is_object ? (int64_t)o.size : 0);
    } else if (row->relied_on) {
        pq_add_number(&arrays[READ_BUCKETS], row->bucket);
        pq_add_bytes(&arrays[READ_KEYS], row->key);
        pq_add_bytes(&arrays[READ_SEEN], row->seen);
        pq_add_number(&arrays[READ_LOCKED], postgres_locks_rows(row->bucket));
    }
}

tw_status postgres_apply(postgres *p, slice nonce, bool with_writes, tw_error *error)
{
    buffer arrays[ARRAY_COUNT] = {0};
    postgres_list_locks(p, &arrays[LOCKS]);
    for (const work_row *row = p->rows.first[0]; row; row = row->next[0]) {
        add_row(arrays, row, with_writes);
    }
    for (size_t i = 0; i < BUFFER_COUNT(p->ranges, seen_range); i++) {
        const seen_range *range = &BUFFER_ITEMS(p->ranges, seen_range)[i];
        pq_add_number(&arrays[SCAN_BUCKETS], range->bucket);
        pq_add_bytes(&arrays[SCAN_FIRSTS], range->first);
        pq_add_bytes(&arrays[SCAN_ENDS], range->end);
        pq_add_number(&arrays[SCAN_COUNTS], range->count);
    }
    for (size_t i = 0; with_writes && i < BUFFER_COUNT(p->touched, int64_t); i++) {
        pq_add_number(&arrays[STAMPS], BUFFER_ITEMS(p->touched, int64_t)[i]);
    }
    slice parameters[2 + ARRAY_COUNT] = {buffer_slice(&p->run), nonce};
    for (size_t i = 0; i < ARRAY_COUNT; i++) {
        parameters[2 + i] = (holds_bytes[i] ? pq_bytes_array : pq_number_array)(&arrays[i]);
        if (arrays[i].failed) {
            p->failure.status = fail_memory(&p->failure);
        }
    }
    tw_status status = postgres_ask(p,
                                    "SELECT tensorwell.apply($1, $2, $3, $4, $5, $6, $7, $8, $9,"
                                    " $10, $11, $12, $13, $14, $15, $16),"
                                    " (SELECT count(tensorwell.tally(s, 0, 0))"
                                    " FROM (SELECT DISTINCT unnest($17::bigint[])) d(s))",
                                    parameters, COUNT_OF(parameters), error);
    for (size_t i = 0; i < ARRAY_COUNT; i++) {
        buffer_free(&arrays[i]);
    }
    return status;
}

static tw_status settle(postgres *p, slice nonce, time_t sent_s, bool *committed, tw_error *error)
{
    tw_error cause;
    int64_t since_ns = monotonic_ns();
    while (try_script(p, IDENTIFY, &cause) != TW_OK ||
           pq_run(&p->link, "SELECT tensorwell.settle($1)", &nonce, 1, &cause) != TW_OK) {
        TRY(wait_out(p, since_ns, SETTLE_PATIENCE_NS, &cause, error));
    }
    outage_note_answer(p->service);
    *committed = pq_number(&p->link, 0, 0) != 0;
    if (!*committed && time(NULL) - sent_s > RECEIPT_TRUSTED_S) {
        return fail(error, TW_IO, "%s: this node was paused for too long", p->link.address);
    }
    return TW_OK;
}

static bool has_changes(const postgres *p)
{
    const work_row *row = p->rows.first[0];
    while (row && !is_change(row)) {
        row = row->next[0];
    }
    return row != NULL;
}

static int by_bucket(const void *a, const void *b)
{
    return ORDER(((const known_totals *)a)->bucket, ((const known_totals *)b)->bucket);
}

/* Only a statement that starts once the lock is held sees all earlier commits. These go in one
 * message with the COMMIT, so a node that is paused never holds that lock. */
static void add_quota_checks(postgres *p, buffer *script)
{
    known_totals *all = BUFFER_ITEMS(p->totals, known_totals);
    size_t count = BUFFER_COUNT(p->totals, known_totals);
    if (count > 1) {
        qsort(all, count, sizeof *all, by_bucket);
    }
    for (size_t i = 0; i < count; i++) {
        const known_totals *known = &all[i];
        if (known->quota == 0) {
            continue;
        }
        /* What the steps have allowed must pass if no other commit has come, or none ever would. */
        uint64_t most = MAX(known->quota, known->now.bytes + known->now.version_bytes);
        buffer_printf(script,
                      "SELECT pg_advisory_xact_lock(%jd);"
                      "SELECT tensorwell.require(coalesce(sum(bytes), 0) <= %ju)"
                      " FROM tensorwell.tallies WHERE bucket IN (%jd, %jd);",
                      (intmax_t)postgres_quota_lock(known->bucket), (uintmax_t)most,
                      (intmax_t)known->bucket, (intmax_t)area_id(known->bucket, AREA_VERSIONS));
    }
}

static tw_status send_changes(postgres *p, slice nonce, buffer *ending, tw_error *error)
{
    add_quota_checks(p, ending);
    if (ending->size == 0 && !ending->failed && !pq_in_transaction(&p->link)) {
        return postgres_apply(p, nonce, true, error);
    }
    buffer_add(ending, slice_of("COMMIT"));
    const char *script = buffer_text(ending);
    if (ending->failed) {
        return fail_memory(error);
    }
    TRY(begin_holding(p, error));
    TRY(postgres_apply(p, nonce, true, error));
    return postgres_ask_script(p, script, error);
}

static tw_status commit_changes(postgres *p, bool *again, tw_error *error)
{
    /* Nonces start with the time, so that their index grows at its end. */
    time_t sent_s = time(NULL);
    uint32_t digits[NONCE_BYTES / sizeof(uint32_t)] = {__builtin_bswap32((uint32_t)sent_s)};
    size_t random_bytes = sizeof digits - sizeof *digits;
    if (getrandom(digits + 1, random_bytes, 0) != (ssize_t)random_bytes) {
        return fail(error, TW_IO, "the kernel gives no random bytes");
    }
    slice nonce = {(const char *)digits, sizeof digits};
    buffer ending = {0};
    tw_status status = send_changes(p, nonce, &ending, error);
    buffer_free(&ending);
    if (status == TW_OK || p->link.fault != PQ_LOST) {
        *again = status != TW_OK && p->link.fault == PQ_CONFLICT;
        return *again ? TW_OK : status;
    }
    bool committed = false;
    status = status == TW_CANCELLED ? status : settle(p, nonce, sent_s, &committed, error);
    if (status != TW_OK) {
        error_prefix(error, "the commit may or may not take effect");
    }
    *again = status == TW_OK && !committed;
    return status;
}

/* For a transaction that changes nothing, or whose steps have failed. Its reads were made at
 * different times, so its outcome counts only if they all hold at once. */
static tw_status confirm_reads(postgres *p, tw_status status, bool *again, tw_error *error)
{
    if (p->failure.status == TW_OK && status != TW_CANCELLED &&
        p->rows.count + p->ranges.size > 0) {
        postgres_apply(p, (slice){0}, false, NULL);
    }
    if (p->failure.status == TW_OK) {
        return status;
    }
    *again = p->failure.status == TW_IO && p->link.fault != PQ_REFUSED;
    return *again ? TW_OK : error_copy(error, &p->failure);
}

tw_status postgres_commit(catalog *c, tw_status status, bool *again, tw_error *error)
{
    postgres *p = postgres_of(c);
    *again = false;
    if (p->failure.status == TW_OK) {
        p->link.fault = PQ_REFUSED;
    }
    status = status == TW_OK && p->failure.status == TW_OK && has_changes(p)
                 ? commit_changes(p, again, error)
                 : confirm_reads(p, status, again, error);
    p->is_rerun = *again;
    catalog_end(c, TW_CANCELLED, NULL);
    return status;
}

tw_status postgres_tidy(catalog *c, tw_error *error)
{
    postgres *p = postgres_of(c);
    TRY(reach(p, IDENTIFY, error));
    /* In pieces, so that no statement runs for long. */
    do {
        TRY(pq_run_script(&p->link, TIDY, error));
    } while (pq_row_count(&p->link) > 0);
    return TW_OK;
}
