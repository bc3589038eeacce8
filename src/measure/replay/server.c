#include "measure/replay/server.h"

#include "base/text.h"
#include "s3/protocol/encoding.h"
#include "s3/protocol/http.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <stdlib.h>

#define QUOTE_MAX_BYTES 400
#define KEY_MAX_BYTES 16384
#define SECRET_MIN_BYTES 4 /* a shorter one is in any text */

static const char *const endpoints[API_COUNT] = {
    [API_COMPLETIONS] = "/completions", [API_CHAT] = "/chat/completions"};

static void add_secret(replay_server *server, slice secret)
{
    if (secret.size >= SECRET_MIN_BYTES) {
        buffer_add(&server->secrets, secret);
        buffer_add_byte(&server->secrets, '\0');
    }
}

static tw_status read_key(replay_server *server, tw_error *error)
{
    const char *variable = getenv("OPENAI_API_KEY");
    slice key = text_trim(slice_of(variable ? variable : ""));
    /* A key from a file keeps its line's end. */
    while (key.size > 0 && isspace((uint8_t)key.data[key.size - 1])) {
        key.size--;
    }
    if (!http_is_printable(key) || key.size > KEY_MAX_BYTES) {
        return fail(error, TW_INVALID, "OPENAI_API_KEY must be one line of up to %d bytes",
                    KEY_MAX_BYTES);
    }
    add_secret(server, key);
    server->key = key.size > 0 ? strndup(key.data, key.size) : NULL;
    return server->key || key.size == 0 ? TW_OK : fail_memory(error);
}

/* Empty if the URL has no such part. */
static const char *get_part(CURLU *url, CURLUPart part, unsigned flags, buffer *out)
{
    char *text = NULL;
    curl_url_get(url, part, &text, flags);
    buffer_set(out, slice_of(text ? text : ""));
    curl_free(text);
    return buffer_text(out);
}

static char *copy_url(CURLU *url, buffer *scratch)
{
    return strdup(get_part(url, CURLUPART_URL, 0, scratch));
}

