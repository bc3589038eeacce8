#include "server/server.h"

#include "base/clock.h"
#include "base/io.h"
#include "base/threads.h"
#include "server/admin/janitor.h"
#include "server/http/listener.h"
#include "server/http/loop.h"
#include "server/http/steps.h"
#include "server/rdma/workers.h"

#include <errno.h>
#include <malloc.h>
#include <poll.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <unistd.h>

#define GRACE_NS (30 * NS_PER_S)
/* A reader mostly waits for the disk, which needs several requests to be busy. */
#define READERS_MIN 12
#define WRITERS_MIN 4
/* A connection may need a descriptor for its bytes too. The rest are the store's. */
#define DESCRIPTORS_EACH 2
#define DESCRIPTORS_SPARE 128

static void prepare_process(server *s)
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

/* With its terminator, as libmicrohttpd wants it. */
static tw_status read_pem(const char *path, buffer *text, tw_error *error)
{
    int code = path ? io_read_file(AT_FDCWD, path, text) : 0;
    buffer_add_byte(text, '\0');
    return code ? fail_read_file(error, code, path) : TW_OK;
}

static tw_status open_store(server *s, tw_error *error)
{
    tw_store_options options = {.struct_size = sizeof options, .create = true};
    tw_status status = tw_store_open(s->options.store, &options, &s->store, error);
    if (status == TW_DENIED && tw_store_open(s->options.store, NULL, &s->store, NULL) == TW_OK) {
        error_prefix(error, "serving for reading only");
        s->options.report(error->message);
        status = TW_OK;
    }
    TRY(status);
    s->files.store = s->spool.store = s->store;
    return s->store->writable ? transaction_open(&s->transaction, s->store, error) : TW_OK;
}

static tw_status set_up(server *s, tw_error *error)
{
    const server_options *o = &s->options;
    prepare_process(s);
    TRY(read_pem(o->tls_cert, &s->tls_cert, error));
    TRY(read_pem(o->tls_key, &s->tls_key, error));
    TRY(listener_open(s, error));
    TRY(access_log_open(&s->log, o->access_log, error));
    TRY(o->rdma ? movers_open(s, error) : TW_OK);
    TRY(open_store(s, error));
    s->loops = calloc(o->threads, sizeof *s->loops);
    if (!s->loops) {
        return fail_memory(error);
    }
    for (unsigned i = 0; i < o->threads; i++) {
        TRY(loop_open(&s->loops[i], s, error));
    }
    return TW_OK;
}

tw_status server_open(const server_options *options, server **opened, tw_error *error)
{
    server *s = *opened = malloc(sizeof *s);
    if (!s) {
        return fail_memory(error);
    }
    *s = (server){
        .options = *options,
        .listen_fd = -1,
        .files.mutex = PTHREAD_MUTEX_INITIALIZER,
        .spool.mutex = PTHREAD_MUTEX_INITIALIZER,
        .transaction.locks_fd = -1,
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
    return s->url;
}

tw_store *server_store(const server *s)
{
    return s->store;
}

static tw_status start_threads(server *s, tw_error *error)
{
    unsigned threads = s->options.threads;
    TRY(pool_start(&s->readers, s, MAX(2 * threads, READERS_MIN), pool_work, error));
    TRY(pool_start(&s->writers, s, MAX(2 * threads, WRITERS_MIN), pool_work, error));
    TRY(pool_start(&s->committer, s, 1, committer_work, error));
    if (s->store->backend->replicated) {
        TRY(pool_start(&s->syncer, s, 1, pool_work, error));
    }
    TRY(s->movers ? movers_start(s, error) : TW_OK);
    for (unsigned i = 0; i < threads; i++) {
        TRY(loop_start(&s->loops[i], error));
    }
    TRY(thread_start(&s->janitor, janitor_work, s, error));
    s->janitor_started = true;
    return TW_OK;
}

/* Waits for connections, and takes them. True if a signal came. */
static bool attend(server *s, int signal_fd, int timeout_ms)
{
    struct pollfd fds[] = {{signal_fd, POLLIN, 0}, {s->listen_fd, POLLIN, 0}};
    poll(fds, COUNT_OF(fds), timeout_ms);
    if (fds[1].revents) {
        listener_accept(s);
    }
    struct signalfd_siginfo info;
    return fds[0].revents && read(signal_fd, &info, sizeof info) > 0;
}

tw_status server_run(server *s, int signal_fd, tw_error *error)
{
    TRY(start_threads(s, error));
    while (!attend(s, signal_fd, -1)) {
    }
    io_close(&s->listen_fd);
    s->stopping = s->compaction.cancelled = true;
    for (unsigned i = 0; i < s->options.threads; i++) {
        loop_wake(&s->loops[i]);
    }
    int64_t deadline_ns = monotonic_ns() + GRACE_NS;
    while (s->totals.loops_ended < s->options.threads && monotonic_ns() < deadline_ns &&
           !attend(s, signal_fd, 10)) {
    }
    return TW_OK;
}

void server_close(server *s)
{
    if (!s) {
        return;
    }
    s->stopping = s->aborting = s->compaction.cancelled = true;
    for (unsigned i = 0; s->loops && i < s->options.threads; i++) {
        loop_join(&s->loops[i]);
    }
    if (s->janitor_started) {
        pthread_join(s->janitor, NULL);
    }
    movers_close(s);
    pool_stop(&s->syncer);
    pool_stop(&s->readers);
    pool_stop(&s->writers);
    pool_stop(&s->committer);
    for (unsigned i = 0; s->loops && i < s->options.threads; i++) {
        loop_close(&s->loops[i]);
    }
    access_log_close(&s->log);
    spool_seal(&s->spool);
    segment_files_close(&s->files);
    transaction_close(&s->transaction);
    tw_store_close(s->store);
    io_close(&s->listen_fd);
    buffer_free(&s->tls_cert);
    buffer_free(&s->tls_key);
    free(s->loops);
    free(s);
}
