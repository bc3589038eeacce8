/* The catalog's queries (sql.h), as PostgreSQL answers them. All of them come down to the rows of
 * postgres_rows.c, so one commit checks them all in the same way. */
#include "base/crc32c.h"
#include "base/fork.h"
#include "base/invariant.h"
#include "base/numbers.h"
#include "store/catalog/ledger.h"
#include "store/catalog/postgres_state.h"
#include "store/catalog/replica.h"
#include "store/catalog/stamps.h"

#include <endian.h>
#include <stdio.h>
#include <stdlib.h>

#define LAST_BUCKET_KEY "bucket" /* among the facts: the last id that a bucket was given */

typedef struct call {
    catalog *catalog;
    postgres *postgres;
    arguments given;
    row_fn *visit;
    void *context;
} call;

/* The record of a bucket (its id and its time) or a segment (its size and its death). */
typedef struct pair {
    int64_t first;
    int64_t second;
} pair;

#define BYTES_OF(value) ((slice){(const char *)&(value), sizeof(value)})

static pair pair_of(slice record)
{
    pair numbers;
    cursor_copy(&(cursor){record, false}, &numbers, sizeof numbers);
    return numbers;
}

static tw_status give(const call *q, result_row row, tw_error *error)
{
    return q->visit(q->context, &row, &(bool){true}, error);
}

static tw_status change(const call *q, int64_t bucket, slice key, slice record, tw_error *error)
{
    q->catalog->changed = true;
    return postgres_set(q->postgres, bucket, key, record, error);
}

/* ---- Transactions ---- */

static tw_status begin_read(call *q, tw_error *error)
{
    return postgres_begin(q->postgres, false, error);
}

static tw_status begin_write(call *q, tw_error *error)
{
    return postgres_begin(q->postgres, true, error);
}

static tw_status end(call *q, tw_error *error)
{
    return postgres_end(q->postgres, error);
}

static tw_status end_reading(call *q, tw_error *error)
{
    /* Changes count only through postgres_commit. */
    INVARIANT(!q->postgres->writes);
    return end(q, error);
}

static tw_status give_version(call *q, tw_error *error)
{
    return give(q, (result_row){.numbers = {CATALOG_VERSION}, 1}, error);
}

static tw_status hold(call *q, tw_error *error)
{
    return postgres_hold(q->postgres, q->given.number, error);
}

static tw_status give_run_seconds(call *q, tw_error *error)
{
    TRY(postgres_ask(q->postgres, "SELECT tensorwell.run_seconds()", NULL, 0, error));
    return give(q, (result_row){.numbers = {pq_number(&q->postgres->link, 0, 0)}, 1}, error);
}

/* ---- Objects ---- */

static tw_status get(call *q, tw_error *error)
{
    slice record = {0};
    if (q->given.number != 0) {
        TRY(postgres_get(q->postgres, q->given.number, q->given.strings[0], true, &record, error));
    }
    return record.size > 0 ? give(q, (result_row){.strings = {record}}, error) : TW_OK;
}

static tw_status expect(call *q, tw_error *error)
{
    return postgres_expect(q->postgres, q->given.number, q->given.strings[0], error);
}

static tw_status give_pair(void *context, slice key, slice record, tw_error *error)
{
    return give(context, (result_row){.strings = {key, record}}, error);
}

static tw_status scan(call *q, tw_error *error)
{
    const arguments *a = &q->given;
    return postgres_scan(q->postgres, a->number, a->strings[0], a->strings[1], MAX(a->value, 1),
                         true, give_pair, q, error);
}

static tw_status put(call *q, tw_error *error)
{
    const arguments *a = &q->given;
    /* A backup or a move brings such rows. They would go stale here, beside the tallies. */
    if (a->number == SYSTEM_ID &&
        (ledger_is_totals_key(a->strings[0]) || stamps_is_key(a->strings[0]))) {
        return TW_OK;
    }
    return change(q, a->number, a->strings[0], a->strings[1], error);
}

static tw_status add_row(const call *q, int64_t bucket, slice key, slice record, tw_error *error)
{
    slice old;
    TRY(postgres_get(q->postgres, bucket, key, true, &old, error));
    return old.size > 0 ? TW_OK : change(q, bucket, key, record, error);
}

static tw_status insert(call *q, tw_error *error)
{
    return add_row(q, q->given.number, q->given.strings[0], q->given.strings[1], error);
}

