#include "support.h"

#include "base/cgroups.h"
#include "base/crc32c.h"
#include "base/io.h"
#include "base/memory.h"
#include "base/mounts.h"
#include "base/options.h"
#include "base/text.h"
#include "source/keys.h"

static void write_text(const char *path, const char *content)
{
    FILE *file = fopen(text("%s/%s", fx.root, path), "w");
    fputs(content, file);
    fclose(file);
}

static void crc_matches_the_standard_check_value(void **state)
{
    assert_int_equal(crc32c("123456789", 9), 0xe3069283);
    assert_int_equal(crc32c("", 0), 0);
}

static void crcs_of_parts_join_to_the_whole(void **state)
{
    const size_t size = 200000;
    char *data = seeded_bytes(1, size);
    uint64_t seed = 1;
    for (int i = 0; i < 200; i++) {
        size_t cut = i < 2 ? (size_t)i * size : next_random(&seed) % size;
        assert_int_equal(crc32c_join(crc32c(data, cut), crc32c(data + cut, size - cut), size - cut),
                         crc32c(data, size));
        assert_int_equal(crc32c_prefetching(data + cut, size - cut),
                         crc32c(data + cut, size - cut));
    }
    free(data);
}

static void only_well_formed_utf8_passes(void **state)
{
    const char *good[] = {"", "a b", "caf\xc3\xa9", "\xe6\x97\xa5", "\xf4\x8f\xbf\xbf"};
    const char *bad[] = {"caf\xe9",          "\x80",     "\xc0\xaf", "\xed\xa0\x80",
                         "\xf4\x90\x80\x80", "\xe6\x97", "\xff"};
    for (size_t i = 0; i < COUNT_OF(good); i++) {
        assert_true(text_is_utf8(slice_of(good[i])));
    }
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        assert_false(text_is_utf8(slice_of(bad[i])));
    }
    char shown[64];
    assert_string_equal(text_printable(slice_of("\xc3\xa9\xe9\n\033[2J"), shown, sizeof shown),
                        "\xc3\xa9\\xe9\\x0a\\x1b[2J");
}

static void a_long_name_does_not_push_the_cause_out(void **state)
{
    error_set(&fx.error, TW_IO, "the cause");
    error_prefix(&fx.error, "%05000d", 1);
    assert_non_null(strstr(fx.error.message, "0...0"));
    assert_non_null(strstr(fx.error.message, "01: the cause"));
}

static void option_structs_of_other_sizes_are_read(void **state)
{
    tw_loader_options theirs = {offsetof(tw_loader_options, seed), .batch_size = 7, .seed = 9};
    tw_loader_options ours;
    assert_ok(options_read(&ours, &theirs, &fx.error));
    assert_int_equal(ours.batch_size, 7);
    assert_int_equal(ours.seed, 0);

    const size_t cuts[] = {1, sizeof(void *), offsetof(tw_loader_options, transfer) + 4,
                           offsetof(tw_loader_options, cache_bytes) + 4};
    for (size_t i = 0; i < COUNT_OF(cuts); i++) {
        theirs.struct_size = cuts[i];
        assert_int_equal(options_read(&ours, &theirs, &fx.error), TW_INVALID);
        assert_non_null(strstr(fx.error.message, "sizeof(tw_loader_options)"));
    }
}

static void structs_without_a_size_count(void **state)
{
    write_text("rows.bin", "0123456789abcdef");
    tw_transfer_options transfer = {0};
    tw_arrays_options arrays = {
        .dtype = "uint8", .shape = (int64_t[]){2}, .rank = 1, .split = TW_SPLIT_ALWAYS};
    tw_loader_options options = {.transfer = &transfer, .batch_size = 2, .arrays = &arrays};
    tw_loader *loader = NULL;
    assert_ok(tw_loader_open(text("%s/rows.bin", fx.root), &options, &loader, &fx.error));
    assert_int_equal(tw_loader_batches(loader), 4);

    tw_batch *batch = NULL;
    tw_loader_start(loader, 0);
    assert_ok(tw_loader_next(loader, NULL, -1, &batch, &fx.error));
    tw_batch_release(batch);
    tw_loader_stats stats = {0};
    tw_transfer_stats moved = {0};
    tw_loader_get_stats(loader, &stats, &moved);
    assert_int_equal(stats.samples, 2);
    assert_true(moved.host_bytes > 0);

    stats = (tw_loader_stats){offsetof(tw_loader_stats, batches) + 4, .batches = 99};
    tw_loader_get_stats(loader, &stats, NULL);
    assert_int_equal(stats.samples, 2);
    assert_int_equal(stats.batches, 99);
    tw_loader_close(loader);

    transfer.device = "no such device";
    assert_int_not_equal(tw_loader_open(text("%s/rows.bin", fx.root), &options, &loader, NULL),
                         TW_OK);
}

static void the_deepest_mount_decides_what_is_network(void **state)
{
    write_text("mounts", "/dev/vda / ext4 rw 0 0\n"
                         "filer:/x /mnt/my\\040data nfs4 rw 0 0\n"
                         "/dev/vdb /mnt/my\\040data/local xfs rw 0 0\n"
                         "bucket /mnt/s3 fuse.s3fs rw 0 0\n");
    char type[32];
    const char *table = text("%s/mounts", fx.root);
    assert_true(mount_is_network(table, "/mnt/my data/store", type, sizeof type));
    assert_string_equal(type, "nfs4");
    assert_true(mount_is_network(table, "/mnt/s3", type, sizeof type));
    assert_false(mount_is_network(table, "/mnt/my data/local/store", type, sizeof type));
    assert_false(mount_is_network(table, "/mnt/s3x", type, sizeof type));
}

