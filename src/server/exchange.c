#include "server/exchange.h"

#include "base/clock.h"
#include "base/io.h"
#include "base/text.h"
#include "s3/protocol/packed.h"
#include "server/admin/console.h"
#include "server/http/content.h"
#include "server/http/form.h"
#include "server/http/payload.h"
#include "server/http/reply.h"
#include "server/http/steps.h"
#include "server/ops/cors.h"
#include "server/ops/post.h"
#include "server/rdma/workers.h"
#include "server/routes.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/random.h>

/* A client that is still sending may lose an early answer to the reset that follows it. So a
 * refused body up to this size is read to its end first. */
#define DISCARD_MAX_BYTES (64 * MIB)
#define USUAL_HEADERS_BYTES 512
/* Larger replies go out at once, while their bytes are in the cache. */
#define BURST_REPLY_BYTES (8 * KIB)

/* A turn has many requests at once, and glibc's quick lists hold only a few small blocks. So a loop
 * keeps the memory of this many requests, with their blocks up to this size. */
#define SPARES_MAX 128
#define SPARE_BLOCK_MAX_BYTES (4 * KIB)

/* What a spare request keeps. */
typedef struct blocks {
    field *query;
    size_t query_bytes;
    buffer headers;
    buffer body;
} blocks;

/* A request, with what only its loop knows of it. */
typedef struct exchange {
    dispatcher *dispatcher;
    enum {
        AT_HEADERS,
        AT_BODY,
        AT_WORK,
        AT_REPLY
    } phase;
    bool away;
    uint64_t discarded_bytes; /* of the body, after a refusal */
    blocks kept;              /* while it is a spare */
    request request;
} exchange;

static exchange *exchange_of(request *r)
{
    return (exchange *)((char *)r - offsetof(exchange, request));
}

/* Runs the steps that belong on the loop. False if it has handed the request on, and then the loop
 * must not touch it until it returns. */
static bool advance(exchange *x)
{
    dispatcher *d = x->dispatcher;
    request *r = &x->request;
    while (r->next && r->place == ON_LOOP) {
        step_run(r, &d->context);
    }
    if (!r->next) {
        return true;
    }
    x->away = true;
    d->away++;
    if (r->connection) {
        MHD_suspend_connection(r->connection);
    }
    if (r->place == ON_COMMITTER) {
        request_list_add(&d->to_commit, r);
    } else {
        steps_hand_on(r);
    }
    return false;
}

static s3_code admit_form(request *r)
{
    CHECK(authenticate_form(&exchange_of(r)->dispatcher->authenticator, r));
    CHECK(post_take_fields(r));
    CHECK(route_check(r));
    CHECK(payload_begin(r));
    r->payload.size = r->form->least_file_bytes;
    return request_then(r, ON_LOOP, route_admit);
}

static s3_code admit(request *r)
{
    if (r->operation && r->operation->by_form) {
        CHECK(route_check(r));
        return form_open(r, admit_form);
    }
    if (!r->operation || r->operation->need != NEED_NOTHING) {
        CHECK(authenticate(&exchange_of(r)->dispatcher->authenticator, r));
    }
    CHECK(route_check(r));
    CHECK(payload_begin(r));
    return request_then(r, ON_LOOP, route_admit);
}

static s3_code admit_from_page(request *r)
{
    if (!console_admit(r)) {
        CHECK(apply_cors(r));
    }
    return request_then(r, ON_LOOP, admit);
}

/* A page in a browser can read even a refusal only if a CORS rule allows that. */
static s3_code start_admission(request *r)
{
    bool from_page = request_header(r, "origin").data && !slice_is(r->method, "OPTIONS");
    return request_then(r, ON_LOOP, from_page ? admit_from_page : admit);
}

/* The request must see what any node had acknowledged by this time. */
static int64_t must_see_ns(const request *r)
{
    double stale_s = route_only_reads(r) ? r->service->options.max_staleness_s : 0;
    return MAX(r->started_ns - (int64_t)(stale_s * NS_PER_S), SYNC_ANY_TIME);
}

