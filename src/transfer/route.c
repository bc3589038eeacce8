#include "transfer/route.h"

#include "base/clock.h"
#include "base/io.h"
#include "base/memory.h"
#include "s3/cache/pieces.h"
#include "source/s3_dataset.h"

#include <stdlib.h>

#define RETRY_NS (500 * NS_PER_MS)
#define NEVER INT64_MAX

/* Samples from this size on read fast enough one by one to fill the page cache as they are used. */
#define LARGE_SAMPLE_BYTES (32 * KIB)

static const file_use *use_of(const route *r, uint32_t file)
{
    return &BUFFER_ITEMS(r->dataset->uses, file_use)[file];
}

/* The page cache belongs to the host, so all its ranks' shares count. */
static uint64_t host_keep_bytes(const route *r)
{
    return r->keep_bytes * MAX(r->engine->host_budget_bytes / r->engine->budget_bytes, 1);
}

static tw_status make_chunks(route *r, tw_error *error)
{
    uint32_t files = r->dataset->file_count;
    r->first_chunk = calloc(files + (size_t)1, sizeof *r->first_chunk);
    if (!r->first_chunk) {
        return fail_memory(error);
    }
    uint64_t footprint = 0;
    for (uint32_t i = 0; i < files; i++) {
        r->first_chunk[i + 1] = r->first_chunk[i] + use_of(r, i)->end / CHUNK_BYTES + 1;
        footprint += use_of(r, i)->end - use_of(r, i)->first;
    }
    r->loads_chunks = r->fills_cache && footprint <= host_keep_bytes(r) &&
                      r->dataset->bytes / r->dataset->count < LARGE_SAMPLE_BYTES;
    r->chunks = calloc(r->first_chunk[files] + 1, sizeof *r->chunks);
    for (size_t i = 0; r->chunks && i < r->first_chunk[files]; i++) {
        pthread_mutex_init(&r->chunks[i].mutex, NULL);
    }
    return r->chunks ? TW_OK : fail_memory(error);
}

tw_status server_plan_make(server_plan *plan, const engine *e, const s3_client *client,
                           uint64_t bytes, tw_error *error)
{
    if (e->forced && e->forced->needs_server) {
        plan->path = e->forced;
        return client ? TW_OK
                      : fail(error, TW_UNSUPPORTED,
                             "the path `%s` needs an s3:// address at `tensorwell serve --rdma`",
                             e->forced->name);
    }
    for (const path_ops *const *p = e->paths; client && *p && !plan->path; p++) {
        if ((*p)->needs_server && e->offered[(*p)->id] && (*p)->suits_server(client, bytes)) {
            plan->path = *p;
        }
    }
    return TW_OK;
}

tw_status check_remote_path(const engine *e, tw_error *error)
{
    if (e->forced && e->forced->needs_files) {
        return fail(error, TW_UNSUPPORTED,
                    "paths such as `%s` need local files; a server's bytes take `%s`",
                    e->forced->name, e->general->name);
    }
    return TW_OK;
}

tw_status route_open(route *r, engine *e, const dataset *d, access_pattern pattern,
                     uint64_t keep_bytes, tw_error *error)
{
    *r = (route){.engine = e, .dataset = d, .pattern = pattern, .keep_bytes = keep_bytes};
    r->fills_cache = pattern == ACCESS_BUFFERED ||
                     (pattern == ACCESS_REPEATED && d->bytes <= host_keep_bytes(r));
    if (d->ops->is_remote) {
        TRY(check_remote_path(e, error));
    }
    /* A cache needs the bytes in host memory, and saves more than RDMA does. */
    bool suits = e->forced || (pattern != ACCESS_BUFFERED && !d->has_cache);
    TRY(server_plan_make(&r->server, e, suits && d->ops->offers_rdma ? s3_dataset_client(d) : NULL,
                         d->bytes, error));
    for (unsigned i = 0; d->ops->close_link && i < e->lane_count; i++) {
        r->links[i] = (source_link){session_share(e->lane_count), {engine_is_cancelled, e}};
    }
    r->refusals = calloc(d->file_count, sizeof *r->refusals);
    if (!r->refusals) {
        return fail_memory(error);
    }
    for (const path_ops *const *p = e->paths; *p; p++) {
        if ((*p)->keeps_chunks && (!e->forced || e->forced == *p)) {
            r->chunk_path = *p;
        }
    }
    bool keeps = r->chunk_path && pattern >= ACCESS_STREAMED && d->uses.size > 0;
    return keeps ? make_chunks(r, error) : TW_OK;
}

