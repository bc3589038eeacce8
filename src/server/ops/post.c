#include "server/ops/post.h"

#include "base/clock.h"
#include "base/text.h"
#include "server/http/form.h"
#include "server/http/reply.h"
#include "server/ops/put.h"
#include "store/format/etag.h"

#include <openssl/evp.h>
#include <strings.h>

#define FILE_NAME_VARIABLE "${filename}"

/* ---- The policy ---- */

typedef struct judge {
    request *request;
    bool covered[FORM_FIELDS_MAX]; /* by a condition */
    bool names_bucket;
} judge;

static s3_code fail_document(request *r, const char *cause)
{
    return refuse(r, S3_InvalidPolicyDocument, "Invalid Policy: %s", cause);
}

/* Marks the field as covered. One that is missing counts as empty. */
static slice cover(judge *j, const char *name)
{
    const request *r = j->request;
    if (strcasecmp(name, "bucket") == 0) {
        j->names_bucket = true;
        return r->name.bucket;
    }
    for (size_t i = 0; i < r->form->field_count; i++) {
        if (text_matches(r->form->fields[i].name, name)) {
            j->covered[i] = true;
            return strcasecmp(name, "key") == 0 ? r->name.key : r->form->fields[i].value;
        }
    }
    return slice_of("");
}

static s3_code check_field(judge *j, const char *name, slice wanted, bool as_prefix)
{
    slice value = cover(j, name);
    bool holds = as_prefix ? slice_starts_with(value, wanted) : slice_equal(value, wanted);
    /* Of a list of types, a browser heeds the last. */
    while (holds && as_prefix && value.size > 0 && strcasecmp(name, "content-type") == 0) {
        holds = slice_starts_with(text_trim(text_cut(&value, ',')), wanted);
    }
    if (!holds) {
        return refuse(j->request, S3_AccessDenied,
                      "Invalid according to Policy: Policy Condition failed: [\"%s\", \"$%s\", "
                      "\"%.*s\"]",
                      as_prefix ? "starts-with" : "eq", name, SLICE_ARG(wanted));
    }
    return S3_OK;
}

static bool take_size(const json_t *value, uint64_t *size)
{
    if (json_is_string(value)) {
        return text_number(slice_of(json_string_value(value)), size);
    }
    *size = (uint64_t)json_integer_value(value);
    return json_is_integer(value) && json_integer_value(value) >= 0;
}

static s3_code check_list(judge *j, json_t *condition)
{
    request *r = j->request;
    const char *test = NULL;
    const json_t *first = NULL;
    const json_t *second = NULL;
    if (json_unpack(condition, "[soo!]", &test, &first, &second) != 0) {
        return fail_document(r, "a condition is an object, or a list of three items");
    }
    if (strcasecmp(test, "content-length-range") == 0) {
        uint64_t least = 0;
        uint64_t most = 0;
        if (!take_size(first, &least) || !take_size(second, &most)) {
            return fail_document(r, "content-length-range takes two numbers of bytes");
        }
        r->form->min_bytes = MAX(r->form->min_bytes, least);
        r->form->max_bytes = MIN(r->form->max_bytes, most);
        return S3_OK;
    }
    const char *name = json_string_value(first);
    bool as_prefix = strcasecmp(test, "starts-with") == 0;
    if ((!as_prefix && strcasecmp(test, "eq") != 0) || !name || name[0] != '$' ||
        !json_is_string(second)) {
        return fail_document(r, "expected [\"eq\" or \"starts-with\", \"$FIELD\", \"TEXT\"]");
    }
    return check_field(j, name + 1, slice_of(json_string_value(second)), as_prefix);
}

static s3_code check_condition(judge *j, json_t *condition)
{
    if (!json_is_object(condition)) {
        return check_list(j, condition);
    }
    void *only = json_object_iter(condition);
    const char *value = json_string_value(json_object_iter_value(only));
    if (json_object_size(condition) != 1 || !value) {
        return fail_document(j->request, "a condition's object has one name, and a text");
    }
    return check_field(j, json_object_iter_key(only), slice_of(value), false);
}

