#include "transfer/host_reader.h"

#include "s3/client/session.h"

/* There are usually several: the threads of an export, the workers of a DataLoader. */
#define HOST_READERS 8

static tw_status open_route(host_reader *p, const dataset *d, interrupter stop, tw_error *error)
{
    TRY(route_open(&p->route, &p->engine, d, ACCESS_BUFFERED, 0, error));
    p->route.links[0] = (source_link){session_share(HOST_READERS), stop};
    return TW_OK;
}

tw_status host_reader_open(host_reader *p, const dataset *d, interrupter stop, tw_error *error)
{
    *p = (host_reader){.slicer = {d}};
    TRY(engine_open(&p->engine, &(tw_transfer_options){0}, 1, error));
    return open_route(p, d, stop, error);
}

tw_status host_reader_open_beside(host_reader *p, const dataset *d, engine *e, tw_error *error)
{
    *p = (host_reader){.slicer = {d}};
    TRY(engine_open_beside(&p->engine, e, error));
    return open_route(p, d, (interrupter){engine_is_cancelled, e}, error);
}

void host_reader_close(host_reader *p)
{
    route_close(&p->route);
    engine_close(&p->engine);
    slicer_free(&p->slicer);
    buffer_free(&p->ranges);
}

tw_status host_reader_run(host_reader *p, tw_error *error)
{
    tw_status status = p->ranges.failed
                           ? fail_memory(error)
                           : engine_read(&p->engine, 0, &p->route, BUFFER_ITEMS(p->ranges, range),
                                         BUFFER_COUNT(p->ranges, range), error);
    buffer_clear(&p->ranges);
    return status;
}

tw_status host_reader_read_many(host_reader *p, uint64_t object, const tw_range *ranges,
                                size_t count, tw_error *error)
{
    buffer_clear(&p->ranges);
    if (p->sliced != object + 1) {
        slicer_free(&p->slicer);
        p->sliced = 0;
        TRY(slicer_add_object(&p->slicer, object, false, error));
        p->sliced = object + 1;
    }
    for (const tw_range *r = ranges; r < ranges + count; r++) {
        TRY(slicer_add_ranges(&p->slicer, object, r->offset, r->size, (uintptr_t)r->memory,
                              &p->ranges, error));
    }
    return host_reader_run(p, error);
}

tw_status host_reader_read(host_reader *p, uint64_t object, uint64_t offset, size_t size, void *to,
                           tw_error *error)
{
    return host_reader_read_many(p, object, &(tw_range){offset, size, to}, 1, error);
}
