/* What a transfer does besides moving bytes: folders, resets, interruptions and memory. */
#include "support.h"

#include "base/clock.h"
#include "s3/client/outage.h"

#include <netinet/in.h>
#include <unistd.h>

static tw_transfer *open_transfer(void)
{
    tw_transfer *t = NULL;
    assert_ok(tw_transfer_open(&(tw_transfer_options){sizeof(tw_transfer_options), fx.folder}, &t,
                               &fx.error));
    return t;
}

static tw_status write_byte(tw_transfer *t, const char *address)
{
    return tw_write(t, address, &(tw_range){0, 1, "x"}, 1, &fx.error);
}

/* Adds 1 for the file, and 10 for the folder. */
static bool count_name(const char *name, void *sum)
{
    *(int *)sum += strcmp(name, "file") == 0 ? 1 : strcmp(name, "sub/") == 0 ? 10 : 1000;
    return true;
}

static bool take_one_name(const char *name, void *count)
{
    ++*(int *)count;
    return false;
}

static int list(tw_transfer *t, const char *address, tw_name_fn *visit)
{
    int sum = 0;
    assert_ok(tw_folder_list(t, address, visit, &sum, &fx.error));
    return sum;
}

static void folders_are_made_listed_and_emptied(void **state)
{
    tw_transfer *t = open_transfer();
    for (size_t i = 0; i < 2; i++) {
        char top[400];
        snprintf(top, sizeof top, "%s/top", i ? "tw://b" : fx.root);
        assert_int_equal(list(t, top, count_name), 0);
        assert_ok(tw_folder_create(t, text("%s/sub", top), &fx.error));
        assert_int_equal(list(t, top, count_name), i ? 0 : 10);
        assert_ok(write_byte(t, text("%s/file", top)));
        assert_ok(write_byte(t, text("%s/sub/a", top)));
        assert_ok(write_byte(t, text("%s/sub/b", top)));
        assert_int_equal(list(t, top, count_name), 11);
        assert_int_equal(list(t, top, take_one_name), 1);
        assert_ok(tw_remove(t, text("%s/file", top), &fx.error));
        assert_ok(tw_remove(t, text("%s/file", top), &fx.error));
        assert_int_equal(list(t, top, count_name), 10);
    }
    assert_int_not_equal(tw_folder_create(t, text("%s/top/sub/a/x", fx.root), &fx.error), TW_OK);
    tw_transfer_close(t);
}

static void the_space_of_a_removed_object_is_reclaimed(void **state)
{
    commit_seeded("tw://b/large", 1, 3 * TEST_SEGMENT_BYTES);
    tw_transfer *t = open_transfer();
    size_t count = 0;
    assert_ok(tw_remove(t, "tw://b/large", &fx.error));
    assert_ok(tw_reclaim_space(t, &fx.error));
    assert_true(segment_bytes_total(&count) < 2 * TEST_SEGMENT_BYTES);
    tw_transfer_close(t);
}

static void a_reset_changes_the_store_and_clears_the_statistics(void **state)
{
    tw_transfer *t = open_transfer();
    tw_transfer_stats stats = {sizeof stats};
    assert_ok(write_byte(t, "tw://b/file"));
    tw_transfer_get_stats(t, &stats);
    char *json = tw_stats_json(NULL, &stats);
    assert_true(strstr(json, "\"host\": 1,") && !strstr(json, "samples"));
    free(json);
    json = tw_stats_json(&(tw_loader_stats){sizeof(tw_loader_stats), .samples = 7}, &stats);
    assert_true(strstr(json, "\"host\": 1,") && strstr(json, "\"samples\": 7,"));
    free(json);

    tw_transfer_options other = {sizeof other, text("%s/other", fx.root)};
    assert_ok(tw_transfer_reset(t, &other, &fx.error));
    tw_transfer_get_stats(t, &stats);
    assert_int_equal(stats.host_bytes, 0);
    assert_int_equal(list(t, "tw://b/", count_name), 0);
    tw_transfer_close(t);
}

