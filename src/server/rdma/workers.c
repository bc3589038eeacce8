#include "server/rdma/workers.h"

#include "base/clock.h"
#include "base/io.h"
#include "base/memory.h"
#include "base/threads.h"
#include "server/http/reply.h"
#include "server/http/steps.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/random.h>

#define CONNECTIONS_FOR_A_STAGE 16
#define IDLE_STAGES_KEPT 32
#define SWEEP_MS 100
/* Over TCP a client takes two sockets, beside the one of its requests. */
#define CONNECTIONS_EACH 2

typedef struct mover mover;

typedef struct client {
    mover *mover;
    uint64_t token;
    buffer key_id;

    /* Under the movers' mutex. */
    struct client *next;
    bool called;
    unsigned holders;  /* requests */
    buffer window_key; /* theirs */
    bool ended;
    int64_t expires_ns;

    /* Its mover's. */
    rdma_peer peer;
    buffer key_in_use;
} client;

struct mover {
    server *server;
    pthread_t thread;
    bool started;
    int wake_fd;
    unsigned port;
    rdma_worker worker;
    request_list work;

    /* Under the movers' mutex. */
    request_list arrivals;
    client *clients;
    unsigned client_count;
};

struct movers {
    rdma_domain *domain;
    atomic_bool closing;
    pthread_mutex_t mutex;
    stage *idle;
    unsigned idle_count;
    request_list waiting; /* for a turn */
    unsigned count;
    mover all[];
};

static int64_t timeout_ns(const server *s)
{
    return s->options.timeout_s * NS_PER_S;
}

static client *find_client(const mover *m, uint64_t token)
{
    client *c = m->clients;
    while (c && (c->token != token || c->ended)) {
        c = c->next;
    }
    return c;
}

/* ---- On a mover ---- */

static rdma_peer *admit(void *context, uint64_t ticket)
{
    mover *m = context;
    pthread_mutex_lock(&m->server->movers->mutex);
    client *c = find_client(m, ticket);
    rdma_peer *p = c && !c->called ? &c->peer : NULL;
    if (p) {
        c->called = true;
    }
    pthread_mutex_unlock(&m->server->movers->mutex);
    return p;
}

static void start_move(client *c, passage *p)
{
    if (!slice_equal(buffer_slice(&c->key_in_use), p->window.key)) {
        rdma_use_key(&c->peer, p->window.key);
        buffer_set(&c->key_in_use, p->window.key);
    }
    p->work =
        rdma_move(&c->peer, p->puts, &p->stage->region, p->window.address + p->moved, p->staged);
    p->moving = true;
}

/* Returns whether the request is done here. UCX has let go of its stage by then. */
static bool advance(request *r, int64_t now_ns)
{
    passage *p = r->passage;
    client *c = p->client;
    if (!p->moving && rdma_is_done(&c->peer, &c->peer.own)) {
        start_move(c, p);
    }
    if (c->peer.failure || now_ns > p->due_ns || r->server->aborting) {
        rdma_disconnect(&c->peer);
    }
    if (!p->moving || !rdma_is_done(&c->peer, &p->work)) {
        return false;
    }
    p->moving = false;
    r->place = p->then;
    if (rdma_outcome(&c->peer, &r->error) == TW_OK) {
        r->server->totals.rdma_bytes += p->staged;
    } else {
        r->code = refuse(r, S3_RdmaFailed, "%s", r->error.message);
        r->next = NULL;
    }
    return true;
}

static void advance_all(mover *m, int64_t now_ns)
{
    request_list all = {0};
    pthread_mutex_lock(&m->server->movers->mutex);
    request_list_move(&all, &m->work);
    request_list_move(&all, &m->arrivals);
    pthread_mutex_unlock(&m->server->movers->mutex);
    for (request *r = NULL; (r = request_list_take(&all));) {
        if (advance(r, now_ns)) {
            steps_hand_on(r);
        } else {
            request_list_add(&m->work, r);
        }
    }
}

static stage *take_idle(movers *all)
{
    stage *st = all->idle;
    all->idle = st ? st->next : NULL;
    all->idle_count -= st != NULL;
    return st;
}

