#include "server/http/loop.h"

#include "base/clock.h"
#include "base/io.h"
#include "base/threads.h"
#include "server/http/exchange.h"
#include "server/http/steps.h"

#include <errno.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/random.h>
#include <unistd.h>

/* Holds a request's headers, and then its reply's. libmicrohttpd clears it one and a half times for
 * each request, so twice this size shows in the rate of small reads. */
#define CONNECTION_BYTES (16 * KIB)
#define HANGUPS_EVERY_MS 500
#define HANGUPS_AT_ONCE 256
#define TLS_PRIORITIES "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1"

static void count_connection(void *context, struct MHD_Connection *connection, void **state,
                             enum MHD_ConnectionNotificationCode event)
{
    ((loop *)context)->connections += event == MHD_CONNECTION_NOTIFY_STARTED ? 1 : -1U;
}

/* A signature covers the path as it was sent, and a key may hold what libmicrohttpd would cut. */
static size_t leave_escapes(void *context, struct MHD_Connection *connection, char *text)
{
    return strlen(text);
}

static struct MHD_Daemon *start_daemon(loop *l)
{
    const server *s = l->server;
    struct MHD_OptionItem tls[] = {
        {s->options.tls_cert ? MHD_OPTION_HTTPS_MEM_CERT : MHD_OPTION_END, 0, s->tls_cert.data},
        {MHD_OPTION_HTTPS_MEM_KEY, 0, s->tls_key.data},
        {MHD_OPTION_HTTPS_PRIORITIES, 0, TLS_PRIORITIES},
        {MHD_OPTION_END, 0, NULL},
    };
    unsigned flags = MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME | MHD_USE_NO_LISTEN_SOCKET |
                     (s->options.tls_cert ? MHD_USE_TLS : 0);
    // clang-format off
    return MHD_start_daemon(flags, 0, NULL, NULL, exchange_handle, l,
                            MHD_OPTION_NOTIFY_COMPLETED, exchange_end, l,
                            MHD_OPTION_NOTIFY_CONNECTION, count_connection, l,
                            MHD_OPTION_UNESCAPE_CALLBACK, leave_escapes, NULL,
                            MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)CONNECTION_BYTES,
                            MHD_OPTION_CONNECTION_LIMIT, s->options.max_connections + 1,
                            MHD_OPTION_CONNECTION_TIMEOUT, s->options.timeout_s,
                            MHD_OPTION_SIGPIPE_HANDLED_BY_APP, 1, /* or it uses no sendfile */
                            MHD_OPTION_ARRAY, tls,
                            MHD_OPTION_END);
    // clang-format on
}

tw_status loop_open(loop *l, server *s, tw_error *error)
{
    *l = (loop){.server = s, .mutex = PTHREAD_MUTEX_INITIALIZER};
    l->runner = (runner){.reader = {.store = s->store, .no_wait = true}, .view = &l->view};
    l->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    l->hangups_fd = epoll_create1(EPOLL_CLOEXEC);
    if (l->wake_fd < 0 || l->hangups_fd < 0 || getrandom(&l->next_id, sizeof l->next_id, 0) < 0) {
        return fail_errno(error, errno, "cannot start a network thread");
    }
    TRY(view_open(&l->view, s->store, error));
    TRY(keyring_open(s->store, s->options.access_key, s->options.secret_key, &l->keys, error));
    l->daemon = start_daemon(l);
    if (!l->daemon && s->options.tls_cert) {
        return fail(error, TW_INVALID,
                    "%s and %s: these must be a certificate and its private key, in PEM and "
                    "without a passphrase",
                    s->options.tls_cert, s->options.tls_key);
    }
    return l->daemon ? TW_OK : fail_errno(error, errno, "cannot start libmicrohttpd");
}

static void take_mail(loop *l)
{
    request_list returned = {0};
    pthread_mutex_lock(&l->mutex);
    request_list_move(&returned, &l->returned);
    buffer arrivals = l->arrivals;
    l->arrivals = (buffer){0};
    pthread_mutex_unlock(&l->mutex);

    for (request *r = NULL; (r = request_list_take(&returned));) {
        r->away = false;
        l->away--;
        if (r->connection) {
            MHD_resume_connection(r->connection);
        } else {
            exchange_free(r);
        }
    }
    for (size_t i = 0; i < BUFFER_COUNT(arrivals, arrival); i++) {
        const arrival *a = &BUFFER_ITEMS(arrivals, arrival)[i];
        epoll_ctl(l->hangups_fd, EPOLL_CTL_ADD, a->fd,
                  &(struct epoll_event){EPOLLRDHUP, {.fd = a->fd}});
        MHD_add_connection(l->daemon, a->fd, (const struct sockaddr *)&a->address, a->address_size);
        l->connections--;
    }
    buffer_free(&arrivals);
}

