#include "feed/tokens/lengths.h"

#include "base/crc32c.h"
#include "base/interrupt.h"
#include "base/io.h"
#include "feed/pipeline.h"
#include "feed/tokens/documents.h"
#include "gpu/expand.h"
#include "source/manifest_cache.h"

#include <stdlib.h>

#define STEP_DOCUMENTS 1024
#define REMOTE_THREADS 8

/* It is part of the kept file's name, so a later layout is another file. */
#define KEPT_VERSION 1

/* The kept file is this, and then `token_starts`. */
typedef struct kept_header {
    uint64_t count;
    uint64_t skipped;
    uint64_t crc; /* of `token_starts` */
} kept_header;

static tw_status measure_cells(corpus *c, tw_error *error)
{
    file_place end = {0};
    for (uint64_t i = 0; i < c->count; i++) {
        uint32_t object = 0;
        cell found;
        if (i % STEP_DOCUMENTS == 0 && interrupt_is_asked()) {
            return fail_cancelled(error);
        }
        TRY(source_find_cell(c->source, i, c->cell, &object, &found, error));
        c->token_starts[i + 1] = c->token_starts[i] + found.size / (c->kind & SEGMENT_WIDTH);
        if (i == 0 || object != end.object || found.offset != end.offset) {
            buffer_append(&c->run_starts, &i, sizeof i);
            buffer_append(&c->run_places, &(file_place){found.offset, object}, sizeof end);
        }
        end = (file_place){found.offset + corpus_length(c, i) * (c->kind & SEGMENT_WIDTH), object};
    }
    return c->run_starts.failed || c->run_places.failed ? fail_memory(error) : TW_OK;
}

/* ---- Row groups ---- */

typedef struct measuring {
    corpus *corpus;
    buffer groups;
    size_t planned;
    size_t slots[4 * THREADS_MAX]; /* the group that each has */
    tw_reader *readers[THREADS_MAX];
} measuring;

static tw_status plan_group(void *context, size_t slot, bool *ended, tw_error *error)
{
    measuring *m = context;
    m->slots[slot] = m->planned++;
    *ended = m->planned >= BUFFER_COUNT(m->groups, uint64_t);
    return TW_OK;
}

/* Leaves each length where its document's end will be. */
static tw_status measure_run(corpus *c, tw_reader *reader, uint64_t first, size_t count,
                             tw_error *error)
{
    uint64_t numbers[STEP_DOCUMENTS];
    for (size_t i = 0; i < count; i++) {
        numbers[i] = first + i;
    }
    documents *d = documents_new(c);
    tw_status status = d ? documents_read(d, c, reader, numbers, count, error) : fail_memory(error);
    for (uint32_t i = 0; status == TW_OK && i < count; i++) {
        tw_value tokens = documents_value(d, i, VALUE_MAIN);
        c->token_starts[first + i + 1] = tokens.size / (c->kind & SEGMENT_WIDTH);
        if (!tokens.data) {
            c->skipped++;
        }
    }
    documents_release(d);
    return status;
}

static tw_status measure_group(void *context, unsigned worker, size_t slot, tw_error *error)
{
    measuring *m = context;
    const uint64_t *group = BUFFER_ITEMS(m->groups, uint64_t) + m->slots[slot];
    uint64_t step = clamp(MIB / m->corpus->mean_bytes, 1, STEP_DOCUMENTS);
    if (!m->readers[worker]) {
        TRY(corpus_open_reader(m->corpus, 0, &m->readers[worker], error));
    }
    for (uint64_t first = group[0]; first < group[1]; first += step) {
        TRY(measure_run(m->corpus, m->readers[worker], first, MIN(group[1] - first, step), error));
    }
    return TW_OK;
}

static void clear_nothing(void *context, size_t slot)
{
}