static void free_stage(stage *st)
{
    if (st) {
        rdma_deregister(&st->region);
        pages_free(pointer_to(st->region.address), st->region.size);
        free(st);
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
static void sweep(mover *m, int64_t now_ns)
{
    movers *all = m->server->movers;
    pthread_mutex_lock(&all->mutex);
    for (client **link = &m->clients, *c = NULL; (c = *link);) {
        c->ended |= c->holders == 0 && (c->peer.failure || now_ns > c->expires_ns || all->closing);
        if (c->ended) {
            rdma_disconnect(&c->peer);
        }
        if (c->ended && rdma_is_done(&c->peer, &c->peer.own)) {
            *link = c->next;
            m->client_count--;
            m->server->totals.rdma_clients--;
            free_client(c);
        } else {
            link = &c->next;
        }
    }
    stage *spare = all->idle_count > IDLE_STAGES_KEPT ? take_idle(all) : NULL;
    pthread_mutex_unlock(&all->mutex);
    free_stage(spare);
}

static void *mover_work(void *argument)
{
    mover *m = argument;
    const movers *all = m->server->movers;
    for (int64_t sweep_ns = 0; !all->closing || m->clients;) {
        int64_t now_ns = monotonic_ns();
        advance_all(m, now_ns);
        if (now_ns >= sweep_ns || all->closing) {
            sweep(m, now_ns);
            sweep_ns = now_ns + SWEEP_MS * NS_PER_MS;
        }
        struct pollfd fds[] = {{m->wake_fd, POLLIN, 0}, {m->worker.fd, POLLIN, 0}};
        if (rdma_progress(&m->worker) && !all->closing) {
            /* Room in a local client's queue is no event. */
            poll(fds, COUNT_OF(fds), m->work.first ? 1 : SWEEP_MS);
        }
        if (fds[0].revents) {
            eventfd_read(m->wake_fd, &(eventfd_t){0});
        }
    }
    return NULL;
}

/* ---- For requests ---- */

static void give_turn(request *r)
{
    r->passage->has_turn = true;
    r->place = r->passage->then;
    steps_hand_on(r);
}

static void ask_for_turn(request *r)
{
    server *s = r->server;
    pthread_mutex_lock(&s->movers->mutex);
    bool is_free =
        s->totals.rdma_turns < divide_up(s->options.max_connections, CONNECTIONS_FOR_A_STAGE);
    if (is_free) {
        s->totals.rdma_turns++;
    } else {
        request_list_add(&s->movers->waiting, r);
    }
    pthread_mutex_unlock(&s->movers->mutex);
    if (is_free) {
        give_turn(r);
    }
}

void movers_submit(request *r)
{
    if (!r->passage->has_turn) {
        ask_for_turn(r);
        return;
    }
    mover *m = r->passage->client->mover;
    r->passage->due_ns = monotonic_ns() + timeout_ns(r->server);
    pthread_mutex_lock(&m->server->movers->mutex);
    request_list_add(&m->arrivals, r);
    pthread_mutex_unlock(&m->server->movers->mutex);
    eventfd_write(m->wake_fd, 1);
}

s3_code movers_invite(request *r, uint64_t *token, unsigned *port)
{
    server *s = r->server;
    client *c = calloc(1, sizeof *c);
    CHECK(c ? S3_OK : S3_SlowDown);
    buffer_set(&c->key_id, r->key->id);
    if (c->key_id.failed || getrandom(&c->token, sizeof c->token, 0) < 0 ||
        s->totals.rdma_clients >= MAX(s->options.max_connections / CONNECTIONS_EACH, 1)) {
        free_client(c);
        return refuse(r, S3_RdmaFailed, "The server has too many RDMA connections");
    }
    *token = c->token;
    c->expires_ns = monotonic_ns() + timeout_ns(s);
    pthread_mutex_lock(&s->movers->mutex);
    mover *idlest = s->movers->all;
    for (mover *m = idlest; m < s->movers->all + s->movers->count; m++) {
        idlest = m->client_count < idlest->client_count ? m : idlest;
    }
    c->mover = idlest;
    c->next = idlest->clients;
    idlest->clients = c;
    idlest->client_count++;
    s->totals.rdma_clients++;
    pthread_mutex_unlock(&s->movers->mutex);
    *port = idlest->port;
    return S3_OK;
}

static bool may_hold(const client *c, const request *r)
{
    return c->called && r->key && slice_equal(buffer_slice(&c->key_id), r->key->id) &&
           (c->holders == 0 || (c->holders < WINDOW_REQUESTS_MAX &&
                                slice_equal(buffer_slice(&c->window_key), r->passage->window.key)));
}

static void hold_client(request *r, passage *p)
{
    movers *all = r->server->movers;
    pthread_mutex_lock(&all->mutex);
    client *c = NULL;
    for (unsigned i = 0; !c && i < all->count; i++) {
        c = find_client(&all->all[i], p->window.token);
    }
    if (c && may_hold(c, r)) {
        buffer_set(&c->window_key, p->window.key);
        c->holders++;
        p->client = c;
    }
    pthread_mutex_unlock(&all->mutex);
}

s3_code passage_take_stage(request *r)
{
    passage *p = r->passage;
    pthread_mutex_lock(&r->server->movers->mutex);
    p->stage = take_idle(r->server->movers);
    pthread_mutex_unlock(&r->server->movers->mutex);
    if (p->stage) {
        return S3_OK;
    }
    stage *st = calloc(1, sizeof *st);
    CHECK(st ? S3_OK : S3_SlowDown);
    st->region = (rdma_region){r->server->movers->domain, (uintptr_t)pages_allocate(STAGE_BYTES),
                               STAGE_BYTES};
    tw_status status =
        st->region.address ? rdma_register(&st->region, NULL, &r->error) : fail_memory(&r->error);
    if (status != TW_OK) {
        free_stage(st);
        return refuse(r, S3_RdmaFailed, "%s", r->error.message);
    }
    p->stage = st;
    return S3_OK;
}

s3_code passage_open(request *r)
{
    passage *p = r->passage = calloc(1, sizeof *p);
    CHECK(p ? S3_OK : S3_SlowDown);
    if (!window_name_decode(request_parameter(r, RDMA_PARAMETER), &p->window_bytes, &p->window) ||
        p->window.key.size > RDMA_KEY_MAX_BYTES) {
        return refuse(r, S3_InvalidArgument, "The rdma parameter names no token and window");
    }
    hold_client(r, p);
    return p->client ? S3_OK : S3_RdmaNotConnected;
}

void passage_close(request *r)
{
    passage *p = r->passage;
    if (!p) {
        return;
    }
    movers *all = r->server->movers;
    pthread_mutex_lock(&all->mutex);
    if (p->client) {
        p->client->holders--;
        p->client->expires_ns = monotonic_ns() + timeout_ns(r->server);
    }
    if (p->stage) {
        p->stage->next = all->idle;
        all->idle = p->stage;
        all->idle_count++;
    }
    request *heir = p->has_turn ? request_list_take(&all->waiting) : NULL;
    r->server->totals.rdma_turns -= p->has_turn && !heir;
    pthread_mutex_unlock(&all->mutex);
    if (heir) {
        give_turn(heir);
    }
    buffer_free(&p->window_bytes);
    free(p);
    r->passage = NULL;
}

/* ---- For the server ---- */

tw_status movers_open(server *s, tw_error *error)
{
    unsigned count = MIN(s->options.threads, THREADS_MAX);
    movers *all = s->movers = calloc(1, sizeof *all + count * sizeof(mover));
    TRY(all ? TW_OK : fail_memory(error));
    pthread_mutex_init(&all->mutex, NULL);
    TRY(rdma_open(s->host, &all->domain, error));
    while (all->count < count) {
        mover *m = &all->all[all->count++];
        *m = (mover){s, .wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
                     .worker = {.admit = admit, .context = m}};
        TRY(m->wake_fd < 0 ? fail_errno(error, errno, "cannot start an RDMA thread") : TW_OK);
        TRY(rdma_worker_open(&m->worker, all->domain, 0, error));
        TRY(rdma_listen(&m->worker, s->host, &m->port, error));
    }
    return TW_OK;
}

tw_status movers_start(server *s, tw_error *error)
{
    for (mover *m = s->movers->all; m < s->movers->all + s->movers->count; m++) {
        TRY(thread_start(&m->thread, mover_work, m, error));
        m->started = true;
    }
    return TW_OK;
}

void movers_close(server *s)
{
    movers *all = s->movers;
    if (!all) {
        return;
    }
    all->closing = true;
    for (mover *m = all->all; m < all->all + all->count; m++) {
        if (m->started) {
            eventfd_write(m->wake_fd, 1);
            pthread_join(m->thread, NULL);
        }
        rdma_worker_close(&m->worker);
        io_close(&m->wake_fd);
    }
    while (all->idle) {
        free_stage(take_idle(all));
    }
    free(all);
}