/* libmicrohttpd misses the end of a connection that arrives together with its last bytes, and keeps
 * the request until it times out. Shutting the reading side gives it a new event. */
static void point_out_hangups(loop *l)
{
    int64_t now_ns = clock_ns(CLOCK_MONOTONIC_COARSE);
    if (now_ns < l->hangups_at_ns) {
        return;
    }
    l->hangups_at_ns = now_ns + HANGUPS_EVERY_MS * NS_PER_MS;
    struct epoll_event events[HANGUPS_AT_ONCE];
    for (int i = epoll_wait(l->hangups_fd, events, HANGUPS_AT_ONCE, 0); i > 0; i--) {
        shutdown(events[i - 1].data.fd, SHUT_RD);
    }
}

static void wait_for_work(loop *l)
{
    MHD_UNSIGNED_LONG_LONG timeout_ms = 0;
    bool has_timeout = MHD_get_timeout(l->daemon, &timeout_ms) == MHD_YES;
    if (has_timeout && timeout_ms == 0) {
        return;
    }
    view_rest(&l->view);
    struct pollfd fds[] = {
        {l->wake_fd, POLLIN, 0},
        {MHD_get_daemon_info(l->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd, POLLIN, 0},
    };
    poll(fds, COUNT_OF(fds), has_timeout ? (int)MIN(timeout_ms, HANGUPS_EVERY_MS) : -1);
    if (fds[0].revents) {
        eventfd_read(l->wake_fd, &(eventfd_t){0});
    }
}

static void *loop_work(void *argument)
{
    loop *l = argument;
    server *s = l->server;
    view_prepare_thread();
    for (;;) {
        take_mail(l);
        point_out_hangups(l);
        l->keys_checked = false;
        l->finished = 0;
        MHD_run(l->daemon);
        if (l->to_commit.first) {
            pool_submit(&s->committer, &l->to_commit);
        }
        view_rest_if_stale(&l->view);
        if (s->aborting ? l->away == 0 : s->stopping && l->active == 0) {
            break;
        }
        wait_for_work(l);
    }
    MHD_stop_daemon(l->daemon);
    l->daemon = NULL;
    /* What was cut off may have sent its clean-up to another thread. */
    for (take_mail(l); l->away > 0; take_mail(l)) {
        sleep_ns(NS_PER_MS);
    }
    s->totals.loops_ended++;
    return NULL;
}

tw_status loop_start(loop *l, tw_error *error)
{
    TRY(thread_start(&l->thread, loop_work, l, error));
    l->started = true;
    return TW_OK;
}

void loop_wake(loop *l)
{
    eventfd_write(l->wake_fd, 1);
}

void loop_adopt(loop *l, const arrival *connection)
{
    pthread_mutex_lock(&l->mutex);
    arrival *slot = BUFFER_PUSH(&l->arrivals, arrival);
    if (slot) {
        *slot = *connection;
        l->connections++;
    }
    pthread_mutex_unlock(&l->mutex);
    if (slot) {
        loop_wake(l);
    } else {
        close(connection->fd);
    }
}

void loop_return(loop *l, request *r)
{
    pthread_mutex_lock(&l->mutex);
    bool first = !l->returned.first;
    request_list_add(&l->returned, r);
    pthread_mutex_unlock(&l->mutex);
    if (first) {
        loop_wake(l);
    }
}

void loop_join(loop *l)
{
    if (l->started) {
        loop_wake(l);
        pthread_join(l->thread, NULL);
        l->started = false;
    }
}

void loop_close(loop *l)
{
    if (!l->server) {
        return;
    }
    if (l->daemon) {
        MHD_stop_daemon(l->daemon);
    }
    keyring_release(l->keys);
    reader_close(&l->runner.reader);
    view_close(&l->view);
    io_close(&l->wake_fd);
    io_close(&l->hangups_fd);
}
