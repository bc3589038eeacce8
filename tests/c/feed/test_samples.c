/* Arrays, fields and saved states through the public API, on the stand-in for a GPU. */
#include "support.h"

#define SAMPLES 200
#define SAMPLE_BYTES 70002
#define HEADER "\x93NUMPY\1\0\x3a\0{'descr':'<u2','fortran_order':False,'shape':(3, 11667), }"
#define HEADER_BYTES (sizeof HEADER - 1)

static const tw_path paths[] = {TW_PATH_HOST, TW_PATH_MAPPED, TW_PATH_STAGED, TW_PATH_GDS};

static tw_loader *open_loader(const char *address, tw_path path, tw_loader_options options)
{
    tw_transfer_options transfer = {sizeof transfer, fx.folder,
                                    path == TW_PATH_HOST ? "cpu" : "cuda", path, 32 * MIB};
    options.struct_size = sizeof options;
    options.transfer = &transfer;
    options.batch_size = 9;
    tw_loader *loader = NULL;
    assert_ok(tw_loader_open(address, &options, &loader, &fx.error));
    return loader;
}

static const void *on_host(const tw_batch_view *view, const void *array, uint64_t size)
{
    return view->gpu < 0 ? array : fake_resolve((uintptr_t)array, size, false);
}

/* Takes up to `batches`, whose samples must be runs of `all`, and counts each in `seen`. */
static void take(tw_loader *loader, size_t batches, const char *all, uint8_t *seen)
{
    for (tw_batch *batch = NULL; batches-- > 0; tw_batch_release(batch)) {
        assert_ok(tw_loader_next(loader, NULL, -1, &batch, &fx.error));
        if (!batch) {
            return;
        }
        const tw_batch_view *view = tw_batch_get(batch);
        const int64_t shape[] = {view->count, 3, SAMPLE_BYTES / 6};
        assert_string_equal(view->dtype, "uint16");
        assert_int_equal(view->rank, 3);
        assert_memory_equal(view->shape, shape, sizeof shape);
        const char *data = on_host(view, view->data, view->bytes);
        const int64_t *index = on_host(view, view->index, view->count * sizeof *index);
        const int64_t *labels =
            view->labels ? on_host(view, view->labels, view->count * sizeof *index) : NULL;
        for (size_t i = 0; i < view->count; i++) {
            assert_true(
                !memcmp(data + i * SAMPLE_BYTES, all + index[i] * SAMPLE_BYTES, SAMPLE_BYTES));
            assert_true(!labels || labels[i] == 7 * index[i]);
            seen[index[i]]++;
        }
    }
}

/* One rank starts an epoch, and two finish it. */
static void check_epoch(const char *address, tw_loader_options options, const char *all)
{
    for (size_t i = 0; i < 2 * COUNT_OF(paths); i++) {
        uint8_t seen[SAMPLES] = {0};
        options.shuffle = i % 2 ? TW_SHUFFLE_BLOCKS : TW_SHUFFLE_EXACT;
        options.rank = options.world_size = 0;
        tw_loader *first = open_loader(address, paths[i / 2], options);
        assert_int_equal(tw_loader_samples(first), SAMPLES);
        tw_loader_start(first, 4);
        take(first, 6, all, seen);
        const char *state = NULL;
        assert_ok(tw_loader_save_state(first, 4, &state, &fx.error));
        for (options.world_size = 2; options.rank < 2; options.rank++) {
            tw_loader *next = open_loader(address, paths[i / 2], options);
            uint64_t epoch = 0;
            assert_fails(tw_loader_load_state(next, "[]", &epoch, &fx.error), TW_INVALID, "state");
            assert_ok(tw_loader_load_state(next, state, &epoch, &fx.error));
            tw_loader_start(next, epoch);
            take(next, SIZE_MAX, all, seen);
            tw_loader_close(next);
        }
        tw_loader_close(first);
        for (size_t sample = 0; sample < SAMPLES; sample++) {
            assert_int_equal(seen[sample], 1);
        }
    }
}

static void npy_files_with_labels_beside_them(void **state)
{
    char *all = seeded_bytes(1, (size_t)SAMPLES * SAMPLE_BYTES);
    char file[HEADER_BYTES + SAMPLE_BYTES] = HEADER;
    for (int i = 0; i < SAMPLES; i++) {
        memcpy(file + HEADER_BYTES, all + (size_t)i * SAMPLE_BYTES, SAMPLE_BYTES);
        assert_ok(tw_put(fx.writer, text("tw://b/%03d.npy", i), file, sizeof file, &fx.error));
        const char *label = text("%d\r\n", 7 * i);
        assert_ok(tw_put(fx.writer, text("tw://b/%03d.cls", i), label, strlen(label), &fx.error));
    }
    assert_ok(tw_commit(fx.writer, &fx.error));
    const char *const fields[] = {"npy", "cls", NULL};
    tw_arrays_options arrays = {.struct_size = sizeof arrays};
    check_epoch("tw://b/", (tw_loader_options){.fields = fields, .arrays = &arrays}, all);
    free(all);
}

static void records_of_an_object_that_spans_segments(void **state)
{
    const size_t size = (size_t)SAMPLES * SAMPLE_BYTES + 100;
    commit_seeded("tw://b/records", 2, size);
    char *all = seeded_bytes(2, size);
    tw_arrays_options arrays = {sizeof arrays, "uint16", (const int64_t[]){3, SAMPLE_BYTES / 6}, 2};
    check_epoch("tw://b/rec*", (tw_loader_options){.arrays = &arrays}, all);
    free(all);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        STORE_TEST(npy_files_with_labels_beside_them),
        STORE_TEST(records_of_an_object_that_spans_segments),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
