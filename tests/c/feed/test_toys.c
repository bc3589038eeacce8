/* A format and a decoder that the library does not know, each in one file, through the public API.
 * The linker puts the lists below in place of those in feed/kinds.c. */
#include "support.h"

#include "feed/decoders/decoder.h"

#define FILE_SAMPLES 150
#define SAMPLES 600
#define EPOCH 3

extern const format_ops toy_format, objects_format;
extern const decoder_ops toy_decoder;

/* NOLINTBEGIN(bugprone-reserved-identifier) */
const format_ops *const __wrap_formats[] = {&toy_format, &objects_format, NULL};
const decoder_ops *__wrap_decoders[] = {NULL, NULL};
/* NOLINTEND(bugprone-reserved-identifier) */

static struct {
    const char *device;
    tw_shuffle shuffle;
    bool in_records; /* else each sample is an object */
    uint8_t seen[SAMPLES];
    uint64_t skipped;
    uint64_t in_key_order; /* samples that came right after their neighbour */
} trial;

/* Together they take several shuffle buffers of the smallest memory budget. */
static uint32_t size_of(uint64_t sample)
{
    return sample % 50 == 7 ? 0 : 1 + (uint32_t)(mix64(sample) % 40000);
}

static const char *key_of(uint64_t sample, bool in_records)
{
    int file = (int)(sample / FILE_SAMPLES);
    return in_records ? text("class%d/all.rec", file) : text("class%d/%03d", file, (int)sample);
}

static void put_samples(void)
{
    buffer file = {0};
    for (uint64_t i = 0; i < SAMPLES; i++) {
        uint32_t size = size_of(i);
        char *bytes = seeded_bytes(i, size);
        buffer_append(&file, &size, sizeof size);
        buffer_append(&file, bytes, size);
        free(bytes);
        put_seeded(fx.writer, text("tw://objects/%s", key_of(i, false)), i, size);
        if ((i + 1) % FILE_SAMPLES == 0) {
            const char *address = text("tw://records/%s", key_of(i, true));
            assert_ok(tw_put(fx.writer, address, file.data, file.size, &fx.error));
            buffer_clear(&file);
        }
    }
    buffer_free(&file);
    assert_ok(tw_commit(fx.writer, &fx.error));
}

static const void *on_host(const tw_batch_view *view, const void *array, uint64_t size)
{
    return view->gpu < 0 ? array : fake_resolve((uintptr_t)array, size, false);
}

static void check_sample(const tw_batch_view *view, uint64_t sample, const char *data, int64_t size)
{
    char *bytes = seeded_bytes(sample, size_of(sample));
    int32_t histogram[256] = {0};
    if (__wrap_decoders[0]) {
        for (size_t at = 0; at < size_of(sample); at++) {
            histogram[(uint8_t)bytes[at]]++;
        }
        assert_string_equal(view->dtype, "int32");
        assert_true(view->rank == 2 && view->shape[0] == view->count && view->shape[1] == 256);
        assert_int_equal(size, sizeof histogram);
        assert_memory_equal(data, histogram, sizeof histogram);
    } else {
        assert_int_equal(size, size_of(sample));
        assert_true(memcmp(data, bytes, size_of(sample)) == 0);
    }
    free(bytes);
}

static void check_batch(const tw_batch *batch)
{
    const tw_batch_view *view = tw_batch_get(batch);
    const char *data = on_host(view, view->data, view->bytes);
    const int64_t *offsets = on_host(view, view->offsets, (view->count + 1) * sizeof(int64_t));
    const int64_t *index = on_host(view, view->index, view->count * sizeof(int64_t));
    const int64_t *label = on_host(view, view->labels, view->count * sizeof(int64_t));
    for (uint32_t i = 0; i < view->count; i++) {
        uint64_t sample = (uint64_t)index[i];
        char key[TW_KEY_BYTES];
        assert_ok(tw_batch_key(batch, i, key, &fx.error));
        assert_string_equal(key, key_of(sample, trial.in_records));
        assert_int_equal(label[i], sample / FILE_SAMPLES);
        check_sample(view, sample, data + offsets[i], offsets[i + 1] - offsets[i]);
        trial.seen[sample]++;
        trial.in_key_order += i > 0 && index[i] == index[i - 1] + 1;
    }
    assert_true(view->skipped == 0 || strstr(view->skipped_reasons, "the sample is empty"));
    trial.skipped += view->skipped;
}

