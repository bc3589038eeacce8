/* The loader by every path: on the host, and on the stand-in for a GPU. */
#include "support.h"

#include "copy/export.h"

#include <unistd.h>

#define SAMPLES 3000
#define CLASS_SAMPLES 1000
#define BUDGET_BYTES (32 * MIB)

static const tw_path paths[] = {TW_PATH_HOST, TW_PATH_AUTO, TW_PATH_MAPPED, TW_PATH_STAGED,
                                TW_PATH_GDS};

static size_t size_of(uint64_t sample)
{
    return sample == 1500 ? 5 * MIB + 3 : sample % 97 == 0 ? 0 : mix64(sample) % 12000;
}

static const char *key_of(uint64_t sample)
{
    return text("class%d/%04d", (int)(sample / CLASS_SAMPLES), (int)sample);
}

static void put_samples(void)
{
    for (uint64_t i = 0; i < SAMPLES; i++) {
        put_seeded(fx.writer, text("tw://b/%s", key_of(i)), i, size_of(i));
    }
    put_seeded(fx.writer, "tw://b/class1/", 0, 0);
    assert_ok(tw_commit(fx.writer, &fx.error));
}

static tw_loader *open_loader(const char *address, tw_path path, tw_shuffle shuffle,
                              uint64_t budget_bytes)
{
    tw_transfer_options transfer = {sizeof transfer, fx.folder,
                                    path == TW_PATH_HOST ? "cpu" : "cuda", path, budget_bytes};
    tw_loader_options options = {sizeof options, &transfer, .batch_size = 37, .shuffle = shuffle};
    tw_loader *loader = NULL;
    assert_ok(tw_loader_open(address, &options, &loader, &fx.error));
    return loader;
}

static tw_transfer_stats close_loader(tw_loader *loader)
{
    tw_transfer_stats stats = {.struct_size = sizeof stats};
    tw_loader_get_stats(loader, NULL, &stats);
    tw_loader_close(loader);
    return stats;
}

static const void *on_host(const tw_batch_view *view, const void *array, uint64_t size)
{
    return view->gpu < 0 ? array : fake_resolve((uintptr_t)array, size, false);
}

/* Appends the batch's samples to `order`. */
static void check_batch(const tw_batch *batch, uint32_t **order)
{
    const tw_batch_view *view = tw_batch_get(batch);
    const char *data = on_host(view, view->data, view->bytes);
    const int64_t *offsets = on_host(view, view->offsets, (view->count + 1) * sizeof(int64_t));
    const int64_t *index = on_host(view, view->index, view->count * sizeof(int64_t));
    const int64_t *label = on_host(view, view->labels, view->count * sizeof(int64_t));
    assert_int_equal(offsets[view->count], view->bytes);
    for (uint32_t i = 0; i < view->count; i++) {
        uint64_t sample = (uint64_t)index[i];
        char key[TW_KEY_BYTES];
        assert_ok(tw_batch_key(batch, i, key, &fx.error));
        assert_string_equal(key, key_of(sample));
        assert_int_equal(label[i], sample / CLASS_SAMPLES);
        assert_int_equal(offsets[i + 1] - offsets[i], size_of(sample));
        char *wanted = seeded_bytes(sample, size_of(sample));
        assert_true(memcmp(data + offsets[i], wanted, size_of(sample)) == 0);
        free(wanted);
        *(*order)++ = (uint32_t)sample;
    }
}

static tw_status run_epoch(tw_loader *loader, uint64_t epoch, uint32_t order[SAMPLES])
{
    uint32_t *end = memset(order, 0, SAMPLES * sizeof *order);
    tw_batch *batch = NULL;
    tw_loader_start(loader, epoch);
    for (uint64_t i = 0; i < tw_loader_batches(loader); i++) {
        TRY(tw_loader_next(loader, NULL, -1, &batch, &fx.error));
        check_batch(batch, &end);
        tw_batch_release(batch);
    }
    assert_ok(tw_loader_next(loader, NULL, -1, &batch, &fx.error));
    assert_null(batch);
    assert_int_equal(end - order, SAMPLES);
    bool seen[SAMPLES] = {0};
    for (size_t i = 0; i < SAMPLES; i++) {
        assert_false(seen[order[i]]);
        seen[order[i]] = true;
    }
    return TW_OK;
}

static void every_path_and_source_gives_the_same_epoch(void **state)
{
    put_samples();
    char folder[512];
    snprintf(folder, sizeof folder, "%s/files", fx.root);
    assert_ok(export_files(fx.folder, "tw://b/", folder, &(task){0}, &fx.error));
    for (tw_shuffle shuffle = TW_SHUFFLE_EXACT; shuffle <= TW_SHUFFLE_NONE; shuffle++) {
        uint32_t first[SAMPLES];
        for (size_t i = 0; i < 3 * COUNT_OF(paths); i++) {
            uint32_t order[SAMPLES];
            tw_path path = paths[i / 3];
            if (i % 3 == 1) {
                evict_segments();
            }
            tw_loader *loader =
                open_loader(i % 3 == 2 ? folder : "tw://b/", path, shuffle, BUDGET_BYTES);
            assert_ok(run_epoch(loader, 5, i ? order : first));
            assert_true(i == 0 || memcmp(order, first, sizeof order) == 0);
            tw_transfer_stats stats = close_loader(loader);
            const uint64_t by_path[] = {stats.mapped_bytes + stats.staged_bytes, stats.mapped_bytes,
                                        stats.staged_bytes, stats.gds_bytes, stats.host_bytes};
            assert_true(by_path[path] > 20 * MIB && stats.pinned_peak_bytes <= BUDGET_BYTES);
        }
    }
}

