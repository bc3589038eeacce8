/* A call is a libcurl handle with one request in flight, and is reused for the next. Each turn of
 * the loop starts a request if one is due and a call is free, waits for the sockets, and collects a
 * call that has ended. A sweep, every 100 ms, ends the calls that have been silent for too long. */
#include "measure/replay/load.h"

#include "base/clock.h"
#include "base/io.h"
#include "s3/client/poller.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/random.h>
#include <sys/resource.h>

#define SWEEP_NS (100 * NS_PER_MS)
#define SPARE_FILES 64
#define CAUSES_MAX 8

/* One silence may be one stuck request. If those sent after it fare no better, it is the server. */
#define SILENCES_MAX 2

typedef struct runner runner;

typedef struct call {
    runner *runner;
    replay_sample *sample; /* NULL while it is free */
    struct call *next_free;
    CURL *handle;
    struct curl_slist *headers;
    buffer body;
    replay_answer answer;
    char problem[CURL_ERROR_SIZE];
} call;

struct runner {
    const replay_load *load;
    replay_result *result;
    poller poller;
    uint64_t seed;
    call *calls;
    unsigned calls_used;
    call *free_calls;
    unsigned flying;
    int64_t heard_ns; /* the latest token, or the end of an idle time */
    unsigned silences;
};

unsigned load_capacity(void)
{
    struct rlimit files = {0};
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
    return (unsigned)clamp(files.rlim_cur, SPARE_FILES + 1, UINT32_MAX) - SPARE_FILES;
}

static size_t receive(char *data, size_t one, size_t size, void *context)
{
    int64_t now_ns = monotonic_ns();
    call *c = context;
    runner *r = c->runner;
    bool valid = answer_take(&c->answer, (slice){data, size}, now_ns);
    if (c->answer.tokens.last_ns == now_ns) {
        r->heard_ns = now_ns;
        r->silences = c->answer.tokens.first_ns ? 0 : r->silences;
    }
    r->load->task->bytes += size;
    return valid ? size : 0;
}

static bool open_call(runner *r, call *c)
{
    const replay_load *load = r->load;
    c->runner = r;
    if (!(c->handle = http_handle(getenv("SSL_CERT_FILE"), c->problem))) {
        return false;
    }
    curl_easy_setopt(c->handle, CURLOPT_URL, load->server->urls[load->dialect->api]);
    curl_easy_setopt(c->handle, CURLOPT_NOPROXY, load->server->local ? "*" : NULL);
    curl_easy_setopt(c->handle, CURLOPT_CONNECTTIMEOUT_MS, load->connect_timeout_ms);
    curl_easy_setopt(c->handle, CURLOPT_WRITEFUNCTION, receive);
    curl_easy_setopt(c->handle, CURLOPT_WRITEDATA, c);
    curl_easy_setopt(c->handle, CURLOPT_PRIVATE, c);
    return true;
}

static bool prepare(runner *r, call *c, size_t index)
{
    const replay_load *load = r->load;
    const replay_request *request = &load->requests[index];
    buffer lines = {0};
    buffer_printf(&lines, "Content-Type: application/json%c", '\0');
    buffer_printf(&lines, "X-Request-Id: %s-%zu%c", load->id, index, '\0');
    if (load->server->key) {
        buffer_printf(&lines, "Authorization: Bearer %s%c", load->server->key, '\0');
    }
    curl_slist_free_all(c->headers);
    c->headers = http_headers(&lines);
    buffer_free(&lines);
    prompt_prefix prefix = {request->block_count ? load->blocks + request->first_block : NULL,
                            request->block_count, load->block_tokens, r->seed};
    prompt_write(load->dialect, request->input_tokens, request->output_tokens, r->seed + index,
                 &prefix, &c->body);
    curl_easy_setopt(c->handle, CURLOPT_HTTPHEADER, c->headers);
    curl_easy_setopt(c->handle, CURLOPT_POSTFIELDSIZE, (long)c->body.size);
    curl_easy_setopt(c->handle, CURLOPT_POSTFIELDS, c->body.data);
    answer_start(&c->answer, load->server, request->output_tokens);
    return c->headers && !c->body.failed;
}

