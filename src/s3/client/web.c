#include "s3/client/web.h"

#include "base/clock.h"
#include "base/fork.h"
#include "base/text.h"
#include "base/warning.h"
#include "s3/client/verdict.h"
#include "s3/protocol/encoding.h"

#include <ctype.h>
#include <inttypes.h>
#include <strings.h>

#define REDIRECTS_MAX 20
#define PLACES_MAX 16384
#define PAUSE_MAX_S 86400

/* For the places of all sites. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static void lock(void)
{
    pthread_mutex_lock(&mutex);
}

static void unlock(void)
{
    pthread_mutex_unlock(&mutex);
}

FORK_HOOK(.before = lock, .in_parent = unlock, .in_child = unlock)

/* ---- URLs and headers ---- */

static size_t scheme_size(slice url)
{
    const char *mark = url.size > 0 ? memmem(url.data, url.size, "://", 3) : NULL;
    return mark ? (size_t)(mark + 3 - url.data) : 0;
}

slice web_origin(slice url)
{
    size_t size = scheme_size(url);
    while (size < url.size && !strchr("/?#", url.data[size])) {
        size++;
    }
    return (slice){url.data, size};
}

void web_add_shown(buffer *shown, slice url)
{
    slice host = slice_from(web_origin(url), scheme_size(url));
    const char *user_end = host.size > 0 ? memrchr(host.data, '@', host.size) : NULL;
    buffer_append(shown, url.data, scheme_size(url));
    slice rest = slice_from(url, user_end ? (size_t)(user_end + 1 - url.data) : scheme_size(url));
    buffer_add(shown, text_cut(&rest, '?'));
}

slice web_next_link(slice header)
{
    while (header.size > 0) {
        text_cut(&header, '<');
        slice url = text_cut(&header, '>');
        slice rest = header;
        for (slice attributes = text_cut(&rest, ','); attributes.size > 0;) {
            slice attribute = text_trim(text_cut(&attributes, ';'));
            if (text_matches(attribute, "rel=\"next\"") || text_matches(attribute, "rel=next")) {
                return url;
            }
        }
    }
    return slice_of("");
}

uint64_t web_pause_s(slice retry_after, slice rate_limit)
{
    uint64_t pause_s = 0;
    int64_t until_s = 0;
    if (text_number(retry_after, &pause_s)) {
        return MIN(pause_s, PAUSE_MAX_S);
    }
    if (retry_after.size > 0 && time_decode_http(retry_after, &until_s)) {
        return (uint64_t)MIN(MAX(until_s - time(NULL), 0), PAUSE_MAX_S);
    }
    /* As in "api";r=0;t=55, where r is the requests that remain, and t the seconds to the reset. */
    bool is_spent = false;
    pause_s = 0;
    while (rate_limit.size > 0) {
        slice part = text_trim(text_cut(&rate_limit, ';'));
        is_spent |= slice_is(part, "r=0");
        if (text_skip(&part, "t=")) {
            text_number(part, &pause_s);
        }
    }
    return is_spent ? MIN(pause_s, PAUSE_MAX_S) : 0;
}

static bool is_at_origin(const s3_call *c)
{
    return c->location.size == 0 ||
           text_matches(web_origin(buffer_slice(&c->location)), c->client->url);
}

/* ---- Places ---- */

static void recall_place(const web_site *site, s3_call *c)
{
    lock();
    const char *place = json_string_value(json_object_getn(site->places, c->key.data, c->key.size));
    buffer_set(&c->location, slice_of(place ? place : ""));
    unlock();
}

/* A place that there is no memory for is only asked for again. */
static void remember_place(web_site *site, s3_call *c)
{
    lock();
    if (json_object_size(site->places) >= PLACES_MAX) {
        json_object_clear(site->places);
    }
    json_object_setn_new_nocheck(site->places, c->key.data, c->key.size,
                                 json_string_nocheck(buffer_text(&c->location)));
    unlock();
}

/* Another call may have found a newer one. */
static void forget_place(web_site *site, s3_call *c)
{
    lock();
    const char *place = json_string_value(json_object_getn(site->places, c->key.data, c->key.size));
    if (place && slice_is(buffer_slice(&c->location), place)) {
        json_object_deln(site->places, c->key.data, c->key.size);
    }
    unlock();
    buffer_clear(&c->location);
}

