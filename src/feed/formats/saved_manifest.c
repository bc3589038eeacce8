#include "feed/formats/saved_manifest.h"

#include "base/fork.h"
#include "base/interrupt.h"
#include "source/manifest_cache.h"
#include "source/open.h"

#include <stdlib.h>

/* One up to this size comes in one request, in place of three in a row. */
#define ONE_REQUEST_BYTES MIB

static void close_reader(saved_manifest *s)
{
    /* Its connections are the parent's too, and even closing them would show. */
    if (s->fork_generation == fork_generation()) {
        host_reader_close(&s->reader);
        dataset_close(s->file);
    }
    *s = (saved_manifest){s->address, s->store, .fork_generation = fork_generation()};
}

static tw_status open_reader(saved_manifest *s, tw_error *error)
{
    if (s->file && s->fork_generation == fork_generation()) {
        return TW_OK;
    }
    close_reader(s);
    dataset_request request = {s->address, s->store, true, .stop = interrupter_of_thread()};
    TRY(dataset_open(&request, &s->file, error));
    tw_status status = host_reader_open(&s->reader, s->file, request.stop, error);
    if (status != TW_OK) {
        close_reader(s);
    }
    return status;
}

static tw_status fetch_saved(void *context, const tw_range *ranges, size_t count, tw_error *error)
{
    saved_manifest *s = context;
    if (!s->address) {
        return fail_damaged_manifest(error);
    }
    TRY(open_reader(s, error));
    /* In a child, it may be another file by now. */
    for (const tw_range *r = ranges; r < ranges + count; r++) {
        if (r->offset + r->size > s->file->bytes) {
            return fail_damaged_manifest(error);
        }
    }
    return host_reader_read_many(&s->reader, 0, ranges, count, error);
}

static tw_status fetch_held(void *whole, const tw_range *ranges, size_t count, tw_error *error)
{
    for (const tw_range *r = ranges; r < ranges + count; r++) {
        memcpy(r->memory, (const char *)whole + r->offset, r->size);
    }
    return TW_OK;
}

/* `start` has the header at least, unless the file is shorter. */
static tw_status open_copy(saved_manifest *s, const char *cache_dir, buffer *start, manifest *m,
                           tw_error *error)
{
    manifest_header h = {0};
    uint64_t size = s->file->bytes;
    memcpy(&h, start->data, MIN(sizeof h, size));
    TRY(dataset_blame(s->file, 0, manifest_check_header(&h, size, error), error));
    manifest_cache cache;
    manifest_cache_open(&cache, cache_dir,
                        (mix64(h.body_bytes) ^ ((uint64_t)h.sums_crc << 32 | h.crc)) & ~1ULL);
    int fd = manifest_cache_find(&cache, true);
    tw_status status = fd >= 0 ? TW_OK : manifest_cache_new_file(&cache, &fd, error);
    manifest_cache_close(&cache);
    TRY(status);
    if (start->size < size) {
        return manifest_open_copy(m, fd, &h, fetch_saved, s, error);
    }
    TRY(manifest_open_copy(m, fd, &h, fetch_held, start->data, error));
    buffer missing = {0};
    manifest_want(m, 0, h.body_bytes, &missing);
    status = manifest_fill(m, &missing, fetch_held, start->data, error);
    buffer_free(&missing);
    return status;
}

tw_status saved_manifest_open(saved_manifest *s, const char *address, const char *store,
                              const char *cache_dir, manifest *m, tw_error *error)
{
    s->address = strdup(address);
    s->store = store ? strdup(store) : NULL;
    if (!s->address || (store && !s->store)) {
        return fail_memory(error);
    }
    TRY(open_reader(s, error));
    uint64_t size = s->file->bytes;
    if (size == 0) {
        return fail_damaged_manifest(error);
    }
    buffer start = {0};
    tw_range first = {0, size <= ONE_REQUEST_BYTES ? size : sizeof(manifest_header)};
    first.memory = buffer_extend(&start, first.size);
    tw_status status = first.memory ? fetch_saved(s, &first, 1, error) : fail_memory(error);
    status = status == TW_OK ? open_copy(s, cache_dir, &start, m, error) : status;
    buffer_free(&start);
    return status;
}

void saved_manifest_close(saved_manifest *s)
{
    close_reader(s);
    free(s->address);
    free(s->store);
    *s = (saved_manifest){0};
}

tw_status saved_manifest_fill(saved_manifest *s, manifest *m, buffer *missing, tw_error *error)
{
    return manifest_fill(m, missing, fetch_saved, s, error);
}

static tw_status write_file(const manifest *m, tw_transfer *transfer, const char *address,
                            tw_error *error)
{
    const char *slash = strrchr(address, '/');
    if (slash && slash > address) {
        char *folder = strndup(address, (size_t)(slash - address));
        tw_status status = folder ? tw_folder_create(transfer, folder, error) : fail_memory(error);
        free(folder);
        TRY(status);
    }
    uint64_t sums = MANIFEST_BODY_START + m->header.body_bytes;
    tw_range ranges[] = {{0, sums, (void *)(m->body - MANIFEST_BODY_START)},
                         {sums, manifest_file_bytes(&m->header) - sums, m->sums}};
    return tw_write(transfer, address, ranges, COUNT_OF(ranges), error);
}

tw_status saved_manifest_write(const manifest *m, const char *address, const char *store,
                               tw_error *error)
{
    interrupter stop = interrupt_watch((interrupter){0});
    interrupt_watch(stop);
    tw_transfer_options o = {sizeof o, store, .interrupted = stop.asked,
                             .interrupted_context = stop.context};
    tw_transfer *transfer = NULL;
    TRY(tw_transfer_open(&o, &transfer, error));
    tw_status status = write_file(m, transfer, address, error);
    tw_transfer_close(transfer);
    return status;
}