/* Without a third string, it deletes. A row that has moved on never comes back to the expected
 * record, so the commit need not check it. Otherwise a busy key could starve compaction. */
static tw_status replace(call *q, tw_error *error)
{
    const arguments *a = &q->given;
    slice old = a->strings[1];
    if (a->number == 0) {
        return TW_OK;
    }
    if (old.size > 0) {
        TRY(postgres_get(q->postgres, a->number, a->strings[0], false, &old, error));
        if (!slice_equal(old, a->strings[1])) {
            return TW_OK;
        }
        TRY(postgres_get(q->postgres, a->number, a->strings[0], true, &old, error));
    }
    return change(q, a->number, a->strings[0], a->strings[2], error);
}

/* ---- Tallies ---- */

static tw_status read_totals(postgres *p, known_totals *known, tw_error *error)
{
    slice areas[] = {PQ_NUMBER(known->bucket), PQ_NUMBER(area_id(known->bucket, AREA_VERSIONS))};
    TRY(postgres_ask(p,
                     "SELECT bucket, sum(rows)::bigint, sum(bytes)::bigint FROM tensorwell.tallies"
                     " WHERE bucket IN ($1, $2) GROUP BY bucket",
                     areas, COUNT_OF(areas), error));
    bucket_totals stored = {0};
    for (int i = 0; i < pq_row_count(&p->link); i++) {
        bool is_current = pq_number(&p->link, i, 0) == known->bucket;
        *(is_current ? &stored.objects : &stored.versions) = (uint64_t)pq_number(&p->link, i, 1);
        *(is_current ? &stored.bytes : &stored.version_bytes) = (uint64_t)pq_number(&p->link, i, 2);
    }
    known->now.objects += stored.objects - known->stored.objects;
    known->now.bytes += stored.bytes - known->stored.bytes;
    known->now.versions += stored.versions - known->stored.versions;
    known->now.version_bytes += stored.version_bytes - known->stored.version_bytes;
    known->stored = stored;
    known->is_stale = false;
    return TW_OK;
}

static tw_status find_totals(postgres *p, int64_t bucket, known_totals **known, tw_error *error)
{
    size_t i = 0;
    size_t count = BUFFER_COUNT(p->totals, known_totals);
    while (i < count && BUFFER_ITEMS(p->totals, known_totals)[i].bucket != bucket) {
        i++;
    }
    if (i == count) {
        buffer_append(&p->totals, &(known_totals){bucket, .is_stale = true}, sizeof **known);
    }
    if (p->totals.failed) {
        return fail_memory(error);
    }
    *known = &BUFFER_ITEMS(p->totals, known_totals)[i];
    return (*known)->is_stale ? read_totals(p, *known, error) : TW_OK;
}

/* With a string, that becomes the totals for the rest of this transaction. */
static tw_status give_totals(call *q, tw_error *error)
{
    known_totals *known = NULL;
    TRY(find_totals(q->postgres, q->given.number, &known, error));
    if (q->given.strings[0].size == sizeof known->now) {
        memcpy(&known->now, q->given.strings[0].data, sizeof known->now);
    }
    return give(q, (result_row){.strings = {BYTES_OF(known->now)}}, error);
}

static tw_status keep_quota(call *q, tw_error *error)
{
    known_totals *known = NULL;
    TRY(find_totals(q->postgres, q->given.number, &known, error));
    known->quota = (uint64_t)q->given.value;
    return TW_OK;
}

/* After a restore the count of commits goes back, so the stamp includes the run. */
static tw_status give_stamp(call *q, tw_error *error)
{
    postgres *p = q->postgres;
    slice range[] = {PQ_NUMBER(q->given.number), PQ_NUMBER(q->given.value)};
    TRY(postgres_ask(p,
                     "SELECT coalesce(sum(commits), 0)::bigint FROM tensorwell.tallies"
                     " WHERE bucket >= $1 AND bucket < $2",
                     range, COUNT_OF(range), error));
    uint64_t stamp = (uint64_t)pq_number(&p->link, 0, 0);
    for (size_t i = 0; i < p->run.size; i++) {
        stamp = mix64(stamp) + (uint8_t)p->run.data[i];
    }
    return give(q, (result_row){.numbers = {(int64_t)stamp}, 1}, error);
}