static bool is_local(const char *host)
{
    struct in_addr address;
    if (inet_pton(AF_INET, host, &address) == 1) {
        return ntohl(address.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET || address.s_addr == 0;
    }
    return text_matches(slice_of(host), "localhost") || strcmp(host, "[::1]") == 0;
}

static bool names_a_version(slice path)
{
    while (path.size > 0) {
        slice part = text_cut(&path, '/');
        if (part.size > 1 && part.data[0] == 'v' && isdigit((uint8_t)part.data[1])) {
            return true;
        }
    }
    return false;
}

/* Leaves in `path` what comes before the endpoints. */
static replay_api find_base(buffer *path)
{
    while (slice_ends_with(buffer_slice(path), slice_of("/"))) {
        path->size--;
    }
    for (replay_api api = API_CHAT; api != API_ANY; api--) {
        if (slice_ends_with(buffer_slice(path), slice_of(endpoints[api]))) {
            path->size -= strlen(endpoints[api]);
            return api;
        }
    }
    buffer_add_text(path, names_a_version(buffer_slice(path)) ? "" : "/v1");
    return API_ANY;
}

/* The user and password as the Authorization header has them. */
static void add_login_secret(CURLU *url, replay_server *server, buffer *part)
{
    buffer login = {0};
    buffer_printf(&login, "%s:", get_part(url, CURLUPART_USER, CURLU_URLDECODE, part));
    buffer_add_text(&login, get_part(url, CURLUPART_PASSWORD, CURLU_URLDECODE, part));
    if (login.size > 1) {
        buffer_clear(part);
        base64_encode(part, buffer_slice(&login));
        add_secret(server, buffer_slice(part));
    }
    buffer_free(&login);
}

static void take_secrets(CURLU *url, replay_server *server, buffer *part)
{
    add_login_secret(url, server, part);
    for (unsigned decode = 0; decode <= CURLU_URLDECODE; decode += CURLU_URLDECODE) {
        add_secret(server, slice_of(get_part(url, CURLUPART_USER, decode, part)));
        add_secret(server, slice_of(get_part(url, CURLUPART_PASSWORD, decode, part)));
        for (slice rest = slice_of(get_part(url, CURLUPART_QUERY, decode, part)); rest.size > 0;) {
            slice value = text_cut(&rest, '&');
            text_cut(&value, '=');
            add_secret(server, value);
        }
    }
    static const CURLUPart hidden[] = {CURLUPART_USER, CURLUPART_PASSWORD, CURLUPART_QUERY,
                                       CURLUPART_FRAGMENT};
    for (size_t i = 0; i < COUNT_OF(hidden); i++) {
        curl_url_set(url, hidden[i], NULL, 0);
    }
}

static tw_status take_apart(CURLU *url, replay_server *server, buffer *part, tw_error *error)
{
    slice scheme = slice_of(get_part(url, CURLUPART_SCHEME, 0, part));
    if (!slice_is(scheme, "http") && !slice_is(scheme, "https")) {
        return fail(error, TW_INVALID, "the server's URL must start with http:// or https://");
    }
    server->local = is_local(get_part(url, CURLUPART_HOST, 0, part));
    buffer path = {0};
    get_part(url, CURLUPART_PATH, 0, &path);
    server->api = find_base(&path);
    size_t base_size = path.size;
    for (replay_api api = API_COMPLETIONS; api < API_COUNT; api++) {
        buffer_add_text(&path, endpoints[api]);
        curl_url_set(url, CURLUPART_PATH, buffer_text(&path), 0);
        server->urls[api] = copy_url(url, part);
        path.size = base_size;
    }
    buffer_add_text(&path, "/models");
    curl_url_set(url, CURLUPART_PATH, buffer_text(&path), 0);
    server->models_url = copy_url(url, part);
    path.size = base_size;
    curl_url_set(url, CURLUPART_PATH, buffer_text(&path), 0);
    buffer_free(&path);
    take_secrets(url, server, part);
    server->name = copy_url(url, part);
    bool whole = server->name && server->models_url && server->urls[API_COMPLETIONS] &&
                 server->urls[API_CHAT];
    return whole && !server->secrets.failed ? TW_OK : fail_memory(error);
}

tw_status server_locate(const char *url, replay_server *server, tw_error *error)
{
    *server = (replay_server){0};
    TRY(read_key(server, error));
    buffer part = {0};
    slice typed = text_trim(slice_of(url));
    buffer_printf(&part, "%s%.*s", strstr(url, ":/") ? "" : "http://", SLICE_ARG(typed));
    CURLU *parsed = curl_url();
    CURLUcode code =
        curl_url_set(parsed, CURLUPART_URL, buffer_text(&part), CURLU_NON_SUPPORT_SCHEME);
    /* The URL may hold a password, so the message does not repeat it. */
    tw_status status =
        code ? fail(error, TW_INVALID, "the server's URL is not like http://localhost:8000: %s",
                    curl_url_strerror(code))
             : take_apart(parsed, server, &part, error);
    curl_url_cleanup(parsed);
    buffer_free(&part);
    return status;
}

void server_forget(replay_server *server)
{
    for (size_t i = 0; i < API_COUNT; i++) {
        free(server->urls[i]);
    }
    free(server->models_url);
    free(server->name);
    free(server->key);
    buffer_free(&server->secrets);
}

/* The length of the longest secret that `text` starts with. */
static size_t secret_size(const replay_server *server, slice text)
{
    size_t size = 0;
    for (slice rest = buffer_slice(&server->secrets); rest.size > 0;) {
        slice secret = text_cut(&rest, '\0');
        size = slice_starts_with(text, secret) ? MAX(size, secret.size) : size;
    }
    return size;
}

void server_quote(const replay_server *server, slice said, buffer *out)
{
    size_t end = out->size + QUOTE_MAX_BYTES;
    bool gap = false;
    while (said.size > 0 && out->size < end && !out->failed) {
        size_t hidden = secret_size(server, said);
        if (!hidden && isspace((uint8_t)said.data[0])) {
            gap = true;
        } else {
            buffer_add_text(out, gap ? " " : "");
            buffer_add(out, hidden ? slice_of("[hidden]") : (slice){said.data, 1});
            gap = false;
        }
        said = slice_from(said, MAX(hidden, 1));
    }
    buffer_add_text(out, said.size > 0 ? "..." : "");
}
