/* Batches of samples that a format in formats/ has found. */
#include "feed/fill_objects.h"

#include "feed/byte_buffer.h"

/* write_header in one pass, in which the labels are found while the sizes come from memory. */
static void write_header_of_objects(const samples *s, batch_plan *plan)
{
    const dataset *d = s->dataset;
    uint32_t count = plan->count;
    const uint64_t *numbers = plan->numbers;
    int64_t *header = plan->header;
    int64_t *offsets = batch_header_offsets(header, count, 0);
    int64_t end = offsets[0] = 0;
    for (uint32_t i = 0; i < count; i++) {
        dataset_prefetch(d, numbers[MIN(i + PREFETCH_SAMPLES, count - 1)]);
        offsets[i + 1] = end += (int64_t)dataset_sample_bytes(d, numbers[i]);
        header[i] = (int64_t)numbers[i];
        header[count + i] = labels_of(&s->labels, numbers[i]);
    }
}

/* Writes the index, the labels and each column's offsets. */
static void write_header(const samples *s, batch_plan *plan, uint64_t *objects)
{
    uint32_t count = plan->count;
    int64_t *header = plan->header;
    s->format->find_objects(s, (sample_run){plan->numbers, count}, objects);
    for (uint32_t i = 0; i < count; i++) {
        header[i] = (int64_t)plan->numbers[i];
        header[count + i] = labels_of(&s->labels, objects[i]);
    }
    for (unsigned column = 0; column < s->columns; column++) {
        uint64_t *offsets = (uint64_t *)batch_header_offsets(header, count, column);
        samples_measure(s, (sample_run){plan->numbers, count, column}, offsets + 1);
        uint64_t end = offsets[0] = 0;
        for (uint32_t i = 1; i <= count; i++) {
            offsets[i] = end += offsets[i];
        }
    }
}

static tw_status plan_batch(filler *f, const shuffle_buffer *b, batch_plan *plan, tw_error *error)
{
    const samples *s = &f->feed->samples;
    if (!b) {
        TRY(samples_need(s, plan->numbers, plan->count, error));
    }
    if (s->format->is_one_to_one && !s->deferred) {
        write_header_of_objects(s, plan);
        return TW_OK;
    }
    buffer_clear(&f->scratch);
    uint64_t *objects = buffer_extend(&f->scratch, plan->count * sizeof *objects);
    if (!objects) {
        return fail_memory(error);
    }
    write_header(s, plan, objects);
    return TW_OK;
}

static tw_status add_batch(filler *f, const shuffle_buffer *b, const batch_plan *plan,
                           tw_batch *batch, tw_error *error)
{
    const samples *s = &f->feed->samples;
    uint64_t *origins = buffer_extend(&batch->origins, plan->count * sizeof *origins);
    if (!origins) {
        return fail_memory(error);
    }
    const uint64_t *objects = BUFFER_ITEMS(f->scratch, uint64_t);
    for (uint32_t i = 0; i < plan->count; i++) {
        origins[i] = s->format->is_one_to_one ? plan->numbers[i] : objects[i];
    }
    for (unsigned column = 0; column < s->columns; column++) {
        TRY(plan_add_column(f, b, plan, column, (uintptr_t)batch->columns[column].data, error));
    }
    return TW_OK;
}

/* Copies a column of a filled batch to the filler's `column`, where the host can read it. */
static tw_status fetch_column(filler *f, const tw_field *filled, tw_error *error)
{
    TRY(filler_reserve(f, &f->column, filled->bytes, error));
    ranges_add_copy(&f->ranges, (uintptr_t)filled->data, f->column.address, filled->bytes);
    return filler_transfer(f, error);
}

/* Has the format judge its check column, and takes the labels from their field. */
static tw_status read_columns(filler *f, const batch_plan *plan, tw_batch *batch, tw_error *error)
{
    const samples *s = &f->feed->samples;
    uint32_t count = plan->count;
    if (s->has_check_column) {
        sample_run run = {plan->numbers, count, s->columns - 1};
        TRY(fetch_column(f, &batch->columns[run.column], error));
        TRY(s->format->check(s, run, f->column.host,
                             batch_header_offsets(plan->header, count, run.column), error));
    }
    if (!s->fields.labelled) {
        return TW_OK;
    }
    TRY(fetch_column(f, &batch->columns[s->fields.label], error));
    const int64_t *offsets = batch_header_offsets(plan->header, count, s->fields.label);
    for (uint32_t i = 0; i < count; i++) {
        slice text = {f->column.host + offsets[i], (size_t)(offsets[i + 1] - offsets[i])};
        tw_status status = fields_parse_label(text, &plan->header[count + i], error);
        TRY(samples_blame(s, plan->numbers[i], s->fields.label, status, error));
    }
    /* This goes with the next transfer. */
    ranges_add_copy(&f->ranges, plan->header_address, batch->memory.address,
                    batch_header_bytes(count, s->columns));
    return TW_OK;
}

const fill_ops object_batches = {.plan = plan_batch, .add = add_batch, .finish = read_columns};
