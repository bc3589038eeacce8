/* A format of the program's own, through the public API and Arrow's C data interface. A file holds
 * the number of its first row and its count of rows, and its rows are made up from those. */
#include "support.h"

#include "feed/order/permutation.h"

#include <tensorwell/arrow.h>

#define GROUP_ROWS 700
#define BATCH_ROWS 90
#define FILE_ROWS 1500
#define FILES 3

typedef struct made_stream {
    int64_t next;
    int64_t end;
} made_stream;

/* Row i has the label i, and a list of i % 3 copies of i. */
typedef struct made_batch {
    int64_t labels[BATCH_ROWS];
    int32_t offsets[BATCH_ROWS + 1];
    int64_t items[2 * BATCH_ROWS];
    const void *buffers[4][2];
    struct ArrowArray arrays[3];
    struct ArrowArray *children[3];
} made_batch;

static void release_schema(struct ArrowSchema *schema)
{
    schema->release = NULL;
}

static int get_schema(struct ArrowArrayStream *stream, struct ArrowSchema *schema)
{
    static struct ArrowSchema item = {"l", "item"};
    static struct ArrowSchema *items[] = {&item};
    static struct ArrowSchema label = {"l", "label"};
    static struct ArrowSchema list = {"+l", "list", .n_children = 1, .children = items};
    static struct ArrowSchema *both[] = {&label, &list};
    *schema =
        (struct ArrowSchema){"+s", .n_children = 2, .children = both, .release = release_schema};
    return 0;
}

static void release_array(struct ArrowArray *array)
{
    free(array->private_data);
    array->release = NULL;
}

static int get_next(struct ArrowArrayStream *stream, struct ArrowArray *array)
{
    made_stream *s = stream->private_data;
    made_batch *b = calloc(1, sizeof *b);
    int64_t count = MIN(s->end - s->next, BATCH_ROWS);
    for (int64_t i = 0; i < count; i++, s->next++) {
        b->labels[i] = b->items[b->offsets[i]] = b->items[b->offsets[i] + 1] = s->next;
        b->offsets[i + 1] = b->offsets[i] + (int32_t)(s->next % 3);
    }
    const void *values[] = {b->labels, b->offsets, b->items};
    for (size_t i = 0; i < 3; i++) {
        b->buffers[i][1] = values[i];
        b->arrays[i] = (struct ArrowArray){i < 2 ? count : b->offsets[count], .n_buffers = 2,
                                           .n_children = i == 1, b->buffers[i], &b->children[2]};
        b->children[i] = &b->arrays[i];
    }
    *array = (struct ArrowArray){count,       .n_buffers = 1,           2, b->buffers[3],
                                 b->children, .release = release_array, b};
    return 0;
}

static void release_stream(struct ArrowArrayStream *stream)
{
    free(stream->private_data);
    stream->release = NULL;
}

static tw_status read_group(void *context, const tw_group_read *read,
                            struct ArrowArrayStream *stream, tw_error *error)
{
    made_stream *s = malloc(sizeof *s);
    *s = (made_stream){(int64_t)(read->group.offset + read->first),
                       (int64_t)(read->group.offset + read->group.rows)};
    *stream = (struct ArrowArrayStream){get_schema, get_next, NULL, release_stream, s};
    return TW_OK;
}

static tw_status index_file(void *context, tw_file *file, tw_index *index, tw_error *error)
{
    uint64_t told[3]; /* the first row, the count, and the rows of a group */
    TRY(tw_file_read(file, &(tw_range){0, sizeof told, told}, 1, error));
    for (uint64_t at = 0; at < told[1]; at += told[2]) {
        TRY(tw_index_add_group(index, &(tw_row_group){MIN(told[2], told[1] - at), told[0] + at},
                               error));
    }
    struct ArrowSchema schema;
    get_schema(NULL, &schema);
    return tw_index_set_schema(index, &schema, (uint64_t[]){8 * told[1], 2000 * told[1]}, error);
}

static const tw_format made_up = {sizeof made_up, "made-up", "rows", 1, index_file, read_group};

static tw_source *open_source(uint64_t file_rows, uint64_t group_rows)
{
    for (uint64_t i = 0; i < FILES; i++) {
        uint64_t told[] = {i * file_rows, file_rows, group_rows};
        assert_ok(tw_put(fx.writer, text("tw://b/%d.rows", (int)i), told, sizeof told, &fx.error));
    }
    assert_ok(tw_commit(fx.writer, &fx.error));
    tw_source_options options = {sizeof options, fx.folder, .cache_dir = fx.root,
                                 .formats = (const tw_format *const[]){&made_up, NULL}};
    tw_source *source = NULL;
    assert_ok(tw_source_open("tw://b/", &options, &source, &fx.error));
    assert_int_equal(tw_source_get(source)->samples, FILES * file_rows);
    return source;
}

