#include "support.h"

#include "base/io.h"
#include "gpu/gpu.h"
#include "store/read/list.h"
#include "store/segments.h"

#include <ftw.h>
#include <unistd.h>

fixture fx;

static long live_at_start;

void expect_status(tw_status got, tw_status wanted, const char *words, const char *file, int line)
{
    if (got != wanted ||
        (got != TW_OK && (fx.error.status != got || !strstr(fx.error.message, words)))) {
        print_error("status %d, wanted %d with \"%s\": %s\n", got, wanted, words,
                    got == TW_OK ? "" : fx.error.message);
        _fail(file, line);
        abort(); /* not reached; it tells static analysis so */
    }
}

const char *text(const char *format, ...)
{
    static _Thread_local char buffers[8][2048];
    static _Thread_local unsigned turn;
    char *result = buffers[turn++ % COUNT_OF(buffers)];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(result, sizeof buffers[0], format, arguments);
    va_end(arguments);
    return result;
}

void fixture_close_store(void)
{
    tw_writer_close(fx.writer);
    tw_store_close(fx.store);
    fx.writer = NULL;
    fx.store = NULL;
}

void fixture_reopen(void)
{
    fixture_close_store();
    tw_store_options options = {.struct_size = sizeof options, .create = true};
    tw_store *store = NULL;
    assert_ok(tw_store_open(fx.folder, &options, &store, &fx.error));
    store->segment_bytes = TEST_SEGMENT_BYTES;
    fx.store = store;
    assert_ok(tw_writer_open(fx.store, &fx.writer, &fx.error));
}

int fixture_open(void **state)
{
    /* In the build tree, as /tmp may be a file system with no page cache to leave. */
    char name[] = "scratch-XXXXXX";
    assert_non_null(mkdtemp(name));
    snprintf(fx.root, sizeof fx.root, "%s", name);
    snprintf(fx.folder, sizeof fx.folder, "%s/store", fx.root);
    fault = (faults){0};
    const gpu *g = NULL;
    assert_ok(gpu_open("cuda", &g, &fx.error));
    live_at_start = fake.live;
    fake = (fake_gpu){.live = live_at_start};
    setenv("TENSORWELL_GDS", "0", 1);
    fixture_reopen();
    return 0;
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *place)
{
    return remove(path);
}

int fixture_close(void **state)
{
    fixture_close_store();
    assert_int_equal(nftw(fx.root, remove_entry, 16, FTW_DEPTH | FTW_PHYS), 0);
    assert_int_equal(fake.live, live_at_start);
    return 0;
}

uint64_t next_random(uint64_t *state)
{
    return mix64(*state += 0x9e3779b97f4a7c15U);
}

char *seeded_bytes(uint64_t seed, size_t size)
{
    uint64_t *words = malloc(size + sizeof *words);
    seed = mix64(seed);
    for (size_t i = 0; i <= size / sizeof *words; i++) {
        words[i] = next_random(&seed);
    }
    return (char *)words;
}

void put_seeded(tw_writer *writer, const char *address, uint64_t seed, size_t size)
{
    char *data = seeded_bytes(seed, size);
    tw_status status = tw_put(writer, address, data, size, &fx.error);
    free(data);
    assert_ok(status);
}

void commit_seeded(const char *address, uint64_t seed, size_t size)
{
    put_seeded(fx.writer, address, seed, size);
    assert_ok(tw_commit(fx.writer, &fx.error));
}

tw_status read_object(const char *address, char **data, size_t *size)
{
    tw_transfer_options options = {.struct_size = sizeof options, .store = fx.folder};
    tw_transfer *transfer = NULL;
    tw_object *o = NULL;
    *data = NULL;
    *size = 0;
    assert_ok(tw_transfer_open(&options, &transfer, &fx.error));
    tw_status status = tw_object_open(transfer, address, &o, &fx.error);
    if (status == TW_OK) {
        *size = tw_object_size(o);
        *data = malloc(*size + 1);
        status = tw_read(o, &(tw_range){0, *size, *data}, 1, &fx.error);
    }
    tw_object_close(o);
    tw_transfer_close(transfer);
    return status;
}

void assert_seeded(const char *address, uint64_t seed, size_t size)
{
    char *data = NULL;
    size_t found = 0;
    assert_ok(read_object(address, &data, &found));
    assert_int_equal(found, size);
    char *wanted = seeded_bytes(seed, size);
    assert_true(data && memcmp(data, wanted, size) == 0);
    free(wanted);
    free(data);
}

void assert_absent(const char *address)
{
    char *data = NULL;
    size_t size = 0;
    assert_fails(read_object(address, &data, &size), TW_NOT_FOUND, "tw://");
    free(data);
}

static tw_status first_extent(void *context, const object *o, tw_error *error)
{
    slice extents = o->extents;
    assert_true(extent_next(&extents, context));
    return TW_OK;
}

extent extent_of(const char *address)
{
    url name;
    extent found = {0};
    assert_ok(url_parse(address, &name, &fx.error));
    assert_ok(list_at_once(fx.store, name, true, first_extent, &found, &fx.error));
    assert_int_not_equal(found.segment, 0);
    return found;
}

const char *path_of_segment(uint32_t id)
{
    char path[SEGMENT_PATH_BYTES];
    segment_path(id, path);
    return text("%s/%s", fx.folder, path);
}

void flip_bit(const char *path, uint64_t offset)
{
    int fd = open(path, O_RDWR);
    uint8_t byte = 0;
    assert_int_equal(io_read_all(fd, &byte, 1, offset), 0);
    byte ^= (uint8_t)(1U << offset % 8);
    assert_int_equal(io_write(fd, &byte, 1, offset), 0);
    close(fd);
}

static uint64_t visit_segments(bool evict, size_t *count)
{
    buffer ids = {0};
    uint64_t total = 0;
    assert_ok(store_segment_files(fx.store, &ids, &fx.error));
    *count = BUFFER_COUNT(ids, uint32_t);
    for (size_t i = 0; i < *count; i++) {
        int fd = open(path_of_segment(BUFFER_ITEMS(ids, uint32_t)[i]), O_RDONLY);
        total += (uint64_t)lseek(fd, 0, SEEK_END);
        if (evict) {
            posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
        }
        close(fd);
    }
    buffer_free(&ids);
    return total;
}

uint64_t segment_bytes_total(size_t *count)
{
    return visit_segments(false, count);
}

void evict_segments(void)
{
    size_t count = 0;
    visit_segments(true, &count);
}