static tw_status measure_groups(corpus *c, tw_error *error)
{
    static const pipeline_ops ops = {plan_group, measure_group, clear_nothing};
    measuring m = {c};
    atomic_bool cancelled = false;
    pipeline p = {&ops, &m, COUNT_OF(m.slots), &cancelled};
    corpus_list_groups(c, &m.groups);
    unsigned threads = MAX(thread_cores(), c->is_remote ? REMOTE_THREADS : 1);
    tw_status status = m.groups.failed ? fail_memory(error) : pipeline_open(&p, threads, error);
    if (status == TW_OK) {
        pipeline_start(&p);
        size_t slot = 0;
        while ((status = pipeline_wait(&p, &slot, error)) == TW_OK && slot != PIPELINE_ENDED) {
            pipeline_advance(&p);
        }
    }
    pipeline_close(&p);
    for (size_t i = 0; i < COUNT_OF(m.readers); i++) {
        tw_reader_close(m.readers[i]);
    }
    buffer_free(&m.groups);
    for (uint64_t i = 0; i < c->count; i++) {
        c->token_starts[i + 1] += c->token_starts[i];
    }
    return status;
}

/* ---- The kept file ---- */

static size_t starts_bytes(const corpus *c)
{
    return (c->count + 1) * sizeof *c->token_starts;
}

static bool read_kept(corpus *c, const manifest_cache *cache)
{
    kept_header h = {0};
    int fd = manifest_cache_find(cache, false);
    bool sound = fd >= 0 && io_read_all(fd, &h, sizeof h, 0) == 0 && h.count == c->count &&
                 io_read_all(fd, c->token_starts, starts_bytes(c), sizeof h) == 0 &&
                 h.crc == crc32c(c->token_starts, starts_bytes(c));
    io_close(&fd);
    c->skipped = sound ? h.skipped : 0;
    c->token_starts[0] = 0;
    return sound;
}

/* If it cannot be written, the next run measures again. */
static void keep(const corpus *c, const manifest_cache *cache)
{
    kept_header h = {c->count, c->skipped, crc32c(c->token_starts, starts_bytes(c))};
    int fd = -1;
    if (cache->folder_fd >= 0 && manifest_cache_new_file(cache, &fd, NULL) == TW_OK &&
        io_write(fd, &h, sizeof h, 0) == 0 &&
        io_write(fd, c->token_starts, starts_bytes(c), sizeof h) == 0) {
        manifest_cache_keep(cache, fd);
    }
    io_close(&fd);
}

static uint64_t key_of(const corpus *c)
{
    uint64_t key = mix64(c->source->shown.digest + KEPT_VERSION) + c->digest;
    for (unsigned v = 0; v < c->values; v++) {
        const char *name = c->fields[v] ? c->fields[v]->name : "";
        key = mix64(key + crc32c(name, strlen(name)));
    }
    return mix64(key + 2ULL * c->skips_corrupt + c->is_sorted_apart);
}

static tw_status measure_once(corpus *c, tw_error *error)
{
    const scan_table *t = c->source->table;
    manifest_cache cache;
    manifest_cache_open(&cache, t->options.cache_dir, t->listing.has_versions ? key_of(c) : 0);
    tw_status status = TW_OK;
    if (!read_kept(c, &cache) && (status = manifest_cache_lock(&cache, error)) == TW_OK &&
        !read_kept(c, &cache) && (status = measure_groups(c, error)) == TW_OK) {
        keep(c, &cache);
    }
    manifest_cache_close(&cache);
    return status;
}

tw_status corpus_measure(corpus *c, tw_error *error)
{
    if (!(c->token_starts = calloc(c->count + 1, sizeof *c->token_starts))) {
        return fail_memory(error);
    }
    TRY(c->has_cells ? measure_cells(c, error) : measure_once(c, error));
    if (c->token_starts[c->count] == 0) {
        return fail(error, TW_INVALID, "%s: the source is empty: none of its documents has a token",
                    c->source->table->address);
    }
    return TW_OK;
}
