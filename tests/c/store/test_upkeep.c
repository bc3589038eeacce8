/* Compaction, check and salvage. */
#include "support.h"

#include "store/maintenance/check.h"
#include "store/maintenance/compact.h"

#include <unistd.h>

static compact_result compact(uint64_t problems)
{
    task t = {0};
    compact_result result;
    assert_ok(store_compact(fx.store, COMPACT_THOROUGH_PERCENT, &t, &result, &fx.error));
    assert_int_equal(t.problems, problems);
    return result;
}

static check_result check(bool repair, uint64_t objects, uint64_t problems)
{
    task t = {0};
    check_result result;
    assert_ok(store_check(fx.folder, repair ? CHECK_REPAIR : CHECK_ONLY, &t, &result, &fx.error));
    assert_int_equal(t.objects, objects);
    assert_int_equal(t.problems, problems);
    return result;
}

static void commit_delete(const char *address)
{
    assert_ok(tw_delete(fx.writer, address, &fx.error));
    assert_ok(tw_commit(fx.writer, &fx.error));
}

/* One closed segment that holds tw://b/live, and as much that is dead. */
static void make_half_dead_segment(void)
{
    commit_seeded("tw://b/live", 1, 100000);
    commit_seeded("tw://b/dead", 2, 100000);
    commit_delete("tw://b/dead");
    fixture_reopen();
}

static void compaction_frees_dead_space_once(void **state)
{
    make_half_dead_segment();
    size_t count = 0;
    assert_int_equal(compact(0).segments_removed, 1);
    assert_in_range(segment_bytes_total(&count), 100000, 101000);
    assert_int_equal(compact(0).segments_removed, 0);
    assert_seeded("tw://b/live", 1, 100000);
}

static void compaction_merges_small_segments(void **state)
{
    for (size_t i = 0; i < 5; i++) {
        commit_seeded(text("tw://b/%zu", i), i, i);
        fixture_reopen();
    }
    size_t count = 0;
    compact(0);
    segment_bytes_total(&count);
    assert_int_equal(count, 1);
    check(false, 5, 0);
}

static void an_open_object_outlasts_overwrite_and_compaction(void **state)
{
    commit_seeded("tw://b/k", 1, 5 * MIB);
    tw_transfer_options options = {.struct_size = sizeof options, .store = fx.folder};
    tw_transfer *transfer = NULL;
    tw_object *o = NULL;
    assert_ok(tw_transfer_open(&options, &transfer, &fx.error));
    assert_ok(tw_object_open(transfer, "tw://b/k", &o, &fx.error));
    fixture_reopen();
    commit_seeded("tw://b/k", 2, 5 * MIB);
    commit_seeded("tw://b/k", 3, 5 * MIB);
    fixture_reopen();

    /* The snapshot holds the first version's two segments, and not the second's. */
    compact_result result = compact(0);
    assert_int_equal(result.segments_in_use, 2);
    assert_int_equal(result.segments_removed, 2);
    char *wanted = seeded_bytes(1, 5 * MIB);
    char *data = malloc(5 * MIB);
    assert_ok(tw_read(o, &(tw_range){0, 5 * MIB, data}, 1, &fx.error));
    assert_true(memcmp(data, wanted, 5 * MIB) == 0);
    free(data);
    free(wanted);
    tw_object_close(o);
    tw_transfer_close(transfer);
    assert_int_equal(compact(0).segments_removed, 2);
    assert_seeded("tw://b/k", 3, 5 * MIB);
}

static void compaction_spares_writes_in_flight(void **state)
{
    put_seeded(fx.writer, "tw://b/k", 1, 9 * MIB);
    assert_int_equal(compact(0).segments_in_use, 3);
    assert_ok(tw_commit(fx.writer, &fx.error));
    assert_int_equal(compact(0).segments_in_use, 1);
    assert_seeded("tw://b/k", 1, 9 * MIB);
}

static void overwrite_live(void)
{
    fault.before_sync = NULL;
    commit_seeded("tw://b/live", 9, 10);
}

static void delete_live(void)
{
    fault.before_sync = NULL;
    commit_delete("tw://b/live");
}

static void a_change_during_compaction_wins(void **state)
{
    make_half_dead_segment();
    fault.before_sync = overwrite_live;
    compact(0);
    assert_seeded("tw://b/live", 9, 10);
    make_half_dead_segment();
    fault.before_sync = delete_live;
    compact(0);
    assert_absent("tw://b/live");
}

static void a_failed_compaction_loses_nothing(void **state)
{
    make_half_dead_segment();
    task t = {0};
    compact_result result;
    fault.syncs_left = 1;
    assert_fails(store_compact(fx.store, COMPACT_THOROUGH_PERCENT, &t, &result, &fx.error), TW_IO,
                 "cannot sync");
    assert_seeded("tw://b/live", 1, 100000);
    assert_int_equal(compact(0).segments_removed, 2);
    assert_seeded("tw://b/live", 1, 100000);
}

static void compaction_leaves_a_damaged_object_where_it_is(void **state)
{
    make_half_dead_segment();
    extent e = extent_of("tw://b/live");
    flip_bit(path_of_segment(e.segment), e.offset + 70000);
    assert_int_equal(compact(1).segments_removed, 0);
    flip_bit(path_of_segment(e.segment), e.offset + 70000);
    assert_seeded("tw://b/live", 1, 100000);
}

