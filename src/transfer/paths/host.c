/* The path `host`. It reads as `staged` does, but where it can, straight into the target. */
#include "transfer/paths/staged.h"

static bool is_of_one_range(const span *s)
{
    for (size_t i = 1; i < s->part_count; i++) {
        if (s->parts[i].range != s->parts->range) {
            return false;
        }
    }
    return true;
}

static tw_status submit(lane *l, void *state, span *s, tw_error *error)
{
    const range *r = &l->ranges[s->parts->range];
    bool padded = (s->file && s->file->direct) || r->trim_front || r->trim_back;
    char *place = pointer_to(r->target + (s->offset - r->offset));
    return staged_read(l, state, s, padded || !is_of_one_range(s) ? NULL : place, error);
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
