#include "feed/scan/source.h"

#include "base/interrupt.h"
#include "base/options.h"
#include "feed/scan/hive.h"

#include <inttypes.h>
#include <stdlib.h>

#define VIEWS_MAX 256

static void close_table(tw_source *s)
{
    scan_table_close(s->table);
    free(s->table);
    joined_free(s->state);
}

static const view_ops table_ops = {.close = close_table};

tw_source *source_retain(tw_source *s)
{
    s->references++;
    return s;
}

void tw_source_close(tw_source *s)
{
    while (s && --s->references == 0) {
        tw_source *parent = s->parent;
        s->ops->close(s);
        buffer_free(&s->fields);
        free(s);
        s = parent;
    }
}

/* The fields have moved, and each holds its own text. */
static void point_at_texts(tw_source *s)
{
    s->shown.fields = (uint32_t)BUFFER_COUNT(s->fields, source_field);
    for (uint32_t i = 0; i < s->shown.fields; i++) {
        source_field *f = &BUFFER_ITEMS(s->fields, source_field)[i];
        f->shown.type = field_type_text(f->field, f->type);
    }
}

tw_status source_add_fields(tw_source *s, const schema *added, const joined_table *joined,
                            tw_error *error)
{
    for (unsigned i = 0; i < schema_count(added); i++) {
        const field *f = schema_field(added, i);
        bool has_numbers = f->kind == TW_KIND_NUMBER || f->kind == TW_KIND_LIST;
        source_field made = {{f->name, f->kind, NULL, has_numbers ? f->type.dtype->name : NULL,
                              f->type.rank, f->type.shape, f->origin},
                             f,
                             joined,
                             i};
        /* A joined field takes the place of one with its name, such as a folder's label. */
        source_field *old = (source_field *)source_find_field(s, slice_of(f->name));
        if (old) {
            *old = made;
        } else if (strcmp(f->name, KEY_FIELD) != 0) {
            buffer_append(&s->fields, &made, sizeof made);
        }
    }
    point_at_texts(s);
    return s->fields.failed ? fail_memory(error) : TW_OK;
}

static tw_status open_source(tw_source *s, const char *address, const tw_source_options *options,
                             tw_error *error)
{
    scan_table *t = s->table;
    TRY(scan_table_open(t, address, options, error));
    s->count = t->rows;
    /* The order follows the row groups, so a saved state fits only the same cuts. */
    uint64_t cuts = t->format->cuts_groups && !t->has_cells ? t->group_count - t->file_count : 0;
    s->digest = mix64(t->dataset->names_digest + t->rows + (cuts << 40));
    s->shown = (tw_source_view){.samples = t->rows,
                                .files = t->file_count,
                                .format = t->format->name,
                                .warning = t->warning.size > 0 ? buffer_text(&t->warning) : NULL,
                                .digest = mix64(s->digest + t->listing.stamp)};
    TRY(source_add_fields(s, &t->schema, NULL, error));
    joined_table *folders = s->state = calloc(1, sizeof *folders);
    TRY(folders ? hive_find_fields(t, folders, error) : fail_memory(error));
    return source_add_fields(s, &folders->schema, folders, error);
}

tw_status tw_source_open(const char *address, const tw_source_options *given, tw_source **opened,
                         tw_error *error)
{
    *opened = NULL;
    tw_source_options options;
    TRY(options_read(&options, given, error));
    tw_source *s = calloc(1, sizeof *s);
    if (!s || !(s->table = calloc(1, sizeof *s->table))) {
        free(s);
        return fail_memory(error);
    }
    s->references = 1;
    s->ops = &table_ops;
    tw_error cause;
    interrupter outer = interrupt_watch((interrupter){options.interrupted, options.context});
    tw_status status = open_source(s, address, &options, &cause);
    interrupt_watch(outer);
    if (status != TW_OK) {
        tw_source_close(s);
        return error_copy(error, &cause);
    }
    *opened = s;
    return TW_OK;
}

static tw_status check_parent(const tw_source *parent, tw_error *error)
{
    if (parent->ops->is_last) {
        return fail(error, TW_INVALID,
                    "a weighted source has other samples in each epoch; split, select and join "
                    "first, and give the weights last");
    }
    unsigned depth = 0;
    for (const tw_source *s = parent; s; s = s->parent) {
        depth++;
    }
    if (depth > VIEWS_MAX) {
        return fail(error, TW_INVALID, "a source can be narrowed %d times", VIEWS_MAX);
    }
    return TW_OK;
}

