/* Batches of a source's samples. A column that lies in files is read by ranges, as objects are. Any
 * other is in host memory, and is copied from there. */
#include "feed/fill_scanned.h"

#include "base/memory.h"
#include "feed/byte_buffer.h"
#include "feed/scanned.h"

static tw_status resolve(const feed *fd, uint64_t *numbers, size_t count, uint64_t *index,
                         tw_error *error)
{
    const tw_source *source = fd->samples.source;
    uint64_t seed = fd->order.seed;
    /* A shuffle permutes draws, so that neighbours lie together. */
    bool are_draws = fd->order.options.shuffle != TW_SHUFFLE_NONE;
    for (size_t i = 0; source->parent && i < count; i++) {
        uint64_t draw = are_draws ? numbers[i] : source_draw(source, numbers[i]);
        index[i] = source_sample(source, seed, draw);
        numbers[i] = source_row(source, seed, draw);
    }
    if (!source->parent) {
        memcpy(index, numbers, count * sizeof *index);
    }
    return table_prepare(source->table, numbers, count, error);
}

/* ---- Planning. The filler's `scratch` gets each sample's place, then each column's values. ----
 */

static slice *values_of(const filler *f, uint32_t count, unsigned column)
{
    return (slice *)(void *)(BUFFER_ITEMS(f->scratch, row_place) + count) + (size_t)column * count;
}

/* Of a value in a file, only the size is given. A key's text is gone once this returns. */
static tw_status find_value(const projection *p, unsigned column, const row_place *place,
                            slice *value, tw_error *error)
{
    scan_table *t = p->source->table;
    const pick *k = projection_pick(p, column);
    if (k->home == IN_FILE) {
        const cell *c = pick_cell(t, k, place);
        *value = c ? (slice){"", c->size} : (slice){0};
        return TW_OK;
    }
    char key[TW_KEY_BYTES];
    TRY(pick_value(t, k, place, key, value, error));
    value->data = value->data == key ? "" : value->data;
    return TW_OK;
}

static tw_status fail_missing(const projection *p, unsigned column, const row_place *place,
                              tw_error *error)
{
    const char *fault = place->decoded ? rows_fault(place->decoded, place->at) : NULL;
    const pick *k = projection_pick(p, column);
    const char *name = schema_field(&p->schema, column)->name;
    bool skips = p->source->table->options.skip_corrupt;
    if (fault) {
        error_set(error, TW_CORRUPT, "%s%s", fault,
                  skips ? "" : "; scan with on_error=\"skip\" to leave such rows out");
    } else {
        error_set(error, TW_CORRUPT, "the field \"%s\" is %s%s", name,
                  k->home == IN_FILE || k->home == IN_MANIFEST ? "missing" : "null or missing",
                  skips ? "" : "; leave it out of `fields`, or scan with on_error=\"skip\"");
    }
    return table_blame(p->source->table, place->row, TW_CORRUPT, error);
}

static bool is_padding(const batch_plan *plan, uint32_t i)
{
    return i >= plan->count - plan->padding;
}

/* Leaves out the samples that lack a value, or fails for the first. */
static tw_status drop_incomplete(filler *f, batch_plan *plan, tw_error *error)
{
    const projection *p = &f->feed->scanned->projection;
    unsigned columns = f->feed->samples.columns;
    const row_place *places = BUFFER_ITEMS(f->scratch, row_place);
    uint32_t kept = 0;
    uint32_t padding = 0;
    for (uint32_t i = 0; i < plan->count; i++) {
        unsigned column = 0;
        while (column < columns && values_of(f, plan->count, column)[i].data) {
            column++;
        }
        if (column == columns) {
            padding += is_padding(plan, i);
            plan->header[kept] = plan->header[i];
            plan->chosen[kept] = plan->chosen[i];
            plan->numbers[kept++] = plan->numbers[i];
            continue;
        }
        tw_status status = fail_missing(p, column, &places[i], error);
        if (!p->source->table->options.skip_corrupt) {
            return status;
        }
        if (!is_padding(plan, i)) {
            buffer_append(&f->reasons, error->message, strlen(error->message) + 1);
            f->skipped++;
        }
    }
    plan->count = kept;
    plan->padding = padding;
    return TW_OK;
}

static tw_status find_places(filler *f, const shuffle_buffer *b, const batch_plan *plan,
                             tw_error *error)
{
    const scan_table *t = f->feed->samples.source->table;
    size_t each = sizeof(row_place) + f->feed->samples.columns * sizeof(slice);
    buffer_clear(&f->scratch);
    row_place *places = buffer_extend(&f->scratch, plan->count * each);
    if (!places) {
        return fail_memory(error);
    }
    for (uint32_t i = 0; i < plan->count; i++) {
        places[i] = t->has_cells
                        ? (row_place){plan->numbers[i], table_file(t, plan->numbers[i], NULL)}
                        : BUFFER_ITEMS(b->places, row_place)[plan->chosen[i]];
    }
    return TW_OK;
}

