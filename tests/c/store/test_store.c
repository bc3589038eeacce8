/* Writing: commits, names, threads, and failures of the disk. */
#include "support.h"

#include "base/clock.h"
#include "base/io.h"
#include "base/threads.h"
#include "store/locks.h"
#include "store/write/changes.h"

#include <sqlite3.h>

static void objects_of_every_size_come_back_aligned(void **state)
{
    const size_t sizes[] = {0, 1, 17, 65535, 65536, 65537, MIB - 1, MIB, 3, 9 * MIB + 1, 0};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        put_seeded(fx.writer, text("tw://b/%zu", i), i, sizes[i]);
    }
    assert_ok(tw_commit(fx.writer, &fx.error));
    fixture_reopen();
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        assert_seeded(text("tw://b/%zu", i), i, sizes[i]);
        assert_int_equal(extent_of(text("tw://b/%zu", i)).offset % (sizes[i] < MIB ? 16 : 4096), 0);
    }
}

static void staged_changes_appear_together_or_never(void **state)
{
    commit_seeded("tw://b/old", 1, 10);
    put_seeded(fx.writer, "tw://b/new", 2, 5 * MIB);
    put_seeded(fx.writer, "tw://c/new", 3, 10);
    assert_ok(tw_delete(fx.writer, "tw://b/old", &fx.error));
    assert_ok(tw_delete(fx.writer, "tw://nowhere/nothing", &fx.error));
    assert_seeded("tw://b/old", 1, 10);
    assert_absent("tw://b/new");
    assert_ok(tw_commit(fx.writer, &fx.error));
    assert_absent("tw://b/old");
    assert_seeded("tw://c/new", 3, 10);

    put_seeded(fx.writer, "tw://b/new", 4, 10);
    fixture_reopen();
    assert_seeded("tw://b/new", 2, 5 * MIB);
}

static bool collect(const tw_object_info *info, void *context)
{
    const char *line = text("%s=%s;", info->key, info->etag);
    buffer_append(context, line, strlen(line));
    return strcmp(info->key, "p/stop") != 0;
}

static void keys_are_kept_as_written_and_listed_in_byte_order(void **state)
{
    const char *names[] = {"p/\xc3\xa9", "p/a//./../b", "p/a", "p/a/b",
                           "p/50% +",    "p/stop",      "q",   "p"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        assert_ok(tw_put(fx.writer, text("tw://b/%s", names[i]), "abc", 3, &fx.error));
    }
    assert_ok(tw_commit(fx.writer, &fx.error));
    buffer listed = {0};
    assert_ok(tw_list(fx.store, "tw://b/p/", collect, &listed, &fx.error));
    buffer_append(&listed, "", 1);
#define MD5 "=900150983cd24fb0d6963f7d28e17f72;"
    assert_string_equal(listed.data,
                        "p/50% +" MD5 "p/a" MD5 "p/a//./../b" MD5 "p/a/b" MD5 "p/stop" MD5);
    buffer_free(&listed);
    assert_fails(tw_list(fx.store, "tw://none/", collect, NULL, &fx.error), TW_NOT_FOUND,
                 "no such bucket");
}

