#include "s3/client/poller.h"

#include "base/clock.h"
#include "base/fork.h"
#include "base/io.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/resource.h>

#define EVENTS_MAX 64

/* Idle pollers may hold this many descriptors, or this part of the limit on open files. */
#define IDLE_FILES_MAX 128
#define IDLE_FILES_DIVISOR 8
#define POLLER_FILES 3 /* besides its connections: epoll's, and libcurl's pair for waking up */

static pthread_mutex_t idle_mutex = PTHREAD_MUTEX_INITIALIZER;
static poller *idle[IDLE_FILES_MAX / POLLER_FILES + 1]; /* the oldest first */
static size_t idle_count;
static uint64_t idle_files;

/* The connections are the parent's, and closing them would end its TLS sessions. */
static void forget_idle(void)
{
    pthread_mutex_init(&idle_mutex, NULL);
    idle_count = idle_files = 0;
}

FORK_HOOK(.in_child = forget_idle)

static int watch(CURL *handle, curl_socket_t socket, int what, void *context, void *unused)
{
    const poller *p = context;
    struct epoll_event event = {(what & CURL_POLL_IN ? EPOLLIN : 0U) |
                                    (what & CURL_POLL_OUT ? EPOLLOUT : 0U),
                                {.fd = socket}};
    if (what == CURL_POLL_REMOVE) {
        epoll_ctl(p->epoll_fd, EPOLL_CTL_DEL, socket, NULL);
    } else if (epoll_ctl(p->epoll_fd, EPOLL_CTL_ADD, socket, &event) != 0) {
        /* If this fails too, the call stalls and is tried again. */
        epoll_ctl(p->epoll_fd, EPOLL_CTL_MOD, socket, &event);
    }
    return 0;
}

/* Until libcurl's next timeout. */
static int64_t time_left_ns(const poller *p)
{
    long timeout_ms = -1;
    curl_multi_timeout(p->multi, &timeout_ms);
    return timeout_ms < 0 ? INT64_MAX : timeout_ms * NS_PER_MS;
}

tw_status poller_open(poller *p, unsigned connections, tw_error *error)
{
    *p = (poller){http_multi(), -1};
    if (!p->multi) {
        return fail_memory(error);
    }
    if ((p->epoll_fd = epoll_create1(EPOLL_CLOEXEC)) < 0) {
        return fail_errno(error, errno, "cannot watch connections");
    }
    curl_multi_setopt(p->multi, CURLMOPT_MAXCONNECTS, (long)connections);
    curl_multi_setopt(p->multi, CURLMOPT_SOCKETFUNCTION, watch);
    curl_multi_setopt(p->multi, CURLMOPT_SOCKETDATA, p);
    return TW_OK;
}

void poller_close(poller *p)
{
    fork_guard_enter();
    curl_multi_cleanup(p->multi);
    fork_guard_leave();
    io_close(&p->epoll_fd);
}

static void discard(poller *p)
{
    poller_close(p);
    free(p);
}

static poller *take_idle(size_t at)
{
    poller *p = idle[at];
    for (idle_count--; at < idle_count; at++) {
        idle[at] = idle[at + 1];
    }
    idle_files -= POLLER_FILES + p->peak;
    return p;
}

tw_status poller_borrow(const s3_service *endpoint, unsigned connections, poller **borrowed,
                        tw_error *error)
{
    poller *p = NULL;
    pthread_mutex_lock(&idle_mutex);
    for (size_t i = idle_count; !p && i-- > 0;) {
        p = idle[i]->endpoint == endpoint ? take_idle(i) : NULL;
    }
    pthread_mutex_unlock(&idle_mutex);
    if (p) {
        curl_multi_setopt(p->multi, CURLMOPT_MAXCONNECTS, (long)MAX(connections, p->peak));
        *borrowed = p;
        return TW_OK;
    }
    if (!(p = malloc(sizeof *p))) {
        return fail_memory(error);
    }
    tw_status status = poller_open(p, connections, error);
    if (status != TW_OK) {
        discard(p);
        return status;
    }
    p->endpoint = endpoint;
    *borrowed = p;
    return TW_OK;
}

void poller_give_back(poller *p)
{
    if (!p->endpoint->answered) {
        discard(p);
        return;
    }
    struct rlimit files = {0};
    getrlimit(RLIMIT_NOFILE, &files);
    poller *surplus[COUNT_OF(idle)];
    size_t count = 0;
    pthread_mutex_lock(&idle_mutex);
    idle[idle_count++] = p;
    idle_files += POLLER_FILES + p->peak;
    while (idle_files > MIN(files.rlim_cur / IDLE_FILES_DIVISOR, IDLE_FILES_MAX)) {
        surplus[count++] = take_idle(0);
    }
    pthread_mutex_unlock(&idle_mutex);
    while (count > 0) {
        discard(surplus[--count]);
    }
}

void poller_watch(poller *p, event_source events)
{
    if (p->events.progress) {
        epoll_ctl(p->epoll_fd, EPOLL_CTL_DEL, p->events.fd, NULL);
    }
    p->events = events;
    if (events.progress) {
        epoll_ctl(p->epoll_fd, EPOLL_CTL_ADD, events.fd,
                  &(struct epoll_event){EPOLLIN, {.fd = -1}});
    }
}

tw_status poller_turn(poller *p, int64_t until_ns, int64_t coalesce_ns, tw_error *error)
{
    int64_t wait_ns = MIN(until_ns - monotonic_ns(), time_left_ns(p));
    if (p->events.progress && !p->events.progress(p->events.context)) {
        wait_ns = 0;
    }
    if (MIN(wait_ns, coalesce_ns) > 0) {
        sleep_ns(MIN(wait_ns, coalesce_ns));
        wait_ns -= coalesce_ns;
    }
    struct epoll_event events[EVENTS_MAX];
    int count = epoll_wait(p->epoll_fd, events, EVENTS_MAX,
                           (int)divide_up((uint64_t)MAX(wait_ns, 0), NS_PER_MS));
    int running = 0;
    CURLMcode code = CURLM_OK;
    fork_guard_enter();
    for (int i = 0; i < count && code == CURLM_OK; i++) {
        int ready = (events[i].events & ~(uint32_t)EPOLLOUT ? CURL_CSELECT_IN : 0) |
                    (events[i].events & EPOLLOUT ? CURL_CSELECT_OUT : 0);
        if (events[i].data.fd >= 0) {
            code = curl_multi_socket_action(p->multi, events[i].data.fd, ready, &running);
        }
    }
    if (code == CURLM_OK && time_left_ns(p) == 0) {
        code = curl_multi_socket_action(p->multi, CURL_SOCKET_TIMEOUT, 0, &running);
    }
    fork_guard_leave();
    return code ? fail(error, TW_IO, "libcurl failed: %s", curl_multi_strerror(code)) : TW_OK;
}
