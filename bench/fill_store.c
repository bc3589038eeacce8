/* Puts many small objects in tw://bench/, without the files that an import would need.
 *
 * usage: fill_store STORE COUNT [FIRST]
 *
 * With FIRST, it leaves out so many of the COUNT objects, which an earlier run has put.
 *
 * The keys end in 32 random hex digits, which is the worst case for the loader's memory. */
#include <tensorwell/tensorwell.h>

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define COMMIT_OBJECTS 100000
#define FOLDER_OBJECTS 10000

static tw_status fill(tw_writer *writer, uint64_t first, uint64_t count, tw_error *error)
{
    tw_status status = TW_OK;
    for (uint64_t i = first; status == TW_OK && i < count; i++) {
        uint64_t data[2] = {i * 0x9e3779b97f4a7c15U, i * 0xbf58476d1ce4e5b9U};
        char url[96];
        snprintf(url, sizeof url, "tw://bench/class%04" PRIu64 "/%016" PRIx64 "%016" PRIx64 ".jpg",
                 i / FOLDER_OBJECTS, data[0], data[1]);
        status = tw_put(writer, url, data, sizeof data, error);
        if (status == TW_OK && ((i + 1) % COMMIT_OBJECTS == 0 || i + 1 == count)) {
            status = tw_commit(writer, error);
        }
    }
    return status;
}

int main(int argc, char **argv)
{
    if (argc != 3 && argc != 4) {
        return 2;
    }
    tw_store_options options = {.struct_size = sizeof options, .create = true};
    tw_store *store = NULL;
    tw_writer *writer = NULL;
    tw_error error;
    uint64_t first = argc == 4 ? strtoull(argv[3], NULL, 10) : 0;
    bool failed = tw_store_open(argv[1], &options, &store, &error) != TW_OK ||
                  tw_writer_open(store, &writer, &error) != TW_OK ||
                  fill(writer, first, strtoull(argv[2], NULL, 10), &error) != TW_OK;
    if (failed) {
        fprintf(stderr, "fill_store: %s\n", error.message);
    }
    tw_writer_close(writer);
    tw_store_close(store);
    return failed;
}
