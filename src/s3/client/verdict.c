#include "s3/client/verdict.h"

#include "base/text.h"
#include "s3/protocol/xml.h"

#include <strings.h>

verdict call_judge_bytes(s3_call *c, tw_error *outcome)
{
    if (c->position < c->end) {
        error_set(outcome, TW_IO, "the reply was cut short");
        return VERDICT_RETRY;
    }
    uint32_t trailer = 0;
    bool sound = c->document.size == (c->kind == CALL_BATCH ? sizeof trailer : 0);
    if (sound && c->kind == CALL_BATCH) {
        memcpy(&trailer, c->document.data, sizeof trailer);
        c->expected = checksum_of_crc(CHECKSUM_CRC32C, trailer);
    }
    checksum sum;
    if (sound && c->expected.kind != CHECKSUM_NONE) {
        sound = hasher_finish(&c->hasher, &sum) && checksum_equal(&sum, &c->expected);
    }
    if (!sound) {
        error_set(outcome, TW_CORRUPT, "the bytes that arrive do not match their checksum or size");
    }
    return sound ? VERDICT_FINAL : VERDICT_RETRY;
}

static verdict judge_connection(const s3_call *c, const s3_target *t, CURLcode result,
                                tw_error *outcome)
{
    const char *cause = c->problem[0] ? c->problem : curl_easy_strerror(result);
    slice host = buffer_slice(&t->host);
    switch (result) {
    case CURLE_OPERATION_TIMEDOUT:
        error_set(
            outcome, TW_IO,
            "%s%.*s has stopped answering; check the endpoint, or raise TENSORWELL_S3_TIMEOUT",
            t->scheme, SLICE_ARG(host));
        return VERDICT_STALLED;
    case CURLE_SSL_CACERT_BADFILE:
        error_set(outcome, TW_IO,
                  "cannot trust the certificate of %.*s: cannot read certificates from %s; "
                  "AWS_CA_BUNDLE names the authorities to trust",
                  SLICE_ARG(host),
                  c->client->ca_bundle ? c->client->ca_bundle : "the system's bundle");
        return VERDICT_FINAL;
    case CURLE_PEER_FAILED_VERIFICATION:
        error_set(outcome, TW_IO,
                  "cannot trust the certificate of %.*s: %s; AWS_CA_BUNDLE names the authorities "
                  "to trust",
                  SLICE_ARG(host), cause);
        return VERDICT_FINAL;
    default:
        error_set(outcome, TW_IO, "the connection to %s%.*s failed: %s%s", t->scheme,
                  SLICE_ARG(host), cause,
                  c->client->answered ? ""
                  : c->client->url    ? "; check the endpoint"
                                      : "; check the region, or set AWS_ENDPOINT_URL");
        return result == CURLE_URL_MALFORMAT ? VERDICT_FINAL : VERDICT_RETRY;
    }
}

/* The other elements of an error can quote the request, and so its token. */
typedef struct refusal {
    buffer code;
    buffer message;
    buffer *region;
} refusal;

static bool take_element(void *context, slice path, slice text)
{
    refusal *said = context;
    buffer *place = slice_is(path, "Code")      ? &said->code
                    : slice_is(path, "Message") ? &said->message
                    : slice_is(path, "Region")  ? said->region
                                                : NULL;
    if (place && place->size == 0) {
        buffer_set(place, text_trim(text));
    }
    return true;
}

static bool is_among(const char *code, const char *list)
{
    return xml_code_is_among(slice_of(code), list);
}

static void describe_denial(const s3_call *c, const s3_target *t, const char *said,
                            tw_error *outcome)
{
    if (credentials_exist(&t->credentials)) {
        error_set(outcome, TW_DENIED, "access is denied (%s); the credentials came from %s", said,
                  t->credentials.origin);
    } else if (c->client->unsigned_requests) {
        error_set(outcome, TW_DENIED, "access is denied (%s); AWS_NO_SIGN_REQUEST is set", said);
    } else {
        error_set(outcome, TW_DENIED,
                  "access is denied (%s); no credentials were found, so set AWS_ACCESS_KEY_ID and "
                  "AWS_SECRET_ACCESS_KEY, or AWS_PROFILE%s",
                  said, t->credentials.origin);
    }
}

static void describe(const s3_call *c, const s3_target *t, const char *code, const char *said,
                     tw_error *outcome)
{
    slice host = buffer_slice(&t->host);
    bool reads = c->read_count > 0;
    if (reads && (c->status == 412 || c->status == 416)) {
        (void)call_fail_changed(outcome);
    } else if (c->key.size > 0 && is_among(code, "NoSuchKey")) {
        error_set(outcome, reads ? TW_CHANGED : TW_NOT_FOUND, "%s",
                  reads ? "the object has been removed since it was listed" : "no such object");
    } else if (is_among(code, "NoSuchBucket")) {
        error_set(outcome, TW_NOT_FOUND, "no such bucket at %s%.*s", t->scheme, SLICE_ARG(host));
    } else if (is_among(code, "NoSuchUpload")) {
        error_set(outcome, TW_CHANGED, "the server has dropped the upload (%s)", said);
    } else if (c->status == 507) {
        error_set(outcome, TW_NO_SPACE, "%s%.*s has no space left (%s)", t->scheme, SLICE_ARG(host),
                  said);
    } else if (!code[0] && c->status / 100 == 2) {
        error_set(outcome, TW_IO, "%s%.*s %s; check the endpoint", t->scheme, SLICE_ARG(host),
                  c->kind == CALL_CHANGE ? "does not confirm the change"
                  : c->key.size > 0      ? "sent something other than an S3 object"
                                         : "sent something other than an S3 listing");
    } else if (!code[0]) {
        error_set(outcome, TW_IO, "%s%.*s answered HTTP %ld, and not as S3 does%s", t->scheme,
                  SLICE_ARG(host), c->status, c->client->answered ? "" : "; check the endpoint");
    } else if (c->status == 401 || c->status == 403 || strstr(code, "Token")) {
        describe_denial(c, t, said, outcome);
    } else {
        error_set(outcome, TW_IO, "%s%.*s answered HTTP %ld to a request for the region %s (%s)",
                  t->scheme, SLICE_ARG(host), c->status, t->region, said);
    }
}

