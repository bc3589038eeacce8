/* Rows of tokens and mixes: their arithmetic, and their way to the stand-in for a GPU. */
#include "support.h"

#include "base/dtype.h"
#include "feed/order/schedule.h"
#include "feed/order/share.h"

#include <ctype.h>

#define RANKS_MAX 9
#define PLACES 4096

/* Ranks read at their own speeds, and change again and again. */
static void each_place_is_given_out_once(void **state)
{
    for (uint64_t seed = 0; seed < 300; seed++) {
        uint64_t random = seed;
        bool seen[PLACES] = {0};
        share now = {1 + next_random(&random) % 60, seed % 2, true, 2};
        for (int change = 0; change < 6; change++) {
            uint64_t taken[RANKS_MAX];
            for (uint32_t rank = 0; rank < now.world_size; rank++) {
                taken[rank] = next_random(&random) % 25;
                for (uint64_t position = 0; position < taken[rank]; position++) {
                    uint64_t place = share_place(&now, rank, position);
                    assert_true(place < PLACES && !seen[place]);
                    seen[place] = true;
                }
            }
            share next;
            uint32_t ranks = change == 5 ? 1 : 1 + (uint32_t)(next_random(&random) % RANKS_MAX);
            assert_ok(share_after(&now, taken, ranks, &next, &fx.error));
            share_free(&now);
            now = next;
        }
        for (uint64_t place = 0, position = 0; place < PLACES; place++) {
            assert_true(seen[place] || share_place(&now, 0, position++) == place);
        }
        share_free(&now);
    }
}

static void the_schedule_keeps_its_shares_and_can_be_computed_directly(void **state)
{
    const double shares[] = {0.5, 0, 0.25, 0.125, 0.124, 0.001};
    double periods[COUNT_OF(shares)];
    uint64_t counts[COUNT_OF(shares)] = {0};
    for (size_t i = 0; i < COUNT_OF(shares); i++) {
        periods[i] = shares[i] > 0 ? 1 / shares[i] : 0;
    }
    for (uint64_t turns = 0; turns < 5000; turns++) {
        uint64_t direct[COUNT_OF(shares)];
        schedule_count(periods, COUNT_OF(shares), turns, direct);
        assert_memory_equal(direct, counts, sizeof counts);
        for (size_t i = 0; i < COUNT_OF(shares); i++) {
            assert_float_equal((float)counts[i], (float)(shares[i] * (double)turns), 1.25F);
        }
        counts[schedule_next(periods, counts, COUNT_OF(shares))]++;
    }
}

/* ---- Loaders ---- */

/* A text's ids are its bytes, some made wide, and only letters are learned. */
static tw_status tokenize(void *context, tw_kind kind, const tw_value *texts, size_t count,
                          tw_tokenized *results, tw_error *error)
{
    for (const tw_value *t = texts; t < texts + count; t++) {
        uint32_t ids[256];
        uint8_t mask[256];
        for (size_t i = 0; i < t->size; i++) {
            uint8_t byte = ((const uint8_t *)t->data)[i];
            ids[i] = byte + (t->size % 2 ? 70000U : 0);
            mask[i] = isalpha(byte) != 0;
        }
        TRY(tw_tokenized_add(results, ids, mask, t->size, error));
    }
    return TW_OK;
}

static void put_sources(void)
{
    for (uint64_t i = 0; i < 40; i++) {
        put_seeded(fx.writer, text("tw://b/ids/%02d.bin", (int)i), i, 2 * (1 + mix64(i) % 90000));
    }
    for (int file = 0; file < 2; file++) {
        buffer lines = {0};
        for (int i = 0; i < 300; i++) {
            buffer_printf(&lines, "{\"text\": \"line %*d of it\", \"n\": %d}\n", i % 90, i, file);
        }
        assert_ok(tw_put(fx.writer, text("tw://b/text%d/0.jsonl", file), lines.data, lines.size,
                         &fx.error));
        buffer_free(&lines);
    }
    assert_ok(tw_commit(fx.writer, &fx.error));
}

/* Without `tokens`, it mixes samples. */
static tw_loader *open_mix(const char *device, const tw_tokens_options *tokens, uint32_t world_size)
{
    const char *urls[] = {tokens ? "tw://b/ids/" : "tw://b/text0/", "tw://b/text1/"};
    tw_mix_source parts[2];
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        bool has_ids = tokens && i == 0;
        tw_source_options scan = {sizeof scan, fx.folder, has_ids ? "tokens" : NULL,
                                  .dtype = has_ids ? "uint16" : NULL, .cache_dir = fx.root};
        parts[i] = (tw_mix_source){sizeof *parts, urls[i], .weight = 2.0 - (double)i};
        assert_ok(tw_source_open(urls[i], &scan, &parts[i].source, &fx.error));
    }
    tw_transfer_options transfer = {sizeof transfer, fx.folder, device};
    tw_loader_options options = {
        sizeof options,   &transfer,
        .batch_size = 11, .world_size = world_size,
        .tokens = tokens, .mix = (const tw_mix_source *const[]){parts, parts + 1, NULL}};
    tw_loader *loader = NULL;
    assert_ok(tw_loader_open(NULL, &options, &loader, &fx.error));
    tw_source_close(parts[0].source);
    tw_source_close(parts[1].source);
    tw_loader_start(loader, 0);
    return loader;
}

