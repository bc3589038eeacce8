#include "server/server.h"

#include "base/clock.h"
#include "base/io.h"
#include "base/threads.h"
#include "server/admin/janitor.h"
#include "server/admin/scrubber.h"
#include "server/http/steps.h"
#include "server/listener.h"
#include "server/rdma/workers.h"
#include "server/routes.h"

#include <errno.h>
#include <malloc.h>
#include <poll.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <unistd.h>

#define SHUTDOWN_GRACE_PERIOD_NS (30 * NS_PER_S)
/* A reader mostly waits for the disk, which needs several requests to be busy. */
#define READERS_MIN 12
#define WRITERS_MIN 4
/* A connection may need a descriptor for its bytes too. The rest are the store's. */
#define DESCRIPTORS_EACH 2
#define DESCRIPTORS_SPARE 128

/* Other threads use only `service`, `certificate`, `log` and their own loop. */
struct server {
    service service;
    listener listener;
    certificate certificate;
    access_log log;
    loop *loops;
    pthread_t janitor;
    bool janitor_started;
    pthread_t scrubber;
    bool scrubber_started;
};

static void prepare_process(service *s)
{
    view_prepare_process();
    signal(SIGPIPE, SIG_IGN);
    /* Bodies' buffers come and go at a high rate. They stay in the heap, not in new mappings. */
    mallopt(M_MMAP_THRESHOLD, 4 * MIB);
    mallopt(M_TRIM_THRESHOLD, 4 * MIB);
    mallopt(M_ARENA_MAX, (int)s->options.threads + 1);

    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
    rlim_t spare = DESCRIPTORS_SPARE + (rlim_t)16 * s->options.threads;
    rlim_t most = MAX(limit.rlim_max - MIN(spare, limit.rlim_max), 2) / DESCRIPTORS_EACH;
    if (most < s->options.max_connections) {
        tw_error note;
        s->options.max_connections = (unsigned)most;
        error_set(&note, TW_OK, "`ulimit -Hn` leaves room for %u connections", (unsigned)most);
        s->options.report(note.message);
    }
}

static tw_status open_store(service *s, tw_error *error)
{
    tw_store_options options = {.struct_size = sizeof options, .create = true};
    tw_status status = tw_store_open(s->options.store, &options, &s->store, error);
    if (status == TW_DENIED && tw_store_open(s->options.store, NULL, &s->store, NULL) == TW_OK) {
        error_prefix(error, "serving for reading only");
        s->options.report(error->message);
        status = TW_OK;
    }
    TRY(status);
    s->store->commits_often = true;
    s->files.store = s->spool.store = s->transaction.store = s->store;
    return TW_OK;
}

static tw_status set_up(server *s, tw_error *error)
{
    service *sv = &s->service;
    const server_options *o = &sv->options;
    prepare_process(sv);
    TRY(certificate_load(&s->certificate, o, error));
    TRY(listener_open(&s->listener, o, error));
    TRY(access_log_open(&s->log, sv, error));
    if (o->rdma) {
        TRY(rdma_threads_open(sv, s->listener.host, error));
    }
    TRY(open_store(sv, error));
    s->loops = calloc(o->threads, sizeof *s->loops);
    sv->counters = calloc(o->threads, sizeof *sv->counters);
    if (!s->loops || !sv->counters) {
        return fail_memory(error);
    }
    for (unsigned i = 0; i < o->threads; i++) {
        s->loops[i].dispatcher = (dispatcher){sv, &s->log, &sv->counters[i]};
        TRY(loop_open(&s->loops[i], &s->certificate, error));
    }
    return TW_OK;
}

tw_status server_open(const server_options *options, server **opened, tw_error *error)
{
    server *s = *opened = malloc(sizeof *s);
    if (!s) {
        return fail_memory(error);
    }
    *s = (server){.listener.fd = -1};
    s->service = (service){
        .options = *options,
        .operations = operations,
        .operation_count = operation_count,
        .files.mutex = PTHREAD_MUTEX_INITIALIZER,
        .spool.mutex = PTHREAD_MUTEX_INITIALIZER,
        /* Each request syncs the catalog as it arrives. */
        .transaction = {.synced = true, .locks_fd = -1},
        .compaction.report = options->report,
    };
    tw_status status = set_up(s, error);
    if (status != TW_OK) {
        server_close(s);
        *opened = NULL;
    }
    return status;
}

