#include "server/http/content.h"

#include "base/io.h"

#include <microhttpd.h>
#include <sys/sendfile.h>
#include <sys/socket.h>

/* Stays in a core's own cache between the read, the checksum and the send. */
#define BUFFER_BYTES (256 * KIB)

/* One run is verified whole before its first byte goes out, so it must be quick to read, and small
 * beside the page cache, where it has to stay until it is sent. */
#define ONE_RUN_MIN_BYTES MIB
#define ONE_RUN_MAX_BYTES (128 * MIB)
#define RUNS_MIN_BYTES (32 * MIB)
#define RUNS_STEP_BYTES (8 * MIB)
/* In one turn of a loop. */
#define SEND_BYTES MIB

static tw_status fill_from_stream(request *r, char *to, size_t size, size_t *got)
{
    stream *s = &r->reply.stream;
    return stream_read(s, &r->context->reader, to, stream_round(s, size), got, &r->error);
}

/* Fills `body`. On a loop it keeps what it got before it would have waited. */
static s3_code refill(request *r)
{
    reply *p = &r->reply;
    size_t wanted = MIN(p->block_bytes, p->body.size + p->unfilled);
    if (!buffer_reserve(&p->body, wanted - p->body.size)) {
        return S3_SlowDown;
    }
    if (!r->context->view) {
        stream_read_ahead(&p->stream);
    }
    size_t got = 0;
    tw_status status = p->fill(r, p->body.data + p->body.size, wanted - p->body.size, &got);
    p->body.size += got;
    p->unfilled -= got;
    STORE(status);
    return S3_OK;
}

/* For a run that a shared store's cache has no room for. */
static s3_code copy_run(request *r)
{
    reply *p = &r->reply;
    if (p->block_bytes == 0) {
        p->block_bytes = request_allowance(r, MIN(p->stream.left, RUNS_STEP_BYTES));
        request_charge(r, p->block_bytes);
    }
    if (!buffer_reserve(&p->body, p->block_bytes)) {
        return S3_SlowDown;
    }
    size_t got = 0;
    STORE(fill_from_stream(r, p->body.data, MIN(p->block_bytes, p->stream.left), &got));
    p->way = BY_RUNS;
    p->body.size = got;
    return S3_OK;
}

static s3_code verify_run(request *r)
{
    reply *p = &r->reply;
    uint64_t size = stream_next_run(&p->stream).size;
    size = p->way == BY_RUNS ? MIN(size, RUNS_STEP_BYTES) : size;
    tw_status status = stream_verify_run(&p->stream, &r->context->reader, size, &r->error);
    if (status == TW_NO_SPACE) {
        return copy_run(r);
    }
    STORE(status);
    p->verified = size;
    return S3_OK;
}

s3_code content_begin(request *r, uint64_t length, fill_fn *fill)
{
    reply *p = &r->reply;
    p->length = p->unfilled = length;
    if (length == 0 || request_is_head(r)) {
        return S3_OK;
    }
    if (!fill && !r->service->options.tls_cert && length >= ONE_RUN_MIN_BYTES) {
        bool one = stream_next_run(&p->stream).size == length && length <= ONE_RUN_MAX_BYTES;
        p->way = one ? BY_ONE_RUN : length >= RUNS_MIN_BYTES ? BY_RUNS : BY_COPY;
    }
    if (p->way != BY_COPY) {
        return request_then(r, ON_READER, verify_run);
    }
    p->fill = fill ? fill : fill_from_stream;
    p->block_bytes = request_allowance(r, MIN(length, BUFFER_BYTES));
    if (p->block_bytes < length) {
        /* libmicrohttpd has a buffer of its own. */
        p->block_bytes = request_allowance(r, 2 * BUFFER_BYTES) / 2;
    }
    request_charge(r, p->block_bytes < length ? 2 * p->block_bytes : length);
    /* A batch tries a loop first, since a reader asks the kernel for each piece ahead of time. */
    return request_then(r, r->context->view || fill ? ON_LOOP : ON_READER, refill);
}

/* Sends what the socket takes now, and gives the byte after that. Sending that one makes
 * libmicrohttpd wait for room, notice a failure, and count the connection as alive. */
static size_t send_verified(request *r, char *to)
{
    reply *p = &r->reply;
    int socket =
        MHD_get_connection_info(r->connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    if (p->body_sent < p->body.size) {
        size_t size = MIN(p->body.size - p->body_sent - 1, SEND_BYTES);
        ssize_t sent = send(socket, p->body.data + p->body_sent, size, MSG_NOSIGNAL);
        p->body_sent += (size_t)MAX(sent, 0);
        *to = p->body.data[p->body_sent++];
        return 1;
    }
    p->body_sent = p->body.size = 0;
    if (p->verified > 0) {
        stream_run run = stream_next_run(&p->stream);
        off_t offset = (off_t)run.offset;
        sendfile(socket, run.fd, &offset, MIN(p->verified - 1, SEND_BYTES));
        size_t got = io_read_all(run.fd, to, 1, (uint64_t)offset) == 0;
        uint64_t size = (uint64_t)offset - run.offset + got;
        stream_skip(&p->stream, size);
        /* After a failure, verifying again finds its cause. */
        p->verified = got ? p->verified - size : 0;
        if (got) {
            return got;
        }
    }
    request_then(r, ON_READER, p->stream.left > 0 ? verify_run : NULL);
    return 0;
}

size_t content_take(request *r, char *to, size_t size)
{
    reply *p = &r->reply;
    if (p->way == BY_RUNS) {
        return send_verified(r, to);
    }
    size_t got = MIN(size, p->body.size - p->body_sent);
    if (got > 0) {
        memcpy(to, p->body.data + p->body_sent, got);
        p->body_sent += got;
        return got;
    }
    p->body_sent = p->body.size = 0;
    /* What fails here fails again on a reader, which can tell cold from damaged. */
    p->fill(r, to, MIN(size, p->unfilled), &got);
    p->unfilled -= got;
    if (got == 0) {
        metrics_add(r->context->cold_reads, 1);
        request_then(r, ON_READER, refill);
    }
    return got;
}