static void assert_same_array(const void *on_gpu, const void *on_host, uint64_t size)
{
    assert_memory_equal(fake_resolve((uintptr_t)on_gpu, size, false), on_host, size);
}

static void assert_same_batch(const tw_batch *ours, const tw_batch *theirs)
{
    const tw_batch_view *view = tw_batch_get(theirs);
    assert_same_array(tw_batch_get(ours)->index, view->index, view->count * sizeof(int64_t));
    assert_same_array(tw_batch_get(ours)->sources, view->sources, view->count * sizeof(int64_t));
    const tw_column *c = NULL;
    for (uint32_t i = 0; (c = tw_batch_column(theirs, i)); i++) {
        assert_memory_equal(tw_batch_column(ours, i)->shape, c->shape, sizeof c->shape);
        if (c->data) {
            uint64_t size = (uint64_t)(c->shape[0] * c->strides[0]) * dtype_named(c->dtype)->bytes;
            assert_same_array(tw_batch_column(ours, i)->data, c->data, size);
        }
    }
}

static void a_gpu_gets_what_the_host_gets(void **state)
{
    put_sources();
    for (unsigned pack = 0; pack <= TW_PACK_NONE + 1; pack++) {
        tw_tokens_options tokens = {sizeof tokens, 301, (tw_pack)pack, .tokenize = tokenize};
        const tw_tokens_options *decoder = pack <= TW_PACK_NONE ? &tokens : NULL;
        tw_loader *loaders[] = {open_mix("cuda", decoder, 1), open_mix("cpu", decoder, 1)};
        for (int step = 0; step < 50; step++) {
            tw_batch *batches[2];
            assert_ok(tw_loader_next(loaders[0], NULL, -1, &batches[0], &fx.error));
            assert_ok(tw_loader_next(loaders[1], NULL, -1, &batches[1], &fx.error));
            assert_same_batch(batches[0], batches[1]);
            tw_batch_release(batches[0]);
            tw_batch_release(batches[1]);
        }
        tw_loader_close(loaders[0]);
        tw_loader_close(loaders[1]);
    }
}

static void take_batches(tw_loader *loader, int count)
{
    for (tw_batch *batch = NULL; count > 0; count--) {
        assert_ok(tw_loader_next(loader, NULL, -1, &batch, &fx.error));
        tw_batch_release(batch);
    }
}

/* Each number of a state in turn is replaced. The loader refuses that, or goes on from it. */
static void a_damaged_state_does_no_harm(void **state)
{
    const char *const numbers[] = {"0", "-1", "3", "999", "1099511627776", "9223372036854775807"};
    put_sources();
    for (unsigned pack = 0; pack <= TW_PACK_NONE; pack++) {
        tw_tokens_options tokens = {sizeof tokens, 301, (tw_pack)pack, .tokenize = tokenize};
        const tw_tokens_options *decoder = pack < TW_PACK_NONE ? &tokens : NULL;
        tw_loader *saver = open_mix("cpu", decoder, 1);
        tw_loader *loader = open_mix("cpu", decoder, 2);
        const char *saved = NULL;
        take_batches(saver, 3);
        assert_ok(tw_loader_save_state(saver, 0, &saved, &fx.error));
        for (const char *at = saved + 1; *at; at++) {
            for (size_t i = 0; isdigit(*at) && strchr(" [", at[-1]) && i < COUNT_OF(numbers); i++) {
                buffer damaged = {0};
                uint64_t epoch = 0;
                buffer_printf(&damaged, "%.*s%s%s", (int)(at - saved), saved, numbers[i],
                              at + strspn(at, "0123456789."));
                if (tw_loader_load_state(loader, buffer_text(&damaged), &epoch, NULL) == TW_OK) {
                    tw_loader_start(loader, epoch);
                    take_batches(loader, 2);
                }
                buffer_free(&damaged);
            }
        }
        tw_loader_close(saver);
        tw_loader_close(loader);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_place_is_given_out_once),
        cmocka_unit_test(the_schedule_keeps_its_shares_and_can_be_computed_directly),
        STORE_TEST(a_gpu_gets_what_the_host_gets),
        STORE_TEST(a_damaged_state_does_no_harm),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
