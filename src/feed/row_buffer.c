/* A *load* is a shuffle buffer's rows from one row group. If it ends within the group, its cursor
 * is *parked*, and the next buffer's plan gives it to the load that goes on from there. The two
 * buffers may load at once, so loads take turns at a cursor, as cursor_pool.h describes. */
#include "feed/row_buffer.h"

#include "base/interrupt.h"
#include "base/memory.h"
#include "feed/scanned.h"

#include <inttypes.h>
#include <stdlib.h>

#define SHUFFLED_BYTES (128 * MIB)
#define ORDERED_BYTES (32 * MIB)
#define BUFFER_ROWS_MAX 131072
#define BUFFER_GROUPS_MAX 256

/* For rows far above the mean. Only what they fill is used. */
#define OVERSIZE_MAX_BYTES (16 * GIB)

/* A buffer is read long after it is written, so runs from this size on go past the cache. */
#define FAR_RUN_BYTES (16 * KIB)

typedef struct row_load {
    uint32_t first; /* in the buffer's `by_row` */
    uint32_t end;
    shared_cursor *shared;
    uint64_t ticket;
    buffer chunks; /* that its places point into */
} row_load;

/* ---- The order. It must be the same on all hosts, however many ranks each has. ---- */

static tw_status measure_group(const feed *f, const tw_loader_options *options, uint64_t group,
                               uint64_t *bytes, tw_error *error)
{
    const scan_table *t = f->samples.source->table;
    interrupter stop = {options->interrupted, options->interrupted_context};
    interrupter outer = interrupt_watch(stop);
    row_cursor c = {&f->scanned->projection, f->engine.host_budget_bytes / 2};
    host_reader reader;
    tw_status status = host_reader_open(&reader, t->dataset, stop, error);
    if (status == TW_OK) {
        status = row_cursor_measure(&c, t->group_starts[group], &reader, stop, bytes, error);
    }
    row_cursor_close(&c);
    host_reader_close(&reader);
    interrupt_watch(outer);
    return status;
}

/* Each strand keeps a group open, and the one with the most rows stands for all. */
static tw_status count_strands(const feed *f, const tw_loader_options *options,
                               uint64_t buffer_rows, unsigned *strands, tw_error *error)
{
    const scan_table *t = f->samples.source->table;
    uint64_t largest = 0;
    uint64_t most = 0;
    for (uint64_t i = 0; i < t->group_count; i++) {
        if (t->group_starts[i + 1] - t->group_starts[i] > most) {
            most = t->group_starts[i + 1] - t->group_starts[i];
            largest = i;
        }
    }
    /* Small groups mix by themselves, as a buffer takes many. */
    if (most / divide_up(t->rows, f->samples.count) * STRANDS_MAX <= buffer_rows) {
        return TW_OK;
    }
    uint64_t bytes = 0;
    TRY(measure_group(f, options, largest, &bytes, error));
    uint64_t budget = f->engine.host_budget_bytes;
    uint64_t fitting = MIN(budget / 4 / MAX(bytes, 1), budget / 6 / GROUP_USUAL_BYTES);
    *strands = (unsigned)clamp(fitting, 1, STRANDS_MAX);
    return TW_OK;
}

tw_status row_buffers_choose_order(feed *f, const tw_loader_options *options, tw_error *error)
{
    const samples *s = &f->samples;
    const scan_table *t = s->source->table;
    const projection *p = &f->scanned->projection;
    bool shuffles = options->shuffle != TW_SHUFFLE_NONE;
    /* Rows may be twice as large as the manifest's estimate before a buffer is full. */
    uint64_t bytes =
        MIN(f->engine.host_budget_bytes / 6, shuffles ? SHUFFLED_BYTES : ORDERED_BYTES);
    uint64_t row_bytes = s->bytes / s->count + schema_count(&p->schema) * sizeof(value_span) +
                         sizeof(row_place) + 3 * sizeof(uint64_t);
    uint64_t group_rows = divide_up(s->count, t->group_count);
    uint64_t count = MIN(MIN(bytes / row_bytes, BUFFER_ROWS_MAX), BUFFER_GROUPS_MAX * group_rows);
    unsigned strands = 1;
    if (shuffles) {
        TRY(count_strands(f, options, count, &strands, error));
    }
    order_init_groups(&f->order, options, s->count, count, strands);
    f->buffer_bytes_max = MAX(MIN(f->engine.budget_bytes / 8 * 3, OVERSIZE_MAX_BYTES),
                              2 * row_bytes * options->batch_size);
    cursor_pool_init(&f->scanned->cursors, p, f->engine.budget_bytes);
    return TW_OK;
}

