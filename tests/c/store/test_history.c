/* What needs a hand on the clock, or on the moment at which upkeep looks. */
#include "base/clock.h"
#include "store/catalog/system.h"
#include "store/catalog/versions.h"
#include "store/format/lifecycle.h"
#include "store/format/metadata.h"
#include "store/maintenance/check.h"
#include "store/maintenance/compact.h"
#include "store/maintenance/expire.h"
#include "store/maintenance/history.h"
#include "store/maintenance/prune.h"
#include "store/write/changes.h"
#include "store/write/copy.h"
#include "store/write/settings.h"
#include "support.h"

#include <pthread.h>
#include <unistd.h>

#define DAY_S 86400
#define BIT(number) (UINT64_C(1) << (number))

static const slice data = SLICE("data");

static void snapshot(const char *name)
{
    assert_ok(
        store_create_snapshot(fx.store, data, slice_of(name), &(snapshot_info){0}, &fx.error));
}

static void compact(void)
{
    tw_writer_close(fx.writer);
    assert_ok(tw_writer_open(fx.store, &fx.writer, &fx.error));
    assert_ok(store_compact(fx.store, COMPACT_THOROUGH_PERCENT, &(task){0}, &(compact_result){0},
                            &fx.error));
}

static void delete_object(const char *address)
{
    assert_ok(tw_delete(fx.writer, address, &fx.error));
    assert_ok(tw_commit(fx.writer, &fx.error));
}

static void assert_totals(uint64_t objects, uint64_t versions)
{
    bucket_totals totals;
    assert_ok(store_bucket_totals(fx.store, data, &totals, &fx.error));
    assert_int_equal(totals.objects, objects);
    assert_int_equal(totals.versions, versions);
}

static tw_status set_rule(void *rule, transaction *t, tw_error *error)
{
    bucket_info bucket;
    buffer rules = {0};
    TRY(transaction_add_bucket(t, data, &bucket, error));
    TRY(transaction_set_versioning(t, &bucket, VERSIONING_ENABLED, error));
    lifecycle_add(&rules, rule);
    tw_status status = transaction_set_lifecycle(t, &bucket, buffer_slice(&rules), error);
    buffer_free(&rules);
    return status;
}

static uint64_t expire_after(int64_t days)
{
    expire_result result = {0};
    assert_ok(
        store_apply_lifecycle(fx.store, time(NULL) + days * DAY_S, &(task){0}, &result, &fx.error));
    return result.removed;
}

static tw_status add_upload(void *key, transaction *t, tw_error *error)
{
    bucket_info bucket;
    char row[SYSTEM_KEY_BYTES];
    buffer metadata = {0};
    TRY(catalog_bucket(t->catalog, data, &bucket, error));
    metadata_add(&metadata, ENTRY_KEY, slice_of(""), slice_of(key));
    object_facts facts = {clock_ns(CLOCK_REALTIME), .metadata = buffer_slice(&metadata)};
    slice id = slice_of(text("%032d", *(char *)key));
    tw_status status =
        transaction_put(t, system_row(upload_key(row, &bucket, id)), (slice){0}, &facts, error);
    buffer_free(&metadata);
    return status;
}

static void days_expire_objects_versions_markers_and_uploads(void **state)
{
    lifecycle_rule rule = {
        .prefix = SLICE("k"),
        .given = BIT(RULE_ENABLED) | BIT(RULE_DAYS) | BIT(RULE_NONCURRENT_DAYS) |
                 BIT(RULE_NEWER_VERSIONS) | BIT(RULE_UPLOAD_DAYS),
        .numbers = {[RULE_ENABLED] = 1,
                    [RULE_DAYS] = 30,
                    [RULE_NONCURRENT_DAYS] = 10,
                    [RULE_NEWER_VERSIONS] = 1,
                    [RULE_UPLOAD_DAYS] = 3},
    };
    assert_ok(transaction_run(fx.store, set_rule, &rule, &fx.error));
    assert_ok(transaction_run(fx.store, add_upload, "k", &fx.error));
    assert_ok(transaction_run(fx.store, add_upload, "other", &fx.error));
    for (uint64_t seed = 0; seed < 4; seed++) {
        commit_seeded("tw://data/k", seed, 100);
        commit_seeded("tw://data/other", seed, 100);
    }
    snapshot("v1");
    assert_int_equal(expire_after(2), 0);
    assert_int_equal(expire_after(4), 1);
    assert_int_equal(expire_after(9), 0);
    assert_int_equal(expire_after(11), 2);
    assert_totals(2, 4);
    assert_seeded("tw://data/k", 3, 100);
    /* The object goes behind a delete marker, and is then the one newer version that stays. */
    assert_int_equal(expire_after(31), 2);
    assert_absent("tw://data/k");
    assert_totals(1, 5);
    rule.numbers[RULE_NEWER_VERSIONS] = 0;
    assert_ok(transaction_run(fx.store, set_rule, &rule, &fx.error));
    assert_int_equal(expire_after(31), 2);
    assert_totals(1, 3);
    compact();
    assert_seeded("tw://data@v1/k", 3, 100);
}

