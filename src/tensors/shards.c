/* Finds a model's files. Only a folder needs a listing. A file, an index and the shards that it
 * names are opened by their names on a server, so that the right to read them is enough. If a
 * folder cannot be listed, the usual names are tried in it. */
#include "tensors/shards.h"

#include "base/links.h"
#include "base/text.h"
#include "source/glob.h"
#include "tensors/layout.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>

#define INDEX_MAX_BYTES GIB
#define PIPELINE_INDEX "model_index.json"

typedef struct finder {
    tw_tensors *tensors;
    tw_transfer *transfer;
    const tw_tensors_options *options;
    const char *address;
    const source_ops *source;
    const char *folder; /* that the names lie in */

    /* Of the objects that are open. */
    json_t *listed; /* each name's object */
    bool is_whole;  /* they are all that the folder has */
    bool takes_all; /* whatever their names */
    bool saw_others;
    bool saw_pipeline;
} finder;

/* ---- Opening objects ---- */

static bool is_wanted(void *context, slice name)
{
    finder *f = context;
    bool wanted = f->takes_all || layout_takes(name);
    f->saw_others |= !wanted;
    f->saw_pipeline |= slice_is(name, PIPELINE_INDEX);
    return wanted;
}

static tw_status note_name(void *context, slice name, tw_error *error)
{
    finder *f = context;
    json_t *number = json_integer((json_int_t)json_object_size(f->listed));
    return json_object_setn_new_nocheck(f->listed, name.data, name.size, number) == 0
               ? TW_OK
               : fail_memory(error);
}

/* They take the place of any that are open. */
static tw_status open_objects(finder *f, dataset_request request, tw_error *error)
{
    tw_tensors *t = f->tensors;
    host_reader_close(&t->host_reader);
    t->host_reader = (host_reader){0};
    tw_object_close(t->objects);
    json_object_clear(f->listed);
    f->is_whole = request.depth > 0;
    request.visit = note_name;
    request.context = f;
    TRY(objects_open(f->transfer, request, &t->objects, error));
    return host_reader_open_beside(&t->host_reader, t->objects->dataset, &f->transfer->engine,
                                   error);
}

static tw_status open_folder(finder *f, tw_error *error)
{
    tw_status status =
        open_objects(f, (dataset_request){f->folder, .depth = 1, .wants = is_wanted}, error);
    if (status != TW_NOT_FOUND || !f->saw_others || json_object_size(f->listed) > 0) {
        return status;
    }
    return fail(error, TW_NOT_FOUND, "%s: there is no " FILE_SUFFIX " file here%s", f->address,
                f->saw_pipeline ? "; this is a pipeline of diffusers, so name the folder of one of "
                                  "its components, such as unet, transformer or vae"
                                : "");
}

static tw_status open_names(finder *f, const char *const *names, size_t count, tw_error *error)
{
    return open_objects(f, (dataset_request){f->folder, .names = names, .name_count = count},
                        error);
}

/* ---- Shards ---- */

static tw_status find_file(const finder *f, const char *name, const char *what, uint64_t *number,
                           tw_error *error)
{
    const json_t *found = json_object_get(f->listed, name);
    *number = (uint64_t)json_integer_value(found);
    return found ? TW_OK
                 : fail(error, TW_NOT_FOUND, "%s: the %s %s is missing", f->address, what, name);
}

static tw_status add_shard(finder *f, const char *name, tw_error *error)
{
    uint64_t number = 0;
    TRY(find_file(f, name, "shard", &number, error));
    char *copy = strdup(name);
    shard *s = copy ? BUFFER_PUSH(&f->tensors->shards, shard) : NULL;
    if (!s) {
        free(copy);
        return fail_memory(error);
    }
    *s = (shard){number, copy};
    return TW_OK;
}

/* `list` has only its text so far. The shards are added in its order. */
static tw_status add_named_shards(finder *f, name_list *list, tw_error *error)
{
    TRY(name_list_sort(list, error));
    const char *const *names = BUFFER_ITEMS(list->names, const char *);
    size_t count = BUFFER_COUNT(list->names, const char *);
    bool needs_others = false;
    for (size_t i = 0; i < count; i++) {
        needs_others |=
            !json_object_get(f->listed, names[i]) && (!f->is_whole || strchr(names[i], '/'));
    }
    if (needs_others) {
        tw_status status = open_names(f, names, count, error);
        if (status == TW_NOT_FOUND) {
            error_prefix(error, "a shard is missing");
        }
        TRY(status);
    }
    for (slice rest = buffer_slice(&list->text); rest.size > 0;) {
        TRY(add_shard(f, text_cut(&rest, '\0').data, error));
    }
    return TW_OK;
}

static tw_status add_listed_shards(finder *f, tw_error *error)
{
    const char *name = NULL;
    json_t *number = NULL;
    json_object_foreach (f->listed, name, number) {
        TRY(add_shard(f, name, error));
    }
    return TW_OK;
}