/* Each rank loads `state` unless it is NULL, and takes up to `batches`. Returns the new state. */
static char *run_ranks(uint32_t world_size, const char *state, size_t batches)
{
    char *reached = NULL;
    for (uint32_t rank = 0; rank < world_size; rank++) {
        tw_transfer_options transfer = {sizeof transfer, fx.folder, trial.device,
                                        .memory_budget_bytes = 16 * MIB};
        tw_loader_options options = {sizeof options,   &transfer,
                                     .batch_size = 10, .shuffle = trial.shuffle,
                                     .rank = rank,     .world_size = world_size};
        const char *address = trial.in_records ? "tw://records/" : "tw://objects/";
        tw_loader *loader = NULL;
        assert_ok(tw_loader_open(address, &options, &loader, &fx.error));
        assert_int_equal(tw_loader_samples(loader), SAMPLES);
        uint64_t epoch = EPOCH;
        if (state) {
            assert_ok(tw_loader_load_state(loader, state, &epoch, &fx.error));
        }
        tw_loader_start(loader, epoch);
        for (size_t i = 0; i < batches; i++) {
            tw_batch *batch = NULL;
            assert_ok(tw_loader_next(loader, NULL, -1, &batch, &fx.error));
            if (!batch) {
                break;
            }
            check_batch(batch);
            tw_batch_release(batch);
        }
        const char *saved = NULL;
        assert_ok(tw_loader_save_state(loader, epoch, &saved, &fx.error));
        reached = reached ? reached : strdup(saved);
        assert_string_equal(saved, reached);
        tw_loader_close(loader);
    }
    return reached;
}

/* Two ranks start an epoch, and three finish it. */
static void check_epochs(bool in_records, const decoder_ops *chosen)
{
    put_samples();
    __wrap_decoders[0] = chosen;
    for (int i = 0; i < 4; i++) {
        memset(&trial, 0, sizeof trial);
        trial.device = i / 2 ? "cuda" : "cpu";
        trial.shuffle = i % 2 ? TW_SHUFFLE_BLOCKS : TW_SHUFFLE_EXACT;
        trial.in_records = in_records;
        char *state = run_ranks(2, NULL, 9);
        free(run_ranks(3, state, SIZE_MAX));
        free(state);
        for (size_t sample = 0; sample < SAMPLES; sample++) {
            assert_int_equal(trial.seen[sample], !chosen || size_of(sample) > 0);
        }
        assert_int_equal(trial.skipped, chosen ? SAMPLES / 50 : 0);
        assert_true(trial.in_key_order < SAMPLES / 10);
    }
}

static void a_new_format_shuffles_and_resumes(void **state)
{
    check_epochs(true, NULL);
}

static void a_new_decoder_shuffles_and_resumes(void **state)
{
    check_epochs(false, &toy_decoder);
}

static void a_new_decoder_takes_a_new_format(void **state)
{
    check_epochs(true, &toy_decoder);
}

static void a_new_format_refuses_bad_files(void **state)
{
    assert_ok(tw_put(fx.writer, "tw://short/a.rec", "\5\0\0\0abc", 7, &fx.error));
    assert_ok(tw_put(fx.writer, "tw://empty/a.rec", "", 0, &fx.error));
    assert_ok(tw_commit(fx.writer, &fx.error));
    tw_transfer_options transfer = {sizeof transfer, fx.folder};
    tw_loader_options options = {sizeof options, &transfer};
    tw_loader *loader = NULL;
    assert_fails(tw_loader_open("tw://short/", &options, &loader, &fx.error), TW_CORRUPT,
                 "tw://short/a.rec: the last record is cut short");
    assert_fails(tw_loader_open("tw://empty/", &options, &loader, &fx.error), TW_INVALID,
                 "hold 0 samples");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        STORE_TEST(a_new_format_shuffles_and_resumes),
        STORE_TEST(a_new_decoder_shuffles_and_resumes),
        STORE_TEST(a_new_decoder_takes_a_new_format),
        STORE_TEST(a_new_format_refuses_bad_files),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
