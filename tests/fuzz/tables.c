/* A Parquet file's footer, and the saved manifests of a scan and of a loader's objects. */
#include "fuzz.h"

#include "../../python/native/footer.h"
#include "base/crc32c.h"
#include "base/decompress.h"
#include "base/io.h"
#include "source/manifest.h"

#define FILE_BYTES 3000

void fuzz_parquet(slice input)
{
    column_chunk chunks[4] = {0};
    if (footer_read(input.data, input.size, 2, 2, chunks)) {
        REQUIRE(chunks[3].rows >= 0 && chunks[3].stored_bytes >= 0);
    }
    page_header_bytes(input.data, input.size);
}

static void put(const char *path, slice data)
{
    int fd = -1;
    REQUIRE(io_open(AT_FDCWD, path, O_WRONLY | O_CREAT | O_TRUNC, &fd) == 0);
    REQUIRE(io_write(fd, data.data, data.size, 0) == 0);
    io_close(&fd);
}

/* A manifest's notes may hold the state of a gzip stream. */
static void restore_gzip(slice input)
{
    decompressor *d = NULL;
    REQUIRE(decompressor_open(&gzip_codec, &d, NULL) == TW_OK);
    if (decompressor_restore(d, input, NULL) == TW_OK) {
        char out[FILE_BYTES];
        decompressor_run(d, &input, out, sizeof out, &(size_t){0}, NULL);
    }
    decompressor_close(d);
}

/* The input is pairs of a place and a byte, which spoil the body of a sound manifest of one page.
 * The checksums are made right, since blind ones would pass the holes of a new copy as well. */
static void put_spoiled(const char *path, const buffer *sound, slice input)
{
    buffer spoiled = {0};
    buffer_add(&spoiled, buffer_slice(sound));
    manifest_header *h = (manifest_header *)(void *)spoiled.data;
    char *body = spoiled.data + MANIFEST_BODY_START;
    for (size_t i = 0; i + 1 < input.size; i += 2) {
        body[h->body_bytes - 1 - (uint8_t)input.data[i] % h->body_bytes] = input.data[i + 1];
    }
    uint32_t sum = crc32c(body, h->body_bytes);
    memcpy(body + h->body_bytes, &sum, sizeof sum);
    h->sums_crc = crc32c(&sum, sizeof sum);
    h->crc = crc32c(h, offsetof(manifest_header, crc));
    put(path, buffer_slice(&spoiled));
    buffer_free(&spoiled);
}

void fuzz_manifest(slice input)
{
    static buffer sound;
    restore_gzip(input);
    tw_source_options options = {sizeof options, .dtype = "uint16", .manifest = "manifest",
                                 .cache_dir = "/dev/null"};
    tw_source *source = NULL;
    if (sound.size == 0) {
        put("a.bin", (slice){(char[FILE_BYTES]){0}, FILE_BYTES});
        REQUIRE(tw_source_open("a.bin", &options, &source, NULL) == TW_OK);
        REQUIRE(io_read_file(AT_FDCWD, "manifest", &sound) == 0);
        tw_source_close(source);
    }
    put_spoiled("manifest", &sound, input);
    tw_reader *reader = NULL;
    const tw_value *values = NULL;
    if (tw_source_open("a.bin", &options, &source, NULL) == TW_OK &&
        tw_reader_open(source, NULL, NULL, &reader, NULL) == TW_OK) {
        uint64_t last = tw_source_get(source)->samples - 1;
        tw_reader_read(reader, &last, 1, &values, NULL);
        tw_source_key(source, last, (char[TW_KEY_BYTES]){0}, NULL);
    }
    tw_reader_close(reader);
    tw_source_close(source);
}

static void put_objects(void)
{
    tw_writer *writer = NULL;
    REQUIRE(tw_writer_open(fuzz_store(), &writer, NULL) == TW_OK);
    REQUIRE(tw_put(writer, "tw://set/a/1.x", "one", 3, NULL) == TW_OK);
    REQUIRE(tw_put(writer, "tw://set/b/2.x", "two", 3, NULL) == TW_OK);
    REQUIRE(tw_commit(writer, NULL) == TW_OK);
    tw_writer_close(writer);
}

static void read_objects(const tw_loader_options *options)
{
    static char room[FILE_BYTES];
    tw_dataset *d = NULL;
    if (tw_dataset_open("tw://set/", options, NULL, 0, &d, NULL) != TW_OK) {
        return;
    }
    for (uint64_t i = 0; i < MIN(tw_dataset_samples(d), 4); i++) {
        int64_t label = -1;
        if (tw_dataset_size(d, i, 0) <= sizeof room &&
            tw_dataset_read(d, &i, 1, (void *[]){room}, &label, NULL) == TW_OK && label >= 0) {
            tw_dataset_class(d, (uint32_t)label);
        }
        tw_dataset_key(d, i, (char[TW_KEY_BYTES]){0}, NULL);
    }
    tw_dataset_close(d);
}

/* The first byte says whether the samples have fields. */
void fuzz_objects(slice input)
{
    static buffer sound[2];
    static const char *const fields[] = {"x", NULL};
    bool has_fields = input.size > 0 && input.data[0] & 1;
    tw_transfer_options transfer = {sizeof transfer, "store"};
    tw_loader_options options = {sizeof options, &transfer, .fields = has_fields ? fields : NULL,
                                 .cache_dir = "/dev/null", .manifest = "objects"};
    if (sound[0].size + sound[1].size == 0) {
        put_objects();
    }
    if (sound[has_fields].size == 0) {
        io_unlink(AT_FDCWD, "objects");
        read_objects(&options);
        REQUIRE(io_read_file(AT_FDCWD, "objects", &sound[has_fields]) == 0);
    }
    put_spoiled("objects", &sound[has_fields], slice_from(input, input.size > 0));
    read_objects(&options);
}
