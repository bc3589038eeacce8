#include "feed/formats/manifests.h"

#include "base/io.h"
#include "base/text.h"
#include "feed/formats/repair.h"
#include "feed/formats/selection.h"
#include "feed/formats/selection_manifest.h"
#include "source/glob.h"
#include "source/job_listing.h"
#include "source/source.h"

typedef struct search {
    samples *samples;
    const samples_request *request;
    const name_filter *filter;
    bool has_stamps;
    uint64_t digest;
    uint64_t cache_key;
    manifest_cache cache;
    tw_error unkept; /* why no manifest could be made, or a status of TW_OK */
} search;

static tw_status list(const search *x, bool *is_large, bool for_manifest, tw_error *error)
{
    samples_request request = *x->request;
    request.is_large = is_large;
    request.for_manifest = for_manifest;
    return selection_make(x->samples, &request, x->filter, error);
}

/* Replaces the samples with those of a local manifest, or with `fd` < 0, of the saved one. It takes
 * over `fd`. With `whole`, it checks all pages. */
static tw_status take(const search *x, int fd, bool whole, tw_error *error)
{
    const tw_loader_options *options = x->request->options;
    samples found = {.stop = x->samples->stop};
    paged *pages = NULL;
    tw_status status = repairer_open(x->request, x->filter, x->cache_key, &pages, error);
    if (status != TW_OK) {
        io_close(&fd);
    } else if (fd >= 0) {
        status = manifest_open(&pages->manifest, fd, error);
    } else {
        status =
            saved_manifest_open(&repairer_of(pages)->saved, options->manifest, x->request->store,
                                options->cache_dir, &pages->manifest, error);
    }
    if (status == TW_OK) {
        status = selection_read(&found, x->request, x->digest, pages, error);
    }
    if (status == TW_OK && whole) {
        status = paged_need(pages, 0, pages->manifest.header.body_bytes, error);
    }
    if (status == TW_OK) {
        repairer_of(pages)->may_list = true;
        samples_close(x->samples);
        *x->samples = found;
    } else {
        samples_close(&found);
    }
    paged_release(pages);
    return status;
}

static tw_status take_kept(const search *x, bool whole, tw_error *error)
{
    int fd = manifest_cache_find(&x->cache, false);
    return fd >= 0 ? take(x, fd, whole, error) : TW_NOT_FOUND;
}

/* Lists the samples, and leaves a manifest of them in `*fd`, or else the reason in `unkept`. */
static tw_status build(search *x, int *fd, tw_error *error)
{
    TRY(list(x, NULL, true, error));
    const dataset *d = x->samples->dataset;
    if (d->stamp == 0) {
        error_set(&x->unkept, TW_CHANGED, "%s",
                  d->unfiltered ? "the address names one object"
                                : "the objects are changing, or only Tensorwell 0.1.0 has written "
                                  "to their bucket");
    } else if (manifest_cache_new_file(&x->cache, fd, &x->unkept) != TW_OK ||
               selection_write(x->samples, x->digest, *fd, &x->unkept) != TW_OK) {
        io_close(fd);
    }
    return TW_OK;
}

/* The listing's memory is given back, unless the dataset has changed again already. */
static tw_status keep_and_take(const search *x, int fd, tw_error *error)
{
    tw_status status = TW_OK;
    if (manifest_cache_keep(&x->cache, fd)) {
        io_close(&fd);
        status = take_kept(x, false, error);
    } else {
        status = take(x, fd, false, error);
    }
    return saved_manifest_is_lost(status) ? TW_OK : status;
}

static void note(const search *x, note_kind kind, const char *example)
{
    note_add(&x->samples->notes.of[kind], 1, slice_of(example));
}

/* ---- Without an address ---- */

static tw_status open_shared(search *x, tw_error *error)
{
    const tw_loader_options *options = x->request->options;
    TRY(manifest_cache_lock(&x->cache, error));
    if (x->has_stamps || job_listing_join(&x->cache, options->rank, options->world_size)) {
        tw_status status = take_kept(x, false, error);
        if (!saved_manifest_is_lost(status)) {
            return status;
        }
    }
    /* The builder has failed, or the dataset keeps changing. Ranks must not list one by one. */
    if (x->cache.has_waited) {
        manifest_cache_unlock(&x->cache);
        return list(x, NULL, false, error);
    }
    int fd = -1;
    manifest_cache_remove(&x->cache);
    TRY(build(x, &fd, error));
    if (fd < 0) {
        if (x->unkept.status != TW_CHANGED) {
            note(x, NOTE_NO_MANIFEST, x->unkept.message);
        }
        return TW_OK;
    }
    if (!x->has_stamps) {
        job_listing_begin(&x->cache, options->rank, options->world_size);
    }
    return keep_and_take(x, fd, error);
}