static tw_status touch(call *q, tw_error *error)
{
    buffer *touched = &q->postgres->touched;
    buffer_append(touched, &q->given.number, sizeof q->given.number);
    return touched->failed ? fail_memory(error) : TW_OK;
}

/* ---- Buckets ---- */

static tw_status find_bucket(call *q, tw_error *error)
{
    slice record = BYTES_OF(((pair){SYSTEM_ID}));
    if (!slice_is(q->given.strings[0], SYSTEM_BUCKET)) {
        TRY(postgres_get(q->postgres, TABLE_BUCKETS, q->given.strings[0], true, &record, error));
    }
    pair bucket = pair_of(record);
    return give(q, (result_row){.numbers = {bucket.first, bucket.second}, 2}, error);
}

static tw_status add_bucket(call *q, tw_error *error)
{
    slice record;
    TRY(postgres_get(q->postgres, TABLE_BUCKETS, q->given.strings[0], true, &record, error));
    if (record.size > 0) {
        return TW_OK;
    }
    TRY(postgres_get(q->postgres, TABLE_FACTS, slice_of(LAST_BUCKET_KEY), true, &record, error));
    pair bucket = {pair_of(record).first + 1, q->given.number};
    if (bucket.first >= UINT32_MAX) {
        return fail(error, TW_NO_SPACE, "%s: the store has used up its bucket ids",
                    q->catalog->path);
    }
    TRY(change(q, TABLE_FACTS, slice_of(LAST_BUCKET_KEY), BYTES_OF(bucket), error));
    return change(q, TABLE_BUCKETS, q->given.strings[0], BYTES_OF(bucket), error);
}

static tw_status note_any(void *any, slice key, slice record, tw_error *error)
{
    *(bool *)any = true;
    return TW_OK;
}

static tw_status drop_bucket(call *q, tw_error *error)
{
    slice record;
    bool has_rows = false;
    TRY(postgres_get(q->postgres, TABLE_BUCKETS, q->given.strings[0], true, &record, error));
    TRY(postgres_scan(q->postgres, pair_of(record).first, slice_of(""), slice_of("\xff"), 1, true,
                      note_any, &has_rows, error));
    return has_rows ? TW_OK : change(q, TABLE_BUCKETS, q->given.strings[0], (slice){0}, error);
}

static tw_status give_bucket(void *context, slice name, slice record, tw_error *error)
{
    pair bucket = pair_of(record);
    return give(context,
                (result_row){.strings = {name}, .numbers = {0, bucket.first, bucket.second}},
                error);
}

static tw_status list_buckets(call *q, tw_error *error)
{
    return postgres_scan(q->postgres, TABLE_BUCKETS, slice_of(""), slice_of("\xff"), INT64_MAX,
                         true, give_bucket, q, error);
}

/* ---- Facts and segments, whose keys are their numbers in big-endian ---- */

static tw_status get_fact(call *q, tw_error *error)
{
    postgres *p = q->postgres;
    result_row row = {0};
    if (q->given.number == FACT_POSITION) {
        TRY(postgres_ask(p, "SELECT sum(commits)::bigint FROM tensorwell.tallies", NULL, 0, error));
        row.numbers[0] = pq_number(&p->link, 0, 0);
        return give(q, row, error);
    }
    cursor from = {0};
    TRY(postgres_get(p, TABLE_FACTS, PQ_NUMBER(q->given.number), true, &from.rest, error));
    cursor_copy(&from, &row.numbers[0], sizeof *row.numbers);
    row.strings[1] = from.rest;
    return give(q, row, error);
}

static tw_status set_fact(call *q, tw_error *error)
{
    buffer record = {0};
    buffer_add(&record, BYTES_OF(q->given.value));
    buffer_add(&record, q->given.strings[0]);
    tw_status status = record.failed ? fail_memory(error)
                                     : change(q, TABLE_FACTS, PQ_NUMBER(q->given.number),
                                              buffer_slice(&record), error);
    buffer_free(&record);
    return status;
}

static tw_status add_segment(call *q, tw_error *error)
{
    slice key = PQ_NUMBER(q->given.number);
    pair segment = {q->given.value};
    TRY(postgres_guess_absent(q->postgres, TABLE_SEGMENTS, key, error));
    return add_row(q, TABLE_SEGMENTS, key, BYTES_OF(segment), error);
}

