/* A Parquet file's footer, and a saved manifest. */
#include "fuzz.h"

#include "../../python/native/footer.h"
#include "base/io.h"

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

/* The input is pairs of a place and a byte, which spoil the body of a sound manifest. */
void fuzz_manifest(slice input)
{
    static buffer sound;
    fuzz_blinds_checksums = true;
    tw_source_options options = {sizeof options, .dtype = "uint16", .manifest = "manifest",
                                 .cache_dir = "/dev/null"};
    tw_source *source = NULL;
    if (sound.size == 0) {
        put("a.bin", (slice){(char[FILE_BYTES]){0}, FILE_BYTES});
        REQUIRE(tw_source_open("a.bin", &options, &source, NULL) == TW_OK);
        REQUIRE(io_read_file(AT_FDCWD, "manifest", &sound) == 0);
        tw_source_close(source);
    }
    buffer spoiled = {0};
    buffer_add(&spoiled, buffer_slice(&sound));
    for (size_t i = 0; i + 1 < input.size; i += 2) {
        spoiled.data[spoiled.size - 1 - (uint8_t)input.data[i]] = input.data[i + 1];
    }
    put("manifest", buffer_slice(&spoiled));
    buffer_free(&spoiled);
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
