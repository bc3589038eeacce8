#include "transfer/paths/link.h"

#include "base/clock.h"
#include "base/text.h"

#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <strings.h>
#include <unistd.h>

#define REFUSED "the path `rdma` cannot run"

/* Less does not pay for starting UCX and connecting. */
#define AUTO_MIN_BYTES (256 * MIB)
#define PAUSE_NS (30 * NS_PER_S)
#define NEVER INT64_MAX
#define POLL_MS 20

/* The first may meet a connection that has expired, and the second a server that is going. */
#define ATTEMPTS 3

static bool variable_is(const char *name, const char *value)
{
    const char *text = text_variable(name);
    return text && text_matches(slice_of(text), value);
}

bool link_suits(const s3_client *client, uint64_t bytes)
{
    if (!client->offers_rdma || variable_is("TENSORWELL_RDMA", "0")) {
        return false;
    }
    /* Whoever has asked for TLS does not lose it unasked. */
    bool is_plain = client->url && strncasecmp(client->url, "http:", strlen("http:")) == 0;
    return variable_is("TENSORWELL_RDMA", "1") ||
           (bytes >= AUTO_MIN_BYTES && is_plain && rdma_has_card());
}

/* ---- The window ---- */

static void close_window(rdma_link *k, bool answered)
{
    if (k->pinned) {
        gpu_unpin(k->window.host);
    }
    engine_count_pinned(k->engine, k->engine->gpu && k->window.host ? -(int64_t)k->window.size : 0);
    if (!answered && k->window.host && k->transport.is_local) {
        rdma_retire(&k->region);
    }
    rdma_deregister(&k->region);
    if (k->region.on_gpu) {
        gpu_free(k->region.address);
    }
    k->region = (rdma_region){0};
    k->window = (shared_memory){0};
    k->pinned = false;
}

/* Only a network adapter writes a GPU's memory by itself. Other transports would have this CPU copy
 * to it. */
static tw_status choose_memory(const rdma_link *k, bool *on_gpu, tw_error *error)
{
    const gpu *g = k->engine->gpu;
    const char *wish = text_variable("TENSORWELL_RDMA_MEMORY");
    bool gpu_wished = variable_is("TENSORWELL_RDMA_MEMORY", "gpu");
    if (wish && !gpu_wished && !variable_is("TENSORWELL_RDMA_MEMORY", "host")) {
        return fail(error, TW_INVALID, "TENSORWELL_RDMA_MEMORY is \"%s\"; expected gpu or host",
                    wish);
    }
    if (g && gpu_wished && !rdma_reaches_gpu(k->domain)) {
        return fail(error, TW_UNSUPPORTED, "this UCX has no CUDA; conda-forge's has");
    }
    *on_gpu = g && rdma_reaches_gpu(k->domain) &&
              (wish ? gpu_wished : k->transport.kind == RDMA_VERBS && gpu_allows_rdma(g));
    return TW_OK;
}

static tw_status open_window(rdma_link *k, uint64_t size, tw_error *error)
{
    bool on_gpu = false;
    TRY(choose_memory(k, &on_gpu, error));
    if (k->window.size >= size && k->region.domain == k->domain && k->region.on_gpu == on_gpu) {
        return TW_OK;
    }
    close_window(k, true);
    k->region = (rdma_region){k->domain, 0, size, on_gpu};
    if (on_gpu) {
        TRY(gpu_allocate(size, &k->region.address, error));
    }
    TRY(rdma_register(&k->region, &k->key, error));
    shared_memory made = {on_gpu ? NULL : pointer_to(k->region.address), k->region.address, size};
    if (k->engine->gpu && made.host) {
        TRY(gpu_share(&made, &k->pinned, error));
        engine_count_pinned(k->engine, (int64_t)size);
    }
    k->window = made;
    return TW_OK;
}

/* ---- The connection ---- */

static void disconnect(rdma_link *k)
{
    rdma_disconnect(&k->peer);
    for (int64_t end_ns = monotonic_ns() + NS_PER_S;
         k->worker.handle && !rdma_is_done(&k->peer, &k->peer.own) && monotonic_ns() < end_ns;) {
        rdma_progress(&k->worker);
    }
    rdma_worker_close(&k->worker);
    k->peer = (rdma_peer){0};
    buffer_clear(&k->endpoint);
}

typedef struct handshake {
    uint64_t version, port, token, release;
    char server[RDMA_HOST_BYTES];
    char own[RDMA_HOST_BYTES];
} handshake;

static tw_status request_handshake(void *context, s3_call *c, tw_error *error)
{
    c->method = "POST";
    c->query[c->query_count++] = (field){SLICE(RDMA_PARAMETER), SLICE(RDMA_VERSION_TEXT)};
    return TW_OK;
}

/* The address is the one that answered, so a server cannot send its client anywhere else. */
static tw_status read_handshake(void *context, s3_call *c, tw_status outcome, tw_error *error)
{
    handshake *to = context;
    TRY(outcome);
    slice text = call_document(c);
    const char *hosts[2] = {"", ""};
    curl_easy_getinfo(c->handle, CURLINFO_PRIMARY_IP, &hosts[0]);
    curl_easy_getinfo(c->handle, CURLINFO_LOCAL_IP, &hosts[1]);
    snprintf(to->server, sizeof to->server, "%s", hosts[0]);
    snprintf(to->own, sizeof to->own, "%s", hosts[1]);
    return text_number(text_cut(&text, ' '), &to->version) && to->version == RDMA_VERSION &&
                   text_number(text_cut(&text, ' '), &to->port) && to->port <= UINT16_MAX &&
                   text_number(text_cut(&text, ' '), &to->token) && text_number(text, &to->release)
               ? TW_OK
               : fail(error, TW_UNSUPPORTED,
                      "the server does not speak version %d of the RDMA exchange", RDMA_VERSION);
}

