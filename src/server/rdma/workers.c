#include "server/rdma/workers.h"

#include "base/clock.h"
#include "base/io.h"
#include "base/memory.h"
#include "base/threads.h"
#include "server/http/steps.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/random.h>

#define CONNECTIONS_PER_SLOT 16
#define IDLE_BUFFERS_KEPT 32
#define SWEEP_MS 100
/* Over TCP a client takes two sockets, beside the one of its requests. */
#define CONNECTIONS_EACH 2

typedef struct rdma_thread rdma_thread;

typedef struct client {
    rdma_thread *thread;
    uint64_t token;
    buffer key_id;

    /* Under the mutex of all the threads. */
    struct client *next;
    bool connected;
    unsigned holders;  /* requests */
    buffer window_key; /* theirs */
    bool ended;
    int64_t expires_ns;

    /* Its RDMA thread's. */
    rdma_peer peer;
    buffer key_in_use;
} client;

struct rdma_thread {
    service *service;
    pthread_t thread;
    bool started;
    unsigned port;
    mailbox arrivals;

    /* Its own thread's. */
    rdma_worker worker;
    request_list work;

    /* Under the mutex of all the threads. */
    client *clients;
    unsigned client_count;
};

typedef struct rdma_threads {
    rdma_domain *domain;
    atomic_bool closing;
    unsigned count;
    rdma_thread all[THREADS_MAX];

    /* Under `mutex`. */
    pthread_mutex_t mutex;
    bounce_buffer *idle;
    unsigned idle_count;
    request_list waiting; /* for a slot */
} rdma_threads;

static int64_t timeout_ns(const service *s)
{
    return s->options.timeout_s * NS_PER_S;
}

static client *find_client(const rdma_thread *t, uint64_t token)
{
    client *c = t->clients;
    while (c && (c->token != token || c->ended)) {
        c = c->next;
    }
    return c;
}

/* If none is free, `or_queue` leaves the request for a transfer that closes to resume. A step must
 * not ask for that, since its thread still has the request. */
static bool take_slot(request *r, bool or_queue)
{
    service *s = r->service;
    pthread_mutex_lock(&s->rdma->mutex);
    bool is_free =
        s->totals.rdma_slots < divide_up(s->options.max_connections, CONNECTIONS_PER_SLOT);
    if (is_free) {
        s->totals.rdma_slots++;
        r->rdma->has_slot = true;
    } else if (or_queue) {
        request_list_add(&s->rdma->waiting, r);
    }
    pthread_mutex_unlock(&s->rdma->mutex);
    return is_free;
}

static void resume(request *r)
{
    r->place = r->rdma->then;
    steps_hand_on(r);
}

/* ---- On an RDMA thread ---- */

static rdma_peer *admit(void *context, uint64_t ticket)
{
    rdma_thread *t = context;
    pthread_mutex_lock(&t->service->rdma->mutex);
    client *c = find_client(t, ticket);
    rdma_peer *peer = c && !c->connected ? &c->peer : NULL;
    if (peer) {
        c->connected = true;
    }
    pthread_mutex_unlock(&t->service->rdma->mutex);
    return peer;
}

static void start_move(client *c, rdma_transfer *x)
{
    if (!slice_equal(buffer_slice(&c->key_in_use), x->window.key)) {
        rdma_use_key(&c->peer, x->window.key);
        buffer_set(&c->key_in_use, x->window.key);
    }
    x->work =
        rdma_move(&c->peer, x->puts, &x->bounce->region, x->window.address + x->moved, x->staged);
    x->moving = true;
}

/* Returns whether the request is done here. UCX has let go of its buffer by then. */
static bool advance(request *r, int64_t now_ns)
{
    rdma_transfer *x = r->rdma;
    client *c = x->client;
    if (!x->moving && rdma_is_done(&c->peer, &c->peer.own)) {
        start_move(c, x);
    }
    if (c->peer.failure || now_ns > x->due_ns || r->service->aborting) {
        rdma_disconnect(&c->peer);
    }
    if (!x->moving || !rdma_is_done(&c->peer, &x->work)) {
        return false;
    }
    x->moving = false;
    if (rdma_outcome(&c->peer, &r->error) == TW_OK) {
        r->service->totals.rdma_bytes += x->staged;
    } else {
        r->code = refuse(r, S3_RdmaFailed, "%s", r->error.message);
        r->next = NULL;
    }
    return true;
}

static void advance_all(rdma_thread *t, int64_t now_ns)
{
    request_list all = {0};
    request_list_move(&all, &t->work);
    mailbox_take(&t->arrivals, &all);
    for (request *r = NULL; (r = request_list_take(&all));) {
        if (!r->rdma->has_slot) {
            if (take_slot(r, true)) {
                resume(r);
            }
        } else if (advance(r, now_ns)) {
            resume(r);
        } else {
            request_list_add(&t->work, r);
        }
    }
}

