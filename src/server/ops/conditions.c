#include "server/ops/conditions.h"

#include "base/clock.h"
#include "base/text.h"
#include "server/http/reply.h"
#include "store/format/etag.h"

#include <stdio.h>

bool etag_is_listed(slice list, const etag *tag)
{
    char text[ETAG_TEXT_BYTES];
    etag_format(tag, text);
    while (list.size > 0) {
        slice item = text_trim(text_cut(&list, ','));
        text_skip(&item, "W/");
        if (text_skip(&item, "\"")) {
            item = text_cut(&item, '"');
        }
        if (slice_is(item, "*") || text_matches(item, text)) {
            return true;
        }
    }
    return false;
}

static s3_code fail_condition(request *r, const char *prefix, const char *name)
{
    buffer_printf(&r->reply.details, "<Condition>%s%s</Condition>", prefix, name);
    return S3_PreconditionFailed;
}

s3_code check_read_conditions(request *r, const char *prefix, const object *o, bool *unchanged)
{
    slice match = {0};
    slice none_match = {0};
    slice modified = {0};
    slice unmodified = {0};
    for (const field *f = r->headers; f < r->headers + r->header_count; f++) {
        slice name = f->name;
        if (text_skip(&name, prefix) && text_skip(&name, "if-")) {
            match = slice_is(name, "match") ? f->value : match;
            none_match = slice_is(name, "none-match") ? f->value : none_match;
            modified = slice_is(name, "modified-since") ? f->value : modified;
            unmodified = slice_is(name, "unmodified-since") ? f->value : unmodified;
        }
    }
    /* As RFC 9110 orders them: an ETag overrules a time, and a malformed time counts for nothing.
     */
    int64_t written = o->facts.modified_ns / NS_PER_S;
    int64_t since = 0;
    if (match.data && !etag_is_listed(match, &o->facts.etag)) {
        return fail_condition(r, prefix, "If-Match");
    }
    if (!match.data && time_decode_http(unmodified, &since) && written > since) {
        return fail_condition(r, prefix, "If-Unmodified-Since");
    }
    *unchanged = none_match.data ? etag_is_listed(none_match, &o->facts.etag)
                                 : time_decode_http(modified, &since) && written <= since;
    return S3_OK;
}

s3_code check_write_conditions(request *r, const object *old)
{
    slice match = request_header(r, "if-match");
    slice none_match = request_header(r, "if-none-match");
    if (!old) {
        return match.data ? fail_no_key(r, r->name.key) : S3_OK;
    }
    if (none_match.data && etag_is_listed(none_match, &old->facts.etag)) {
        return fail_condition(r, "", "If-None-Match");
    }
    return check_read_conditions(r, "", old, &(bool){false});
}

s3_code judge_delete(const delete_conditions *wanted, const object *old)
{
    uint64_t size = 0;
    int64_t modified = 0;
    if ((wanted->size.data && !text_number(wanted->size, &size)) ||
        (wanted->modified.data && !time_decode_http(wanted->modified, &modified))) {
        return S3_InvalidArgument;
    }
    if (!old) {
        return wanted->etag.data ? S3_NoSuchKey : S3_OK;
    }
    bool holds = (!wanted->etag.data || etag_is_listed(wanted->etag, &old->facts.etag)) &&
                 (!wanted->size.data || size == old->size) &&
                 (!wanted->modified.data || modified == old->facts.modified_ns / NS_PER_S);
    return holds ? S3_OK : S3_PreconditionFailed;
}
