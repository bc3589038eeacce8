#include "server/ops/listing.h"

#include "server/http/reply.h"

/* More than a page of the longest keys takes, unless they are all escapes. */
#define PAGE_MAX_BYTES (2 * MIB)

s3_code listing_begin(request *r, const char *limit, listing *l)
{
    slice encoding = request_parameter(r, "encoding-type");
    *l = (listing){
        .prefix = request_parameter(r, "prefix"),
        .delimiter = request_parameter(r, "delimiter"),
        .asked = PAGE_MAX_ENTRIES,
        .most_bytes = request_allowance(r, PAGE_MAX_BYTES),
        .encodes = encoding.size > 0,
    };
    l->prefix = l->prefix.data ? l->prefix : slice_of("");
    if (l->encodes && !slice_is(encoding, "url")) {
        return refuse(r, S3_InvalidArgument, "Invalid Encoding Method specified in Request");
    }
    CHECK(request_number(r, request_parameter(r, limit), limit, &l->asked));
    l->asked = MIN(l->asked, INT32_MAX);
    l->most = MIN(l->asked, PAGE_MAX_ENTRIES);
    return S3_OK;
}

void listing_name(const listing *l, buffer *out, const char *element, slice key)
{
    xml_open(out, element);
    if (l->encodes) {
        uri_encode(out, key, true);
    } else {
        xml_escape(out, key);
    }
    xml_close(out, element);
}

slice listing_group(const listing *l, slice key)
{
    if (l->delimiter.size == 0 || key.size == 0 || !slice_starts_with(key, l->prefix)) {
        return (slice){0};
    }
    slice rest = slice_from(key, l->prefix.size);
    const char *found = memmem(rest.data, rest.size, l->delimiter.data, l->delimiter.size);
    return (slice){key.data, found ? (size_t)(found - key.data) + l->delimiter.size : 0};
}

void listing_add_group(const listing *l, buffer *out, slice group)
{
    xml_open(out, "CommonPrefixes");
    listing_name(l, out, "Prefix", group);
    xml_close(out, "CommonPrefixes");
}

void listing_describe(const listing *l, buffer *out, const char *limit_element)
{
    listing_name(l, out, "Prefix", l->prefix);
    if (l->delimiter.size > 0) {
        listing_name(l, out, "Delimiter", l->delimiter);
    }
    xml_number(out, limit_element, l->asked);
    if (l->encodes) {
        xml_word(out, "EncodingType", "url");
    }
}