static void a_day_ends_at_midnight(void **state)
{
    int64_t morning_ns = (100 * DAY_S + 3600) * NS_PER_S;
    assert_int_equal(lifecycle_due_s(morning_ns, 3), 104 * DAY_S);
}

static void write_alone(const char *address, uint64_t seed)
{
    tw_writer *writer = NULL;
    assert_ok(tw_writer_open(fx.store, &writer, &fx.error));
    put_seeded(writer, address, seed, MIB);
    assert_ok(tw_commit(writer, &fx.error));
    tw_writer_close(writer);
}

static void prune(const char *address)
{
    assert_ok(store_prune(fx.store, address, &fx.error));
    assert_ok(store_sweep(fx.folder, &fx.error));
}

static void pruning_spares_what_a_snapshot_or_a_copy_shares(void **state)
{
    write_alone("tw://data/shown", 1);
    write_alone("tw://models/copied", 2);
    snapshot("v1");
    write_alone("tw://data/later", 3);
    object_copy copy = {{SLICE("models"), SLICE("copied")}, {SLICE("models"), SLICE("copy")}};
    assert_ok(store_copy_objects(fx.store, &copy, 1, false, &fx.error));
    prune("tw://data/shown");
    prune("tw://data/later");
    assert_true(segment_bytes_total(&(size_t){0}) < 3 * MIB);
    assert_seeded("tw://data@v1/shown", 1, MIB);

    /* A rebuilt catalog must find out again that the bytes are shared. */
    fixture_close_store();
    unlink(text("%s/" CATALOG_NAME, fx.folder));
    assert_ok(store_check(fx.folder, CHECK_REPAIR, &(task){0}, &(check_result){0}, &fx.error));
    fixture_reopen();
    prune("tw://models/copied");
    assert_seeded("tw://models/copy", 2, MIB);
}

static void sweep_meanwhile(void)
{
    fault.before_read = NULL;
    assert_ok(store_sweep(fx.folder, &fx.error));
    assert_true(segment_bytes_total(&(size_t){0}) < 2 * MIB);
}

/* The first sweep has listed both segments, and is about to read one of them. */
static void a_sweep_passes_over_what_another_has_just_removed(void **state)
{
    write_alone("tw://data/first", 1);
    write_alone("tw://data/second", 2);
    write_alone("tw://data/kept", 3);
    assert_ok(store_prune(fx.store, "tw://data/first", &fx.error));
    assert_ok(store_prune(fx.store, "tw://data/second", &fx.error));
    fault.before_read = sweep_meanwhile;
    assert_ok(store_sweep(fx.folder, &fx.error));
    assert_null(fault.before_read);
    assert_seeded("tw://data/kept", 3, MIB);
}

static void a_removed_snapshot_frees_its_bytes(void **state)
{
    commit_seeded("tw://data/k", 1, MIB);
    snapshot("v1");
    snapshot("v2");
    delete_object("tw://data/k");
    assert_ok(store_remove_snapshot(fx.store, data, slice_of("v2"), &(task){0}, &fx.error));
    compact();
    assert_seeded("tw://data@v1/k", 1, MIB);
    assert_ok(store_remove_snapshot(fx.store, data, slice_of("v1"), &(task){0}, &fx.error));
    compact();
    assert_int_equal(segment_bytes_total(&(size_t){0}), 0);
}

static atomic_bool moving;

static void *move_to_and_fro(void *failure)
{
    url names[] = {{SLICE("aa"), SLICE("k")}, {SLICE("zz"), SLICE("k")}};
    tw_error *error = failure;
    for (int i = 0; error->status == TW_OK && (moving || i % 2 == 1); i++) {
        object_copy copy = {names[i % 2], names[1 - i % 2]};
        error->status = store_copy_objects(fx.store, &copy, 1, true, error);
    }
    return NULL;
}

/* Compaction reads the bucket in between while the row jumps from ahead of it to behind it. */
static void compaction_keeps_an_object_that_moves_past_it(void **state)
{
    for (int i = 0; i < 3000; i++) {
        put_seeded(fx.writer, text("tw://data/%d", i), 0, 1);
    }
    assert_ok(tw_commit(fx.writer, &fx.error));
    assert_ok(store_add_bucket(fx.store, slice_of("zz"), &fx.error));
    write_alone("tw://aa/k", 1);
    pthread_t thread;
    tw_error failure = {0};
    moving = true;
    assert_int_equal(pthread_create(&thread, NULL, move_to_and_fro, &failure), 0);
    for (int i = 0; i < 20; i++) {
        assert_ok(store_compact(fx.store, COMPACT_NO_COPY_PERCENT, &(task){0}, &(compact_result){0},
                                &fx.error));
    }
    moving = false;
    pthread_join(thread, NULL);
    assert_int_equal(failure.status, TW_OK);
    assert_seeded("tw://aa/k", 1, MIB);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        STORE_TEST(days_expire_objects_versions_markers_and_uploads),
        cmocka_unit_test(a_day_ends_at_midnight),
        STORE_TEST(pruning_spares_what_a_snapshot_or_a_copy_shares),
        STORE_TEST(a_sweep_passes_over_what_another_has_just_removed),
        STORE_TEST(a_removed_snapshot_frees_its_bytes),
        STORE_TEST(compaction_keeps_an_object_that_moves_past_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
