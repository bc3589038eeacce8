/* Puts a few objects in a store, and streams them back as shuffled batches.
 *
 *     cc feed.c $(pkg-config --cflags --libs tensorwell) -o feed && ./feed ./store cpu
 */
#include <tensorwell/tensorwell.h>

#include <stdio.h>

static tw_status put_samples(const char *folder, tw_error *error)
{
    tw_store_options options = {.struct_size = sizeof options, .create = true};
    tw_store *store = NULL;
    tw_writer *writer = NULL;
    tw_status status = tw_store_open(folder, &options, &store, error);
    if (status == TW_OK) {
        status = tw_writer_open(store, &writer, error);
    }
    for (int i = 0; status == TW_OK && i < 10; i++) {
        char url[64];
        snprintf(url, sizeof url, "tw://numbers/%s/%d", i % 2 ? "odd" : "even", i);
        status = tw_put(writer, url, &i, sizeof i, error);
    }
    if (status == TW_OK) {
        status = tw_commit(writer, error);
    }
    tw_writer_close(writer);
    tw_store_close(store);
    return status;
}

static tw_status stream_epoch(const char *folder, const char *device, tw_error *error)
{
    tw_transfer_options transfer = {
        .struct_size = sizeof transfer, .store = folder, .device = device};
    tw_loader_options options = {
        .struct_size = sizeof options, .transfer = &transfer, .batch_size = 4};
    tw_loader *loader = NULL;
    tw_status status = tw_loader_open("tw://numbers/", &options, &loader, error);
    if (status != TW_OK) {
        return status;
    }
    tw_loader_start(loader, 0);
    tw_batch *batch = NULL;
    while ((status = tw_loader_next(loader, NULL, -1, &batch, error)) == TW_OK && batch) {
        const tw_batch_view *view = tw_batch_get(batch);
        printf("%u samples, %llu bytes at %p\n", view->count, (unsigned long long)view->bytes,
               (void *)view->data);
        tw_batch_release(batch);
    }
    tw_loader_close(loader);
    return status;
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        fputs("usage: feed STORE cpu|cuda\n", stderr);
        return 2;
    }
    tw_error error;
    if (put_samples(argv[1], &error) != TW_OK || stream_epoch(argv[1], argv[2], &error) != TW_OK) {
        fprintf(stderr, "feed: %s\n", error.message);
        return 1;
    }
    return 0;
}
