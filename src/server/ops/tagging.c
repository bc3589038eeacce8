#include "server/ops/tagging.h"

#include "base/text.h"
#include "server/http/reply.h"
#include "server/ops/rows.h"

typedef struct tag_list {
    buffer text; /* each name and value, as buffer_put_slice has them */
    size_t count;
    buffer name; /* of the tag that is being parsed */
    buffer value;
} tag_list;

static void end_tag(tag_list *list)
{
    /* One more than any limit is enough to refuse them. */
    if (list->count <= BUCKET_TAGS_MAX) {
        buffer_put_slice(&list->text, buffer_slice(&list->name));
        buffer_put_slice(&list->text, buffer_slice(&list->value));
        list->count++;
    }
    list->text.failed |= list->name.failed || list->value.failed;
    buffer_clear(&list->name);
    buffer_clear(&list->value);
}

/* Adds them to `r->metadata`, by name. */
static s3_code add_tags(request *r, const tag_list *list)
{
    metadata_add_tags(&r->metadata, buffer_slice(&list->text));
    tw_error why;
    size_t most = r->name.key.size ? OBJECT_TAGS_MAX : BUCKET_TAGS_MAX;
    if (metadata_check_tags(buffer_slice(&r->metadata), most, &why) != TW_OK) {
        return refuse(r, S3_InvalidTag, "%s", why.message);
    }
    return S3_OK;
}

static s3_code finish_list(request *r, tag_list *list, s3_code code)
{
    code = code != S3_OK ? code : list->text.failed ? S3_SlowDown : add_tags(r, list);
    buffer_free(&list->text);
    buffer_free(&list->name);
    buffer_free(&list->value);
    return code;
}

static void add_decoded(buffer *out, slice text)
{
    if (buffer_reserve(out, text.size)) {
        out->size = uri_decode(text, true, out->data).size;
    }
}

s3_code metadata_take_tags(request *r)
{
    tag_list list = {0};
    for (slice rest = request_header(r, "x-amz-tagging"); rest.size > 0;) {
        slice pair = text_cut(&rest, '&');
        add_decoded(&list.name, text_cut(&pair, '='));
        add_decoded(&list.value, pair);
        end_tag(&list);
    }
    return finish_list(r, &list, S3_OK);
}

static bool take_element(void *context, slice path, slice text)
{
    tag_list *list = context;
    if (slice_is(path, "TagSet/Tag")) {
        end_tag(list);
        return true;
    }
    buffer *target = slice_is(path, "TagSet/Tag/Key")     ? &list->name
                     : slice_is(path, "TagSet/Tag/Value") ? &list->value
                                                          : NULL;
    if (target) {
        buffer_clear(target);
        buffer_add(target, text);
    }
    return target || slice_is(path, "TagSet");
}

static s3_code replace_tags(request *r)
{
    r->reply.status = r->name.key.size > 0 && slice_is(r->method, "PUT") ? 200 : 204;
    return replace_entries(r, ENTRIES(ENTRY_TAG));
}

s3_code put_tagging(request *r)
{
    tag_list list = {0};
    bool sound = xml_parse(buffer_slice(&r->payload.data), "Tagging", take_element, &list);
    CHECK(finish_list(r, &list, sound ? S3_OK : S3_MalformedXML));
    return commit_one(r, replace_tags);
}

s3_code delete_tagging(request *r)
{
    return commit_one(r, replace_tags);
}

s3_code get_tagging(request *r)
{
    slice metadata;
    CHECK(find_metadata(r, &metadata));
    if (r->name.key.size == 0 && !metadata_value(metadata, ENTRY_TAG).data) {
        return S3_NoSuchTagSet;
    }
    buffer *out = reply_document(r, "Tagging");
    xml_open(out, "TagSet");
    field tag;
    for (size_t at = 0; metadata_next(metadata, ENTRY_TAG, &at, &tag);) {
        xml_open(out, "Tag");
        xml_text(out, "Key", tag.name);
        xml_text(out, "Value", tag.value);
        xml_close(out, "Tag");
    }
    xml_close(out, "TagSet");
    xml_close(out, "Tagging");
    return S3_OK;
}
