/* The requests whose bytes move by RDMA, a stage at a time, and the one that gets a token. */
#include "base/crc32c.h"
#include "base/text.h"
#include "s3/protocol/packed.h"
#include "server/http/reply.h"
#include "server/ops/operations.h"
#include "server/rdma/workers.h"
#include "server/routes.h"

#include <inttypes.h>

s3_code connect_rdma(request *r)
{
    if (!r->server->movers) {
        return refuse(r, S3_NotImplemented, "This server was started without --rdma");
    }
    uint64_t version = 0;
    if (!text_number(request_parameter(r, RDMA_PARAMETER), &version) || version != RDMA_VERSION) {
        return refuse(r, S3_NotImplemented,
                      "This server speaks version %d of the RDMA exchange, and the client another",
                      RDMA_VERSION);
    }
    uint64_t token = 0;
    unsigned port = 0;
    CHECK(movers_invite(r, &token, &port));
    reply_header_word(r, "Content-Type", "text/plain");
    buffer_printf(&r->reply.body, "%d %u %" PRIu64 " %u", RDMA_VERSION, port, token,
                  rdma_release());
    return S3_OK;
}

static s3_code move_then(request *r, place then, step_fn *step)
{
    r->passage->then = then;
    return request_then(r, ON_MOVER, step);
}

static char *stage_of(const request *r)
{
    return pointer_to(r->passage->stage->region.address);
}

/* ---- Reads ---- */

static step_fn fill_stage;

static s3_code after_put(request *r)
{
    passage *p = r->passage;
    p->moved += p->staged;
    p->staged = 0;
    if (r->reply.stream.left > 0) {
        return fill_stage(r);
    }
    reply_header_word(r, "Content-Type", PACKED_TYPE);
    buffer_append(&r->reply.body, &(uint32_t){~p->crc}, sizeof p->crc);
    return S3_OK;
}

static s3_code fill_stage(request *r)
{
    passage *p = r->passage;
    stream *s = &r->reply.stream;
    stream_read_ahead(s);
    size_t size = s->left > STAGE_BYTES ? stream_round(s, STAGE_BYTES) : s->left;
    tw_status status = stream_read(s, &r->runner->reader, stage_of(r), size, &p->staged, &r->error);
    /* The stream has moved on, so this step must not run again. */
    s3_code code = status == TW_OK ? S3_OK : request_failed(r, status);
    CHECK(code == S3_MOVED ? S3_InternalError : code);
    p->crc = crc32c_feed(p->crc, stage_of(r), size);
    return move_then(r, s->left > 0 ? ON_READER : ON_LOOP, after_put);
}

static s3_code begin_puts(request *r)
{
    CHECK(passage_take_stage(r));
    return after_put(r);
}

s3_code send_by_rdma(request *r)
{
    CHECK(passage_open(r));
    passage *p = r->passage;
    if (r->reply.stream.left > p->window.size) {
        return refuse(r, S3_InvalidArgument,
                      "The batch has %" PRIu64 " bytes, and the window only %" PRIu64,
                      r->reply.stream.left, p->window.size);
    }
    p->puts = true;
    p->crc = CRC32C_START;
    return move_then(r, ON_READER, begin_puts);
}

/* ---- Writes ---- */

static s3_code after_get(request *r)
{
    passage *p = r->passage;
    CHECK(payload_take(r, (slice){stage_of(r), p->staged}));
    p->moved += p->staged;
    p->staged = MIN(p->window.size - p->moved, STAGE_BYTES);
    if (p->staged > 0) {
        return move_then(r, ON_WRITER, after_get);
    }
    passage_close(r);
    return route_run_with_body(r);
}

static s3_code begin_gets(request *r)
{
    CHECK(passage_take_stage(r));
    return after_get(r);
}

s3_code receive_by_rdma(request *r)
{
    CHECK(passage_open(r));
    CHECK(payload_begin_rdma(r, r->passage->window.size));
    return move_then(r, ON_WRITER, begin_gets);
}