static bool needs_condition(slice name)
{
    return !xml_code_is_among(name, "awsaccesskeyid signature x-amz-signature policy bucket") &&
           !slice_starts_with(name, slice_of("x-ignore-")) &&
           !slice_starts_with(name, slice_of(CHECKSUM_HEADER_PREFIX));
}

static s3_code check_expiration(request *r, slice text)
{
    int64_t seconds = 0;
    if (time_take(&text, "%Y-%m-%dT%H:%M:%S", &seconds) != TIME_EXACT ||
        !slice_ends_with(text, slice_of("Z"))) {
        return fail_document(r, "the expiration must look like 2030-01-01T12:00:00Z");
    }
    return seconds > clock_ns(CLOCK_REALTIME) / NS_PER_S
               ? S3_OK
               : refuse(r, S3_AccessDenied, "Invalid according to Policy: Policy expired.");
}

static s3_code check_document(request *r, json_t *document)
{
    const char *expiration = NULL;
    const json_t *conditions = NULL;
    if (json_unpack(document, "{ss so !}", "expiration", &expiration, "conditions", &conditions) ||
        !json_is_array(conditions)) {
        return fail_document(r, "it must be JSON in base64, with \"expiration\" and a list of "
                                "\"conditions\"");
    }
    CHECK(check_expiration(r, slice_of(expiration)));
    judge j = {r};
    for (size_t i = 0; i < json_array_size(conditions); i++) {
        CHECK(check_condition(&j, json_array_get(conditions, i)));
    }
    slice extra = j.names_bucket ? (slice){0} : slice_of("bucket");
    for (size_t i = 0; i < r->form->field_count; i++) {
        if (!j.covered[i] && needs_condition(r->form->fields[i].name)) {
            extra = r->form->fields[i].name;
        }
    }
    if (extra.data) {
        return refuse(r, S3_AccessDenied, "Invalid according to Policy: Extra input fields: %.*s",
                      SLICE_ARG(extra));
    }
    return r->form->least_file_bytes > r->form->max_bytes ? S3_EntityTooLarge : S3_OK;
}

static s3_code check_policy(request *r)
{
    slice encoded = form_field(r->form, "policy");
    uint8_t text[FORM_HEAD_BYTES];
    int size = 0;
    int last = 0;
    EVP_ENCODE_CTX *decoder = EVP_ENCODE_CTX_new();
    if (!decoder) {
        return S3_SlowDown;
    }
    EVP_DecodeInit(decoder);
    bool sound = EVP_DecodeUpdate(decoder, text, &size, (const uint8_t *)encoded.data,
                                  (int)encoded.size) >= 0 &&
                 EVP_DecodeFinal(decoder, text + size, &last) > 0;
    EVP_ENCODE_CTX_free(decoder);
    json_t *document =
        sound ? json_loadb((const char *)text, (size_t)size + (size_t)last, 0, NULL) : NULL;
    s3_code code = check_document(r, document);
    json_decref(document);
    return code;
}

/* ---- The fields ---- */

static s3_code take_key(request *r)
{
    form *f = r->form;
    slice rest = form_field(f, "key");
    slice name = f->file_name;
    /* Some browsers send the file's whole path. */
    for (size_t i = 0; i < f->file_name.size; i++) {
        if (f->file_name.data[i] == '/' || f->file_name.data[i] == '\\') {
            name = slice_from(f->file_name, i + 1);
        }
    }
    while (rest.size > 0 && f->key.size <= KEY_MAX_BYTES) {
        if (text_skip(&rest, FILE_NAME_VARIABLE)) {
            buffer_add(&f->key, name);
        } else {
            buffer_add_byte(&f->key, *rest.data);
            rest = slice_from(rest, 1);
        }
    }
    if (f->key.failed) {
        return S3_SlowDown;
    }
    if (f->key.size == 0) {
        return refuse(r, S3_InvalidArgument,
                      "Bucket POST must contain a field named 'key'. If it is specified, please "
                      "check the order of the fields.");
    }
    tw_error why;
    if (key_check(buffer_slice(&f->key), &why) != TW_OK) {
        return refuse(r, S3_InvalidArgument, "%s", why.message);
    }
    r->name.key = buffer_slice(&f->key);
    return S3_OK;
}

