#include "transfer/slices.h"

#include "store/format/object.h"

_Static_assert(SLICE_BYTES == BLOCK_BYTES, "a range is checked against one block's checksum");

typedef struct object_extent {
    uint64_t object;
    uint64_t start; /* in the object */
    const location *location;
    buffer sums;
} object_extent;

static tw_status load_sums(const dataset *d, object_extent *x, tw_error *error)
{
    if (!d->ops->is_checksummed || x->sums.size > 0) {
        return TW_OK;
    }
    tw_status status = d->ops->block_sums(d, x->location, &x->sums, error);
    if (status != TW_OK) {
        buffer_clear(&x->sums);
        dataset_name_sample(d, x->object, error);
    }
    return status;
}

tw_status slicer_add_object(slicer *s, uint64_t sample, bool load, tw_error *error)
{
    const dataset *d = s->dataset;
    uint64_t start = 0;
    for (const location *l = dataset_first(d, sample); l && l->size > 0; l = dataset_next(d, l)) {
        object_extent *x = BUFFER_PUSH(&s->extents, object_extent);
        if (!x) {
            return fail_memory(error);
        }
        *x = (object_extent){sample, start, l};
        if (load) {
            TRY(load_sums(d, x, error));
        }
        start += l->size;
    }
    return TW_OK;
}

/* Lets `r`, which covers a block, start where the range before it has delivered its last byte. */
static void join_to_last(buffer *ranges, range *r)
{
    range *last = ranges->size > 0 ? (range *)(void *)(ranges->data + ranges->size) - 1 : NULL;
    if (!last || last->check != CHECK_VERIFY || last->file != r->file ||
        last->offset + last->size != r->offset + r->size ||
        r->size - last->trim_back > r->trim_front) {
        return;
    }
    uint32_t taken = r->size - last->trim_back;
    last->size -= last->trim_back;
    last->trim_back = 0;
    last->check = CHECK_WITH_NEXT;
    r->offset += taken;
    r->size -= taken;
    r->trim_front -= taken;
}

/* Adds the ranges that put the extent's bytes from `first` to `end` at `target`. */
static void add_blocks(const object_extent *x, uint64_t first, uint64_t end, uint64_t target,
                       bool joins, buffer *ranges)
{
    const location *l = x->location;
    bool verified = x->sums.size > 0;
    for (uint64_t at = first, to = 0; at < end; at = to) {
        uint64_t block = at / BLOCK_BYTES;
        uint64_t block_end = MIN((block + 1) * BLOCK_BYTES, l->size);
        to = MIN(block_end, end);
        range r = {l->offset + at, target + (at - first), l->file, .size = (uint32_t)(to - at),
                   .sample = x->object};
        if (verified) {
            r.check = CHECK_VERIFY;
            r.crc = BUFFER_ITEMS(x->sums, uint32_t)[block];
            r.trim_front = (uint32_t)(at % BLOCK_BYTES);
            r.trim_back = (uint32_t)(block_end - to);
            r.offset -= r.trim_front;
            r.size += r.trim_front + r.trim_back;
            if (joins) {
                join_to_last(ranges, &r);
            }
        }
        buffer_append(ranges, &r, sizeof r);
    }
}

tw_status slicer_add_ranges(slicer *s, uint64_t sample, uint64_t offset, uint64_t size,
                            uint64_t target, buffer *ranges, tw_error *error)
{
    object_extent *extents = BUFFER_ITEMS(s->extents, object_extent);
    size_t low = 0;
    for (size_t high = BUFFER_COUNT(s->extents, object_extent); high - low > 1;) {
        const object_extent *x = &extents[(low + high) / 2];
        bool before = x->object < sample || (x->object == sample && x->start <= offset);
        *(before ? &low : &high) = (low + high) / 2;
    }
    for (uint64_t end = offset + size; offset < end; low++) {
        object_extent *x = &extents[low];
        uint64_t reached = MIN(end, x->start + x->location->size);
        TRY(load_sums(s->dataset, x, error));
        add_blocks(x, offset - x->start, reached - x->start, target, s->joins, ranges);
        target += reached - offset;
        offset = reached;
    }
    return TW_OK;
}

void slicer_free(slicer *s)
{
    for (size_t i = 0; i < BUFFER_COUNT(s->extents, object_extent); i++) {
        buffer_free(&BUFFER_ITEMS(s->extents, object_extent)[i].sums);
    }
    buffer_free(&s->extents);
}
