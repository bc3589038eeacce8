/* The parts of the store that the server uses: the spool, steps that append, streams and views. */
#include "support.h"

#include "store/maintenance/compact.h"
#include "store/read/reader.h"
#include "store/read/view.h"
#include "store/write/changes.h"
#include "store/write/spool.h"

#define LARGE_BYTES (2 * TEST_SEGMENT_BYTES + 100001)

static spool common;
static transaction txn;
static segment_files files;

static int serving_open(void **state)
{
    fixture_open(state);
    common = (spool){fx.store, PTHREAD_MUTEX_INITIALIZER, {NULL}};
    files = (segment_files){fx.store, .mutex = PTHREAD_MUTEX_INITIALIZER};
    txn = (transaction){fx.store, .locks_fd = -1};
    return 0;
}

static int serving_close(void **state)
{
    spool_seal(&common);
    segment_files_close(&files);
    transaction_close(&txn);
    return fixture_close(state);
}

#define SERVING_TEST(name) cmocka_unit_test_setup_teardown(name, serving_open, serving_close)

typedef struct row {
    url name;
    slice extents;
} row;

static tw_status put_row(void *context, transaction *t, tw_error *error)
{
    const row *r = context;
    return transaction_put(t, r->name, r->extents, &(object_facts){0}, error);
}

static void commit_extents(const char *bucket, const char *key, slice extents)
{
    row r = {{slice_of(bucket), slice_of(key)}, extents};
    assert_ok(transaction_commit(&txn, 100, put_row, &r, &fx.error));
}

static tw_status spool_seeded(spooled *o, uint64_t seed, size_t size)
{
    char *data = seeded_bytes(seed, size);
    *o = (spooled){&common, size, .done = 0};
    tw_status status = spooled_write(o, (slice){data, size}, &fx.error);
    free(data);
    return status;
}

static void compact(void)
{
    spool_seal(&common);
    transaction_seal(&txn);
    compact_result result;
    assert_ok(store_compact(fx.store, 0, &(task){0}, &result, &fx.error));
}

static tw_status add_range(stream *s, reader *r, uint64_t first, uint64_t size)
{
    catalog *c = NULL;
    object o;
    assert_ok(store_begin(fx.store, false, &c, &fx.error));
    assert_ok(catalog_find_url(c, (url){SLICE("b"), SLICE("k")}, &o, &(bool){false}, &fx.error));
    return store_end(fx.store, c, stream_add(s, &files, r, &o, first, size, &fx.error), &fx.error);
}

static void objects_spooled_side_by_side_stay_apart(void **state)
{
    enum {
        COUNT = 2 * SPOOL_SEGMENTS
    };
    spooled objects[COUNT];
    char *data[COUNT];
    uint64_t random = 1;
    for (size_t i = 0; i < COUNT; i++) {
        objects[i] = (spooled){&common, 1 + (LARGE_BYTES >> 2 * i), .done = 0};
        data[i] = seeded_bytes(i, objects[i].left);
    }
    for (size_t turn = 0; objects[0].left > 0; turn++) {
        spooled *o = &objects[turn % COUNT];
        size_t done = 1 + (LARGE_BYTES >> 2 * (turn % COUNT)) - o->left;
        size_t size = next_random(&random) % 200000;
        assert_ok(
            spooled_write(o, (slice){data[turn % COUNT] + done, MIN(size, o->left)}, &fx.error));
    }
    /* Neither compaction nor a neighbour's failure takes what is not committed yet. */
    compact();
    for (size_t i = 0; i < COUNT; i++) {
        if (i % 3 != 1) {
            commit_extents("b", text("%zu", i), buffer_slice(&objects[i].extents));
        }
        spooled_close(&objects[i], i % 3 == 1);
        free(data[i]);
    }
    for (int round = 0; round < 2; round++, compact()) {
        for (size_t i = 0; i < COUNT; i += i % 3 == 0 ? 2 : 1) {
            assert_seeded(text("tw://b/%zu", i), i, 1 + (LARGE_BYTES >> 2 * i));
        }
    }
}