static s3_code catch_up(request *r)
{
    STORE(store_sync_since(r->service->store, must_see_ns(r), &r->error));
    return start_admission(r);
}

static s3_code begin(request *r, const char *method, const char *path)
{
    s3_code parsed = request_parse(r, method, path);
    CHECK(payload_measure(r));
    CHECK(parsed);
    r->operation = route_find(r);
    /* Before the signature, since the keys are in the log too. */
    const tw_store *store = r->service->store;
    bool behind = store->backend->replicated && r->operation && r->operation->run != get_metrics &&
                  !store_is_synced(store, must_see_ns(r));
    return behind ? request_then(r, ON_SYNCER, catch_up) : start_admission(r);
}

static exchange *exchange_new(dispatcher *d)
{
    exchange *x = d->spares ? exchange_of(d->spares) : malloc(sizeof *x);
    blocks kept = {0};
    if (d->spares) {
        kept = x->kept;
        d->spares = d->spares->later;
        d->spare_count--;
    }
    if (x) {
        memset(x, 0, offsetof(exchange, request.error.message));
        x->request.query = kept.query;
        x->request.query_bytes = kept.query_bytes;
        x->request.reply.headers = kept.headers;
        x->request.reply.body = kept.body;
    }
    return x;
}

static exchange *exchange_start(dispatcher *d, struct MHD_Connection *connection,
                                const char *method, const char *path)
{
    exchange *x = exchange_new(d);
    if (!x) {
        return NULL;
    }
    x->dispatcher = d;
    request *r = &x->request;
    r->service = d->service;
    r->loop = &d->returned;
    r->connection = connection;
    r->started_ns = monotonic_ns();
    r->reply.status = 200;
    hex_encode(&(uint64_t){__builtin_bswap64(d->next_id++)}, sizeof d->next_id, r->id);
    d->active++;
    buffer_reserve(&r->reply.headers, USUAL_HEADERS_BYTES);
    r->code = begin(r, method, path);
    return x;
}

static ssize_t pull(void *context, uint64_t position, char *to, size_t size)
{
    exchange *x = context;
    request *r = &x->request;
    size_t got = 0;
    if (x->away) {
        return 0;
    }
    if (r->code == S3_OK && !r->service->aborting) {
        r->context = &x->dispatcher->context;
        got = content_take(r, to, size);
        if (got > 0 || !advance(x)) {
            return (ssize_t)got;
        }
        return MHD_CONTENT_READER_END_OF_STREAM;
    }
    /* The status has gone out, so a body that ends early is all that can tell the client. */
    reply_report(r);
    return MHD_CONTENT_READER_END_WITH_ERROR;
}

static struct MHD_Response *make_response(exchange *x)
{
    reply *p = &x->request.reply;
    if (p->way == BY_ONE_RUN) {
        stream_run run = stream_next_run(&p->stream);
        int fd = fcntl(run.fd, F_DUPFD_CLOEXEC, 0);
        return fd < 0 ? NULL : MHD_create_response_from_fd_at_offset64(run.size, fd, run.offset);
    }
    if (p->way == BY_RUNS) {
        struct MHD_Response *response =
            MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, 1, pull, x, NULL);
        if (response) {
            MHD_set_response_options(
                response, MHD_RF_HTTP_VERSION_1_0_ONLY | MHD_RF_INSANITY_HEADER_CONTENT_LENGTH,
                MHD_RO_END);
        }
        return response;
    }
    if (p->length > p->body.size) {
        return MHD_create_response_from_callback(p->length, MAX(p->block_bytes, 1), pull, x, NULL);
    }
    p->length = p->body.size;
    return MHD_create_response_from_buffer(p->body.size, p->body.data, MHD_RESPMEM_PERSISTENT);
}

