/* Roles' credentials: from STS, from a container's agent, and from the instance's metadata. */
#include "s3/credentials/provider.h"

#include "base/io.h"
#include "base/text.h"
#include "s3/protocol/endpoint.h"
#include "s3/protocol/http.h"
#include "s3/protocol/xml.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#define STS_TIMEOUT_MS 15000
#define STS_ATTEMPTS 10
#define CONTAINER_TIMEOUT_MS 5000
/* Away from EC2 nothing answers, and everybody without credentials waits this long, twice. */
#define INSTANCE_TIMEOUT_MS 1000
#define URL_BYTES 2048

static tw_status read_token(const char *path, buffer *token, tw_error *error)
{
    int code = io_read_file(AT_FDCWD, path, token);
    while (token->size > 0 && isspace((uint8_t)token->data[token->size - 1])) {
        token->size--;
    }
    return code ? fail_read_file(error, code, path) : TW_OK;
}

/* ---- STS ---- */

typedef struct sts_reply {
    credentials given;
    buffer expiry;
    buffer refusal;
} sts_reply;

static bool take_element(void *context, slice path, slice text)
{
    sts_reply *reply = context;
    const struct {
        const char *name;
        buffer *place;
    } members[] = {{"Credentials/AccessKeyId", &reply->given.access_key},
                   {"Credentials/SecretAccessKey", &reply->given.secret_key},
                   {"Credentials/SessionToken", &reply->given.token},
                   {"Credentials/Expiration", &reply->expiry},
                   {"Error/Code", &reply->refusal},
                   {"Error/Message", &reply->refusal}};
    for (size_t i = 0; i < COUNT_OF(members); i++) {
        if (slice_ends_with(path, slice_of(members[i].name))) {
            buffer_add_text(members[i].place, members[i].place->size ? ": " : "");
            buffer_add(members[i].place, text_trim(text));
        }
    }
    return true;
}

static bool take_code(void *context, slice path, slice text)
{
    if (slice_is(path, "Error/Code")) {
        *(bool *)context = xml_code_is_throttling(text) || slice_is(text, "IDPCommunicationError");
    }
    return true;
}

/* STS throttles with a 400, and tells so too that it could not reach the identity provider. A 200
 * without the credentials' end holds an error, or was cut short. */
static bool sts_is_transient(long code, slice document)
{
    if (code == 200) {
        return document.size == 0 ||
               !memmem(document.data, document.size, "</Credentials>", strlen("</Credentials>"));
    }
    bool transient = http_is_transient(code);
    if (!transient) {
        xml_parse(document, "ErrorResponse", take_code, &transient);
    }
    return transient;
}

static tw_status read_sts_reply(credentials *c, const char *action, long code, slice document,
                                tw_error *error)
{
    bool transient = sts_is_transient(code, document);
    bool granted = code == 200 && !transient;
    char root[64];
    snprintf(root, sizeof root, "%sResponse", granted ? action : "Error");
    sts_reply reply = {0};
    tw_status status = TW_OK;
    if (xml_parse(document, root, take_element, &reply) && granted) {
        credentials_copy(c, &reply.given);
        status = credentials_set_expiry(c, slice_of(buffer_text(&reply.expiry)), error);
    } else {
        credentials_redact(c, &reply.refusal);
        status = fail(error, transient ? TW_IO : TW_DENIED, "STS answered %s with HTTP %ld %s",
                      action, code, buffer_text(&reply.refusal));
    }
    credentials_free(&reply.given);
    buffer_free(&reply.expiry);
    buffer_free(&reply.refusal);
    return status;
}

static void add_parameter(buffer *form, const char *name, const char *value)
{
    if (value) {
        buffer_printf(form, "%s%s=", form->size ? "&" : "", name);
        uri_encode(form, slice_of(value), false);
    }
}