/* With `*fails`, the next sync fails. */
static tw_status append_seeded(void *fails, transaction *t, tw_error *error)
{
    buffer extents = {0};
    char *data = seeded_bytes(2, 70000);
    assert_int_equal(transaction_append(t, (slice){data, 70000}, &extents, error), TW_OK);
    tw_status status = put_row(&(row){{SLICE("b"), SLICE("k")}, buffer_slice(&extents)}, t, error);
    fault.syncs_left = *(bool *)fails;
    buffer_free(&extents);
    free(data);
    return status;
}

static void a_failed_sync_fails_its_object_or_its_whole_transaction(void **state)
{
    spooled o;
    assert_ok(spool_seeded(&o, 1, 1000));
    spooled_close(&o, true);
    fault.syncs_left = 1;
    assert_fails(spool_seeded(&o, 1, 1000), TW_IO, "cannot sync");
    spooled_close(&o, true);

    assert_fails(transaction_commit(&txn, 70000, append_seeded, &(bool){true}, &fx.error), TW_IO,
                 "cannot sync");
    assert_absent("tw://b/k");
    assert_int_equal(txn.segment.id, 0);
    assert_ok(transaction_commit(&txn, 70000, append_seeded, &(bool){false}, &fx.error));
    assert_seeded("tw://b/k", 2, 70000);
}

/* The first run finds no segment, as in a shared store when an earlier run has uploaded it. */
static tw_status append_without_a_segment(void *context, transaction *t, tw_error *error)
{
    if (t->runs == 0) {
        transaction_seal(t);
        return transaction_append(t, slice_of("x"), &(buffer){0}, error);
    }
    return append_seeded(&(bool){false}, t, error);
}

static void steps_that_need_a_new_segment_run_again(void **state)
{
    assert_ok(transaction_commit(&txn, 70000, append_without_a_segment, NULL, &fx.error));
    assert_int_equal(txn.runs, 2);
    assert_seeded("tw://b/k", 2, 70000);
}

static buffer part_extents;

static tw_status join_part(void *context, transaction *t, tw_error *error)
{
    TRY(put_row(&(row){{SLICE("b"), SLICE("k")}, buffer_slice(&part_extents)}, t, error));
    return transaction_delete(t, (url){SLICE(SYSTEM_BUCKET), SLICE("part")}, error);
}

/* Completes the upload between compaction's copy of its part and the commit of that. */
static void complete_upload(void)
{
    fault.before_sync = NULL;
    assert_ok(transaction_commit(&txn, 100, join_part, NULL, &fx.error));
}

static void an_upload_that_completes_during_compaction_keeps_its_bytes(void **state)
{
    spooled dead;
    spooled part;
    assert_ok(spool_seeded(&dead, 1, MIB));
    spooled_close(&dead, true);
    assert_ok(spool_seeded(&part, 2, MIB));
    buffer_add(&part_extents, buffer_slice(&part.extents));
    commit_extents(SYSTEM_BUCKET, "part", buffer_slice(&part_extents));
    spooled_close(&part, false);

    fault.before_sync = complete_upload;
    compact();
    assert_null(fault.before_sync);
    assert_seeded("tw://b/k", 2, MIB);
    compact();
    assert_seeded("tw://b/k", 2, MIB);
    buffer_free(&part_extents);
}

