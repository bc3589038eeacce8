/* tw_read and tw_write by every path: on the host, and on the stand-in for a GPU. */
#include "support.h"

#include "store/write/writer.h"
#include "transfer/lane.h"
#include "transfer/transfer.h"

#include <dirent.h>
#include <stdio.h>
#include <unistd.h>

#define OBJECT_BYTES (11 * MIB + 123)
#define BUDGET_BYTES (64 * MIB)
#define RANGES 40
#define NEIGHBOUR_BYTES (128 * KIB)

static const tw_path paths[] = {TW_PATH_HOST, TW_PATH_AUTO, TW_PATH_MAPPED, TW_PATH_STAGED,
                                TW_PATH_GDS};

static tw_transfer *transfer;
static device_memory memory;
static char *bytes; /* the host's view of `memory` */

static void open_transfer(tw_path path, uint64_t budget_bytes)
{
    tw_transfer_options options = {sizeof options, fx.folder, path == TW_PATH_HOST ? "cpu" : "cuda",
                                   path, budget_bytes};
    assert_ok(tw_transfer_open(&options, &transfer, &fx.error));
    const gpu *g = transfer->engine.gpu;
    gpu_enter(g);
    assert_ok(device_reserve(g, &memory, 2 * OBJECT_BYTES, &fx.error));
    gpu_leave(g);
    bytes = g ? fake_resolve(memory.address, memory.size, true) : pointer_to(memory.address);
}

static tw_transfer_stats close_transfer(void)
{
    tw_transfer_stats stats = {.struct_size = sizeof stats};
    tw_transfer_get_stats(transfer, &stats);
    const gpu *g = transfer->engine.gpu;
    gpu_enter(g);
    device_free(g, &memory);
    gpu_leave(g);
    tw_transfer_close(transfer);
    return stats;
}

static tw_status read_ranges(const char *address, const tw_range *ranges, size_t count)
{
    tw_object *o = NULL;
    assert_ok(tw_object_open(transfer, address, &o, &fx.error));
    tw_status status = tw_read(o, ranges, count, &fx.error);
    tw_object_close(o);
    return status;
}

static tw_status read_one(const char *address, uint64_t offset, uint64_t size)
{
    return read_ranges(address, &(tw_range){offset, size, pointer_to(memory.address)}, 1);
}

static void check_random_ranges(const char *address, const char *wanted, uint64_t seed)
{
    tw_range ranges[RANGES];
    uint64_t at = 1;
    for (size_t i = 0; i < RANGES; i++) {
        uint64_t size = i == 0 ? OBJECT_BYTES : next_random(&seed) % ((size_t)1 << i % 20);
        uint64_t offset = next_random(&seed) % (OBJECT_BYTES - size + 1);
        ranges[i] = (tw_range){offset, size, pointer_to(memory.address + at)};
        at += size + 1;
    }
    memset(bytes, 0x5a, at);
    assert_ok(read_ranges(address, ranges, RANGES));
    for (const tw_range *r = ranges; r < ranges + RANGES; r++) {
        const char *got = bytes + ((uintptr_t)r->memory - memory.address);
        assert_true(memcmp(got, wanted + r->offset, r->size) == 0);
        assert_true(got[-1] == 0x5a && got[r->size] == 0x5a);
    }
}

static tw_status write_seeded(const char *address, uint64_t seed, size_t size)
{
    char *data = seeded_bytes(seed, size);
    size_t cut = size / 3;
    memcpy(bytes + 1, data + cut, size - cut);
    memcpy(bytes + size + 3, data, cut);
    free(data);
    const tw_range ranges[] = {{0, cut, pointer_to(memory.address + size + 3)},
                               {cut, 0, NULL},
                               {cut, size - cut, pointer_to(memory.address + 1)}};
    return tw_write(transfer, address, ranges, COUNT_OF(ranges), &fx.error);
}

