#include "feed/scan/assembly.h"

#include "base/warning.h"
#include "feed/formats/names.h"

#include <inttypes.h>

#define WARNED_FILES_MAX 3
#define LAYOUTS_MAX 65536

typedef struct field_trouble {
    uint32_t first_object; /* that has the field */
    uint64_t files;        /* the latest that has it, plus 1, while all before it have it too */
    buffer conflict;
} field_trouble;

static const char *name_of(const assembly *a, uint32_t object, char key[TW_KEY_BYTES])
{
    slice name;
    return name_of_object(a->listing->dataset, object, key, &name, NULL) == TW_OK ? name.data : "?";
}

static void describe_type(const field *f, buffer *text)
{
    char type[ARRAY_TEXT_BYTES];
    buffer_add_text(text, f->origin ? f->origin : field_type_text(f, type));
}

static void note_conflict(const assembly *a, field_trouble *t, const field *ours,
                          const field *theirs, uint32_t object)
{
    char key[TW_KEY_BYTES];
    buffer_printf(&t->conflict, "the files' schemas differ: the field \"%s\" is ", ours->name);
    describe_type(ours, &t->conflict);
    buffer_printf(&t->conflict, " in %s, but ", name_of(a, t->first_object, key));
    if (field_same_type(ours, theirs)) {
        buffer_add_text(&t->conflict, "has other classes");
    } else {
        describe_type(theirs, &t->conflict);
    }
    buffer_printf(&t->conflict, " in %s", name_of(a, object, key));
}

static bool agree(const reader_ops *format, field *ours, const field *theirs)
{
    if (!field_same_type(ours, theirs)) {
        return format->widen && format->widen(ours, theirs);
    }
    return ours->classes.size == 0 || theirs->classes.size == 0 ||
           slice_equal(ours->classes, theirs->classes);
}

static tw_status merge_field(assembly *a, uint32_t object, field f, tw_error *error)
{
    int number = schema_find(&a->schema, slice_of(f.name));
    if (number < 0) {
        number = (int)schema_count(&a->schema);
        field first = f;
        first.bytes = 0;
        if (a->listing->format->is_one_per_file && f.is_inline) {
            first.classes = buffer_slice(&a->listing->classes);
        }
        buffer_append(&a->troubles, &(field_trouble){object}, sizeof(field_trouble));
        TRY(a->troubles.failed ? fail_memory(error) : schema_add(&a->schema, &first, error));
    }
    field *ours = schema_field(&a->schema, (unsigned)number);
    field_trouble *t = &BUFFER_ITEMS(a->troubles, field_trouble)[number];
    if (t->conflict.size == 0 && !agree(a->listing->format, ours, &f)) {
        note_conflict(a, t, ours, &f, object);
    }
    ours->bytes += f.bytes;
    t->files += t->files == BUFFER_COUNT(a->files, file_entry);
    return TW_OK;
}

static tw_status find_layout(assembly *a, const schema *s, uint32_t *number, tw_error *error)
{
    buffer_clear(&a->layout);
    schema_encode(s, &a->layout);
    cursor c = {buffer_slice(&a->layouts)};
    for (*number = 0; c.rest.size > 0; ++*number) {
        if (slice_equal(cursor_slice(&c), buffer_slice(&a->layout))) {
            return TW_OK;
        }
    }
    if (*number == LAYOUTS_MAX) {
        return fail(error, TW_INVALID, "the files have over %d sets of fields", LAYOUTS_MAX);
    }
    buffer_put_slice(&a->layouts, buffer_slice(&a->layout));
    return a->layout.failed || a->layouts.failed ? fail_memory(error) : TW_OK;
}

static tw_status write_cells(assembly *a, const file_index *x, file_entry *e, tw_error *error)
{
    uint64_t file_bytes = dataset_sample_bytes(a->listing->dataset, e->object);
    e->cells = a->writer.size;
    for (uint64_t row = 0; row < x->rows; row++) {
        for (unsigned i = 0; i < schema_count(&x->schema); i++) {
            const buffer *cells = index_cells(x, i);
            cell c = row < BUFFER_COUNT(*cells, cell) ? BUFFER_ITEMS(*cells, cell)[row]
                                                      : (cell){0, CELL_ABSENT};
            if (!schema_field(&x->schema, i)->is_inline && !cell_fits(c, file_bytes)) {
                return fail(error, TW_CORRUPT, "the file is cut short, within sample %" PRIu64,
                            row);
            }
            manifest_write(&a->writer, &c, sizeof c);
        }
    }
    if (x->key_ends.size > 0) {
        manifest_write(&a->writer, "", 1); /* so that `keys` is not 0 */
        e->keys = manifest_align(&a->writer);
        manifest_write(&a->writer, &(uint64_t){0}, sizeof(uint64_t));
        manifest_write(&a->writer, x->key_ends.data, x->key_ends.size);
        manifest_write(&a->writer, x->keys.data, x->keys.size);
    }
    return TW_OK;
}

static void add_groups(assembly *a, const file_index *x)
{
    uint64_t row = a->rows;
    for (size_t i = 0; i < BUFFER_COUNT(x->groups, group_entry); i++) {
        group_entry e = BUFFER_ITEMS(x->groups, group_entry)[i];
        e.notes += a->writer.size;
        buffer_append(&a->groups, &e, sizeof e);
        buffer_append(&a->group_starts, &row, sizeof row);
        row += e.group.rows;
    }
    manifest_write(&a->writer, x->notes.data, x->notes.size);
}