static bounce_buffer *take_idle(rdma_threads *all)
{
    bounce_buffer *b = all->idle;
    all->idle = b ? b->next : NULL;
    all->idle_count -= b != NULL;
    return b;
}

static void free_bounce(bounce_buffer *b)
{
    if (b) {
        rdma_deregister(&b->region);
        pages_free(pointer_to(b->region.address), b->region.size);
        free(b);
    }
}

static void free_client(client *c)
{
    rdma_use_key(&c->peer, slice_of(""));
    buffer_free(&c->key_in_use);
    buffer_free(&c->key_id);
    buffer_free(&c->window_key);
    free(c);
}

/* Ends the clients that have gone or have been idle too long, and frees those that UCX is done
 * with. */
static void sweep(rdma_thread *t, int64_t now_ns)
{
    rdma_threads *all = t->service->rdma;
    pthread_mutex_lock(&all->mutex);
    for (client **link = &t->clients, *c = NULL; (c = *link);) {
        c->ended |= c->holders == 0 && (c->peer.failure || now_ns > c->expires_ns || all->closing);
        if (c->ended) {
            rdma_disconnect(&c->peer);
        }
        if (c->ended && rdma_is_done(&c->peer, &c->peer.own)) {
            *link = c->next;
            t->client_count--;
            t->service->totals.rdma_clients--;
            free_client(c);
        } else {
            link = &c->next;
        }
    }
    bounce_buffer *spare = all->idle_count > IDLE_BUFFERS_KEPT ? take_idle(all) : NULL;
    pthread_mutex_unlock(&all->mutex);
    free_bounce(spare);
}

static void *run_thread(void *argument)
{
    rdma_thread *t = argument;
    const rdma_threads *all = t->service->rdma;
    for (int64_t sweep_ns = 0; !all->closing || t->clients;) {
        int64_t now_ns = monotonic_ns();
        advance_all(t, now_ns);
        if (now_ns >= sweep_ns || all->closing) {
            sweep(t, now_ns);
            sweep_ns = now_ns + SWEEP_MS * NS_PER_MS;
        }
        if (rdma_progress(&t->worker) && !all->closing) {
            /* Room in a local client's queue is no event. */
            mailbox_wait(&t->arrivals, t->worker.fd, t->work.first ? 1 : SWEEP_MS);
        }
    }
    return NULL;
}

/* ---- For requests ---- */

s3_code rdma_transfer_await_slot(request *r, place then, step_fn *step)
{
    r->rdma->then = then;
    return request_then(r, take_slot(r, false) ? then : ON_RDMA, step);
}

s3_code rdma_transfer_move(request *r, place then, step_fn *step)
{
    r->rdma->then = then;
    r->rdma->due_ns = monotonic_ns() + timeout_ns(r->service);
    return request_then(r, ON_RDMA, step);
}

s3_code rdma_issue_token(request *r, uint64_t *token, unsigned *port)
{
    service *s = r->service;
    client *c = calloc(1, sizeof *c);
    if (!c) {
        return S3_SlowDown;
    }
    buffer_set(&c->key_id, r->key->id);
    if (c->key_id.failed || getrandom(&c->token, sizeof c->token, 0) < 0 ||
        s->totals.rdma_clients >= MAX(s->options.max_connections / CONNECTIONS_EACH, 1)) {
        free_client(c);
        return refuse(r, S3_RdmaFailed, "The server has too many RDMA connections");
    }
    *token = c->token;
    c->expires_ns = monotonic_ns() + timeout_ns(s);
    pthread_mutex_lock(&s->rdma->mutex);
    rdma_thread *idlest = s->rdma->all;
    for (rdma_thread *t = idlest; t < s->rdma->all + s->rdma->count; t++) {
        idlest = t->client_count < idlest->client_count ? t : idlest;
    }
    c->thread = idlest;
    c->next = idlest->clients;
    idlest->clients = c;
    idlest->client_count++;
    s->totals.rdma_clients++;
    pthread_mutex_unlock(&s->rdma->mutex);
    *port = idlest->port;
    return S3_OK;
}

static bool may_hold(const client *c, const request *r)
{
    return c->connected && r->key && slice_equal(buffer_slice(&c->key_id), r->key->id) &&
           (c->holders == 0 || (c->holders < WINDOW_REQUESTS_MAX &&
                                slice_equal(buffer_slice(&c->window_key), r->rdma->window.key)));
}