static tw_status mark_dead(call *q, tw_error *error)
{
    slice key = PQ_NUMBER(q->given.number);
    slice record;
    TRY(postgres_get(q->postgres, TABLE_SEGMENTS, key, true, &record, error));
    pair segment = {pair_of(record).first, q->given.value};
    bool is_live = record.size > 0 && pair_of(record).second == 0;
    return is_live ? change(q, TABLE_SEGMENTS, key, BYTES_OF(segment), error) : TW_OK;
}

static tw_status drop_segment(call *q, tw_error *error)
{
    return change(q, TABLE_SEGMENTS, PQ_NUMBER(q->given.number), (slice){0}, error);
}

static tw_status give_segment(void *context, slice key, slice record, tw_error *error)
{
    uint64_t id = 0;
    cursor_copy(&(cursor){key, false}, &id, sizeof id);
    pair segment = pair_of(record);
    result_row row = {.numbers = {(int64_t)be64toh(id), segment.first, segment.second}};
    return give(context, row, error);
}

/* Every commit adds a segment, so this list could never be confirmed. It need not be: what its
 * users conclude from a row stays true, and they add a missing one only if it is still missing. */
static tw_status list_segments(call *q, tw_error *error)
{
    return postgres_scan(q->postgres, TABLE_SEGMENTS, PQ_NUMBER(q->given.number),
                         PQ_NUMBER(q->given.value + 1), INT64_MAX, false, give_segment, q, error);
}

/* ---- The engine ---- */

static tw_status (*const answers[QUERY_COUNT])(call *q, tw_error *error) = {
    [BEGIN_READ] = begin_read,
    [BEGIN_WRITE] = begin_write,
    [COMMIT] = end_reading,
    [ROLLBACK] = end,
    [USER_VERSION] = give_version,
    [HOLD] = hold,
    [RUN_SECONDS] = give_run_seconds,
    [GET] = get,
    [EXPECT] = expect,
    [SCAN] = scan,
    [PUT] = put,
    [INSERT] = insert,
    [REPLACE] = replace,
    [DELETE] = replace,
    [TOTALS] = give_totals,
    [QUOTA] = keep_quota,
    [STAMP] = give_stamp,
    [TOUCH] = touch,
    [FIND_BUCKET] = find_bucket,
    [ADD_BUCKET] = add_bucket,
    [DROP_BUCKET] = drop_bucket,
    [BUCKETS] = list_buckets,
    [GET_FACT] = get_fact,
    [SET_FACT] = set_fact,
    [ADD_REMOTE] = add_segment,
    [MARK_DEAD] = mark_dead,
    [DROP_REMOTE] = drop_segment,
    [REMOTE_SEGMENTS] = list_segments,
};

static tw_status run(catalog *c, query q, arguments given, row_fn *visit, void *context,
                     tw_error *error)
{
    c->changed = false;
    return answers[q] ? answers[q](&(call){c, postgres_of(c), given, visit, context}, error)
                      : TW_OK;
}

static tw_status ignore_pragma(catalog *c, const char *sql, tw_error *error)
{
    return TW_OK;
}

static bool in_transaction(const catalog *c)
{
    return postgres_of(c)->is_open;
}

static void close_link(catalog *c)
{
    postgres *p = postgres_of(c);
    pq_disconnect(&p->link);
    postgres_forget_rows(p);
    buffer_free(&p->run);
    free(p);
}

static const catalog_engine postgres_engine = {run, ignore_pragma, in_transaction, close_link};

tw_status postgres_open(const postgres_options *options, catalog **opened, tw_error *error)
{
    catalog *c = calloc(1, sizeof *c);
    postgres *p = calloc(1, sizeof *p);
    s3_service *service = outage_find_service(options->address);
    if (!c || !p || !service) {
        free(c);
        free(p);
        return fail_memory(error);
    }
    snprintf(p->link.address, sizeof p->link.address, "%s", options->address);
    memcpy(p->store_id, options->store_id, sizeof p->store_id);
    p->link.patience_ns = options->patience_ns;
    p->outage_ns = options->outage_ns;
    p->service = service;
    snprintf(c->path, sizeof c->path, "%s", options->address);
    c->engine = &postgres_engine;
    c->state = p;
    c->registered.fork_generation = fork_generation();
    *opened = c;
    return TW_OK;
}
