#include "feed/formats/selection_manifest.h"

#include "base/text.h"
#include "source/dataset_manifest.h"

#define ROOT_MARK "objects"

/* Raise it when the root changes, and when selection_make would choose other samples. */
#define ROOT_VERSION 1

/* Those that selection_make can leave, in the order of the root. */
static const note_kind kept_notes[] = {
    NOTE_OTHER_ENDING,  NOTE_HIDDEN,    NOTE_JUNK,        NOTE_SECOND_CANDIDATE, NOTE_DOTTED,
    NOTE_UNREAD_LABELS, NOTE_NO_FOLDER, NOTE_EMPTY_CLASS, NOTE_NUMBERED_CLASS,   NOTE_NOT_A_CLASS};

uint64_t selection_digest(const samples_request *request, const name_filter *filter)
{
    const tw_loader_options *options = request->options;
    slice address = slice_of(request->address);
    address.size -= slice_ends_with(address, slice_of("/"));
    uint64_t digest = filter->drops_junk + 2U * filter->expects_labels + 4U * request->is_map_style;
    digest = text_digest(digest, address);
    const char *texts[] = {options->glob, filter->extensions, filter->other_extensions};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        digest = texts[i] ? text_digest(digest, slice_of(texts[i])) : mix64(digest + 2);
    }
    for (const char *const *name = options->fields; name && *name; name++) {
        digest = text_digest(digest, slice_of(*name));
    }
    return digest;
}

/* ---- Writing ---- */

static void write_fields(const field_set *f, manifest_writer *w, buffer *root)
{
    buffer_put_varint(root, f->count);
    buffer_put_varint(root, f->labelled ? f->label + 1 : 0);
    buffer_put_varint(root, f->label_is_extra + 2U * f->has_dotted_stems);
    paged_write_array(w, buffer_slice(&f->members), sizeof(uint64_t), root);
}

tw_status selection_write(const samples *s, uint64_t digest, int fd, tw_error *error)
{
    manifest_writer w = {fd};
    buffer root = {0};
    buffer_put_slice(&root, slice_of(ROOT_MARK));
    buffer_put_varint(&root, ROOT_VERSION);
    buffer_put_varint(&root, digest);
    tw_status status = dataset_write_manifest(s->dataset, &w, &root, error);
    write_fields(&s->fields, &w, &root);
    labels_write(&s->labels, &root);
    for (size_t i = 0; i < COUNT_OF(kept_notes); i++) {
        const tally *note = &s->notes.of[kept_notes[i]];
        buffer_put_varint(&root, note->count);
        buffer_put_slice(&root, slice_of(note->count > 0 ? note->example : ""));
    }
    if (status == TW_OK && root.failed) {
        status = fail_memory(error);
    }
    tw_status finished = manifest_finish(&w, buffer_slice(&root), status == TW_OK ? error : NULL);
    buffer_free(&root);
    return status == TW_OK ? finished : status;
}

/* ---- Reading ---- */

static void read_fields(field_set *f, const paged *pages, cursor *root)
{
    uint64_t count = cursor_varint(root);
    uint64_t label = cursor_varint(root);
    uint64_t flags = cursor_varint(root);
    slice members = paged_array(pages, root, sizeof(uint64_t));
    root->failed |= count > TW_FIELDS_MAX || label > count || (flags & 1) > label;
    if (!root->failed) {
        *f = (field_set){(unsigned)count,
                         .labelled = label > 0,
                         .label = label > 0 ? (unsigned)label - 1 : 0,
                         .label_is_extra = flags & 1,
                         .has_dotted_stems = flags & 2,
                         .members = buffer_view(members)};
    }
}

/* The caller has room for the fields that it has named, and no more but for the label. */
static bool fields_are_as_asked(const field_set *f, const samples_request *request)
{
    unsigned named = 0;
    while (request->options->fields && request->options->fields[named]) {
        named++;
    }
    return f->count == named ||
           (!request->is_map_style && f->labelled && f->count == MAX(named, 1) + 1);
}

static tw_status read_samples(samples *s, const samples_request *request, cursor *root,
                              tw_error *error)
{
    read_fields(&s->fields, s->dataset->pages, root);
    TRY(labels_read(&s->labels, root, error));
    for (size_t i = 0; i < COUNT_OF(kept_notes); i++) {
        uint64_t count = cursor_varint(root);
        tally *note = &s->notes.of[kept_notes[i]];
        slice example = cursor_slice(root);
        memcpy(note->example, example.data, MIN(example.size, sizeof note->example - 1));
        note->count = count;
    }
    samples_count_objects(s);
    if (root->failed || s->count == 0 || s->labels.samples != s->dataset->count ||
        !fields_are_as_asked(&s->fields, request)) {
        return fail_damaged_manifest(error);
    }
    s->is_paged = true;
    return samples_need(s, &(uint64_t){0}, 1, error);
}

tw_status selection_read(samples *s, const samples_request *request, uint64_t digest, paged *pages,
                         tw_error *error)
{
    const manifest *m = &pages->manifest;
    cursor root = {{m->body + m->header.root, m->header.body_bytes - m->header.root}};
    TRY(paged_need(pages, m->header.root, root.rest.size, error));
    if (!slice_is(cursor_slice(&root), ROOT_MARK) || cursor_varint(&root) != ROOT_VERSION ||
        cursor_varint(&root) != digest) {
        return fail(error, TW_CHANGED, "the manifest is for other samples");
    }
    dataset_request reach = {request->address, request->store,
                             .cache_dir = request->options->cache_dir,
                             .cache_bytes = request->options->cache_bytes, .stop = s->stop};
    TRY(dataset_open_manifest(&reach, pages, &root, &s->dataset, error));
    return read_samples(s, request, &root, error);
}
