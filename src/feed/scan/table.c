#include "feed/scan/table.h"

#include "base/fork.h"
#include "base/interrupt.h"
#include "base/io.h"
#include "base/text.h"
#include "base/warning.h"
#include "feed/scan/build.h"
#include "source/manifest_cache.h"

#include <stdlib.h>

/* A manifest up to this size is read and checked whole at the start. */
#define SMALL_BYTES (4 * MIB)

static uint64_t request_digest(const scan_table *t)
{
    const char *texts[] = {t->address, t->options.glob, t->options.store};
    uint64_t digest = 0;
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        digest = text_digest(digest, slice_of(texts[i] ? texts[i] : ""));
    }
    return digest;
}

/* ---- Fetching pages ---- */

/* Indexes the files again, and takes every page that is not sound from the result. */
static tw_status repair(scan_table *t, tw_error *error)
{
    manifest *m = &t->manifest;
    manifest_root root;
    root_decode((slice){m->body + m->header.root, m->header.body_bytes - m->header.root}, &root);
    int fd = -1;
    TRY(manifest_cache_new_file(&(manifest_cache){-1, -1}, &fd, error));
    tw_status status = build_manifest(&t->listing, &t->options, root.numbers.request, fd, error);
    if (status == TW_OK) {
        status = manifest_restore(m, fd, error);
    }
    io_close(&fd);
    return status;
}

tw_status table_fetch(scan_table *t, buffer *missing, tw_error *error)
{
    if (missing->size == 0 && !missing->failed) {
        return TW_OK;
    }
    pthread_mutex_lock(&t->mutex);
    tw_status status = saved_manifest_fill(&t->saved, &t->manifest, missing, error);
    /* While it is being opened, the caller builds a whole new one. */
    if (t->files && saved_manifest_is_lost(status)) {
        status = repair(t, error);
    }
    pthread_mutex_unlock(&t->mutex);
    buffer_free(missing);
    return status;
}

tw_status table_need(scan_table *t, uint64_t offset, uint64_t size, tw_error *error)
{
    uint64_t end = t->manifest.header.body_bytes;
    if (offset > end || size > end - offset) {
        return fail_damaged_manifest(error);
    }
    buffer missing = {0};
    manifest_want(&t->manifest, offset, size, &missing);
    return table_fetch(t, &missing, error);
}

/* ---- Reading the root ---- */

static tw_status read_root(scan_table *t, manifest_root *root, tw_error *error)
{
    const manifest_header *h = &t->manifest.header;
    uint64_t first = h->body_bytes <= SMALL_BYTES ? 0 : h->root;
    TRY(table_need(t, first, h->body_bytes - first, error));
    return root_decode((slice){t->manifest.body + h->root, h->body_bytes - h->root}, root)
               ? TW_OK
               : fail_damaged_manifest(error);
}

static tw_status add_layout(scan_table *t, const schema *own, tw_error *error)
{
    buffer_append(&t->layouts, &(int32_t){(int32_t)schema_count(own)}, sizeof(int32_t));
    for (unsigned i = 0; i < schema_count(&t->schema); i++) {
        int32_t number = schema_find(own, slice_of(schema_field(&t->schema, i)->name));
        buffer_append(&t->layouts, &number, sizeof number);
    }
    return t->layouts.failed ? fail_memory(error) : TW_OK;
}

static tw_status read_fields(scan_table *t, const manifest_root *root, tw_error *error)
{
    TRY(schema_decode(root->schema, &t->schema, error));
    cursor bytes = {root->bytes};
    cursor troubles = {root->troubles};
    for (unsigned i = 0; i < schema_count(&t->schema); i++) {
        cursor_copy(&bytes, &schema_field(&t->schema, i)->bytes, sizeof(uint64_t));
        field_doubts d = {cursor_slice(&troubles)};
        d.lacking = cursor_slice(&troubles);
        buffer_append(&t->doubts, &d, sizeof d);
    }
    cursor layouts = {root->layouts};
    while (layouts.rest.size > 0 && !layouts.failed) {
        schema own = {0};
        tw_status status = schema_decode(cursor_slice(&layouts), &own, error);
        status = status == TW_OK ? add_layout(t, &own, error) : status;
        schema_free(&own);
        TRY(status);
    }
    if (bytes.failed || troubles.failed || layouts.failed) {
        return fail_damaged_manifest(error);
    }
    return t->doubts.failed ? fail_memory(error) : TW_OK;
}

