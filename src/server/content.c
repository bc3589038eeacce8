#include "server/content.h"

/* Stays in a core's own cache between the read, the checksum and the send. */
#define BUFFER_BYTES (256 * KIB)

/* A run is verified whole before its first byte goes out, so it must be quick to read, and small
 * beside the page cache, where it has to stay until it is sent. */
#define RUN_MIN_BYTES MIB
#define RUN_MAX_BYTES (128 * MIB)

static tw_status fill_from_stream(request *r, char *to, size_t size, size_t *got)
{
    stream *s = &r->reply.stream;
    return stream_read(s, &r->runner->reader, to, stream_round(s, size), got, &r->error);
}

/* Fills `body`. On a loop it keeps what it got before it would have waited. */
static s3_code refill(request *r)
{
    reply *p = &r->reply;
    size_t wanted = MIN(p->block_bytes, p->body.size + p->unfilled);
    if (!buffer_reserve(&p->body, wanted - p->body.size)) {
        return S3_SlowDown;
    }
    if (!r->runner->view) {
        stream_read_ahead(&p->stream);
    }
    size_t got = 0;
    tw_status status = p->fill(r, p->body.data + p->body.size, wanted - p->body.size, &got);
    p->body.size += got;
    p->unfilled -= got;
    STORE(status);
    return S3_OK;
}

static s3_code verify_run(request *r)
{
    STORE(stream_verify_run(&r->reply.stream, &r->runner->reader, &r->error));
    r->reply.from_file = true;
    return S3_OK;
}

s3_code content_begin(request *r, uint64_t length, fill_fn *fill)
{
    reply *p = &r->reply;
    p->length = p->unfilled = length;
    if (length == 0 || request_is_head(r)) {
        return S3_OK;
    }
    if (!fill && length >= RUN_MIN_BYTES && length <= RUN_MAX_BYTES &&
        !r->server->options.tls_cert && stream_is_one_run(&p->stream, &(int){0}, &(uint64_t){0})) {
        return request_then(r, ON_READER, verify_run);
    }
    p->fill = fill ? fill : fill_from_stream;
    p->block_bytes = request_allowance(r, MIN(length, BUFFER_BYTES));
    if (p->block_bytes < length) {
        /* libmicrohttpd has a buffer of its own. */
        p->block_bytes = request_allowance(r, 2 * BUFFER_BYTES) / 2;
    }
    request_charge(r, p->block_bytes < length ? 2 * p->block_bytes : length);
    return request_then(r, r->runner->view ? ON_LOOP : ON_READER, refill);
}

size_t content_take(request *r, char *to, size_t size)
{
    reply *p = &r->reply;
    size_t got = MIN(size, p->body.size - p->body_sent);
    if (got > 0) {
        memcpy(to, p->body.data + p->body_sent, got);
        p->body_sent += got;
        return got;
    }
    p->body_sent = p->body.size = 0;
    r->runner = &r->loop->runner;
    /* What fails here fails again on a reader, which can tell cold from damaged. */
    p->fill(r, to, MIN(size, p->unfilled), &got);
    p->unfilled -= got;
    if (got == 0) {
        metrics_add(&r->loop->metrics.waits, 1);
        request_then(r, ON_READER, refill);
    }
    return got;
}
