/* The path `host`. It reads as `staged` does, but where it can, straight into the target. */
#include "transfer/paths/staged.h"

static uint64_t target_of(const lane *l, const part *p)
{
    const range *r = &l->ranges[p->range];
    return r->target + (p->offset - r->offset);
}

/* Whether every byte of the span is wanted once, and all lie together in the target too. */
static bool is_wanted_whole(const lane *l, const span *s)
{
    uint64_t size = 0;
    for (const part *p = s->parts; p < s->parts + s->part_count; size += p++->size) {
        const range *r = &l->ranges[p->range];
        if (r->trim_front || r->trim_back || p->offset != s->offset + size ||
            target_of(l, p) != target_of(l, s->parts) + size) {
            return false;
        }
    }
    return true;
}

static tw_status submit(lane *l, void *state, span *s, tw_error *error)
{
    bool in_place = !(s->file && s->file->direct) && is_wanted_whole(l, s);
    return staged_read(l, state, s, in_place ? pointer_to(target_of(l, s->parts)) : NULL, error);
}

const path_ops host_path = {
    .name = "host",
    .id = TW_PATH_HOST,
    .counter = COUNT_HOST,
    .state_bytes = sizeof(staged),
    .to_host = true,
    .keeps_chunks = true,
    .writes = true,
    .gap_bytes = STAGED_GAP_BYTES,
    .span_bytes = staged_span_bytes,
    .submit = submit,
    .finish = staged_finish,
    .release = staged_release,
    .close = staged_close,
    .write = staged_write,
};