static bool files_are_sound(const scan_table *t, const file_entry *files)
{
    uint64_t body_bytes = t->manifest.header.body_bytes;
    size_t stride = schema_count(&t->schema) + 1;
    for (const file_entry *e = files; e < files + t->file_count; e++) {
        uint64_t count = e[1].first_row - e->first_row;
        if (e[1].first_row <= e->first_row || e->object >= t->dataset->count) {
            return false;
        }
        if (t->has_cells &&
            (e->layout >= BUFFER_COUNT(t->layouts, int32_t) / stride || count > body_bytes ||
             e->cells > body_bytes || e->keys > body_bytes || e->keys % sizeof(uint64_t) != 0 ||
             count * sizeof(cell) *
                     (uint64_t)BUFFER_ITEMS(t->layouts, int32_t)[e->layout * stride] >
                 body_bytes - e->cells)) {
            return false;
        }
    }
    return files->first_row == 0 && t->rows < INT64_MAX / 4;
}

static bool groups_are_sound(const scan_table *t)
{
    for (uint64_t i = 0; i < t->group_count; i++) {
        if (t->group_starts[i + 1] <= t->group_starts[i]) {
            return false;
        }
    }
    return t->has_cells || (t->group_starts[0] == 0 && t->group_starts[t->group_count] == t->rows);
}

static tw_status read_contents(scan_table *t, const manifest_root *root, tw_error *error)
{
    const manifest *m = &t->manifest;
    t->has_cells = root->numbers.has_cells;
    t->file_count = root->numbers.file_count;
    t->group_count = root->numbers.group_count;
    if (root->numbers.stamp != t->listing.stamp) {
        return fail(error, TW_CHANGED, "the manifest is for other files");
    }
    if (MAX(t->file_count, t->group_count) > m->header.body_bytes ||
        (root->numbers.files | root->numbers.groups) % sizeof(uint64_t) != 0 ||
        (!t->has_cells && t->file_count > 0 && !t->format->open)) {
        return fail_damaged_manifest(error);
    }
    TRY(read_fields(t, root, error));
    TRY(table_need(t, root->numbers.files, (t->file_count + 1) * sizeof(file_entry), error));
    TRY(table_need(t, root->numbers.groups, (t->group_count + 1) * sizeof(uint64_t), error));
    const file_entry *files = (const void *)(m->body + root->numbers.files);
    t->group_starts = (const void *)(m->body + root->numbers.groups);
    t->rows = files[t->file_count].first_row;
    if (!files_are_sound(t, files) || !groups_are_sound(t)) {
        return fail_damaged_manifest(error);
    }
    t->files = files;
    buffer_set(&t->warning, buffer_slice(&t->listing.warning));
    if (root->warning.size > 0) {
        warning_add(&t->warning, "%.*s", SLICE_ARG(root->warning));
    }
    return TW_OK;
}

static void forget_manifest(scan_table *t)
{
    saved_manifest_close(&t->saved);
    t->files = NULL;
    manifest_close(&t->manifest);
    schema_free(&t->schema);
    buffer_free(&t->doubts);
    buffer_free(&t->layouts);
    buffer_free(&t->warning);
}

/* ---- Opening ---- */

static tw_status list(scan_table *t, const tw_source_options *options, slice saved, tw_error *error)
{
    listing_close(&t->listing);
    TRY(listing_open(&t->listing, t->address, options, saved, interrupter_of_thread(), error));
    t->dataset = t->listing.dataset;
    t->format = t->listing.format;
    return TW_OK;
}

static tw_status open_local(scan_table *t, int fd, tw_error *error)
{
    manifest_root root;
    forget_manifest(t);
    TRY(manifest_open(&t->manifest, fd, error));
    TRY(read_root(t, &root, error));
    return read_contents(t, &root, error);
}

static tw_status find_or_build(scan_table *t, manifest_cache *cache,
                               const tw_source_options *options, tw_error *error)
{
    TRY(manifest_cache_lock(cache, error));
    int fd = manifest_cache_find(cache, false);
    if (fd >= 0 && open_local(t, fd, NULL) == TW_OK) {
        return TW_OK;
    }
    TRY(manifest_cache_new_file(cache, &fd, error));
    tw_status status = build_manifest(&t->listing, options, request_digest(t), fd, error);
    if (status != TW_OK) {
        io_close(&fd);
        return status;
    }
    manifest_cache_keep(cache, fd);
    return open_local(t, fd, error);
}

