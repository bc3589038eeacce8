#include "transfer/portion.h"

#include "base/crc32c.h"
#include "store/format/object.h"
#include "transfer/lane.h"

typedef struct run {
    uint64_t offset;
    uint64_t size;
    uint64_t address;
    bool on_gpu;
} run;

void outgoing_add(outgoing *o, const void *memory, uint64_t size, bool on_gpu)
{
    size_t count = BUFFER_COUNT(o->runs, run);
    run *last = count > 0 ? &BUFFER_ITEMS(o->runs, run)[count - 1] : NULL;
    if (last && !last->on_gpu && !on_gpu && last->address + last->size == (uintptr_t)memory) {
        last->size += size;
    } else if (size > 0) {
        buffer_append(&o->runs, &(run){o->size, size, (uintptr_t)memory, on_gpu}, sizeof(run));
    }
    o->size += size;
    o->gpu_bytes += on_gpu ? size : 0;
}

static const run *run_at(const outgoing *o, uint64_t offset)
{
    const run *runs = BUFFER_ITEMS(o->runs, run);
    size_t low = 0;
    for (size_t high = BUFFER_COUNT(o->runs, run); high - low > 1;) {
        size_t middle = (low + high) / 2;
        *(runs[middle].offset <= offset ? &low : &high) = middle;
    }
    return &runs[low];
}

const char *portion_in_place(const portion *p)
{
    const run *r = run_at(p->from, p->start);
    uint64_t address = r->address + (p->start - r->offset);
    if (r->on_gpu || p->start + p->size > r->offset + r->size || address % DIRECT_ALIGN != 0) {
        return NULL;
    }
    for (uint64_t at = 0; p->sums && at < p->size; at += BLOCK_BYTES) {
        p->sums[at / BLOCK_BYTES] =
            crc32c(pointer_to(address + at), MIN(p->size - at, BLOCK_BYTES));
    }
    return pointer_to(address);
}

/* Takes the fragments of a block in their order. */
static void add_to_sum(const portion *p, uint64_t at, uint32_t crc, uint64_t size)
{
    uint32_t *sum = &p->sums[at / BLOCK_BYTES];
    *sum = crc32c_join(at % BLOCK_BYTES ? *sum : 0, crc, size);
}

static tw_status gather_fragments(const portion *p, buffer *list, uint64_t target, tw_error *error)
{
    range *fragments = BUFFER_ITEMS(*list, range);
    size_t count = BUFFER_COUNT(*list, range);
    if (list->failed) {
        return fail_memory(error);
    }
    if (count > 0) {
        TRY(engine_read(p->engine, p->lane, NULL, fragments, count, error));
    }
    for (size_t i = 0; p->sums && i < count; i++) {
        add_to_sum(p, fragments[i].target - target, fragments[i].crc, fragments[i].size);
    }
    buffer_clear(list);
    return TW_OK;
}

static tw_status pack(const portion *p, buffer *list, uint64_t target, tw_error *error)
{
    lane *l = &p->engine->lanes[p->lane];
    bool to_slot = target == 0;
    if (!p->room.host && (to_slot || p->from->gpu_bytes < p->from->size)) {
        TRY(lane_open_slot(l, error));
    }
    const shared_memory *slot = p->room.host ? &p->room : &l->slot;
    target = to_slot ? slot->address : target;
    const run *r = run_at(p->from, p->start);
    for (uint64_t at = 0, size = 0; at < p->size; at += size) {
        r += p->start + at == r->offset + r->size;
        uint64_t within = p->start + at - r->offset;
        uint64_t source = r->address + within;
        size = MIN(r->size - within, MIN(BLOCK_BYTES - at % BLOCK_BYTES, p->size - at));
        if (!r->on_gpu) {
            memcpy(slot->host + at, pointer_to(source), size);
            source = slot->address + at;
        }
        if (source != target + at) {
            range fragment = {source, target + at, RANGE_IN_MEMORY, .size = (uint32_t)size,
                              .check = p->sums ? CHECK_COMPUTE : CHECK_NONE};
            buffer_append(list, &fragment, sizeof fragment);
        } else if (p->sums) {
            TRY(gather_fragments(p, list, target, error));
            add_to_sum(p, at, crc32c(slot->host + at, size), size);
        }
    }
    return gather_fragments(p, list, target, error);
}

tw_status portion_pack(const portion *p, uint64_t target, tw_error *error)
{
    buffer list = {0};
    tw_status status = pack(p, &list, target, error);
    buffer_free(&list);
    return status;
}