static void the_lowest_cgroup_limit_counts(void **state)
{
    assert_int_equal(io_make_folders(text("%s/job/step", fx.root)), 0);
    assert_int_equal(io_make_folders(text("%s/memory", fx.root)), 0);
    write_text("job/memory.max", "5000\n");
    write_text("job/step/memory.max", "max\n");
    write_text("memory/memory.limit_in_bytes", "7000\n");
    const local_ranks alone = {1, 1};
    write_text("v2", "0::/job/step\n");
    write_text("v1", "5:cpu,cpuacct:/\n4:memory:/docker/abc\n0::/\n");
    assert_int_equal(cgroup_share(CGROUP_MEMORY, text("%s/v2", fx.root), fx.root, alone), 5000);
    assert_int_equal(cgroup_share(CGROUP_MEMORY, text("%s/v1", fx.root), fx.root, alone), 7000);
    assert_int_equal(cgroup_share(CGROUP_MEMORY, "missing", fx.root, alone), UINT64_MAX);

    assert_int_equal(io_make_folders(text("%s/cpu", fx.root)), 0);
    write_text("job/cpu.max", "250000 100000\n");
    write_text("job/step/cpu.max", "max 100000\n");
    write_text("cpu/cpu.cfs_period_us", "50000\n");
    write_text("cpu/cpu.cfs_quota_us", "-1\n");
    assert_int_equal(cgroup_share(CGROUP_CPU, text("%s/v2", fx.root), fx.root, alone), 2500);
    assert_int_equal(cgroup_share(CGROUP_CPU, text("%s/v1", fx.root), fx.root, alone), UINT64_MAX);
    write_text("cpu/cpu.cfs_quota_us", "200000\n");
    assert_int_equal(cgroup_share(CGROUP_CPU, text("%s/v1", fx.root), fx.root, alone), 4000);
}

static void ranks_share_the_groups_above_their_slurm_task(void **state)
{
    assert_int_equal(io_make_folders(text("%s/job/task_3", fx.root)), 0);
    write_text("job/memory.max", "8000\n");
    write_text("job/task_3/memory.max", "900\n");
    write_text("list", "0::/job/task_3\n");
    const local_ranks ranks[] = {{8, 1}, {16, 1}, {6, 3}};
    const uint64_t shares[] = {900, 500, 300};
    for (size_t i = 0; i < COUNT_OF(ranks); i++) {
        assert_int_equal(cgroup_share(CGROUP_MEMORY, text("%s/list", fx.root), fx.root, ranks[i]),
                         shares[i]);
    }
}

static void every_launcher_tells_the_ranks(void **state)
{
    const struct {
        const char *name;
        const char *value;
        local_ranks ranks;
    } steps[] = {
        {"LOCAL_WORLD_SIZE", "many", {1, 1}},
        {"SLURM_NTASKS_PER_NODE", "5", {5, 1}},
        {"SLURM_STEP_TASKS_PER_NODE", "3(x2),2,9(x4)", {3, 1}},
        {"SLURM_NODEID", "2", {2, 1}},
        {"MPI_LOCALNRANKS", "4", {4, 2}},
        {"OMPI_COMM_WORLD_LOCAL_SIZE", "6", {6, 3}},
        {"LOCAL_WORLD_SIZE", "8", {8, 4}},
        {"TENSORWELL_LOCAL_RANKS", "1", {1, 1}},
    };
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        unsetenv(steps[i].name);
    }
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        setenv(steps[i].name, steps[i].value, 1);
        local_ranks ranks = local_ranks_count();
        assert_memory_equal(&ranks, &steps[i].ranks, sizeof ranks);
    }
}

static const char *long_key(uint64_t i)
{
    return text("folder%d/%llx%0*d", (int)(i / 100), (unsigned long long)mix64(i), (int)(i % 2000),
                0);
}

static void keys_come_back_from_memory_and_from_the_spill(void **state)
{
    const uint64_t count = 40000; /* 40 MB */
    keys *k = keys_new(16 * MIB);
    for (uint64_t i = 0; i < count; i++) {
        assert_ok(keys_add(k, slice_of(long_key(i)), &fx.error));
    }
    for (uint64_t i = 0; i < count; i++) {
        char key[TW_KEY_BYTES];
        assert_ok(keys_get(k, i, key, &fx.error));
        assert_string_equal(key, long_key(i));
    }
    keys_release(k);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(crc_matches_the_standard_check_value),
        cmocka_unit_test(crcs_of_parts_join_to_the_whole),
        cmocka_unit_test(only_well_formed_utf8_passes),
        cmocka_unit_test(a_long_name_does_not_push_the_cause_out),
        cmocka_unit_test(option_structs_of_other_sizes_are_read),
        cmocka_unit_test(keys_come_back_from_memory_and_from_the_spill),
        STORE_TEST(structs_without_a_size_count),
        STORE_TEST(the_deepest_mount_decides_what_is_network),
        STORE_TEST(the_lowest_cgroup_limit_counts),
        STORE_TEST(ranks_share_the_groups_above_their_slurm_task),
        cmocka_unit_test(every_launcher_tells_the_ranks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