static tw_status open_cached(scan_table *t, const tw_source_options *options, tw_error *error)
{
    TRY(list(t, options, (slice){0}, error));
    bool keeps = t->listing.has_versions && !t->format->is_one_per_file;
    manifest_cache cache;
    manifest_cache_open(&cache, options->cache_dir,
                        keeps ? mix64(t->listing.stamp + request_digest(t)) | 1 : 0);
    tw_status status = find_or_build(t, &cache, options, error);
    manifest_cache_close(&cache);
    return status;
}

static tw_status open_saved(scan_table *t, const tw_source_options *options, tw_error *error)
{
    manifest_root root;
    TRY(saved_manifest_open(&t->saved, options->manifest, options->store, options->cache_dir,
                            &t->manifest, error));
    TRY(read_root(t, &root, error));
    TRY(list(t, options, root.numbers.request == request_digest(t) ? root.listing : (slice){0},
             error));
    return read_contents(t, &root, error);
}

static tw_status find_manifest(scan_table *t, const tw_source_options *options, tw_error *error)
{
    if (!options->manifest) {
        return open_cached(t, options, error);
    }
    tw_status saved = open_saved(t, options, error);
    if (!saved_manifest_is_lost(saved)) {
        return saved;
    }
    TRY(open_cached(t, options, error));
    if (saved != TW_NOT_FOUND) {
        warning_add(&t->warning, "the manifest %s was %s, and is replaced", options->manifest,
                    saved == TW_CORRUPT ? "damaged" : "out of date");
    }
    TRY(table_need(t, 0, t->manifest.header.body_bytes, error));
    return saved_manifest_write(&t->manifest, options->manifest, options->store, error);
}

static bool copy_text(const char **to, const char *from)
{
    *to = from ? strdup(from) : NULL;
    return *to || !from;
}

tw_status scan_table_open(scan_table *t, const char *address, const tw_source_options *options,
                          tw_error *error)
{
    *t = (scan_table){strdup(address),
                      {sizeof t->options, .skip_corrupt = options->skip_corrupt},
                      .mutex = PTHREAD_MUTEX_INITIALIZER,
                      .fork_generation = fork_generation()};
    if (!t->address || !copy_text(&t->options.store, options->store) ||
        !copy_text(&t->options.glob, options->glob) ||
        !copy_text(&t->options.dtype, options->dtype)) {
        return fail_memory(error);
    }
    TRY(find_manifest(t, options, error));
    if (t->rows == 0) {
        return fail(error, TW_INVALID, "%s: the files hold no sample%s%s", address,
                    t->warning.size > 0 ? "; " : "", buffer_text(&t->warning));
    }
    dataset_share_with_children(t->dataset);
    return table_use_cache(t, options->cache_dir, options->cache_bytes, error);
}

void scan_table_close(scan_table *t)
{
    if (t->address && t->fork_generation == fork_generation()) {
        forget_manifest(t);
        listing_close(&t->listing);
        free(t->address);
        free((void *)t->options.store);
        free((void *)t->options.glob);
        free((void *)t->options.dtype);
    }
}

static pthread_mutex_t entry_mutex = PTHREAD_MUTEX_INITIALIZER;

static void reset_entry_mutex(void)
{
    pthread_mutex_init(&entry_mutex, NULL);
}

FORK_HOOK(.in_child = reset_entry_mutex)

tw_status table_enter(scan_table *t, tw_error *error)
{
    tw_status status = TW_OK;
    pthread_mutex_lock(&entry_mutex);
    if (t->fork_generation != fork_generation()) {
        pthread_mutex_init(&t->mutex, NULL);
        status = dataset_after_fork(t->dataset, error);
        t->fork_generation = status == TW_OK ? fork_generation() : t->fork_generation;
    }
    pthread_mutex_unlock(&entry_mutex);
    return status;
}

tw_status table_use_cache(scan_table *t, const char *folder, uint64_t limit_bytes, tw_error *error)
{
    uint64_t reads = t->has_cells ? t->rows : 4 * t->group_count;
    uint64_t pieces = reads * schema_count(&t->schema) + t->dataset->bytes / SLICE_BYTES;
    tw_status status = TW_OK;
    pthread_mutex_lock(&t->mutex);
    if (!t->has_asked_for_cache) {
        status = dataset_use_cache(t->dataset, folder, limit_bytes, pieces, error);
        t->has_asked_for_cache = folder || t->dataset->has_cache;
    }
    pthread_mutex_unlock(&t->mutex);
    return status;
}