tw_status shards_queue_start(tw_tensors *t, uint64_t number, uint64_t size, buffer *to,
                             tw_error *error)
{
    buffer_clear(to);
    if (!buffer_extend(to, size)) {
        return fail_memory(error);
    }
    return slicer_add_ranges(&t->objects->slicer, number, 0, size, (uintptr_t)to->data,
                             &t->host_reader.ranges, error);
}

/* ---- Indexes ---- */

static tw_status parse_index(tw_tensors *t, slice text, tw_error *error)
{
    text_skip(&text, "\xef\xbb\xbf");
    TRY(parse_json_object(text, "index", &t->index, error));
    t->weight_map = json_object_get(t->index, "weight_map");
    bool sound = json_is_object(t->weight_map);
    const char *name = NULL;
    json_t *file = NULL;
    json_object_foreach (t->weight_map, name, file) {
        sound &= json_is_string(file);
    }
    return sound ? TW_OK
                 : fail(error, TW_CORRUPT, "the index needs a weight_map from tensors to files");
}

static tw_status read_index(tw_tensors *t, uint64_t number, tw_error *error)
{
    const dataset *d = t->objects->dataset;
    uint64_t size = dataset_sample_bytes(d, number);
    if (size > INDEX_MAX_BYTES) {
        return dataset_blame(d, number, fail(error, TW_CORRUPT, "an index has at most 1 GiB"),
                             error);
    }
    buffer text = {0};
    tw_status status = shards_queue_start(t, number, size, &text, error);
    if (status == TW_OK) {
        status = host_reader_run(&t->host_reader, error);
    }
    if (status == TW_OK) {
        status = dataset_blame(d, number, parse_index(t, buffer_slice(&text), error), error);
    }
    buffer_free(&text);
    return status;
}

const char *shards_plain_name(const char *name)
{
    while (strncmp(name, "./", 2) == 0) {
        name += 2;
    }
    return name;
}

static bool points_outside(const char *file)
{
    for (slice rest = slice_of(file); rest.size > 0;) {
        if (slice_is(text_cut(&rest, '/'), "..")) {
            return true;
        }
    }
    return file[0] == '/' || !file[0] || strstr(file, "://");
}

static tw_status gather_shards(finder *f, name_table *added, name_list *list, tw_error *error)
{
    tw_tensors *t = f->tensors;
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach (t->weight_map, name, value) {
        const char *file = shards_plain_name(json_string_value(value));
        if (!selection_takes(&t->selection, name) || name_table_find(added, file) != NAME_ABSENT) {
            continue;
        }
        if (points_outside(file)) {
            return fail(error, TW_NOT_FOUND,
                        "%s: the shard %s is missing, as an index may not point outside its folder",
                        f->address, file);
        }
        buffer_append(&list->text, file, strlen(file) + 1);
        list->text.failed |= !name_table_add(added, file, 0);
    }
    return TW_OK;
}

static tw_status follow_index(finder *f, const char *index_name, tw_error *error)
{
    uint64_t number = 0;
    TRY(find_file(f, index_name, "index", &number, error));
    TRY(read_index(f->tensors, number, error));
    name_table added = {0};
    name_list list = {0};
    tw_status status = gather_shards(f, &added, &list, error);
    if (status == TW_OK) {
        status = add_named_shards(f, &list, error);
    }
    name_table_free(&added);
    name_list_free(&list);
    return status;
}

/* ---- Folders ---- */

/* A listing passes over links that lead nowhere. With no index to say that a file is missing, the
 * rest would be taken for the whole model. */
static tw_status check_links(finder *f, tw_error *error)
{
    DIR *folder = opendir(f->address);
    if (!folder) {
        return TW_OK; /* it has been listed, so the address is no path */
    }
    tw_status status = TW_OK;
    for (const struct dirent *entry; status == TW_OK && (entry = readdir(folder));) {
        if (is_wanted(f, slice_of(entry->d_name)) && !json_object_get(f->listed, entry->d_name)) {
            char path[PATH_MAX];
            snprintf(path, sizeof path, "%s/%s", f->address, entry->d_name);
            status = path_check_links(path, error);
        }
    }
    closedir(folder);
    return status;
}

static tw_status add_layout(finder *f, const layout *chosen, tw_error *error)
{
    if (chosen->index) {
        return follow_index(f, chosen->index, error);
    }
    if (chosen->takes_all) {
        TRY(check_links(f, error));
    }
    for (size_t i = 0; i < BUFFER_COUNT(chosen->files, const char *); i++) {
        const char *name = BUFFER_ITEMS(chosen->files, const char *)[i];
        char missing[TW_KEY_BYTES];
        if (chosen->takes_all && layout_lacks_neighbour(f->listed, name, missing)) {
            return find_file(f, missing, "shard", &(uint64_t){0}, error);
        }
        TRY(add_shard(f, name, error));
    }
    return TW_OK;
}

static tw_status refuse_variant(const finder *f, tw_error *error)
{
    return f->options->variant
               ? fail(error, TW_INVALID, "%s: `variant` chooses within a folder, and this is none",
                      f->address)
               : TW_OK;
}

