#include "server/http/form.h"

#include "base/text.h"
#include "server/http/payload.h"

#include <ctype.h>
#include <stdlib.h>

#define BLANK_LINE "\r\n\r\n"

static const char *find(slice text, slice wanted)
{
    return text.size > 0 ? memmem(text.data, text.size, wanted.data, wanted.size) : NULL;
}

/* Takes the text before `separator` off `*rest`, and the separator too, if there is one. */
static bool cut_at(slice *rest, slice separator, slice *before)
{
    const char *at = find(*rest, separator);
    if (at) {
        *before = (slice){rest->data, (size_t)(at - rest->data)};
        *rest = slice_from(*rest, before->size + separator.size);
    }
    return at;
}

/* Of a header's value such as `form-data; name="file"`. Its data is NULL if there is none. */
static slice parameter_of(slice header, const char *wanted)
{
    for (text_cut(&header, ';'); header.size > 0;) {
        slice name = text_trim(text_cut(&header, '='));
        bool quoted = text_skip(&header, "\"");
        slice value = quoted ? text_cut(&header, '"') : text_trim(text_cut(&header, ';'));
        if (text_matches(name, wanted)) {
            return value;
        }
        if (quoted) {
            text_cut(&header, ';');
        }
    }
    return (slice){0};
}

static slice disposition_of(slice headers)
{
    while (headers.size > 0) {
        slice line = text_cut(&headers, '\r');
        text_skip(&line, "\n");
        if (text_matches(text_cut(&line, ':'), "content-disposition")) {
            return line;
        }
    }
    return slice_of("");
}

s3_code form_open(request *r, step_fn *admit)
{
    slice type = request_header(r, "content-type");
    slice boundary = parameter_of(type, "boundary");
    if (!text_matches(text_trim(text_cut(&type, ';')), "multipart/form-data")) {
        return refuse(r, S3_PreconditionFailed,
                      "Bucket POST must be of the enclosure-type multipart/form-data");
    }
    if (boundary.size == 0 || boundary.size + strlen("\r\n--") > FORM_DELIMITER_BYTES) {
        return S3_MalformedPOSTRequest;
    }
    if (r->payload.wire_size == SIZE_UNKNOWN) {
        return S3_MissingContentLength;
    }
    form *f = r->form = calloc(1, sizeof *f);
    if (!f) {
        return S3_SlowDown;
    }
    f->admit = admit;
    f->max_bytes = OBJECT_MAX_BYTES;
    buffer_printf(&f->delimiter, "\r\n--%.*s", SLICE_ARG(boundary));
    /* The first delimiter needs no line end of its own. */
    buffer_add_text(&f->head, "\r\n");
    return f->delimiter.failed ? S3_SlowDown : S3_OK;
}

static s3_code add_field(request *r, slice name, slice value)
{
    form *f = r->form;
    char *letters = f->head.data + (name.data - f->head.data);
    for (size_t i = 0; i < name.size; i++) {
        letters[i] = (char)tolower((uint8_t)letters[i]);
    }
    if (f->field_count == FORM_FIELDS_MAX) {
        return refuse(r, S3_InvalidArgument, "A form has at most %d fields", FORM_FIELDS_MAX);
    }
    if (field_find(f->fields, f->field_count, name).data) {
        return refuse(r, S3_InvalidArgument, "The form has two fields named %.*s", SLICE_ARG(name));
    }
    f->fields[f->field_count++] = (field){name, value};
    return S3_OK;
}

/* Sets `has_head` if the file's headers are all there. `*rest` is then what follows them. */
static s3_code parse_head(request *r, slice *rest)
{
    form *f = r->form;
    slice delimiter = buffer_slice(&f->delimiter);
    slice headers;
    slice value;
    *rest = buffer_slice(&f->head);
    f->field_count = 0;
    bool more = cut_at(rest, delimiter, &value);
    while (more && cut_at(rest, slice_of(BLANK_LINE), &headers)) {
        slice disposition = disposition_of(headers);
        slice name = parameter_of(disposition, "name");
        if (name.size == 0) {
            return S3_MalformedPOSTRequest;
        }
        if (text_matches(name, "file")) {
            f->file_name = parameter_of(disposition, "filename");
            f->has_head = true;
            return S3_OK;
        }
        more = cut_at(rest, delimiter, &value);
        if (more) {
            CHECK(add_field(r, name, value));
        }
    }
    return S3_OK;
}

