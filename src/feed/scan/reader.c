/* Any samples of a source, in any order, in host memory. */
#include "feed/scan/reader.h"

#include "base/fork.h"
#include "base/interrupt.h"
#include "base/memory.h"
#include "base/options.h"
#include "feed/scan/row_cursor.h"

#include <stdlib.h>

#define CACHE_BYTES (256 * MIB)
#define CACHE_CHUNKS 1024

/* A row group up to this size is decoded from its start, as its other rows may be asked for next.
 */
#define SMALL_GROUP_BYTES (32 * MIB)

typedef struct kept_chunk {
    uint64_t first;
    rows *values;
    uint64_t bytes;
} kept_chunk;

typedef struct wanted_row {
    uint64_t row;
    size_t position;
} wanted_row;

struct tw_reader {
    projection projection;
    interrupter stop;
    uint64_t cache_bytes;
    uint64_t seed;
    bool skips_bad_rows;

    /* A fork's child starts these anew. */
    unsigned fork_generation;
    bool is_open;
    host_reader host;
    slicer slicer;
    row_cursor cursor;
    buffer kept; /* the oldest first */
    uint64_t kept_bytes;

    buffer wanted;
    buffer values; /* until the call ends, `data` is 1 more than a place in `memory` */
    buffer memory;
};

void reader_set_cache(tw_reader *r, uint64_t bytes)
{
    r->cache_bytes = bytes;
}

void reader_set_seed(tw_reader *r, uint64_t seed)
{
    r->seed = seed;
}

void reader_skip_bad_rows(tw_reader *r)
{
    r->skips_bad_rows = true;
}

tw_status tw_reader_open(tw_source *s, const char *const *names, const tw_source_options *given,
                         tw_reader **opened, tw_error *error)
{
    *opened = NULL;
    tw_source_options options;
    TRY(options_read(&options, given, error));
    tw_reader *r = calloc(1, sizeof *r);
    if (!r) {
        return fail_memory(error);
    }
    r->projection.source = source_retain(s);
    r->stop = (interrupter){options.interrupted, options.context};
    r->cache_bytes = CACHE_BYTES;
    r->fork_generation = fork_generation();
    tw_status status = names ? TW_OK : projection_add_all(&r->projection, NULL, error);
    for (; status == TW_OK && names && *names; names++) {
        status = projection_add(&r->projection, *names, error);
    }
    if (status != TW_OK) {
        tw_reader_close(r);
        return status;
    }
    *opened = r;
    return TW_OK;
}

static void trim(tw_reader *r, uint64_t bytes, size_t count)
{
    kept_chunk *kept = BUFFER_ITEMS(r->kept, kept_chunk);
    size_t total = BUFFER_COUNT(r->kept, kept_chunk);
    size_t dropped = 0;
    for (; dropped < total && (r->kept_bytes > bytes || total - dropped > count); dropped++) {
        r->kept_bytes -= kept[dropped].bytes;
        rows_release(kept[dropped].values);
    }
    if (dropped > 0) {
        r->kept.size -= dropped * sizeof *kept;
        memmove(kept, kept + dropped, r->kept.size);
    }
}

void tw_reader_close(tw_reader *r)
{
    if (!r || r->fork_generation != fork_generation()) {
        return;
    }
    trim(r, 0, 0);
    row_cursor_close(&r->cursor);
    slicer_free(&r->slicer);
    host_reader_close(&r->host);
    projection_close(&r->projection);
    buffer_free(&r->kept);
    buffer_free(&r->wanted);
    buffer_free(&r->values);
    buffer_free(&r->memory);
    free(r);
}

static tw_status start(tw_reader *r, tw_error *error)
{
    scan_table *t = r->projection.source->table;
    /* The connections and the format's state are the parent's too, so they are left alone. */
    if (r->fork_generation != fork_generation()) {
        r->host = (host_reader){0};
        r->kept = (buffer){0};
        r->kept_bytes = 0;
        r->is_open = false;
        r->fork_generation = fork_generation();
    }
    if (r->is_open) {
        return TW_OK;
    }
    r->cursor = (row_cursor){&r->projection, memory_default_budget_bytes() / 2};
    TRY(table_enter(t, error));
    host_reader_close(&r->host); /* what a failed start has left */
    TRY(host_reader_open(&r->host, t->dataset, r->stop, error));
    slicer_free(&r->slicer);
    r->slicer.dataset = t->dataset;
    for (uint64_t i = 0; t->has_cells && i < t->file_count; i++) {
        TRY(slicer_add_object(&r->slicer, t->files[i].object, false, error));
    }
    r->is_open = true;
    return TW_OK;
}