static void a_stream_gives_any_ranges_in_any_pieces_of_one_version(void **state)
{
    commit_seeded("tw://b/k", 1, LARGE_BYTES);
    char *data = seeded_bytes(1, LARGE_BYTES);
    reader r = {.store = fx.store};
    stream s = {0};
    buffer wanted = {0};
    uint64_t random = 1;
    for (int i = 0; i < 40; i++) {
        uint64_t first = next_random(&random) % LARGE_BYTES;
        uint64_t size = next_random(&random) % (LARGE_BYTES - first) >> next_random(&random) % 16;
        assert_ok(add_range(&s, &r, first, size));
        buffer_append(&wanted, data + first, size);
    }
    commit_seeded("tw://b/k", 2, 10);
    tw_writer_close(fx.writer);
    fx.writer = NULL;
    compact();
    segment_files_sweep(&files);
    segment_files_sweep(&files);
    evict_segments();

    for (size_t at = 0, got = 0; s.left > 0; at += got) {
        size_t size = 1 + next_random(&random) % 300000;
        r.no_wait = next_random(&random) % 2;
        tw_status status = stream_read(&s, &r, data, MIN(size, s.left), &got, &fx.error);
        assert_true(status == TW_OK || (status == TW_WOULD_WAIT && r.no_wait));
        assert_true(memcmp(data, wanted.data + at, got) == 0);
    }
    stream_close(&s);
    reader_close(&r);
    buffer_free(&wanted);
    free(data);
}

static tw_status read_range(uint64_t first, uint64_t size, bool in_place)
{
    static char bytes[3 * BLOCK_BYTES];
    reader r = {.store = fx.store};
    stream s = {0};
    assert_ok(add_range(&s, &r, first, size));
    tw_status status = in_place ? stream_verify_run(&s, &r, size, &fx.error)
                                : stream_read(&s, &r, bytes, size, &(size_t){0}, &fx.error);
    stream_close(&s);
    reader_close(&r);
    return status;
}

static void a_stream_refuses_just_the_damaged_block(void **state)
{
    commit_seeded("tw://b/k", 1, 3 * BLOCK_BYTES);
    extent e = extent_of("tw://b/k");
    for (int in_place = 0; in_place < 2; in_place++) {
        flip_bit(path_of_segment(e.segment), e.offset + e.size + 5);
        assert_ok(read_range(0, e.size, in_place));
        flip_bit(path_of_segment(e.segment), e.offset + e.size + 5);

        flip_bit(path_of_segment(e.segment), e.offset + BLOCK_BYTES + 9);
        assert_ok(read_range(1, BLOCK_BYTES - 1, in_place));
        assert_ok(read_range(2 * BLOCK_BYTES, BLOCK_BYTES, in_place));
        assert_fails(read_range(2 * BLOCK_BYTES - 1, 1, in_place), TW_CORRUPT, "mismatch");
        assert_fails(read_range(0, e.size, in_place), TW_CORRUPT, "mismatch");
        flip_bit(path_of_segment(e.segment), e.offset + BLOCK_BYTES + 9);
    }
}

static void an_open_view_sees_each_commit(void **state)
{
    view v;
    assert_ok(view_open(&v, fx.store, &fx.error));
    assert_non_null(v.counter);
    for (size_t size = 1; size < 20; size++) {
        catalog *c = NULL;
        bucket_info bucket;
        object o;
        commit_seeded("tw://b/k", 1, size);
        assert_ok(view_catalog(&v, &c));
        assert_ok(catalog_bucket(c, slice_of("b"), &bucket, &fx.error));
        assert_ok(catalog_find(c, bucket.id, slice_of("k"), &o, &(bool){false}, &fx.error));
        assert_int_equal(o.size, size);
        view_rest_if_stale(&v);
        assert_true(v.open);
    }
    view_close(&v);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SERVING_TEST(objects_spooled_side_by_side_stay_apart),
        SERVING_TEST(a_failed_sync_fails_its_object_or_its_whole_transaction),
        SERVING_TEST(steps_that_need_a_new_segment_run_again),
        SERVING_TEST(an_upload_that_completes_during_compaction_keeps_its_bytes),
        SERVING_TEST(a_stream_gives_any_ranges_in_any_pieces_of_one_version),
        SERVING_TEST(a_stream_refuses_just_the_damaged_block),
        SERVING_TEST(an_open_view_sees_each_commit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