static void ranged_reads_are_exact_by_every_path(void **state)
{
    char *wanted = seeded_bytes(1, OBJECT_BYTES);
    commit_seeded("tw://b/pad", 2, 5);
    commit_seeded("tw://b/k", 1, OBJECT_BYTES);
    open_transfer(TW_PATH_HOST, 0);
    assert_ok(write_seeded(text("%s/file", fx.root), 1, OBJECT_BYTES));
    close_transfer();
    for (size_t i = 0; i < 4 * COUNT_OF(paths); i++) {
        tw_path path = paths[i / 4];
        fault.no_io_uring = i % 4 == 3;
        if (i % 2) {
            evict_segments();
        }
        open_transfer(path, BUDGET_BYTES);
        check_random_ranges("tw://b/k", wanted, i);
        check_random_ranges(text("%s/file", fx.root), wanted, i);
        tw_transfer_stats stats = close_transfer();
        assert_true(stats.pinned_peak_bytes <= BUDGET_BYTES);
        assert_int_equal(stats.host_bytes > 0, path == TW_PATH_HOST);
        assert_int_equal(stats.gds_bytes > 0, path == TW_PATH_GDS);
        assert_true(path == TW_PATH_AUTO || (stats.mapped_bytes > 0) == (path == TW_PATH_MAPPED));
    }
    free(wanted);
}

static void check_neighbours(const char *address, const char *wanted, size_t file_step,
                             size_t memory_step)
{
    tw_range ranges[RANGES];
    for (size_t i = 0; i < RANGES; i++) {
        ranges[i] = (tw_range){i * file_step, NEIGHBOUR_BYTES,
                               pointer_to(memory.address + i * memory_step)};
    }
    memset(bytes, 0x5a, RANGES * memory_step + 1);
    assert_ok(read_ranges(address, ranges, RANGES));
    for (size_t i = 0; i < RANGES; i++) {
        assert_memory_equal(bytes + i * memory_step, wanted + i * file_step, NEIGHBOUR_BYTES);
        assert_true(memory_step == NEIGHBOUR_BYTES || bytes[(i + 1) * memory_step - 1] == 0x5a);
    }
    assert_true(bytes[RANGES * memory_step] == 0x5a);
}

static bool has_used_a_slot(void)
{
    bool used = false;
    for (unsigned i = 0; i < transfer->engine.lane_count; i++) {
        used |= transfer->engine.lanes[i].slot.size > 0;
    }
    return used;
}

static void only_bytes_that_lie_alike_in_file_and_memory_are_read_in_place(void **state)
{
    const size_t steps[][2] = {{NEIGHBOUR_BYTES, NEIGHBOUR_BYTES},
                               {NEIGHBOUR_BYTES, NEIGHBOUR_BYTES + 1},
                               {NEIGHBOUR_BYTES + 1, NEIGHBOUR_BYTES + 1},
                               {NEIGHBOUR_BYTES + 1, NEIGHBOUR_BYTES},
                               {NEIGHBOUR_BYTES - 1, NEIGHBOUR_BYTES}};
    char *wanted = seeded_bytes(1, OBJECT_BYTES);
    commit_seeded("tw://b/k", 1, OBJECT_BYTES);
    FILE *file = fopen(text("%s/file", fx.root), "w");
    assert_int_equal(fwrite(wanted, 1, OBJECT_BYTES, file), OBJECT_BYTES);
    assert_int_equal(fclose(file), 0);
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        open_transfer(TW_PATH_HOST, BUDGET_BYTES);
        check_neighbours(text("%s/file", fx.root), wanted, steps[i][0], steps[i][1]);
        assert_int_equal(has_used_a_slot(), i > 0);
        check_neighbours("tw://b/k", wanted, steps[i][0], steps[i][1]);
        close_transfer();
    }
    free(wanted);
}

/* As an upload in parts leaves it: extents of any size, and an anchor. */
static void an_object_of_odd_extents_is_read_by_every_path(void **state)
{
    const uint32_t sizes[] = {3 * MIB + 7, 1, 65537, 3 * MIB + 4095, 3 * MIB, 2 * MIB - 69517, 0};
    char *wanted = seeded_bytes(1, OBJECT_BYTES);
    size_t at = 0;
    writer_begin_object(fx.writer);
    for (size_t i = 0; i < COUNT_OF(sizes); at += sizes[i++]) {
        assert_ok(writer_begin_extent(fx.writer, sizes[i], &fx.error));
        assert_ok(writer_append(fx.writer, wanted + at, sizes[i], &fx.error));
        assert_ok(writer_end_extent(fx.writer, &fx.error));
    }
    assert_int_equal(at, OBJECT_BYTES);
    url name = {SLICE("b"), SLICE("k")};
    assert_ok(writer_end_object(fx.writer, name, &(object_facts){0}, (slice){0}, &fx.error));
    assert_ok(tw_commit(fx.writer, &fx.error));
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        open_transfer(paths[i], BUDGET_BYTES);
        check_random_ranges("tw://b/k", wanted, i);
        close_transfer();
    }
    free(wanted);
}

