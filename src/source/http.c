/* Files on a web server as a source. There is no listing, so an address names one file, or several
 * by braces. A key is a URL's path as it was typed, and the query goes with every key. */
#include "base/text.h"
#include "s3/client/web.h"
#include "source/glob.h"
#include "source/http_copies.h"
#include "source/remote.h"

#include <stdlib.h>

typedef struct web_server {
    web_site site;
    file_copies *copies;
} web_server;

typedef struct url_parts {
    slice origin;
    slice path;  /* after the first '/' */
    slice query; /* with its '?' */
} url_parts;

static url_parts split_url(const char *address)
{
    slice url = {address, strcspn(address, "#")};
    url_parts u = {web_origin(url)};
    slice rest = slice_from(url, u.origin.size);
    text_skip(&rest, "/");
    u.path = (slice){rest.data, strcspn(rest.data, "?#")};
    u.query = slice_from(rest, u.path.size);
    return u;
}

static tw_status fail_unlisted(const char *address, tw_error *error)
{
    buffer shown = {0};
    web_add_shown(&shown, slice_of(address));
    error_set(error, TW_INVALID,
              "%s: a web server cannot be listed; name one file, or several as in "
              "part-{000..127}.tar or {train,test}.jsonl",
              buffer_text(&shown));
    buffer_free(&shown);
    return TW_INVALID;
}

static tw_status open_server(remote_place *p, const dataset_request *request, tw_error *error)
{
    web_server *server = p->state = calloc(1, sizeof *server);
    if (!server) {
        return fail_memory(error);
    }
    url_parts u = split_url(request->address);
    web_site *site = &server->site;
    TRY(web_open(site, u.origin, error));
    buffer_printf(&site->base, "%.*s/", SLICE_ARG(u.origin));
    buffer_add(&site->query, u.query);
    p->client = site->client;
    p->key = u.path;
    web_add_shown(&p->label, buffer_slice(&site->base));
    buffer_printf(&p->identity, "%.*s%.*s%c", SLICE_ARG(u.origin), SLICE_ARG(u.query), 0);
    return site->base.failed || site->query.failed ? fail_memory(error) : TW_OK;
}

static void close_server(remote_place *p)
{
    web_server *server = p->state;
    if (server) {
        file_copies_close(server->copies);
        web_close(&server->site);
        free(server);
    }
}

static tw_status fetch(const remote_access *a, s3_fetch *f, tw_error *error)
{
    web_server *server = a->place->state;
    return server->site.ignores_ranges ? file_copies_fetch(server->copies, a, f, error)
                                       : s3_fetch_all(a->session, f, error);
}

static const remote_kind http_kind = {
    .name = "http",
    .open = open_server,
    .close = close_server,
    .find = remote_find_by_session,
    .fetch = fetch,
};

static tw_status open_files(dataset *d, const dataset_request *request, tw_error *error)
{
    TRY(remote_open(&http_kind, d, request, error));
    web_server *server = remote_place_of(d)->state;
    return file_copies_open(d, &server->copies, error);
}

/* Opens the folder before the first brace, with the names that the rest stands for. */
static tw_status open_braces(dataset *d, const dataset_request *request, url_parts u,
                             const char *brace, tw_error *error)
{
    const char *rest =
        (const char *)memrchr(u.origin.data, '/', (size_t)(brace - u.origin.data)) + 1;
    buffer folder = {0};
    buffer pattern = {0};
    buffer_printf(&folder, "%.*s%.*s", (int)(rest - u.origin.data), u.origin.data,
                  SLICE_ARG(u.query));
    buffer_append(&pattern, rest, (size_t)(u.query.data - rest));
    name_list list = {0};
    tw_status status = glob_expand(buffer_text(&pattern), &list, error);
    dataset_request split = *request;
    split.address = buffer_text(&folder);
    split.names = BUFFER_ITEMS(list.names, const char *);
    split.name_count = BUFFER_COUNT(list.names, const char *);
    if (status == TW_OK) {
        status =
            folder.failed || pattern.failed ? fail_memory(error) : open_files(d, &split, error);
    }
    name_list_free(&list);
    buffer_free(&pattern);
    buffer_free(&folder);
    return status;
}

static tw_status open_dataset(dataset *d, const dataset_request *request, tw_error *error)
{
    url_parts u = split_url(request->address);
    bool has_host = !slice_ends_with(u.origin, slice_of("://"));
    if (!has_host || memchr(u.origin.data, '{', u.origin.size) ||
        memmem(u.query.data, u.query.size, "={", 2)) {
        return fail(error, TW_INVALID,
                    "expected an address like https://host/path, with braces only in its path");
    }
    if (request->names) {
        return open_files(d, request, error);
    }
    if (u.path.size == 0 || slice_ends_with(u.path, slice_of("/")) ||
        memchr(u.path.data, '*', u.path.size)) {
        return fail_unlisted(request->address, error);
    }
    const char *brace = request->one_object ? NULL : memchr(u.path.data, '{', u.path.size);
    return brace ? open_braces(d, request, u, brace, error) : open_files(d, request, error);
}

static tw_status list(source_context *c, const char *address, source_listing *l, tw_error *error)
{
    return fail_unlisted(address, error);
}

#define WEB_OPS                                                                                    \
    .is_remote = true, .has_urls = true, .open = open_dataset, .list = list,                       \
    .write = source_refuse_write, .remove = source_refuse_remove

const source_ops https_source = {.prefix = "https://", WEB_OPS};
const source_ops http_source = {.prefix = "http://", WEB_OPS};
