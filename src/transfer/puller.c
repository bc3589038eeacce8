#include "transfer/puller.h"

#include "s3/session.h"

/* There are usually several: the threads of an export, the workers of a DataLoader. */
#define PULLERS 8

tw_status puller_open(puller *p, const dataset *d, interrupter stop, tw_error *error)
{
    *p = (puller){.slicer = {d}};
    TRY(engine_open(&p->engine, &(tw_transfer_options){0}, 1, error));
    TRY(route_open(&p->route, &p->engine, d, ACCESS_BUFFERED, 0, error));
    p->route.links[0] = (source_link){session_share(PULLERS), stop};
    return TW_OK;
}

void puller_close(puller *p)
{
    route_close(&p->route);
    engine_close(&p->engine);
    slicer_free(&p->slicer);
    buffer_free(&p->ranges);
}

tw_status puller_run(puller *p, tw_error *error)
{
    tw_status status = p->ranges.failed
                           ? fail_memory(error)
                           : engine_read(&p->engine, 0, &p->route, BUFFER_ITEMS(p->ranges, range),
                                         BUFFER_COUNT(p->ranges, range), error);
    buffer_clear(&p->ranges);
    return status;
}

tw_status puller_read(puller *p, uint64_t object, uint64_t offset, size_t size, void *to,
                      tw_error *error)
{
    buffer_clear(&p->ranges);
    if (p->sliced != object + 1) {
        slicer_free(&p->slicer);
        p->sliced = 0;
        TRY(slicer_add_object(&p->slicer, object, false, error));
        p->sliced = object + 1;
    }
    TRY(slicer_add_ranges(&p->slicer, object, offset, size, (uintptr_t)to, &p->ranges, error));
    return puller_run(p, error);
}
