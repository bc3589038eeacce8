#include "server/http/reply.h"

#include "base/clock.h"
#include "store/catalog/versions.h"
#include "store/format/etag.h"

#define DAY_S 86400

#define AS_ERROR(name, status, message) [S3_##name] = {#name, status, message},
const s3_error s3_errors[] = {S3_ERRORS(AS_ERROR)};

buffer *reply_header_begin(request *r, slice name)
{
    buffer_add(&r->reply.headers, name);
    reply_header_end(r);
    return &r->reply.headers;
}

void reply_header_end(request *r)
{
    buffer_add_byte(&r->reply.headers, '\0');
}

void reply_header(request *r, const char *name, slice value)
{
    buffer_add(reply_header_begin(r, slice_of(name)), value);
    reply_header_end(r);
}

void reply_header_word(request *r, const char *name, const char *value)
{
    reply_header(r, name, slice_of(value));
}

void reply_header_number(request *r, const char *name, uint64_t value)
{
    buffer_add_number(reply_header_begin(r, slice_of(name)), value);
    reply_header_end(r);
}

void reply_header_time(request *r, const char *name, int64_t time_ns)
{
    /* strftime is slow, and objects that are read together were mostly written on the same day. */
    static _Thread_local int64_t known_day = -1;
    static _Thread_local char text[sizeof "Thu, 01 Jan 1970 00:00:00 GMT"];
    buffer *out = reply_header_begin(r, slice_of(name));
    int64_t seconds = time_ns / NS_PER_S;
    if (seconds >= 0 && seconds / DAY_S == known_day) {
        const int64_t parts[] = {seconds / 3600 % 24, seconds / 60 % 60, seconds % 60};
        char *digits = text + strlen("Thu, 01 Jan 1970 ");
        for (size_t i = 0; i < COUNT_OF(parts); i++, digits += strlen("00:")) {
            digits[0] = (char)('0' + parts[i] / 10);
            digits[1] = (char)('0' + parts[i] % 10);
        }
        buffer_append(out, text, sizeof text - 1);
    } else {
        size_t start = out->size;
        time_encode(out, TIME_HTTP, seconds);
        if (seconds >= 0 && out->size - start == sizeof text - 1) {
            memcpy(text, out->data + start, sizeof text - 1);
            known_day = seconds / DAY_S;
        }
    }
    reply_header_end(r);
}

static void add_quoted(buffer *out, const etag *tag, const char *quote)
{
    char text[ETAG_TEXT_BYTES];
    etag_format(tag, text);
    buffer_add_text(out, quote);
    buffer_add_text(out, text);
    buffer_add_text(out, quote);
}

void reply_header_etag(request *r, const etag *tag)
{
    add_quoted(reply_header_begin(r, slice_of("ETag")), tag, "\"");
    reply_header_end(r);
}

buffer *reply_document(request *r, const char *root)
{
    reply_header_word(r, "Content-Type", "application/xml");
    xml_begin(&r->reply.body, root);
    return &r->reply.body;
}

void xml_key(buffer *out, slice key)
{
    if (is_header_value(key)) {
        xml_text(out, "Key", key);
    }
}

void xml_etag(buffer *out, const etag *tag)
{
    xml_open(out, "ETag");
    add_quoted(out, tag, "&quot;");
    xml_close(out, "ETag");
}

void xml_owner(buffer *out, const char *name)
{
    xml_open(out, name);
    buffer_add_text(out, "<ID>" OWNER "</ID><DisplayName>" OWNER "</DisplayName>");
    xml_close(out, name);
}

s3_code fail_no_key(request *r, slice key)
{
    xml_key(&r->reply.details, key);
    return S3_NoSuchKey;
}

void reply_clear(reply *p)
{
    buffer_clear(&p->headers);
    buffer_clear(&p->body);
    stream_close(&p->stream);
    *p = (reply){200, p->headers, p->body, p->message, p->details, .length = 0};
}

void reply_report(const request *r)
{
    tw_error cause = r->error;
    if (cause.status != TW_OK) {
        error_name_object(&cause, r->name);
        error_prefix(&cause, "request %s", r->id);
        r->service->options.report(cause.message);
    }
}

void reply_error(request *r)
{
    const s3_error *e = &s3_errors[r->code];
    reply *p = &r->reply;
    /* With this code `length` is the object's size. */
    uint64_t size = p->length;
    lifetime marker = p->marker;
    reply_clear(p);
    if (marker.flags & LIFE_MARKER) {
        char id[VERSION_ID_BYTES];
        reply_header_word(r, "x-amz-delete-marker", "true");
        reply_header(r, "x-amz-version-id", version_id_format(&marker, id));
    }
    p->status = e->status;
    if (p->status >= 500) {
        reply_report(r);
    }
    reply_header_word(r, "Content-Type", "application/xml");
    buffer *out = &p->body;
    buffer_add_text(out, "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<Error>");
    xml_word(out, "Code", e->name);
    xml_text(out, "Message", p->message.size ? buffer_slice(&p->message) : slice_of(e->message));
    buffer_add(out, buffer_slice(&p->details));
    if (r->code == S3_InvalidRange) {
        xml_number(out, "ActualObjectSize", size);
        buffer_printf(reply_header_begin(r, slice_of("Content-Range")), "bytes */%llu",
                      (unsigned long long)size);
        reply_header_end(r);
    }
    xml_word(out, "RequestId", r->id);
    xml_close(out, "Error");
}

void reply_free(reply *p)
{
    stream_close(&p->stream);
    buffer_free(&p->headers);
    buffer_free(&p->body);
    buffer_free(&p->message);
    buffer_free(&p->details);
}