static void hold_client(request *r, rdma_transfer *x)
{
    rdma_threads *all = r->service->rdma;
    pthread_mutex_lock(&all->mutex);
    client *c = NULL;
    for (unsigned i = 0; !c && i < all->count; i++) {
        c = find_client(&all->all[i], x->window.token);
    }
    if (c && may_hold(c, r)) {
        buffer_set(&c->window_key, x->window.key);
        c->holders++;
        x->client = c;
        r->rdma_thread = &c->thread->arrivals;
    }
    pthread_mutex_unlock(&all->mutex);
}

s3_code rdma_transfer_take_buffer(request *r)
{
    rdma_transfer *x = r->rdma;
    pthread_mutex_lock(&r->service->rdma->mutex);
    x->bounce = take_idle(r->service->rdma);
    pthread_mutex_unlock(&r->service->rdma->mutex);
    if (x->bounce) {
        return S3_OK;
    }
    bounce_buffer *b = calloc(1, sizeof *b);
    if (!b) {
        return S3_SlowDown;
    }
    b->region = (rdma_region){r->service->rdma->domain, (uintptr_t)pages_allocate(BOUNCE_BYTES),
                              BOUNCE_BYTES};
    tw_status status =
        b->region.address ? rdma_register(&b->region, NULL, &r->error) : fail_memory(&r->error);
    if (status != TW_OK) {
        free_bounce(b);
        return refuse(r, S3_RdmaFailed, "%s", r->error.message);
    }
    x->bounce = b;
    return S3_OK;
}

s3_code rdma_transfer_open(request *r)
{
    rdma_transfer *x = r->rdma = calloc(1, sizeof *x);
    if (!x) {
        return S3_SlowDown;
    }
    if (!window_name_decode(request_parameter(r, RDMA_PARAMETER), &x->window_bytes, &x->window) ||
        x->window.key.size > RDMA_KEY_MAX_BYTES) {
        return refuse(r, S3_InvalidArgument, "The rdma parameter names no token and window");
    }
    hold_client(r, x);
    return x->client ? S3_OK : S3_RdmaNotConnected;
}

void rdma_transfer_close(request *r)
{
    rdma_transfer *x = r->rdma;
    if (!x) {
        return;
    }
    rdma_threads *all = r->service->rdma;
    pthread_mutex_lock(&all->mutex);
    if (x->client) {
        x->client->holders--;
        x->client->expires_ns = monotonic_ns() + timeout_ns(r->service);
    }
    if (x->bounce) {
        x->bounce->next = all->idle;
        all->idle = x->bounce;
        all->idle_count++;
    }
    request *next = x->has_slot ? request_list_take(&all->waiting) : NULL;
    r->service->totals.rdma_slots -= x->has_slot && !next;
    pthread_mutex_unlock(&all->mutex);
    if (next) {
        next->rdma->has_slot = true;
        resume(next);
    }
    buffer_free(&x->window_bytes);
    free(x);
    r->rdma = NULL;
}

/* ---- For the server ---- */

tw_status rdma_threads_open(service *s, const char *host, tw_error *error)
{
    unsigned count = MIN(s->options.threads, THREADS_MAX);
    rdma_threads *all = s->rdma = calloc(1, sizeof *all);
    if (!all) {
        return fail_memory(error);
    }
    pthread_mutex_init(&all->mutex, NULL);
    TRY(rdma_open(host, &all->domain, error));
    while (all->count < count) {
        rdma_thread *t = &all->all[all->count++];
        *t = (rdma_thread){s, .worker = {.admit = admit, .context = t}};
        if (!mailbox_open(&t->arrivals)) {
            return fail_errno(error, errno, "cannot start an RDMA thread");
        }
        TRY(rdma_worker_open(&t->worker, all->domain, 0, error));
        TRY(rdma_listen(&t->worker, host, &t->port, error));
    }
    return TW_OK;
}

tw_status rdma_threads_start(service *s, tw_error *error)
{
    for (rdma_thread *t = s->rdma->all; t < s->rdma->all + s->rdma->count; t++) {
        TRY(thread_start(&t->thread, run_thread, t, error));
        t->started = true;
    }
    return TW_OK;
}

void rdma_threads_close(service *s)
{
    rdma_threads *all = s->rdma;
    if (!all) {
        return;
    }
    all->closing = true;
    for (rdma_thread *t = all->all; t < all->all + all->count; t++) {
        if (t->started) {
            mailbox_wake(&t->arrivals);
            pthread_join(t->thread, NULL);
        }
        rdma_worker_close(&t->worker);
        io_close(&t->arrivals.wake_fd);
    }
    while (all->idle) {
        free_bounce(take_idle(all));
    }
    free(all);
}
