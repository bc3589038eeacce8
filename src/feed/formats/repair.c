#include "feed/formats/repair.h"

#include "base/interrupt.h"
#include "base/io.h"
#include "base/warning.h"
#include "feed/formats/selection.h"
#include "feed/formats/selection_manifest.h"
#include "source/manifest_cache.h"

#include <stdlib.h>

static tw_status fail_changed(const repairer *r, tw_error *error)
{
    const char *saved = r->options.manifest;
    return fail(error, TW_CHANGED,
                "%s: its manifest is damaged, and cannot be built again because the dataset has "
                "changed; %s%s%sopen the dataset again",
                r->request.address, saved ? "remove " : "", saved ? saved : "",
                saved ? ", and " : "");
}

static tw_status build(const repairer *r, const manifest_cache *cache, manifest *built,
                       tw_error *error)
{
    samples s = {.stop = interrupter_of_thread()};
    int fd = -1;
    tw_status status = selection_make(&s, &r->request, &r->filter, error);
    if (status == TW_NOT_FOUND || (status == TW_OK && s.dataset->stamp == 0)) {
        status = fail_changed(r, error);
    }
    if (status == TW_OK) {
        status = manifest_cache_new_file(cache, &fd, error);
    }
    if (status == TW_OK) {
        status = selection_write(&s, selection_digest(&r->request, &r->filter), fd, error);
    }
    samples_close(&s);
    if (status != TW_OK) {
        io_close(&fd);
        return status;
    }
    return manifest_open(built, fd, error);
}

static tw_status restore(const repairer *r, const manifest_cache *cache, manifest *m,
                         const manifest *built, tw_error *error)
{
    if (memcmp(&built->header, &m->header, sizeof m->header) != 0) {
        manifest_cache_remove(cache);
        return fail_changed(r, error);
    }
    return manifest_restore(m, built->fd, error);
}

/* All that fails is that other hosts have to list too. */
static void save_again(const repairer *r, const manifest *built)
{
    tw_error problem;
    bool saved =
        saved_manifest_write(built, r->options.manifest, r->request.store, &problem) == TW_OK;
    warning_print("the manifest %s was damaged, and %s%s", r->options.manifest,
                  saved ? "is replaced" : "cannot be replaced: ", saved ? "" : problem.message);
}

static tw_status repair(repairer *r, manifest *m, const buffer *missing, bool saves,
                        tw_error *error)
{
    manifest_cache cache;
    manifest built = {0};
    manifest_cache_open(&cache, r->options.cache_dir, r->cache_key);
    tw_status status = manifest_cache_lock(&cache, error);
    /* Another rank may have done it meanwhile. */
    if (status == TW_OK && !manifest_check_again(m, missing)) {
        status = build(r, &cache, &built, error);
        if (status == TW_OK) {
            status = restore(r, &cache, m, &built, error);
        }
        if (status == TW_OK && saves) {
            save_again(r, &built);
        }
    }
    manifest_close(&built);
    manifest_cache_close(&cache);
    return status;
}

static tw_status fill(void *context, manifest *m, buffer *missing, tw_error *error)
{
    repairer *r = context;
    tw_status status = saved_manifest_fill(&r->saved, m, missing, error);
    if (!r->may_list || !saved_manifest_is_lost(status)) {
        return status;
    }
    return repair(r, m, missing, r->saved.address && status == TW_CORRUPT, error);
}

static void close_repairer(void *context)
{
    repairer *r = context;
    saved_manifest_close(&r->saved);
    for (size_t i = 0; i < BUFFER_COUNT(r->texts, char *); i++) {
        free(BUFFER_ITEMS(r->texts, char *)[i]);
    }
    buffer_free(&r->texts);
    free(r);
}

static const char *keep_text(repairer *r, const char *text)
{
    char **kept = text ? BUFFER_PUSH(&r->texts, char *) : NULL;
    if (kept) {
        *kept = strdup(text);
        r->texts.failed |= !*kept;
    }
    return kept ? *kept : NULL;
}

tw_status repairer_open(const samples_request *request, const name_filter *filter,
                        uint64_t cache_key, paged **pages, tw_error *error)
{
    repairer *r = calloc(1, sizeof *r);
    if (!r || !(*pages = paged_new((page_origin){fill, close_repairer, r}))) {
        return fail_memory(error);
    }
    const tw_loader_options *given = request->options;
    for (size_t i = 0; given->fields && given->fields[i] && i <= TW_FIELDS_MAX; i++) {
        r->fields[i] = keep_text(r, given->fields[i]);
    }
    r->options = (tw_loader_options){.glob = keep_text(r, given->glob),
                                     .fields = r->fields,
                                     .cache_dir = keep_text(r, given->cache_dir),
                                     .cache_bytes = given->cache_bytes,
                                     .manifest = keep_text(r, given->manifest)};
    r->request = (samples_request){keep_text(r, request->address), keep_text(r, request->store),
                                   &r->options, request->is_map_style, .for_manifest = true};
    r->filter = *filter;
    r->cache_key = cache_key;
    return r->texts.failed ? fail_memory(error) : TW_OK;
}
