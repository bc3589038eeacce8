/* The paths `staged` and `host` for a remote dataset: its source receives the bytes into the lane's
 * slot, or in host memory into their places. */
#include "transfer/lane.h"

/* The source joins neighbours itself, once it knows what its cache lacks. */
static uint64_t span_bytes(const engine *e)
{
    return 0;
}

static tw_status fetch(lane *l, const span *s, uint64_t *address, counter *counted, tw_error *error)
{
    const range *r = &l->ranges[s->last_range];
    *address = r->target + (s->offset - r->offset);
    *counted = l->engine->gpu ? COUNT_STAGED : COUNT_HOST;
    object_read read = {s->offset, pointer_to(*address), (uint32_t)s->size, r->file, s->last_range};
    if (l->engine->gpu || r->trim_front || r->trim_back) {
        size_t at = 0;
        TRY(staged_take_slot(l, s->size, 1, &at, error));
        read.to = l->slot.host + at;
        *address = l->slot.address + at;
    }
    buffer_append(&l->remote_reads, &read, sizeof read);
    return l->remote_reads.failed ? fail_memory(error) : TW_OK;
}

const path_ops remote_path = {TW_PATH_STAGED, 0, span_bytes, fetch};

tw_status remote_finish_reads(lane *l, tw_error *error)
{
    if (l->remote_reads.size == 0) {
        return TW_OK;
    }
    const dataset *d = l->route->dataset;
    const object_read *failed = NULL;
    tw_status status = d->ops->fetch(d, &l->route->links[l - l->engine->lanes],
                                     BUFFER_ITEMS(l->remote_reads, object_read),
                                     BUFFER_COUNT(l->remote_reads, object_read), &failed, error);
    return failed ? lane_blame(l, failed->tag, status, error) : status;
}
