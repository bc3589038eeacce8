#include "copy/s3_metadata.h"

#include "base/text.h"
#include "s3/protocol/xml.h"
#include "store/format/metadata.h"

#include <ctype.h>
#include <stdlib.h>

static void add_lower(buffer *out, slice text)
{
    for (size_t i = 0; i < text.size; i++) {
        buffer_add_byte(out, (char)tolower((uint8_t)text.data[i]));
    }
}

void metadata_of_reply(const s3_call *c, buffer *metadata, bool *has_tags)
{
    buffer name = {0};
    for (slice rest = buffer_slice(&c->reply_fields); rest.size > 0;) {
        slice value = text_cut(&rest, '\0');
        buffer_clear(&name);
        add_lower(&name, text_cut(&value, ':'));
        slice lower = slice_of(buffer_text(&name));
        const char *standard = metadata_standard_header(lower);
        value = text_trim(value);
        if (standard && value.size > 0) {
            metadata_add(metadata, ENTRY_HEADER, slice_of(standard), value);
        } else if (slice_starts_with(lower, slice_of(USER_HEADER_PREFIX)) &&
                   !slice_is(lower, UPLOAD_MARK_HEADER)) {
            metadata_add(metadata, ENTRY_HEADER, lower, value);
        }
        *has_tags |= slice_is(lower, "x-amz-tagging-count") && !slice_is(value, "0");
        metadata->failed |= name.failed;
    }
    buffer_free(&name);
}

/* Each tag's name and value, as buffer_put_slice has them. */
typedef struct tag_parser {
    buffer name;
    buffer value;
    buffer all;
    size_t count;
} tag_parser;

static bool take_tag(void *context, slice path, slice text)
{
    tag_parser *p = context;
    if (slice_is(path, "TagSet/Tag")) {
        buffer_put_slice(&p->all, buffer_slice(&p->name));
        buffer_put_slice(&p->all, buffer_slice(&p->value));
        buffer_clear(&p->value);
        p->count++;
    } else if (slice_is(path, "TagSet/Tag/Key")) {
        buffer_set(&p->name, text);
    } else if (slice_is(path, "TagSet/Tag/Value")) {
        buffer_set(&p->value, text);
    }
    return p->count <= BUCKET_TAGS_MAX && !p->all.failed && !p->name.failed && !p->value.failed;
}

bool metadata_of_tagging(slice document, buffer *metadata)
{
    tag_parser p = {0};
    bool sound = xml_parse(document, "Tagging", take_tag, &p);
    if (sound) {
        metadata_add_tags(metadata, buffer_slice(&p.all));
    }
    buffer_free(&p.name);
    buffer_free(&p.value);
    buffer_free(&p.all);
    return sound;
}

bool metadata_has_user_headers(slice metadata)
{
    field header;
    for (size_t at = 0; metadata_next(metadata, ENTRY_HEADER, &at, &header);) {
        if (slice_starts_with(header.name, slice_of(USER_HEADER_PREFIX))) {
            return true;
        }
    }
    return false;
}

tw_status metadata_as_headers(slice metadata, buffer *lines, tw_error *error)
{
    size_t count = 0;
    field f;
    for (size_t at = 0; metadata_next(metadata, ENTRY_HEADER, &at, &f);) {
        if (++count >= MORE_HEADERS_MAX || !is_header_value(f.value)) {
            return fail(error, TW_INVALID,
                        "it has %d headers or more, or one with a control character",
                        MORE_HEADERS_MAX);
        }
        add_lower(lines, f.name);
        buffer_printf(lines, ":%.*s%c", SLICE_ARG(f.value), 0);
    }
    count = 0;
    for (size_t at = 0; metadata_next(metadata, ENTRY_TAG, &at, &f);) {
        buffer_add_text(lines, count++ ? "&" : "x-amz-tagging:");
        uri_encode(lines, f.name, false);
        buffer_add_byte(lines, '=');
        uri_encode(lines, f.value, false);
    }
    buffer_append(lines, "", count > 0);
    return lines->failed ? fail_memory(error) : TW_OK;
}
