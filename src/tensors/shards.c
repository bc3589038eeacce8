/* Which files of a folder are the model. The first rule that fits decides, the first two as in
 * Hugging Face's libraries: model.safetensors; those that model.safetensors.index.json names; those
 * that the only index names; all safetensors files. */
#include "tensors/shards.h"

#include "base/links.h"
#include "base/text.h"

#include <dirent.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define FILE_SUFFIX ".safetensors"
#define INDEX_MARK FILE_SUFFIX ".index."
#define USUAL_FILE "model" FILE_SUFFIX
#define USUAL_INDEX "model" INDEX_MARK "json"
#define INDEX_MAX_BYTES GIB

typedef struct finder {
    tw_tensors *tensors;
    const char *address;
    json_t *listed; /* each name's object */
    bool takes_all; /* whatever their names */
    bool saw_others;
} finder;

static bool ends_with(slice name, const char *suffix)
{
    size_t size = strlen(suffix);
    return name.size >= size && text_matches(slice_from(name, name.size - size), suffix);
}

/* macOS leaves a "._" file beside each file that it copies. */
static bool is_model_file(slice name, const char *suffix)
{
    return ends_with(name, suffix) && !slice_starts_with(name, slice_of("._"));
}

static bool is_wanted(void *context, slice name)
{
    finder *f = context;
    /* A variant's index has a name like model.safetensors.index.fp16.json. */
    bool is_index = memmem(name.data, name.size, INDEX_MARK, strlen(INDEX_MARK));
    bool wanted = f->takes_all || is_model_file(name, is_index ? ".json" : FILE_SUFFIX);
    f->saw_others |= !wanted;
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

static tw_status follow_index(finder *f, const char *index_name, tw_error *error)
{
    tw_tensors *t = f->tensors;
    uint64_t number = 0;
    TRY(find_file(f, index_name, "index", &number, error));
    TRY(read_index(t, number, error));
    json_t *added = json_object();
    tw_status status = added ? TW_OK : fail_memory(error);
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach (t->weight_map, name, value) {
        const char *file = json_string_value(value);
        if (status == TW_OK && selection_takes(&t->selection, name) &&
            !json_object_get(added, file)) {
            status = json_object_set_new(added, file, json_true()) == 0 ? add_shard(f, file, error)
                                                                        : fail_memory(error);
        }
    }
    json_decref(added);
    return status;
}

/* A name like model-00002-of-00004.safetensors needs its neighbours. */
static tw_status check_neighbours(const finder *f, const char *name, tw_error *error)
{
    const size_t tail = strlen("00002-of-00004" FILE_SUFFIX);
    const char *numbers = name + strlen(name) - MIN(strlen(name), tail);
    uint64_t own = 0;
    uint64_t all = 0;
    if (strlen(numbers) < tail || strncmp(numbers + 5, "-of-", 4) != 0 ||
        !text_number((slice){numbers, 5}, &own) || !text_number((slice){numbers + 9, 5}, &all)) {
        return TW_OK;
    }
    /* Some models count from 0, and of those some up to the total. */
    for (uint64_t other = MAX(own, 2) - 1; other <= MIN(own + 1, all); other++) {
        char wanted[TW_KEY_BYTES];
        uint64_t number = 0;
        snprintf(wanted, sizeof wanted, "%.*s%05d%s", (int)(numbers - name), name, 0, numbers + 5);
        bool optional = other == all && json_object_get(f->listed, wanted);
        snprintf(wanted, sizeof wanted, "%.*s%05" PRIu64 "%s", (int)(numbers - name), name, other,
                 numbers + 5);
        if (!optional) {
            TRY(find_file(f, wanted, "shard", &number, error));
        }
    }
    return TW_OK;
}

static tw_status add_all(finder *f, bool whole_folder, tw_error *error)
{
    const char *name = NULL;
    json_t *number = NULL;
    json_object_foreach (f->listed, name, number) {
        if (whole_folder) {
            TRY(check_neighbours(f, name, error));
        }
        TRY(add_shard(f, name, error));
    }
    return TW_OK;
}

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

static tw_status choose(finder *f, tw_error *error)
{
    const dataset *d = f->tensors->objects->dataset;
    if (d->unfiltered || d->patterns.size > 0) {
        return add_all(f, false, error);
    }
    if (json_object_get(f->listed, USUAL_FILE)) {
        return add_shard(f, USUAL_FILE, error);
    }
    if (json_object_get(f->listed, USUAL_INDEX)) {
        return follow_index(f, USUAL_INDEX, error);
    }
    const char *index_name = NULL;
    const char *name = NULL;
    json_t *number = NULL;
    json_object_foreach (f->listed, name, number) {
        if (ends_with(slice_of(name), ".json") && index_name) {
            return fail(error, TW_INVALID,
                        "%s: there are several indexes; name one, such as %s or %s", f->address,
                        index_name, name);
        }
        index_name = ends_with(slice_of(name), ".json") ? name : index_name;
    }
    if (index_name) {
        return follow_index(f, index_name, error);
    }
    TRY(check_links(f, error));
    return add_all(f, true, error);
}

static tw_status list(finder *f, tw_transfer *transfer, const char *folder, tw_error *error)
{
    tw_tensors *t = f->tensors;
    dataset_request request = {folder, .depth = 1, .wants = is_wanted, .visit = note_name,
                               .context = f};
    tw_status status = objects_open(transfer, request, &t->objects, error);
    if (status == TW_NOT_FOUND && f->saw_others && json_object_size(f->listed) == 0) {
        return fail(error, TW_NOT_FOUND, "%s: there is no " FILE_SUFFIX " file here", f->address);
    }
    TRY(status);
    interrupter stop = {engine_is_cancelled, &transfer->engine};
    return host_reader_open(&t->host_reader, t->objects->dataset, stop, error);
}

static tw_status find(finder *f, tw_transfer *transfer, const char *const *files, tw_error *error)
{
    const char *name = basename(f->address);
    bool is_index = !files && ends_with(slice_of(name), ".json");
    char folder[PATH_MAX] = ".";
    if (name > f->address) {
        snprintf(folder, sizeof folder, "%.*s", (int)(name - f->address), f->address);
    }
    f->takes_all = is_index;
    TRY(list(f, transfer, is_index ? folder : f->address, error));
    if (!files) {
        return is_index ? follow_index(f, name, error) : choose(f, error);
    }
    for (const char *const *file = files; *file; file++) {
        TRY(add_shard(f, *file, error));
    }
    return TW_OK;
}

tw_status shards_find(tw_tensors *t, tw_transfer *transfer, const char *address,
                      const char *const *files, tw_error *error)
{
    finder f = {t, address, json_object()};
    tw_status status = f.listed ? find(&f, transfer, files, error) : fail_memory(error);
    json_decref(f.listed);
    return status;
}
