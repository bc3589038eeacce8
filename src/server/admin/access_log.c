#include "server/admin/access_log.h"

#include "base/clock.h"
#include "base/text.h"
#include "base/threads.h"

#include <errno.h>
#include <fcntl.h>
#include <microhttpd.h>
#include <netdb.h>
#include <unistd.h>

/* Past this, lines are dropped and counted: a slow log must not hold up requests. */
#define PENDING_MAX_BYTES (4 * MIB)
#define FLUSH_EVERY_NS (50 * NS_PER_MS)

static void flush(access_log *log)
{
    pthread_mutex_lock(&log->mutex);
    buffer lines = log->lines;
    uint64_t count = log->count;
    log->lines = (buffer){0};
    log->count = 0;
    pthread_mutex_unlock(&log->mutex);
    if (count > 0 &&
        (fwrite(lines.data, lines.size, 1, log->file) != 1 || fflush(log->file) != 0)) {
        *log->dropped += count;
        clearerr(log->file);
    }
    buffer_free(&lines);
}

static void *keep_flushing(void *argument)
{
    access_log *log = argument;
    for (; log->running; sleep_ns(FLUSH_EVERY_NS)) {
        flush(log);
    }
    flush(log);
    return NULL;
}

tw_status access_log_open(access_log *log, service *s, tw_error *error)
{
    const char *path = s->options.access_log;
    *log =
        (access_log){.dropped = &s->totals.dropped_log_lines, .mutex = PTHREAD_MUTEX_INITIALIZER};
    if (!path) {
        return TW_OK;
    }
    log->file = strcmp(path, "-") == 0 ? stdout : fopen(path, "ae");
    if (!log->file) {
        return fail_errno(error, errno, "cannot open %s", path);
    }
    log->running = true;
    tw_status status = thread_start(&log->thread, keep_flushing, log, error);
    log->running = status == TW_OK;
    return status;
}

tw_status access_log_reopen(access_log *log, const char *path, tw_error *error)
{
    if (!log->file || log->file == stdout) {
        return TW_OK;
    }
    FILE *fresh = fopen(path, "ae");
    if (!fresh) {
        return fail_errno(error, errno, "cannot open %s", path);
    }
    /* With the lock and the flush, no line is cut in two. */
    flockfile(log->file);
    fflush(log->file);
    int code = dup3(fileno(fresh), fileno(log->file), O_CLOEXEC) < 0 ? errno : 0;
    funlockfile(log->file);
    fclose(fresh);
    return code ? fail_errno(error, code, "cannot open %s", path) : TW_OK;
}

static json_t *text_or_null(slice text)
{
    return text.size > 0 && text_is_utf8(text) ? json_stringn(text.data, text.size) : json_null();
}

/* It leaves the query out, which may hold a signature that still works. */
static json_t *describe(const request *r, const outcome *result)
{
    char client[NI_MAXHOST] = "";
    getnameinfo(
        MHD_get_connection_info(r->connection, MHD_CONNECTION_INFO_CLIENT_ADDRESS)->client_addr,
        sizeof(struct sockaddr_storage), client, sizeof client, NULL, 0, NI_NUMERICHOST);
    int64_t now_ns = clock_ns(CLOCK_REALTIME);
    buffer time = {0};
    time_encode(&time, "%Y-%m-%dT%H:%M:%S", now_ns / NS_PER_S);
    buffer_printf(&time, ".%03dZ", (int)(now_ns % NS_PER_S / NS_PER_MS));
    json_t *line = json_pack(
        "{so ss ss so so ss? so so si ss? sI sI sI}", "time", text_or_null(buffer_slice(&time)),
        "id", r->id, "client", client, "access_key", text_or_null(r->key ? r->key->id : (slice){0}),
        "method", text_or_null(r->method), "operation", r->operation ? r->operation->name : NULL,
        "bucket", text_or_null(r->name.bucket), "key", text_or_null(r->name.key), "status",
        (int)result->status, "error", s3_errors[r->code].name, "received",
        (json_int_t)r->payload.decoded, "sent", (json_int_t)result->sent_bytes, "microseconds",
        (json_int_t)(result->duration_ns / NS_PER_US));
    buffer_free(&time);
    return line;
}

void access_log_record(access_log *log, const request *r, const outcome *result)
{
    if (!log->file) {
        return;
    }
    json_t *line = describe(r, result);
    char *text = json_dumps(line, JSON_COMPACT);
    json_decref(line);
    pthread_mutex_lock(&log->mutex);
    if (text && log->lines.size < PENDING_MAX_BYTES &&
        buffer_reserve(&log->lines, strlen(text) + 1)) {
        buffer_add_text(&log->lines, text);
        buffer_add_byte(&log->lines, '\n');
        log->count++;
    } else {
        ++*log->dropped;
    }
    pthread_mutex_unlock(&log->mutex);
    free(text);
}

void access_log_close(access_log *log)
{
    if (atomic_exchange(&log->running, false)) {
        pthread_join(log->thread, NULL);
    }
    if (log->file && log->file != stdout) {
        fclose(log->file);
    }
}
