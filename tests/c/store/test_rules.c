/* The rules of buckets, which every way of writing must keep. */
#include "support.h"

#include "store/catalog/system.h"
#include "store/format/metadata.h"
#include "store/maintenance/remove.h"
#include "store/write/changes.h"
#include "store/write/writer.h"

#define UPLOAD_ID "0123456789abcdef0123456789abcdef"

typedef struct candidate {
    url name;
    object_facts facts;
} candidate;

static tw_status put_candidate(void *context, transaction *t, tw_error *error)
{
    const candidate *c = context;
    return transaction_put(t, c->name, (slice){0}, &c->facts, error);
}

/* Tries both orders of work: a writer, and steps that write under the lock. */
static void expect_put(url name, const buffer *metadata, tw_status wanted, const char *words)
{
    candidate c = {name, {.metadata = buffer_slice(metadata)}};
    assert_fails(writer_put(fx.writer, name, slice_of("x"), &c.facts, &fx.error), wanted, words);
    assert_ok(tw_commit(fx.writer, &fx.error));
    transaction t = {fx.store, .locks_fd = -1};
    assert_fails(transaction_commit(&t, 100, put_candidate, &c, &fx.error), wanted, words);
    transaction_close(&t);
}

static size_t count_buckets(void)
{
    buffer buckets = {0};
    assert_ok(store_buckets(fx.store, &buckets, &fx.error));
    size_t count = BUFFER_COUNT(buckets, bucket_info);
    buffer_free(&buckets);
    return count;
}

static void no_path_takes_a_bad_name(void **state)
{
    static char long_key[KEY_MAX_BYTES + 1];
    memset(long_key, 'k', sizeof long_key);
    const buffer none = {0};
    expect_put((url){SLICE("Upper"), SLICE("k")}, &none, TW_INVALID, "a bucket's name");
    expect_put((url){SLICE("b"), SLICE("")}, &none, TW_INVALID, "add a key");
    expect_put((url){SLICE("b"), SLICE("\xff")}, &none, TW_INVALID, "UTF-8");
    expect_put((url){SLICE("b"), SLICE("a\0b")}, &none, TW_INVALID, "zero byte");
    expect_put((url){SLICE("b"), {long_key, sizeof long_key}}, &none, TW_INVALID, "the limit");
    assert_fails(store_add_bucket(fx.store, slice_of("a/b"), &fx.error), TW_INVALID, "name");
    assert_int_equal(count_buckets(), 0);

    /* S3's CreateBucket is stricter, but the library has always taken such names. */
    expect_put((url){SLICE("a_"), {long_key, KEY_MAX_BYTES}}, &none, TW_OK, "");
    /* The system bucket holds its totals. */
    assert_int_equal(count_buckets(), 2);
}

static void no_path_takes_too_much_metadata(void **state)
{
    static char value[ALL_HEADERS_MAX_BYTES];
    memset(value, 'v', sizeof value);
    url name = {SLICE("b"), SLICE("k")};
    buffer metadata = {0};
    slice most = {value, USER_HEADERS_MAX_BYTES - 1};
    metadata_add(&metadata, ENTRY_HEADER, slice_of(USER_HEADER_PREFIX "a"), most);
    expect_put(name, &metadata, TW_OK, "");
    metadata_add(&metadata, ENTRY_HEADER, slice_of(USER_HEADER_PREFIX "b"), slice_of(""));
    expect_put(name, &metadata, TW_INVALID, "more than 2048 bytes");

    buffer_clear(&metadata);
    metadata_add(&metadata, ENTRY_HEADER, slice_of("Expires"), (slice){value, sizeof value});
    expect_put(name, &metadata, TW_INVALID, "more than 8192 bytes");

    buffer_clear(&metadata);
    for (int i = 0; i < OBJECT_TAGS_MAX; i++) {
        metadata_add(&metadata, ENTRY_TAG, slice_of(text("%d", i)), slice_of("v"));
    }
    expect_put(name, &metadata, TW_OK, "");
    metadata_add(&metadata, ENTRY_TAG, slice_of("one more"), slice_of("v"));
    expect_put(name, &metadata, TW_INVALID, "at most 10 tags");
    buffer_free(&metadata);
}

/* Gives a bucket settings, and an upload whose id ends in the bucket's last letter. */
static tw_status add_system_rows(void *name, transaction *t, tw_error *error)
{
    char key[SYSTEM_KEY_BYTES];
    char id[] = UPLOAD_ID;
    id[UPLOAD_ID_DIGITS - 1] = ((const char *)name)[strlen(name) - 1];
    bucket_info bucket;
    const object_facts facts = {0};
    TRY(transaction_add_bucket(t, slice_of(name), &bucket, error));
    TRY(transaction_put(t, system_row(settings_key(key, &bucket)), (slice){0}, &facts, error));
    slice upload = upload_key(key, &bucket, slice_of(id));
    TRY(transaction_put(t, system_row(upload), (slice){0}, &facts, error));
    return transaction_put(t, system_row(part_key(key, slice_of(id), 1)), (slice){0}, &facts,
                           error);
}

static int64_t count_rows_under(const char *prefix)
{
    catalog *c = NULL;
    catalog_rows found = {0};
    assert_ok(store_begin(fx.store, false, &c, &fx.error));
    tw_status status = system_scan(c, slice_of(prefix), (slice){0}, INT64_MAX, &found, &fx.error);
    assert_ok(store_end(fx.store, c, status, &fx.error));
    buffer_free(&found.data);
    return found.count;
}

/* Stamps belong to a bucket's id, and stay for the next bucket that gets it. */
static int64_t count_system_rows(void)
{
    return count_rows_under("") - count_rows_under("stamp/");
}

static void a_bucket_takes_just_its_own_settings_and_uploads_with_it(void **state)
{
    assert_ok(transaction_run(fx.store, add_system_rows, "a", &fx.error));
    assert_ok(transaction_run(fx.store, add_system_rows, "ab", &fx.error));
    commit_seeded("tw://a/k", 1, 10);
    assert_ok(store_drop_bucket_if_empty(fx.store, slice_of("a"), &fx.error));
    assert_int_equal(count_system_rows(), 7);
    assert_ok(store_remove(fx.store, "tw://a", true, &(task){0}, &fx.error));
    assert_int_equal(count_system_rows(), 3);
    assert_ok(store_remove(fx.store, "tw://ab", true, &(task){0}, &fx.error));
    assert_int_equal(count_system_rows(), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        STORE_TEST(no_path_takes_a_bad_name),
        STORE_TEST(no_path_takes_too_much_metadata),
        STORE_TEST(a_bucket_takes_just_its_own_settings_and_uploads_with_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
