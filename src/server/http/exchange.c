#include "server/http/exchange.h"

#include "base/clock.h"
#include "base/text.h"
#include "server/auth/auth.h"
#include "server/http/content.h"
#include "server/http/reply.h"
#include "server/http/steps.h"
#include "server/ops/operations.h"
#include "server/rdma/workers.h"
#include "server/routes.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

/* A client that is still sending may lose an early answer to the reset that follows it. So a
 * refused body up to this size is read to its end first. */
#define DRAIN_BYTES (64 * MIB)
#define USUAL_HEADERS_BYTES 512
/* Larger replies go out at once, while their bytes are in the cache. */
#define BURST_REPLY_BYTES (8 * KIB)

static s3_code admit(request *r)
{
    CHECK(r->operation && r->operation->need == NEED_NOTHING ? S3_OK : authenticate(r));
    CHECK(route_check(r));
    CHECK(payload_begin(r));
    return request_then(r, ON_LOOP, route_admit);
}

/* The request must see what any node had acknowledged by this time. */
static int64_t must_see_ns(const request *r)
{
    double stale_s = route_only_reads(r) ? r->server->options.max_staleness_s : 0;
    return MAX(r->started_ns - (int64_t)(stale_s * NS_PER_S), SYNC_ANY_TIME);
}

static s3_code catch_up(request *r)
{
    STORE(store_sync_since(r->server->store, must_see_ns(r), &r->error));
    return request_then(r, ON_LOOP, admit);
}

static s3_code begin(request *r, const char *method, const char *path)
{
    s3_code parsed = request_parse(r, method, path);
    CHECK(payload_measure(r));
    CHECK(parsed);
    if (slice_is(r->method, "OPTIONS")) {
        return request_header(r, "origin").data ? S3_AccessForbidden : S3_BadRequest;
    }
    r->operation = route_find(r);
    /* Before the signature, since the keys are in the log too. */
    const tw_store *store = r->server->store;
    bool behind = store->backend->replicated && r->operation && r->operation->run != get_metrics &&
                  !store_is_synced(store, must_see_ns(r));
    return behind ? request_then(r, ON_SYNCER, catch_up) : admit(r);
}

static request *request_start(loop *l, struct MHD_Connection *connection, const char *method,
                              const char *path)
{
    request *r = malloc(sizeof *r);
    if (!r) {
        return NULL;
    }
    memset(r, 0, offsetof(request, error.message));
    r->server = l->server;
    r->loop = l;
    r->connection = connection;
    r->started_ns = monotonic_ns();
    r->reply.status = 200;
    hex_encode(&(uint64_t){__builtin_bswap64(l->next_id++)}, sizeof l->next_id, r->id);
    l->active++;
    buffer_reserve(&r->reply.headers, USUAL_HEADERS_BYTES);
    r->code = begin(r, method, path);
    return r;
}

static ssize_t pull(void *context, uint64_t position, char *to, size_t size)
{
    request *r = context;
    size_t got = 0;
    if (r->away) {
        return 0;
    }
    if (r->code == S3_OK && !r->server->aborting) {
        got = content_take(r, to, size);
        if (got > 0 || !steps_advance(r)) {
            return (ssize_t)got;
        }
        return MHD_CONTENT_READER_END_OF_STREAM;
    }
    /* The status has gone out, so a body that ends early is all that can tell the client. */
    reply_report(r);
    return MHD_CONTENT_READER_END_WITH_ERROR;
}

static struct MHD_Response *make_response(request *r)
{
    reply *p = &r->reply;
    if (p->way == BY_ONE_RUN) {
        stream_run run = stream_next_run(&p->stream);
        int fd = fcntl(run.fd, F_DUPFD_CLOEXEC, 0);
        return fd < 0 ? NULL : MHD_create_response_from_fd_at_offset64(run.size, fd, run.offset);
    }
    if (p->way == BY_RUNS) {
        struct MHD_Response *response =
            MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, 1, pull, r, NULL);
        if (response) {
            MHD_set_response_options(
                response, MHD_RF_HTTP_VERSION_1_0_ONLY | MHD_RF_INSANITY_HEADER_CONTENT_LENGTH,
                MHD_RO_END);
        }
        return response;
    }
    if (p->length > p->body.size) {
        return MHD_create_response_from_callback(p->length, MAX(p->block_bytes, 1), pull, r, NULL);
    }
    p->length = p->body.size;
    return MHD_create_response_from_buffer(p->body.size, p->body.data, MHD_RESPMEM_PERSISTENT);
}

