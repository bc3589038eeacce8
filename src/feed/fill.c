#include "feed/fill.h"

#include <inttypes.h>

tw_status filler_transfer(filler *f, tw_error *error)
{
    tw_status status = f->ranges.failed ? fail_memory(error)
                                        : engine_read(&f->feed->engine, f->lane, &f->feed->route,
                                                      BUFFER_ITEMS(f->ranges, range),
                                                      BUFFER_COUNT(f->ranges, range), error);
    buffer_clear(&f->ranges);
    return status;
}

tw_status filler_reserve(const filler *f, shared_memory *memory, size_t size, tw_error *error)
{
    if (memory->host && memory->size >= size) {
        return TW_OK;
    }
    shared_free(f->feed->engine.gpu, memory);
    return shared_allocate(f->feed->engine.gpu, 2 * size + 1, memory, error);
}

/* ---- Shuffle buffers ---- */

tw_status shuffle_buffer_begin(const feed *fd, shuffle_buffer *b, uint64_t number, tw_error *error)
{
    const order *o = &fd->order;
    b->first_position = order_batch_start(o, order_buffer_start(o, number));
    b->padding_start = MAX(order_padding_start(o), b->first_position) - b->first_position;
    order_permute_buffer(o, number, &b->shuffle);
    size_t count = order_batch_start(o, order_buffer_start(o, number + 1)) - b->first_position;
    buffer_clear(&b->samples);
    buffer_clear(&b->index);
    bool sound = buffer_extend(&b->samples, count * sizeof(uint64_t)) &&
                 (!fd->batches->resolve || buffer_extend(&b->index, count * sizeof(uint64_t)));
    return sound ? TW_OK : fail_memory(error);
}

tw_status shuffle_buffer_resolve(const feed *fd, shuffle_buffer *b, tw_error *error)
{
    if (!fd->batches->resolve) {
        return TW_OK;
    }
    return fd->batches->resolve(fd, BUFFER_ITEMS(b->samples, uint64_t),
                                BUFFER_COUNT(b->samples, uint64_t),
                                BUFFER_ITEMS(b->index, uint64_t), error);
}

/* Moves a batch's padding to its end, and counts it. The batch keeps its samples, so a saved state
 * still tells which have been delivered. */
static uint32_t move_padding_last(const shuffle_buffer *b, uint64_t *chosen, uint32_t count)
{
    if (b->padding_start >= BUFFER_COUNT(b->samples, uint64_t)) {
        return 0;
    }
    uint32_t real = 0;
    for (uint32_t i = 0; i < count; i++) {
        uint64_t position = chosen[i];
        if (position < b->padding_start) {
            chosen[i] = chosen[real];
            chosen[real++] = position;
        }
    }
    return count - real;
}

static void choose_from_buffer(const shuffle_buffer *b, uint64_t start, batch_plan *plan)
{
    uint32_t count = plan->count;
    uint64_t *chosen = plan->chosen;
    for (uint32_t i = 0; i < count; i++) {
        chosen[i] = start + i - b->first_position;
    }
    /* The padding of row groups lies past their shuffle. */
    permutation_apply(&b->shuffle, chosen, MIN(count, b->shuffle.size - chosen[0]));
    plan->padding = move_padding_last(b, chosen, count);
    for (uint32_t i = 0; i < count; i++) {
        plan->numbers[i] = BUFFER_ITEMS(b->samples, uint64_t)[chosen[i]];
    }
    for (uint32_t i = 0; b->index.size > 0 && i < count; i++) {
        plan->header[i] = BUFFER_ITEMS(b->index, int64_t)[chosen[i]];
    }
}

/* ---- Batches ---- */

static tw_status plan_batch(filler *f, const shuffle_buffer *b, uint64_t number, batch_plan *plan,
                            tw_error *error)
{
    const feed *fd = f->feed;
    uint64_t start = order_batch_start(&fd->order, number);
    plan->count = (uint32_t)(order_batch_start(&fd->order, number + 1) - start);
    if (b) {
        choose_from_buffer(b, start, plan);
    } else {
        order_samples(&fd->order, start, plan->count, plan->numbers);
        uint64_t real = MAX(order_padding_start(&fd->order), start) - start;
        plan->padding = plan->count - (uint32_t)MIN(real, plan->count);
    }
    if (!b && fd->batches->resolve) {
        TRY(fd->batches->resolve(fd, plan->numbers, plan->count, (uint64_t *)plan->header, error));
    }
    TRY(fd->batches->plan(f, b, plan, error));
    for (unsigned column = 0; column < fd->samples.columns; column++) {
        const int64_t *offsets = batch_header_offsets(plan->header, plan->count, column);
        plan->bytes[column] = (uint64_t)offsets[plan->count];
    }
    return TW_OK;
}

static tw_status add_batch(filler *f, const shuffle_buffer *b, const batch_plan *plan,
                           tw_batch *batch, tw_error *error)
{
    const feed *fd = f->feed;
    unsigned columns = fd->samples.columns;
    batch_shape(batch, plan->count, columns, plan->bytes, fd->has_labels);
    batch->view.padding = plan->padding;
    TRY(batch_name_columns(batch, error));
    TRY(fd->batches->add(f, b, plan, batch, error));
    ranges_add_copy(&f->ranges, plan->header_address, batch->memory.address,
                    batch_header_bytes(plan->count, columns));
    return TW_OK;
}