static tw_status choose(finder *f, tw_error *error)
{
    const dataset *d = f->tensors->objects->dataset;
    bool is_picked = d->unfiltered || d->patterns.size > 0 || d->named.size > 0;
    if (f->is_whole && is_picked) {
        TRY(refuse_variant(f, error));
        return add_listed_shards(f, error);
    }
    layout chosen;
    tw_status status = source_blame(layout_choose(f->listed, f->options->variant, &chosen, error),
                                    "", f->address, error);
    if (status == TW_OK) {
        status = add_layout(f, &chosen, error);
    }
    buffer_free(&chosen.files);
    return status;
}

/* S3 denies a missing key to those who may not list. `*found` tells if one of them has opened. */
static tw_status try_usual_names(finder *f, bool *found, tw_error *error)
{
    const char *variant = f->options->variant ? f->options->variant : "";
    const char *dot = variant[0] ? "." : "";
    for (const char *const *stem = layout_usual_stems; *stem; stem++) {
        char names[2][TW_KEY_BYTES];
        snprintf(names[0], sizeof names[0], "%s%s%s" FILE_SUFFIX, *stem, dot, variant);
        snprintf(names[1], sizeof names[1], "%s" FILE_SUFFIX ".index%s%s.json", *stem, dot,
                 variant);
        for (size_t i = 0; i < COUNT_OF(names); i++) {
            tw_error cause;
            tw_status status = open_names(f, &(const char *){names[i]}, 1, &cause);
            *found = status == TW_OK;
            if (status != TW_NOT_FOUND && status != TW_DENIED) {
                return *found ? TW_OK : error_copy(error, &cause);
            }
        }
    }
    return TW_OK;
}

static tw_status find_in_folder(finder *f, slice name, tw_error *error)
{
    tw_status status = open_folder(f, error);
    bool is_unlisted = status == TW_DENIED ||
                       (f->source->has_urls && (status == TW_INVALID || status == TW_NOT_FOUND));
    bool found = false;
    if (is_unlisted && f->source->is_remote && !layout_ends_with(name, FILE_SUFFIX)) {
        TRY(try_usual_names(f, &found, error));
    }
    return status == TW_OK || found ? choose(f, error) : status;
}

/* ---- Addresses ---- */

/* Here one listing gives one version of the whole model. */
static bool lists_freely(const finder *f)
{
    return !f->source->is_remote;
}

static tw_status find_files(finder *f, tw_error *error)
{
    if (lists_freely(f) || !f->options->files[0]) {
        TRY(open_folder(f, error));
    }
    name_list list = {0};
    for (const char *const *file = f->options->files; *file; file++) {
        buffer_append(&list.text, *file, strlen(*file) + 1);
    }
    tw_status status = add_named_shards(f, &list, error);
    name_list_free(&list);
    return status;
}

static tw_status find_by_index(finder *f, slice name, tw_error *error)
{
    char folder[2 * TW_KEY_BYTES] = ".";
    char index[TW_KEY_BYTES];
    if (name.data > f->address) {
        snprintf(folder, sizeof folder, "%.*s%s", (int)(name.data - f->address), f->address,
                 name.data + name.size);
    }
    snprintf(index, sizeof index, "%.*s", SLICE_ARG(name));
    f->folder = folder;
    f->takes_all = true;
    tw_status status =
        lists_freely(f) ? open_folder(f, error) : open_names(f, &(const char *){index}, 1, error);
    if (status == TW_OK) {
        status = follow_index(f, index, error);
    }
    f->folder = f->address;
    return status;
}

static tw_status find(finder *f, tw_error *error)
{
    if (f->options->files) {
        return find_files(f, error);
    }
    size_t size = f->source->has_urls ? strcspn(f->address, "?#") : strlen(f->address);
    const char *slash = memrchr(f->address, '/', size);
    slice name =
        slice_from((slice){f->address, size}, slash ? (size_t)(slash + 1 - f->address) : 0);
    if (layout_ends_with(name, ".json")) {
        TRY(refuse_variant(f, error));
        return find_by_index(f, name, error);
    }
    /* A folder may have such a name too. */
    if (layout_ends_with(name, FILE_SUFFIX) && !f->options->variant &&
        strcspn(f->address, GLOB_CHARACTERS) >= size) {
        tw_status status =
            open_objects(f, (dataset_request){f->address, .one_object = true}, error);
        if (status != TW_NOT_FOUND && status != TW_INVALID) {
            return status == TW_OK ? add_listed_shards(f, error) : status;
        }
    }
    return find_in_folder(f, name, error);
}

tw_status shards_find(tw_tensors *t, tw_transfer *transfer, const char *address,
                      const tw_tensors_options *options, tw_error *error)
{
    char *pinned = NULL;
    TRY(tw_address_pin(transfer, address, &pinned, error));
    finder f = {t, transfer, options, pinned, source_of(pinned), pinned, json_object()};
    tw_status status = f.listed ? find(&f, error) : fail_memory(error);
    json_decref(f.listed);
    free(pinned);
    return status;
}
