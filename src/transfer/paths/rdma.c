/* The path `rdma`: a Tensorwell server puts the spans into the lane's window, back to back, or
 * takes the parts of an upload from there. */
#include "base/crc32c.h"
#include "s3/protocol/packed.h"
#include "source/s3_dataset.h"
#include "store/format/object.h"
#include "transfer/lane.h"
#include "transfer/paths/link.h"
#include "transfer/portion.h"

#include <stdlib.h>

/* With the longest keys, a request of so many stays within the server's limit. */
#define REQUEST_SPANS_MAX 4096

/* A server reads for one request on one core, so a window is shared among several of this size. */
#define REQUEST_MIN_BYTES (2 * MIB)

typedef struct wanted_span {
    uint64_t offset;
    uint32_t size;
    uint32_t file;
} wanted_span;

typedef struct rdma {
    rdma_link link;
    buffer spans;  /* of wanted_span */
    uint64_t used; /* of the window */
    bool failed;   /* the job in hand, by a fault that a new connection or HTTP may not have */
} rdma;

static uint64_t span_bytes(const engine *e, const open_file *f)
{
    return REQUEST_MIN_BYTES;
}

static tw_status submit(lane *l, void *state, span *s, tw_error *error)
{
    rdma *r = state;
    if (r->used + s->size > r->link.window.size ||
        BUFFER_COUNT(r->spans, wanted_span) == REQUEST_SPANS_MAX) {
        TRY(lane_flush(l, error));
    }
    wanted_span wanted = {s->offset, (uint32_t)s->size, s->parts->file};
    buffer_append(&r->spans, &wanted, sizeof wanted);
    s->address = r->link.window.address + r->used;
    r->used += s->size;
    return r->spans.failed ? fail_memory(error) : TW_OK;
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
    const dataset *dataset;
    s3_windowed windowed;
    group groups[WINDOW_REQUESTS_MAX];
    size_t count;
} batch;

static void cut_groups(batch *b, const rdma *r)
{
    const wanted_span *s = BUFFER_ITEMS(r->spans, wanted_span);
    const wanted_span *end = s + BUFFER_COUNT(r->spans, wanted_span);
    uint64_t enough = MAX(divide_up(r->used, WINDOW_REQUESTS_MAX), REQUEST_MIN_BYTES);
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
    batch *b = context;
    const group *g = &b->groups[c->number];
    for (const wanted_span *s = g->first; s < g->end; s++) {
        char text[TW_KEY_BYTES];
        s3_object o;
        TRY(remote_describe(b->dataset, s->file, text, &o, error));
        packed_put(&c->body, &(packed_item){o.key, o.etag, s->offset, s->size});
    }
    call_as_batch(c);
    call_through_window(c, &b->windowed, g->at, g->size);
    return TW_OK;
}

