/* Puts many small objects in tw://bench/, without the files that an import would need.
 *
 * usage: fill_store STORE COUNT [FIRST [BYTES]]
 *
 * With FIRST, it leaves out so many of the COUNT objects, which an earlier run has put.
 *
 * Objects have 16 bytes, and their keys end in 32 random hex digits, which is the worst case for
 * the loader's memory. With BYTES, they have that size, and come in key order as an import's do. */
#include <tensorwell/tensorwell.h>

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define COMMIT_OBJECTS 100000
#define FOLDER_OBJECTS 10000
#define OBJECT_MAX_BYTES (1 << 20)

static tw_status fill(tw_writer *writer, uint64_t first, uint64_t count, size_t bytes,
                      tw_error *error)
{
    static uint64_t data[OBJECT_MAX_BYTES / sizeof(uint64_t)];
    tw_status status = TW_OK;
    for (uint64_t i = first; status == TW_OK && i < count; i++) {
        data[0] = bytes ? i : i * 0x9e3779b97f4a7c15U;
        data[1] = i * 0xbf58476d1ce4e5b9U;
        char url[96];
        snprintf(url, sizeof url, "tw://bench/class%04" PRIu64 "/%016" PRIx64 "%016" PRIx64 ".jpg",
                 i / FOLDER_OBJECTS, data[0], data[1]);
        status = tw_put(writer, url, data, bytes ? bytes : 2 * sizeof *data, error);
        if (status == TW_OK && ((i + 1) % COMMIT_OBJECTS == 0 || i + 1 == count)) {
            status = tw_commit(writer, error);
        }
    }
    return status;
}

int main(int argc, char **argv)
{
    size_t bytes = argc > 4 ? strtoull(argv[4], NULL, 10) : 0;
    if (argc < 3 || argc > 5 || bytes > OBJECT_MAX_BYTES) {
        return 2;
    }
    tw_store_options options = {.struct_size = sizeof options, .create = true};
    tw_store *store = NULL;
    tw_writer *writer = NULL;
    tw_error error;
    uint64_t first = argc > 3 ? strtoull(argv[3], NULL, 10) : 0;
    bool failed = tw_store_open(argv[1], &options, &store, &error) != TW_OK ||
                  tw_writer_open(store, &writer, &error) != TW_OK ||
                  fill(writer, first, strtoull(argv[2], NULL, 10), bytes, &error) != TW_OK;
    if (failed) {
        fprintf(stderr, "fill_store: %s\n", error.message);
    }
    tw_writer_close(writer);
    tw_store_close(store);
    return failed;
}