static s3_code receive_head(request *r, slice *bytes)
{
    form *f = r->form;
    size_t size = MIN(bytes->size, FORM_HEAD_BYTES - f->head.size);
    size_t from = f->head.size - MIN(f->head.size, strlen(BLANK_LINE) - 1);
    buffer_append(&f->head, bytes->data, size);
    if (f->head.failed) {
        return S3_SlowDown;
    }
    /* Only a new blank line can complete the head, so a slow sender causes no more parsing. */
    slice rest = {0};
    if (find(slice_from(buffer_slice(&f->head), from), slice_of(BLANK_LINE))) {
        CHECK(parse_head(r, &rest));
    }
    if (!f->has_head) {
        *bytes = slice_from(*bytes, size);
        return f->head.size < FORM_HEAD_BYTES ? S3_OK : S3_MaxPostPreDataLengthExceededError;
    }
    *bytes = slice_from(*bytes, size - rest.size);
    f->head.size -= rest.size;
    uint64_t after_head = r->payload.wire_size - (f->head.size - strlen("\r\n"));
    f->least_file_bytes = after_head - MIN(after_head, FORM_TAIL_BYTES);
    return request_then(r, ON_LOOP, f->admit);
}

static s3_code fail_after_file(request *r)
{
    return refuse(r, S3_InvalidArgument,
                  "POST requires exactly one file upload per request, and at most %d bytes after "
                  "it.",
                  (int)FORM_TAIL_BYTES - 1);
}

/* False if the bytes hold a delimiter, or complete one. Their end is kept for the next call. */
static bool is_all_file(form *f, slice bytes)
{
    slice delimiter = buffer_slice(&f->delimiter);
    buffer_append(&f->tail, bytes.data, MIN(bytes.size, delimiter.size));
    if (f->tail.failed || find(buffer_slice(&f->tail), delimiter) || find(bytes, delimiter)) {
        return false;
    }
    slice last = bytes.size > delimiter.size ? bytes : buffer_slice(&f->tail);
    f->seam_bytes = f->tail.size = MIN(last.size, delimiter.size);
    memmove(f->tail.data, last.data + last.size - f->seam_bytes, f->seam_bytes);
    return true;
}

s3_code form_receive(request *r, slice *bytes)
{
    form *f = r->form;
    if (!f->has_head) {
        return receive_head(r, bytes);
    }
    if (f->passed_bytes == f->least_file_bytes) {
        buffer_add(&f->tail, *bytes);
        *bytes = slice_from(*bytes, bytes->size);
        return f->tail.failed ? S3_SlowDown : S3_OK;
    }
    slice rest = {bytes->data, MIN(bytes->size, f->least_file_bytes - f->passed_bytes)};
    CHECK(payload_receive(r, &rest));
    slice taken = {bytes->data, (size_t)(rest.data - bytes->data)};
    f->passed_bytes += taken.size;
    *bytes = slice_from(*bytes, taken.size);
    return is_all_file(f, taken) ? S3_OK : fail_after_file(r);
}

/* Fields that follow the file, such as a submit button's, are ignored. A second file is not. */
static s3_code check_end(request *r, slice rest)
{
    slice headers;
    while (!text_skip(&rest, "--")) {
        if (!cut_at(&rest, slice_of(BLANK_LINE), &headers) ||
            !cut_at(&rest, buffer_slice(&r->form->delimiter), &(slice){0})) {
            return S3_MalformedPOSTRequest;
        }
        if (text_matches(parameter_of(disposition_of(headers), "name"), "file")) {
            return fail_after_file(r);
        }
    }
    return S3_OK;
}

s3_code form_finish(request *r)
{
    form *f = r->form;
    slice rest = buffer_slice(&f->tail);
    slice file;
    if (!f->has_head) {
        return refuse(r, S3_InvalidArgument,
                      "POST requires exactly one file upload per request, in a field named file.");
    }
    if (!cut_at(&rest, buffer_slice(&f->delimiter), &file)) {
        return S3_MalformedPOSTRequest;
    }
    if (file.size < f->seam_bytes) {
        return fail_after_file(r);
    }
    CHECK(check_end(r, rest));
    CHECK(payload_extend(r, slice_from(file, f->seam_bytes)));
    if (r->payload.size < f->min_bytes) {
        return S3_EntityTooSmall;
    }
    return r->payload.size > f->max_bytes ? S3_EntityTooLarge : S3_OK;
}

void form_close(form *f)
{
    if (f) {
        buffer_free(&f->key);
        buffer_free(&f->tags);
        buffer_free(&f->delimiter);
        buffer_free(&f->head);
        buffer_free(&f->tail);
        free(f);
    }
}