static tw_status ask_sts(const provider *p, const endpoint *e, const char *action, slice form,
                         tw_error *error)
{
    char url[URL_BYTES];
    size_t path_at = strlen(e->scheme) + e->host.size;
    if (snprintf(url, sizeof url, "%s%.*s%.*s/", e->scheme, SLICE_ARG(e->host),
                 SLICE_ARG(e->path)) >= URL_BYTES) {
        return fail(error, TW_INVALID, "STS's endpoint has over %d bytes", URL_BYTES);
    }
    client_request request = {
        "POST",
        "sts",
        settings_region(p->settings),
        slice_of(url + path_at),
        .body = form,
        .headers = {{SLICE("content-type"), SLICE("application/x-www-form-urlencoded")},
                    {SLICE("host"), e->host}},
        .header_count = 2,
        .dialect = &sigv4_aws};
    const char *attempts = settings_get(p->settings, "AWS_MAX_ATTEMPTS", "max_attempts");
    http_request q = {"POST",
                      url,
                      .body = form,
                      .ca_bundle = settings_get(p->settings, "AWS_CA_BUNDLE", "ca_bundle"),
                      .timeout_ms = STS_TIMEOUT_MS,
                      .stop = p->stop,
                      .attempts = attempts ? (unsigned)strtoul(attempts, NULL, 10) : STS_ATTEMPTS,
                      .is_transient = sts_is_transient};
    request_signer s = {0};
    credentials_sign(p->found, &s, &request, &q.headers);
    signer_close(&s.signer);
    long code = 0;
    buffer answer = {0};
    tw_status status = http_ask(&q, &code, &answer, error);
    if (status == TW_OK) {
        status = read_sts_reply(p->found, action, code, buffer_slice(&answer), error);
    } else if (status == TW_IO) {
        error_prefix(error, "cannot reach STS at %s", url);
    }
    buffer_free(&answer);
    buffer_free(&q.headers);
    return status;
}

/* Frees the form. */
static tw_status assume(const provider *p, const char *action, const char *role,
                        const char *session, buffer *form, tw_error *error)
{
    add_parameter(form, "Action", action);
    add_parameter(form, "Version", "2011-06-15");
    add_parameter(form, "RoleArn", role);
    add_parameter(form, "RoleSessionName", session ? session : "tensorwell");
    buffer aws = {0};
    buffer_add_text(&aws, "https://");
    settings_aws_host(p->settings, "sts", settings_region(p->settings), &aws);
    const char *url = settings_endpoint(p->settings, "sts");
    endpoint e;
    tw_status status = form->failed ? fail_memory(error)
                                    : endpoint_parse(url ? url : buffer_text(&aws), &e, error);
    status = status == TW_OK ? ask_sts(p, &e, action, buffer_slice(form), error) : status;
    buffer_free(&aws);
    buffer_free(form);
    return status;
}

tw_status provide_from_web_identity(const provider *p, const char *token_file, const char *role,
                                    const char *session, tw_error *error)
{
    if (!role) {
        return fail(error, TW_INVALID, "a web identity needs a role: AWS_ROLE_ARN, or role_arn");
    }
    /* With no access key this signs nothing, and it is kept out of messages as any token is. */
    TRY(read_token(token_file, &p->found->token, error));
    buffer form = {0};
    add_parameter(&form, "WebIdentityToken", buffer_text(&p->found->token));
    return assume(p, "AssumeRoleWithWebIdentity", role, session, &form, error);
}

tw_status provide_by_assuming(const provider *p, const char *profile, tw_error *error)
{
    const settings *s = p->settings;
    if (settings_value(s, "profile", profile, "mfa_serial")) {
        return fail(error, TW_UNSUPPORTED,
                    "it needs an MFA code; run `aws configure export-credentials --format env`");
    }
    buffer form = {0};
    add_parameter(&form, "ExternalId", settings_value(s, "profile", profile, "external_id"));
    add_parameter(&form, "DurationSeconds",
                  settings_value(s, "profile", profile, "duration_seconds"));
    return assume(p, "AssumeRole", settings_value(s, "profile", profile, "role_arn"),
                  settings_value(s, "profile", profile, "role_session_name"), &form, error);
}

/* ---- Containers and instances ---- */

static tw_status ask_for_json(const provider *p, const http_request *q, tw_error *error)
{
    long code = 0;
    buffer answer = {0};
    tw_status status = http_ask(q, &code, &answer, error);
    if (status == TW_OK) {
        status = code == 200 ? credentials_from_json(p->found, buffer_slice(&answer), error)
                             : fail(error, http_is_transient(code) ? TW_IO : TW_DENIED,
                                    "the answer was HTTP %ld", code);
    }
    buffer_free(&answer);
    return status;
}

/* The token goes out in the clear, so only to loopback and to the agents of ECS and EKS. */
static bool is_agent(slice host)
{
    slice name = text_skip(&host, "[") ? text_cut(&host, ']') : text_cut(&host, ':');
    char text[INET6_ADDRSTRLEN + 1];
    snprintf(text, sizeof text, "%.*s", SLICE_ARG(name));
    uint8_t address[4];
    return (inet_pton(AF_INET, text, address) == 1 && address[0] == 127) ||
           slice_is(name, "localhost") || slice_is(name, "::1") ||
           slice_is(name, "169.254.170.2") || slice_is(name, "169.254.170.23") ||
           slice_is(name, "fd00:ec2::23");
}