static tw_status connect_link(rdma_link *k, s3_session *s, tw_error *error)
{
    handshake to = {0};
    TRY(session_run(s, &(s3_work){1, request_handshake, read_handshake, &to}, error));
    TRY(rdma_open(to.own, &k->domain, error));
    /* Connections between 1.22 and 1.13 or 1.16 fail, after each has misread the other's address.
     */
    if (to.release != rdma_release()) {
        return fail(error, TW_UNSUPPORTED,
                    "the server has UCX 1.%" PRIu64 " and this process 1.%u; they must be the same",
                    to.release, rdma_release());
    }
    k->process = getpid();
    k->token = to.token;
    TRY(rdma_worker_open(&k->worker, k->domain, to.token, error));
    rdma_connect(&k->peer, &k->worker, to.server, (unsigned)to.port);
    int64_t end_ns = monotonic_ns() + 2 * session_client(s)->stall_ns;
    while (!rdma_is_done(&k->peer, &k->peer.own) && !k->peer.failure) {
        if (engine_is_cancelled(k->engine)) {
            return fail_cancelled(error);
        }
        if (monotonic_ns() > end_ns) {
            return fail(error, TW_IO, "UCX gets no answer from port %" PRIu64 " of %s", to.port,
                        to.server);
        }
        if (rdma_progress(&k->worker)) {
            poll(&(struct pollfd){k->worker.fd, POLLIN, 0}, 1, POLL_MS);
        }
    }
    TRY(rdma_outcome(&k->peer, error));
    k->transport = rdma_transport_of(&k->peer);
    return TW_OK;
}

static void pause_plan(const rdma_link *k, server_plan *plan, int64_t until_ns,
                       const tw_error *cause)
{
    if (atomic_exchange(&plan->paused_until_ns, until_ns) <= monotonic_ns()) {
        engine_note_fallback(k->engine, cause);
    }
}

static tw_status prepare(rdma_link *k, s3_session *s, uint64_t size, tw_error *error)
{
    const char *url = session_client(s)->url ? session_client(s)->url : "AWS";
    if (!slice_is(buffer_slice(&k->endpoint), url)) {
        disconnect(k);
        TRY(connect_link(k, s, error));
        buffer_set(&k->endpoint, slice_of(url));
    }
    if (k->transport.kind != RDMA_VERBS && !k->engine->forced &&
        !variable_is("TENSORWELL_RDMA", "1")) {
        return fail(error, TW_UNSUPPORTED, "UCX would use %s, which is no faster than HTTP",
                    k->transport.name);
    }
    return open_window(k, size, error);
}

tw_status link_prepare(rdma_link *k, server_plan *plan, s3_session *s, uint64_t size, bool *ready,
                       tw_error *error)
{
    *ready = false;
    if (monotonic_ns() < plan->paused_until_ns) {
        return TW_OK;
    }
    tw_error cause;
    tw_status status = prepare(k, s, size, &cause);
    for (int i = 1; i < ATTEMPTS && status == TW_IO && k->peer.failure; i++) {
        status = prepare(k, s, size, &cause);
    }
    *ready = status == TW_OK;
    if (status == TW_OK || status == TW_CANCELLED) {
        return *ready ? TW_OK : error_copy(error, &cause);
    }
    error_prefix(&cause, REFUSED);
    if (k->engine->forced || status == TW_INVALID) {
        return error_copy(error, &cause);
    }
    pause_plan(k, plan, status == TW_UNSUPPORTED ? NEVER : monotonic_ns() + PAUSE_NS, &cause);
    return TW_OK;
}

static bool make_progress(void *worker)
{
    return rdma_progress(worker);
}

s3_windowed link_begin_requests(rdma_link *k, uint64_t size)
{
    return (s3_windowed){{k->token, k->region.address, size, buffer_slice(&k->key)},
                         {k->worker.fd, make_progress, &k->worker}};
}

void link_end_requests(rdma_link *k, const s3_windowed *windowed, tw_status outcome)
{
    if (outcome != TW_OK) {
        disconnect(k);
    }
    if (windowed->unanswered > 0) {
        close_window(k, false);
    }
}

bool link_recover(rdma_link *k, server_plan *plan, unsigned failures, const tw_error *cause)
{
    disconnect(k);
    bool again = failures < ATTEMPTS;
    if (!again && !k->engine->forced) {
        close_window(k, true);
        tw_error reason = *cause;
        error_prefix(&reason, "the path `rdma` has failed");
        pause_plan(k, plan, monotonic_ns() + PAUSE_NS, &reason);
    }
    return again;
}

void link_count(rdma_link *k, uint64_t bytes)
{
    static const counter counters[] = {
        [RDMA_TCP] = COUNT_UCX_TCP, [RDMA_SHM] = COUNT_UCX_SHM, [RDMA_VERBS] = COUNT_RDMA};
    engine *e = k->engine;
    e->moved_bytes[counters[k->transport.kind]] += bytes;
    pthread_mutex_lock(&e->mutex);
    memcpy(e->stats.ucx_transport, k->transport.name, sizeof e->stats.ucx_transport);
    e->stats.ucx_in_gpu = k->region.on_gpu;
    pthread_mutex_unlock(&e->mutex);
}

void link_close(rdma_link *k)
{
    if (k->process == getpid()) {
        disconnect(k);
        close_window(k, true);
    }
    buffer_free(&k->endpoint);
    buffer_free(&k->key);
}