/* Writes the tags as x-amz-tagging has them. */
static bool take_tag(void *context, slice path, slice text)
{
    buffer *tags = context;
    bool is_name = slice_is(path, "TagSet/Tag/Key");
    if (is_name || slice_is(path, "TagSet/Tag/Value")) {
        buffer_add_text(tags, !is_name ? "=" : tags->size > 0 ? "&" : "");
        uri_encode(tags, text, false);
        return true;
    }
    return slice_is(path, "TagSet/Tag") || slice_is(path, "TagSet");
}

static s3_code take_headers(request *r)
{
    form *f = r->form;
    size_t count = 0;
    f->headers[count++] = (field){SLICE("content-length"), request_header(r, "content-length")};
    for (const field *given = f->fields; given < f->fields + f->field_count; given++) {
        field header = *given;
        if (slice_is(header.name, "acl")) {
            header.name = slice_of("x-amz-acl");
        } else if (slice_is(header.name, "tagging")) {
            if (!xml_parse(header.value, "Tagging", take_tag, &f->tags)) {
                return S3_MalformedXML;
            }
            header = (field){SLICE("x-amz-tagging"), buffer_slice(&f->tags)};
        } else if (slice_is(header.name, "x-amz-content-sha256")) {
            continue;
        }
        f->headers[count++] = header;
    }
    r->headers = f->headers;
    r->header_count = r->sent_header_count = count;
    return f->tags.failed ? S3_SlowDown : S3_OK;
}

s3_code post_take_fields(request *r)
{
    CHECK(take_key(r));
    if (!r->key) {
        return S3_AccessDenied;
    }
    CHECK(check_policy(r));
    return take_headers(r);
}

/* ---- The reply ---- */

static bool redirect(request *r, const etag *tag)
{
    slice address = form_field(r->form, "success_action_redirect");
    address = address.size > 0 ? address : form_field(r->form, "redirect");
    if (!is_header_value(address) || (!slice_starts_with(address, slice_of("http://")) &&
                                      !slice_starts_with(address, slice_of("https://")))) {
        return false;
    }
    char text[ETAG_TEXT_BYTES];
    etag_format(tag, text);
    slice fragment = address;
    address = text_cut(&fragment, '#');
    buffer *out = reply_header_begin(r, slice_of("Location"));
    buffer_printf(out, "%.*s%cbucket=%.*s&key=", SLICE_ARG(address),
                  memchr(address.data, '?', address.size) ? '&' : '?', SLICE_ARG(r->name.bucket));
    uri_encode(out, r->name.key, false);
    buffer_printf(out, "&etag=%%22%s%%22%s%.*s", text, fragment.size ? "#" : "",
                  SLICE_ARG(fragment));
    reply_header_end(r);
    r->reply.status = 303;
    return true;
}

/* It is relative, since a proxy may stand between the browser and the server. */
static void add_location(const request *r, buffer *out)
{
    buffer_add(out, r->path);
    buffer_add_text(out, slice_ends_with(r->path, slice_of("/")) ? "" : "/");
    uri_encode(out, r->name.key, true);
}

s3_code post_object(request *r)
{
    CHECK(put_object(r));
    etag tag = payload_etag(&r->payload);
    if (redirect(r, &tag)) {
        return S3_OK;
    }
    add_location(r, reply_header_begin(r, slice_of("Location")));
    reply_header_end(r);
    slice wanted = form_field(r->form, "success_action_status");
    r->reply.status = slice_is(wanted, "200") ? 200 : slice_is(wanted, "201") ? 201 : 204;
    if (r->reply.status == 201) {
        /* Unlike the others, this document has no namespace. */
        buffer *out = &r->reply.body;
        reply_header_word(r, "Content-Type", "application/xml");
        buffer_add_text(out,
                        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<PostResponse><Location>");
        add_location(r, out);
        xml_close(out, "Location");
        xml_text(out, "Bucket", r->name.bucket);
        xml_key(out, r->name.key);
        xml_etag(out, &tag);
        xml_close(out, "PostResponse");
    }
    return S3_OK;
}
