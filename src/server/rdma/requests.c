#include "server/rdma/requests.h"

#include "base/crc32c.h"
#include "base/text.h"
#include "s3/protocol/packed.h"
#include "server/http/payload.h"
#include "server/http/reply.h"
#include "server/rdma/workers.h"

#include <inttypes.h>

s3_code connect_rdma(request *r)
{
    if (!r->service->rdma) {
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
    CHECK(rdma_issue_token(r, &token, &port));
    reply_header_word(r, "Content-Type", "text/plain");
    buffer_printf(&r->reply.body, "%d %u %" PRIu64 " %u", RDMA_VERSION, port, token,
                  rdma_release());
    return S3_OK;
}

static char *buffer_of(const request *r)
{
    return pointer_to(r->rdma->bounce->region.address);
}

/* ---- Reads ---- */

static step_fn fill_buffer;

static s3_code after_put(request *r)
{
    rdma_transfer *x = r->rdma;
    x->moved += x->staged;
    x->staged = 0;
    if (r->reply.stream.left > 0) {
        return fill_buffer(r);
    }
    reply_header_word(r, "Content-Type", PACKED_TYPE);
    buffer_append(&r->reply.body, &(uint32_t){~x->crc}, sizeof x->crc);
    return S3_OK;
}

static s3_code fill_buffer(request *r)
{
    rdma_transfer *x = r->rdma;
    stream *s = &r->reply.stream;
    stream_read_ahead(s);
    size_t size = s->left > BOUNCE_BYTES ? stream_round(s, BOUNCE_BYTES) : s->left;
    tw_status status =
        stream_read(s, &r->context->reader, buffer_of(r), size, &x->staged, &r->error);
    /* The stream has moved on, so this step must not run again. */
    if (status != TW_OK) {
        s3_code code = request_failed(r, status);
        return code == S3_MOVED ? S3_InternalError : code;
    }
    x->crc = crc32c_feed(x->crc, buffer_of(r), size);
    return rdma_transfer_move(r, s->left > 0 ? ON_READER : ON_LOOP, after_put);
}

static s3_code begin_puts(request *r)
{
    CHECK(rdma_transfer_take_buffer(r));
    return after_put(r);
}

s3_code send_by_rdma(request *r)
{
    CHECK(rdma_transfer_open(r));
    rdma_transfer *x = r->rdma;
    if (r->reply.stream.left > x->window.size) {
        return refuse(r, S3_InvalidArgument,
                      "The batch has %" PRIu64 " bytes, and the window only %" PRIu64,
                      r->reply.stream.left, x->window.size);
    }
    x->puts = true;
    x->crc = CRC32C_START;
    return rdma_transfer_await_slot(r, ON_READER, begin_puts);
}

/* ---- Writes ---- */

static s3_code after_get(request *r)
{
    rdma_transfer *x = r->rdma;
    CHECK(payload_take(r, (slice){buffer_of(r), x->staged}));
    x->moved += x->staged;
    x->staged = MIN(x->window.size - x->moved, BOUNCE_BYTES);
    if (x->staged > 0) {
        return rdma_transfer_move(r, ON_WRITER, after_get);
    }
    rdma_transfer_close(r);
    return payload_then_run(r);
}

static s3_code begin_gets(request *r)
{
    CHECK(rdma_transfer_take_buffer(r));
    return after_get(r);
}

s3_code receive_by_rdma(request *r)
{
    CHECK(rdma_transfer_open(r));
    CHECK(payload_begin_rdma(r, r->rdma->window.size));
    return rdma_transfer_await_slot(r, ON_WRITER, begin_gets);
}
