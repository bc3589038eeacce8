/* An object is selected if the glob matches it, and its ending is one that the decoder or the
 * fields ask for. Two other kinds are listed as the dataset's extras, as only their neighbours tell
 * whether they are needed:
 *
 * - Names with several dots. "take 2.0.jpg" is a sample's field "jpg" if the other fields of
 *   "take 2.0" are there, while "a.seg.png" is often a field that nobody has asked for.
 * - The .cls files beside images, where the glob or the fields do not name them. If they turn out
 *   not to give each sample a number, the dataset is listed again without them.
 *
 * Every other name is left out, and noted if it looks like a sample. */
#include "feed/formats/selection.h"

#include "base/text.h"
#include "feed/formats/classes.h"
#include "source/source.h"

#define LABEL_MAX_BYTES 64

/* Names of first folders, each terminated. Neighbours differ. */
typedef struct folder_list {
    buffer names;
    size_t last; /* where the last starts */
} folder_list;

typedef struct selector {
    samples *samples;
    const samples_request *request;
    const name_filter *filter;
    bool takes_any_extension;
    bool lists_labels; /* as extras */
    const char *extensions;

    bool saw_other;       /* extension */
    uint64_t label_files; /* that are listed */
    tally extra_labels;
    tally unread_labels;
    folder_list narrowed_folders; /* where the glob has left out a possible sample */
    folder_list other_folders;    /* where anything was left out */
} selector;

/* ---- Listing ---- */

static bool is_label_file(slice name)
{
    return name.size > 4 && text_matches(slice_from(name, name.size - 4), ".cls");
}

static bool has_wanted_ending(const selector *c, slice name)
{
    const field_set *f = &c->samples->fields;
    if (f->count > 0) {
        return fields_find(f, name) >= 0 || (c->request->is_map_style && fields_may_use(f, name));
    }
    return c->takes_any_extension || name_is_among(name_extension(name), slice_of(c->extensions)) ||
           (c->filter->expects_labels && is_label_file(name));
}

static bool drops_junk(const selector *c)
{
    return c->filter->drops_junk || c->request->is_map_style || c->samples->fields.count > 0;
}

static bool wants(void *context, slice name)
{
    return !name_is_junk(name) && has_wanted_ending(context, name);
}

static void add_folder(folder_list *list, slice folder)
{
    if (folder.size > 0 &&
        (list->names.size == 0 || !slice_is(folder, list->names.data + list->last))) {
        list->last = list->names.size;
        buffer_add(&list->names, folder);
        buffer_add_byte(&list->names, '\0');
    }
}

static void note_hidden(selector *c, slice name)
{
    bool takes_any = c->takes_any_extension && c->samples->fields.count == 0;
    slice usual = slice_of(MEDIA_EXTENSIONS ";npy;" ARRAY_EXTENSIONS);
    if (!name_is_from_tool(name) &&
        (takes_any ? name_is_among(name_extension(name), usual) : has_wanted_ending(c, name))) {
        note_add(&c->samples->notes.of[NOTE_HIDDEN], 1, name);
    }
}

/* Whether the glob can tell an image from its label, as "*.jpg" does and "train/" does not. */
static bool picks_endings(const samples_request *request)
{
    const char *glob = request->options->glob ? request->options->glob : request->address;
    slice last = name_last_part(slice_of(glob));
    return last.size > 0 && !strstr(last.data, "cls") &&
           (strchr(last.data, '.') || !slice_ends_with(last, slice_of("*")));
}

static bool see_unselected(void *context, slice name, bool matches)
{
    selector *c = context;
    samples *s = c->samples;
    slice folder = name_folder(name);
    if (folder.size > 0 && !name_is_junk(folder)) {
        add_folder(&c->other_folders, folder);
    }
    if (name_is_junk(name)) {
        if (matches) {
            note_hidden(c, name);
        }
        return false;
    }
    if (is_label_file(name) && (matches || picks_endings(c->request))) {
        note_add(c->lists_labels ? &c->extra_labels : &c->unread_labels, 1, name);
        if (c->lists_labels) {
            return true;
        }
    }
    if (!matches) {
        if (has_wanted_ending(c, name)) {
            add_folder(&c->narrowed_folders, folder);
        }
        return false;
    }
    if (s->fields.count > 0) {
        return fields_may_use(&s->fields, name);
    }
    c->saw_other = !c->takes_any_extension;
    if (c->saw_other && c->filter->may_be_sample(name)) {
        note_add(&s->notes.of[NOTE_OTHER_ENDING], 1, name);
    }
    return false;
}

static tw_status see_listed(void *context, slice name, tw_error *error)
{
    selector *c = context;
    if (c->filter->expects_labels) {
        c->label_files += is_label_file(name);
    } else if (name_is_junk(name) && !drops_junk(c)) {
        note_add(&c->samples->notes.of[NOTE_JUNK], 1, name);
    }
    return labels_add(&c->samples->labels, name, error);
}