void route_close(route *r)
{
    for (size_t i = 0; r->chunks && i < r->first_chunk[r->dataset->file_count]; i++) {
        chunk *c = &r->chunks[i];
        if (c->mapping && r->engine->gpu) {
            gpu_unpin(c->mapping);
            engine_count_pinned(r->engine, -(int64_t)c->size);
        }
        io_unmap(c->mapping, c->size);
        free(c->fine_sums);
    }
    for (size_t i = 0; i < COUNT_OF(r->links); i++) {
        if (r->links[i].state) {
            r->dataset->ops->close_link(&r->links[i]);
        }
    }
    free(r->chunks);
    free(r->first_chunk);
    free((void *)r->refusals);
}

void route_refuse(route *r, uint32_t file, const path_ops *path, const tw_error *reason)
{
    uint8_t bit = (uint8_t)(1U << path->id);
    if (!(atomic_fetch_or(&r->refusals[file], bit) & bit)) {
        engine_note_fallback(r->engine, reason);
    }
}

/* NULL for a file that is missing or cut short: reading it by another path then names the key. Sets
 * `*absent` if a cache lacks some of the bytes, which with `load` it fetches. */
static void *map_chunk(const route *r, uint32_t file, file_span used, bool load, bool *absent)
{
    const dataset *d = r->dataset;
    int fd = -1;
    void *mapping = NULL;
    struct stat info;
    bool opened = d->ops->open_file(d, file, &fd, NULL) == TW_OK;
    *absent = opened && d->ops->files_are_cache &&
              !pieces_are_present(fd, pieces_of(used.offset, used.size), false) &&
              (!load || d->ops->fill(d, file, fd, &used, 1, NULL) != TW_OK);
    uint64_t start = align_down(used.offset, HUGE_PAGE_BYTES);
    uint64_t end = used.offset + used.size;
    if (opened && !*absent && io_stat(fd, &info) == 0 && (uint64_t)info.st_size >= end) {
        io_map(fd, start, end - start, &mapping);
    }
    io_close(&fd);
    return mapping;
}

static bool pin_chunk(route *r, uint32_t file, chunk *c, uint64_t *address)
{
    tw_error reason;
    if (gpu_pin(c->mapping, c->size, address, &reason) == TW_OK) {
        engine_count_pinned(r->engine, (int64_t)c->size);
        return true;
    }
    if (!r->engine->forced) {
        route_refuse(r, file, r->chunk_path, &reason);
    }
    return false;
}

static bool reserve_budget(route *r, size_t size)
{
    if (!r->engine->gpu) {
        return true;
    }
    uint64_t most = r->shared_by_ranks ? host_keep_bytes(r) : r->keep_bytes;
    if (atomic_fetch_add(&r->kept_bytes, size) + size <= most &&
        engine_may_pin(size, r->shared_by_ranks)) {
        return true;
    }
    r->kept_bytes -= size;
    return false;
}

/* Returns when to try again, if the chunk is not kept now. */
static int64_t keep(route *r, uint32_t file, uint64_t offset, chunk *c, unsigned *loads)
{
    const file_use *use = use_of(r, file);
    uint64_t start = align_down(offset, CHUNK_BYTES);
    uint64_t end = MIN(start + CHUNK_BYTES, use->end);
    file_span used = {MAX(start, use->first), end - MAX(start, use->first)};
    /* A mapping can use huge pages only from an offset that their size divides. */
    start = align_down(used.offset, HUGE_PAGE_BYTES);
    c->mapping_offset = start;
    c->size = end - start;
    if (route_is_refused(r, file, r->chunk_path) || !reserve_budget(r, c->size)) {
        return NEVER;
    }
    bool absent = false;
    c->mapping = map_chunk(r, file, used, r->loads_chunks && *loads > 0, &absent);
    bool wanted = c->mapping && io_is_mapping_resident(c->mapping, c->size);
    if (c->mapping && !wanted && r->loads_chunks && *loads > 0) {
        --*loads;
        wanted = true;
    }
    uint64_t address = (uintptr_t)c->mapping;
    if (wanted && io_populate(c->mapping, c->size) == 0 &&
        (!r->engine->gpu || pin_chunk(r, file, c, &address))) {
        c->base = address - start + 1;
        return NEVER;
    }
    bool cold = absent || (c->mapping && !wanted);
    io_unmap(c->mapping, c->size);
    c->mapping = NULL;
    r->kept_bytes -= r->engine->gpu ? c->size : 0;
    return cold ? monotonic_ns() + RETRY_NS : NEVER;
}

void route_try_keep(route *r, uint32_t file, uint64_t offset, unsigned *loads)
{
    chunk *c = route_chunk(r, file, offset);
    bool may_load = *loads > 0 && r->loads_chunks;
    int64_t retry_at_ns = c->retry_at_ns;
    if (retry_at_ns == NEVER || (!may_load && monotonic_ns() < retry_at_ns)) {
        return;
    }
    pthread_mutex_lock(&c->mutex);
    if (c->retry_at_ns != NEVER) {
        c->retry_at_ns = keep(r, file, offset, c, loads);
    }
    pthread_mutex_unlock(&c->mutex);
}