/* The kernel would grant the memory, and kill the process when it is filled. */
static tw_status fail_too_large(const samples *s, const batch_plan *plan, uint64_t size,
                                tw_error *error)
{
    const int64_t *offsets = batch_header_offsets(plan->header, plan->count, 0);
    uint32_t largest = 0;
    for (uint32_t i = 1; i < plan->count; i++) {
        if (offsets[i + 1] - offsets[i] > offsets[largest + 1] - offsets[largest]) {
            largest = i;
        }
    }
    error_set(error, TW_NO_MEMORY,
              "the batch with this sample takes %" PRIu64 " MiB, more than this machine's memory; "
              "lower the batch size, or leave the largest samples out",
              size / MIB);
    return samples_blame(s, plan->numbers[largest], 0, TW_NO_MEMORY, error);
}

/* Takes memory for a planned batch. Without `wait`, `*batch` stays NULL if it is not admitted. */
static tw_status take_batch(filler *f, const batch_plan *plan, uint64_t number, bool wait,
                            tw_batch **batch, tw_error *error)
{
    feed *fd = f->feed;
    uint64_t size = batch_memory_bytes(plan->count, fd->samples.columns, plan->bytes);
    if (size > fd->batch_bytes_max) {
        return wait ? fail_too_large(&fd->samples, plan, size, error) : TW_OK;
    }
    uint64_t decoded_bytes = plan->count * fd->decoding.output_bytes;
    if (!f->admit(f->admit_context, number, size + decoded_bytes, wait)) {
        return wait ? fail_cancelled(error) : TW_OK;
    }
    return pool_take(fd->decoding.makes_batches ? fd->undecoded : fd->pool, size,
                     &fd->engine.cancelled, batch, error);
}

/* Leaves in `*taken` how many of the batches it has taken, also after a failure. */
static tw_status fill_undecoded(filler *f, const shuffle_buffer *b, uint64_t first,
                                tw_batch **batches, size_t count, size_t *taken, tw_error *error)
{
    size_t most = order_batch_start(&f->feed->order, 1);
    size_t header_bytes = batch_header_bytes(most, f->feed->samples.columns);
    TRY(filler_reserve(f, &f->headers, count * header_bytes, error));
    buffer_clear(&f->ranges);
    buffer_clear(&f->chosen);
    f->column_used = 0;
    size_t numbers = (count + 1) * most + f->feed->samples.columns;
    uint64_t *lists = buffer_extend(&f->chosen, numbers * sizeof *lists);
    if (!lists) {
        return fail_memory(error);
    }
    batch_plan plans[JOB_BATCHES_MAX];
    for (size_t i = 0; i < count; i++) {
        /* Only `numbers` is needed after the transfer, so the plans share the other two lists. */
        plans[i] = (batch_plan){.numbers = lists + (i + 1) * most,
                                .chosen = lists,
                                .bytes = lists + (count + 1) * most,
                                .header = (int64_t *)(void *)(f->headers.host + i * header_bytes),
                                .header_address = f->headers.address + i * header_bytes};
        tw_status planned = plan_batch(f, b, first + i, &plans[i], error);
        if (planned != TW_OK && i > 0) {
            break; /* it fails again in its turn, after those before it are delivered */
        }
        TRY(planned);
        /* Only the first may wait: the room may have to come from those before it. */
        tw_batch *batch = NULL;
        TRY(take_batch(f, &plans[i], first + i, i == 0, &batch, error));
        if (!batch) {
            break;
        }
        batches[(*taken)++] = batch;
        TRY(add_batch(f, b, &plans[i], batch, error));
    }
    TRY(filler_transfer(f, error));
    for (size_t i = 0; f->feed->batches->finish && i < *taken; i++) {
        TRY(f->feed->batches->finish(f, &plans[i], batches[i], error));
    }
    return f->ranges.size > 0 || f->ranges.failed ? filler_transfer(f, error) : TW_OK;
}

static tw_status release_on_failure(tw_status status, tw_batch **batches, size_t count)
{
    for (size_t i = 0; status != TW_OK && i < count; i++) {
        tw_batch_release(batches[i]);
    }
    return status;
}

tw_status fill_batches(filler *f, const shuffle_buffer *b, uint64_t first, tw_batch **batches,
                       size_t *count, tw_error *error)
{
    size_t taken = 0;
    tw_status status = fill_undecoded(f, b, first, batches, *count, &taken, error);
    *count = taken;
    for (size_t i = 0; status == TW_OK && i < taken; i++) {
        batches[i]->number = first + i;
    }
    return release_on_failure(status, batches, taken);
}

tw_status decode_batches(feed *fd, tw_batch **batches, size_t count, tw_error *error)
{
    tw_status status = TW_OK;
    for (size_t i = 0; status == TW_OK && i < count; i++) {
        status = decoding_run(&fd->decoding, fd->order.seed, fd->pool, &batches[i], error);
    }
    return release_on_failure(status, batches, count);
}

void filler_close(filler *f)
{
    shared_free(f->feed->engine.gpu, &f->headers);
    shared_free(f->feed->engine.gpu, &f->column);
    host_reader_close(&f->reader);
    buffer_free(&f->ranges);
    buffer_free(&f->chosen);
    buffer_free(&f->scratch);
    buffer_free(&f->reasons);
}