static tw_status take_reply(void *context, s3_call *c, tw_status outcome, tw_error *error)
{
    group *g = &((batch *)context)->groups[c->number];
    TRY(outcome);
    cursor reply = {buffer_slice(&c->document), false};
    cursor_copy(&reply, &g->crc, sizeof g->crc);
    return reply.failed || reply.rest.size > 0 ? fail(error, TW_IO, "the reply is no checksum")
                                               : TW_OK;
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
static tw_status sum_window(lane *l, const rdma *r, uint32_t *crc, tw_error *error)
{
    uint64_t address = r->link.window.address;
    if (!l->engine->gpu) {
        *crc = crc32c(pointer_to(address), r->used);
        return TW_OK;
    }
    buffer pieces = {0};
    for (unsigned at = 0, end = (unsigned)r->used, size = 0; at < end; at += size) {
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

static tw_status finish(lane *l, void *state, tw_error *error)
{
    rdma *r = state;
    if (r->spans.size == 0) {
        return TW_OK;
    }
    s3_session *s = NULL;
    TRY(lane_wait(l, error));
    TRY(remote_session(l->route->dataset, lane_link(l), &s, error));
    batch b = {l->route->dataset, link_begin_requests(&r->link, r->used)};
    cut_groups(&b, r);
    tw_status status =
        session_run(s, &(s3_work){b.count, prepare, take_reply, &b, b.windowed.events}, error);
    link_end_requests(&r->link, &b.windowed, status);
    if (status == TW_OK) {
        uint32_t crc = 0;
        TRY(sum_window(l, r, &crc, error));
        if (crc != promised_crc(&b)) {
            status = fail(error, TW_CORRUPT, "the bytes that arrive do not match their checksum");
        }
    }
    r->failed = status != TW_OK && status != TW_CANCELLED;
    TRY(status);
    link_count(&r->link, r->used);
    session_client(s)->counts.bytes += r->used;
    buffer_clear(&r->spans);
    return TW_OK;
}

static void release(lane *l, void *state)
{
    rdma *r = state;
    buffer_clear(&r->spans);
    r->used = 0;
}

static void close_state(void *state)
{
    rdma *r = state;
    link_close(&r->link);
    buffer_free(&r->spans);
}

/* A job that RDMA fails starts again: on a new connection, and then over HTTP. With the path
 * forced, that only serves to name an object that is at fault, which a batch does not. */
static tw_status run_job(lane *l, void *state, job_fn *run, tw_error *error)
{
    rdma *r = state;
    engine *e = r->link.engine = l->engine;
    server_plan *plan = &l->route->server;
    tw_error cause;
    unsigned failures = 0;
    do {
        s3_session *s = NULL;
        bool ready = false;
        TRY(remote_session(l->route->dataset, lane_link(l), &s, error));
        TRY(link_prepare(&r->link, plan, s, e->slot_bytes, &ready, error));
        l->remote_path = ready ? plan->path : e->general;
        r->failed = false;
        tw_status status = run(l, &cause);
        if (!r->failed) {
            return status == TW_OK ? TW_OK : error_copy(error, &cause);
        }
        lane_release(l);
    } while (link_recover(&r->link, plan, ++failures, &cause));
    l->remote_path = e->general;
    TRY(run(l, error));
    error_prefix(&cause, "the path `rdma` has failed");
    return e->forced ? error_copy(error, &cause) : TW_OK;
}

/* Brings a part together in the window, and sums it on the way. */
static tw_status fill_window(portion whole, shared_memory window, uint32_t *crc, tw_error *error)
{
    uint32_t *sums = calloc(block_count(whole.size), sizeof *sums);
    tw_status status = sums ? TW_OK : fail_memory(error);
    uint64_t step = window.host ? whole.size : whole.engine->slot_bytes;
    for (uint64_t at = 0; status == TW_OK && at < whole.size; at += step) {
        portion p = whole;
        p.start += at;
        p.size = MIN(whole.size - at, step);
        p.sums = sums + at / BLOCK_BYTES;
        p.room = window;
        status = portion_pack(&p, window.address + at, error);
    }
    *crc = 0;
    for (uint64_t at = 0; status == TW_OK && at < whole.size; at += BLOCK_BYTES) {
        *crc = crc32c_join(*crc, sums[at / BLOCK_BYTES], MIN(whole.size - at, BLOCK_BYTES));
    }
    free(sums);
    return status;
}

static tw_status upload_part_by_rdma(void *state, const s3_part *p, bool *sent, tw_error *error)
{
    rdma_link *k = &((rdma *)state)->link;
    k->engine = p->bytes.engine;
    tw_error cause;
    unsigned failures = 0;
    do {
        bool ready = false;
        TRY(link_prepare(k, p->plan, p->session, p->window_bytes, &ready, error));
        if (!ready) {
            return TW_OK;
        }
        s3_windowed windowed = link_begin_requests(k, p->bytes.size);
        s3_bytes bytes = {.by_crc = true, .windowed = &windowed};
        TRY(fill_window(p->bytes, k->window, &bytes.crc, error));
        tw_status status = s3_part_put(p, bytes, &cause);
        link_end_requests(k, &windowed, status);
        if (status == TW_OK) {
            *sent = true;
            link_count(k, p->bytes.size);
            return TW_OK;
        }
    } while (cause.status != TW_CANCELLED && link_recover(k, p->plan, ++failures, &cause));
    return cause.status == TW_CANCELLED || k->engine->forced ? error_copy(error, &cause) : TW_OK;
}

const path_ops rdma_path = {
    .name = "rdma",
    .id = TW_PATH_RDMA,
    .counter = COUNT_LATER,
    .state_bytes = sizeof(rdma),
    .to_gpu = true,
    .to_host = true,
    .needs_server = true,
    .writes = true,
    .span_bytes = span_bytes,
    .submit = submit,
    .finish = finish,
    .release = release,
    .close = close_state,
    .suits_server = link_suits,
    .run_job = run_job,
    .upload = upload_part_by_rdma,
};