/* ---- The request ---- */

/* Escapes what a browser would in an address that was typed. */
static void add_typed(buffer *url, slice text)
{
    for (size_t i = 0; i < text.size; i++) {
        uint8_t byte = (uint8_t)text.data[i];
        if (byte <= ' ' || byte >= 0x7f) {
            buffer_printf(url, "%%%02X", byte);
        } else {
            buffer_add_byte(url, (char)byte);
        }
    }
}

static void write_url(const web_site *site, const s3_call *c, buffer *url)
{
    if (c->location.size > 0) {
        add_typed(url, buffer_slice(&c->location));
        return;
    }
    add_typed(url, buffer_slice(&site->base));
    if (site->encodes_keys) {
        uri_encode(url, buffer_slice(&c->key), true);
    } else {
        add_typed(url, buffer_slice(&c->key));
    }
    add_typed(url, buffer_slice(&site->query));
}

static tw_status write_request(s3_call *c, s3_target *t, interrupter stop, tw_error *error)
{
    const web_site *site = c->client->protocol_state;
    if (c->location.size == 0 && c->key.size > 0) {
        recall_place(site, c);
    }
    write_url(site, c, &c->document);
    curl_easy_setopt(c->handle, CURLOPT_URL, buffer_text(&c->document));
    t->scheme = "";
    buffer_clear(&t->host);
    web_add_shown(&t->host, slice_of(c->client->url));

    buffer *lines = &c->scratch;
    buffer_clear(lines);
    buffer_printf(lines, "Accept-Encoding: identity%c", 0);
    if (site->token.size > 0 && is_at_origin(c)) {
        buffer_printf(lines, "Authorization: Bearer %.*s%c", SLICE_ARG(buffer_slice(&site->token)),
                      0);
    }
    if (c->kind == CALL_PROBE) {
        buffer_printf(lines, "Range: bytes=0-0%c", 0);
    } else if (c->kind == CALL_READ && c->end - c->position < c->object_size) {
        buffer_printf(lines, "Range: bytes=%" PRIu64 "-%" PRIu64 "%c", c->position, c->end - 1, 0);
    }
    return c->location.failed ? fail_memory(error) : TW_OK;
}

/* ---- The reply ---- */

static bool is_page(const s3_call *c)
{
    return strncasecmp(call_field(c, "content-type").data, "text/html", strlen("text/html")) == 0;
}

/* Versions are compared here, as If-Match never matches a weak ETag. */
static void check_read(web_site *site, s3_call *c)
{
    bool is_other = !site->is_immutable && c->etag.size > 0 && c->reply_etag.size > 0 &&
                    strcmp(buffer_text(&c->etag), buffer_text(&c->reply_etag)) != 0;
    bool is_part = c->end - c->position < c->object_size;
    if (is_other || (c->range_total != UINT64_MAX && c->range_total != c->object_size)) {
        (void)call_fail_changed(&c->fault);
    } else if (c->status == 206 ? c->range_first != c->position : c->status != 200) {
        error_set(&c->fault, TW_IO, "the server does not send the range that it is asked for");
    } else if (c->status == 200 && c->range_total == UINT64_MAX && is_page(c)) {
        error_set(&c->fault, TW_IO, "the server sends a web page in place of the file");
    } else if (is_part) {
        site->ignores_ranges = c->status == 200;
    }
    /* The whole file comes. What lies before the reads is dropped. */
    if (c->status == 200 && is_part) {
        call_rewind(c);
        c->position = 0;
        c->hangs_up = c->end < c->object_size;
    }
}

static void check_reply(s3_call *c)
{
    web_site *site = c->client->protocol_state;
    if (c->reply_etag.size == 0) {
        buffer_set(&c->reply_etag, call_field(c, "last-modified"));
    }
    if (c->kind == CALL_READ) {
        check_read(site, c);
    } else if (c->kind == CALL_PROBE && c->status == 200 && c->range_total > 1) {
        site->ignores_ranges = c->hangs_up = true;
    }
}