/* ---- Planning ---- */

static void release_parked(buffer *parked)
{
    for (size_t i = 0; i < BUFFER_COUNT(*parked, shared_cursor *); i++) {
        shared_cursor_release(BUFFER_ITEMS(*parked, shared_cursor *)[i]);
    }
    buffer_free(parked);
}

static void empty(shuffle_buffer *b)
{
    for (size_t i = 0; i < BUFFER_COUNT(b->loads, row_load); i++) {
        row_load *l = &BUFFER_ITEMS(b->loads, row_load)[i];
        for (size_t k = 0; k < BUFFER_COUNT(l->chunks, rows *); k++) {
            rows_release(BUFFER_ITEMS(l->chunks, rows *)[k]);
        }
        buffer_free(&l->chunks);
        shared_cursor_release(l->shared);
    }
    buffer_clear(&b->loads);
    buffer_clear(&b->places);
    buffer_clear(&b->by_row);
    b->held_bytes = 0;
}

static uint64_t block_start(const void *source, uint64_t seed, uint64_t group)
{
    return source_block_start(source, seed, group);
}

static uint64_t whole_start(const void *source, uint64_t seed, uint64_t group)
{
    return group * ((const tw_source *)source)->count;
}

static tw_status find_stretch(const feed *fd, tw_error *error)
{
    scanned *s = fd->scanned;
    const tw_source *source = fd->samples.source;
    if (s->stretch_start == fd->starts) {
        return TW_OK;
    }
    release_parked(&s->parked);
    group_map groups = {source_blocks(source), block_start, source};
    if (fd->order.options.shuffle == TW_SHUFFLE_NONE) {
        groups = (group_map){1, whole_start, source};
    }
    TRY(stretch_open(&s->stretch, &fd->order, &groups, error));
    s->stretch_start = fd->starts;
    return TW_OK;
}

static int compare_positions(const void *a, const void *b, void *numbers)
{
    uint64_t left = ((const uint64_t *)numbers)[*(const uint32_t *)a];
    uint64_t right = ((const uint64_t *)numbers)[*(const uint32_t *)b];
    return (left > right) - (left < right);
}

static shared_cursor *take_cursor(scanned *s, uint64_t group, uint64_t row)
{
    for (size_t i = 0; i < BUFFER_COUNT(s->parked, shared_cursor *); i++) {
        shared_cursor **parked = &BUFFER_ITEMS(s->parked, shared_cursor *)[i];
        shared_cursor *c = *parked;
        if (c && c->group == group && c->last_row <= row) {
            *parked = NULL;
            return c;
        }
    }
    return shared_cursor_new(&s->cursors, group);
}

/* Only the last group of a strand's slice can go on in the next buffer. */
static bool ends_slice(const size_t slice_ends[STRANDS_MAX], uint32_t first, uint32_t end)
{
    for (unsigned k = 0; k < STRANDS_MAX; k++) {
        if (first < slice_ends[k] && slice_ends[k] <= end) {
            return true;
        }
    }
    return false;
}

