#include "s3/protocol/http.h"

#include "base/clock.h"
#include "base/fork.h"
#include "base/text.h"
#include "s3/protocol/trust.h"

#include <fcntl.h>
#include <pthread.h>

#define ANSWER_MAX_BYTES MIB
#define ATTEMPTS 4
#define PAUSE_FIRST_NS (200 * NS_PER_MS)
#define PAUSE_MAX_NS (8 * NS_PER_S)
#define POLL_NS (50 * NS_PER_MS)

static pthread_once_t start_once = PTHREAD_ONCE_INIT;

static void start_curl(void)
{
    curl_global_init(CURL_GLOBAL_DEFAULT);
}

static int close_on_exec(void *context, curl_socket_t socket, curlsocktype purpose)
{
    fcntl(socket, F_SETFD, FD_CLOEXEC);
    return CURL_SOCKOPT_OK;
}

CURL *http_handle(const char *ca_bundle, char problem[CURL_ERROR_SIZE])
{
    fork_guard_enter();
    pthread_once(&start_once, start_curl);
    CURL *handle = curl_easy_init();
    fork_guard_leave();
    if (!handle) {
        return NULL;
    }
    curl_easy_setopt(handle, CURLOPT_ERRORBUFFER, problem);
    curl_easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(handle, CURLOPT_PATH_AS_IS, 1L);
    /* One connection is slower than a bucket, so requests must not share one. */
    curl_easy_setopt(handle, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(handle, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    curl_easy_setopt(handle, CURLOPT_SOCKOPTFUNCTION, close_on_exec);
    curl_easy_setopt(handle, CURLOPT_USERAGENT, "Tensorwell/" TW_VERSION);
#if CURL_AT_LEAST_VERSION(7, 87, 0)
    /* Otherwise giving up a request waits for a name look-up that hangs. */
    curl_easy_setopt(handle, CURLOPT_QUICK_EXIT, 1L);
#endif
    fork_guard_enter();
    trust_bundle(handle, ca_bundle);
    fork_guard_leave();
    return handle;
}

CURLM *http_multi(void)
{
    fork_guard_enter();
    pthread_once(&start_once, start_curl);
    CURLM *multi = curl_multi_init();
    fork_guard_leave();
    return multi;
}

struct curl_slist *http_headers(const buffer *lines)
{
    struct curl_slist *list = lines->failed ? NULL : curl_slist_append(NULL, "Expect:");
    for (slice rest = buffer_slice(lines); list && rest.size > 0;) {
        if (!curl_slist_append(list, text_cut(&rest, '\0').data)) {
            curl_slist_free_all(list);
            list = NULL;
        }
    }
    return list;
}

static size_t take_answer(char *data, size_t one, size_t size, void *context)
{
    buffer *answer = context;
    buffer_append(answer, data, size);
    return answer->failed || answer->size > ANSWER_MAX_BYTES ? 0 : size;
}

/* As curl_easy_perform, which would ask `stop` only once a second. */
static CURLcode transfer(CURL *handle, interrupter stop)
{
    CURLM *multi = http_multi();
    bool sound = multi && curl_multi_add_handle(multi, handle) == CURLM_OK;
    int running = 1;
    while (sound && running && interrupter_check(stop, NULL) == TW_OK) {
        sound = curl_multi_poll(multi, NULL, 0, POLL_NS / NS_PER_MS, NULL) == CURLM_OK;
        fork_guard_enter();
        sound &= curl_multi_perform(multi, &running) == CURLM_OK;
        fork_guard_leave();
    }
    const CURLMsg *done = sound ? curl_multi_info_read(multi, &running) : NULL;
    CURLcode code = done    ? done->data.result
                    : sound ? CURLE_ABORTED_BY_CALLBACK
                            : CURLE_OUT_OF_MEMORY;
    fork_guard_enter();
    curl_multi_remove_handle(multi, handle);
    curl_multi_cleanup(multi);
    fork_guard_leave();
    return code;
}

int64_t http_backoff_ns(int64_t first_ns, unsigned failures, uint64_t random)
{
    int64_t pause_ns = MIN(first_ns << MIN(failures - 1, 16), PAUSE_MAX_NS);
    return pause_ns / 2 + (int64_t)(mix64(random) % (uint64_t)(pause_ns / 2));
}

bool http_back_off(int64_t first_ns, unsigned failures, interrupter stop)
{
    int64_t now_ns = monotonic_ns();
    int64_t end_ns = now_ns + http_backoff_ns(first_ns, failures, (uint64_t)now_ns);
    for (; now_ns < end_ns; now_ns = monotonic_ns()) {
        if (interrupter_check(stop, NULL) != TW_OK) {
            return false;
        }
        sleep_ns(MIN(end_ns - now_ns, POLL_NS));
    }
    return true;
}

static CURLcode perform(CURL *handle, const http_request *q, long *status, buffer *answer)
{
    curl_easy_setopt(handle, CURLOPT_URL, q->url);
    curl_easy_setopt(handle, CURLOPT_CUSTOMREQUEST, q->method);
    if (q->body.data) {
        curl_easy_setopt(handle, CURLOPT_POSTFIELDSIZE, (long)q->body.size);
        curl_easy_setopt(handle, CURLOPT_POSTFIELDS, q->body.data);
    }
    curl_easy_setopt(handle, CURLOPT_NOPROXY, q->no_proxy ? "*" : NULL);
    curl_easy_setopt(handle, CURLOPT_TIMEOUT_MS, q->timeout_ms);
    curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, take_answer);
    curl_easy_setopt(handle, CURLOPT_WRITEDATA, answer);
    for (unsigned attempt = 1;; attempt++) {
        buffer_clear(answer);
        CURLcode code = transfer(handle, q->stop);
        curl_easy_getinfo(handle, CURLINFO_RESPONSE_CODE, status);
        bool transient =
            code == CURLE_RECV_ERROR || code == CURLE_GOT_NOTHING || code == CURLE_PARTIAL_FILE;
        if (code == CURLE_OK) {
            transient = http_is_transient(*status) ||
                        (q->is_transient && q->is_transient(*status, buffer_slice(answer)));
        }
        if (!transient || attempt >= (q->attempts ? q->attempts : ATTEMPTS)) {
            return code;
        }
        if (!http_back_off(PAUSE_FIRST_NS, attempt, q->stop)) {
            return CURLE_ABORTED_BY_CALLBACK;
        }
    }
}

tw_status http_ask(const http_request *q, long *status, buffer *answer, tw_error *error)
{
    char problem[CURL_ERROR_SIZE] = "";
    CURL *handle = http_handle(q->ca_bundle, problem);
    struct curl_slist *headers = http_headers(&q->headers);
    CURLcode code = CURLE_OUT_OF_MEMORY;
    if (handle && headers) {
        curl_easy_setopt(handle, CURLOPT_HTTPHEADER, headers);
        code = perform(handle, q, status, answer);
    }
    fork_guard_enter();
    curl_easy_cleanup(handle);
    fork_guard_leave();
    curl_slist_free_all(headers);
    if (code == CURLE_ABORTED_BY_CALLBACK) {
        return fail_cancelled(error);
    }
    return code ? fail(error, TW_IO, "%s", problem[0] ? problem : curl_easy_strerror(code)) : TW_OK;
}

bool http_is_printable(slice text)
{
    for (size_t i = 0; i < text.size; i++) {
        if ((uint8_t)text.data[i] < ' ' || text.data[i] == 0x7f) {
            return false;
        }
    }
    return true;
}