static verdict judge_connection(const s3_call *c, const char *host, CURLcode result,
                                tw_error *outcome)
{
    const char *cause = c->problem[0] ? c->problem : curl_easy_strerror(result);
    if (result == CURLE_OPERATION_TIMEDOUT) {
        error_set(outcome, TW_IO,
                  "%s has stopped answering; if it is only slow, raise TENSORWELL_S3_TIMEOUT",
                  host);
        return VERDICT_STALLED;
    }
    if (result == CURLE_SSL_CACERT_BADFILE || result == CURLE_PEER_FAILED_VERIFICATION) {
        error_set(outcome, TW_IO,
                  "cannot trust the certificate of %s: %s; SSL_CERT_FILE names the authorities to "
                  "trust",
                  host, cause);
        return VERDICT_FINAL;
    }
    bool is_malformed = result == CURLE_URL_MALFORMAT;
    error_set(outcome, is_malformed ? TW_INVALID : TW_IO, "the connection to %s failed: %s", host,
              cause);
    return is_malformed ? VERDICT_FINAL : VERDICT_RETRY;
}

static verdict follow(s3_call *c, const char *host, const char *url, tw_error *outcome)
{
    bool was_secure = strncasecmp(host, "https://", strlen("https://")) == 0;
    if (strncasecmp(url, "https://", strlen("https://")) != 0 &&
        (was_secure || strncasecmp(url, "http://", strlen("http://")) != 0)) {
        error_set(outcome, TW_IO, "%s redirects to an address that is not %s", host,
                  was_secure ? "https://" : "http:// or https://");
        return VERDICT_FINAL;
    }
    if (++c->redirects > REDIRECTS_MAX) {
        error_set(outcome, TW_IO, "%s redirects over %d times", host, REDIRECTS_MAX);
        return VERDICT_FINAL;
    }
    buffer_set(&c->location, slice_of(url));
    c->just_redirected = true;
    return VERDICT_REDIRECTED;
}

static verdict judge_limit(web_site *site, s3_call *c, tw_error *outcome)
{
    uint64_t pause_s = web_pause_s(call_field(c, "retry-after"), call_field(c, "ratelimit"));
    c->pause_ns = (int64_t)pause_s * NS_PER_S;
    /* So the address is right, and the limit is worth waiting for. */
    if (c->status == 429 || pause_s > 0) {
        c->client->endpoint->answered = true;
    }
    if (c->pause_ns > MAX(c->client->outage_ns, NS_PER_S)) {
        error_prefix(outcome, "a wait of %" PRIu64 " s is longer than TENSORWELL_S3_OUTAGE allows",
                     pause_s);
        return VERDICT_FINAL;
    }
    int64_t now_ns = monotonic_ns();
    if (pause_s > 1 && atomic_exchange(&site->paused_until_ns, now_ns + c->pause_ns) < now_ns) {
        warning_print("%s; waiting %" PRIu64 " s, as it asks", outcome->message, pause_s);
    }
    return VERDICT_THROTTLED;
}

static verdict judge_refusal(web_site *site, s3_call *c, const char *host, tw_error *outcome)
{
    bool reads = c->kind == CALL_READ;
    if (reads && c->status == 416) {
        (void)call_fail_changed(outcome);
    } else if (c->status == 404 || c->status == 410) {
        error_set(outcome, reads ? TW_CHANGED : TW_NOT_FOUND, "%s (HTTP %ld)",
                  reads ? "the file has been removed since it was listed" : "no such file",
                  c->status);
    } else if (c->status == 401 || c->status == 403) {
        error_set(outcome, TW_DENIED, "%s denies access (HTTP %ld)%s", host, c->status,
                  site->query.size > 0 ? "; if the address is signed, it may have expired" : "");
    } else if (c->status == 429) {
        error_set(outcome, TW_IO, "the rate limit of %s is reached (HTTP 429)", host);
    } else {
        error_set(outcome, TW_IO, "%s answered HTTP %ld", host, c->status);
    }
    if (site->explain && is_at_origin(c)) {
        site->explain(site, c, outcome);
    }
    if (c->status == 429 || c->status == 503) {
        return judge_limit(site, c, outcome);
    }
    return (c->status >= 500 && c->status != 501) || c->status == 408 ? VERDICT_RETRY
                                                                      : VERDICT_FINAL;
}

