/* The path `rdma`: a Tensorwell server puts the spans into the lane's window, back to back. */
#include "base/crc32c.h"
#include "s3/protocol/packed.h"
#include "source/s3.h"
#include "transfer/lane.h"

/* With the longest keys, a request of so many stays within the server's limit. */
#define REQUEST_SPANS_MAX 4096

/* A server reads for one request on one core, so a window is shared among several of this size. */
#define REQUEST_MIN_BYTES (2 * MIB)

typedef struct wanted_span {
    uint64_t offset;
    uint32_t size;
    uint32_t file;
} wanted_span;

static uint64_t span_bytes(const engine *e)
{
    return REQUEST_MIN_BYTES;
}

static tw_status fetch(lane *l, const span *s, uint64_t *address, counter *counted, tw_error *error)
{
    if (l->window_used + s->size > l->link.window.size ||
        BUFFER_COUNT(l->window_spans, wanted_span) == REQUEST_SPANS_MAX) {
        TRY(lane_flush(l, error));
    }
    wanted_span wanted = {s->offset, (uint32_t)s->size, s->parts->file};
    buffer_append(&l->window_spans, &wanted, sizeof wanted);
    *address = l->link.window.address + l->window_used;
    *counted = COUNT_LATER;
    l->window_used += s->size;
    return l->window_spans.failed ? fail_memory(error) : TW_OK;
}

const path_ops rdma_path = {TW_PATH_RDMA, 0, span_bytes, fetch};

static tw_status open_session(lane *l, s3_session **s, tw_error *error)
{
    return s3_dataset_session(l->route->dataset, &l->route->links[l - l->engine->lanes], s, error);
}

tw_status rdma_begin_job(lane *l, tw_error *error)
{
    s3_session *s = NULL;
    l->by_rdma = false;
    if (!l->route || !l->route->rdma.client) {
        return TW_OK;
    }
    TRY(open_session(l, &s, error));
    return link_prepare(&l->link, &l->route->rdma, s, l->engine->slot_bytes, &l->by_rdma, error);
}

/* The spans of one request. */
typedef struct group {
    const wanted_span *first;
    const wanted_span *end;
    uint64_t at; /* in the window */
    uint64_t size;
    uint32_t crc; /* the server's */
} group;

typedef struct batch {
    lane *lane;
    s3_windowed *windowed;
    group groups[WINDOW_REQUESTS_MAX];
    size_t count;
} batch;

static void cut_groups(batch *b)
{
    const lane *l = b->lane;
    const wanted_span *s = BUFFER_ITEMS(l->window_spans, wanted_span);
    const wanted_span *end = s + BUFFER_COUNT(l->window_spans, wanted_span);
    uint64_t enough = MAX(divide_up(l->window_used, WINDOW_REQUESTS_MAX), REQUEST_MIN_BYTES);
    for (uint64_t at = 0; s < end; b->count++) {
        group *g = &b->groups[b->count];
        for (*g = (group){s, .at = at}; s < end && g->size < enough; s++) {
            g->size += s->size;
        }
        g->end = s;
        at += g->size;
    }
}

static tw_status prepare(void *context, s3_call *c, tw_error *error)
{
    const batch *b = context;
    const group *g = &b->groups[c->number];
    for (const wanted_span *s = g->first; s < g->end; s++) {
        char text[TW_KEY_BYTES];
        s3_object o;
        TRY(s3_dataset_describe(b->lane->route->dataset, s->file, text, &o, error));
        packed_put(&c->body, &(packed_item){o.key, o.etag, s->offset, s->size});
    }
    call_as_batch(c);
    call_through_window(c, b->windowed, g->at, g->size);
    return TW_OK;
}

static tw_status finish(void *context, s3_call *c, tw_status outcome, tw_error *error)
{
    group *g = &((batch *)context)->groups[c->number];
    TRY(outcome);
    cursor reply = {buffer_slice(&c->document), false};
    cursor_copy(&reply, &g->crc, sizeof g->crc);
    return reply.failed || reply.rest.size > 0 ? fail(error, TW_IO, "the reply is no checksum")
                                               : TW_OK;
}

static tw_status request(void *context, s3_session *s, s3_windowed *windowed, tw_error *error)
{
    batch *b = context;
    b->windowed = windowed;
    return session_run(s, &(s3_work){b->count, prepare, finish, b, windowed->guest}, error);
}

static uint32_t promised_crc(const batch *b)
{
    uint32_t crc = 0;
    for (const group *g = b->groups; g < b->groups + b->count; g++) {
        crc = crc32c_join(crc, g->crc, g->size);
    }
    return crc;
}

/* By the processor at the destination, which on a GPU spares the CPU from touching a byte. */
static tw_status sum_window(lane *l, uint32_t *crc, tw_error *error)
{
    uint64_t address = l->link.window.address;
    if (!l->engine->gpu) {
        *crc = crc32c(pointer_to(address), l->window_used);
        return TW_OK;
    }
    buffer pieces = {0};
    for (unsigned at = 0, end = (unsigned)l->window_used, size = 0; at < end; at += size) {
        size = MIN(end - at, GATHER_PIECE_BYTES);
        piece p = {address + at, 0, size, end - at - size, PIECE_SUM | (at ? 0 : PIECE_FIRST)};
        buffer_append(&pieces, &p, sizeof p);
    }
    uint32_t total = 0;
    tw_status status = pieces.failed ? fail_memory(error)
                                     : gather_start(&l->gatherer, BUFFER_ITEMS(pieces, piece),
                                                    BUFFER_COUNT(pieces, piece), &total, error);
    buffer_free(&pieces);
    TRY(status);
    TRY(gather_finish(&l->gatherer, &total, error));
    *crc = ~total;
    return TW_OK;
}

tw_status rdma_finish_reads(lane *l, tw_error *error)
{
    if (l->window_spans.size == 0) {
        return TW_OK;
    }
    batch b = {l};
    cut_groups(&b);
    s3_session *s = NULL;
    uint32_t crc = 0;
    TRY(open_session(l, &s, error));
    tw_status status = link_request(&l->link, s, l->window_used, request, &b, error);
    TRY(status == TW_OK ? sum_window(l, &crc, error) : TW_OK);
    if (status == TW_OK && crc != promised_crc(&b)) {
        status = fail(error, TW_CORRUPT, "the bytes that arrive do not match their checksum");
    }
    l->rdma_failed = status != TW_OK && status != TW_CANCELLED;
    TRY(status);
    link_count(&l->link, l->window_used);
    session_client(s)->counts.bytes += l->window_used;
    return TW_OK;
}