static tw_status add_file(assembly *a, uint32_t object, const file_index *x, tw_error *error)
{
    bool has_cells = x->groups.size == 0;
    a->is_mixed = a->files.size > 0 && has_cells != a->has_cells;
    if (a->is_mixed) {
        return fail(error, TW_INVALID, "this file is stored in another way than those before it");
    }
    if (x->rows > INT64_MAX / 4 - a->rows) {
        return fail(error, TW_CORRUPT, "the files claim too many rows");
    }
    a->has_cells = has_cells;
    for (unsigned i = 0; i < schema_count(&x->schema); i++) {
        TRY(merge_field(a, object, *schema_field(&x->schema, i), error));
    }
    file_entry e = {a->rows, .object = object};
    if (has_cells) {
        TRY(find_layout(a, &x->schema, &e.layout, error));
        TRY(write_cells(a, x, &e, error));
    }
    add_groups(a, x);
    buffer_append(&a->files, &e, sizeof e);
    a->rows += x->rows;
    return TW_OK;
}

tw_status assembly_add(assembly *a, uint32_t object, const file_index *x, tw_error *error)
{
    if (x->warning.size > 0 && a->warned_files++ < WARNED_FILES_MAX) {
        char key[TW_KEY_BYTES];
        warning_add(&a->warning, "%s: %.*s", name_of(a, object, key),
                    SLICE_ARG(buffer_slice(&x->warning)));
    }
    tw_status status = x->rows > 0 ? add_file(a, object, x, error) : TW_OK;
    return dataset_blame(a->listing->dataset, object, status, error);
}

static void encode_troubles(const assembly *a, buffer *bytes, buffer *troubles)
{
    for (unsigned i = 0; i < schema_count(&a->schema); i++) {
        const field_trouble *t = &BUFFER_ITEMS(a->troubles, field_trouble)[i];
        char key[TW_KEY_BYTES];
        bool lacked = t->files < BUFFER_COUNT(a->files, file_entry);
        buffer_append(bytes, &schema_field(&a->schema, i)->bytes, sizeof(uint64_t));
        buffer_put_slice(troubles, buffer_slice(&t->conflict));
        buffer_put_slice(
            troubles,
            slice_of(lacked ? name_of(a, BUFFER_ITEMS(a->files, file_entry)[t->files].object, key)
                            : ""));
    }
}

static tw_status write_rest(assembly *a, uint64_t request, buffer *root_text, tw_error *error)
{
    manifest_writer *w = &a->writer;
    manifest_root root = {{a->listing->stamp, request, a->has_cells}};
    root.numbers.file_count = BUFFER_COUNT(a->files, file_entry);
    root.numbers.files = manifest_align(w);
    manifest_write(w, a->files.data, a->files.size);
    manifest_write(w, &(file_entry){a->rows}, sizeof(file_entry));
    root.numbers.group_count = BUFFER_COUNT(a->groups, group_entry);
    root.numbers.groups = w->size;
    manifest_write(w, a->group_starts.data, a->group_starts.size);
    manifest_write(w, &a->rows, sizeof a->rows);
    manifest_write(w, a->groups.data, a->groups.size);
    if (a->warned_files > WARNED_FILES_MAX) {
        warning_add(&a->warning, "so it is with %" PRIu64 " more files",
                    a->warned_files - WARNED_FILES_MAX);
    }
    buffer texts[4] = {0};
    schema_encode(&a->schema, &texts[0]);
    encode_troubles(a, &texts[1], &texts[2]);
    tw_status status = dataset_save_listing(a->listing->dataset, &texts[3], error);
    root.schema = buffer_slice(&texts[0]);
    root.bytes = buffer_slice(&texts[1]);
    root.troubles = buffer_slice(&texts[2]);
    root.listing = buffer_slice(&texts[3]);
    root.layouts = buffer_slice(&a->layouts);
    root.warning = buffer_slice(&a->warning);
    root_encode(&root, root_text);
    bool failed =
        root_text->failed || a->files.failed || a->group_starts.failed || a->groups.failed;
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        failed |= texts[i].failed;
        buffer_free(&texts[i]);
    }
    return failed ? fail_memory(error) : status;
}

tw_status assembly_finish(assembly *a, uint64_t request, tw_status status, tw_error *error)
{
    buffer root = {0};
    status = status == TW_OK ? write_rest(a, request, &root, error) : status;
    tw_status written =
        manifest_finish(&a->writer, buffer_slice(&root), status == TW_OK ? error : NULL);
    for (size_t i = 0; i < BUFFER_COUNT(a->troubles, field_trouble); i++) {
        buffer_free(&BUFFER_ITEMS(a->troubles, field_trouble)[i].conflict);
    }
    buffer *all[] = {&root,     &a->troubles,     &a->layouts, &a->layout,
                     &a->files, &a->group_starts, &a->groups,  &a->warning};
    for (size_t i = 0; i < COUNT_OF(all); i++) {
        buffer_free(all[i]);
    }
    schema_free(&a->schema);
    return status == TW_OK ? written : status;
}