/* ---- Row groups ---- */

static bool find_kept(const tw_reader *r, row_place *place)
{
    for (size_t i = BUFFER_COUNT(r->kept, kept_chunk); i-- > 0;) {
        const kept_chunk *k = &BUFFER_ITEMS(r->kept, kept_chunk)[i];
        if (k->first <= place->row && place->row - k->first < k->values->count) {
            place->decoded = k->values;
            place->at = (uint32_t)(place->row - k->first);
            return true;
        }
    }
    return false;
}

static uint64_t first_to_decode(const tw_reader *r, uint64_t row)
{
    const row_cursor *c = &r->cursor;
    const scan_table *t = r->projection.source->table;
    if (r->cache_bytes == 0) {
        return row;
    }
    if (row_cursor_reaches(c, row)) {
        return MIN(row, c->first + c->current->count);
    }
    uint64_t bytes = 0;
    for (unsigned i = 0; i < schema_count(&r->projection.schema); i++) {
        bytes += schema_field(&r->projection.schema, i)->bytes;
    }
    uint64_t first = t->group_starts[table_group(t, row)];
    return row - first <= SMALL_GROUP_BYTES / (bytes / t->rows + 1) ? first : row;
}

static tw_status find_decoded(tw_reader *r, row_place *place, tw_error *error)
{
    row_cursor *c = &r->cursor;
    while (!find_kept(r, place)) {
        TRY(row_cursor_seek(c, first_to_decode(r, place->row), &r->host, r->stop, error));
        trim(r, r->cache_bytes, CACHE_CHUNKS);
        kept_chunk *k = BUFFER_PUSH(&r->kept, kept_chunk);
        if (!k) {
            return fail_memory(error);
        }
        *k = (kept_chunk){c->first, rows_retain(c->current), rows_bytes(c->current)};
        r->kept_bytes += k->bytes;
    }
    const char *fault = rows_fault(place->decoded, place->at);
    if (fault && !r->skips_bad_rows) {
        error_set(error, TW_CORRUPT, "%s", fault);
        return table_blame(r->projection.source->table, place->row, TW_CORRUPT, error);
    }
    return TW_OK;
}

/* ---- Values ---- */

/* Takes room for a value, where any number can lie. */
static char *reserve(tw_reader *r, size_t size, tw_value *value)
{
    *value = (tw_value){pointer_to(r->memory.size + 1), size};
    return buffer_extend(&r->memory, align_up(size, sizeof(uint64_t)));
}

/* The ranges' targets are places in `memory`, which may still move. */
static tw_status read_row(tw_reader *r, row_place *place, tw_value *values, tw_error *error)
{
    scan_table *t = r->projection.source->table;
    if (t->has_cells) {
        place->file = table_file(t, place->row, place->file);
    } else {
        TRY(find_decoded(r, place, error));
    }
    for (unsigned i = 0; i < schema_count(&r->projection.schema); i++) {
        const pick *k = projection_pick(&r->projection, i);
        values[i] = (tw_value){0};
        if (k->home == IN_FILE) {
            const cell *c = pick_cell(t, k, place);
            uint64_t target = r->memory.size;
            if (c && reserve(r, c->size, &values[i])) {
                TRY(slicer_add_ranges(&r->slicer, place->file->object, c->offset, c->size, target,
                                      &r->host.ranges, error));
            }
            continue;
        }
        char key[TW_KEY_BYTES];
        slice value;
        TRY(pick_value(t, k, place, key, &value, error));
        bool is_partial = !value.data && k->home == IN_CHUNK;
        value = is_partial ? rows_partial(place->decoded, k->numbers[0], place->at) : value;
        char *to = value.data ? reserve(r, value.size, &values[i]) : NULL;
        if (to) {
            memcpy(to, value.data, value.size);
        }
        if (is_partial) {
            values[i] = (tw_value){.partial = values[i].data, .partial_size = values[i].size};
        }
    }
    return r->memory.failed ? fail_memory(error) : TW_OK;
}