static tw_status send_next(runner *r, tw_error *error)
{
    call *c = r->free_calls ? r->free_calls : &r->calls[r->calls_used++];
    r->free_calls = c->next_free;
    if ((!c->handle && !open_call(r, c)) || !prepare(r, c, r->result->count) ||
        curl_multi_add_handle(r->poller.multi, c->handle) != CURLM_OK) {
        return fail_memory(error);
    }
    c->sample = &r->result->samples[r->result->count++];
    c->sample->start_ns = monotonic_ns();
    r->heard_ns = r->flying++ == 0 ? c->sample->start_ns : r->heard_ns;
    r->result->peak_concurrency = MAX(r->result->peak_concurrency, r->flying);
    return TW_OK;
}

static void count_failure(json_t *failures, const char *cause)
{
    if (!json_object_get(failures, cause) && json_object_size(failures) >= CAUSES_MAX) {
        cause = "other causes";
    }
    json_int_t before = json_integer_value(json_object_get(failures, cause));
    json_object_set_new_nocheck(failures, cause, json_integer(before + 1));
}

static void release(runner *r, call *c)
{
    curl_multi_remove_handle(r->poller.multi, c->handle);
    c->sample = NULL;
    c->next_free = r->free_calls;
    r->free_calls = c;
    r->flying--;
}

static void finish(runner *r, call *c, const char *trouble, replay_outcome if_failed)
{
    long http_status = 0;
    curl_easy_getinfo(c->handle, CURLINFO_RESPONSE_CODE, &http_status);
    answer_end(&c->answer, http_status, trouble);
    bool failed = c->answer.problem.size > 0 || c->answer.problem.failed;
    if (failed) {
        count_failure(r->result->failures, buffer_text(&c->answer.problem));
    }
    c->sample->outcome = failed ? if_failed : OUTCOME_COMPLETED;
    c->sample->http_status = (int)http_status;
    c->sample->tokens = c->answer.tokens;
    r->load->task->objects++;
    release(r, c);
}

/* libcurl's longer message has times and sizes in it, so that no two failures would be the same. */
static void describe_trouble(const call *c, CURLcode code, char *text, size_t size)
{
    long cause = 0;
    curl_easy_getinfo(c->handle, CURLINFO_OS_ERRNO, &cause);
    if (code == CURLE_COULDNT_CONNECT) {
        snprintf(text, size, "cannot connect: %s", strerror(cause ? (int)cause : ECONNREFUSED));
    } else if (code == CURLE_OPERATION_TIMEDOUT) {
        snprintf(text, size, "cannot connect: %s", strerror(ETIMEDOUT));
    } else if (code == CURLE_PARTIAL_FILE || code == CURLE_GOT_NOTHING) {
        snprintf(text, size, "the server closed the connection before the answer ended");
    } else if (code == CURLE_PEER_FAILED_VERIFICATION) {
        snprintf(text, size, "%s; SSL_CERT_FILE names the authorities to trust", c->problem);
    } else {
        snprintf(text, size, "%s", c->problem[0] ? c->problem : curl_easy_strerror(code));
    }
}

/* Takes one transfer that has ended, and says whether there are more. */
static bool collect(runner *r)
{
    int left = 0;
    CURLMsg *message = curl_multi_info_read(r->poller.multi, &left);
    if (!message) {
        return false;
    }
    char *owner = NULL;
    char trouble[2 * CURL_ERROR_SIZE];
    CURLcode code = message->data.result;
    curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &owner);
    call *c = (void *)owner;
    if (code != CURLE_OK) {
        describe_trouble(c, code, trouble, sizeof trouble);
    }
    finish(r, c, code != CURLE_OK ? trouble : NULL, OUTCOME_FAILED);
    return left > 0;
}