static tw_status open_unasked(search *x, tw_error *error)
{
    if (x->cache.folder_fd < 0) {
        return list(x, NULL, false, error);
    }
    if (x->has_stamps) {
        tw_status status = take_kept(x, false, error);
        if (!saved_manifest_is_lost(status)) {
            return status;
        }
        bool is_stale = status != TW_NOT_FOUND;
        bool is_large = false;
        status = list(x, &is_large, false, error);
        if (!is_large && is_stale) {
            manifest_cache_remove(&x->cache);
        }
        if (!is_large) {
            return status;
        }
    }
    return open_shared(x, error);
}

/* ---- With an address ---- */

static tw_status save(const search *x, const manifest *m, tw_error *error)
{
    tw_status status =
        saved_manifest_write(m, x->request->options->manifest, x->request->store, error);
    return source_blame(status, "cannot save the manifest of ", x->request->address, error);
}

static tw_status build_and_save(search *x, tw_error *error)
{
    tw_status status = x->has_stamps ? take_kept(x, true, error) : TW_NOT_FOUND;
    if (!saved_manifest_is_lost(status)) {
        return status == TW_OK ? save(x, &x->samples->dataset->pages->manifest, error) : status;
    }
    int fd = -1;
    TRY(build(x, &fd, error));
    if (fd < 0) {
        note(x, NOTE_NO_MANIFEST, x->unkept.message);
        return TW_OK;
    }
    manifest built;
    status = manifest_open(&built, fd, error);
    if (status == TW_OK) {
        status = save(x, &built, error);
    }
    fd = status == TW_OK ? fcntl(fd, F_DUPFD_CLOEXEC, 0) : -1;
    manifest_close(&built);
    if (fd < 0) {
        return status;
    }
    /* A server's listing is kept on the host only for one job. */
    status = x->has_stamps ? keep_and_take(x, fd, error) : take(x, fd, false, error);
    return saved_manifest_is_lost(status) ? TW_OK : status;
}

static tw_status open_saved(search *x, tw_error *error)
{
    tw_status status = take(x, -1, false, error);
    if (saved_manifest_is_lost(status)) {
        TRY(manifest_cache_lock(&x->cache, error));
        status = take(x, -1, false, error);
    }
    if (!saved_manifest_is_lost(status)) {
        return status;
    }
    TRY(build_and_save(x, error));
    if (status != TW_NOT_FOUND && x->unkept.status == TW_OK) {
        note(x, status == TW_CORRUPT ? NOTE_DAMAGED_MANIFEST : NOTE_OLD_MANIFEST,
             x->request->options->manifest);
    }
    return TW_OK;
}

static tw_status check_address(const samples_request *request, tw_error *error)
{
    const char *saved = request->options->manifest;
    if (!source_of(request->address)->reopen) {
        return fail(error, TW_INVALID,
                    "%s: only a tw:// or s3:// dataset has a manifest of its own; for others, give "
                    "the manifest to tw.scan",
                    request->address);
    }
    if (!saved[0] || slice_ends_with(slice_of(saved), slice_of("/")) ||
        source_of(saved)->calls_program) {
        return fail(error, TW_INVALID,
                    "the manifest is \"%s\"; expected a file's path, or an object's tw://, s3:// "
                    "or https:// address",
                    saved);
    }
    slice folder = slice_of(request->address);
    folder.size = strcspn(folder.data, GLOB_CHARACTERS);
    while (request->address[folder.size] && folder.data[folder.size - 1] != '/') {
        folder.size--;
    }
    folder.size -= slice_ends_with(folder, slice_of("/"));
    if (slice_starts_with(slice_of(saved), folder) && saved[folder.size] == '/') {
        return fail(error, TW_INVALID,
                    "the manifest %s would be a part of the dataset; save it outside %.*s/", saved,
                    SLICE_ARG(folder));
    }
    return TW_OK;
}

tw_status selection_find(samples *s, const samples_request *request, const name_filter *filter,
                         tw_error *error)
{
    const tw_loader_options *options = request->options;
    const source_ops *source = source_of(request->address);
    if (options->manifest) {
        TRY(check_address(request, error));
    }
    if (!source->reopen || request->listing.size > 0 ||
        (!source->has_stamps && !options->manifest && options->world_size <= 1)) {
        return selection_make(s, request, filter, error);
    }
    search x = {s, request, filter, source->has_stamps, selection_digest(request, filter)};
    const char *store = request->store ? request->store : text_variable("TENSORWELL_STORE");
    x.cache_key = text_digest(x.digest, slice_of(store && x.has_stamps ? store : "")) | 1;
    manifest_cache_open(&x.cache, options->cache_dir, x.cache_key);
    tw_status status = options->manifest ? open_saved(&x, error) : open_unasked(&x, error);
    manifest_cache_close(&x.cache);
    return status;
}