static const int64_t *on_host(const tw_batch_view *view, const void *array, int64_t count)
{
    return view->gpu < 0 ? array : fake_resolve((uintptr_t)array, (uint64_t)count * 8, false);
}

/* Returns the greatest sample. */
static int64_t take(tw_source *source, const char *device, uint64_t epoch, uint64_t batches,
                    uint8_t *seen)
{
    tw_transfer_options transfer = {sizeof transfer, .device = device,
                                    .memory_budget_bytes = 16 * MIB};
    tw_loader_options options = {sizeof options, &transfer, 50, .source = source};
    tw_loader *loader = NULL;
    assert_ok(tw_loader_open(NULL, &options, &loader, &fx.error));
    tw_loader_start(loader, epoch);
    int64_t greatest = 0;
    for (tw_batch *batch = NULL; batches-- > 0; tw_batch_release(batch)) {
        assert_ok(tw_loader_next(loader, NULL, -1, &batch, &fx.error));
        const tw_batch_view *view = tw_batch_get(batch);
        const tw_column *list = tw_batch_column(batch, 1);
        assert_true(list->kind == TW_KIND_LIST && !tw_batch_column(batch, 2));
        const int64_t *index = on_host(view, view->index, view->count);
        const int64_t *offsets = on_host(view, list->offsets, view->count + 1);
        const int64_t *items = on_host(view, list->data, list->shape[0]);
        assert_memory_equal(index, on_host(view, view->labels, view->count), view->count * 8UL);
        for (size_t i = 0; i < view->count; i++) {
            assert_int_equal(offsets[i + 1] - offsets[i], index[i] % 3);
            assert_true(index[i] % 3 == 0 || items[offsets[i + 1] - 1] == index[i]);
            assert_true(!seen || seen[index[i]]++ == 0);
            greatest = MAX(greatest, index[i]);
        }
    }
    tw_loader_close(loader);
    return greatest;
}

static void a_programs_own_format_reaches_the_cpu_and_the_gpu(void **state)
{
    tw_source *source = open_source(FILE_ROWS, GROUP_ROWS);
    take(source, "cpu", 0, FILES * FILE_ROWS / 50, (uint8_t[FILES * FILE_ROWS]){0});
    take(source, "cuda", 1, FILES * FILE_ROWS / 50, (uint8_t[FILES * FILE_ROWS]){0});
    tw_source_close(source);
    assert_fails(tw_source_open("tw://b/", &(tw_source_options){0, fx.folder, "parquet"}, &source,
                                &fx.error),
                 TW_UNSUPPORTED, "pyarrow");
}

static void samples_past_32_bits(void **state)
{
    tw_source *source = open_source(40000000000, 100000000);
    tw_source *late = NULL;
    assert_ok(tw_source_select(source, (uint64_t[]){5000000001}, 1, &late, &fx.error));
    char key[TW_KEY_BYTES];
    assert_ok(tw_source_key(late, 0, key, &fx.error));
    assert_string_equal(key, "0.rows#5000000001");
    tw_source_close(late);
    int64_t greatest = 0;
    for (uint64_t epoch = 0; epoch < 4; epoch++) {
        int64_t found = take(source, "cpu", epoch, 3, NULL);
        greatest = MAX(greatest, found);
    }
    assert_true(greatest > UINT32_MAX);
    tw_source *parts[2];
    assert_ok(tw_source_split(source, (double[]){0.5, 0.5}, 2, 0, parts, &fx.error));
    tw_reader *reader = NULL;
    const tw_value *values = NULL;
    assert_ok(tw_reader_open(parts[1], NULL, NULL, &reader, &fx.error));
    assert_ok(tw_reader_read(reader, (uint64_t[]){50000000000}, 1, &values, &fx.error));
    assert_in_range(*(const int64_t *)values->data, 100000000000 - 64, 100000000000 + 64);
    tw_source_close(source);
    tw_source_close(parts[0]);
    tw_source_close(parts[1]);
    tw_reader_close(reader);

    permutation p;
    permutation_init(&p, 5000000000, 1);
    unsigned high = 0;
    for (uint64_t i = 0; i < 10000; i++) {
        assert_true(permutation_at(&p, i) < p.size &&
                    permutation_at(&p, i) != permutation_at(&p, i + 1));
        high += permutation_at(&p, i) >= 4000000000;
    }
    assert_in_range(high, 1800, 2200);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        STORE_TEST(a_programs_own_format_reaches_the_cpu_and_the_gpu),
        STORE_TEST(samples_past_32_bits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