static void bad_names_are_refused(void **state)
{
    commit_seeded(text("tw://b/%01024d", 0), 1, 1);
    const char *cases[][2] = {
        {text("tw://b/%01025d", 0), "the limit is 1024"},
        {"tw://b/caf\xe9", "not UTF-8"},
        {"tw://B/k", "lower-case"},
        {"tw:///k", "bucket's name"},
        {"tw://b/", "add a key"},
        {"s3://b/k", "expected an address"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_fails(tw_put(fx.writer, cases[i][0], "", 0, &fx.error), TW_INVALID, cases[i][1]);
    }
}

static tw_status commit_own_keys(void *context, unsigned worker, size_t item, tw_error *error)
{
    tw_writer *writer = NULL;
    TRY(tw_writer_open(fx.store, &writer, error));
    tw_status status = TW_OK;
    for (size_t i = item * 20; status == TW_OK && i < (item + 1) * 20; i++) {
        put_seeded(writer, text("tw://b/%zu", i), i, i);
        status = tw_commit(writer, error);
    }
    tw_writer_close(writer);
    return status;
}

static void threads_commit_side_by_side(void **state)
{
    assert_ok(parallel_for(8, 8, commit_own_keys, NULL, &fx.error));
    for (size_t i = 0; i < 160; i++) {
        assert_seeded(text("tw://b/%zu", i), i, i);
    }
}

static int count_transaction(void *context)
{
    ++*(atomic_int *)context;
    return SQLITE_OK;
}

static atomic_int transactions;
static atomic_int arrived;

static int watch_connection(sqlite3 *db, const char **message, const void *api)
{
    sqlite3_commit_hook(db, count_transaction, &transactions);
    return SQLITE_OK;
}

#define FAILING_ITEM 4

static tw_status add_own_bucket(void *context, transaction *t, tw_error *error)
{
    size_t item = *(size_t *)context;
    char name[] = {'b', (char)('0' + item), '\0'};
    TRY(transaction_add_bucket(t, slice_of(name), &(bucket_info){0}, error));
    return item == FAILING_ITEM ? fail(error, TW_CHANGED, "half done") : TW_OK;
}

/* Item 0 holds the catalog until the others have all asked to commit. */
static tw_status commit_behind_a_lock(void *context, unsigned worker, size_t item, tw_error *error)
{
    arrived++;
    if (item > 0) {
        tw_status status = transaction_run(fx.store, add_own_bucket, &item, error);
        return status == (item == FAILING_ITEM ? TW_CHANGED : TW_OK)
                   ? TW_OK
                   : fail(error, TW_IO, "item %zu gave the status %d", item, status);
    }
    while (arrived < 9) {
        sleep_ns(NS_PER_MS);
    }
    sleep_ns(300 * NS_PER_MS);
    return store_end(fx.store, context, TW_OK, error);
}

static void waiting_commits_share_a_transaction_and_one_fails_alone(void **state)
{
    catalog *c = NULL;
    assert_ok(store_begin(fx.store, true, &c, &fx.error));
    store_disconnect(fx.store);
    sqlite3_auto_extension((void (*)(void))watch_connection);
    assert_ok(parallel_for(9, 9, commit_behind_a_lock, c, &fx.error));
    sqlite3_reset_auto_extension();
    buffer buckets = {0};
    assert_ok(store_buckets(fx.store, &buckets, &fx.error));
    assert_int_equal(BUFFER_COUNT(buckets, bucket_info), 7);
    assert_in_range(transactions, 1, 4);
    buffer_free(&buckets);
}

static void expect_nothing_visible(void)
{
    fault.before_sync = NULL;
    assert_seeded("tw://b/k", 1, 10);
}

static void the_segment_is_synced_before_the_row_is_committed(void **state)
{
    commit_seeded("tw://b/k", 1, 10);
    fault.before_sync = expect_nothing_visible;
    commit_seeded("tw://b/k", 2, 10);
    assert_null(fault.before_sync);
    assert_seeded("tw://b/k", 2, 10);
}

static void a_failed_sync_stops_the_writer(void **state)
{
    commit_seeded("tw://b/k", 1, 10);
    put_seeded(fx.writer, "tw://b/k", 2, 10);
    fault.syncs_left = 1;
    assert_fails(tw_commit(fx.writer, &fx.error), TW_IO, "cannot sync segment 1");
    assert_fails(tw_commit(fx.writer, &fx.error), TW_IO, "the writer has stopped");
    assert_fails(tw_put(fx.writer, "tw://b/j", "", 0, &fx.error), TW_IO, "the writer has stopped");
    assert_seeded("tw://b/k", 1, 10);
    fixture_reopen();
    commit_seeded("tw://b/k", 3, 10);
    assert_seeded("tw://b/k", 3, 10);
}

static void a_full_disk_at_any_write_loses_nothing(void **state)
{
    const size_t size = 5 * MIB;
    char *data = seeded_bytes(2, size);
    commit_seeded("tw://b/k", 1, 100);
    int failures = 0;
    for (tw_status status = TW_NO_SPACE; status != TW_OK; failures += status != TW_OK) {
        assert_seeded("tw://b/k", 1, 100);
        fixture_reopen();
        fault.writes_left = failures + 1;
        status = tw_put(fx.writer, "tw://b/k", data, size, &fx.error);
        status = status == TW_OK ? tw_commit(fx.writer, &fx.error) : status;
        assert_fails(status, fault.writes_left > 0 ? TW_OK : TW_NO_SPACE, "No space left");
    }
    assert_true(failures >= 5);
    assert_seeded("tw://b/k", 2, size);
    free(data);
}

static void a_store_opened_for_reading_takes_no_writer(void **state)
{
    tw_store *store = NULL;
    tw_writer *writer = NULL;
    assert_fails(tw_store_open(fx.root, NULL, &store, &fx.error), TW_NOT_FOUND, "no store here");
    assert_ok(tw_store_open(fx.folder, NULL, &store, &fx.error));
    assert_fails(tw_writer_open(store, &writer, &fx.error), TW_DENIED, "reading only");
    tw_store_close(store);
}

static void a_timeout_on_the_catalog_names_who_holds_it(void **state)
{
    catalog *holder = NULL;
    catalog *waiter = NULL;
    assert_ok(store_begin(fx.store, true, &holder, &fx.error));
    assert_ok(store_connect(fx.store, &waiter, &fx.error));
    catalog_set_timeout(waiter, 1);
    assert_fails(catalog_begin(waiter, true, &fx.error), TW_IO,
                 text("locked by process %d (%s", getpid(), program_invocation_name));
    catalog_close(waiter);
    assert_ok(store_end(fx.store, holder, TW_OK, &fx.error));
}

static void a_held_lock_differs_from_a_failed_one(void **state)
{
    int fds[3];
    bool taken = false;
    for (size_t i = 0; i < COUNT_OF(fds); i++) {
        assert_ok(locks_open(fx.store->folder_fd, i < 2, &fds[i], &fx.error));
    }
    assert_fails(lock_try_exclusive(fds[2], LOCK_COMPACT, &taken, &fx.error), TW_IO, "cannot lock");
    assert_ok(lock_try_exclusive(fds[0], LOCK_COMPACT, &taken, &fx.error));
    assert_true(taken);
    assert_ok(lock_try_exclusive(fds[1], LOCK_COMPACT, &taken, &fx.error));
    assert_false(taken);
    lock_holder holder = lock_find_holder(fds[1], LOCK_COMPACT);
    assert_non_null(strstr(holder.name, text("process %d (", getpid())));
    for (size_t i = 0; i < COUNT_OF(fds); i++) {
        io_close(&fds[i]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        STORE_TEST(objects_of_every_size_come_back_aligned),
        STORE_TEST(staged_changes_appear_together_or_never),
        STORE_TEST(keys_are_kept_as_written_and_listed_in_byte_order),
        STORE_TEST(bad_names_are_refused),
        STORE_TEST(threads_commit_side_by_side),
        STORE_TEST(waiting_commits_share_a_transaction_and_one_fails_alone),
        STORE_TEST(the_segment_is_synced_before_the_row_is_committed),
        STORE_TEST(a_failed_sync_stops_the_writer),
        STORE_TEST(a_full_disk_at_any_write_loses_nothing),
        STORE_TEST(a_store_opened_for_reading_takes_no_writer),
        STORE_TEST(a_timeout_on_the_catalog_names_who_holds_it),
        STORE_TEST(a_held_lock_differs_from_a_failed_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