/* Writes each column's offsets. */
static tw_status measure(filler *f, const shuffle_buffer *b, const batch_plan *plan,
                         bool *is_complete, tw_error *error)
{
    const projection *p = &f->feed->scanned->projection;
    TRY(find_places(f, b, plan, error));
    const row_place *places = BUFFER_ITEMS(f->scratch, row_place);
    *is_complete = true;
    for (unsigned column = 0; column < f->feed->samples.columns; column++) {
        slice *values = values_of(f, plan->count, column);
        int64_t *offsets = batch_header_offsets(plan->header, plan->count, column);
        bool is_deferred = samples_defer(&f->feed->samples, column);
        offsets[0] = 0;
        for (uint32_t i = 0; i < plan->count; i++) {
            TRY(find_value(p, column, &places[i], &values[i], error));
            offsets[i + 1] = offsets[i] + (is_deferred ? 0 : (int64_t)values[i].size);
            *is_complete &= values[i].data != NULL;
        }
    }
    return TW_OK;
}

static tw_status plan_batch(filler *f, const shuffle_buffer *b, batch_plan *plan, tw_error *error)
{
    const scanned *s = f->feed->scanned;
    buffer_clear(&f->reasons);
    f->skipped = 0;
    bool is_complete = false;
    TRY(measure(f, b, plan, &is_complete, error));
    if (!is_complete) {
        TRY(drop_incomplete(f, plan, error));
        TRY(measure(f, b, plan, &is_complete, error));
    }
    for (uint32_t i = 0; s->label >= 0 && i < plan->count; i++) {
        const row_place *place = &BUFFER_ITEMS(f->scratch, row_place)[i];
        slice value;
        TRY(find_value(&s->projection, (unsigned)s->label, place, &value, error));
        tw_status status = scanned_label(s, value, &plan->header[plan->count + i], error);
        if (status != TW_OK) {
            return table_blame(s->projection.source->table, place->row, status, error);
        }
    }
    return TW_OK;
}

/* ---- Filling ---- */

static tw_status gather(const filler *f, uint32_t count, unsigned column, char *to, tw_error *error)
{
    const projection *p = &f->feed->scanned->projection;
    const slice *values = values_of(f, count, column);
    bool are_keys = projection_pick(p, column)->home == IN_KEY;
    for (uint32_t i = 0; i < count; to += values[i++].size) {
        char key[TW_KEY_BYTES];
        if (are_keys) {
            TRY(table_key(p->source->table, BUFFER_ITEMS(f->scratch, row_place)[i].row, key,
                          error));
        }
        __builtin_prefetch(values[MIN(i + 4, count - 1)].data);
        memcpy(to, are_keys ? key : values[i].data, values[i].size);
    }
    return TW_OK;
}

/* The GPU reads the values from the filler's `column`, with the job's other ranges. */
static tw_status gather_for_gpu(filler *f, uint32_t count, unsigned column, const tw_field *to,
                                tw_error *error)
{
    if (f->column_used + to->bytes > f->column.size) {
        TRY(filler_transfer(f, error));
        TRY(filler_reserve(f, &f->column, f->column_used + to->bytes, error));
        f->column_used = 0;
    }
    TRY(gather(f, count, column, f->column.host + f->column_used, error));
    ranges_add_copy(&f->ranges, f->column.address + f->column_used, (uintptr_t)to->data, to->bytes);
    f->column_used += align_up(to->bytes, BATCH_ALIGN);
    return TW_OK;
}

static tw_status describe_samples(const filler *f, const batch_plan *plan, tw_batch *batch,
                                  tw_error *error)
{
    const scanned *s = f->feed->scanned;
    buffer_append(&batch->origins, plan->numbers, plan->count * sizeof *plan->numbers);
    buffer_add(&batch->reasons, buffer_slice(&f->reasons));
    batch->view.skipped = f->skipped;
    batch->view.skipped_reasons = batch->reasons.data;
    for (uint32_t i = 0; s->key >= 0 && i < plan->count; i++) {
        slice key;
        TRY(find_value(&s->projection, (unsigned)s->key, &BUFFER_ITEMS(f->scratch, row_place)[i],
                       &key, error));
        buffer_append(&batch->keys, key.data,
                      key.data ? strnlen(key.data, MIN(key.size, TW_KEY_BYTES - 1)) : 0);
        buffer_add_byte(&batch->keys, '\0');
    }
    bool failed = batch->origins.failed || batch->reasons.failed || batch->keys.failed;
    return failed || f->reasons.failed ? fail_memory(error) : TW_OK;
}

static tw_status add_batch(filler *f, const shuffle_buffer *b, const batch_plan *plan,
                           tw_batch *batch, tw_error *error)
{
    const projection *p = &f->feed->scanned->projection;
    unsigned columns = f->feed->samples.columns;
    TRY(describe_samples(f, plan, batch, error));
    for (unsigned column = 0; column < columns; column++) {
        const tw_field *to = &batch->columns[column];
        if (projection_pick(p, column)->home != IN_FILE && to->bytes > 0) {
            TRY(f->feed->engine.gpu ? gather_for_gpu(f, plan->count, column, to, error)
                                    : gather(f, plan->count, column, (char *)to->data, error));
        } else if (to->bytes > 0) {
            TRY(plan_add_column(f, b, plan, column, (uintptr_t)to->data, error));
        }
        int64_t unit = (int64_t)batch_offset_unit(batch, column);
        int64_t *offsets = batch_header_offsets(plan->header, plan->count, column);
        for (uint32_t i = 1; unit > 1 && i <= plan->count; i++) {
            offsets[i] /= unit;
        }
    }
    return TW_OK;
}

const fill_ops scanned_batches = {.resolve = resolve, .plan = plan_batch, .add = add_batch};