static int compare_rows(const void *a, const void *b)
{
    uint64_t left = ((const wanted_row *)a)->row;
    uint64_t right = ((const wanted_row *)b)->row;
    return (left > right) - (left < right);
}

/* Lists the rows in the order of the files, with their cells readable. */
static tw_status find_rows(tw_reader *r, const uint64_t *wanted, size_t count, tw_error *error)
{
    const tw_source *s = r->projection.source;
    buffer_clear(&r->wanted);
    wanted_row *list = buffer_extend(&r->wanted, count * (sizeof *list + sizeof(uint64_t)));
    if (!list) {
        return fail_memory(error);
    }
    uint64_t *numbers = (uint64_t *)(list + count);
    bool is_sorted = true;
    for (size_t i = 0; i < count; i++) {
        if (wanted[i] >= s->count) {
            return source_find_row(s, wanted[i], &numbers[i], error);
        }
        numbers[i] = source_row(s, r->seed, source_draw(s, wanted[i]));
        list[i] = (wanted_row){numbers[i], i};
        is_sorted &= i == 0 || numbers[i] >= numbers[i - 1];
    }
    if (!is_sorted) {
        qsort(list, count, sizeof *list, compare_rows);
    }
    return table_prepare(s->table, numbers, count, error);
}

static tw_status read_samples(tw_reader *r, const uint64_t *wanted, size_t count, tw_error *error)
{
    size_t width = schema_count(&r->projection.schema);
    TRY(start(r, error));
    TRY(find_rows(r, wanted, count, error));
    buffer_clear(&r->values);
    buffer_clear(&r->memory);
    buffer_clear(&r->host.ranges);
    tw_value *values = buffer_extend(&r->values, count * width * sizeof *values);
    if (!values) {
        return fail_memory(error);
    }
    row_place place = {0};
    for (size_t i = 0; i < count; i++) {
        const wanted_row *w = &BUFFER_ITEMS(r->wanted, wanted_row)[i];
        place.row = w->row;
        TRY(read_row(r, &place, values + w->position * width, error));
    }
    for (tw_value *v = values; v < values + count * width; v++) {
        v->data = v->data ? r->memory.data + ((uintptr_t)v->data - 1) : NULL;
        v->partial = v->partial ? r->memory.data + ((uintptr_t)v->partial - 1) : NULL;
    }
    for (size_t i = 0; i < BUFFER_COUNT(r->host.ranges, range); i++) {
        BUFFER_ITEMS(r->host.ranges, range)[i].target += (uintptr_t)r->memory.data;
    }
    return r->host.ranges.size > 0 || r->host.ranges.failed ? host_reader_run(&r->host, error)
                                                            : TW_OK;
}

tw_status tw_reader_read(tw_reader *r, const uint64_t *wanted, size_t count,
                         const tw_value **values, tw_error *error)
{
    interrupter outer = interrupt_watch(r->stop);
    tw_status status = read_samples(r, wanted, count, error);
    interrupt_watch(outer);
    *values = status == TW_OK ? BUFFER_ITEMS(r->values, tw_value) : NULL;
    return status;
}

tw_status tw_source_key(tw_source *s, uint64_t sample, char key[TW_KEY_BYTES], tw_error *error)
{
    uint64_t row = 0;
    TRY(source_find_row(s, sample, &row, error));
    TRY(table_enter(s->table, error));
    if (schema_find(&s->table->schema, slice_of(KEY_FIELD)) < 0) {
        return table_key(s->table, row, key, error);
    }
    tw_reader *r = NULL;
    const tw_value *value = NULL;
    TRY(tw_reader_open(s, (const char *const[]){KEY_FIELD, NULL}, NULL, &r, error));
    reader_set_cache(r, 0);
    tw_status status = tw_reader_read(r, &sample, 1, &value, error);
    if (value) {
        *(char *)mempcpy(key, value->data ? value->data : "", MIN(value->size, TW_KEY_BYTES - 1)) =
            0;
    }
    tw_reader_close(r);
    return status;
}