static void writes_are_exact_by_every_path_that_writes(void **state)
{
    const size_t sizes[] = {0, 5, 65536, 4 * MIB, OBJECT_BYTES};
    for (size_t i = 0; i < COUNT_OF(paths) * COUNT_OF(sizes); i++) {
        size_t size = sizes[i % COUNT_OF(sizes)];
        tw_path path = paths[i / COUNT_OF(sizes)];
        open_transfer(path, BUDGET_BYTES);
        const char *addresses[] = {"tw://new/k", text("%s/file", fx.root)};
        for (size_t a = 0; a < 2; a++) {
            if (path == TW_PATH_MAPPED) {
                assert_fails(write_seeded(addresses[a], i, size), TW_UNSUPPORTED, "cannot write");
            } else {
                assert_ok(write_seeded(addresses[a], i, size));
                assert_seeded(addresses[a], i, size);
            }
        }
        assert_int_equal(close_transfer().gds_bytes, path == TW_PATH_GDS ? 2 * size : 0);
    }
}

static void a_write_spans_segments(void **state)
{
    open_transfer(TW_PATH_STAGED, BUDGET_BYTES);
    assert_ok(write_seeded("tw://b/first", 1, 100));
    transfer->sources.store->segment_bytes = TEST_SEGMENT_BYTES;
    assert_ok(write_seeded("tw://b/second", 2, OBJECT_BYTES));
    assert_ok(write_seeded("tw://b/third", 3, 100));
    close_transfer();
    assert_seeded("tw://b/first", 1, 100);
    assert_seeded("tw://b/second", 2, OBJECT_BYTES);
    assert_seeded("tw://b/third", 3, 100);
}

static void a_failed_write_keeps_the_old_version(void **state)
{
    open_transfer(TW_PATH_HOST, 0);
    const char *addresses[] = {"tw://b/k", text("%s/file", fx.root)};
    for (size_t a = 0; a < 2; a++) {
        assert_ok(write_seeded(addresses[a], 1, 100));
        fault.writes_left = 2;
        assert_fails(write_seeded(addresses[a], 2, OBJECT_BYTES), TW_NO_SPACE, addresses[a]);
        fault.syncs_left = 1;
        assert_fails(write_seeded(addresses[a], 2, 100), TW_IO, addresses[a]);
        assert_seeded(addresses[a], 1, 100);
        assert_ok(write_seeded(addresses[a], 3, 100));
    }
    tw_range gap = {1, 1, bytes};
    assert_fails(tw_write(transfer, "tw://b/k", &gap, 1, &fx.error), TW_INVALID, "start at 0");
    close_transfer();
    DIR *folder = opendir(fx.root);
    for (const struct dirent *entry = NULL; (entry = readdir(folder));) {
        assert_null(strstr(entry->d_name, "tensorwell"));
    }
    closedir(folder);
}

static void a_ranged_read_verifies_the_blocks_that_it_touches(void **state)
{
    commit_seeded("tw://b/k", 1, MIB);
    extent e = extent_of("tw://b/k");
    flip_bit(path_of_segment(e.segment), e.offset + 3 * BLOCK_BYTES - 1);
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        open_transfer(paths[i], 0);
        assert_ok(read_one("tw://b/k", 0, 2 * BLOCK_BYTES));
        assert_ok(read_one("tw://b/k", 3 * BLOCK_BYTES, 10));
        assert_fails(read_one("tw://b/k", 2 * BLOCK_BYTES, 1), TW_CORRUPT, "tw://b/k: checksum");
        assert_fails(read_one("tw://b/k", MIB, 1), TW_INVALID, "tw://b/k: cannot read 1 bytes");
        assert_fails(read_one("tw://b/k", 2, UINT64_MAX), TW_INVALID, "tw://b/k");
        close_transfer();
    }
}

