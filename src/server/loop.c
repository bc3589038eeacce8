#include "server/loop.h"

#include "base/clock.h"
#include "base/io.h"
#include "base/threads.h"
#include "server/http/steps.h"

#include <errno.h>
#include <sys/epoll.h>
#include <unistd.h>

/* Holds a request's headers, and then its reply's. libmicrohttpd clears it one and a half times for
 * each request, so twice this size shows in the rate of small reads. */
#define CONNECTION_BYTES (16 * KIB)
#define HANGUPS_EVERY_MS 500
#define HANGUPS_AT_ONCE 256
#define TLS_PRIORITIES "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1"

static void note_connection(void *context, struct MHD_Connection *connection, void **state,
                            enum MHD_ConnectionNotificationCode event)
{
    loop *l = context;
    if (event == MHD_CONNECTION_NOTIFY_STARTED) {
        certificate_apply(l->certificate, connection);
        l->dispatcher.counters->connections++;
    } else {
        l->dispatcher.counters->connections--;
    }
}

/* A signature covers the path as it was sent, and a key may hold what libmicrohttpd would cut. */
static size_t leave_escapes(void *context, struct MHD_Connection *connection, char *text)
{
    return strlen(text);
}

static struct MHD_Daemon *start_daemon(loop *l)
{
    dispatcher *d = &l->dispatcher;
    const service *s = d->service;
    struct MHD_OptionItem tls[] = {
        {s->options.tls_cert ? MHD_OPTION_HTTPS_MEM_CERT : MHD_OPTION_END, 0,
         l->certificate->chain.data},
        {MHD_OPTION_HTTPS_MEM_KEY, 0, l->certificate->key.data},
        {MHD_OPTION_HTTPS_PRIORITIES, 0, TLS_PRIORITIES},
        {MHD_OPTION_END, 0, NULL},
    };
    unsigned flags = MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME | MHD_USE_NO_LISTEN_SOCKET |
                     (s->options.tls_cert ? MHD_USE_TLS : 0);
    // clang-format off
    return MHD_start_daemon(flags, 0, NULL, NULL, exchange_handle, d,
                            MHD_OPTION_NOTIFY_COMPLETED, exchange_end, d,
                            MHD_OPTION_NOTIFY_CONNECTION, note_connection, l,
                            MHD_OPTION_UNESCAPE_CALLBACK, leave_escapes, NULL,
                            MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)CONNECTION_BYTES,
                            MHD_OPTION_CONNECTION_LIMIT, s->options.max_connections + 1,
                            MHD_OPTION_CONNECTION_TIMEOUT, s->options.timeout_s,
                            MHD_OPTION_SIGPIPE_HANDLED_BY_APP, 1, /* or it uses no sendfile */
                            MHD_OPTION_ARRAY, tls,
                            MHD_OPTION_END);
    // clang-format on
}

tw_status loop_open(loop *l, const certificate *tls, tw_error *error)
{
    pthread_mutex_init(&l->mutex, NULL);
    l->hangups_fd = -1;
    TRY(dispatcher_open(&l->dispatcher, error));
    l->hangups_fd = epoll_create1(EPOLL_CLOEXEC);
    if (l->hangups_fd < 0) {
        return fail_errno(error, errno, "cannot start a network thread");
    }
    l->certificate = tls;
    l->daemon = start_daemon(l);
    return l->daemon ? TW_OK : fail_errno(error, errno, "cannot start libmicrohttpd");
}

static void add_connections(loop *l)
{
    pthread_mutex_lock(&l->mutex);
    buffer accepted = l->accepted;
    l->accepted = (buffer){0};
    l->has_accepted = false;
    pthread_mutex_unlock(&l->mutex);
    for (size_t i = 0; i < BUFFER_COUNT(accepted, accepted_socket); i++) {
        const accepted_socket *a = &BUFFER_ITEMS(accepted, accepted_socket)[i];
        epoll_ctl(l->hangups_fd, EPOLL_CTL_ADD, a->fd,
                  &(struct epoll_event){EPOLLRDHUP, {.fd = a->fd}});
        MHD_add_connection(l->daemon, a->fd, (const struct sockaddr *)&a->address, a->address_size);
        l->dispatcher.counters->connections--;
    }
    buffer_free(&accepted);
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
    view_rest(&l->dispatcher.view);
    mailbox_wait(&l->dispatcher.returned,
                 MHD_get_daemon_info(l->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd,
                 has_timeout ? (int)MIN(timeout_ms, HANGUPS_EVERY_MS) : -1);
}

static void *loop_work(void *argument)
{
    loop *l = argument;
    dispatcher *d = &l->dispatcher;
    const service *s = d->service;
    view_prepare_thread();
    for (;;) {
        dispatcher_begin_turn(d);
        if (l->has_accepted) {
            add_connections(l);
        }
        point_out_hangups(l);
        MHD_run(l->daemon);
        dispatcher_end_turn(d);
        if (s->aborting ? d->away == 0 : s->stopping && d->active == 0) {
            break;
        }
        wait_for_work(l);
    }
    MHD_stop_daemon(l->daemon);
    l->daemon = NULL;
    /* What was cut off may have sent its clean-up to another thread. */
    for (dispatcher_begin_turn(d); d->away > 0; dispatcher_begin_turn(d)) {
        sleep_ns(NS_PER_MS);
    }
    l->ended = true;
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
    mailbox_wake(&l->dispatcher.returned);
}

void loop_adopt(loop *l, const accepted_socket *connection)
{
    pthread_mutex_lock(&l->mutex);
    accepted_socket *slot = BUFFER_PUSH(&l->accepted, accepted_socket);
    if (slot) {
        *slot = *connection;
        l->has_accepted = true;
        l->dispatcher.counters->connections++;
    }
    pthread_mutex_unlock(&l->mutex);
    if (slot) {
        loop_wake(l);
    } else {
        close(connection->fd);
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
    if (!l->dispatcher.service) {
        return;
    }
    if (l->daemon) {
        MHD_stop_daemon(l->daemon);
    }
    for (size_t i = 0; i < BUFFER_COUNT(l->accepted, accepted_socket); i++) {
        close(BUFFER_ITEMS(l->accepted, accepted_socket)[i].fd);
    }
    buffer_free(&l->accepted);
    dispatcher_close(&l->dispatcher);
    io_close(&l->hangups_fd);
}
