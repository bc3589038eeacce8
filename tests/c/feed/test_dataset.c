/* Random access to samples, through the public API. */
#include "support.h"

#include <sys/wait.h>
#include <unistd.h>

static const char *const field_names[] = {"bin", "txt", NULL};

static tw_status open_dataset(tw_loader_options options, const void *listing, size_t size,
                              tw_dataset **opened)
{
    tw_transfer_options transfer = {sizeof transfer, fx.folder};
    options.struct_size = sizeof options;
    options.transfer = &transfer;
    return tw_dataset_open("tw://b/", &options, listing, size, opened, &fx.error);
}

static tw_dataset *open_pairs(void)
{
    for (size_t i = 0; i < 6; i++) {
        const char *folder = i < 4 ? "cat" : "dog";
        put_seeded(fx.writer, text("tw://b/%s/%zu.bin", folder, i), i, 70000 * i);
        put_seeded(fx.writer, text("tw://b/%s/%zu.txt", folder, i), 10 + i, 5);
    }
    assert_ok(tw_commit(fx.writer, &fx.error));
    tw_dataset *d = NULL;
    assert_ok(open_dataset((tw_loader_options){.fields = field_names}, NULL, 0, &d));
    return d;
}

static bool reads_right(tw_dataset *d)
{
    const uint64_t wanted[] = {5, 0, 2, 5};
    void *memory[8];
    int64_t found[4];
    for (uint32_t i = 0; i < 8; i++) {
        memory[i] = malloc(tw_dataset_size(d, wanted[i / 2], i % 2) + 1);
    }
    bool right = tw_dataset_read(d, wanted, 4, memory, found, &fx.error) == TW_OK;
    for (size_t i = 0; i < 8; i++) {
        uint64_t sample = wanted[i / 2];
        size_t size = i % 2 ? 5 : 70000 * sample;
        char *bytes = seeded_bytes(sample + i % 2 * 10, size);
        right = right && memcmp(memory[i], bytes, size) == 0 && found[i / 2] == (sample >= 4);
        free(bytes);
        free(memory[i]);
    }
    return right;
}

static void samples_are_read_in_any_order_also_after_a_fork(void **state)
{
    tw_dataset *d = open_pairs();
    char key[TW_KEY_BYTES];
    assert_int_equal(tw_dataset_samples(d), 6);
    assert_string_equal(tw_dataset_class(d, 1), "dog");
    assert_null(tw_dataset_class(d, 2));
    assert_null(tw_dataset_warning(d));
    assert_ok(tw_dataset_key(d, 4, key, &fx.error));
    assert_string_equal(key, "dog/4.bin");
    assert_true(reads_right(d));
    pid_t child = fork();
    if (child == 0) {
        _exit(!reads_right(d));
    }
    int status = -1;
    waitpid(child, &status, 0);
    assert_true(status == 0 && reads_right(d));

    uint64_t past = (uint64_t)1 << 32;
    assert_int_equal(tw_dataset_size(d, past + 1, 0) + tw_dataset_size(d, 1, 2), 0);
    assert_fails(tw_dataset_key(d, 6, key, &fx.error), TW_INVALID, "has no sample 6");
    assert_fails(tw_dataset_read(d, &past, 1, (void *[]){key, key}, NULL, &fx.error), TW_INVALID,
                 "has no sample 4294967296");
    tw_dataset_close(d);
    tw_images_options images = {sizeof images};
    assert_fails(open_dataset((tw_loader_options){.images = &images}, NULL, 0, &d), TW_INVALID,
                 "only a loader decodes");
}

static void a_saved_listing_opens_the_same_samples_or_fails(void **state)
{
    tw_dataset *d = open_pairs();
    tw_loader_options options = {.fields = field_names};
    void *listing = NULL;
    size_t size = 0;
    assert_ok(tw_dataset_save(d, &listing, &size, &fx.error));
    tw_dataset_close(d);
    assert_ok(open_dataset(options, listing, size, &d));
    assert_true(reads_right(d));
    tw_dataset_close(d);
    assert_fails(open_dataset(options, listing, 9, &d), TW_INVALID, "not from tw_dataset_save");
    commit_seeded("tw://b/cat/1.txt", 99, 5);
    assert_fails(open_dataset(options, listing, size, &d), TW_CHANGED, "tw://b/: the dataset has");
    assert_null(d);
    free(listing);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        STORE_TEST(samples_are_read_in_any_order_also_after_a_fork),
        STORE_TEST(a_saved_listing_opens_the_same_samples_or_fails),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
