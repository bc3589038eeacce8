#include "feed/scan/listing.h"

#include "base/crc32c.h"
#include "base/options.h"
#include "base/text.h"
#include "base/warning.h"
#include "feed/formats/classes.h"
#include "feed/readers/arrow.h"
#include "feed/readers/kinds.h"
#include "source/glob.h"
#include "source/open.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>

/* What lies beside the data in a repository, and is no loss. */
#define PLAIN_EXTENSIONS "md;txt;json;yaml;yml;py;sh;log;lock;crc;md5;sha256;pdf;html;twm;ipynb"

/* The program's own formats come first. NULL past the last. */
static const reader_ops *format_at(const scan_listing *l, size_t number)
{
    size_t own = BUFFER_COUNT(l->formats, arrow_reader);
    return number < own ? &BUFFER_ITEMS(l->formats, arrow_reader)[number].ops
                        : readers[number - own];
}

static tw_status find_format(scan_listing *l, const char *name, tw_error *error)
{
    char names[512] = "";
    for (size_t i = 0; format_at(l, i); i++) {
        if (text_matches(slice_of(name), format_at(l, i)->name)) {
            l->format = format_at(l, i);
            return TW_OK;
        }
        if (i >= BUFFER_COUNT(l->formats, arrow_reader)) {
            size_t at = strlen(names);
            snprintf(names + at, sizeof names - at, "%s%s", at ? ", " : "", format_at(l, i)->name);
        }
    }
    return fail(error, TW_INVALID, "the format is \"%s\"; expected one of %s", name, names);
}

/* ---- Listing ---- */

static bool wants(void *context, slice name)
{
    return !name_is_junk(name);
}

/* Megatron's x.bin needs its x.idx, which an address such as "x", "x.bin" or "*.bin" leaves out. */
static void list_pairs(dataset_request request, dataset **d)
{
    const char **pattern = request.glob ? &request.glob : &request.address;
    slice stem = slice_of(*pattern);
    if (name_is_among(name_extension(stem), slice_of("bin;idx"))) {
        stem.size -= strlen(".bin");
    } else if (*d || name_last_part(stem).size == 0) {
        return;
    }
    buffer both = {0};
    buffer_printf(&both, "%.*s.{bin,idx}", SLICE_ARG(stem));
    *pattern = buffer_text(&both);
    dataset *paired = NULL;
    if (!both.failed && dataset_open(&request, &paired, NULL) == TW_OK &&
        paired->count > (*d ? (*d)->count : 1)) {
        dataset_close(*d);
        *d = paired;
    } else {
        dataset_close(paired);
    }
    buffer_free(&both);
}

static tw_status list(scan_listing *l, const dataset_request *request, tw_error *error)
{
    tw_status status = dataset_open(request, &l->dataset, error);
    if ((status == TW_OK || status == TW_NOT_FOUND) && request->listing.size == 0) {
        list_pairs(*request, &l->dataset);
    }
    return l->dataset ? TW_OK : status;
}

/* ---- Roles ---- */

/* Spark, Hive and Delta Lake keep what is no data under such names, and their readers leave it out.
 */
static bool is_underscored(const reader_ops *format, const dataset *d, slice name)
{
    return !format->is_one_per_file && d->count > 1 &&
           (slice_starts_with(name, slice_of("_")) || strstr(name.data, "/_"));
}

/* `datasets` keeps what `map` and `shuffle` have made beside a saved dataset's own files. */
static bool is_cached_result(slice name)
{
    return fnmatch("cache-????????????????*.arrow", name_last_part(name).data, 0) == 0;
}

/* Such a table keeps its old files, and only its log says which are current. */
static bool is_table_log(slice name)
{
    return fnmatch("*_delta_log/*.json", name.data, 0) == 0 ||
           fnmatch("*metadata/*.metadata.json", name.data, 0) == 0;
}

static tw_status choose_format(scan_listing *l, tw_error *error)
{
    const dataset *d = l->dataset;
    uint64_t most = 0;
    for (size_t f = 0; format_at(l, f); f++) {
        const reader_ops *format = format_at(l, f);
        uint64_t bytes = 0;
        bool has_data = false;
        for (uint64_t i = 0; i < d->count; i++) {
            char key[TW_KEY_BYTES];
            slice name;
            TRY(name_of_object(d, i, key, &name, error));
            file_role role =
                is_underscored(format, d, name) ? ROLE_NONE : format->role_of(format, name);
            has_data |= role == ROLE_DATA;
            bytes += role == ROLE_NONE ? 0 : dataset_sample_bytes(d, i) + 1;
        }
        if (has_data && bytes > most) {
            most = bytes;
            l->format = format;
        }
    }
    if (!l->format) {
        error_set(error, TW_INVALID,
                  "the name does not tell its format; give one, such as \"parquet\" or \"jsonl\", "
                  "or \"files\" for one sample in each file");
        return dataset_blame(d, 0, TW_INVALID, error);
    }
    return TW_OK;
}

/* What the choice of data files has seen. */
typedef struct choice {
    bool takes_any;
    tally left_out;
    tally logs;
    tally training;
    tally testing;
} choice;