static void auto_follows_where_the_bytes_are(void **state)
{
    put_samples();
    uint32_t order[SAMPLES];
    evict_segments();
    tw_loader *loader = open_loader("tw://b/", TW_PATH_AUTO, TW_SHUFFLE_BLOCKS, 0);
    assert_ok(run_epoch(loader, 0, order));
    assert_int_equal(close_loader(loader).mapped_bytes, 0);

    loader = open_loader("tw://b/", TW_PATH_AUTO, TW_SHUFFLE_EXACT, 0);
    assert_ok(run_epoch(loader, 0, order));
    assert_true(close_loader(loader).mapped_bytes > 0);

    loader = open_loader("tw://b/", TW_PATH_AUTO, TW_SHUFFLE_BLOCKS, 0);
    assert_ok(run_epoch(loader, 0, order));
    assert_int_equal(close_loader(loader).staged_bytes, 0);

    fake.refuses_file_pins = true;
    loader = open_loader("tw://b/", TW_PATH_AUTO, TW_SHUFFLE_EXACT, 0);
    assert_ok(run_epoch(loader, 0, order));
    tw_transfer_stats stats = close_loader(loader);
    assert_true(stats.mapped_bytes == 0 && stats.fallbacks > 0);
}

static void memory_is_not_reused_while_a_stream_needs_it(void **state)
{
    put_samples();
    tw_loader *loader = open_loader("tw://b/", TW_PATH_AUTO, TW_SHUFFLE_NONE, BUDGET_BYTES);
    fake_stream idle = {false};
    fake_stream slow = {true};
    tw_batch *batch = NULL;
    tw_loader_start(loader, 0);
    assert_ok(tw_loader_next(loader, &idle, -1, &batch, &fx.error));
    assert_ok(tw_batch_use_stream(batch, &slow, &fx.error));
    tw_batch_view first = *tw_batch_get(batch);
    tw_status status = TW_OK;
    while (status == TW_OK) {
        assert_non_null(batch);
        tw_batch_release(batch);
        status = tw_loader_next(loader, &idle, 300, &batch, &fx.error);
    }
    assert_fails(status, TW_TIMEOUT, "not ready");
    assert_int_equal(*(const int64_t *)on_host(&first, first.index, 8), 0);
    slow.busy = false;
    assert_ok(tw_loader_next(loader, &idle, -1, &batch, &fx.error));
    assert_non_null(batch);
    tw_batch_release(batch);
    tw_loader_close(loader);
}

static void epochs_can_be_abandoned_and_batches_kept(void **state)
{
    put_samples();
    for (tw_shuffle shuffle = TW_SHUFFLE_EXACT; shuffle <= TW_SHUFFLE_BLOCKS; shuffle++) {
        tw_loader *loader = open_loader("tw://b/", TW_PATH_AUTO, shuffle, BUDGET_BYTES);
        tw_batch *kept[30];
        assert_fails(tw_loader_next(loader, NULL, -1, kept, &fx.error), TW_INVALID, "no epoch");
        for (size_t i = 0; i < COUNT_OF(kept); i++) {
            tw_loader_start(loader, i);
            assert_ok(tw_loader_next(loader, NULL, -1, &kept[i], &fx.error));
        }
        uint32_t order[SAMPLES];
        assert_ok(run_epoch(loader, 0, order));
        tw_loader_start(loader, 1);
        tw_loader_close(loader);
        uint32_t *end = order;
        for (size_t i = 0; i < COUNT_OF(kept); i++) {
            check_batch(kept[i], &end);
            tw_batch_release(kept[i]);
        }
    }
}

static void expect_failure(tw_status status, const char *words)
{
    for (size_t i = 0; i < 2 * COUNT_OF(paths); i++) {
        uint32_t order[SAMPLES];
        tw_loader *loader = open_loader("tw://b/", paths[i / 2], (tw_shuffle)(i % 2), BUDGET_BYTES);
        assert_fails(run_epoch(loader, 0, order), status, words);
        tw_loader_close(loader);
    }
}

static void damage_names_the_key(void **state)
{
    put_samples();
    extent e = extent_of("tw://b/class2/2999");
    flip_bit(path_of_segment(e.segment), e.offset + e.size - 1);
    expect_failure(TW_CORRUPT, "tw://b/class2/2999: checksum mismatch");
    assert_int_equal(truncate(path_of_segment(e.segment), (off_t)e.offset + 1), 0);
    expect_failure(TW_CORRUPT, "tw://b/class2/2999: segment");
    assert_int_equal(unlink(path_of_segment(e.segment)), 0);
    expect_failure(TW_CORRUPT, "is missing");
}

static void a_full_gpu_ends_the_epoch_but_not_the_loader(void **state)
{
    put_samples();
    uint32_t order[SAMPLES];
    tw_loader *loader = open_loader("tw://b/", TW_PATH_AUTO, TW_SHUFFLE_BLOCKS, BUDGET_BYTES);
    fake.out_of_memory = true;
    assert_fails(run_epoch(loader, 0, order), TW_NO_MEMORY, "cannot allocate GPU memory");
    fake.out_of_memory = false;
    assert_ok(run_epoch(loader, 0, order));
    tw_loader_close(loader);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        STORE_TEST(every_path_and_source_gives_the_same_epoch),
        STORE_TEST(auto_follows_where_the_bytes_are),
        STORE_TEST(memory_is_not_reused_while_a_stream_needs_it),
        STORE_TEST(epochs_can_be_abandoned_and_batches_kept),
        STORE_TEST(damage_names_the_key),
        STORE_TEST(a_full_gpu_ends_the_epoch_but_not_the_loader),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
