#include "s3/client/client.h"

#include "base/clock.h"
#include "base/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#define SCHEME "s3://"
#define BUCKET_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789-"
#define NAME_MAX_BYTES 255

#define DEFAULT_ATTEMPTS 10
#define ATTEMPTS_MAX 1000
#define DEFAULT_STALL_S 5
#define STALL_MAX_S 3600

#define DEFAULT_OUTAGE_S 600
#define OUTAGE_MAX_S (UINT64_C(7) * 86400)

bool s3_is_address(const char *text)
{
    return strncasecmp(text, SCHEME, strlen(SCHEME)) == 0;
}

static tw_status read_number(const settings *s, const char *variable, const char *name,
                             double highest, double *number, tw_error *error)
{
    const char *text = settings_get(s, variable, name);
    char *end = NULL;
    if (text && (!((*number = strtod(text, &end)) > 0 && *number <= highest) || *end)) {
        return fail(error, TW_INVALID, "%s is \"%s\"; expected a number above 0, up to %.0f",
                    settings_variable(s, variable) ? variable : name, text, highest);
    }
    return TW_OK;
}

static bool keep_text(char **kept, const char *text)
{
    return !text || (*kept = strdup(text));
}

/* Whoever lowers the attempts wants to fail early, unless they also give a time. */
static tw_status choose_outage(s3_client *c, tw_error *error)
{
    const char *text = settings_variable(&c->settings, "TENSORWELL_S3_OUTAGE");
    uint64_t outage_s = c->attempts < DEFAULT_ATTEMPTS ? 0 : DEFAULT_OUTAGE_S;
    if (text && (!text_number(slice_of(text), &outage_s) || outage_s > OUTAGE_MAX_S)) {
        return fail(error, TW_INVALID,
                    "TENSORWELL_S3_OUTAGE is \"%s\"; expected whole seconds, up to a week", text);
    }
    c->outage_ns = outage_may_wait() ? (int64_t)outage_s * NS_PER_S : 0;
    return TW_OK;
}

static tw_status configure_retries(s3_client *c, tw_error *error)
{
    const settings *s = &c->settings;
    double attempts = DEFAULT_ATTEMPTS;
    double stall_s = DEFAULT_STALL_S;
    TRY(read_number(s, "AWS_MAX_ATTEMPTS", "max_attempts", ATTEMPTS_MAX, &attempts, error));
    TRY(read_number(s, "TENSORWELL_S3_TIMEOUT", NULL, STALL_MAX_S, &stall_s, error));
    c->attempts = (unsigned)attempts;
    c->attempts_given = settings_get(s, "AWS_MAX_ATTEMPTS", "max_attempts");
    c->stall_ns = (int64_t)(stall_s * NS_PER_S);
    return choose_outage(c, error);
}

static tw_status configure(s3_client *c, tw_error *error)
{
    const settings *s = &c->settings;
    TRY(settings_load(&c->settings, error));
    const char *region = settings_region(s);
    if (!region_is_valid(slice_of(region))) {
        return fail(error, TW_INVALID, "the region is \"%s\"; expected a name like us-east-1",
                    region);
    }
    if (!keep_text(&c->url, settings_endpoint(s, "s3")) ||
        !keep_text(&c->ca_bundle, settings_get(s, "AWS_CA_BUNDLE", "ca_bundle"))) {
        return fail_memory(error);
    }
    endpoint e;
    if (c->url) {
        TRY(endpoint_parse(c->url, &e, error));
    }
    const char *style = settings_get(s, "AWS_S3_ADDRESSING_STYLE", "s3.addressing_style");
    bool asked = style && strcasecmp(style, "virtual") == 0;
    bool usual = !c->url && !(style && strcasecmp(style, "path") == 0);
    /* A dot in the host's name would not match the certificate. */
    c->bucket_in_host = (asked || usual) && c->bucket[0] &&
                        strspn(c->bucket, BUCKET_CHARACTERS) == strlen(c->bucket);
    c->unsigned_requests = settings_flag(s, "AWS_NO_SIGN_REQUEST", NULL);
    c->requester_pays = settings_variable(s, "AWS_REQUEST_PAYER");
    TRY(settings_checks_replies(s, &c->checks_replies, error));
    TRY(configure_retries(c, error));
    c->endpoint = outage_find_service(c->url ? c->url : region);
    return c->endpoint ? account_open(s, &c->account, error) : fail_memory(error);
}