tw_status source_derive(tw_source *parent, const view_ops *ops, void *state, uint64_t count,
                        uint64_t digest, tw_source **derived, tw_error *error)
{
    *derived = NULL;
    tw_source *s = malloc(sizeof *s);
    if (!s) {
        ops->close(&(tw_source){.state = state});
        return fail_memory(error);
    }
    *s = (tw_source){1,
                     parent->table,
                     source_retain(parent),
                     ops,
                     state,
                     count,
                     mix64(mix64(parent->digest) + digest)};
    s->is_reordered = ops->draw_of || (parent->is_reordered && !ops->to_parent);
    s->shown = parent->shown;
    s->shown.samples = count;
    s->shown.digest = mix64(parent->shown.digest + s->digest);
    buffer_add(&s->fields, buffer_slice(&parent->fields));
    tw_status status = s->fields.failed ? fail_memory(error) : check_parent(parent, error);
    if (status != TW_OK) {
        tw_source_close(s);
        return status;
    }
    point_at_texts(s);
    *derived = s;
    return TW_OK;
}

const tw_source_view *tw_source_get(const tw_source *s)
{
    return &s->shown;
}

const tw_source_field *tw_source_get_field(const tw_source *s, uint32_t number)
{
    return number < s->shown.fields ? &BUFFER_ITEMS(s->fields, source_field)[number].shown : NULL;
}

const source_field *source_find_field(const tw_source *s, slice name)
{
    for (size_t i = 0; i < BUFFER_COUNT(s->fields, source_field); i++) {
        const source_field *f = &BUFFER_ITEMS(s->fields, source_field)[i];
        if (slice_is(name, f->field->name)) {
            return f;
        }
    }
    return NULL;
}

/* ---- Samples, draws and rows ---- */

uint64_t source_draw(const tw_source *s, uint64_t sample)
{
    while (s->is_reordered && !s->ops->draw_of) {
        s = s->parent;
    }
    return s->is_reordered ? s->ops->draw_of(s, sample) : sample;
}

uint64_t source_row(const tw_source *s, uint64_t seed, uint64_t draw)
{
    for (; s->parent; s = s->parent) {
        draw = s->ops->to_parent ? s->ops->to_parent(s, seed, draw) : draw;
    }
    return draw;
}

uint64_t source_sample(const tw_source *s, uint64_t seed, uint64_t draw)
{
    for (; s->ops->has_parents_numbers; s = s->parent) {
        draw = s->ops->to_parent ? s->ops->to_parent(s, seed, draw) : draw;
    }
    return s->ops->sample_of ? s->ops->sample_of(s, draw) : draw;
}

uint64_t source_block_start(const tw_source *s, uint64_t seed, uint64_t block)
{
    const tw_source *views[VIEWS_MAX + 1];
    size_t depth = 0;
    for (; s->parent; s = s->parent) {
        views[depth++] = s;
    }
    const scan_table *t = s->table;
    uint64_t draw = t->has_cells ? t->files[block].first_row : t->group_starts[block];
    while (depth-- > 0) {
        const tw_source *view = views[depth];
        draw = view->ops->from_parent ? view->ops->from_parent(view, seed, draw) : draw;
    }
    return draw;
}

tw_status source_find_row(const tw_source *s, uint64_t sample, uint64_t *row, tw_error *error)
{
    if (sample >= s->count) {
        return fail(error, TW_INVALID, "a source of %" PRIu64 " samples has no sample %" PRIu64,
                    s->count, sample);
    }
    *row = source_row(s, 0, source_draw(s, sample));
    return TW_OK;
}

tw_status source_find_cell(const tw_source *s, uint64_t sample, unsigned field_number,
                           uint32_t *object, cell *found, tw_error *error)
{
    scan_table *t = s->table;
    uint64_t row = 0;
    TRY(source_find_row(s, sample, &row, error));
    TRY(table_prepare(t, &row, 1, error));
    const file_entry *e = table_file(t, row, NULL);
    const cell *c = table_cell(t, e, row, field_number);
    const field *f = schema_field(&t->schema, field_number);
    if (!c || (!f->is_inline && !cell_fits(*c, dataset_sample_bytes(t->dataset, e->object)))) {
        error_set(error, TW_CORRUPT, "it has no field \"%s\"", f->name);
        return table_blame(t, row, TW_CORRUPT, error);
    }
    *object = e->object;
    *found = *c;
    return TW_OK;
}

tw_status source_blame_sample(const tw_source *s, uint64_t sample, tw_status status,
                              tw_error *error)
{
    uint64_t row = 0;
    return status != TW_OK && source_find_row(s, sample, &row, NULL) == TW_OK
               ? table_blame(s->table, row, status, error)
               : status;
}