/* Ends the requests that are past their deadline, and those left open after [DONE]. */
static void sweep(runner *r, int64_t now_ns)
{
    bool silent = r->flying > 0 && now_ns - r->heard_ns > r->load->timeout_ns;
    int64_t limit_ns = r->load->timeout_ns * (silent ? 1 : QUEUED_TIMEOUTS);
    char trouble[64];
    snprintf(trouble, sizeof trouble, "no token for %g s; --timeout allows more",
             (double)limit_ns / NS_PER_S);
    bool expired = false;
    for (call *c = r->calls; c < r->calls + r->calls_used; c++) {
        int64_t quiet_ns =
            c->sample ? now_ns - MAX(c->sample->start_ns, c->answer.tokens.last_ns) : 0;
        if (quiet_ns > limit_ns || (quiet_ns > SWEEP_NS && c->answer.done)) {
            expired |= !c->answer.done;
            finish(r, c, trouble, OUTCOME_TIMED_OUT);
        }
    }
    r->silences += silent && expired;
    r->result->hung = r->silences >= SILENCES_MAX && r->result->count < r->load->count;
}

/* When the next request is to go, or INT64_MAX while none can. */
static int64_t next_due_ns(const runner *r)
{
    size_t next = r->result->count;
    return next < r->load->count && r->flying < r->load->concurrency && !r->result->hung
               ? r->result->start_ns + r->load->requests[next].arrival_ns
               : INT64_MAX;
}

static tw_status drive(runner *r, tw_error *error)
{
    int64_t sweep_ns = r->result->start_ns + SWEEP_NS;
    bool backlog = false;
    while (!r->load->task->cancelled && (r->flying > 0 || next_due_ns(r) != INT64_MAX)) {
        if (monotonic_ns() >= r->load->deadline_ns) {
            r->result->overdue = true;
            break;
        }
        /* One start and one end a turn. libcurl visits every connection for each, and during a
         * burst of them tokens would wait unread with their clocks running. */
        if (next_due_ns(r) <= monotonic_ns()) {
            TRY(send_next(r, error));
        }
        TRY(poller_turn(&r->poller, backlog ? 0 : MIN(next_due_ns(r), sweep_ns), 0, error));
        backlog = collect(r);
        int64_t now_ns = monotonic_ns();
        if (now_ns >= sweep_ns) {
            sweep(r, now_ns);
            sweep_ns = now_ns + SWEEP_NS;
        }
    }
    return TW_OK;
}

static void close_calls(runner *r)
{
    for (call *c = r->calls; c && c < r->calls + r->calls_used; c++) {
        if (c->sample) {
            release(r, c);
        }
        curl_easy_cleanup(c->handle);
        curl_slist_free_all(c->headers);
        buffer_free(&c->body);
        answer_free(&c->answer);
    }
    free(r->calls);
}

/* Each time that the kernel grows the table of a threaded process's files, it stops the caller for
 * several ms, which would pass for the server's. */
static void reserve_files(const runner *r)
{
    int last = fcntl(r->poller.epoll_fd, F_DUPFD_CLOEXEC, r->load->concurrency + SPARE_FILES - 1);
    io_close(&last);
}

tw_status load_run(const replay_load *load, replay_result *result, tw_error *error)
{
    *result =
        (replay_result){calloc(load->count, sizeof(replay_sample)), .failures = json_object()};
    runner r = {load, result, .calls = calloc(load->concurrency, sizeof(call))};
    tw_status status = poller_open(&r.poller, load->concurrency, error);
    if (!result->samples || !result->failures || !r.calls) {
        status = fail_memory(error);
    }
    /* No run repeats a prompt, which the server's prefix cache would answer faster. */
    if (getrandom(&r.seed, sizeof r.seed, 0) < 0) {
        status = fail_errno(error, errno, "cannot get random bytes");
    }
    reserve_files(&r);
    int64_t cpu_before_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
    result->start_ns = monotonic_ns();
    status = status == TW_OK ? drive(&r, error) : status;
    result->end_ns = monotonic_ns();
    result->cpu_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_before_ns;
    close_calls(&r);
    poller_close(&r.poller);
    return status;
}

void result_free(replay_result *result)
{
    free(result->samples);
    json_decref(result->failures);
}

const char *result_first_cause(const replay_result *result)
{
    const char *cause = json_object_iter_key(json_object_iter(result->failures));
    return cause ? cause : "";
}