const char *server_url(const server *s)
{
    return s->listener.url;
}

tw_store *server_store(const server *s)
{
    return s->service.store;
}

static tw_status start_threads(server *s, tw_error *error)
{
    service *sv = &s->service;
    unsigned threads = sv->options.threads;
    TRY(pool_start(&sv->readers, sv, MAX(2 * threads, READERS_MIN), pool_work, error));
    TRY(pool_start(&sv->writers, sv, MAX(2 * threads, WRITERS_MIN), pool_work, error));
    TRY(pool_start(&sv->committer, sv, 1, committer_work, error));
    if (sv->store->backend->replicated) {
        TRY(pool_start(&sv->syncer, sv, 1, pool_work, error));
    }
    if (sv->rdma) {
        TRY(rdma_threads_start(sv, error));
    }
    for (unsigned i = 0; i < threads; i++) {
        TRY(loop_start(&s->loops[i], error));
    }
    TRY(thread_start(&s->janitor, janitor_work, sv, error));
    s->janitor_started = true;
    TRY(thread_start(&s->scrubber, scrubber_work, sv, error));
    s->scrubber_started = true;
    return TW_OK;
}

static void reload(server *s)
{
    const server_options *o = &s->service.options;
    tw_error error;
    if (certificate_load(&s->certificate, o, &error) != TW_OK) {
        error_prefix(&error, "the old certificate stays in use");
        o->report(error.message);
    }
    if (access_log_reopen(&s->log, o->access_log, &error) != TW_OK) {
        error_prefix(&error, "the old access log stays in use");
        o->report(error.message);
    }
}

/* Waits for connections, and takes them. True if a signal to stop came. */
static bool accept_or_signal(server *s, int signal_fd, int timeout_ms)
{
    struct pollfd fds[] = {{signal_fd, POLLIN, 0}, {s->listener.fd, POLLIN, 0}};
    poll(fds, COUNT_OF(fds), timeout_ms);
    if (fds[1].revents) {
        listener_accept(&s->listener, &s->service, s->loops);
    }
    struct signalfd_siginfo info;
    if (!fds[0].revents || read(signal_fd, &info, sizeof info) <= 0) {
        return false;
    }
    if (info.ssi_signo == SIGHUP) {
        reload(s);
    }
    return info.ssi_signo != SIGHUP;
}

tw_status server_run(server *s, int signal_fd, tw_error *error)
{
    service *sv = &s->service;
    TRY(start_threads(s, error));
    while (!accept_or_signal(s, signal_fd, -1)) {
    }
    io_close(&s->listener.fd);
    sv->stopping = sv->compaction.cancelled = true;
    for (unsigned i = 0; i < sv->options.threads; i++) {
        loop_wake(&s->loops[i]);
    }
    int64_t deadline_ns = monotonic_ns() + SHUTDOWN_GRACE_PERIOD_NS;
    for (unsigned i = 0; i < sv->options.threads; i++) {
        while (!s->loops[i].ended) {
            if (monotonic_ns() >= deadline_ns || accept_or_signal(s, signal_fd, 10)) {
                return TW_OK;
            }
        }
    }
    return TW_OK;
}

void server_close(server *s)
{
    if (!s) {
        return;
    }
    service *sv = &s->service;
    sv->stopping = sv->aborting = sv->compaction.cancelled = true;
    for (unsigned i = 0; s->loops && i < sv->options.threads; i++) {
        loop_join(&s->loops[i]);
    }
    if (s->janitor_started) {
        pthread_join(s->janitor, NULL);
    }
    if (s->scrubber_started) {
        pthread_join(s->scrubber, NULL);
    }
    rdma_threads_close(sv);
    pool_stop(&sv->syncer);
    pool_stop(&sv->readers);
    pool_stop(&sv->writers);
    pool_stop(&sv->committer);
    for (unsigned i = 0; s->loops && i < sv->options.threads; i++) {
        loop_close(&s->loops[i]);
    }
    access_log_close(&s->log);
    spool_seal(&sv->spool);
    segment_files_close(&sv->files);
    transaction_close(&sv->transaction);
    tw_store_close(sv->store);
    io_close(&s->listener.fd);
    certificate_close(&s->certificate);
    free(sv->counters);
    free(s->loops);
    free(s);
}