tw_status provide_from_container(const provider *p, tw_error *error)
{
    const settings *s = p->settings;
    const char *relative = settings_variable(s, "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI");
    const char *full = settings_variable(s, "AWS_CONTAINER_CREDENTIALS_FULL_URI");
    char url[URL_BYTES];
    snprintf(url, sizeof url, "%s%s", relative ? "http://169.254.170.2" : "",
             relative ? relative
             : full   ? full
                      : "");
    char place[URL_BYTES];
    snprintf(place, sizeof place, "%.*s", (int)strcspn(url, "?"), url);
    endpoint e;
    TRY(endpoint_parse(place, &e, error));
    bool secure = strcmp(e.scheme, "https://") == 0;
    if (!secure && !is_agent(e.host)) {
        return fail(error, TW_INVALID, "%.*s is neither loopback nor an agent, so it needs https",
                    SLICE_ARG(e.host));
    }
    http_request q = {"GET", url, .no_proxy = !secure, .timeout_ms = CONTAINER_TIMEOUT_MS,
                      .stop = p->stop};
    const char *file = settings_variable(s, "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE");
    const char *token = settings_variable(s, "AWS_CONTAINER_AUTHORIZATION_TOKEN");
    buffer_add_text(&q.headers, "Authorization: ");
    buffer_add_text(&q.headers, token && !file ? token : "");
    tw_status status = file ? read_token(file, &q.headers, error) : TW_OK;
    if (status == TW_OK && !http_is_printable(buffer_slice(&q.headers))) {
        status = fail(error, TW_INVALID, "the authorization token holds a control character");
    }
    buffer_add_byte(&q.headers, '\0');
    status = status == TW_OK ? ask_for_json(p, &q, error) : status;
    buffer_free(&q.headers);
    return status;
}

static tw_status ask_instance(const provider *p, slice base, http_request *q, buffer *answer,
                              tw_error *error)
{
    char url[URL_BYTES];
    long code = 0;
    q->url = url;
    snprintf(url, sizeof url, "%.*s/latest/api/token", SLICE_ARG(base));
    buffer_printf(&q->headers, "X-aws-ec2-metadata-token-ttl-seconds: 300%c", 0);
    tw_status status = http_ask(q, &code, answer, error);
    if (status == TW_CANCELLED) {
        return status;
    }
    /* Without a token the first version of the service may still answer, as in a container. */
    buffer_clear(&q->headers);
    bool has_token = status == TW_OK && code == 200 && http_is_printable(buffer_slice(answer));
    bool is_there = has_token || (status == TW_OK && http_is_transient(code));
    if (has_token) {
        buffer_printf(&q->headers, "X-aws-ec2-metadata-token: %s%c", buffer_text(answer), 0);
    }
    q->method = "GET";
    q->body = (slice){0};
    snprintf(url, sizeof url, "%.*s/latest/meta-data/iam/security-credentials/", SLICE_ARG(base));
    status = http_ask(q, &code, answer, error);
    if (status == TW_CANCELLED) {
        return status;
    }
    /* A service that is there and fails has not said that the instance has no role. */
    if (status == TW_OK ? http_is_transient(code) || (is_there && code == 401) : is_there) {
        return fail(error, TW_IO,
                    "the metadata service is failing; try again, or for a public bucket set "
                    "AWS_NO_SIGN_REQUEST=YES");
    }
    if (status != TW_OK || code != 200) {
        return fail(error, TW_NOT_FOUND, "the metadata service names no role");
    }
    const char *role = buffer_text(answer);
    snprintf(url + strlen(url), sizeof url - strlen(url), "%.*s", (int)strcspn(role, "\r\n"), role);
    return ask_for_json(p, q, error);
}

tw_status provide_from_instance(const provider *p, tw_error *error)
{
    const char *url = settings_get(p->settings, "AWS_EC2_METADATA_SERVICE_ENDPOINT",
                                   "ec2_metadata_service_endpoint");
    const char *mode = settings_get(p->settings, "AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE",
                                    "ec2_metadata_service_endpoint_mode");
    if (!url) {
        bool ipv6 = mode && text_matches(slice_of(mode), "ipv6");
        url = ipv6 ? "http://[fd00:ec2::254]" : "http://169.254.169.254";
    }
    endpoint e;
    TRY(endpoint_parse(url, &e, error));
    http_request q = {"PUT", .body = SLICE(""), .no_proxy = true, .timeout_ms = INSTANCE_TIMEOUT_MS,
                      .stop = p->stop};
    buffer answer = {0};
    slice base = {url, (size_t)(e.path.data + e.path.size - url)};
    tw_status status = ask_instance(p, base, &q, &answer, error);
    buffer_free(&answer);
    buffer_free(&q.headers);
    return status;
}
