#include "source/source.h"

#include "source/glob.h"
#include "source/supplied.h"

#include <inttypes.h>

extern const source_ops store_source, s3_source, hub_source, https_source, http_source,
    supplied_source, files_source;

/* An address that has none of their prefixes, and no protocol of the program's, is a path. */
static const source_ops *const sources[] = {&store_source, &s3_source, &hub_source, &https_source,
                                            &http_source};

const source_ops *source_of(const char *address)
{
    for (size_t i = 0; i < COUNT_OF(sources); i++) {
        if (strncasecmp(address, sources[i]->prefix, strlen(sources[i]->prefix)) == 0) {
            return sources[i];
        }
    }
    return supplied_find(address) ? &supplied_source : &files_source;
}

bool address_is_file_tree(const char *address)
{
    return source_of(address)->is_file_tree;
}

void source_context_close(source_context *c)
{
    tw_writer_close(c->writer);
    tw_store_close(c->store);
    buffer_free(&c->removals);
    *c = (source_context){0};
}

static tw_status check_named(const dataset *d, const dataset_request *request, tw_error *error)
{
    const char *unseen = d->named.size > 0 ? memchr(d->named.data, false, d->named.size) : NULL;
    if (!unseen || d->unfiltered) {
        return TW_OK;
    }
    bool has_slash = slice_ends_with(slice_of(request->address), slice_of("/"));
    return fail(error, TW_NOT_FOUND, "%s%s%s is missing", request->address, has_slash ? "" : "/",
                request->names[unseen - d->named.data]);
}

static tw_status list(dataset *d, const dataset_request *request, tw_error *error)
{
    const char *address = request->address;
    if (request->glob) {
        TRY(glob_compile(request->glob, &d->patterns, error));
    }
    for (size_t i = 0; i < request->name_count; i++) {
        buffer_add_byte(&d->named, false);
    }
    if (d->named.failed) {
        return fail_memory(error);
    }
    d->address_size = strlen(address);
    tw_status status = source_of(address)->open(d, request, error);
    if (status == TW_OK || (status == TW_NOT_FOUND && d->passed_over > 0)) {
        TRY(check_named(d, request, error));
    }
    if (status == TW_NOT_FOUND && d->count == 0 && d->passed_over > 0) {
        return fail(error, TW_NOT_FOUND, "%s: none of the %" PRIu64 " names here is a sample%s%s",
                    address, d->passed_over, request->glob ? " that matches " : "",
                    request->glob ? request->glob : "");
    }
    d->names_digest = mix64(d->names_digest + d->bytes - d->extra_bytes);
    return status;
}

/* `*empty` tells an address that names nothing from a listing that has failed midway. */
static tw_status open_address(const dataset_request *request, dataset **opened, bool *empty,
                              tw_error *error)
{
    *opened = NULL;
    dataset *d = dataset_new();
    if (!d) {
        return fail_memory(error);
    }
    tw_status status = list(d, request, error);
    *empty = status == TW_NOT_FOUND && d->count == 0;
    if (status != TW_OK) {
        dataset_close(d);
        return status;
    }
    *opened = d;
    return TW_OK;
}

/* Opens the folder before `rest`, and takes that as a glob or as a list of names. */
static tw_status open_split(const dataset_request *request, const char *rest, dataset **opened,
                            tw_error *error)
{
    const char *address = request->address;
    buffer folder = {0};
    buffer glob = {0};
    name_list list = {0};
    buffer_add(&folder,
               rest > address ? (slice){address, (size_t)(rest - address)} : slice_of("./"));
    dataset_request split = *request;
    split.address = buffer_text(&folder);
    tw_status status = TW_OK;
    if (glob_is_range(rest)) {
        status = source_blame(glob_expand(rest, &list, error), "", address, error);
        split.names = BUFFER_ITEMS(list.names, const char *);
        split.name_count = BUFFER_COUNT(list.names, const char *);
    } else {
        buffer_printf(&glob, "/%s", rest);
        split.glob = buffer_text(&glob);
    }
    if (status == TW_OK) {
        status = folder.failed || glob.failed ? fail_memory(error)
                                              : open_address(&split, opened, &(bool){0}, error);
    }
    buffer_free(&folder);
    buffer_free(&glob);
    name_list_free(&list);
    return status;
}

tw_status dataset_open(const dataset_request *request, dataset **opened, tw_error *error)
{
    bool empty = false;
    tw_status status = open_address(request, opened, &empty, error);
    const char *address = request->address;
    size_t plain = strcspn(address, GLOB_CHARACTERS);
    const char *slash = memrchr(address, '/', plain);
    const char *rest = slash ? slash + 1 : address;
    bool in_bucket_name = slash && slash > address + 1 && slash[-1] == '/' && slash[-2] == ':';
    if (!address[plain] || in_bucket_name || request->one_object || request->names ||
        source_of(address)->has_urls) {
        return status;
    }
    /* Somebody who may not list may still read each object of a range. */
    bool splits = glob_is_range(rest) ? empty || status == TW_DENIED : empty && !request->glob;
    return splits ? open_split(request, rest, opened, error) : status;
}