static void a_plain_file_that_changes_is_an_error(void **state)
{
    const char *path = text("%s/file", fx.root);
    for (size_t i = 0; i < 2 * COUNT_OF(paths); i++) {
        open_transfer(TW_PATH_HOST, 0);
        assert_ok(write_seeded(path, 1, MIB));
        close_transfer();
        open_transfer(paths[i / 2], 0);
        tw_object *o = NULL;
        assert_ok(tw_object_open(transfer, path, &o, &fx.error));
        assert_int_equal(truncate(path, i % 2 ? 100 : 2 * MIB), 0);
        assert_fails(tw_read(o, &(tw_range){0, MIB, pointer_to(memory.address)}, 1, &fx.error),
                     TW_CHANGED, "/file: the file has changed");
        tw_object_close(o);
        close_transfer();
    }
}

static tw_transfer_stats read_cold(tw_path path, fake_cufile_mode mode)
{
    fake.cufile_mode = mode;
    char *wanted = seeded_bytes(1, OBJECT_BYTES);
    evict_segments();
    open_transfer(path, BUDGET_BYTES);
    assert_ok(read_one("tw://b/k", 0, OBJECT_BYTES));
    assert_true(memcmp(bytes, wanted, OBJECT_BYTES) == 0);
    free(wanted);
    return close_transfer();
}

static void gds_is_reported_only_when_proven_and_auto_falls_back(void **state)
{
    commit_seeded("tw://b/k", 1, OBJECT_BYTES);
    setenv("TENSORWELL_GDS", "1", 1);
    tw_transfer_stats stats = read_cold(TW_PATH_GDS, FAKE_CUFILE_COMPAT);
    assert_int_equal(stats.gds_compat_bytes, OBJECT_BYTES);

    stats = read_cold(TW_PATH_AUTO, FAKE_CUFILE_DIRECT);
    assert_true(stats.gds_bytes > OBJECT_BYTES / 2 && stats.fallbacks == 0);

    stats = read_cold(TW_PATH_AUTO, FAKE_CUFILE_COMPAT);
    assert_true(stats.gds_bytes == 0 && stats.gds_compat_bytes > 0 && stats.staged_bytes > 0);
    assert_non_null(strstr(stats.fallback_reason, "compatibility mode"));

    stats = read_cold(TW_PATH_AUTO, FAKE_CUFILE_REFUSES_FIRST);
    assert_true(stats.gds_bytes > 0 && stats.staged_bytes >= 3 * MIB && stats.fallbacks == 1);
    assert_non_null(strstr(stats.fallback_reason, "error 5027"));
}

static void a_refused_path_is_an_error_only_when_forced(void **state)
{
    commit_seeded("tw://b/k", 1, OBJECT_BYTES);
    setenv("TENSORWELL_GDS", "1", 1);
    fake.cufile_mode = FAKE_CUFILE_REFUSES;
    fake.refuses_file_pins = true;
    open_transfer(TW_PATH_MAPPED, 0);
    assert_fails(read_one("tw://b/k", 0, 10), TW_UNSUPPORTED, "tw://b/k: the path `mapped` cannot");
    close_transfer();
    open_transfer(TW_PATH_GDS, 0);
    assert_fails(read_one("tw://b/k", 0, 10), TW_UNSUPPORTED, "CUFILE_EXPERIMENTAL_FS");
    assert_fails(write_seeded("tw://b/j", 2, 10), TW_UNSUPPORTED, "the path `gds` cannot");
    close_transfer();
    open_transfer(TW_PATH_AUTO, 0);
    assert_ok(read_one("tw://b/k", 0, OBJECT_BYTES));
    assert_ok(write_seeded("tw://b/j", 2, OBJECT_BYTES));
    tw_transfer_stats stats = close_transfer();
    assert_true(stats.staged_bytes == 2 * OBJECT_BYTES && stats.fallbacks >= 2);
    assert_seeded("tw://b/j", 2, OBJECT_BYTES);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        STORE_TEST(ranged_reads_are_exact_by_every_path),
        STORE_TEST(only_bytes_that_lie_alike_in_file_and_memory_are_read_in_place),
        STORE_TEST(an_object_of_odd_extents_is_read_by_every_path),
        STORE_TEST(writes_are_exact_by_every_path_that_writes),
        STORE_TEST(a_write_spans_segments),
        STORE_TEST(a_failed_write_keeps_the_old_version),
        STORE_TEST(a_ranged_read_verifies_the_blocks_that_it_touches),
        STORE_TEST(a_plain_file_that_changes_is_an_error),
        STORE_TEST(gds_is_reported_only_when_proven_and_auto_falls_back),
        STORE_TEST(a_refused_path_is_an_error_only_when_forced),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
