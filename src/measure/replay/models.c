#include "measure/replay/models.h"

#include "base/clock.h"
#include "record/record.h"
#include "s3/protocol/http.h"

#define LIST_MAX_BYTES (16 * MIB)
#define TIMEOUT_MS 10000
#define NAME_MAX_BYTES 1024

static size_t receive(char *data, size_t one, size_t size, void *context)
{
    buffer *body = context;
    buffer_append(body, data, size);
    return body->size <= LIST_MAX_BYTES ? size : 0;
}

static int is_stopped(void *context, curl_off_t a, curl_off_t b, curl_off_t c, curl_off_t d)
{
    const replay_load *load = context;
    return load->task->cancelled || monotonic_ns() > load->deadline_ns;
}

static tw_status fetch(const replay_load *load, buffer *body, long *http_status, tw_error *error)
{
    char problem[CURL_ERROR_SIZE] = "";
    CURL *handle = http_handle(getenv("SSL_CERT_FILE"), problem);
    if (!handle) {
        return fail_memory(error);
    }
    buffer lines = {0};
    if (load->server->key) {
        buffer_printf(&lines, "Authorization: Bearer %s%c", load->server->key, '\0');
    }
    struct curl_slist *headers = http_headers(&lines);
    curl_easy_setopt(handle, CURLOPT_URL, load->server->models_url);
    curl_easy_setopt(handle, CURLOPT_NOPROXY, load->server->local ? "*" : NULL);
    curl_easy_setopt(handle, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(handle, CURLOPT_TIMEOUT_MS, (long)TIMEOUT_MS);
    curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, receive);
    curl_easy_setopt(handle, CURLOPT_WRITEDATA, body);
    curl_easy_setopt(handle, CURLOPT_NOPROGRESS, 0L);
    curl_easy_setopt(handle, CURLOPT_XFERINFOFUNCTION, is_stopped);
    curl_easy_setopt(handle, CURLOPT_XFERINFODATA, load);
    CURLcode code = curl_easy_perform(handle);
    curl_easy_getinfo(handle, CURLINFO_RESPONSE_CODE, http_status);
    curl_easy_cleanup(handle);
    curl_slist_free_all(headers);
    buffer_free(&lines);
    TRY(task_check(load->task, error));
    return code == CURLE_OK ? TW_OK
                            : fail(error, TW_IO, "%s: cannot ask for its models: %s",
                                   load->server->name, curl_easy_strerror(code));
}

static tw_status choose(const replay_server *server, const json_t *models, long http_status,
                        buffer *name, tw_error *error)
{
    size_t count = json_array_size(models);
    if (http_status == 401 || http_status == 403) {
        return fail(error, TW_IO, "%s: HTTP %ld; check OPENAI_API_KEY", server->name, http_status);
    }
    for (size_t i = 0; i < count; i++) {
        buffer_printf(name, "%s%s", i ? ", " : "", member_text(json_array_get(models, i), "id"));
    }
    if (count == 1 && name->size > 0 && name->size <= NAME_MAX_BYTES) {
        return TW_OK;
    }
    buffer shown = {0};
    server_quote(server, count > 1 ? buffer_slice(name) : slice_of("no model"), &shown);
    error_set(error, TW_INVALID, "%s lists %s; name one with --model", server->name,
              buffer_text(&shown));
    buffer_free(&shown);
    return TW_INVALID;
}

tw_status models_find(const replay_load *load, buffer *name, tw_error *error)
{
    buffer body = {0};
    long http_status = 0;
    tw_status status = fetch(load, &body, &http_status, error);
    if (status == TW_OK) {
        json_t *list = json_loads(buffer_text(&body), 0, NULL);
        status = choose(load->server, json_object_get(list, "data"), http_status, name, error);
        json_decref(list);
    }
    buffer_free(&body);
    return status;
}