static verdict choose(s3_call *c, const s3_target *t, const char *code)
{
    slice region = buffer_slice(&c->reply_region);
    if (c->status < 404 && region_is_valid(region) &&
        (!slice_is(region, t->region) || c->generation != t->generation)) {
        account_move_region(c->client->account, c->client->bucket, region);
        return VERDICT_ADJUSTED;
    }
    /* Some servers forget a temporary key that has expired. */
    if (t->credentials.token.size > 0 &&
        is_among(code, "ExpiredToken TokenRefreshRequired InvalidToken InvalidAccessKeyId")) {
        account_expire(c->client->account, c->generation);
        return VERDICT_ADJUSTED;
    }
    /* So a bucket with Object Lock refuses a write that has no checksum besides the signed one. */
    if (c->kind == CALL_CHANGE && !c->sent_md5 && !c->tests_checksum && !c->windowed &&
        is_among(code, "InvalidRequest MissingContentMD5")) {
        account_require_md5(c->client->account, c->client->bucket);
        return VERDICT_ADJUSTED;
    }
    if (c->status == 429 && c->impatient) {
        return VERDICT_FINAL;
    }
    if (c->status == 429 || c->status == 503 || xml_code_is_throttling(slice_of(code))) {
        return VERDICT_THROTTLED;
    }
    bool transient =
        (c->status >= 500 && c->status != 501 && c->status != 507) || c->status == 408 ||
        is_among(code, "RequestTimeout InternalError") ||
        (!c->tests_checksum &&
         is_among(code, "BadDigest XAmzContentChecksumMismatch XAmzContentSHA256Mismatch"));
    return transient ? VERDICT_RETRY : VERDICT_FINAL;
}

static verdict judge_refusal(s3_call *c, const s3_target *t, tw_error *outcome)
{
    refusal said = {.region = &c->reply_region};
    xml_parse(call_document(c), "Error", take_element, &said);
    credentials_redact(&t->credentials, &said.message);
    const char *code = buffer_text(&said.code);
    buffer_clear(&c->scratch);
    buffer_printf(&c->scratch, "%.100s: %.800s", code, buffer_text(&said.message));
    describe(c, t, code, buffer_text(&c->scratch), outcome);
    if (code[0]) {
        c->client->answered = true;
    }
    verdict chosen = choose(c, t, code);
    /* An error inside a 200 counts as a 500, unless it is of a kind that waiting does not mend. */
    if (chosen == VERDICT_FINAL && c->status / 100 == 2) {
        chosen = outcome->status == TW_IO ? VERDICT_RETRY : VERDICT_ADJUSTED;
    }
    buffer_free(&said.code);
    buffer_free(&said.message);
    return chosen;
}

static bool take_nothing(void *context, slice path, slice text)
{
    return true;
}

/* Whether a 2xx is no success. A server that takes long sends its status first, and may fail or
 * break off after that. A proxy or a portal may send a page of its own. */
static bool hides_failure(s3_call *c)
{
    bool changes = c->kind == CALL_CHANGE;
    /* An object may hold anything. */
    if (c->read_count > 0 || (!changes && c->key.size > 0 && c->reply_etag.size > 0)) {
        return false;
    }
    slice body = call_document(c);
    if (strncasecmp(body.data, "<!doctype html", strlen("<!doctype html")) == 0 ||
        strncasecmp(body.data, "<html", strlen("<html")) == 0 ||
        xml_parse(body, "Error", take_nothing, NULL)) {
        return true;
    }
    if (changes && strcmp(c->method, "POST") == 0) {
        return !xml_parse(body, "InitiateMultipartUploadResult", take_nothing, NULL) &&
               !xml_parse(body, "CompleteMultipartUploadResult", take_nothing, NULL);
    }
    return changes && body.size > 0 && c->reply_etag.size == 0;
}

verdict call_judge(s3_call *c, const s3_target *t, CURLcode result, tw_error *outcome)
{
    outcome->status = TW_OK;
    if (c->fault.status != TW_OK) {
        *outcome = c->fault;
        return VERDICT_FINAL;
    }
    if (result != CURLE_OK) {
        return judge_connection(c, t, result, outcome);
    }
    if (c->kind == CALL_PROBE && c->status == 416) {
        c->range_total = 0;
        return VERDICT_FINAL;
    }
    if (c->status / 100 != 2 || hides_failure(c)) {
        return judge_refusal(c, t, outcome);
    }
    c->client->answered = true;
    return c->read_count > 0 ? call_judge_bytes(c, outcome) : VERDICT_FINAL;
}