static enum MHD_Result respond(exchange *x)
{
    request *r = &x->request;
    reply *p = &r->reply;
    x->phase = AT_REPLY;
    rdma_transfer_close(r);
    if (r->code == S3_OK && (p->headers.failed || p->body.failed)) {
        r->code = S3_SlowDown;
    }
    if (r->code != S3_OK) {
        reply_error(r);
    }
    reply_header_word(r, "x-amz-request-id", r->id);
    reply_header_word(r, "Server", "Tensorwell");
    buffer_add(&p->headers, buffer_slice(&r->cors_headers));
    /* A proxy such as nginx puts its own name in Server. */
    if (slice_starts_with(request_header(r, "user-agent"), slice_of("Tensorwell/"))) {
        reply_header_word(r, PACKED_OFFER_HEADER, "1");
    }
    if (request_header(r, "x-amz-rdma-token").data) {
        reply_header_word(r, "x-amz-rdma-reply", "501");
    }
    if (r->service->rdma) {
        reply_header_word(r, RDMA_OFFER_HEADER, RDMA_VERSION_TEXT);
    }
    if (p->way == BY_RUNS) {
        reply_header_number(r, "Content-Length", p->length);
    }
    if (r->service->stopping) {
        reply_header_word(r, "Connection", "close");
    }
    struct MHD_Response *response = p->headers.failed ? NULL : make_response(x);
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

static enum MHD_Result after_headers(exchange *x)
{
    request *r = &x->request;
    if (!advance(x)) {
        return MHD_YES;
    }
    x->phase = AT_BODY;
    uint64_t coming = r->payload.wire_size;
    if (r->code != S3_OK && coming > 0 &&
        ((coming > DISCARD_MAX_BYTES && coming != SIZE_UNKNOWN) || r->payload.unframed ||
         text_matches(request_header(r, "expect"), "100-continue"))) {
        return respond(x);
    }
    return MHD_YES;
}

/* libmicrohttpd takes no answer in the middle of a body. */
static enum MHD_Result receive(exchange *x, const char *data, size_t *size)
{
    request *r = &x->request;
    slice rest = {data, *size};
    while (r->code == S3_OK && rest.size > 0) {
        r->code = r->form ? form_receive(r, &rest) : payload_receive(r, &rest);
        if (r->code == S3_OK && !advance(x)) {
            break;
        }
    }
    *size = rest.size;
    if (x->away) {
        return MHD_YES;
    }
    if (r->code != S3_OK) {
        r->next = NULL;
        x->discarded_bytes += rest.size;
        *size = 0;
        /* A large object's sender is known, and should hear why it failed. */
        uint64_t known = r->payload.spooled.spool ? r->payload.size : 0;
        return x->discarded_bytes <= DISCARD_MAX_BYTES + known ? MHD_YES : MHD_NO;
    }
    return MHD_YES;
}

enum MHD_Result exchange_handle(void *context, struct MHD_Connection *connection, const char *path,
                                const char *method, const char *version, const char *data,
                                size_t *size, void **state)
{
    dispatcher *d = context;
    exchange *x = *state = *state ? *state : exchange_start(d, connection, method, path);
    if (x && x->away) {
        return MHD_YES;
    }
    if (!x || d->service->aborting) {
        return MHD_NO;
    }
    request *r = &x->request;
    if (x->phase == AT_HEADERS) {
        return after_headers(x);
    }
    if (*size > 0) {
        metrics_add(&d->counters->received_bytes, *size);
        enum MHD_Result result = receive(x, data, size);
        metrics_add(&d->counters->received_bytes, -(uint64_t)*size);
        return result;
    }
    if (x->phase == AT_BODY && r->code == S3_OK) {
        request_then(r, payload_is_small(&r->payload) ? ON_LOOP : ON_WRITER, route_run);
    }
    bool fresh = x->phase == AT_BODY;
    x->phase = AT_WORK;
    if (!advance(x)) {
        return MHD_YES;
    }
    /* Without a response, libmicrohttpd asks again in the next turn. So a busy loop works on all
     * its requests and then sends all the replies, which keeps either code in the cache, and wakes
     * a client once rather than for each. */
    bool later = fresh && d->finished++ > 0 && r->reply.length <= BURST_REPLY_BYTES;
    return later ? MHD_YES : respond(x);
}

void request_close(request *r)
{
    if (r->state) {
        r->free_state(r->state);
    }
    if (r->charged_bytes > 0) {
        r->service->buffered_bytes -= r->charged_bytes;
    }
    rdma_transfer_close(r);
    payload_free(&r->payload);
    form_close(r->form);
    buffer_free(&r->cors_headers);
    reply_free(&r->reply);
    buffer_free(&r->metadata);
    buffer_free(&r->items);
    keyring_release(r->keys);
    free(r->query);
}

static buffer take_if_small(buffer *b)
{
    buffer taken = {0};
    if (b->capacity <= SPARE_BLOCK_MAX_BYTES) {
        taken = (buffer){b->data, .capacity = b->capacity};
        *b = (buffer){0};
    }
    return taken;
}

static void exchange_free(exchange *x)
{
    dispatcher *d = x->dispatcher;
    request *r = &x->request;
    d->active--;
    if (d->spare_count == SPARES_MAX || r->query_bytes > SPARE_BLOCK_MAX_BYTES) {
        request_close(r);
        free(x);
        return;
    }
    x->kept = (blocks){r->query, r->query_bytes, take_if_small(&r->reply.headers),
                       take_if_small(&r->reply.body)};
    r->query = NULL;
    request_close(r);
    r->later = d->spares;
    d->spares = r;
    d->spare_count++;
}

static s3_code clean_up(request *r)
{
    payload_release_runs(r);
    return S3_OK;
}

void exchange_end(void *context, struct MHD_Connection *connection, void **state,
                  enum MHD_RequestTerminationCode why)
{
    dispatcher *d = context;
    exchange *x = *state;
    if (!x) {
        return;
    }
    request *r = &x->request;
    *state = NULL;
    bool whole = why == MHD_REQUEST_TERMINATED_COMPLETED_OK && x->phase == AT_REPLY;
    outcome result = {
        .status = whole ? r->reply.status : STATUS_CUT_OFF,
        .sent_bytes = whole && !request_is_head(r) ? r->reply.length : 0,
        .duration_ns = monotonic_ns() - r->started_ns,
    };
    metrics_record(d->counters, r, &result);
    access_log_record(d->log, r, &result);
    r->connection = NULL;
    r->next = NULL;
    if (r->payload.spooled.spool) {
        request_then(r, ON_WRITER, clean_up);
    }
    if (advance(x)) {
        exchange_free(x);
    }
}

void dispatcher_begin_turn(dispatcher *d)
{
    d->authenticator.keys_checked = false;
    d->finished = 0;
    request_list returned = {0};
    mailbox_take(&d->returned, &returned);
    for (request *r = NULL; (r = request_list_take(&returned));) {
        exchange_of(r)->away = false;
        d->away--;
        if (r->connection) {
            MHD_resume_connection(r->connection);
        } else {
            exchange_free(exchange_of(r));
        }
    }
}

void dispatcher_end_turn(dispatcher *d)
{
    if (d->to_commit.first) {
        pool_submit(&d->service->committer, &d->to_commit);
    }
    view_rest_if_stale(&d->view);
}

tw_status dispatcher_open(dispatcher *d, tw_error *error)
{
    const service *s = d->service;
    d->context =
        (step_context){{.store = s->store, .no_wait = true}, &d->view, &d->counters->cold_reads};
    if (!mailbox_open(&d->returned) || getrandom(&d->next_id, sizeof d->next_id, 0) < 0) {
        return fail_errno(error, errno, "cannot start a network thread");
    }
    TRY(view_open(&d->view, s->store, error));
    return keyring_open(s->store, s->options.access_key, s->options.secret_key,
                        &d->authenticator.keys, error);
}

void dispatcher_close(dispatcher *d)
{
    while (d->spares) {
        exchange *x = exchange_new(d);
        request_close(&x->request);
        free(x);
    }
    keyring_release(d->authenticator.keys);
    reader_close(&d->context.reader);
    view_close(&d->view);
    io_close(&d->returned.wake_fd);
}
