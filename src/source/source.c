#include "source/source.h"

#include "source/glob.h"

#include <inttypes.h>

extern const source_ops store_source, s3_source, files_source;

/* An address that has none of their prefixes is a path. */
static const source_ops *const sources[] = {&store_source, &s3_source};

const source_ops *source_of(const char *address)
{
    for (size_t i = 0; i < COUNT_OF(sources); i++) {
        if (strncasecmp(address, sources[i]->prefix, strlen(sources[i]->prefix)) == 0) {
            return sources[i];
        }
    }
    return &files_source;
}

void source_context_close(source_context *c)
{
    tw_writer_close(c->writer);
    tw_store_close(c->store);
    *c = (source_context){0};
}

static tw_status list(dataset *d, const dataset_request *request, tw_error *error)
{
    const char *address = request->address;
    if (request->glob) {
        TRY(glob_compile(request->glob, &d->patterns, error));
    }
    tw_status status = source_of(address)->open(d, request, error);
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

tw_status dataset_open(const dataset_request *request, dataset **opened, tw_error *error)
{
    bool empty = false;
    tw_status status = open_address(request, opened, &empty, error);
    const char *address = request->address;
    size_t plain = strcspn(address, GLOB_CHARACTERS);
    const char *slash = memrchr(address, '/', plain);
    bool in_bucket_name = slash && slash > address + 1 && slash[-1] == '/' && slash[-2] == ':';
    if (!empty || !address[plain] || in_bucket_name || request->one_object || request->glob) {
        return status;
    }
    buffer folder = {0};
    buffer glob = {0};
    buffer_add(&folder, slash ? (slice){address, (size_t)(slash + 1 - address)} : slice_of("./"));
    buffer_printf(&glob, "/%s", slash ? slash + 1 : address);
    dataset_request split = *request;
    split.address = buffer_text(&folder);
    split.glob = buffer_text(&glob);
    status = folder.failed || glob.failed ? fail_memory(error)
                                          : open_address(&split, opened, &empty, error);
    buffer_free(&folder);
    buffer_free(&glob);
    return status;
}