static tw_status cut_loads(const feed *fd, shuffle_buffer *b, const size_t slice_ends[STRANDS_MAX],
                           buffer *parked, tw_error *error)
{
    const scan_table *t = fd->samples.source->table;
    const uint64_t *numbers = BUFFER_ITEMS(b->samples, uint64_t);
    const uint32_t *by_row = BUFFER_ITEMS(b->by_row, uint32_t);
    uint32_t count = (uint32_t)BUFFER_COUNT(b->by_row, uint32_t);
    for (uint32_t first = 0, end = 1; first < count; first = end++) {
        uint64_t group = table_group(t, numbers[by_row[first]]);
        uint64_t group_end = t->group_starts[group + 1];
        while (end < count && numbers[by_row[end]] >= numbers[by_row[end - 1]] &&
               numbers[by_row[end]] < group_end) {
            end++;
        }
        shared_cursor *c = take_cursor(fd->scanned, group, numbers[by_row[first]]);
        row_load *l = c ? BUFFER_PUSH(&b->loads, row_load) : NULL;
        if (!l) {
            shared_cursor_release(c);
            return fail_memory(error);
        }
        *l = (row_load){first, end, c, c->tickets++};
        c->last_row = numbers[by_row[end - 1]];
        bool may_go_on = c->last_row + 1 < group_end && ends_slice(slice_ends, first, end);
        shared_cursor **place = may_go_on ? BUFFER_PUSH(parked, shared_cursor *) : NULL;
        if (place) {
            c->references++;
            *place = c;
        }
    }
    b->load_count = BUFFER_COUNT(b->loads, row_load);
    return TW_OK;
}

static tw_status plan_buffer(filler *f, shuffle_buffer *b, uint64_t number, tw_error *error)
{
    const feed *fd = f->feed;
    scanned *s = fd->scanned;
    empty(b);
    TRY(device_reserve(NULL, &b->memory, fd->buffer_bytes_max, error));
    TRY(find_stretch(fd, error));
    TRY(shuffle_buffer_begin(fd, b, number, error));
    size_t slice_ends[STRANDS_MAX] = {0};
    stretch_samples(&s->stretch, &fd->order, number, BUFFER_ITEMS(b->samples, uint64_t),
                    slice_ends);
    TRY(shuffle_buffer_resolve(fd, b, error));
    size_t count = BUFFER_COUNT(b->samples, uint64_t);
    uint32_t *by_row = buffer_extend(&b->by_row, count * sizeof *by_row);
    if (!by_row || !buffer_extend(&b->places, count * sizeof(row_place))) {
        return fail_memory(error);
    }
    for (uint32_t i = 0; i < count; i++) {
        by_row[i] = i;
    }
    if (fd->order.options.shuffle == TW_SHUFFLE_NONE) {
        qsort_r(by_row, count, sizeof *by_row, compare_positions, b->samples.data);
    }
    buffer parked = {0};
    tw_status status = cut_loads(fd, b, slice_ends, &parked, error);
    release_parked(&s->parked);
    s->parked = parked;
    return status;
}

/* ---- Loading ---- */

static tw_status hold(row_load *l, rows *held, tw_error *error)
{
    rows **place = held ? BUFFER_PUSH(&l->chunks, rows *) : NULL;
    if (!place) {
        rows_release(held);
        return fail_memory(error);
    }
    *place = held;
    return TW_OK;
}

static tw_status fail_overflow(const feed *fd, uint64_t row, tw_error *error)
{
    error_set(
        error, TW_NO_MEMORY,
        "the rows here are so much larger than the dataset's mean that they overflow the %" PRIu64
        " MiB of a shuffle buffer; raise the memory budget",
        fd->buffer_bytes_max / MIB);
    return table_blame(fd->samples.source->table, row, TW_NO_MEMORY, error);
}

static uint64_t row_at(const shuffle_buffer *b, uint32_t rank)
{
    return BUFFER_ITEMS(b->samples, uint64_t)[BUFFER_ITEMS(b->by_row, uint32_t)[rank]];
}

/* Values that lie back to back are copied as one. Returns where the next go. */
static char *put_run(char *to, slice run)
{
    if (run.size >= FAR_RUN_BYTES) {
        memory_copy_far(to, run.data, run.size);
    } else if (run.data) {
        memcpy(to, run.data, run.size);
    }
    return to + run.size;
}