tw_status s3_open(const char *address, s3_client **opened, slice *key, tw_error *error)
{
    *opened = NULL;
    *key = slice_of(address + strlen(SCHEME));
    slice bucket = text_cut(key, '/');
    if (bucket.size > NAME_MAX_BYTES || (bucket.size == 0 && key->size > 0) ||
        strspn(bucket.data, BUCKET_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZ._@") < bucket.size) {
        return fail(error, TW_INVALID,
                    "in s3://bucket/key, a bucket's name has only letters, digits, '.', '-' and "
                    "'_'; a server's "
                    "address goes into AWS_ENDPOINT_URL");
    }
    s3_client *c = calloc(1, sizeof *c);
    if (!c) {
        return fail_memory(error);
    }
    c->bucket = strndup(bucket.data, bucket.size);
    tw_status status = c->bucket ? configure(c, error) : fail_memory(error);
    if (status != TW_OK) {
        s3_close(c);
        return status;
    }
    *opened = c;
    return TW_OK;
}

tw_status s3_open_object(const char *address, s3_client **opened, slice *key, tw_error *error)
{
    TRY(s3_open(address, opened, key, error));
    if (key->size == 0 || slice_ends_with(*key, slice_of("/"))) {
        s3_close(*opened);
        *opened = NULL;
        return fail(error, TW_INVALID, "%s: this names a bucket or a folder; add a name", address);
    }
    return TW_OK;
}

static tw_status configure_other(s3_client *c, const char *url, tw_error *error)
{
    TRY(settings_load_variables(&c->settings, error));
    /* Python's HTTP clients heed these. */
    const char *const variables[] = {"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"};
    const char *bundle = NULL;
    for (size_t i = 0; !bundle && i < COUNT_OF(variables); i++) {
        bundle = text_variable(variables[i]);
    }
    c->endpoint = outage_find_service(url);
    if (!c->endpoint || !keep_text(&c->url, url) || !keep_text(&c->ca_bundle, bundle)) {
        return fail_memory(error);
    }
    c->refuses_batches = true;
    return configure_retries(c, error);
}

tw_status s3_open_other(const call_protocol *protocol, void *state, const char *url,
                        s3_client **opened, tw_error *error)
{
    s3_client *c = *opened = calloc(1, sizeof *c);
    if (!c) {
        return fail_memory(error);
    }
    c->protocol = protocol;
    c->protocol_state = state;
    tw_status status = configure_other(c, url, error);
    if (status != TW_OK) {
        s3_close(c);
        *opened = NULL;
    }
    return status;
}

void s3_close(s3_client *c)
{
    if (c) {
        settings_free(&c->settings);
        account_close(c->account);
        free(c->bucket);
        free(c->url);
        free(c->ca_bundle);
        free(c);
    }
}

static tw_status copy_target(const s3_client *c, s3_target *t, tw_error *error)
{
    snprintf(t->region, sizeof t->region, "%s", settings_region(&c->settings));
    uint64_t generation = account_copy(c->account, c->bucket, &t->credentials, t->region);
    endpoint e = {"https://"};
    if (c->url) {
        TRY(endpoint_parse(c->url, &e, error));
    }
    t->scheme = e.scheme;
    buffer_clear(&t->host);
    buffer_set(&t->path, e.path);
    if (c->bucket[0]) {
        /* The '@' before the name of a Tensorwell server's snapshot needs an escape. */
        buffer *to = c->bucket_in_host ? &t->host : &t->path;
        buffer_add_text(to, c->bucket_in_host ? "" : "/");
        uri_encode(to, slice_of(c->bucket), false);
        buffer_add_text(to, c->bucket_in_host ? "." : "");
    }
    if (c->url) {
        buffer_add(&t->host, e.host);
    } else {
        settings_aws_host(&c->settings, "s3", t->region, &t->host);
    }
    if (credentials_exist(&t->credentials) || t->credentials.access_key.failed) {
        TRY(credentials_check(&t->credentials, error));
    }
    if (t->host.failed || t->path.failed) {
        return fail_memory(error);
    }
    t->signer.scope[0] = '\0';
    t->generation = generation;
    return TW_OK;
}

tw_status s3_update_target(s3_client *c, s3_target *t, interrupter stop, tw_error *error)
{
    TRY(account_renew(c->account, c->outage_ns, stop, error));
    return t->generation == account_generation(c->account) ? TW_OK : copy_target(c, t, error);
}

void s3_target_free(s3_target *t)
{
    credentials_free(&t->credentials);
    buffer_free(&t->host);
    buffer_free(&t->path);
    signer_close(&t->signer.signer);
}