/* A login form, or a page that shows the file, would otherwise be read as the data. */
static void judge_probe(s3_call *c, tw_error *outcome)
{
    slice key = buffer_slice(&c->key);
    bool names_page =
        slice_ends_with(key, slice_of("html")) || slice_ends_with(key, slice_of("htm"));
    uint8_t first = (uint8_t)buffer_text(&c->document)[0];
    if (is_page(c) && !names_page && (first == '<' || isspace(first))) {
        error_set(outcome, TW_INVALID,
                  "the server sends a web page, and not a file; use the address that downloads it");
    } else if (c->range_total == UINT64_MAX) {
        error_set(outcome, TW_UNSUPPORTED,
                  "the server does not tell the file's size; download the file first");
    }
}

static verdict judge_reply(web_site *site, s3_call *c, const char *host, CURLcode result,
                           tw_error *outcome)
{
    bool is_fresh = c->just_redirected;
    c->just_redirected = false;
    if (result != CURLE_OK && !c->hung_up) {
        return judge_connection(c, host, result, outcome);
    }
    const char *next = NULL;
    curl_easy_getinfo(c->handle, CURLINFO_REDIRECT_URL, &next);
    if (next) {
        return follow(c, host, next, outcome);
    }
    if (c->kind == CALL_PROBE && c->status == 416) {
        c->range_total = 0;
        return VERDICT_FINAL;
    }
    bool has_place = c->key.size > 0 && c->location.size > 0;
    if (has_place && !is_fresh && c->status / 100 == 4 && c->status != 429) {
        forget_place(site, c);
        return VERDICT_REDIRECTED;
    }
    if (c->status / 100 != 2) {
        return judge_refusal(site, c, host, outcome);
    }
    c->client->answered = true;
    if (has_place && is_fresh) {
        remember_place(site, c);
    }
    if (c->kind == CALL_PROBE) {
        judge_probe(c, outcome);
    }
    if (c->kind == CALL_READ && c->hung_up) {
        buffer_clear(&c->document);
    }
    return c->kind == CALL_READ ? call_judge_bytes(c, outcome) : VERDICT_FINAL;
}

static verdict judge(s3_call *c, const s3_target *t, CURLcode result, tw_error *outcome)
{
    outcome->status = TW_OK;
    if (c->fault.status != TW_OK) {
        *outcome = c->fault;
        return VERDICT_FINAL;
    }
    web_site *site = c->client->protocol_state;
    buffer host = {0};
    web_add_shown(&host, c->location.size > 0 ? web_origin(buffer_slice(&c->location))
                                              : slice_of(c->client->url));
    verdict judged = judge_reply(site, c, buffer_text(&host), result, outcome);
    buffer_free(&host);
    /* The origin may know of another place than the one that fails. */
    if ((judged == VERDICT_RETRY || judged == VERDICT_STALLED) && c->key.size > 0) {
        forget_place(site, c);
    }
    c->redirects = judged == VERDICT_REDIRECTED ? c->redirects : 0;
    return judged;
}

static const call_protocol web_protocol = {
    .keeps_fields = true,
    .write_request = write_request,
    .check_reply = check_reply,
    .judge = judge,
};

/* ---- Sites ---- */

tw_status web_open(web_site *site, slice url, tw_error *error)
{
    buffer origin = {0};
    buffer_add(&origin, web_origin(url));
    const char *text = buffer_text(&origin);
    site->places = json_object();
    tw_status status = site->places && !origin.failed
                           ? s3_open_other(&web_protocol, site, text, &site->client, error)
                           : fail_memory(error);
    buffer_free(&origin);
    return status;
}

void web_close(web_site *site)
{
    s3_close(site->client);
    buffer_free(&site->base);
    buffer_free(&site->query);
    buffer_free(&site->token);
    json_decref(site->places);
}

tw_status web_get(s3_session *s, slice url, s3_finish_fn *finish, void *context, tw_error *error)
{
    s3_call *c = session_begin(s, CALL_DOCUMENT, slice_of(""));
    buffer_set(&c->location, url);
    return session_send(s, finish, context, error);
}