/* Copies one column of the cursor's rows to the buffer's memory. */
static tw_status pack_column(const feed *fd, shuffle_buffer *b, const row_cursor *c, uint32_t first,
                             rows *to, unsigned column, tw_error *error)
{
    value_span *spans = buffer_extend(&to->columns[column].spans, to->count * sizeof *spans);
    if (!spans) {
        return fail_memory(error);
    }
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < to->count; i++) {
        slice value = rows_value(c->current, column, (uint32_t)(row_at(b, first + i) - c->first));
        spans[i] = value.data ? (value_span){bytes, value.size} : (value_span){0, VALUE_NULL};
        bytes += value.size;
    }
    uint64_t start = atomic_fetch_add(&b->held_bytes, bytes);
    if (start + bytes > b->memory.size) {
        return fail_overflow(fd, row_at(b, first), error);
    }
    char *memory = pointer_to(b->memory.address + start);
    to->columns[column].borrowed = memory;
    slice run = slice_of("");
    for (uint32_t i = 0; i < to->count; i++) {
        slice value = rows_value(c->current, column, (uint32_t)(row_at(b, first + i) - c->first));
        if (value.size > 0 && value.data != run.data + run.size) {
            memory = put_run(memory, run);
            run = (slice){value.data, 0};
        }
        run.size += value.size;
    }
    put_run(memory, run);
    return TW_OK;
}

/* Takes the rows from `*next` on that are in the cursor's chunk. Holding the chunk itself would
 * spare a copy. But then each chunk needs fresh pages, twice its size, which cost more than the
 * copy. */
static tw_status take_rows(const feed *fd, shuffle_buffer *b, row_load *l, uint32_t *next,
                           tw_error *error)
{
    const row_cursor *c = &l->shared->cursor;
    rows *held = rows_new(c->current->column_count);
    TRY(hold(l, held, error));
    uint32_t first = *next;
    for (; *next < l->end && row_at(b, *next) < c->first + c->current->count; ++*next) {
        uint64_t row = row_at(b, *next);
        const char *fault = rows_fault(c->current, (uint32_t)(row - c->first));
        if (fault) {
            buffer_append(&held->faults, &held->count, sizeof held->count);
            buffer_append(&held->faults, fault, strlen(fault) + 1);
        }
        BUFFER_ITEMS(b->places, row_place)
        [BUFFER_ITEMS(b->by_row, uint32_t)[*next]] = (row_place){row, NULL, held, held->count++};
    }
    for (unsigned column = 0; column < held->column_count; column++) {
        TRY(pack_column(fd, b, c, first, held, column, error));
    }
    return held->faults.failed ? fail_memory(error) : TW_OK;
}

static tw_status read_rows(filler *f, shuffle_buffer *b, row_load *l, tw_error *error)
{
    feed *fd = f->feed;
    scan_table *t = fd->samples.source->table;
    interrupter stop = interrupter_of_flag(&fd->engine.cancelled);
    if (!f->has_reader) {
        host_reader_close(&f->reader); /* what a failed open has left */
        TRY(host_reader_open(&f->reader, t->dataset, stop, error));
        /* Its slot stands in for that of the lane, which row groups do not use. */
        f->reader.engine.slot_bytes = fd->engine.slot_bytes;
        f->has_reader = true;
    }
    for (uint32_t next = l->first; next < l->end;) {
        TRY(shared_cursor_seek(l->shared, row_at(b, next), &f->reader, stop, error));
        TRY(take_rows(fd, b, l, &next, error));
    }
    return TW_OK;
}

static tw_status load_buffer(filler *f, shuffle_buffer *b, size_t number, tw_error *error)
{
    row_load *l = &BUFFER_ITEMS(b->loads, row_load)[number];
    shared_cursor_begin_turn(l->shared, l->ticket);
    tw_status status = read_rows(f, b, l, error);
    f->feed->engine.moved_bytes[COUNT_HOST] +=
        atomic_exchange(&f->reader.engine.moved_bytes[COUNT_HOST], 0);
    shared_cursor_end_turn(l->shared);
    l->shared = NULL;
    return status;
}

static void free_buffer(const feed *fd, shuffle_buffer *b)
{
    empty(b);
    release_parked(&fd->scanned->parked);
    device_free(NULL, &b->memory);
    buffer *lists[] = {&b->samples, &b->index, &b->places, &b->loads, &b->by_row};
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        buffer_free(lists[i]);
    }
}

const buffer_ops row_buffers = {plan_buffer, load_buffer, free_buffer};