/* Makes s3:// mean a port on loopback that accepts connections, and never answers. */
static int open_silent_server(void)
{
    struct sockaddr_in address = {AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    assert_int_equal(bind(fd, (struct sockaddr *)&address, size), 0);
    assert_int_equal(listen(fd, 16) | getsockname(fd, (struct sockaddr *)&address, &size), 0);
    const char *endpoint = text("http://127.0.0.1:%d", ntohs(address.sin_port));
    setenv("AWS_ENDPOINT_URL", endpoint, 1);
    setenv("AWS_ENDPOINT_URL_S3", endpoint, 1);
    setenv("AWS_ACCESS_KEY_ID", "test", 1);
    setenv("AWS_SECRET_ACCESS_KEY", "a secret for tests", 1);
    setenv("AWS_EC2_METADATA_DISABLED", "true", 1);
    return fd;
}

static bool is_second_call(void *calls)
{
    return ++*(int *)calls == 2;
}

static void a_call_that_waits_is_interrupted_until_the_reset(void **state)
{
    int server = open_silent_server();
    tw_transfer *t = open_transfer();
    char cache[400];
    snprintf(cache, sizeof cache, "%s/cache", fx.root);
    setenv("TENSORWELL_CACHE_DIR", cache, 1);
    for (size_t i = 0; i < 8; i++) {
        int calls = 0;
        tw_transfer_options options = {sizeof options, "s3://bucket/store",
                                       .interrupted = is_second_call,
                                       .interrupted_context = &calls};
        assert_ok(tw_transfer_reset(t, &options, &fx.error));
        const char *address = i % 2 ? "tw://b/x" : "s3://bucket/x";
        tw_object *o = NULL;
        tw_status status = i < 2   ? write_byte(t, address)
                           : i < 4 ? tw_object_open(t, address, &o, &fx.error)
                           : i < 6 ? tw_remove(t, address, &fx.error)
                                   : tw_folder_list(t, address, count_name, NULL, &fx.error);
        assert_fails(status, TW_CANCELLED, "interrupted");
        assert_ok(tw_transfer_reset(t, NULL, &fx.error));
        assert_ok(write_byte(t, text("%s/file", fx.root)));
        assert_int_equal(calls, 2);
    }
    tw_transfer_close(t);
    close(server);
}

static void memory_is_allocated_and_copied_on_either_device(void **state)
{
    commit_seeded("tw://b/x", 3, 5000);
    char *wanted = seeded_bytes(3, 5000);
    for (int i = 0; i < 2; i++) {
        tw_transfer_options options = {sizeof options, fx.folder, i ? "cuda" : "cpu"};
        tw_transfer *t = NULL;
        tw_object *o = NULL;
        tw_memory *memory = NULL;
        char copy[5000];
        assert_ok(tw_memory_allocate(options.device, sizeof copy, &memory, &fx.error));
        assert_true(memory->gpu == i - 1 && memory->size == sizeof copy);
        assert_ok(tw_transfer_open(&options, &t, &fx.error));
        assert_ok(tw_object_open(t, "tw://b/x", &o, &fx.error));
        assert_ok(tw_read(o, &(tw_range){0, memory->size, memory->data}, 1, &fx.error));
        assert_ok(tw_copy_to_host(memory->gpu, copy, memory->data, sizeof copy, &fx.error));
        assert_memory_equal(copy, wanted, sizeof copy);
        tw_object_close(o);
        tw_transfer_close(t);
        tw_memory_free(memory);
        assert_fails(tw_memory_allocate(options.device, UINT64_MAX, &memory, &fx.error),
                     TW_NO_MEMORY, "out of memory");
    }
    free(wanted);
}

static void only_a_service_that_is_down_is_abandoned(void **state)
{
    s3_service *up = outage_find_service("up");
    s3_service *down = outage_find_service("down");
    outage_note_answer(up);
    outage_note_failure(down, monotonic_ns() - 30 * NS_PER_S, 0, "refused");
    assert_false(outage_is_abandoned(down));
    tw_abandon_outages();
    assert_true(outage_is_abandoned(down) && !outage_is_abandoned(up));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        STORE_TEST(folders_are_made_listed_and_emptied),
        STORE_TEST(the_space_of_a_removed_object_is_reclaimed),
        STORE_TEST(a_reset_changes_the_store_and_clears_the_statistics),
        STORE_TEST(a_call_that_waits_is_interrupted_until_the_reset),
        STORE_TEST(memory_is_allocated_and_copied_on_either_device),
        cmocka_unit_test(only_a_service_that_is_down_is_abandoned),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