static enum MHD_Result respond(request *r)
{
    reply *p = &r->reply;
    r->phase = AT_REPLY;
    passage_close(r);
    if (r->code == S3_OK && (p->headers.failed || p->body.failed)) {
        r->code = S3_SlowDown;
    }
    if (r->code != S3_OK) {
        reply_error(r);
    }
    reply_header_word(r, "x-amz-request-id", r->id);
    reply_header_word(r, "Server", "Tensorwell");
    if (request_header(r, "x-amz-rdma-token").data) {
        reply_header_word(r, "x-amz-rdma-reply", "501");
    }
    if (r->server->movers) {
        reply_header_word(r, RDMA_OFFER_HEADER, RDMA_VERSION_TEXT);
    }
    if (p->way == BY_RUNS) {
        reply_header_number(r, "Content-Length", p->length);
    }
    if (r->server->stopping) {
        reply_header_word(r, "Connection", "close");
    }
    struct MHD_Response *response = p->headers.failed ? NULL : make_response(r);
    if (!response) {
        return MHD_NO;
    }
    for (slice rest = buffer_slice(&p->headers); rest.size > 0;) {
        const char *name = text_cut(&rest, '\0').data;
        slice value = text_cut(&rest, '\0');
        /* libmicrohttpd refuses an empty value, and clients trim a blank one. */
        MHD_add_response_header(response, name, value.size ? value.data : " ");
    }
    enum MHD_Result result = MHD_queue_response(r->connection, p->status, response);
    MHD_destroy_response(response);
    return result;
}

static enum MHD_Result after_headers(request *r)
{
    if (!steps_advance(r)) {
        return MHD_YES;
    }
    r->phase = AT_BODY;
    uint64_t coming = r->payload.wire_size;
    if (r->code != S3_OK && coming > 0 &&
        ((coming > DRAIN_BYTES && coming != SIZE_UNKNOWN) || r->payload.unframed ||
         text_matches(request_header(r, "expect"), "100-continue"))) {
        return respond(r);
    }
    return MHD_YES;
}

/* libmicrohttpd takes no answer in the middle of a body. */
static enum MHD_Result receive(request *r, const char *data, size_t *size)
{
    slice rest = {data, *size};
    if (r->code == S3_OK) {
        r->code = payload_receive(r, &rest);
    }
    if (r->code != S3_OK) {
        r->next = NULL;
        r->payload.drained += rest.size;
        *size = 0;
        /* A large object's sender is known, and should hear why it failed. */
        uint64_t known = r->payload.spooled.spool ? r->payload.size : 0;
        return r->payload.drained <= DRAIN_BYTES + known ? MHD_YES : MHD_NO;
    }
    *size = rest.size;
    steps_advance(r);
    return MHD_YES;
}

enum MHD_Result exchange_handle(void *context, struct MHD_Connection *connection, const char *path,
                                const char *method, const char *version, const char *data,
                                size_t *size, void **state)
{
    loop *l = context;
    request *r = *state = *state ? *state : request_start(l, connection, method, path);
    if (r && r->away) {
        return MHD_YES;
    }
    if (!r || l->server->aborting) {
        return MHD_NO;
    }
    if (r->phase == AT_HEADERS) {
        return after_headers(r);
    }
    if (*size > 0) {
        metrics_add(&l->metrics.received_bytes, *size);
        enum MHD_Result result = receive(r, data, size);
        metrics_add(&l->metrics.received_bytes, -(uint64_t)*size);
        return result;
    }
    if (r->phase == AT_BODY && r->code == S3_OK) {
        request_then(r, payload_is_small(&r->payload) ? ON_LOOP : ON_WRITER, route_run);
    }
    bool fresh = r->phase == AT_BODY;
    r->phase = AT_WORK;
    if (!steps_advance(r)) {
        return MHD_YES;
    }
    /* Without a response, libmicrohttpd asks again in the next turn. So a busy loop works on all
     * its requests and then sends all the replies, which keeps either code in the cache, and wakes
     * a client once rather than for each. */
    bool later = fresh && l->finished++ > 0 && r->reply.length <= BURST_REPLY_BYTES;
    return later ? MHD_YES : respond(r);
}

void exchange_free(request *r)
{
    if (r->state) {
        r->free_state(r->state);
    }
    if (r->charged_bytes > 0) {
        r->server->buffered_bytes -= r->charged_bytes;
    }
    passage_close(r);
    payload_free(&r->payload);
    reply_free(&r->reply);
    buffer_free(&r->metadata);
    buffer_free(&r->items);
    keyring_release(r->keys);
    r->loop->active--;
    free(r->query);
    free(r);
}

static s3_code clean_up(request *r)
{
    payload_release_runs(r);
    return S3_OK;
}

void exchange_end(void *context, struct MHD_Connection *connection, void **state,
                  enum MHD_RequestTerminationCode why)
{
    request *r = *state;
    if (!r) {
        return;
    }
    *state = NULL;
    bool whole = why == MHD_REQUEST_TERMINATED_COMPLETED_OK && r->phase == AT_REPLY;
    outcome result = {
        .status = whole ? r->reply.status : STATUS_CUT_OFF,
        .sent_bytes = whole && !request_is_head(r) ? r->reply.length : 0,
        .duration_ns = monotonic_ns() - r->started_ns,
    };
    metrics_record(&r->loop->metrics, r->operation, &result);
    access_log_record(&r->server->log, r, &result);
    r->connection = NULL;
    r->next = NULL;
    if (r->payload.spooled.spool) {
        request_then(r, ON_WRITER, clean_up);
    }
    if (steps_advance(r)) {
        exchange_free(r);
    }
}