static tw_status take_file(scan_listing *l, choice *c, uint32_t object, tw_error *error)
{
    const reader_ops *format = l->format;
    char key[TW_KEY_BYTES];
    slice name;
    TRY(name_of_object(l->dataset, object, key, &name, error));
    file_role role = format->role_of(format, name);
    role = c->takes_any && role == ROLE_NONE ? ROLE_DATA : role;
    if (role == ROLE_DATA && !is_underscored(format, l->dataset, name) &&
        (c->takes_any || !is_cached_result(name))) {
        buffer_append(&l->objects, &object, sizeof object);
        named_split split = name_split(format->is_one_per_file ? name_folder(name) : name);
        note_add(split == SPLIT_TESTING ? &c->testing : &c->training, split != SPLIT_NONE, name);
        return format->is_one_per_file ? labels_add(&l->labels, name, error) : TW_OK;
    }
    note_add(&c->logs, is_table_log(name), name);
    slice extension = name_extension(name);
    bool is_plain = extension.size == 0 || name_is_among(extension, slice_of(PLAIN_EXTENSIONS));
    note_add(&c->left_out, role == ROLE_DATA || (role == ROLE_NONE && !is_plain), name);
    return TW_OK;
}

static tw_status take_files(scan_listing *l, bool takes_any, tw_error *error)
{
    choice c = {takes_any};
    for (uint32_t i = 0; i < l->dataset->count; i++) {
        TRY(take_file(l, &c, i, error));
    }
    if (l->objects.size > 0 && c.left_out.count > 0) {
        warning_add(&l->warning,
                    "%" PRIu64 " of the files are left out of this %s dataset, such as %s",
                    c.left_out.count, l->format->name, c.left_out.example);
    }
    if (l->objects.size > 0 && c.logs.count > 0) {
        warning_add(&l->warning,
                    "it takes all files, even those that the table has deleted or replaced, as it "
                    "reads no log such as %s",
                    c.logs.example);
    }
    if (c.training.count > 0 && c.testing.count > 0) {
        warning_add(&l->warning,
                    "it takes both %s and %s; a pattern in the address, such as train*, takes one "
                    "split",
                    c.training.example, c.testing.example);
    }
    return l->objects.failed ? fail_memory(error) : TW_OK;
}

static uint64_t digest_text(uint64_t digest, const char *text)
{
    return mix64(digest + (text ? crc32c(text, strlen(text)) : 0) + 1);
}

static tw_status make_digests(scan_listing *l, const tw_source_options *options, tw_error *error)
{
    dataset *d = l->dataset;
    uint64_t stamp = digest_text(l->format->version + 2U * options->skip_corrupt, l->format->name);
    stamp = digest_text(mix64(stamp + d->names_digest), options->dtype);
    d->names_digest = d->versions_digest = 0;
    l->has_versions = true;
    const uint32_t *next = BUFFER_ITEMS(l->objects, uint32_t);
    const uint32_t *end = next + BUFFER_COUNT(l->objects, uint32_t);
    for (uint64_t i = 0; i < d->count; i++) {
        uint64_t version = 0;
        if (d->ops->is_remote) {
            TRY(dataset_origin(d, i, &version, error));
            l->has_versions &= version != 0;
        }
        for (const location *at = dataset_first(d, i); at && !d->ops->is_remote;
             at = dataset_next(d, at)) {
            version = mix64(version + at->crc);
        }
        stamp = mix64(stamp + version);
        if (next < end && *next == i) {
            char key[TW_KEY_BYTES];
            slice name;
            TRY(name_of_object(d, *next++, key, &name, error));
            d->names_digest = digest_text(d->names_digest + dataset_sample_bytes(d, i), name.data);
            /* A plain file's version is its time, which differs in a copy. */
            bool is_content = d->ops->is_remote || d->ops->is_checksummed;
            d->versions_digest = mix64(d->versions_digest + (is_content ? version : 0));
        }
    }
    l->stamp = stamp;
    return TW_OK;
}

static tw_status name_classes(scan_listing *l, tw_error *error)
{
    TRY(labels_finish(&l->labels, error));
    bool lie_deeper = false;
    if (l->labels.folders == 1) {
        TRY(classes_have_subfolders(l->dataset, &lie_deeper, error));
    }
    if (lie_deeper) {
        warning_add(&l->warning,
                    "all samples have the label \"%s\"; if you use labels, scan the folder that "
                    "holds the class folders",
                    labels_name(&l->labels, 0));
    }
    for (uint32_t i = 0; i < l->labels.folders; i++) {
        const char *name = labels_name(&l->labels, i);
        buffer_append(&l->classes, name, strlen(name) + 1);
    }
    return l->classes.failed ? fail_memory(error) : TW_OK;
}

tw_status listing_open(scan_listing *l, const char *address, const tw_source_options *options,
                       slice saved, interrupter stop, tw_error *error)
{
    for (size_t i = 0; options->formats && options->formats[i]; i++) {
        arrow_reader *added = BUFFER_PUSH(&l->formats, arrow_reader);
        TRY(added ? arrow_reader_init(added, options->formats[i], error) : fail_memory(error));
    }
    if (options->format) {
        TRY(find_format(l, options->format, error));
    }
    dataset_request request = {address,
                               options->store,
                               .glob = options->glob,
                               .wants = wants,
                               .cache_dir = options->cache_dir,
                               .cache_bytes = options->cache_bytes,
                               .stop = stop,
                               .listing = saved};
    TRY(list(l, &request, error));
    if (!l->format) {
        TRY(choose_format(l, error));
    }
    TRY(take_files(l, options->format && l->format->is_one_per_file, error));
    if (l->objects.size == 0) {
        TRY(take_files(l, true, error));
    }
    if (l->objects.size == 0) {
        return fail(error, TW_NOT_FOUND, "%s: no file here is in the format \"%s\"", address,
                    l->format->name);
    }
    if (l->format->is_one_per_file) {
        TRY(name_classes(l, error));
    }
    return make_digests(l, options, error);
}

void listing_close(scan_listing *l)
{
    dataset_close(l->dataset);
    labels_free(&l->labels);
    buffer_free(&l->formats);
    buffer_free(&l->objects);
    buffer_free(&l->classes);
    buffer_free(&l->warning);
    *l = (scan_listing){0};
}