static void no_flipped_bit_in_a_segment_gives_wrong_bytes(void **state)
{
    const size_t sizes[] = {40, 0, 65600};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        commit_seeded(text("tw://b/%zu", i), i, sizes[i]);
    }
    size_t count = 0;
    uint64_t total = segment_bytes_total(&count);
    extent first = extent_of("tw://b/0");
    extent last = extent_of("tw://b/2");
    for (uint64_t at = 0; at<total; at += at> last.offset && at < last.offset + 65000 ? 8191 : 5) {
        flip_bit(path_of_segment(1), at);
        bool hit[] = {at - first.offset < first.size, false, at - last.offset < last.size};
        for (size_t i = 0; i < COUNT_OF(sizes); i++) {
            char *data = NULL;
            size_t size = 0;
            if (hit[i]) {
                assert_fails(read_object(text("tw://b/%zu", i), &data, &size), TW_CORRUPT,
                             text("tw://b/%zu: checksum mismatch in segment 1; run", i));
            } else {
                assert_seeded(text("tw://b/%zu", i), i, sizes[i]);
            }
            free(data);
        }
        check(false, 3, hit[0] || hit[2]);
        flip_bit(path_of_segment(1), at);
    }
}

static void repair_removes_what_is_cut_short_or_missing(void **state)
{
    commit_seeded("tw://b/kept", 1, 1000);
    commit_seeded("tw://b/cut", 2, 1000);
    commit_seeded("tw://b/gone", 3, 4 * MIB);
    assert_int_equal(truncate(path_of_segment(1), (off_t)extent_of("tw://b/cut").offset + 999), 0);
    assert_int_equal(unlink(path_of_segment(2)), 0);
    assert_int_equal(check(false, 3, 2).removed, 0);
    assert_int_equal(check(true, 3, 2).removed, 2);
    check(false, 1, 0);
    assert_seeded("tw://b/kept", 1, 1000);
}

static void a_lost_catalog_is_rebuilt_with_the_latest_versions(void **state)
{
    make_half_dead_segment();
    compact(0);
    tw_writer *earlier = NULL;
    assert_ok(tw_writer_open(fx.store, &earlier, &fx.error));
    put_seeded(earlier, "tw://c/empty", 0, 0);
    commit_seeded("tw://b/twice", 1, 10);
    put_seeded(earlier, "tw://b/twice", 2, 20);
    assert_ok(tw_commit(earlier, &fx.error));
    tw_writer_close(earlier);
    commit_seeded("tw://b/large", 3, 9 * MIB);
    put_seeded(fx.writer, "tw://b/never", 4, 2 * MIB);
    fixture_close_store();
    assert_int_equal(unlink(text("%s/catalog.db", fx.folder)), 0);

    tw_store_options options = {.struct_size = sizeof options, .create = true};
    assert_fails(tw_store_open(fx.folder, &options, &fx.store, &fx.error), TW_CORRUPT, "--repair");
    assert_true(check(true, 4, 0).rebuilt);
    assert_seeded("tw://b/live", 1, 100000);
    assert_seeded("tw://b/twice", 2, 20);
    assert_seeded("tw://b/large", 3, 9 * MIB);
    assert_seeded("tw://c/empty", 0, 0);
    fixture_reopen();
    commit_seeded("tw://b/after", 5, 10);
    compact(0);
    check(false, 5, 0);
}

#define MODEL_KEYS 12

static void random_histories_match_a_model(void **state)
{
    struct {
        bool present;
        uint64_t seed;
        size_t size;
    } committed[MODEL_KEYS] = {0}, staged[MODEL_KEYS] = {0};
    uint64_t seed = 11;
    for (uint64_t step = 0; step < 600; step++) {
        uint64_t action = next_random(&seed) % 16;
        uint64_t key = next_random(&seed) % MODEL_KEYS;
        const char *address = text("tw://b%d/%d", (int)key % 2, (int)key);
        if (action < 7) {
            staged[key].present = true;
            staged[key].seed = step;
            staged[key].size = next_random(&seed) % ((size_t)6 << next_random(&seed) % 21);
            put_seeded(fx.writer, address, step, staged[key].size);
        } else if (action < 9) {
            staged[key].present = false;
            assert_ok(tw_delete(fx.writer, address, &fx.error));
        } else if (action < 12) {
            assert_ok(tw_commit(fx.writer, &fx.error));
            memcpy(committed, staged, sizeof staged);
        } else if (action < 14) {
            fixture_reopen();
            memcpy(staged, committed, sizeof staged);
        } else {
            compact(0);
        }
        if (committed[key].present) {
            assert_seeded(address, committed[key].seed, committed[key].size);
        } else {
            assert_absent(address);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        STORE_TEST(compaction_frees_dead_space_once),
        STORE_TEST(compaction_merges_small_segments),
        STORE_TEST(an_open_object_outlasts_overwrite_and_compaction),
        STORE_TEST(compaction_spares_writes_in_flight),
        STORE_TEST(a_change_during_compaction_wins),
        STORE_TEST(a_failed_compaction_loses_nothing),
        STORE_TEST(compaction_leaves_a_damaged_object_where_it_is),
        STORE_TEST(no_flipped_bit_in_a_segment_gives_wrong_bytes),
        STORE_TEST(repair_removes_what_is_cut_short_or_missing),
        STORE_TEST(a_lost_catalog_is_rebuilt_with_the_latest_versions),
        STORE_TEST(random_histories_match_a_model),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
