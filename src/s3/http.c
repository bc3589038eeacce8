#include "s3/http.h"

#include "base/clock.h"
#include "base/text.h"

#include <fcntl.h>
#include <pthread.h>

#define ANSWER_MAX_BYTES MIB
#define ATTEMPTS 4
#define PAUSE_NS (100 * NS_PER_MS)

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
    pthread_once(&start_once, start_curl);
    CURL *handle = curl_easy_init();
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
    /* With a folder of certificates too, libcurl would parse the bundle for each connection. */
    curl_easy_setopt(handle, CURLOPT_CAPATH, NULL);
    if (ca_bundle) {
        curl_easy_setopt(handle, CURLOPT_CAINFO, ca_bundle);
    }
    return handle;
}

CURLM *http_multi(void)
{
    pthread_once(&start_once, start_curl);
    return curl_multi_init();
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

static int is_interrupted(void *stop, curl_off_t a, curl_off_t b, curl_off_t c, curl_off_t d)
{
    return interrupter_check(*(const interrupter *)stop, NULL) != TW_OK;
}

static CURLcode perform(CURL *handle, const http_question *q, long *status, buffer *answer)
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
    curl_easy_setopt(handle, CURLOPT_XFERINFOFUNCTION, is_interrupted);
    curl_easy_setopt(handle, CURLOPT_XFERINFODATA, &q->stop);
    curl_easy_setopt(handle, CURLOPT_NOPROGRESS, 0L);
    for (int attempt = 1;; attempt++) {
        buffer_clear(answer);
        CURLcode code = curl_easy_perform(handle);
        curl_easy_getinfo(handle, CURLINFO_RESPONSE_CODE, status);
        bool passing = code == CURLE_RECV_ERROR || code == CURLE_GOT_NOTHING ||
                       (code == CURLE_OK && (*status == 429 || *status >= 500));
        if (!passing || attempt == ATTEMPTS) {
            return code;
        }
        sleep_ns(PAUSE_NS << attempt);
    }
}

tw_status http_ask(const http_question *q, long *status, buffer *answer, tw_error *error)
{
    char problem[CURL_ERROR_SIZE] = "";
    CURL *handle = http_handle(q->ca_bundle, problem);
    struct curl_slist *headers = http_headers(&q->headers);
    CURLcode code = CURLE_OUT_OF_MEMORY;
    if (handle && headers) {
        curl_easy_setopt(handle, CURLOPT_HTTPHEADER, headers);
        code = perform(handle, q, status, answer);
    }
    curl_easy_cleanup(handle);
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
