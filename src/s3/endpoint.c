#include "s3/endpoint.h"

#include "s3/http.h"

#include <ctype.h>
#include <strings.h>

tw_status endpoint_parse(const char *url, endpoint *e, tw_error *error)
{
    if (strpbrk(url, "@?# ") || !http_is_printable(slice_of(url))) {
        return fail(error, TW_INVALID, "the endpoint's URL must have no user, query or space");
    }
    bool secure = strncasecmp(url, "https://", 8) == 0;
    e->scheme = secure ? "https://" : "http://";
    size_t skip = strlen(e->scheme);
    if (strncasecmp(url, e->scheme, skip) != 0 || strcspn(url + skip, "/") == 0) {
        return fail(error, TW_INVALID,
                    "the endpoint is \"%s\"; expected a URL like https://host or http://host:9000",
                    url);
    }
    e->host = (slice){url + skip, strcspn(url + skip, "/")};
    e->path = slice_of(e->host.data + e->host.size);
    while (slice_ends_with(e->path, slice_of("/"))) {
        e->path.size--;
    }
    slice own_port = slice_of(secure ? ":443" : ":80");
    e->host.size -= slice_ends_with(e->host, own_port) ? own_port.size : 0;
    return TW_OK;
}

bool region_is_valid(slice name)
{
    for (size_t i = 0; i < name.size; i++) {
        if (!isalnum((uint8_t)name.data[i]) && name.data[i] != '-' && name.data[i] != '_') {
            return false;
        }
    }
    return name.size > 0 && name.size < REGION_BYTES;
}