/* Forgets any listing before it. */
static tw_status open_dataset(selector *c, tw_error *error)
{
    samples *s = c->samples;
    const tw_loader_options *options = c->request->options;
    samples_close(s);
    *s = (samples){.stop = s->stop};
    buffer_free(&c->narrowed_folders.names);
    buffer_free(&c->other_folders.names);
    *c = (selector){
        s, c->request, c->filter, c->takes_any_extension, c->lists_labels, c->extensions};
    if (options->fields) {
        TRY(fields_name(&s->fields, options->fields, error));
    }
    c->lists_labels &= !s->fields.labelled && s->fields.count < TW_FIELDS_MAX;
    dataset_request request = {.address = c->request->address,
                               .store = c->request->store,
                               .glob = options->glob,
                               .wants = drops_junk(c) ? wants : NULL,
                               .unselected = see_unselected,
                               .visit = see_listed,
                               .context = c,
                               .cache_dir = options->cache_dir,
                               .cache_bytes = options->cache_bytes,
                               .stop = s->stop,
                               .listing = c->request->listing,
                               .has_wide_numbers = true,
                               .wants_stamp = c->request->for_manifest,
                               .is_large = c->request->is_large};
    return dataset_open(&request, &s->dataset, error);
}

/* ---- Labels from .cls files ---- */

static tw_status check_first_label(samples *s, tw_error *error)
{
    uint64_t object = fields_object(&s->fields, 0, s->fields.label);
    char text[LABEL_MAX_BYTES];
    size_t size = MIN(dataset_sample_bytes(s->dataset, object), sizeof text);
    TRY(samples_read(s, object, 0, size, text, error));
    bool is_number = fields_parse_label((slice){text, size}, &(int64_t){0}, NULL) == TW_OK;
    return is_number ? TW_OK : TW_NOT_FOUND;
}

static tw_status add_label_field(const selector *c, tw_error *error)
{
    field_set *f = &c->samples->fields;
    const char *const both[] = {c->filter->extensions, "cls", NULL};
    f->are_implied = f->count == 0;
    return fields_name(f, f->are_implied ? both : both + 1, error);
}

/* TW_NOT_FOUND unless all labels are extras, fit the samples, and leave none of them out. */
static tw_status group_with_extra_labels(const selector *c, tw_error *error)
{
    samples *s = c->samples;
    if (c->label_files > c->extra_labels.count) {
        return TW_NOT_FOUND;
    }
    TRY(add_label_field(c, error));
    s->fields.label_is_extra = true;
    TRY(fields_group(&s->fields, s->dataset, &s->notes, error));
    uint64_t others = s->dataset->count - c->label_files;
    if (s->fields.are_implied ? fields_samples(&s->fields) != others
                              : s->notes.of[NOTE_DOTTED].count > 0) {
        return TW_NOT_FOUND;
    }
    return check_first_label(s, error);
}

/* ---- The whole ---- */

static tw_status list(selector *c, tw_error *error)
{
    samples *s = c->samples;
    tw_status status = open_dataset(c, error);
    if (status == TW_OK && c->extra_labels.count > 0) {
        status = group_with_extra_labels(c, error);
        if (status != TW_NOT_FOUND) {
            return status;
        }
        c->lists_labels = false;
        uint64_t stamp = s->dataset->stamp;
        status = open_dataset(c, error);
        /* The choice rests on both listings. */
        if (status == TW_OK && s->dataset->stamp != stamp) {
            s->dataset->stamp = 0;
        }
    }
    bool empty = status == TW_NOT_FOUND && s->labels.samples == 0;
    if (empty && c->saw_other && c->filter->other_extensions) {
        c->extensions = c->filter->other_extensions;
        status = open_dataset(c, error);
        empty = status == TW_NOT_FOUND && s->labels.samples == 0;
    }
    if (empty && !c->takes_any_extension && c->request->options->glob) {
        c->takes_any_extension = true;
        c->lists_labels = false;
        status = open_dataset(c, error);
    } else if (empty && c->saw_other && error) {
        tw_error cause = *error;
        error_set(error, status, "%s: %s", cause.message, c->filter->advice);
    }
    TRY(status);
    if (s->fields.count == 0 && c->label_files > 0 && !s->dataset->unfiltered) {
        TRY(add_label_field(c, error));
    }
    return s->fields.count > 0 ? fields_group(&s->fields, s->dataset, &s->notes, error) : TW_OK;
}

static tw_status number_samples(const selector *c, tw_error *error)
{
    samples *s = c->samples;
    const field_set *f = &s->fields;
    samples_count_objects(s);
    if (f->count > 0) {
        labels_keep_used(&s->labels, BUFFER_ITEMS(f->members, uint64_t), f->count, s->count);
    }
    TRY(labels_finish(&s->labels, error));
    if (c->narrowed_folders.names.failed || c->other_folders.names.failed) {
        return fail_memory(error);
    }
    if (f->labelled || s->labels.folders == 0) {
        return TW_OK;
    }
    s->notes.of[NOTE_UNREAD_LABELS] = c->unread_labels;
    /* One folder of samples beside others, like "images" and "annotations", is no class. */
    const folder_list *unused = s->labels.folders > 1 ? &c->other_folders : &c->narrowed_folders;
    return classes_review(s, c->filter->expects_labels, buffer_slice(&unused->names), error);
}

tw_status selection_make(samples *s, const samples_request *request, const name_filter *filter,
                         tw_error *error)
{
    selector c = {
        s, request, filter, !filter->extensions, filter->expects_labels, filter->extensions};
    tw_status status = list(&c, error);
    status = status == TW_OK ? number_samples(&c, error) : status;
    buffer_free(&c.narrowed_folders.names);
    buffer_free(&c.other_folders.names);
    return status;
}
